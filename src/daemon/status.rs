//! How the warehouse stands: the answer to `status`.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::pause;
use super::service::{Role, Service};
use crate::diagnostic::Diagnostic;
use crate::error::Result;
use crate::graph::{Graph, Kind, Node};
use crate::ledger::{self, Branch, Ledger, Refused};
use crate::plan::remedies::{self, Remedy};
use crate::plan::state::{self, Problem, State};
use crate::reconcile::{Deployment, Progress, Queued, Rejections};
use crate::snapshot::Commit;
use crate::sql::TableId;
use crate::wording::some_of;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub ok: bool,
    pub database: String,
    /// With its version.
    pub engine: String,
    pub environment: String,
    /// The daemon's process id, if one is up.
    pub daemon: Option<u32>,
    pub paused: bool,
    pub branch: Option<Branch>,
    pub revision: Option<String>,
    pub commit: Option<Commit>,
    /// A newer commit that has been neither deployed nor refused, as behind a pause.
    pub waiting_commit: Option<Commit>,
    pub refused: Option<Refused>,
    /// The program that holds the warehouse while downriver waits for it.
    pub waiting_for: Option<String>,
    pub remote_error: Option<String>,
    pub error: Option<String>,
    pub errors: Vec<Diagnostic>,
    /// Where work is billed: what automatic work was billed in the last 24 hours, and what it may be.
    pub budget: Option<(u64, u64)>,
    pub progress: Option<Progress>,
    pub queued: Vec<Queued>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: TableId,
    pub name: String,
    pub kind: Option<Kind>,
    pub state: State,
    pub rows: Option<u64>,
    pub built_at: Option<DateTime<Utc>>,
    /// Why it was last built.
    pub reason: Option<String>,
    /// All that is wrong with it.
    pub problem: Option<String>,
    /// The cause of its state, on one line.
    #[serde(skip)]
    pub headline: Option<String>,
    pub remedies: Vec<Remedy>,
    /// The same, as commands and settings.
    #[serde(rename = "ways_on")]
    pub remedy_texts: Vec<String>,
    pub next_run: Option<DateTime<Utc>>,
    pub partitions: usize,
    pub errored_partitions: usize,
    pub missing_partitions: usize,
    pub kept: Vec<String>,
}

impl Status {
    pub fn exit_status(&self) -> u8 {
        if !self.errors.is_empty() || self.refused.is_some() { 2 } else { u8::from(!self.ok) }
    }
}

/// The next time that the node's schedule fires after `since`.
pub(super) fn next_run(node: &Node, status: &ledger::Status, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let (Some(schedule), None) = (&node.policy.schedule, &node.policy.disabled) else { return None };
    match status.ticked.and_then(|last| schedule.next_after(last)) {
        Some(next) if next > since => Some(next),
        _ => schedule.next_after(since),
    }
}

pub fn of(service: &Service) -> Result<Status> {
    let workspace = &service.workspace;
    let store = service.store()?;
    let no_project = || Deployment::unusable().into();
    let deployment = service.deployment(&store).unwrap_or_else(|_| no_project());
    let warehouse = workspace.warehouse();
    let activity = workspace.scheduler.activity();
    let project = store.ledger().project.clone();

    let origin = service.origin.lock();
    let waiting_commit = origin.git.as_ref().and_then(|git| git.waiting_commit(&project));
    let environment =
        if project.environment.is_empty() { &origin.options().environment } else { &project.environment }.clone();
    drop(origin);

    // A writer's runs have found them already, and its engine may be busy.
    let rejections = match service.role {
        Role::Reader => Rejections::find(&deployment, &store.ledger(), &*warehouse)?.into(),
        Role::Writer | Role::Daemon => workspace.rejections(&deployment),
    };
    let mut nodes = of_nodes(&deployment.project.graph, &store.ledger(), &rejections, &workspace.flags);
    for node in &mut nodes {
        if activity.progress.as_ref().is_some_and(|progress| progress.running.contains_key(&node.id)) {
            node.state = State::Building;
        }
    }
    let errors = deployment
        .project
        .graph
        .errors
        .iter()
        .chain(rejections.errors.values())
        .sorted()
        .dedup()
        .cloned()
        .collect_vec();
    let (error, remote_error) = {
        let health = service.health();
        (health.error.clone(), health.remote_error.clone())
    };
    let budget = (store.ledger().spent(Utc::now()), deployment.project.settings.bigquery.daily_budget.0);
    Ok(Status {
        ok: errors.is_empty()
            && project.refused.is_none()
            && error.is_none()
            && !nodes.iter().any(|node| node.state.is_problem()),
        database: service.place(),
        engine: store.engine.clone(),
        environment,
        daemon: (service.role == Role::Daemon).then(std::process::id),
        paused: pause::is_paused(service),
        branch: project.branch,
        revision: project.deployed.as_ref().map(|commit| commit.id.clone()),
        commit: project.deployed,
        waiting_commit,
        refused: project.refused,
        waiting_for: warehouse.blocked_by(),
        remote_error,
        error,
        errors,
        budget: warehouse.capabilities().costs.are_billed().then_some(budget),
        progress: activity.progress,
        queued: activity.queued,
        nodes,
    })
}

/// The nodes of the project that was last run, whatever has been edited since. This reads no file.
pub fn of_applied_nodes(service: &Service) -> Vec<NodeStatus> {
    let workspace = &service.workspace;
    let applied = service.health().applied.clone();
    let (Some(deployment), Some(store)) = (applied, workspace.last_store()) else { return Vec::new() };
    of_nodes(&deployment.project.graph, &store.ledger(), &workspace.rejections(&deployment), &workspace.flags)
}

fn of_nodes(graph: &Graph, ledger: &Ledger, rejections: &Rejections, flags: &str) -> Vec<NodeStatus> {
    let known = ledger.built_nodes().map(|(id, _)| id).chain(graph.broken.keys());
    let others: BTreeSet<&TableId> = known.filter(|id| !graph.nodes.contains_key(*id)).collect();
    graph.order.iter().chain(others).map(|id| of_node(id, graph, ledger, rejections, flags)).collect()
}

fn of_node(id: &TableId, graph: &Graph, ledger: &Ledger, rejections: &Rejections, flags: &str) -> NodeStatus {
    let node = graph.nodes.get(id);
    let record = ledger.node(id);
    let (state, problems) = match (rejections.errors.get(id), rejections.unadopted.get(id)) {
        (Some(error), _) => (State::Failed, vec![Problem::Error(error.clone())]),
        (_, Some(fate)) => {
            (State::Held, vec![Problem::Other(format!("it waits for `downriver adopt{flags}`: {fate}"))])
        }
        (None, None) => state::of(id, graph, &record),
    };
    let built = record.built.as_ref();
    let definition = node.map(|node| &node.definition).or(built.map(|built| &built.definition));
    let name = definition.map_or_else(|| id.to_string(), |definition| definition.name.clone());
    let remedies = node.map(|node| remedies::of(node, &record)).unwrap_or_default();
    NodeStatus {
        id: id.clone(),
        kind: definition.map(|definition| definition.kind),
        state,
        rows: built.filter(|built| built.definition.kind != Kind::View).map(|built| built.rows),
        built_at: built.map(|built| built.at),
        reason: built.map(|built| built.reason.clone()),
        problem: (!problems.is_empty()).then(|| problems.iter().join("\n")),
        headline: problems.first().map(Problem::headline),
        remedy_texts: remedies.iter().map(|remedy| remedy.text(&name, flags)).collect(),
        remedies,
        next_run: node.and_then(|node| next_run(node, &record.status, Utc::now())),
        partitions: record.partitions().len(),
        errored_partitions: record.errored_partitions().count(),
        missing_partitions: record.missing_partitions().count(),
        kept: record.kept.values().map(|kept| kept.table.name.clone()).collect(),
        name,
    }
}

/// One line on the work that is under way, if there is any.
pub fn work_line(service: &Service) -> Option<String> {
    if let Some(holder) = service.workspace.warehouse().blocked_by() {
        return Some(format!("waiting for {holder} to let go of the warehouse"));
    }
    let activity = service.workspace.scheduler.activity();
    let progress = activity.progress.filter(|progress| !progress.running.is_empty());
    // A request that has only just come is about to get under way.
    let queued = activity.queued.iter().filter(|queued| (Utc::now() - queued.since).num_seconds() > 0);
    let parts = progress.iter().map(Progress::line).chain(queued.map(Queued::line)).collect_vec();
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// One line on how the daemon stands.
pub(super) fn summary(service: &Service) -> String {
    if let Some(line) = work_line(service) {
        return line;
    }
    let project = service.workspace.last_store().map(|store| store.ledger().project.clone()).unwrap_or_default();
    let mut parts = vec![if pause::is_paused(service) { "paused" } else { "idle" }.to_owned()];
    parts.extend(project.deployed.map(|commit| format!("at {}", commit.short_id())));
    parts.extend(project.refused.map(|refused| format!("refused {}", refused.commit.short_id())));
    let troubled = of_applied_nodes(service)
        .into_iter()
        .filter(|node| node.state.is_problem())
        .map(|node| node.name)
        .collect_vec();
    if !troubled.is_empty() {
        parts.push(format!("failed or held: {}", some_of(troubled)));
    }
    let health = service.health();
    parts.extend(health.error.clone().or(health.remote_error.clone()));
    crate::secrets::redact(&parts.join("; ")).replace('\n', " ")
}
