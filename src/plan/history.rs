//! Protects rows that cannot be computed again: when a rebuild is held, and how the user goes on.

use super::{Action, Facts, Step, ancestry};
use crate::graph::{ChangeMode, Kind, Node, Strategy, closure};
use crate::ledger::{Ancestry, Built, Ledger, NodeRecord};
use crate::sql::lineage::Changed;
use crate::sql::{Column, Family, TableId};
use crate::wording::{count, shell_word, some_of};

/// What to do with a table of the node's name that the ledger does not know.
pub fn adoption(node: &Node) -> Step {
    let knows_where_to_resume =
        node.partitioning.is_none() && (node.definition.branches || node.policy.reruns_on_its_rows);
    if node.loading.strategy != Strategy::Append || knows_where_to_resume {
        Action::Adopt.because("its table was already there")
    } else {
        Action::Hold.because(UNKNOWN_CONTENT)
    }
}

pub const OVER_BUDGET: &str = "to let it through: downriver run; to allow more, raise `bigquery.daily_budget`";
pub const UNKNOWN_CONTENT: &str = "a table of this name exists, and what is already loaded in it cannot be told";

pub fn after_logic_change(node: &Node, record: &NodeRecord, facts: Facts<'_>, reason: String) -> Step {
    let (ledger, ask) = (facts.ledger, facts.ask);
    let logic = ancestry::whole_logic(node, ledger);
    let hold = |cause: &str| Action::Hold.because(format!("{reason}, and {cause}"));
    let keeps_rows = ask.keep_history || !ask.partitions.is_empty() || node.policy.change_mode == ChangeMode::Patch;
    let has_same_logic = |(generation, kept): (&u64, &crate::ledger::Kept)| {
        let built = kept.built.as_ref().filter(|built| !built.is_patched)?;
        (built.definition.logic == node.definition.logic && !ancestry::has_changed(node, built, ledger))
            .then_some(*generation)
    };
    if record.status.pinned_against == Some(logic) && !ask.forced {
        return Action::Pinned.because("it was restored, and stays so until the next edit or refresh");
    }
    if !record.accumulates() {
        return Action::Rebuild(Changed::Rows).because(reason);
    }
    if keeps_rows && node.accumulates() {
        return Action::Patch.because(format!("{reason}; earlier rows are kept"));
    }
    if !facts.is_dev && node.policy.change_mode == ChangeMode::Manual && !ask.forced {
        return hold("its change_mode is manual");
    }
    if !facts.is_dev && node.policy.is_protected {
        return hold("it is protected");
    }
    let earlier_hold = record.status.hold.as_ref().filter(|hold| hold.was_built && hold.logic == logic && !ask.forced);
    if let Some(earlier) = earlier_hold {
        return Action::Hold.because(&earlier.reason);
    }
    if let Some(generation) = record.kept.iter().rev().find_map(has_same_logic) {
        return Action::Revert(generation).because("its logic is that of a kept table");
    }
    match risk_before_building(node, ledger).filter(|_| !facts.is_dev && !node.policy.reruns_on_its_rows) {
        Some(risk) => hold(&risk),
        None => Action::Rebuild(Changed::Rows).because(reason),
    }
}

/// Why a rebuild could lose history, as far as the definitions alone tell.
pub fn risk_before_building(node: &Node, ledger: &Ledger) -> Option<String> {
    let definition = &node.definition;
    let sources = super::decide::tables_in_sql(definition, ledger);
    let is_outside = |id| ledger.definition(id).is_none_or(|source| source.kind == Kind::View && source.reads_outside);
    if !matches!(node.kind(), Kind::Table | Kind::Incremental) {
        Some("what replaces it would keep none of its rows".to_owned())
    } else if node.partitioning.is_none() && (definition.reads_outside || sources.iter().any(is_outside)) {
        Some("it reads from outside the project, where its older rows may no longer be".to_owned())
    } else {
        None
    }
}

pub fn lost_partitions(lost: &[String]) -> Option<String> {
    (!lost.is_empty()).then(|| format!("a rebuild would lose {}: {}", count(lost.len(), "partition"), some_of(lost)))
}

pub fn lost_rows(old: u64, new: u64) -> Option<String> {
    (new * 2 < old).then(|| format!("a rebuild would lose over half its rows: {new} of {old} would be left"))
}

pub fn lost_history(rows: u64) -> String {
    format!("a rebuild would lose {} that its earlier SQL can no longer produce", count(rows, "row"))
}

/// The columns by which a row of `old` is known among the rows that `other` logic gives: its key, or
/// else all that both compute alike. With none, rows can only be counted.
pub fn identifying_columns<'b>(node: &Node, old: &'b Built, other: Option<&Ancestry>) -> Vec<&'b Column> {
    // The next load would replace the rows that share these values, so their other columns are no history.
    let keys = match &node.loading.strategy {
        Strategy::Merge(keys) => keys.as_slice(),
        Strategy::Overwrite(expression) => std::slice::from_ref(expression),
        Strategy::Append | Strategy::OwnRows => &[],
    };
    let key: Option<Vec<_>> = keys.iter().map(|key| old.columns.iter().find(|column| column.is_named(key))).collect();
    if let Some(key) = key.filter(|key| !key.is_empty()) {
        return key;
    }
    let Some((then, other)) = old.ancestry.as_ref().zip(other) else { return Vec::new() };
    // Sums of floats differ from run to run, and not every engine can group by the other types.
    let is_comparable = |column: &&Column| !matches!(column.family(), Family::Float | Family::Nested | Family::Other);
    let is_own = |column: &&Column| !column.is_named(crate::graph::PARTITION_COLUMN);
    old.columns
        .iter()
        .filter(is_comparable)
        .filter(is_own)
        .filter(|column| then.agrees_on(other, &column.name))
        .collect()
}

/// The commands that end a hold.
pub fn ways_on(node: &Node, record: &NodeRecord) -> Vec<String> {
    if record.status.is_over_budget() {
        return vec![OVER_BUDGET.to_owned()];
    }
    if record.status.waits_for.is_some() && record.status.hold.is_none() {
        return Vec::new();
    }
    if node.kind() == Kind::Operation && !record.accumulates() || record.status.is_cut_off {
        return super::operations::ways_on(node, record);
    }
    let refresh = format!("downriver refresh --model {}", shell_word(node.name()));
    if !record.accumulates() && !node.accumulates() {
        return vec![format!("to apply the change: {refresh}")];
    }
    let unprotect = if node.policy.is_protected { "remove `protected`, then " } else { "" };
    let mut ways = vec![format!("to rebuild it all: {unprotect}{refresh} --full-refresh")];
    if node.accumulates() && record.accumulates() {
        ways.push(format!("to rebuild some partitions and keep the rest: {refresh} --partition FROM..TO"));
        ways.push(format!("to apply the change to new rows only: {refresh} --keep-history"));
    }
    ways
}

/// Whether the node's rows come from outside the project with no accumulating table in between,
/// so that it may be the only place that still has some.
pub fn may_outlive_its_sources(node: &Node, ledger: &Ledger) -> bool {
    let passes_on = |id: &TableId| ledger.definition(id).filter(|source| source.kind != Kind::Incremental);
    let sources = closure(super::decide::tables_in_sql(&node.definition, ledger), |id| {
        passes_on(id).into_iter().flat_map(|source| source.reads())
    });
    sources.iter().any(|id| ledger.definition(id).is_none() || passes_on(id).is_some_and(|source| source.reads_outside))
}
