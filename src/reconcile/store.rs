//! The ledger in memory, kept in step with the stored one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::memory::Memory;
use crate::error::Result;
use crate::graph::{Graph, Kind};
use crate::ledger::{Built, Entry, JOURNAL_PREFIX, Ledger, NodeRecord, OWN_SCHEMA, UndoableLoad};
use crate::sql::{TableId, TableName};
use crate::warehouse::{Budget, CommitError, Object, Objects, Session, Stored};

#[derive(Default)]
pub struct Store {
    ledger: RwLock<Ledger>,
    objects: RwLock<Objects>,
    pub memory: Memory,
    /// See [`Stored::engine`].
    pub engine: String,
    budget: Arc<Budget>,
    sequence: AtomicU64,
    /// Entries that the ledger in memory has, and that wait for a commit to go with.
    unwritten: Mutex<Vec<Entry>>,
    logged_entries: AtomicUsize,
    /// Set when the ledger in memory may differ from the stored one, as after a commit that got no answer.
    is_in_doubt: AtomicBool,
}

impl Store {
    pub fn new(stored: Stored, budget: Arc<Budget>) -> Self {
        Self {
            logged_entries: stored.entries.len().into(),
            ledger: RwLock::new(stored.entries.into_iter().collect()),
            objects: RwLock::new(stored.objects),
            sequence: stored.last_sequence.into(),
            engine: stored.engine,
            budget,
            ..Self::default()
        }
    }

    pub fn to_stored(&self) -> Stored {
        let entries = self.ledger().entries();
        let last_sequence = self.sequence.load(Ordering::SeqCst);
        Stored { entries, last_sequence, objects: self.objects.read().clone(), engine: self.engine.clone() }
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

    /// Whether a name is taken by what the ledger says or, if it says nothing, by anything.
    pub fn has_table(&self, id: &TableId) -> bool {
        let kind = self.ledger().definition(id).map(|definition| definition.kind);
        let expected = kind.filter(|kind| *kind != Kind::Operation).map(Object::of);
        self.objects.read().get(id).is_some_and(|(_, object)| expected.is_none_or(|expected| expected == *object))
    }

    pub fn is_empty(&self) -> bool {
        self.objects.read().is_empty()
    }

    /// Lists the objects again, after statements that may have made or changed any table.
    pub fn list_again(&self, session: &mut dyn Session) -> Result<()> {
        // Held throughout, so that a table which another node commits meanwhile is not lost.
        let mut objects = self.objects.write();
        *objects = session.objects()?;
        self.memory.forget_catalog();
        Ok(())
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::SeqCst)
    }

    /// Has the ledger read again, if what was noted could not be written.
    pub fn doubt_unwritten(&self) {
        self.is_in_doubt.fetch_or(self.has_unwritten(), Ordering::SeqCst);
    }

    /// A number that no earlier version, generation or commit has.
    pub fn next_number(&self) -> u64 {
        self.sequence.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// For entries that are not worth a commit of their own, since a crash that loses them costs only a repeat.
    pub fn note(&self, entries: Vec<Entry>) {
        if !entries.is_empty() {
            self.ledger.write().extend(entries.iter().cloned());
            self.unwritten.lock().extend(entries);
        }
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.lock().is_empty()
    }

    /// Commits the session's writes together with `entries`.
    pub fn commit(&self, session: &mut dyn Session, entries: Vec<Entry>) -> Result<()> {
        // What was noted of the same nodes must come first in the log.
        let authors: HashSet<TableId> = entries.iter().filter_map(Entry::author).cloned().collect();
        let (sequence, noted) = self.take_unwritten(|entry| entry.author().is_some_and(|id| authors.contains(id)));
        match self.write(session, sequence, &noted, entries) {
            Err(CommitError::NotCommitted(error)) => {
                self.unwritten.lock().splice(0..0, noted);
                Err(error)
            }
            result => Ok(result?),
        }
    }

    /// The same, with all that has been noted.
    pub fn commit_all(&self, session: &mut dyn Session, entries: Vec<Entry>) -> Result<()> {
        let (sequence, noted) = self.take_unwritten(|_| true);
        let result = self.write(session, sequence, &noted, entries);
        // They cannot be put back: their nodes may have committed something newer by now.
        if result.is_err() && !noted.is_empty() {
            self.is_in_doubt.store(true, Ordering::SeqCst);
        }
        Ok(result?)
    }

    fn take_unwritten(&self, is_wanted: impl FnMut(&mut Entry) -> bool) -> (u64, Vec<Entry>) {
        let mut unwritten = self.unwritten.lock();
        (self.next_number(), unwritten.extract_if(.., is_wanted).collect())
    }

    fn write(
        &self,
        session: &mut dyn Session,
        sequence: u64,
        noted: &[Entry],
        mut entries: Vec<Entry>,
    ) -> Result<(), CommitError> {
        let spent = self.budget.take_unrecorded();
        if spent > 0 {
            entries.push(Entry::spent(chrono::Utc::now(), spent));
        }
        entries.splice(0..0, noted.iter().cloned());
        if let Err(error) = session.commit(sequence, &entries) {
            self.is_in_doubt.fetch_or(matches!(error, CommitError::InDoubt(_)), Ordering::SeqCst);
            return Err(error);
        }
        self.logged_entries.fetch_add(entries.len(), Ordering::SeqCst);
        entries.drain(..noted.len());
        let mut objects = self.objects.write();
        entries.iter().for_each(|entry| follow(&mut objects, entry));
        drop(objects);
        self.ledger.write().extend(entries);
        Ok(())
    }

    /// The journals of loads that can no longer be taken back. Call only while no node is building.
    pub fn drop_old_journals(&self, session: &mut dyn Session) -> Result<()> {
        let is_journal = |table: &&TableName| table.schema == OWN_SCHEMA && table.name.starts_with(JOURNAL_PREFIX);
        let mut journals: Vec<TableName> =
            self.objects.read().values().map(|(table, _)| table).filter(is_journal).cloned().collect();
        for (_, record) in self.ledger().nodes() {
            let loads = record.built.iter().chain(&record.staging).flat_map(|built| &built.undoable);
            for needed in loads.filter_map(UndoableLoad::journal) {
                journals.retain(|journal| *journal != needed);
            }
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
            let definition = &node.definition;
            if let Some(built) = ledger.built(&node.id)
                && built.definition.is_redacted
                && (built.definition.logic, built.definition.details) == (definition.logic, definition.details)
            {
                let unmasked = Built { definition: definition.clone(), ..built.clone() };
                ledger.apply(Entry::built(&node.id, unmasked));
            }
        }
    }
}

/// Notes the objects that a committed entry says are there, or are not.
fn follow(objects: &mut Objects, entry: &Entry) {
    let mut insert = |name: TableName, object: Object| drop(objects.insert(name.id(), (name, object)));
    if let Entry::Built(_, Some(built)) | Entry::Staging(_, Some(built)) = entry {
        built.undoable.iter().filter_map(UndoableLoad::journal).for_each(|journal| insert(journal, Object::Table));
    }
    match entry {
        Entry::Built(id, built) if built.as_ref().is_none_or(|built| built.is_absent) => drop(objects.remove(id)),
        Entry::Built(_, Some(built)) if built.definition.kind != Kind::Operation => {
            insert(built.definition.table.clone(), Object::of(built.definition.kind));
        }
        Entry::Staging(_, Some(built)) if !built.columns.is_empty() => insert(built.staging_name(), Object::Table),
        Entry::Kept(_, _, Some(kept)) => {
            insert(kept.table.clone(), if kept.is_view { Object::View } else { Object::Table })
        }
        _ => {}
    }
}
