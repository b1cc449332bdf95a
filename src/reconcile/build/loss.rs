//! Measures what a table lacks of the one that it would replace, for the planner to judge.

use super::context::Build;
use crate::error::Result;
use crate::ledger::Built;
use crate::plan::history::{self, LostRows, Measured};
use crate::plan::{Guard, ancestry, partitions};
use crate::reconcile::checks;
use crate::reconcile::observe::purged;
use crate::sql::TableName;
use crate::sql::references::redirect;
use crate::warehouse::{Access, Session};

/// A table's record, with the name that it has just now.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub name: &'a TableName,
    pub built: &'a Built,
}

/// How many rows of the node's table the SQL that loaded them can no longer produce. `None` if that is not known.
pub fn purged_rows(build: &Build<'_>, guard: Guard) -> Result<Option<u64>> {
    match build.history() {
        Some(old) if history::counts_purged_rows(guard, build.run.profile, build.capabilities().costs) => {
            purged::count(build.observer, build.node, &old, &build.run.replaced, Access::Write)
        }
        _ => Ok(None),
    }
}

/// Takes the cheap measures first, and the others only where they could still decide a hold.
pub fn measure(
    build: &Build<'_>,
    session: &mut dyn Session,
    old: Table<'_>,
    new: Table<'_>,
    purged_rows: Option<u64>,
    guard: Guard,
) -> Result<Measured> {
    let lost_partitions = lost_partitions(build, session, old, new)?;
    let mut measured = Measured {
        old_rows: old.built.rows,
        new_rows: new.built.rows,
        lost_partitions,
        purged_rows,
        ..Measured::default()
    };
    if guard == Guard::Protected && purged_rows != Some(0) && history::judge(&measured).is_none() {
        measured.lost_rows = Some(lost_rows(build, session, old, new)?);
    }
    Ok(measured)
}

fn lost_partitions(
    build: &Build<'_>,
    session: &mut dyn Session,
    old: Table<'_>,
    new: Table<'_>,
) -> Result<Vec<String>> {
    let Some(expression) = history::partitioned_by(build.node, old.built, new.built) else { return Ok(Vec::new()) };
    let record = build.record();
    let label = |value: String| match record.partitions_of(old.built.generation).get(&value) {
        Some(known) => partitions::label(&value, &known.data),
        None => value,
    };
    Ok(session.lost_values(old.name, new.name, &expression)?.into_iter().map(label).collect())
}

fn lost_rows(build: &Build<'_>, session: &mut dyn Session, old: Table<'_>, new: Table<'_>) -> Result<LostRows> {
    let new_logic = ancestry::of(&new.built.definition, &build.observer.store.ledger(), None);
    let mut columns = history::identifying_columns(build.node, old.built, Some(&new_logic));
    columns.retain(|column| new.built.columns.contains(column));
    let all_columns = history::identifying_columns(build.node, old.built, old.built.ancestry.as_ref());
    let rows = session.select_all(new.name)?;
    let count = session.lost_rows(old.name, &[rows], &columns)?;
    Ok(LostRows { count, is_sure: all_columns.iter().all(|column| columns.contains(column)) })
}

/// The first test that fails on `table`, and did not on the node's own.
pub fn newly_failed_test(build: &Build<'_>, session: &mut dyn Session, table: &TableName) -> Result<Option<String>> {
    let node = build.node;
    let record = build.record();
    let run_late = checks::run_late(build.run.graph, node);
    for test in &node.tests {
        let failed_before = record.status.tests.as_ref().is_some_and(|results| results.failed.contains_key(&test.name));
        // What else such a test reads may not be built yet.
        let is_too_early = run_late && test.reads.iter().any(|id| *id != node.id);
        if failed_before || is_too_early {
            continue;
        }
        let query = redirect(&test.query, node.dialect(), |id| (*id == node.id).then(|| table.clone()))?;
        if session.count(&build.prepare(&query)?)? > 0 {
            return Ok(Some(test.name.clone()));
        }
    }
    Ok(None)
}
