//! What a node computes, in the form that the ledger stores.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::sql::{Dialect, TableId, TableName};

/// [`Definition::reshaped_by`] of a table that is nothing but its query's result for each partition.
pub const BY_PARTITIONS: &str = "its partitions";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    View,
    #[default]
    Table,
    /// Accumulating: it may hold history that its inputs no longer have.
    Incremental,
    /// A view that must have no rows.
    Assertion,
    /// Statements that run for what they do.
    Operation,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Table => "table",
            Self::Incremental => "incremental",
            Self::Assertion => "assertion",
            Self::Operation => "operation",
        }
    }
}

/// What a node computes. The ledger keeps the one that each table was built from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub table: TableName,
    pub file: String,
    pub kind: Kind,
    /// Changes when a build from scratch could give other rows.
    pub logic: Digest,
    /// The part of the logic that the queries' text does not show: settings, macros, conditions.
    pub context: Digest,
    /// Changes with anything else here, but for comments and spacing.
    pub details: Digest,
    /// The fingerprint of the hooks that only export, grant or describe. They are no logic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exports: Option<Digest>,
    /// The tables and views that its statements make anew or drop, and that are therefore its own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overwrites: BTreeSet<TableId>,
    /// The fingerprint of how its partitions are listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Digest>,
    /// Each form that the query can take, with placeholders. The first is the full build's.
    pub queries: Vec<String>,
    /// Whether an incremental run has other SQL than a full build.
    #[serde(default, skip_serializing_if = "is_false")]
    pub branches: bool,
    /// For a project whose JavaScript reads the clock, the instant at which this was compiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiled_at: Option<chrono::DateTime<chrono::Utc>>,
    /// Whether secrets were masked in `queries`, so that they cannot be analysed.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_redacted: bool,
    /// Tables that the queries read.
    pub query_reads: BTreeSet<TableId>,
    /// Tables that hooks, macros and the state query read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_reads: BTreeSet<TableId>,
    /// Tables that the partition list reads.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub listing_reads: BTreeSet<TableId>,
    /// Why the table is not simply its first query's result, such as a hook that writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reshaped_by: Option<String>,
    /// The construct that makes the result depend on something with no version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unobservable: Option<String>,
    /// Whether it reads files, or a source that cannot be watched.
    #[serde(default, skip_serializing_if = "is_false")]
    pub reads_outside: bool,
    /// Whether it sets a collation, under which unlike values compare as equal.
    #[serde(default, skip_serializing_if = "is_false")]
    pub collates: bool,
    /// For each wildcard table, the `WHERE` condition of each read of it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The column by whose time BigQuery partitions the table, in lower case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_column: Option<String>,
    /// The author's claim: a row depends only on input rows within this many days of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach_days: Option<u32>,
    /// For an accumulating node, what its format needs to compile it again without its file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<serde_json::Value>,
}

pub fn is_false(flag: &bool) -> bool {
    !flag
}

impl Definition {
    /// Stands for a table that someone else fills.
    pub fn of_source(table: &TableName) -> Self {
        Self { name: table.name.clone(), table: table.clone(), queries: vec![String::new()], ..Self::default() }
    }

    pub fn dialect(&self) -> Dialect {
        self.table.dialect()
    }

    pub fn has_same_reads(&self, other: &Self) -> bool {
        self.query_reads == other.query_reads && self.other_reads == other.other_reads
    }

    pub fn reads(&self) -> impl Iterator<Item = &TableId> {
        self.query_reads.iter().chain(&self.other_reads).chain(&self.listing_reads)
    }
}
