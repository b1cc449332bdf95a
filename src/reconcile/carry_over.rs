//! Carries tables and records over what is no change to their rows: a new release, a new name, a new owner.

use std::collections::HashMap;

use super::observe::{self, Observer};
use super::scheduler::{Scheduler, TICK};
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Bindings, Graph, Node, PARTITION_COLUMN};
use crate::inputs::Pins;
use crate::inputs::reading::RULES;
use crate::ledger::{Built, Entry, Inputs, Ledger};
use crate::plan::renames::{self, Rename};
use crate::plan::upgrade;
use crate::sql::TableId;
use crate::warehouse::Object;

pub fn upgrades(observer: Observer<'_>, graph: &Graph, ledger: &Ledger) -> Vec<Entry> {
    let mut entries = Vec::new();
    for node in graph.nodes.values() {
        let Some(built) = ledger.built(&node.id).filter(|built| upgrade::is_outdated(built)) else { continue };
        let inputs = if node.accumulates() { observe::inputs(observer, node) } else { Ok(Inputs::default()) };
        // An error comes again at the node's turn, and the record waits for the next run.
        let Ok(inputs) = inputs else { continue };
        let upgraded = upgrade::upgraded(node, built, graph, ledger, &observer.store.engine, &inputs);
        let Some(mut upgraded) = upgraded else { continue };
        if node.watched_files().next().is_some() && (node.accumulates() || is_read_alike(observer, node, built)) {
            upgraded.inputs.reading_rules = Some(RULES);
        }
        entries.push(Entry::built(&node.id, upgraded));
    }
    entries
}

/// Whether a table that was typed from a sample has the columns that all its files give.
fn is_read_alike(observer: Observer<'_>, node: &Node, built: &Built) -> bool {
    let columns = || {
        if node.partitioning.is_some() {
            let listed =
                observe::partitions::list(observer, node, Bindings::default(), Digest::default(), None).ok()?;
            let partitions = observe::reading::Partitions { observer, node };
            return partitions.columns(&listed, &partitions.settle_all(&listed).ok()?.reading);
        }
        let pins = Pins::default();
        let script = node.template.script(Bindings::default()).ok()?;
        let query = observer.read(node, &pins, |reader| reader.query(&script.query)).ok()?;
        observer.session_for(node).ok()?.describe(&query).ok()
    };
    let own = built.columns.iter().filter(|column| !column.is_named(PARTITION_COLUMN));

    built.is_absent || columns().is_some_and(|columns| own.eq(&columns))
}

/// Gives notes for the reports of the nodes that it concerns.
pub fn apply(observer: Observer<'_>, graph: &Graph, scheduler: &Scheduler) -> Result<HashMap<TableId, Vec<String>>> {
    let store = observer.store;
    let has_table = |id: &TableId| store.has_table(id);
    // A table that the project now declares is someone else's from here on.
    let released: Vec<&TableId> =
        graph.declared.iter().filter(|id| !graph.defines(id) && store.ledger().built(id).is_some()).collect();
    if !released.is_empty() {
        released.iter().try_for_each(|id| wait_for(id, observer, scheduler))?;
        let mut session = observer.session()?;
        store.commit(&mut *session, released.into_iter().map(|id| Entry::Built(id.clone(), None)).collect())?;
        store.list_again(&mut *session)?;
    }
    let mut upgrades = upgrades(observer, graph, &store.ledger());
    upgrades.retain(|entry| entry.author().is_none_or(|id| !scheduler.is_busy(id)));
    if !upgrades.is_empty() {
        observer.commit(upgrades)?;
    }
    let find = || renames::find(graph, &store.ledger(), &has_table);
    let mut found = find();
    if found.iter().any(|rename| scheduler.is_busy(&rename.from.id())) {
        found.iter().try_for_each(|rename| wait_for(&rename.from.id(), observer, scheduler))?;
        found = find();
    }
    let mut notes: HashMap<TableId, Vec<String>> = HashMap::new();
    for Rename { from, node, entries } in found {
        let kind = store.ledger().definition(&from.id()).map_or(node.kind(), |old| old.kind);
        let mut session = observer.session()?;
        if from != *node.table() {
            session.rename(&from, node.table(), Object::of(kind))?;
            notes.entry(node.id.clone()).or_default().push(format!("it was {}, and keeps that table", from.name));
        }
        store.commit(&mut *session, entries)?;
    }
    for (node, orphan) in renames::lookalikes(graph, &store.ledger(), &has_table) {
        notes.entry(node.id.clone()).or_default().push(format!(
            "it starts from nothing, and the orphan {orphan} keeps its own rows; to carry a table over, \
             rename its model in one run and edit it in the next"
        ));
    }
    Ok(notes)
}

/// An earlier run may still be letting go of a node that this project no longer has in that form.
fn wait_for(id: &TableId, observer: Observer<'_>, scheduler: &Scheduler) -> Result<()> {
    while scheduler.is_busy(id) {
        scheduler.supersede_node(id);
        observer.cancel.sleep(TICK)?;
    }
    Ok(())
}
