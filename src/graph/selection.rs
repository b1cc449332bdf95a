//! Nodes chosen by name or tag.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Graph, Node};
use crate::error::{Result, refuse};
use crate::sql::TableId;
use crate::wording::{did_you_mean, some_of};

/// With no name and no tag, every node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub names: Vec<String>,
    pub tags: Vec<String>,
    pub include_dependencies: bool,
    pub include_dependents: bool,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.names.is_empty() && self.tags.is_empty()
    }

    /// The same without dependencies and dependents.
    #[must_use]
    pub fn alone(&self) -> Self {
        Self { include_dependencies: false, include_dependents: false, ..self.clone() }
    }

    pub fn resolve(&self, graph: &Graph) -> Result<BTreeSet<TableId>> {
        if self.is_everything() {
            return Ok(graph.nodes.keys().cloned().collect());
        }
        let named = self.names.iter().map(|name| Ok(graph.find(name)?.id.clone()));
        self.complete(named.collect::<Result<_>>()?, graph)
    }

    /// The same for a run that forces nothing. It passes over a node that does not compile, which the
    /// run reports anyway, and one that is read from production.
    pub fn resolve_built_here(&self, graph: &Graph) -> Result<BTreeSet<TableId>> {
        let is_elsewhere =
            |name: &&String| graph.broken.keys().chain(&graph.in_production).any(|id| is_meant(name, id));
        let named = self.names.iter().filter(|name| !is_elsewhere(name)).map(|name| Ok(graph.find(name)?.id.clone()));
        self.complete(named.collect::<Result<_>>()?, graph)
    }

    /// Adds the tagged nodes, and the relatives that are asked for.
    fn complete(&self, mut ids: BTreeSet<TableId>, graph: &Graph) -> Result<BTreeSet<TableId>> {
        for tag in &self.tags {
            let tagged: Vec<_> = graph.nodes.values().filter(|node| node.tags.contains(tag)).collect();
            if tagged.is_empty() {
                let known = graph.nodes.values().flat_map(|node| &node.tags).map(String::as_str).collect();
                refuse!("no model has the tag `{tag}`{}", suggestion(tag, &known));
            }
            ids.extend(tagged.into_iter().map(|node| node.id.clone()));
        }
        if self.include_dependencies {
            ids = graph.with_ancestors(ids);
        }
        if self.include_dependents {
            ids = graph.with_descendants(ids);
        }
        Ok(ids)
    }
}

impl Graph {
    /// The node with this name, bare or with its schema.
    pub fn find(&self, name: &str) -> Result<&Arc<Node>> {
        let is_meant = |other: &TableId| is_meant(name, other);
        if let Some((_, error)) = self.broken.iter().find(|(id, _)| is_meant(id)) {
            return Err(error.clone().into());
        }
        if self.in_production.iter().any(is_meant) {
            refuse!("`{name}` is as in production, so dev reads it from there");
        }
        let by_table: Vec<_> = self.nodes.values().filter(|node| is_meant(&node.id)).collect();
        let named: Vec<_> = self.nodes.values().filter(|node| node.name().eq_ignore_ascii_case(name)).collect();
        match (named.as_slice(), by_table.as_slice()) {
            ([only], _) | (_, [only]) => Ok(only),
            ([], _) => {
                let known = self.nodes.values().map(|node| node.name()).collect();
                refuse!("there is no model named `{name}`{}", suggestion(name, &known))
            }
            (several, _) => refuse!("`{name}` could be any of {}", some_of(several.iter().map(|node| &node.id))),
        }
    }
}

/// Whether a name is that of a table, with or without its dataset and project.
fn is_meant(name: &str, id: &TableId) -> bool {
    let parts: Vec<&str> = name.split('.').collect();
    let has_project = id.as_str().matches('.').count() > 1;
    *id == TableId::from_parts(&parts[parts.len().saturating_sub(2)..])
        || has_project && format!(".{id}").ends_with(&format!(".{}", name.to_ascii_lowercase()))
}

fn suggestion(given: &str, known: &BTreeSet<&str>) -> String {
    match did_you_mean(given, known.iter().copied()) {
        Some(hint) => format!("; {hint}"),
        None if known.is_empty() => String::new(),
        None => format!("; the project has {}", some_of(known)),
    }
}
