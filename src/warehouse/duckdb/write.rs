//! Writes a table, within the session's transaction.

use std::collections::BTreeSet;

use super::batch::Batch;
use super::compare::{self, Patch, Watched};
use super::session::{DuckDbSession, SCRATCH, keyword};
use super::{CATALOG, fit, journal, order};
use crate::error::{Error, Result};
use crate::fault::Fault;
use crate::graph::{NEW_ROW, OLD_ROW, PARTITION_COLUMN};
use crate::ledger::Values;
use crate::sql::statement::Effect;
use crate::sql::{Dialect, TableName, comma_list, identifier, literal};
use crate::warehouse::{Change, Load, Object, Order, Replaces, Write, Written};

pub const NEW_ROWS: &str = "temp._downriver_new";
const OLD_ROWS: &str = "temp._downriver_old";
const MOST_PARTITION_VALUES: usize = 1000;

impl DuckDbSession<'_> {
    pub fn apply(&mut self, write: &Write<'_>) -> Result<Written> {
        let table = write.table;
        if !write.before.is_empty() || !write.after.is_empty() {
            self.is_reusable = false;
        }
        self.warehouse.ensure_schema(&table.schema)?;
        self.begin()?;
        let hooks_write = write
            .before
            .iter()
            .chain(write.after)
            .any(|sql| Effect::of_sql(sql, Dialect::DuckDb).is_ok_and(|effect| effect.writes()))
            || !write.undoes.is_empty();
        // A load knows which rows it replaces. Otherwise all of the old table is the baseline.
        let watches_whole = hooks_write || !matches!(write.change, Change::Load(_));
        self.watched = None;
        if let Some(columns) = write.watch
            && watches_whole
        {
            self.keep_old_rows(table, columns, "true")?;
            self.watched = Some(Watched::new(Some(OLD_ROWS), &table.to_string(), columns));
        }
        if write.order == Order::Compared {
            self.is_reusable = false;
            order::keep_sequence(&self.link, table).map_err(Error::in_shortcut)?;
        }
        if let Change::Load(load) = &write.change {
            for undone in write.undoes {
                self.is_reusable = false;
                journal::undo(&self.link, table, undone, load)?;
            }
        }
        self.run_hooks(write.before)?;

        let mut written = match &write.change {
            Change::View(query) => {
                let temporary = if table.schema == "temp" { "TEMP " } else { "" };
                self.link.execute(&format!("CREATE OR REPLACE {temporary}VIEW {table} AS ({query}\n)"))?;
                Written::default()
            }
            Change::Statements => Written::default(),
            Change::Sort(keys) => {
                self.is_reusable = false;
                order::sort_by_partition(&self.link, table, keys)?;
                Written::default()
            }
            Change::Table(query) => self.create(table, query)?,
            Change::Swap { with, keep_as } => {
                match keep_as {
                    Some(kept) => self.move_object(table, kept, Object::Table)?,
                    None => drop(self.link.execute(&format!("DROP TABLE IF EXISTS {table}"))?),
                }
                self.move_object(with, table, Object::Table)?;
                Written::default()
            }
            Change::Load(load) => {
                let batch = Batch::of(&self.link, table, load)?;
                let watch = if watches_whole { None } else { write.watch };
                let written = self.load(write, load, &batch, watch)?;
                Written { was_one_scan: batch.is_one_scan, ..written }
            }
        };
        self.run_hooks(write.after)?;
        let may_be_absent = matches!(write.change, Change::Statements)
            || write.after.iter().any(|sql| sql.get(..4).is_some_and(|verb| verb.eq_ignore_ascii_case("drop")));
        if may_be_absent && table.schema != SCRATCH && !self.list_objects()?.contains_key(&table.id()) {
            return Ok(Written { is_absent: true, total_rows: Some(0), ..Written::default() });
        }
        if hooks_write && !matches!(write.change, Change::View(_) | Change::Statements) {
            written.total_rows = Some(self.link.number(&format!("SELECT count(*) FROM {table}"))?);
        }
        written.is_same_sequence = write.order == Order::Compared && order::is_same_sequence(&self.link, table)?;
        if written.columns.is_empty() || hooks_write {
            written.columns = self.link.describe(&format!("FROM {table}"))?;
        }
        Ok(written)
    }

    fn create(&mut self, table: &TableName, query: &str) -> Result<Written> {
        let rows = self.link.create(&table.to_string(), query)?;
        Ok(Written { rows_added: rows, total_rows: Some(rows), ..Written::default() })
    }

    pub fn move_object(&mut self, from: &TableName, to: &TableName, object: Object) -> Result<()> {
        // DuckDB renames only within a schema.
        if object == Object::Table && !from.schema.eq_ignore_ascii_case(&to.schema) {
            self.link.create(&to.to_string(), &format!("FROM {from}"))?;
            return self.link.execute(&format!("DROP TABLE {from}")).map(drop);
        }
        // A table with an index cannot be renamed. The hook that made it makes it again.
        let indexes = format!(
            "SELECT index_name FROM duckdb_indexes() WHERE database_name = '{CATALOG}' AND lower(schema_name) = lower({}) AND lower(table_name) = lower({})",
            literal(&from.schema),
            literal(&from.name)
        );
        for index in self.link.first_column(&indexes)?.into_iter().flatten() {
            self.link.execute(&format!("DROP INDEX {}.{}", identifier(&from.schema), identifier(&index)))?;
        }
        self.link.execute(&format!("ALTER {} {from} RENAME TO {}", keyword(object), identifier(&to.name))).map(drop)
    }

    fn keep_old_rows(&mut self, table: &TableName, columns: &[String], condition: &str) -> Result<u64> {
        self.is_reusable = false;
        let columns = compare::select_list(columns);
        self.link
            .create(OLD_ROWS, &format!("SELECT {columns} FROM {table} AS {OLD_ROW} WHERE {condition}"))
            .map_err(Error::in_shortcut)
    }

    fn load(&mut self, write: &Write<'_>, load: &Load<'_>, batch: &Batch, watch: Option<&[String]>) -> Result<Written> {
        let table = write.table;
        let query = &batch.query;
        if load.sources.len() > 1 && !batch.is_one_scan {
            // Otherwise the branches of the union run one after the other, each on one core.
            self.is_reusable = false;
            self.link.execute(&format!("SET SESSION preserve_insertion_order = {}", load.keeps_order))?;
        }
        let Some(columns) = load.columns else {
            let mut written = self.create(table, query)?;
            if let Some(journal) = &load.journal {
                journal::write(&self.link, journal, &table.to_string(), None)?;
            }
            if let Replaces::ValuesOf(expression, _) = load.replaces {
                written.values =
                    compare::distinct_values(&self.link, &table.to_string(), expression, MOST_PARTITION_VALUES)?;
            }
            return Ok(written);
        };
        let mut written = Written { columns: columns.to_vec(), ..Written::default() };
        // Rows that say which partition they are can be read back, so they need no staging.
        let keys: Option<BTreeSet<_>> =
            load.sources.iter().map(|(key, _)| key.map(|key| Some(key.to_owned()))).collect();
        if let Some(keys) = keys
            && matches!(load.replaces, Replaces::Nothing)
            && batch.columns.clone().map_or_else(|| self.link.describe(query), Ok)? == columns
        {
            written.rows_added = self.link.execute(&format!("INSERT INTO {table} {query}"))?;
            if let Some(watch) = watch {
                let own = compare::among(PARTITION_COLUMN, &Values { data_type: "VARCHAR".to_owned(), values: keys });
                self.watched = Some(Watched::new(None, &format!("(FROM {table} WHERE {own})"), watch));
            }
            return Ok(written);
        }
        self.is_reusable = false;
        written.rows_added = self.link.create(NEW_ROWS, query)?;
        let found = self.link.describe(NEW_ROWS)?;
        if found != columns {
            written.columns = fit::fit(&self.link, table, columns, &found, load.fit)?;
            written.was_fitted = true;
        }
        let condition = self.replaced_rows(load, &mut written)?;
        let old_rows = condition.as_ref().map(|condition| format!("{table} AS {OLD_ROW} WHERE {condition}"));
        if let (Replaces::Matching(keys), Some(old_rows), true) = (&load.replaces, &old_rows, load.refuses_rival_rows) {
            self.refuse_rival_rows(keys, old_rows)?;
        }
        if let Some(journal) = &load.journal {
            journal::write(&self.link, journal, NEW_ROWS, old_rows.as_deref())?;
        }
        if let Some(watch) = watch {
            // A patch stores its rows in no order.
            let can_patch = write.order == Order::Any && compare::can_patch(&written.columns, watch);
            let patch = if can_patch { old_rows.as_ref() } else { None };
            if let Some(patch) = patch.map(|old_rows| Patch::of(&self.link, old_rows, NEW_ROWS, &written.columns)) {
                let patch = patch.map_err(Error::in_shortcut)?;
                self.watched = Some(patch.watched(&written.columns));
                if patch.apply(&self.link, table, &written)? {
                    written.rows_removed = written.rows_added + patch.removed - patch.added;
                    return Ok(written);
                }
            } else {
                let kept =
                    condition.as_ref().map(|condition| self.keep_old_rows(table, watch, condition)).transpose()?;
                self.watched = Some(Watched::new(kept.filter(|count| *count > 0).map(|_| OLD_ROWS), NEW_ROWS, watch));
            }
        }
        if let Some(old_rows) = old_rows {
            written.rows_removed = self.link.execute(&format!("DELETE FROM {old_rows}"))?;
        }
        self.link.execute(&format!("INSERT INTO {table} FROM {NEW_ROWS}"))?;
        Ok(written)
    }

    fn refuse_rival_rows(&self, keys: &[String], old_rows: &str) -> Result<()> {
        let list = comma_list(keys.iter().map(|key| identifier(key)));
        let repeated = format!("SELECT {list} FROM {NEW_ROWS} GROUP BY ALL HAVING count(*) > 1");
        let query = format!(
            "SELECT concat_ws(', ', {list}) FROM ({repeated}) SEMI JOIN (FROM {old_rows}) USING ({list}) LIMIT 1"
        );
        match self.link.first_column(&query)?.pop().flatten() {
            Some(value) => Err(Fault::in_data(format!(
                "several new rows would replace the row with {} = {value}",
                keys.join(", ")
            ))
            .into()),
            None => Ok(()),
        }
    }

    fn replaced_rows(&self, load: &Load<'_>, written: &mut Written) -> Result<Option<String>> {
        let (on_both, on_old) = load.conditions();
        let in_new_rows = |expressions: Vec<(String, String)>| {
            let keys =
                expressions.iter().enumerate().map(|(index, (new, _))| format!("{new} AS _downriver_key_{index}"));
            let same = expressions
                .iter()
                .enumerate()
                .map(|(index, (_, old))| format!("_downriver_key_{index} IS NOT DISTINCT FROM {old}"));
            let keys = comma_list(keys);
            let same = same.collect::<Vec<_>>().join(" AND ");
            let others = if on_both.is_empty() { "" } else { ", *" };
            format!("EXISTS (FROM (SELECT {keys}{others} FROM {NEW_ROWS}) AS {NEW_ROW} WHERE {same}{})", on_both)
        };
        let condition = match &load.replaces {
            Replaces::Nothing => None,
            Replaces::Where(condition) => Some(condition.clone()),
            Replaces::Matching(keys) => Some(in_new_rows(
                keys.iter().map(|key| (identifier(key), format!("{OLD_ROW}.{}", identifier(key)))).collect(),
            )),
            Replaces::ValuesOf(expression, earlier) => {
                written.values = compare::distinct_values(&self.link, NEW_ROWS, expression, MOST_PARTITION_VALUES)?;
                let now = match &written.values {
                    Some(values) => compare::among(expression, values),
                    None => in_new_rows(vec![(format!("({expression})"), format!("({expression})"))]),
                };
                Some(
                    earlier
                        .iter()
                        .fold(now, |now, earlier| format!("{now} OR {}", compare::among(expression, earlier))),
                )
            }
        };
        Ok(condition.map(|condition| format!("({condition}){}", on_old)))
    }
}
