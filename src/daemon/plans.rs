//! A service's plans, and the check that a confirmed one is still what a run would do.

use std::sync::Arc;

use super::service::{Role, Service};
use super::{polling, reading};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::reconcile::preview::{self, Plan, Question, Tables};
use crate::reconcile::{Request, Shown};

/// What the service would do on this request. With a commit waiting, a run would deploy that.
pub fn of_request(service: &Service, request: &Request, cancel: &Cancel) -> Result<Plan> {
    plan(service, request, cancel).map(|(plan, _)| plan)
}

/// The request with the plan that it confirms, which then bounds its run.
pub(super) fn confirm(service: &Service, request: &Request, cancel: &Cancel) -> Result<Request> {
    let workspace = &service.workspace;
    let _open = workspace.keep_open();
    workspace.store(&workspace.gate(cancel)?, cancel)?;
    // It may run a slow query, so other runs must not have to wait for it.
    let (plan, revision) = plan(service, request, cancel)?;
    if request.confirmed != Some(plan.id) {
        return Err(Error::OutdatedPlan(None));
    }
    let nodes = plan.nodes.into_iter().map(|node| (node.id.clone(), node)).collect();
    Ok(Request { shown: Some(Arc::new(Shown { revision, nodes })), ..request.clone() })
}

/// Gives the revision that was planned, too.
fn plan(service: &Service, request: &Request, cancel: &Cancel) -> Result<(Plan, String)> {
    let is_refresh = request.refresh.is_some();
    // Without the remote, the last tip that was fetched is the best that is known.
    if !is_refresh && let Err(error) = polling::fetch(service) {
        tracing::debug!("{error}");
    }
    let _open = reading::open(service)?;
    let store = service.store()?;
    let mut origin = service.origin.lock();
    let tip = if is_refresh { None } else { origin.new_tip() };
    let upcoming = origin.upcoming(tip, &store.ledger())?;
    drop(origin);
    let deployment = &upcoming.deployment;
    if service.role != Role::Daemon {
        reading::set_up(service, deployment)?;
    }
    // To take a warehouse over changes nothing about what is built in it.
    let request = &Request { force: false, ..request.clone() };
    let question = Question { deployment, request, from: None, tables: Tables::Readable };
    Ok((preview::plan(&service.workspace, &store, &question, cancel)?, deployment.revision()))
}
