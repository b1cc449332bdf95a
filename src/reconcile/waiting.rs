//! Keeps an accumulating node from loading a file that is still being written.

use std::collections::BTreeSet;

use anyhow::Result;

use super::job::Job;
use crate::graph::{Bindings, Node, SideEffects, Strategy, closure};
use crate::inputs::File;
use crate::plan::partitions::Listed;
use crate::sql::references::References;

impl<'a> Job<'a> {
    /// The nodes upstream that pass on what their files hold now, as far as `passes_on` lets them.
    pub fn feeding_nodes(&self, passes_on: impl Fn(&Node) -> bool) -> Vec<&'a Node> {
        let graph = self.pass.graph;
        let feeding = closure([self.node.id.clone()].into(), |id| {
            graph.parents(id).iter().filter(|parent| graph.nodes.get(*parent).is_some_and(|parent| passes_on(parent)))
        });
        feeding.iter().filter(|id| **id != self.node.id).map(|id| &*graph.nodes[id]).collect()
    }

    pub fn files_of<'p>(&self, patterns: impl Iterator<Item = &'p String>) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for pattern in BTreeSet::from_iter(patterns) {
            files.extend(self.pass.files.list(pattern)?.iter().cloned());
        }
        Ok(files)
    }

    pub fn files_of_partition(&self, listed: &Listed) -> Result<Vec<File>> {
        let script = self.node.template.script(Bindings { partition: Some(&listed.data), ..Bindings::default() })?;
        let read = References::of(&script.query, self.node.dialect())?.files;
        self.files_of(read.iter().map(|file| &file.pattern).filter(|pattern| !self.node.files.contains(pattern)))
    }

    /// A file that keeps all of the node from loading. With `is_all_or_nothing`, any partition's does.
    pub fn file_to_wait_for(&self, is_all_or_nothing: bool) -> Result<Option<String>> {
        // A hook may write the file that its own node reads.
        let upstream = self.feeding_nodes(|node| !node.accumulates() && node.side_effects != SideEffects::Outside);
        let mut files = self.files_of(upstream.iter().flat_map(|node| node.watched_files()))?;
        // The node that reads it may have had half, though the writer has finished since.
        if let Some(moved) = files.iter().find(|file| !file.is_database() && file.has_moved()) {
            return Ok(Some(moved.path.clone()));
        }
        let listing = self.node.partitioning.iter().flat_map(|partitioning| &partitioning.listing_files);
        files.extend(match is_all_or_nothing {
            true => self.files_of(self.node.watched_files())?,
            false => self.files_of(self.node.files.iter().chain(listing))?,
        });
        Ok(self.pass.files.being_written(&files).first().map(|file| file.path.clone()))
    }

    /// Leaves out the partitions whose files are being written, and notes that the node waits.
    pub fn defer_open_partitions(&mut self, pending: &mut Vec<&Listed>) -> Result<()> {
        let Some(partitioning) =
            self.node.partitioning.as_ref().filter(|_| self.node.accumulates() && !pending.is_empty())
        else {
            return Ok(());
        };
        let files = self.files_of(partitioning.files())?;
        let open = self.pass.files.being_written(&files);
        if open.is_empty() {
            return Ok(());
        }
        let record = self.record();
        let mut ready = Vec::new();
        for listed in pending.iter().copied() {
            // An error in the template belongs to the partition, and comes again when it is loaded.
            let own = self.files_of_partition(listed).unwrap_or_default();
            let Some(file) = own.into_iter().find(|file| open.iter().any(|other| other.path == file.path)) else {
                ready.push(listed);
                continue;
            };
            self.status.waits_for = Some(file.path);
            // Merges are made again in their order, and none can be left out of that.
            let was_loaded = record.partitions().get(&listed.key).is_some_and(|known| known.is_loaded);
            if was_loaded && matches!(self.node.loading.strategy, Strategy::Merge(_)) {
                ready.clear();
                break;
            }
        }
        *pending = ready;
        Ok(())
    }
}
