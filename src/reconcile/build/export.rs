//! Runs an accumulating node's new exports, grants and comments on its table as it is.

use super::context::Build;
use super::done::Done;
use super::retry::retrying;
use super::state;
use crate::error::Result;
use crate::graph::Bindings;
use crate::ledger::Entry;
use crate::plan::Scope;
use crate::sql::statement::{self, Effect};
use crate::warehouse::{Change, Write};

pub fn run(build: &Build<'_>) -> Result<Done> {
    retrying(build, |_| attempt(build))?;
    Ok(Done::of(Scope::Incremental))
}

fn attempt(build: &Build<'_>) -> Result<()> {
    let node = build.node;
    let record = build.record();
    let built = build.continued_record()?;
    let state = state::current(build, &built)?;
    let loaded = record.partitions().values().filter(|partition| partition.is_loaded && !partition.is_missing);
    let partition = loaded.max_by_key(|partition| partition.executed_on).map(|last| &*last.data);
    let mut script = node.template.script(Bindings {
        incremental: true,
        partition,
        state: state.as_ref().map(|state| &state.row),
    })?;
    // An export may need what another hook sets or attaches.
    let only_prepares = |sql: &String| !statement::effects(sql, node.dialect()).iter().any(Effect::writes);
    script.before.retain(only_prepares);
    script.after.retain(|sql| only_prepares(sql) || statement::publishes(sql, node.dialect()));
    script.query.clear();
    let script = script.try_map(|sql| build.prepare(sql))?;
    let mut session = build.session()?;
    if session.write(&Write::new(node.table(), Change::Statements).with_hooks(&script))?.is_unfinished {
        build.commit(&mut *session, Vec::new())?;
        session.finish_writing()?;
    }
    let mut entries = build.status_entries();
    entries.push(Entry::built(&node.id, built));
    build.commit(&mut *session, entries)
}
