//! Which partitions of a list need loading.

use std::collections::BTreeSet;

use anyhow::Result;

use super::backfill::Wanted;
use super::{Ask, decide};
use crate::digest::Digest;
use crate::graph::{Node, Row, Strategy};
use crate::ledger::{Inputs, Ledger, Partition, Partitions};
use crate::refuse;

/// One row of a partition list, as it is now.
#[derive(Clone, Debug)]
pub struct Listed {
    pub key: String,
    /// Without the watermark.
    pub data: Row,
    pub watermark: Option<String>,
    pub version: Digest,
}

/// The version of the last upstream change to a table that the node's own SQL reads.
pub fn epoch(node: &Node, ledger: &Ledger) -> u64 {
    let record = ledger.node(&node.id);
    let read = decide::tables_in_sql(&node.definition, ledger);
    let owed = record.owed.iter().filter(|(table, _)| read.contains(*table)).map(|(_, owed)| owed.version);
    owed.chain(record.built.iter().map(|built| built.epoch)).max().unwrap_or(0)
}

/// What every partition depends on. When it changes, all are stale.
pub fn common_version(node: &Node, inputs: &Inputs, epoch: u64) -> Digest {
    // Appended rows cannot be taken back, so loading a partition again would double them.
    let can_reload = node.loading.strategy != Strategy::Append || !node.accumulates();
    Digest::of_json(&can_reload.then_some((&inputs.versions, epoch)))
}

pub struct Work<'a> {
    /// In list order.
    pub load: Vec<&'a Listed>,
    /// Recorded, and no longer listed.
    pub gone: Vec<String>,
    /// Missing before, and back unchanged.
    pub returned: Vec<String>,
}

impl<'a> Work<'a> {
    /// Where the last write of a key wins, loading a partition again would undo those that were
    /// loaded after it. So they follow it, in the order that they had.
    pub fn replay_later_loads(&mut self, listed: &'a [Listed], recorded: &Partitions) {
        let loaded_at = |partition: &Listed| recorded.get(&partition.key).filter(|known| known.is_loaded)?.executed_on;
        let Some(earliest) = self.load.iter().filter_map(|partition| loaded_at(partition)).min() else { return };
        let mut again: Vec<&Listed> =
            listed.iter().filter(|partition| loaded_at(partition) >= Some(earliest)).collect();
        again.sort_by_key(|partition| loaded_at(partition));
        self.load.retain(|partition| loaded_at(partition).is_none());
        self.load.splice(0..0, again);
    }

    /// Only loading a partition again puts its rows back in order.
    pub fn reload_shuffled(&mut self, listed: &'a [Listed], recorded: &Partitions) {
        let pending: BTreeSet<&String> = self.load.iter().map(|partition| &partition.key).collect();
        let is_shuffled =
            |key: &String| recorded.get(key).is_some_and(|known| known.is_shuffled && known.error.is_none());
        self.load =
            listed.iter().filter(|partition| pending.contains(&partition.key) || is_shuffled(&partition.key)).collect();
    }
}

/// `retries` is whether errored partitions run again though nothing changed.
pub fn work<'a>(listed: &'a [Listed], recorded: &Partitions, ask: &Ask, retries: bool) -> Result<Work<'a>> {
    let wanted = ask.partitions.iter().map(|text| Wanted::parse(text)).collect::<Result<Vec<_>>>()?;
    for (text, wanted) in ask.partitions.iter().zip(&wanted) {
        if !listed.iter().any(|partition| wanted.matches(&partition.key, &partition.data)) {
            refuse!("no listed partition matches `{text}`; `downriver partitions` shows their keys and values");
        }
    }
    let needs_load = |partition: &&Listed| {
        let known = recorded.get(&partition.key);
        let has_errored = known.is_some_and(|known| known.error.is_some());
        if !wanted.is_empty() || ask.errored_partitions {
            wanted.iter().any(|wanted| wanted.matches(&partition.key, &partition.data))
                || (ask.errored_partitions && has_errored)
        } else {
            known.is_none_or(|known| known.version != partition.version || known.executed_on.is_none())
                || (retries && has_errored)
        }
    };
    let keys: BTreeSet<&String> = listed.iter().map(|partition| &partition.key).collect();
    let having = |test: &dyn Fn(&String, &Partition) -> bool| {
        recorded.iter().filter(|(key, known)| test(key, known)).map(|(key, _)| key.clone()).collect()
    };
    Ok(Work {
        load: listed.iter().filter(needs_load).collect(),
        gone: having(&|key, known| !known.is_missing && !keys.contains(key)),
        returned: having(&|key, known| known.is_missing && keys.contains(key)),
    })
}

/// Whether loading `pending` leaves a table's partitions in the order of the list, if they were.
pub fn are_last(pending: &[&Listed], listed: &[Listed], recorded: &Partitions) -> bool {
    let last = &listed[listed.len().saturating_sub(pending.len())..];
    let is_new = |partition: &&Listed| recorded.get(&partition.key).is_none_or(|known| !known.is_loaded);
    pending.iter().all(is_new)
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
    match data.get("uri").or(data.values().next().filter(|_| data.len() == 1)) {
        Some(serde_json::Value::String(text)) => text.clone(),
        None if data.is_empty() => key.to_owned(),
        _ => serde_json::Value::Object(data.clone()).to_string(),
    }
}
