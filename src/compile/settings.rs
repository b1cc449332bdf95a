//! `downriver.yaml`: the settings that neither format has a place for.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::yaml::{self, File, List, Scalar};
use crate::diagnostic::Diagnostic;
use crate::graph::{ChangeMode, Naming, parse_zone};
use crate::snapshot::Snapshot;

pub const FILE: &str = "downriver.yaml";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub time_zone: Option<String>,
    pub threads: Option<std::num::NonZeroUsize>,
    pub memory_limit: Option<String>,
    /// How many runs `history` remembers.
    pub history: Option<usize>,
    pub vars: BTreeMap<String, Scalar>,
    pub engine: Option<Engine>,
    /// The SQL that Dataform actions are written in.
    pub dialect: Option<Dialect>,
    #[serde(rename = "dataform")]
    pub naming: Naming,
    pub schedules: Vec<ScheduleEntry>,
    /// These three name nodes, or tags as `tag:name`.
    pub auto: List,
    pub manual: List,
    pub change_mode: BTreeMap<String, ChangeMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    DuckDb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    DuckDb,
    GoogleSql,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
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
        let settings: Self = yaml::typed(mapping, |key, message| file.error(key, message))?;
        if let Some(zone) = &settings.time_zone {
            parse_zone(zone).map_err(|message| file.error("time_zone", message))?;
        }
        Ok(settings)
    }

    pub fn runs_remembered(&self) -> usize {
        self.history.unwrap_or(200)
    }
}
