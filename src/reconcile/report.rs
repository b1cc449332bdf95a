//! What a reconcile did. This is the JSON that commands print and that `history` keeps.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::graph::is_false;
use crate::inputs::{Depth, Look};
pub use crate::plan::preview::Scope;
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
    /// How much longer it would have taken to build every node whole, going by their last whole builds.
    pub avoided_ms: u64,
    /// In BigQuery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    /// Those that have passed their `stale_after`, each with the time of its last change.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stale_sources: BTreeMap<String, DateTime<Utc>>,
    pub trigger: Trigger,
    pub started_at: DateTime<Utc>,
    pub elapsed_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// Whether the commit was refused whole, so that the one before it goes on serving.
    #[serde(skip_serializing_if = "is_false")]
    pub is_refused: bool,
    /// Files that do not compile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Diagnostic>,
    /// Why the reconcile as a whole could not finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// A look for changes that no event told of. Of triggers that coincide, the last here is named.
    Rescan,
    Schedule,
    Save,
    Commit,
    Reload,
    Start,
    #[default]
    Run,
    Refresh,
}

impl Trigger {
    pub fn is_by_user(self) -> bool {
        matches!(self, Self::Run | Self::Refresh)
    }

    /// How closely a reconcile looks at inputs that are not on this machine.
    pub fn look(self, is_dev: bool) -> Look {
        let depth = match self {
            Self::Run | Self::Refresh | Self::Start | Self::Reload => Depth::All,
            // A save or a commit runs only what it reaches.
            _ if is_dev => Depth::Unseen,
            Self::Save | Self::Commit => Depth::Unseen,
            Self::Schedule => Depth::All,
            Self::Rescan => Depth::Due,
        };
        Look::new(depth, !self.is_by_user())
    }

    pub fn label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Built,
    Unchanged,
    Failed,
    Skipped,
    Held,
}

impl Outcome {
    pub fn label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    pub rows_written: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    pub reason: String,
    pub id: TableId,
    /// From the start of the reconcile.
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
    /// Whether this only repeats how the node stood before the reconcile.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_standing: bool,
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
            bytes_billed: None,
            reason: reason.into(),
            started_ms: 0,
            elapsed_ms: 0,
            error: None,
            partitions: None,
            notes: Vec::new(),
            stop: None,
            is_standing: false,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.error.is_none() && !matches!(self.outcome, Outcome::Failed | Outcome::Held)
    }
}

impl Report {
    pub fn of_failure(trigger: Trigger, error: &anyhow::Error) -> Self {
        let error = Some(crate::secrets::redact(&format!("{error:#}")));
        Self { trigger, started_at: Utc::now(), error, ..Self::default() }
    }

    pub fn did_something(&self) -> bool {
        self.nodes.iter().any(|node| !node.is_standing && node.outcome != Outcome::Unchanged)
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
