//! Gathers the facts for `plan`, and writes nothing.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use chrono::Utc;
use serde::Serialize;

use super::observe::Observer;
use super::request::Asks;
use super::{Deployment, Request, Store, Workspace, admission, adoption};
use crate::cancel::Cancel;
use crate::diagnostic::Diagnostic;
use crate::graph::{Bindings, Kind, Node};
use crate::inputs::partitions::{glob_rows, key_of};
use crate::inputs::{Depth, Files, Look};
use crate::ledger::{Entry, Ledger};
use crate::plan::earlier::Replaced;
use crate::plan::preview::{Observation, Planned, Preview, Scope, Verdict};
use crate::plan::{history, partitions};
use crate::runtime::in_parallel;
use crate::sql::TableId;
use crate::warehouse::Access;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub nodes: Vec<Planned>,
    pub untouched: usize,
    /// Tables whose models are gone. They stay until `prune`.
    pub orphans: Vec<String>,
    pub errors: Vec<Diagnostic>,
}

impl Workspace {
    /// What applying `deployment` would do to the warehouse that `store` describes or, with `from`,
    /// to one that has that earlier deployment in full.
    pub fn plan(
        &self,
        store: &Store,
        from: Option<&Deployment>,
        deployment: &Deployment,
        request: &Request,
    ) -> Result<Plan> {
        if deployment.project.graph.is_unusable {
            return Ok(Plan { errors: deployment.project.graph.errors.clone(), ..Plan::default() });
        }
        store.unmask(&deployment.project.graph);

        let mut ledger = store.ledger().clone();
        let mut renamed = Vec::new();
        if from.is_none() {
            renamed = self.carried_over(store, deployment, &mut ledger);
        }
        let needs_adoption = from.is_none() && self.warehouse().cloud().is_some() && !deployment.options.is_dev();
        // An empty ledger names no dataset in which to look for tables.
        if needs_adoption && ledger.nodes().next().is_none() {
            self.warehouse().configure(&deployment.project.graph.setup);
            store.list_again(&mut *self.warehouse().session(&Cancel::default())?)?;
        }
        if let Some(from) = from {
            let mut preview = self.play(store, Ledger::default(), from, &Request::default(), &|_| false)?;
            // What the real warehouse knows of the same logic gives columns, cost and partitions.
            for (id, real) in ledger.nodes() {
                let Some((assumed, built)) = preview.ledger.built(id).zip(real.built.as_ref()) else { continue };
                if assumed.definition.logic == built.definition.logic {
                    let merged = crate::ledger::Built {
                        inputs: assumed.inputs.clone(),
                        ancestry: assumed.ancestry.clone(),
                        ..built.clone()
                    };
                    real.partitions().iter().for_each(|(key, known)| {
                        preview.ledger.apply(Entry::partition(id.clone(), built.generation, key, known.clone()))
                    });
                    preview.ledger.apply(Entry::built(id.clone(), merged));
                }
            }
            ledger
                .entries()
                .into_iter()
                .filter(|entry| matches!(entry, Entry::Source(..)))
                .for_each(|entry| preview.ledger.apply(entry));
            ledger = preview.ledger;
        }
        let built: BTreeSet<TableId> =
            ledger.nodes().filter(|(_, record)| record.built.is_some()).map(|(id, _)| id.clone()).collect();
        let mut graph = admission::checked(&deployment.project.graph, &ledger, &*self.warehouse())?;
        if from.is_none() {
            graph = self.resolved(&deployment.project, graph, store, &Cancel::default())?;
        }
        let graph = graph.into_owned();
        let orphans = built
            .iter()
            .filter(|id| !graph.defines(id) && !graph.declared.contains(*id))
            .map(ToString::to_string)
            .collect();
        let mut checked = deployment.clone();
        checked.project.graph = graph;
        let exists = |id: &TableId| {
            if from.is_some() { built.contains(id) } else { store.is_in_place(id) || renamed.contains(id) }
        };
        if from.is_none() {
            let (warehouse, cancel, graph) = (self.warehouse(), Cancel::default(), &checked.project.graph);
            let files = self.files(&checked, Look::new(Depth::All, false), &cancel);
            let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel: &cancel };
            let news = observer.check_sources(graph, &Asks::new(request, graph, &ledger)?, &ledger)?;
            news.into_iter().for_each(|entry| ledger.apply(entry));
        }
        let mut nodes = self.play(store, ledger, &checked, request, &exists)?.steps;
        for question in if needs_adoption { adoption::questions(&checked.project.graph, store) } else { Vec::new() } {
            if let Some(step) = nodes.iter_mut().find(|step| step.id == question.id) {
                (step.action, step.scope, step.reason, step.notes) =
                    (Verdict::Hold, None, question.reason, question.notes);
            }
        }
        if from.is_none()
            && !deployment.options.is_dev()
            && !request.refresh.as_ref().is_some_and(|refresh| refresh.full)
        {
            self.find_purged_rows(&checked, store, &mut nodes)?;
        }
        self.estimate(&checked, store, &mut nodes);
        let graph = checked.project.graph;
        Ok(Plan { untouched: graph.nodes.len() - nodes.len(), nodes, orphans, errors: graph.errors })
    }

    /// Applies to `ledger` what a reconcile does before it decides anything. Gives the renamed nodes.
    fn carried_over(&self, store: &Store, deployment: &Deployment, ledger: &mut Ledger) -> Vec<TableId> {
        let (warehouse, cancel, graph) = (self.warehouse(), Cancel::default(), &deployment.project.graph);
        let files = self.files(deployment, Look::new(Depth::Unseen, false), &cancel);
        let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel: &cancel };
        observer.upgrades(graph, ledger).into_iter().for_each(|entry| ledger.apply(entry));
        let mut renamed = Vec::new();
        for rename in observer.renames(graph, ledger) {
            rename.entries.into_iter().for_each(|entry| ledger.apply(entry));
            renamed.push(rename.node.id.clone());
        }
        renamed
    }

    /// Shows as held each rebuild that would lose rows which their sources no longer have.
    fn find_purged_rows(&self, deployment: &Deployment, store: &Store, steps: &mut [Planned]) -> Result<()> {
        let (warehouse, cancel) = (self.warehouse(), Cancel::default());
        let files = self.files(deployment, Look::new(Depth::Unseen, false), &cancel);
        let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel: &cancel };
        let replaced = Replaced::of(&deployment.project.graph, &store.ledger());
        for step in steps.iter_mut().filter(|step| step.action == Verdict::Build && step.is_full_rebuild) {
            let (record, node) = (store.node(&step.id), &deployment.project.graph.nodes[&step.id]);
            let Some(old) = record.built.as_ref().filter(|_| record.accumulates() && store.has_table(&step.id)) else {
                continue;
            };
            // A plan is billed for nothing.
            let purged = if warehouse.cloud().is_some() {
                None
            } else {
                observer.purged_rows(node, old, &replaced, Access::Read)?
            };
            match purged {
                Some(rows @ 1..) => {
                    step.action = Verdict::Hold;
                    step.scope = None;
                    step.reason = format!("{}, and {}", step.reason, history::lost_history(rows));
                    step.notes = history::ways_on(node, &record);
                }
                Some(0) if !step.may_be_held => {}
                _ => {
                    step.may_be_held |= warehouse.cloud().is_none();
                    step.notes.push("held if it would lose rows".to_owned());
                }
            }
        }
        Ok(())
    }

    /// Prices each build by a dry run. One whose query cannot run yet stays without a price.
    fn estimate(&self, deployment: &Deployment, store: &Store, steps: &mut [Planned]) {
        let warehouse = self.warehouse();
        let Some(cloud) = warehouse.cloud() else { return };
        let estimates = in_parallel(steps, |step| {
            let node = deployment.project.graph.nodes.get(&step.id).filter(|_| step.action == Verdict::Build)?;
            let state = store.node(&node.id).built.as_ref().and_then(|built| built.state.clone());
            let incremental = step.scope == Some(Scope::Incremental);
            let script = node
                .template
                .script(Bindings { incremental, state: state.as_ref().map(|state| &state.row), partition: None })
                .ok()?;
            match node.kind() {
                Kind::View => Some(0),
                Kind::Operation => script.before.iter().map(|sql| cloud.estimate(&Cancel::default(), sql).ok()?).sum(),
                _ => cloud.estimate(&Cancel::default(), &script.query).ok()?,
            }
        });
        for (step, bytes) in steps.iter_mut().zip(estimates) {
            step.estimated_bytes = bytes;
            step.estimated_cost = bytes.map(|bytes| deployment.project.settings.bigquery.cost_of(bytes));
        }
    }

    fn play(
        &self,
        store: &Store,
        ledger: Ledger,
        deployment: &Deployment,
        request: &Request,
        exists: &dyn Fn(&TableId) -> bool,
    ) -> Result<Preview> {
        let (graph, cancel) = (&deployment.project.graph, Cancel::default());
        let (warehouse, files) = (self.warehouse(), self.files(deployment, Look::new(Depth::Unseen, false), &cancel));
        let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel: &cancel };
        let asks = Asks::new(request, graph, &ledger)?;
        let mut preview = Preview::new(ledger, Utc::now(), deployment.options.is_dev());
        for node in graph.in_order() {
            let Some(ask) = asks.of(&node.id) else { continue };
            let mut inputs = observer.inputs(node)?;
            if deployment.commit.is_some() && node.kind() == Kind::View {
                // Each commit is unpacked in a folder of its own, which is no change to a view.
                inputs.versions = node
                    .files
                    .iter()
                    .filter_map(|pattern| Some((pattern.clone(), files.version(pattern, node).ok()?)))
                    .collect();
            }
            let partitions = stale_partitions(node, &files, &inputs, &preview.ledger);
            preview.add(graph, node, &Observation { exists: exists(&node.id), inputs, ask, partitions });
        }
        Ok(preview)
    }
}

/// For a plain glob: how many partitions need loading, and the loaded ones that are gone.
fn stale_partitions(
    node: &Node,
    files: &Files<'_>,
    inputs: &crate::ledger::Inputs,
    ledger: &Ledger,
) -> Option<(usize, Vec<String>)> {
    let partitioning = node.partitioning.as_ref().filter(|partitioning| !partitioning.reads_other_files)?;
    node.template.partitions_query(Default::default()).ok()?.is_none().then_some(())?;
    let (record, common) =
        (ledger.node(&node.id), partitions::common_version(node, inputs, partitions::epoch(node, ledger)));
    let recorded = Some(record.partitions()).filter(|recorded| !recorded.is_empty())?;
    let (mut keys, mut stale) = (HashSet::new(), 0);
    for (mut row, version) in glob_rows(partitioning.glob.as_ref()?, files, node).ok()? {
        row.shift_remove(partitioning.watermark.as_deref().unwrap_or_default());
        let key = key_of(&row);
        stale += usize::from(
            recorded.get(&key).is_none_or(|known| known.version != common.and(version) || known.error.is_some()),
        );
        keys.insert(key);
    }
    let gone = recorded.iter().filter(|(key, known)| known.is_loaded && !keys.contains(*key));
    Some((stale, gone.map(|(key, known)| partitions::label(key, &known.data)).collect()))
}
