//! Marks the nodes whose order of rows something downstream relies on.
//!
//! Any query can pass the order of its inputs on, so the mark goes all the way up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::graph::{Graph, Kind, Node};
use crate::sql::TableId;

/// Call on a linked graph.
pub fn mark(graph: &mut Graph) {
    if !graph.nodes.values().any(|node| !node.order.reads.is_empty()) {
        return;
    }
    let mut relied_on_by: BTreeMap<TableId, String> = BTreeMap::new();
    for id in graph.order.iter().rev() {
        let node = &graph.nodes[id];
        // An assertion only asks whether there are rows.
        if node.policy.disabled.is_some() || node.kind() == Kind::Assertion {
            continue;
        }
        let reader = relied_on_by.get(id).cloned();
        for input in ordered_reads(node, reader.is_some()) {
            relied_on_by.entry(input).or_insert_with(|| reader.clone().unwrap_or_else(|| node.name().to_owned()));
        }
    }
    // For each view, the inputs whose order decides its rows, and not only their order.
    let mut deciding: BTreeMap<TableId, BTreeSet<TableId>> = BTreeMap::new();
    for id in graph.order.clone() {
        let node = &graph.nodes[&id];
        let reader = relied_on_by.get(&id).cloned();
        let own = ordered_reads(node, false);
        let mut inputs = ordered_reads(node, reader.is_some());
        let mut decisive = own.clone();
        let mut relies = node.order.relies;
        // A view has no rows of its own, so its readers run its SQL.
        for read in node.definition.reads() {
            if let Some(view) = graph.nodes.get(read).filter(|other| other.kind() == Kind::View) {
                if reader.is_some() {
                    inputs.extend(view.order.inputs.iter().cloned());
                }
                let behind = if own.contains(read) { Some(&view.order.inputs) } else { deciding.get(read) };
                decisive.extend(behind.into_iter().flatten().cloned());
                relies |= view.order.relies;
            }
        }
        inputs.extend(decisive.iter().cloned());
        if node.kind() == Kind::View {
            deciding.insert(id.clone(), decisive);
        }
        if reader.is_some() || !inputs.is_empty() {
            let order = &mut Arc::make_mut(graph.nodes.get_mut(&id).expect("the order lists nodes")).order;
            order.relied_on_by = reader;
            order.inputs = inputs;
            order.relies = relies;
        }
    }
}

fn ordered_reads(node: &Node, is_relied_on: bool) -> BTreeSet<TableId> {
    let all = &node.definition.query_reads | &node.definition.other_reads;
    if is_relied_on { all } else { &all & &node.order.reads }
}
