//! How rows come into a table: what they replace, and by which partitions.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::sql::TableName;

/// The column that says which partition loaded a row. Rill's name, so that its projects can read it.
pub const PARTITION_COLUMN: &str = "__rill_partition";

/// How new rows join those that are there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loading {
    pub strategy: Strategy,
    /// The expression whose values are the table's partitions, where the strategy does not say.
    pub partition_by: Option<String>,
    /// Conditions that a row must also meet to be replaced. See [`OLD_ROW`] and [`NEW_ROW`].
    pub replaces_only: Vec<String>,
    /// Whether a merge fails when several new rows would replace one, as SQL's `MERGE` does.
    pub refuses_rival_rows: bool,
    pub on_schema_change: SchemaChange,
}

/// The aliases by which a condition names the row in the table and the row that may replace it.
pub const OLD_ROW: &str = "DATAFORM_DEST";
pub const NEW_ROW: &str = "DATAFORM_SOURCE";

impl Loading {
    pub fn partition_expression(&self) -> Option<&str> {
        match &self.strategy {
            Strategy::Overwrite(expression) => Some(expression),
            _ => self.partition_by.as_deref(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Append,
    /// New rows replace those with the same values in these columns.
    Merge(Vec<String>),
    /// New rows replace those with the same value of this expression.
    Overwrite(String),
    /// A partition replaces the rows that it loaded before, known by [`PARTITION_COLUMN`].
    OwnRows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaChange {
    /// Fails, unless the user has chosen to keep the table's rows through a change of logic.
    #[default]
    Fail,
    Ignore,
    AppendNewColumns,
    /// Always fails.
    Refuse,
    /// Adds new columns, and fails if any is lacking.
    Extend,
    /// Adds new columns, and drops those that are lacking.
    Synchronize,
}

#[derive(Clone, Debug)]
pub struct Partitioning {
    /// Without a glob, the template's query gives the list.
    pub glob: Option<Glob>,
    pub watermark: Option<String>,
    /// The fingerprint of all that says how to list them.
    pub logic: Digest,
    /// Files that the list's query reads.
    pub listing_files: Vec<String>,
    /// Whether a partition's SQL names files other than those that the glob gave it.
    pub reads_other_files: bool,
    /// Globs that cover those files, where that can be told.
    pub partition_files: Vec<String>,
    /// The same for tables in BigQuery, as wildcards. The list's query may read their metadata.
    pub tables: Vec<TableName>,
    /// Those of the list's query.
    pub hidden: super::HiddenInputs,
    /// Whether the list can change though no file or table did.
    pub is_unobservable: bool,
}

impl Partitioning {
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.glob.iter().map(|glob| &glob.pattern).chain(&self.listing_files).chain(&self.partition_files)
    }
}

/// The name under which a glob's transforming query finds the listed rows.
pub const GLOB_TABLE: &str = "_downriver_glob";

#[derive(Clone, Debug, Serialize)]
pub struct Glob {
    pub pattern: String,
    pub grouping: Grouping,
    pub rollup_files: bool,
    pub last: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    File,
    Directory,
    Hive,
}
