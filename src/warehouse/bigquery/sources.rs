//! What BigQuery tells without reading rows: the versions of tables, and of their parts.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use google_cloud_bigquery_v2::model::Table;

use super::runner::{Purpose, Runner};
use super::values::{constant, quoted, text, type_of};
use super::{BigQuery, tables};
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::error::Result;
use crate::ledger::Values;
use crate::runtime::in_parallel;
use crate::sql::google::shards::SUFFIX;
use crate::sql::{Column, Dialect, TableName, comma_list, tokens};
use crate::warehouse::{Inspected, Meter, Part, SourceWatcher};

/// A view or an external table changes with no sign in its metadata.
pub fn is_observable(table: &Table) -> bool {
    matches!(table.r#type.as_str(), "TABLE" | "SNAPSHOT")
}

pub fn version(table: &Table) -> Digest {
    // Streamed rows show in none of the counts for up to 90 minutes.
    let streaming = table.streaming_buffer.as_ref().map(|_| Utc::now());
    Digest::of_json(&(table.creation_time, table.last_modified_time, table.num_rows, streaming))
}

fn modified(table: &Table) -> DateTime<Utc> {
    let written = DateTime::from_timestamp_millis(table.last_modified_time as i64).unwrap_or_default();
    if table.streaming_buffer.is_some() { Utc::now() } else { written }
}

impl SourceWatcher for BigQuery {
    fn inspect(&self, cancel: &Cancel, name: &TableName) -> Result<Option<Inspected>> {
        let client = self.client(cancel)?;
        let Some(prefix) = name.shard_prefix() else {
            return Ok(client.table(cancel, name)?.filter(is_observable).map(|table| Inspected {
                columns: tables::columns(&table),
                version: version(&table),
                modified: modified(&table),
                is_streaming: table.streaming_buffer.is_some(),
                partitioned: tables::partitioned(&table),
                shards: BTreeMap::new(),
            }));
        };
        let mut names: Vec<TableName> =
            client.list(cancel, &name.dataset())?.into_iter().map(|(name, _)| name).collect();
        names.retain(|shard| shard.name.starts_with(prefix) && !shard.name.starts_with("_downriver_"));
        let found = in_parallel(&names, |shard| client.table(cancel, shard)).into_iter().collect::<Result<Vec<_>>>()?;
        let found: Vec<(&TableName, Table)> =
            names.iter().zip(found).filter_map(|(name, table)| Some((name, table?))).collect();
        // The shard that was created last gives the wildcard its columns.
        let Some((_, newest)) = found.iter().max_by_key(|(_, table)| table.creation_time) else { return Ok(None) };
        let shard = |(name, table): &(&TableName, Table)| {
            (name.name[prefix.len()..].to_owned(), Part { version: version(table), modified: modified(table) })
        };
        let shards: BTreeMap<String, Part> = found.iter().map(shard).collect();
        Ok(Some(Inspected {
            columns: [
                tables::columns(newest),
                vec![Column { name: SUFFIX.to_owned(), data_type: "STRING".to_owned() }],
            ]
            .concat(),
            version: Digest::of(shards.iter().map(|(suffix, part)| part.version.and(suffix))),
            modified: shards.values().map(|part| part.modified).max().unwrap_or_default(),
            is_streaming: false,
            partitioned: None,
            shards,
        }))
    }

    fn partitions(
        &self,
        cancel: &Cancel,
        meter: &Meter,
        table: &TableName,
        whole: Part,
    ) -> Result<BTreeMap<String, Part>> {
        let query = format!(
            "SELECT * FROM {}.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = {}",
            table.dataset(),
            text(&table.name)
        );
        // That view takes access to the whole dataset. With a grant on the table alone, the table is one part.
        let found = Runner::metered(self, cancel, meter)?.query(&query, Purpose::Bookkeeping);
        let Some(rows) = super::client::unless("accessDenied", found)?.map(|rows| rows.objects()) else {
            return Ok([(Part::WHOLE.to_owned(), whole)].into());
        };
        let partition = |row: &crate::graph::Row| {
            let modified = row.get("last_modified_time").and_then(|time| serde_json::from_value(time.clone()).ok());
            // The time can miss a delete, which the count shows. With no time, any change may be here.
            let version = Digest::of_json(&(
                row.get("total_rows"),
                modified.map_or(whole.version, |time| Digest::of_json(&time)),
            ));
            Some((
                row.get("partition_id")?.as_str()?.to_owned(),
                Part { version, modified: modified.unwrap_or(whole.modified) },
            ))
        };
        Ok(rows.iter().filter_map(partition).collect())
    }

    fn evaluate(
        &self,
        cancel: &Cancel,
        meter: &Meter,
        expression: &str,
        column: &str,
        values: &Values,
    ) -> Result<Vec<(Option<String>, Values)>> {
        const PART: &str = "_downriver_part";
        let all = tokens::tokenize(expression, Dialect::GoogleSql)?;
        let mentions = all.iter().filter(|token| expression[token.range.clone()].eq_ignore_ascii_case(&quoted(column)));
        let expression = tokens::splice(expression, mentions.map(|token| (token.range.clone(), PART.to_owned())));
        let data_type = type_of(values);
        let constants = values.values.iter().map(|value| {
            value.as_ref().map_or_else(|| format!("CAST(NULL AS {data_type})"), |value| constant(value, data_type))
        });
        let query = format!("SELECT {PART}, {expression} AS value FROM UNNEST([{}]) AS {PART}", comma_list(constants));
        let found = Runner::metered(self, cancel, meter)?.query(&query, Purpose::Bookkeeping)?;
        let single = |value: &Option<String>| Values {
            data_type: found.columns[1].data_type.clone(),
            values: [value.clone()].into(),
        };
        Ok(found.rows.iter().map(|row| (row[0].clone(), single(&row[1]))).collect())
    }
}
