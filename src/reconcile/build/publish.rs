//! Writes a node's table, and commits with it its record and what its readers now owe.

use std::collections::BTreeSet;

use super::comparison::Comparison;
use super::context::Build;
use super::retry::Shortcuts;
use crate::error::{Error, Result};
use crate::graph::Kind;
use crate::ledger::{Backlog, Built, Entry, Kept, NodeRecord};
use crate::plan::impact::{Impact, debts_of_unfinished};
use crate::sql::lineage::Changed;
use crate::sql::statement;
use crate::warehouse::{Change, Object, Order, Session, Write, Written};

/// Past this many values, comparing the order of a table's rows costs more than its readers are likely to.
const MOST_VALUES_IN_ORDER: u64 = 5_000_000;

/// A write to the table that readers see.
pub struct Publication<'a> {
    pub write: Write<'a>,
    /// The node's record afterwards, but for what the write itself tells.
    pub built: Built,
    pub entries: Vec<Entry>,
    pub shortcuts: Shortcuts,
    /// The part of the table that can come out different.
    pub affected: Changed,
    /// About how many rows it replaces.
    pub size: u64,
    pub provenance: Provenance,
}

impl<'a> Publication<'a> {
    pub fn new(write: Write<'a>, built: Built, entries: Vec<Entry>, shortcuts: Shortcuts) -> Self {
        Self { write, built, entries, shortcuts, affected: Changed::Rows, size: 0, provenance: Provenance::default() }
    }
}

/// Where a change comes from, which tells an accumulating reader what to do with it.
#[derive(Clone, Default)]
pub struct Provenance {
    /// The partitions that a user restated, here or upstream. With none, it is all new data.
    restated: BTreeSet<String>,
    has_new_data_too: bool,
}

impl Provenance {
    pub fn backfill(restated: &BTreeSet<String>) -> Self {
        Self { restated: restated.clone(), has_new_data_too: false }
    }

    /// A derived node that absorbs a backfill hands it on.
    pub fn of_debts(record: &NodeRecord) -> Self {
        Self {
            restated: record.owed.values().flat_map(|owed| owed.backfill.iter().cloned()).collect(),
            has_new_data_too: record.owed.values().any(|owed| owed.has_new_data),
        }
    }
}

pub fn publish(build: &Build<'_>, session: &mut dyn Session, publication: Publication<'_>) -> Result<Written> {
    publish_with(build, session, publication, |_, _, _| Ok(Vec::new()))
}

/// `complete` may add to the record and the entries, within the same transaction.
pub fn publish_with(
    build: &Build<'_>,
    session: &mut dyn Session,
    publication: Publication<'_>,
    complete: impl FnOnce(&mut dyn Session, &Written, &mut Built) -> Result<Vec<Entry>>,
) -> Result<Written> {
    let node = build.node;
    let store = build.observer.store;
    let record = build.record();
    let ledger = store.ledger();
    let impact = Impact::of(&ledger, &publication.built.definition, publication.affected.clone());
    let mut unfinished = build.run.ticket.owned_by_others();
    unfinished.retain(|other| ledger.is_edited(other));
    let watch = compared_rows(build, &publication)
        .and_then(|rows| impact.columns_to_watch(&ledger, rows, build.capabilities().costs));
    drop(ledger);
    let order = order_for(build, &publication);
    let Publication { write, mut built, mut entries, provenance, .. } = publication;
    let written = session.write(&Write { watch: watch.as_deref(), order, ..write })?;
    // No input is known to cause a panic, so debug builds let a test ask for one.
    debug_assert!(std::env::var("DOWNRIVER_PANIC_ON").ok().is_none_or(|text| !node.source.contains(&text)));
    update_record(build, session, &written, &mut built)?;
    entries.extend(complete(session, &written, &mut built)?);

    let mut debts = impact.debts(&store.ledger(), record.built.as_ref(), &built);
    if let Some(watch) = &watch
        && !written.is_absent
        && let Some(delta) = session.delta()
    {
        let all_rows = record.built.as_ref().map_or(0, |old| old.rows) + built.rows;
        debts = Comparison::new(delta, watch, all_rows).narrow(debts).map_err(Error::in_shortcut)?;
    }
    let ledger = store.ledger();
    debts.extend(debts_of_unfinished(&built, &unfinished, &ledger));
    for mut debt in debts {
        debt.owed.has_new_data = provenance.restated.is_empty() || provenance.has_new_data_too;
        debt.owed.backfill.clone_from(&provenance.restated);
        entries.push(debt.into_entry(&built, &ledger));
    }
    drop(ledger);
    entries.extend(build.patch_entries());
    entries.push(Entry::built(&node.id, built));
    if written.is_unfinished {
        entries.push(Entry::Backlog(node.id.clone(), Some(Backlog::Unfinished)));
    }
    store.commit(session, entries)?;
    if written.is_unfinished {
        session.finish_writing()?;
        store.commit(session, vec![Entry::Backlog(node.id.clone(), None)])?;
    }
    if node.writes_elsewhere || node.kind() == Kind::Operation {
        store.list_again(session)?;
    }
    Ok(written)
}

/// About how many old and new rows there are to compare. `None` if they cannot be compared.
fn compared_rows(build: &Build<'_>, publication: &Publication<'_>) -> Option<u64> {
    let node = build.node;
    let write = &publication.write;
    if publication.shortcuts == Shortcuts::Avoided
        || !node.kind().is_table()
        || !build.observer.store.has_table(&node.id)
    {
        return None;
    }
    let mut size = publication.size;
    if !build.capabilities().has_transactional_ddl {
        let changes_it = |sql: &String| statement::may_change(sql, write.table);
        // Such a hook runs after the commit, when the comparison is over.
        if statement::deferred(write.after, node.dialect()).into_iter().any(changes_it) {
            return None;
        }
        // Which rows a hook changes is not known, so all are compared.
        if write.before.iter().chain(write.after).any(changes_it) {
            size = size.max(build.record().built.as_ref().map_or(0, |old| old.rows));
        }
    }
    Some(2 * size)
}

fn order_for(build: &Build<'_>, publication: &Publication<'_>) -> Order {
    if build.node.order.relied_on_by.is_none() {
        return Order::Any;
    }
    let is_small_table = |old: &Built| {
        old.definition.kind.is_table() && old.rows.saturating_mul(old.columns.len() as u64) <= MOST_VALUES_IN_ORDER
    };
    let can_compare = publication.shortcuts == Shortcuts::Taken
        && matches!(publication.write.change, Change::Table(_) | Change::Swap { .. })
        && build.observer.store.has_table(&build.node.id)
        && build.record().built.as_ref().is_some_and(is_small_table);
    if can_compare { Order::Compared } else { Order::Kept }
}

fn update_record(build: &Build<'_>, session: &mut dyn Session, written: &Written, built: &mut Built) -> Result<()> {
    let store = build.observer.store;
    // What it did to its own inputs is no reason to run again. In a shared warehouse those have no version.
    if !build.capabilities().is_shared {
        for (table, _) in build.node.changes.iter().filter_map(|changed| store.object(changed)) {
            if let Some(version) = built.inputs.versions.get_mut(table.id().as_str()) {
                *version = session.table_version(&table)?.unwrap_or_default();
            }
        }
    }
    built.version = store.next_number();
    built.as_of = build.as_of;
    built.order_version = match &build.record().built {
        Some(old) if written.is_same_sequence => old.order_version,
        _ => built.version,
    };
    built.rows = written.rows_after(built.rows);
    built.at = build.run.now;
    built.reason = crate::secrets::redact_credentials(&build.reason.to_string());
    built.columns.clone_from(&written.columns);
    built.is_absent = written.is_absent;
    if written.lacks_metadata {
        built.layout = Default::default();
    }
    Ok(())
}

/// Frees the node's name for an object of its kind. What the ledger does not know is kept under
/// another name, and this gives the entry and the note for that.
pub fn clear_place(build: &Build<'_>, session: &mut dyn Session) -> Result<Option<(Entry, String)>> {
    let store = build.observer.store;
    let id = &build.node.id;
    let record = build.record();
    let Some((table, object)) = store.object(id) else { return Ok(None) };
    if record.built.is_some() && store.has_table(id) {
        if object != Object::of(build.node.kind()) && !record.accumulates() {
            session.remove(&table, object)?;
        }
        return Ok(None);
    }
    let generation = store.next_number();
    let kept = table.sibling("kept", generation);
    session.rename(&table, &kept, object)?;
    let note = format!("what was there under this name is kept as {}", kept.name);
    Ok(Some((Entry::kept(id, generation, Kept::unknown(kept, object == Object::View, build.run.now)), note)))
}
