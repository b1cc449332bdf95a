//! Keeps a copy of each table that downriver did not make, before a node's statements overwrite it.

use super::context::Build;
use super::done::Done;
use crate::error::Result;
use crate::ledger::{Entry, Kept};
use crate::sql::{TableId, TableName, statement};
use crate::warehouse::{Object, Session};

pub fn keep_unknown_tables(build: &Build<'_>) -> Result<Done> {
    let store = build.observer.store;
    let mut done = Done::default();
    for (table, object) in unknown_tables(build).iter().filter_map(|id| store.object(id)) {
        let mut session = build.observer.session()?;
        if has_copy(build, &mut *session, &table)? {
            continue;
        }
        let generation = store.next_number();
        let copy = table.sibling("kept", generation);
        session.copy(&table, &copy, object)?;
        done.note(format!("what was there as {} is kept as {}", table.name, copy.name));
        let kept = Kept::unknown(copy, object == Object::View, build.run.now);
        build.commit(&mut *session, vec![Entry::kept(&build.node.id, generation, kept)])?;
    }
    Ok(done)
}

fn unknown_tables(build: &Build<'_>) -> Vec<TableId> {
    let node = build.node;
    let ledger = build.observer.store.ledger();
    let mut tables = node.definition.overwrites.clone();
    // Ordered steps adopt their main table, and may then empty it.
    if node.policy.reruns_on_its_rows && node.hooks.iter().any(|sql| statement::may_change(sql, node.table())) {
        tables.insert(node.id.clone());
    }
    let is_ours = |id: &TableId| {
        let is_built = ledger.built(id).is_some_and(|built| !built.is_absent) && build.run.graph.defines(id);
        is_built || ledger.built_nodes().any(|(_, built)| built.definition.overwrites.contains(id))
    };
    tables.into_iter().filter(|id| !is_ours(id)).collect()
}

/// An earlier attempt may have made one, and then failed.
fn has_copy(build: &Build<'_>, session: &mut dyn Session, table: &TableName) -> Result<bool> {
    for (generation, kept) in &build.record().kept {
        let is_there =
            kept.table == table.sibling("kept", *generation) && build.observer.store.object(&kept.table.id()).is_some();
        if is_there && !kept.is_view && session.table_version(&kept.table)? == session.table_version(table)? {
            return Ok(true);
        }
    }
    Ok(false)
}
