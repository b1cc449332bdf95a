//! What a builder works with. Nothing in it changes while the builder runs.

use std::sync::Arc;
use std::time::Instant;

use crate::capabilities::Capabilities;
use crate::error::{Context, Result};
use crate::graph::{Bindings, Node, SchemaChange, Script, Strategy};
use crate::inputs::Pins;
use crate::inputs::reading::{Outliers, Reading};
use crate::ledger::{Backlog, Built, Entry, Inputs, NodeRecord, Status};
use crate::plan::{Reason, ancestry};
use crate::reconcile::observe::Observer;
use crate::reconcile::run::Run;
use crate::warehouse::{Fit, Session};

#[derive(Clone)]
pub struct Build<'a> {
    pub run: &'a Run<'a>,
    /// One that stops when this node's turn does.
    pub observer: Observer<'a>,
    pub node: &'a Node,
    pub inputs: &'a Inputs,
    pub logic: Logic,
    /// The node's record when its step was decided. Debts that have come since are not paid by that step.
    pub decided: &'a NodeRecord,
    /// The status that is committed with the node's rows.
    pub status: &'a Status,
    pub reason: Reason,
    /// See [`Built::as_of`].
    pub as_of: u64,
    pub started: Instant,
    /// Keeps remote files in the cache while SQL reads them.
    pub pins: &'a Pins,
    /// What other files than those of its own SQL were found to hold. It is recorded with the rows.
    pub reading: Arc<Reading>,
}

/// Which definition the table's record has afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logic {
    /// The node's.
    New,
    /// The node's, though the rows that the table has were loaded under another.
    Patched,
    /// The one that it has now, as while a change is held.
    AsBuilt,
}

impl<'a> Build<'a> {
    #[must_use]
    pub fn because(&self, reason: Reason) -> Self {
        Self { reason, ..self.clone() }
    }

    pub fn capabilities(&self) -> Capabilities {
        self.observer.warehouse.capabilities()
    }

    /// The node's record as it is now.
    pub fn record(&self) -> Arc<NodeRecord> {
        self.observer.store.node(&self.node.id)
    }

    pub fn session(&self) -> Result<Box<dyn Session + 'a>> {
        self.observer.session_for(self.node)
    }

    pub fn commit(&self, session: &mut dyn Session, entries: Vec<Entry>) -> Result<()> {
        self.observer.store.commit(session, entries)
    }

    #[must_use]
    pub fn reading_as(&self, reading: Reading) -> Self {
        Self { reading: Arc::new(reading), ..self.clone() }
    }

    /// For a node that accumulates and has no partitions: takes in the files that it is about to read.
    pub fn reading_on_from(&self, earlier: Reading, bindings: Bindings<'_>) -> Result<Self> {
        if !self.node.accumulates() {
            return Ok(self.clone());
        }
        let script = self.node.template.script(bindings)?;
        let findings = self.observer.read(self.node, self.pins, |reader| reader.findings(&[script]))?;
        Ok(self.reading_as(earlier.with(&findings, Outliers::LeftOut)))
    }

    pub fn script(&self, bindings: Bindings<'_>) -> Result<Script> {
        let script = self.node.template.script(bindings)?;
        self.observer.read(self.node, self.pins, |reader| reader.script(&script, &self.reading))
    }

    /// SQL with its files ready to be read.
    pub fn prepare(&self, sql: &str) -> Result<String> {
        self.observer.read(self.node, self.pins, |reader| reader.query(sql))
    }

    /// Notes in a record what building it whole has cost so far.
    pub fn note_cost(&self, built: &mut Built) {
        built.whole_millis = Some(self.started.elapsed().as_millis().max(1) as u64);
        built.whole_bytes = self.observer.meter.of_node(&self.node.id);
    }

    /// The accumulating table that a rebuild would replace.
    pub fn history(&self) -> Option<Built> {
        let record = self.record();
        if record.accumulates() && self.observer.store.has_table(&self.node.id) { record.built.clone() } else { None }
    }

    /// The record of a table that is about to be built from nothing.
    pub fn fresh_record(&self) -> Built {
        let definition = &self.node.definition;
        let store = self.observer.store;
        Built {
            as_of: self.as_of,
            inputs: self.inputs.clone(),
            layout: self.record().layout(),
            ancestry: self.node.accumulates().then(|| ancestry::of(definition, &store.ledger(), None)),
            is_in_order: true,
            reading: self.reading.stored(),
            ..Built::new(definition.clone(), store.next_number(), self.run.now)
        }
    }

    /// The record of a table that is about to be changed in part.
    pub fn continued_record(&self) -> Result<Built> {
        let mut built = self.record().built.clone().context("the table has not been built")?;
        built.reading = self.reading.stored().or(built.reading);
        if self.logic == Logic::Patched {
            built.is_patched = true;
            built.undoable.clear();
        }
        if self.logic != Logic::AsBuilt {
            built.definition = self.node.definition.clone();
            if self.node.accumulates() {
                built.ancestry =
                    Some(ancestry::of(&built.definition, &self.observer.store.ledger(), built.ancestry.as_ref()));
            }
        }
        Ok(built)
    }

    /// The entry for the status that the node has once its rows are in, unless it has that already.
    pub fn status_entries(&self) -> Vec<Entry> {
        if *self.status == self.record().status {
            Vec::new()
        } else {
            vec![Entry::status(&self.node.id, self.status.clone())]
        }
    }

    /// What is committed with each write under [`Logic::Patched`].
    pub fn patch_entries(&self) -> Vec<Entry> {
        if self.logic != Logic::Patched {
            return Vec::new();
        }
        // Old partitions keep their rows, so an upstream change must not make them all stale.
        match self.node.partitioning {
            Some(_) => [self.settlement(), vec![Entry::Backlog(self.node.id.clone(), Some(Backlog::CatchUp))]].concat(),
            None => self.status_entries(),
        }
    }

    /// The same, with the entries which say that it has done what it owed when it was decided.
    pub fn settlement(&self) -> Vec<Entry> {
        [self.status_entries(), self.decided.payments(&self.node.id)].concat()
    }

    /// What happens when new rows have other columns than the table.
    pub fn fit(&self, built: &Built) -> Fit {
        let loading = &self.node.loading;
        let policy = match loading.on_schema_change {
            // A change that applies to new rows only has to bring its new columns along.
            SchemaChange::Fail | SchemaChange::Ignore | SchemaChange::Refuse if built.is_patched => {
                SchemaChange::AppendNewColumns
            }
            policy => policy,
        };
        let may_lack_names = loading.strategy == Strategy::Append && self.node.appends_by_position && !built.is_patched;
        if may_lack_names { Fit::ByNameOrPosition(policy) } else { Fit::ByName(policy) }
    }
}
