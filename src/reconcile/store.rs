//! The ledger in memory, kept in step with the stored one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::rest::Rests;
use super::sources::Sighting;
use crate::digest::Digest;
use crate::graph::{Graph, Kind};
use crate::ledger::{Built, Entry, JOURNAL_PREFIX, Ledger, NodeRecord, OWN_SCHEMA, UndoableLoad};
use crate::sql::{Dataset, TableId, TableName};
use crate::warehouse::{NotCommitted, Object, Objects, Session, Stored};

type Definitions = Vec<(TableId, String)>;

#[derive(Default)]
pub struct Store {
    ledger: RwLock<Ledger>,
    objects: RwLock<Objects>,
    /// Versions of tables that are no node's. They hold until another program writes to the warehouse.
    /// The flag is whether the version covers the order of rows too.
    pub outside_versions: RwLock<HashMap<(TableId, bool), Option<Digest>>>,
    /// See [`Session::definitions`]. These hold as long as the versions do.
    pub definitions: Mutex<Option<Arc<Definitions>>>,
    /// The `init_sql`, with its files, that had run when the objects were listed.
    pub applied_init_sql: Mutex<Option<Digest>>,
    /// See [`Stored::engine`].
    pub engine: String,
    /// The same for tables in BigQuery. These hold until they are due to be looked at again.
    pub sightings: RwLock<HashMap<TableId, Sighting>>,
    /// When the objects were listed, and in which datasets.
    pub listed: RwLock<Option<(Instant, BTreeSet<Dataset>)>>,
    pub rests: Mutex<Rests>,
    sequence: AtomicU64,
    logged_entries: AtomicUsize,
    /// Set when a commit failed in a way that leaves it unknown whether it took effect.
    is_in_doubt: AtomicBool,
}

pub fn object_of(kind: Kind) -> Object {
    if matches!(kind, Kind::View | Kind::Assertion) { Object::View } else { Object::Table }
}

pub fn aside_name(built: &Built) -> TableName {
    built.definition.table.sibling("next", built.generation)
}

impl Store {
    pub fn new(stored: Stored) -> Self {
        Self {
            logged_entries: stored.entries.len().into(),
            ledger: RwLock::new(stored.entries.into_iter().collect()),
            objects: RwLock::new(stored.objects),
            sequence: stored.last_sequence.into(),
            engine: stored.engine,
            ..Self::default()
        }
    }

    pub fn to_stored(&self) -> Stored {
        Stored {
            entries: self.ledger().entries(),
            last_sequence: self.sequence.load(Ordering::SeqCst),
            objects: self.objects.read().clone(),
            engine: self.engine.clone(),
        }
    }

    pub fn ledger(&self) -> RwLockReadGuard<'_, Ledger> {
        self.ledger.read_recursive()
    }

    pub fn node(&self, id: &TableId) -> Arc<NodeRecord> {
        self.ledger().node(id)
    }

    pub fn object(&self, id: &TableId) -> Option<(TableName, Object)> {
        self.objects.read().get(id).cloned()
    }

    /// Whether the node's name is taken by what the ledger says or, if it says nothing, by anything.
    pub fn has_table(&self, id: &TableId) -> bool {
        let kind = self.ledger().definition(id).map(|definition| definition.kind);
        let expected = kind.filter(|kind| *kind != Kind::Operation).map(object_of);
        self.objects.read().get(id).is_some_and(|(_, object)| expected.is_none_or(|expected| expected == *object))
    }

    /// Whether all that the node leaves in the warehouse is there.
    pub fn is_in_place(&self, id: &TableId) -> bool {
        self.has_table(id) || self.ledger().built(id).is_some_and(|built| built.is_absent)
    }

    /// Looks again, after statements that may have made or changed any table.
    pub fn list_again(&self, session: &mut dyn Session) -> Result<()> {
        // Held throughout, so that a table which another node commits meanwhile is not lost.
        let mut objects = self.objects.write();
        *objects = session.objects()?;
        self.outside_versions.write().clear();
        *self.definitions.lock() = None;
        self.rests.lock().clear();
        Ok(())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::SeqCst)
    }

    /// A number that no earlier version, generation or commit has.
    pub fn next_number(&self) -> u64 {
        self.sequence.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn commit(&self, session: &mut dyn Session, mut entries: Vec<Entry>) -> Result<()> {
        entries.extend(
            Some(session.take_spending())
                .filter(|bytes| *bytes > 0)
                .map(|bytes| Entry::spent(chrono::Utc::now(), bytes)),
        );
        session.commit(self.next_number(), &entries).inspect_err(|error| {
            self.is_in_doubt.fetch_or(!error.is::<NotCommitted>(), Ordering::SeqCst);
        })?;
        self.logged_entries.fetch_add(entries.len(), Ordering::SeqCst);
        for entry in &entries {
            if let Entry::Built(_, Some(built)) | Entry::Aside(_, Some(built)) = entry {
                for journal in built.undoable.iter().filter_map(UndoableLoad::journal) {
                    self.objects.write().insert(journal.id(), (journal, Object::Table));
                }
            }
            let (name, object) = match entry {
                Entry::Built(id, built) if built.as_ref().is_none_or(|built| built.is_absent) => {
                    self.objects.write().remove(id);
                    continue;
                }
                Entry::Built(_, Some(built)) if built.definition.kind == Kind::Operation => continue,
                Entry::Built(_, Some(built)) => (built.definition.table.clone(), object_of(built.definition.kind)),
                Entry::Aside(_, Some(built)) if !built.columns.is_empty() => (aside_name(built), Object::Table),
                Entry::Kept(_, _, Some(kept)) => {
                    (kept.table.clone(), if kept.is_view { Object::View } else { Object::Table })
                }
                _ => continue,
            };
            self.objects.write().insert(name.id(), (name, object));
        }
        let mut ledger = self.ledger.write();
        entries.into_iter().for_each(|entry| ledger.apply(entry));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.objects.read().is_empty()
    }

    /// Drops the journals of loads that can no longer be taken back. Call only while no node is building.
    pub fn drop_old_journals(&self, session: &mut dyn Session) -> Result<()> {
        let is_journal = |table: &&TableName| table.schema == OWN_SCHEMA && table.name.starts_with(JOURNAL_PREFIX);
        let mut journals: Vec<TableName> =
            self.objects.read().values().map(|(table, _)| table).filter(is_journal).cloned().collect();
        for (_, record) in self.ledger().nodes() {
            let loads = record.built.iter().chain(&record.aside).flat_map(|built| &built.undoable);
            loads.filter_map(UndoableLoad::journal).for_each(|needed| journals.retain(|journal| *journal != needed));
        }
        for journal in journals {
            session.remove(&journal, Object::Table)?;
            self.objects.write().remove(&journal.id());
        }
        Ok(())
    }

    /// Rewrites the log once half of it is outdated. Call only while no node is building.
    pub fn compact(&self, session: &mut dyn Session) -> Result<()> {
        let needed = self.ledger().entry_count();
        if self.logged_entries.load(Ordering::SeqCst) > 2 * needed + 16 {
            let entries = self.ledger().entries();
            session.compact(self.next_number(), &entries)?;
            self.logged_entries.store(entries.len(), Ordering::SeqCst);
        }
        Ok(())
    }

    /// Puts back the text of definitions that were stored with their secrets masked.
    pub fn unmask(&self, graph: &Graph) {
        let mut ledger = self.ledger.write();
        for node in graph.nodes.values() {
            let (definition, built) = (&node.definition, ledger.built(&node.id));
            let is_masked = |built: &&Built| {
                built.definition.is_redacted
                    && (built.definition.logic, built.definition.details) == (definition.logic, definition.details)
            };
            if let Some(built) = built.filter(is_masked).cloned() {
                ledger.apply(Entry::built(node.id.clone(), Built { definition: definition.clone(), ..built }));
            }
        }
    }
}
