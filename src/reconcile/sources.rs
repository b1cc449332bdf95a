//! Notices, from metadata, changes to the tables in BigQuery that no node builds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::observe::Observer;
use super::request::Asks;
use crate::cancel::Stop;
use crate::compile::settings::{self, Settings};
use crate::digest::Digest;
use crate::graph::{Definition, Graph};
use crate::ledger::{Built, Entry, Ledger, Source, Values};
use crate::plan::impact::{Debt, Impact};
use crate::plan::sources::{changed_parts, seen_by};
use crate::runtime::in_parallel;
use crate::sql::{PLACEHOLDER, TableId, TableName};
use crate::warehouse::{Cloud, Fault, Inspected, Part};

/// Stands for all of a table that has no shards or partitions.
const WHOLE: &str = "";

/// What the last look at a table showed. `None` if it is absent, or has no version.
#[derive(Clone)]
pub struct Sighting {
    pub at: Instant,
    pub found: Result<Option<Arc<Inspected>>, Fault>,
}

impl Observer<'_> {
    /// Looks at a table again if that is due.
    pub fn sighting(&self, cloud: &dyn Cloud, table: &TableName) -> Result<Option<Arc<Inspected>>> {
        let (id, known) = (table.id(), self.store.sightings.read().get(&table.id()).cloned());
        let interval = self.files.settings().source(id.as_str()).check_interval();
        let sighting = match known.filter(|known| !self.files.look().is_due(known.at, known.found.is_ok(), interval)) {
            Some(known) => known,
            None => {
                let found = match cloud.inspect(self.cancel, table) {
                    Err(error) if error.is::<Stop>() => return Err(error),
                    found => found.map(|found| found.map(Arc::new)).map_err(|error| unreadable(table, &error)),
                };
                let sighting = Sighting { at: Instant::now(), found };
                self.store.sightings.write().insert(id, sighting.clone());
                sighting
            }
        };
        Ok(sighting.found?)
    }

    /// The entries that record what has changed in the sources, with what their readers then owe.
    pub fn check_sources(&self, graph: &Graph, asks: &Asks<'_>, ledger: &Ledger) -> Result<Vec<Entry>> {
        let Some(cloud) = self.warehouse.cloud() else { return Ok(Vec::new()) };
        let tables = sources_of(graph, ledger, |id| asks.of(id).is_some());
        let is_edited = graph.nodes.values().any(|node| ledger.is_edited(node));
        let checked = in_parallel(&tables, |table| {
            let result = self.check(cloud, graph, ledger, table, is_edited);
            // Its readers fail, and the rest goes on.
            if let Some(error) = result.as_ref().err().filter(|error| !error.is::<Stop>()) {
                let found = Err(unreadable(table, error));
                self.store.sightings.write().insert(table.id(), Sighting { at: Instant::now(), found });
            }
            result.unwrap_or_default()
        });
        self.cancel.check()?;
        Ok(checked.concat())
    }

    fn check(
        &self,
        cloud: &dyn Cloud,
        graph: &Graph,
        ledger: &Ledger,
        table: &TableName,
        is_edited: bool,
    ) -> Result<Vec<Entry>> {
        let (id, old) = (table.id(), ledger.source(&table.id()));
        let found = self.sighting(cloud, table)?;
        let new = match (&found, old) {
            (None, None) => return Ok(Vec::new()),
            (Some(found), Some(old)) if found.version == old.version => return Ok(Vec::new()),
            (Some(found), _) => self.record_of(cloud, table, found, old)?,
            (None, Some(old)) => Source { built: Built { columns: Vec::new(), ..old.built.clone() }, ..old.clone() },
        };
        let new = Source { built: Built { version: self.store.next_number(), ..new.built }, ..new };
        let comparable = old.filter(|old| old.built.columns == new.built.columns && found.is_some());
        let changed = old.map(|old| changed_parts(old, &new)).unwrap_or_default();

        let mut entries = Vec::new();
        for mut debt in Impact::of_source(ledger, &new).debts(ledger, old.map(|old| &old.built), &new.built) {
            let seen = seen_by(ledger, &debt.reader, &id, &changed);
            // What a node does to its own input is no reason to run it again.
            let is_its_own_doing = graph.nodes.get(&debt.reader).is_some_and(|reader| reader.changes.contains(&id));
            if is_its_own_doing
                || seen.is_empty()
                    && (comparable.is_some() || debt.columns.is_some() && found.is_some() && old.is_some())
            {
                continue;
            }
            if found.is_some() && old.is_some() {
                self.narrow(cloud, &mut debt, &new, &seen)?;
            }
            let reader = debt.reader.clone();
            let owed = debt.including(ledger.node(&reader).owed.get(&id));
            entries.push(Entry::Owed(reader, id.clone(), Box::new(owed)));
        }
        // A change that no reader can see is not worth a write, unless a reader is about to look wider.
        let spares_a_query =
            new.built.definition.time_column.is_some() && old.is_some_and(|old| old.version != new.version);
        if !entries.is_empty() || is_edited || comparable.is_none() || spares_a_query {
            entries.push(Entry::Source(id, found.map(|_| Box::new(new))));
        }
        Ok(entries)
    }

    fn record_of(
        &self,
        cloud: &dyn Cloud,
        table: &TableName,
        found: &Inspected,
        old: Option<&Source>,
    ) -> Result<Source> {
        let policy = self.files.settings().source(table.id().as_str());
        let time_column = found.partitioned.as_ref().filter(|by| by.is_by_time()).map(|by| by.column.clone());
        let whole = Part { version: found.version, modified: found.modified };
        let parts = match (table.shard_prefix(), &time_column) {
            (Some(_), _) => found.shards.clone(),
            (None, Some(_)) => cloud.partitions(self.cancel, table, whole)?,
            (None, None) => [(WHOLE.to_owned(), whole)].into(),
        };
        let settle = policy.settle.filter(|_| self.files.look().is_automatic);
        let mut is_settled = true;
        let mut version_of = |name: &String, part: Part| {
            let known =
                old.map(|old| old.parts.get(name).copied().unwrap_or_default()).filter(|known| *known != part.version);
            let is_fresh = settle.is_some_and(|settle| part.modified + settle.0 > Utc::now());
            match known {
                _ if policy.ignores(name)
                    || policy.ignores(&format!("{}{name}", table.shard_prefix().unwrap_or_default())) =>
                {
                    Digest::default()
                }
                Some(known) if is_fresh => {
                    is_settled = false;
                    known
                }
                _ => part.version,
            }
        };
        let mut parts: BTreeMap<String, Digest> =
            parts.iter().map(|(name, part)| (name.clone(), version_of(name, *part))).collect();
        // Streamed rows are in no partition yet, and could be of any.
        if found.is_streaming && time_column.is_some() {
            parts.insert(WHOLE.to_owned(), version_of(&WHOLE.to_owned(), whole));
        }
        let definition = Definition { time_column, ..Definition::of_source(table) };
        let built = Built { columns: found.columns.clone(), ..Built::new(Arc::new(definition), 0, found.modified) };
        Ok(Source { built, parts, version: if is_settled { found.version } else { Digest::default() } })
    }

    /// Gives a debt the values that its keys take in the changed parts.
    fn narrow(&self, cloud: &dyn Cloud, debt: &mut Debt, source: &Source, parts: &BTreeSet<String>) -> Result<()> {
        let Some((column, given)) = source.part_column().zip(source.representatives(parts)) else { return Ok(()) };
        let mut keys = BTreeMap::new();
        // They follow from the same column, so any one is as good as another.
        if let Some(candidate) = debt.keys.first() {
            let mut all = Values { data_type: candidate.column.data_type.clone(), ..Values::default() };
            for expression in &candidate.expressions {
                match cloud.evaluate(self.cancel, expression, &column.name, &given) {
                    Ok(found) if found.iter().all(|(_, value)| value.data_type == all.data_type) => {
                        all.values.extend(found.into_iter().flat_map(|(_, value)| value.values));
                    }
                    Err(error) if error.is::<Stop>() => return Err(error),
                    _ => return Ok(()),
                }
            }
            keys.insert(candidate.column.name.clone(), all);
        }
        debt.narrow(keys, parts.len() as f64 / source.parts.len().max(1) as f64);
        Ok(())
    }

    /// For each source that has gone without a change for longer than its `stale_after`, since when.
    pub fn stale_sources(&self, graph: &Graph, settings: &Settings) -> BTreeMap<String, DateTime<Utc>> {
        let sightings = self.store.sightings.read();
        let tables = sources_of(graph, &self.store.ledger(), |_| true).into_iter().filter_map(|table| {
            Some((table.id().to_string(), sightings.get(&table.id())?.found.as_ref().ok()?.as_ref()?.modified))
        });
        let is_stale = |(name, modified): &(String, DateTime<Utc>)| {
            settings.source(name).stale_after.is_some_and(|settings::Span(limit)| *modified + limit < Utc::now())
        };
        tables.chain(self.files.remote_ages()).filter(is_stale).collect()
    }
}

fn unreadable(table: &TableName, error: &anyhow::Error) -> Fault {
    let start = format!("{} cannot be checked for changes: ", table.name);
    let cause = error.downcast_ref::<Fault>().map_or_else(|| format!("{error:#}"), |fault| fault.message.clone());
    Fault::passing(if cause.starts_with(&start) { cause } else { start + &cause })
}

/// The tables that the wanted nodes read, and that no node makes.
fn sources_of(graph: &Graph, ledger: &Ledger, is_wanted: impl Fn(&TableId) -> bool) -> Vec<TableName> {
    let made: BTreeSet<&TableId> = graph.nodes.values().flat_map(|node| &node.creates).collect();
    let readers = graph.nodes.values().filter(|node| node.policy.disabled.is_none() && is_wanted(&node.id));
    let read = readers.flat_map(|node| {
        node.sources
            .iter()
            .map(|table| (table.id(), table))
            .filter(|(id, _)| node.definition.reads().any(|read| read == id))
    });
    let is_outside = |id: &TableId| {
        !graph.defines(id) && !made.contains(id) && ledger.built(id).is_none() && !id.as_str().contains(PLACEHOLDER)
    };
    read.filter(|(id, _)| is_outside(id)).collect::<BTreeMap<_, _>>().into_values().cloned().collect()
}
