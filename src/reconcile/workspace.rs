//! The warehouse that a service works on, and its ledger between reconciles.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;

use super::{Deployment, Report, Store, admission};
use crate::cancel::Cancel;
use crate::compile::Target;
use crate::diagnostic::Diagnostic;
use crate::inputs::{Caches, Files, Look};
use crate::ledger::{self, Entry};
use crate::warehouse::Warehouse;

/// A warehouse, with what is remembered of it between reconciles.
pub struct Workspace {
    pub caches: Caches,
    selected: Mutex<Selected>,
    store: Mutex<Option<Arc<Store>>>,
}

struct Selected {
    /// `None` until the project's settings have been read.
    target: Option<Target>,
    warehouse: Arc<dyn Warehouse>,
    holds: usize,
}

impl Workspace {
    /// `warehouse` is the one for the default target.
    pub fn new(warehouse: Arc<dyn Warehouse>, caches: Caches) -> Self {
        Self { selected: Mutex::new(Selected { target: None, warehouse, holds: 0 }), caches, store: Mutex::default() }
    }

    pub fn warehouse(&self) -> Arc<dyn Warehouse> {
        self.selected.lock().warehouse.clone()
    }

    pub fn target(&self) -> Option<Target> {
        self.selected.lock().target.clone()
    }

    /// Turns to another warehouse. Call only where no reconcile can be running.
    pub fn select(&self, target: Target, open: impl FnOnce(&Target) -> Arc<dyn Warehouse>) -> Result<()> {
        let mut selected = self.selected.lock();
        if selected.target.replace(target.clone()).unwrap_or_default() != target {
            let earlier = std::mem::replace(&mut selected.warehouse, open(&target));
            *self.store.lock() = None;
            for _ in 0..selected.holds {
                selected.warehouse.hold(true)?;
                earlier.hold(false)?;
            }
        }
        Ok(())
    }

    /// See [`Warehouse::hold`].
    pub fn hold(&self, is_held: bool) -> Result<()> {
        let mut selected = self.selected.lock();
        selected.holds = if is_held { selected.holds + 1 } else { selected.holds - 1 };
        let warehouse = selected.warehouse.clone();
        drop(selected);
        warehouse.hold(is_held)
    }

    pub(super) fn files<'a>(&'a self, deployment: &'a Deployment, look: Look, cancel: &Cancel) -> Files<'a> {
        Files::new(&deployment.root, &deployment.project, &self.caches, look, cancel)
    }

    /// Readies the warehouse for a project, and gives its ledger with the tables that are there now.
    pub(super) fn prepare(&self, deployment: &Deployment, look: Look, cancel: &Cancel) -> Result<Arc<Store>> {
        deployment.enter()?;
        let (warehouse, setup, started) = (self.warehouse(), &deployment.project.graph.setup, Instant::now());
        warehouse.configure(setup);
        let (known, store) = (self.last_store(), self.store(cancel)?);
        if warehouse.cloud().is_some() {
            let is_fresh = known.is_none_or(|known| !Arc::ptr_eq(&known, &store));
            let interval = deployment.project.settings.source("*").check_interval();
            let is_current =
                |(at, datasets): &(Instant, _)| *datasets == setup.datasets && !look.is_due(*at, true, interval);
            if is_fresh || !store.listed.read().as_ref().is_some_and(is_current) {
                if !is_fresh {
                    store.list_again(&mut *warehouse.session(cancel)?)?;
                }
                *store.listed.write() = Some((started, setup.datasets.clone()));
            }
        }
        Ok(store)
    }

    /// The ledger as it was last read, without touching the warehouse.
    pub fn last_store(&self) -> Option<Arc<Store>> {
        self.store.lock().clone()
    }

    /// Call only where no reconcile can be running.
    pub fn store(&self, cancel: &Cancel) -> Result<Arc<Store>> {
        if let Some(store) =
            self.last_store().filter(|store| !store.is_in_doubt() && !self.warehouse().may_have_changed())
        {
            return Ok(store);
        }
        let store = Arc::new(Store::new(self.warehouse().read_ledger(cancel)?));
        *self.store.lock() = Some(store.clone());
        Ok(store)
    }

    /// Runs `work` with the warehouse opened at most once, and closed before this returns.
    pub fn holding<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.hold(true)?;
        let result = work();
        let closed = self.hold(false);
        result.and_then(|value| closed.map(|()| value))
    }

    /// The same for work that only reads. Its answer stands though the warehouse cannot be closed, as on a full disk.
    pub fn looking<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.hold(true)?;
        let result = work();
        self.hold(false).unwrap_or_else(|error| tracing::debug!("{error:#}"));
        result
    }

    /// Every error in a project, with those that only the engine or the ledger can find.
    pub fn errors_in(&self, deployment: &Deployment, store: &Store) -> Result<Vec<Diagnostic>> {
        let graph = &deployment.project.graph;
        match deployment.project.cannot_run {
            Some(_) => Ok(graph.errors.clone()),
            None => Ok(admission::checked(graph, &store.ledger(), &*self.warehouse())?.errors.clone()),
        }
    }

    /// Changes the ledger's record of the project, and adds `report` to the history with it.
    pub fn record(
        &self,
        cancel: &Cancel,
        report: Option<(&Report, usize)>,
        change: impl FnOnce(&mut ledger::Project),
    ) -> Result<()> {
        self.holding(|| {
            let store = self.store(cancel)?;
            let mut project = store.ledger().project.clone();
            change(&mut project);
            if project == store.ledger().project {
                return Ok(());
            }
            self.conclude(&store, cancel, vec![Entry::Project(Box::new(project))], report)
        })
    }

    pub(super) fn conclude(
        &self,
        store: &Store,
        cancel: &Cancel,
        entries: Vec<Entry>,
        report: Option<(&Report, usize)>,
    ) -> Result<()> {
        let warehouse = self.warehouse();
        let mut session = warehouse.session(cancel)?;
        if let Some((report, remembered)) = report {
            session.record_run(store.next_number(), &serde_json::to_string(report)?, remembered)?;
        }
        store.commit(&mut *session, entries)?;
        store.compact(&mut *session)
    }
}
