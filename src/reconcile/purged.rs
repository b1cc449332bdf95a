//! Counts the rows of an accumulating table that the SQL which loaded them can no longer produce.

use anyhow::Result;

use super::derived::with_hooks;
use super::exports::publishes;
use super::observe::Observer;
use super::rebuild::redirected;
use crate::cancel::Stop;
use crate::graph::{Bindings, Node, Script, Strategy};
use crate::inputs::Pins;
use crate::ledger::Built;
use crate::plan::earlier::Replaced;
use crate::plan::{ancestry, history};

use crate::sql::references::with_queries;
use crate::sql::statement;
use crate::warehouse::{Access, Change, MOST_UNITED_SOURCES, Write};

impl Observer<'_> {
    /// `None` if that SQL cannot be run now. With hooks, it needs to write, and takes that back.
    pub fn purged_rows(&self, node: &Node, old: &Built, replaced: &Replaced, access: Access) -> Result<Option<u64>> {
        let is_same = node.definition.logic == old.definition.logic;
        let earlier = if is_same { Some(node.clone()) } else { self.files.project().revive(node, &old.definition) };
        let Some(earlier) = earlier else { return Ok(None) };
        // Each partition that is still listed has the rows that it would give again.
        let mirrors_partitions = earlier.loading.strategy == Strategy::OwnRows
            && !old.definition.branches
            && earlier.hidden.unversioned.is_none();
        // Ordered steps run again on a copy of the rows, and not from nothing.
        if mirrors_partitions || node.policy.reruns_on_its_rows || old.rows == 0 {
            return Ok(Some(0));
        }
        match self.run_earlier_sql(&earlier, old, replaced, access) {
            Err(error) if !error.is::<Stop>() => {
                tracing::debug!("{}: its earlier SQL does not run: {error:#}", node.name());
                Ok(None)
            }
            result => result,
        }
    }

    fn run_earlier_sql(&self, earlier: &Node, old: &Built, replaced: &Replaced, access: Access) -> Result<Option<u64>> {
        let ledger = self.store.ledger().clone();
        let upstream = replaced.queries_above(old, &ledger);
        let mut session = self.session_for(earlier, self.cancel)?;
        let listed = self.partitions(earlier, Bindings::default(), Default::default(), &mut *session)?;
        if listed.len() > MOST_UNITED_SOURCES {
            return Ok(None);
        }
        let bindings: Vec<Bindings<'_>> = match earlier.partitioning {
            Some(_) => {
                listed.iter().map(|listed| Bindings { partition: Some(&listed.data), ..Bindings::default() }).collect()
            }
            None => vec![Bindings::default()],
        };
        let (pins, dialect) = (Pins::default(), earlier.dialect());
        let mut scripts: Vec<Script> = Vec::new();
        for bindings in bindings {
            let mut script = earlier.template.script(bindings)?;
            script.query = with_queries(&script.query, dialect, upstream.as_deref().unwrap_or_default())?;
            script.after.retain(|sql| !publishes(sql, dialect));
            scripts.push(script.try_map(|sql| self.files.prepare(sql, dialect, false, &pins, self.cancel))?);
        }
        let queries = match scripts.as_slice() {
            _ if !scripts.iter().any(Script::has_hooks) => scripts.into_iter().map(|script| script.query).collect(),
            [script] if access == Access::Write && !writes_other_tables(earlier, script) => {
                let table = earlier.table().sibling("earlier", old.generation);
                let script = redirected(earlier, script, &table)?;
                session.write(&with_hooks(Write::new(&table, Change::Table(&script.query)), &script))?;
                vec![format!("SELECT * FROM {}", session.all_rows(&table)?)]
            }
            _ => return Ok(None),
        };
        let all_columns = history::identifying_columns(earlier, old, old.ancestry.as_ref());
        if upstream.is_some() {
            return session.lost_rows(&old.definition.table, &queries, &all_columns).map(Some);
        }
        // It ran on edited tables. In the columns that they left alone, a new row can pass for a purged one.
        let now = ancestry::of(&old.definition, &ledger, None);
        let columns = history::identifying_columns(earlier, old, Some(&now));
        let lost = session.lost_rows(&old.definition.table, &queries, &columns)?;
        Ok(Some(lost).filter(|lost| *lost > 0))
    }
}

fn writes_other_tables(node: &Node, script: &Script) -> bool {
    let mut effects = script.before.iter().chain(&script.after).flat_map(|sql| statement::effects(sql, node.dialect()));
    effects.any(|effect| effect.writes_other_than(&node.id))
}
