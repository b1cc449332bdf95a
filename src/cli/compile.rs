//! `compile`: prints the graph, touching no warehouse and no network.

use anyhow::Result;
use serde_json::json;

use super::context::Context;
use super::output::{print, print_json, table};
use crate::daemon::Role;
use crate::graph::{Graph, Node};
use crate::reconcile::Store;
use crate::secrets::{redact, redact_credentials};
use crate::wording::count;

fn dependencies<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a str> {
    graph.parents(&node.id).iter().map(|id| graph.name_of(id)).collect()
}

pub fn compile(context: &Context) -> Result<u8> {
    let deployment = context.compile_folder()?;
    let errors = context.service(Role::Reader).workspace.errors_in(&deployment, &Store::default())?;
    let graph = &deployment.project.graph;
    graph.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    errors.iter().for_each(|error| tracing::error!("{error}"));
    if context.json {
        let nodes = graph.in_order().map(|node| {
            json!({
                "name": node.name(),
                "kind": node.kind(),
                "table": node.table(),
                "file": node.definition.file,
                "dependencies": dependencies(graph, node),
                "inputs": node.watched_files().map(|file| redact_credentials(file)).collect::<Vec<_>>(),
                "partitioned": node.partitioning.is_some(),
                "schedule": node.policy.schedule.as_ref().map(|schedule| &schedule.text),
                "tests": node.tests.iter().map(|test| &test.name).collect::<Vec<_>>(),
                "tags": node.tags,
                "description": node.description,
                "sql": redact(&node.definition.queries[0]),
            })
        });
        let mut output =
            deployment.project.dataform.as_ref().map_or_else(|| json!({}), |compiled| compiled.to_json(&errors));
        crate::secrets::redact_json(&mut output, &redact_credentials);
        (output["ok"], output["errors"], output["warnings"]) =
            (json!(errors.is_empty()), json!(errors), json!(graph.warnings));
        if deployment.project.cannot_run.is_none() {
            output["nodes"] = nodes.collect();
        }
        print_json(&output);
    } else {
        let rows = graph.in_order().map(|node| {
            let reads: Vec<&str> =
                dependencies(graph, node).into_iter().chain(node.watched_files().map(String::as_str)).collect();
            let schedule = node.policy.schedule.as_ref().map(|schedule| schedule.text.clone());
            [
                node.name().to_owned(),
                node.kind().label().to_owned(),
                schedule.unwrap_or_default(),
                redact_credentials(&reads.join(", ")),
            ]
        });
        print(table(&["MODEL", "KIND", "SCHEDULE", "READS"], rows));
        tracing::info!("{}, {}", count(graph.nodes.len(), "model"), count(errors.len(), "error"));
    }
    Ok(if errors.is_empty() { 0 } else { 2 })
}
