//! Writes GoogleSQL as DuckDB's SQL that gives the same answer, or refuses it.
//!
//! The passes are `parse`, `resolve` (names and types), `rewrite`, `tune` and `print`. `script` runs them for
//! each statement. A table whose columns are not known still translates, which is enough to tell what
//! a query reads. Only SQL that was translated with all its tables known is meant to be run.

mod parse;
mod print;
mod resolve;
mod rewrite;
pub mod runtime;
mod script;
mod signatures;
mod syntax;
mod tree;
mod tune;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use resolve::Resolver;
pub use script::{Control, EXECUTES, Followed};
use syntax::{Definition, Routine, StatementForm};

use super::limits::{self, LONGEST_SQL};
use super::tokens::{self, SyntaxError};
use super::{Column, Dialect, TableId};
use crate::digest::Digest;

/// What there is in the warehouse.
pub trait Catalog {
    fn columns(&self, table: &TableId) -> Option<Vec<Column>>;

    /// Whether a table that it does not know is not there.
    fn is_warehouse(&self) -> bool {
        true
    }

    /// The type of one of DuckDB's variables, for a statement that is translated while its script runs.
    fn variable(&self, _name: &str) -> Option<String> {
        None
    }
}

/// Knows no table.
pub struct NoCatalog;

impl Catalog for NoCatalog {
    fn is_warehouse(&self) -> bool {
        false
    }
    fn columns(&self, _table: &TableId) -> Option<Vec<Column>> {
        None
    }
}

/// What all of a project's SQL shares.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// UTC if there is none.
    pub time_zone: Option<String>,
    routines: BTreeMap<TableId, Arc<Routine>>,
    routines_text: Digest,
}

impl Surroundings {
    pub fn new(time_zone: Option<&str>) -> Self {
        Self { time_zone: time_zone.map(str::to_owned), ..Self::default() }
    }

    /// Takes in the functions and procedures that a script stores. Each call is replaced by their text.
    pub fn learn_routines(&mut self, sql: &str) {
        let lower = sql.to_ascii_lowercase();
        if !lower.contains("function") && !lower.contains("procedure") {
            return;
        }
        for statement in parse::script(sql).unwrap_or_default() {
            if let StatementForm::Definition(Definition::Routine(routine)) = statement.form
                && !routine.is_temporary
            {
                self.routines_text = self.routines_text.and(&sql[statement.at..statement.end]);
                self.routines.insert(resolve::table_id(&routine.path), routine);
            }
        }
    }
}

impl PartialEq for Surroundings {
    fn eq(&self, other: &Self) -> bool {
        self.time_zone == other.time_zone && self.routines_text == other.routines_text
    }
}

/// Why some SQL is not translated, and at which of its bytes.
#[derive(Debug)]
struct Refusal {
    at: usize,
    message: String,
}

impl Refusal {
    fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    /// For what BigQuery has and DuckDB lacks.
    fn of(at: usize, construct: impl Display) -> Self {
        Self::new(at, format!("{construct} is not translated to DuckDB"))
    }

    fn within(self, sql: &str) -> SyntaxError {
        SyntaxError { line: crate::diagnostic::line_at(sql, self.at), message: self.message }
    }
}

type Result<T, Error = Refusal> = std::result::Result<T, Error>;

/// Translates the pieces of one script, in order.
pub struct Translator<'a> {
    resolver: Resolver<'a>,
    /// What was left out because it matters only in BigQuery.
    pub passed_over: BTreeSet<&'static str>,
    /// How many labels and hidden variables have been given out.
    serial: usize,
    /// Whether a statement so far runs SQL that is computed.
    has_executed: bool,
    unknown_table: Option<TableId>,
    pub tuning: Tuning,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    /// As the query is written, so that it can be analysed and restricted.
    Off,
    /// Only to be run.
    On,
}

/// The table that takes a query's rows.
#[derive(Clone, Copy)]
pub enum Fills<'a> {
    Nothing,
    /// Later statements find it with the query's columns.
    New(&'a TableId),
    /// Its structs take the query's by position.
    Existing(&'a TableId),
}

/// What a query's rows are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// As in BigQuery, a NULL array is stored as an empty one.
    Table,
    View,
}

impl<'a> Translator<'a> {
    pub fn new(surroundings: &'a Surroundings, catalog: &'a dyn Catalog) -> Self {
        Self {
            resolver: Resolver::new(surroundings, catalog),
            passed_over: BTreeSet::new(),
            serial: 0,
            has_executed: false,
            unknown_table: None,
            tuning: Tuning::Off,
        }
    }

    pub fn query(&mut self, sql: &str, purpose: Purpose, fills: Fills<'_>) -> Result<String, SyntaxError> {
        self.whole(sql, |own| {
            own.resolver.unknown_table = None;
            let mut relation = own.resolver.result(&parse::query(sql)?, purpose)?;
            if let (Some(table), true) = (&own.resolver.unknown_table, own.waits_for_columns()) {
                return own.resolver.refuse(format!("a query of {table}, which only EXECUTE IMMEDIATE can have made,"));
            }
            own.unknown_table = own.resolver.unknown_table.clone();
            match fills {
                Fills::Nothing => {}
                Fills::New(table) => own.resolver.define_table(table.clone(), Some(&relation.heading)),
                Fills::Existing(table) => relation = own.resolver.with_structs_of(table, relation)?,
            }
            let mut query = relation.query;
            query.parts_mut().into_iter().for_each(rewrite::expression);
            if own.tuning == Tuning::On && own.unknown_table.is_none() {
                tune::query(&mut query);
            }
            within_limit(print::query(&query))
        })
    }

    /// An expression on the columns of `table`. It may also name those of `others`, under their aliases.
    pub fn expression(&mut self, sql: &str, table: &TableId, aliases: &[&str]) -> Result<String, SyntaxError> {
        self.whole(sql, |own| Ok(finished(own.resolver.over_columns(&parse::expression(sql)?, table, aliases)?)))
    }

    /// A table of the last query whose columns are not known.
    pub fn unknown_table(&self) -> Option<&TableId> {
        self.unknown_table.as_ref()
    }

    /// As the statements so far leave them. `None` unless all their types are known.
    pub fn columns_of(&mut self, table: &TableId) -> Option<Vec<Column>> {
        let column = |column: &resolve::TableColumn| {
            column
                .data_type
                .is_known()
                .then(|| Column { name: column.name.clone(), data_type: column.data_type.in_duckdb() })
        };
        self.resolver.table_columns(table)?.iter().map(column).collect()
    }

    /// Whether SQL that is computed may yet make a table that was not found.
    fn waits_for_columns(&self) -> bool {
        self.has_executed && self.resolver.unknown_table.is_some() && self.resolver.has_warehouse()
    }

    fn whole<T>(&mut self, sql: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T, SyntaxError> {
        if sql.len() > LONGEST_SQL {
            return Err(Refusal::new(0, limits::too_long()).within(""));
        }
        work(self).map_err(|refusal| refusal.within(sql))
    }
}

/// Changes with a script's statements, but for those that only label, bill or describe.
pub fn fingerprint(sql: &str) -> Result<Digest, SyntaxError> {
    let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
    let statements = super::google::script::flattened(&all).into_iter();
    let counted = statements.filter(|statement| parse::passed_over(statement).is_none());
    Ok(Digest::of(counted.map(|statement| tokens::fingerprint(sql, statement))))
}

/// The message of an error that translated SQL raised, from what DuckDB made of it.
pub fn raised_message(error: &str) -> Option<&str> {
    error.split_once(print::RAISED)?.1.rsplit_once("' to INT32").map(|(message, _)| message)
}

/// The type of DuckDB's that stores one of GoogleSQL's.
pub fn stored_type(sql: &str) -> Option<String> {
    parse::data_type(sql).ok().map(|data_type| data_type.in_duckdb())
}

fn within_limit(sql: String) -> Result<String> {
    if sql.len() > LONGEST_SQL { Err(Refusal::new(0, limits::too_long())) } else { Ok(sql) }
}

/// The passes after `resolve`.
fn finished(mut expr: tree::Expr) -> String {
    rewrite::expression(&mut expr);
    print::expression(&expr)
}

fn finished_query(mut query: tree::Query) -> String {
    query.parts_mut().into_iter().for_each(rewrite::expression);
    print::query(&query)
}

fn finished_source(mut source: tree::Source) -> String {
    source.parts_mut().into_iter().for_each(rewrite::expression);
    print::source(&source)
}
