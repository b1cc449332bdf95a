//! Takes back a load that read the start of a file, once the rest of that file has come.
//!
//! A writer that closes a file between chunks cannot be told from one that has finished. So a load
//! whose file may go on notes what it added and removed. If the file does go on, the next load first
//! takes that one back, in the same transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::job::Job;
use crate::digest::Digest;
use crate::graph::Strategy;
use crate::inputs::{File, Growth};
use crate::ledger::{Built, FileStart, LoadedRows, State, UndoableLoad};
use crate::plan::partitions::Listed;
use crate::sql::statement;

/// Each has a table of its own.
pub const MOST_UNDOABLE_LOADS: usize = 16;
/// File times move in steps.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);

/// What a load must take back first, and what can be taken back after it.
#[derive(Default)]
pub struct Undoing {
    /// Newest first.
    pub undone: Vec<UndoableLoad>,
    earlier: Vec<UndoableLoad>,
    /// The load that is about to be made, if it may have to be taken back in its turn.
    pub next: Option<UndoableLoad>,
}

impl Undoing {
    /// Notes what the next load is given. Returns the record's list for when it is made.
    pub fn after(&self, was_incremental: bool, state: Option<&State>) -> Vec<UndoableLoad> {
        let next = self.next.clone().map(|next| UndoableLoad { was_incremental, state: state.cloned(), ..next });
        let mut all: Vec<UndoableLoad> = self.earlier.iter().cloned().chain(next).collect();
        all.drain(..all.len().saturating_sub(MOST_UNDOABLE_LOADS));
        all
    }
}

/// All that a node without partitions reads, itself or through other nodes.
struct Sources {
    files: BTreeMap<String, File>,
    /// The versions of tables from outside the project.
    tables: BTreeSet<Digest>,
    has_unversioned: bool,
}

impl Job<'_> {
    /// Only DuckDB keeps journals, and a hook's changes to the table are in none.
    fn can_undo(&self) -> bool {
        let node = self.node;
        node.accumulates()
            && self.pass.warehouse.cloud().is_none()
            && node.loading.strategy != Strategy::OwnRows
            && !node.hooks.iter().any(|sql| statement::may_change(sql, node.table()))
    }

    /// Whether it appends all of a file each time, so that even whole lines would come twice.
    fn appends_all(&self) -> bool {
        let definition = &self.node.definition;
        self.node.loading.strategy == Strategy::Append && !definition.branches && definition.unobservable.is_none()
    }

    fn new_load(&self, partition: Option<&Listed>, new_files: Vec<&File>) -> UndoableLoad {
        let mut load = UndoableLoad {
            rows: LoadedRows::Journal(self.pass.store.next_number()),
            partition: partition.map(|listed| listed.key.clone()),
            files: BTreeMap::new(),
            others: BTreeSet::new(),
            was_incremental: false,
            state: None,
        };
        for file in new_files {
            match file.start() {
                Some(start) => drop(load.files.insert(crate::secrets::redact_credentials(&file.path), start)),
                None => drop(load.others.insert(file.identity())),
            }
        }
        load
    }

    fn sources(&self) -> Result<Sources> {
        let mut nodes = self.feeding_nodes(|_| true);
        nodes.push(self.node);
        let files = self.files_of(nodes.iter().flat_map(|node| node.watched_files()))?;
        let mut tables = BTreeSet::new();
        for node in &nodes {
            let record = self.pass.store.node(&node.id);
            let inputs =
                record.built.as_ref().filter(|_| node.id != self.node.id).map_or(&self.inputs, |built| &built.inputs);
            tables.extend(
                node.definition.reads().filter_map(|id| Some(inputs.versions.get(id.as_str())?.and(id.as_str()))),
            );
        }
        Ok(Sources {
            files: files.into_iter().map(|file| (crate::secrets::redact_credentials(&file.path), file)).collect(),
            tables,
            has_unversioned: nodes.iter().any(|node| node.hidden.unversioned.is_some()),
        })
    }

    /// For a node without partitions. `built` is `None` when its table is made from nothing.
    pub fn undoing(&mut self, built: Option<&Built>) -> Result<Undoing> {
        if !self.can_undo() {
            return Ok(Undoing::default());
        }
        let sources = self.sources()?;
        let growth = |(path, start): (&String, &FileStart)| {
            sources.files.get(path).map_or(Growth::Replaced, |file| file.growth_since(start))
        };
        let appends_all = self.appends_all() && !self.node.files.is_empty();
        let was_cut = |file: (&String, &FileStart)| match growth(file) {
            Growth::LineContinued => true,
            Growth::Extended => appends_all,
            Growth::Unchanged | Growth::Replaced => false,
        };
        let mut undoing =
            Undoing { earlier: built.map(|built| built.undoable.clone()).unwrap_or_default(), ..Undoing::default() };
        if let Some(first) = undoing.earlier.iter().position(|load| load.files.iter().any(was_cut)) {
            // The loads after it went by what it had loaded, so they are made again too.
            let still_there: BTreeSet<Digest> =
                sources.files.values().map(File::identity).chain(sources.tables.clone()).collect();
            let can_be_made_again = |load: &UndoableLoad| {
                load.others.is_subset(&still_there) && load.files.iter().all(|file| growth(file) != Growth::Replaced)
            };
            if undoing.earlier[first..].iter().all(can_be_made_again) && !sources.has_unversioned {
                undoing.undone = undoing.earlier.drain(first..).rev().collect();
            } else {
                self.report.notes.push(
                    "a file has gone on since it was loaded, and other sources of that load have changed, so it cannot be \
                     taken back; to load those rows again: downriver refresh --partition FROM..TO"
                        .to_owned(),
                );
            }
        }
        let may_go_on = |file: (&String, &FileStart)| !file.1.ends_with_newline && growth(file) == Growth::Unchanged;
        let oldest_needed = undoing.earlier.iter().position(|load| load.files.iter().any(may_go_on));
        undoing.earlier.drain(..oldest_needed.unwrap_or(undoing.earlier.len()));

        let since = built.map_or(SystemTime::UNIX_EPOCH, |built| SystemTime::from(built.at) - CLOCK_MARGIN);
        let was_undone = |path: &String, file: &File| {
            undoing.undone.iter().any(|load| load.files.contains_key(path) || load.others.contains(&file.identity()))
        };
        let is_new =
            |(path, file): &(&String, &File)| appends_all || file.has_changed_since(since) || was_undone(path, file);
        let mut next = self.new_load(None, sources.files.iter().filter(is_new).map(|(_, file)| file).collect());
        next.others.extend(sources.tables);
        let may_be_cut = next.files.values().any(|start| !start.ends_with_newline || appends_all);
        undoing.next = (may_be_cut || !undoing.earlier.is_empty()).then_some(next);
        Ok(undoing)
    }

    /// The record's list for a table without partitions that is made from nothing, with this many rows.
    pub fn first_load(undoing: &Undoing, rows: u64) -> Vec<UndoableLoad> {
        let mut loads = undoing.after(false, None);
        loads.iter_mut().for_each(|load| load.rows = LoadedRows::First(rows));
        loads
    }

    /// For one partition. Its load can be taken back alone. `left` is how many more are about to be loaded.
    pub fn undoing_partition(&self, built: &Built, listed: &Listed, left: usize) -> Result<Undoing> {
        let mut undoing = Undoing { earlier: built.undoable.clone(), ..Undoing::default() };
        if !self.can_undo() {
            return Ok(undoing);
        }
        let files = self.files_of_partition(listed)?;
        let appends = self.node.loading.strategy == Strategy::Append && self.node.definition.unobservable.is_none();
        if let Some(place) = undoing.earlier.iter().position(|load| load.partition.as_ref() == Some(&listed.key)) {
            let mut load = undoing.earlier.remove(place);
            let growth = |(path, start): (&String, &FileStart)| {
                let file = files.iter().find(|file| crate::secrets::redact_credentials(&file.path) == *path);
                file.map_or(Growth::Replaced, |file| file.growth_since(start))
            };
            let growths: Vec<Growth> = load.files.iter().map(growth).collect();
            let record = self.record();
            let last = record.partitions_of(built.generation).iter().max_by_key(|(_, known)| known.executed_on);
            let is_last = last.is_some_and(|(key, _)| *key == listed.key);
            // A later partition has moved the watermark, which would now pass all of this one by.
            let is_as_before = is_last || !load.was_incremental || !self.node.definition.branches;
            load.was_incremental &= is_last;
            let was_cut = growths.contains(&Growth::LineContinued)
                || appends && is_as_before && growths.contains(&Growth::Extended);
            // A merge is replayed after an earlier file. Its new journal must not hold its own half rows as replaced.
            let is_replayed = matches!(self.node.loading.strategy, Strategy::Merge(_))
                && self.ask.partitions.is_empty()
                && growths.iter().all(|growth| *growth == Growth::Unchanged);
            if (was_cut || is_replayed && load.others.is_empty()) && !growths.contains(&Growth::Replaced) {
                undoing.undone.push(load);
            }
        }
        let next = self.new_load(Some(listed), files.iter().collect());
        let may_be_cut =
            next.files.values().any(|start| !start.ends_with_newline || appends && left < MOST_UNDOABLE_LOADS);
        undoing.next = may_be_cut.then_some(next);
        Ok(undoing)
    }
}
