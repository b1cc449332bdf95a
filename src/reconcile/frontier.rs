//! Which tasks of a run can start, given those that have ended.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::checks;
use crate::graph::{Graph, SharedWrite};
use crate::sql::TableId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// A node's turn. It follows those of its parents.
    Turn(TableId),
    /// Its tests, if they read nodes that are not its ancestors. They follow the turns of all that they read.
    LateTests(TableId),
}

impl Task {
    pub fn id(&self) -> &TableId {
        let (Self::Turn(id) | Self::LateTests(id)) = self;
        id
    }
}

pub struct Frontier<'g> {
    graph: &'g Graph,
    /// Each task that has not started, with how many turns it still follows.
    waiting: HashMap<Task, usize>,
    ready: VecDeque<Task>,
    /// Tasks that follow nothing, and that the scheduler has put off.
    parked: Vec<Task>,
    /// What the nodes write that had to wait for a rival.
    pub writes: HashMap<TableId, BTreeSet<SharedWrite>>,
    /// For each node, those whose late tests read it.
    tested_by: HashMap<TableId, Vec<TableId>>,
    /// Each node whose readers must wait, with the node that is at fault.
    blocked: HashMap<TableId, TableId>,
    unfinished: usize,
}

impl<'g> Frontier<'g> {
    pub fn new(graph: &'g Graph, is_taken: impl Fn(&TableId) -> bool, left_out: &BTreeSet<TableId>) -> Self {
        let (waiting, ready, parked, writes, tested_by) = Default::default();
        let blocked = graph.broken.keys().map(|id| (id.clone(), id.clone())).collect();
        let mut frontier = Self { graph, waiting, ready, parked, writes, tested_by, blocked, unfinished: 0 };
        let is_to_come = |id: &&TableId| graph.nodes.contains_key(*id) && is_taken(id) && !left_out.contains(*id);
        for id in graph.order.iter().filter(is_to_come) {
            frontier.add(Task::Turn(id.clone()), graph.parents(id).iter().filter(is_to_come).count());
            let node = &graph.nodes[id];
            if checks::run_late(graph, node) && checks::reads(node).is_disjoint(left_out) {
                let reads = checks::reads(node);
                frontier.add(Task::LateTests(id.clone()), reads.iter().filter(is_to_come).count());
                for read in reads {
                    frontier.tested_by.entry(read).or_default().push(id.clone());
                }
            }
        }
        frontier
    }

    fn add(&mut self, task: Task, follows: usize) {
        self.unfinished += 1;
        self.waiting.insert(task.clone(), follows);
        if follows == 0 {
            self.ready.push_back(task);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// The first ready task that `is_wanted`.
    pub fn take(&mut self, is_wanted: impl Fn(&Task) -> bool) -> Option<Task> {
        let task = self.ready.remove(self.ready.iter().position(is_wanted)?)?;
        self.waiting.remove(&task);
        Some(task)
    }

    /// Takes a task that has not started, whatever it waits for. Returns whether there was one.
    pub fn withdraw(&mut self, task: &Task) -> bool {
        let follows = self.waiting.remove(task);
        if follows == Some(0) {
            self.ready.retain(|other| other != task);
            self.parked.retain(|other| other != task);
        }
        follows.is_some()
    }

    pub fn park(&mut self, task: Task) {
        self.waiting.insert(task.clone(), 0);
        self.parked.push(task);
    }

    /// Makes the parked tasks ready again. Returns whether there were any.
    pub fn unpark(&mut self) -> bool {
        let has_any = !self.parked.is_empty();
        self.ready.extend(self.parked.drain(..));
        has_any
    }

    /// The node that keeps a task from running.
    pub fn culprit(&self, task: &Task) -> Option<TableId> {
        let culprit = |id: &TableId| self.blocked.get(id).cloned();
        match task {
            Task::Turn(id) => self.graph.parents(id).iter().find_map(culprit),
            Task::LateTests(id) => checks::reads(&self.graph.nodes[id]).iter().find_map(culprit),
        }
    }

    /// With a `culprit`, the node's readers do not run.
    pub fn end(&mut self, task: &Task, culprit: Option<TableId>) {
        self.unfinished -= 1;
        let Task::Turn(id) = task else { return };
        self.blocked.extend(culprit.map(|culprit| (id.clone(), culprit)));
        let children = self.graph.children(id).iter().cloned().map(Task::Turn);
        let tests = self.tested_by.remove(id).into_iter().flatten().map(Task::LateTests);
        for next in children.chain(tests) {
            let Some(follows) = self.waiting.get_mut(&next) else { continue };
            *follows -= 1;
            if *follows == 0 {
                self.ready.push_back(next);
            }
        }
    }
}
