//! The first run on datasets that something else has built. It changes nothing until `adopt`.

use super::{NodeReport, Outcome, Store};
use crate::graph::{Graph, Kind, Node};
use crate::plan::{Action, history};

/// What `adopt` would do with each table that is there. Empty if there is nothing to ask about.
pub fn questions(graph: &Graph, store: &Store) -> Vec<NodeReport> {
    if store.ledger().nodes().any(|(_, record)| record.built.is_some() || record.aside.is_some()) {
        return Vec::new();
    }
    let fate = |node: &Node| match node.kind() {
        Kind::Incremental if history::adoption(node).action == Action::Adopt => "it would be adopted, with its rows",
        Kind::Incremental => "it would be left as it is, since what it has loaded cannot be told",
        Kind::Operation => "it would run, unless it changes data",
        _ => "it would be replaced, and a copy of it kept",
    };
    let existing = graph.in_order().filter(|node| node.policy.disabled.is_none() && store.object(&node.id).is_some());
    let mut reports: Vec<NodeReport> = existing
        .map(|node| NodeReport {
            is_standing: true,
            ..NodeReport::new(&node.id, node.name(), Outcome::Held, fate(node))
        })
        .collect();
    if let Some(last) = reports.last_mut() {
        last.notes.push("downriver did not build these. Stop whatever does, then run: downriver adopt".to_owned());
    }
    reports
}
