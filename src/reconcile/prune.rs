//! Drops kept tables and orphans.

use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::error::Result;
use crate::ledger::{Built, Entry, NodeRecord, Worth};
use crate::sql::{TableId, TableName};
use crate::warehouse::Object;
use crate::wording::count;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prune {
    /// With none, every model.
    pub models: Vec<String>,
    /// Deletes the rows of missing partitions, in place of orphans and kept tables.
    pub missing: bool,
    pub dry_run: bool,
}

/// The nodes and orphans that it is about.
pub fn chosen(run: &Run<'_>, prune: &Prune) -> Result<Vec<TableId>> {
    let known: Vec<TableId> = run.observer.store.ledger().nodes().map(|(id, _)| id.clone()).collect();
    if prune.models.is_empty() {
        return Ok(known);
    }
    let named = |name: &String| {
        let is_meant = |id: &&TableId| {
            id.as_str().eq_ignore_ascii_case(name) || !run.graph.defines(id) && id.short().eq_ignore_ascii_case(name)
        };
        known.iter().find(is_meant).map_or_else(|| Ok(run.graph.find(name)?.id.clone()), |id| Ok(id.clone()))
    };
    prune.models.iter().map(named).collect()
}

/// Gives a line for each table. `may_destroy` is the consent to drop rows that cannot be computed again.
pub fn tables(run: &Run<'_>, id: &TableId, prune: &Prune, may_destroy: bool) -> Result<Vec<String>> {
    let store = run.observer.store;
    let record = run.observer.store.node(id);
    let verb = if prune.dry_run { "would drop" } else { "dropped" };
    let mut pruning =
        Pruning { run, id, verb, may_destroy, lines: Vec::new(), doomed: Vec::new(), entries: Vec::new() };
    pruning.add_kept(&record);
    if !run.graph.defines(id) && !run.graph.declared.contains(id) {
        pruning.add_orphan(&record);
    }
    if !prune.dry_run && !pruning.entries.is_empty() {
        let mut session = run.observer.session()?;
        pruning.doomed.iter().try_for_each(|(table, object)| session.remove(table, *object))?;
        store.commit(&mut *session, pruning.entries)?;
    }
    Ok(pruning.lines)
}

/// What is to go of one node.
struct Pruning<'a> {
    run: &'a Run<'a>,
    id: &'a TableId,
    verb: &'static str,
    may_destroy: bool,
    lines: Vec<String>,
    doomed: Vec<(TableName, Object)>,
    entries: Vec<Entry>,
}

impl Pruning<'_> {
    /// Says what becomes of a table. Returns whether it goes.
    fn announce(&mut self, what: &str, only_copy: Option<&Built>) -> bool {
        let warning = only_copy.map(|built| format!("its {} may be the only copy", count(built.rows, "row")));
        self.lines.push(match &warning {
            Some(warning) if !self.may_destroy => {
                format!("left {what}: {warning}; to destroy it for good, add --force")
            }
            Some(warning) => format!("{} {what}; {warning}", self.verb),
            None => format!("{} {what}", self.verb),
        });
        warning.is_none() || self.may_destroy
    }

    fn add_kept(&mut self, record: &NodeRecord) {
        for (generation, kept) in &record.kept {
            let Some(built) = &kept.built else {
                self.lines.push(format!("left {}, which downriver did not build; drop it by hand", kept.table.name));
                if self.run.observer.store.object(&kept.table.id()).is_none() {
                    self.entries.push(Entry::Kept(self.id.clone(), *generation, None));
                }
                continue;
            };
            let what = format!("{}, an earlier table of {}", kept.table.name, self.id);
            if self.announce(&what, (kept.worth == Worth::Precious).then_some(built)) {
                self.doomed.push((kept.table.clone(), Object::Table));
                self.entries.extend(Entry::forget_kept(self.id, *generation));
            }
        }
    }

    fn add_orphan(&mut self, record: &NodeRecord) {
        let id = self.id;
        let store = self.run.observer.store;
        if let Some(reader) = self.run.graph.nodes.values().find(|node| node.definition.reads().any(|read| read == id))
        {
            self.lines.push(format!("left the orphan {id}, which {} still reads", reader.name()));
            return;
        }
        if let (Some(built), true) = (&record.built, store.has_table(id)) {
            let only_copy = (record.accumulates() && built.rows > 0).then_some(built);
            if !self.announce(&format!("the orphan {}", built.definition.name), only_copy) {
                return;
            }
            self.doomed.extend(store.object(id));
        }
        self.doomed.extend(record.staging.iter().map(|staging| (staging.staging_name(), Object::Table)));
        let generations = record.built.iter().chain(&record.staging).map(|built| built.generation);
        self.entries.extend(generations.map(|generation| Entry::ForgetPartitions(id.clone(), generation)));
        self.entries.extend([
            Entry::Built(id.clone(), None),
            Entry::Staging(id.clone(), None),
            Entry::ForgetDebts(id.clone()),
            Entry::Status(id.clone(), Box::default()),
        ]);
    }
}
