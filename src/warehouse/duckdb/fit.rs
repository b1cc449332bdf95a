//! Fits new rows to a table with other columns. `INSERT` alone would cast and round silently.

use super::connection::Link;
use super::write::NEW_ROWS;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::SchemaChange;
use crate::sql::types::{self, Type};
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
            reconcile_types(link, table, column, source, fit)?;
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

fn reconcile_types(link: &Link, table: &TableName, column: &mut Column, source: &Column, fit: Fit) -> Result<()> {
    let old = Type::parse(&column.data_type);
    let new = Type::parse(&source.data_type);
    let name = identifier(&column.name);
    let follows_rows = matches!(
        fit,
        Fit::ByName(SchemaChange::AppendNewColumns) | Fit::ByNameOrPosition(SchemaChange::AppendNewColumns)
    );
    let has_any = |condition: String| {
        link.number(&format!("SELECT count(*) FROM (FROM {table} WHERE {condition} LIMIT 1)")).map(|rows| rows > 0)
    };
    // A file with no values in a column says nothing of its type.
    let may_be_untyped = follows_rows || old.is("VARCHAR") || old.is("JSON") || old.is(types::NULL);
    if may_be_untyped && !has_any(format!("{name} IS NOT NULL"))? {
        return change_type(link, table, column, &source.data_type);
    }
    // These were taken for codes, until their opposites came.
    if follows_rows && old.is("VARCHAR") && new.is("BOOLEAN") && !has_any(format!("{name} NOT IN ('F', 'NO')"))? {
        return change_type(link, table, column, &source.data_type);
    }
    let union = old.union(&new);
    let survives = |relation: &str, column: &Column, data_type: &Type| {
        first_changed_by_cast(link, relation, column, &data_type.to_string()).map(|value| value.is_none())
    };
    // A build from scratch would have the wider type, though these values fit the narrower.
    if follows_rows && union.as_ref() == Some(&new) && survives(&table.to_string(), column, &new)? {
        return change_type(link, table, column, &source.data_type);
    }
    let Some(value) = first_changed_by_cast(link, NEW_ROWS, source, &column.data_type)? else { return Ok(()) };
    let is_nested = column.family() == Family::Nested && source.family() == Family::Nested;
    let mut candidates = Vec::new();
    if is_nested && follows_rows || !is_nested && union.is_some() {
        candidates.push(new.clone());
        candidates.extend(union);
    } else if column.family() == Family::Integer && new.is("VARCHAR") && are_all_digits(link, source)? {
        candidates.push(new);
    }
    for candidate in candidates {
        if survives(&table.to_string(), column, &candidate)? && survives(NEW_ROWS, source, &candidate)? {
            return change_type(link, table, column, &candidate.to_string());
        }
    }
    let message = format!(
        "the column {} is {} in the table and {} in the new rows, and `{value}` does not fit; cast it in the model",
        column.name, column.data_type, source.data_type
    );
    Err(Fault::in_data(message).into())
}

/// As `01` is, where the table has `12`.
fn are_all_digits(link: &Link, source: &Column) -> Result<bool> {
    let name = identifier(&source.name);
    Ok(link.number(&format!("SELECT count(*) FROM {NEW_ROWS} WHERE NOT regexp_full_match({name}, '-?[0-9]+')"))? == 0)
}

fn change_type(link: &Link, table: &TableName, column: &mut Column, data_type: &str) -> Result<()> {
    let name = identifier(&column.name);
    // A double stands for the shortest decimal that gives it.
    let is_to_decimal = column.family() == Family::Float && Family::of(data_type) == Family::Decimal;
    let using = if is_to_decimal { format!(" USING {name}::VARCHAR") } else { String::new() };
    link.execute(&format!("ALTER TABLE {table} ALTER {name} TYPE {data_type}{using}"))?;
    *column = link.describe(&format!("SELECT {} FROM {table}", identifier(&column.name)))?.remove(0);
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
