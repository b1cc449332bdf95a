//! What a node does that may hold history: load on, take new logic, or wait for consent.

use std::collections::BTreeSet;

use super::ask::{Consent, Demand, Pick};
use super::case::Case;
use super::facts::Facts;
use super::history::{self, Risk};
use super::reason::Reason;
use super::step::{Guard, Load, Meanwhile, OwedBackfill, Start, Step, Work};
use super::{ancestry, backfill, derived, order};
use crate::graph::{ChangeMode, PARTITION_COLUMN, Strategy};
use crate::ledger::{Built, Generation, Kept, NodeRecord, Standing};
use crate::sql::lineage::Changed;

/// For a table of the node's name that the ledger does not know.
pub(super) fn adoption(case: &Case<'_>) -> Step {
    if !history::can_adopt(case.node) {
        return Step::Hold(
            history::hold(case.node, case.facts.ledger, None, &Risk::UnknownContent),
            Meanwhile::Nothing,
        );
    }
    let named = case.facts.ask.pick().named;
    let catch_up = match case.node.partitioning {
        Some(_) => case.partition_load(),
        None if named.is_empty() => Load::Increment(OwedBackfill::Stays),
        None => Load::Restate(named),
    };
    Step::build(Reason::TableFound, [Work::Adopt, Work::Load(catch_up)])
}

/// For a node that accumulates, or whose table did.
pub(super) fn step(case: &Case<'_>, built: &Built) -> Step {
    if case.consent() == Consent::FullRefresh {
        if case.node.policy.is_protected && case.facts.profile.protects_history {
            return hold(case, built, None, &Risk::ProtectedFromRefresh);
        }
        return rebuild(case, built, Reason::FullRefresh);
    }
    if let Some(reason) = logic_change(case, built) {
        return after_logic_change(case, built, reason);
    }
    let loads = loads(case, built);
    if case.has_new_exports(built) {
        let catch_up = loads.into_iter().flat_map(|(_, loads)| loads).map(Work::Load);
        return Step::build(Reason::EditedHooks, [Work::Export].into_iter().chain(catch_up));
    }
    loads.map_or(Step::Idle, |(reason, loads)| Step::build(reason, loads.into_iter().map(Work::Load)))
}

fn logic_change(case: &Case<'_>, built: &Built) -> Option<Reason> {
    if built.definition.logic != case.node.definition.logic {
        return Some(Reason::Edited(BTreeSet::new()));
    }
    // A node that is not following has paid its debts under the logic that it had.
    let may_have_changed = !case.owed.is_empty() || case.record.status.standing != Standing::Following;
    let has_changed = may_have_changed && ancestry::has_changed(case.node, built, case.facts.ledger);
    has_changed.then(|| Reason::EditedUpstream(case.changed_tables()))
}

fn after_logic_change(case: &Case<'_>, built: &Built, reason: Reason) -> Step {
    let node = case.node;
    let facts = case.facts;
    let consent = case.consent();
    let hold_for = |risk: Risk| hold(case, built, Some(&reason), &risk);
    let logic = ancestry::whole_logic(node, facts.ledger);
    let standing = &case.record.status.standing;
    if *standing == Standing::Pinned(logic) && consent == Consent::None {
        return Step::Pinned(meanwhile(case, built));
    }
    if !case.record.accumulates() {
        return rebuild(case, built, reason);
    }
    if node.accumulates() && (consent == Consent::KeepHistory || node.policy.change_mode == ChangeMode::Patch) {
        return patch(case, built, reason);
    }
    if facts.profile.protects_history {
        if node.policy.change_mode == ChangeMode::Manual && consent == Consent::None {
            return hold_for(Risk::Manual);
        }
        if node.policy.is_protected {
            return hold_for(Risk::Protected);
        }
    }
    if let Standing::Held(earlier) = standing
        && earlier.logic == logic
        && consent == Consent::None
        // What a build has shown is not paid for again, and a retry of some partitions rebuilds nothing.
        && (earlier.was_built || matches!(facts.ask.demand, Demand::Partitions(_)))
    {
        return Step::Hold(earlier.clone(), meanwhile(case, built));
    }
    if let Some((generation, kept)) = kept_with_same_logic(case) {
        return revert(case, built, generation, kept);
    }
    if facts.profile.protects_history
        && !node.policy.reruns_on_its_rows
        && let Some(risk) = history::risk_before_building(node, facts.ledger)
    {
        return hold_for(risk);
    }
    rebuild(case, built, reason)
}

fn hold(case: &Case<'_>, built: &Built, reason: Option<&Reason>, risk: &Risk) -> Step {
    Step::Hold(history::hold(case.node, case.facts.ledger, reason, risk), meanwhile(case, built))
}

fn guard(case: &Case<'_>) -> Guard {
    if !case.has_history() {
        Guard::NoHistory
    } else if case.consent() == Consent::FullRefresh || !case.facts.profile.protects_history {
        Guard::Consented
    } else {
        Guard::Protected
    }
}

/// A step for work that a guard may yet hold.
fn guarded(case: &Case<'_>, built: &Built, reason: Reason, work: Work) -> Step {
    let if_held = if work.guard() == Guard::Protected { meanwhile(case, built) } else { Meanwhile::Nothing };
    Step::Build { reason, work: vec![work], if_held }
}

fn rebuild(case: &Case<'_>, built: &Built, reason: Reason) -> Step {
    let node = case.node;
    let guard = guard(case);
    let work = if guard == Guard::NoHistory {
        derived::whole(node, Changed::Rows)
    } else if node.partitioning.is_some() {
        Work::RebuildPartitions { affected: Changed::Rows, guard }
    } else if !node.kind().is_table() {
        Work::Retire
    } else {
        let keeps_rows = node.policy.reruns_on_its_rows && case.consent() != Consent::FullRefresh && built.rows > 0;
        Work::Rebuild { start: if keeps_rows { Start::OwnRows } else { Start::Nothing }, guard }
    };
    guarded(case, built, reason, work)
}

fn patch(case: &Case<'_>, built: &Built, reason: Reason) -> Step {
    let node = case.node;
    let pick = case.facts.ask.pick();
    let work = if node.partitioning.is_some() {
        if built.has_column(PARTITION_COLUMN) != (node.loading.strategy == Strategy::OwnRows) {
            return hold(case, built, None, &Risk::OtherStrategy);
        }
        let catch_up = Load::Partitions { pick: Pick::default(), retries_errored: false };
        if pick.is_empty() {
            vec![Work::Patch, Work::Load(case.partition_load())]
        } else {
            vec![Work::PatchWith(case.partition_load()), Work::Load(catch_up)]
        }
    } else if pick.named.is_empty() {
        let loads = loads(case, built).into_iter().flat_map(|(_, loads)| loads);
        [Work::Patch].into_iter().chain(loads.map(Work::Load)).collect()
    } else {
        vec![Work::PatchWith(Load::Restate(pick.named))]
    };
    Step::build(Reason::KeepingRows(Box::new(reason)), work)
}

fn kept_with_same_logic<'a>(case: &Case<'a>) -> Option<(Generation, &'a Built)> {
    let node = case.node;
    let facts = case.facts;
    let fitting = |(generation, kept): (&Generation, &'a Kept)| {
        let built = kept.built.as_ref()?;
        let fits = !built.is_patched
            && built.definition.logic == node.definition.logic
            && (facts.has_table)(&kept.table.id())
            && !ancestry::has_changed(node, built, facts.ledger);
        fits.then_some((*generation, built))
    };
    case.record.kept.iter().rev().find_map(fitting)
}

fn revert(case: &Case<'_>, built: &Built, generation: Generation, kept: &Built) -> Step {
    let mut afterwards = NodeRecord::clone(case.record);
    afterwards.built = Some(kept.clone());
    afterwards.owed = history::debts_of_kept(kept, case.facts.ledger);
    afterwards.backlog = None;
    let catch_up = loads(&Case::new(case.node, &afterwards, case.facts), kept).map(|(_, loads)| loads);
    let work = Work::Revert { generation, catch_up: catch_up.unwrap_or_default(), guard: guard(case) };
    guarded(case, built, Reason::KeptLogic, work)
}

/// Keeps the table fresh under the definition that it was built from.
fn meanwhile(case: &Case<'_>, built: &Built) -> Meanwhile {
    if !case.record.accumulates() {
        return Meanwhile::Nothing;
    }
    let as_before = match case.facts.earlier {
        Some(earlier) => Case::new(&earlier.node, case.record, Facts { inputs: &earlier.inputs, ..case.facts }),
        None if built.definition.logic == case.node.definition.logic => case.clone(),
        None => return Meanwhile::CannotLoad,
    };
    match (loads(&as_before, built), as_before.standing_failure()) {
        (None, _) => Meanwhile::Nothing,
        (Some(_), Some(failure)) => Meanwhile::StillFailing(failure),
        (Some((reason, loads)), None) => Meanwhile::Load(reason, loads),
    }
}

/// What the table lacks, whatever logic it was built from.
fn loads(case: &Case<'_>, built: &Built) -> Option<(Reason, Vec<Load>)> {
    let node = case.node;
    let ask = case.facts.ask;
    let asked = ask.is_forced().then_some(Reason::REFRESH);
    if node.partitioning.is_some() {
        let mut reason = asked.or_else(|| case.input_reason(built)).or_else(|| case.debt_reason());
        reason = reason.or_else(|| case.listing_reason(built));
        if node.loading.strategy == Strategy::OwnRows {
            reason = reason.or_else(|| order::disorder(node, built));
        }
        return Some((reason?, vec![case.partition_load()]));
    }
    let named = ask.pick().named;
    if !named.is_empty() {
        return Some((Reason::Refresh(named.clone()), vec![Load::Restate(named)]));
    }
    let mut new_data = asked.or_else(|| case.input_reason(built));
    if case.record.backlog.is_some() || case.owed.values().any(|owed| owed.has_new_data) {
        new_data = new_data.or_else(|| case.debt_reason());
    }
    let restated: BTreeSet<String> = case.owed.values().flat_map(|owed| owed.backfill.iter().cloned()).collect();
    if restated.is_empty() {
        let reason = new_data.or_else(|| case.unobservable_reason()).or_else(|| order_reason(case, built))?;
        return Some((reason, vec![Load::Increment(OwedBackfill::Stays)]));
    }
    let loads = match backfill::period_to_repeat(node, built, case.owed.values().copied(), &restated) {
        None => vec![Load::Increment(OwedBackfill::CannotBeRepeated)],
        Some(period) if new_data.is_some() => {
            vec![Load::Increment(OwedBackfill::Stays), Load::RepeatBackfill(restated, period)]
        }
        Some(period) => vec![Load::RepeatBackfill(restated, period)],
    };
    Some((new_data.unwrap_or(Reason::UpstreamBackfill), loads))
}

fn order_reason(case: &Case<'_>, built: &Built) -> Option<Reason> {
    let node = case.node;
    // An append could only add the same rows again.
    if node.loading.strategy == Strategy::Append || !node.order.relies || !case.follows_upstream() {
        return None;
    }
    order::reordered_input(node, built, case.facts.ledger).map(Reason::Reordered)
}
