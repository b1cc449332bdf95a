//! Finds a project's resources, and layers each one's YAML, annotations and overrides.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_yaml::{Mapping, Value};

use super::project;
use crate::compile::settings;
use crate::compile::yaml::{self, File};
use crate::diagnostic::{Diagnostic, line_at};
use crate::snapshot::{Content, Snapshot, extension, file_name, without_extension};
use crate::wording::closest;

/// Maps that an override replaces, where others merge by key.
const REPLACED_WHOLE: &[&str] = &["output", "glob"];
const PASSED_OVER: &[&str] = &[
    "metrics_view",
    "metricsview",
    "dashboard",
    "explore",
    "canvas",
    "component",
    "theme",
    "api",
    "alert",
    "report",
    "migration",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Model,
    Source,
    Connector,
    /// Ordered operations, which are downriver's own addition.
    Operations,
    Other,
}

/// The files that share a path but for the extension.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files(Vec<(String, Content)>);

pub fn group(snapshot: &Snapshot, ignored: &[String]) -> BTreeMap<String, Files> {
    let mut groups: BTreeMap<String, Files> = BTreeMap::new();
    for (path, content) in &snapshot.files {
        let is_resource = matches!(extension(path).as_str(), "sql" | "yaml" | "yml")
            && ![project::FILE, settings::FILE].contains(&path.as_str())
            && !ignored.iter().any(|prefix| path.starts_with(prefix));
        if is_resource {
            groups.entry(without_extension(path).to_owned()).or_default().0.push((path.clone(), content.clone()));
        }
    }
    groups
}

fn is_sql(path: &str) -> bool {
    extension(path) == "sql"
}

impl Files {
    pub fn first_path(&self) -> &str {
        &self.0[0].0
    }

    pub fn stem(&self) -> &str {
        file_name(without_extension(self.first_path()))
    }

    /// In a Dataform project, a `.sql` file elsewhere belongs to an action, or to nothing.
    pub fn is_surely_rills(&self) -> bool {
        let (path, content) = &self.0[0];
        let declares_type = content.as_ref().is_ok_and(|text| text.lines().any(|line| line.starts_with("type:")));
        ["models/", "sources/", "connectors/"].iter().any(|folder| path.starts_with(folder))
            || (declares_type && !is_sql(path) && !path.starts_with("node_modules/"))
    }

    /// Told without parsing, so that a fault in a dashboard is none of our business.
    pub fn resource_type(&self) -> Type {
        static DECLARED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?m)^(?:--\s*@)?(?:type|kind)\s*:\s*["']?(\w+)"#).expect("valid pattern"));
        let texts = || self.0.iter().filter_map(|(_, content)| content.as_ref().ok());
        let declared = texts().find_map(|text| Some(DECLARED.captures(text)?[1].to_ascii_lowercase()));
        let path = self.first_path();
        let holds_sql = || {
            self.0.iter().any(|(path, _)| is_sql(path))
                || texts().any(|text| text.lines().any(|line| line.starts_with("sql:")))
        };
        match (declared.as_deref(), path.split_once('/').map(|(folder, _)| folder)) {
            (Some("model"), _) => Type::Model,
            (Some("source"), _) => Type::Source,
            (Some("operations"), _) => Type::Operations,
            (Some("connector"), _) | (None, Some("connectors")) => Type::Connector,
            (Some(other), _) if PASSED_OVER.contains(&other) => Type::Other,
            // In this folder, `type: s3` names the connector.
            (_, Some("sources")) => Type::Source,
            // A typo, which the model's own checks will name.
            (Some(other), _) if closest(other, ["model", "source"]).is_some() => Type::Model,
            (Some(_), _) | (None, Some("dashboards" | "metrics" | "apis")) => Type::Other,
            (None, Some("models")) => Type::Model,
            (None, _) if path != "init.sql" && holds_sql() => Type::Model,
            (None, _) => Type::Other,
        }
    }

    pub fn read(&self, defaults: Mapping, environment: &str) -> Result<Resource, Diagnostic> {
        let mut resource = Resource { properties: defaults, files: Vec::new() };
        for (path, content) in &self.0 {
            let file = File::new(path, &content.clone()?);
            if let Some(twin) = resource.files.iter().find(|other| is_sql(&other.path) == is_sql(path)) {
                return Err(Diagnostic::new(path, 1, format!("{} defines the same model", twin.path)));
            }
            resource.files.push(file);
        }
        resource.files.sort_by_key(|file| is_sql(&file.path));
        let mut own = Mapping::new();
        for file in &resource.files {
            if !is_sql(&file.path) {
                own = file.parse()?;
                continue;
            }
            if own.contains_key("sql") {
                return Err(resource.files[0].error("sql", format!("{} also holds this model's SQL", file.path)));
            }
            yaml::merge(&mut own, annotations(file)?, &[]);
            own.insert("sql".into(), file.text.as_ref().into());
        }
        let mut overrides = yaml::take_mapping(&mut yaml::take_mapping(&mut own, "env"), environment);
        yaml::merge(
            &mut overrides,
            yaml::take_overrides(&mut own, "environment_overrides", environment),
            REPLACED_WHOLE,
        );
        yaml::merge(&mut resource.properties, own, REPLACED_WHOLE);
        yaml::merge(&mut resource.properties, overrides, REPLACED_WHOLE);
        Ok(resource)
    }
}

/// The `-- @key: value` lines of a SQL file. Dots in a key nest.
fn annotations(file: &File) -> Result<Mapping, Diagnostic> {
    static ANNOTATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^--[ \t]*@([\w.-]+)[ \t]*(?::[ \t]*(.*?))?[ \t]*$").expect("valid pattern"));
    let mut all = Mapping::new();
    for found in ANNOTATION.captures_iter(&file.text) {
        if yaml::nests_too_deep(&found[1]) {
            let message = format!("the key is nested more than {} deep", yaml::DEEPEST_NESTING);
            return Err(Diagnostic::new(&file.path, line_at(&file.text, found.get_match().start()), message));
        }
        let text = found.get(2).map_or("true", |value| value.as_str());
        // A cron line or a sentence need not be valid YAML.
        let parsed = yaml::value_of(text).ok().filter(|value: &Value| !value.is_mapping() || text.starts_with('{'));
        let value = parsed.unwrap_or_else(|| text.into());
        let nested =
            found[1].rsplit('.').fold(value, |inner, key| Value::Mapping(Mapping::from_iter([(key.into(), inner)])));
        yaml::merge(&mut all, nested.as_mapping().cloned().unwrap_or_default(), &[]);
    }
    Ok(all)
}

/// A resource's properties, with every layer applied.
#[derive(Clone)]
pub struct Resource {
    pub properties: Mapping,
    /// The YAML file first, then the SQL file.
    pub files: Vec<File>,
}

impl Resource {
    /// The file that holds the SQL.
    pub fn main_file(&self) -> &File {
        self.files.last().expect("a resource has a file")
    }

    pub fn stem(&self) -> &str {
        file_name(without_extension(&self.main_file().path))
    }

    pub fn error(&self, key: &str, message: impl std::fmt::Display) -> Diagnostic {
        let holder = self.files.iter().find(|file| file.line_of(key).is_some());
        holder.unwrap_or(self.main_file()).error(key, message)
    }

    /// The file and line at which the text under `key` starts.
    pub fn start_of(&self, key: &str) -> (&File, usize) {
        let main = self.main_file();
        if key == "sql" && is_sql(&main.path) {
            return (main, 1);
        }
        let Some((file, line)) = self.files.iter().find_map(|file| Some((file, file.line_of(key)?))) else {
            return (main, 1);
        };
        let is_block = file
            .text
            .lines()
            .nth(line - 1)
            .is_some_and(|text| text.trim_end().trim_end_matches(['-', '+']).ends_with(['|', '>', ':']));
        (file, line + usize::from(is_block))
    }
}
