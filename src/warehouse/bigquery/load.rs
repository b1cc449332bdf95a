//! Adds rows to a table, in place of some that are there.

use google_cloud_bigquery_v2::model::Table;

use itertools::Itertools;

use super::compare::{OLD_ROWS, Watched, keep_old_rows, select_list};
use super::runner::Purpose;
use super::session::BigQuerySession;
use super::tables;
use super::values::{quoted, text};
use super::write::needs_side;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::{NEW_ROW, OLD_ROW, PARTITION_COLUMN};
use crate::ledger::Values;
use crate::runtime::in_parallel;
use crate::sql::{Column, Family, TableName, comma_list};
use crate::warehouse::columns::Matching;
use crate::warehouse::{Load, Reader, Replaces, Written};

pub const MOST_PARTITIONS_PER_STATEMENT: usize = 4000;
const MOST_PARTITIONS: usize = 10_000;
const NEW_ROWS: &str = "_downriver_new";

impl BigQuerySession<'_> {
    /// One query for all sources.
    pub fn combined(&mut self, table: &TableName, sources: &[(Option<&str>, &str)]) -> Result<String> {
        let client = &self.runner.client;
        let cancel = &self.runner.cancel;
        let described = match sources {
            [] => return Ok(format!("SELECT * FROM {} LIMIT 0", self.all_rows(table)?)),
            [(None, query)] => return Ok((*query).to_owned()),
            // It may need what its hooks declare.
            [(_, query)] => vec![client.dry_run(cancel, query).unwrap_or_default()],
            _ => in_parallel(sources, |(_, query)| client.dry_run(cancel, query)).into_iter().collect::<Result<_>>()?,
        };
        // A union would cast unlike columns silently.
        if described.iter().any(|(columns, _)| *columns != described[0].0) {
            return Err(Fault::in_data("the partitions have unlike columns".to_owned()).into());
        }
        // A model that reads a partitioned one with a star gets that one's column too.
        let has_column = described[0].0.iter().any(|column| column.is_named(PARTITION_COLUMN));
        let others = if has_column { format!("* EXCEPT ({PARTITION_COLUMN})") } else { "*".to_owned() };
        let branch = |(key, query): &(Option<&str>, &str)| match key {
            Some(key) => format!("SELECT {} AS {PARTITION_COLUMN}, {others} FROM ({query}\n)", text(key)),
            None => format!("SELECT * FROM ({query}\n)"),
        };
        Ok(sources.iter().map(branch).join(" UNION ALL "))
    }

    /// `metadata` is `None` for a temporary table.
    #[expect(clippy::too_many_arguments)]
    pub fn load(
        &mut self,
        table: &TableName,
        existing: &[Column],
        metadata: Option<&Table>,
        load: &Load<'_>,
        query: &str,
        watch: Option<&[String]>,
        in_parts: bool,
    ) -> Result<Written> {
        let query = self.localized(query)?;
        // Staged rows are paid for again when they are read, so only stage what is read twice.
        let is_read_once = watch.is_none() && matches!(load.replaces, Replaces::Nothing);
        let mut rows = if is_read_once { format!("({query}\n)") } else { NEW_ROWS.to_owned() };
        if !is_read_once {
            self.runner.queue(format!("CREATE OR REPLACE TEMP TABLE {NEW_ROWS} AS {query}"));
        }
        let found = self.describe(&format!("SELECT * FROM {rows}"))?;
        let mut written = Written { columns: existing.to_vec(), was_fitted: found != existing, ..Written::default() };
        if written.was_fitted {
            (written.columns, rows) = self.fit(table, existing, &found, load, &rows)?;
        }
        let condition = self.replaced_rows(load, metadata, &rows, &mut written)?;
        let old_rows = condition.map(|condition| format!("{table} AS {OLD_ROW} WHERE {condition}"));
        let old_rows = old_rows.map(|old_rows| self.localized(&old_rows)).transpose()?;
        if let (Replaces::Matching(keys), Some(old_rows), true) = (&load.replaces, &old_rows, load.refuses_rival_rows) {
            self.refuse_rival_rows(keys, &rows, old_rows)?;
        }
        if let Some(watch) = watch {
            let kept = old_rows.as_ref().map(|old_rows| {
                let present: Vec<String> = watch
                    .iter()
                    .filter(|name| written.columns.iter().any(|column| column.is_named(name)))
                    .cloned()
                    .collect();
                self.runner.queue(keep_old_rows(&present, old_rows));
                OLD_ROWS.to_owned()
            });
            self.watched = Some(Watched::new(kept, rows.clone(), watch, [&written.columns; 2]));
        }
        if let Some(old_rows) = old_rows {
            written.rows_removed = self.runner.change(&format!("DELETE FROM {old_rows}"))?;
        }
        written.rows_added = self.insert(table, &written.columns, &rows, in_parts)?;
        Ok(written)
    }

    /// Gives the number of rows.
    pub fn insert(&mut self, table: &TableName, columns: &[Column], rows: &str, in_parts: bool) -> Result<u64> {
        let list = comma_list(columns.iter().map(|column| quoted(&column.name)));
        let insert = format!("INSERT INTO {table} ({list}) SELECT {list} FROM");
        let by = if in_parts { self.subject.layout.partition_by.clone() } else { None };
        let Some(by) = by else {
            return self.runner.change(&format!("{insert} {rows}"));
        };
        self.runner.queue(format!("CREATE OR REPLACE TEMP TABLE _downriver_parts AS SELECT * FROM {rows}"));
        let too_many =
            || Fault::in_data(format!("the table would have over {MOST_PARTITIONS} partitions; make them larger"));
        let all = self.runner.distinct_values("_downriver_parts", &by, MOST_PARTITIONS + 1)?.ok_or_else(too_many)?;
        let mut added = 0;
        for chunk in Vec::from_iter(&all.values).chunks(MOST_PARTITIONS_PER_STATEMENT) {
            let values = Values { data_type: all.data_type.clone(), values: chunk.iter().copied().cloned().collect() };
            let statement = self.localized(&format!("{insert} _downriver_parts WHERE {}", self.among(&by, &values)))?;
            added += self.runner.change(&statement)?;
        }
        Ok(added)
    }

    /// The table's columns afterwards, and the new rows with those columns.
    pub fn fit(
        &mut self,
        table: &TableName,
        existing: &[Column],
        found: &[Column],
        load: &Load<'_>,
        rows: &str,
    ) -> Result<(Vec<Column>, String)> {
        let Matching { sources, added, dropped } = Matching::of(existing, found, load.fit)?;
        let mut columns: Vec<(Column, Option<&Column>)> = existing.iter().cloned().zip(sources).collect();
        if self.runner.in_transaction && !(added.is_empty() && dropped.is_empty()) {
            return Err(needs_side());
        }
        let additions = added.iter().map(|column| format!("ADD COLUMN {} {}", quoted(&column.name), column.data_type));
        let removals = dropped.iter().map(|column| format!("DROP COLUMN {}", quoted(&column.name)));
        for changes in [comma_list(additions), comma_list(removals)].into_iter().filter(|changes| !changes.is_empty()) {
            self.runner.execute(&format!("ALTER TABLE {table} {changes}"), Purpose::Work)?;
        }
        columns.retain(|(column, _)| !dropped.contains(&column));
        columns.extend(added.into_iter().map(|column| (column.clone(), Some(column))));
        let value = |(column, source): &(Column, Option<&Column>)| {
            let name = quoted(&column.name);
            let data_type = &column.data_type;
            match source {
                None => Ok(format!("CAST(NULL AS {data_type}) AS {name}")),
                Some(source) if source.data_type == *data_type => Ok(format!("{} AS {name}", quoted(&source.name))),
                // These are the casts that BigQuery itself makes in an INSERT.
                Some(source)
                    if source.family() == Family::Integer
                        && matches!(column.family(), Family::Decimal | Family::Float)
                        || source.data_type == "NUMERIC" && matches!(data_type.as_str(), "BIGNUMERIC" | "FLOAT64") =>
                {
                    Ok(format!("CAST({} AS {data_type}) AS {name}", quoted(&source.name)))
                }
                Some(source) => Err(Fault::in_data(format!(
                    "the column {} is {data_type} in the table and {} in the new rows; cast it in the model",
                    column.name, source.data_type
                ))),
            }
        };
        let values = columns.iter().map(value).collect::<Result<Vec<_>, _>>()?;
        Ok((
            columns.into_iter().map(|(column, _)| column).collect(),
            format!("(SELECT {} FROM {rows})", comma_list(values)),
        ))
    }

    fn refuse_rival_rows(&mut self, keys: &[String], rows: &str, old_rows: &str) -> Result<()> {
        let key = format!("TO_JSON_STRING(STRUCT({}))", select_list(keys));
        let repeated = format!("SELECT {key} AS repeated FROM {rows} GROUP BY 1 HAVING COUNT(*) > 1");
        // The table is read only if some key is repeated.
        if self.runner.number(&format!("SELECT COUNT(*) FROM ({repeated})"))? == 0 {
            return Ok(());
        }
        let query =
            format!("SELECT repeated FROM ({repeated}) WHERE repeated IN (SELECT {key} FROM {old_rows}) LIMIT 1");
        match self.runner.query(&query, Purpose::Read)?.rows.into_iter().flatten().flatten().next() {
            Some(value) => Err(Fault::in_data(format!("several new rows would replace the row with {value}")).into()),
            None => Ok(()),
        }
    }

    fn replaced_rows(
        &mut self,
        load: &Load<'_>,
        metadata: Option<&Table>,
        rows: &str,
        written: &mut Written,
    ) -> Result<Option<String>> {
        let (on_both, mut on_old) = load.conditions();
        // BigQuery joins only on equalities, and this one lets NULL match NULL.
        let in_new_rows = |new: &str, old: &str| {
            let others = if on_both.is_empty() { "" } else { ", *" };
            format!(
                "EXISTS (SELECT 1 FROM (SELECT TO_JSON_STRING({new}) AS _downriver_key{others} FROM {rows}) AS {NEW_ROW} \
                 WHERE _downriver_key = TO_JSON_STRING({old}){on_both})"
            )
        };
        let condition = match &load.replaces {
            Replaces::Nothing => return Ok(None),
            Replaces::Where(condition) => condition.clone(),
            Replaces::Matching(keys) => {
                let is_key = |column: &String| keys.iter().any(|key| key.eq_ignore_ascii_case(column));
                let layout = self.subject.layout.clone();
                if let Some(by) = layout.partition_by.as_ref()
                    && layout.partitioned().is_some_and(|by| is_key(&by.column))
                {
                    let touched = self.runner.distinct_values(rows, by, MOST_PARTITIONS_PER_STATEMENT)?;
                    on_old.extend(touched.map(|touched| format!(" AND {}", self.among(by, &touched))));
                }
                let qualified = comma_list(keys.iter().map(|key| format!("{OLD_ROW}.{0} AS {0}", quoted(key))));
                in_new_rows(&format!("STRUCT({})", select_list(keys)), &format!("STRUCT({qualified})"))
            }
            Replaces::ValuesOf(expression, earlier) => {
                written.values = self.runner.distinct_values(rows, expression, MOST_PARTITIONS_PER_STATEMENT)?;
                let now = match &written.values {
                    Some(values) => self.among(expression, values),
                    None => {
                        format!("TO_JSON_STRING({expression}) IN (SELECT TO_JSON_STRING({expression}) FROM {rows})")
                    }
                };
                earlier.iter().fold(now, |now, earlier| format!("{now} OR {}", self.among(expression, earlier)))
            }
        };
        on_old.extend(metadata.and_then(tables::any_partition).map(|any| format!(" AND {any}")));
        Ok(Some(format!("({condition}){on_old}")))
    }
}
