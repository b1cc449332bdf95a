//! The project's settings and `init_sql`, as a new connection is given them.

use std::time::Duration;

use anyhow::{Context, Result};
use duckdb::Connection;

use super::connection::fault;
use crate::cancel::Cancel;
use crate::graph::Setup;
use crate::sql::{Dialect, literal, tokens};

const LONGEST_STATEMENT: Duration = Duration::from_secs(600);

/// Prepares a new connection. What the database as a whole keeps is done only when `is_first`.
pub fn apply(connection: &Connection, setup: &Setup, is_first: bool, cancel: &Cancel) -> Result<()> {
    let settings = [
        ("TimeZone", setup.time_zone.clone()),
        ("memory_limit", setup.memory_limit.clone()),
        ("threads", setup.threads.map(|threads| threads.to_string())),
    ];
    for (name, value) in settings.into_iter().filter(|_| is_first) {
        if let Some(value) = value {
            let statement = format!("SET GLOBAL {name} = {}", literal(&value));
            connection
                .execute_batch(&statement)
                .map_err(|error| fault(&error.to_string(), ""))
                .with_context(|| format!("the setting {name}"))?;
        }
    }
    for (file, sql) in &setup.statements {
        let words = tokens::tokenize(sql, Dialect::DuckDb)?;
        let lasts_one_connection = words[0].is_any(&["set", "pragma", "use"])
            || words.iter().take(4).any(|word| word.is_any(&["temp", "temporary"]));
        if !is_first && !lasts_one_connection {
            continue;
        }
        // The statement runs each time the file is opened, and an edit to it must take effect.
        let is_replaceable =
            words[0].is("create") && words.get(1).is_some_and(|kind| kind.is_any(&["macro", "function", "view"]));
        let has_guard = words.get(2).is_some_and(|word| word.is("if"));
        let sql = if is_replaceable && !has_guard {
            format!("CREATE OR REPLACE {}", &sql[words[1].range.start..])
        } else {
            sql.clone()
        };
        let result = Cancel::watching(
            LONGEST_STATEMENT,
            || cancel.check().err(),
            |own| {
                let handle = connection.interrupt_handle();
                own.set_interrupt(Some(Box::new(move || handle.interrupt())));
                connection
                    .execute_batch(&sql)
                    .map_err(|error| own.check().map_or_else(|stop| stop.to_string(), |()| error.to_string()))
            },
        );
        cancel.check()?;
        match result {
            Err(message) if !message.contains("already exists") => {
                return Err(fault(&message, &sql)).with_context(|| format!("{file}: init_sql"));
            }
            _ => {}
        }
    }
    Ok(())
}
