//! Refuses a model that is for another engine, or that reads what this one cannot.

use super::project::{Context, text_at};
use super::resource::Resource;
use super::source;
use crate::diagnostic::Diagnostic;
use crate::sql::Dialect;

/// Returns whether the model's connector reads a file.
pub fn check(context: &Context, resource: &Resource) -> Result<bool, Diagnostic> {
    let properties = &resource.properties;
    let as_type = text_at(properties, "type").filter(|name| source::FILE_DRIVERS.contains(&context.driver(name)));
    let input = text_at(properties, "connector").or(as_type);
    let names_file = match &input {
        Some(connector) => source::FILE_DRIVERS.contains(&context.driver(connector)),
        None => !properties.contains_key("sql") && ["path", "uri"].iter().any(|key| properties.contains_key(key)),
    };
    let output = properties.get("output").and_then(|output| output.get("connector").unwrap_or(output).as_str());
    let nested =
        ["state", "partitions"].map(|key| (key, properties.get(key).filter(|inner| inner.get("sql").is_some())));
    let engines = [
        ("connector", if names_file { None } else { input.as_deref() }),
        ("output", output.or(Some(&context.default_connector))),
    ]
    .into_iter()
    .chain(nested.map(|(key, inner)| (key, inner.and_then(|inner| inner.get("connector")?.as_str()))));
    for (key, connector) in engines {
        if let Some(driver) =
            connector.map(|connector| context.driver(connector)).filter(|driver| !context.is_engine(driver))
        {
            let known = source::FILE_DRIVERS.iter().copied().chain([context.engine()]);
            let hint = crate::wording::did_you_mean(driver, known).unwrap_or_else(|| {
                format!(
                    "reach the data through {}, or list this file under `ignore_paths` in rill.yaml",
                    context.engine()
                )
            });
            return Err(resource.error(key, format!("the connector `{driver}` is not supported")).hint(hint));
        }
    }
    let lists_files = properties.get("partitions").is_some_and(|partitions| partitions.get("glob").is_some());
    if context.dialect() == Dialect::GoogleSql && (names_file || lists_files) {
        let error = resource
            .error(if lists_files { "partitions" } else { "connector" }, "a model in GoogleSQL cannot read files");
        return Err(error.hint(match context.translated {
            Some(_) => "name the files under `sources`, or put `dialect: duckdb` in downriver.yaml",
            None => "read an external table, or list partitions with `sql`",
        }));
    }
    Ok(names_file)
}
