//! Calls that read the warehouse itself. None of them waits for a run, or for another program.

use itertools::Itertools;

use super::service::{Role, Service};
use crate::cancel::Cancel;
use crate::compile::Target;
use crate::error::refuse;
use crate::error::{Error, Result};
use crate::fault::Cause;
use crate::graph::Selection;
use crate::reconcile::Typer;
use crate::reconcile::data_tests::{self, Tested};
use crate::reconcile::verify::{self, Verified};
use crate::reconcile::{Deployment, Report, history};
use crate::sql::google::names::qualify;
use crate::sql::references::redirect;
use crate::sql::translate::{Fills, Purpose, Surroundings, Translator};
use crate::sql::{Dialect, TableId, TableName};
use crate::warehouse::{KeepOpen, Rows};
use std::sync::Arc;

/// A writer cannot open a file that another program reads, so it gives [`Error::Locked`] at once.
pub(super) fn open(service: &Service) -> Result<KeepOpen> {
    let open = service.workspace.keep_open();
    if service.role != Role::Reader && service.has_warehouse() {
        service.workspace.warehouse().open_now()?;
    }
    Ok(open)
}

/// Gives sessions the project's time zone and macros, and the root of its relative paths. Call only
/// where no run is under way.
pub fn set_up(service: &Service, deployment: &Deployment) -> Result<()> {
    service.workspace.warehouse().configure(&deployment.project.graph.setup);
    deployment.enter()
}

pub fn history(service: &Service, limit: usize, cancel: &Cancel) -> Result<Vec<Report>> {
    if !service.has_warehouse() {
        return Ok(Vec::new());
    }
    let _open = open(service)?;
    service.store()?;
    history::read(&service.workspace, limit, cancel)
}

/// A table's first rows, at no cost.
pub fn preview(service: &Service, table: &TableName, limit: usize, cancel: &Cancel) -> Result<Rows> {
    let _open = open(service)?;
    let warehouse = service.workspace.warehouse();
    warehouse.session(cancel)?.preview(table, limit)
}

pub(super) fn verify(service: &Service, selection: &Selection, cancel: &Cancel) -> Result<Vec<Verified>> {
    service.require_warehouse()?;
    let workspace = &service.workspace;
    let _open = open(service)?;
    let gate = workspace.gate(cancel)?;
    let deployment = service.deployment(&*workspace.store(&gate, cancel)?)?;
    verify::verify(workspace, gate, &deployment, selection, cancel)
}

pub(super) fn test(service: &Service, cancel: &Cancel) -> Result<Vec<Tested>> {
    if !service.has_warehouse() {
        return Ok(Vec::new());
    }
    let workspace = &service.workspace;
    let _open = open(service)?;
    let gate = workspace.gate(cancel)?;
    let deployment = service.deployment(&*workspace.store(&gate, cancel)?)?;
    data_tests::run(workspace, gate, &deployment, cancel)
}

pub(super) fn query(
    service: &Service,
    sql: &str,
    limit: Option<usize>,
    dialect: Option<Dialect>,
    cancel: &Cancel,
) -> Result<Rows> {
    service.require_warehouse()?;
    let _open = open(service)?;
    let warehouse = service.workspace.warehouse();
    let store = service.store()?;
    // A query can do without the project.
    let deployment =
        if service.role == Role::Reader { service.deployment(&store).ok() } else { service.last_deployment() };
    if let (Some(deployment), Role::Reader) = (&deployment, service.role) {
        set_up(service, deployment)?;
    }
    let run = |sql: &str| {
        let mut session = warehouse.session(cancel)?;
        session.try_late_init_sql();
        let rows = session.user_query(sql, limit);
        rows.map_err(|error| if error.has_cause(Cause::Query) { Error::Refused(error.to_string()) } else { error })
    };
    let project = deployment.as_ref().map(|deployment| &deployment.project);
    let surroundings = project.and_then(|project| project.translated.clone());
    match (warehouse.capabilities().dialect, dialect) {
        (Dialect::GoogleSql, Some(Dialect::DuckDb)) => refuse!("SQL that is written for DuckDB cannot run in BigQuery"),
        (Dialect::GoogleSql, _) => return run(&with_full_names(service, sql)?),
        (_, Some(Dialect::DuckDb)) => return run(sql),
        (_, None) if surroundings.is_none() => return run(sql),
        _ => {}
    }
    let zone = project.and_then(|project| project.settings.time_zone.as_deref());
    let surroundings = surroundings.unwrap_or_else(|| Arc::new(Surroundings::new(zone)));
    let catalog = Typer { store: &store, warehouse: &*warehouse, cancel };
    let mut translator = Translator::new(&surroundings, &catalog);
    let refusal = match (translator.query(sql, Purpose::Table, Fills::Nothing), translator.unknown_table()) {
        (Ok(translated), None) => return run(&translated),
        (Ok(_), Some(table)) => format!("there is no table {table}"),
        (Err(error), _) => error.message,
    };
    match dialect {
        Some(_) => Err(Error::Refused(refusal)),
        // What is not GoogleSQL may be DuckDB's SQL, such as DESCRIBE.
        None => run(sql).inspect(|_| tracing::warn!("read as DuckDB's SQL, since as GoogleSQL {refusal}")).map_err(
            |error| match error {
                Error::Refused(message) => Error::Refused(format!("{refusal}\nas DuckDB's SQL: {message}")),
                other => other,
            },
        ),
    }
}

/// In BigQuery, lets a query call a table by its model's name, and finds dev's own tables first.
fn with_full_names(service: &Service, sql: &str) -> Result<String> {
    let Some(Target::BigQuery(connection)) = service.workspace.target() else { return Ok(sql.to_owned()) };
    let store = service.store()?;
    let defers = connection.production.is_some();
    let ledger = store.ledger();
    let own_table = |id: &TableId| {
        if store.object(id).is_some() && !defers {
            return None;
        }
        let is_in_home = *id == connection.home.table(id.short()).id();
        // A dataset of dev has the name of production's, with a suffix.
        let dataset = id.as_str().trim_end_matches(id.short()).trim_end_matches('.');
        let is_meant = |other: &TableId| {
            other.short() == id.short() && (is_in_home || defers && other.as_str().starts_with(dataset))
        };
        let (_, built) = ledger.built_nodes().filter(|(other, _)| is_meant(other)).exactly_one().ok()?;
        Some(built.definition.table.clone())
    };
    Ok(redirect(&qualify(sql, &connection.home, |_| true)?, Dialect::GoogleSql, own_table)?)
}
