//! Where each output column of a query comes from, and in which keys the query is local.
//!
//! One walk over the syntax tree, with CTEs and views expanded where they are used, gives both.
//! The walk knows a fixed list of constructs. Any other ends it with [`Unproved`], and the caller
//! then assumes that every input row and column reaches every output.

mod expression;
mod from;
mod joins;
mod keys;
mod outline;
pub(super) mod parse;
mod projection;
mod query;
mod restrict;
mod scope;
mod sets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Column, Dialect, TableId, TableName};
use crate::digest::Digest;

/// Stands for every column of a table whose columns are not known.
pub const ANY_COLUMN: &str = "*";

/// What the analysis may know of other tables.
pub trait Catalog {
    fn find(&self, id: &TableId) -> Option<Known<'_>>;
}

pub struct Known<'a> {
    pub name: &'a TableName,
    /// Empty when they are not known.
    pub columns: &'a [Column],
    /// For a view, its query.
    pub view: Option<Result<&'a str, Unproved>>,
}

/// The construct that ended the analysis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unproved(pub String);

fn unproved<T>(construct: impl Into<String>) -> Result<T, Unproved> {
    Err(Unproved(construct.into()))
}

/// The part of a table that a change touches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Changed {
    /// The set of rows, and so every column.
    #[default]
    Rows,
    /// The same rows, with other values in these columns. Names are in lower case.
    Columns(BTreeSet<String>),
}

impl Changed {
    pub const NOTHING: Self = Self::Columns(BTreeSet::new());

    pub fn is_nothing(&self) -> bool {
        *self == Self::NOTHING
    }

    #[must_use]
    pub fn and(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Columns(own), Self::Columns(others)) => Self::Columns(&own | others),
            _ => Self::Rows,
        }
    }
}

/// How a value, or a set of rows, is computed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Of the exact text that it follows from, and of how the names in that text bind. See [`outline`].
    pub digest: Digest,
    pub sources: BTreeSet<(TableId, String)>,
    /// A construct that gives another result on each run.
    pub volatile: Option<String>,
}

impl Trace {
    fn labelled(label: &str) -> Self {
        Self { digest: Digest::of([label]), ..Self::default() }
    }

    fn absorb(&mut self, role: &str, other: &Trace) {
        self.digest = Digest::of([self.digest.as_ref(), role.as_bytes(), other.digest.as_ref()]);
        self.sources.extend(other.sources.iter().cloned());
        self.volatile = self.volatile.take().or_else(|| other.volatile.clone());
    }

    fn reads_any(&self, table: &TableId, columns: &BTreeSet<String>) -> bool {
        self.sources.iter().any(|(id, column)| id == table && (column == ANY_COLUMN || columns.contains(column)))
    }
}

/// One place where the query reads a table. A CTE that is used twice gives two.
#[derive(Clone, Debug)]
struct Scan {
    table: TableId,
    /// The name's place in the query, after the place of each view that leads to it.
    path: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Site {
    range: Range<usize>,
    table: TableId,
    /// The name by which columns are qualified, unless an alias follows in the text.
    implied_alias: Option<String>,
}

/// For an output column *c*: the output rows with *c* in a set depend only on those rows of one
/// scan whose `expression` is in that set.
#[derive(Clone, Debug, PartialEq)]
struct Key {
    expression: String,
    /// Whether *c* is known to have the expression's type. Only then is *f(c)* a key as well.
    same_type: bool,
}

/// By index into the scans.
type Keys = BTreeMap<usize, Key>;

#[derive(Clone, Debug)]
pub struct OutputColumn {
    /// `None` where the engine makes the name up.
    pub name: Option<String>,
    pub trace: Trace,
    keys: Keys,
}

#[derive(Clone, Debug)]
pub struct Lineage {
    pub columns: Vec<OutputColumn>,
    /// Further columns, whose names are not known: a star over a file, for one.
    pub unknown_columns: Option<Trace>,
    pub rows: Trace,
    /// The outermost `ORDER BY`, which sorts the table and does not change its rows.
    pub order: Option<Trace>,

    /// Every column that the text names, used or not. If one goes, the query no longer binds.
    named: BTreeSet<Digest>,
    scans: Vec<Scan>,
    /// The construct at which each scan lost its last key.
    obstacles: BTreeMap<usize, String>,
    /// A construct that rules out every key.
    blocker: Option<String>,
}

impl Lineage {
    pub fn of(sql: &str, dialect: Dialect, catalog: &dyn Catalog) -> Result<Self, Unproved> {
        scope::Resolver::new(dialect, catalog).lineage(sql)
    }

    /// Takes the names that the engine gave the columns.
    #[must_use]
    pub fn named_as(mut self, actual: &[Column]) -> Self {
        if self.unknown_columns.is_none() && self.columns.len() == actual.len() {
            for (column, actual) in self.columns.iter_mut().zip(actual) {
                column.name = Some(actual.name.to_ascii_lowercase());
            }
        }
        self
    }

    pub fn scans(&self, table: &TableId) -> bool {
        self.scans.iter().any(|scan| scan.table == *table)
    }

    pub fn tables(&self) -> BTreeSet<&TableId> {
        self.scans.iter().map(|scan| &scan.table).collect()
    }

    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.columns
            .iter()
            .map(|column| &column.trace)
            .chain(&self.unknown_columns)
            .chain(&self.order)
            .chain([&self.rows])
    }

    /// The columns of `table` on which the result depends. `None` is all of them.
    pub fn used(&self, table: &TableId) -> Option<BTreeSet<String>> {
        let sources = self.traces().flat_map(|trace| &trace.sources).filter(|(id, _)| id == table);
        sources.map(|(_, column)| (column != ANY_COLUMN).then(|| column.clone())).collect()
    }

    /// What a change to `table` can change in the result.
    pub fn reached_by(&self, table: &TableId, change: &Changed) -> Changed {
        let Changed::Columns(columns) = change else { return Changed::Rows };
        let reads = |trace: &Trace| trace.reads_any(table, columns);
        if reads(&self.rows) || self.unknown_columns.iter().chain(&self.order).any(reads) {
            return Changed::Rows;
        }
        self.names_of(self.columns.iter().filter(|column| reads(&column.trace)))
    }

    /// What differs from the result of `old`, when both read the same rows.
    pub fn changed_since(&self, old: &Self) -> Changed {
        let digest = |trace: &Option<Trace>| trace.as_ref().map(|trace| trace.digest);
        if self.rows.digest != old.rows.digest || digest(&self.unknown_columns) != digest(&old.unknown_columns) {
            return Changed::Rows;
        }
        let only_in = |one: &Self, other: &Self| {
            let others: BTreeSet<_> = other.columns.iter().map(|column| (&column.name, column.trace.digest)).collect();
            one.names_of(one.columns.iter().filter(|column| !others.contains(&(&column.name, column.trace.digest))))
        };
        only_in(self, old).and(&only_in(old, self))
    }

    /// Whether `other` binds the same columns, and gives the same ones in the same order.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.named == other.named
            && self.columns.iter().map(|column| &column.name).eq(other.columns.iter().map(|column| &column.name))
            && self.traces().map(|trace| trace.digest).eq(other.traces().map(|trace| trace.digest))
    }

    fn names_of<'a>(&self, columns: impl Iterator<Item = &'a OutputColumn>) -> Changed {
        let Some(names) = columns.map(|column| column.name.clone()).collect::<Option<BTreeSet<String>>>() else {
            return Changed::Rows;
        };
        // Beside columns of unknown names, the engine may have renamed one of the two to `name_1`.
        let renamed: Vec<String> =
            self.unknown_columns.iter().flat_map(|_| &names).map(|name| format!("{name}_1")).collect();
        Changed::Columns(names.into_iter().chain(renamed).collect())
    }

    fn key_column(&self, name: &str) -> Option<&OutputColumn> {
        self.columns.iter().find(|column| column.name.as_deref() == Some(name))
    }

    /// The expressions over `table` that give, from its changed rows, the values of `column` whose
    /// output rows may change. `None` if the query is not local in that column.
    pub fn key_expressions(&self, column: &str, table: &TableId) -> Option<BTreeSet<String>> {
        let keys = &self.key_column(column)?.keys;
        if self.blocker().is_some() || !self.scans(table) {
            return None;
        }
        let scans = self.scans.iter().enumerate().filter(|(_, scan)| scan.table == *table);
        scans.map(|(index, _)| keys.get(&index).map(|key| key.expression.clone())).collect()
    }

    /// For how many of the places where a table is read `column` is a key.
    pub fn key_coverage(&self, column: &str) -> usize {
        self.key_column(column).map_or(0, |column| column.keys.len())
    }

    fn blocker(&self) -> Option<&String> {
        self.blocker.as_ref().or_else(|| self.traces().find_map(|trace| trace.volatile.as_ref()))
    }

    /// The construct that leaves the query with no key for changes to `table`.
    pub fn obstacle(&self, table: &TableId) -> String {
        let has_key = |index: &usize| self.columns.iter().any(|column| column.keys.contains_key(index));
        let keyless = (0..self.scans.len()).find(|index| self.scans[*index].table == *table && !has_key(index));
        match (self.blocker(), keyless) {
            (Some(construct), _) => construct.clone(),
            (None, Some(index)) => match self.obstacles.get(&index) {
                Some(construct) => construct.clone(),
                None => format!("a subquery on {table} that is not matched to the outer row by `=`"),
            },
            (None, None) => format!("no output column of a key type that ties together all reads of {table}"),
        }
    }
}
