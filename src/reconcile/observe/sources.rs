//! Notices, from an engine's metadata, changes to the tables that no node builds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::observer::Observer;
use crate::compile::settings::Span;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::fault::Fault;
use crate::graph::{Definition, Graph, Node};
use crate::ledger::{Built, Entry, Keys, Ledger, Source, Values};
use crate::plan::impact::{Debt, Impact, debts_of_unfinished};
use crate::plan::sources::{changed_parts, seen_by};
use crate::reconcile::asks::Asks;
use crate::reconcile::memory::Sighting;
use crate::runtime::in_parallel;
use crate::sql::google::shards::Filter;
use crate::sql::{PLACEHOLDER, TableId, TableName};
use crate::warehouse::{Inspected, Part, SourceWatcher};

/// Checks a table again if that is due.
fn sighting(observer: Observer<'_>, watcher: &dyn SourceWatcher, table: &TableName) -> Result<Option<Arc<Inspected>>> {
    let id = table.id();
    let sightings = &observer.store.memory.sightings;
    let interval = observer.files.settings().source(id.as_str()).check_interval();
    if let Some(known) = sightings.read().get(&id)
        && !observer.files.freshness().is_due(known.at, known.found.is_ok(), interval)
    {
        return Ok(known.found.clone()?);
    }
    let found = match watcher.inspect(observer.cancel, table) {
        Ok(found) => Ok(found.map(Arc::new)),
        Err(error) if error.is_stop() => return Err(error),
        Err(error) => Err(unreadable(table, &error)),
    };
    sightings.write().insert(id, Sighting { at: Instant::now(), found: found.clone() });
    Ok(found?)
}

/// The version of a source table or, with a filter, of the shards that pass it.
pub(super) fn version(observer: Observer<'_>, table: &TableName, filter: Option<&Filter>) -> Result<Digest> {
    let Some(watcher) = observer.warehouse.source_watcher() else { return Ok(Digest::default()) };
    let Some(found) = sighting(observer, watcher, table)? else { return Ok(Digest::default()) };
    let Some(filter) = filter else { return Ok(found.version) };
    let passing = found.shards.iter().filter(|(suffix, _)| filter.admits(suffix));
    Ok(Digest::of(passing.map(|(suffix, part)| part.version.and(suffix))))
}

/// The entries that record what has changed in the sources, with what their readers then owe.
/// `unfinished` are the nodes that other runs own.
pub fn changes(
    observer: Observer<'_>,
    graph: &Graph,
    asks: &Asks<'_>,
    ledger: &Ledger,
    unfinished: &[Arc<Node>],
) -> Result<Vec<Entry>> {
    let Some(watcher) = observer.warehouse.source_watcher() else { return Ok(Vec::new()) };
    let unfinished = Vec::from_iter(unfinished.iter().filter(|node| ledger.is_edited(node)).cloned());
    let is_edited = graph.nodes.values().any(|node| ledger.is_edited(node));
    let check = Check { observer, watcher, graph, ledger, unfinished: &unfinished, is_edited };
    let checked = in_parallel(&read_by(graph, ledger, |id| asks.includes(id)), |table| match check.entries(table) {
        Ok(entries) => entries,
        Err(error) if error.is_stop() => Vec::new(),
        // Its readers fail, and the rest goes on.
        Err(error) => {
            let sighting = Sighting { at: Instant::now(), found: Err(unreadable(table, &error)) };
            observer.store.memory.sightings.write().insert(table.id(), sighting);
            Vec::new()
        }
    });
    observer.cancel.check()?;
    Ok(checked.concat())
}

struct Check<'a> {
    observer: Observer<'a>,
    watcher: &'a dyn SourceWatcher,
    graph: &'a Graph,
    ledger: &'a Ledger,
    unfinished: &'a [Arc<Node>],
    /// Whether any node is new or edited, and so may be about to read more of a source.
    is_edited: bool,
}

impl Check<'_> {
    fn entries(&self, table: &TableName) -> Result<Vec<Entry>> {
        let id = table.id();
        let ledger = self.ledger;
        let old = ledger.source(&id);
        let found = sighting(self.observer, self.watcher, table)?;
        let mut new = match (&found, old) {
            (None, None) => return Ok(Vec::new()),
            (Some(found), Some(old)) if found.version == old.version => return Ok(Vec::new()),
            (Some(found), _) => self.record_of(table, found, old)?,
            (None, Some(old)) => Source { built: Built { columns: Vec::new(), ..old.built.clone() }, ..old.clone() },
        };
        new.built.version = self.observer.store.next_number();
        let is_there_throughout = found.is_some() && old.is_some();
        let has_same_columns = found.is_some() && old.is_some_and(|old| old.built.columns == new.built.columns);
        let changed = old.map(|old| changed_parts(&old.parts, &new.parts)).unwrap_or_default();
        let mut entries = Vec::new();
        for mut debt in Impact::of_source(ledger, &new).debts(ledger, old.map(|old| &old.built), &new.built) {
            let seen = seen_by(ledger, &debt.reader, &id, &changed);
            // What a node does to its own input is no reason to run it again.
            let is_its_own_doing =
                self.graph.nodes.get(&debt.reader).is_some_and(|reader| reader.changes.contains(&id));
            let binds_as_before = has_same_columns || is_there_throughout && debt.columns.is_some();
            if is_its_own_doing || seen.is_empty() && binds_as_before {
                continue;
            }
            if is_there_throughout && let Some(keys) = self.keys(&debt, &new, &seen)? {
                debt.narrow(keys);
            }
            entries.push(debt.into_entry(&new.built, ledger));
        }
        if !changed.is_empty() || !has_same_columns {
            let debts = debts_of_unfinished(&new.built, self.unfinished, ledger);
            entries.extend(debts.into_iter().map(|debt| debt.into_entry(&new.built, ledger)));
        }
        // A change that no reader can see is not worth a write, unless it spares a query the next time.
        let spares_a_query =
            new.built.definition.time_column.is_some() && old.is_some_and(|old| old.version != new.version);
        if !entries.is_empty() || self.is_edited || !has_same_columns || spares_a_query {
            entries.push(Entry::Source(id, found.is_some().then(|| Box::new(new))));
        }
        Ok(entries)
    }

    fn record_of(&self, table: &TableName, found: &Inspected, old: Option<&Source>) -> Result<Source> {
        let observer = self.observer;
        let policy = observer.files.settings().source(table.id().as_str());
        let time_column = found.partitioned.as_ref().filter(|by| by.is_by_time()).map(|by| by.column.clone());
        let whole = Part { version: found.version, modified: found.modified };
        let mut parts = match (table.shard_prefix(), &time_column) {
            (Some(_), _) => found.shards.clone(),
            (None, Some(_)) => self.watcher.partitions(observer.cancel, observer.meter, table, whole)?,
            (None, None) => [(Part::WHOLE.to_owned(), whole)].into(),
        };
        // Streamed rows are in no partition yet, and could be of any.
        if found.is_streaming && time_column.is_some() {
            parts.insert(Part::WHOLE.to_owned(), whole);
        }
        let settle = if observer.files.freshness().is_automatic { policy.settle } else { None };
        let mut versions = BTreeMap::new();
        let mut is_settled = true;
        for (name, part) in parts {
            let known = old.map(|old| old.parts.get(&name).copied().unwrap_or_default());
            let is_fresh = settle.is_some_and(|settle| part.modified + settle.0 > Utc::now());
            let is_ignored =
                policy.ignores(&name) || policy.ignores(&format!("{}{name}", table.shard_prefix().unwrap_or_default()));
            let version = match known {
                _ if is_ignored => Digest::default(),
                Some(known) if is_fresh && known != part.version => {
                    is_settled = false;
                    known
                }
                _ => part.version,
            };
            versions.insert(name, version);
        }
        let definition = Definition { time_column, ..Definition::of_source(table) };
        let built = Built { columns: found.columns.clone(), ..Built::new(Arc::new(definition), 0, found.modified) };
        Ok(Source { built, parts: versions, version: if is_settled { found.version } else { Digest::default() } })
    }

    /// The values that a debt's key takes in the changed parts.
    fn keys(&self, debt: &Debt, source: &Source, parts: &BTreeSet<String>) -> Result<Option<Keys>> {
        // The candidates follow from the same column, so any one is as good as another.
        let (Some(column), Some(given), Some(key)) =
            (source.part_column(), source.representatives(parts), debt.keys.first())
        else {
            return Ok(None);
        };
        let mut all = Values { data_type: key.column.data_type.clone(), ..Values::default() };
        for expression in &key.expressions {
            match self.watcher.evaluate(self.observer.cancel, self.observer.meter, expression, &column.name, &given) {
                Ok(found) if found.iter().all(|(_, value)| value.data_type == all.data_type) => {
                    all.values.extend(found.into_iter().flat_map(|(_, value)| value.values));
                }
                Err(error) if error.is_stop() => return Err(error),
                _ => return Ok(None),
            }
        }
        let share = parts.len() as f64 / source.parts.len().max(1) as f64;
        Ok(Some(Keys { values: [(key.column.name.clone(), all)].into(), days: None, share }))
    }
}

/// For each table or file pattern that has gone without a change for longer than its `stale_after`, since when.
pub fn stale(observer: Observer<'_>, graph: &Graph) -> BTreeMap<String, DateTime<Utc>> {
    let settings = observer.files.settings();
    if settings.sources.values().all(|source| source.stale_after.is_none()) {
        return BTreeMap::new();
    }
    let tables = read_by(graph, &observer.store.ledger(), |_| true);
    let sightings = observer.store.memory.sightings.read();
    let age = |table: TableName| {
        Some((table.id().to_string(), sightings.get(&table.id())?.found.as_ref().ok()?.as_ref()?.modified))
    };
    let is_stale = |(name, modified): &(String, DateTime<Utc>)| {
        settings.stale_after(name).is_some_and(|Span(limit)| *modified + limit < Utc::now())
    };
    tables.into_iter().filter_map(age).chain(observer.files.ages()).filter(is_stale).collect()
}

fn unreadable(table: &TableName, error: &Error) -> Fault {
    const UNREADABLE: &str = "unreadable";
    match error.fault() {
        Some(fault) if fault.code.as_deref() == Some(UNREADABLE) => fault.clone(),
        _ => {
            let message = format!("{} cannot be checked for changes: {error}", table.name);
            Fault { code: Some(UNREADABLE.to_owned()), ..Fault::passing(message) }
        }
    }
}

/// The tables that the wanted nodes read, and that no node makes.
fn read_by(graph: &Graph, ledger: &Ledger, is_wanted: impl Fn(&TableId) -> bool) -> Vec<TableName> {
    let made: BTreeSet<&TableId> = graph.nodes.values().flat_map(|node| &node.creates).collect();
    let is_outside = |id: &TableId| {
        !graph.defines(id) && !made.contains(id) && ledger.built(id).is_none() && !id.as_str().contains(PLACEHOLDER)
    };
    let mut tables = BTreeMap::new();
    for node in graph.nodes.values().filter(|node| node.policy.disabled.is_none() && is_wanted(&node.id)) {
        for table in &node.sources {
            let id = table.id();
            if is_outside(&id) && node.definition.reads().any(|read| *read == id) {
                tables.insert(id, table.clone());
            }
        }
    }
    tables.into_values().collect()
}
