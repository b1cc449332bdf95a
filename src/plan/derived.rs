//! The least work for a node whose rows follow from its SQL and its inputs alone.

use super::ask::{Consent, Demand};
use super::case::Case;
use super::facts::unobservable;
use super::history::{self, Risk};
use super::reason::{Reason, WhyWhole};
use super::slice::LARGEST_SLICED_SHARE;
use super::step::{Guard, Load, Meanwhile, Step, Work};
use super::{order, partitions};
use crate::graph::{ChangeMode, Definition, Kind, Node, Shape, Strategy};
use crate::ledger::{Built, Extent, Keys};
use crate::sql::lineage::{Changed, Lineage};

/// The work that builds a node from nothing, where there is no history to protect.
pub(super) fn whole(node: &Node, affected: Changed) -> Work {
    if node.kind() == Kind::Operation {
        Work::Operation
    } else if node.partitioning.is_some() {
        Work::RebuildPartitions { affected, guard: Guard::NoHistory }
    } else {
        Work::Whole(affected)
    }
}

pub(super) fn step(case: &Case<'_>, built: &Built) -> Step {
    let node = case.node;
    let facts = case.facts;
    let build_whole = |reason, affected| Step::build(reason, [whole(node, affected)]);
    if built.definition.logic != node.definition.logic {
        return after_edit(case, built);
    }
    if matches!(facts.ask.demand, Demand::Rerun | Demand::Full) {
        let is_same_view = node.kind() == Kind::View && built.inputs == *facts.inputs && case.unobservable().is_none();
        return build_whole(Reason::REFRESH, if is_same_view { Changed::NOTHING } else { Changed::Rows });
    }
    let reason = case
        .input_reason(built)
        .or_else(|| case.surroundings_reason(built))
        .or_else(|| case.unobservable_reason())
        .or_else(|| order_reason(case, built));
    if let Some(reason) = reason {
        return build_whole(reason, Changed::Rows);
    }
    if case.has_new_exports(built) {
        return build_whole(
            Reason::EditedHooks,
            if node.kind() == Kind::View { Changed::NOTHING } else { Changed::Rows },
        );
    }
    let pick = facts.ask.pick();
    if node.partitioning.is_some() {
        let asked = (!pick.is_empty()).then_some(Reason::REFRESH);
        return match case.debt_reason().or(asked).or_else(|| case.listing_reason(built)) {
            Some(reason) if partitions::epoch(node, facts.ledger) != built.epoch => build_whole(reason, Changed::Rows),
            Some(reason) => Step::build(reason, [Work::Load(case.partition_load())]),
            None => Step::Idle,
        };
    }
    match (case.debt_reason(), pick.is_empty()) {
        (Some(reason), true) => absorb(case, reason),
        (Some(reason), false) => build_whole(Reason::RefreshAnd(Box::new(reason)), Changed::Rows),
        (None, false) => Step::build(Reason::Refresh(pick.named.clone()), [Work::Load(Load::Restate(pick.named))]),
        (None, true) => Step::Idle,
    }
}

fn after_edit(case: &Case<'_>, built: &Built) -> Step {
    let node = case.node;
    let facts = case.facts;
    let needs_consent = node.policy.change_mode == ChangeMode::Manual && facts.profile.protects_history;
    if needs_consent && case.consent() == Consent::None {
        let reason = Reason::Edited(Default::default());
        return Step::Hold(history::hold(node, facts.ledger, Some(&reason), &Risk::Manual), Meanwhile::Nothing);
    }
    let affected = affected_by_edit(case, built);
    let columns = match &affected {
        Changed::Columns(columns) => columns.clone(),
        Changed::Rows => Default::default(),
    };
    Step::build(Reason::Edited(columns), [whole(node, affected)])
}

fn order_reason(case: &Case<'_>, built: &Built) -> Option<Reason> {
    let node = case.node;
    if node.kind() != Kind::Table || !case.follows_upstream() {
        return None;
    }
    match (order::reordered_input(node, built, case.facts.ledger), order::obstacle(node)) {
        (Some(input), Some(obstacle)) => Some(Reason::Upstream(vec![input]).whole(obstacle)),
        (Some(input), None) => Some(Reason::Reordered(input)),
        (None, _) => order::disorder(node, built),
    }
}

/// What its debts can change in the table. A node that waits for its schedule has them all the same.
fn affected_by_debts(case: &Case<'_>) -> Changed {
    let own = if case.record.backlog.is_some() { Changed::Rows } else { Changed::NOTHING };
    case.record.owed.values().fold(own, |affected, owed| affected.and(&owed.affected))
}

/// What an edit, with whatever is owed, can change in the table.
fn affected_by_edit(case: &Case<'_>, built: &Built) -> Changed {
    let node = case.node;
    let facts = case.facts;
    let old = &built.definition;
    let new = &node.definition;
    let is_plain = |definition: &Definition| {
        let is_its_query = match definition.shape {
            Shape::Plain => true,
            Shape::Partitioned => node.loading.strategy == Strategy::OwnRows,
            _ => false,
        };
        is_its_query
            && definition.queries.len() == 1
            && definition.other_reads.is_empty()
            && !definition.is_redacted
            && unobservable(definition, facts.inputs, facts.ledger).is_none()
    };
    let has_same_partitions = node.partitioning.is_none()
        || !case.record.has_debts()
            && case.listing_reason(built).is_none()
            && case.record.errored_partitions().next().is_none();
    let is_comparable = is_plain(old)
        && is_plain(new)
        && has_same_partitions
        && !node.order.relies
        && (old.kind, old.shape, old.context) == (new.kind, new.shape, new.context)
        && built.inputs == *facts.inputs
        && !facts.ask.is_forced();
    if !is_comparable {
        return Changed::Rows;
    }
    let lineage = |definition: &Definition| Lineage::of(&definition.queries[0], definition.dialect(), facts.ledger);
    match (lineage(old), lineage(new)) {
        (Ok(old), Ok(new)) => new.changed_since(&old).and(&affected_by_debts(case)),
        _ => Changed::Rows,
    }
}

/// The least work that absorbs what is owed.
fn absorb(case: &Case<'_>, reason: Reason) -> Step {
    let node = case.node;
    let build_whole = |reason, affected| Step::build(reason, [whole(node, affected)]);
    if node.kind() == Kind::View {
        return build_whole(reason, Changed::NOTHING);
    }
    if !node.kind().is_table() || case.record.backlog.is_some() {
        return build_whole(reason, Changed::Rows);
    }
    if let Some(why) = case.unobservable().map(WhyWhole::Unobservable).or_else(|| order::obstacle(node)) {
        return build_whole(reason.whole(why), Changed::Rows);
    }
    match stale_keys(case) {
        Ok(keys) => Step::build(reason, [Work::Slice { keys, affected: affected_by_debts(case) }]),
        Err(why) => build_whole(reason.whole(why), affected_by_debts(case)),
    }
}

/// The keys that cover all of its debts.
fn stale_keys(case: &Case<'_>) -> Result<Keys, WhyWhole> {
    let mut all: Option<Keys> = None;
    for owed in case.owed.values() {
        let keys = match &owed.extent {
            Extent::Whole(obstacle) => return Err(WhyWhole::Debt(obstacle.clone())),
            Extent::Keys(keys) => keys,
        };
        all = Some(match all {
            Some(all) => Keys { share: all.share.max(keys.share), ..all.and(keys) },
            None => keys.clone(),
        });
    }
    match all {
        Some(keys) if keys.values.is_empty() => Err(WhyWhole::NoSharedKey),
        Some(keys) if keys.share > LARGEST_SLICED_SHARE => Err(WhyWhole::Size),
        keys => keys.ok_or(WhyWhole::NoSharedKey),
    }
}
