//! What one run may ask of the scheduler: first with its [`Ticket`], and once admitted with its [`Turns`].

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::state::{Admitted, Running, State, Working};
use crate::cancel::{Cancel, Stop};
use crate::graph::{Graph, Kind, Node, SharedWrite, closure};
use crate::reconcile::deployment::Deployment;
use crate::reconcile::report::NodeReport;
use crate::reconcile::request::Trigger;
use crate::sql::TableId;

/// A run's place with the scheduler, from its request until it has been reported.
pub struct Ticket {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) number: u64,
    pub(super) trigger: Trigger,
    /// Stops the whole run.
    pub cancel: Cancel,
}

impl Ticket {
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// The nodes that other runs own.
    pub fn owned_by_others(&self) -> Vec<Arc<Node>> {
        let state = self.scheduler.state.lock();
        let others = state.admitted().filter(|(number, _)| *number != self.number);
        others.flat_map(|(_, run)| run.owned.values().cloned()).collect()
    }

    /// Stops the automatic builds of nodes that this run is about to replace.
    pub fn take_over(&self, ids: &BTreeSet<TableId>) {
        let mut state = self.scheduler.state.lock();
        let automatic = state.runs.values_mut().filter(|run| !run.trigger.is_by_user());
        for run in automatic.filter_map(|run| run.admitted.as_mut()) {
            let owned = ids.iter().filter(|id| run.owned.contains_key(*id)).cloned().collect();
            run.stop_with_readers(owned, Stop::Refreshed);
        }
    }

    /// Gives the run the nodes of `graph` that it wants and can have.
    pub fn admit(&self, deployment: &Arc<Deployment>, graph: &Graph, wants: impl Fn(&TableId) -> bool) -> Turns<'_> {
        let mut state = self.scheduler.state.lock();
        let mut busy = BTreeSet::new();
        let mut building = BTreeSet::new();
        if !self.trigger.is_by_user() {
            for (_, run) in state.admitted() {
                busy.extend(run.busy().filter(|id| graph.nodes.contains_key(*id)).cloned());
                building.extend(run.running.keys().cloned());
            }
        }
        for id in &busy {
            let trigger = state.left_out.entry(id.clone()).or_insert(self.trigger);
            *trigger = self.trigger.max(*trigger);
        }
        building.retain(|id| busy.contains(id));
        let left_out = graph.with_descendants(busy);
        let nodes = graph.nodes.iter().filter(|(id, _)| wants(id) && !left_out.contains(*id));
        let owned: HashMap<_, _> = nodes.map(|(id, node)| (id.clone(), node.clone())).collect();
        let admitted = Admitted {
            place: state.next_number(),
            deployment: deployment.clone(),
            total: owned.len(),
            owned,
            running: BTreeMap::new(),
            stops: HashMap::new(),
            stop_of_all: None,
            behind: BTreeSet::new(),
            finished: Vec::new(),
        };
        state.runs.get_mut(&self.number).expect("a ticket has its run").admitted = Some(admitted);
        Turns { ticket: self, left_out, building }
    }

    /// Whether no other run is admitted.
    pub fn is_alone(&self) -> bool {
        self.scheduler.state.lock().admitted().all(|(number, _)| number == self.number)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.scheduler.state.lock().runs.remove(&self.number);
        self.scheduler.follow_up();
        self.scheduler.run_ended.notify_all();
    }
}

/// An admitted run's hold on its nodes.
pub struct Turns<'t> {
    pub ticket: &'t Ticket,
    /// The nodes that earlier runs own, and their readers.
    pub left_out: BTreeSet<TableId>,
    /// Those of them that were running.
    pub building: BTreeSet<TableId>,
}

impl Turns<'_> {
    fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.ticket.scheduler.state.lock()
    }

    pub fn stop_of_all(&self) -> Option<Stop> {
        self.ticket.cancel.check().err().or(self.state().own(self.ticket.number).stop_of_all)
    }

    pub fn stop_of(&self, id: &TableId) -> Option<Stop> {
        self.stop_of_all().or_else(|| self.state().own(self.ticket.number).stops.get(id).copied())
    }

    /// The nodes that it owns and is not running, and that a later run needs.
    pub fn wanted_elsewhere(&self) -> Vec<(TableId, Stop)> {
        let mut state = self.state();
        let run = state.own(self.ticket.number);
        let waiting = run.stops.iter().filter(|(id, _)| run.owned.contains_key(*id) && !run.running.contains_key(*id));
        waiting.filter(|(_, stop)| **stop != Stop::Requested).map(|(id, stop)| (id.clone(), *stop)).collect()
    }

    /// Starts a node's turn, unless it must wait for another run's node or for a rival of `writes`.
    pub fn begin(&self, node: &Node, graph: &Graph, writes: &BTreeSet<SharedWrite>) -> Option<Cancel> {
        let mut state = self.state();
        let number = self.ticket.number;
        let place = state.own(number).place;
        let is_owned = state.own(number).owned.contains_key(&node.id);
        let mut obstacle = if writes.is_empty() { None } else { state.rival_writer(writes).cloned() };
        for (_, other) in state.admitted().filter(|(other, _)| *other != number) {
            let is_its_turn = is_owned && other.place < place && other.owned.contains_key(&node.id);
            let at_work = with_inputs(node, graph).into_iter().find(|id| other.running.contains_key(id));
            obstacle = obstacle.or(at_work).or(is_its_turn.then(|| node.id.clone()));
        }
        let run = state.own(number);
        if let Some(obstacle) = obstacle {
            run.behind.insert(obstacle);
            return None;
        }
        let running =
            Running { cancel: Cancel::default(), since: Instant::now(), timeout: node.policy.timeout, work: None };
        Some(run.running.entry(node.id.clone()).or_insert(running).cancel.clone())
    }

    /// Says that a node has work. Returns false if it must first wait for one that writes the same things.
    pub fn begin_work(&self, id: &TableId, writes: &BTreeSet<SharedWrite>) -> bool {
        let mut state = self.state();
        if state.rival_writer(writes).is_some() {
            return false;
        }
        if let Some(running) = state.own(self.ticket.number).running.get_mut(id) {
            running.work = Some(Working { writes: writes.clone(), detail: String::new() });
        }
        true
    }

    /// Ends what [`Self::begin`] started, and keeps the node for a later turn.
    pub fn step_back(&self, id: &TableId) {
        self.state().own(self.ticket.number).running.remove(id);
    }

    /// Lets go of a node.
    pub fn end(&self, id: &TableId, report: Option<&NodeReport>) {
        let mut state = self.state();
        let run = state.own(self.ticket.number);
        run.running.remove(id);
        run.owned.remove(id);
        run.finished.extend(report.cloned());
    }

    /// Call before all waiting nodes try [`Self::begin`] again.
    pub fn forget_obstacles(&self, is_still_waiting: bool) {
        let mut state = self.state();
        let mut behind = std::mem::take(&mut state.own(self.ticket.number).behind);
        behind.retain(|id| is_still_waiting && state.is_busy(id));
        state.own(self.ticket.number).behind = behind;
    }

    /// Interrupts the running nodes that are stopped or out of time. Gives the age of the youngest.
    pub fn supervise(&self) -> Option<Duration> {
        let of_all = self.stop_of_all();
        let mut state = self.state();
        let run = state.own(self.ticket.number);
        for (id, running) in &run.running {
            let timeout = (running.since.elapsed() > running.timeout).then_some(Stop::TimedOut(running.timeout));
            if let Some(why) = of_all.or(run.stops.get(id).copied()).or(timeout) {
                running.cancel.stop(why);
            }
        }
        run.running.values().map(|running| running.since.elapsed()).min()
    }

    /// Call when no node has ended for a while, so that what is free need not wait for the run to end.
    pub fn note_stall(&self) {
        self.ticket.scheduler.follow_up();
    }
}

impl Drop for Turns<'_> {
    fn drop(&mut self) {
        if let Some(run) = self.state().runs.get_mut(&self.ticket.number) {
            run.admitted = None;
        }
        self.ticket.scheduler.run_ended.notify_all();
    }
}

/// A node, its parents, and the tables behind those that are views.
fn with_inputs(node: &Node, graph: &Graph) -> BTreeSet<TableId> {
    closure([node.id.clone()].into(), |id| {
        let passes_on = *id == node.id || graph.nodes.get(id).is_some_and(|other| other.kind() == Kind::View);
        passes_on.then(|| graph.parents(id)).into_iter().flatten()
    })
}
