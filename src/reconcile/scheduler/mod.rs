//! Lets runs overlap, so that a slow node delays only its own readers.
//!
//! A run *owns* each of its nodes from its admission until that node has had its turn. Turns go in
//! the order of admission. A user's run waits for a node that an earlier run owns. An automatic run
//! leaves it out, with its readers, and another run follows once it is free.

mod state;
mod ticket;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use parking_lot::{Condvar, Mutex};

use super::deployment::Deployment;
use super::progress::{Activity, Progress, Queued};
use super::report::NodeReport;
use super::request::{Request, Trigger};
use crate::cancel::{Cancel, Stop};
use crate::graph::Node;
use crate::sql::TableId;
use state::{Entered, State};
pub use ticket::{Ticket, Turns};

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

impl Scheduler {
    pub fn new(slots: Slots, follow_up: impl Fn(Trigger) + Send + Sync + 'static) -> Self {
        Self { state: Mutex::default(), run_ended: Condvar::new(), follow_up: Box::new(follow_up), slots }
    }

    /// Makes a request known, so that it can be seen and stopped before it is admitted.
    pub fn enter(self: &Arc<Self>, request: &Request, cancel: &Cancel) -> Ticket {
        let mut state = self.state.lock();
        let number = state.next_number();
        let trigger = request.trigger;
        let words = request.words();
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
            } else if run.admitted.is_none() {
                stopped.insert("the set-up of a run".to_owned());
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
            let total = run.total;
            let decided = run.total - run.owned.len();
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
