//! Queries that every engine spells alike, so that builders write no SQL.

use itertools::Itertools;

use super::rows::Rows;
use super::session::Session;
use crate::error::Result;
use crate::ledger::{Built, Values};
use crate::sql::days::Days;
use crate::sql::{Column, TableName};

/// The rows in which an expression has one of some values, perhaps only on some days.
#[derive(Clone, Copy)]
pub struct Predicate<'a> {
    pub expression: &'a str,
    pub values: &'a Values,
    pub days: Option<&'a Days>,
}

impl<'a> Predicate<'a> {
    pub fn new(expression: &'a str, values: &'a Values) -> Self {
        Self { expression, values, days: None }
    }

    fn bounded(self, condition: String) -> String {
        match self.days {
            Some(days) => format!("{condition} AND {days}"),
            None => condition,
        }
    }
}

impl dyn Session + '_ {
    pub fn condition(&self, predicate: Predicate<'_>) -> String {
        predicate.bounded(self.among(predicate.expression, predicate.values))
    }

    /// The same, where it filters the rows of `table` itself.
    pub fn condition_on(&self, table: &Built, predicate: Predicate<'_>) -> String {
        predicate.bounded(self.rows_among(table, predicate.expression, predicate.values))
    }

    /// The query for those rows of `query` that meet the predicate.
    pub fn filtered(&self, query: &str, predicate: Predicate<'_>) -> String {
        format!("SELECT * FROM ({query}\n) WHERE {}", self.condition(predicate))
    }

    /// The query for all of a table.
    pub fn select_all(&mut self, table: &TableName) -> Result<String> {
        Ok(format!("SELECT * FROM {}", self.all_rows(table)?))
    }

    /// The query for those of its rows that meet the predicate.
    pub fn select_where(&mut self, table: &TableName, predicate: Predicate<'_>) -> Result<String> {
        Ok(format!("{} WHERE {}", self.select_all(table)?, self.condition(predicate)))
    }

    pub fn columns_of(&mut self, table: &TableName) -> Result<Vec<Column>> {
        let query = self.select_all(table)?;
        self.describe(&query)
    }

    /// The type of an expression over a table.
    pub fn type_of(&mut self, table: &TableName, expression: &str) -> Result<Column> {
        let query = format!("SELECT {expression} FROM {}", self.all_rows(table)?);
        Ok(self.describe(&query)?.swap_remove(0))
    }

    pub fn count_rows(&mut self, table: &TableName) -> Result<u64> {
        let query = format!("SELECT 1 FROM {}", self.all_rows(table)?);
        self.count(&query)
    }

    pub fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        let query = format!("SELECT 1 FROM {} LIMIT 1", self.all_rows(table)?);
        Ok(self.count(&query)? > 0)
    }

    pub fn first_rows(&mut self, query: &str, limit: usize) -> Result<Rows> {
        self.query(&format!("SELECT * FROM ({query}\n) LIMIT {limit}"))
    }

    /// In order, and without NULL.
    pub fn distinct_values(&mut self, table: &TableName, expression: &str) -> Result<Vec<String>> {
        let query = format!("SELECT DISTINCT {expression} FROM {} ORDER BY 1", self.all_rows(table)?);
        Ok(self.query(&query)?.rows.into_iter().flatten().flatten().collect())
    }

    /// How many values of the `keys` the query `wanted` gives and `present` does not.
    pub fn count_lacking_keys(&mut self, wanted: &str, present: &str, keys: &[String]) -> Result<u64> {
        let keys = keys.join(", ");
        self.count(&format!("SELECT {keys} FROM ({wanted}\n) EXCEPT DISTINCT SELECT {keys} FROM ({present}\n)"))
    }

    /// How many rows of `old` none of `queries` gives, counting duplicates, when only `columns` are compared.
    pub fn lost_rows(&mut self, old: &TableName, queries: &[String], columns: &[&Column]) -> Result<u64> {
        let names = columns.iter().map(|column| old.dialect().identifier(&column.name));
        let list = names.chain(["_downriver_row".to_owned()]).join(", ");
        let weighted = |rows: &str, weight: i8| {
            format!("SELECT {list}, {weight} AS _downriver_weight FROM (SELECT *, TRUE AS _downriver_row FROM {rows})")
        };
        let mut all = vec![weighted(&self.all_rows(old)?, 1)];
        all.extend(queries.iter().map(|query| weighted(&format!("({query}\n)"), -1)));
        let net = format!("SELECT SUM(_downriver_weight) AS n FROM ({}) GROUP BY {list}", all.join(" UNION ALL "));
        let lost = self.query(&format!("SELECT SUM(n) AS n FROM ({net}) WHERE n > 0"))?.rows.concat().pop().flatten();
        Ok(lost.map_or(Ok(0), |rows| rows.parse())?)
    }
}
