//! The keys of a Rill model, and what is said of the others.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;
use serde_yaml::{Mapping, Value};

use super::project::{Context, text_at};
use super::resource::Resource;
use crate::compile::yaml::{self, List, Scalar};
use crate::diagnostic::Diagnostic;
use crate::graph::{self, ChangeMode, ColumnNote, Grouping, Layout, Policy, Schedule, SchemaChange};
use crate::sql::functions::lists;
use crate::wording::did_you_mean;

const READ: &str = "type name namespace connector sql materialize incremental state partitions partitions_watermark \
    change_mode output refresh timeout retry pre_exec post_exec init_queries tests refs tags description parser path \
    format duckdb bigquery reach";
const OLD_NAMES: &[(&str, &str)] =
    &[("kind", "type"), ("uri", "path"), ("splits", "partitions"), ("splits_watermark", "partitions_watermark")];
/// Keys that change no result here.
const HARMLESS: &str = "display_name title version partitions_concurrency splits_concurrency \
    create_secrets_from_connectors invalidate_on_change dev prod environment_overrides ai_instructions";
const UNSUPPORTED: &[(&str, &str)] = &[
    ("stage", "DuckDB reads its sources directly, so remove it"),
    ("db", "attach the file in `pre_exec`, and name its tables in full"),
    ("database_url", "attach the database in `pre_exec`"),
    ("dsn", "attach the database in `pre_exec`"),
    ("extract", "narrow the path, or add a LIMIT"),
    ("headers", "create an HTTP secret in `pre_exec`"),
    ("hive_partitioning", "write it under `duckdb:`"),
    ("csv.delimiter", "write `delim` under `duckdb:`"),
];
const BELONG_UNDER: &[(&str, &str)] = &[
    ("output", "unique_key incremental_strategy partition_by on_schema_change table"),
    ("refresh", "cron every time_zone run_in_dev ref_update disable"),
    ("partitions", "glob"),
];

/// Finding the line of each takes a pass over the file.
const MOST_UNKNOWN_KEYS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Model {
    pub name: Option<Scalar>,
    pub namespace: Option<String>,
    pub connector: Option<String>,
    pub sql: Option<Scalar>,
    pub materialize: Option<bool>,
    pub incremental: bool,
    pub state: Option<Query>,
    pub partitions: Option<Partitions>,
    pub partitions_watermark: Option<String>,
    pub change_mode: ChangeMode,
    pub output: Output,
    refresh: Refresh,
    timeout: Option<Scalar>,
    retry: Retry,
    pub init_queries: Option<String>,
    pub pre_exec: Option<String>,
    pub post_exec: Option<String>,
    pub tests: Vec<Test>,
    pub refs: Vec<Value>,
    pub tags: List,
    pub description: Option<Scalar>,
    pub parser: Parser,
    pub path: Option<String>,
    pub format: Option<String>,
    pub duckdb: Mapping,
    bigquery: BigQuery,
    pub reach: Option<Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BigQuery {
    partition_by: Option<String>,
    cluster_by: List,
    partition_expiration_days: Option<f64>,
    require_partition_filter: bool,
    labels: BTreeMap<String, Scalar>,
    /// A description for each.
    columns: BTreeMap<String, Scalar>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub sql: String,
    /// Checked before the keys are read.
    #[serde(rename = "connector")]
    _connector: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partitions {
    pub sql: Option<String>,
    pub glob: Option<Glob>,
    pub connector: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Glob {
    pub path: String,
    pub connector: Option<String>,
    #[serde(default)]
    pub partition: Grouping,
    #[serde(default)]
    pub rollup_files: bool,
    pub transform_sql: Option<String>,
    pub last: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    pub connector: Option<String>,
    pub table: Option<String>,
    pub materialize: Option<bool>,
    pub incremental_strategy: Option<StrategyName>,
    pub unique_key: List,
    pub partition_by: Option<String>,
    pub on_schema_change: Option<SchemaChange>,
    pub pre_exec: Option<String>,
    pub post_exec: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrategyName {
    Append,
    Merge,
    PartitionOverwrite,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Refresh {
    cron: Option<String>,
    every: Option<Scalar>,
    time_zone: Option<String>,
    ref_update: Option<bool>,
    run_in_dev: bool,
    disable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    attempts: Option<u32>,
    delay: Option<Scalar>,
    exponential_backoff: Option<bool>,
    if_error_matches: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    pub name: String,
    pub assert: Option<Scalar>,
    pub sql: Option<String>,
    pub connector: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parser {
    pub templating: Option<bool>,
}

pub fn is_known(key: &str) -> bool {
    lists(READ, key) || lists(HARMLESS, key) || OLD_NAMES.iter().any(|(old, _)| *old == key)
}

/// Reads the model. Every wrong top-level key is reported, not only the first.
pub fn read(resource: &Resource, warnings: &mut Vec<Diagnostic>) -> Result<Model, Vec<Diagnostic>> {
    let mut properties = resource.properties.clone();
    properties.retain(|_, value| !value.is_null());
    for (old, new) in OLD_NAMES {
        if let Some(value) = properties.remove(old) {
            properties.entry((*new).into()).or_insert(value);
        }
    }
    expand_shorthand(properties.get_mut("output"), "connector");
    expand_shorthand(properties.get_mut("partitions").and_then(|partitions| partitions.get_mut("glob")), "path");
    let mut errors = Vec::new();
    match text_at(&properties, "type").map(|name| name.to_ascii_lowercase()) {
        Some(name) if name == "model" || name == "source" => {}
        Some(name) => match did_you_mean(&name, ["model", "source"]) {
            Some(hint) => errors.push(resource.error("type", format!("`{name}` is not a resource type")).hint(hint)),
            None => drop(properties.entry("connector".into()).or_insert(name.into())),
        },
        None => {}
    }
    let unknown = properties.keys().filter_map(Value::as_str).filter(|key| !is_known(key));
    let unknown = Vec::from_iter(unknown);
    if let Some(key) = unknown.get(MOST_UNKNOWN_KEYS) {
        return Err(vec![resource.error(key, format!("more than {MOST_UNKNOWN_KEYS} keys are not those of a model"))]);
    }
    for key in unknown {
        let unsupported = UNSUPPORTED.iter().find(|(name, _)| *name == key).map(|(_, hint)| (*hint).to_owned());
        let misplaced = BELONG_UNDER
            .iter()
            .find(|(_, keys)| lists(keys, key))
            .map(|(parent, _)| format!("it belongs under `{parent}:`"));
        let hint = unsupported.or(misplaced).or_else(|| did_you_mean(key, READ.split_ascii_whitespace()));
        match hint {
            Some(hint) => errors.push(resource.error(key, format!("`{key}` is not a supported key")).hint(hint)),
            None => warnings.push(resource.error(key, format!("`{key}` is not a key of a model, and is passed over"))),
        }
    }
    let model =
        yaml::typed(properties, |key, message| resource.error(key, message)).map_err(|error| errors.push(error));
    match model {
        Ok(model) if errors.is_empty() => Ok(model),
        _ => Err(errors),
    }
}

/// `output: duckdb` is short for `output: {connector: duckdb}`.
fn expand_shorthand(value: Option<&mut Value>, key: &str) {
    if let Some(value) = value.filter(|value| value.is_string()) {
        *value = Value::Mapping(Mapping::from_iter([(key.into(), value.clone())]));
    }
}

impl Model {
    /// `partition_by` is the expression by which the model replaces rows, if that can partition a table.
    pub fn layout(&self, context: &Context, partition_by: Option<&String>) -> Layout {
        let given = &self.bigquery;
        let note = |text: &Scalar| ColumnNote { description: Some(text.0.clone()), ..ColumnNote::default() };
        let layout = context.prelude.home.as_ref().map(|_| Layout {
            partition_by: given.partition_by.as_ref().or(partition_by).cloned(),
            cluster_by: given.cluster_by.0.clone(),
            partition_expiration_days: given.partition_expiration_days,
            require_partition_filter: given.require_partition_filter,
            labels: given.labels.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            description: self.description.as_ref().map(|text| text.0.clone()),
            columns: given.columns.iter().map(|(name, text)| (name.to_lowercase(), note(text))).collect(),
            ..Layout::default()
        });
        layout.unwrap_or_default()
    }

    pub fn policy(&self, resource: &Resource, context: &Context) -> Result<Policy, Diagnostic> {
        let at = |key: &'static str| move |message: String| resource.error(key, format!("{key}: {message}"));
        let duration = |key: &'static str, text: &Option<Scalar>| -> Result<Option<Duration>, Diagnostic> {
            text.as_ref().map(|text| graph::parse_duration(&text.0).map_err(at(key))).transpose()
        };
        let zone =
            graph::parse_zone(self.refresh.time_zone.as_deref().unwrap_or("UTC")).map_err(at("refresh.time_zone"))?;
        let schedule = match (&self.refresh.cron, duration("refresh.every", &self.refresh.every)?) {
            (Some(line), _) => Some(Schedule::cron(line, zone).map_err(at("refresh.cron"))?),
            (None, Some(interval)) => Some(Schedule::every(interval).map_err(at("refresh.every"))?),
            (None, None) => None,
        };
        let compile =
            |patterns: &Vec<String>| patterns.iter().map(|pattern| Regex::new(pattern)).collect::<Result<Vec<_>, _>>();
        let patterns = self.retry.if_error_matches.as_ref().map(compile).transpose();
        let defaults = Policy::default();
        Ok(Policy {
            change_mode: self.change_mode,
            schedule: if context.profile().runs_schedules || self.refresh.run_in_dev { schedule } else { None },
            disabled: self.refresh.disable.then(|| "it is disabled".to_owned()),
            follows_upstream: self.refresh.ref_update.unwrap_or(true),
            timeout: duration("timeout", &self.timeout)?
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(defaults.timeout),
            retry: graph::Retry {
                attempts: self.retry.attempts.unwrap_or(defaults.retry.attempts),
                delay: duration("retry.delay", &self.retry.delay)?.unwrap_or(defaults.retry.delay),
                doubles: self.retry.exponential_backoff.unwrap_or(true),
                patterns: patterns.map_err(|error| at("retry.if_error_matches")(error.to_string()))?,
            },
            failed_tests_block: !context.is_set("rill.model.tests_warn_on_failure"),
            ..defaults
        })
    }
}
