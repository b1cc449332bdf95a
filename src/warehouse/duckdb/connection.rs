//! Runs statements on one connection, so that they can be cancelled and their errors told apart.

use std::sync::LazyLock;

use duckdb::{Connection, OptionalExt};
use regex::Regex;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::fault::{Cause, Fault};
use crate::secrets::redact;
use crate::sql::{Column, Family, comma_list, identifier};
use crate::warehouse::{CommitError, Rows};

pub struct Link {
    connection: Option<Connection>,
    cancel: Cancel,
    in_transaction: bool,
}

impl Link {
    pub fn new(connection: Connection, cancel: &Cancel) -> Self {
        let handle = connection.interrupt_handle();
        cancel.set_interrupt(Some(Box::new(move || handle.interrupt())));
        Self { connection: Some(connection), cancel: cancel.clone(), in_transaction: false }
    }

    /// Rolls back, and gives up the connection if that worked.
    pub fn finish(&mut self) -> Option<Connection> {
        self.cancel.set_interrupt(None);
        self.connection.take().filter(|connection| !self.in_transaction || connection.execute_batch("ROLLBACK").is_ok())
    }

    pub fn run<T>(&self, sql: &str, work: impl FnOnce(&Connection) -> duckdb::Result<T>) -> Result<T> {
        self.cancel.check()?;
        let started = std::time::Instant::now();
        let result = work(self.connection.as_ref().expect("the link is in use"));
        tracing::trace!(elapsed = ?started.elapsed(), "{sql}");
        result.map_err(|error| match self.cancel.check() {
            Err(stop) => stop.into(),
            Ok(()) => fault(&error.to_string(), sql).into(),
        })
    }

    /// Gives the number of rows that the statement wrote.
    pub fn execute(&self, sql: &str) -> Result<u64> {
        self.run(sql, |connection| connection.execute(sql, [])).map(|count| count as u64)
    }

    pub fn execute_all(&self, statements: &str) -> Result<()> {
        self.run(statements, |connection| connection.execute_batch(statements))
    }

    /// Creates or replaces a table, and gives its number of rows.
    pub fn create(&self, table: &str, query: &str) -> Result<u64> {
        let temporary = if table.starts_with("temp.") { "TEMP " } else { "" };
        let sql = format!("CREATE OR REPLACE {temporary}TABLE {table} AS ({query}\n)");
        // A PIVOT runs as several statements, and the last does not tell the count.
        match self.run(&sql, |connection| connection.query_row(&sql, [], |row| row.get(0)).optional())? {
            Some(rows) => Ok(rows),
            None => self.number(&format!("SELECT count(*) FROM {table}")),
        }
    }

    /// For a query whose result is one number.
    pub fn number(&self, sql: &str) -> Result<u64> {
        self.run(sql, |connection| connection.query_row(sql, [], |row| row.get(0)))
    }

    /// For a query whose columns are all text.
    pub fn texts(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.run(sql, |connection| {
            let mut statement = connection.prepare(sql)?;
            let rows = statement
                .query_map([], |row| (0..row.as_ref().column_count()).map(|index| row.get(index)).collect())?;
            rows.collect()
        })
    }

    pub fn first_column(&self, sql: &str) -> Result<Vec<Option<String>>> {
        Ok(self.texts(sql)?.into_iter().map(|mut row| row.swap_remove(0)).collect())
    }

    pub fn describe(&self, subject: &str) -> Result<Vec<Column>> {
        let columns = self.texts(&format!("DESCRIBE {subject}"))?.into_iter();
        Ok(columns
            .map(|row| Column {
                name: row[0].clone().unwrap_or_default(),
                data_type: row[1].clone().unwrap_or_default(),
            })
            .collect())
    }

    pub fn rows(&self, query: &str, limit: Option<usize>) -> Result<Rows> {
        let limit = limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
        // Running it once, into a table, also serves a query whose columns depend on its data.
        self.execute(&format!("CREATE OR REPLACE TEMP TABLE _downriver_result AS FROM ({query}\n){limit}"))?;
        let columns = self.describe("temp._downriver_result")?;
        let as_text = columns.iter().map(|column| {
            let name = identifier(&column.name);
            if column.family() == Family::Nested {
                format!("to_json({name})::VARCHAR")
            } else {
                format!("{name}::VARCHAR")
            }
        });
        let rows = self.texts(&format!("SELECT {} FROM temp._downriver_result", comma_list(as_text)))?;
        self.execute("DROP TABLE temp._downriver_result")?;
        Ok(Rows { columns, rows })
    }

    pub fn begin(&mut self, statement: &str) -> Result<()> {
        if !self.in_transaction {
            // Unlike `execute`, this prepares nothing, which would take longer than the statement.
            self.run(statement, |connection| connection.execute_batch(statement))?;
            self.in_transaction = true;
        }
        Ok(())
    }

    pub fn roll_back(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { self.execute("ROLLBACK").map(drop) } else { Ok(()) }
    }

    /// A commit is not interrupted: the caller must know whether it happened.
    pub fn commit(&mut self) -> Result<(), CommitError> {
        self.cancel.check().map_err(|stop| CommitError::NotCommitted(stop.into()))?;
        self.cancel.set_interrupt(None);
        let connection = self.connection.as_ref().expect("the link is in use");
        let started = std::time::Instant::now();
        let result = connection.execute_batch("COMMIT");
        tracing::trace!(elapsed = ?started.elapsed(), "COMMIT");
        let handle = connection.interrupt_handle();
        self.cancel.set_interrupt(Some(Box::new(move || handle.interrupt())));
        result.map_err(|error| CommitError::InDoubt(fault(&error.to_string(), "").into()))?;
        self.in_transaction = false;
        Ok(())
    }
}

pub fn fault(message: &str, sql: &str) -> Fault {
    static PASSING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(HTTP|IO|Connection|TransactionContext).*(?i:conflict|time(d )?out|bad gateway|connection|\b(429|50[0-4])\b|could not set lock)";
        Regex::new(pattern).expect("valid pattern")
    });
    // The engine's excerpt shows our wrapping, and can cut a secret in two where it would not be masked.
    let (text, excerpt) = message.split_once("\n\nLINE ").unwrap_or((message, ""));
    let text = crate::sql::translate::raised_message(text).unwrap_or(text);
    let number = excerpt.split_once(':').and_then(|(number, _)| number.parse::<usize>().ok());
    let line = number.map(|number| (number, sql.lines().nth(number.saturating_sub(1)).unwrap_or_default().to_owned()));
    let is_any = |kinds: &[&str]| kinds.iter().any(|kind| text.contains(kind));
    let cause = if is_any(&[
        "No space left",
        "Out of Memory",
        "Read-only file system",
        "Disk quota",
        "File too large",
        "FATAL",
        "Too many open",
    ]) {
        Cause::Resources
    } else if PASSING.is_match(text) {
        Cause::Passing
    } else if is_any(&["Parser Error", "Binder Error", "Catalog Error"]) {
        Cause::Query
    } else {
        Cause::Data
    };
    // The engine's own advice comes too late to be shown.
    let text = &match text.split_once("\n\nColumn ") {
        Some((start, rest)) if is_any(&["type DATE", "type TIMESTAMP"]) && rest.contains("CSV") => {
            format!("{start}\nto say how its dates are written, give dateformat or timestampformat")
        }
        _ => text.to_owned(),
    };
    let hint = if super::file::is_damage(text) { format!("\n{}", super::file::WAY_ON) } else { String::new() };
    Fault { line, ..Fault::new(cause, redact(text.trim()) + &hint) }
}
