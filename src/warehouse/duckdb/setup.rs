//! The project's settings and `init_sql`, as a new connection is given them.

use std::time::Duration;

use duckdb::Connection;

use super::connection::Link;
use super::init_objects::InitObjects;
use super::session::DuckDbSession;
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Error, Result};
use crate::graph::{InitKind, InitStatement, Lifetime, Setup};
use crate::sql::{Dialect, literal, statement, tokens};
use crate::warehouse::Access;

const LONGEST_STATEMENT: Duration = Duration::from_secs(600);

/// How much of the set-up a new connection needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Connection,
    /// Also what the database as a whole keeps.
    Database(Access),
}

pub struct Preparation<'a> {
    pub setup: &'a Setup,
    pub extent: Extent,
    /// Whether the warehouse has a record of objects that `init_sql` made.
    pub has_init_objects: bool,
}

impl Preparation<'_> {
    pub fn apply(&self, connection: Connection, cancel: &Cancel) -> Result<Connection> {
        let work = |cancel: &Cancel| {
            let mut link = Link::new(connection, cancel);
            self.apply_to(&link)?;
            link.finish().context("the connection was lost")
        };
        match self.setup.statements() {
            [] => work(cancel),
            statements => Cancel::watching(LONGEST_STATEMENT * statements.len() as u32, || cancel.check().err(), work),
        }
    }

    fn apply_to(&self, link: &Link) -> Result<()> {
        let setup = self.setup;
        let settings = [
            ("TimeZone", setup.time_zone.clone()),
            ("extension_directory", service_extensions()),
            ("memory_limit", setup.memory_limit.clone()),
            ("threads", setup.threads.map(|threads| threads.to_string())),
        ];
        for (name, value) in settings {
            if let Some(value) = value
                && self.extent != Extent::Connection
            {
                link.execute(&format!("SET GLOBAL {name} = {}", literal(&value)))
                    .with_context(|| format!("the setting {name}"))?;
            }
        }
        let makes_objects = setup.statements().iter().any(|statement| statement.object.is_some());
        let mut objects = None;
        if self.extent == Extent::Database(Access::Write)
            && setup.init_sql.is_some()
            && (makes_objects || self.has_init_objects)
        {
            objects = Some(InitObjects::read(link, setup.statements())?);
        }
        for statement in setup.statements().iter().filter(|statement| statement.nodes.is_empty()) {
            match (self.extent, &mut objects) {
                (Extent::Connection, _) if statement.lifetime == Lifetime::Database => {}
                // A reader can do without the objects that it may not create: the file has them.
                (Extent::Database(Access::Read), _) => drop(run(link, statement)),
                (_, Some(objects)) => objects.run(statement)?,
                _ => run(link, statement)?,
            }
        }
        objects.map_or(Ok(()), InitObjects::finish)
    }
}

/// Runs one statement. It may have run before, and an edit to a definition must take effect.
pub fn run(link: &Link, statement: &InitStatement) -> Result<()> {
    let is_definition = |kind| matches!(kind, InitKind::Macro | InitKind::View | InitKind::Type);
    let result = match &statement.object {
        Some(object) if is_definition(object.kind) => link.execute_all(&replacing(&statement.sql)?),
        _ => link.execute_all(&statement.sql),
    };
    match result {
        Err(error) if error.fault().is_some_and(|fault| fault.message.contains("already exists")) => Ok(()),
        result => in_init_sql(result, statement),
    }
}

pub fn in_init_sql(result: Result<()>, statement: &InitStatement) -> Result<()> {
    let place = format!("{}:{}: init_sql", statement.file, statement.line);
    result.map_err(|error| match error {
        Error::Stopped(stop @ Stop::TimedOut(_)) => Error::Other(format!("{place}: {stop}")),
        error => error.edit_fault(|fault| fault.line = None).context(place),
    })
}

/// A `CREATE` as `CREATE OR REPLACE`. Any other statement stays as it is.
pub fn replacing(sql: &str) -> Result<String> {
    let all = tokens::tokenize(sql, Dialect::DuckDb)?;
    let Some((kind, definition)) = statement::created(&all) else { return Ok(sql.to_owned()) };
    let recursive = if all.iter().take(4).any(|word| word.is("recursive")) { "RECURSIVE " } else { "" };
    Ok(format!("CREATE OR REPLACE {recursive}{} {}", kind.value, &sql[tokens::extent(definition)]))
}

impl DuckDbSession<'_> {
    pub fn run_late(&mut self, statement: &InitStatement) -> Result<()> {
        if statement.lifetime == Lifetime::Connection {
            self.is_reusable = false;
            return run(&self.link, statement);
        }
        // Two sessions that replaced one object at once would conflict.
        let mut state = self.warehouse.state.lock();
        if self.warehouse.access == Access::Write && !state.late_statements.contains(&statement.sql) {
            run(&self.link, statement)?;
            state.late_statements.insert(statement.sql.clone());
        }
        Ok(())
    }
}

/// DuckDB installs extensions under the home folder, which the systemd service cannot write.
fn service_extensions() -> Option<String> {
    let folders = std::env::var("STATE_DIRECTORY").ok()?;
    if std::env::home_dir().is_some_and(|home| home.join(".duckdb").exists()) {
        return None;
    }
    Some(format!("{}/extensions", folders.split(':').next()?))
}
