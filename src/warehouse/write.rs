//! A write to one table, and what came of it.

use super::session::Object;
use crate::graph::{NEW_ROW, SchemaChange, Script, Strategy};
use crate::ledger::{UndoableLoad, Values};
use crate::sql::{Column, TableName};

/// A change to one table, with the statements around it.
pub struct Write<'a> {
    pub table: &'a TableName,
    pub change: Change<'a>,
    pub before: &'a [String],
    pub after: &'a [String],
    /// The columns in which old and new rows will be compared.
    pub watch: Option<&'a [String]>,
    pub order: Order,
    /// Earlier loads to take back first, in this order.
    pub undoes: &'a [UndoableLoad],
}

/// What must become of the order of a table's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Any,
    /// New rows are stored as the query gives them.
    Kept,
    /// The same, and the table is compared with the one that it replaces, row by row.
    Compared,
}

impl<'a> Write<'a> {
    pub fn new(table: &'a TableName, change: Change<'a>) -> Self {
        Self { table, change, before: &[], after: &[], watch: None, order: Order::Any, undoes: &[] }
    }

    #[must_use]
    pub fn with_hooks(self, script: &'a Script) -> Self {
        Self { before: &script.before, after: &script.after, ..self }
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
    /// Stores the same rows partition by partition, in the order of these keys.
    Sort(&'a [String]),
    /// Only the hooks run.
    Statements,
}

impl<'a> Change<'a> {
    /// Makes the object from nothing.
    pub fn create(object: Object, query: &'a str) -> Self {
        match object {
            Object::Table => Self::Table(query),
            Object::View => Self::View(query),
        }
    }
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
    /// Whether the sources may be rewritten as one query.
    pub may_scan_once: bool,
    /// The table in which to note the rows that it adds and removes, so that it can be taken back.
    pub journal: Option<TableName>,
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
            may_scan_once: false,
            journal: None,
        }
    }

    /// `replaces_only` as two runs of `AND …`: those that name the new row, and those that do not.
    /// The latter can stay outside a subquery, where a bare column is the table's.
    pub(super) fn conditions(&self) -> (String, String) {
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

impl<'a> Replaces<'a> {
    /// `earlier` are the values that the same partition wrote before.
    pub fn of(strategy: &'a Strategy, earlier: Option<&'a Values>) -> Self {
        match strategy {
            Strategy::Append | Strategy::OwnRows => Self::Nothing,
            Strategy::Merge(keys) => Self::Matching(keys),
            Strategy::Overwrite(expression) => Self::ValuesOf(expression, earlier),
        }
    }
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
    /// Whether the columns that the table had before hold the same values in the same order.
    pub is_same_sequence: bool,
    /// Whether one scan read all sources, so that far more could be loaded at once.
    pub was_one_scan: bool,
    /// Whether some hooks can run only after the commit.
    pub is_unfinished: bool,
    /// Whether the object was made anew, without its layout's descriptions.
    pub lacks_metadata: bool,
    /// For [`Replaces::ValuesOf`], the values in the new rows, if they are few.
    pub values: Option<Values>,
}

impl Written {
    /// How many rows the table has now.
    pub fn rows_after(&self, before: u64) -> u64 {
        self.total_rows.unwrap_or((before + self.rows_added).saturating_sub(self.rows_removed))
    }
}
