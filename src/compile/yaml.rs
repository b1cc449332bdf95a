//! YAML files: parsing, layering, and errors that point at a key's line.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_yaml::{Mapping, Value};

use super::aliases;
use crate::diagnostic::Diagnostic;
use crate::wording::did_you_mean;

/// The library's own limit, which holds for dotted keys too.
pub const DEEPEST_NESTING: usize = 128;

pub fn nests_too_deep(dotted_key: &str) -> bool {
    dotted_key.split('.').nth(DEEPEST_NESTING).is_some()
}

/// The text up to where far too many brackets are open, counting any in strings.
fn suspiciously_deep_start(text: &str) -> Option<&str> {
    let mut open = 0_usize;
    let end = text.bytes().position(|byte| {
        open = (open + usize::from(b"[{".contains(&byte))).saturating_sub(usize::from(b"]}".contains(&byte)));
        open > 10 * DEEPEST_NESTING
    });
    Some(&text[..end?])
}

pub fn value_of(text: &str) -> Result<Value, serde_yaml::Error> {
    // The library scans a whole text before it checks the depth, and slowly where many brackets are open.
    let early = suspiciously_deep_start(text).and_then(|start| read(start).err());
    early.filter(|error| limit_in(&error.to_string()).is_some()).map_or_else(|| read(text), Err)
}

fn read(text: &str) -> Result<Value, serde_yaml::Error> {
    aliases::check(text)?;
    serde_yaml::from_str(text)
}

/// Says which limit a message of the library is about, if any.
fn limit_in(message: &str) -> Option<String> {
    if message.contains("recursion limit exceeded") {
        return Some(format!("the YAML is nested more than {DEEPEST_NESTING} deep"));
    }
    let is_of_aliases = message.contains("repetition limit exceeded") || message.contains(aliases::SPENT);
    is_of_aliases.then(|| format!("aliases repeat too much; they may add {} MiB", aliases::LARGEST_EXPANSION >> 20))
}

/// A file's path and text.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: String,
    pub text: Arc<str>,
}

impl File {
    pub fn new(path: &str, text: &Arc<str>) -> Self {
        Self { path: path.to_owned(), text: text.clone() }
    }

    pub fn parse(&self) -> Result<Mapping, Diagnostic> {
        match self.parse_value()? {
            Value::Mapping(mapping) => Ok(mapping),
            Value::Null => Ok(Mapping::new()),
            _ => Err(Diagnostic::new(&self.path, 1, "the file must hold `key: value` pairs")),
        }
    }

    pub fn parse_as_json(&self) -> Result<serde_json::Value, Diagnostic> {
        serde_json::to_value(self.parse_value()?).map_err(|error| Diagnostic::new(&self.path, 1, error))
    }

    fn parse_value(&self) -> Result<Value, Diagnostic> {
        let parsed = value_of(&self.text).and_then(|mut value| value.apply_merge().map(|()| value));
        match parsed {
            Ok(value) => Ok(value),
            Err(error) => {
                let line = error.location().map_or(1, |location| location.line());
                if let Some(limit) = limit_in(&error.to_string()) {
                    return Err(self.error_at(line, limit));
                }
                let hint = match self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default() {
                    text if text.starts_with('\t') => "indent with spaces, not tabs",
                    text if text.contains(": *") || text.contains(": {{") => {
                        "put quotes around a value that starts with * or {{"
                    }
                    _ => "check the indentation; write SQL of several lines below `sql: |`",
                };
                Err(self.error_at(line, format!("invalid YAML: {error}")).hint(hint))
            }
        }
    }

    /// The line of a dotted key, or of as much of it as the file has.
    pub fn line_of(&self, key: &str) -> Option<usize> {
        let mut found = None;
        for part in key.split(['.', '[']).filter(|part| !part.ends_with(']')) {
            let is_key = |line: &str| {
                let mut places = line.match_indices(part);
                places.any(|(at, _)| {
                    line[at + part.len()..].trim_start_matches(['"', '\'']).starts_with([':', '.'])
                        && !line[..at].ends_with(|before: char| before.is_alphanumeric() || before == '_')
                        && !line.trim_start().starts_with('#')
                })
            };
            let lines = self.text.lines().enumerate().skip(found.unwrap_or(0));
            let mut matching = lines.filter(|(_, line)| is_key(line)).peekable();
            let first = matching.peek().map(|(index, _)| *index);
            let unindented = matching.find(|(_, line)| found.is_none() && line.starts_with(part));
            found = unindented.map(|(index, _)| index).or(first).or(found);
        }
        found.map(|index| index + 1)
    }

    /// A parser can point past the end of a text, and a template can add lines.
    pub fn error_at(&self, line: usize, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(&self.path, line.min(self.text.lines().count()).max(1), message)
    }

    pub fn error(&self, key: &str, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(&self.path, self.line_of(key).unwrap_or(1), message)
    }
}

/// Reads typed values. `error_at` places a message at a dotted key.
pub fn typed<T: DeserializeOwned>(
    mapping: Mapping,
    error_at: impl Fn(&str, String) -> Diagnostic,
) -> Result<T, Diagnostic> {
    serde_path_to_error::deserialize(Value::Mapping(mapping)).map_err(|error| {
        let key = error.path().to_string();
        let message = error.inner().to_string();
        // Serde quotes the wrong name first, and then the ones that it expected.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let given = quoted.next().unwrap_or_default();
        let expected = quoted.collect::<Vec<_>>();
        let hint =
            did_you_mean(given, expected.iter().copied()).unwrap_or_else(|| format!("use {}", expected.join(", ")));
        if message.starts_with("unknown field") {
            error_at(&key, format!("`{key}` is not a supported key")).hint(hint)
        } else if message.starts_with("unknown variant") {
            error_at(&key, format!("`{key}` cannot be `{given}`")).hint(hint)
        } else {
            error_at(&key, format!("`{key}`: {message}"))
        }
    })
}

/// Lays `over` on `base`. Maps merge by key, except those named in `replaced`.
pub fn merge(base: &mut Mapping, over: Mapping, replaced: &[&str]) {
    for (key, value) in over {
        let merges = !key.as_str().is_some_and(|key| replaced.contains(&key));
        match (base.get_mut(&key), value) {
            (Some(Value::Mapping(inner)), Value::Mapping(over)) if merges => merge(inner, over, replaced),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

pub fn take_mapping(mapping: &mut Mapping, key: &str) -> Mapping {
    match mapping.remove(key) {
        Some(Value::Mapping(inner)) => inner,
        _ => Mapping::new(),
    }
}

/// Removes the overrides of every environment, and returns those of one. `group` holds them by
/// name; `dev` and `prod` may also stand at the top.
pub fn take_overrides(mapping: &mut Mapping, group: &str, environment: &str) -> Mapping {
    let mut overrides = take_mapping(&mut take_mapping(mapping, group), environment);
    for name in ["dev", "prod"] {
        let own = take_mapping(mapping, name);
        if name == environment {
            merge(&mut overrides, own, &[]);
        }
    }
    overrides
}

pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Null => Some(String::new()),
        _ => None,
    }
}

/// Any scalar, as text.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(try_from = "Value")]
pub struct Scalar(pub String);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        scalar_text(&value).map(Self).ok_or("expected a single value; put quotes around one that starts with {{")
    }
}

/// A list of scalars, or one string with commas between them.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(try_from = "Value")]
pub struct List(pub Vec<String>);

impl TryFrom<Value> for List {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let items = match &value {
            Value::Sequence(items) => items.iter().map(scalar_text).collect(),
            one => scalar_text(one).map(|text| text.split(',').map(|item| item.trim().to_owned()).collect()),
        };
        items
            .map(|items: Vec<String>| Self(items.into_iter().filter(|item| !item.is_empty()).collect()))
            .ok_or("expected a list")
    }
}

impl JsonSchema for Scalar {
    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean", "null"]})
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Scalar>(), generator.subschema_for::<Vec<Scalar>>()]})
    }
}
