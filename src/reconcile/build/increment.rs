//! An incremental run of a node with no partition list.

use std::time::Duration;

use super::context::Build;
use super::done::Done;
use super::publish::{Publication, publish_with};
use super::retry::{Shortcuts, retrying};
use super::slice::Slicer;
use super::{state, undo};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::graph::{Bindings, Strategy};
use crate::inputs::reading::Reading;
use crate::ledger::{Entry, Inputs, Payment, UndoableLoad};
use crate::plan::{OwedBackfill, Scope};
use crate::reconcile::observe::{self, Observer};
use crate::sql::references::is_remote;
use crate::warehouse::{Change, Load, Predicate, Replaces, Write};
use crate::wording::{count, shell_word};

/// Without keys, the search for rows behind the watermark runs the full query, so only a quick one.
const QUICK_MILLIS: u64 = 1000;
/// How often a run starts again because a file changed under it, before it takes what it read.
const MOST_RESTARTS: u32 = 5;
const RESTART: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(4) };

pub fn run(build: &Build<'_>, owed_backfill: OwedBackfill) -> Result<Done> {
    let mut inputs = build.inputs.clone();
    let mut restarts = 0;
    let mut done = loop {
        let build = Build { inputs: &inputs, ..build.clone() };
        if let Some(done) = retrying(&build, |shortcuts| attempt(&build, owed_backfill, restarts, shortcuts))? {
            break done;
        }
        restarts += 1;
        build.observer.cancel.sleep(RESTART.after(restarts))?;
        inputs = observe_again(&build)?;
    };
    if owed_backfill == OwedBackfill::CannotBeRepeated {
        done.note("it has no date column by which to repeat the backfill, so its earlier rows are as they were");
    } else if build.decided.owed.values().all(|owed| owed.backfill.is_empty()) {
        // Only a hint, so it must not fail the run.
        match rows_passed_by(build) {
            Ok(0) => {}
            Ok(rows) => done.note(format!(
                "its incremental filter passed by {} that its full query has; to load them: downriver refresh --model {} --partition FROM..TO{}",
                count(rows, "row"),
                shell_word(build.node.name()),
                build.run.flags
            )),
            Err(error) => tracing::debug!("{}: {error}", build.node.name()),
        }
    }
    Ok(done)
}

fn observe_again(build: &Build<'_>) -> Result<Inputs> {
    observe::inputs(Observer { files: &build.observer.files.afresh(), ..build.observer }, build.node)
}

/// `None`, with nothing written, if a file changed while it was read: half a row, once appended,
/// could never be taken back.
fn attempt(
    build: &Build<'_>,
    owed_backfill: OwedBackfill,
    restarts: u32,
    shortcuts: Shortcuts,
) -> Result<Option<Done>> {
    let node = build.node;
    let mut built = build.continued_record()?;
    let undoing = undo::of_table(build, Some(&built))?;
    let first_undone = undoing.undone.last();
    let state = match first_undone {
        Some(load) if load.state.is_some() || !load.was_incremental => load.state.clone(),
        _ => state::current(build, &built)?,
    };
    let mut session = build.session()?;
    let incremental = match first_undone {
        Some(load) => load.was_incremental,
        // An empty table has no watermark, and a filter on NULL would load nothing for ever.
        None => {
            session.has_rows(node.table())?
                || state.as_ref().is_some_and(|state| !state.row.values().any(serde_json::Value::is_null))
        }
    };
    let bindings = Bindings { incremental, state: state.as_ref().map(|state| &state.row), partition: None };
    // What half a file seemed to hold says nothing.
    let earlier = if first_undone.is_some() { None } else { Reading::of(&built) };
    let build = &build.reading_on_from(earlier.unwrap_or_default(), bindings)?;
    let script = build.script(bindings)?;
    built.reading = build.reading.stored();
    let columns = built.columns.clone();
    let load = Load {
        journal: undoing.next.as_ref().and_then(UndoableLoad::journal),
        replaces_only: &node.loading.replaces_only,
        refuses_rival_rows: node.loading.refuses_rival_rows,
        ..Load::new(
            vec![(None, &script.query)],
            Replaces::of(&node.loading.strategy, None),
            &columns,
            build.fit(&built),
        )
    };
    let write = Write { undoes: &undoing.undone, ..Write::new(node.table(), Change::Load(load)).with_hooks(&script) };
    let size = if script.has_hooks() || first_undone.is_some() { built.rows } else { 0 };
    built.undoable = undoing.after(incremental, state.as_ref());
    built.inputs = build.inputs.clone();
    let publication =
        Publication { size, ..Publication::new(write, built, settlement(build, owed_backfill), shortcuts) };
    let checks_files = restarts < MOST_RESTARTS && node.files.iter().any(|file| !is_remote(file));
    let mut has_moved = false;
    let result = publish_with(build, &mut *session, publication, |session, _, built| {
        has_moved = checks_files && observe_again(build)? != *build.inputs;
        if has_moved {
            return Err(Error::other("a file changed while it was read"));
        }
        built.state = state::read(build, session, state.as_ref())?;
        Ok(Vec::new())
    });
    if has_moved {
        return Ok(None);
    }
    Ok(Some(Done { notes: Vec::from_iter(undoing.note.clone()), ..Done::wrote(Scope::Incremental, &result?) }))
}

/// It reads whatever is upstream by now, so it pays for that, and not only for what it was decided on.
fn settlement(build: &Build<'_>, owed_backfill: OwedBackfill) -> Vec<Entry> {
    let id = &build.node.id;
    let record = build.record();
    let mut entries = build.status_entries();
    for (upstream, owed) in &record.owed {
        let stays_owed = !owed.backfill.is_empty() && owed_backfill == OwedBackfill::Stays;
        entries.push(Entry::Paid(
            id.clone(),
            upstream.clone(),
            owed.version,
            if stays_owed { Payment::NewData } else { Payment::All },
        ));
    }
    if record.backlog.is_some() {
        entries.push(Entry::Backlog(id.clone(), None));
    }
    entries
}

/// How many rows the full query has that the table lacks, among those that just changed upstream.
fn rows_passed_by(build: &Build<'_>) -> Result<u64> {
    let node = build.node;
    let record = build.record();
    let Some(built) = record.built.as_ref().filter(|built| built.definition.branches && !built.is_patched) else {
        return Ok(0);
    };
    let key = match Vec::from_iter(build.decided.owed.values()).as_slice() {
        [only] => only.keys().and_then(|keys| keys.values.iter().min_by_key(|(_, values)| values.values.len())),
        _ => None,
    };
    // A hint is not worth paying or waiting for.
    if build.capabilities().costs.are_billed() || key.is_none() && built.expected_millis() > QUICK_MILLIS {
        return Ok(0);
    }
    let script = build.script(Bindings::default())?;
    if script.has_hooks() {
        return Ok(0);
    }
    let mut session = build.session()?;
    let (wanted, loaded) = match key {
        Some((column, values)) => {
            let restricted = Slicer { build, built, query: &script.query, window: None }.restricted(
                &mut *session,
                column,
                values,
            )?;
            let expression = node.dialect().identifier(column);
            let rows = Predicate::new(&expression, values);
            (session.filtered(&restricted, rows), session.select_where(node.table(), rows)?)
        }
        None => (script.query, session.select_all(node.table())?),
    };
    if let Strategy::Merge(keys) = &node.loading.strategy {
        let keys = Vec::from_iter(keys.iter().map(|key| node.dialect().identifier(key)));
        return session.count_lacking_keys(&wanted, &loaded, &keys);
    }
    Ok(session.count(&wanted)?.saturating_sub(session.count(&loaded)?))
}
