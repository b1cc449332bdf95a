//! The files behind a node, and which of them are still being written.

use std::collections::BTreeSet;

use super::observer::Observer;
use crate::error::Result;
use crate::graph::{Bindings, Graph, Node, SideEffects, Strategy, closure};
use crate::inputs::File;
use crate::plan::partitions::Listed;
use crate::sql::references::References;

/// The nodes upstream that pass on what their files hold now, as far as `passes_on` lets them.
pub fn feeding_nodes<'g>(graph: &'g Graph, node: &Node, passes_on: impl Fn(&Node) -> bool) -> Vec<&'g Node> {
    let feeding = closure([node.id.clone()].into(), |id| {
        graph.parents(id).iter().filter(|parent| graph.nodes.get(*parent).is_some_and(|parent| passes_on(parent)))
    });
    feeding.iter().filter(|id| **id != node.id).map(|id| &*graph.nodes[id]).collect()
}

pub fn of_patterns<'p>(observer: Observer<'_>, patterns: impl Iterator<Item = &'p String>) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for pattern in BTreeSet::from_iter(patterns) {
        files.extend(observer.files.list(pattern)?.iter().cloned());
    }
    Ok(files)
}

/// Those that only this partition reads.
pub fn of_partition(observer: Observer<'_>, node: &Node, listed: &Listed) -> Result<Vec<File>> {
    let script = node.template.script(Bindings { partition: Some(&listed.data), ..Bindings::default() })?;
    let read = References::of(&script.query, node.dialect())?.files;
    of_patterns(observer, read.iter().map(|file| &file.pattern).filter(|pattern| !node.files.contains(pattern)))
}

/// Which of a node's files must be whole before it loads anything.
#[derive(Clone, Copy)]
pub enum Needed {
    /// Those that all its partitions read. One whose own file is open is left for later.
    Shared,
    All,
}

/// An unfinished file that keeps all of an accumulating node from loading.
pub fn unfinished(observer: Observer<'_>, graph: &Graph, node: &Node, needed: Needed) -> Result<Option<String>> {
    // A hook may write the file that its own node reads.
    let upstream = feeding_nodes(graph, node, |node| !node.accumulates() && node.side_effects != SideEffects::Outside);
    let mut files = of_patterns(observer, upstream.iter().flat_map(|node| node.watched_files()))?;
    // The node that reads it may have had half, though the writer has finished since.
    if let Some(moved) = files.iter().find(|file| !file.is_database() && file.has_moved()) {
        return Ok(Some(moved.path.clone()));
    }
    let listing = node.partitioning.iter().flat_map(|partitioning| &partitioning.listing_files);
    files.extend(match needed {
        Needed::Shared => of_patterns(observer, node.files.iter().chain(listing))?,
        Needed::All => of_patterns(observer, node.watched_files())?,
    });
    Ok(observer.files.being_written(&files).first().map(|file| file.path.clone()))
}

/// Takes out of `pending` the partitions of an accumulating node whose files are being written.
/// Gives one of those files.
pub fn defer_unfinished(observer: Observer<'_>, node: &Node, pending: &mut Vec<&Listed>) -> Result<Option<String>> {
    let Some(partitioning) = &node.partitioning else { return Ok(None) };
    if !node.accumulates() || pending.is_empty() {
        return Ok(None);
    }
    let files = of_patterns(observer, partitioning.files())?;
    let open = observer.files.being_written(&files);
    if open.is_empty() {
        return Ok(None);
    }
    let record = observer.store.node(&node.id);
    let mut waits_for = None;
    for listed in std::mem::take(pending) {
        // An error in the template belongs to the partition, and comes again when it is loaded.
        let own = of_partition(observer, node, listed).unwrap_or_default();
        let Some(file) = own.into_iter().find(|file| open.iter().any(|other| other.path == file.path)) else {
            pending.push(listed);
            continue;
        };
        waits_for = Some(file.path);
        // Merges are made again in their order, and none can be left out of that.
        let was_loaded = record.partitions().get(&listed.key).is_some_and(|known| known.is_loaded);
        if was_loaded && matches!(node.loading.strategy, Strategy::Merge(_)) {
            pending.clear();
            break;
        }
    }
    Ok(waits_for)
}
