//! The decision for one node.

use super::ask::Consent;
use super::case::Case;
use super::facts::Facts;
use super::reason::Reason;
use super::step::{Skip, Step};
use super::{accumulating, derived, operations};
use crate::graph::{Kind, Node};
use crate::ledger::Built;
use crate::sql::lineage::Changed;

pub fn decide(node: &Node, facts: Facts<'_>) -> Step {
    if let Some(reason) = &node.policy.disabled {
        return Step::Skip(Skip::Disabled(reason.clone()));
    }
    let record = facts.ledger.node(&node.id);
    let case = Case::new(node, &record, facts);
    let step = needed(&case);
    if let Some(in_its_place) = operations::gate(&case, &step) {
        return in_its_place;
    }
    if matches!(step, Step::Build { .. })
        && let Some(failure) = case.standing_failure()
    {
        return Step::StillFailing(failure);
    }
    step
}

/// What would bring the node up to date, if it may run.
fn needed(case: &Case<'_>) -> Step {
    let node = case.node;

    let Some(built) = &case.record.built else {
        let may_replace = case.consent() == Consent::FullRefresh && !node.policy.is_protected;
        if node.accumulates() && case.has_table() && !may_replace {
            return accumulating::adoption(case);
        }
        return Step::build(Reason::FirstBuild, [derived::whole(node, Changed::Rows)]);
    };
    if !case.has_table() && !built.is_absent {
        // A reader that appends would otherwise take the same rows for new ones.
        let affected = if comes_back_alike(case, built) { Changed::NOTHING } else { Changed::Rows };
        Step::build(Reason::TableGone, [derived::whole(node, affected)])
    } else if node.accumulates() || case.record.accumulates() {
        accumulating::step(case, built)
    } else {
        derived::step(case, built)
    }
}

/// Whether a table that is gone will have the rows that its readers last saw.
fn comes_back_alike(case: &Case<'_>, built: &Built) -> bool {
    case.node.kind() == Kind::Table
        && built.definition.kind == Kind::Table
        && case.unobservable().is_none()
        && !case.record.has_debts()
        && case.record.errored_partitions().next().is_none()
        && derived::step(case, built) == Step::Idle
}
