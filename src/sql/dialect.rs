//! The two kinds of SQL, and how each quotes text and names its types.

use serde::Deserialize;
use sqlparser::dialect::{BigQueryDialect, DuckDbDialect};

use super::Dataset;

sqlparser::derive_dialect!(DuckDbGrammar, DuckDbDialect, preserve_type_id = true, overrides = {
    supports_window_function_null_treatment_arg = true,
    supports_window_clause_named_window_reference = true,
    supports_string_escape_constant = true,
    supports_select_wildcard_rename = true,
    supports_lambda_keyword_syntax = true,
    supports_in_unparenthesized_expr = true,
});

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, schemars::JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Dialect {
    #[default]
    DuckDb,
    GoogleSql,
}

/// A name, quoted for DuckDB.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A string, quoted for DuckDB.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn comma_list(items: impl IntoIterator<Item = String>) -> String {
    itertools::join(items, ", ")
}

/// Text as it stands between any of GoogleSQL's quotes.
pub fn backslashed(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '\'' | '"' => format!("\\{character}"),
        _ if character == '`' || character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

impl Dialect {
    /// `home` is the default dataset, which only a project in BigQuery has.
    pub fn of_project(home: Option<&Dataset>) -> Self {
        if home.is_some() { Self::GoogleSql } else { Self::DuckDb }
    }

    pub fn identifier(self, name: &str) -> String {
        match self {
            Self::DuckDb => identifier(name),
            Self::GoogleSql => format!("`{}`", backslashed(name)),
        }
    }

    pub fn literal(self, text: &str) -> String {
        match self {
            Self::DuckDb => literal(text),
            Self::GoogleSql => format!("'{}'", backslashed(text)),
        }
    }

    pub fn grammar(self) -> Box<dyn sqlparser::dialect::Dialect> {
        match self {
            Self::DuckDb => Box::new(DuckDbGrammar::new()),
            Self::GoogleSql => Box::new(BigQueryDialect),
        }
    }
}

/// What kind of value a type holds, whichever engine names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Timestamp,
    Nested,
    Other,
}

impl Family {
    pub fn of(data_type: &str) -> Self {
        let starts_with = |starts: &[&str]| starts.iter().any(|start| data_type.starts_with(start));
        match data_type {
            _ if data_type.ends_with(']') || starts_with(&["STRUCT", "MAP(", "ARRAY<"]) => Self::Nested,
            "BOOLEAN" | "BOOL" => Self::Boolean,
            "DOUBLE" | "FLOAT" | "FLOAT64" => Self::Float,
            "VARCHAR" | "STRING" | "UUID" => Self::Text,
            "DATE" => Self::Date,
            _ if ["INT", "INTEGER", "INT64"].iter().any(|end| data_type.ends_with(end)) => Self::Integer,
            _ if starts_with(&["DECIMAL", "NUMERIC", "BIGNUMERIC"]) => Self::Decimal,
            _ if starts_with(&["TIMESTAMP", "DATETIME"]) => Self::Timestamp,
            _ => Self::Other,
        }
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }
}
