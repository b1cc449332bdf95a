//! What only a user may ask for: bringing back a kept table, and dropping what is no longer wanted.

use std::borrow::Cow;
use std::time::Instant;

use anyhow::Result;
use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::pass::Pass;
use super::publish::Publication;
use super::request::Asks;
use super::store::aside_name;
use super::{Control, Deployment, Request, Trigger, Workspace, admission};
use crate::graph::{Node, PARTITION_COLUMN, Strategy};
use crate::ledger::{Built, Entry, NodeRecord, Values};
use crate::plan::{Ask, ancestry};
use crate::refuse;
use crate::sql::TableId;
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Write};
use crate::wording::count;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Restore { model: String },
    Prune(Prune),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prune {
    /// With none, every model.
    pub models: Vec<String>,
    /// Deletes the rows of missing partitions, in place of orphans and kept tables.
    pub missing: bool,
    pub dry_run: bool,
}

impl Workspace {
    /// Returns a line for each thing done. A reconcile should follow, so that readers catch up.
    pub fn operate(
        &self,
        deployment: &Deployment,
        operation: &Operation,
        force: bool,
        control: &Control,
    ) -> Result<Vec<String>> {
        let graph = &deployment.project.graph;
        // While a file does not compile, a model that is merely broken could be taken for an orphan.
        if let Some(error) = graph.errors.first() {
            return Err(error.clone().into());
        }
        self.holding(|| {
            let (warehouse, look) = (self.warehouse(), Trigger::Run.look(false));
            let store = self.prepare(deployment, look, &control.shutdown)?;
            warehouse.cloud().inspect(|cloud| cloud.allow(None));
            admission::claim(deployment, &store.ledger(), force)?;
            let graph = &*self.resolved(&deployment.project, Cow::Borrowed(graph), &store, &control.shutdown)?;
            let request = Request::default();
            let asks = Asks::new(&request, graph, &store.ledger())?;
            let pass = Pass {
                project: &deployment.project,
                graph,
                asks: &asks,
                replaced: Default::default(),
                store: &store,
                warehouse: &*warehouse,
                files: &self.files(deployment, look, &control.shutdown),
                control,
                now: Utc::now(),
                started: Instant::now(),
                is_dev: deployment.options.is_dev(),
            };
            // The table of a renamed model is no orphan.
            if !matches!(operation, Operation::Prune(Prune { dry_run: true, .. })) {
                pass.observer().carry_over(graph)?;
            }
            match operation {
                Operation::Restore { model } => restore(&pass, graph.find(model)?),
                Operation::Prune(prune) => self::prune(&pass, prune, force || pass.is_dev),
            }
        })
    }
}

/// A job that writes a node's table and leaves its definition and schedule as they are.
fn side_job<'a>(pass: &'a Pass<'a>, node: &'a Node, reason: &str) -> Job<'a> {
    let mut job = Job::new(pass, node, Ask { is_held: true, ..Ask::default() });
    job.status = job.record().status.clone();
    reason.clone_into(&mut job.report.reason);
    job
}

fn restore(pass: &Pass<'_>, node: &Node) -> Result<Vec<String>> {
    let record = pass.store.node(&node.id);
    let latest = record.kept.iter().filter(|(_, kept)| kept.built.is_some()).max_by_key(|(_, kept)| kept.at);
    let Some((generation, kept)) = latest else {
        match record.kept.values().next() {
            Some(kept) => {
                refuse!("downriver did not build {}, so it cannot load into it; rename it by hand", kept.table.name)
            }
            None => {
                refuse!("`{}` has no kept table; one is kept each time an incremental model is rebuilt", node.name())
            }
        }
    };
    let mut job = side_job(pass, node, "restore");
    job.status.pinned_against = Some(ancestry::whole_logic(node, &pass.store.ledger()));
    (job.status.hold, job.status.failure) = (None, None);
    job.retrying(|job| job.bring_back(*generation))?;
    let rows = count(kept.built.as_ref().map_or(0, |built| built.rows), "row");
    Ok(vec![format!("restored {} as it was on {}, with {rows}", node.name(), kept.at.format("%F at %T UTC"))])
}

/// `may_destroy` is the consent to drop rows that cannot be computed again.
fn prune(pass: &Pass<'_>, prune: &Prune, may_destroy: bool) -> Result<Vec<String>> {
    let known: Vec<TableId> = pass.store.ledger().nodes().map(|(id, _)| id.clone()).collect();
    let named = prune.models.iter().map(|name| {
        let is_meant = |id: &&TableId| {
            id.as_str().eq_ignore_ascii_case(name) || !pass.graph.defines(id) && id.short().eq_ignore_ascii_case(name)
        };
        known
            .iter()
            .find(is_meant)
            .map_or_else(|| pass.graph.find(name).map(|node| node.id.clone()), |id| Ok(id.clone()))
    });
    let ids = if prune.models.is_empty() { known.clone() } else { named.collect::<Result<_>>()? };
    let mut done = Vec::new();
    for id in ids {
        let record = pass.store.node(&id);
        match pass.graph.nodes.get(&id) {
            Some(node) if prune.missing => done.extend(prune_missing(pass, node, &record, prune.dry_run)?),
            None if prune.missing => {}
            _ => done.extend(prune_tables(pass, &id, &record, prune, may_destroy)?),
        }
    }
    Ok(done)
}

fn prune_tables(
    pass: &Pass<'_>,
    id: &TableId,
    record: &NodeRecord,
    prune: &Prune,
    may_destroy: bool,
) -> Result<Vec<String>> {
    let history = |built: &Built| format!("its {} may be the only copy", count(built.rows, "row"));
    let left =
        |what: String, built: &Built| format!("left {what}: {}; to destroy it for good, add --force", history(built));
    let verb = if prune.dry_run { "would drop" } else { "dropped" };
    let (mut done, mut doomed, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    for (generation, kept) in &record.kept {
        if kept.built.is_none() {
            done.push(format!("left {}, which downriver did not build; drop it by hand", kept.table.name));
            entries.extend(
                pass.store.object(&kept.table.id()).is_none().then(|| Entry::Kept(id.clone(), *generation, None)),
            );
            continue;
        }
        let what = format!("{}, an earlier table of {id}", kept.table.name);
        match kept.built.as_ref().filter(|_| kept.is_precious && !kept.is_superseded) {
            Some(built) if !may_destroy => {
                done.push(left(what, built));
                continue;
            }
            Some(built) => done.push(format!("{verb} {what}; {}", history(built))),
            None => done.push(format!("{verb} {what}")),
        }
        doomed.push((kept.table.clone(), Object::Table));
        entries.extend([Entry::Kept(id.clone(), *generation, None), Entry::ForgetPartitions(id.clone(), *generation)]);
    }
    let is_orphan = !pass.graph.defines(id) && !pass.graph.declared.contains(id);
    let only_copy =
        record.built.as_ref().filter(|built| record.accumulates() && built.rows > 0 && pass.store.has_table(id));
    let mut others = pass.graph.nodes.values().take_while(|_| is_orphan);
    match others.find(|node| node.definition.reads().any(|read| read == id)) {
        _ if !is_orphan => {}
        Some(reader) => done.push(format!("left the orphan {id}, which {} still reads", reader.name())),
        None if let Some(built) = only_copy
            && !may_destroy =>
        {
            done.push(left(format!("the orphan {id}"), built))
        }
        None => {
            if let Some(built) = record.built.as_ref().filter(|_| pass.store.has_table(id)) {
                let warning = only_copy.map(|built| format!("; {}", history(built))).unwrap_or_default();
                done.push(format!("{verb} the orphan {}{warning}", built.definition.name));
                doomed.extend(pass.store.object(id));
            }
            doomed.extend(record.aside.iter().map(|aside| (aside_name(aside), Object::Table)));
            entries.extend(
                record
                    .built
                    .iter()
                    .chain(&record.aside)
                    .map(|built| Entry::ForgetPartitions(id.clone(), built.generation)),
            );
            let id = || id.clone();
            entries.extend([
                Entry::Built(id(), None),
                Entry::Aside(id(), None),
                Entry::Settled(id()),
                Entry::Status(id(), Box::default()),
            ]);
        }
    }
    if !prune.dry_run && !entries.is_empty() {
        let mut session = pass.warehouse.session(&pass.control.shutdown)?;
        doomed.iter().try_for_each(|(table, object)| session.remove(table, *object))?;
        pass.store.commit(&mut *session, entries)?;
    }
    Ok(done)
}

fn prune_missing(pass: &Pass<'_>, node: &Node, record: &NodeRecord, dry_run: bool) -> Result<Option<String>> {
    let missing: Vec<_> = record.partitions().iter().filter(|(_, partition)| partition.is_missing).collect();
    let Some(built) = record.built.clone().filter(|_| !missing.is_empty()) else { return Ok(None) };
    let what = format!("{} of {}", count(missing.len(), "missing partition"), node.name());
    let written: Option<Vec<&Values>> = missing.iter().map(|(_, partition)| partition.wrote.as_ref()).collect();
    let (expression, values) = match (&node.loading.strategy, written) {
        _ if built.columns.iter().any(|column| column.is_named(PARTITION_COLUMN)) => (
            PARTITION_COLUMN,
            Values {
                data_type: "VARCHAR".to_owned(),
                values: missing.iter().map(|(key, _)| Some((*key).clone())).collect(),
            },
        ),
        (Strategy::Overwrite(expression), Some(written)) => {
            let data_type = written.iter().map(|values| values.data_type.clone()).max().unwrap_or_default();
            (
                expression.as_str(),
                Values { data_type, values: written.iter().flat_map(|values| values.values.iter().cloned()).collect() },
            )
        }
        _ => {
            return Ok(Some(format!(
                "left {what}: its strategy does not record which rows they gave; use refresh --full-refresh"
            )));
        }
    };
    if dry_run {
        return Ok(Some(format!("would delete {what}")));
    }
    let entries: Vec<Entry> = missing
        .iter()
        .map(|(key, _)| Entry::Partition(node.id.clone(), built.generation, (*key).clone(), None))
        .collect();
    let written = side_job(pass, node, "prune --missing").retrying(|job| {
        let mut session = job.session()?;
        let replaces = Replaces::Where(session.among(expression, &values));
        let load = Load::new(Vec::new(), replaces, &built.columns, Fit::Exact);
        let write = Write::new(node.table(), Change::Load(load));
        let publication = Publication {
            write,
            changed: Changed::Rows,
            size: 0,
            built: Built { undoable: Vec::new(), ..built.clone() },
            entries: entries.clone(),
        };
        job.publish(&mut *session, publication, |_, _, _, _| Ok(Vec::new()))
    })?;
    Ok(Some(format!("deleted {what}, with {}", count(written.rows_removed, "row"))))
}
