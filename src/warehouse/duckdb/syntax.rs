//! What the engine's own parser says of a query, with no table at hand.

use duckdb::Connection;

use crate::diagnostic::line_at;
use crate::error::Result;
use crate::fault::{Cause, Fault};

pub fn errors(connection: &Connection, queries: &[&str]) -> Result<Vec<Option<Fault>>> {
    let mut statement = connection.prepare(
        "SELECT CASE WHEN starts_with(result, '{\"error\":true') THEN result END
             FROM (SELECT json_serialize_sql(unnest(from_json(?::JSON, '[\"VARCHAR\"]')))::VARCHAR AS result)",
    )?;
    let results = statement.query_map([serde_json::to_string(queries)?], |row| row.get::<_, Option<String>>(0))?;
    let fault = |query: &str, result: serde_json::Value| {
        let position = result["position"].as_str().and_then(|position| position.parse().ok()).unwrap_or(query.len());
        let line = line_at(query, position);
        (result["error_type"] == "parser").then(|| Fault {
            line: Some((line, query.lines().nth(line - 1).unwrap_or_default().to_owned())),
            ..Fault::new(Cause::Query, result["error_message"].as_str().unwrap_or_default().to_owned())
        })
    };
    let faults = results.zip(queries).map(|(result, query)| match result? {
        Some(result) => Ok(fault(query, serde_json::from_str(&result)?)),
        None => Ok(None),
    });
    faults.collect()
}
