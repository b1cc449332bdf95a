//! Runs a node's hooks, with the branches and computed statements of translated GoogleSQL.

use anyhow::Result;

use super::session::DuckDbSession;
use crate::sql::statement::Effect;
use crate::sql::translate::{EXECUTES, RUNS, Translator};
use crate::sql::{Dialect, literal};
use crate::warehouse::{Fault, IN_HOOK};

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
            match Effect::of_sql(sql, Dialect::DuckDb)? {
                Effect::Detaches => self.after_commit.push(sql.clone()),
                _ => drop(self.link.execute(sql).map_err(|error| in_hook(error, sql))?),
            }
            if sets(sql, RUNS) {
                runs = self.variable(RUNS)? == "true";
            } else if sets(sql, EXECUTES) {
                let refuse = |message: String| Fault::in_data(format!("{IN_HOOK}in EXECUTE IMMEDIATE: {message}"));
                anyhow::ensure!(!is_computed, refuse("it cannot hold another".to_owned()));
                let script = Translator::default().script(&self.variable(EXECUTES)?);
                self.run_script(&script.map_err(|error| refuse(error.message))?, true)?;
            }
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
fn in_hook(mut error: anyhow::Error, sql: &str) -> anyhow::Error {
    if let Some(fault) = error.downcast_mut::<Fault>() {
        fault.message.insert_str(0, IN_HOOK);
        fault.line = Some((1, sql.lines().next().unwrap_or_default().to_owned()));
    }
    error
}
