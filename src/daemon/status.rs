//! How the warehouse stands: the answer to `status`.

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Role, Service};
use crate::diagnostic::Diagnostic;
use crate::graph::{Graph, Kind, Node};
use crate::ledger::{self, Branch, NodeRecord, Refused};
use crate::plan::history;
use crate::reconcile::Progress;
use crate::snapshot::Commit;
use crate::sql::TableId;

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
    pub refused: Option<Refused>,
    /// The program that holds the warehouse while downriver waits for it.
    pub waiting_for: Option<String>,
    pub remote_error: Option<String>,
    pub error: Option<String>,
    pub errors: Vec<Diagnostic>,
    /// In BigQuery, what automatic work was billed in the last 24 hours, and what it may be.
    pub budget: Option<(u64, u64)>,
    pub progress: Option<Progress>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Built,
    /// Edited, or behind a change upstream.
    Stale,
    /// Never built.
    Pending,
    Building,
    Failed,
    Held,
    Pinned,
    Disabled,
    /// Its model is gone. The table stays until `prune`.
    Orphan,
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
    pub problem: Option<String>,
    pub ways_on: Vec<String>,
    pub next_run: Option<DateTime<Utc>>,
    pub partitions: usize,
    pub errored_partitions: usize,
    pub missing_partitions: usize,
    pub kept: Vec<String>,
}

/// The next time that the node's schedule fires after `since`.
pub fn next_run(node: &Node, status: &ledger::Status, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let schedule = node.policy.schedule.as_ref().filter(|_| node.policy.disabled.is_none())?;
    status
        .ticked
        .and_then(|last| schedule.next_after(last))
        .filter(|next| *next > since)
        .or_else(|| schedule.next_after(since))
}

impl Service {
    pub fn status(&self) -> Result<Status> {
        let store = self.store()?;
        let deployment = self.deployment(&store).ok();
        let no_graph = Graph::unusable(Vec::new());
        let graph = deployment.as_ref().map_or(&no_graph, |deployment| &deployment.project.graph);
        let progress = self.is_reconciling().then(|| self.control.progress.lock().clone());
        let environment = self.origin.lock().options().environment.clone();
        let ledger = store.ledger();
        let built = ledger.nodes().filter(|(_, record)| record.built.is_some()).map(|(id, _)| id);
        let others: BTreeSet<&TableId> =
            built.chain(graph.broken.keys()).filter(|id| !graph.nodes.contains_key(*id)).collect();
        let mut nodes: Vec<NodeStatus> =
            graph.order.iter().chain(others).map(|id| node_status(id, graph, &ledger.node(id))).collect();
        let health = self.health.lock();
        for node in &mut nodes {
            // Syntax errors are found by the engine, so only a reconcile knows of them.
            let seen = health.problems.as_ref().and_then(|problems| problems.get(&node.name));
            if progress.as_ref().is_some_and(|progress| progress.running.contains_key(&node.id)) {
                node.state = State::Building;
            } else if let Some(problem) =
                seen.filter(|problem| !problem.is_hold && matches!(node.state, State::Stale | State::Pending))
            {
                (node.state, node.problem) = (State::Failed, Some(problem.text.clone()));
            }
        }
        let project = &ledger.project;
        Ok(Status {
            ok: graph.errors.is_empty()
                && project.refused.is_none()
                && health.error.is_none()
                && !nodes.iter().any(|node| matches!(node.state, State::Failed | State::Held)),
            database: self.place(),
            engine: store.engine.clone(),
            environment: if project.environment.is_empty() { environment } else { project.environment.clone() },
            daemon: (self.role == Role::Daemon).then(std::process::id),
            paused: self.is_paused(),
            branch: project.branch.clone(),
            revision: project.deployed.as_ref().map(|commit| commit.id.clone()),
            commit: project.deployed.clone(),
            refused: project.refused.clone(),
            waiting_for: self.workspace.warehouse().blocked_by(),
            remote_error: health.remote_error.clone(),
            error: health.error.clone(),
            errors: graph.errors.clone(),
            budget: deployment
                .as_ref()
                .filter(|_| self.is_in_bigquery())
                .map(|deployment| (ledger.spent(Utc::now()), deployment.project.settings.bigquery.daily_budget.0)),
            progress,
            nodes,
        })
    }
}

fn node_status(id: &TableId, graph: &Graph, record: &NodeRecord) -> NodeStatus {
    let (node, built, status) = (graph.nodes.get(id), record.built.as_ref(), &record.status);
    let failed_test = status.tests.iter().flat_map(|results| results.failed.values()).next();
    let failure = graph.broken.get(id).or(status.failure.as_ref().map(|failure| &failure.error)).or(failed_test);
    let failure = failure
        .map(ToString::to_string)
        .or_else(|| record.errored_partitions().find_map(|(_, partition)| partition.error.clone()));
    let (state, problem) = match (node, built) {
        (None, _) if !graph.defines(id) && !graph.is_unusable => (State::Orphan, None),
        _ if status.is_over_budget() => (State::Held, failure),
        _ if failure.is_some() => (State::Failed, failure),
        _ if status.hold.is_some() => (State::Held, status.hold.as_ref().map(|hold| hold.reason.clone())),
        _ if status.waits_for.is_some() => (State::Held, status.waits_for.as_deref().map(crate::wording::waiting_for)),
        _ if status.pinned_against.is_some() => (State::Pinned, None),
        (Some(node), _) if node.policy.disabled.is_some() => (State::Disabled, None),
        (_, None) => (State::Pending, None),
        (Some(node), Some(built)) if built.definition.logic != node.definition.logic || !record.owed.is_empty() => {
            (State::Stale, None)
        }
        _ => (State::Built, None),
    };
    let definition = node.map(|node| &node.definition).or(built.map(|built| &built.definition));
    NodeStatus {
        id: id.clone(),
        name: definition.map_or_else(|| id.to_string(), |definition| definition.name.clone()),
        kind: definition.map(|definition| definition.kind),
        state,
        rows: built.filter(|built| built.definition.kind != Kind::View).map(|built| built.rows),
        built_at: built.map(|built| built.at),
        reason: built.map(|built| built.reason.clone()),
        problem,
        ways_on: node.filter(|_| state == State::Held).map(|node| history::ways_on(node, record)).unwrap_or_default(),
        next_run: node.and_then(|node| next_run(node, status, Utc::now())),
        partitions: record.partitions().len(),
        errored_partitions: record.errored_partitions().count(),
        missing_partitions: record.partitions().values().filter(|partition| partition.is_missing).count(),
        kept: record.kept.values().map(|kept| kept.table.name.clone()).collect(),
    }
}
