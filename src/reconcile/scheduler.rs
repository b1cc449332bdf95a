//! Lets runs overlap, so that a slow node delays only its own readers.
//!
//! A run *owns* each of its nodes from its admission until that node has had its turn. Turns go in
//! the order of admission. A user's run waits for a node that an earlier run owns. An automatic run
//! leaves it out, with its readers, and another run follows once it is free.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::{Condvar, Mutex};

use super::deployment::Deployment;
use super::progress::{Activity, Progress, Queued};
use super::report::NodeReport;
use super::request::{Request, Trigger};
use crate::cancel::{Cancel, Stop};
use crate::graph::{Graph, Kind, Node, SharedWrite, closure};
use crate::sql::TableId;

/// A node that takes this long only to be decided is shown as building.
const NOTICEABLE: Duration = Duration::from_millis(500);
/// An interrupt that lands between two statements is lost, so a stop is repeated this often.
pub const TICK: Duration = Duration::from_millis(20);

pub struct Scheduler {
    state: Mutex<State>,
    run_ended: Condvar,
    /// Asks for an automatic run.
    follow_up: Box<dyn Fn(Trigger) + Send + Sync>,
    pub slots: Slots,
}

/// How many nodes of one run build at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slots {
    /// As many as the engine says.
    Fixed,
    /// A few more while all of those are slow, so that a daemon's quick nodes stay fresh.
    Elastic,
}

#[derive(Default)]
struct State {
    runs: BTreeMap<u64, Entered>,
    last_number: u64,
    /// The nodes that automatic runs had to leave out, each with the strongest of their triggers.
    left_out: HashMap<TableId, Trigger>,
}

struct Entered {
    trigger: Trigger,
    words: String,
    since: DateTime<Utc>,
    cancel: Cancel,
    admitted: Option<Admitted>,
}

struct Admitted {
    place: u64,
    deployment: Arc<Deployment>,
    total: usize,
    owned: HashMap<TableId, Arc<Node>>,
    running: BTreeMap<TableId, Running>,
    stops: HashMap<TableId, Stop>,
    stop_of_all: Option<Stop>,
    /// The nodes of other runs that it waits for.
    behind: BTreeSet<TableId>,
    finished: Vec<NodeReport>,
}

struct Running {
    cancel: Cancel,
    since: Instant,
    timeout: Duration,
    /// `None` while it is being decided.
    work: Option<Working>,
}

struct Working {
    writes: BTreeSet<SharedWrite>,
    detail: String,
}

impl Running {
    fn is_building(&self) -> bool {
        self.work.is_some() || self.since.elapsed() > NOTICEABLE
    }
}

impl Admitted {
    /// The nodes that it will not let go of soon.
    fn busy(&self) -> impl Iterator<Item = &TableId> {
        let is_let_go = |id: &TableId| matches!(self.stops.get(id), Some(Stop::Superseded | Stop::Refreshed));
        self.owned.keys().chain(self.running.keys()).filter(move |id| !is_let_go(id))
    }

    fn stop_with_readers(&mut self, ids: BTreeSet<TableId>, why: Stop) {
        for id in self.deployment.project.graph.with_descendants(ids) {
            self.stops.entry(id).or_insert(why);
        }
    }
}

impl State {
    fn admitted(&self) -> impl Iterator<Item = (u64, &Admitted)> {
        self.runs.iter().filter_map(|(number, run)| Some((*number, run.admitted.as_ref()?)))
    }

    fn own(&mut self, number: u64) -> &mut Admitted {
        self.runs.get_mut(&number).and_then(|run| run.admitted.as_mut()).expect("a run with turns is admitted")
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn is_busy(&self, id: &TableId) -> bool {
        self.admitted().any(|(_, run)| run.owned.contains_key(id) || run.running.contains_key(id))
    }

    /// The running node whose hooks write any of the same things.
    fn rival_writer(&self, writes: &BTreeSet<SharedWrite>) -> Option<&TableId> {
        let mut running = self.admitted().flat_map(|(_, run)| &run.running);
        let is_rival = |other: &Running| other.work.as_ref().is_some_and(|work| !work.writes.is_disjoint(writes));
        running.find(|(_, other)| is_rival(other)).map(|(id, _)| id)
    }
}

impl Scheduler {
    pub fn new(slots: Slots, follow_up: impl Fn(Trigger) + Send + Sync + 'static) -> Self {
        Self { state: Mutex::default(), run_ended: Condvar::new(), follow_up: Box::new(follow_up), slots }
    }

    /// Makes a request known, so that it can be seen and stopped before it is admitted.
    pub fn enter(self: &Arc<Self>, request: &Request, cancel: &Cancel) -> Ticket {
        let mut state = self.state.lock();
        let number = state.next_number();
        let (trigger, words) = (request.trigger, request.words());
        state
            .runs
            .insert(number, Entered { trigger, words, since: Utc::now(), cancel: cancel.clone(), admitted: None });
        Ticket { scheduler: self.clone(), number, trigger, cancel: cancel.clone() }
    }

    /// Whether an automatic run has yet to be admitted. It will see whatever changes until then.
    pub fn has_automatic_run_queued(&self) -> bool {
        self.state.lock().runs.values().any(|run| run.admitted.is_none() && !run.trigger.is_by_user())
    }

    /// Returns whether it is idle.
    pub fn wait_until_idle(&self, longest: Duration) -> bool {
        let mut state = self.state.lock();
        self.run_ended.wait_while_for(&mut state, |state| !state.runs.is_empty(), longest);
        state.runs.is_empty()
    }

    /// The same for the runs that are admitted.
    pub fn wait_until_quiet(&self, longest: Duration) -> bool {
        let mut state = self.state.lock();
        self.run_ended.wait_while_for(&mut state, |state| state.admitted().next().is_some(), longest);
        state.admitted().next().is_none()
    }

    /// Stops the admitted runs, and waits for them to end.
    pub fn clear(&self, why: Stop, cancel: &Cancel) -> Result<(), Stop> {
        for run in self.state.lock().runs.values_mut().filter_map(|run| run.admitted.as_mut()) {
            run.stop_of_all = Some(why);
        }
        while !self.wait_until_quiet(TICK) {
            cancel.check()?;
        }
        Ok(())
    }

    /// Stops every run. Returns the requests and nodes that it stops.
    pub fn stop_all(&self, why: Stop) -> Vec<String> {
        let mut stopped = BTreeSet::new();
        for run in self.state.lock().runs.values() {
            run.cancel.stop(why);
            if run.trigger.is_by_user() {
                stopped.insert(format!("`{}`", run.words));
            }
            let running = run.admitted.iter().flat_map(|run| &run.running);
            stopped.extend(running.filter(|(_, node)| node.is_building()).map(|(id, _)| id.to_string()));
        }
        Vec::from_iter(stopped)
    }

    /// Stops a node in each run that owns it. Returns whether any does.
    pub fn stop_node(&self, id: &TableId) -> bool {
        let mut state = self.state.lock();
        for run in state.runs.values_mut().filter_map(|run| run.admitted.as_mut()) {
            if run.owned.contains_key(id) || run.running.contains_key(id) {
                run.stops.insert(id.clone(), Stop::Requested);
            }
        }
        state.is_busy(id)
    }

    /// The node of this name in the project of any run. It may have been removed since.
    pub fn find(&self, name: &str) -> Option<TableId> {
        self.state.lock().admitted().find_map(|(_, run)| Some(run.deployment.project.graph.find(name).ok()?.id.clone()))
    }

    pub fn is_running(&self, id: &TableId) -> bool {
        self.state.lock().admitted().any(|(_, run)| run.running.contains_key(id))
    }

    /// Whether a run owns the node, or is running its tests.
    pub fn is_busy(&self, id: &TableId) -> bool {
        self.state.lock().is_busy(id)
    }

    /// Stops the nodes that `newest` has outdated, and their readers.
    pub fn supersede(&self, newest: &Deployment) {
        let new = &newest.project.graph;
        let mut state = self.state.lock();
        let older = state.runs.values_mut().filter_map(|run| run.admitted.as_mut());
        for run in older.filter(|run| run.deployment.edition != newest.edition) {
            let has_moved = run.deployment.root != newest.root;
            let is_outdated = |node: &&Arc<Node>| match new.nodes.get(&node.id) {
                // Relative paths are about to lead elsewhere.
                _ if has_moved && node.watched_files().chain(node.test_files()).next().is_some() => true,
                Some(edited) if Arc::ptr_eq(edited, node) => false,
                Some(edited) if run.owned.contains_key(&node.id) && !run.running.contains_key(&node.id) => {
                    edited.differs_from(node)
                }
                Some(edited) => edited.supersedes(node),
                // A file that does not compile replaces nothing, so what is running is still the best there is.
                None => !new.is_unusable && !new.defines(&node.id),
            };
            let outdated = run.deployment.project.graph.nodes.values().filter(is_outdated).map(|node| node.id.clone());
            run.stop_with_readers(outdated.collect(), Stop::Superseded);
        }
    }

    /// The same for one node.
    pub fn supersede_node(&self, id: &TableId) {
        for run in self.state.lock().runs.values_mut().filter_map(|run| run.admitted.as_mut()) {
            run.stop_with_readers([id.clone()].into(), Stop::Superseded);
        }
    }

    /// Says what a running node is doing.
    pub fn show(&self, id: &TableId, detail: String) {
        let mut state = self.state.lock();
        let mut admitted = state.runs.values_mut().filter_map(|run| run.admitted.as_mut());
        if let Some(work) = admitted.find_map(|run| run.running.get_mut(id)?.work.as_mut()) {
            work.detail = detail;
        }
    }

    pub fn activity(&self) -> Activity {
        let mut activity = Activity::default();
        for run in self.state.lock().runs.values() {
            let behind = run.admitted.as_ref().map(|run| Vec::from_iter(run.behind.iter().cloned()));
            if run.trigger.is_by_user() && behind.as_ref().is_none_or(|behind| !behind.is_empty()) {
                activity.queued.push(Queued {
                    request: run.words.clone(),
                    since: run.since,
                    behind: behind.unwrap_or_default(),
                });
            }
            let Some(run) = &run.admitted else { continue };
            let building = Vec::from_iter(run.running.iter().filter(|(_, node)| node.is_building()));
            if building.is_empty() && !run.finished.iter().any(NodeReport::is_news) {
                continue;
            }
            let (total, decided) = (run.total, run.total - run.owned.len());
            let progress = activity.progress.get_or_insert_with(|| Progress { total, decided, ..Progress::default() });
            for (id, node) in building {
                progress
                    .running
                    .insert(id.clone(), node.work.as_ref().map(|work| work.detail.clone()).unwrap_or_default());
                progress.seconds.insert(id.clone(), node.since.elapsed().as_secs());
            }
            progress.finished.extend(run.finished.iter().cloned());
        }
        activity
    }

    /// Asks for a run if a node that was left out has come free.
    fn follow_up(&self) {
        let mut state = self.state.lock();
        let free: Vec<TableId> = state.left_out.keys().filter(|id| !state.is_busy(id)).cloned().collect();
        let trigger = free.iter().filter_map(|id| state.left_out.remove(id)).max();
        drop(state);
        if let Some(trigger) = trigger {
            (self.follow_up)(trigger.min(Trigger::Reload));
        }
    }
}

/// A run's place with the scheduler, from its request until it has been reported.
pub struct Ticket {
    scheduler: Arc<Scheduler>,
    number: u64,
    trigger: Trigger,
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
        let (mut busy, mut building) = (BTreeSet::new(), BTreeSet::new());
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
        let (mut state, number) = (self.state(), self.ticket.number);
        let (place, is_owned) = (state.own(number).place, state.own(number).owned.contains_key(&node.id));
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
