//! What the caller adds to a project's files.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::settings::Engine;
use crate::graph::{Naming, Profile};
use crate::snapshot::Content;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub environment: String,
    pub variables: BTreeMap<String, String>,
    pub naming: Naming,
    /// Wins over the settings.
    pub engine: Option<Engine>,
    /// A `.env` file from outside the snapshot, which wins over the one inside.
    pub dotenv: Option<Content>,
    /// What `Date` gives in JavaScript, if not the present.
    pub now: Option<DateTime<Utc>>,
}

impl Options {
    pub fn profile(&self) -> Profile {
        Profile::of(&self.environment)
    }
}
