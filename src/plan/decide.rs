//! The decision for one node.

use super::ask::Consent;
use super::case::Case;
use super::facts::Facts;
use super::reason::Reason;
use super::step::{Skip, Step};
use super::{accumulating, derived, operations};
use crate::graph::Node;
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
    let from_nothing = |reason| Step::build(reason, [derived::whole(node, Changed::Rows)]);
    let Some(built) = &case.record.built else {
        let may_replace = case.consent() == Consent::FullRefresh && !node.policy.is_protected;
        if node.accumulates() && case.has_table() && !may_replace {
            return accumulating::adoption(case);
        }
        return from_nothing(Reason::FirstBuild);
    };
    if !case.has_table() && !built.is_absent {
        from_nothing(Reason::TableGone)
    } else if node.accumulates() || case.record.accumulates() {
        accumulating::step(case, built)
    } else {
        derived::step(case, built)
    }
}
