//! How a node stands between runs. `status`, the page, metrics and notifications all go by this.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::ledger::{FailureKind, NodeRecord, Setback, Standing};
use crate::sql::TableId;
use crate::wording::{INTERRUPTED, waiting_for};

/// Where several apply, the first one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// A run is working on it. Only the scheduler knows this.
    Building,
    /// Its model is gone. The table stays until `prune`.
    Orphan,
    /// It waits for a user's consent, for the budget, or for a file to be closed.
    Held,
    /// A user stopped its build. It runs again when it is asked for or scheduled, or something changes.
    Stopped,
    /// Its file, its build, a partition or a test.
    Failed,
    /// A user restored it, and its file's logic is not applied.
    Pinned,
    Disabled,
    /// Never built.
    Pending,
    /// Edited, or behind a change upstream.
    Stale,
    Built,
}

impl State {
    pub fn is_problem(self) -> bool {
        matches!(self, Self::Held | Self::Stopped | Self::Failed)
    }
}

/// One thing that is wrong with a node.
pub enum Problem {
    Error(Diagnostic),
    Other(String),
}

impl Problem {
    /// Without its hint.
    pub fn headline(&self) -> String {
        match self {
            Self::Error(error) => format!("{}:{}: {}", error.file, error.line, error.message),
            Self::Other(text) => text.clone(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => error.fmt(formatter),
            Self::Other(text) => text.fmt(formatter),
        }
    }
}

/// A node's state, with all that is wrong with it, the cause of the state first.
pub fn of(id: &TableId, graph: &Graph, record: &NodeRecord) -> (State, Vec<Problem>) {
    if let Some(error) = graph.broken.get(id) {
        return (State::Failed, vec![Problem::Error(error.clone())]);
    }
    let node = graph.nodes.get(id);
    if node.is_none() && !graph.is_unusable {
        return (State::Orphan, Vec::new());
    }
    let problems = problems(record);
    let state = match (problems.first(), node, &record.built) {
        (Some((state, _)), ..) => *state,
        _ if matches!(record.status.standing, Standing::Pinned(_)) => State::Pinned,
        (_, Some(node), _) if node.policy.disabled.is_some() => State::Disabled,
        (_, _, None) => State::Pending,
        (_, Some(node), Some(built)) if built.definition.logic != node.definition.logic || record.has_debts() => {
            State::Stale
        }
        _ => State::Built,
    };
    (state, problems.into_iter().map(|(_, problem)| problem).collect())
}

fn problems(record: &NodeRecord) -> Vec<(State, Problem)> {
    let status = &record.status;
    let mut problems = Vec::new();
    match &status.standing {
        Standing::Held(hold) => problems.push((State::Held, Problem::Other(hold.reason.clone()))),
        Standing::Interrupted if status.setback.is_none() => {
            problems.push((State::Held, Problem::Other(INTERRUPTED.to_owned())))
        }
        _ => {}
    }
    problems.extend(status.setback.as_ref().map(|setback| match setback {
        Setback::WaitsFor(file) => (State::Held, Problem::Other(waiting_for(file))),
        Setback::Failed(failure) => match failure.kind {
            FailureKind::Error => (State::Failed, Problem::Error(failure.error.clone())),
            FailureKind::OverBudget => (State::Held, Problem::Other(failure.error.message.clone())),
            FailureKind::Stopped => (State::Stopped, Problem::Error(failure.error.clone())),
        },
    }));
    if let Some(error) = status.tests.iter().flat_map(|results| results.failed.values()).next() {
        problems.push((State::Failed, Problem::Error(error.clone())));
    }
    if let Some(error) = super::partitions::first_error(record) {
        problems.push((State::Failed, Problem::Other(error)));
    }
    problems
}
