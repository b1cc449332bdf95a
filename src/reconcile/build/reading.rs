//! Takes the files that a load is about to read into its table's reading.

use std::collections::HashSet;

use super::context::{Build, Logic};
use crate::error::Result;
use crate::graph::PARTITION_COLUMN;
use crate::inputs::reading::{Finding, Outliers, Reading};
use crate::ledger::Built;
use crate::plan::partitions::{self, Changes, Drift, Listed};
use crate::reconcile::observe::reading::{Partitions, Settled};
use crate::sql::references::is_remote;

/// `None` if the rows that are loaded would be read otherwise now, so that all must be loaded again.
pub fn for_load<'l>(
    build: &Build<'_>,
    built: &Built,
    listed: &'l [Listed],
    changes: &mut Changes<'l>,
) -> Result<Option<Settled>> {
    let node = build.node;
    let record = build.record();
    let recorded = record.partitions();
    let stored = Reading::of(built);
    let earlier = stored.clone().unwrap_or_default();
    let pending: HashSet<&String> = changes.load.iter().chain(&changes.successors).map(|listed| &listed.key).collect();
    let has_left = !changes.removed.is_empty() || !changes.missing.is_empty();
    if pending.is_empty() && !has_left {
        return Ok(Some(Settled { reading: earlier, notes: Vec::new() }));
    }
    let has_errored = |listed: &&Listed| recorded.get(&listed.key).is_some_and(|known| known.error.is_some());
    let errored = Vec::from_iter(listed.iter().filter(has_errored).filter(|listed| !pending.contains(&listed.key)));
    let files = Partitions { observer: build.observer, node };
    let mut findings =
        files.findings(listed.iter().filter(|listed| pending.contains(&listed.key) || has_errored(listed)))?;
    let can_reload = build.logic == Logic::New && partitions::can_reload(node, built, recorded, listed);
    let has_replaced = has_left || pending.iter().any(|key| !partitions::is_untried(recorded.get(*key)));
    let mut start = earlier.clone();
    if stored.is_none() {
        // It is not worth fetching a whole history again.
        let is_remote_history = node.accumulates() && node.watched_files().any(|file| is_remote(file));
        if !findings.is_empty() && !is_remote_history {
            findings = files.findings(listed)?;
        }
    } else if can_reload && has_replaced && !findings.iter().any(Finding::is_unknown) {
        // The files that are gone may have been the only ones with a column, or with a wider type.
        findings.splice(0..0, files.findings_to_match(listed, &earlier)?);
        start = Reading::default();
    }
    let mut settled = match can_reload {
        true => files.settle(&start, &findings, listed),
        false => Settled { reading: start.with(&findings, Outliers::LeftOut), notes: Vec::new() },
    };
    if !can_reload {
        settled.notes.extend(settled.reading.note_of_gap(&findings));
    }
    let drift = settled.reading.drift_from(&earlier);
    let keeps_places = || {
        let own = built.columns.iter().filter(|column| !column.is_named(PARTITION_COLUMN));
        let new = files.columns(listed, &settled.reading).unwrap_or_default();
        own.zip(new).all(|(own, new)| own.name == new.name)
    };
    if can_reload && partitions::reloads_after(node, drift, &settled.reading.retyped_since(&earlier), keeps_places) {
        return Ok(None);
    }
    if drift != Drift::None {
        changes.load.splice(0..0, errored);
    }
    Ok(Some(settled))
}
