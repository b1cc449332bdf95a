//! Compares and restores the order in which a table stores its rows.

use super::connection::Link;
use super::write::NEW_ROWS;
use crate::error::Result;
use crate::graph::PARTITION_COLUMN;
use crate::sql::{TableName, identifier, literal};

const OLD_SEQUENCE: &str = "temp._downriver_old_sequence";

pub fn keep_sequence(link: &Link, table: &TableName) -> Result<()> {
    link.create(OLD_SEQUENCE, &format!("FROM {table}")).map(drop)
}

/// Whether each column that was kept is still there, with the same values in the same order.
pub fn is_same_sequence(link: &Link, table: &TableName) -> Result<bool> {
    let old = link.describe(OLD_SEQUENCE)?;
    let new = link.describe(&table.to_string())?;
    let count = |relation: &str| link.number(&format!("SELECT count(*) FROM {relation}"));
    if !old.iter().all(|column| new.contains(column)) || count(OLD_SEQUENCE)? != count(&table.to_string())? {
        return Ok(false);
    }
    // The bytes of the text tell apart what compares as equal: -0.0 and 0.0, or two strings under a collation.
    let differs = old.iter().map(|column| {
        let name = identifier(&column.name);
        format!("encode(_old.{name}::VARCHAR) IS DISTINCT FROM encode(_new.{name}::VARCHAR)")
    });
    let differs = Vec::from_iter(differs).join(" OR ");
    Ok(count(&format!("{OLD_SEQUENCE} AS _old POSITIONAL JOIN {table} AS _new WHERE {differs}"))? == 0)
}

/// Within a partition, rows keep the order that they have.
pub fn sort_by_partition(link: &Link, table: &TableName, keys: &[String]) -> Result<()> {
    let list = format!("from_json({}, '[\"VARCHAR\"]')", literal(&serde_json::to_string(keys)?));
    let places = format!("unnest({list}) WITH ORDINALITY AS _keys(_downriver_key, _downriver_place)");
    let sorted = format!(
        "SELECT _rows.* FROM {table} AS _rows LEFT JOIN {places} ON _downriver_key = {PARTITION_COLUMN}
         ORDER BY _downriver_place ASC NULLS FIRST, _rows.rowid ASC"
    );
    link.create(NEW_ROWS, &sorted)?;
    link.execute(&format!("DELETE FROM {table}"))?;
    link.execute(&format!("INSERT INTO {table} FROM {NEW_ROWS}")).map(drop)
}
