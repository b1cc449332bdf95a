//! What only a user may ask for: bringing back a kept table, and dropping what is no longer wanted.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::build::{self, Build, Logic};
use super::deployment::Deployment;
use super::observe::{self, Observer};
pub use super::prune::Prune;
use super::request::Trigger;
use super::run::Run;
use super::scheduler::Ticket;
use super::workspace::{Gate, Workspace};
use super::{admission, carry_over, prepare, prune};
use crate::error::{Result, refuse};
use crate::graph::{Node, PARTITION_COLUMN, Strategy};
use crate::inputs::Pins;
use crate::ledger::{NodeRecord, Standing, Status, Values};
use crate::plan::{Reason, ancestry};
use crate::warehouse::{Meter, Predicate};
use crate::wording::{count, shell_word};

/// A run that takes longer is left running, and its nodes are left alone.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Maintenance {
    Restore { model: String },
    Prune(Prune),
}

/// Returns a line for each thing done. A run should follow, so that readers catch up. No run starts meanwhile.
pub fn perform(
    workspace: &Workspace,
    gate: &Gate<'_>,
    ticket: &Ticket,
    deployment: &Deployment,
    maintenance: &Maintenance,
    force: bool,
) -> Result<Vec<String>> {
    let graph = &deployment.project.graph;
    let profile = deployment.options.profile();
    // While a file does not compile, a model that is merely broken could be taken for an orphan.
    if let Some(error) = graph.errors.first() {
        return Err(error.clone().into());
    }
    workspace.scheduler.wait_until_quiet(PATIENCE);
    let warehouse = workspace.warehouse();
    let cancel = &ticket.cancel;
    let files = workspace.files(deployment, Trigger::Run.freshness(profile));
    let store = prepare::store(workspace, gate, deployment, &files, cancel)?;
    admission::claim(deployment, &store.ledger(), force)?;
    let graph = &*prepare::resolved(&deployment.project, Cow::Borrowed(graph), &store, &*warehouse, cancel)?;
    let observer = Observer { files: &files, store: &store, warehouse: &*warehouse, cancel, meter: &Meter::default() };
    // The table of a renamed model is no orphan.
    if !matches!(maintenance, Maintenance::Prune(Prune { dry_run: true, .. })) {
        carry_over::apply(observer, graph, ticket.scheduler())?;
    }
    let run = Run::new(observer, graph, ticket, profile, &workspace.flags);
    let prune = match maintenance {
        Maintenance::Restore { model } => return Ok(vec![restore(&run, graph.find(model)?)?]),
        Maintenance::Prune(prune) => prune,
    };
    let mut done = Vec::new();
    for id in prune::chosen(&run, prune)? {
        let record = store.node(&id);
        let has_any = if prune.missing {
            record.missing_partitions().next().is_some()
        } else {
            !record.kept.is_empty() || !graph.defines(&id)
        };
        match graph.nodes.get(&id) {
            _ if !has_any => {}
            _ if ticket.scheduler().is_busy(&id) => done.push(format!("left {id}, which a run is working on")),
            Some(node) if prune.missing => done.push(prune_missing(&run, node, &record, prune)?),
            None if prune.missing => {}
            _ => done.extend(prune::tables(&run, &id, prune, force || !profile.protects_history)?),
        }
    }
    Ok(done)
}

/// Has a builder write a node's table, and leave its definition and schedule as they are.
fn with_build<T>(
    run: &Run<'_>,
    node: &Node,
    reason: Reason,
    status: &Status,
    work: impl FnOnce(&Build<'_>) -> Result<T>,
) -> Result<T> {
    let observer = run.observer;
    work(&Build {
        run,
        observer,
        node,
        inputs: &observe::inputs(observer, node).unwrap_or_default(),
        logic: Logic::AsBuilt,
        decided: &observer.store.node(&node.id),
        status,
        reason,
        as_of: observer.store.next_number(),
        started: Instant::now(),
        pins: &Pins::default(),
        reading: Default::default(),
    })
}

fn restore(run: &Run<'_>, node: &Node) -> Result<String> {
    let name = node.name();
    let record = run.observer.store.node(&node.id);
    if run.ticket.scheduler().is_busy(&node.id) {
        refuse!(
            "a run is working on `{name}`\n  hint: wait for it, or end it with: downriver stop {}{}",
            shell_word(name),
            run.flags
        );
    }
    let own = record.kept.iter().filter_map(|(generation, kept)| Some((*generation, kept.at, kept.built.as_ref()?)));
    let Some((generation, kept_at, built)) = own.max_by_key(|(_, kept_at, _)| *kept_at) else {
        match record.kept.values().next() {
            Some(kept) => {
                refuse!("downriver did not build {}, so it cannot load into it; rename it by hand", kept.table.name)
            }
            None => refuse!("`{name}` has no kept table; one is kept each time an incremental model is rebuilt"),
        }
    };
    let standing = Standing::Pinned(ancestry::whole_logic(node, &run.observer.store.ledger()));
    let status = Status { standing, setback: None, ..record.status.clone() };
    with_build(run, node, Reason::Restore, &status, |build| build::bring_back(build, generation))?;
    Ok(format!("restored {name} as it was on {}, with {}", kept_at.format("%F at %T UTC"), count(built.rows, "row")))
}

fn prune_missing(run: &Run<'_>, node: &Node, record: &NodeRecord, prune: &Prune) -> Result<String> {
    let what = format!("{} of {}", count(record.missing_partitions().count(), "missing partition"), node.name());
    let Some((expression, values)) = rows_of_missing(node, record) else {
        return Ok(format!(
            "left {what}: its strategy does not record which rows they gave; use refresh --full-refresh"
        ));
    };
    if prune.dry_run {
        return Ok(format!("would delete {what}"));
    }
    let rows = Predicate::new(expression, &values);
    let deleted = with_build(run, node, Reason::Prune, &record.status, |build| build::delete_missing(build, rows))?;
    Ok(format!("deleted {what}, with {}", count(deleted, "row")))
}

/// An expression, and the values that it has in the rows of the missing partitions.
fn rows_of_missing<'n>(node: &'n Node, record: &NodeRecord) -> Option<(&'n str, Values)> {
    if record.built.as_ref()?.has_column(PARTITION_COLUMN) {
        return Some((PARTITION_COLUMN, Values::of_partition_keys(record.missing_partitions().map(|(key, _)| key))));
    }
    let Strategy::Overwrite(expression) = &node.loading.strategy else { return None };
    let written: Vec<&Values> =
        record.missing_partitions().map(|(_, partition)| partition.wrote.as_ref()).collect::<Option<_>>()?;
    let data_type = written.iter().map(|values| values.data_type.clone()).max()?;
    Some((
        expression,
        Values { data_type, values: written.iter().flat_map(|values| values.values.iter().cloned()).collect() },
    ))
}
