//! The query of a model that names a file instead of holding SQL.

use serde_yaml::{Mapping, Value};

use super::keys::Model;
use super::resource::Resource;
use crate::compile::yaml::scalar_text;
use crate::diagnostic::Diagnostic;
use crate::snapshot::file_name;
use crate::sql::{identifier, literal};

pub const FILE_DRIVERS: &[&str] = &["local_file", "s3", "gcs", "azure", "https"];

pub fn query(model: &Model, resource: &Resource) -> Result<String, Diagnostic> {
    let path = model.path.as_deref().ok_or_else(|| resource.error("connector", "this connector needs a `path`"))?;
    let format = model.format.as_deref().unwrap_or_else(|| file_name(path)).to_lowercase();
    let is = |names: &[&str]| {
        format.split(['.', '?']).skip(usize::from(model.format.is_none())).any(|part| names.contains(&part))
    };
    let (reader, defaults): (&str, &[(&str, Value)]) = if is(&["csv", "tsv", "txt"]) {
        ("read_csv", &[("auto_detect", true.into()), ("sample_size", 200_000.into())])
    } else if is(&["json", "ndjson", "jsonl"]) {
        ("read_json", &[("auto_detect", true.into()), ("sample_size", 200_000.into())])
    } else if is(&["parquet"]) {
        ("read_parquet", &[("hive_partitioning", true.into())])
    } else {
        return Err(resource
            .error("path", format!("the format of `{path}` cannot be told"))
            .hint("add `format: csv`, json or parquet"));
    };
    let mut options: Mapping = defaults.iter().map(|(name, value)| ((*name).into(), value.clone())).collect();
    options.extend(model.duckdb.clone());
    let options: String = options
        .iter()
        .map(|(name, value)| format!(", {} = {}", identifier(&scalar_text(name).unwrap_or_default()), option(value)))
        .collect();
    Ok(format!("SELECT * FROM {reader}({}{options})", literal(path)))
}

fn option(value: &Value) -> String {
    match value {
        // Rill pastes options into the query, so its users write the SQL quotes and brackets.
        Value::String(text) if text.len() > 1 && text.starts_with(['\'', '{', '[']) => text.clone(),
        Value::String(text) => literal(text),
        Value::Sequence(items) => format!("[{}]", items.iter().map(option).collect::<Vec<_>>().join(", ")),
        Value::Mapping(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{}: {}", option(name), option(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        other => scalar_text(other).unwrap_or_default(),
    }
}
