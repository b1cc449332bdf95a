//! A request, worked out against a graph: which nodes a run takes, and what it asks of each.

use std::collections::BTreeSet;

use super::request::{Refresh, Request};
use crate::error::{Result, refuse};
use crate::graph::{Graph, Kind, Node};
use crate::ledger::Ledger;
use crate::plan::backfill::Wanted;
use crate::plan::operations::restarted_chains;
use crate::plan::{Ask, Chosen, Demand, Initiator, Pick, Step};
use crate::sql::TableId;

pub struct Asks<'a> {
    request: &'a Request,
    /// The nodes that a refresh names itself.
    named: BTreeSet<TableId>,
    /// Those, with the dependencies and dependents that it forces too.
    forced: BTreeSet<TableId>,
    /// Operations that run again because a later one of their chain was edited.
    restarted: BTreeSet<TableId>,
    /// `None` is every node.
    scope: Option<BTreeSet<TableId>>,
}

impl<'a> Asks<'a> {
    pub fn new(request: &'a Request, graph: &Graph, ledger: &Ledger) -> Result<Self> {
        let none = BTreeSet::new;
        let mut asks = Self { request, named: none(), forced: none(), restarted: none(), scope: None };
        let selection = &request.selection;
        let Some(refresh) = &request.refresh else {
            asks.restarted = restarted_chains(graph, ledger, request.trigger.initiator());
            if !selection.is_everything() {
                asks.scope = Some(with_unbuilt_ancestors(selection.resolve_built_here(graph)?, graph, ledger));
            }
            return Ok(asks);
        };
        asks.named = selection.alone().resolve(graph)?;
        refresh.partitions.iter().try_for_each(|text| Wanted::parse(text).map(drop))?;
        let picks_partitions = !refresh.partitions.is_empty() || refresh.errored_partitions;
        if selection.is_everything() && refresh.errored_partitions {
            asks.named.retain(|id| ledger.node(id).errored_partitions().next().is_some());
        } else if selection.is_everything() && picks_partitions {
            refuse!("--partition needs a --model");
        } else {
            asks.named.iter().try_for_each(|id| check(request, refresh, &graph.nodes[id]))?;
        }
        // Readers of restated partitions are not forced: the change flows on to them.
        asks.forced = if picks_partitions { asks.named.clone() } else { selection.resolve(graph)? };
        asks.scope = Some(with_unbuilt_ancestors(graph.with_descendants(asks.forced.clone()), graph, ledger));
        Ok(asks)
    }

    /// Whether nothing is asked of any node but to be up to date.
    pub fn are_routine(&self) -> bool {
        self.request.trigger.initiator() == Initiator::Daemon && self.restarted.is_empty()
    }

    pub fn includes(&self, id: &TableId) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.contains(id))
    }

    /// A confirmed run can wait long for a node's turn, and things can change meanwhile.
    pub fn allow(&self, id: &TableId, step: &Step) -> bool {
        let Some(shown) = &self.request.shown else { return true };
        shown.nodes.get(id).map_or(!step.has_work(), |planned| planned.covers(step))
    }

    pub fn of(&self, id: &TableId) -> Ask {
        let mut ask = Ask { initiator: self.request.trigger.initiator(), ..Ask::default() };
        if self.restarted.contains(id) {
            ask.demand = Demand::Rerun;
        }
        let (Some(refresh), true) = (&self.request.refresh, self.forced.contains(id)) else { return ask };
        let pick = Pick { named: refresh.partitions.clone(), errored: refresh.errored_partitions };
        ask.keeps_history = refresh.keep_history;
        ask.demand = match (refresh.full, pick.is_empty()) {
            (true, _) => Demand::Full,
            (false, true) => Demand::Rerun,
            (false, false) => Demand::Partitions(pick),
        };
        if !self.request.selection.is_everything() {
            ask.chosen = if self.named.contains(id) { Chosen::ByName } else { Chosen::AsRelative };
        }
        ask
    }

    /// The nodes that the run builds from nothing, so that any other build of them is wasted.
    pub fn replacing(&self, graph: &Graph) -> BTreeSet<TableId> {
        let is_replaced = |node: &Node| match self.of(&node.id).demand {
            Demand::Full => node.kind() != Kind::Operation && !node.policy.is_protected,
            Demand::Rerun => !matches!(node.kind(), Kind::Operation | Kind::Incremental),
            Demand::UpToDate | Demand::Partitions(_) => false,
        };
        self.named.iter().filter(|id| is_replaced(&graph.nodes[*id])).cloned().collect()
    }
}

fn with_unbuilt_ancestors(mut ids: BTreeSet<TableId>, graph: &Graph, ledger: &Ledger) -> BTreeSet<TableId> {
    ids.extend(graph.with_ancestors(ids.clone()).into_iter().filter(|id| ledger.built(id).is_none()));
    ids
}

fn check(request: &Request, refresh: &Refresh, node: &Node) -> Result<()> {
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
    if !refresh.partitions.is_empty() && !node.kind().is_table() {
        refuse!("`{name}` is no table, so it has no partitions to restate");
    }
    let is_named = request.selection.names.iter().any(|named| named.eq_ignore_ascii_case(name));
    if is_named && let Some(reason) = &node.policy.disabled {
        refuse!("`{name}` cannot be refreshed: {reason}");
    }
    Ok(())
}
