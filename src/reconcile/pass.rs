//! Walks the graph: decides each node once its parents have finished, and runs the work in parallel.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::job::{Finished, Job};
use super::observe::Observer;
use super::request::Asks;
use super::rest::Rest;
use super::{Control, NodeReport, Outcome, Progress, Report, Store, checks};
use crate::cancel::{Cancel, Stop};
use crate::compile::Project;
use crate::diagnostic::catch_panic;
use crate::graph::{Graph, Node, SideEffects};
use crate::inputs::Files;
use crate::ledger::Entry;
use crate::plan::earlier::Replaced;
use crate::sql::TableId;
use crate::warehouse::Warehouse;

/// How often running nodes are checked for a cancellation or a timeout.
const TICK: Duration = Duration::from_millis(20);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
/// SQL analysis recurses over the syntax tree, and the engine over nested views.
const WORKER_STACK: usize = 64 << 20;

pub struct Pass<'a> {
    pub project: &'a Project,
    pub graph: &'a Graph,
    pub asks: &'a Asks<'a>,
    pub replaced: Replaced,
    pub store: &'a Store,
    pub warehouse: &'a dyn Warehouse,
    pub files: &'a Files<'a>,
    pub control: &'a Control,
    /// The one logical time of the reconcile.
    pub now: DateTime<Utc>,
    pub started: Instant,
    pub is_dev: bool,
}

struct Running {
    cancel: Cancel,
    since: Instant,
}

#[derive(Default)]
struct Walk {
    unfinished_parents: HashMap<TableId, usize>,
    ready: VecDeque<TableId>,
    running: BTreeMap<TableId, Running>,
    /// Each node whose readers must wait, with the node that is at fault.
    blocked: HashMap<TableId, TableId>,
    reports: Vec<NodeReport>,
    /// Ledger changes that need no commit of their own.
    entries: Vec<Entry>,
    refusal: Option<anyhow::Error>,
}

impl<'a> Pass<'a> {
    pub fn observer(&self) -> Observer<'a> {
        Observer { files: self.files, store: self.store, warehouse: self.warehouse, cancel: &self.control.shutdown }
    }

    /// Fills in the report's nodes. Returns ledger entries that are still to be committed.
    pub fn run(&self, report: &mut Report) -> Result<Vec<Entry>> {
        let graph = self.graph;
        let resting = self.resting();
        let awake = Vec::from_iter(graph.order.iter().filter(|id| !resting.contains(id)));
        *self.control.progress.lock() =
            Progress { total: graph.nodes.len(), decided: resting.len(), ..Progress::default() };
        let mut walk = Walk::default();
        for (id, error) in &graph.broken {
            walk.blocked.insert(id.clone(), id.clone());
            let failed = NodeReport::new(id, id.as_str(), Outcome::Failed, "it does not compile");
            walk.reports.push(NodeReport { error: Some(error.clone()), is_standing: true, ..failed });
        }
        for id in awake {
            let is_to_come = |parent: &&TableId| !resting.contains(parent) && graph.nodes.contains_key(*parent);
            match graph.parents(id).iter().filter(is_to_come).count() {
                0 => walk.ready.push_back(id.clone()),
                count => drop(walk.unfinished_parents.insert(id.clone(), count)),
            }
        }
        let driven = self.drive(&mut walk);
        self.doubt_written_files(&walk);
        driven?;
        if let Some(refusal) = walk.refusal {
            return Err(refusal);
        }
        self.run_late_tests(&mut walk)?;
        let touched: BTreeSet<&TableId> =
            walk.reports.iter().filter(|node| node.outcome != Outcome::Unchanged).map(|node| &node.id).collect();
        let ledger = self.store.ledger();
        for id in graph.order.iter().filter(|id| !touched.contains(id)) {
            report.untouched += 1;
            report.avoided_ms += ledger.built(id).map_or(0, |built| built.whole_millis);
        }
        for node in walk.reports.iter().filter(|node| node.scope.is_some_and(|scope| scope != super::Scope::Full)) {
            report.avoided_ms +=
                ledger.built(&node.id).map_or(0, |built| built.whole_millis.saturating_sub(node.elapsed_ms));
        }
        report.error = self.control.shutdown.check().err().map(|stop| stop.to_string());
        report.nodes = walk.reports;
        Ok(walk.entries)
    }

    fn drive(&self, walk: &mut Walk) -> Result<()> {
        let (finished_sender, finished) = mpsc::channel();
        let (job_sender, jobs) = mpsc::channel::<Job<'_>>();
        let jobs = parking_lot::Mutex::new(jobs);
        let concurrency = self.warehouse.concurrency();
        let (mut workers, mut last_progress) = (0, Instant::now());
        std::thread::scope(|scope| {
            // Dropped on every way out, which is what ends the workers.
            let job_sender = job_sender;
            loop {
                while let Some(id) = (walk.running.len() < concurrency).then(|| walk.ready.pop_front()).flatten() {
                    let Some(job) = self.start(&self.graph.nodes[&id], walk) else { continue };
                    walk.running.insert(id, Running { cancel: job.cancel.clone(), since: Instant::now() });
                    if workers < walk.running.len() {
                        self.files.begin_build();
                        workers += 1;
                        let (jobs, sender) = (&jobs, finished_sender.clone());
                        std::thread::Builder::new().stack_size(WORKER_STACK).spawn_scoped(scope, move || {
                            std::iter::from_fn(|| jobs.lock().recv().ok())
                                .try_for_each(|job| sender.send(catch_panic(|| Ok(job.run()))).ok())
                        })?;
                    }
                    job_sender.send(job).ok();
                }
                if walk.running.is_empty() {
                    return Ok(());
                }
                if let Ok(done) = finished.recv_timeout(TICK) {
                    let stop_others = |_: &_| walk.running.values().for_each(|other| other.cancel.stop(Stop::Shutdown));
                    self.finish(done.inspect_err(stop_others)?, walk);
                }
                self.supervise(walk, &mut last_progress);
            }
        })
    }

    fn doubt_written_files(&self, walk: &Walk) {
        let worked = walk.reports.iter().filter(|report| !report.is_standing).map(|report| &report.id);
        let worked = Vec::from_iter(worked.chain(walk.running.keys()).filter_map(|id| self.graph.nodes.get(id)));
        let ledger = self.store.ledger();
        let read = ledger.behind_views(worked.iter().flat_map(|node| node.definition.reads()).cloned().collect());
        let views = read.iter().filter(|id| ledger.is_view(id)).filter_map(|id| self.graph.nodes.get(id));
        let patterns = worked.iter().copied().chain(views).flat_map(|node| node.watched_files());
        self.files.doubt_written(patterns, worked.iter().any(|node| node.side_effects == SideEffects::Outside));
    }

    fn stop_reason(&self, id: &TableId) -> Option<Stop> {
        self.control
            .shutdown
            .check()
            .err()
            .or_else(|| self.control.superseded.lock().contains(id).then_some(Stop::Superseded))
    }

    fn supervise(&self, walk: &Walk, last_progress: &mut Instant) {
        for (id, running) in &walk.running {
            let limit = self.graph.nodes[id].policy.timeout;
            if let Some(why) =
                self.stop_reason(id).or_else(|| (running.since.elapsed() > limit).then_some(Stop::TimedOut(limit)))
            {
                running.cancel.stop(why);
            }
        }
        if last_progress.elapsed() > PROGRESS_INTERVAL.max(self.started.elapsed() / 10) && !walk.running.is_empty() {
            *last_progress = Instant::now();
            let progress = self.control.progress.lock();
            let describe = |(id, running): (&TableId, &Running)| {
                let detail = progress.running.get(id).map_or("", String::as_str);
                format!(
                    "{} ({detail}{}{}s)",
                    self.graph.name_of(id),
                    if detail.is_empty() { "" } else { ", " },
                    running.since.elapsed().as_secs()
                )
            };
            let running: Vec<String> = walk.running.iter().map(describe).collect();
            tracing::info!("{} of {} models done; building {}", progress.decided, progress.total, running.join(", "));
        }
    }

    /// Decides a node. Returns the job if it needs the warehouse, and otherwise finishes it.
    fn start<'s>(&'s self, node: &'s Arc<Node>, walk: &mut Walk) -> Option<Job<'s>> {
        let id = &node.id;
        let skipped = |reason: String, culprit: &TableId| Finished {
            report: Some(NodeReport {
                is_standing: true,
                ..NodeReport::new(id, node.name(), Outcome::Skipped, reason)
            }),
            blocker: Some(culprit.clone()),
            ..Finished::untouched(id)
        };
        let culprit = self.graph.parents(id).iter().find_map(|parent| walk.blocked.get(parent));
        let finished = match (self.asks.of(id), self.stop_reason(id), culprit) {
            (None, ..) => Finished::untouched(id),
            (_, Some(stop), _) => skipped(stop.to_string(), id),
            (_, _, Some(culprit)) => skipped(format!("it waits for {}", self.graph.name_of(culprit)), culprit),
            (Some(ask), None, None) => {
                let job = Job::new(self, node, ask);
                if job.needs_warehouse() {
                    self.control.progress.lock().running.insert(id.clone(), String::new());
                    return Some(job);
                }
                let (rest, finished) = (Rest::of(node, &job), job.run());
                if finished.report.is_none() && finished.blocker.is_none() && finished.entries.is_empty() {
                    self.store.rests.lock().extend(rest.map(|rest| (id.clone(), rest)));
                }
                finished
            }
        };
        self.finish(finished, walk);
        None
    }

    fn finish(&self, finished: Finished, walk: &mut Walk) {
        let id = finished.id;
        walk.running.remove(&id);
        let mut progress = self.control.progress.lock();
        progress.running.remove(&id);
        progress.decided += 1;
        progress.finished.extend(finished.report.clone());
        walk.reports.extend(finished.report);
        walk.entries.extend(finished.entries);
        walk.refusal = walk.refusal.take().or(finished.refusal);
        walk.blocked.extend(finished.blocker.map(|culprit| (id.clone(), culprit)));
        for child in self.graph.children(&id) {
            let waiting = walk.unfinished_parents.get_mut(child).expect("a child waits for each parent");
            *waiting -= 1;
            walk.ready.extend((*waiting == 0).then(|| child.clone()));
        }
    }

    /// Tests that read other nodes than their own model's ancestors run once all are built.
    fn run_late_tests(&self, walk: &mut Walk) -> Result<()> {
        for node in self.graph.in_order().filter(|node| checks::run_late(self.graph, node)) {
            let can_run = node
                .tests
                .iter()
                .flat_map(|test| &test.reads)
                .chain([&node.id])
                .all(|id| !walk.blocked.contains_key(id));
            let Some(ask) = self.asks.of(&node.id).filter(|_| can_run && self.stop_reason(&node.id).is_none()) else {
                continue;
            };
            let pending = walk.entries.iter().rev().find_map(|entry| match entry {
                Entry::Status(id, status) if *id == node.id => Some((**status).clone()),
                _ => None,
            });
            let mut status = pending.unwrap_or_else(|| self.store.node(&node.id).status.clone());
            let is_stale = checks::are_stale(node, &self.observer(), &status, &ask);
            if is_stale {
                let stop_reason = || self.stop_reason(&node.id);
                match Cancel::watching(node.policy.timeout, stop_reason, |cancel| checks::run(self, node, cancel)) {
                    Err(error) if error.is::<Stop>() => continue,
                    results => status.tests = Some(results?),
                }
                walk.entries.push(Entry::Status(node.id.clone(), Box::new(status.clone())));
            }
            if status.tests.as_ref().is_some_and(|results| !results.failed.is_empty()) {
                let position = walk.reports.iter().position(|report| report.id == node.id).unwrap_or_else(|| {
                    walk.reports.push(NodeReport {
                        is_standing: !is_stale,
                        ..NodeReport::new(&node.id, node.name(), Outcome::Unchanged, "")
                    });
                    walk.reports.len() - 1
                });
                checks::report(node, &status, &mut walk.reports[position]);
            }
        }
        Ok(())
    }
}
