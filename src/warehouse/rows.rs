//! The result of a query.

use serde::{Deserialize, Serialize};

use crate::graph::Row;
use crate::sql::{Column, Family};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    pub columns: Vec<Column>,
    /// Each value as the engine prints it.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Rows {
    /// Rows as JSON objects. A number that JSON would round stays text.
    pub fn objects(&self) -> Vec<Row> {
        let object = |row: &Vec<Option<String>>| {
            let values = self.columns.iter().zip(row);
            values
                .map(|(column, text)| {
                    (column.name.clone(), text.as_deref().map(|text| typed(text, &column.data_type)).into())
                })
                .collect()
        };
        self.rows.iter().map(object).collect()
    }
}

pub fn typed(text: &str, data_type: &str) -> serde_json::Value {
    let parsed = || serde_json::from_str::<serde_json::Value>(text).ok();
    let value = match Family::of(data_type) {
        Family::Nested | Family::Boolean | Family::Float => parsed(),
        Family::Integer => parsed().filter(|number| !number.is_f64()),
        Family::Decimal if text.trim_end_matches('0').len() <= 15 => parsed(),
        Family::Timestamp if data_type.ends_with("ZONE") => {
            chrono::DateTime::parse_from_str(text, "%F %T%.f%#z").ok().map(|time| serde_json::json!(time.to_utc()))
        }
        Family::Timestamp => {
            chrono::NaiveDateTime::parse_from_str(text, "%F %T%.f").ok().map(|time| serde_json::json!(time.and_utc()))
        }
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}
