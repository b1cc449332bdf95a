//! What a reconcile asks of an engine. Engines hold only their SQL spelling and transport.

pub mod bigquery;
mod columns;
pub mod duckdb;
mod fault;
mod rows;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use fault::*;
pub use rows::Rows;
pub use write::*;

use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::graph::{InitStatement, Layout, Node, Partitioned, Row, Setup};
use crate::ledger::{Built, Entry, FORMAT, Values};
use crate::refuse;
use crate::sql::{Column, TableId, TableName, comma_list};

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

    /// Needs none of the project's set-up, which may be broken, and must not run in a newer release's file.
    fn read_ledger(&self, cancel: &Cancel) -> Result<Stored> {
        self.session(cancel)?.read_ledger()
    }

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

/// The table that lists what `init_sql` has made.
pub fn init_sql_record() -> TableName {
    TableName::new(crate::ledger::OWN_SCHEMA, "init_sql")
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

    /// Runs statements of `init_sql` that had to wait for the nodes which they read.
    fn run_late_init_sql(&mut self, _statements: &[&InitStatement]) -> Result<()> {
        Ok(())
    }
    /// Runs those of them that can run, for a query that may use any.
    fn try_late_init_sql(&mut self) {}

    fn read_ledger(&mut self) -> Result<Stored>;
    /// The `CREATE` statement of each view and macro, and of each table that has a collation.
    fn definitions(&mut self) -> Result<Vec<(TableId, String)>> {
        Ok(Vec::new())
    }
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

    /// The same, and also when their order changes.
    fn sequence_version(&mut self, table: &TableName) -> Result<Option<Digest>> {
        self.table_version(table)
    }
    /// The version of a view in an attached database, whose file does not show its changes. `None` for a table.
    fn attached_view_version(&mut self, _name: &TableId) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Gives the node's table its layout's descriptions, labels and options.
    fn describe_table(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, write: &Write<'_>) -> Result<Written>;
    fn rename(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()>;
    fn copy(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()>;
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

    /// How many rows of `old` none of `queries` gives, counting duplicates, when only `columns` are compared.
    fn lost_rows(&mut self, old: &TableName, queries: &[String], columns: &[&Column]) -> Result<u64> {
        let names = columns.iter().map(|column| old.dialect().identifier(&column.name));
        let list = comma_list(names.chain(["_downriver_row".to_owned()]));
        let weighted = |rows: &str, weight: i8| {
            format!("SELECT {list}, {weight} AS _downriver_weight FROM (SELECT *, TRUE AS _downriver_row FROM {rows})")
        };
        let mut all = vec![weighted(&self.all_rows(old)?, 1)];
        all.extend(queries.iter().map(|query| weighted(&format!("({query}\n)"), -1)));
        let net = format!("SELECT SUM(_downriver_weight) AS n FROM ({}) GROUP BY {list}", all.join(" UNION ALL "));
        let lost = self.query(&format!("SELECT SUM(n) AS n FROM ({net}) WHERE n > 0"))?.rows.concat().pop().flatten();
        Ok(lost.map_or(Ok(0), |rows| rows.parse())?)
    }

    /// A name for a copy of `table` that lasts as long as the session.
    fn scratch(&mut self, table: &TableName, object: Object) -> Result<TableName>;
    /// The rows that only one of two tables has, allowing for the order in which floats were summed.
    fn mismatches(&mut self, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)>;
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
