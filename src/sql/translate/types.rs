//! GoogleSQL's types, and how DuckDB stores each.

use std::fmt;
use std::sync::Arc;

use crate::sql::types::Type as Stored;
use crate::sql::{Family, comma_list, identifier};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Of a column whose table has not been seen. It fits anywhere.
    Unknown,
    /// Of a bare `NULL`, until its place gives it a type.
    Null,
    /// Of an argument such as `MONTH`.
    Keyword,
    Bool,
    Int64,
    Numeric,
    Float64,
    String,
    Bytes,
    Date,
    Datetime,
    Time,
    Timestamp,
    Interval,
    Json,
    Array(Arc<Type>),
    Struct(Arc<[Field]>),
}

/// A struct's field, or a query's column.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Option<String>,
    pub data_type: Type,
}

/// Each with its name in GoogleSQL and in DuckDB.
const SCALARS: [(Type, &str, &str); 12] = [
    (Type::Bool, "BOOL", "BOOLEAN"),
    (Type::Int64, "INT64", "BIGINT"),
    (Type::Numeric, "NUMERIC", "DECIMAL(38,9)"),
    (Type::Float64, "FLOAT64", "DOUBLE"),
    (Type::String, "STRING", "VARCHAR"),
    (Type::Bytes, "BYTES", "BLOB"),
    (Type::Date, "DATE", "DATE"),
    (Type::Datetime, "DATETIME", "TIMESTAMP"),
    (Type::Time, "TIME", "TIME"),
    (Type::Timestamp, "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"),
    (Type::Interval, "INTERVAL", "INTERVAL"),
    (Type::Json, "JSON", "JSON"),
];

impl Field {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }
}

/// DuckDB needs a name of its own for each field. These are the ones that BigQuery stores.
pub fn stored_name(fields: &[Field], place: usize) -> String {
    match &fields[place].name {
        Some(name) if !fields[..place].iter().any(|earlier| earlier.is_named(name)) => name.clone(),
        _ => format!("_field_{}", place + 1),
    }
}

impl Type {
    pub fn array_of(element: Self) -> Self {
        Self::Array(Arc::new(element))
    }

    pub fn scalar_named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let name = match name.as_str() {
            "INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" | "BYTEINT" => "INT64",
            "BOOLEAN" => "BOOL",
            "DECIMAL" => "NUMERIC",
            other => other,
        };
        SCALARS.into_iter().find(|(_, own, _)| *own == name).map(|(data_type, ..)| data_type)
    }

    /// What a column of DuckDB's is read as.
    pub fn of_stored(stored: &Stored) -> Self {
        match stored {
            Stored::List(element) => Self::array_of(Self::of_stored(element)),
            Stored::Struct(fields) => {
                let field = |(name, stored): &(String, Stored)| Field {
                    name: Some(name.clone()),
                    data_type: Self::of_stored(stored),
                };
                Self::Struct(fields.iter().map(field).collect())
            }
            Stored::Map(..) => Self::Unknown,
            Stored::Scalar(name) => Self::of_stored_scalar(name),
        }
    }

    fn of_stored_scalar(name: &str) -> Self {
        if let Some((data_type, ..)) = SCALARS.into_iter().find(|(.., own)| *own == name) {
            return data_type;
        }
        let scale = name.trim_end_matches(')').rsplit(',').next().and_then(|scale| scale.parse::<u8>().ok());
        match Family::of(name) {
            Family::Integer => Self::Int64,
            Family::Decimal if scale.is_some_and(|scale| scale <= 9) => Self::Numeric,
            Family::Float => Self::Float64,
            Family::Text => Self::String,
            Family::Timestamp if name.contains("TZ") => Self::Timestamp,
            Family::Timestamp => Self::Datetime,
            _ if name.starts_with("ENUM(") => Self::String,
            _ => Self::Unknown,
        }
    }

    /// Whether DuckDB's type is the very one that the translator writes for it.
    pub fn is_usual(stored: &Stored) -> bool {
        match stored {
            Stored::List(element) => Self::is_usual(element),
            Stored::Struct(fields) => fields.iter().all(|(_, field)| Self::is_usual(field)),
            Stored::Map(..) => true,
            Stored::Scalar(name) => SCALARS.iter().any(|(.., own)| own == name),
        }
    }

    pub fn in_duckdb(&self) -> String {
        match self {
            Self::Array(element) => format!("{}[]", element.in_duckdb()),
            Self::Struct(fields) => {
                let field = |place| {
                    let name = identifier(&stored_name(fields, place));
                    format!("{name} {}", fields[place].data_type.in_duckdb())
                };
                format!("STRUCT({})", comma_list((0..fields.len()).map(field)))
            }
            Self::Timestamp => "TIMESTAMPTZ".to_owned(),
            _ => SCALARS.iter().find(|(own, ..)| own == self).map_or("BIGINT", |(.., name)| name).to_owned(),
        }
    }

    pub fn element(&self) -> Option<&Self> {
        match self {
            Self::Array(element) => Some(element),
            Self::Unknown | Self::Null => Some(self),
            _ => None,
        }
    }

    /// Whether it, or a type within it, meets the test.
    pub fn has(&self, test: &impl Fn(&Self) -> bool) -> bool {
        match self {
            _ if test(self) => true,
            Self::Array(element) => element.has(test),
            Self::Struct(fields) => fields.iter().any(|field| field.data_type.has(test)),
            _ => false,
        }
    }

    pub fn is_known(&self) -> bool {
        !self.has(&|part| *part == Self::Unknown)
    }

    /// A `NULL` that nothing has given a type is an integer.
    #[must_use]
    pub fn settled(&self) -> Self {
        match self {
            Self::Null => Self::Int64,
            _ if !self.has(&|part| *part == Self::Null) => self.clone(),
            Self::Array(element) => Self::array_of(element.settled()),
            Self::Struct(fields) => {
                let field = |field: &Field| Field { name: field.name.clone(), data_type: field.data_type.settled() };
                Self::Struct(fields.iter().map(field).collect())
            }
            other => other.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => formatter.write_str("ANY TYPE"),
            Self::Null => formatter.write_str("NULL"),
            Self::Keyword => formatter.write_str("a keyword"),
            Self::Array(element) => write!(formatter, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let field = |field: &Field| match &field.name {
                    Some(name) => format!("{name} {}", field.data_type),
                    None => field.data_type.to_string(),
                };
                write!(formatter, "STRUCT<{}>", comma_list(fields.iter().map(field)))
            }
            _ => formatter.write_str(SCALARS.iter().find(|(own, ..)| own == self).map_or("", |(_, name, _)| name)),
        }
    }
}
