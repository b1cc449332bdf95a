//! The ledger's tables: a log with a row per commit, the history of runs, and the format's version.

use std::sync::atomic::Ordering;

use duckdb::params;

use super::CATALOG;
use super::session::DuckDbSession;
use crate::error::{Context, Result};
use crate::ledger::{Entry, FORMAT, OWN_SCHEMA as SCHEMA};
use crate::sql::TableName;
use crate::warehouse::{Object, Objects, Stored, check_format};

const ENTRIES_PER_ROW: usize = 1000;

fn table(name: &str) -> String {
    format!("{CATALOG}.{SCHEMA}.{name}")
}

impl DuckDbSession<'_> {
    pub fn list_objects(&self) -> Result<Objects> {
        let listing = format!(
            "SELECT schema_name, table_name, NULL FROM duckdb_tables() WHERE database_name = '{CATALOG}'
             UNION ALL SELECT schema_name, view_name, 'view' FROM duckdb_views() WHERE database_name = '{CATALOG}'"
        );
        let objects = self.link.texts(&listing)?.into_iter().map(|row| {
            let name = TableName::new(row[0].as_deref().unwrap_or_default(), row[1].as_deref().unwrap_or_default());
            (name.id(), (name, if row[2].is_some() { Object::View } else { Object::Table }))
        });
        Ok(objects.collect())
    }

    pub fn load_ledger(&mut self) -> Result<Stored> {
        let version = self.link.first_column("SELECT version()")?.pop().flatten().unwrap_or_default();
        let engine = format!("DuckDB {version}");
        let mut stored = Stored { objects: self.list_objects()?, engine, ..Stored::default() };
        self.warehouse.state.lock().has_init_objects =
            stored.objects.contains_key(&crate::warehouse::init_sql_record().id());
        let has_ledger = stored.objects.contains_key(&TableName::new(SCHEMA, "format").id());
        let format =
            if has_ledger { self.link.number(&format!("SELECT max(version) FROM {}", table("format")))? } else { 0 };
        check_format(format)?;
        self.warehouse.format.store(format as u32, Ordering::SeqCst);
        if !has_ledger {
            return Ok(stored);
        }
        let log = format!(
            "SELECT sequence::VARCHAR, entries FROM (FROM {} UNION ALL SELECT max(sequence), '[]' FROM {}) AS log ORDER BY log.sequence",
            table("log"),
            table("runs")
        );
        for row in self.link.texts(&log)? {
            if let [Some(sequence), Some(entries)] = row.as_slice() {
                stored.last_sequence = sequence.parse()?;
                stored.entries.extend(serde_json::from_str::<Vec<Entry>>(entries).context("the ledger is damaged")?);
            }
        }
        Ok(stored)
    }

    /// Starts a transaction in which the ledger's tables exist, and say that they have this release's format.
    fn begin_recording(&mut self) -> Result<()> {
        self.begin()?;
        let format = self.warehouse.format.load(Ordering::SeqCst);
        if format == FORMAT || self.creates_ledger {
            return Ok(());
        }
        if format == 0 {
            self.link.execute(&format!(
                "CREATE SCHEMA IF NOT EXISTS {CATALOG}.{SCHEMA};
                CREATE TABLE {} (sequence UBIGINT, entries VARCHAR);
                CREATE TABLE {} (sequence UBIGINT, report VARCHAR);
                CREATE TABLE {} (version INTEGER)",
                table("log"),
                table("runs"),
                table("format"),
            ))?;
        }
        // The highest row counts. Builds that run side by side can each add one, where updates would conflict.
        self.link.execute(&format!("INSERT INTO {} VALUES ({FORMAT})", table("format")))?;
        self.creates_ledger = true;
        Ok(())
    }

    fn insert(&mut self, name: &str, sequence: u64, text: &str) -> Result<()> {
        self.begin_recording()?;
        self.link.run("append to the ledger", |connection| {
            let mut appender = connection.appender_to_catalog_and_db(name, CATALOG, SCHEMA)?;
            appender.append_row(params![sequence, text])?;
            appender.flush()
        })
    }

    pub fn append(&mut self, sequence: u64, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.insert("log", sequence, &serde_json::to_string(entries)?)
    }

    /// A compacted log has no two entries for one record, so its rows can share a sequence number.
    pub fn replace_log(&mut self, sequence: u64, entries: &[Entry]) -> Result<()> {
        self.begin_recording()?;
        // A new table gives the old one's space back, which deleting its rows would not.
        self.link.execute(&format!("CREATE OR REPLACE TABLE {} (sequence UBIGINT, entries VARCHAR)", table("log")))?;
        entries.chunks(ENTRIES_PER_ROW).try_for_each(|chunk| self.append(sequence, chunk))
    }

    pub fn append_run(&mut self, sequence: u64, report: &str, remembered: usize) -> Result<()> {
        self.insert("runs", sequence, report)?;
        let runs = table("runs");
        if self.link.number(&format!("SELECT count(*) FROM {runs}"))? > (remembered + remembered / 4) as u64 {
            self.link.execute(&format!(
                "CREATE OR REPLACE TABLE {runs} AS FROM {runs} ORDER BY sequence DESC LIMIT {remembered}"
            ))?;
        }
        Ok(())
    }

    pub fn last_runs(&mut self, limit: usize) -> Result<Vec<String>> {
        if self.warehouse.format.load(Ordering::SeqCst) == 0 {
            return Ok(Vec::new());
        }
        let reports = self
            .link
            .first_column(&format!("SELECT report FROM {} ORDER BY sequence DESC LIMIT {limit}", table("runs")))?;
        Ok(reports.into_iter().flatten().collect())
    }
}
