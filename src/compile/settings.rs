//! `downriver.yaml`: the settings that neither format has a place for.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::yaml::{self, File, Scalar};
use crate::diagnostic::Diagnostic;
use crate::graph::parse_zone;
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
