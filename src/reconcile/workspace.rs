//! The warehouse that a service works on, and what it keeps of it between runs.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::deployment::{Deployment, Edition};
use super::rejections::Rejections;
use super::scheduler::{Scheduler, TICK};
use super::store::Store;
use crate::cancel::{Cancel, Stop};
use crate::compile::Target;
use crate::error::Result;
use crate::inputs::{Caches, Files, Freshness};
use crate::warehouse::{Budget, KeepOpen, Warehouse};

pub struct Workspace {
    pub caches: Caches,
    pub scheduler: Arc<Scheduler>,
    /// Stops everything, for good.
    pub shutdown: Cancel,
    /// The options by which a suggested command finds this project and warehouse, each after a space.
    pub flags: String,
    /// The folder of downriver's own files for the warehouse.
    pub(super) state_folder: PathBuf,
    pub(super) budget: Arc<Budget>,
    /// Held while a run is added to the history.
    pub(super) recording: Mutex<()>,
    gate: Mutex<()>,
    /// The target is `None` until the project's settings have been read.
    selected: Mutex<(Option<Target>, Arc<dyn Warehouse>)>,
    store: Mutex<Option<Arc<Store>>>,
    /// Of the last run.
    rejections: Mutex<(Edition, Arc<Rejections>)>,
}

/// The right to change what all runs share: the warehouse, its set-up, and the project's record.
/// A run has it until it is admitted, and builds without it.
pub struct Gate<'w>(#[expect(dead_code, reason = "it is only held")] MutexGuard<'w, ()>);

impl Workspace {
    /// `warehouse` is the one for the default target.
    pub fn new(
        warehouse: Arc<dyn Warehouse>,
        caches: Caches,
        scheduler: Scheduler,
        state_folder: PathBuf,
        flags: String,
    ) -> Self {
        let (shutdown, budget, recording, gate, store, rejections) = Default::default();
        let scheduler = Arc::new(scheduler);
        let selected = Mutex::new((None, warehouse));
        Self { caches, scheduler, shutdown, flags, state_folder, budget, recording, gate, selected, store, rejections }
    }

    /// None until a run has begun to apply `deployment`.
    pub fn rejections(&self, deployment: &Deployment) -> Arc<Rejections> {
        let (edition, rejections) = self.rejections.lock().clone();
        if edition == deployment.edition { rejections } else { Arc::default() }
    }

    pub(super) fn note_rejections(&self, deployment: &Deployment, rejections: Rejections) {
        *self.rejections.lock() = (deployment.edition, Arc::new(rejections));
    }

    pub fn warehouse(&self) -> Arc<dyn Warehouse> {
        self.selected.lock().1.clone()
    }

    pub fn target(&self) -> Option<Target> {
        self.selected.lock().0.clone()
    }

    pub fn keep_open(&self) -> KeepOpen {
        KeepOpen::new(self.warehouse())
    }

    pub fn gate(&self, cancel: &Cancel) -> Result<Gate<'_>, Stop> {
        loop {
            cancel.check()?;
            if let Some(guard) = self.gate.try_lock_for(TICK) {
                return Ok(Gate(guard));
            }
        }
    }

    pub(super) fn try_gate(&self) -> Option<Gate<'_>> {
        self.gate.try_lock().map(Gate)
    }

    /// Turns to another warehouse.
    pub fn select(&self, _: &Gate<'_>, target: Target, open: impl FnOnce(&Target) -> Arc<dyn Warehouse>) -> Result<()> {
        if self.target().unwrap_or_default() != target {
            self.scheduler.clear(Stop::Superseded, &self.shutdown)?;
            self.selected.lock().1 = open(&target);
            *self.store.lock() = None;
        }
        self.selected.lock().0 = Some(target);
        Ok(())
    }

    /// The ledger as it was last read, without touching the warehouse.
    pub fn last_store(&self) -> Option<Arc<Store>> {
        self.store.lock().clone()
    }

    /// The ledger as it is now. If it must be read again, runs that rest on the old one start over.
    pub fn store(&self, _: &Gate<'_>, cancel: &Cancel) -> Result<Arc<Store>> {
        let warehouse = self.warehouse();
        if let Some(store) = self.last_store().filter(|store| !store.is_in_doubt() && !warehouse.may_have_changed()) {
            return Ok(store);
        }
        self.scheduler.clear(Stop::LeaseLost, cancel)?;
        let store = Arc::new(Store::new(warehouse.read_ledger(cancel)?, self.budget.clone()));
        *self.store.lock() = Some(store.clone());
        Ok(store)
    }

    pub(super) fn files<'a>(&'a self, deployment: &'a Deployment, freshness: Freshness) -> Files<'a> {
        let files = Files::new(&deployment.root, &deployment.project, &self.caches, freshness, &self.shutdown);
        files.deployed_at(deployment.final_root.as_ref().unwrap_or(&deployment.root))
    }
}
