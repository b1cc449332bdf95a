//! The project as it should be: nodes, the edges between them, and what did not compile.

mod definition;
mod hidden;
mod layout;
mod loading;
mod node;
mod policy;
mod profile;
mod schedule;
mod script;
mod selection;
mod setup;
mod translation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graphmap::DiGraphMap;
use serde::{Deserialize, Serialize};

pub use definition::{Definition, Kind, Shape};
pub use hidden::{HiddenInputs, RowOrder};
pub use layout::{ColumnNote, Layout, Partitioned};
pub use loading::{
    GLOB_TABLE, Glob, Grouping, Loading, NEW_ROW, OLD_ROW, PARTITION_COLUMN, Partitioning, SchemaChange, Strategy,
};
pub use node::{LINE_MARK, Node, SharedWrite, SideEffects, Test};
pub use policy::{ChangeMode, Policy, Retry, Start};
pub use profile::{DEV, PROD, Profile};
pub use schedule::{Schedule, parse_duration, parse_zone};
pub use script::{Bindings, Row, Script, Template};
pub use selection::Selection;
pub use setup::{InitKind, InitObject, InitRows, InitStatement, Lifetime, Setup};
pub use translation::{TableColumns, Translation};

use crate::diagnostic::Diagnostic;
use crate::sql::TableId;

/// Overrides of where a Dataform project's tables go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Naming {
    pub default_database: Option<String>,
    pub default_schema: Option<String>,
    pub assertion_schema: Option<String>,
    pub database_suffix: Option<String>,
    pub schema_suffix: Option<String>,
    pub table_prefix: Option<String>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: BTreeMap<TableId, Arc<Node>>,
    /// Every node after its parents.
    pub order: Vec<TableId>,
    /// Nodes whose files do not compile. They are not removed: their tables stay, and readers wait.
    pub broken: BTreeMap<TableId, Diagnostic>,
    /// Tables that the project declares as coming from outside.
    pub declared: BTreeSet<TableId>,
    /// Under `dev` in BigQuery, the nodes that are left out and read from production.
    pub in_production: BTreeSet<TableId>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// Set when an error concerns the whole project, so that no node may run.
    pub is_unusable: bool,
    pub setup: Setup,
    parents: BTreeMap<TableId, BTreeSet<TableId>>,
    children: BTreeMap<TableId, BTreeSet<TableId>>,
}

/// Each node of a cycle keeps a copy of its error.
const MOST_NAMED_IN_CYCLE: usize = 50;

static NONE: BTreeSet<TableId> = BTreeSet::new();

impl Graph {
    pub fn unusable(errors: Vec<Diagnostic>) -> Self {
        Self { errors, is_unusable: true, ..Self::default() }
    }

    pub fn add(&mut self, node: Arc<Node>) {
        let other_file = match (self.nodes.get(&node.id), self.broken.get(&node.id)) {
            (Some(other), _) => other.definition.file.clone(),
            (None, Some(error)) => error.file.clone(),
            (None, None) => return drop(self.nodes.insert(node.id.clone(), node)),
        };
        let error = node.error(format!("`{}` is also defined in {other_file}", node.name()));
        self.reject(node.id.clone(), vec![error.hint("rename one of them; names ignore case")]);
    }

    /// Marks a node as not compiling. Call [`Self::link`] afterwards.
    pub fn reject(&mut self, id: TableId, errors: Vec<Diagnostic>) {
        self.nodes.remove(&id);
        self.broken.extend(errors.first().map(|first| (id, first.clone())));
        self.errors.extend(errors);
    }

    /// Works out the edges and the order, and rejects the nodes of each cycle.
    pub fn link(&mut self) {
        self.connect();
        self.order = self.sorted().unwrap_or_else(|| {
            self.reject_cycles();
            self.connect();
            self.sorted().expect("no cycle is left")
        });
        self.errors.sort();
        self.errors.dedup();
    }

    fn connect(&mut self) {
        (self.parents, self.children) = Default::default();
        let mut makers: BTreeMap<&TableId, Vec<&TableId>> = BTreeMap::new();
        for (id, node) in &self.nodes {
            node.creates.iter().for_each(|table| makers.entry(table).or_default().push(id));
        }
        for (id, node) in &self.nodes {
            let named = node.definition.reads().chain(&node.after);
            let wanted = named.flat_map(|table| match makers.get(table) {
                Some(makers) if !self.defines(table) => makers.clone(),
                _ => vec![table],
            });
            for parent in wanted.filter(|parent| *parent != id && self.defines(parent)).collect::<Vec<_>>() {
                self.parents.entry(id.clone()).or_default().insert(parent.clone());
                self.children.entry(parent.clone()).or_default().insert(id.clone());
            }
        }
    }

    /// The nodes that compile, with an edge from each parent to its child.
    fn edges(&self) -> DiGraphMap<&TableId, ()> {
        let mut edges = DiGraphMap::with_capacity(self.nodes.len(), self.nodes.len());
        for id in self.nodes.keys() {
            edges.add_node(id);
            for parent in self.parents(id).iter().filter(|parent| self.nodes.contains_key(*parent)) {
                edges.add_edge(parent, id, ());
            }
        }
        edges
    }

    /// The nodes by their distance from the roots, and then by name. `None` if there is a cycle.
    fn sorted(&self) -> Option<Vec<TableId>> {
        let mut depths: BTreeMap<&TableId, usize> = BTreeMap::new();
        for id in toposort(&self.edges(), None).ok()? {
            let deepest_parent = self.parents(id).iter().filter_map(|parent| depths.get(parent)).max();
            depths.insert(id, deepest_parent.map_or(0, |depth| depth + 1));
        }
        let mut order = Vec::from_iter(depths);
        order.sort_by_key(|(_, depth)| *depth);
        Some(order.into_iter().map(|(id, _)| id.clone()).collect())
    }

    fn reject_cycles(&mut self) {
        let components = kosaraju_scc(&self.edges()).into_iter().filter(|component| component.len() > 1);
        let tangles: Vec<BTreeSet<TableId>> = components.map(|ids| ids.into_iter().cloned().collect()).collect();
        for tangle in tangles {
            let cycle = self.cycle_among(&tangle);
            let mut names: Vec<&str> = cycle.iter().take(MOST_NAMED_IN_CYCLE).map(|id| self.name_of(id)).collect();
            if cycle.len() > names.len() {
                names.push("…");
            }
            names.push(names[0]);
            let error = self.nodes[cycle[0]]
                .error(format!("these models form a cycle: {}", names.join(" -> ")))
                .hint("each reads the next; remove one of the references");
            for id in tangle {
                self.reject(id, vec![error.clone()]);
            }
        }
    }

    /// One cycle to show, among nodes that all lead to each other.
    fn cycle_among<'a>(&'a self, tangle: &'a BTreeSet<TableId>) -> Vec<&'a TableId> {
        let mut path = Vec::new();
        let mut places = BTreeMap::new();
        let mut id = tangle.first().expect("a tangle has nodes");
        while !places.contains_key(id) {
            places.insert(id, path.len());
            path.push(id);
            id = self.parents(id).iter().find(|parent| tangle.contains(parent)).expect("each has a parent among them");
        }
        path.split_off(places[id])
    }

    /// Whether the project has such a node, compiled or not.
    pub fn defines(&self, id: &TableId) -> bool {
        self.nodes.contains_key(id) || self.broken.contains_key(id)
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.order.iter().map(|id| &self.nodes[id])
    }

    pub fn parents(&self, id: &TableId) -> &BTreeSet<TableId> {
        self.parents.get(id).unwrap_or(&NONE)
    }

    pub fn children(&self, id: &TableId) -> &BTreeSet<TableId> {
        self.children.get(id).unwrap_or(&NONE)
    }

    pub fn name_of<'a>(&'a self, id: &'a TableId) -> &'a str {
        self.nodes.get(id).map_or(id.as_str(), |node| node.name())
    }

    /// The statements of `init_sql` that wait for nodes, and that `id` can use.
    pub fn late_init_sql(&self, id: &TableId) -> Vec<&InitStatement> {
        let mut late: Vec<_> = self.setup.statements().iter().filter(|statement| !statement.nodes.is_empty()).collect();
        if !late.is_empty() {
            let ancestors = self.with_ancestors([id.clone()].into());
            late.retain(|statement| statement.nodes.is_subset(&ancestors));
        }
        late
    }

    pub fn with_ancestors(&self, ids: BTreeSet<TableId>) -> BTreeSet<TableId> {
        closure(ids, |id| self.parents(id).iter())
    }

    pub fn with_descendants(&self, ids: BTreeSet<TableId>) -> BTreeSet<TableId> {
        closure(ids, |id| self.children(id).iter())
    }
}

/// `ids` and everything that `next` leads to from them.
pub fn closure<'a, Id: Clone + Ord + 'a, Next: Iterator<Item = &'a Id>>(
    mut ids: BTreeSet<Id>,
    next: impl Fn(&Id) -> Next,
) -> BTreeSet<Id> {
    let mut pending = Vec::from_iter(ids.iter().cloned());
    while let Some(id) = pending.pop() {
        pending.extend(next(&id).filter(|other| ids.insert((*other).clone())).cloned());
    }
    ids
}
