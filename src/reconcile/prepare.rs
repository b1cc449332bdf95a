//! Readies a warehouse for a project: its set-up, its tables as they are now, and what SQL reads by way of them.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use super::deployment::Deployment;
use super::observe::Typer;
use super::store::Store;
use super::workspace::{Gate, Workspace};
use crate::cancel::{Cancel, Stop};
use crate::compile::{Existing, Project};
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Graph, InitRows, Node};
use crate::inputs::Files;
use crate::sql::TableId;
use crate::sql::references::is_url;
use crate::warehouse::{Warehouse, init_sql_record};

/// Makes the project's settings and folder those of each session from now on.
pub fn set_up(workspace: &Workspace, _: &Gate<'_>, deployment: &Deployment, cancel: &Cancel) -> Result<()> {
    let warehouse = workspace.warehouse();
    let setup = &deployment.project.graph.setup;
    workspace.scheduler.supersede(deployment);
    deployment.enter()?;
    if warehouse.must_restart_for(setup) {
        workspace.scheduler.clear(Stop::Superseded, cancel)?;
        warehouse.restart(cancel)?;
    }
    warehouse.configure(setup);
    Ok(())
}

/// The same, and gives the ledger with the tables that are there now.
pub fn store(
    workspace: &Workspace,
    gate: &Gate<'_>,
    deployment: &Deployment,
    files: &Files<'_>,
    cancel: &Cancel,
) -> Result<Arc<Store>> {
    set_up(workspace, gate, deployment, cancel)?;
    let warehouse = workspace.warehouse();
    let started = Instant::now();
    let known = workspace.last_store();
    let store = workspace.store(gate, cancel)?;
    if warehouse.capabilities().is_shared {
        let datasets = &deployment.project.graph.setup.datasets;
        let interval = deployment.project.settings.source("*").check_interval();
        let was_just_read = known.is_none_or(|known| !Arc::ptr_eq(&known, &store));
        let mut listed = store.memory.listed.lock();
        if listed.as_ref().is_none_or(|(at, known)| known != datasets || files.freshness().is_due(*at, true, interval))
        {
            if !was_just_read {
                store.list_again(&mut *warehouse.session(cancel)?)?;
            }
            *listed = Some((started, datasets.clone()));
        }
    }
    apply_init_sql(&*warehouse, &store, files, cancel)?;
    store.unmask(&deployment.project.graph);
    Ok(store)
}

/// The engine runs `init_sql` with its first session. The tables that it makes are inputs, and
/// must be seen before any reader is decided.
fn apply_init_sql(warehouse: &dyn Warehouse, store: &Store, files: &Files<'_>, cancel: &Cancel) -> Result<()> {
    let statements = files.project().graph.setup.statements();
    let objects = || statements.iter().filter_map(|statement| statement.object.as_ref());
    if objects().next().is_none() && store.object(&init_sql_record().id()).is_none() {
        return Ok(());
    }
    let mut version = Digest::of(statements.iter().map(|statement| &statement.sql));
    for pattern in statements.iter().flat_map(|statement| &statement.files).filter(|pattern| !is_url(pattern)) {
        version = files.list(pattern)?.iter().fold(version, |version, file| version.and(file.identity()));
    }
    let may_have_moved =
        !files.freshness().is_automatic && objects().any(|object| object.rows == InitRows::Unversioned);
    if may_have_moved || *store.memory.applied_init_sql.lock() != Some(version) {
        warehouse.repeat_init_sql();
        store.list_again(&mut *warehouse.session(cancel)?)?;
        *store.memory.applied_init_sql.lock() = Some(version);
    }
    Ok(())
}

/// `graph` with what its SQL reads through a search path, or through what was made by hand, and with
/// its GoogleSQL translated for the tables that are there.
pub fn resolved<'g>(
    project: &Project,
    graph: Cow<'g, Graph>,
    store: &Store,
    warehouse: &dyn Warehouse,
    cancel: &Cancel,
) -> Result<Cow<'g, Graph>> {
    let is_outside = |id: &TableId| !graph.defines(id) && store.object(id).is_some();
    let may_use_hand_made = |node: &Arc<Node>| {
        !node.hidden.functions.is_empty()
            || !node.hidden.search_path.is_empty()
            || node.definition.reads().any(is_outside)
    };
    let mut definitions = Arc::default();
    if !store.is_empty() && graph.nodes.values().any(may_use_hand_made) {
        definitions = store.memory.definitions(|| {
            let mut found = warehouse.session(cancel)?.definitions()?;
            found.retain(|(id, _)| store.ledger().built(id).is_none() && !id.short().starts_with("_downriver_"));
            Ok(found)
        })?;
    }
    let graph =
        project.resolve(graph, &Existing { has_table: &|id| store.object(id).is_some(), definitions: &definitions });
    Ok(if project.translated.is_some() { Typer { store, warehouse, cancel }.graph(graph) } else { graph })
}
