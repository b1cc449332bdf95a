//! When a free-form operation may run. One that changes data runs only where the user has said so.

use std::collections::BTreeSet;

use super::{Action, Facts, Step};
use crate::graph::{Graph, Kind, Node, SideEffects, Start, closure};
use crate::ledger::{Ledger, NodeRecord};
use crate::sql::TableId;

/// What keeps a node from running now, whatever it may need.
pub fn gate(node: &Node, record: &NodeRecord, facts: Facts<'_>, is_due: bool) -> Option<Step> {
    let changes_data = node.kind() == Kind::Operation && node.side_effects != SideEffects::None;
    // A selection of everything is no consent to run what was kept out of automatic runs.
    match node.policy.start {
        _ if facts.ask.is_selected => None,
        _ if record.status.is_cut_off => {
            Some(Action::Hold.because("its last run was cut off or failed, after writes that cannot be undone"))
        }
        Start::Manual => Some(Action::Skip.because("it is manual")),
        Start::Scheduled if changes_data && !is_due => Some(Action::Skip.because("it runs on its schedule")),
        Start::Unnamed if changes_data => {
            Some(Action::Hold.because("it changes data, and downriver.yaml does not say when it may run"))
        }
        _ => None,
    }
}

/// The commands and settings that let a held operation run.
pub fn ways_on(node: &Node, record: &NodeRecord) -> Vec<String> {
    let (name, word) = (serde_json::Value::from(node.name()), crate::wording::shell_word(node.name()));
    let once = format!("to run it once: downriver refresh --actions {word}");
    if record.status.is_cut_off {
        return vec![once];
    }
    vec![
        format!("to run it on each change, add to downriver.yaml: auto: [{name}]"),
        format!("to run it only when asked: manual: [{name}]"),
        format!("to run it daily: schedules: [{{cron: \"0 6 * * *\", actions: [{name}]}}]"),
        once,
    ]
}

/// The operations that lead up to an edited one, and the derived tables that any of them change in
/// place. Each prepares for the next, so they run again first.
pub fn restarted_chains(graph: &Graph, ledger: &Ledger, retries: bool) -> BTreeSet<TableId> {
    let is_operation = |id: &&TableId| graph.nodes.get(*id).is_some_and(|node| node.kind() == Kind::Operation);
    let runs_for_an_edit = |node: &&std::sync::Arc<Node>| {
        let record = ledger.node(&node.id);
        let is_allowed = node.policy.start == Start::Automatic
            || (node.side_effects == SideEffects::None && node.policy.start != Start::Manual);
        let has_failed = record.status.failure.as_ref().is_some_and(|failure| failure.logic == node.definition.logic);
        record.built.as_ref().is_some_and(|built| built.definition.logic != node.definition.logic)
            && is_allowed
            && node.policy.disabled.is_none()
            && !record.status.is_cut_off
            && (retries || !has_failed)
    };
    let edited: Vec<_> =
        graph.nodes.values().filter(|node| node.kind() == Kind::Operation).filter(runs_for_an_edit).collect();
    let parents = edited.iter().flat_map(|node| graph.parents(&node.id)).filter(is_operation).cloned().collect();
    let earlier = closure(parents, |id| graph.parents(id).iter().filter(is_operation));
    let chain = edited.into_iter().chain(earlier.iter().map(|id| &graph.nodes[id]));
    let is_derived = |id: &&TableId| {
        graph.nodes.get(*id).is_some_and(|node| node.kind() == Kind::Table && !ledger.node(id).accumulates())
    };
    let changed = chain.flat_map(|node| node.changes.intersection(graph.parents(&node.id))).filter(is_derived);
    changed.chain(&earlier).cloned().collect()
}
