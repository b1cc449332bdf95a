//! The versions of what a node reads from outside the project.

use std::sync::Arc;

use chrono::Utc;

use super::observer::Observer;
use super::sources;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{HiddenInputs, Kind, Node, Partitioning};
use crate::inputs::reading;
use crate::ledger::{Inputs, NodeRecord};
use crate::plan::Earlier;
use crate::reconcile::memory::{Compared, Sighting};
use crate::sql::TableId;
use crate::sql::google::shards;
use crate::warehouse::Object;
use regex::Regex;

pub fn inputs(observer: Observer<'_>, node: &Node) -> Result<Inputs> {
    let mut inputs =
        Inputs { engine: Some(observer.store.engine.clone()), date: date(node, &node.hidden), ..Inputs::default() };
    inputs.reading_rules = node.watched_files().next().map(|_| reading::RULES);
    if let Some(version) = node.hidden.hand_made {
        inputs.versions.insert("a view or macro that was made by hand".to_owned(), version);
    }
    // A view holds absolute paths, so it is stale when the project moves.
    let place =
        if node.kind() == Kind::View { observer.files.final_root().as_os_str().as_encoded_bytes() } else { &[] };
    for pattern in &node.files {
        // Two paths can be masked alike.
        let entry = inputs.versions.entry(crate::secrets::redact_credentials(pattern)).or_default();
        *entry = entry.and(observer.files.version(pattern, node)?.and(place));
    }
    if let (Some(prefix), [pattern], Kind::View) = (node.table().name.strip_suffix('*'), &*node.files, node.kind()) {
        inputs.shards = observer.files.versions_by(pattern, &Regex::new(&shards::suffix_pattern(prefix))?, node)?;
    }
    for id in node.definition.query_reads.iter().chain(&node.definition.other_reads) {
        if let Some(version) = table_version(observer, node, id)? {
            inputs.versions.insert(id.to_string(), version);
        }
    }
    inputs.partitions =
        node.partitioning.as_ref().map(|partitioning| list_version(observer, node, partitioning)).transpose()?;
    Ok(inputs)
}

/// For an edited accumulating node: how it could go on loading if the edit is held.
pub fn earlier(observer: Observer<'_>, node: &Node, record: &NodeRecord) -> Option<Earlier> {
    let applied = &record.built.as_ref()?.definition;
    if !record.accumulates() || applied.logic == node.definition.logic {
        return None;
    }
    let node = observer.files.project().revive(node, applied)?;
    let node = Arc::unwrap_or_clone(observer.typer().node(&Arc::new(node)).ok()?);
    let inputs = inputs(observer, &node).inspect_err(|error| tracing::debug!("{}: {error}", node.name())).ok()?;
    Some(Earlier { node, inputs })
}

fn is_derived(node: &Node) -> bool {
    !matches!(node.kind(), Kind::Incremental | Kind::Operation)
}

fn date(node: &Node, hidden: &HiddenInputs) -> Option<String> {
    if is_derived(node) { hidden.date(Utc::now()) } else { None }
}

/// `None` for a node or a source, whose changes come as debts, and for a table with no version.
fn table_version(observer: Observer<'_>, node: &Node, id: &TableId) -> Result<Option<Digest>> {
    if observer.warehouse.capabilities().is_shared && observer.store.ledger().table(id).is_none() {
        // A node's own change to a table could not be told from another's.
        let is_seen_by_partition = node.partitioning.is_some() && !node.sources.iter().any(|table| table.id() == *id);
        if node.changes.contains(id) || is_seen_by_partition {
            return Ok(Some(Digest::default()));
        }
    }
    if node.hidden.attached_tables.contains(id) {
        return attached_table(observer, id).map(Some);
    }
    let is_read_in_order = node.order.relied_on_by.is_some() || node.order.reads.contains(id);
    outside_table(
        observer,
        id,
        if is_read_in_order && is_derived(node) { Compared::RowsAndOrder } else { Compared::Rows },
    )
}

/// All that the partition list and the partitions' own files follow from.
fn list_version(observer: Observer<'_>, node: &Node, partitioning: &Partitioning) -> Result<Digest> {
    let mut version = partitioning.logic;
    for pattern in partitioning.files() {
        version = version.and(observer.files.version(pattern, node)?);
    }
    for table in &partitioning.tables {
        version = version.and(sources::version(observer, table, None)?);
    }
    for id in &node.definition.listing_reads {
        version = version.and(outside_table(observer, id, Compared::Rows)?.unwrap_or_default());
    }
    Ok(date(node, &partitioning.hidden).map_or(version, |date| version.and(date)))
}

/// The database's file is an input, and covers its tables. A view in it can read anything.
fn attached_table(observer: Observer<'_>, id: &TableId) -> Result<Digest> {
    let memory = &observer.store.memory;
    if observer.files.freshness().is_automatic && memory.known_version(id, Compared::Rows).is_some() {
        return Ok(Digest::default());
    }
    // A database that a hook attaches is not there yet, and the error of one that is missing comes with the build.
    let version = observer.session()?.attached_view_version(id).unwrap_or_default();
    observer.cancel.check()?;
    if version.is_none() {
        memory.version(id, Compared::Rows, || Ok(None))?;
    }
    Ok(version.unwrap_or_default())
}

/// The version of a table that is in the warehouse and that no node builds.
pub fn outside_table(observer: Observer<'_>, id: &TableId, compared: Compared) -> Result<Option<Digest>> {
    let store = observer.store;
    if let Some(Sighting { found: Err(fault), .. }) = store.memory.sightings.read().get(id) {
        return Err(fault.clone().into());
    }
    if store.ledger().table(id).is_some() {
        return Ok(None);
    }
    let Some((table, object)) = store.object(id) else { return Ok(None) };
    let ask = || match compared {
        Compared::Rows => observer.session()?.table_version(&table),
        Compared::RowsAndOrder => observer.session()?.sequence_version(&table),
    };
    // A view can read files and nodes, which change with no other program writing to the warehouse.
    // In a shared warehouse, all is asked again when the objects are listed again.
    if object == Object::View && !observer.warehouse.capabilities().is_shared {
        ask()
    } else {
        store.memory.version(id, compared, ask)
    }
}
