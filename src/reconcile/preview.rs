//! Gathers the facts for `plan`, and writes nothing.

use std::borrow::Cow;
use std::collections::BTreeSet;

use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::asks::Asks;
use super::deployment::Deployment;
use super::observe::{self, Observer, purged, sources};
use super::request::Request;
use super::store::Store;
use super::workspace::Workspace;
use super::{admission, adoption, carry_over, prepare};
use crate::cancel::Cancel;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Bindings, Graph, Kind, Node, Profile};
use crate::inputs::{Freshness, Recheck};
use crate::ledger::{Built, Entry, Inputs, Ledger, Partition};
use crate::plan::partitions::{self, Listed};
use crate::plan::preview::{Decided, Planned, Preview, Purged, Verdict};
use crate::plan::replaced::Replaced;
use crate::plan::{self, Facts, Scope, Step, Work, history, renames};
use crate::runtime::in_parallel;
use crate::snapshot::Commit;
use crate::sql::TableId;
use crate::warehouse::{Access, Meter};
use crate::wording::some_of;

/// How much of a digest a plan's id shows.
const ID_LENGTH: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The same for two plans that show the same. A run that is given it refuses to do anything else.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    pub nodes: Vec<Planned>,
    pub untouched: usize,
    /// Tables whose models are gone. They stay until `prune`.
    pub orphans: Vec<String>,
    pub errors: Vec<Diagnostic>,
}

/// What is planned, and against what.
pub struct Question<'a> {
    pub deployment: &'a Deployment,
    pub request: &'a Request,
    /// Compares with a warehouse that has this earlier deployment in full, and not with the real one.
    pub from: Option<&'a Deployment>,
    pub tables: Tables,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tables {
    Readable,
    /// Another process is writing to the warehouse's file, so no rows are counted.
    Locked,
}

pub fn plan(workspace: &Workspace, store: &Store, question: &Question<'_>, cancel: &Cancel) -> Result<Plan> {
    let Question { deployment, request, from, tables } = *question;
    let project = &deployment.project;
    let profile = deployment.options.profile();
    if project.graph.is_unusable {
        return Ok(Plan { errors: project.graph.errors.clone(), commit: deployment.commit.clone(), ..Plan::default() });
    }
    store.unmask(&project.graph);
    let recheck = if from.is_some() { Recheck::Unseen } else { Recheck::All };
    let warehouse = workspace.warehouse();
    let files = workspace.files(deployment, Freshness::for_user(recheck));
    let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel, meter: &Meter::default() };
    let (graph, orphans, mut nodes) = match from {
        Some(from) => {
            let earlier_files = workspace.files(from, Freshness::for_user(recheck));
            let ledger = as_if_built(Observer { files: &earlier_files, ..observer }, from)?;
            let graph = admission::checked(&project.graph, &ledger, &*warehouse)?;
            let built: BTreeSet<TableId> = ledger.built_nodes().map(|(id, _)| id.clone()).collect();
            let player =
                Player { observer, graph: &graph, profile, has_table: &|id| built.contains(id), replaced: None };
            let orphans = orphans(&graph, &ledger);
            let nodes = player.play(ledger, request)?.steps;
            (graph, orphans, nodes)
        }
        None => against_warehouse(observer, deployment, request, tables)?,
    };
    let shown = nodes
        .iter()
        .map(|step| (&step.id, step.action, step.scope, &step.notes, graph.nodes[&step.id].definition.details));
    let id = Digest::of_json(&(deployment.revision(), request.words(), Vec::from_iter(shown), &graph.errors));
    for step in &mut nodes {
        if !step.would_reach.is_empty() {
            step.notes.push(format!("to end the hold of {} would reach {}", step.name, some_of(&step.would_reach)));
        }
        step.notes.extend(step.remedies.iter().map(|remedy| remedy.text(&step.name, &workspace.flags)));
    }
    price(observer, &graph, &mut nodes);
    Ok(Plan {
        id: id.to_string()[..ID_LENGTH].to_owned(),
        commit: deployment.commit.clone(),
        untouched: graph.nodes.len() - nodes.len(),
        nodes,
        orphans,
        errors: graph.errors.clone(),
    })
}

fn orphans(graph: &Graph, ledger: &Ledger) -> Vec<String> {
    let built = ledger.built_nodes().map(|(id, _)| id);
    built.filter(|id| !graph.defines(id) && !graph.declared.contains(*id)).map(ToString::to_string).collect()
}

/// Takes the same steps as a run, on a copy of the ledger. Gives the graph, the orphans and the steps.
fn against_warehouse<'d>(
    observer: Observer<'_>,
    deployment: &'d Deployment,
    request: &Request,
    tables: Tables,
) -> Result<(Cow<'d, Graph>, Vec<String>, Vec<Planned>)> {
    let store = observer.store;
    let warehouse = observer.warehouse;
    let project = &deployment.project;
    let mut ledger = store.ledger().clone();
    let profile = deployment.options.profile();
    // An empty ledger names no dataset in which to look for tables.
    if warehouse.capabilities().is_shared && ledger.nodes().next().is_none() {
        warehouse.configure(&project.graph.setup);
        store.list_again(&mut *observer.session()?)?;
    }
    let graph = admission::checked(&project.graph, &ledger, warehouse)?;
    let graph = prepare::resolved(project, graph, store, warehouse, observer.cancel)?;
    ledger.extend(carry_over::upgrades(observer, &graph, &ledger));
    let mut renamed = BTreeSet::new();
    for rename in renames::find(&graph, &ledger, &|id| store.has_table(id)) {
        ledger.extend(rename.entries);
        renamed.insert(rename.node.id.clone());
    }
    ledger.extend(sources::changes(observer, &graph, &Asks::new(request, &graph, &ledger)?, &ledger, &[])?);
    let orphans = orphans(&graph, &ledger);
    let replaced = Replaced::of(&graph, &ledger);
    let has_table = |id: &TableId| store.has_table(id) || renamed.contains(id);
    let replaced = (tables == Tables::Readable).then_some(&replaced);
    let player = Player { observer, graph: &graph, profile, has_table: &has_table, replaced };
    let mut nodes = player.play(ledger, request)?.steps;
    for question in adoption::questions(&graph, store, warehouse.capabilities(), profile) {
        if let Some(step) = nodes.iter_mut().find(|step| step.id == question.id && !request.adopt) {
            *step = Planned {
                action: Verdict::Hold,
                scope: None,
                reason: question.reason,
                notes: question.notes,
                ..step.clone()
            };
        }
    }
    Ok((graph, orphans, nodes))
}

/// The ledger of a warehouse that has `deployment` in full.
fn as_if_built(observer: Observer<'_>, deployment: &Deployment) -> Result<Ledger> {
    let graph = &deployment.project.graph;
    let real = observer.store.ledger().clone();
    let player =
        Player { observer, graph, profile: deployment.options.profile(), has_table: &|_| false, replaced: None };
    let mut ledger = player.play(Ledger::default(), &Request::default())?.ledger;
    for node in graph.nodes.values() {
        let Some(mut built) = ledger.built(&node.id).cloned() else { continue };
        let record = real.node(&node.id);
        let listed = player.listed(node, &built.inputs, &ledger).into_iter().flatten();
        let loaded = Partition { is_loaded: true, executed_on: Some(built.at), ..Partition::default() };
        let mut partitions: Vec<(String, Partition)> = listed
            .map(|listed| {
                (listed.key, Partition { data: listed.data.into(), version: listed.version, ..loaded.clone() })
            })
            .collect();
        // What the real warehouse knows of the same logic gives columns, cost, and partitions that are gone.
        if let Some(known) = record.built.as_ref().filter(|known| known.definition.logic == built.definition.logic) {
            let Built { inputs, ancestry, version, as_of, order_version, epoch, .. } = built;
            built = Built { inputs, ancestry, version, as_of, order_version, epoch, ..known.clone() };
            partitions.splice(0..0, record.partitions().clone());
        }
        ledger.extend(
            partitions.into_iter().map(|(key, known)| Entry::partition(&node.id, built.generation, &key, known)),
        );
        ledger.apply(Entry::built(&node.id, built));
    }
    ledger.extend(real.source_entries());
    Ok(ledger)
}

/// Asks the planner about each node in turn, as a run does.
struct Player<'a> {
    observer: Observer<'a>,
    graph: &'a Graph,
    profile: Profile,
    has_table: &'a dyn Fn(&TableId) -> bool,
    /// Set if the tables are really there, so that their rows can be counted.
    replaced: Option<&'a Replaced>,
}

impl<'a> Player<'a> {
    fn play(&self, ledger: Ledger, request: &Request) -> Result<Preview<'a>> {
        let asks = Asks::new(request, self.graph, &ledger)?;
        let now = Utc::now();
        let mut preview = Preview::new(self.graph, ledger, now);
        for node in self.graph.in_order().filter(|node| asks.includes(&node.id)) {
            if preview.add_if_blocked(node) {
                continue;
            }
            let ask = asks.of(&node.id);
            let record = preview.ledger.node(&node.id);
            let mut inputs = observe::inputs(self.observer, node)?;
            let is_certain = ask.is_forced()
                || preview.has_real_debts(node)
                || preview.ledger.is_edited(node)
                || record
                    .built
                    .as_ref()
                    .is_none_or(|built| built.inputs != inputs || !built.is_absent && !(self.has_table)(&node.id));
            preview.anticipate(node, &mut inputs);
            let earlier = observe::earlier(self.observer, node, &record);
            let facts = Facts {
                graph: self.graph,
                ledger: &preview.ledger,
                has_table: self.has_table,
                inputs: &inputs,
                earlier: earlier.as_ref(),
                ask: &ask,
                now,
                profile: self.profile,
            };
            let step = plan::decide(node, facts);
            let listed = if step.has_work() && record.built.is_some() {
                self.listed(node, &inputs, &preview.ledger)
            } else {
                None
            };
            let purged = self.purged(node, &step)?;
            preview.add(&Decided { node, inputs: &inputs, step, is_certain, listed, purged })?;
        }
        Ok(preview)
    }

    /// `None` where the list takes a query, which may read a table that is yet to be built.
    fn listed(&self, node: &Node, inputs: &Inputs, ledger: &Ledger) -> Option<Vec<Listed>> {
        if !observe::partitions::is_plain_glob(node) {
            return None;
        }
        let common = partitions::common_version(node, inputs, partitions::epoch(node, ledger));
        observe::partitions::list(self.observer, node, Bindings::default(), common, None).ok()
    }

    fn purged(&self, node: &Node, step: &Step) -> Result<Purged> {
        let costs = self.observer.warehouse.capabilities().costs;
        let counts = |work: &Work| history::counts_purged_rows(work.guard(), self.profile, costs);
        let is_guarded = matches!(step, Step::Build { work, .. } if work.iter().any(counts));
        let record = self.observer.store.node(&node.id);
        // A plan is billed for nothing.
        let is_free = !costs.are_billed();
        let (Some(replaced), Some(old), true) = (self.replaced, &record.built, is_guarded && is_free) else {
            return Ok(Purged::NotCounted);
        };
        Ok(purged::count(self.observer, node, old, replaced, Access::Read)?.map_or(Purged::Unknown, Purged::Rows))
    }
}

/// Prices each build, and each held one, by a dry run. One whose query cannot run yet stays without a price.
fn price(observer: Observer<'_>, graph: &Graph, steps: &mut [Planned]) {
    if !observer.warehouse.capabilities().costs.are_billed() {
        return;
    }
    let estimate = |sql: &String| observer.warehouse.estimate(observer.cancel, sql).ok()?;
    let estimates = in_parallel(steps, |step| {
        let node = &graph.nodes[&step.id];
        let record = observer.store.node(&step.id);
        let incremental = match step.action {
            Verdict::Build => step.scope == Some(Scope::Incremental),
            Verdict::Hold => false,
            Verdict::Skip | Verdict::Fail => return None,
        };
        let state = record.built.as_ref().and_then(|built| built.state.as_ref()).map(|state| &state.row);
        let script = node.template.script(Bindings { incremental, state, partition: None }).ok()?;
        match node.kind() {
            Kind::View => Some(0),
            Kind::Operation => script.before.iter().map(estimate).sum(),
            _ => estimate(&script.query),
        }
    });
    for (step, bytes) in steps.iter_mut().zip(estimates) {
        step.estimated_bytes = bytes;
        step.estimated_cost = bytes.map(|bytes| observer.files.settings().bigquery.cost_of(bytes));
    }
}
