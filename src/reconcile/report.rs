//! What a run did. This is the JSON that commands print and that `history` keeps.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::request::Trigger;
use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::error::Error;
pub use crate::plan::Scope;
use crate::snapshot::Commit;
use crate::sql::TableId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The commit's id or, for a folder, a digest of the project's logic.
    pub revision: String,
    pub ok: bool,
    /// Untouched nodes are only counted.
    pub nodes: Vec<NodeReport>,
    pub untouched: usize,
    /// The nodes that an earlier run was still building. They and their readers are left to a later run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub still_building: Vec<String>,
    /// Tests that this run tried, and that passed.
    pub tests_passed: usize,
    /// How much longer it would have taken to build every node whole, going by their last whole builds.
    pub avoided_ms: u64,
    /// Where the engine bills by the byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    /// Those that have passed their `stale_after`, each with the time of its last change.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stale_sources: BTreeMap<String, DateTime<Utc>>,
    pub trigger: Trigger,
    /// What a user asked for, as on the command line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    pub started_at: DateTime<Utc>,
    pub elapsed_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Whether the commit was refused whole, so that the one before it goes on serving.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_refused: bool,
    /// Files that do not compile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Diagnostic>,
    /// Remarks that concern several nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why the run as a whole could not finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Built,
    Unchanged,
    Failed,
    Skipped,
    Held,
}

/// One node's part in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    pub rows_written: u64,
    /// Of a slice or a load: the rows in whose place those were written.
    #[serde(default)]
    pub rows_replaced: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    pub reason: String,
    pub id: TableId,
    /// From the start of the run.
    pub started_ms: u64,
    pub elapsed_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Diagnostic>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<PartitionCounts>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why it was cut short, if it was.
    #[serde(skip)]
    pub stop: Option<Stop>,
    /// Whether this only repeats how the node stood before the run.
    #[serde(default, rename = "is_standing", skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionCounts {
    pub loaded: usize,
    pub removed: usize,
    /// These two count all that the table has, not only this run's.
    pub errored: usize,
    pub missing: usize,
}

impl NodeReport {
    pub fn new(id: &TableId, name: &str, outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            id: id.clone(),
            outcome,
            scope: None,
            rows_written: 0,
            rows_replaced: 0,
            bytes_billed: None,
            reason: reason.into(),
            started_ms: 0,
            elapsed_ms: 0,
            error: None,
            partitions: None,
            notes: Vec::new(),
            stop: None,
            is_repeat: false,
        }
    }

    #[must_use]
    pub fn repeated(self) -> Self {
        Self { is_repeat: true, ..self }
    }

    pub fn is_ok(&self) -> bool {
        self.error.is_none() && !matches!(self.outcome, Outcome::Failed | Outcome::Held)
    }

    /// Whether it is told as soon as the node ends. The rest is told with the run's report.
    pub fn is_told_at_once(&self) -> bool {
        !self.is_repeat && self.outcome != Outcome::Skipped
    }

    pub fn is_news(&self) -> bool {
        !self.is_repeat && self.outcome != Outcome::Unchanged
    }
}

impl Report {
    pub fn of_failure(trigger: Trigger, error: &Error) -> Self {
        let error = Some(crate::secrets::redact(&error.to_string()));
        Self { trigger, started_at: Utc::now(), error, ..Self::default() }
    }

    pub fn did_something(&self) -> bool {
        self.nodes.iter().any(NodeReport::is_news)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.nodes.iter().filter(|node| node.outcome == outcome).count()
    }

    pub fn exit_status(&self) -> u8 {
        match (self.ok, self.errors.is_empty()) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => 2,
        }
    }
}
