//! What all models of a Rill project share: `rill.yaml`, variables and connectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_yaml::{Mapping, Value};

use super::resource::{Files, Resource};
use super::template::{Scope, Text};
use super::{buckets, keys};
use crate::compile::Options;
use crate::compile::analysis::Prelude;
use crate::compile::settings::Engine;
use crate::compile::settings::Settings;
use crate::compile::variables::{Dotenv, Variables};
use crate::compile::yaml::{self, File, scalar_text};
use crate::diagnostic::Diagnostic;
use crate::graph::{Bindings, Profile};
use crate::snapshot::{ProjectKind, Snapshot};
use crate::sql::translate::Surroundings;
use crate::sql::{Dataset, Dialect, TableId, TableName, statement};

pub const FILE: &str = "rill.yaml";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub environment: String,
    pub variables: Variables,
    pub model_defaults: Mapping,
    pub source_defaults: Mapping,
    pub warnings: Vec<Diagnostic>,
    pub default_connector: String,
    /// The driver of each connector that has a name of its own.
    drivers: BTreeMap<String, String>,
    /// The properties of the connectors for each kind of bucket.
    pub buckets: buckets::Settings,
    pub ignored_paths: Vec<String>,
    /// Each after its file and line.
    pub init_statements: Vec<(String, usize, String)>,
    pub prelude: Prelude,
    /// Set if the models are in GoogleSQL and are built in DuckDB.
    pub translated: Option<Arc<Surroundings>>,
    /// The nodes whose tables have other names than they do.
    pub tables_by_name: Arc<BTreeMap<TableId, TableName>>,
}

impl Context {
    pub fn read(
        snapshot: &Snapshot,
        options: &Options,
        settings: &Settings,
        home: Option<&Dataset>,
    ) -> Result<Self, Diagnostic> {
        let file = File::new(FILE, snapshot.text(FILE)?.unwrap_or(&"".into()));
        let mut project = file.parse()?;
        // `env` holds variables, and once held overrides: those are the maps among its values.
        let mut overrides =
            project.get("env").and_then(|env| env.get(&options.environment)?.as_mapping().cloned()).unwrap_or_default();
        yaml::merge(
            &mut overrides,
            yaml::take_overrides(&mut project, "environment_overrides", &options.environment),
            &[],
        );
        yaml::merge(&mut project, overrides, &["output"]);

        let mut variables = Variables::default();
        for (name, value) in ["vars", "env"].into_iter().flat_map(|key| yaml::take_mapping(&mut project, key)) {
            if let (Some(name), Some(value)) = (name.as_str(), scalar_text(&value)) {
                variables.set(name, &value);
            }
        }
        settings.vars.iter().for_each(|(name, value)| variables.set(name, &value.0));
        for (dotenv, origin) in
            [(snapshot.files.get(".env"), Dotenv::InProject), (options.dotenv.as_ref(), Dotenv::OnHost)]
        {
            if let Some(text) = dotenv {
                variables.read_dotenv(".env", &text.clone()?, origin)?;
            }
        }
        options.variables.iter().for_each(|(name, value)| variables.set(name, value));

        let list = |key: &str| project.get(key).and_then(Value::as_sequence).cloned().unwrap_or_default();
        let ignored_paths = list("ignore_paths").iter().filter_map(scalar_text).collect::<Vec<_>>();
        let connectors = list("connectors");
        let names_bigquery = settings.engine == Some(Engine::BigQuery) || settings.bigquery.dataset.is_some();
        let usual =
            if names_bigquery || snapshot.kind() != ProjectKind::Rill { Dialect::GoogleSql } else { Dialect::DuckDb };
        let is_translated = home.is_none() && settings.dialect.unwrap_or(usual) == Dialect::GoogleSql;
        let mut context = Self {
            translated: is_translated.then(|| Arc::new(Surroundings::new(settings.time_zone.as_deref()))),
            environment: options.environment.clone(),
            variables,
            default_connector: text_at(&project, "olap_connector").unwrap_or_else(|| engine_driver(home).to_owned()),
            model_defaults: yaml::take_mapping(&mut project, "models"),
            source_defaults: yaml::take_mapping(&mut project, "sources"),
            ignored_paths: ignored_paths
                .iter()
                .map(|path| path.trim_start_matches("./").trim_start_matches('/').to_owned())
                .collect(),
            prelude: Prelude::new(settings.time_zone.as_deref(), home),
            ..Self::default()
        };
        context.check_defaults(&file)?;
        for connector in connectors.iter().filter_map(Value::as_mapping) {
            if let (Some(name), Some(driver)) = (text_at(connector, "name"), text_at(connector, "type")) {
                let properties = connector.get("defaults").and_then(Value::as_mapping).cloned().unwrap_or_default();
                context.add_driver(&file, name, driver, &properties)?;
            }
        }
        Ok(context)
    }

    pub fn profile(&self) -> Profile {
        Profile::of(&self.environment)
    }

    /// A wrong default would otherwise be reported by each model, as a fault of its own.
    fn check_defaults(&mut self, file: &File) -> Result<(), Diagnostic> {
        for defaults in [&mut self.model_defaults, &mut self.source_defaults] {
            let resource = Resource { properties: defaults.clone(), files: vec![file.clone()] };
            if let Some(error) = keys::read(&resource, &mut self.warnings).err().into_iter().flatten().next() {
                return Err(error);
            }
            defaults.retain(|key, _| key.as_str().is_none_or(keys::is_known));
        }
        Ok(())
    }

    pub fn add_connector(&mut self, files: &Files) -> Result<(), Diagnostic> {
        let resource = files.read(Mapping::new(), &self.environment)?;
        let name = text_at(&resource.properties, "name").unwrap_or_else(|| resource.stem().to_owned());
        let driver = text_at(&resource.properties, "driver").unwrap_or_else(|| name.clone());
        self.add_driver(resource.main_file(), name, driver, &resource.properties)
    }

    fn add_driver(
        &mut self,
        file: &File,
        name: String,
        driver: String,
        properties: &Mapping,
    ) -> Result<(), Diagnostic> {
        // A DuckDB connector with a path is another database, not the warehouse.
        let is_elsewhere = ["path", "attach"].iter().any(|key| properties.contains_key(key));
        let driver =
            if driver == "duckdb" && is_elsewhere { "duckdb with a database of its own".to_owned() } else { driver };
        let is_warehouse = driver == "duckdb" && self.engine() == "duckdb";
        let init_keys: &[&str] = if is_warehouse { &["boot_queries", "init_sql", "conn_init_sql"] } else { &[] };
        for &key in init_keys {
            let Some(source) = text_at(properties, key) else { continue };
            let error = |message: String| file.error(key, format!("{key}: {message}"));
            let text = Text::parse(&source).map_err(|fault| error(fault.message))?;
            let sql =
                text.render_sql(&Scope::new(self, &name), Bindings::default()).map_err(|fault| error(fault.message))?;
            self.prelude.add(&sql).map_err(|fault| error(fault.message))?;
            let statements = statement::split(&sql, Dialect::DuckDb).map_err(|fault| error(fault.message))?;
            for statement in statements {
                let start = statement.lines().next().unwrap_or_default();
                let line = file.text.lines().position(|line| line.contains(start)).map(|index| index + 1);
                self.init_statements.push((file.path.clone(), line.or(file.line_of(key)).unwrap_or(1), statement));
            }
        }
        self.drivers.insert(name.clone(), driver.clone());
        if !buckets::DRIVERS.contains(&driver.as_str()) {
            return Ok(());
        }
        for (key, value) in properties {
            let Some((key, source)) = key.as_str().zip(scalar_text(value)) else { continue };
            let value = Text::parse(&source).and_then(|text| text.lenient().render_plain(&Scope::new(self, &name)));
            let value = value.map_err(|fault| file.error(key, format!("{key}: {}", fault.message)))?;
            buckets::check(key, &value).map_err(|message| file.error(key, message))?;
            self.buckets.entry(driver.clone()).or_default().insert(key.to_owned(), value);
        }

        Ok(())
    }

    /// The driver of the connector that stands for the warehouse.
    pub fn engine(&self) -> &'static str {
        engine_driver(self.prelude.home.as_ref())
    }

    /// The one that the models are written in.
    pub fn dialect(&self) -> Dialect {
        if self.translated.is_some() { Dialect::GoogleSql } else { self.prelude.dialect() }
    }

    /// Whether a connector with this driver means the warehouse.
    pub fn is_engine(&self, driver: &str) -> bool {
        driver == self.engine() || self.translated.is_some() && driver == "bigquery"
    }

    pub fn driver<'a>(&'a self, connector: &'a str) -> &'a str {
        self.drivers.get(connector).map_or(connector, String::as_str)
    }

    /// One of Rill's `rill.…` switches.
    pub fn is_set(&self, variable: &str) -> bool {
        self.variables.values.get(variable).is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1")
    }
}

fn engine_driver(home: Option<&Dataset>) -> &'static str {
    if home.is_some() { "bigquery" } else { "duckdb" }
}

pub fn text_at(mapping: &Mapping, key: &str) -> Option<String> {
    mapping.get(key).and_then(scalar_text).filter(|text| !text.is_empty())
}
