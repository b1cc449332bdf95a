//! Which partitions of a list need loading, and whether they can be loaded apart from the others.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::ask::Pick;
use super::backfill::Wanted;
use super::facts::manner;
use crate::digest::Digest;
use crate::error::{Result, refuse};
use crate::graph::{ChangeMode, Node, Row, Shape, Strategy};
use crate::ledger::{Built, Inputs, Ledger, NodeRecord, Partition, Partitions};
use crate::sql::reads;
use crate::wording::count;

/// The most partitions that one statement loads, unless the engine reads them in one scan.
pub const MOST_IN_ONE_STATEMENT: usize = 256;

/// One row of a partition list, as it is now.
#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    /// Without the watermark.
    pub data: Row,
    pub watermark: Option<String>,
    pub version: Digest,
}

impl Listed {
    pub fn label(&self) -> String {
        label(&self.key, &self.data)
    }
}

/// The version of the last upstream change to a table that the node's own SQL reads.
pub fn epoch(node: &Node, ledger: &Ledger) -> u64 {
    let record = ledger.node(&node.id);
    let read = ledger.tables_in_sql(&node.definition);
    let owed = record.owed.iter().filter(|(table, _)| read.contains(*table)).map(|(_, owed)| owed.version);
    owed.chain(record.built.iter().map(|built| built.epoch)).max().unwrap_or(0)
}

/// What every partition depends on. When it changes, all are stale.
pub fn common_version(node: &Node, inputs: &Inputs, epoch: u64) -> Digest {
    // Appended rows cannot be taken back, so loading a partition again would double them.
    let can_reload = node.loading.strategy != Strategy::Append || !node.accumulates();
    Digest::of_json(&can_reload.then_some((&inputs.versions, epoch)))
}

/// What is noted with a partition's error. See [`errored_otherwise`].
pub fn attempt(node: &Node) -> Digest {
    manner(node)
}

/// Whether the partition errored under other SQL or options than the node has now, so that it may load now.
pub(super) fn errored_otherwise(node: &Node, partition: &Partition) -> bool {
    partition.error.is_some() && partition.attempt.is_some_and(|then| then != attempt(node))
}

/// Whether its partitions give the same rows together as one after the other.
pub fn can_batch(node: &Node) -> bool {
    node.loading.strategy == Strategy::OwnRows && !node.reads_itself && node.definition.shape == Shape::Partitioned
}

/// Whether a partition can be loaded or removed alone. In any other derived table, what one
/// partition does depends on those before it.
pub fn are_independent(node: &Node, built: &Built) -> bool {
    let has_own_rows = node.loading.strategy == Strategy::OwnRows && node.definition.shape == Shape::Partitioned;
    node.accumulates() || has_own_rows && !built.has_mixed_partitions
}

/// How a table is brought up to date with its list.
pub enum Choice<'a> {
    Load(Changes<'a>),
    Rebuild,
}

/// What becomes of the rows that are loaded, when their files are read together with newer ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    None,
    /// They keep their values, in more or wider columns.
    Widened,
    /// They would have other values, or fewer or narrower columns.
    Changed,
}

/// Whether loading all partitions again gives each row that the table has, and leaves the user nothing to decide.
pub fn can_reload(node: &Node, built: &Built, recorded: &Partitions, listed: &[Listed]) -> bool {
    if !node.accumulates() {
        return true;
    }
    let keys: HashSet<&String> = listed.iter().map(|partition| &partition.key).collect();
    let comes_again = |key: &String, known: &Partition| keys.contains(key) && known.error.is_none();
    may_reload(node, built) && recorded.iter().all(|(key, known)| !known.is_loaded || comes_again(key, known))
}

/// The same, as far as it can be told without the list.
pub fn may_reload(node: &Node, built: &Built) -> bool {
    let mirrors_files = can_batch(node)
        && node.partitioning.as_ref().is_some_and(|partitioning| partitioning.glob.is_some())
        && !node.definition.branches
        && node.definition.unobservable.is_none();
    let is_unguarded = !node.policy.is_protected && node.policy.change_mode == ChangeMode::Reset;
    !node.accumulates() || mirrors_files && is_unguarded && !built.is_patched
}

/// For a table that can be reloaded. `retyped` are the columns of its files that have another type now.
/// `keeps_places` is whether any new columns come after all that it has.
pub fn reloads_after(node: &Node, drift: Drift, retyped: &[String], keeps_places: impl FnOnce() -> bool) -> bool {
    // `x // 2` is not the same for 1 and for 1.0.
    let computes = || node.definition.queries.iter().any(|query| reads::may_compute_with(query, retyped));
    match drift {
        Drift::None => false,
        // History can be long, so it is widened where it is.
        Drift::Widened => !node.accumulates() || computes() || !keeps_places(),
        Drift::Changed => true,
    }
}

#[derive(Default)]
pub struct Changes<'a> {
    /// In the order in which they are loaded.
    pub load: Vec<&'a Listed>,
    /// Of a derived table: partitions that are no longer listed, and whose rows go.
    pub removed: Vec<String>,
    /// New partitions that may take the place of those. They come in the same commit.
    pub successors: Vec<&'a Listed>,
    /// Of an accumulating table: partitions that are no longer listed, and whose rows stay.
    pub missing: Vec<String>,
    /// Those that were missing, and are listed again.
    pub returned: Vec<String>,
}

pub fn choose<'a>(
    node: &Node,
    built: &Built,
    recorded: &Partitions,
    listed: &'a [Listed],
    pick: &Pick,
    retries_errored: bool,
) -> Result<Choice<'a>> {
    let is_stale = |partition: &&Listed| {
        let known = recorded.get(&partition.key);
        let is_retried = |known: &Partition| retries_errored && known.error.is_some() || errored_otherwise(node, known);
        is_untried(known) || known.is_some_and(|known| known.version != partition.version || is_retried(known))
    };
    let mut load =
        if pick.is_empty() { listed.iter().filter(is_stale).collect() } else { picked(listed, recorded, pick)? };
    let keys: HashSet<&String> = listed.iter().map(|partition| &partition.key).collect();
    let mut gone = Vec::new();
    let mut returned = Vec::new();
    for (key, known) in recorded {
        match (keys.contains(key), known.is_missing) {
            (false, false) => gone.push(key.clone()),
            (true, true) => returned.push(key.clone()),
            _ => {}
        }
    }
    if node.accumulates() {
        if matches!(node.loading.strategy, Strategy::Merge(_)) {
            load = with_later_loads(load, listed, recorded);
        }
        // A file that has not changed gives the same rows again. Any other source may have purged some.
        let reads_files = node.partitioning.as_ref().is_some_and(|partitioning| partitioning.glob.is_some());
        if node.order.relied_on_by.is_some() && reads_files && !built.is_patched && can_batch(node) {
            load = with_shuffled(&load, listed, recorded);
        }
        return Ok(Choice::Load(Changes { load, missing: gone, returned, ..Changes::default() }));
    }
    if load.is_empty() && gone.is_empty() {
        return Ok(Choice::Load(Changes::default()));
    }
    let keeps_any = listed.iter().any(|partition| is_loaded(recorded.get(&partition.key)));
    let (successors, load): (Vec<&Listed>, _) =
        load.into_iter().partition(|partition| !gone.is_empty() && is_untried(recorded.get(&partition.key)));
    let fit_one_commit = successors.len() <= if node.reads_itself { 1 } else { MOST_IN_ONE_STATEMENT };
    if are_independent(node, built) && keeps_any && fit_one_commit {
        Ok(Choice::Load(Changes { load, removed: gone, successors, ..Changes::default() }))
    } else {
        Ok(Choice::Rebuild)
    }
}

fn picked<'a>(listed: &'a [Listed], recorded: &Partitions, pick: &Pick) -> Result<Vec<&'a Listed>> {
    let wanted = pick.named.iter().map(|text| Wanted::parse(text)).collect::<Result<Vec<_>>>()?;
    for (text, wanted) in pick.named.iter().zip(&wanted) {
        if !listed.iter().any(|partition| wanted.matches(&partition.key, &partition.data)) {
            refuse!("no listed partition matches `{text}`; `downriver partitions` shows their keys and values");
        }
    }
    let is_picked = |partition: &&Listed| {
        let has_errored = recorded.get(&partition.key).is_some_and(|known| known.error.is_some());
        pick.errored && has_errored || wanted.iter().any(|wanted| wanted.matches(&partition.key, &partition.data))
    };
    Ok(listed.iter().filter(is_picked).collect())
}

/// Where the last write of a key wins, loading a partition again would undo those that were
/// loaded after it. So they follow it, in the order that they had.
fn with_later_loads<'a>(mut load: Vec<&'a Listed>, listed: &'a [Listed], recorded: &Partitions) -> Vec<&'a Listed> {
    let loaded_at = |partition: &Listed| recorded.get(&partition.key).filter(|known| known.is_loaded)?.executed_on;
    let Some(earliest) = load.iter().filter_map(|partition| loaded_at(partition)).min() else { return load };
    let mut again: Vec<&Listed> = listed.iter().filter(|partition| loaded_at(partition) >= Some(earliest)).collect();
    again.sort_by_key(|partition| loaded_at(partition));
    load.retain(|partition| loaded_at(partition).is_none());
    [again, load].concat()
}

/// Only loading a partition again puts its rows back in order.
fn with_shuffled<'a>(load: &[&Listed], listed: &'a [Listed], recorded: &Partitions) -> Vec<&'a Listed> {
    let pending: HashSet<&String> = load.iter().map(|partition| &partition.key).collect();
    let is_shuffled = |key: &String| recorded.get(key).is_some_and(|known| known.is_shuffled && known.error.is_none());
    listed.iter().filter(|partition| pending.contains(&partition.key) || is_shuffled(&partition.key)).collect()
}

fn is_loaded(known: Option<&Partition>) -> bool {
    known.is_some_and(|known| known.is_loaded)
}

pub fn is_untried(known: Option<&Partition>) -> bool {
    known.is_none_or(|known| known.executed_on.is_none())
}

/// Whether all that an unfinished rebuild has loaded is still right, so that it can go on.
pub fn can_resume(node: &Node, staging: &Built, staged: &Partitions, listed: &[Listed]) -> bool {
    let versions: HashMap<_, _> = listed.iter().map(|partition| (&partition.key, partition.version)).collect();
    let can_reload = node.loading.strategy == Strategy::OwnRows && !staging.has_mixed_partitions;
    let is_right = |(key, known): (&String, &Partition)| {
        versions.get(key).is_some_and(|version| can_reload || !known.is_loaded || *version == known.version)
    };
    // Where order matters, a partition that failed cannot be made up for after later ones.
    let is_in_order = matches!(node.loading.strategy, Strategy::OwnRows | Strategy::Append)
        || staged.values().all(|known| known.error.is_none());
    is_in_order && staged.iter().all(is_right)
}

/// The partitions that a rebuild has yet to load.
pub fn left_to_stage<'a>(staged: &Partitions, listed: &'a [Listed]) -> Vec<&'a Listed> {
    let is_done = |partition: &Listed| {
        let known = staged.get(&partition.key);
        !is_untried(known) && known.is_some_and(|known| known.version == partition.version && known.error.is_none())
    };
    listed.iter().filter(|partition| !is_done(partition)).collect()
}

/// Whether the rebuilt table must not replace the old one, since this partition has failed in it.
/// One that the old table could not load either is no reason to keep the old table.
pub fn spoils_rebuild(key: &str, old: &Partitions, has_unlisted: bool) -> bool {
    let known = old.get(key);
    let may_be_successor = has_unlisted && is_untried(known);
    may_be_successor || known.is_some_and(|known| known.is_loaded && known.error.is_none())
}

/// Whether loading `pending` leaves a table's partitions in the order of the list, if they were.
pub fn are_last(pending: &[&Listed], listed: &[Listed], recorded: &Partitions) -> bool {
    let last = &listed[listed.len().saturating_sub(pending.len())..];
    pending.iter().all(|partition| !is_loaded(recorded.get(&partition.key)))
        && pending.iter().map(|partition| &partition.key).eq(last.iter().map(|partition| &partition.key))
}

/// The keys of the list. A file that has gone keeps the place that its path gives it.
pub fn keys_in_order(listed: &[Listed], recorded: &Partitions) -> Vec<String> {
    let is_listed: BTreeSet<&String> = listed.iter().map(|partition| &partition.key).collect();
    let path = |data: &Row| data.get("uri").and_then(|uri| uri.as_str()).map(str::to_owned);
    let mut keys: Vec<_> = listed.iter().map(|partition| (path(&partition.data), partition.key.clone())).collect();
    for (key, missing) in recorded.iter().filter(|(key, _)| !is_listed.contains(key)) {
        let missing = (path(&missing.data), key.clone());
        keys.insert(keys.partition_point(|(path, _)| *path < missing.0), missing);
    }
    keys.into_iter().map(|(_, key)| key).collect()
}

/// How a message names a partition.
pub fn label(key: &str, data: &Row) -> String {
    let only_value = if data.len() == 1 { data.values().next() } else { None };
    match data.get("uri").or(only_value) {
        Some(serde_json::Value::String(text)) => text.clone(),
        None if data.is_empty() => key.to_owned(),
        _ => serde_json::Value::Object(data.clone()).to_string(),
    }
}

/// How many partitions have errored, with the error of the first.
pub fn first_error(record: &NodeRecord) -> Option<String> {
    let (key, first) = record.errored_partitions().next()?;
    let errored = count(record.errored_partitions().count(), "partition");
    Some(format!("{errored} errored, first {}: {}", label(key, &first.data), first.error.as_deref()?))
}
