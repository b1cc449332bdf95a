//! What the ledger stores. These types are the stored format: see [`super::FORMAT`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Definition, Layout, Naming, Row, is_false};
use crate::snapshot::Commit;
use crate::sql::lineage::Changed;
use crate::sql::{Column, Family, TableId, TableName};

/// Tells apart the tables that a node has had. Partition records belong to one.
pub type Generation = u64;

/// One change to the ledger. `None` removes the record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Project(Box<Project>),
    Built(TableId, Option<Box<Built>>),
    Status(TableId, Box<Status>),
    Partition(TableId, Generation, String, Option<Box<Partition>>),
    ForgetPartitions(TableId, Generation),
    /// What the first node has yet to absorb from the second.
    Owed(TableId, TableId, Box<Owed>),
    Settled(TableId),
    Aside(TableId, Option<Box<Built>>),
    Kept(TableId, Generation, Option<Box<Kept>>),
    Source(TableId, Option<Box<Source>>),
    /// Adds to the bytes billed for automatic work in the hour that starts at this time.
    Spent(DateTime<Utc>, u64),
}

/// A table in BigQuery that no node builds, as it was when its readers were last told of a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// Its columns, and in `at` the time of its last change.
    pub built: Built,
    /// Of its metadata as a whole.
    pub version: Digest,
    /// By suffix or partition id. A part that is not followed has the default version.
    pub parts: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    pub environment: String,
    /// The folder that was last applied, unless a branch owns the warehouse.
    pub folder: Option<String>,
    pub branch: Option<Branch>,
    /// The last commit that compiled.
    pub deployed: Option<Commit>,
    pub refused: Option<Refused>,
    /// The `--vars` of the deployment, less secrets.
    pub variables: BTreeMap<String, String>,
    pub naming: Naming,
    pub paused: bool,
    /// What the notification webhook was last told to be wrong.
    pub notified: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    /// Without credentials.
    pub url: String,
    /// `None` is the remote's default branch.
    pub name: Option<String>,
    pub subdir: String,
}

impl std::fmt::Display for Branch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} of {}", self.name.as_deref().unwrap_or("the default branch"), self.url)?;
        if self.subdir.is_empty() { Ok(()) } else { write!(formatter, ", folder {}", self.subdir) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub commit: Commit,
    pub errors: Vec<Diagnostic>,
}

/// A table or view as it was last written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Built {
    pub definition: Arc<Definition>,
    pub generation: Generation,
    /// Changes with each write.
    pub version: u64,
    pub columns: Vec<Column>,
    pub rows: u64,
    pub inputs: Inputs,
    /// For an accumulating node, the logic upstream of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ancestry: Option<Ancestry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// Whether partitions gave unlike columns, so that the table's depend on which were loaded.
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_mixed_partitions: bool,
    /// Whether it holds rows of earlier logic, so that new rows may have other columns.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_patched: bool,
    /// Whether the node leaves nothing under its name: most operations, and checks that drop themselves.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_absent: bool,
    /// Whether its rows are stored in the order in which a whole build wrote them, or would.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_in_order: bool,
    /// The `version` of the last write that may have changed the sequence of its rows.
    #[serde(default)]
    pub order_version: u64,
    /// The last loads that may have read half a file, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undoable: Vec<UndoableLoad>,
    /// The version of the last upstream change that made all partitions stale.
    #[serde(default)]
    pub epoch: u64,
    pub at: DateTime<Utc>,
    pub reason: String,
    /// How long the last whole build took.
    pub whole_millis: u64,
    /// What it was billed.
    #[serde(default)]
    pub whole_bytes: u64,
    /// The layout that the table was last given.
    #[serde(default, skip_serializing_if = "Layout::is_plain")]
    pub layout: Arc<Layout>,
}

/// The versions of what a node read from outside the project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    /// By path, glob or table name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, Digest>,
    /// All that the partition list and the partitions' own files follow from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Digest>,
    /// The engine, with its version. Release 0.1.0 did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// Today's date, for a derived node whose rows depend on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
}

impl Inputs {
    /// Whether any of them can change while downriver runs.
    pub fn can_change(&self) -> bool {
        !self.versions.is_empty() || self.partitions.is_some() || self.date.is_some()
    }
}

/// A load into an accumulating table that can be taken back, in case a file of it was not yet whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoableLoad {
    pub rows: LoadedRows,
    pub partition: Option<String>,
    /// The text files that were new to it, by path.
    pub files: BTreeMap<String, FileStart>,
    /// The versions of all else that was. It cannot be made again once one of these is gone.
    pub others: BTreeSet<Digest>,
    /// What the load was given.
    pub was_incremental: bool,
    pub state: Option<State>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadedRows {
    /// It made the table, so they are this many from its start.
    First(u64),
    /// The number of the table that notes the rows which it added and removed.
    Journal(u64),
}

impl UndoableLoad {
    pub fn journal(&self) -> Option<TableName> {
        match self.rows {
            LoadedRows::First(_) => None,
            LoadedRows::Journal(number) => Some(journal_name(number)),
        }
    }
}

pub fn journal_name(number: u64) -> TableName {
    TableName::new(OWN_SCHEMA, &format!("{JOURNAL_PREFIX}{number}"))
}

/// The schema of the ledger, in DuckDB.
pub const OWN_SCHEMA: &str = "_downriver";
pub const JOURNAL_PREFIX: &str = "journal_";

/// A text file as far as it was read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileStart {
    pub size: u64,
    pub content: Digest,
    pub ends_with_newline: bool,
}

/// Upstream logic has changed only if both differ. `columns` is precise, but a new release may
/// compute it otherwise. `nodes` is coarse, and stable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestry {
    pub nodes: Digest,
    pub columns: Digest,
    /// The logic of each of the node's own columns, with `*` for those whose names the SQL does not
    /// show. `None` for a column that no two runs give alike.
    #[serde(default)]
    pub by_column: BTreeMap<String, Option<Digest>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    /// The fingerprint of the query that gave `row`.
    pub query: Digest,
    pub row: Row,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Partition {
    pub data: Row,
    /// The version that was last tried: of its files, its watermark and the node's other inputs.
    pub version: Digest,
    pub watermark: Option<String>,
    /// `None` while it is pending.
    pub executed_on: Option<DateTime<Utc>>,
    pub elapsed_millis: u64,
    pub error: Option<String>,
    /// Whether the table holds what some run of it gave.
    pub is_loaded: bool,
    /// No longer listed. Its rows stay.
    pub is_missing: bool,
    /// Whether its rows may be stored in another order than its query gave them.
    #[serde(skip_serializing_if = "is_false")]
    pub is_shuffled: bool,
    /// The values of `partition_by` whose rows it was the last to write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrote: Option<Values>,
}

/// Values of one type, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Values {
    #[serde(rename = "type")]
    pub data_type: String,
    pub values: BTreeSet<Option<String>>,
}

impl Values {
    /// Rows are mostly stored in time order, so a filter on these reads little of a table.
    pub fn are_times(&self) -> bool {
        Family::of(&self.data_type).is_temporal()
    }
}

/// Work that a change upstream leaves a node with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    /// Changes with each addition.
    pub version: u64,
    /// What may change in the node's own table.
    pub reach: Changed,
    /// For each output column that is a key, the values whose rows are stale.
    pub keys: BTreeMap<String, Values>,
    /// For a node with a reach, the dates of the rows that changed upstream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub days: Option<BTreeSet<NaiveDate>>,
    /// Why there are no keys.
    pub obstacle: Option<String>,
    /// How much of the upstream table changed, from 0 to 1.
    pub share: f64,
    /// The partitions that a user restated upstream, which an accumulating node replaces too.
    pub backfill: BTreeSet<String>,
    /// Whether any of the change came from elsewhere than a backfill.
    pub has_new_data: bool,
}

/// All that is known of a node apart from its table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// After `restore`, the logic that must not replace the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_against: Option<Digest>,
    /// Set while an operation that may write outside the warehouse has started and not finished.
    #[serde(skip_serializing_if = "is_false")]
    pub is_cut_off: bool,
    /// The file that it has not loaded, because that is still being written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// When its schedule was last served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticked: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<TestResults>,
}

impl Status {
    pub fn is_over_budget(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.is_over_budget)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// All that the attempt depended on. While it stays the same, so would the error.
    pub attempt: Digest,
    pub logic: Digest,
    pub error: Diagnostic,
    pub count: u32,
    /// Set for an error that may pass by itself.
    pub retry_at: Option<DateTime<Utc>>,
    /// Whether nothing is wrong with the node but its price.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_over_budget: bool,
}

impl Failure {
    pub const LONGEST_DELAY: TimeDelta = TimeDelta::hours(1);

    /// A retry that is further off than any delay means that the clock was set back.
    pub fn is_due(&self, now: DateTime<Utc>) -> bool {
        self.retry_at.is_some_and(|time| time <= now || time > now + Self::LONGEST_DELAY * 2)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The logic that was held, with all that is upstream of it.
    pub logic: Digest,
    pub reason: String,
    /// Whether a build had to be paid for to learn this, so that it is not tried again unasked.
    pub was_built: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestResults {
    /// The tests' logic and the versions of the tables that they read.
    pub subject: Digest,
    pub passed: Vec<String>,
    pub failed: BTreeMap<String, Diagnostic>,
}

/// A table that a build replaced, under a name of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub table: TableName,
    /// `None` for a table that downriver did not make.
    pub built: Option<Built>,
    pub is_view: bool,
    pub at: DateTime<Utc>,
    /// Whether it may hold rows that its successor lacks.
    pub is_precious: bool,
    /// Whether its successor was seen to have them all, so that `prune` need not be forced.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_superseded: bool,
}

impl Kept {
    /// A table or view that downriver did not make.
    pub fn unknown(table: TableName, is_view: bool, at: DateTime<Utc>) -> Self {
        Self { table, built: None, is_view, at, is_precious: true, is_superseded: false }
    }
}
