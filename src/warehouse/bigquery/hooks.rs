//! Sorts a node's hooks by what BigQuery allows within a transaction, and runs them.

use anyhow::Result;

use super::runner::{Purpose, Runner};
use crate::graph::LINE_MARK;
use crate::sql::google::script;
use crate::sql::statement::{self, Effect};
use crate::sql::{Dialect, tokens};
use crate::warehouse::{Fault, IN_HOOK};

#[derive(Clone)]
pub struct Hook {
    pub sql: String,
    pub fits_a_transaction: bool,
    /// Whether it can change a table's rows or columns.
    pub writes: bool,
    pub has_unknown_effects: bool,
    controls_a_transaction: bool,
    waits_for_publication: bool,
}

impl Hook {
    pub fn all(statements: &[String]) -> Result<Vec<Self>> {
        let hook = |sql: &String| {
            let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
            let inner = statement::executed(&all, Dialect::GoogleSql);
            let effects: Vec<Effect> = inner.iter().map(|inner| Effect::of(inner, Dialect::GoogleSql)).collect();
            let waits_for_publication = statement::waits_for_publication(sql, Dialect::GoogleSql);
            Ok(Self {
                sql: sql.clone(),
                fits_a_transaction: script::fits_a_transaction(&all),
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
    /// Grants, keys, indexes and the like, which must find the table under its own name.
    pub epilogue: Vec<Hook>,
}

impl Hooks {
    /// The write is made atomic here, so the hooks' own `BEGIN` and `COMMIT` go.
    pub fn sort(before: &[String], after: &[String]) -> Result<Self> {
        let [mut prologue, after] = [Hook::all(before)?, Hook::all(after)?].map(without_transaction);
        let before = prologue.split_off(prologue.iter().take_while(|hook| !hook.writes).count());
        let (epilogue, after) = after.into_iter().partition(|hook| hook.waits_for_publication);
        Ok(Self { prologue, before, after, epilogue })
    }

    pub fn around(&self) -> impl Iterator<Item = &Hook> {
        self.before.iter().chain(&self.after)
    }

    pub fn write(&self) -> bool {
        self.around().any(|hook| hook.writes)
    }
}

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
        self.execute(&statements.join("\n;\n"), Purpose::Work).map_err(|mut error| {
            if let Some(fault) = error.downcast_mut::<Fault>() {
                let (_, text) = fault.line.take().unwrap_or_default();
                let at_fault = statements.iter().find(|sql| sql.contains(&text)).unwrap_or(&statements[0]);
                let first_line = at_fault.lines().next().unwrap_or_default();
                let text = if text.is_empty() || first_line.starts_with(LINE_MARK) { first_line } else { &text };
                (fault.line, fault.message) = (Some((1, text.to_owned())), format!("{IN_HOOK}{}", fault.message));
            }
            error
        })
    }
}
