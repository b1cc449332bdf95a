//! One query for the rows of several partitions.

use super::connection::Link;
use super::one_scan;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::PARTITION_COLUMN;
use crate::plan::partitions::MOST_IN_ONE_STATEMENT;
use crate::sql::{Column, TableName, literal};
use crate::warehouse::Load;

pub struct Batch {
    pub query: String,
    /// Known if they had to be looked at.
    pub columns: Option<Vec<Column>>,
    pub is_one_scan: bool,
}

fn with_key((key, query): &(Option<&str>, &str)) -> String {
    let others = format!("COLUMNS(lambda name: name <> '{PARTITION_COLUMN}')");
    match key {
        Some(key) => format!("SELECT {} AS {PARTITION_COLUMN}, {others} FROM ({query}\n)", literal(key)),
        None => format!("({query}\n)"),
    }
}

impl Batch {
    pub fn of(link: &Link, table: &TableName, load: &Load<'_>) -> Result<Self> {
        let sources = load.sources.as_slice();
        let columns = match sources {
            [] | [_] => None,
            [first, ..] => Some(link.describe(&with_key(first))?),
        };
        if load.may_scan_once
            && let Some(of_first) = &columns
            && let Some(query) = one_scan::query(link, sources, of_first)?
        {
            return Ok(Self { query, columns, is_one_scan: true });
        }
        let split = |message: &str| Fault::in_data(message.to_owned());
        if sources.len() > MOST_IN_ONE_STATEMENT {
            return Err(split("the partitions cannot be read in one scan").into());
        }

        let branches: Vec<String> = sources.iter().map(with_key).collect();
        // A union would cast unlike columns silently.
        for other in branches.iter().skip(1) {
            if Some(link.describe(other)?) != columns {
                return Err(split("the partitions have unlike columns").into());
            }
        }
        let query = if branches.is_empty() { format!("FROM {table} LIMIT 0") } else { branches.join(" UNION ALL ") };
        Ok(Self { query, columns, is_one_scan: false })
    }
}
