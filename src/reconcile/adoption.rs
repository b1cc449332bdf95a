//! The first run on a shared warehouse that something else has built. It changes nothing until `adopt`.

use super::report::{NodeReport, Outcome};
use super::store::Store;
use crate::capabilities::Capabilities;
use crate::graph::{Graph, Kind, Node, Profile};
use crate::plan::history;

/// What `adopt` would do with each table that is there. Empty if there is nothing to ask about.
pub fn questions(graph: &Graph, store: &Store, capabilities: Capabilities, profile: Profile) -> Vec<NodeReport> {
    if !capabilities.is_shared || !profile.protects_history {
        return Vec::new();
    }
    if store.ledger().nodes().any(|(_, record)| record.built.is_some() || record.staging.is_some()) {
        return Vec::new();
    }
    let fate = |node: &Node| match node.kind() {
        Kind::Incremental if history::can_adopt(node) => "it would be adopted, with its rows",
        Kind::Incremental => "it would be left as it is, since what it has loaded cannot be told",
        Kind::Operation => "it would run, unless it changes data",
        _ => "it would be replaced, and a copy of it kept",
    };
    let existing = graph.in_order().filter(|node| node.policy.disabled.is_none() && store.object(&node.id).is_some());
    let mut reports: Vec<NodeReport> =
        existing.map(|node| NodeReport::new(&node.id, node.name(), Outcome::Held, fate(node)).repeated()).collect();
    if let Some(last) = reports.last_mut() {
        last.notes.push("downriver did not build these. Stop whatever does, then run: downriver adopt".to_owned());
    }
    reports
}
