//! The warehouse that a service works on, and its ledger between reconciles.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;

use super::{Deployment, Report, Store, admission};
use crate::cancel::Cancel;
use crate::compile::{Existing, Project, Target};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Graph, InitRows, Node};
use crate::inputs::{Caches, Files, Look};
use crate::ledger::{self, Entry};
use crate::sql::TableId;
use crate::sql::references::is_url;
use crate::warehouse::{Warehouse, init_sql_record};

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
        } else {
            self.apply_init_sql(deployment, &store, look, cancel)?;
        }
        Ok(store)
    }

    /// The engine runs `init_sql` with its first session. The tables that it makes are inputs, and
    /// must be seen before any reader is decided.
    fn apply_init_sql(&self, deployment: &Deployment, store: &Store, look: Look, cancel: &Cancel) -> Result<()> {
        let statements = deployment.project.graph.setup.statements();
        let objects = || statements.iter().filter_map(|statement| statement.object.as_ref());
        if objects().next().is_none() && store.object(&init_sql_record().id()).is_none() {
            return Ok(());
        }
        let files = self.files(deployment, look, cancel);
        let mut version = Digest::of(statements.iter().map(|statement| &statement.sql));
        for pattern in statements.iter().flat_map(|statement| &statement.files).filter(|pattern| !is_url(pattern)) {
            version = files.list(pattern)?.iter().fold(version, |version, file| version.and(file.identity()));
        }
        let may_have_moved = !look.is_automatic && objects().any(|object| object.rows == InitRows::Unversioned);
        if may_have_moved || *store.applied_init_sql.lock() != Some(version) {
            store.list_again(&mut *self.warehouse().session(cancel)?)?;
            *store.applied_init_sql.lock() = Some(version);
        }
        Ok(())
    }

    /// `graph` with what its SQL reads through a search path, or through what was made by hand.
    pub(super) fn resolved<'g>(
        &self,
        project: &Project,
        graph: Cow<'g, Graph>,
        store: &Store,
        cancel: &Cancel,
    ) -> Result<Cow<'g, Graph>> {
        let is_outside = |id: &TableId| !graph.defines(id) && store.object(id).is_some();
        let may_use_hand_made = |node: &Arc<Node>| {
            !node.hidden.functions.is_empty()
                || !node.hidden.search_path.is_empty()
                || node.definition.reads().any(is_outside)
        };
        let mut definitions = store.definitions.lock().clone();
        if definitions.is_none()
            && self.warehouse().cloud().is_none()
            && !store.is_empty()
            && graph.nodes.values().any(may_use_hand_made)
        {
            let mut found = self.warehouse().session(cancel)?.definitions()?;
            found.retain(|(id, _)| store.ledger().built(id).is_none() && !id.short().starts_with("_downriver_"));
            definitions = Some(Arc::new(found));
            store.definitions.lock().clone_from(&definitions);
        }
        let definitions = definitions.unwrap_or_default();
        Ok(project.resolve(graph, &Existing { has_table: &|id| store.object(id).is_some(), definitions: &definitions }))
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
        store.drop_old_journals(&mut *session)?;
        store.commit(&mut *session, entries)?;
        store.compact(&mut *session)
    }
}
