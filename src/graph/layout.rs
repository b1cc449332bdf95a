//! How BigQuery stores and describes a table.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub partition_by: Option<String>,
    pub cluster_by: Vec<String>,
    pub partition_expiration_days: Option<f64>,
    pub require_partition_filter: bool,
    /// Further options, each with its value in SQL.
    pub options: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub description: Option<String>,
    /// By path, such as `device.category`.
    pub columns: BTreeMap<String, ColumnNote>,
    pub is_materialized_view: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnNote {
    pub description: Option<String>,
    pub policy_tags: Vec<String>,
}

/// A table's partitioning, in one spelling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitioned {
    /// In lower case.
    pub column: String,
    /// `HOUR`, `DAY`, `MONTH`, `YEAR`, or a range as `start,end,step`.
    pub unit: String,
}

impl Partitioned {
    pub fn is_by_time(&self) -> bool {
        !self.unit.contains(',')
    }
}

impl Layout {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub fn partitioned(&self) -> Option<Partitioned> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:\w+\()?(\w+)(?:,(?:(\w+)|generate_array\(([-\d,]+)\)))?\)?$").expect("valid pattern")
        });
        let text = self
            .partition_by
            .as_ref()?
            .to_lowercase()
            .replace(|letter: char| letter.is_whitespace() || letter == '`', "");
        let found = FORM.captures(&text)?;
        let unit = found.get(2).or(found.get(3)).map_or("day", |unit| unit.as_str()).to_uppercase();
        Some(Partitioned { column: found[1].to_owned(), unit })
    }

    /// The part that takes a new table to change.
    pub fn logic(&self) -> Option<String> {
        let partitioned = self.partitioned().map(|found| format!("{} {}", found.column, found.unit));
        let kind = self.is_materialized_view.then(|| format!("materialized {partitioned:?} {:?}", self.cluster_by));
        kind.or(partitioned).or_else(|| self.partition_by.clone())
    }
}
