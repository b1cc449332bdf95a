//! BigQuery's schemas and cells as columns and text, and text as constants again.

use chrono::DateTime;
use google_cloud_bigquery_v2::model::{TableFieldSchema, TableSchema};
use serde_json::{Map, Value};

use crate::ledger::Values;
use crate::sql::{Column, Dialect, Family, comma_list};
use crate::warehouse::rows::typed;

pub fn quoted(name: &str) -> String {
    Dialect::GoogleSql.identifier(name)
}

pub fn text(value: &str) -> String {
    Dialect::GoogleSql.literal(value)
}

pub fn columns(schema: &TableSchema) -> Vec<Column> {
    schema.fields.iter().map(|field| Column { name: field.name.clone(), data_type: data_type(field) }).collect()
}

/// The API has other names for types than SQL has.
fn element_type(field: &TableFieldSchema) -> String {
    let member = |inner: &TableFieldSchema| format!("{} {}", quoted(&inner.name), data_type(inner));
    match field.r#type.as_str() {
        "INTEGER" => "INT64".to_owned(),
        "FLOAT" => "FLOAT64".to_owned(),
        "BOOLEAN" => "BOOL".to_owned(),
        "RECORD" | "STRUCT" => format!("STRUCT<{}>", comma_list(field.fields.iter().map(member))),
        "RANGE" => format!("RANGE<{}>", field.range_element_type.as_ref().map_or("DATE", |element| &element.r#type)),
        other => other.to_owned(),
    }
}

fn data_type(field: &TableFieldSchema) -> String {
    if field.mode == "REPEATED" { format!("ARRAY<{}>", element_type(field)) } else { element_type(field) }
}

pub fn row(row: &Map<String, Value>, schema: &TableSchema) -> Vec<Option<String>> {
    let cells = row.get("f").and_then(Value::as_array).into_iter().flatten().zip(&schema.fields);
    cells
        .map(|(cell, field)| match &cell["v"] {
            Value::Null => None,
            Value::String(value) => Some(scalar(value, field)),
            nested => Some(as_json(nested, field).to_string()),
        })
        .collect()
}

fn scalar(value: &str, field: &TableFieldSchema) -> String {
    let time =
        if field.r#type == "TIMESTAMP" { value.parse().ok().and_then(DateTime::from_timestamp_micros) } else { None };
    match time {
        Some(time) => time.format("%F %T%.f").to_string(),
        None if field.r#type == "DATETIME" => value.replace('T', " "),
        None => value.to_owned(),
    }
}

fn as_json(value: &Value, field: &TableFieldSchema) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| as_json(&item["v"], field)).collect(),
        Value::Object(_) => {
            let members = value["f"].as_array().into_iter().flatten().zip(&field.fields);
            members.map(|(cell, inner)| (inner.name.clone(), as_json(&cell["v"], inner))).collect()
        }
        Value::String(value) => typed(&scalar(value, field), &element_type(field)),
        other => other.clone(),
    }
}

/// The type to which the text of `values` is cast.
pub fn type_of(values: &Values) -> &str {
    if Family::of(&values.data_type) == Family::Text { "STRING" } else { &values.data_type }
}

/// The text of a value, as it means the same in any time zone.
pub fn zoned(value: &str, data_type: &str) -> String {
    let is_as_printed = chrono::NaiveDateTime::parse_from_str(value, "%F %T%.f").is_ok();
    if data_type == "TIMESTAMP" && is_as_printed { format!("{value}+00") } else { value.to_owned() }
}

/// A constant, which BigQuery can prune partitions by.
pub fn constant(value: &str, data_type: &str) -> String {
    match data_type {
        "STRING" => text(value),
        "INT64" if value.parse::<i64>().is_ok() => value.to_owned(),
        _ => format!("CAST({} AS {data_type})", text(&zoned(value, data_type))),
    }
}
