//! The steps of one run, from claiming the warehouse to recording the report.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use chrono::Utc;
use itertools::Itertools;

use super::asks::Asks;
use super::deployment::Deployment;
use super::history::{self, Draft};
use super::observe::{Observer, sources};
use super::rejections::Rejections;
use super::report::{NodeReport, Outcome, Report, Scope};
use super::request::Request;
use super::run::Run;
use super::scheduler::{Ticket, Turns};
use super::store::Store;
use super::walk::Walk;
use super::workspace::{Gate, Workspace};
use super::{admission, adoption, carry_over, prepare};
use crate::cancel::Stop;
use crate::error::Result;
use crate::graph::Graph;
use crate::ledger::{Entry, Project};
use crate::sql::TableId;
use crate::warehouse::Meter;

/// Applies a deployment. The caller keeps the warehouse open. `on_node` hears of each node as it ends.
/// After [`Stop::LeaseLost`], the run can be made again.
pub fn reconcile(
    workspace: &Workspace,
    gate: Gate<'_>,
    ticket: &Ticket,
    deployment: &Arc<Deployment>,
    request: &Request,
    on_node: &(dyn Fn(&NodeReport) + Sync),
) -> Result<Report> {
    let project = &deployment.project;
    let profile = deployment.options.profile();
    let started = Instant::now();
    let mut report = Report {
        revision: deployment.revision(),
        trigger: request.trigger,
        request: request.trigger.is_by_user().then(|| request.words()),
        started_at: Utc::now(),
        commit: deployment.commit.clone(),
        errors: project.graph.errors.clone(),
        warnings: project.graph.warnings.clone(),
        ..Report::default()
    };
    if project.graph.is_unusable {
        return Ok(report);
    }
    let warehouse = workspace.warehouse();
    let cancel = &ticket.cancel;
    let files = workspace.files(deployment, request.trigger.freshness(profile));
    let store = prepare::store(workspace, &gate, deployment, &files, cancel)?;
    let owner = admission::claim(deployment, &store.ledger(), request.force)?;
    let graph = admission::checked(&project.graph, &store.ledger(), &*warehouse)?;
    let graph = prepare::resolved(project, graph, &store, &*warehouse, cancel)?;
    let asks = Asks::new(request, &graph, &store.ledger())?;
    if !request.adopt {
        report.nodes = adoption::questions(&graph, &store, warehouse.capabilities(), profile);
    }
    let unadopted = report.nodes.iter().map(|node| (node.id.clone(), node.reason.clone())).collect();
    workspace.note_rejections(deployment, Rejections { errors: graph.broken.clone(), unadopted });
    if !report.nodes.is_empty() {
        return Ok(report);
    }
    let meter = meter_for(workspace, &store, deployment, request);
    let observer = Observer { files: &files, store: &store, warehouse: &*warehouse, cancel, meter: &meter };
    let is_new_commit = owner.deployed != store.ledger().project.deployed;
    record_owner(observer, &owner)?;
    history::record_cut_off_runs(workspace, observer, project.settings.runs_remembered())?;
    let notes = carry_over::apply(observer, &graph, ticket.scheduler())?;
    let changes = sources::changes(observer, &graph, &asks, &store.ledger(), &ticket.owned_by_others())?;
    if !changes.is_empty() {
        observer.commit(changes)?;
    }
    let run = Run { now: report.started_at, started, ..Run::new(observer, &graph, ticket, profile, &workspace.flags) };
    ticket.take_over(&asks.replacing(&graph));
    let turns = ticket.admit(deployment, &graph, |id| asks.includes(id));
    drop(gate);

    let draft = Draft::new(workspace, &report);
    let walked = Walk::new(&run, &turns, &asks, notes, &draft, on_node).finish()?;
    if turns.stop_of_all() == Some(Stop::LeaseLost)
        || walked.nodes.iter().any(|node| node.stop == Some(Stop::LeaseLost))
    {
        return Err(Stop::LeaseLost.into());
    }
    report.nodes = walked.nodes;
    report.tests_passed = walked.tests_passed;
    complete(&mut report, &run, &turns);
    // A folder that has only moved, as each CI job's does, is not worth a write of its own.
    let folder = if report.did_something() { owner.folder } else { None };
    let is_history = report.did_something() || is_new_commit;
    let recorded = history::conclude(workspace, observer, ticket, is_history.then_some(&report), folder);
    match recorded {
        Err(error) if error.stop() == Some(Stop::LeaseLost) => return Err(error),
        Err(error) => {
            // Its nodes have failed for the same cause, and must be tried again once that is gone.
            store.doubt_unwritten();
            report.ok = false;
            report.error = Some(crate::secrets::redact(&format!("the run could not be recorded: {error}")));
        }
        Ok(()) => {}
    }
    Ok(report)
}

/// Only automatic work counts against the daily budget.
fn meter_for(workspace: &Workspace, store: &Store, deployment: &Deployment, request: &Request) -> Meter {
    if request.trigger.is_by_user() {
        return Meter::default();
    }
    let budget = deployment.project.settings.bigquery.daily_budget.0;
    workspace.budget.reset(budget.saturating_sub(store.ledger().spent(Utc::now())));
    Meter::within(workspace.budget.clone())
}

/// This comes first, so that a crash cannot leave tables of a commit that the ledger does not name.
fn record_owner(observer: Observer<'_>, owner: &Project) -> Result<()> {
    let known = observer.store.ledger().project.clone();
    let has_only_moved = owner.folder.is_some()
        && known.folder.is_some()
        && known == Project { folder: known.folder.clone(), ..owner.clone() };
    if *owner == known || has_only_moved {
        return Ok(());
    }
    observer.commit(vec![Entry::Project(Box::new(owner.clone()))])
}

/// Adds to a report what follows from its nodes.
fn complete(report: &mut Report, run: &Run<'_>, turns: &Turns<'_>) {
    let graph = run.graph;
    let observer = run.observer;
    report.stale_sources = sources::stale(observer, graph);
    let ledger = observer.store.ledger();
    report.still_building = turns.building.iter().map(|id| graph.name_of(id).to_owned()).collect();
    for id in &turns.left_out {
        if ledger.is_edited(&graph.nodes[id]) && !turns.building.contains(id) && ledger.node(id).status.hold().is_none()
        {
            let reason = waits_for(id, graph, &turns.building);
            report.nodes.push(NodeReport::new(id, graph.name_of(id), Outcome::Skipped, reason).repeated());
        }
    }
    let touched: HashSet<&TableId> =
        report.nodes.iter().filter(|node| node.outcome != Outcome::Unchanged).map(|node| &node.id).collect();
    let whole_millis = |id: &TableId| ledger.built(id).and_then(|built| built.whole_millis).unwrap_or(0);
    for id in graph.order.iter().filter(|id| !touched.contains(id) && !turns.left_out.contains(*id)) {
        report.untouched += 1;
        report.avoided_ms += whole_millis(id);
    }
    for node in report.nodes.iter().filter(|node| node.scope.is_some_and(|scope| scope != Scope::Full)) {
        report.avoided_ms += whole_millis(&node.id).saturating_sub(node.elapsed_ms);
    }
    let built = report.nodes.iter().filter(|node| node.scope.is_some()).filter_map(|node| graph.nodes.get(&node.id));
    let passed_over: BTreeSet<&str> = built.flat_map(|node| node.policy.passed_over.iter().copied()).collect();
    if !passed_over.is_empty() {
        report.notes.push(format!("passed over, as only for BigQuery: {}", passed_over.iter().join(", ")));
    }
    report.bytes_billed = observer.warehouse.capabilities().costs.are_billed().then(|| observer.meter.total());
    report.errors.clone_from(&graph.errors);
    report.error = observer.cancel.check().err().filter(|stop| *stop == Stop::Shutdown).map(|stop| stop.to_string());
    // A later run takes over what an automatic one had to drop. A user has not got what was asked for.
    let is_unfinished = report.trigger.is_by_user() && report.nodes.iter().any(|node| node.stop.is_some());
    report.ok = report.errors.is_empty()
        && report.error.is_none()
        && !is_unfinished
        && report.nodes.iter().all(NodeReport::is_ok);
    report.elapsed_ms = run.started.elapsed().as_millis() as u64;
}

fn waits_for(id: &TableId, graph: &Graph, building: &BTreeSet<TableId>) -> String {
    if building.is_empty() {
        return "an earlier run has yet to build it".to_owned();
    }
    match graph.with_ancestors([id.clone()].into()).intersection(building).next() {
        Some(slow) => format!("it waits for {}, which is still being built", graph.name_of(slow)),
        None => "an earlier run has yet to build it".to_owned(),
    }
}
