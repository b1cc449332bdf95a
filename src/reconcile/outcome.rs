//! The one place where what happened in a node's turn becomes its status and its report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::build::{Done, diagnose};
use super::checks;
use super::report::{NodeReport, Outcome, PartitionCounts};
use super::run::Run;
use crate::backoff::Backoff;
use crate::cancel::Stop;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::fault::Cause;
use crate::graph::{Graph, Kind, Node};
use crate::ledger::{Entry, Failure, FailureKind, Inputs, NodeRecord, Payment, Setback, Standing, Status, TestResults};
use crate::plan::remedies::{self, Remedy};
use crate::plan::{self, Ask, Reason, Step, partitions, upkeep};
use crate::sql::TableId;
use crate::wording::{INTERRUPTED, shell_word, some_of, waiting_for};

/// For a failure that may pass by itself.
const RETRY: Backoff = Backoff { first: Duration::from_secs(10), longest: Duration::from_secs(60 * 60) };

/// How a task ended.
#[derive(Default)]
pub struct Ended {
    /// `None` if there is nothing to tell.
    pub report: Option<NodeReport>,
    /// Set when readers must wait: the node that is at fault.
    pub culprit: Option<TableId>,
    pub tests_passed: usize,
    /// The request was wrong, not the node.
    pub refusal: Option<Error>,
}

impl Ended {
    pub fn refused(node: &Node, error: Error) -> Self {
        Self { refusal: Some(error), culprit: Some(node.id.clone()), ..Self::default() }
    }

    pub fn is_uneventful(&self) -> bool {
        self.report.is_none() && self.culprit.is_none()
    }
}

/// For a node that does not get its turn.
pub fn cancelled(node: &Node, stop: Stop) -> Ended {
    let skipped = NodeReport::new(&node.id, node.name(), Outcome::Skipped, stop.to_string());
    Ended {
        report: Some(NodeReport { stop: Some(stop), ..skipped.repeated() }),
        culprit: Some(node.id.clone()),
        ..Ended::default()
    }
}

pub fn blocked(node: &Node, graph: &Graph, culprit: TableId) -> Ended {
    let reason = format!("it waits for {}", graph.name_of(&culprit));
    let report = NodeReport::new(&node.id, node.name(), Outcome::Skipped, reason).repeated();
    Ended { report: Some(report), culprit: Some(culprit), ..Ended::default() }
}

/// Joins the report of a node's late tests to that of its turn.
pub fn add_late_tests(report: &mut NodeReport, tests: NodeReport) {
    if tests.outcome == Outcome::Failed && report.outcome != Outcome::Held {
        report.outcome = Outcome::Failed;
    }
    report.notes.extend(tests.notes);
    match (&report.error, tests.error) {
        (Some(_), Some(further)) => report.notes.push(further.to_string()),
        (None, error) => report.error = error,
        _ => {}
    }
    if report.reason.is_empty() {
        report.reason = tests.reason;
    }
}

/// Gathers what happens in a turn.
pub struct Account<'a> {
    run: &'a Run<'a>,
    node: &'a Node,
    ask: &'a Ask,
    before: Arc<NodeRecord>,
    started: Instant,
    /// Its schedule and tests as they are to be recorded.
    pub status: Status,
    /// Its standing if all goes well.
    pub standing: Standing,
    pub done: Done,
    /// An earlier failure that was not tried again.
    pub standing_failure: Option<Failure>,
    /// The work that was last begun.
    attempt: Option<Attempt>,
    has_tested: bool,
}

struct Attempt {
    /// See [`plan::attempt`].
    digest: Digest,
    logic: Digest,
    inputs: Inputs,
    reason: Reason,
}

impl<'a> Account<'a> {
    pub fn open(run: &'a Run<'a>, node: &'a Node, ask: &'a Ask) -> Self {
        let before = run.observer.store.node(&node.id);
        let known = &before.status;
        // A last tick in the future means that the clock was set back.
        let last_tick = known.ticked.filter(|ticked| *ticked <= run.now && !plan::is_due(node, known, run.now));
        let status = Status {
            ticked: node.policy.schedule.is_some().then(|| last_tick.unwrap_or(run.now)),
            tests: if node.tests.is_empty() { None } else { known.tests.clone() },
            ..Status::default()
        };
        let standing = known.standing.clone();
        let done = Done::default();
        let started = Instant::now();
        Self {
            run,
            node,
            ask,
            before,
            started,
            status,
            standing,
            done,
            standing_failure: None,
            attempt: None,
            has_tested: false,
        }
    }

    /// Call before work on `node`, which is this one under its new or its earlier logic.
    pub fn attempt(&mut self, node: &Node, inputs: &Inputs, reason: &Reason) {
        let digest = plan::attempt(node, inputs, &self.run.observer.store.ledger());
        self.attempt =
            Some(Attempt { digest, logic: node.definition.logic, inputs: inputs.clone(), reason: reason.clone() });
    }

    pub fn tested(&mut self, results: TestResults) {
        self.status.tests = Some(results);
        self.has_tested = true;
    }

    /// Gives the entries that the ledger lacks, too. `step` is `None` if the node could not be decided.
    pub fn close(mut self, step: Option<&Step>, result: Result<()>) -> (Ended, Vec<Entry>) {
        let node = self.node;
        let record = self.run.observer.store.node(&self.node.id);
        match &result {
            Err(error @ Error::Refused(_)) if self.ask.is_forced() => {
                return (Ended::refused(node, error.clone()), Vec::new());
            }
            Err(Error::Stopped(stop)) if !self.is_recorded(*stop) => {
                let mut ended = cancelled(node, *stop);
                ended.report = ended.report.map(|report| NodeReport { is_repeat: false, ..self.timed(report) });
                return (ended, Vec::new());
            }
            _ => {}
        }
        if let Some(Step::StillFailing(failure)) = step {
            self.standing_failure = Some(failure.clone());
        } else if step == Some(&Step::Interrupted) {
            self.standing_failure = self.before.status.failure().cloned();
        }
        self.status.standing = self.final_standing(&record, result.is_ok());
        let failure = result.as_ref().err().map(|error| self.failure(error)).or(self.standing_failure.take());
        self.status.setback = failure.map(Setback::Failed).or(self.done.waits_for.take().map(Setback::WaitsFor));
        let mut report = self.report(step, &record);
        let is_blocking =
            self.status.failure().is_some() || self.report_tests(&mut report, checks::run_late(self.run.graph, node));
        self.report_partitions(&mut report, &record);
        let is_lacking = record.built.is_none() && (report.outcome != Outcome::Skipped || self.is_missed());
        let is_worth_telling =
            report.outcome != Outcome::Unchanged || !report.notes.is_empty() || report.error.is_some();
        let ended = Ended {
            report: is_worth_telling.then(|| self.timed(report)),
            culprit: (is_blocking || is_lacking).then(|| node.id.clone()),
            tests_passed: self.tests_passed(),
            refusal: None,
        };
        (ended, self.entries(&record, step == Some(&Step::Idle) && result.is_ok()))
    }

    /// The same for a task that only ran tests.
    pub fn close_late_tests(self) -> (Ended, Vec<Entry>) {
        let node = self.node;
        let mut report = NodeReport {
            is_repeat: !self.has_tested,
            ..NodeReport::new(&node.id, node.name(), Outcome::Unchanged, "")
        };
        self.report_tests(&mut report, false);
        let has_failures = report.error.is_some() || !report.notes.is_empty();
        let ended = Ended {
            report: has_failures.then(|| self.timed(report)),
            tests_passed: self.tests_passed(),
            ..Ended::default()
        };
        let status = Status { tests: self.status.tests, ..self.before.status.clone() };
        (ended, if self.has_tested { vec![Entry::status(&node.id, status)] } else { Vec::new() })
    }

    /// Whether a stop counts as a failure, so that the next run does not simply start the work again.
    fn is_recorded(&self, stop: Stop) -> bool {
        match stop {
            Stop::Shutdown | Stop::Superseded | Stop::Refreshed | Stop::LeaseLost => false,
            Stop::Requested => self.attempt.is_some(),
            Stop::TimedOut(_) | Stop::OverBudget { .. } => true,
        }
    }

    fn final_standing(&self, record: &NodeRecord, has_succeeded: bool) -> Standing {
        let is_applied = has_succeeded && (self.done.scope.is_some() || self.done.waits_for.is_none());
        match (&record.status.standing, &self.standing) {
            (Standing::Interrupted, _) if !has_succeeded => Standing::Interrupted,
            // A hold or a pin ends only once the change has been made, or the edit behind it would be forgotten.
            (_, Standing::Following) if has_succeeded && !is_applied => self.before.status.standing.clone(),
            (recorded, Standing::Following) if !is_applied => recorded.clone(),
            (_, wanted) => wanted.clone(),
        }
    }

    fn failure(&self, error: &Error) -> Failure {
        let node = self.node;
        let ledger = self.run.observer.store.ledger();
        let kind = match error.stop() {
            Some(Stop::OverBudget { .. }) => FailureKind::OverBudget,
            Some(Stop::Requested) => FailureKind::Stopped,
            _ => FailureKind::Error,
        };
        let (attempt, logic) = match &self.attempt {
            // What has changed upstream while it ran is no reason to start it again at once.
            Some(last) if kind == FailureKind::Stopped && last.logic == node.definition.logic => {
                (plan::attempt(node, &last.inputs, &ledger), last.logic)
            }
            Some(last) => (last.digest, last.logic),
            None => (plan::attempt(node, &Inputs::default(), &ledger), node.definition.logic),
        };
        let mut diagnostic = diagnose(node, error);
        if kind == FailureKind::Stopped {
            let run = format!("downriver run --model {}{}", shell_word(node.name()), self.run.flags);
            diagnostic =
                diagnostic.hint(format!("it runs again when it or an input changes, on its schedule, or with: {run}"));
        }
        let earlier = self.before.status.failure().filter(|earlier| earlier.attempt == attempt);
        // An input that cannot be observed gives its error at each turn, with no attempt made.
        if let Some(earlier) = earlier.filter(|earlier| earlier.error == diagnostic && self.attempt.is_none()) {
            return earlier.clone();
        }
        let count = earlier.map_or(0, |earlier| earlier.count) + 1;
        let delay = match kind {
            FailureKind::OverBudget => Some(RETRY.longest),
            _ if error.has_cause(Cause::Passing) || error.has_cause(Cause::Resources) => Some(RETRY.after(count)),
            _ => None,
        };
        Failure { attempt, logic, error: diagnostic, count, retry_at: delay.map(|delay| Utc::now() + delay), kind }
    }

    fn report(&mut self, step: Option<&Step>, record: &NodeRecord) -> NodeReport {
        let node = self.node;
        let done = std::mem::take(&mut self.done);
        let reason = done.reason.as_ref().or(self.attempt.as_ref().map(|attempt| &attempt.reason));
        let outcome = if done.scope.is_some() { Outcome::Built } else { Outcome::Unchanged };
        let mut report = NodeReport {
            scope: done.scope,
            rows_written: done.rows_written,
            rows_replaced: done.rows_replaced,
            partitions: done.partitions.map(|(loaded, removed)| PartitionCounts {
                loaded,
                removed,
                ..PartitionCounts::default()
            }),
            notes: done.notes,
            is_repeat: done.scope.is_none() && !done.has_new_errors && !self.has_tested && self.stands_as_before(),
            ..NodeReport::new(&node.id, node.name(), outcome, reason.map(Reason::to_string).unwrap_or_default())
        };
        let mut remedies = Vec::new();
        match &self.status.setback {
            Some(Setback::WaitsFor(file)) => (report.outcome, report.reason) = (Outcome::Held, waiting_for(file)),
            Some(Setback::Failed(failure)) if failure.kind == FailureKind::OverBudget => {
                report.outcome = Outcome::Held;
                report.reason = failure.error.message.clone();
                remedies.push(Remedy::ExceedBudget);
            }
            Some(Setback::Failed(failure)) => {
                report.outcome = if failure.kind == FailureKind::Stopped { Outcome::Skipped } else { Outcome::Failed };
                report.error = Some(failure.error.clone());
                if failure.kind == FailureKind::Stopped {
                    report.reason = Stop::Requested.to_string();
                } else if matches!(step, Some(Step::StillFailing(_))) {
                    "it failed before, and nothing has changed".clone_into(&mut report.reason);
                }
            }
            None => {}
        }
        match (step, &self.standing) {
            (Some(Step::Skip(skip)), _) => (report.outcome, report.reason) = (Outcome::Skipped, skip.to_string()),
            (Some(Step::Interrupted), _) => {
                report.outcome = Outcome::Held;
                report.reason = INTERRUPTED.to_owned();
                remedies.push(Remedy::RunOnce);
            }
            (Some(Step::Pinned(_)), _) => {
                report.notes.push("it was restored, and stays so until the next edit or refresh".to_owned())
            }
            (Some(Step::Hold(..) | Step::Build { .. }), Standing::Held(hold)) => {
                report.outcome = Outcome::Held;
                report.reason = hold.reason.clone();
                remedies.extend(remedies::for_hold(node, record));
                // Only a build could show it, so it is news even if the last one showed the same.
                report.is_repeat &= !(hold.was_built && matches!(step, Some(Step::Build { .. })));
            }
            _ => {}
        }
        report.notes.extend(remedies.into_iter().map(|remedy| remedy.text(node.name(), self.run.flags)));
        report
    }

    /// Whether no hold, failure or wait has begun in this turn.
    fn stands_as_before(&self) -> bool {
        let before = &self.before.status;
        let held_logic = |status: &Status| status.hold().map(|hold| hold.logic);
        (self.status.hold().is_none() || held_logic(&self.status) == held_logic(before))
            && (self.status.setback.is_none() || self.status.setback == before.setback)
    }

    /// Adds the tests that fail. Returns whether the node's readers must wait for that.
    fn report_tests(&self, report: &mut NodeReport, run_late: bool) -> bool {
        let Some(results) = self.status.tests.as_ref().filter(|results| !results.failed.is_empty() && !run_late) else {
            return false;
        };
        let mut failures = results.failed.values().cloned();
        let do_block = self.node.policy.failed_tests_block;
        if do_block {
            report.error = report.error.take().or_else(|| failures.next());
            if report.outcome != Outcome::Held {
                report.outcome = Outcome::Failed;
            }
        }
        report.notes.extend(failures.map(|failure| failure.to_string()));
        if report.reason.is_empty() {
            report.reason = format!("tests fail: {}", some_of(results.failed.keys()));
        }
        do_block
    }

    fn tests_passed(&self) -> usize {
        match &self.status.tests {
            Some(results) if self.has_tested => results.passed.len(),
            _ => 0,
        }
    }

    fn report_partitions(&self, report: &mut NodeReport, record: &NodeRecord) {
        let node = self.node;
        if node.partitioning.is_none() || report.outcome == Outcome::Skipped {
            return;
        }
        let counts = report.partitions.get_or_insert_default();
        counts.errored = record.errored_partitions().count();
        counts.missing = record.missing_partitions().count();
        if report.error.is_none()
            && let Some(error) = partitions::first_error(record)
        {
            let list = format!("downriver partitions {} --errored{}", shell_word(node.name()), self.run.flags);
            report.error = Some(node.error(error).hint(format!("list them with `{list}`")));
            if report.outcome == Outcome::Unchanged {
                report.outcome = Outcome::Failed;
            }
        }
    }

    /// Whether a reader would find no table. Only then does a node that is skipped by choice hold it back.
    fn is_missed(&self) -> bool {
        let graph = self.run.graph;
        let id = &self.node.id;
        let mut children = graph.children(id).iter().filter_map(|child| graph.nodes.get(child));
        !matches!(self.node.kind(), Kind::Assertion | Kind::Operation)
            && self.run.observer.store.object(id).is_none()
            && children.any(|child| child.definition.reads().any(|read| read == id))
    }

    fn timed(&self, report: NodeReport) -> NodeReport {
        let observer = self.run.observer;
        NodeReport {
            started_ms: (self.started - self.run.started).as_millis() as u64,
            elapsed_ms: self.started.elapsed().as_millis() as u64,
            bytes_billed: observer
                .warehouse
                .capabilities()
                .costs
                .are_billed()
                .then(|| observer.meter.of_node(&report.id)),
            reason: crate::secrets::redact_credentials(&report.reason),
            ..report
        }
    }

    fn entries(self, record: &NodeRecord, is_idle: bool) -> Vec<Entry> {
        let id = &self.node.id;
        let ledger = self.run.observer.store.ledger();
        let pay =
            |upstream: &TableId| Entry::Paid(id.clone(), upstream.clone(), record.owed[upstream].version, Payment::All);
        let mut entries: Vec<Entry> = upkeep::stray_debts(record, &ledger).into_iter().map(pay).collect();
        // No rows were written, but the file's path or what is upstream may have changed.
        if is_idle && let Some(built) = upkeep::restamped(self.node, record, &ledger) {
            entries.push(Entry::built(id, built));
        }
        if self.status != record.status {
            entries.push(Entry::status(id, self.status));
        }
        entries
    }
}
