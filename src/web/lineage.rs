//! The graph that the page draws: nodes, the tables and files that they read, and the edges.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::layout;
use crate::daemon::Service;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Graph, closure};
use crate::ledger::Ledger;
use crate::sql::{ANY_PLACEHOLDER, TableId};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Focus {
    /// Keeps only this node, with what it reads and what reads it.
    focus: Option<String>,
    direction: Direction,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Upstream,
    Downstream,
    #[default]
    Both,
}

#[derive(Serialize)]
struct Item {
    name: String,
    /// A node's kind, or `source` or `files` for an input.
    kind: &'static str,
    tags: Vec<String>,
    reads: BTreeSet<String>,
}

/// By id.
pub struct Lineage(BTreeMap<String, Item>);

impl Lineage {
    pub fn of(service: &Service) -> Result<Self> {
        let store = service.store()?;
        let deployment = service.last_deployment();
        let no_graph = Graph::default();
        Ok(Self::new(deployment.as_ref().map_or(&no_graph, |deployment| &deployment.project.graph), &store.ledger()))
    }

    /// A node whose file is broken or gone stays where it was last built.
    fn new(graph: &Graph, ledger: &Ledger) -> Self {
        let built = ledger.built_nodes().map(|(id, _)| id);
        let ids: BTreeSet<&TableId> = graph.nodes.keys().chain(graph.broken.keys()).chain(built).collect();
        let made: BTreeSet<&TableId> = graph.nodes.values().flat_map(|node| &node.creates).collect();
        let input = |name: String, kind| Item { name, kind, tags: Vec::new(), reads: BTreeSet::new() };
        let mut items = BTreeMap::new();
        for id in &ids {
            let node = graph.nodes.get(*id);
            let definition = node.map(|node| &*node.definition).or(ledger.definition(id));
            let tables = definition.into_iter().flat_map(|definition| definition.reads());
            let tables = tables.filter(|table| !made.contains(table) && (node.is_none() || !ids.contains(table)));
            let mut reads = BTreeSet::new();
            for table in tables.chain(graph.parents(id)).filter(|table| table != id) {
                items.entry(table.to_string()).or_insert_with(|| input(table.short().to_owned(), "source"));
                reads.insert(table.to_string());
            }
            for pattern in node.into_iter().flat_map(|node| node.watched_files()) {
                // A URL's query can hold a signature.
                let name = crate::inputs::shown(&ANY_PLACEHOLDER.replace_all(pattern, "*"));
                items.insert(format!("files:{name}"), input(name.clone(), "files"));
                reads.insert(format!("files:{name}"));
            }
            let name = definition.map_or_else(|| id.short().to_owned(), |definition| definition.name.clone());
            let kind = definition.map_or("table", |definition| definition.kind.label());
            let tags = node.map(|node| node.tags.clone()).unwrap_or_default();
            items.insert(id.to_string(), Item { name, kind, tags, reads });
        }
        Self(items)
    }

    /// Changes when the picture does.
    pub fn digest(&self) -> Digest {
        Digest::of_json(&self.0)
    }

    fn reached<'a>(&'a self, start: &'a str, is_upstream: bool) -> BTreeSet<&'a str> {
        let mut next: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (id, read) in self.0.iter().flat_map(|(id, item)| item.reads.iter().map(move |read| (id, read))) {
            let (from, to) = if is_upstream { (id, read) } else { (read, id) };
            next.entry(from).or_default().push(to);
        }
        closure([start].into(), |id| next.get(id).into_iter().flatten())
    }

    /// Every node, with a place if the focus keeps it, and the edges between those.
    pub fn drawn(&self, focus: &Focus) -> Value {
        let shown: Vec<&str> = match focus.focus.as_deref().filter(|id| self.0.contains_key(*id)) {
            None => self.0.keys().map(String::as_str).collect(),
            Some(id) => {
                let ways = [(true, Direction::Downstream), (false, Direction::Upstream)];
                let ways = ways.into_iter().filter(|(_, opposite)| focus.direction != *opposite);
                Vec::from_iter(BTreeSet::from_iter(ways.flat_map(|(is_upstream, _)| self.reached(id, is_upstream))))
            }
        };
        let index = |id: &str| shown.binary_search(&id).ok();
        let edges = shown.iter().enumerate().flat_map(|(to, id)| self.0[*id].reads.iter().map(move |read| (read, to)));
        let edges: Vec<(usize, usize)> = edges.filter_map(|(read, to)| Some((index(read)?, to))).collect();
        let drawing = layout::arrange(shown.len(), &edges);
        let node = |(id, item): (&String, &Item)| {
            let mut node = json!(item);
            (node["id"], node["place"]) = (json!(id), json!(index(id).map(|index| drawing.places[index])));
            node
        };
        let edge = |(&(from, to), via): (&(usize, usize), _)| json!({"from": shown[from], "to": shown[to], "via": via});
        json!({
            "nodes": Vec::from_iter(self.0.iter().map(node)),
            "edges": Vec::from_iter(edges.iter().zip(&drawing.routes).map(edge)),
        })
    }
}
