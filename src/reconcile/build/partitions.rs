//! Brings the table that readers see up to date with its partition list.

use super::batches::{Batches, Destination};
use super::context::Build;
use super::done::Done;
use super::publish::{Publication, publish};
use super::retry::retrying;
use super::{order, reading, rebuild, state};
use crate::error::Result;
use crate::graph::Bindings;
use crate::ledger::{Built, Entry, NodeRecord, Partition};
use crate::plan::partitions::{self, Changes, Choice};
use crate::plan::{Guard, Pick, Scope, WhyWhole};
use crate::reconcile::observe::files;
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Fit, Load, Predicate, Replaces, Write};
use crate::wording::some_of;

pub fn load(build: &Build<'_>, pick: &Pick, retries_errored: bool) -> Result<Done> {
    let node = build.node;
    let before = build.record();
    let built = build.continued_record()?;
    let guard = if node.accumulates() { Guard::Consented } else { Guard::NoHistory };
    let rebuild = || rebuild::by_partitions(build, &Changed::Rows, guard);
    let state = state::current(build, &built)?;
    let bindings =
        Bindings { incremental: node.accumulates(), state: state.as_ref().map(|state| &state.row), partition: None };
    let (listed, epoch) = Batches::list(build, bindings)?;
    let Choice::Load(mut changes) =
        partitions::choose(node, &built, before.partitions(), &listed, pick, retries_errored)?
    else {
        return rebuild();
    };
    let mut done = record_missing(build, &before, &built, &changes)?;
    done.waits_for = files::defer_unfinished(build.observer, node, &mut changes.load)?;
    let Some(settled) = reading::for_load(build, &built, &listed, &mut changes)? else {
        return Ok(Done { reason: Some(build.reason.clone().whole(WhyWhole::FilesDiffer)), ..rebuild()? });
    };
    done.notes.extend(settled.notes);
    let build = &build.reading_as(settled.reading);
    let mut batches = Batches::new(build, Destination::Table { state: state.as_ref(), restated: &pick.named });
    batches.appends_in_order = partitions::are_last(
        &[changes.successors.clone(), changes.load.clone()].concat(),
        &listed,
        before.partitions(),
    );
    batches.removed.clone_from(&changes.removed);
    if !changes.successors.is_empty() {
        match batches.load_together(&changes.successors) {
            // Which of them is at fault shows only when they are loaded one by one, so beside the table.
            Err(error) if changes.successors.len() > 1 && !error.is_stop() => return rebuild(),
            result => result?,
        }
    }
    batches.load_all(&changes.load)?;
    // Which columns a derived table has would now depend on the order in which its partitions came.
    let have_all_failed = batches.failures.len() == listed.len() && listed.len() > 1;
    if (batches.was_fitted || have_all_failed) && !node.accumulates() {
        return rebuild();
    }
    let was_sorted = order::restore(build, &listed)?;

    let mut built = build.continued_record()?;
    let mut entries = build.status_entries();
    if pick.is_empty() && done.waits_for.is_none() {
        built.inputs = build.inputs.clone();
        built.epoch = epoch;
        entries.extend(before.payments(&node.id));
    }
    let is_restamped = before
        .built
        .as_ref()
        .is_none_or(|old| old.inputs != built.inputs || old.definition.details != built.definition.details);
    if batches.loaded > 0 || !entries.is_empty() || is_restamped {
        let mut session = build.session()?;
        built.state =
            if batches.loaded > 0 { state::read(build, &mut *session, state.as_ref())? } else { state.clone() };
        entries.extend(build.patch_entries());
        entries.push(Entry::built(&node.id, built));
        build.commit(&mut *session, entries)?;
    }
    if batches.loaded > 0 || !changes.removed.is_empty() || was_sorted {
        done.scope = Some(Scope::Partitions);
    }
    Ok(Done {
        rows_written: batches.rows_written,
        rows_replaced: batches.rows_replaced,
        partitions: Some((batches.loaded, changes.removed.len())),
        has_new_errors: !batches.failures.is_empty(),
        ..done
    })
}

/// Marks the partitions of an accumulating table that have left its list, or are back in it.
fn record_missing(build: &Build<'_>, record: &NodeRecord, built: &Built, changes: &Changes<'_>) -> Result<Done> {
    let recorded = record.partitions();
    let mut done = Done::default();
    let mut entries = Vec::new();
    for (keys, is_missing) in [(&changes.missing, true), (&changes.returned, false)] {
        for key in keys {
            // One that has no rows is simply forgotten.
            let partition =
                recorded[key].is_loaded.then(|| Box::new(Partition { is_missing, ..recorded[key].clone() }));
            entries.push(Entry::Partition(build.node.id.clone(), built.generation, key.clone(), partition));
        }
    }
    if !entries.is_empty() {
        build.commit(&mut *build.session()?, entries)?;
    }
    let kept = changes.missing.iter().filter(|key| recorded[*key].is_loaded);
    let labels =
        crate::secrets::redact_credentials(&some_of(kept.map(|key| partitions::label(key, &recorded[key].data))));
    if !labels.is_empty() {
        done.note(format!("no longer listed, with rows kept until `downriver prune --missing`: {labels}"));
    }
    Ok(done)
}

/// Deletes `rows`, which are those of the missing partitions, and forgets these. Gives their number.
pub fn delete_missing(build: &Build<'_>, rows: Predicate<'_>) -> Result<u64> {
    let node = build.node;
    let record = build.record();
    let built = build.continued_record()?;
    let forget = |(key, _): (&String, _)| Entry::Partition(node.id.clone(), built.generation, key.clone(), None);
    let written = retrying(build, |shortcuts| {
        let mut session = build.session()?;
        let load = Load::new(Vec::new(), Replaces::Where(session.condition(rows)), &built.columns, Fit::Exact);
        let write = Write::new(node.table(), Change::Load(load));
        let entries = record.missing_partitions().map(forget).collect();
        publish(
            build,
            &mut *session,
            Publication::new(write, Built { undoable: Vec::new(), ..built.clone() }, entries, shortcuts),
        )
    })?;
    Ok(written.rows_removed)
}
