//! What was built, from what, and what is still owed.
//!
//! The stored form is a log of [`Entry`] rows, so that parallel builds only append. Replaying it
//! gives a [`Ledger`].

mod debt;
mod entry;
mod records;
mod status;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

pub use debt::*;
pub use entry::Entry;
pub use records::*;
pub use status::*;
pub use stored::FORMAT;

use crate::graph::{Definition, Kind, Layout, Node, closure};
use crate::sql::TableId;
use crate::sql::lineage::{Catalog, Known};

/// An hour counts until all of it is a day old.
const SPENDING_WINDOW: TimeDelta = TimeDelta::hours(25);

/// By key.
pub type Partitions = BTreeMap<String, Partition>;

/// All that the ledger has on one node.
#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub built: Option<Built>,
    /// The logic that it was built from before, for as long as the log has it.
    pub earlier: Option<Arc<Definition>>,
    /// A rebuild in progress, in a table beside the one that readers see.
    pub staging: Option<Built>,
    pub status: Status,
    /// By the table upstream.
    pub owed: BTreeMap<TableId, Owed>,
    pub backlog: Option<Backlog>,
    pub kept: BTreeMap<Generation, Kept>,
    partitions: BTreeMap<Generation, Partitions>,
}

impl NodeRecord {
    pub fn partitions_of(&self, generation: Generation) -> &Partitions {
        static NONE: Partitions = Partitions::new();
        self.partitions.get(&generation).unwrap_or(&NONE)
    }

    /// The partitions of the table that readers see or, before there is one, of its first build.
    pub fn partitions(&self) -> &Partitions {
        self.partitions_of(self.built.as_ref().or(self.staging.as_ref()).map_or(0, |built| built.generation))
    }

    pub fn errored_partitions(&self) -> impl Iterator<Item = (&String, &Partition)> {
        self.partitions().iter().filter(|(_, partition)| partition.error.is_some() && !partition.is_missing)
    }

    pub fn missing_partitions(&self) -> impl Iterator<Item = (&String, &Partition)> {
        self.partitions().iter().filter(|(_, partition)| partition.is_missing)
    }

    /// The layout that its table was last given.
    pub fn layout(&self) -> Arc<Layout> {
        self.built.as_ref().map(|built| built.layout.clone()).unwrap_or_default()
    }

    pub fn accumulates(&self) -> bool {
        self.built.as_ref().is_some_and(|built| built.definition.kind == Kind::Incremental)
    }

    pub fn has_debts(&self) -> bool {
        !self.owed.is_empty() || self.backlog.is_some()
    }

    /// The entries which say that the node has done all that this record has it owe.
    pub fn payments(&self, id: &TableId) -> Vec<Entry> {
        let pay =
            |(upstream, owed): (&TableId, &Owed)| Entry::Paid(id.clone(), upstream.clone(), owed.version, Payment::All);
        let mut entries: Vec<Entry> = self.owed.iter().map(pay).collect();
        if self.backlog.is_some() {
            entries.push(Entry::Backlog(id.clone(), None));
        }
        entries
    }

    fn pay(&mut self, upstream: &TableId, version: u64, payment: Payment) {
        let Some(owed) = self.owed.get_mut(upstream).filter(|owed| owed.version <= version) else { return };
        match payment {
            Payment::All => drop(self.owed.remove(upstream)),
            Payment::NewData => owed.has_new_data = false,
        }
    }

    fn entry_count(&self) -> usize {
        let partitions: usize = self.partitions.values().map(BTreeMap::len).sum();
        let singles =
            [self.built.is_some(), self.staging.is_some(), self.backlog.is_some(), self.status != Status::default()];
        partitions + self.owed.len() + self.kept.len() + singles.into_iter().filter(|present| *present).count()
    }

    /// The shortest log that gives this record.
    fn entries(&self, id: &TableId) -> Vec<Entry> {
        let mut entries = Vec::new();
        entries.extend(self.built.clone().map(|built| Entry::built(id, built)));
        entries.extend(self.staging.clone().map(|built| Entry::staging(id, built)));
        if self.status != Status::default() {
            entries.push(Entry::status(id, self.status.clone()));
        }
        if self.backlog.is_some() {
            entries.push(Entry::Backlog(id.clone(), self.backlog));
        }
        entries.extend(self.owed.iter().map(|(upstream, owed)| Entry::owed(id, upstream, owed.clone())));
        entries.extend(self.kept.iter().map(|(generation, kept)| Entry::kept(id, *generation, kept.clone())));
        for (generation, partitions) in &self.partitions {
            entries.extend(partitions.iter().map(|(key, known)| Entry::partition(id, *generation, key, known.clone())));
        }
        entries
    }
}

/// The log, replayed.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub project: Project,
    nodes: BTreeMap<TableId, Arc<NodeRecord>>,
    /// For each table, the nodes whose applied definitions read it.
    readers: BTreeMap<TableId, BTreeSet<TableId>>,
    sources: BTreeMap<TableId, Arc<Source>>,
    spending: BTreeMap<DateTime<Utc>, u64>,
}

impl FromIterator<Entry> for Ledger {
    fn from_iter<Entries: IntoIterator<Item = Entry>>(entries: Entries) -> Self {
        let mut ledger = Self::default();
        ledger.extend(entries);
        ledger
    }
}

impl Extend<Entry> for Ledger {
    fn extend<Entries: IntoIterator<Item = Entry>>(&mut self, entries: Entries) {
        for entry in entries {
            self.apply(entry);
        }
    }
}

impl Ledger {
    /// An empty record if the node is not known.
    pub fn node(&self, id: &TableId) -> Arc<NodeRecord> {
        self.nodes.get(id).cloned().unwrap_or_default()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&TableId, &NodeRecord)> {
        self.nodes.iter().map(|(id, record)| (id, &**record))
    }

    /// The nodes that have been built.
    pub fn built_nodes(&self) -> impl Iterator<Item = (&TableId, &Built)> {
        self.nodes().filter_map(|(id, record)| Some((id, record.built.as_ref()?)))
    }

    pub fn built(&self, id: &TableId) -> Option<&Built> {
        self.nodes.get(id)?.built.as_ref()
    }

    pub fn source(&self, id: &TableId) -> Option<&Source> {
        self.sources.get(id).map(|source| &**source)
    }

    /// A node's table, or a source.
    pub fn table(&self, id: &TableId) -> Option<&Built> {
        self.built(id).or_else(|| Some(&self.source(id)?.built))
    }

    /// What people call a node or a source.
    pub fn name_of<'a>(&'a self, id: &'a TableId) -> &'a str {
        self.table(id).map_or(id.as_str(), |table| &table.definition.name)
    }

    /// The bytes billed for automatic work in the last 24 hours, to the hour.
    pub fn spent(&self, now: DateTime<Utc>) -> u64 {
        self.spending.range(now - SPENDING_WINDOW..).map(|(_, bytes)| bytes).sum()
    }

    pub fn definition(&self, id: &TableId) -> Option<&Definition> {
        self.built(id).map(|built| &*built.definition)
    }

    /// Whether an enabled node is new, or has other logic than its table was built from.
    pub fn is_edited(&self, node: &Node) -> bool {
        node.policy.disabled.is_none()
            && self.definition(&node.id).is_none_or(|applied| applied.logic != node.definition.logic)
    }

    pub fn is_view(&self, id: &TableId) -> bool {
        self.definition(id).is_some_and(|definition| definition.kind == Kind::View)
    }

    pub fn readers(&self, id: &TableId) -> impl Iterator<Item = &TableId> + use<'_> {
        self.readers.get(id).into_iter().flatten()
    }

    /// `ids`, and whatever the views among them read.
    pub fn behind_views(&self, ids: BTreeSet<TableId>) -> BTreeSet<TableId> {
        closure(ids, |id| {
            let view = self.definition(id).filter(|definition| definition.kind == Kind::View);
            view.into_iter().flat_map(Definition::reads)
        })
    }

    /// All that a definition reads, itself or through views.
    pub fn tables_read(&self, definition: &Definition) -> BTreeSet<TableId> {
        self.behind_views(definition.reads().cloned().collect())
    }

    /// The same, without what only its partition list reads.
    pub fn tables_in_sql(&self, definition: &Definition) -> BTreeSet<TableId> {
        self.behind_views(&definition.query_reads | &definition.other_reads)
    }

    pub fn with_ancestors(&self, ids: BTreeSet<TableId>) -> BTreeSet<TableId> {
        closure(ids, |id| self.definition(id).into_iter().flat_map(Definition::reads))
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Project(project) => self.project = *project,
            Entry::Built(id, built) => self.replace_built(id, built.map(|built| *built)),
            Entry::Staging(id, built) => self.edit(id, |record| record.staging = built.map(|built| *built)),
            Entry::Status(id, status) => self.edit(id, |record| record.status = *status),
            Entry::Partition(id, generation, key, partition) => {
                self.edit(id, |record| put(record.partitions.entry(generation).or_default(), key, partition));
            }
            Entry::ForgetPartitions(id, generation) => {
                self.edit(id, |record| drop(record.partitions.remove(&generation)))
            }
            Entry::Owed(id, upstream, owed) => self.edit(id, |record| put(&mut record.owed, upstream, Some(owed))),
            Entry::Paid(id, upstream, version, payment) => {
                self.edit(id, |record| record.pay(&upstream, version, payment))
            }
            Entry::Backlog(id, backlog) => self.edit(id, |record| record.backlog = backlog),
            Entry::ForgetDebts(id) => self.edit(id, |record| {
                record.owed.clear();
                record.backlog = None;
            }),
            Entry::Kept(id, generation, kept) => self.edit(id, |record| put(&mut record.kept, generation, kept)),
            Entry::Source(id, source) => put(&mut self.sources, id, source.map(|source| Box::new(source.into()))),
            Entry::Spent(hour, bytes) => {
                self.spending.retain(|earlier, _| *earlier >= hour - SPENDING_WINDOW);
                *self.spending.entry(hour).or_default() += bytes;
            }
        }
    }

    fn edit(&mut self, id: TableId, change: impl FnOnce(&mut NodeRecord)) {
        let record = Arc::make_mut(self.nodes.entry(id.clone()).or_default());
        change(record);
        if record.entry_count() == 0 {
            self.nodes.remove(&id);
        }
    }

    fn replace_built(&mut self, id: TableId, built: Option<Built>) {
        let old = self.built(&id).map(|old| old.definition.clone());
        for table in old.iter().flat_map(|old| old.reads()) {
            if let Some(readers) = self.readers.get_mut(table) {
                readers.remove(&id);
            }
        }
        for table in built.iter().flat_map(|built| built.definition.reads()).filter(|table| **table != id) {
            self.readers.entry(table.clone()).or_default().insert(id.clone());
        }
        self.edit(id, |record| {
            let logic = built.as_ref().map(|built| built.definition.logic);
            if let Some(old) = old.filter(|old| Some(old.logic) != logic) {
                record.earlier = Some(old);
            }
            record.built = built;
        });
    }

    /// The length of [`Self::entries`].
    pub fn entry_count(&self) -> usize {
        let of_nodes: usize = self.nodes.values().map(|record| record.entry_count()).sum();
        1 + self.sources.len() + self.spending.len() + of_nodes
    }

    pub fn source_entries(&self) -> impl Iterator<Item = Entry> {
        self.sources.iter().map(|(id, source)| Entry::Source(id.clone(), Some(Box::new(Source::clone(source)))))
    }

    /// The shortest log that gives this ledger.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = vec![Entry::Project(Box::new(self.project.clone()))];
        entries.extend(self.source_entries());
        entries.extend(self.spending.iter().map(|(hour, bytes)| Entry::Spent(*hour, *bytes)));
        entries.extend(self.nodes.iter().flat_map(|(id, record)| record.entries(id)));
        entries
    }
}

fn put<Key: Ord, Value>(map: &mut BTreeMap<Key, Value>, key: Key, value: Option<Box<Value>>) {
    match value {
        Some(value) => map.insert(key, *value),
        None => map.remove(&key),
    };
}

impl Catalog for Ledger {
    fn find(&self, id: &TableId) -> Option<Known<'_>> {
        self.table(id).map(Built::known)
    }
}

/// `now`, unless the clock has been set back to before one of the `earlier` times.
pub fn later_than(earlier: impl Iterator<Item = DateTime<Utc>>, now: DateTime<Utc>) -> DateTime<Utc> {
    earlier.map(|time| time + TimeDelta::microseconds(1)).fold(now, Ord::max)
}
