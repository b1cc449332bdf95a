//! The requests and settings that end a hold.

use serde::{Deserialize, Serialize};

use crate::graph::{Kind, Node};
use crate::ledger::{FailureKind, NodeRecord, Standing};
use crate::wording::shell_word;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Apply,
    FullRefresh,
    /// A full refresh, which `protected` rules out for now.
    Unprotect,
    Restate,
    KeepHistory,
    RunOnEachChange,
    RunWhenAsked,
    RunDaily,
    RunOnce,
    ExceedBudget,
}

/// For the node as it stands.
pub fn of(node: &Node, record: &NodeRecord) -> Vec<Remedy> {
    let status = &record.status;
    match status.standing {
        Standing::Interrupted => vec![Remedy::RunOnce],
        Standing::Held(_) => for_hold(node, record),
        _ if status.failure().is_some_and(|failure| failure.kind == FailureKind::OverBudget) => {
            vec![Remedy::ExceedBudget]
        }
        _ => Vec::new(),
    }
}

pub fn for_hold(node: &Node, record: &NodeRecord) -> Vec<Remedy> {
    let rebuild = if node.policy.is_protected { Remedy::Unprotect } else { Remedy::FullRefresh };
    match (node.kind(), record.accumulates()) {
        (Kind::Incremental, true) => vec![rebuild, Remedy::Restate, Remedy::KeepHistory],
        (Kind::Incremental, false) | (_, true) => vec![rebuild],
        (Kind::Operation, false) => {
            vec![Remedy::RunOnEachChange, Remedy::RunWhenAsked, Remedy::RunDaily, Remedy::RunOnce]
        }
        (_, false) => vec![Remedy::Apply],
    }
}

impl Remedy {
    /// `flags` ends each command, so that it works on the same project and warehouse.
    pub fn text(self, name: &str, flags: &str) -> String {
        let word = shell_word(name);
        let in_yaml = serde_json::Value::from(name);
        let refresh = format!("downriver refresh --model {word}");
        match self {
            Self::Apply => format!("to apply the change: {refresh}{flags}"),
            Self::FullRefresh => format!("to rebuild it all: {refresh} --full-refresh{flags}"),
            Self::Unprotect => format!("to rebuild it all: remove `protected`, then {refresh} --full-refresh{flags}"),
            Self::Restate => {
                format!("to rebuild some partitions and keep the rest: {refresh} --partition FROM..TO{flags}")
            }
            Self::KeepHistory => format!("to apply the change to new rows only: {refresh} --keep-history{flags}"),
            Self::RunOnEachChange => format!("to run it on each change, add to downriver.yaml: auto: [{in_yaml}]"),
            Self::RunWhenAsked => format!("to run it only when asked: manual: [{in_yaml}]"),
            Self::RunDaily => format!("to run it daily: schedules: [{{cron: \"0 6 * * *\", actions: [{in_yaml}]}}]"),
            Self::RunOnce => format!("to run it once: downriver refresh --actions {word}{flags}"),
            Self::ExceedBudget => {
                format!("to let it through: downriver run{flags}; to allow more, raise `bigquery.daily_budget`")
            }
        }
    }
}
