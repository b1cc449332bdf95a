//! Loads partitions in batches, each of which is one statement and one commit.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::context::{Build, Logic};
use super::publish::{Provenance, Publication, publish_with};
use super::retry::{Shortcuts, diagnose, retrying};
use super::undo::{self, PartitionLoad, Undoing};
use crate::error::{Context, Error, Result};
use crate::fault::Cause;
use crate::graph::{Bindings, PARTITION_COLUMN, Script, Strategy};
use crate::ledger::{Built, Entry, Generation, Partition, State, UndoableLoad, Values, later_than};
use crate::plan::partitions::{self, Listed, MOST_IN_ONE_STATEMENT};
use crate::reconcile::observe;
use crate::runtime::in_parallel;
use crate::secrets::{redact_credentials, redact_json};
use crate::sql::references::is_remote;
use crate::sql::tokens;
use crate::warehouse::{Change, Load, Predicate, Replaces, Session, Write, Written};

/// This much work is the most that a crash undoes.
const BATCH_DURATION: Duration = Duration::from_secs(5);
/// A change of this many partitions is one commit. A longer load finds its pace from its first partition.
const SMALL_CHANGE: usize = 16;
const LARGEST_SCAN: usize = 5000;
/// When this many in a row fail on their SQL and none has loaded, the model itself is wrong.
const MOST_FAILURES_BEFORE_ANY_LOAD: usize = 20;

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// The table that readers see. `restated` are the partitions that a user named.
    Table {
        state: Option<&'a State>,
        restated: &'a BTreeSet<String>,
    },
    Staging,
}

/// One run over a partition list.
pub struct Batches<'a> {
    build: &'a Build<'a>,
    destination: Destination<'a>,
    /// Partitions whose rows go with the first batch.
    pub removed: Vec<String>,
    /// Whether the partitions to load come after all that the table has, in the list's order.
    pub appends_in_order: bool,
    keeps_order: bool,
    /// How many more are to be loaded.
    left: usize,
    was_one_scan: bool,
    pub loaded: usize,
    pub rows_written: u64,
    pub rows_replaced: u64,
    pub was_fitted: bool,
    pub failures: Vec<(Listed, Error)>,
}

impl<'a> Batches<'a> {
    /// The node's partitions, and the epoch that their versions cover.
    pub fn list(build: &Build<'_>, bindings: Bindings<'_>) -> Result<(Vec<Listed>, u64)> {
        let epoch = match build.logic {
            Logic::Patched => build.continued_record()?.epoch,
            Logic::New | Logic::AsBuilt => partitions::epoch(build.node, &build.observer.store.ledger()),
        };
        let common = partitions::common_version(build.node, build.inputs, epoch);
        Ok((retrying(build, |_| observe::partitions::list(build.observer, build.node, bindings, common, None))?, epoch))
    }

    pub fn new(build: &'a Build<'a>, destination: Destination<'a>) -> Self {
        Self {
            build,
            destination,
            removed: Vec::new(),
            appends_in_order: false,
            keeps_order: true,
            left: 0,
            was_one_scan: false,
            loaded: 0,
            rows_written: 0,
            rows_replaced: 0,
            was_fitted: false,
            failures: Vec::new(),
        }
    }

    /// A batch that fails is halved until the fault is one partition's, which is recorded as errored.
    pub fn load_all(&mut self, pending: &[&Listed]) -> Result<()> {
        let build = self.build;
        let can_batch = partitions::can_batch(self.build.node);
        if pending.len() > 1 {
            self.keeps_order = self.may_need_order();
            self.record_pending(pending)?;
        }
        let mut size = if can_batch && pending.len() <= SMALL_CHANGE { pending.len() } else { 1 };
        let mut done = 0;
        let mut has_split = false;
        while done < pending.len() || !self.removed.is_empty() {
            build.run.ticket.scheduler().show(&build.node.id, format!("{done} of {} partitions", pending.len()));
            let batch = &pending[done..pending.len().min(done + size)];
            self.left = pending.len() - done - batch.len();
            let started = Instant::now();
            let result = if batch.len() > 1 { self.load(batch, Shortcuts::Taken) } else { self.load_together(batch) };
            match (result, batch) {
                (Ok(()), _) => {
                    done += batch.len();
                    let pace =
                        BATCH_DURATION.as_secs_f64() / started.elapsed().as_secs_f64().max(1e-4) * batch.len() as f64;
                    let largest = if self.was_one_scan { LARGEST_SCAN } else { MOST_IN_ONE_STATEMENT };
                    let most = if has_split { (2 * size).clamp(1, largest) } else { largest };
                    size = if can_batch { (pace as usize).clamp(1, most) } else { 1 };
                }
                (Err(error), []) => return Err(error),
                (Err(error), _) if error.is_stop() || build.observer.store.is_in_doubt() => return Err(error),
                (Err(error), [only]) => {
                    done += 1;
                    self.give_up(only, error, started)?;
                }
                (Err(_), _) => {
                    size = batch.len() / 2;
                    has_split = true;
                }
            }
        }
        Ok(())
    }

    /// All of them or none.
    pub fn load_together(&mut self, batch: &[&Listed]) -> Result<()> {
        retrying(self.build, |shortcuts| self.load(batch, shortcuts))
    }

    fn may_need_order(&self) -> bool {
        let node = self.build.node;
        let sorts = |query: &String| {
            tokens::tokenize(query, node.dialect()).map_or(true, |all| all.iter().any(|word| word.is("order")))
        };
        node.order.relies || node.order.relied_on_by.is_some() || node.definition.queries.iter().any(sorts)
    }

    /// The record of the table that the rows go to.
    fn target(&self) -> Result<Built> {
        match self.destination {
            Destination::Table { .. } => self.build.continued_record(),
            Destination::Staging => self.build.record().staging.clone().context("the rebuild has no table"),
        }
    }

    fn entry(&self, generation: Generation, listed: &Listed, change: impl FnOnce(&mut Partition)) -> Entry {
        let known = self.build.record().partitions_of(generation).get(&listed.key).cloned().unwrap_or_default();
        let mut data = listed.data.clone();
        data.values_mut().for_each(|value| redact_json(value, &redact_credentials));
        let mut partition = Partition {
            data: data.into(),
            version: listed.version,
            watermark: listed.watermark.clone(),
            is_missing: false,
            ..known
        };
        change(&mut partition);
        Entry::partition(&self.build.node.id, generation, &listed.key, partition)
    }

    fn record_pending(&self, pending: &[&Listed]) -> Result<()> {
        let generation = self.target()?.generation;
        let record = self.build.record();
        let new = pending.iter().filter(|listed| !record.partitions_of(generation).contains_key(&listed.key));
        let entries: Vec<Entry> = new.map(|listed| self.entry(generation, listed, |_| {})).collect();
        if entries.is_empty() { Ok(()) } else { self.build.commit(&mut *self.build.session()?, entries) }
    }

    /// Records a partition's error, and passes it on if the others would fare no better.
    fn give_up(&mut self, listed: &Listed, error: Error, started: Instant) -> Result<()> {
        if error.has_cause(Cause::Resources) {
            return Err(error);
        }
        let build = self.build;
        let node = self.build.node;
        let message = diagnose(node, &error).message;
        tracing::warn!(target: "downriver::progress", model = node.name(), key = listed.key, data = %serde_json::json!(listed.data), "partition errored: {message}");
        let entry = self.entry(self.target()?.generation, listed, |partition| {
            partition.error = Some(message);
            partition.attempt = Some(partitions::attempt(node));
            partition.executed_on = Some(Utc::now());
            partition.elapsed_millis = started.elapsed().as_millis() as u64;
        });
        build.commit(&mut *build.session()?, vec![entry])?;
        let is_hopeless = self.loaded == 0
            && self.failures.len() + 1 >= MOST_FAILURES_BEFORE_ANY_LOAD
            && error.has_cause(Cause::Query);
        if is_hopeless && matches!(self.destination, Destination::Staging) {
            return Err(error);
        }
        self.failures.push((listed.clone(), error));
        Ok(())
    }

    /// Whether the partition's SQL is that of an incremental run.
    fn is_incremental(&self, listed: &Listed, built: &Built) -> bool {
        let node = self.build.node;
        let Destination::Table { restated, .. } = self.destination else { return false };
        let was_tried = !partitions::is_untried(self.build.record().partitions_of(built.generation).get(&listed.key));
        // A partition that replaces its own rows must give all of them, not only those past the state.
        node.accumulates() && restated.is_empty() && !(was_tried && node.loading.strategy == Strategy::OwnRows)
    }

    /// The script of each partition. Notes in `built` what can be taken back afterwards.
    fn scripts(&self, batch: &[&Listed], undoing: &Undoing, built: &mut Built) -> Result<Vec<Script>> {
        let build = self.build;
        let undone = undoing.undone.first();
        let (state, staging) = match self.destination {
            Destination::Table { state, .. } => (state, None),
            Destination::Staging => (None, Some(built.staging_name())),
        };
        let state = undone.and_then(|load| load.state.as_ref()).or(state);
        let is_incremental =
            |listed: &Listed| undone.map_or_else(|| self.is_incremental(listed, built), |load| load.was_incremental);
        let script = |listed: &&Listed| {
            let bindings = Bindings {
                incremental: is_incremental(listed),
                partition: Some(&listed.data),
                state: state.map(|state| &state.row),
            };
            match (build.script(bindings)?, &staging) {
                (script, Some(staging)) => Ok(script.redirected(build.node, staging)?),
                (script, None) => Ok(script),
            }
        };
        let fetches = build.node.watched_files().any(|file| is_remote(file));
        let scripts: Vec<Result<Script>> = if fetches || batch.len() > SMALL_CHANGE {
            in_parallel(batch, script)
        } else {
            batch.iter().map(script).collect()
        };
        built.undoable = undoing.after(batch.first().is_some_and(|first| is_incremental(first)), state);
        scripts.into_iter().collect()
    }

    fn load(&mut self, batch: &[&Listed], shortcuts: Shortcuts) -> Result<()> {
        let build = self.build;
        let node = self.build.node;
        let started = Instant::now();
        let mut built = self.target()?;
        let record = build.record();
        let recorded = record.partitions_of(built.generation);
        let columns = built.columns.clone();
        let is_restated = matches!(self.destination, Destination::Table { restated, .. } if !restated.is_empty());
        build.pins.release();
        let undoing = match batch {
            [only] => undo::of_partition(build, &built, &PartitionLoad { listed: only, left: self.left, is_restated })?,
            _ => Undoing::default(),
        };
        let scripts = self.scripts(batch, &undoing, &mut built)?;
        let mut session = build.session()?;
        let has_own_rows = node.loading.strategy == Strategy::OwnRows;
        let keys = batch.iter().map(|listed| &listed.key).chain(&self.removed);
        let replaced =
            Values::of_partition_keys(keys.filter(|key| recorded.get(*key).is_some_and(|known| known.is_loaded)));
        let replaces = if has_own_rows && !replaced.values.is_empty() {
            Replaces::Where(session.condition(Predicate::new(PARTITION_COLUMN, &replaced)))
        } else if node.definition.branches || !undoing.undone.is_empty() {
            Replaces::of(&node.loading.strategy, None)
        } else {
            Replaces::of(&node.loading.strategy, batch.first().and_then(|only| recorded.get(&only.key)?.wrote.as_ref()))
        };
        let sources =
            batch.iter().zip(&scripts).map(|(listed, script)| (has_own_rows.then_some(&*listed.key), &*script.query));
        let load = Load {
            keeps_order: self.keeps_order,
            may_scan_once: true,
            journal: undoing.next.as_ref().and_then(UndoableLoad::journal),
            ..Load::new(sources.collect(), replaces, &columns, build.fit(&built))
        };
        let staging = built.staging_name();
        let no_hooks = Script::default();
        let table = if matches!(self.destination, Destination::Staging) { &staging } else { node.table() };
        let write = Write {
            undoes: &undoing.undone,
            ..Write::new(table, Change::Load(load)).with_hooks(scripts.first().unwrap_or(&no_hooks))
        };
        // Where no reader minds, the engine stores only the rows that differ, and so in no order.
        let may_be_patched = node.order.relied_on_by.is_none() && !replaced.values.is_empty();
        let finish =
            |written: &Written, built: &mut Built| self.note_load(batch, written, built, started, may_be_patched);
        let written = match self.destination {
            Destination::Staging => stage(build, &mut *session, &write, built, started, finish)?,
            Destination::Table { restated, .. } => {
                let touches_any_row = scripts.iter().any(Script::has_hooks) || !undoing.undone.is_empty();
                let size = if touches_any_row {
                    built.rows
                } else {
                    built.rows * replaced.values.len() as u64 / recorded.len().max(1) as u64
                };
                let publication = Publication {
                    size,
                    provenance: Provenance::backfill(restated),
                    ..Publication::new(write, built, Vec::new(), shortcuts)
                };
                publish_with(build, &mut *session, publication, |_, written, built| Ok(finish(written, built)))?
            }
        };
        self.count(batch, &written, started);
        Ok(())
    }

    /// Updates the table's record, and gives the entries for its partitions.
    fn note_load(
        &self,
        batch: &[&Listed],
        written: &Written,
        built: &mut Built,
        started: Instant,
        may_be_patched: bool,
    ) -> Vec<Entry> {
        let node = self.build.node;
        let record = self.build.record();
        let generation = built.generation;
        let recorded = record.partitions_of(generation);
        let has_kept_order = self.keeps_order || batch.len() < 2 || written.was_one_scan;
        let is_at_the_end = batch.is_empty() || self.appends_in_order || node.loading.strategy != Strategy::OwnRows;
        built.is_in_order &= is_at_the_end && has_kept_order;
        built.has_mixed_partitions |= written.was_fitted;
        let mut entries: Vec<Entry> =
            self.removed.iter().map(|key| Entry::Partition(node.id.clone(), generation, key.clone(), None)).collect();
        // Another partition that wrote these values before has lost them, and must not delete them later.
        if let Some(ours) = &written.values {
            for (key, other) in recorded {
                if let Some(theirs) = other.wrote.as_ref().filter(|theirs| !theirs.values.is_disjoint(&ours.values)) {
                    let wrote = Some(Values { values: &theirs.values - &ours.values, ..theirs.clone() });
                    entries.push(Entry::partition(&node.id, generation, key, Partition { wrote, ..other.clone() }));
                }
            }
        }
        let mut now = Utc::now();
        // Merges are replayed in the order of these times, so it must outlast a clock that is set back.
        if matches!(node.loading.strategy, Strategy::Merge(_)) {
            now = later_than(recorded.values().filter_map(|known| known.executed_on), now);
        }
        let loaded = |listed: &&Listed| {
            self.entry(generation, listed, |partition| {
                partition.error = None;
                partition.attempt = None;
                partition.executed_on = Some(now);
                partition.is_loaded = true;
                partition.elapsed_millis = started.elapsed().as_millis() as u64 / batch.len() as u64;
                partition.wrote.clone_from(&written.values);
                partition.is_shuffled = may_be_patched || !has_kept_order;
            })
        };
        entries.extend(batch.iter().map(loaded));
        entries
    }

    fn count(&mut self, batch: &[&Listed], written: &Written, started: Instant) {
        self.removed.clear();
        self.loaded += batch.len();
        self.rows_written += written.rows_added;
        self.rows_replaced += written.rows_removed;
        self.was_fitted |= written.was_fitted;
        self.was_one_scan = written.was_one_scan;
        for listed in batch {
            let elapsed = Duration::from_millis(started.elapsed().as_millis() as u64 / batch.len() as u64);
            tracing::info!(target: "downriver::progress", model = self.build.node.name(), key = listed.key, data = %serde_json::json!(listed.data), ?elapsed, "partition loaded");
        }
    }
}

/// Writes to the staging table, which has no readers to tell.
fn stage(
    build: &Build<'_>,
    session: &mut dyn Session,
    write: &Write<'_>,
    mut built: Built,
    started: Instant,
    finish: impl FnOnce(&Written, &mut Built) -> Vec<Entry>,
) -> Result<Written> {
    let written = session.write(write)?;
    built.rows = written.rows_after(built.rows);
    built.columns.clone_from(&written.columns);
    built.whole_bytes = build.observer.meter.of_node(&build.node.id);
    *built.whole_millis.get_or_insert(0) += started.elapsed().as_millis() as u64;
    let mut entries = finish(&written, &mut built);
    entries.push(Entry::staging(&build.node.id, built));
    build.commit(session, entries)?;
    Ok(written)
}
