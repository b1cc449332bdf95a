//! Fits new rows to a table with other columns. `INSERT` alone would cast and round silently.

use super::connection::Link;
use super::write::NEW_ROWS;
use crate::error::Result;
use crate::fault::Fault;
use crate::sql::{Column, Family, TableName, comma_list, identifier};
use crate::warehouse::Fit;
use crate::warehouse::columns::Matching;

/// Gives the staged rows the table's columns, widening the table where that loses nothing.
/// Returns the table's columns afterwards.
pub fn fit(link: &Link, table: &TableName, existing: &[Column], found: &[Column], fit: Fit) -> Result<Vec<Column>> {
    let Matching { mut sources, added, dropped } = Matching::of(existing, found, fit)?;
    let mut columns = existing.to_vec();
    for (column, source) in columns.iter_mut().zip(&sources) {
        if let Some(source) = source.filter(|source| source.data_type != column.data_type) {
            reconcile_types(link, table, column, source)?;
        }
    }
    for column in added {
        link.execute(&format!("ALTER TABLE {table} ADD COLUMN {} {}", identifier(&column.name), column.data_type))?;
        columns.push(column.clone());
        sources.push(Some(column));
    }
    while let Some(position) = sources.iter().position(Option::is_none)
        && !dropped.is_empty()
    {
        sources.remove(position);
        link.execute(&format!("ALTER TABLE {table} DROP COLUMN {}", identifier(&columns.remove(position).name)))?;
    }
    let values = columns.iter().zip(sources).map(|(column, source)| {
        let value = source.map_or_else(|| "NULL".to_owned(), |source| identifier(&source.name));
        format!("CAST({value} AS {}) AS {}", column.data_type, identifier(&column.name))
    });
    link.execute(&format!("CREATE OR REPLACE TEMP TABLE {NEW_ROWS} AS SELECT {} FROM {NEW_ROWS}", comma_list(values)))?;
    Ok(columns)
}

fn reconcile_types(link: &Link, table: &TableName, column: &mut Column, source: &Column) -> Result<()> {
    // A file with no values in a column gives it as text, which says nothing of its type.
    let any_value =
        format!("SELECT count(*) FROM (FROM {table} WHERE {} IS NOT NULL LIMIT 1)", identifier(&column.name));
    if column.data_type == "VARCHAR" && link.number(&any_value)? == 0 {
        return change_type(link, table, column, &source.data_type);
    }
    let Some(value) = first_changed_by_cast(link, NEW_ROWS, source, &column.data_type)? else { return Ok(()) };
    let is_number = |name: &str| matches!(Family::of(name), Family::Integer | Family::Float | Family::Decimal);
    let is_time = |name: &str| Family::of(name).is_temporal();
    let old = column.data_type.as_str();
    let new = source.data_type.as_str();
    let are_alike = is_number(old) && is_number(new) || is_time(old) && is_time(new);
    if !are_alike || first_changed_by_cast(link, &table.to_string(), column, new)?.is_some() {
        let name = &column.name;
        let message = format!(
            "the column {name} is {old} in the table and {new} in the new rows, and `{value}` does not fit; cast it in the model"
        );
        return Err(Fault::in_data(message).into());
    }
    change_type(link, table, column, new)
}

fn change_type(link: &Link, table: &TableName, column: &mut Column, data_type: &str) -> Result<()> {
    link.execute(&format!("ALTER TABLE {table} ALTER {} TYPE {data_type}", identifier(&column.name)))?;
    data_type.clone_into(&mut column.data_type);
    Ok(())
}

/// A value of `column` that does not come back the same from `data_type`.
fn first_changed_by_cast(link: &Link, relation: &str, column: &Column, data_type: &str) -> Result<Option<String>> {
    let name = identifier(&column.name);
    let round_trip = format!("TRY_CAST(TRY_CAST({name} AS {data_type}) AS {})", column.data_type);
    let query =
        format!("SELECT left({name}::VARCHAR, 60) FROM {relation} WHERE {round_trip} IS DISTINCT FROM {name} LIMIT 1");
    Ok(link.first_column(&query)?.pop().flatten())
}
