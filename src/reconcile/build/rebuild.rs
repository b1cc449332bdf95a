//! Builds a table in a staging table beside the one that readers see, and then swaps the two.

use super::batches::{Batches, Destination};
use super::context::Build;
use super::done::Done;
use super::retry::{diagnose, retrying};
use super::swap::{Successor, swap_in};
use super::{loss, order, undo};
use crate::error::{Context, Error, Result, bail};
use crate::graph::{Bindings, Node, SchemaChange};
use crate::inputs::reading::Reading;
use crate::ledger::{Built, Entry};
use crate::plan::partitions::{self, Drift, Listed};
use crate::plan::{Guard, Start, history};
use crate::reconcile::observe::reading::Partitions;
use crate::reconcile::observe::{Observer, files};
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Write};

/// For a node without partitions. The staging table lasts only as long as the session, unless it is published.
pub fn at_once(build: &Build<'_>, start: Start, guard: Guard) -> Result<Done> {
    let node = build.node;
    retrying(build, |shortcuts| {
        let bindings = Bindings { incremental: start == Start::OwnRows, ..Bindings::default() };
        let build = &build.reading_on_from(Reading::default(), bindings)?;
        let purged_rows = loss::purged_rows(build, guard)?;
        let undoing = undo::of_table(build, None)?;
        let old = build.history().context("the table is gone")?;
        let mut built = build.fresh_record();
        let staging = built.staging_name();
        let script = build.script(bindings)?;
        let redirected = script.redirected(node, &staging)?;
        let mut session = build.session()?;
        let change = match start {
            Start::Nothing => Change::Table(&redirected.query),
            Start::OwnRows => {
                let everything = session.select_all(node.table())?;
                session.write(&Write::new(&staging, Change::Table(&everything)))?;
                let fit = Fit::ByName(SchemaChange::AppendNewColumns);
                Change::Load(Load::new(vec![(None, &redirected.query)], Replaces::Nothing, &old.columns, fit))
            }
        };
        built.columns = session.write(&Write::new(&staging, change).with_hooks(&redirected))?.columns;
        built.rows = session.count_rows(&staging)?;
        build.note_cost(&mut built);
        if start == Start::Nothing {
            built.undoable = undoing.after_first_load(built.rows);
        }
        let successor = Successor { built: &built, script: &script, affected: &Changed::Rows, guard, purged_rows };
        swap_in(build, &mut *session, &successor, shortcuts)
    })
}

/// The staging table is in the ledger, so that a long rebuild goes on after a crash.
pub fn by_partitions(build: &Build<'_>, affected: &Changed, guard: Guard) -> Result<Done> {
    let node = build.node;
    let old = build.record();
    let (listed, epoch) = Batches::list(build, Bindings::default())?;
    let unlisted = history::risk_in_list(&old, &listed);
    if let (Some(risk), Guard::Protected) = (&unlisted, guard) {
        return Ok(Done::held(risk.clone()));
    }
    let Some(first) = listed.first() else {
        match node.partitioning.as_ref().and_then(|partitioning| partitioning.glob.as_ref()) {
            Some(glob) => bail!("it has no partitions: no file matches {}", glob.pattern),
            None => bail!("it has no partitions: its query gives no rows"),
        }
    };
    let mut whole = Vec::from_iter(&listed);
    files::defer_unfinished(build.observer, node, &mut whole)?;
    let partitions = Partitions { observer: build.observer, node };
    let settled = partitions.settle(&Reading::default(), &partitions.findings(whole)?, &listed);
    let build = &build.reading_as(settled.reading);
    let staging = resume_or_start(build, &listed)?;
    let record = build.record();
    let staged = record.partitions_of(staging.generation);
    let mut pending = partitions::left_to_stage(staged, &listed);
    let mut batches = Batches::new(build, Destination::Staging);
    batches.appends_in_order = partitions::are_last(&pending, &listed, staged);
    let waits_for = files::defer_unfinished(build.observer, node, &mut pending)?;
    // A first build is published without the open files' partitions, if it has any others.
    if let Some(file) = &waits_for
        && (guard != Guard::NoHistory || pending.is_empty() && staging.columns.is_empty())
    {
        return Ok(Done::waiting_for(file.clone()));
    }
    batches.load_all(&pending)?;
    let staging = build.record().staging.clone().context("the rebuild has no table")?;
    let has_old_table = build.observer.store.has_table(&node.id);
    for (partition, error) in &batches.failures {
        let was_served = has_old_table
            && old.built.is_some()
            && partitions::spoils_rebuild(&partition.key, old.partitions(), unlisted.is_some());
        if staging.columns.is_empty() || was_served {
            return Err(in_partition(node, partition, error));
        }
    }
    let fresh = build.fresh_record();
    let mut built = Built {
        inputs: fresh.inputs,
        epoch,
        definition: fresh.definition,
        ancestry: fresh.ancestry,
        reading: fresh.reading,
        ..staging
    };
    if waits_for.is_some() {
        built.inputs.partitions = None;
    }
    let script = build.script(Bindings { partition: Some(&first.data), ..Bindings::default() }).unwrap_or_default();
    let successor =
        Successor { built: &built, script: &script, affected, guard, purged_rows: loss::purged_rows(build, guard)? };
    let swapped = retrying(build, |shortcuts| swap_in(build, &mut *build.session()?, &successor, shortcuts))?;
    if swapped.risk.is_some() {
        discard_staging(build.observer, node, &built)?;
        return Ok(swapped);
    }
    order::restore(build, &listed)?;
    let notes = [settled.notes, swapped.notes].concat();
    Ok(Done { partitions: Some((batches.loaded, 0)), waits_for, notes, ..swapped })
}

fn in_partition(node: &Node, partition: &Listed, error: &Error) -> Error {
    let mut failure = diagnose(node, error);
    failure.message = crate::secrets::redact(&format!("partition {}: {}", partition.label(), failure.message));
    failure.into()
}

fn resume_or_start(build: &Build<'_>, listed: &[Listed]) -> Result<Built> {
    let record = build.record();
    if let Some(staging) = &record.staging {
        let drift = build.reading.drift_from(&Reading::of(staging).unwrap_or_default());
        if drift == Drift::None
            && partitions::can_resume(build.node, staging, record.partitions_of(staging.generation), listed)
        {
            return Ok(staging.clone());
        }
        discard_staging(build.observer, build.node, staging)?;
    }
    let staging = build.fresh_record();
    build.commit(&mut *build.session()?, vec![Entry::staging(&build.node.id, staging.clone())])?;
    Ok(staging)
}

pub fn discard_staging(observer: Observer<'_>, node: &Node, staging: &Built) -> Result<()> {
    let mut session = observer.session_for(node)?;
    session.remove(&staging.staging_name(), Object::Table)?;
    let entries =
        vec![Entry::Staging(node.id.clone(), None), Entry::ForgetPartitions(node.id.clone(), staging.generation)];
    observer.store.commit(&mut *session, entries)
}
