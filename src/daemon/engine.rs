//! Points a service at the warehouse that its project is for. An engine is chosen here, and nowhere else.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use git2::Oid;

use super::home::Home;
use super::service::{Role, Service};
use crate::compile::{Connection, Target};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::reconcile::Gate;
use crate::warehouse::bigquery::{BigQuery, Identity};
use crate::warehouse::duckdb::DuckDb;
use crate::warehouse::{Access, Warehouse};

/// How long a single command waits for another program to let go of DuckDB's file.
const PATIENCE: Duration = Duration::from_secs(15);

pub fn open(target: &Target, role: Role, home: &Home, folder: &Path) -> Arc<dyn Warehouse> {
    let access = if role == Role::Reader { Access::Read } else { Access::Write };
    let is_patient = role == Role::Daemon;
    match target {
        Target::DuckDb => Arc::new(DuckDb::new(&home.database, access, (!is_patient).then_some(PATIENCE))),
        Target::BigQuery(connection) => {
            let identity =
                Identity { access, is_patient, folder: folder.to_owned(), token_file: home.state.join("installation") };
            Arc::new(BigQuery::new(Connection::clone(connection), identity))
        }
    }
}

/// A branch's settings are in its commits, and commands without `--git` need them too.
fn target_file(home: &Home) -> PathBuf {
    home.state.join("target.json")
}

fn remembered_target(home: &Home) -> Option<Target> {
    serde_json::from_slice(&std::fs::read(target_file(home)).ok()?).ok()
}

fn select(service: &Service, gate: &Gate<'_>, target: Target) -> Result<()> {
    let folder = service.origin.lock().folder.path.clone();
    service.workspace.select(gate, target, |target| open(target, service.role, &service.home, &folder))
}

/// Finds the warehouse for a command that works on whatever is deployed there.
pub fn locate_deployed(service: &Service) -> Result<()> {
    let gate = service.workspace.gate(&service.workspace.shutdown)?;
    match remembered_target(&service.home) {
        Some(target) => select(service, &gate, target),
        None => follow_settings(service, &gate, None),
    }
}

/// Finds the warehouse that the project's folder names.
pub fn locate(service: &Service) -> Result<()> {
    follow_settings(service, &service.workspace.gate(&service.workspace.shutdown)?, None)
}

/// Follows the settings of the folder or of `tip`. Those that cannot be read change nothing.
pub(super) fn follow_settings(service: &Service, gate: &Gate<'_>, tip: Option<Oid>) -> Result<()> {
    let known = service.workspace.target();
    let wanted = service.origin.lock().target(tip, known.as_ref());
    if let Some(wanted) = &wanted
        && service.role != Role::Reader
        && known.as_ref() != Some(wanted)
    {
        if tip.is_some() {
            std::fs::write(target_file(&service.home), serde_json::to_vec(wanted)?)?;
        } else {
            let _ = std::fs::remove_file(target_file(&service.home));
        }
    }
    let Some(target) = wanted.or(known.clone()).or_else(|| remembered_target(&service.home)) else { return Ok(()) };
    select(service, gate, target.clone())?;
    if known != Some(target) {
        service.origin.lock().knows_production = false;
    }
    if !service.origin.lock().knows_production {
        let production = production(service)?;
        service.origin.lock().compare_with(production);
    }
    Ok(())
}

/// The ledger of production, for an environment that defers to it.
pub fn production(service: &Service) -> Result<Option<Arc<Ledger>>> {
    let Some(Target::BigQuery(own)) = service.workspace.target() else { return Ok(None) };
    let Some(ledger) = own.production.clone() else { return Ok(None) };
    let target = Target::BigQuery(Box::new(Connection { ledger, production: None, ..*own }));
    let folder = service.origin.lock().folder.path.clone();
    let stored = open(&target, Role::Reader, &service.home, &folder).read_ledger(&service.workspace.shutdown)?;
    Ok(Some(Arc::new(stored.entries.into_iter().collect())))
}
