//! One connection to the warehouse, as the reconcile sees it.

use std::sync::atomic::Ordering;

use tempfile::TempDir;

use super::compare::{self, Watched, content_version};
use super::connection::Link;
use super::{CATALOG, DuckDb};
use crate::digest::Digest;
use crate::error::{Context, Result, refuse};
use crate::graph::{InitStatement, Row};
use crate::ledger::{Built, Entry, FORMAT, Values};
use crate::sql::references::dotted_name;
use crate::sql::statement::{self, Effect};
use crate::sql::{Column, Dialect, TableId, TableName, identifier, literal, tokens};
use crate::warehouse::{
    CommitError, Delta, LedgerLog, Object, Objects, Reader, Rows, Session, Stored, Tables, Write, Written,
};

pub const SCRATCH: &str = "_downriver_scratch";

pub struct DuckDbSession<'a> {
    pub warehouse: &'a DuckDb,
    pub link: Link,
    pub watched: Option<Watched>,
    /// Hook statements that cannot run while the transaction uses what they remove.
    pub after_commit: Vec<String>,
    /// The databases that hooks have attached.
    pub attached: Vec<String>,

    /// Cleared once the connection may hold temporary tables or a hook's settings.
    pub is_reusable: bool,
    pub creates_ledger: bool,
    scratch: Option<TempDir>,
}

impl<'a> DuckDbSession<'a> {
    pub fn new(warehouse: &'a DuckDb, link: Link) -> Self {
        Self {
            warehouse,
            link,
            watched: None,
            after_commit: Vec::new(),
            attached: Vec::new(),

            is_reusable: true,
            creates_ledger: false,
            scratch: None,
        }
    }

    pub fn begin(&mut self) -> Result<()> {
        self.link.begin("BEGIN")
    }

    fn finish_transaction(&mut self) -> Result<(), CommitError> {
        self.begin().map_err(CommitError::NotCommitted)?;
        self.link.commit()?;
        if std::mem::take(&mut self.creates_ledger) {
            self.warehouse.format.store(FORMAT, Ordering::SeqCst);
        }
        for sql in std::mem::take(&mut self.after_commit).into_iter().chain(detachments(&mut self.attached)) {
            if let Err(error) = self.link.execute(&sql) {
                tracing::warn!("{sql}: {error}");
            }
        }
        Ok(())
    }
}

impl Drop for DuckDbSession<'_> {
    fn drop(&mut self) {
        let connection = self.link.finish();
        if let (Some(connection), Some(_)) = (&connection, &self.scratch) {
            let _ = connection.execute_batch(&format!("DETACH {SCRATCH}"));
        }
        for sql in detachments(&mut self.attached) {
            let _ = connection.as_ref().map(|connection| connection.execute_batch(&sql));
        }
        if let Err(error) = self.warehouse.end_session(if self.is_reusable { connection } else { None }) {
            tracing::error!("{error}");
        }
    }
}

fn detachments(attached: &mut Vec<String>) -> Vec<String> {
    attached.drain(..).map(|name| format!("DETACH DATABASE IF EXISTS {}", identifier(&name))).collect()
}

impl Session for DuckDbSession<'_> {
    fn run_late_init_sql(&mut self, statements: &[&InitStatement]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.run_late(statement))
    }

    fn try_late_init_sql(&mut self) {
        let mut late = self.warehouse.state.lock().setup.statements().to_vec();
        late.retain(|statement| !statement.nodes.is_empty());
        for statement in &late {
            self.run_late(statement).unwrap_or_else(|error| tracing::debug!("{error}"));
        }
    }
}

impl LedgerLog for DuckDbSession<'_> {
    fn read_ledger(&mut self) -> Result<Stored> {
        self.load_ledger().inspect(|_| self.warehouse.state.lock().is_unread = false)
    }

    fn objects(&mut self) -> Result<Objects> {
        self.list_objects()
    }

    fn commit(&mut self, sequence: u64, entries: &[Entry]) -> Result<(), CommitError> {
        self.append(sequence, entries).map_err(CommitError::NotCommitted)?;
        self.finish_transaction()
    }

    fn roll_back(&mut self) -> Result<()> {
        self.creates_ledger = false;
        self.after_commit.clear();
        self.link.roll_back()
    }

    fn compact(&mut self, sequence: u64, entries: &[Entry]) -> Result<()> {
        self.replace_log(sequence, entries)?;
        Ok(self.finish_transaction()?)
    }

    fn record_run(&mut self, sequence: u64, report: &str, remembered: usize) -> Result<()> {
        self.append_run(sequence, report, remembered)
    }

    fn runs(&mut self, limit: usize) -> Result<Vec<String>> {
        self.last_runs(limit)
    }
}

impl Tables for DuckDbSession<'_> {
    fn write(&mut self, write: &Write<'_>) -> Result<Written> {
        self.apply(write)
    }

    fn rename(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()> {
        self.warehouse.ensure_schema(&to.schema)?;
        self.begin()?;
        self.move_object(from, to, object)
    }

    fn copy(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()> {
        self.begin()?;
        if object == Object::Table {
            return self.link.create(&to.to_string(), &format!("FROM {from}")).map(drop);
        }
        let found =
            self.definitions()?.into_iter().find(|(id, sql)| *id == from.id() && sql.starts_with("CREATE VIEW"));
        let (_, sql) = found.with_context(|| format!("the view {} is gone", from.name))?;
        let all = tokens::tokenize(&sql, Dialect::DuckDb)?;
        let name = tokens::extent(dotted_name(&all[2..]));
        self.link.execute(&tokens::splice(&sql, [(name, to.to_string())])).map(drop)
    }

    fn remove(&mut self, table: &TableName, object: Object) -> Result<()> {
        self.begin()?;
        self.link.execute(&format!("DROP {} IF EXISTS {table}", keyword(object))).map(drop)
    }

    fn delta(&mut self) -> Option<Box<dyn Delta + '_>> {
        Some(Box::new(compare::Comparison { watched: self.watched.as_mut()?, link: &self.link }))
    }

    fn scratch(&mut self, table: &TableName, object: Object) -> Result<TableName> {
        self.is_reusable = false;
        if self.scratch.is_none() {
            let folder = tempfile::Builder::new().prefix("downriver-verify").tempdir()?;
            let file = literal(&folder.path().join("scratch.duckdb").to_string_lossy());
            self.link.execute(&format!("ATTACH {file} AS {SCRATCH}"))?;
            self.scratch = Some(folder);
        }
        // A view looks for bare names in its own database first, so it must not stand among the copies.
        Ok(TableName::new(if object == Object::View { "temp" } else { SCRATCH }, &format!("scratch {}", table.id())))
    }
}

impl Reader for DuckDbSession<'_> {
    fn definitions(&mut self) -> Result<Vec<(TableId, String)>> {
        let listing = format!(
            "SELECT schema_name, function_name, 'CREATE MACRO \"' || replace(function_name, '\"', '\"\"') || '\"('
                || array_to_string(parameters, ', ') || ') AS ' || macro_definition, '1'
            FROM duckdb_functions() WHERE database_name = '{CATALOG}'
         UNION ALL SELECT schema_name, view_name, sql, '2' FROM duckdb_views() WHERE database_name = '{CATALOG}'
         UNION ALL SELECT schema_name, table_name, sql, '3' FROM duckdb_tables()
            WHERE database_name = '{CATALOG}' AND contains(sql, ' COLLATE ')
         ORDER BY 4, 1, 2, 3"
        );
        let rows = self
            .link
            .texts(&listing)?
            .into_iter()
            .map(|row| Vec::from_iter(row.into_iter().map(Option::unwrap_or_default)));
        Ok(rows.map(|row| (TableId::from_parts(&row[..2]), row[2].clone())).collect())
    }

    fn user_query(&mut self, sql: &str, limit: Option<usize>) -> Result<Rows> {
        let statements = statement::split(sql, Dialect::DuckDb)?;
        let [query] = statements.as_slice() else { refuse!("give one query, not {}", statements.len()) };
        let words = tokens::tokenize(query, Dialect::DuckDb)?;
        self.is_reusable = false;
        self.link.begin("BEGIN TRANSACTION READ ONLY")?;
        if words[0].is("explain") && words.get(1).is_some_and(|next| next.is_any(&["select", "with", "from"])) {
            let columns = vec![Column { name: "plan".to_owned(), data_type: "VARCHAR".to_owned() }];
            return Ok(Rows {
                columns,
                rows: self.link.texts(query)?.into_iter().map(|mut row| row.split_off(1)).collect(),
            });
        }
        if Effect::of(&words, Dialect::DuckDb) != Effect::Prepares && !words[0].is_any(&["pivot", "unpivot", "table"]) {
            refuse!("`query` only reads; to change a table, edit its model");
        }
        self.link.rows(query, limit)
    }

    fn query(&mut self, sql: &str) -> Result<Rows> {
        self.link.rows(sql, None)
    }

    fn provide(&mut self, name: &str, rows: &[Row]) -> Result<()> {
        self.is_reusable = false;
        let data_type = |key: &str, value: &serde_json::Value| match key {
            "updated_on" => "TIMESTAMP",
            _ if value.is_array() => "VARCHAR[]",
            _ => "VARCHAR",
        };
        let shape: Row =
            rows.iter().flatten().map(|(key, value)| (key.clone(), data_type(key, value).into())).collect();
        let rows = literal(&serde_json::to_string(rows)?);
        let shape = literal(&serde_json::to_string(&[shape])?);
        let query = format!("SELECT row.* FROM (SELECT unnest(from_json({rows}, {shape})) AS row)");
        self.link.execute(&format!("CREATE OR REPLACE TEMP TABLE {} AS {query}", identifier(name))).map(drop)
    }

    fn describe(&mut self, query: &str) -> Result<Vec<Column>> {
        self.link.describe(&format!("FROM ({query}\n)"))
    }

    fn count(&mut self, query: &str) -> Result<u64> {
        self.link.number(&format!("SELECT count(*) FROM ({query}\n)"))
    }

    fn table_version(&mut self, table: &TableName) -> Result<Option<Digest>> {
        content_version(&self.link, &table.to_string()).map(Some)
    }

    fn sequence_version(&mut self, table: &TableName) -> Result<Option<Digest>> {
        content_version(&self.link, &format!("(SELECT *, row_number() OVER () AS _downriver_place FROM {table})"))
            .map(Some)
    }

    fn attached_view_version(&mut self, name: &TableId) -> Result<Option<Digest>> {
        let parts: Vec<&str> = name.as_str().split('.').collect();
        let is_view = format!(
            "SELECT count(*) FROM duckdb_views() WHERE lower(database_name) = {} AND lower(view_name) = {}",
            literal(parts[0]),
            literal(name.short())
        );
        if self.link.number(&is_view)? == 0 {
            return Ok(None);
        }
        content_version(&self.link, &Vec::from_iter(parts.into_iter().map(identifier)).join(".")).map(Some)
    }

    fn among(&self, expression: &str, values: &Values) -> String {
        compare::among(expression, values)
    }

    fn rows_among(&self, table: &Built, expression: &str, values: &Values) -> String {
        compare::rows_among(table, expression, values)
    }

    fn share(&mut self, table: &Built, expression: &str, values: &Values) -> Result<Option<f64>> {
        compare::share(&self.link, table, expression, values).map(Some)
    }

    fn lost_values(&mut self, old: &TableName, new: &TableName, expression: &str) -> Result<Vec<String>> {
        let of = |table: &TableName| format!("SELECT ({expression})::VARCHAR FROM {table}");
        let lost = self.link.first_column(&format!("{} EXCEPT {} ORDER BY 1 LIMIT 1000", of(old), of(new)))?;
        Ok(lost.into_iter().map(|value| value.unwrap_or_else(|| "NULL".to_owned())).collect())
    }

    fn mismatches(&mut self, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)> {
        compare::mismatches(&self.link, actual, expected, shown)
    }
}

pub fn keyword(object: Object) -> &'static str {
    match object {
        Object::Table => "TABLE",
        Object::View => "VIEW",
    }
}
