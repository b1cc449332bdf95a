//! Notes the rows that a load adds and removes, and takes such a load back.

use super::connection::Link;
use crate::error::Result;
use crate::ledger::{LoadedRows, UndoableLoad, journal_name};
use crate::sql::{TableName, comma_list, identifier};
use crate::warehouse::{Load, Replaces};

const IS_ADDED: &str = "_downriver_is_added";
const UNDONE: &str = "temp._downriver_undone";

pub fn write(link: &Link, journal: &TableName, added: &str, removed: Option<&str>) -> Result<()> {
    let removed = removed.map(|rows| format!(" UNION ALL SELECT *, false FROM {rows}")).unwrap_or_default();
    link.create(&journal.to_string(), &format!("SELECT *, true AS {IS_ADDED} FROM {added}{removed}")).map(drop)
}

/// `next` is the load that follows, whose strategy says what a later row has replaced.
pub fn undo(link: &Link, table: &TableName, undone: &UndoableLoad, next: &Load<'_>) -> Result<()> {
    let journal = match undone.rows {
        LoadedRows::Journal(number) => journal_name(number),
        LoadedRows::First(rows) => {
            let first = format!("SELECT rowid FROM {table} ORDER BY rowid ASC LIMIT {rows}");
            return link.execute(&format!("DELETE FROM {table} WHERE rowid IN ({first})")).map(drop);
        }
    };
    // The table may have gained, lost or widened a column since.
    let columns = link.describe(&table.to_string())?;
    let noted = link.describe(&journal.to_string())?;
    let shaped = columns.iter().map(|column| {
        let value = if noted.iter().any(|old| old.is_named(&column.name)) {
            identifier(&column.name)
        } else {
            "NULL".to_owned()
        };
        format!("CAST({value} AS {}) AS {}", column.data_type, identifier(&column.name))
    });
    link.create(UNDONE, &format!("SELECT {}, {IS_ADDED} FROM {journal}", comma_list(shaped)))?;

    let names: Vec<String> = columns.iter().map(|column| identifier(&column.name)).collect();
    let list = names.join(", ");
    let added = format!("SELECT {list}, count(*) AS _downriver_copies FROM {UNDONE} WHERE {IS_ADDED} GROUP BY {list}");
    let stored = comma_list(names.iter().map(|name| format!("_stored.{name}")));
    // Of equal rows, the last ones are those that the load added.
    link.execute(&format!(
        "DELETE FROM {table} WHERE rowid IN (
            SELECT _stored.rowid FROM {table} AS _stored JOIN ({added}) AS _noted ON {}
            QUALIFY row_number() OVER (PARTITION BY {stored} ORDER BY _stored.rowid DESC) <= _downriver_copies)",
        agree_in(&names)
    ))?;

    let is_replaced_since = match &next.replaces {
        // Without partitions, the later loads have been taken back already.
        _ if undone.partition.is_none() => "false".to_owned(),
        Replaces::Matching(keys) => {
            let keys: Vec<String> = keys.iter().map(|key| identifier(key)).collect();
            format!("EXISTS (FROM {table} AS _stored WHERE {})", agree_in(&keys))
        }
        Replaces::ValuesOf(expression, _) => format!("[{expression}] IN (SELECT [{expression}] FROM {table})"),
        Replaces::Nothing | Replaces::Where(_) => "false".to_owned(),
    };
    let removed =
        format!("SELECT {list} FROM {UNDONE} AS _noted WHERE NOT {IS_ADDED} AND ({is_replaced_since}) IS NOT TRUE");
    link.execute(&format!("INSERT INTO {table} {removed}")).map(drop)
}

fn agree_in(names: &[String]) -> String {
    let each = names.iter().map(|name| format!("_stored.{name} IS NOT DISTINCT FROM _noted.{name}"));
    Vec::from_iter(each).join(" AND ")
}
