//! Which warehouse a project is for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::options::Options;
use super::settings::{self, Engine, Settings};
use super::yaml::File;
use crate::diagnostic::Diagnostic;
use crate::snapshot::Snapshot;
use crate::sql::{Dataset, Dialect};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    #[default]
    DuckDb,
    BigQuery(Box<Connection>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// The project that runs and pays for jobs, if the settings name one.
    pub project: Option<String>,
    pub location: Option<String>,
    pub endpoint: Option<String>,
    pub credentials: Option<PathBuf>,
    /// Where a table goes unless it says otherwise.
    pub home: Dataset,
    pub ledger: Dataset,
    /// Under `dev`, the ledger of production.
    pub production: Option<Dataset>,
    pub lease: std::time::Duration,
}

/// Where a format's own settings say that tables go. A format that has them is for BigQuery by default.
#[derive(Clone, Default)]
pub struct TargetDefaults {
    pub project: Option<String>,
    pub dataset: Option<String>,
    /// Stands before each table's name.
    pub prefix: String,
    pub location: Option<String>,
}

impl Target {
    pub(super) fn of(
        snapshot: &Snapshot,
        options: &Options,
        settings: &Settings,
        defaults: Option<TargetDefaults>,
    ) -> Result<Self, Diagnostic> {
        let file = File::new(settings::FILE, snapshot.text(settings::FILE)?.unwrap_or(&"".into()));
        let is_for_duckdb = settings.dialect == Some(Dialect::DuckDb);
        match options.engine.or(settings.engine) {
            Some(Engine::BigQuery) if is_for_duckdb => {
                return Err(file.error("dialect", "SQL that is written for DuckDB cannot run in BigQuery"));
            }
            Some(Engine::DuckDb) => return Ok(Self::DuckDb),
            None if defaults.is_none() || is_for_duckdb => return Ok(Self::DuckDb),
            _ => {}
        }
        let given = &settings.bigquery;
        let has_defaults = defaults.is_some();
        let defaults = defaults.unwrap_or_default();
        let lacking = |key: &str| {
            file.error("bigquery", format!("BigQuery needs a {key}"))
                .hint(format!("set `bigquery: {{{key}: …}}` in {}", settings::FILE))
        };
        let project = defaults.project.or(given.project.clone());
        let dataset = defaults.dataset.or(given.dataset.clone());
        // A Dataform project can name both in each action, and must compile without them.
        let home = match (project, dataset) {
            (None, _) if !has_defaults => return Err(lacking("project")),
            (_, None) if !has_defaults => return Err(lacking("dataset")),
            (project, dataset) => Dataset::new(&project.unwrap_or_default(), dataset.as_deref().unwrap_or("dataform")),
        };
        let ledger = given.ledger.as_ref().map_or_else(
            || home.suffixed(&format!("{}downriver", defaults.prefix)),
            |name| Dataset::new(&home.project, name),
        );
        if let Some(endpoint) = &given.endpoint {
            check_endpoint(endpoint).map_err(|message| file.error("bigquery.endpoint", message))?;
        }
        let defers = options.profile().defers_to_production;
        Ok(Self::BigQuery(Box::new(Connection {
            project: given.project.clone(),
            location: given.location.clone().or(defaults.location),
            endpoint: given.endpoint.clone(),
            credentials: given.credentials.clone(),
            production: defers.then(|| ledger.clone()),
            ledger: if defers { ledger.suffixed(&given.dev_suffix) } else { ledger },
            lease: given.lease.0,
            home,
        })))
    }

    pub fn is_billed(&self) -> bool {
        matches!(self, Self::BigQuery(_))
    }

    pub fn connection(&self) -> Option<&Connection> {
        match self {
            Self::DuckDb => None,
            Self::BigQuery(connection) => Some(connection),
        }
    }
}

/// A commit can change the endpoint, and credentials must not follow it to just any host.
fn check_endpoint(endpoint: &str) -> Result<(), String> {
    let url = url::Url::parse(endpoint).map_err(|error| format!("`{endpoint}` is not a URL: {error}"))?;
    let is_allowed = match (url.scheme(), url.host()) {
        ("https", Some(url::Host::Domain(name))) => name.ends_with(".googleapis.com"),
        ("http", Some(url::Host::Domain(name))) => name == "localhost",
        ("http", Some(url::Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(url::Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    };
    is_allowed
        .then_some(())
        .ok_or_else(|| "the endpoint must be HTTPS under googleapis.com, or HTTP on loopback".to_owned())
}
