//! Gathers the facts for `plan`, and writes nothing.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use chrono::Utc;
use serde::Serialize;

use super::observe::Observer;
use super::request::Asks;
use super::{Deployment, Request, Store, Workspace, admission};
use crate::cancel::Cancel;
use crate::diagnostic::Diagnostic;
use crate::graph::Node;
use crate::inputs::Files;
use crate::inputs::partitions::{glob_rows, key_of};
use crate::ledger::{Entry, Ledger};
use crate::plan::partitions;
use crate::plan::preview::{Observation, Planned, Preview};
use crate::sql::TableId;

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
        if let Some(from) = from {
            let mut preview = self.play(store, Ledger::default(), from, &Request::default(), &|_| false)?;
            // What the real warehouse knows of the same logic gives columns, cost and partitions.
            for (id, real) in ledger.nodes() {
                let Some((assumed, built)) = preview.ledger.built(id).zip(real.built.as_ref()) else { continue };
                if assumed.definition.logic == built.definition.logic {
                    let merged = crate::ledger::Built {
                        inputs: assumed.inputs.clone(),
                        ancestry: assumed.ancestry,
                        ..built.clone()
                    };
                    real.partitions().iter().for_each(|(key, known)| {
                        preview.ledger.apply(Entry::partition(id.clone(), built.generation, key, known.clone()))
                    });
                    preview.ledger.apply(Entry::built(id.clone(), merged));
                }
            }
            ledger = preview.ledger;
        }
        let built: BTreeSet<TableId> =
            ledger.nodes().filter(|(_, record)| record.built.is_some()).map(|(id, _)| id.clone()).collect();
        let graph = admission::checked(&deployment.project.graph, &ledger, &*self.warehouse)?.into_owned();
        let orphans = built
            .iter()
            .filter(|id| !graph.defines(id) && !graph.declared.contains(*id))
            .map(ToString::to_string)
            .collect();
        let mut checked = deployment.clone();
        checked.project.graph = graph;
        let exists = |id: &TableId| if from.is_some() { built.contains(id) } else { store.is_in_place(id) };
        let nodes = self.play(store, ledger, &checked, request, &exists)?.steps;
        let graph = checked.project.graph;
        Ok(Plan { untouched: graph.nodes.len() - nodes.len(), nodes, orphans, errors: graph.errors })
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
        let files = Files::new(&deployment.root, &self.digests, &cancel);
        let observer = Observer { files: &files, store, warehouse: &*self.warehouse, cancel: &cancel };
        let asks = Asks::new(request, graph, &ledger)?;
        let mut preview = Preview::new(ledger, Utc::now(), deployment.options.is_dev());
        for node in graph.in_order() {
            let Some(ask) = asks.of(&node.id) else { continue };
            let mut inputs = observer.inputs(node)?;
            if deployment.commit.is_some() && node.kind() == crate::graph::Kind::View {
                // Each commit is unpacked in a folder of its own, which is no change to a view.
                inputs.versions = node
                    .files
                    .iter()
                    .filter_map(|pattern| Some((pattern.clone(), files.version(pattern).ok()?)))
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
    for (mut row, version) in glob_rows(partitioning.glob.as_ref()?, files).ok()? {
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
