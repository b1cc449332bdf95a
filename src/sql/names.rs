//! Names of tables and columns, and how text is quoted into SQL.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const DEFAULT_SCHEMA: &str = "main";

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A table's name as its author spelled it. It displays as quoted SQL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }

    pub fn id(&self) -> TableId {
        TableId::from_parts(&[&self.schema, &self.name])
    }

    /// A table of downriver's own beside this one. Tables can be renamed only within a schema.
    #[must_use]
    pub fn sibling(&self, role: &str, generation: u64) -> Self {
        Self::new(&self.schema, &format!("_downriver_{role}_{generation}_{}", self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", identifier(&self.schema), identifier(&self.name))
    }
}

/// What identifies a table, and so a node: its name in lower case, without the default schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(Arc<str>);

impl TableId {
    pub fn from_parts<Part: AsRef<str>>(parts: &[Part]) -> Self {
        let parts: Vec<&str> = match parts {
            [schema, name] if schema.as_ref().eq_ignore_ascii_case(DEFAULT_SCHEMA) => vec![name.as_ref()],
            parts => parts.iter().map(AsRef::as_ref).collect(),
        };
        Self(parts.join(".").to_ascii_lowercase().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// As the engine spells it. Empty when only the name is known.
    #[serde(rename = "type")]
    pub data_type: String,
}

impl Column {
    pub fn is_temporal(&self) -> bool {
        self.data_type == "DATE" || (self.data_type.starts_with("TIMESTAMP") && !self.data_type.ends_with(']'))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}
