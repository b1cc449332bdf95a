//! Sorts a node's hooks by what BigQuery allows within a transaction, and runs them.

use super::runner::{Purpose, Runner};
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::LINE_MARK;
use crate::sql::google::script;
use crate::sql::statement::{self, Effect};
use crate::sql::{Dialect, TableName, tokens};

#[derive(Clone)]
pub struct Hook {
    pub sql: String,
    pub fits_a_transaction: bool,
    /// Whether it can change a table's rows or columns.
    pub writes: bool,
    pub has_unknown_effects: bool,
    pub waits_for_publication: bool,
    /// Whether it can end the script early.
    pub returns: bool,
    /// Whether it decides by itself what is committed.
    steers_a_transaction: bool,
    controls_a_transaction: bool,
}

impl Hook {
    pub fn all(statements: &[String]) -> Result<Vec<Self>> {
        let hook = |sql: &String| {
            let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
            let inner = statement::executed(&all, Dialect::GoogleSql);
            let effects: Vec<Effect> = inner.iter().map(|inner| Effect::of(inner, Dialect::GoogleSql)).collect();
            let waits_for_publication = statement::waits_for_publication(sql, Dialect::GoogleSql);
            let steers_a_transaction = inner
                .iter()
                .any(|simple| simple[0].is("rollback") || inner.len() > 1 && script::controls_a_transaction(simple));
            Ok(Self {
                sql: sql.clone(),
                steers_a_transaction,
                returns: inner.iter().any(|simple| simple[0].is("return")),
                fits_a_transaction: script::fits_a_transaction(&all) && !steers_a_transaction,
                writes: !waits_for_publication && effects.iter().any(Effect::writes),
                has_unknown_effects: effects.contains(&Effect::Unknown),
                controls_a_transaction: effects == [Effect::ControlsTransaction]
                    || all.len() == 1 && all[0].is("begin"),
                waits_for_publication,
            })
        };
        statements.iter().map(hook).collect()
    }
}

/// The hooks around one write.
pub struct Hooks {
    /// The first statements, which change no rows and so can run before a transaction starts.
    pub prologue: Vec<Hook>,
    pub before: Vec<Hook>,
    pub after: Vec<Hook>,
    /// From the first that must find the table under its own name, such as a grant or a key.
    pub epilogue: Vec<Hook>,
}

impl Hooks {
    pub fn sort(before: &[String], after: &[String]) -> Result<Self> {
        let (later, last) = after.split_at(after.len() - statement::deferred(after, Dialect::GoogleSql).len());
        let mut all = [Hook::all(before)?, Hook::all(later)?, Hook::all(last)?];
        if all[0].iter().any(|hook| hook.returns) || !last.is_empty() && all[1].iter().any(|hook| hook.returns) {
            let message = "RETURN would not stop the statements that follow; put them in an IF, or use an operation";
            return Err(Fault::in_hook(message.to_string()).into());
        }
        if !all.iter().flatten().any(|hook| hook.steers_a_transaction) {
            all = all.map(without_transaction);
        }
        let [mut prologue, after, epilogue] = all;
        let before =
            prologue.split_off(prologue.iter().take_while(|hook| !hook.writes && !hook.controls_a_transaction).count());
        Ok(Self { prologue, before, after, epilogue })
    }

    pub fn around(&self) -> impl Iterator<Item = &Hook> {
        self.before.iter().chain(&self.after)
    }

    pub fn change(&self, table: &TableName) -> bool {
        self.around().any(|hook| statement::may_change(&hook.sql, table))
    }

    pub fn write(&self) -> bool {
        self.around().any(|hook| hook.writes)
    }
}

/// The write is made atomic here, so a plain `BEGIN` and `COMMIT` go.
pub fn without_transaction(mut hooks: Vec<Hook>) -> Vec<Hook> {
    hooks.retain(|hook| !hook.controls_a_transaction);
    hooks
}

impl Runner<'_> {
    /// Runs statements as one script, in the session.
    pub fn run_hooks(&mut self, statements: &[String]) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        self.use_session();
        self.execute(&statements.join("\n;\n"), Purpose::Work).map_err(|error| {
            error.edit_fault(|fault| {
                let (_, text) = fault.line.take().unwrap_or_default();
                let at_fault = statements.iter().find(|sql| sql.contains(&text)).unwrap_or(&statements[0]);
                let first_line = at_fault.lines().next().unwrap_or_default();
                let text = if text.is_empty() || first_line.starts_with(LINE_MARK) { first_line } else { &text };
                fault.line = Some((1, text.to_owned()));
                fault.is_in_hook = true;
            })
        })
    }
}
