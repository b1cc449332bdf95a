//! What was built, from what, and what is still owed.
//!
//! The stored form is a log of [`Entry`] rows, so that parallel builds only append. Replaying it
//! gives a [`Ledger`].

mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
pub use records::*;

use crate::graph::{Definition, Kind, Node, closure};
use crate::secrets;
use crate::sql::TableId;
use crate::sql::lineage::{Catalog, Known, Unproved};

/// The version of the stored form. A ledger with a higher one is refused.
pub const FORMAT: u32 = 1;

/// An hour counts until all of it is a day old.
const SPENDING_WINDOW: TimeDelta = TimeDelta::hours(25);

pub type Partitions = BTreeMap<String, Partition>;

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub built: Option<Built>,
    /// The logic that it was built from before, for as long as the log has it.
    pub earlier: Option<Arc<Definition>>,
    /// A rebuild in progress, in a table beside the one that readers see.
    pub aside: Option<Built>,
    pub status: Status,
    pub owed: BTreeMap<TableId, Owed>,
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
        self.partitions_of(self.built.as_ref().or(self.aside.as_ref()).map_or(0, |built| built.generation))
    }

    pub fn errored_partitions(&self) -> impl Iterator<Item = (&String, &Partition)> {
        self.partitions().iter().filter(|(_, partition)| partition.error.is_some() && !partition.is_missing)
    }

    /// The layout that its table was last given.
    pub fn layout(&self) -> Arc<crate::graph::Layout> {
        self.built.as_ref().map(|built| built.layout.clone()).unwrap_or_default()
    }

    pub fn accumulates(&self) -> bool {
        self.built.as_ref().is_some_and(|built| built.definition.kind == Kind::Incremental)
    }

    fn is_empty(&self) -> bool {
        self.entry_count() == 0
    }

    fn entry_count(&self) -> usize {
        let partitions: usize = self.partitions.values().map(BTreeMap::len).sum();
        let singles = [self.built.is_some(), self.aside.is_some(), self.status != Status::default()];
        partitions + self.owed.len() + self.kept.len() + singles.into_iter().filter(|present| *present).count()
    }
}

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
        entries.into_iter().for_each(|entry| ledger.apply(entry));
        ledger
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
        closure(ids, |id| self.definition(id).filter(|_| self.is_view(id)).into_iter().flat_map(Definition::reads))
    }

    pub fn with_ancestors(&self, ids: BTreeSet<TableId>) -> BTreeSet<TableId> {
        closure(ids, |id| self.definition(id).into_iter().flat_map(Definition::reads))
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Project(project) => self.project = *project,
            Entry::Built(id, built) => {
                self.index_reads(&id, built.as_ref().map(|built| &*built.definition));
                self.edit(id, |record| {
                    let logic = built.as_ref().map(|built| built.definition.logic);
                    let replaced =
                        std::mem::replace(&mut record.built, built.map(|built| *built)).map(|old| old.definition);
                    record.earlier = replaced.filter(|old| Some(old.logic) != logic).or(record.earlier.take());
                });
            }
            Entry::Aside(id, built) => self.edit(id, |record| record.aside = built.map(|built| *built)),
            Entry::Status(id, status) => self.edit(id, |record| record.status = *status),
            Entry::Partition(id, generation, key, partition) => {
                self.edit(id, |record| put(record.partitions.entry(generation).or_default(), key, partition));
            }
            Entry::ForgetPartitions(id, generation) => {
                self.edit(id, |record| drop(record.partitions.remove(&generation)))
            }
            Entry::Owed(id, upstream, owed) => self.edit(id, |record| put(&mut record.owed, upstream, Some(owed))),
            Entry::Settled(id) => self.edit(id, |record| record.owed.clear()),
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
        if record.is_empty() {
            self.nodes.remove(&id);
        }
    }

    fn index_reads(&mut self, id: &TableId, definition: Option<&Definition>) {
        if let Some(old) = self.built(id).map(|built| built.definition.clone()) {
            for table in old.reads() {
                self.readers.get_mut(table).map(|readers| readers.remove(id));
            }
        }
        for table in definition.into_iter().flat_map(Definition::reads).filter(|table| *table != id) {
            self.readers.entry(table.clone()).or_default().insert(id.clone());
        }
    }

    /// The length of [`Self::entries`].
    pub fn entry_count(&self) -> usize {
        1 + self.sources.len()
            + self.spending.len()
            + self.nodes.values().map(|record| record.entry_count()).sum::<usize>()
    }

    /// The shortest log that gives this ledger.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = vec![Entry::Project(Box::new(self.project.clone()))];
        entries.extend(
            self.sources.iter().map(|(id, source)| Entry::Source(id.clone(), Some(Box::new(Source::clone(source))))),
        );
        entries.extend(self.spending.iter().map(|(hour, bytes)| Entry::Spent(*hour, *bytes)));
        for (id, record) in &self.nodes {
            let id = || id.clone();
            entries.extend(record.built.clone().map(|built| Entry::built(id(), built)));
            entries.extend(record.aside.clone().map(|built| Entry::Aside(id(), Some(Box::new(built)))));
            if record.status != Status::default() {
                entries.push(Entry::Status(id(), Box::new(record.status.clone())));
            }
            for (upstream, owed) in &record.owed {
                entries.push(Entry::Owed(id(), upstream.clone(), Box::new(owed.clone())));
            }
            for (generation, kept) in &record.kept {
                entries.push(Entry::Kept(id(), *generation, Some(Box::new(kept.clone()))));
            }
            for (generation, partitions) in &record.partitions {
                let all = partitions.iter();
                entries.extend(all.map(|(key, partition)| Entry::partition(id(), *generation, key, partition.clone())));
            }
        }
        entries
    }
}

fn put<Key: Ord, Value>(map: &mut BTreeMap<Key, Value>, key: Key, value: Option<Box<Value>>) {
    match value {
        Some(value) => map.insert(key, *value),
        None => map.remove(&key),
    };
}

impl Entry {
    pub fn spent(now: DateTime<Utc>, bytes: u64) -> Self {
        Self::Spent(now.duration_trunc(TimeDelta::hours(1)).unwrap_or(now), bytes)
    }

    pub fn built(id: TableId, built: Built) -> Self {
        Self::Built(id, Some(Box::new(built)))
    }

    pub fn partition(id: TableId, generation: Generation, key: &str, partition: Partition) -> Self {
        Self::Partition(id, generation, key.to_owned(), Some(Box::new(partition)))
    }

    /// The stored form, with no secret in it.
    pub fn to_json(&self) -> String {
        let mut entry = self.clone();
        let built = match &mut entry {
            Self::Built(_, built) | Self::Aside(_, built) => built.as_deref_mut(),
            Self::Kept(_, _, Some(kept)) => kept.built.as_mut(),
            _ => None,
        };
        if let Some(built) = built {
            let queries: Vec<String> = built.definition.queries.iter().map(|query| secrets::redact(query)).collect();
            if queries != built.definition.queries {
                let definition = Arc::make_mut(&mut built.definition);
                (definition.queries, definition.is_redacted) = (queries, true);
            }
            // The state query runs again in place of a state that is not stored.
            let states = built.undoable.iter_mut().map(|load| &mut load.state).chain([&mut built.state]);
            for state in states {
                state.take_if(|state| secrets::credentials_occur_in(&serde_json::json!(state.row).to_string()));
            }
            // A column with no alias is named after its SQL. A table that is built whole needs no record of them.
            let is_built_whole = built.definition.kind != Kind::Incremental && built.definition.reshaped_by.is_none();
            if is_built_whole && built.columns.iter().any(|column| secrets::occur_in(&column.name)) {
                built.columns.clear();
            }
        }
        serde_json::to_string(&entry).expect("entries have string keys")
    }
}

impl Built {
    pub fn new(definition: Arc<Definition>, generation: Generation, at: chrono::DateTime<chrono::Utc>) -> Self {
        Self {
            definition,
            generation,
            version: generation,
            columns: Vec::new(),
            rows: 0,
            inputs: Inputs::default(),
            ancestry: None,
            state: None,
            has_mixed_partitions: false,
            is_patched: false,
            is_absent: false,
            is_in_order: false,
            order_version: 0,
            undoable: Vec::new(),
            epoch: 0,
            at,
            reason: String::new(),
            whole_millis: 0,
            whole_bytes: 0,
            layout: Arc::default(),
        }
    }

    pub fn known(&self) -> Known<'_> {
        let definition = &self.definition;
        let query = match &definition.reshaped_by {
            _ if definition.is_redacted => Err(Unproved(format!("a secret in the view {}", definition.name))),
            Some(construct) => Err(Unproved(format!("{construct} of the view {}", definition.name))),
            None => Ok(definition.queries.first().map_or("", String::as_str)),
        };
        Known {
            name: &definition.table,
            columns: &self.columns,
            view: (definition.kind == Kind::View).then_some(query),
        }
    }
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
