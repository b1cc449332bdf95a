//! One project on one warehouse. A daemon keeps one for good, and a single command makes its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;

use super::Home;
use super::health::Health;
use super::origin::{NeedsFetch, Origin};
use super::queue::Queue;
use crate::compile::{Options, Target};
use crate::diagnostic::catch_panic;
use crate::graph::Node;
use crate::inputs::Caches;
use crate::ledger::Refused;
use crate::reconcile::{Control, Deployment, Report, Request, Store, Trigger, Workspace};
use crate::source::remote::Remote;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Reader,
    /// One command that writes.
    Writer,
    Daemon,
}

pub type Listener = Box<dyn Fn(&Report) + Send + Sync>;

pub struct Service {
    pub role: Role,
    pub home: Home,
    pub workspace: Workspace,
    pub origin: Mutex<Origin>,
    pub control: Control,
    pub queue: Queue,
    pub health: Mutex<Health>,
    /// Told of each reconcile that is worth telling of, once its results can be read.
    pub listeners: Vec<Listener>,
    /// Held by whatever is writing, so that runs never overlap.
    pub turn: Mutex<()>,
    running: Mutex<Option<Arc<Deployment>>>,
    /// Takes effect at once, while the ledger's flag waits for the running reconcile.
    is_pausing: AtomicBool,
}

impl Service {
    pub fn new(role: Role, home: Home, project: &std::path::Path, options: Options, remote: Option<Remote>) -> Self {
        let warehouse = super::engine::open(&Target::default(), role, &home, project);
        Self {
            role,
            workspace: Workspace::new(warehouse, Caches::open(&home.state, &home.database)),
            origin: Mutex::new(Origin::new(project, options, remote, &home)),
            home,
            control: Control::default(),
            queue: Queue::default(),
            health: Mutex::default(),
            listeners: Vec::new(),
            turn: Mutex::default(),
            running: Mutex::default(),
            is_pausing: AtomicBool::new(false),
        }
    }

    /// Takes another origin than the one that it was made with.
    pub fn follow(&self, project: &std::path::Path, options: Options, remote: Option<Remote>) {
        *self.origin.lock() = Origin::new(project, options, remote, &self.home);
    }

    /// The ledger, for a look. A writer answers from memory, so it can while it builds or waits.
    pub fn store(&self) -> Result<Arc<Store>> {
        match self.role {
            Role::Reader if self.has_warehouse() => self.workspace.store(&self.control.shutdown),
            _ => Ok(self.workspace.last_store().unwrap_or_default()),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.is_pausing.load(Ordering::SeqCst)
            || self.workspace.last_store().is_some_and(|store| store.ledger().project.paused)
    }

    pub fn is_reconciling(&self) -> bool {
        self.running.lock().is_some()
    }

    pub fn set_paused(&self, paused: bool) -> Result<()> {
        self.is_pausing.store(paused, Ordering::SeqCst);
        let _turn = self.turn.lock();
        self.workspace.record(&self.control.shutdown, None, |project| project.paused = paused)?;
        self.queue.push(Trigger::Rescan);
        Ok(())
    }

    /// Asks the remote where the branch stands. Returns whether it has moved.
    pub fn fetch(&self) -> Result<bool> {
        let Some(remote) = self.origin.lock().git.as_ref().map(|git| git.remote.clone()) else { return Ok(false) };
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _fetching = ONE_AT_A_TIME.lock();
        let tip = remote.fetch();
        self.health.lock().remote_error = tip.as_ref().err().map(|error| crate::secrets::redact(&format!("{error:#}")));
        let tip = Some(tip?);
        Ok(self.origin.lock().git.as_mut().is_some_and(|git| std::mem::replace(&mut git.tip, tip) != tip))
    }

    /// Cancels the nodes of the running reconcile that an edit has outdated, and their readers.
    pub fn supersede(&self) {
        let Some(running) = self.running.lock().clone() else { return };
        let store = self.workspace.last_store().unwrap_or_default();
        let Ok(Some(newest)) = catch_panic(|| Ok(self.origin.lock().peek(&store.ledger()))) else { return };
        let (old, new) = (&running.project.graph, &newest.project.graph);
        let other_sql = |node: &Node| {
            let (tests, listing) = (node.tests.iter().map(|test| test.logic), node.partitioning.as_ref());
            let increment = node.accumulates().then_some(node.definition.details);
            (Vec::from_iter(tests), listing.map(|listing| listing.logic), increment, node.policy.timeout)
        };
        // A file that does not compile replaces nothing, so what is running is still the best there is.
        let is_edited = |node: &&Arc<Node>| match new.nodes.get(&node.id) {
            Some(edited) if edited.definition.logic != node.definition.logic => true,
            // What never ends may be a test, a partition list or the SQL of an incremental run.
            Some(edited) => !Arc::ptr_eq(edited, node) && other_sql(edited) != other_sql(node),
            None => !new.is_unusable && !new.defines(&node.id),
        };
        let outdated = old.with_descendants(old.nodes.values().filter(is_edited).map(|node| node.id.clone()).collect());
        if self.running.lock().as_ref().is_some_and(|still| Arc::ptr_eq(still, &running)) {
            self.control.superseded.lock().extend(outdated);
        }
    }

    /// Compiles an edit while the warehouse is being opened for it. An error comes again with the reconcile.
    pub fn compile_early(&self) {
        if let Some(store) = self.workspace.last_store().filter(|_| !self.is_reconciling() && !self.is_in_bigquery()) {
            let _ = catch_panic(|| self.deployment(&store));
        }
    }

    /// The project as it should be applied now, with no commit judged.
    pub fn deployment(&self, store: &Store) -> Result<Arc<Deployment>> {
        let mut origin = self.origin.lock();
        if let Some(current) = origin.git.is_some().then(|| origin.as_of_now(&store.ledger())).flatten() {
            return Ok(current);
        }
        let offer = origin.look(&store.ledger(), &|deployment| self.workspace.errors_in(deployment, store))?;
        self.health.lock().has_unapplied_edit |= offer.is_new;
        offer.deployment.context("no commit has been deployed yet")
    }

    /// Reconciles the origin. The caller holds the turn. `None` if there was nothing to apply.
    pub fn reconcile(&self, request: &Request) -> Result<Option<Report>> {
        self.workspace.hold(true)?;
        self.release_and_announce(self.reconcile_holding(request), request)
    }

    /// The first half of [`Self::reconcile`], for a caller that already holds the warehouse.
    pub(super) fn reconcile_holding(&self, request: &Request) -> Result<Vec<(Report, bool)>> {
        self.reconcile_origin(request).or_else(|error| match error.is::<NeedsFetch>() {
            true => self.fetch().and_then(|_| self.reconcile_origin(request)),
            false => Err(error),
        })
    }

    /// Closes the warehouse first, so that whoever hears of a reconcile can read its results.
    pub(super) fn release_and_announce(
        &self,
        reports: Result<Vec<(Report, bool)>>,
        request: &Request,
    ) -> Result<Option<Report>> {
        let closed = self.workspace.hold(false);
        let mut reports = reports.and_then(|reports| closed.map(|()| reports))?;
        for (report, is_news) in &reports {
            self.announce(report, *is_news, request.refresh.is_none());
        }
        Ok(reports.pop().map(|(report, _)| report))
    }

    /// Each report, with whether it is worth telling of.
    fn reconcile_origin(&self, request: &Request) -> Result<Vec<(Report, bool)>> {
        self.locate(request.trigger >= Trigger::Reload && self.role == Role::Daemon)?;
        let store = self.workspace.store(&self.control.shutdown)?;
        let is_asked = request.trigger.is_by_user();
        if self.is_paused() && !is_asked {
            return Ok(Vec::new());
        }
        let known = store.ledger().project.clone();
        let offer = match request.refresh {
            Some(_) => super::origin::Offer { deployment: Some(self.deployment(&store)?), ..Default::default() },
            None => {
                self.origin.lock().look(&store.ledger(), &|deployment| self.workspace.errors_in(deployment, &store))?
            }
        };
        let is_edited =
            offer.is_new | (request.refresh.is_none() && std::mem::take(&mut self.health.lock().has_unapplied_edit));
        let mut reports = Vec::new();
        if let Some(deployment) = &offer.deployment {
            let report = self.apply(deployment, request)?;
            let is_expected = is_edited || request.trigger > Trigger::Commit || request.trigger == Trigger::Schedule;
            let is_news = report.did_something() || (is_expected && offer.refused.is_none());
            reports.push((report, is_news));
        }
        let is_at_tip = self.origin.lock().git.as_ref().and_then(|git| git.tip).map(|tip| tip.to_string())
            == known.deployed.as_ref().map(|commit| commit.id.clone());
        let standing = known.refused.clone().filter(|_| request.trigger == Trigger::Run && !offer.is_new && !is_at_tip);
        if let Some(refused) = offer.refused.or(standing) {
            reports.push((self.refuse(refused, request.trigger, offer.deployment.as_deref())?, true));
        } else if is_at_tip && known.refused.is_some() {
            self.workspace.record(&self.control.shutdown, None, |project| project.refused = None)?;
        }
        Ok(reports)
    }

    pub fn apply(&self, deployment: &Arc<Deployment>, request: &Request) -> Result<Report> {
        self.control.superseded.lock().clear();
        *self.control.progress.lock() = Default::default();
        *self.running.lock() = Some(deployment.clone());
        let report = self.workspace.reconcile(deployment, request, &self.control);
        *self.running.lock() = None;
        report
    }

    fn refuse(&self, refused: Refused, trigger: Trigger, serving: Option<&Deployment>) -> Result<Report> {
        let report = Report {
            revision: refused.commit.id.clone(),
            commit: Some(refused.commit.clone()),
            errors: refused.errors.clone(),
            is_refused: true,
            started_at: Utc::now(),
            trigger,
            ..Report::default()
        };
        let remembered =
            serving.map(|deployment| deployment.project.settings.clone()).unwrap_or_default().runs_remembered();
        self.workspace
            .record(&self.control.shutdown, Some((&report, remembered)), |project| project.refused = Some(refused))?;
        Ok(report)
    }

    /// `is_complete` is whether the report covers every node.
    pub fn announce(&self, report: &Report, is_news: bool, is_complete: bool) {
        let is_news = self.health.lock().note(report, is_news, is_complete);
        self.listeners.iter().filter(|_| is_news).for_each(|listener| listener(report));
    }

    /// When a schedule or a retry next needs a reconcile. Times up to `since` have had theirs.
    pub fn next_due(&self, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let (deployment, store) = (self.origin.lock().current()?, self.workspace.last_store()?);
        let times = deployment.project.graph.nodes.values().flat_map(|node| {
            let status = &store.node(&node.id).status;
            let retry = status.failure.as_ref().and_then(|failure| failure.retry_at).filter(|time| *time > since);
            super::status::next_run(node, status, since).into_iter().chain(retry).collect::<Vec<_>>()
        });
        times.min()
    }
}
