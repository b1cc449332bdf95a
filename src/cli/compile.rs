//! `compile`: prints the graph, touching no warehouse and no network.

use serde_json::json;

use super::context::Context;
use super::output::{print, print_json, table};
use crate::daemon::{Role, Service};
use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::ledger::Ledger;
use crate::reconcile::errors_in;
use crate::secrets::{redact, redact_credentials};
use crate::wording::count;

fn dependencies<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a str> {
    graph.parents(&node.id).iter().map(|id| graph.name_of(id)).collect()
}

pub fn compile(context: &Context) -> Result<u8> {
    let deployment = context.compile_folder()?;
    let warehouse = Service::new(Role::Reader, &context.setting, None).workspace().warehouse();
    let errors = errors_in(&deployment, &Ledger::default(), &*warehouse)?;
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
        let mut output = deployment.project.native_json(&errors).unwrap_or_else(|| json!({}));
        crate::secrets::redact_json(&mut output, &redact_credentials);
        output["ok"] = json!(errors.is_empty());
        output["errors"] = json!(errors);
        output["warnings"] = json!(graph.warnings);
        if deployment.project.cannot_run().is_none() {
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
