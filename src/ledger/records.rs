//! What the ledger records of tables. `stored` has the form in which it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Definition, Kind, Layout, Naming, Row, Shape};
use crate::snapshot::Commit;
use crate::sql::lineage::{Known, Unproved};
use crate::sql::{Column, Family, TableName};

/// Tells apart the tables that a node has had. Partition records belong to one.
pub type Generation = u64;

/// The schema of the ledger, in DuckDB.
pub const OWN_SCHEMA: &str = "_downriver";
pub const JOURNAL_PREFIX: &str = "journal_";

/// Who owns the warehouse, and what it has deployed.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// For a warehouse that several hosts share.
    pub paused: bool,
    /// What the notification webhook was last told to be wrong.
    pub notified: BTreeMap<String, Trouble>,
}

/// What is wrong with a node, or with another subject of a notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Trouble {
    #[strum(to_string = "failed")]
    Failed,
    #[strum(to_string = "is held")]
    Held,
    #[strum(to_string = "was stopped")]
    Stopped,
}

/// A branch or tag, and the project's folder within it.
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

/// A commit that was not deployed, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub commit: Commit,
    pub errors: Vec<Diagnostic>,
}

/// A table that no node builds, as it was when its readers were last told of a change.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its columns, and in `at` the time of its last change.
    pub built: Built,
    /// Of its metadata as a whole.
    pub version: Digest,
    /// By suffix or partition id. A part that is not followed has the default version.
    pub parts: BTreeMap<String, Digest>,
}

/// A table or view as it was last written.
#[derive(Clone, Debug, Default)]
pub struct Built {
    pub definition: Arc<Definition>,
    pub generation: Generation,
    /// Grows with each write.
    pub version: u64,
    /// Writes upstream with a lower version came before this table's inputs were read.
    pub as_of: u64,
    pub columns: Vec<Column>,
    pub rows: u64,
    pub inputs: Inputs,
    /// For an accumulating node, the logic upstream of it.
    pub ancestry: Option<Ancestry>,
    pub state: Option<State>,
    /// What its files were found to hold, for loads that add to it. Only the rules that wrote it can read
    /// it, and it can be made again from the files.
    pub reading: Option<Arc<serde_json::Value>>,
    /// Whether partitions gave unlike columns, so that the table's depend on which were loaded.
    pub has_mixed_partitions: bool,
    /// Whether it holds rows of earlier logic, so that new rows may have other columns.
    pub is_patched: bool,
    /// Whether the node leaves nothing under its name: most operations, and checks that drop themselves.
    pub is_absent: bool,
    /// Whether its rows are stored in the order in which a whole build wrote them, or would.
    pub is_in_order: bool,
    /// The `version` of the last write that may have changed the sequence of its rows.
    pub order_version: u64,
    /// The last loads that may have read half a file, oldest first.
    pub undoable: Vec<UndoableLoad>,
    /// The version of the last upstream change that made all partitions stale.
    pub epoch: u64,
    pub at: DateTime<Utc>,
    /// Why it was written, for people.
    pub reason: String,
    /// How long the last whole build took. `None` for a table that was adopted.
    pub whole_millis: Option<u64>,
    /// What that build was billed.
    pub whole_bytes: u64,
    /// The layout that the table was last given.
    pub layout: Arc<Layout>,
}

impl Built {
    pub fn new(definition: Arc<Definition>, generation: Generation, at: DateTime<Utc>) -> Self {
        Self { definition, generation, version: generation, at, ..Self::default() }
    }

    /// The name of the table while it is built beside the one that readers see.
    pub fn staging_name(&self) -> TableName {
        self.definition.table.sibling("next", self.generation)
    }

    /// Its name once another has replaced it.
    pub fn kept_name(&self) -> TableName {
        self.definition.table.sibling("kept", self.generation)
    }

    /// What a whole build is taken to need. One that was never timed may be slow.
    pub fn expected_millis(&self) -> u64 {
        self.whole_millis.unwrap_or(u32::MAX.into())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.is_named(name))
    }

    pub fn known(&self) -> Known<'_> {
        let definition = &self.definition;
        let query = match definition.shape {
            _ if definition.is_redacted => Err(Unproved(format!("a secret in the view {}", definition.name))),
            Shape::Plain => Ok(definition.queries.first().map_or("", String::as_str)),
            shape => Err(Unproved(format!("{shape} of the view {}", definition.name))),
        };
        Known {
            name: &definition.table,
            columns: &self.columns,
            view: (definition.kind == Kind::View).then_some(query),
        }
    }
}

/// The versions of what a node read from outside the project.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    /// By path, glob or table name.
    pub versions: BTreeMap<String, Digest>,
    /// All that the partition list and the partitions' own files follow from.
    pub partitions: Option<Digest>,
    /// The engine, with its version. Release 0.1.0 did not record it.
    pub engine: Option<String>,
    /// The version of the rules by which its files were read.
    pub reading_rules: Option<u32>,
    /// Today's date, for a derived node whose rows depend on it.
    pub date: Option<String>,
    /// For a view of the files that stand for a wildcard table, the version of each suffix. `versions` covers them.
    pub shards: BTreeMap<String, Digest>,
}

impl Inputs {
    /// Whether any of them can change while downriver runs.
    pub fn can_change(&self) -> bool {
        !self.versions.is_empty() || self.partitions.is_some() || self.date.is_some()
    }

    pub fn digest(&self) -> Digest {
        Digest::of_json(&(&self.versions, self.partitions, &self.engine, self.reading_rules, &self.date))
    }
}

/// A load into an accumulating table that can be taken back, in case a file of it was not yet whole.
#[derive(Clone, Debug)]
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

/// Which rows an [`UndoableLoad`] gave.
#[derive(Clone, Copy, Debug)]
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

/// A text file as far as it was read.
#[derive(Clone, Copy, Debug)]
pub struct FileStart {
    pub size: u64,
    pub content: Digest,
    pub ends_with_newline: bool,
}

/// Upstream logic has changed only if both differ. `columns` is precise, but a new release may
/// compute it otherwise. `nodes` is coarse, and stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ancestry {
    pub nodes: Digest,
    pub columns: Digest,
    /// The logic of each of the node's own columns, with `*` for those whose names the SQL does not
    /// show. `None` for a column that no two runs give alike.
    pub by_column: BTreeMap<String, Option<Digest>>,
}

/// The result of a model's `state` query.
#[derive(Clone, Debug)]
pub struct State {
    /// The fingerprint of the query that gave `row`.
    pub query: Digest,
    pub row: Row,
}

/// One row of a model's partition list, and how its last load went.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    /// Shared, since a node's partitions are copied when one of them changes.
    pub data: Arc<Row>,
    /// The version that was last tried: of its files, its watermark and the node's other inputs.
    pub version: Digest,
    pub watermark: Option<String>,
    /// `None` while it is pending.
    pub executed_on: Option<DateTime<Utc>>,
    pub elapsed_millis: u64,
    pub error: Option<String>,
    /// The model's SQL and options under which it errored.
    pub attempt: Option<Digest>,
    /// Whether the table holds what some run of it gave.
    pub is_loaded: bool,
    /// No longer listed. Its rows stay.
    pub is_missing: bool,
    /// Whether its rows may be stored in another order than its query gave them.
    pub is_shuffled: bool,
    /// The values of `partition_by` whose rows it was the last to write.
    pub wrote: Option<Values>,
}

/// Values of one type, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values {
    pub data_type: String,
    pub values: BTreeSet<Option<String>>,
}

impl Values {
    /// Values of the column that says which partition loaded a row.
    pub fn of_partition_keys<'k>(keys: impl IntoIterator<Item = &'k String>) -> Self {
        Self { data_type: "VARCHAR".to_owned(), values: keys.into_iter().cloned().map(Some).collect() }
    }

    /// Rows are mostly stored in time order, so a filter on these reads little of a table.
    pub fn are_times(&self) -> bool {
        Family::of(&self.data_type).is_temporal()
    }
}

/// A table that a build replaced, under a name of its own.
#[derive(Clone, Debug)]
pub struct Kept {
    pub table: TableName,
    /// `None` for a table that downriver did not make.
    pub built: Option<Built>,
    pub is_view: bool,
    pub at: DateTime<Utc>,
    pub worth: Worth,
}

/// What a kept table holds that its successor does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    /// Nothing that its inputs will not have.
    Replaceable,
    /// No row. Its inputs may lose the values that it has in them.
    Superseded,
    /// Perhaps rows that cannot be computed again.
    Precious,
}

impl Kept {
    /// A table or view that downriver did not make.
    pub fn unknown(table: TableName, is_view: bool, at: DateTime<Utc>) -> Self {
        Self { table, built: None, is_view, at, worth: Worth::Precious }
    }
}
