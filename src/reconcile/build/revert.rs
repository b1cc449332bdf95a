//! Undoes an edit without building: brings back the table that the same logic built before.

use super::context::{Build, Logic};
use super::done::Done;
use super::kept::bring_back;
use super::load;
use super::loss::{self, Table};
use crate::error::Result;
use crate::ledger::Generation;
use crate::plan::history::{self, LostRows};
use crate::plan::{Guard, Load, Reason};

pub fn revert(build: &Build<'_>, generation: Generation, catch_up: &[Load], guard: Guard) -> Result<Done> {
    let replaced = build.history();
    let purged_rows = loss::purged_rows(build, guard)?;
    let mut done = bring_back(build, generation)?;
    let restored = build.record();
    for load in catch_up {
        done.add(load::perform(&Build { decided: &restored, ..build.clone() }, load)?);
    }
    let record = build.record();
    let (Some(old), Some(new)) = (&replaced, &record.built) else { return Ok(done) };
    let kept_name = old.kept_name();
    if guard == Guard::Protected {
        // Rows that came and went while the other logic ran cannot be caught up with.
        let old_table = Table { name: &kept_name, built: old };
        let new_table = Table { name: build.node.table(), built: new };
        let mut measured = loss::measure(build, &mut *build.session()?, old_table, new_table, purged_rows, guard)?;
        // This logic has loaded the same sources before, so no other row passes for one of theirs.
        measured.lost_rows = measured.lost_rows.map(|lost| LostRows { is_sure: true, ..lost });
        measured.purged_rows = None;
        if let Some(risk) = history::judge(&measured) {
            bring_back(&Build { logic: Logic::AsBuilt, ..build.clone() }, old.generation)?;
            return Ok(Done { reason: Some(Reason::EditedBack), ..Done::held(risk) });
        }
    }
    done.note("the table that this logic built before is back, and has loaded what was new");
    if new.rows < old.rows {
        done.note(format!(
            "it has {} of the {} rows of the one it replaces, which is kept as {}",
            new.rows, old.rows, kept_name.name
        ));
    }
    Ok(done)
}
