//! What an engine's metadata tells of tables that others fill.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::meter::Meter;
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::Partitioned;
use crate::ledger::Values;
use crate::sql::{Column, TableName};

pub trait SourceWatcher: Sync {
    /// `None` for a table that is absent, or whose metadata does not show its changes.
    fn inspect(&self, cancel: &Cancel, table: &TableName) -> Result<Option<Inspected>>;

    /// By partition id. This takes a query.
    fn partitions(
        &self,
        cancel: &Cancel,
        meter: &Meter,
        table: &TableName,
        whole: Part,
    ) -> Result<BTreeMap<String, Part>>;

    /// Each of `values`, with what `expression` gives when `column` has it.
    fn evaluate(
        &self,
        cancel: &Cancel,
        meter: &Meter,
        expression: &str,
        column: &str,
        values: &Values,
    ) -> Result<Vec<(Option<String>, Values)>>;
}

/// A source table's metadata.
pub struct Inspected {
    pub columns: Vec<Column>,
    pub version: Digest,
    pub modified: DateTime<Utc>,
    pub is_streaming: bool,
    pub partitioned: Option<Partitioned>,
    /// Of a wildcard table, by suffix.
    pub shards: BTreeMap<String, Part>,
}

/// A shard or partition of a source table.
#[derive(Clone, Copy)]
pub struct Part {
    pub version: Digest,
    pub modified: DateTime<Utc>,
}

impl Part {
    /// Names the one part of a table whose shards or partitions are not known.
    pub const WHOLE: &str = "";
}
