//! What a node computes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::sql::{Dialect, TableId, TableName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    /// It is part of each node's fingerprint.
    pub fn label(self) -> &'static str {
        self.into()
    }

    /// Whether it stores rows.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Incremental)
    }
}

/// How a table follows from its first query. It displays as what keeps that from being analysed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Shape {
    /// It is the query's result.
    #[default]
    Plain,
    /// It is the query's result for each partition.
    #[strum(to_string = "its partitions")]
    Partitioned,
    /// A hook feeds the query, or changes the table.
    #[strum(to_string = "a hook")]
    Hooked,
    #[strum(to_string = "its being an assertion")]
    Assertion,
    /// A slice would spell a name as that of another table.
    #[strum(to_string = "a name that the search path resolves")]
    SearchPath,
}

impl Shape {
    /// The first departure from a plain query is the one that counts.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        if self == Self::Plain { other } else { self }
    }
}

/// What a node computes. The ledger keeps the one that each table was built from.
#[derive(Clone, Debug, Default, PartialEq)]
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
    pub exports: Option<Digest>,
    /// The tables and views that its statements make anew or drop, and that are therefore its own.
    pub overwrites: BTreeSet<TableId>,
    /// The fingerprint of how its partitions are listed.
    pub listing: Option<Digest>,
    /// Each form that the query can take, with placeholders. The first is the full build's.
    pub queries: Vec<String>,
    /// For GoogleSQL that is built in DuckDB, a digest of a full build's SQL there. It is no logic.
    pub translation: Option<Digest>,
    /// Whether an incremental run has other SQL than a full build.
    pub branches: bool,
    /// For a project whose JavaScript reads the clock, the instant at which this was compiled.
    pub compiled_at: Option<chrono::DateTime<chrono::Utc>>,
    /// Whether secrets were masked in `queries`, so that they cannot be analysed.
    pub is_redacted: bool,
    /// Tables that the queries read.
    pub query_reads: BTreeSet<TableId>,
    /// Tables that hooks, macros and the state query read.
    pub other_reads: BTreeSet<TableId>,
    /// Tables that the partition list reads.
    pub listing_reads: BTreeSet<TableId>,
    pub shape: Shape,
    /// The construct that makes the result depend on something with no version.
    pub unobservable: Option<String>,
    /// Whether it reads files, or a source that cannot be watched.
    pub reads_outside: bool,
    /// Whether it sets a collation, under which unlike values compare as equal.
    pub collates: bool,
    /// For each wildcard table, the `WHERE` condition of each read of it.
    pub shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The column by whose time BigQuery partitions the table, in lower case.
    pub time_column: Option<String>,
    /// The author's claim: a row depends only on input rows within this many days of it.
    pub reach_days: Option<u32>,
    /// For an accumulating node, what its format needs to compile it again without its file.
    pub recipe: Option<serde_json::Value>,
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
