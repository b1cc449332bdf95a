//! When a node may run at all. An operation that changes data runs only where the user has said so.

use std::collections::BTreeSet;

use super::ask::{Chosen, Consent, Initiator};
use super::case::Case;
use super::history::{self, Risk};
use super::step::{Meanwhile, Skip, Step};
use crate::graph::{Graph, Kind, Node, Start, closure};
use crate::ledger::{Ledger, Standing};
use crate::sql::TableId;

/// What happens in place of `needed`, if the node may not run now.
pub(super) fn gate(case: &Case<'_>, needed: &Step) -> Option<Step> {
    let node = case.node;
    let chosen = case.facts.ask.chosen;
    // To repeat what cannot be undone takes a request that names it, and is more than a retry.
    let is_allowed_again = chosen == Chosen::ByName && case.consent() != Consent::None;
    if case.record.status.standing == Standing::Interrupted && !is_allowed_again {
        return Some(Step::Interrupted);
    }
    // A selection of everything is no consent to run what was kept out of automatic runs.
    if *needed == Step::Idle || chosen != Chosen::No {
        return None;
    }
    match node.policy.start {
        Start::Manual => Some(Step::Skip(Skip::Manual)),
        Start::Scheduled if node.changes_data() && !case.is_due => Some(Step::Skip(Skip::Scheduled)),
        Start::Unnamed if node.changes_data() => {
            Some(Step::Hold(history::hold(node, case.facts.ledger, None, &Risk::UnnamedOperation), Meanwhile::Nothing))
        }
        _ => None,
    }
}

/// The operations that lead up to an edited one, and the derived tables that any of them change in
/// place. Each prepares for the next, so they run again first.
pub fn restarted_chains(graph: &Graph, ledger: &Ledger, initiator: Initiator) -> BTreeSet<TableId> {
    let is_of_kind = |id: &TableId, kind: Kind| graph.nodes.get(id).is_some_and(|node| node.kind() == kind);
    let earlier_operations =
        |id: &TableId| graph.parents(id).iter().filter(|parent| is_of_kind(parent, Kind::Operation));
    let operations = graph.nodes.values().filter(|node| node.kind() == Kind::Operation);
    let edited: Vec<&TableId> =
        operations.filter(|node| runs_for_an_edit(node, ledger, initiator)).map(|node| &node.id).collect();
    let earlier = closure(edited.iter().flat_map(|id| earlier_operations(id)).cloned().collect(), earlier_operations);
    let mut restarted = earlier.clone();
    for id in edited.into_iter().chain(&earlier) {
        let changed = graph.nodes[id].changes.intersection(graph.parents(id));
        restarted.extend(
            changed.filter(|table| is_of_kind(table, Kind::Table) && !ledger.node(table).accumulates()).cloned(),
        );
    }
    restarted
}

fn runs_for_an_edit(node: &Node, ledger: &Ledger, initiator: Initiator) -> bool {
    let record = ledger.node(&node.id);
    let is_allowed = match node.policy.start {
        Start::Automatic => true,
        Start::Manual => false,
        Start::Unnamed | Start::Scheduled => !node.changes_data(),
    };
    let has_failed = record.status.failure().is_some_and(|failure| failure.logic == node.definition.logic);
    record.built.is_some()
        && ledger.is_edited(node)
        && is_allowed
        && record.status.standing != Standing::Interrupted
        && (initiator == Initiator::User || !has_failed)
}
