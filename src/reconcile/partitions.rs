//! Brings a table up to date with its partition list: what to load, to remove, and to put in order.

use anyhow::Result;

use super::batches::{Loader, can_batch};
use super::job::Job;
use super::publish::Publication;
use super::{PartitionCounts, Scope};
use crate::cancel::Stop;
use crate::graph::{BY_PARTITIONS, Bindings, Strategy};
use crate::ledger::{Built, Entry, Partition, State};
use crate::plan::partitions::{self, Listed};
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, MOST_UNITED_SOURCES, Write};

impl Job<'_> {
    pub fn list_partitions(&mut self, incremental: bool, state: Option<&State>) -> Result<(Vec<Listed>, u64)> {
        let epoch = partitions::epoch(self.node, &self.pass.store.ledger());
        let common = partitions::common_version(self.node, &self.inputs, epoch);
        let bindings = Bindings { incremental, state: state.map(|state| &state.row), partition: None };
        let listed =
            self.retrying(|job| job.pass.observer().partitions(job.node, bindings, common, &mut *job.session()?))?;
        Ok((listed, epoch))
    }

    /// Brings the table that readers see up to date with its list.
    pub fn load_partitions(&mut self) -> Result<()> {
        let (record, id) = (self.record(), self.node.id.clone());
        let built = self.continued_record()?;
        let state = self.current_state(&built)?;
        let (listed, epoch) = self.list_partitions(self.node.accumulates(), state.as_ref())?;
        let recorded = record.partitions();
        let mut work = partitions::work(&listed, recorded, &self.ask, self.ask.by_user || self.is_due)?;

        self.backfill.clone_from(&self.ask.partitions);
        let mut loader = Loader::new(false);
        loader.state = state.as_ref();
        let mut entries = Vec::new();
        if self.node.accumulates() {
            if matches!(self.node.loading.strategy, Strategy::Merge(_)) {
                work.replay_later_loads(&listed, recorded);
            }
            // A file that has not changed gives the same rows again. Any other source may have purged some.
            let reads_files = self.node.partitioning.as_ref().is_some_and(|partitioning| partitioning.glob.is_some());
            if self.node.order.relied_on_by.is_some() && reads_files && !built.is_patched && can_batch(self.node) {
                work.reload_shuffled(&listed, recorded);
            }
            self.defer_open_partitions(&mut work.load)?;
            for key in work.gone.iter().chain(&work.returned) {
                let partition = Partition { is_missing: !recorded[key].is_missing, ..recorded[key].clone() };
                entries.push(Entry::Partition(
                    id.clone(),
                    built.generation,
                    key.clone(),
                    partition.is_loaded.then(|| Box::new(partition)),
                ));
            }
            self.note_missing(
                work.gone
                    .iter()
                    .filter(|key| recorded[*key].is_loaded)
                    .map(|key| partitions::label(key, &recorded[key].data)),
            );
        } else if !work.load.is_empty() || !work.gone.is_empty() {
            // Anywhere else, what one partition does to the table depends on those before it.
            let are_independent = self.node.loading.strategy == Strategy::OwnRows
                && self.node.definition.reshaped_by.as_deref() == Some(BY_PARTITIONS)
                && !built.has_mixed_partitions
                && listed.iter().any(|partition| recorded.get(&partition.key).is_some_and(|known| known.is_loaded));
            if !are_independent {
                return self.rebuild(Changed::Rows);
            }
            loader.removed.clone_from(&work.gone);
        }
        if !entries.is_empty() {
            self.pass.store.commit(&mut *self.session()?, entries)?;
        }
        let is_partial =
            !self.ask.partitions.is_empty() || self.ask.errored_partitions || self.status.waits_for.is_some();
        loader.appends_in_order = partitions::are_last(&work.load, &listed, recorded);
        let removed = loader.removed.len();
        // A new partition may take the place of one that went, so the one stays until the other is in.
        let (successors, others): (Vec<&Listed>, Vec<&Listed>) =
            work.load.iter().partition(|listed| removed > 0 && is_untried(recorded.get(&listed.key)));
        if successors.len() > if self.node.reads_itself { 1 } else { MOST_UNITED_SOURCES } {
            return self.rebuild(Changed::Rows);
        } else if !successors.is_empty() {
            match self.retrying(|job| job.load_batch(&successors, &mut loader)) {
                Err(error) if successors.len() > 1 && !error.is::<Stop>() => return self.rebuild(Changed::Rows),
                result => loader.loaded += result.map(|()| successors.len())?,
            }
        }
        self.load_all(&others, &mut loader)?;
        if loader.was_fitted && !self.node.accumulates() {
            return self.rebuild(Changed::Rows);
        }
        self.restore_order(&listed)?;
        let mut session = self.session()?;
        let mut built = self.continued_record()?;
        built.state = if loader.loaded > 0 { self.read_state(&mut *session, state.as_ref())? } else { state.clone() };
        let mut entries = self.settled();
        if is_partial {
            entries.retain(|entry| !matches!(entry, Entry::Settled(_)));
        } else {
            (built.inputs, built.epoch) = (self.inputs.clone(), epoch);
        }
        let old = record.built.as_ref();
        if loader.loaded > 0
            || !entries.is_empty()
            || old.is_none_or(|old| old.inputs != built.inputs || old.definition.details != built.definition.details)
        {
            entries.push(Entry::built(id, built));
            self.pass.store.commit(&mut *session, entries)?;
        }
        self.report.partitions = Some(PartitionCounts { loaded: loader.loaded, removed, ..PartitionCounts::default() });
        self.report.is_standing &= loader.failures.is_empty();
        if loader.loaded + removed > 0 {
            self.mark_built(Scope::Partitions);
        }
        Ok(())
    }

    /// Where a reader relies on it, puts the partitions back in the order of their list.
    pub fn restore_order(&mut self, listed: &[Listed]) -> Result<()> {
        let record = self.record();
        let is_wanted = self.node.order.relied_on_by.is_some() && self.node.loading.strategy == Strategy::OwnRows;
        let Some(built) = record.built.clone().filter(|built| is_wanted && !built.is_in_order) else { return Ok(()) };
        let keys = partitions::keys_in_order(listed, record.partitions());
        self.retrying(|job| {
            let write = Write::new(job.node.table(), Change::Sort(&keys));
            let built = Built { is_in_order: true, ..built.clone() };
            let publication = Publication { write, changed: Changed::NOTHING, size: 0, built, entries: Vec::new() };
            job.publish(&mut *job.session()?, publication, |_, _, _, _| Ok(Vec::new()))
        })?;
        self.mark_built(Scope::Partitions);
        Ok(())
    }

    fn note_missing(&mut self, labels: impl Iterator<Item = String>) {
        let labels = crate::wording::some_of(labels);
        if !labels.is_empty() {
            self.report.notes.push(crate::secrets::redact_credentials(&format!(
                "no longer listed, with rows kept until `downriver prune --missing`: {labels}"
            )));
        }
    }
}

pub fn is_untried(known: Option<&Partition>) -> bool {
    known.is_none_or(|known| known.executed_on.is_none())
}
