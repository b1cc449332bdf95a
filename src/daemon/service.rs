//! One project on one warehouse. A daemon keeps one for good, and a single command makes its own.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::health::Health;
use super::home::Home;
use super::origin::Origin;
use super::queue::Queue;
use crate::cancel::Stop;
use crate::compile::{Options, Target};
use crate::error::{Context, Result, refuse};
use crate::inputs::Caches;
use crate::reconcile::{Deployment, NodeReport, Report, Scheduler, Slots, Store, Workspace};
use crate::source::remote::Remote;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Reader,
    /// One command that writes.
    Writer,
    Daemon,
}

/// Where a service finds its project and its warehouse.
#[derive(Clone)]
pub struct Setting {
    pub folder: PathBuf,
    pub remote: Option<Remote>,
    pub options: Options,
    pub home: Home,
    /// See [`Workspace::flags`].
    pub flags: String,
}

/// Hears of all that a daemon does.
pub trait Listener: Send + Sync {
    fn node_ended(&self, node: &NodeReport);
    /// For each run that is worth telling of, once its results can be read.
    fn run_ended(&self, report: &Report);
}

/// Locks are taken in this order: the workspace's gate, the origin, the ledger, the health.
pub struct Service {
    pub(super) role: Role,
    pub(super) home: Home,
    pub(super) workspace: Workspace,
    pub(super) origin: Mutex<Origin>,
    pub(super) queue: Arc<Queue>,
    pub(super) listener: Option<Box<dyn Listener>>,
    /// Held while the remote is asked.
    pub(super) fetching: Mutex<()>,
    health: Mutex<Health>,
}

impl Service {
    pub fn new(role: Role, setting: &Setting, listener: Option<Box<dyn Listener>>) -> Self {
        let home = &setting.home;
        let queue = Arc::<Queue>::default();
        let warehouse = super::engine::open(&Target::default(), role, home, &setting.folder);
        let slots = if role == Role::Daemon { Slots::Elastic } else { Slots::Fixed };
        let follow_ups = queue.clone();
        let scheduler = Scheduler::new(slots, move |trigger| follow_ups.push(trigger));
        let caches = Caches::open(&home.state, &home.database);
        Self {
            role,
            home: home.clone(),
            workspace: Workspace::new(warehouse, caches, scheduler, home.state.clone(), setting.flags.clone()),
            origin: Mutex::new(Origin::new(setting)),
            queue,
            listener,
            fetching: Mutex::default(),
            health: Mutex::default(),
        }
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    /// Takes another origin than the one that it was made with.
    pub fn follow(&self, setting: &Setting) {
        *self.origin.lock() = Origin::new(setting);
    }

    /// Makes a daemon ask its remote now.
    pub fn request_fetch(&self) {
        self.queue.request_fetch();
    }

    /// An interrupt can be lost, so call this until the work has ended.
    pub(super) fn shut_down(&self) {
        self.workspace.shutdown.stop(Stop::Shutdown);
        self.workspace.scheduler.stop_all(Stop::Shutdown);
        self.queue.wake();
    }

    /// The ledger. A writer answers from memory, so it can while it builds or waits.
    pub fn store(&self) -> Result<Arc<Store>> {
        let workspace = &self.workspace;
        if self.role == Role::Reader && self.has_warehouse() {
            return workspace.store(&workspace.gate(&workspace.shutdown)?, &workspace.shutdown);
        }
        Ok(workspace.last_store().unwrap_or_default())
    }

    /// The folder as it is now, or the commit that is deployed. It never moves on to a newer commit.
    pub fn deployment(&self, store: &Store) -> Result<Arc<Deployment>> {
        self.origin.lock().deployed(&store.ledger())?.context("no commit has been deployed yet")
    }

    /// The same as it was last compiled.
    pub fn last_deployment(&self) -> Option<Arc<Deployment>> {
        self.origin.lock().current()
    }

    pub fn has_warehouse(&self) -> bool {
        self.workspace.warehouse().capabilities().is_shared || self.home.database.exists()
    }

    pub(super) fn require_warehouse(&self) -> Result<()> {
        let database = &self.home.database;
        if self.has_warehouse() {
            return Ok(());
        }
        let hint = if database.with_file_name("dev.duckdb").exists() {
            "add `--env dev` for the one that `downriver dev` builds"
        } else {
            "`downriver run` builds it"
        };
        refuse!("there is no warehouse at {}\n  hint: {hint}", database.display());
    }

    /// Where the warehouse is, for people.
    pub fn place(&self) -> String {
        match self.workspace.target() {
            Some(Target::BigQuery(connection)) => {
                format!("BigQuery, with its ledger in {}.{}", connection.ledger.project, connection.ledger.name)
            }
            _ => self.home.database.display().to_string(),
        }
    }
}
