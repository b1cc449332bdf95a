//! An action as the JavaScript leaves it, in the shape of Dataform's compiled graph.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::graph::{ColumnNote, Layout, Row};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub name: String,
}

impl Target {
    /// Whether a reference, which may leave out the database and the schema, means `other`.
    pub fn names(&self, other: &Self) -> bool {
        let agrees =
            |own: &Option<String>, other: &Option<String>| own.as_deref().is_none_or(str::is_empty) || own == other;
        self.name == other.name && agrees(&self.schema, &other.schema) && agrees(&self.database, &other.database)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.database.iter().chain(&self.schema).try_for_each(|part| write!(formatter, "{part}."))?;
        formatter.write_str(&self.name)
    }
}

/// The list of the compiled graph that an action goes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum List {
    Tables,
    Operations,
    Assertions,
    Declarations,
    Tests,
    Notebooks,
    DataPreparations,
}

/// What `ref` needs to know of an action.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Known {
    pub target: Target,
    pub kind: List,
    pub has_output: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    #[serde(flatten)]
    pub target: Target,
    #[serde(default)]
    pub include_dependent_assertions: bool,
}

#[derive(Debug, PartialEq)]
pub struct Action {
    pub list: List,
    /// The file whose loading made it.
    pub origin: String,
    pub fields: Fields,
    /// All of it, for `compile --json`.
    pub proto: Row,
}

/// The part of an action that downriver acts on.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    /// Without suffixes and prefix.
    pub target: Target,
    pub file_name: String,
    #[serde(rename = "type")]
    pub table_type: String,
    pub tags: Vec<String>,
    pub disabled: bool,
    pub dependency_targets: Vec<Dependency>,
    pub parent_action: Option<Target>,
    pub query: Option<String>,
    pub pre_ops: Vec<String>,
    pub post_ops: Vec<String>,
    pub incremental_query: Option<String>,
    pub incremental_pre_ops: Vec<Option<String>>,
    pub incremental_post_ops: Vec<Option<String>>,
    #[serde(rename = "where")]
    pub incremental_where: Option<String>,
    pub unique_key: Vec<String>,
    pub protected: bool,
    pub on_schema_change: OnSchemaChange,
    pub incremental_strategy: Option<IncrementalStrategy>,
    pub bigquery: BigQuery,
    materialized: bool,
    action_descriptor: Descriptor,
    pub queries: Vec<String>,
    pub has_output: bool,
    pub jit_code: Option<String>,
    pub test_query: String,
    pub expected_output_query: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BigQuery {
    pub partition_by: Option<String>,
    cluster_by: Vec<String>,
    partition_expiration_days: Option<f64>,
    require_partition_filter: bool,
    labels: BTreeMap<String, String>,
    additional_options: BTreeMap<String, Value>,
    pub iceberg: Option<Value>,
    pub update_partition_filter: Option<String>,
    pub incremental_predicates: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Descriptor {
    description: Option<String>,
    /// Of a column, the names that lead to it.
    path: Vec<String>,
    columns: Vec<Descriptor>,
    bigquery_policy_tags: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum OnSchemaChange {
    #[default]
    Ignore,
    Fail,
    Extend,
    Synchronize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum IncrementalStrategy {
    #[serde(rename = "INCREMENTAL_STRATEGY_UNSPECIFIED")]
    Unspecified,
    Merge,
    InsertOverwrite,
}

impl Action {
    pub fn read(mut value: Value) -> Result<Self, Diagnostic> {
        let origin = value["origin"].as_str().unwrap_or_default().to_owned();
        let error = |message: String| Diagnostic::new(&origin, 1, message);
        let list = List::deserialize(&value["kind"]).map_err(|fault| error(fault.to_string()))?;
        let fields: Fields = serde_path_to_error::deserialize(&value["proto"])
            .map_err(|fault| error(format!("`{}`: {}", fault.path(), fault.inner())))?;
        let target = &fields.target;
        let options = &fields.bigquery;
        let problem = match fields.incremental_strategy {
            _ if target.name.is_empty() => Some("the action has no name"),
            _ if list != List::Declarations
                && list != List::Tests
                && target.schema.iter().chain([&target.name]).any(|part| part.contains('.')) =>
            {
                Some("an action's name and dataset cannot hold a dot")
            }
            Some(IncrementalStrategy::InsertOverwrite) if options.partition_by.is_none() => {
                Some("insert_overwrite needs `partitionBy`")
            }
            Some(IncrementalStrategy::Merge) if fields.unique_key.is_empty() => Some("merge needs `uniqueKey`"),
            _ if options.update_partition_filter.is_some() && !options.incremental_predicates.is_empty() => {
                Some("give either `updatePartitionFilter` or `incrementalPredicates`")
            }
            _ => None,
        };
        match (problem, value["proto"].take()) {
            (Some(problem), _) => Err(error(problem.to_owned())),
            (None, Value::Object(proto)) => Ok(Self { list, origin, fields, proto }),
            (None, _) => Err(error("the action's `proto` was replaced".to_owned())),
        }
    }

    pub fn known(&self) -> Known {
        Known { target: self.fields.target.clone(), kind: self.list, has_output: self.fields.has_output }
    }

    pub fn description(&self) -> Option<&str> {
        self.fields.action_descriptor.description.as_deref()
    }

    pub fn layout(&self) -> Layout {
        let options = &self.fields.bigquery;
        let descriptor = &self.fields.action_descriptor;
        let note = |column: &Descriptor| {
            let note = ColumnNote {
                description: column.description.clone(),
                policy_tags: column.bigquery_policy_tags.clone(),
            };
            (column.path.join(".").to_lowercase(), note)
        };
        let as_sql = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Layout {
            partition_by: options.partition_by.clone().filter(|by| !by.is_empty()),
            cluster_by: options.cluster_by.clone(),
            partition_expiration_days: options.partition_expiration_days.filter(|days| *days > 0.0),
            require_partition_filter: options.require_partition_filter,
            options: options.additional_options.iter().map(|(name, value)| (name.clone(), as_sql(value))).collect(),
            labels: options.labels.clone(),
            description: descriptor.description.clone(),
            columns: descriptor.columns.iter().map(note).collect(),
            is_materialized_view: self.fields.materialized,
        }
    }
}
