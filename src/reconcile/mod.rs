//! One pass: observe, plan, apply, report. Every command and trigger that writes comes through here.

mod admission;
mod adoption;
mod checks;
mod derived;
mod failure;
mod incremental;
mod job;
mod kept;
mod observe;
pub mod operate;
mod operation;
mod partitions;
mod pass;
pub mod preview;
mod publish;
mod rebuild;
mod report;
mod request;
mod rest;
mod slices;
mod sources;
mod store;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use chrono::Utc;
use parking_lot::Mutex;

pub use report::*;
pub use request::{Refresh, Request};
pub use store::Store;

use crate::cancel::{Cancel, Stop};
use crate::compile::{Compiler, Options, Project, Target};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::inputs::{Caches, Files, Look};
use crate::ledger::{self, Branch, Entry, Ledger};
use crate::snapshot::{Commit, Snapshot};
use crate::sql::TableId;
use crate::warehouse::Warehouse;

const MOST_RESTARTS: usize = 3;

/// A compiled project, and where it came from.
#[derive(Clone, Default)]
pub struct Deployment {
    pub project: Project,
    pub options: Options,
    pub root: PathBuf,
    pub commit: Option<Commit>,
    pub branch: Option<Branch>,
}

impl Deployment {
    pub fn compile(compiler: &mut Compiler, snapshot: &Snapshot, options: &Options, ledger: Option<&Ledger>) -> Self {
        Self {
            project: compiler.compile(snapshot, options, options.now.unwrap_or_else(Utc::now), ledger),
            options: options.clone(),
            root: snapshot.root.clone(),
            commit: snapshot.commit.clone(),
            branch: None,
        }
    }

    pub fn revision(&self) -> String {
        let logic = || Digest::of(self.project.graph.nodes.values().map(|node| node.definition.logic)).to_string();
        self.commit.as_ref().map_or_else(logic, |commit| commit.id.clone())
    }

    /// The engine reads relative paths from the working directory, which is the whole process's.
    pub fn enter(&self) -> Result<()> {
        std::env::set_current_dir(&self.root).with_context(|| format!("cannot enter {}", self.root.display()))
    }
}

/// How others follow and steer a reconcile that is under way.
#[derive(Default)]
pub struct Control {
    pub shutdown: Cancel,
    /// Nodes that a newer edit has made pointless to build.
    pub superseded: Mutex<BTreeSet<TableId>>,
    pub progress: Mutex<Progress>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    pub total: usize,
    pub decided: usize,
    /// Each running node, with what it is doing.
    pub running: BTreeMap<TableId, String>,
    pub finished: Vec<NodeReport>,
}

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

    fn files<'a>(&'a self, deployment: &'a Deployment, look: Look, cancel: &Cancel) -> Files<'a> {
        Files::new(&deployment.root, &deployment.project, &self.caches, look, cancel)
    }

    /// Readies the warehouse for a project, and gives its ledger with the tables that are there now.
    fn prepare(&self, deployment: &Deployment, look: Look, cancel: &Cancel) -> Result<Arc<Store>> {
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

    fn conclude(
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

    pub fn reconcile(&self, deployment: &Deployment, request: &Request, control: &Control) -> Result<Report> {
        let started = Instant::now();
        let mut report = self.holding(|| {
            // Another host may write between our reading of the ledger and our first write.
            let is_overtaken = |result: &Result<Report>| {
                result.as_ref().is_err_and(|error| error.downcast_ref() == Some(&Stop::Overtaken))
            };
            let mut attempts =
                std::iter::repeat_with(|| self.apply(deployment, request, control, started)).take(MOST_RESTARTS);
            attempts.find(|result| !is_overtaken(result)).unwrap_or(Err(Stop::Overtaken.into()))
        })?;
        report.elapsed_ms = started.elapsed().as_millis() as u64;
        if let Err(error) = self.caches.doubts.end_build().and_then(|()| self.caches.digests.save()) {
            tracing::debug!("the file digests were not saved: {error:#}");
        }
        Ok(report)
    }

    fn apply(&self, deployment: &Deployment, request: &Request, control: &Control, started: Instant) -> Result<Report> {
        let project = &deployment.project;
        let mut report = Report {
            revision: deployment.revision(),
            trigger: request.trigger,
            started_at: Utc::now(),
            commit: deployment.commit.clone(),
            errors: project.graph.errors.clone(),
            warnings: project.graph.warnings.clone(),
            ..Report::default()
        };
        if project.graph.is_unusable {
            return Ok(report);
        }
        let (is_dev, cancel) = (deployment.options.is_dev(), &control.shutdown);
        let (warehouse, look) = (self.warehouse(), request.trigger.look(is_dev));
        let store = self.prepare(deployment, look, cancel)?;
        store.unmask(&project.graph);
        let owner = admission::claim(deployment, &store.ledger(), request.force)?;
        let graph = admission::checked(&project.graph, &store.ledger(), &*self.warehouse())?;
        let asks = request::Asks::new(request, &graph, &store.ledger())?;
        let is_new_commit = owner.deployed != store.ledger().project.deployed;
        if let Some(cloud) = warehouse.cloud() {
            let left = project.settings.bigquery.daily_budget.0.saturating_sub(store.ledger().spent(report.started_at));
            cloud.allow(look.is_automatic.then_some(left));
            report.nodes = if request.adopt || is_dev { Vec::new() } else { adoption::questions(&graph, &store) };
            if !report.nodes.is_empty() {
                return Ok(report);
            }
        }
        // The owner is recorded first, so that a crash cannot leave tables of a commit that the ledger does
        // not name. A folder that has only moved, as each CI job's does, is not worth a write of its own.
        let known = store.ledger().project.clone();
        let has_only_moved = owner.folder.is_some()
            && known.folder.is_some()
            && known == ledger::Project { folder: known.folder.clone(), ..owner.clone() };
        if owner != known && !has_only_moved {
            store.commit(&mut *warehouse.session(cancel)?, vec![Entry::Project(Box::new(owner.clone()))])?;
        }
        // A table that the project now declares is someone else's from here on.
        let released: Vec<&TableId> =
            graph.declared.iter().filter(|id| !graph.defines(id) && store.ledger().built(id).is_some()).collect();
        if !released.is_empty() {
            let mut session = warehouse.session(cancel)?;
            store.commit(&mut *session, released.into_iter().map(|id| Entry::Built(id.clone(), None)).collect())?;
            store.list_again(&mut *session)?;
        }
        let files = self.files(deployment, look, cancel);
        let pass = pass::Pass {
            project,
            graph: &graph,
            asks: &asks,
            store: &store,
            warehouse: &*warehouse,
            files: &files,
            control,
            now: report.started_at,
            started,
            is_dev,
        };
        let news = pass.observer().check_sources(&graph, &asks, &store.ledger())?;
        if !news.is_empty() {
            store.commit(&mut *warehouse.session(cancel)?, news)?;
        }
        let mut entries = pass.run(&mut report)?;
        if report.nodes.iter().any(|node| node.reason == Stop::Overtaken.to_string()) {
            return Err(Stop::Overtaken.into());
        }
        entries.extend(
            (owner != known && has_only_moved && report.did_something()).then(|| Entry::Project(Box::new(owner))),
        );
        report.stale_sources = pass.observer().stale_sources(&graph, &project.settings);
        report.bytes_billed = warehouse.cloud().map(|cloud| cloud.billed(None));
        report.errors.clone_from(&graph.errors);
        report.ok = report.errors.is_empty() && report.error.is_none() && report.nodes.iter().all(NodeReport::is_ok);
        report.elapsed_ms = started.elapsed().as_millis() as u64;
        let is_history = report.did_something() || is_new_commit;
        if (is_history || !entries.is_empty()) && !store.is_in_doubt() {
            // A shutdown must not keep a finished run out of the history.
            let remembered = project.settings.runs_remembered();
            let cancel = if is_history { Cancel::default() } else { control.shutdown.clone() };
            if let Err(error) = self.conclude(&store, &cancel, entries, is_history.then_some((&report, remembered))) {
                if error.downcast_ref() == Some(&Stop::Overtaken) {
                    return Err(error);
                }
                (report.ok, report.error) =
                    (false, Some(crate::secrets::redact(&format!("the run could not be recorded: {error:#}"))));
            }
        }
        Ok(report)
    }
}
