//! One run of a service: finds what to apply, has it reconciled, and tells of the result.

use std::sync::Arc;

use chrono::Utc;
use git2::Oid;
use serde::{Deserialize, Serialize};

use super::service::{Role, Service};
use super::{engine, pause, plans, polling};
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Error, Result};
use crate::ledger::Refused;
use crate::reconcile::maintenance::{self, Maintenance};
use crate::reconcile::{self, Deployment, Gate, NodeReport, Report, Request, Store, Ticket, Trigger, history};
use crate::warehouse::KeepOpen;

/// How often a run starts again because another host has written to the warehouse.
const MOST_RESTARTS: u32 = 3;

/// Hears of each node of a run as it ends.
pub type OnNode<'a> = &'a (dyn Fn(&NodeReport) + Sync);

/// A request, with its place in the scheduler.
pub(super) struct Run<'a> {
    pub service: &'a Service,
    pub request: &'a Request,
    pub ticket: &'a Ticket,
    pub on_node: OnNode<'a>,
}

/// What the origin has for a run.
struct Offer {
    /// `None` until a branch has had a good commit.
    deployment: Option<Arc<Deployment>>,
    /// Of a newer commit.
    refusal: Option<Report>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Usual,
    /// The refusal is the news, so a run that finds nothing to do is not told of.
    AfterRefusal,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Maintained {
    pub done: Vec<String>,
    /// The run that brought readers up to date.
    pub report: Option<Report>,
}

/// A user's run of the service's own project.
pub fn on_request(service: &Service, request: &Request, cancel: &Cancel, on_node: OnNode<'_>) -> Result<Report> {
    let ticket = service.workspace.scheduler.enter(request, cancel);
    if request.refresh.is_none() {
        polling::fetch(service)?;
    }
    let request = &match request.confirmed {
        Some(_) => plans::confirm(service, request, cancel)?,
        None => request.clone(),
    };
    let report = Run { service, request, ticket: &ticket, on_node }.of_origin(None);
    // It may have changed what is watched, or left readers behind.
    service.queue.push(Trigger::Rescan);
    report?.context("no commit has been deployed yet")
}

/// A user's run of another project than the one that the service follows.
pub(super) fn of_other(
    service: &Service,
    deployment: &Arc<Deployment>,
    request: &Request,
    cancel: &Cancel,
    on_node: OnNode<'_>,
) -> Result<Report> {
    // The plan of another project has no id.
    if request.confirmed.is_some() {
        return Err(Error::OutdatedPlan(None));
    }
    let workspace = &service.workspace;
    let ticket = service.workspace.scheduler.enter(request, cancel);
    let run = Run { service, request, ticket: &ticket, on_node };
    run.apply(workspace.gate(cancel)?, workspace.keep_open(), deployment, Occasion::Usual)
}

pub(super) fn maintain(
    service: &Service,
    maintenance: &Maintenance,
    force: bool,
    cancel: &Cancel,
    on_node: OnNode<'_>,
) -> Result<Maintained> {
    service.require_warehouse()?;
    let workspace = &service.workspace;
    let request = &Request { force, ..Request::default() };
    let ticket = workspace.scheduler.enter(request, cancel);
    let gate = workspace.gate(cancel)?;
    let open = workspace.keep_open();
    let deployment = service.deployment(&*workspace.store(&gate, cancel)?)?;
    let done = maintenance::perform(workspace, &gate, &ticket, &deployment, maintenance, force)?;
    let has_changed_rows = match maintenance {
        Maintenance::Restore { .. } => true,
        Maintenance::Prune(prune) => prune.missing && !prune.dry_run && !done.is_empty(),
    };
    if !has_changed_rows {
        return open.close().map(|()| Maintained { done, report: None });
    }
    let report = Run { service, request, ticket: &ticket, on_node }.apply(gate, open, &deployment, Occasion::Usual)?;
    Ok(Maintained { done, report: Some(report) })
}

/// Tells of a run that could not be made at all.
pub(super) fn announce_failure(service: &Service, report: &Report) {
    announce(service, report, false, false);
}

/// `is_complete` is whether the report covers every node.
fn announce(service: &Service, report: &Report, is_news: bool, is_complete: bool) {
    let is_news = service.health().note(report, is_news, is_complete);
    if let (Some(listener), true) = (&service.listener, is_news) {
        listener.run_ended(report);
    }
}

impl Run<'_> {
    /// `None` if the service is paused, or has no commit yet. `opened_early` is handed over to the run.
    pub fn of_origin(&self, mut opened_early: Option<KeepOpen>) -> Result<Option<Report>> {
        let mut restarts = 0;
        let mut has_fetched_again = false;
        let needs_fetch = || self.service.origin.lock().git.as_ref().is_some_and(|git| git.needs_fetch());
        loop {
            match self.attempt(opened_early.take()) {
                Err(error) if error.stop() == Some(Stop::LeaseLost) && restarts < MOST_RESTARTS => restarts += 1,
                Err(_) if !has_fetched_again && needs_fetch() => {
                    polling::fetch(self.service)?;
                    has_fetched_again = true;
                }
                result => return result,
            }
        }
    }

    fn attempt(&self, opened_early: Option<KeepOpen>) -> Result<Option<Report>> {
        let service = self.service;
        let request = self.request;
        let cancel = &self.ticket.cancel;
        let workspace = &service.workspace;
        let is_held_back = || !request.trigger.is_by_user() && pause::is_paused(service);
        let gate = workspace.gate(cancel)?;

        let mut origin = service.origin.lock();
        // A refresh works on the commit that is deployed, though a newer one waits.
        let tip = if request.refresh.is_some() || is_held_back() { None } else { origin.new_tip() };
        if service.role == Role::Daemon && request.trigger >= Trigger::Reload {
            origin.knows_production = false;
        }
        drop(origin);
        engine::follow_settings(service, &gate, tip)?;

        let open = workspace.keep_open();
        drop(opened_early);
        let store = workspace.store(&gate, cancel)?;
        if is_held_back() {
            pause::remind(service);
            return open.close().map(|()| None);
        }
        let Offer { deployment, refusal } = self.offer(&gate, &store, tip)?;
        let occasion = if refusal.is_some() { Occasion::AfterRefusal } else { Occasion::Usual };
        let report = match deployment {
            Some(deployment) => Some(self.apply(gate, open, &deployment, occasion)?),
            None => open.close().map(|()| None)?,
        };
        Ok(refusal.or(report))
    }

    fn offer(&self, gate: &Gate<'_>, store: &Store, tip: Option<Oid>) -> Result<Offer> {
        let service = self.service;
        let request = self.request;
        let workspace = &self.service.workspace;
        if let Some(shown) = &request.shown {
            let upcoming = service.origin.lock().upcoming(tip, &store.ledger())?;
            if upcoming.deployment.revision() != shown.revision {
                return Err(Error::OutdatedPlan(None));
            }
            if tip.is_none() {
                return Ok(Offer { deployment: Some(upcoming.deployment), refusal: None });
            }
        }
        let judge =
            |deployment: &Deployment| reconcile::errors_in(deployment, &store.ledger(), &*workspace.warehouse());
        let judged = tip.map(|tip| service.origin.lock().advance(tip, &store.ledger(), judge)).transpose()?;
        let (deployment, refused) = match judged {
            Some(Ok(deployment)) => (Some(deployment), None),
            Some(Err(refused)) => {
                let serving = service.origin.lock().deployed(&store.ledger());
                (serving.inspect_err(|error| tracing::error!("{error}")).unwrap_or_default(), Some(refused))
            }
            None => {
                let deployment = service.origin.lock().deployed(&store.ledger())?;
                (deployment, self.standing_refusal(store))
            }
        };
        let refusal = refused.map(|refused| self.refuse(gate, refused, deployment.as_deref())).transpose()?;
        if store.ledger().project.refused.is_some() && self.is_at_deployed_commit(store) {
            history::update_project(workspace, gate, None, |project| project.refused = None)?;
        }
        Ok(Offer { deployment, refusal })
    }

    /// Whether the branch has come back to it, as after a bad commit was taken off.
    fn is_at_deployed_commit(&self, store: &Store) -> bool {
        let tip = self.service.origin.lock().git.as_ref().and_then(|git| git.tip()).map(|tip| tip.to_string());
        tip.is_some() && tip == store.ledger().project.deployed.as_ref().map(|commit| commit.id.clone())
    }

    /// A user who asks for a run is told again that the newest commit is not applied.
    fn standing_refusal(&self, store: &Store) -> Option<Refused> {
        if self.request.trigger != Trigger::Run || self.is_at_deployed_commit(store) {
            return None;
        }
        let is_branch = self.service.origin.lock().git.is_some();
        if is_branch { store.ledger().project.refused.clone() } else { None }
    }

    fn refuse(&self, gate: &Gate<'_>, refused: Refused, serving: Option<&Deployment>) -> Result<Report> {
        let report = Report {
            revision: refused.commit.id.clone(),
            commit: Some(refused.commit.clone()),
            errors: refused.errors.clone(),
            is_refused: true,
            started_at: Utc::now(),
            trigger: self.request.trigger,
            ..Report::default()
        };
        let remembered = serving.map(|serving| serving.project.settings.clone()).unwrap_or_default().runs_remembered();
        history::update_project(&self.service.workspace, gate, Some((&report, remembered)), |project| {
            project.refused = Some(refused)
        })?;
        announce(self.service, &report, true, false);
        Ok(report)
    }

    fn apply(
        &self,
        gate: Gate<'_>,
        open: KeepOpen,
        deployment: &Arc<Deployment>,
        occasion: Occasion,
    ) -> Result<Report> {
        let service = self.service;
        let request = self.request;
        let is_whole =
            request.refresh.is_none() && (request.selection.is_everything() || !request.trigger.is_by_user());
        let is_edited = is_whole && service.health().begin(deployment);
        let on_node = |node: &NodeReport| {
            service.health().note_node(node);
            if let Some(listener) = &service.listener {
                listener.node_ended(node);
            }
            (self.on_node)(node);
        };
        let report = reconcile::reconcile(&service.workspace, gate, self.ticket, deployment, request, &on_node)?;
        // Whoever hears of a run can then read its results.
        open.close()?;
        let is_expected = match request.trigger {
            Trigger::Rescan | Trigger::Save | Trigger::Commit => is_edited,
            // A schedule may fire many times while its own node is still being built.
            Trigger::Schedule => is_edited || report.still_building.is_empty(),
            Trigger::Reload | Trigger::Start | Trigger::Run | Trigger::Refresh => true,
        };
        let is_complete =
            is_whole && report.still_building.is_empty() && report.nodes.iter().all(|node| node.stop.is_none());
        announce(service, &report, report.did_something() || is_expected && occasion == Occasion::Usual, is_complete);
        Ok(report)
    }
}
