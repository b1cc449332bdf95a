//! Runs a node's hooks, with the jumps and computed statements of translated GoogleSQL.

use super::connection::Link;
use super::session::DuckDbSession;
use crate::error::{Context, Error, Result};
use crate::fault::Fault;
use crate::sql::statement::Effect;
use crate::sql::translate::{Catalog, Control, Followed, Surroundings, Translator};
use crate::sql::{Column, Dialect, TableId, TableName, literal, setting, tokens};

/// Computed SQL can compute more.
const DEEPEST_EXECUTION: usize = 50;

/// The warehouse as a transaction sees it. A statement that failed would end the transaction.
impl Catalog for Link {
    fn columns(&self, table: &TableId) -> Option<Vec<Column>> {
        let TableName { schema, name, .. } = &table.in_duckdb();
        let listing = format!(
            "SELECT column_name, data_type FROM duckdb_columns() WHERE lower(schema_name) = {} AND lower(table_name) = {}
             QUALIFY rank() OVER (ORDER BY database_name <> 'temp', database_name) = 1 ORDER BY column_index",
            literal(schema),
            literal(name)
        );
        let column = |row: Vec<Option<String>>| Some(Column { name: row[0].clone()?, data_type: row[1].clone()? });
        let columns: Vec<Column> = self.texts(&listing).ok()?.into_iter().filter_map(column).collect();
        (!columns.is_empty()).then_some(columns)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.first_column(&format!("SELECT type FROM duckdb_variables() WHERE name = {}", literal(name))).ok()?.pop()?
    }
}

impl DuckDbSession<'_> {
    pub fn run_hooks(&mut self, statements: &[String]) -> Result<()> {
        self.run_script(statements, 0)
    }

    fn run_script(&mut self, statements: &[String], depth: usize) -> Result<()> {
        let mut next = 0;
        while let Some(sql) = statements.get(next) {
            next += 1;
            self.run_statement(sql).map_err(|error| in_hook(error, sql))?;
            let Some(control) = Control::of(sql) else { continue };
            let read = format!("SELECT getvariable({})::VARCHAR", literal(control.variable()));
            match (control, self.link.first_column(&read)?.pop().flatten()) {
                (Control::Jump, Some(label)) => {
                    next = Control::place_of(&label, statements).context("a label is missing")?
                }
                (Control::Jump, None) => {}
                (Control::Execute, text) => self.execute_immediate(text, depth)?,
                (Control::Skip, runs) if runs.as_deref() == Some("true") => {}
                (Control::Skip, _) => {
                    next += statements[next..].iter().take_while(|sql| Control::of(sql) != Some(control)).count()
                }
            }
        }
        Ok(())
    }

    fn execute_immediate(&mut self, text: Option<String>, depth: usize) -> Result<()> {
        let refuse = |message: &str| Error::from(Fault::in_hook(format!("in EXECUTE IMMEDIATE: {message}")));
        let text = text.ok_or_else(|| refuse("the statement is NULL"))?;
        if depth >= DEEPEST_EXECUTION {
            return Err(refuse(&format!("it is nested more than {DEEPEST_EXECUTION} deep")));
        }
        let surroundings = Surroundings::new(self.warehouse.state.lock().setup.time_zone.as_deref());
        let script = Translator::new(&surroundings, &self.link).script(&text, Followed::ByNothing);
        self.run_script(&script.map_err(|error| refuse(&error.message))?, depth + 1)
    }

    /// What a hook sets or attaches must not outlast its node, or other nodes would depend on their turn.
    fn run_statement(&mut self, sql: &str) -> Result<()> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        match Effect::of(&all, Dialect::DuckDb) {
            Effect::Detaches => self.after_commit.push(sql.to_owned()),
            Effect::Attaches => {
                let databases = "SELECT database_name FROM duckdb_databases()";
                let known = self.link.first_column(databases)?;
                self.link.execute(sql)?;
                let mut attached = self.link.first_column(databases)?;
                attached.retain(|name| !known.contains(name));
                self.attached.extend(attached.into_iter().flatten());
            }
            _ => drop(self.link.execute(setting::for_one_connection(sql, &all).as_deref().unwrap_or(sql))?),
        }
        Ok(())
    }
}

/// The line would be the hook's, and the caller would look for it in the query.
fn in_hook(error: Error, sql: &str) -> Error {
    error.edit_fault(|fault| {
        fault.is_in_hook = true;
        fault.line = Some((1, sql.lines().next().unwrap_or_default().to_owned()));
    })
}
