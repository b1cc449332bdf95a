//! Runs a node's hooks, with the branches and computed statements of translated GoogleSQL.

use super::session::DuckDbSession;
use crate::error::{Error, Result};
use crate::fault::Fault;
use crate::sql::statement::Effect;
use crate::sql::translate::{EXECUTES, RUNS, Translator};
use crate::sql::{Dialect, literal, setting, tokens};

fn sets(sql: &str, variable: &str) -> bool {
    sql.strip_prefix("SET VARIABLE ").is_some_and(|rest| rest.starts_with(variable))
}

impl DuckDbSession<'_> {
    pub fn run_hooks(&mut self, statements: &[String]) -> Result<()> {
        self.run_script(statements, false)
    }

    fn run_script(&mut self, statements: &[String], is_computed: bool) -> Result<()> {
        let mut runs = true;
        for sql in statements {
            if !runs && !sets(sql, RUNS) {
                continue;
            }
            self.run_statement(sql).map_err(|error| in_hook(error, sql))?;
            if sets(sql, RUNS) {
                runs = self.variable(RUNS)? == "true";
            } else if sets(sql, EXECUTES) {
                let refuse = |message: String| Fault::in_hook(format!("in EXECUTE IMMEDIATE: {message}"));
                if is_computed {
                    return Err(refuse("it cannot hold another".to_owned()).into());
                }
                let script = Translator::default().script(&self.variable(EXECUTES)?);
                self.run_script(&script.map_err(|error| refuse(error.message))?, true)?;
            }
        }
        Ok(())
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

    fn variable(&self, name: &str) -> Result<String> {
        Ok(self
            .link
            .first_column(&format!("SELECT getvariable({})::VARCHAR", literal(name)))?
            .pop()
            .flatten()
            .unwrap_or_default())
    }
}

/// The line would be the hook's, and the caller would look for it in the query.
fn in_hook(error: Error, sql: &str) -> Error {
    error.edit_fault(|fault| {
        fault.is_in_hook = true;
        fault.line = Some((1, sql.lines().next().unwrap_or_default().to_owned()));
    })
}
