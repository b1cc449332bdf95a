//! Loads partitions in batches, into the table that readers see or into one beside it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::Utc;

use super::derived::with_hooks;
use super::half_files::Undoing;
use super::incremental::replaces;
use super::job::Job;
use super::publish::Publication;
use super::rebuild::redirected;
use super::store::aside_name;
use crate::cancel::Stop;
use crate::graph::{BY_PARTITIONS, Bindings, Node, PARTITION_COLUMN, Script, Strategy};
use crate::ledger::{Built, Entry, Generation, Partition, State, UndoableLoad, Values, later_than};
use crate::plan::partitions::Listed;
use crate::runtime::in_parallel;
use crate::sql::lineage::Changed;
use crate::sql::references::is_remote;
use crate::sql::tokens;
use crate::warehouse::{Cause, Change, Fault, Load, MOST_UNITED_SOURCES, Replaces, Write, Written};

/// Each batch is one statement and one commit. This much work is the most that a crash undoes.
const BATCH_DURATION: Duration = Duration::from_secs(5);
const LARGEST_SCAN: usize = 5000;
/// When this many in a row fail on their SQL and none has loaded, the model itself is wrong.
const MOST_FAILURES_BEFORE_ANY_LOAD: usize = 20;

/// One run over a partition list.
pub struct Loader<'l> {
    /// Whether the rows go to the rebuild beside the table.
    pub is_aside: bool,
    pub state: Option<&'l State>,
    /// Partitions whose rows go with the first batch.
    pub removed: Vec<String>,
    pub loaded: usize,
    pub failures: Vec<(String, anyhow::Error)>,
    pub was_fitted: bool,
    was_one_scan: bool,
    keeps_order: bool,
    /// Whether the partitions to load come after all that the table has, in the list's order.
    pub appends_in_order: bool,
    /// How many more are to be loaded.
    left: usize,
}

impl Loader<'_> {
    pub fn new(is_aside: bool) -> Self {
        Self {
            is_aside,
            state: None,
            removed: Vec::new(),
            loaded: 0,
            failures: Vec::new(),
            was_fitted: false,
            was_one_scan: false,
            keeps_order: true,
            appends_in_order: false,
            left: 0,
        }
    }
}

impl Job<'_> {
    /// Loads in batches where it can. A batch that fails is halved until the fault is one partition's.
    pub fn load_all(&mut self, pending: &[&Listed], loader: &mut Loader<'_>) -> Result<()> {
        let definition = &self.node.definition;
        let can_batch = can_batch(self.node);
        if pending.len() > 1 {
            let sorts = |query: &String| {
                tokens::tokenize(query, definition.dialect())
                    .map_or(true, |all| all.iter().any(|word| word.is("order")))
            };
            let may_sort = definition.queries.iter().any(sorts);
            loader.keeps_order = may_sort || self.node.order.relies || self.node.order.relied_on_by.is_some();
            self.record_pending(pending, loader)?;
        }
        // A small change is one commit. A long load finds its pace from its first partition.
        let mut size = if can_batch && pending.len() <= 16 { pending.len() } else { 1 };
        let (mut done, mut has_split) = (0, false);
        while done < pending.len() || !loader.removed.is_empty() {
            self.show(format!("{done} of {} partitions", pending.len()));
            let batch = &pending[done..pending.len().min(done + size)];
            loader.left = pending.len() - done - batch.len();
            let started = Instant::now();
            let result = match batch {
                [] | [_] => self.retrying(|job| job.load_batch(batch, loader)),
                _ => self.load_batch(batch, loader),
            };
            match (result, batch) {
                (Ok(()), _) => {
                    (done, loader.loaded) = (done + batch.len(), loader.loaded + batch.len());
                    let pace =
                        BATCH_DURATION.as_secs_f64() / started.elapsed().as_secs_f64().max(1e-4) * batch.len() as f64;
                    let largest = if loader.was_one_scan { LARGEST_SCAN } else { MOST_UNITED_SOURCES };
                    let most = if has_split { 2 * size } else { largest };
                    size = if can_batch { (pace as usize).clamp(1, most.clamp(1, largest)) } else { 1 };
                }
                (Err(error), _)
                    if error.is::<Stop>()
                        || batch.is_empty()
                        || self.pass.store.is_in_doubt()
                        || has_cause(&error, Cause::Resources) && batch.len() == 1 =>
                {
                    return Err(error);
                }
                (Err(error), [only]) => {
                    done += 1;
                    self.record_failure(only, &error, started, loader)?;
                    let is_hopeless = loader.loaded == 0
                        && loader.failures.len() + 1 >= MOST_FAILURES_BEFORE_ANY_LOAD
                        && has_cause(&error, Cause::Query);
                    if is_hopeless && loader.is_aside {
                        return Err(error);
                    }
                    loader.failures.push((only.key.clone(), error));
                }
                (Err(_), _) => (size, has_split) = (batch.len() / 2, true),
            }
        }
        Ok(())
    }

    fn target(&self, loader: &Loader<'_>) -> Result<Built> {
        match self.record().aside.clone() {
            Some(aside) if loader.is_aside => Ok(aside),
            _ => self.continued_record(),
        }
    }

    fn entry(&self, generation: Generation, listed: &Listed, change: impl FnOnce(&mut Partition)) -> Entry {
        let mut partition = self.record().partitions_of(generation).get(&listed.key).cloned().unwrap_or_default();
        let mut data = serde_json::Value::Object(listed.data.clone());
        crate::secrets::redact_json(&mut data, &crate::secrets::redact_credentials);
        partition.data = data.as_object().cloned().unwrap_or_default();
        (partition.version, partition.watermark, partition.is_missing) =
            (listed.version, listed.watermark.clone(), false);
        change(&mut partition);
        Entry::partition(self.node.id.clone(), generation, &listed.key, partition)
    }

    fn record_pending(&self, pending: &[&Listed], loader: &Loader<'_>) -> Result<()> {
        let (generation, record) = (self.target(loader)?.generation, self.record());
        let new = pending.iter().filter(|listed| !record.partitions_of(generation).contains_key(&listed.key));
        let entries: Vec<Entry> = new.map(|listed| self.entry(generation, listed, |_| {})).collect();
        if entries.is_empty() { Ok(()) } else { self.pass.store.commit(&mut *self.session()?, entries) }
    }

    fn record_failure(
        &self,
        listed: &Listed,
        error: &anyhow::Error,
        started: Instant,
        loader: &Loader<'_>,
    ) -> Result<()> {
        let message = self.diagnose(error).message;
        tracing::warn!(model = self.node.name(), key = listed.key, data = %serde_json::json!(listed.data), "partition errored: {message}");
        let entry = self.entry(self.target(loader)?.generation, listed, |partition| {
            (partition.error, partition.executed_on) = (Some(message), Some(Utc::now()));
            partition.elapsed_millis = started.elapsed().as_millis() as u64;
        });
        self.pass.store.commit(&mut *self.session()?, vec![entry])
    }

    fn is_incremental(&self, listed: &Listed, built: &Built, is_aside: bool) -> bool {
        let was_tried = self
            .record()
            .partitions_of(built.generation)
            .get(&listed.key)
            .is_some_and(|known| known.executed_on.is_some());
        // A partition that replaces its own rows must give all of them, not only those past the state.
        let gives_all = is_aside
            || !self.node.accumulates()
            || !self.ask.partitions.is_empty()
            || (was_tried && self.node.loading.strategy == Strategy::OwnRows);
        !gives_all
    }

    pub fn load_batch(&mut self, batch: &[&Listed], loader: &mut Loader<'_>) -> Result<()> {
        let started = Instant::now();
        let (mut built, record, node) = (self.target(loader)?, self.record(), self.node);
        let (generation, columns) = (built.generation, built.columns.clone());
        let recorded = record.partitions_of(generation);
        self.pins.release();
        let (is_aside, state) = (loader.is_aside, loader.state);
        let undoing = match batch {
            [only] => self.undoing_partition(&built, only, loader.left)?,
            _ => Undoing::default(),
        };
        let undone = undoing.undone.first();
        let state = undone.and_then(|load| load.state.as_ref()).or(state);
        let is_incremental = |listed: &Listed| {
            undone.map_or_else(|| self.is_incremental(listed, &built, is_aside), |load| load.was_incremental)
        };
        let undoable = undoing.after(batch.first().is_some_and(|first| is_incremental(first)), state);
        let script = |listed: &&Listed| {
            let state = state.map(|state| &state.row);
            let script =
                self.script(Bindings { incremental: is_incremental(listed), partition: Some(&listed.data), state })?;
            if is_aside { redirected(node, &script, &aside_name(&built)) } else { Ok(script) }
        };
        let fetches = self.node.watched_files().any(|file| is_remote(file));
        let scripts = if fetches { in_parallel(batch, script) } else { batch.iter().map(script).collect() };
        let scripts = scripts.into_iter().collect::<Result<Vec<_>>>()?;
        built.undoable = undoable;
        let mut session = self.session()?;
        let has_own_rows = node.loading.strategy == Strategy::OwnRows;
        let is_in_order = built.is_in_order && (batch.is_empty() || loader.appends_in_order || !has_own_rows);
        let keeps_order = loader.keeps_order || batch.len() < 2;
        let keys = batch.iter().map(|listed| &listed.key).chain(&loader.removed);
        let replaced: BTreeSet<_> =
            keys.filter(|key| recorded.get(*key).is_some_and(|known| known.is_loaded)).cloned().map(Some).collect();
        // Where no reader minds, only the rows that differ are stored.
        let may_patch = node.order.relied_on_by.is_none() && !replaced.is_empty();
        let is_shuffled = |written: &Written| may_patch || !keeps_order && !written.was_one_scan;
        let size = built.rows * replaced.len() as u64 / recorded.len().max(1) as u64;
        let replaces = match batch.first().and_then(|only| recorded.get(&only.key)?.wrote.as_ref()) {
            _ if has_own_rows && !replaced.is_empty() => Replaces::Where(
                session.among(PARTITION_COLUMN, &Values { data_type: "VARCHAR".to_owned(), values: replaced }),
            ),
            earlier => {
                replaces(&node.loading.strategy, earlier.filter(|_| !node.definition.branches && undone.is_none()))
            }
        };
        let sources = batch
            .iter()
            .zip(&scripts)
            .map(|(listed, script)| (has_own_rows.then_some(listed.key.as_str()), script.query.as_str()))
            .collect();
        let load = Load {
            keeps_order: loader.keeps_order,
            may_scan_once: true,
            journal: undoing.next.as_ref().and_then(UndoableLoad::journal),
            ..Load::new(sources, replaces, &columns, self.fit(&built))
        };
        let (table, no_hooks) =
            (if loader.is_aside { aside_name(&built) } else { node.table().clone() }, Script::default());
        let write = with_hooks(Write::new(&table, Change::Load(load)), scripts.first().unwrap_or(&no_hooks));
        let write = Write { undoes: &undoing.undone, ..write };
        let removed =
            loader.removed.iter().map(|key| Entry::Partition(node.id.clone(), generation, key.clone(), None)).collect();
        let written = if loader.is_aside {
            let written = session.write(&write)?;
            built.rows =
                written.total_rows.unwrap_or((built.rows + written.rows_added).saturating_sub(written.rows_removed));
            built.columns.clone_from(&written.columns);
            built.is_in_order = is_in_order && (keeps_order || written.was_one_scan);
            built.has_mixed_partitions |= written.was_fitted;
            built.whole_bytes = self.billed();
            built.whole_millis += started.elapsed().as_millis() as u64;
            let entries = [
                removed,
                self.loaded_entries(batch, generation, &written, started, is_shuffled(&written)),
                vec![Entry::Aside(node.id.clone(), Some(Box::new(built)))],
            ];
            self.pass.store.commit(&mut *session, entries.concat())?;
            written
        } else {
            let size = if scripts.iter().any(Script::has_hooks) || undone.is_some() { built.rows } else { size };
            self.publish(
                &mut *session,
                Publication { write, changed: Changed::Rows, size, built, entries: removed },
                |job, _, written, built| {
                    built.is_in_order = is_in_order && (keeps_order || written.was_one_scan);
                    built.has_mixed_partitions |= written.was_fitted;
                    Ok(job.loaded_entries(batch, generation, written, started, is_shuffled(written)))
                },
            )?
        };
        loader.removed.clear();
        loader.was_fitted |= written.was_fitted;
        loader.was_one_scan = written.was_one_scan;
        for listed in batch {
            let elapsed = Duration::from_millis(started.elapsed().as_millis() as u64 / batch.len() as u64);
            tracing::info!(model = node.name(), key = listed.key, data = %serde_json::json!(listed.data), ?elapsed, "partition loaded");
        }
        Ok(())
    }

    fn loaded_entries(
        &self,
        batch: &[&Listed],
        generation: Generation,
        written: &Written,
        started: Instant,
        is_shuffled: bool,
    ) -> Vec<Entry> {
        let (record, mut entries) = (self.record(), Vec::new());
        // Merges are replayed in the order of these times, so it must outlast a clock that is set back.
        let is_merged = matches!(self.node.loading.strategy, Strategy::Merge(_));
        let earlier = record.partitions_of(generation).values().take_while(|_| is_merged);
        let now = later_than(earlier.filter_map(|known| known.executed_on), Utc::now());
        // Another partition that wrote these values before has lost them, and must not delete them later.
        for (key, other) in record.partitions_of(generation).iter().take_while(|_| written.values.is_some()) {
            let overwritten = other
                .wrote
                .as_ref()
                .zip(written.values.as_ref())
                .filter(|(theirs, ours)| !theirs.values.is_disjoint(&ours.values));
            if let Some((theirs, ours)) = overwritten {
                let wrote = Some(Values { values: &theirs.values - &ours.values, ..theirs.clone() });
                entries.push(Entry::partition(
                    self.node.id.clone(),
                    generation,
                    key,
                    Partition { wrote, ..other.clone() },
                ));
            }
        }
        entries.extend(batch.iter().map(|listed| {
            self.entry(generation, listed, |partition| {
                (partition.error, partition.executed_on, partition.is_loaded) = (None, Some(now), true);
                partition.elapsed_millis = started.elapsed().as_millis() as u64 / batch.len() as u64;
                partition.wrote.clone_from(&written.values);
                partition.is_shuffled = is_shuffled;
            })
        }));
        entries
    }
}

/// Whether its partitions give the same rows together as one after the other.
pub fn can_batch(node: &Node) -> bool {
    node.loading.strategy == Strategy::OwnRows
        && !node.reads_itself
        && node.definition.reshaped_by.as_deref() == Some(BY_PARTITIONS)
}

fn has_cause(error: &anyhow::Error, cause: Cause) -> bool {
    error.downcast_ref::<Fault>().is_some_and(|fault| fault.cause == cause)
}
