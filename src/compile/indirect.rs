//! Finds what a node reads without naming it: through a search path, a computed name, or a view or
//! macro that was made by hand in the warehouse.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::analysis::{Prelude, Reads};
use super::{macros, row_order};
use crate::graph::{Graph, Kind, Node, Shape};
use crate::sql::{DEFAULT_SCHEMA, PLACEHOLDER, TableId};

/// What the warehouse holds beside the project's own tables.
pub struct Existing<'a> {
    pub has_table: &'a dyn Fn(&TableId) -> bool,
    /// Views, macros, and tables that have a collation: each name with its `CREATE` statement.
    pub definitions: &'a [(TableId, String)],
}

/// What the macros and views of `prelude` read on a node's behalf.
pub fn reads_of(node: &Node, prelude: &Prelude) -> Reads {
    let mut all = Reads::default();
    for (_, reads) in node.definition.queries.iter().chain(&node.hooks).filter_map(|sql| prelude.analyse(sql).ok()) {
        all.objects = all.objects.and(reads.objects);
        all.extend(reads);
    }
    all
}

pub fn add(node: &mut Node, reads: &Reads) {
    let definition = Arc::make_mut(&mut node.definition);
    let is_own = |table: &TableId| *table == node.id || node.creates.contains(table);
    definition.other_reads.extend(reads.indirect_tables.iter().filter(|table| !is_own(table)).cloned());
    definition.collates |= reads.collates;
    definition.reads_outside |= !reads.files.is_empty();
    let hidden = reads.hidden_inputs();
    let order = reads.row_order();
    definition.unobservable = definition.unobservable.take().or(hidden.unversioned.clone()).or(reads.volatile.clone());
    for file in &reads.files {
        if !file.contains(PLACEHOLDER) && !node.files.contains(file) {
            node.files.push(file.clone());
        }
    }
    node.hidden.unversioned = node.hidden.unversioned.take().or(hidden.unversioned);
    node.hidden.computes_table_names |= hidden.computes_table_names;
    if hidden.clock > node.hidden.clock {
        node.hidden.clock = hidden.clock;
        node.hidden.zones = hidden.zones;
    }
    node.order.relies |= order.relies;
    node.order.reads.extend(order.reads);
}

/// The graph with every edge and input that its SQL reaches indirectly. Call it on a linked graph.
pub fn resolve<'g>(mut graph: Cow<'g, Graph>, prelude: &Prelude, existing: &Existing<'_>) -> Cow<'g, Graph> {
    let with_hand_made = with_hand_made(&graph, prelude, existing);
    let mut resolved = Vec::new();
    for original in graph.nodes.values() {
        let mut node = original.clone();
        let exists = |table: &TableId| graph.defines(table) || (existing.has_table)(table);
        follow_search_path(&mut node, &exists);
        follow_dotted_paths(&mut node, &exists);
        if let Some(with_hand_made) = &with_hand_made {
            follow_hand_made(&mut node, prelude, with_hand_made);
        }
        if !Arc::ptr_eq(&node, original) || node.hidden.computes_table_names {
            resolved.push((node.id.clone(), node));
        }
    }
    if !resolved.is_empty() {
        let graph = graph.to_mut();
        graph.nodes.extend(resolved);
        graph.link();
        follow_computed_names(graph);
        row_order::mark(graph);
    }
    graph
}

/// `None` if nothing in the warehouse was made by hand.
fn with_hand_made(graph: &Graph, prelude: &Prelude, existing: &Existing<'_>) -> Option<Prelude> {
    if existing.definitions.is_empty() {
        return None;
    }
    let from_hooks = macros::in_hooks(graph);
    let is_ours = |id: &TableId| {
        graph.defines(id)
            || prelude.defines(id.short())
            || from_hooks.iter().any(|(name, _)| name == id.short())
            || graph.nodes.values().any(|node| node.creates.contains(id))
    };
    let mut extended = None;
    for (_, sql) in existing.definitions.iter().filter(|(id, _)| !is_ours(id)) {
        // The engine wrote this text. If it cannot be read, the view's rows are still compared.
        let _ = extended.get_or_insert_with(|| prelude.clone()).add(sql);
    }
    extended
}

fn follow_hand_made(node: &mut Arc<Node>, prelude: &Prelude, with_hand_made: &Prelude) {
    let tables = node.definition.reads().map(TableId::short);
    let is_hand_made = |name: &str| with_hand_made.defines(name) && !prelude.defines(name);
    if !tables.chain(node.hidden.functions.iter().map(String::as_str)).any(is_hand_made) {
        return;
    }
    let reads = reads_of(node, with_hand_made);
    let node = Arc::make_mut(node);
    add(node, &reads);
    node.hidden.hand_made = Some(reads.objects);
}

fn follow_search_path(node: &mut Arc<Node>, exists: &dyn Fn(&TableId) -> bool) {
    if node.hidden.search_path.is_empty() {
        return;
    }
    let bare_names: Vec<TableId> = node.definition.reads().filter(|id| !id.as_str().contains('.')).cloned().collect();
    for name in bare_names {
        let schemas = node.hidden.search_path.iter().map(String::as_str).chain([DEFAULT_SCHEMA]);
        let found = schemas.map(|schema| TableId::from_parts(&[schema, name.as_str()])).find(|id| exists(id));
        if let Some(table) = found.filter(|table| *table != name && *table != node.id) {
            // `main.t` has the same id as a bare `t`, so a table of that name may be read as well.
            read_in_place_of(Arc::make_mut(node), table, Some(&name).filter(|name| !exists(name)));
        }
    }
}

/// The engine takes `raw.json` for a table if there is one, and only otherwise for a file.
fn follow_dotted_paths(node: &mut Arc<Node>, exists: &dyn Fn(&TableId) -> bool) {
    let as_table = |path: &String| TableId::from_parts(&path.split('.').collect::<Vec<_>>());
    let tables: Vec<TableId> = node.files.iter().map(as_table).filter(|id| exists(id) && *id != node.id).collect();
    for table in tables {
        read_in_place_of(Arc::make_mut(node), table, None);
    }
}

fn read_in_place_of(node: &mut Node, table: TableId, name: Option<&TableId>) {
    let definition = Arc::make_mut(&mut node.definition);
    if let Some(name) = name {
        definition.query_reads.remove(name);
        definition.other_reads.remove(name);
        definition.listing_reads.remove(name);
    }
    definition.shape = definition.shape.or(Shape::SearchPath);
    definition.other_reads.insert(table.clone());
    if node.order.relies {
        node.order.reads.insert(table);
    }
}

/// A name that is computed can be that of any table which is not downstream.
fn follow_computed_names(graph: &mut Graph) {
    let readers = graph.nodes.values().filter(|node| node.hidden.computes_table_names);
    for id in readers.map(|node| node.id.clone()).collect::<Vec<_>>() {
        let downstream = graph.with_descendants([id.clone()].into());
        let has_rows = |node: &Node| {
            matches!(node.kind(), Kind::View | Kind::Table | Kind::Incremental) && node.policy.disabled.is_none()
        };
        let others = graph.nodes.values().filter(|node| has_rows(node) && !downstream.contains(&node.id));
        let others: BTreeSet<TableId> = others.map(|node| node.id.clone()).collect();
        let node = Arc::make_mut(graph.nodes.get_mut(&id).expect("it was just listed"));
        if node.order.relies {
            node.order.reads.extend(others.iter().cloned());
        }
        Arc::make_mut(&mut node.definition).other_reads.extend(others);
        graph.link();
    }
}
