//! How the engine is prepared before any node runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::digest::Digest;
use crate::sql::{Dataset, TableId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    pub time_zone: Option<String>,
    pub threads: Option<usize>,
    pub memory_limit: Option<String>,
    /// The connectors' `init_sql`. `None` until a project has compiled, which is not the same as none.
    pub init_sql: Option<Vec<InitStatement>>,
    /// In BigQuery, those that hold the project's tables.
    pub datasets: BTreeSet<Dataset>,
    /// What the project says of each kind of bucket, such as an endpoint and keys.
    pub buckets: BTreeMap<String, BTreeMap<String, String>>,
}

impl Setup {
    pub fn statements(&self) -> &[InitStatement] {
        self.init_sql.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct InitStatement {
    pub file: String,
    pub line: usize,
    pub sql: String,
    pub lifetime: Lifetime,
    /// What it creates in the warehouse, or the table of `init_sql` that it fills.
    pub object: Option<InitObject>,
    /// What it reads, itself or through macros and variables.
    pub tables: BTreeSet<TableId>,
    pub files: BTreeSet<String>,
    /// Those of `tables` that are nodes. With any, it runs only once they are built.
    pub nodes: BTreeSet<TableId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// A setting, a variable or a temporary object, which each connection needs again.
    Connection,
    Database,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InitObject {
    pub kind: InitKind,
    /// As SQL.
    pub name: String,
    pub id: TableId,
    /// Of all statements that make it, with the objects and settings that they use.
    pub logic: Digest,
    pub rows: InitRows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InitKind {
    Table,
    View,
    Macro,
    Type,
    Sequence,
}

impl InitKind {
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "table" => Some(Self::Table),
            "view" => Some(Self::View),
            "macro" | "function" => Some(Self::Macro),
            "type" => Some(Self::Type),
            "sequence" => Some(Self::Sequence),
            _ => None,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::Macro => "macro",
            Self::Type => "type",
            Self::Sequence => "sequence",
        }
    }
}

/// Where the rows of a table that `init_sql` makes come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InitRows {
    /// It is made empty, for something else to fill.
    None,
    /// The text, and these files.
    Known(BTreeSet<String>),
    /// Something with no version, so they are computed each time the warehouse is opened.
    Unversioned,
}
