//! One unit of work in BigQuery, as the reconcile sees it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use google_cloud_bigquery_v2::model::Table;

use super::compare::{self, Comparison, Lists, Watched};
use super::hooks::Hook;
use super::ledger::Record;
use super::publish::Step;
use super::runner::{Purpose, Runner};
use super::{protection, sources, tables, values};
use crate::digest::Digest;
use crate::error::{Context, Error, Result, refuse};
use crate::fault::Fault;
use crate::graph::{Layout, Node, Row};
use crate::ledger::{Entry, Values};
use crate::runtime::in_parallel;
use crate::sql::references::redirect;
use crate::sql::{Column, Dataset, Dialect, TableId, TableName, statement, tokens};
use crate::warehouse::{
    CommitError, Delta, LedgerLog, Meter, Object, Objects, Reader, Rows, Session, Stored, Tables, Write, Written,
};

/// Temporary tables can be named as if they were in this dataset.
pub const TEMPORARY: &str = "_SESSION";

/// The node whose table is written.
#[derive(Default)]
pub struct Subject {
    /// Its own table first.
    pub tables: Vec<TableName>,
    pub layout: Arc<Layout>,
    /// The layout that its table was last given.
    pub earlier_layout: Arc<Layout>,
}

/// What will become of a table at the commit.
#[derive(Clone)]
pub struct Pending {
    pub table: TableName,
    /// Where it is being built. If nothing is there at the commit, the table is dropped.
    pub side: Option<TableName>,
    /// For a side that began as a copy: the version that the table must still have.
    pub copied_at: Option<Digest>,
    pub view: Option<Step>,
}

pub struct BigQuerySession<'a> {
    pub runner: Runner<'a>,
    pub subject: Subject,
    pub pending: BTreeMap<TableId, Pending>,
    /// Tables to delete unless the session commits: sides, and copies that are to be kept.
    pub made: Vec<TableName>,
    pub lists: RefCell<Lists>,
    pub watched: Option<Watched>,
    pub epilogue: Vec<Hook>,
    report: Option<String>,
}

/// BigQuery allows such a query within no other.
fn is_recursive(sql: &str) -> bool {
    let words = || tokens::tokenize(sql, Dialect::GoogleSql).unwrap_or_default();
    sql.to_ascii_lowercase().contains("recursive")
        && matches!(&words()[..], [first, second, ..] if first.is("with") && second.is("recursive"))
}

impl<'a> BigQuerySession<'a> {
    pub fn new(runner: Runner<'a>) -> Self {
        let (subject, pending, made, lists, watched, epilogue, report) = Default::default();
        Self { runner, subject, pending, made, lists, watched, epilogue, report }
    }

    /// Where a table's rows are for now.
    pub fn place_of(&self, table: &TableName) -> TableName {
        self.pending.get(&table.id()).and_then(|pending| pending.side.clone()).unwrap_or_else(|| table.clone())
    }

    /// The SQL as it must run here, with what it needs queued before it.
    pub fn localized(&mut self, sql: &str) -> Result<String> {
        for list in self.lists.get_mut().take_those_in(sql) {
            self.runner.use_session();
            self.runner.queue_all([list]);
        }
        let sql = match self.pending.is_empty() {
            true => sql.to_owned(),
            false => redirect(sql, Dialect::GoogleSql, |id| self.pending.get(id)?.side.clone())?,
        };
        if !is_recursive(&sql) {
            return Ok(sql);
        }
        let name = format!("_downriver_recursive_{}", Digest::of([&sql]));
        self.runner.queue(format!("CREATE OR REPLACE TEMP TABLE {name} AS {sql}"));
        Ok(format!("SELECT * FROM {name}"))
    }

    pub fn metadata(&self, table: &TableName) -> Result<Option<Table>> {
        if table.schema == TEMPORARY { Ok(None) } else { self.runner.metadata(table) }
    }

    /// Starts afresh in BigQuery, with the same pending tables.
    pub fn restart(&mut self) -> Result<()> {
        self.lists.get_mut().forget_creation();
        self.runner.close()
    }

    fn vacate(&mut self, table: &TableName) {
        self.pending.insert(table.id(), Pending { table: table.clone(), side: None, copied_at: None, view: None });
    }

    /// The node's own table comes first, since only the first step can be taken back.
    fn steps(&self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for Pending { table, side, copied_at, view } in self.pending.values() {
            let side =
                side.as_ref().map(|side| Ok::<_, Error>(self.metadata(side)?.map(|_| side))).transpose()?.flatten();
            let existing = self.metadata(table)?;
            if copied_at.is_some() && *copied_at != existing.as_ref().map(sources::version) {
                return Err(Fault::in_data(format!(
                    "{} was changed by something else while a copy of it was worked on",
                    table.name
                ))
                .into());
            }
            let step = match (view, side) {
                (Some(view), _) => view.clone(),
                (None, Some(side)) => {
                    Step::Replace { from: side.clone(), to: table.clone(), is_first: existing.is_none() }
                }
                (None, None) if existing.is_some() => Step::Drop(table.clone()),
                (None, None) => continue,
            };
            steps.insert(if self.subject.tables.first() == Some(table) { 0 } else { steps.len() }, step);
        }
        Ok(steps)
    }

    fn write_record(&mut self, sequence: u64, mut record: Record) -> Result<(), CommitError> {
        let steps = self.runner.become_writer().and_then(|()| self.steps());
        record.steps = steps
            .and_then(|steps| Ok(self.runner.cancel.check().map(|()| steps)?))
            .map_err(CommitError::NotCommitted)?;
        let report = self.report.take();
        let result = self.runner.uninterrupted(|runner| {
            runner.record(sequence, &record, report.as_deref())?;
            if record.steps.is_empty() { Ok(()) } else { runner.carry_out(sequence, &record.steps) }
        });
        // In doubt, the side tables must stay for whoever finishes the steps.
        if !matches!(result, Err(CommitError::NotCommitted(_))) {
            let is_published =
                |table: &TableName| self.pending.values().any(|pending| pending.side.as_ref() == Some(table));
            self.made.retain(|table| table.name.starts_with("_downriver_side_") && !is_published(table));
            self.pending.clear();
        }
        result
    }

    fn discard(&mut self) {
        self.pending.clear();
        let patience = crate::cancel::Cancel::after(std::time::Duration::from_secs(5));
        for table in std::mem::take(&mut self.made) {
            if self.runner.client.delete(&patience, &table).is_err() {
                self.runner.engine.leave_unclean();
            }
        }
    }
}

impl Drop for BigQuerySession<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.runner.close() {
            tracing::warn!("{error}");
        }
        self.discard();
    }
}

impl Session for BigQuerySession<'_> {
    fn act_for(&mut self, node: &Node, earlier_layout: &Arc<Layout>) {
        self.runner.node = Some((node.id.clone(), node.name().to_owned()));
        self.subject =
            Subject { tables: node.own_tables(), layout: node.layout.clone(), earlier_layout: earlier_layout.clone() };
    }

    fn charge_to(&mut self, meter: &Meter) {
        self.runner.meter = meter.clone();
    }
}

impl LedgerLog for BigQuerySession<'_> {
    fn read_ledger(&mut self) -> Result<Stored> {
        let log = self.runner.engine.read(&self.runner.cancel)?;
        let engine = "BigQuery".to_owned();
        Ok(Stored { entries: log.entries, last_sequence: log.last_sequence, objects: self.objects()?, engine })
    }

    fn objects(&mut self) -> Result<Objects> {
        let client = &self.runner.client;
        let cancel = &self.runner.cancel;
        let listings = in_parallel(&self.runner.engine.datasets(), |dataset: &Dataset| client.list(cancel, dataset));
        let listed = listings.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten();
        Ok(listed.map(|(name, table)| (name.id(), (name, tables::object(&table.r#type)))).collect())
    }

    fn commit(&mut self, sequence: u64, entries: &[Entry]) -> Result<(), CommitError> {
        if entries.is_empty() && self.report.is_none() && self.pending.is_empty() && !self.runner.in_transaction {
            return Ok(());
        }
        self.write_record(sequence, Record::of(entries)?)
    }

    fn roll_back(&mut self) -> Result<()> {
        if self.runner.in_transaction {
            self.restart()?;
        }
        self.discard();
        Ok(())
    }

    fn compact(&mut self, sequence: u64, entries: &[Entry]) -> Result<()> {
        self.write_record(sequence, Record { is_snapshot: true, ..Record::of(entries)? })?;
        let remembered = self.runner.engine.state.lock().remembered_runs;
        self.runner.trim_log(sequence, remembered.unwrap_or(u32::MAX as usize))
    }

    fn record_run(&mut self, _sequence: u64, report: &str, remembered: usize) -> Result<()> {
        self.runner.engine.state.lock().remembered_runs = Some(remembered);
        self.report = Some(report.to_owned());
        Ok(())
    }

    fn runs(&mut self, limit: usize) -> Result<Vec<String>> {
        self.runner.last_runs(limit)
    }
}

impl Tables for BigQuerySession<'_> {
    fn finish_writing(&mut self) -> Result<()> {
        let epilogue = std::mem::take(&mut self.epilogue);
        let can_return = epilogue.iter().any(|hook| hook.returns);
        for hooks in
            epilogue.chunk_by(|one, next| can_return || !one.waits_for_publication && !next.waits_for_publication)
        {
            // The table has stayed in place, and with it the key or index that this made the last time.
            let is_done = |error: &Error| {
                let is_there = error.fault().is_some_and(|fault| fault.message.to_lowercase().contains("already"));
                is_there
                    && matches!(hooks, [only] if only.waits_for_publication && !only.sql.to_lowercase().contains("assert"))
            };
            match self.runner.run_hooks(&Vec::from_iter(hooks.iter().map(|hook| hook.sql.clone()))) {
                Err(error) if is_done(&error) => tracing::debug!("{error}"),
                other => other?,
            }
        }
        Ok(())
    }

    fn write(&mut self, write: &Write<'_>) -> Result<Written> {
        self.apply(write)
    }

    fn apply_metadata(&mut self) -> Result<()> {
        self.runner.become_writer()?;
        let table = self.subject.tables.first().context("the session is for no node")?.clone();
        self.apply_layout(&table, None)?;
        let options = &self.subject.layout.options;
        if *options == self.subject.earlier_layout.options || options.is_empty() {
            return Ok(());
        }
        let kind = self.metadata(&table)?.map(|found| found.r#type.replace('_', " ")).unwrap_or_default();
        self.runner.execute(&format!("ALTER {kind} {table} SET{}", self.options_clause()), Purpose::Bookkeeping)
    }

    fn rename(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()> {
        // In a dataset that ignores case, the two names are one table.
        if from.id() == to.id() && self.metadata(to)?.is_some() {
            return Ok(());
        }
        self.copy(from, to, object)?;
        self.vacate(from);
        Ok(())
    }

    fn copy(&mut self, from: &TableName, to: &TableName, _object: Object) -> Result<()> {
        self.runner.become_writer()?;
        if let Some(found) = self.metadata(from)? {
            self.runner.engine.ensure_dataset(&self.runner.cancel, to.dataset())?;
            self.made.push(to.clone());
            self.runner.duplicate(from, &found, to)?;
        }
        Ok(())
    }

    fn remove(&mut self, table: &TableName, _object: Object) -> Result<()> {
        self.vacate(table);
        Ok(())
    }

    fn delta(&mut self) -> Option<Box<dyn Delta + '_>> {
        Some(Box::new(Comparison { watched: self.watched.as_mut()?, runner: &mut self.runner }))
    }

    fn scratch(&mut self, table: &TableName, _object: Object) -> Result<TableName> {
        Ok(Dataset::new("", TEMPORARY).table(&format!("scratch_{}", Digest::of([table.id().as_str()]))))
    }
}

impl Reader for BigQuerySession<'_> {
    fn user_query(&mut self, sql: &str, limit: Option<usize>) -> Result<Rows> {
        let statements = statement::split(sql, Dialect::GoogleSql)?;
        let [query] = statements.as_slice() else { refuse!("give one query, not {}", statements.len()) };
        if !tokens::tokenize(query, Dialect::GoogleSql)?[0].is_any(&["select", "with", "from", "("]) {
            refuse!("`query` only reads; to change a table, edit its model");
        }
        self.runner.query_some(query, Purpose::Bookkeeping, limit)
    }

    /// A query would be billed for the whole table, whatever its limit.
    fn preview(&mut self, table: &TableName, limit: usize) -> Result<Rows> {
        let Some(schema) = self.metadata(table)?.filter(sources::is_observable).and_then(|found| found.schema) else {
            refuse!("only a table has a preview in BigQuery: to read a view is billed");
        };
        let path = format!("{}/data?formatOptions.useInt64Timestamp=true", protection::path(table));
        let mut rows = Vec::new();
        // A page holds 10 MB at most.
        while rows.len() < limit {
            let next = format!("{path}&startIndex={}&maxResults={}", rows.len(), limit - rows.len());
            let page = self.runner.client.request(&self.runner.cancel, &next, None)?;
            let found = page["rows"].as_array().into_iter().flatten().filter_map(|row| row.as_object());
            rows.extend(found.map(|row| values::row(row, &schema)));
            if page["pageToken"].as_str().is_none_or(str::is_empty) {
                break;
            }
        }
        Ok(Rows { columns: values::columns(&schema), rows })
    }

    fn query(&mut self, sql: &str) -> Result<Rows> {
        let sql = self.localized(sql)?;
        self.runner.query(&sql, Purpose::Read)
    }

    fn provide(&mut self, _name: &str, _rows: &[Row]) -> Result<()> {
        refuse!("a model in BigQuery cannot list files")
    }

    fn describe(&mut self, query: &str) -> Result<Vec<Column>> {
        let is_as_written = self.pending.is_empty() && !self.runner.has_state() && is_recursive(query);
        let query = if is_as_written { query.to_owned() } else { self.localized(query)? };
        match self.runner.has_state() {
            // A dry run sees no variable or temporary table. With no rows to give, this reads none.
            true => Ok(self.runner.query(&format!("SELECT * FROM ({query}\n) LIMIT 0"), Purpose::Read)?.columns),
            false => Ok(self.runner.client.dry_run(&self.runner.cancel, &query)?.0),
        }
    }

    fn count(&mut self, query: &str) -> Result<u64> {
        let query = self.localized(query)?;
        self.runner.number(&format!("SELECT COUNT(*) FROM ({query}\n)"))
    }

    fn all_rows(&mut self, table: &TableName) -> Result<String> {
        let place = self.place_of(table);
        let filter = self.metadata(&place)?.as_ref().and_then(tables::any_partition);
        Ok(filter.map_or_else(|| place.to_string(), |filter| format!("(SELECT * FROM {place} WHERE {filter})")))
    }

    fn table_version(&mut self, table: &TableName) -> Result<Option<Digest>> {
        Ok(self.metadata(table)?.filter(sources::is_observable).as_ref().map(sources::version))
    }

    fn among(&self, expression: &str, values: &Values) -> String {
        self.lists.borrow_mut().among(expression, values)
    }

    fn among_constants(&self, expression: &str, values: &Values) -> Option<String> {
        compare::among_constants(expression, values)
    }

    fn lost_values(&mut self, old: &TableName, new: &TableName, expression: &str) -> Result<Vec<String>> {
        let mut of =
            |table| Ok::<_, Error>(format!("SELECT CAST({expression} AS STRING) FROM {}", self.all_rows(table)?));
        let query = format!("{} EXCEPT DISTINCT {} ORDER BY 1 LIMIT 1000", of(old)?, of(new)?);
        let lost = self.runner.query(&query, Purpose::Read)?.rows.into_iter().flatten();
        Ok(lost.map(|value| value.unwrap_or_else(|| "NULL".to_owned())).collect())
    }

    fn mismatches(&mut self, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)> {
        let actual = self.all_rows(actual)?;
        let columns = self.describe(&format!("SELECT * FROM {expected}"))?;
        self.runner.mismatches(&actual, &expected.to_string(), &columns, shown)
    }
}
