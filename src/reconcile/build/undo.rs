//! Takes back a load that read the start of a file, once the rest of that file has come.
//!
//! A writer that closes a file between chunks cannot be told from one that has finished. So a load
//! whose file may go on notes what it added and removed. If the file does go on, the next load first
//! takes that one back, in the same transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use super::context::Build;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::Strategy;
use crate::inputs::{File, Growth};
use crate::ledger::{Built, FileStart, LoadedRows, State, UndoableLoad};
use crate::plan::partitions::Listed;
use crate::reconcile::observe::files;
use crate::secrets::redact_credentials;
use crate::sql::statement;

/// Each has a table of its own.
const MOST_UNDOABLE_LOADS: usize = 16;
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
    /// Set if a load should be taken back, and cannot be.
    pub note: Option<String>,
}

impl Undoing {
    /// Notes what the next load is given. Returns the record's list for when it is made.
    pub fn after(&self, was_incremental: bool, state: Option<&State>) -> Vec<UndoableLoad> {
        let next = self.next.clone().map(|next| UndoableLoad { was_incremental, state: state.cloned(), ..next });
        let mut all: Vec<UndoableLoad> = self.earlier.iter().cloned().chain(next).collect();
        all.drain(..all.len().saturating_sub(MOST_UNDOABLE_LOADS));
        all
    }

    /// The same for a table without partitions that is made from nothing, with this many rows.
    pub fn after_first_load(&self, rows: u64) -> Vec<UndoableLoad> {
        self.after(false, None).into_iter().map(|load| UndoableLoad { rows: LoadedRows::First(rows), ..load }).collect()
    }
}

/// All that a node without partitions reads, itself or through other nodes.
struct Sources {
    files: BTreeMap<String, File>,
    /// The versions of tables from outside the project.
    tables: BTreeSet<Digest>,
    has_unversioned: bool,
}

/// A hook's changes to the table are in no journal.
fn can_undo(build: &Build<'_>) -> bool {
    let node = build.node;
    node.accumulates()
        && build.capabilities().keeps_journals
        && node.loading.strategy != Strategy::OwnRows
        && !node.hooks.iter().any(|sql| statement::may_change(sql, node.table()))
}

fn by_stored_path(files: Vec<File>) -> BTreeMap<String, File> {
    files.into_iter().map(|file| (redact_credentials(&file.path), file)).collect()
}

fn growth(files: &BTreeMap<String, File>, (path, start): (&String, &FileStart)) -> Growth {
    files.get(path).map_or(Growth::Replaced, |file| file.growth_since(start))
}

fn new_load<'f>(
    build: &Build<'_>,
    partition: Option<&Listed>,
    new_files: impl Iterator<Item = (&'f String, &'f File)>,
) -> UndoableLoad {
    let mut load = UndoableLoad {
        rows: LoadedRows::Journal(build.observer.store.next_number()),
        partition: partition.map(|listed| listed.key.clone()),
        files: BTreeMap::new(),
        others: BTreeSet::new(),
        was_incremental: false,
        state: None,
    };
    for (path, file) in new_files {
        match file.start() {
            Some(start) => drop(load.files.insert(path.clone(), start)),
            None => drop(load.others.insert(file.identity())),
        }
    }
    load
}

fn sources(build: &Build<'_>) -> Result<Sources> {
    let mut nodes = files::feeding_nodes(build.run.graph, build.node, |_| true);
    nodes.push(build.node);
    let mut tables = BTreeSet::new();
    for node in &nodes {
        let record = build.observer.store.node(&node.id);
        let inputs = match &record.built {
            Some(built) if node.id != build.node.id => &built.inputs,
            _ => build.inputs,
        };
        tables
            .extend(node.definition.reads().filter_map(|id| Some(inputs.versions.get(id.as_str())?.and(id.as_str()))));
    }
    let files = by_stored_path(files::of_patterns(build.observer, nodes.iter().flat_map(|node| node.watched_files()))?);
    Ok(Sources { files, tables, has_unversioned: nodes.iter().any(|node| node.hidden.unversioned.is_some()) })
}

/// For a node without partitions. `built` is `None` when its table is made from nothing.
pub fn of_table(build: &Build<'_>, built: Option<&Built>) -> Result<Undoing> {
    if !can_undo(build) {
        return Ok(Undoing::default());
    }
    let node = build.node;
    let sources = sources(build)?;
    // It appends all of a file each time, so that even whole lines would come twice.
    let appends_all = node.loading.strategy == Strategy::Append
        && !node.definition.branches
        && node.definition.unobservable.is_none()
        && !node.files.is_empty();
    let was_cut = |file| match growth(&sources.files, file) {
        Growth::LineContinued => true,
        Growth::Extended => appends_all,
        Growth::Unchanged | Growth::Replaced => false,
    };
    let mut earlier = built.map(|built| built.undoable.clone()).unwrap_or_default();
    let mut undoing = Undoing::default();
    if let Some(first) = earlier.iter().position(|load| load.files.iter().any(was_cut)) {
        // The loads after it went by what it had loaded, so they are made again too.
        let still_there: BTreeSet<Digest> =
            sources.files.values().map(File::identity).chain(sources.tables.clone()).collect();
        let can_be_made_again = |load: &UndoableLoad| {
            load.others.is_subset(&still_there)
                && load.files.iter().all(|file| growth(&sources.files, file) != Growth::Replaced)
        };
        if earlier[first..].iter().all(can_be_made_again) && !sources.has_unversioned {
            undoing.undone = earlier.drain(first..).rev().collect();
        } else {
            undoing.note = Some(
                "a file has gone on since it was loaded, and other sources of that load have changed, so it cannot be \
                 taken back; to load those rows again: downriver refresh --partition FROM..TO"
                    .to_owned(),
            );
        }
    }
    let may_go_on =
        |file: (&String, &FileStart)| !file.1.ends_with_newline && growth(&sources.files, file) == Growth::Unchanged;
    let oldest_needed = earlier.iter().position(|load| load.files.iter().any(may_go_on));
    undoing.earlier = earlier.split_off(oldest_needed.unwrap_or(earlier.len()));
    let since = built.map_or(SystemTime::UNIX_EPOCH, |built| SystemTime::from(built.at) - CLOCK_MARGIN);
    let was_undone = |path: &String, file: &File| {
        undoing.undone.iter().any(|load| load.files.contains_key(path) || load.others.contains(&file.identity()))
    };
    let is_new =
        |(path, file): &(&String, &File)| appends_all || file.has_changed_since(since) || was_undone(path, file);
    let mut next = new_load(build, None, sources.files.iter().filter(is_new));
    next.others.extend(&sources.tables);
    let may_be_cut = next.files.values().any(|start| !start.ends_with_newline || appends_all);
    undoing.next = (may_be_cut || !undoing.earlier.is_empty()).then_some(next);
    Ok(undoing)
}

/// One partition's load, which can be taken back alone.
pub struct PartitionLoad<'a> {
    pub listed: &'a Listed,
    /// How many more are about to be loaded.
    pub left: usize,
    /// Whether a user named it.
    pub is_restated: bool,
}

pub fn of_partition(build: &Build<'_>, built: &Built, partition: &PartitionLoad<'_>) -> Result<Undoing> {
    let node = build.node;
    let listed = partition.listed;
    let mut undoing = Undoing { earlier: built.undoable.clone(), ..Undoing::default() };
    if !can_undo(build) {
        return Ok(undoing);
    }
    let files = by_stored_path(files::of_partition(build.observer, node, listed)?);
    let appends = node.loading.strategy == Strategy::Append && node.definition.unobservable.is_none();
    if let Some(place) = undoing.earlier.iter().position(|load| load.partition.as_ref() == Some(&listed.key)) {
        let mut load = undoing.earlier.remove(place);
        let growths: Vec<Growth> = load.files.iter().map(|file| growth(&files, file)).collect();
        let record = build.record();
        let last = record.partitions_of(built.generation).iter().max_by_key(|(_, known)| known.executed_on);
        let is_last = last.is_some_and(|(key, _)| *key == listed.key);
        // A later partition has moved the watermark, which would now pass all of this one by.
        let is_as_before = is_last || !load.was_incremental || !node.definition.branches;
        load.was_incremental &= is_last;
        let was_cut =
            growths.contains(&Growth::LineContinued) || appends && is_as_before && growths.contains(&Growth::Extended);
        // A merge is replayed after an earlier file. Its new journal must not hold its own half rows as replaced.
        let is_replayed = matches!(node.loading.strategy, Strategy::Merge(_))
            && !partition.is_restated
            && growths.iter().all(|growth| *growth == Growth::Unchanged);
        if (was_cut || is_replayed && load.others.is_empty()) && !growths.contains(&Growth::Replaced) {
            undoing.undone.push(load);
        }
    }
    let next = new_load(build, Some(listed), files.iter());
    let may_be_cut =
        next.files.values().any(|start| !start.ends_with_newline || appends && partition.left < MOST_UNDOABLE_LOADS);
    undoing.next = may_be_cut.then_some(next);
    Ok(undoing)
}
