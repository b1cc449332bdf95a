//! `downriver.yaml`: the settings that neither format has a place for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::yaml::{self, File, List, Scalar};
use crate::diagnostic::Diagnostic;
use crate::graph::{ChangeMode, Naming, parse_duration, parse_zone};
use crate::snapshot::Snapshot;
use crate::sql::Dialect;

pub const FILE: &str = "downriver.yaml";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The zone in which SQL runs, as `Europe/Oslo`.
    pub time_zone: Option<String>,
    /// DuckDB's threads, and how many models build at once.
    pub threads: Option<Count>,
    /// As `8GB`. Larger work spills to disk.
    pub memory_limit: Option<String>,
    /// How many runs `history` remembers.
    pub history: Option<usize>,
    /// Project variables.
    pub vars: BTreeMap<String, Scalar>,
    /// Where tables are built.
    pub engine: Option<Engine>,
    /// The SQL that the project is written in.
    pub dialect: Option<Dialect>,
    #[serde(rename = "dataform")]
    pub naming: Naming,
    pub schedules: Vec<ScheduleEntry>,
    /// Operations that may run on each change, by name or as `tag:name`.
    pub auto: List,
    /// Nodes that run only when asked, by name or as `tag:name`.
    pub manual: List,
    /// What a change of logic does to a node, by name or as `tag:name`.
    pub change_mode: BTreeMap<String, ChangeMode>,
    /// How far in time the inputs of a row can lie, by name or as `tag:name`.
    pub reach: BTreeMap<String, Span>,
    pub bigquery: BigQuery,
    /// By a pattern of table names or URLs.
    pub sources: BTreeMap<String, Source>,
    /// How much of the disk remote files may take.
    pub cache_size: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BigQuery {
    pub project: Option<String>,
    pub location: Option<String>,
    pub dataset: Option<String>,
    pub endpoint: Option<String>,
    /// A service account's key file.
    pub credentials: Option<PathBuf>,
    /// The ledger's dataset.
    pub ledger: Option<String>,
    pub dev_suffix: String,
    /// What automatic work may be billed in 24 hours.
    pub daily_budget: Size,
    pub price_per_tib: f64,
    /// How long after a host falls silent another may take over.
    pub lease: Span,
}

impl BigQuery {
    pub fn cost_of(&self, bytes: u64) -> f64 {
        bytes as f64 / ByteSize::tib(1).as_u64() as f64 * self.price_per_tib
    }
}

impl Default for BigQuery {
    fn default() -> Self {
        Self {
            project: None,
            location: None,
            dataset: None,
            endpoint: None,
            credentials: None,
            ledger: None,
            dev_suffix: "dev".to_owned(),
            daily_budget: Size(ByteSize::gib(100).as_u64()),
            price_per_tib: 6.25,
            lease: Span(Duration::from_secs(60)),
        }
    }
}

/// How a table in BigQuery, or a file, is watched, and what stands for the table in DuckDB.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// A path or glob. It can be given in place of the whole entry.
    pub files: Option<String>,
    check_every: Option<Span>,
    /// How long a shard or partition must have been left alone before its change counts.
    pub settle: Option<Span>,
    /// Patterns of shards and partitions whose changes start no work.
    ignore: List,
    pub stale_after: Option<Span>,
}

impl Source {
    pub fn check_interval(&self) -> Duration {
        self.check_every.map_or(Duration::from_secs(300), |span| span.0)
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.ignore.0.iter().any(|pattern| matches(pattern, name))
    }
}

/// Whether a key of `sources` stands for a path, a URL, or a table whose dataset and project it may leave out.
pub fn is_meant(pattern: &str, name: &str) -> bool {
    matches(pattern, name) || matches(&format!("*.{pattern}"), name)
}

fn matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new_case_insensitive(pattern).matches(name)
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
pub struct Span(pub Duration);

impl TryFrom<Scalar> for Span {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        parse_duration(&text.0).map(Self)
    }
}

/// A whole number from 1 up, with or without quotes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(!try_from, extend("type" = ["integer", "string"], "minimum" = 1, "pattern" = "^[1-9][0-9]*$"))]
pub struct Count(pub usize);

impl TryFrom<Scalar> for Count {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        match text.0.parse() {
            Ok(count @ 1..) => Ok(Self(count)),
            _ => Err(format!("`{}` is not a whole number from 1 up", text.0)),
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
pub struct Size(pub u64);

impl TryFrom<Scalar> for Size {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        text.0
            .parse()
            .map(|size: ByteSize| Self(size.as_u64()))
            .map_err(|_| format!("`{}` is not a size, such as 500GB", text.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Engine {
    DuckDb,
    BigQuery,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleEntry {
    #[serde(rename = "name")]
    _label: Option<String>,
    pub cron: String,
    pub time_zone: Option<String>,
    #[serde(default, alias = "models")]
    pub actions: List,
    #[serde(default)]
    pub tags: List,
    #[serde(default)]
    pub include_deps: bool,
    #[serde(default)]
    pub include_dependents: bool,
    #[serde(default)]
    pub run_in_dev: bool,
}

impl Settings {
    pub fn read(snapshot: &Snapshot, environment: &str) -> Result<Self, Diagnostic> {
        let Some(text) = snapshot.text(FILE)? else { return Ok(Self::default()) };
        let file = File::new(FILE, text);
        let mut mapping = file.parse()?;
        let overrides = yaml::take_overrides(&mut mapping, "environments", environment);
        yaml::merge(&mut mapping, overrides, &[]);
        let sources = mapping.get_mut("sources").and_then(serde_yaml::Value::as_mapping_mut);
        for source in sources.into_iter().flat_map(|all| all.values_mut()).filter(|source| source.is_string()) {
            *source = serde_yaml::Mapping::from_iter([("files".into(), source.clone())]).into();
        }
        let settings: Self = yaml::typed(mapping, |key, message| file.error(key, message))?;
        if let Some(zone) = &settings.time_zone {
            parse_zone(zone).map_err(|message| file.error("time_zone", message))?;
        }
        // Each renewal updates a table, which Google allows 5 times in 10 seconds.
        let is_emulated = settings.bigquery.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
        let least = if is_emulated { 2 } else { 20 };
        if settings.bigquery.lease.0 < Duration::from_secs(least) {
            return Err(file.error("bigquery.lease", format!("a lease must last at least {least} seconds")));
        }
        if settings.bigquery.dev_suffix.is_empty() {
            return Err(file.error("bigquery.dev_suffix", "without a suffix, dev would write to production"));
        }
        Ok(settings)
    }

    /// What is said of a URL, or of a table by its name with or without its dataset and project.
    /// Where several patterns match, the longest counts first.
    pub fn source(&self, name: &str) -> Source {
        let mut meant: Vec<_> = self.sources.iter().filter(|(pattern, _)| is_meant(pattern, name)).collect();
        meant.sort_by_key(|(pattern, _)| pattern.len());
        meant.into_iter().fold(Source::default(), |general, (_, own)| Source {
            files: own.files.clone().or(general.files),
            check_every: own.check_every.or(general.check_every),
            settle: own.settle.or(general.settle),
            stale_after: own.stale_after.or(general.stale_after),
            ignore: List([general.ignore.0, own.ignore.0.clone()].concat()),
        })
    }

    /// For a path, also what is said of the table that those files stand for.
    pub fn stale_after(&self, name: &str) -> Option<Span> {
        let mut standing_in = self.sources.values().filter(|source| source.files.as_deref() == Some(name));
        self.source(name).stale_after.or_else(|| standing_in.find_map(|source| source.stale_after))
    }

    /// How often any source must be looked at.
    pub fn shortest_check_interval(&self) -> Duration {
        self.sources.values().map(Source::check_interval).min().unwrap_or(Duration::MAX)
    }

    /// A JSON Schema for the file, with the shorthands that [`Self::read`] takes.
    pub fn schema() -> serde_json::Value {
        let mut schema =
            schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value();
        let properties = &mut schema["properties"];
        let source = properties["sources"]["additionalProperties"].take();
        properties["sources"]["additionalProperties"] = json!({"anyOf": [{"type": "string"}, source]});
        let overrides = json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false});
        let reference = json!({"$ref": "#/definitions/Overrides"});
        properties["environments"] = json!({"type": "object", "additionalProperties": reference});
        (properties["dev"], properties["prod"]) = (reference.clone(), reference);
        let schedule = &mut schema["definitions"]["ScheduleEntry"]["properties"];
        schedule["models"] = schedule["actions"].clone();
        (schema["definitions"]["Overrides"], schema["title"]) = (overrides, json!(FILE));
        schema
    }

    pub fn runs_remembered(&self) -> usize {
        self.history.unwrap_or(200)
    }
}
