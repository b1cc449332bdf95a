//! A column such as `now() AS as_of` makes its table depend on the date once a reader works with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::graph::{Graph, Node};
use crate::sql::clock::ClockUse;
use crate::sql::{TableId, tokens};

/// Call on a linked graph.
pub fn mark_used(graph: &mut Graph) {
    let stamps: BTreeSet<String> = graph.nodes.values().flat_map(|node| node.hidden.stamps.clone()).collect();
    if stamps.is_empty() {
        return;
    }
    let mut used_downstream: BTreeMap<TableId, BTreeSet<&String>> = BTreeMap::new();
    for id in graph.order.clone().iter().rev() {
        let mut used = used_downstream.remove(id).unwrap_or_default();
        let node = graph.nodes.get_mut(id).expect("the order lists nodes");
        // To an accumulating reader it is a watermark, and a new one would have it load all rows again.
        if node.accumulates() {
            continue;
        }
        if node.hidden.stamps.iter().any(|stamp| used.contains(stamp)) {
            Arc::make_mut(node).hidden.clock = ClockUse::Date;
        }
        used.extend(stamps.iter().filter(|stamp| !node.hidden.stamps.contains(*stamp) && names(node, stamp)));
        for parent in graph.parents(id) {
            used_downstream.entry(parent.clone()).or_default().extend(&used);
        }
    }
}

fn names(node: &Node, column: &str) -> bool {
    let mentioning = node.definition.queries.iter().filter(|query| query.to_ascii_lowercase().contains(column));
    let mut queries = mentioning.filter_map(|query| tokens::tokenize(query, node.dialect()).ok());
    queries.any(|words| words.iter().any(|word| word.is_name() && word.value.eq_ignore_ascii_case(column)))
}
