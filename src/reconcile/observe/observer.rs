//! A run's way to its files, its ledger and its warehouse.

use crate::cancel::Cancel;
use crate::error::Result;
use crate::graph::Node;
use crate::inputs::reading::Reader;
use crate::inputs::{Files, Pins};
use crate::ledger::Entry;
use crate::reconcile::store::Store;
use crate::warehouse::{Meter, Session, Warehouse};

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub files: &'a Files<'a>,
    pub store: &'a Store,
    pub warehouse: &'a dyn Warehouse,
    pub cancel: &'a Cancel,
    pub meter: &'a Meter,
}

impl<'a> Observer<'a> {
    pub fn session(self) -> Result<Box<dyn Session + 'a>> {
        let mut session = self.warehouse.session(self.cancel)?;
        session.charge_to(self.meter);
        Ok(session)
    }

    pub fn typer(self) -> super::Typer<'a> {
        super::Typer { store: self.store, warehouse: self.warehouse, cancel: self.cancel }
    }

    /// A session with all of `init_sql` that the node can use.
    pub fn session_for(self, node: &Node) -> Result<Box<dyn Session + 'a>> {
        let mut session = self.session()?;
        session.act_for(node, &self.store.node(&node.id).layout());
        let mut late = self.files.project().graph.late_init_sql(&node.id);
        late.retain(|statement| statement.nodes.iter().all(|id| self.store.object(id).is_some()));
        session.run_late_init_sql(&late)?;
        Ok(session)
    }

    /// Lets `work` make the node's SQL ready to run. Remote files stay for as long as `pins` keep them.
    pub fn read<T>(self, node: &Node, pins: &Pins, work: impl FnOnce(&Reader<'_>) -> Result<T>) -> Result<T> {
        let ask = |sql: &str| Ok(self.session()?.query(sql)?.rows);
        work(&Reader { files: self.files, node, pins, cancel: self.cancel, ask: &ask })
    }

    /// Commits entries that go with no write to a table.
    pub fn commit(self, entries: Vec<Entry>) -> Result<()> {
        self.store.commit(&mut *self.session()?, entries)
    }
}
