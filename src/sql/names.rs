//! Names of tables and columns.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Dialect, Family};

pub const DEFAULT_SCHEMA: &str = "main";

/// A dataset of BigQuery. It displays as quoted SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dataset {
    pub project: String,
    pub name: String,
}

impl Dataset {
    pub fn new(project: &str, name: &str) -> Self {
        Self { project: project.to_owned(), name: name.to_owned() }
    }

    pub fn table(&self, name: &str) -> TableName {
        TableName { project: Some(self.project.clone()), ..TableName::new(&self.name, name) }
    }

    #[must_use]
    pub fn suffixed(&self, suffix: &str) -> Self {
        Self::new(&self.project, &format!("{}_{suffix}", self.name))
    }
}

impl fmt::Display for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [project, name] = [&self.project, &self.name].map(|part| Dialect::GoogleSql.identifier(part));
        if self.project.is_empty() { formatter.write_str(&name) } else { write!(formatter, "{project}.{name}") }
    }
}

/// A table's name as its author spelled it. It displays as quoted SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    /// Set for a table in BigQuery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { project: None, schema: schema.to_owned(), name: name.to_owned() }
    }

    /// Where a bare name leads. `home` is the default dataset of a project in BigQuery.
    pub fn in_project(home: Option<&Dataset>, name: &str) -> Self {
        home.map_or_else(|| Self::new(DEFAULT_SCHEMA, name), |home| home.table(name))
    }

    pub fn id(&self) -> TableId {
        let project = self.project.iter().filter(|project| !project.is_empty());
        TableId::from_parts(&project.chain([&self.schema, &self.name]).collect::<Vec<_>>())
    }

    pub fn dialect(&self) -> Dialect {
        if self.project.is_some() { Dialect::GoogleSql } else { Dialect::DuckDb }
    }

    /// GoogleSQL can name a table of DuckDB's, where it is translated.
    pub fn spelled_in(&self, dialect: Dialect) -> String {
        let name = dialect.identifier(&self.name);
        match dialect {
            Dialect::DuckDb => format!("{}.{name}", dialect.identifier(&self.schema)),
            Dialect::GoogleSql => format!("{}.{name}", self.dataset()),
        }
    }

    pub fn dataset(&self) -> Dataset {
        Dataset::new(self.project.as_deref().unwrap_or_default(), &self.schema)
    }

    /// For a wildcard table, what the names of its shards start with.
    pub fn shard_prefix(&self) -> Option<&str> {
        self.project.as_ref().and(self.name.strip_suffix('*'))
    }

    /// A table of downriver's own beside this one. Tables can be renamed only within a schema.
    #[must_use]
    pub fn sibling(&self, role: &str, generation: u64) -> Self {
        Self { name: format!("_downriver_{role}_{generation}_{}", self.name), ..self.clone() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.spelled_in(self.dialect()))
    }
}

/// What identifies a table, and so a node: its name in lower case, without the default schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Arc<str>", into = "Arc<str>")]
pub struct TableId {
    /// The first bytes of `text`, which sort as it does. Most comparisons then follow no pointer.
    start: u128,
    text: Arc<str>,
}

impl From<Arc<str>> for TableId {
    fn from(text: Arc<str>) -> Self {
        let start = u128::from_be_bytes(std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0)));
        Self { start, text }
    }
}

impl From<TableId> for Arc<str> {
    fn from(id: TableId) -> Self {
        id.text
    }
}

impl TableId {
    pub fn from_parts<Part: AsRef<str>>(parts: &[Part]) -> Self {
        let parts: Vec<&str> = match parts {
            [schema, name] if schema.as_ref().eq_ignore_ascii_case(DEFAULT_SCHEMA) => vec![name.as_ref()],
            parts => parts.iter().map(AsRef::as_ref).collect(),
        };
        Arc::<str>::from(parts.join(".").to_ascii_lowercase()).into()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The table of DuckDB's that has it.
    pub fn in_duckdb(&self) -> TableName {
        let (schema, name) = self.text.split_once('.').unwrap_or((DEFAULT_SCHEMA, &self.text));
        TableName::new(schema, name)
    }

    /// Without its schema.
    pub fn short(&self) -> &str {
        self.text.rsplit('.').next().unwrap_or_default()
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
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
    pub fn family(&self) -> Family {
        Family::of(&self.data_type)
    }

    pub fn is_temporal(&self) -> bool {
        self.family().is_temporal()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}
