//! The project's settings, from `workflow_settings.yaml` or the older `dataform.json`.

use serde_json::{Value, json};

use super::action::Target;
use crate::compile::Options;
use crate::compile::settings::Settings;
use crate::compile::yaml::File;
use crate::diagnostic::Diagnostic;
use crate::graph::Row;
use crate::snapshot::{DATAFORM_SETTINGS, Snapshot};
use crate::sql::{DEFAULT_SCHEMA, Dataset, TableName};
use crate::wording::did_you_mean;

/// The keys of `workflow_settings.yaml`, and what project JavaScript knows them as.
const KEYS: &[(&str, &str)] = &[
    ("defaultProject", "defaultDatabase"),
    ("defaultDataset", "defaultSchema"),
    ("defaultAssertionDataset", "assertionSchema"),
    ("projectSuffix", "databaseSuffix"),
    ("datasetSuffix", "schemaSuffix"),
    ("namePrefix", "tablePrefix"),
    ("defaultLocation", "defaultLocation"),
    ("builtinAssertionNamePrefix", "builtinAssertionNamePrefix"),
    ("disableAssertions", "disableAssertions"),
    ("vars", "vars"),
];

#[derive(Clone, Default, PartialEq)]
pub struct Config {
    pub file: String,
    /// `dataform.projectConfig`.
    pub values: Value,
    pub core_version: Option<String>,
    /// Set when the project is for BigQuery.
    pub home: Option<Dataset>,
    /// Whether its GoogleSQL runs on DuckDB.
    pub is_translated: bool,
}

impl Config {
    /// `None` if this is no Dataform project.
    pub fn read(snapshot: &Snapshot, options: &Options, settings: &Settings) -> Result<Option<Self>, Diagnostic> {
        let [new_name, old_name] = DATAFORM_SETTINGS;
        let (file, given) = match (snapshot.text(new_name)?, snapshot.text(old_name)?) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(Diagnostic::new(
                    old_name,
                    1,
                    format!("{new_name} replaces this file; keep one of the two"),
                ));
            }
            (Some(text), None) => (File::new(new_name, text), File::new(new_name, text).parse_as_json()?),
            (None, Some(text)) => {
                let parsed = serde_json::from_str(text)
                    .map_err(|error| Diagnostic::new(old_name, error.line(), format!("invalid JSON: {error}")));
                (File::new(old_name, text), parsed?)
            }
        };
        let mut values = Row::from_iter([("warehouse".to_owned(), json!("bigquery")), ("vars".to_owned(), json!({}))]);
        for (key, value) in given
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| !value.is_null() && *key != "dataformCoreVersion")
        {
            let known = KEYS.iter().find(|(new, old)| new == key || old == key).map(|(_, old)| *old);
            if let Some(hint) = did_you_mean(key, KEYS.iter().map(|(new, _)| *new))
                && known.is_none()
            {
                return Err(file.error(key, format!("`{key}` is not a setting")).hint(hint));
            }
            values.insert(known.unwrap_or(key).to_owned(), value.clone());
        }
        let Some(variables) = values["vars"].as_object_mut() else {
            return Err(file.error("vars", "`vars` must hold `name: value` pairs"));
        };
        if let Some((name, _)) = variables.iter().find(|(_, value)| !value.is_string()) {
            return Err(file
                .error(&format!("vars.{name}"), format!("the variable `{name}` must be a string"))
                .hint("put quotes around its value"));
        }
        let overriding = settings.vars.iter().map(|(name, value)| (name, &value.0)).chain(&options.variables);
        variables.extend(overriding.map(|(name, value)| (name.clone(), json!(value))));
        variables
            .iter()
            .filter(|(name, _)| crate::secrets::is_secret_name(name))
            .for_each(|(_, value)| crate::secrets::register(value.as_str().unwrap_or_default()));
        let own = &settings.naming;
        let asked = &options.naming;
        let overrides = [
            ("defaultDatabase", &asked.default_database, &own.default_database),
            ("defaultSchema", &asked.default_schema, &own.default_schema),
            ("assertionSchema", &asked.assertion_schema, &own.assertion_schema),
            ("databaseSuffix", &asked.database_suffix, &own.database_suffix),
            ("schemaSuffix", &asked.schema_suffix, &own.schema_suffix),
            ("tablePrefix", &asked.table_prefix, &own.table_prefix),
        ];
        values.extend(
            overrides
                .into_iter()
                .filter_map(|(key, asked, own)| Some((key.to_owned(), json!(asked.as_ref().or(own.as_ref())?)))),
        );
        let core_version = given["dataformCoreVersion"].as_str().map(str::to_owned);
        Ok(Some(Self { file: file.path, values: values.into(), core_version, home: None, is_translated: false }))
    }

    /// Where a table goes unless it says otherwise. The name is only the prefix, if there is one.
    pub fn default_target(&self) -> Target {
        let text = |key: &str| self.values[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        self.finalized(&Target {
            database: text("defaultDatabase"),
            schema: text("defaultSchema"),
            name: String::new(),
        })
    }

    pub fn location(&self) -> Option<String> {
        self.values["defaultLocation"].as_str().map(str::to_owned)
    }

    /// On DuckDB a dataset is a schema, and the project is left out.
    pub fn table(&self, target: &Target) -> TableName {
        let project = target.database.as_deref().filter(|name| !name.is_empty());
        let dataset = target.schema.as_deref();
        match &self.home {
            Some(home) => {
                Dataset::new(project.unwrap_or(&home.project), dataset.unwrap_or(&home.name)).table(&target.name)
            }
            None => TableName::new(dataset.unwrap_or(DEFAULT_SCHEMA), &target.name),
        }
    }

    /// The target with the project's suffixes and prefix.
    pub fn finalized(&self, target: &Target) -> Target {
        let affix = |key: &str| self.values[key].as_str().filter(|affix| !affix.is_empty());
        let suffixed =
            |name: &String, key: &str| affix(key).map_or_else(|| name.clone(), |suffix| format!("{name}_{suffix}"));
        Target {
            database: target.database.as_ref().map(|database| suffixed(database, "databaseSuffix")),
            schema: target.schema.as_ref().map(|schema| suffixed(schema, "schemaSuffix")),
            name: affix("tablePrefix")
                .map_or_else(|| target.name.clone(), |prefix| format!("{prefix}_{}", target.name)),
        }
    }
}
