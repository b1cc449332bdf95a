//! What a reconcile is asked to do, and the checks that the request can be honoured.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Trigger;
use crate::graph::{Graph, Kind, Node, Selection};
use crate::ledger::Ledger;
use crate::plan::Ask;
use crate::plan::backfill::Wanted;
use crate::plan::operations::restarted_chains;
use crate::refuse;
use crate::sql::TableId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub trigger: Trigger,
    pub refresh: Option<Refresh>,
    /// Applies the project though the warehouse belongs to another source or environment.
    pub force: bool,
    /// Takes over the tables that something else built.
    pub adopt: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Refresh {
    #[serde(flatten)]
    pub selection: Selection,
    pub full: bool,
    pub keep_history: bool,
    pub partitions: BTreeSet<String>,
    pub errored_partitions: bool,
}

/// A request, worked out against a graph.
pub struct Asks<'a> {
    request: &'a Request,
    /// The nodes that the selection names itself, and those with its dependencies and dependents.
    named: BTreeSet<TableId>,
    selected: BTreeSet<TableId>,
    /// Operations that run again because a later one of their chain was edited.
    restarted: BTreeSet<TableId>,
    /// `None` is every node.
    scope: Option<BTreeSet<TableId>>,
}

impl<'a> Asks<'a> {
    pub fn new(request: &'a Request, graph: &Graph, ledger: &Ledger) -> Result<Self> {
        let Some(refresh) = &request.refresh else {
            return Ok(Self {
                request,
                named: BTreeSet::new(),
                selected: BTreeSet::new(),
                restarted: restarted_chains(graph, ledger, request.trigger == Trigger::Run),
                scope: None,
            });
        };
        let selected = refresh.selection.resolve(graph)?;
        let mut named =
            Selection { include_dependencies: false, include_dependents: false, ..refresh.selection.clone() }
                .resolve(graph)?;
        refresh.partitions.iter().try_for_each(|text| Wanted::parse(text).map(drop))?;
        let picks_partitions = !refresh.partitions.is_empty() || refresh.errored_partitions;
        if refresh.selection.is_everything() && refresh.errored_partitions {
            named.retain(|id| ledger.node(id).errored_partitions().next().is_some());
        } else if refresh.selection.is_everything() && picks_partitions {
            refuse!("--partition needs a --model");
        } else {
            named.iter().try_for_each(|id| check(refresh, &graph.nodes[id]))?;
        }
        // Readers of restated partitions are not forced: the change flows on to them.
        let selected = if picks_partitions { named.clone() } else { selected };
        let mut scope = graph.with_descendants(selected.clone());
        let unbuilt: Vec<TableId> =
            graph.with_ancestors(scope.clone()).into_iter().filter(|id| ledger.built(id).is_none()).collect();
        scope.extend(unbuilt);
        Ok(Self { request, named, selected, restarted: BTreeSet::new(), scope: Some(scope) })
    }

    /// Whether nothing is asked of any node but to be up to date.
    pub fn are_routine(&self) -> bool {
        self.request.trigger < Trigger::Reload && self.restarted.is_empty()
    }

    /// `None` for a node that the request leaves alone.
    pub fn of(&self, id: &TableId) -> Option<Ask> {
        let trigger = self.request.trigger;
        let mut ask = Ask {
            by_user: trigger.is_by_user(),
            relist: matches!(trigger, Trigger::Start | Trigger::Reload),
            forced: self.restarted.contains(id),
            ..Ask::default()
        };
        if let Some(refresh) = self.request.refresh.as_ref().filter(|_| self.selected.contains(id)) {
            (ask.forced, ask.full, ask.keep_history) = (true, refresh.full, refresh.keep_history);
            ask.is_selected = !refresh.selection.is_everything();
            if self.named.contains(id) {
                (ask.partitions, ask.errored_partitions) = (refresh.partitions.clone(), refresh.errored_partitions);
            }
        }
        self.scope.as_ref().is_none_or(|scope| scope.contains(id)).then_some(ask)
    }
}

fn check(refresh: &Refresh, node: &Node) -> Result<()> {
    let name = node.name();
    if refresh.errored_partitions && !node.accumulates() {
        refuse!(
            "--errored-partitions needs an incremental model, and `{name}` is not one: it keeps no history, so \
             `downriver run` brings all of it up to date"
        );
    }
    if refresh.errored_partitions && node.partitioning.is_none() {
        refuse!("--errored-partitions needs a model with `partitions:`, and `{name}` has none");
    }
    if !refresh.partitions.is_empty() && !matches!(node.kind(), Kind::Table | Kind::Incremental) {
        refuse!("`{name}` is no table, so it has no partitions to restate");
    }
    let is_named = refresh.selection.names.iter().any(|named| named.eq_ignore_ascii_case(name));
    if let Some(reason) = node.policy.disabled.as_ref().filter(|_| is_named) {
        refuse!("`{name}` cannot be refreshed: {reason}");
    }
    Ok(())
}
