//! Gives each node of a run its turn, on as many threads as the engine can use.

use std::collections::HashMap;
use std::thread::Scope;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::asks::Asks;
use super::frontier::{Frontier, Task};
use super::history::Draft;
use super::job::{Job, Turn};
use super::outcome::{self, Ended};
use super::report::{NodeReport, Outcome};
use super::run::Run;
use super::scheduler::{Slots, TICK, Turns};
use crate::error::{Error, Result, catch_panic};
use crate::graph::{Node, SideEffects};
use crate::sql::TableId;

/// A run in which no node ends for this long lets others take over what it has finished with.
const STALL: Duration = Duration::from_millis(250);
/// A node that builds for this long is slow. See [`Slots::Elastic`].
const SLOW: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

pub struct Walk<'a> {
    run: &'a Run<'a>,
    turns: &'a Turns<'a>,
    asks: &'a Asks<'a>,
    draft: &'a Draft,
    on_node: &'a (dyn Fn(&NodeReport) + Sync),
    concurrency: usize,
    state: Mutex<State<'a>>,
    /// Wakes the workers, and the supervisor.
    task_ready: Condvar,
    needs_supervisor: Condvar,
}

struct State<'a> {
    frontier: Frontier<'a>,
    workers: usize,
    busy_workers: usize,
    /// How many tasks may run at once.
    slots: usize,
    last_ending: Instant,
    /// What was said of nodes before their turns.
    notes: HashMap<TableId, Vec<String>>,
    /// The nodes that have worked since their files were last checked.
    worked: Vec<TableId>,
    walked: Walked,
    /// Set if the request turns out to be wrong.
    refusal: Option<Error>,
}

#[derive(Default)]
pub struct Walked {
    pub nodes: Vec<NodeReport>,
    pub tests_passed: usize,
}

impl<'a> Walk<'a> {
    pub fn new(
        run: &'a Run<'a>,
        turns: &'a Turns<'a>,
        asks: &'a Asks<'a>,
        notes: HashMap<TableId, Vec<String>>,
        draft: &'a Draft,
        on_node: &'a (dyn Fn(&NodeReport) + Sync),
    ) -> Self {
        let broken = run.graph.broken.iter().map(|(id, error)| NodeReport {
            error: Some(error.clone()),
            ..NodeReport::new(id, id.as_str(), Outcome::Failed, "it does not compile").repeated()
        });
        let concurrency = run.observer.warehouse.concurrency();
        let state = Mutex::new(State {
            frontier: Frontier::new(run.graph, |id| asks.includes(id), &turns.left_out),
            workers: 0,
            busy_workers: 0,
            slots: concurrency,
            last_ending: Instant::now(),
            notes,
            worked: Vec::new(),
            walked: Walked { nodes: broken.collect(), tests_passed: 0 },
            refusal: None,
        });
        Self {
            run,
            turns,
            asks,
            draft,
            on_node,
            concurrency,
            state,
            task_ready: Condvar::new(),
            needs_supervisor: Condvar::new(),
        }
    }

    pub fn finish(self) -> Result<Walked> {
        std::thread::scope(|scope| self.supervise(scope));
        self.doubt_written_files();
        let state = self.state.into_inner();
        state.refusal.map_or(Ok(state.walked), Err)
    }

    fn supervise<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let mut last_tick = Instant::now();
        let mut last_progress = Instant::now();
        let mut state = self.state.lock();
        while !state.frontier.is_finished() {
            while state.workers < state.slots.min(state.busy_workers + state.frontier.ready_count()) {
                crate::runtime::big_thread().spawn_scoped(scope, || self.work()).expect("a thread can start");
                state.workers += 1;
            }
            self.needs_supervisor.wait_for(&mut state, TICK);
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.tick(&mut state);
            }
            if last_progress.elapsed() > PROGRESS_INTERVAL.max(self.run.started.elapsed() / 10) {
                last_progress = Instant::now();
                if let (Some(progress), 1..) = (self.run.ticket.scheduler().activity().progress, state.busy_workers) {
                    tracing::info!(target: "downriver::progress", "{}", progress.line());
                }
            }
        }
        self.task_ready.notify_all();
    }

    fn tick(&self, state: &mut MutexGuard<'_, State<'a>>) {
        let youngest = self.turns.supervise().unwrap_or_default();
        // Each further slot takes twice as long to open, so that a project of slow nodes gets few.
        let extra = state.busy_workers.saturating_sub(self.concurrency);
        let is_all_slow =
            state.busy_workers >= self.concurrency && youngest > SLOW * 2_u32.saturating_pow(extra as u32);
        if self.run.ticket.scheduler().slots == Slots::Elastic && is_all_slow && extra < self.concurrency {
            state.slots = state.slots.max(state.busy_workers + 1);
        } else if state.busy_workers < self.concurrency {
            state.slots = self.concurrency;
        }
        for (id, stop) in self.turns.wanted_elsewhere() {
            let task = Task::Turn(id);
            if state.frontier.withdraw(&task) {
                self.end(state, &task, outcome::cancelled(&self.run.graph.nodes[task.id()], stop));
            }
        }
        self.turns.forget_obstacles(state.frontier.unpark());
        self.task_ready.notify_all();
        if state.last_ending.elapsed() > STALL {
            MutexGuard::unlocked(state, || {
                self.doubt_written_files();
                self.turns.note_stall();
            });
        }
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while !state.frontier.is_finished() {
            let Some(task) = self.next_task(&mut state) else {
                self.task_ready.wait(&mut state);
                continue;
            };
            let culprit = state.frontier.culprit(&task);
            let writes = state.frontier.writes.get(task.id()).cloned().unwrap_or_default();
            let node = &self.run.graph.nodes[task.id()];
            let job = Job { run: self.run, turns: self.turns, asks: self.asks, draft: self.draft, node };
            state.busy_workers += 1;
            let turn = MutexGuard::unlocked(&mut state, || catch_panic(|| Ok(job.take(&task, culprit, &writes))));
            state.busy_workers -= 1;
            match turn.unwrap_or_else(|panic| Turn::Ended(Box::new(Ended::refused(node, panic)))) {
                Turn::Ended(ended) => self.end(&mut state, &task, *ended),
                Turn::MustWait(writes) => {
                    state.frontier.writes.insert(task.id().clone(), writes);
                    state.frontier.park(task);
                }
            }
        }
    }

    fn next_task(&self, state: &mut State<'a>) -> Option<Task> {
        if state.busy_workers < self.concurrency {
            return state.frontier.take(|_| true);
        }
        let ledger = self.run.observer.store.ledger();
        let last_time = |task: &Task| ledger.built(task.id()).and_then(|built| built.whole_millis);
        let may_be_quick = |task: &Task| last_time(task).is_none_or(|millis| Duration::from_millis(millis) < SLOW);
        if state.busy_workers < state.slots { state.frontier.take(may_be_quick) } else { None }
    }

    fn end(&self, state: &mut State<'a>, task: &Task, ended: Ended) {
        let id = task.id();
        let mut report = ended.report;
        if let Some(notes) = state.notes.remove(id) {
            let unchanged = || NodeReport::new(id, self.run.graph.name_of(id), Outcome::Unchanged, "");
            report.get_or_insert_with(unchanged).notes.extend(notes);
        }
        self.turns.end(id, report.as_ref());
        if let Some(report) = report {
            if report.is_told_at_once() {
                self.draft.add(&report);
                (self.on_node)(&report);
            }
            if !report.is_repeat {
                state.worked.push(id.clone());
            }
            let nodes = &mut state.walked.nodes;
            let earlier =
                if matches!(task, Task::LateTests(_)) { nodes.iter_mut().find(|node| node.id == *id) } else { None };
            match earlier {
                Some(earlier) => outcome::add_late_tests(earlier, report),
                None => nodes.push(report),
            }
        }
        state.walked.tests_passed += ended.tests_passed;
        state.refusal = state.refusal.take().or(ended.refusal);
        state.last_ending = Instant::now();
        state.frontier.end(task, ended.culprit);
        state.frontier.unpark();
        // This thread takes the first ready task itself.
        let others_are_wanted = state.frontier.ready_count() > 1;
        if others_are_wanted {
            self.task_ready.notify_all();
        }
        if state.frontier.is_finished() || others_are_wanted && state.workers < state.slots {
            self.needs_supervisor.notify_one();
        }
    }

    /// A file that was written while a node read it gets another version, so that the node runs again.
    fn doubt_written_files(&self) {
        let ids = std::mem::take(&mut self.state.lock().worked);
        let graph = self.run.graph;
        let observer = self.run.observer;
        let worked: Vec<&Node> = ids.iter().map(|id| &*graph.nodes[id]).collect();
        let read = observer
            .store
            .ledger()
            .behind_views(worked.iter().flat_map(|node| node.definition.reads()).cloned().collect());
        let views = read.iter().filter(|id| observer.store.ledger().is_view(id)).filter_map(|id| graph.nodes.get(id));
        let patterns = worked.iter().copied().chain(views.map(|view| &**view)).flat_map(|node| node.watched_files());
        observer.files.doubt_written(patterns, worked.iter().any(|node| node.side_effects == SideEffects::Outside));
    }
}
