//! Runs an accumulating node's new exports, grants and comments on its table as it is.

use anyhow::Result;

use super::Scope;
use super::job::Job;
use crate::graph::Bindings;
use crate::ledger::Entry;
use crate::sql::statement::{self, Effect};
use crate::sql::{Dialect, tokens};
use crate::warehouse::{Change, Write};

/// Whether all that a hook's statement writes is an export, a grant or the like.
pub fn publishes(sql: &str, dialect: Dialect) -> bool {
    let all = tokens::tokenize(sql, dialect).unwrap_or_default();
    let mut acting = statement::executed(&all, dialect);
    acting.retain(|inner| Effect::of(inner, dialect) != Effect::Prepares);
    !acting.is_empty() && acting.iter().all(|inner| statement::only_publishes(inner, dialect))
}

impl Job<'_> {
    pub fn export(&mut self) -> Result<()> {
        self.retrying(Self::run_exports)?;
        self.mark_built(Scope::Incremental);
        self.catch_up()
    }

    fn run_exports(&mut self) -> Result<()> {
        let (record, dialect) = (self.record(), self.node.dialect());
        let built = self.continued_record()?;
        let state = self.current_state(&built)?;
        let loaded = record.partitions().values().filter(|partition| partition.is_loaded && !partition.is_missing);
        let partition = loaded.max_by_key(|partition| partition.executed_on).map(|last| &last.data);
        let bindings = Bindings { incremental: true, partition, state: state.as_ref().map(|state| &state.row) };
        let mut script = self.node.template.script(bindings)?;
        // An export may need what another hook sets or attaches.
        let only_prepares = |sql: &String| !statement::effects(sql, dialect).iter().any(Effect::writes);
        script.before.retain(only_prepares);
        script.after.retain(|sql| only_prepares(sql) || publishes(sql, dialect));
        script.query.clear();
        let script = script.try_map(|sql| self.prepare(sql, false))?;

        let mut session = self.session()?;
        let write =
            Write { before: &script.before, after: &script.after, ..Write::new(self.node.table(), Change::Statements) };
        if session.write(&write)?.is_unfinished {
            self.pass.store.commit(&mut *session, Vec::new())?;
            session.finish_writing()?;
        }
        self.pass.store.commit(&mut *session, vec![Entry::built(self.node.id.clone(), built)])
    }
}
