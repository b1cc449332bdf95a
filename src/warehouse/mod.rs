//! What a reconcile asks of an engine. Engines hold only their SQL spelling and transport.

pub mod bigquery;
mod columns;
pub mod duckdb;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::graph::{Layout, NEW_ROW, Node, Partitioned, Row, SchemaChange, Setup};
use crate::ledger::{Built, Entry, FORMAT, Values};
use crate::refuse;
use crate::sql::{Column, Family, TableId, TableName};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub trait Warehouse: Send + Sync {
    /// Applies from the next session on.
    fn configure(&self, setup: &Setup);

    /// Waits while another program holds the warehouse.
    fn session(&self, cancel: &Cancel) -> Result<Box<dyn Session + '_>>;

    /// While held, the warehouse stays open between sessions. Calls nest.
    fn hold(&self, is_held: bool) -> Result<()>;

    /// Does ahead of time what the next session would have to.
    fn warm_up(&self) {}

    /// Opens the warehouse now if that takes no waiting. Call only while it is held.
    fn open_early(&self) {}

    /// Whether another program may have written to it since our last session.
    fn may_have_changed(&self) -> bool;

    /// The program that a session is waiting for.
    fn blocked_by(&self) -> Option<String> {
        None
    }

    /// For each query, the error that the engine's own parser gives. Touches no data.
    fn syntax_errors(&self, queries: &[&str]) -> Result<Vec<Option<Fault>>>;

    /// How many nodes should build at once.
    fn concurrency(&self) -> usize;

    fn cloud(&self) -> Option<&dyn Cloud> {
        None
    }
}

/// What an engine adds that others write to as well, and that bills by the byte.
pub trait Cloud: Sync {
    /// `None` for a table that is absent, or whose metadata does not show its changes.
    fn inspect(&self, cancel: &Cancel, table: &TableName) -> Result<Option<Inspected>>;

    /// By partition id. This takes a query.
    fn partitions(&self, cancel: &Cancel, table: &TableName, whole: Part) -> Result<BTreeMap<String, Part>>;

    /// Each of `values`, with what `expression` gives when `column` has it.
    fn evaluate(
        &self,
        cancel: &Cancel,
        expression: &str,
        column: &str,
        values: &Values,
    ) -> Result<Vec<(Option<String>, Values)>>;

    /// The bytes that a query would read. `None` if a table that it reads is not there yet.
    fn estimate(&self, cancel: &Cancel, query: &str) -> Result<Option<u64>>;

    /// Starts counting bytes afresh. With an allowance, work that would pass it is stopped.
    fn allow(&self, allowance: Option<u64>);

    /// Since then, for one node or for all.
    fn billed(&self, node: Option<&TableId>) -> u64;
}

pub struct Inspected {
    pub columns: Vec<Column>,
    pub version: Digest,
    pub modified: DateTime<Utc>,
    pub is_streaming: bool,
    pub partitioned: Option<Partitioned>,
    /// Of a wildcard table, by suffix.
    pub shards: BTreeMap<String, Part>,
}

#[derive(Clone, Copy)]
pub struct Part {
    pub version: Digest,
    pub modified: DateTime<Utc>,
}

pub fn check_format(format: u64) -> Result<()> {
    if format > FORMAT.into() {
        refuse!("this warehouse has ledger format {format}, and this release reads up to {FORMAT}; upgrade downriver");
    }
    Ok(())
}

/// One connection. Writes take effect at [`Session::commit`], and not at all if it is dropped first.
pub trait Session {
    /// Says whose work follows. `earlier_layout` is the one that its table was last given.
    fn act_for(&mut self, _node: &Node, _earlier_layout: &Arc<Layout>) {}

    fn read_ledger(&mut self) -> Result<Stored>;
    fn objects(&mut self) -> Result<Objects>;
    /// Commits the writes so far together with `entries`. `sequence` orders the commits.
    fn commit(&mut self, sequence: u64, entries: &[Entry]) -> Result<()>;
    /// Runs what had to wait for the commit. See [`Written::is_unfinished`].
    fn finish_writing(&mut self) -> Result<()> {
        Ok(())
    }

    /// The bytes billed for automatic work since this was last asked.
    fn take_spending(&mut self) -> u64 {
        0
    }

    /// Undoes the writes so far.
    fn roll_back(&mut self) -> Result<()>;
    /// Replaces the whole log.
    fn compact(&mut self, sequence: u64, entries: &[Entry]) -> Result<()>;
    /// Adds a run to the history with the next commit, and forgets all but the last `remembered`.
    fn record_run(&mut self, sequence: u64, report: &str, remembered: usize) -> Result<()>;
    /// Newest first.
    fn runs(&mut self, limit: usize) -> Result<Vec<String>>;

    /// Runs a user's query, which cannot write.
    fn look(&mut self, sql: &str, limit: Option<usize>) -> Result<Rows>;
    /// A table's first rows, at no cost.
    fn preview(&mut self, table: &TableName, limit: usize) -> Result<Rows> {
        self.look(&format!("SELECT * FROM {table} LIMIT {limit}"), Some(limit))
    }
    /// Runs a project's query, which sees this session's writes.
    fn query(&mut self, sql: &str) -> Result<Rows>;
    /// Makes `rows` readable under `name` in this session.
    fn provide(&mut self, name: &str, rows: &[Row]) -> Result<()>;
    fn describe(&mut self, query: &str) -> Result<Vec<Column>>;
    fn count(&mut self, query: &str) -> Result<u64>;
    /// A table as a `FROM` clause can read all of it.
    fn all_rows(&mut self, table: &TableName) -> Result<String> {
        Ok(table.to_string())
    }

    /// Changes when the table's rows or columns do. `None` if that cannot be told.
    fn table_version(&mut self, table: &TableName) -> Result<Option<Digest>>;

    /// Gives the node's table its layout's descriptions, labels and options.
    fn describe_table(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, write: &Write<'_>) -> Result<Written>;
    fn rename(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()>;
    fn remove(&mut self, table: &TableName, object: Object) -> Result<()>;

    /// How many rows the last watched write removed or added, when only `columns` are compared.
    fn difference(&mut self, columns: &[String]) -> Result<u64>;
    /// The values of `expression` in the rows of the last [`Session::difference`], unless there
    /// are over `most`.
    fn changed_values(&mut self, expression: &str, most: usize) -> Result<Option<Values>>;
    /// The condition that `expression` is one of `values`. NULL matches NULL.
    fn among(&self, expression: &str, values: &Values) -> String;
    /// The same, where it filters the rows of `table` itself.
    fn rows_among(&self, _table: &Built, expression: &str, values: &Values) -> String {
        self.among(expression, values)
    }
    /// About what part of a table has one of these values, from 0 to 1.
    fn share(&mut self, table: &Built, expression: &str, values: &Values) -> Result<f64>;
    /// A few of the values of `expression` that `old` has and `new` lacks.
    fn lost_values(&mut self, old: &TableName, new: &TableName, expression: &str) -> Result<Vec<String>>;

    /// A name for a copy of `table` that lasts as long as the session.
    fn scratch(&mut self, table: &TableName, object: Object) -> Result<TableName>;
    /// The rows that only one of two tables has, allowing for the order in which floats were summed.
    fn mismatches(&mut self, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)>;
}

/// Starts the message of a fault in a statement before or after the query.
pub const IN_HOOK: &str = "in a hook: ";

pub type Objects = HashMap<TableId, (TableName, Object)>;

/// What a warehouse holds when it is opened.
#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    pub entries: Vec<Entry>,
    pub last_sequence: u64,
    pub objects: Objects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Table,
    View,
}

pub struct Write<'a> {
    pub table: &'a TableName,
    pub change: Change<'a>,
    pub before: &'a [String],
    pub after: &'a [String],
    /// The columns in which old and new rows will be compared.
    pub watch: Option<&'a [String]>,
}

impl<'a> Write<'a> {
    pub fn new(table: &'a TableName, change: Change<'a>) -> Self {
        Self { table, change, before: &[], after: &[], watch: None }
    }
}

pub enum Change<'a> {
    View(&'a str),
    Table(&'a str),
    /// Another table takes this one's place. This one is renamed to `keep_as`, or dropped.
    Swap {
        with: &'a TableName,
        keep_as: Option<&'a TableName>,
    },
    Load(Load<'a>),
    /// Only the hooks run.
    Statements,
}

/// Adds the rows of some queries, in place of some of the rows that are there.
pub struct Load<'a> {
    /// Each with the partition key to store beside its rows, if any.
    pub sources: Vec<(Option<&'a str>, &'a str)>,
    pub replaces: Replaces<'a>,
    /// See [`crate::graph::Loading::replaces_only`].
    pub replaces_only: &'a [String],
    pub refuses_rival_rows: bool,
    /// `None` creates the table.
    pub columns: Option<&'a [Column]>,
    pub fit: Fit,
    /// Whether a query among several may rely on the order in which its file holds its rows.
    pub keeps_order: bool,
}

impl<'a> Load<'a> {
    pub fn new(
        sources: Vec<(Option<&'a str>, &'a str)>,
        replaces: Replaces<'a>,
        columns: &'a [Column],
        fit: Fit,
    ) -> Self {
        Self {
            sources,
            replaces,
            replaces_only: &[],
            refuses_rival_rows: false,
            columns: (!columns.is_empty()).then_some(columns),
            fit,
            keeps_order: true,
        }
    }

    /// `replaces_only` as two runs of `AND …`: those that name the new row, and those that do not.
    /// The latter can stay outside a subquery, where a bare column is the table's.
    fn conditions(&self) -> (String, String) {
        let each = self.replaces_only.iter().map(|condition| format!(" AND ({condition}\n)"));
        each.partition(|condition| condition.to_uppercase().contains(NEW_ROW))
    }
}

pub enum Replaces<'a> {
    Nothing,
    Where(String),
    /// Rows that agree with a new row in these columns.
    Matching(&'a [String]),
    /// Rows that share a value of this expression with a new row, or that have one of these values.
    ValuesOf(&'a str, Option<&'a Values>),
}

/// What to do when new rows have other columns than the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Exact,
    ByName(SchemaChange),
    /// By name where the names agree, else in order.
    ByNameOrPosition(SchemaChange),
}

#[derive(Default)]
pub struct Written {
    pub rows_added: u64,
    pub rows_removed: u64,
    /// Set when the table was counted, as after a hook.
    pub total_rows: Option<u64>,
    pub columns: Vec<Column>,
    /// Whether the hooks left nothing under the table's name.
    pub is_absent: bool,
    /// Whether new rows had other columns than the table.
    pub was_fitted: bool,
    /// Whether some hooks can run only after the commit.
    pub is_unfinished: bool,
    /// Whether the object was made anew, without its layout's descriptions.
    pub lacks_description: bool,
    /// For [`Replaces::ValuesOf`], the values in the new rows, if they are few.
    pub values: Option<Values>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    pub columns: Vec<Column>,
    /// Each value as the engine prints it.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Rows {
    /// Rows as JSON objects. A number that JSON would round stays text.
    pub fn objects(&self) -> Vec<Row> {
        let object = |row: &Vec<Option<String>>| {
            let values = self.columns.iter().zip(row);
            values
                .map(|(column, text)| {
                    (column.name.clone(), text.as_deref().map(|text| typed(text, &column.data_type)).into())
                })
                .collect()
        };
        self.rows.iter().map(object).collect()
    }
}

fn typed(text: &str, data_type: &str) -> serde_json::Value {
    let parsed = || serde_json::from_str::<serde_json::Value>(text).ok();
    let value = match Family::of(data_type) {
        Family::Nested | Family::Boolean | Family::Float => parsed(),
        Family::Integer => parsed().filter(|number| !number.is_f64()),
        Family::Decimal if text.trim_end_matches('0').len() <= 15 => parsed(),
        Family::Timestamp if data_type.ends_with("ZONE") => {
            chrono::DateTime::parse_from_str(text, "%F %T%.f%#z").ok().map(|time| serde_json::json!(time.to_utc()))
        }
        Family::Timestamp => {
            chrono::NaiveDateTime::parse_from_str(text, "%F %T%.f").ok().map(|time| serde_json::json!(time.and_utc()))
        }
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}

/// Marks an error of a commit that is known not to have taken effect.
#[derive(Debug)]
pub struct NotCommitted;

impl fmt::Display for NotCommitted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("nothing was changed")
    }
}

/// Marks an error in keeping a table's old rows for a comparison.
#[derive(Debug)]
pub struct CannotWatch;

impl fmt::Display for CannotWatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the old rows could not be kept")
    }
}

/// An error from the engine.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// The number and text of the line at fault.
    pub line: Option<(usize, String)>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The SQL is wrong, whatever the data.
    Query,
    Data,
    /// Worth trying again at once: a dropped connection, a conflict.
    Passing,
    /// Worth trying again later: a full disk, too little memory.
    Resources,
}

impl Fault {
    pub fn passing(message: String) -> Self {
        Self { message, line: None, cause: Cause::Passing }
    }

    pub fn in_data(message: String) -> Self {
        Self { message, line: None, cause: Cause::Data }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
