//! Gives a finished staging table the node's name, unless its guard holds it back.

use super::context::Build;
use super::done::Done;
use super::kept::keep;
use super::loss::{self, Table};
use super::publish::{Publication, clear_place, publish_with};
use super::retry::Shortcuts;
use super::state;
use crate::error::Result;
use crate::graph::Script;
use crate::ledger::{Built, Entry};
use crate::plan::{Guard, Scope, history};
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Session, Write};

pub struct Successor<'a> {
    pub built: &'a Built,
    /// For its deferred statements.
    pub script: &'a Script,
    pub affected: &'a Changed,
    pub guard: Guard,
    /// See [`loss::purged_rows`].
    pub purged_rows: Option<u64>,
}

pub fn swap_in(
    build: &Build<'_>,
    session: &mut dyn Session,
    successor: &Successor<'_>,
    shortcuts: Shortcuts,
) -> Result<Done> {
    let Successor { built, script, affected, guard, purged_rows } = *successor;
    let node = build.node;
    let record = build.record();
    let staging = built.staging_name();
    let history = build.history();
    let mut entries = build.settlement();
    if let Some(old) = &history {
        let old_table = Table { name: node.table(), built: old };
        let new_table = Table { name: &staging, built };
        let mut measured = loss::measure(build, session, old_table, new_table, purged_rows, guard)?;
        if guard == Guard::Protected {
            if history::judge(&measured).is_none() {
                measured.failed_test = loss::newly_failed_test(build, session, &staging)?;
            }
            if let Some(risk) = history::judge(&measured) {
                return Ok(Done::held(risk));
            }
        }
        let worth = history::worth(node, &build.observer.store.ledger(), &measured);
        entries.extend(keep(build, session, old, worth, None)?);
    } else if let Some(old) = &record.built {
        entries.push(Entry::ForgetPartitions(node.id.clone(), old.generation));
    }
    if record.staging.is_some() {
        entries.push(Entry::Staging(node.id.clone(), None));
    }
    let (kept, note) = clear_place(build, session)?.unzip();
    entries.extend(kept);
    let deferred = script.deferred(node.dialect());
    let keep_as = history.as_ref().map(Built::kept_name);
    let write = Write {
        after: &deferred,
        ..Write::new(node.table(), Change::Swap { with: &staging, keep_as: keep_as.as_ref() })
    };
    let size = record.built.as_ref().map_or(0, |old| old.rows);
    let publication =
        Publication { affected: affected.clone(), size, ..Publication::new(write, built.clone(), entries, shortcuts) };
    publish_with(build, session, publication, |session, _, built| {
        built.state = state::read(build, session, None)?;
        Ok(Vec::new())
    })?;
    Ok(Done { rows_written: built.rows, notes: Vec::from_iter(note), ..Done::of(Scope::Full) })
}
