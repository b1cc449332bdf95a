//! A service's plans, and the check that a confirmed one is still what a run would do.

use super::service::{Role, Service};
use super::{polling, reading};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::reconcile::preview::{self, Plan, Question};
use crate::reconcile::{Deployment, Request, Store};

/// What the service would do on this request. With a commit waiting, a run would deploy that.
pub fn of_request(service: &Service, request: &Request, cancel: &Cancel) -> Result<Plan> {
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
    if service.role == Role::Reader {
        reading::set_up(service, &upcoming.deployment)?;
    }
    plan(service, &store, &upcoming.deployment, request, cancel)
}

pub(super) fn confirm(
    service: &Service,
    store: &Store,
    deployment: &Deployment,
    request: &Request,
    cancel: &Cancel,
) -> Result<()> {
    if service.role != Role::Daemon {
        reading::set_up(service, deployment)?;
    }
    let id = plan(service, store, deployment, request, cancel)?.id;
    if request.confirmed == Some(id) { Ok(()) } else { Err(Error::OutdatedPlan) }
}

fn plan(service: &Service, store: &Store, deployment: &Deployment, request: &Request, cancel: &Cancel) -> Result<Plan> {
    // To take a warehouse over changes nothing about what is built in it.
    let request = &Request { force: false, ..request.clone() };
    preview::plan(&service.workspace, store, &Question { deployment, request, from: None }, cancel)
}
