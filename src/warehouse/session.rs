//! One connection to a warehouse, as three roles: it keeps the ledger, writes tables, and reads.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::meter::Meter;
use super::rows::Rows;
use super::write::{Write, Written};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::graph::{InitStatement, Kind, Layout, Node, Row};
use crate::ledger::{Built, Entry, Values};
use crate::sql::{Column, TableId, TableName};

/// Writes take effect at [`LedgerLog::commit`], and not at all if the session is dropped first.
pub trait Session: LedgerLog + Tables + Reader {
    /// Says whose work follows. `earlier_layout` is the one that its table was last given.
    fn act_for(&mut self, _node: &Node, _earlier_layout: &Arc<Layout>) {}

    /// Says who pays for it.
    fn charge_to(&mut self, _meter: &Meter) {}

    /// Runs statements of `init_sql` that had to wait for the nodes which they read.
    fn run_late_init_sql(&mut self, _statements: &[&InitStatement]) -> Result<()> {
        Ok(())
    }

    /// Runs those of them that can run, for a query that may use any.
    fn try_late_init_sql(&mut self) {}
}

pub trait LedgerLog {
    fn read_ledger(&mut self) -> Result<Stored>;

    fn objects(&mut self) -> Result<Objects>;

    /// Commits the writes so far together with `entries`. `sequence` orders the commits.
    fn commit(&mut self, sequence: u64, entries: &[Entry]) -> Result<(), CommitError>;

    /// Undoes the writes so far.
    fn roll_back(&mut self) -> Result<()>;

    /// Replaces the whole log.
    fn compact(&mut self, sequence: u64, entries: &[Entry]) -> Result<()>;

    /// Adds a run to the history with the next commit, and forgets all but the last `remembered`.
    fn record_run(&mut self, sequence: u64, report: &str, remembered: usize) -> Result<()>;

    /// Newest first.
    fn runs(&mut self, limit: usize) -> Result<Vec<String>>;
}

pub trait Tables {
    fn write(&mut self, write: &Write<'_>) -> Result<Written>;

    /// The rows that the last write removed and added, if it was watched.
    fn delta(&mut self) -> Option<Box<dyn Delta + '_>>;

    /// Runs what had to wait for the commit. See [`Written::is_unfinished`].
    fn finish_writing(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives the node's table its layout's descriptions, labels and options.
    fn apply_metadata(&mut self) -> Result<()> {
        Ok(())
    }

    fn rename(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()>;

    fn copy(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()>;

    fn remove(&mut self, table: &TableName, object: Object) -> Result<()>;

    /// A name for a copy of `table` that lasts as long as the session.
    fn scratch(&mut self, table: &TableName, object: Object) -> Result<TableName>;
}

/// The rows that a write removed and added.
pub trait Delta {
    /// Sets aside the rows that are equal in `columns`, and counts the others.
    fn compare(&mut self, columns: &[String]) -> Result<u64>;

    /// The values of `expression` in the rows that are not set aside, unless there are over `most`.
    fn values(&mut self, expression: &str, most: usize) -> Result<Option<Values>>;
}

pub trait Reader {
    /// Runs a user's query, which cannot write.
    fn user_query(&mut self, sql: &str, limit: Option<usize>) -> Result<Rows>;

    /// A table's first rows, at no cost.
    fn preview(&mut self, table: &TableName, limit: usize) -> Result<Rows> {
        self.user_query(&format!("SELECT * FROM {table} LIMIT {limit}"), Some(limit))
    }

    /// Runs a project's query, which sees this session's writes.
    fn query(&mut self, sql: &str) -> Result<Rows>;

    /// Makes `rows` readable under `name` in this session.
    fn provide(&mut self, name: &str, rows: &[Row]) -> Result<()>;

    /// The columns that a query gives.
    fn describe(&mut self, query: &str) -> Result<Vec<Column>>;

    fn count(&mut self, query: &str) -> Result<u64>;

    /// The `CREATE` statement of each view and macro, and of each table that has a collation.
    fn definitions(&mut self) -> Result<Vec<(TableId, String)>> {
        Ok(Vec::new())
    }

    /// A table as a `FROM` clause can read all of it.
    fn all_rows(&mut self, table: &TableName) -> Result<String> {
        Ok(table.to_string())
    }

    /// Changes when the table's rows or columns do. `None` if that cannot be told.
    fn table_version(&mut self, table: &TableName) -> Result<Option<Digest>>;

    /// The same, and also when their order changes.
    fn sequence_version(&mut self, table: &TableName) -> Result<Option<Digest>> {
        self.table_version(table)
    }

    /// The version of a view in an attached database, whose file does not show its changes. `None` for a table.
    fn attached_view_version(&mut self, _name: &TableId) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// The condition that `expression` is one of `values`. NULL matches NULL.
    fn among(&self, expression: &str, values: &Values) -> String;

    /// The same with nothing but constants, which alone are sure to prune shards. `None` if they are too many.
    fn among_constants(&self, _expression: &str, _values: &Values) -> Option<String> {
        None
    }

    /// The same, where it filters the rows of `table` itself.
    fn rows_among(&self, _table: &Built, expression: &str, values: &Values) -> String {
        self.among(expression, values)
    }

    /// About what part of a table has one of these values, from 0 to 1. `None` if to count would be billed.
    fn share(&mut self, _table: &Built, _expression: &str, _values: &Values) -> Result<Option<f64>> {
        Ok(None)
    }

    /// A few of the values of `expression` that `old` has and `new` lacks.
    fn lost_values(&mut self, old: &TableName, new: &TableName, expression: &str) -> Result<Vec<String>>;

    /// The rows that only one of two tables has, allowing for the order in which floats were summed.
    fn mismatches(&mut self, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)>;
}

pub enum CommitError {
    NotCommitted(Error),
    /// It may have taken effect, so the ledger must be read again.
    InDoubt(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::InDoubt(error)
    }
}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        let (CommitError::NotCommitted(error) | CommitError::InDoubt(error)) = error;
        error
    }
}

pub type Objects = HashMap<TableId, (TableName, Object)>;

/// What a warehouse holds when it is opened.
#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    pub entries: Vec<Entry>,
    pub last_sequence: u64,
    pub objects: Objects,
    /// The name and version of the engine that has opened it. Two versions can round or sort otherwise.
    pub engine: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Table,
    View,
}

impl Object {
    /// What a node of this kind leaves under its name, if anything.
    pub fn of(kind: Kind) -> Self {
        if matches!(kind, Kind::View | Kind::Assertion) { Self::View } else { Self::Table }
    }
}
