//! The account of a run, for people: each node as it ends, and then the rest.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use parking_lot::Mutex;

use super::output::{commit_line, one_line, print_json};
use crate::daemon::Listener;
use crate::reconcile::{NodeReport, Outcome, Report, Scope};
use crate::wording::{count, duration, some_of, staleness};

/// Logs runs. A daemon keeps one, which repeats no warning while that still holds.
#[derive(Default)]
pub struct Reporter {
    /// Whether each report is printed too.
    json: bool,
    warnings: Mutex<BTreeSet<String>>,
    notes: Mutex<BTreeSet<String>>,
}

impl Reporter {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    fn warn(&self, report: &Report) {
        let stale = report.stale_sources.iter().map(|(name, since)| format!("{name} is stale: {}", staleness(*since)));
        let warnings = report.warnings.iter().map(ToString::to_string).chain(stale).collect_vec();
        let mut told = self.warnings.lock();
        for warning in warnings.iter().filter(|warning| !told.contains(*warning)) {
            tracing::warn!("{warning}");
        }
        // Only a run of everything shows that a warning no longer holds.
        if report.request.is_none() && report.error.is_none() && report.still_building.is_empty() && !report.is_refused
        {
            told.clear();
        }
        told.extend(warnings);
    }
}

impl Listener for Reporter {
    fn node_ended(&self, node: &NodeReport) {
        log_node(node);
    }

    fn run_ended(&self, report: &Report) {
        self.warn(report);
        for error in &report.errors {
            tracing::error!("{error}");
        }
        let mut skipped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for node in report.nodes.iter().filter(|node| !node.is_told_at_once()) {
            match &node.error {
                Some(error) if report.errors.contains(error) => {}
                None if node.outcome == Outcome::Skipped => skipped.entry(&node.reason).or_default().push(&node.name),
                _ => log_node(node),
            }
        }
        for (reason, names) in skipped {
            tracing::info!("skipped {}: {reason}", some_of(names));
        }
        for note in report.notes.iter().filter(|note| self.notes.lock().insert(String::clone(note))) {
            tracing::info!("{note}");
        }
        match &report.error {
            Some(error) => tracing::error!("{error}"),
            None if report.is_refused => tracing::error!("{}", summary(report)),
            None => tracing::info!("{}", summary(report)),
        }
        if self.json {
            print_json(report);
        }
    }
}

/// What went right and what went wrong each get a line of their own.
pub fn log_node(node: &NodeReport) {
    let name = one_line(&node.name);
    let notes = node.notes.iter().map(|note| format!("\n  {note}")).join("");
    match (node.outcome, &node.error) {
        (Outcome::Built | Outcome::Unchanged, None) => tracing::info!("{}{notes}", node_line(node)),
        (Outcome::Built | Outcome::Unchanged, Some(error)) => {
            tracing::info!("{}", node_line(node));
            tracing::error!("in {name}: {error}{notes}");
        }
        (Outcome::Failed, error) => {
            let error = error.as_ref().map_or_else(|| node.reason.clone(), ToString::to_string);
            tracing::error!("{name} failed{}: {error}{notes}", work(node));
        }
        (Outcome::Held, error) => {
            tracing::warn!("{name} is held{}: {}{notes}", work(node), one_line(&node.reason));
            if let Some(error) = error {
                tracing::error!("in {name}: {error}");
            }
        }
        (Outcome::Skipped, error) => {
            let hint = error.iter().flat_map(|error| &error.hint).map(|hint| format!("\n  hint: {hint}")).join("");
            tracing::warn!("{}{hint}", node_line(node));
        }
    }
}

pub fn node_line(node: &NodeReport) -> String {
    let reason = if node.reason.is_empty() { String::new() } else { format!(": {}", node.reason) };
    one_line(&format!("{} {}{}{reason}", node.outcome, node.name, work(node)))
}

/// What a node wrote, in brackets. Empty if it wrote nothing.
fn work(node: &NodeReport) -> String {
    let Some(scope) = node.scope else { return String::new() };
    let mut parts = Vec::new();
    match node.partitions.filter(|partitions| partitions.loaded + partitions.removed > 0) {
        Some(partitions) => {
            parts.push(count(partitions.loaded, "partition"));
            if partitions.removed > 0 {
                parts.push(format!("{} removed", partitions.removed));
            }
        }
        None => parts.push(scope.to_string()),
    }
    let rows = count(node.rows_written, "row");
    match (scope, node.rows_written, node.rows_replaced) {
        (Scope::Full, 0, _) => {}
        (Scope::Full, ..) | (_, _, 0) => parts.push(rows),
        (_, 0, deleted) => parts.push(format!("{} deleted", count(deleted, "row"))),
        (_, written, replaced) if written == replaced => parts.push(rows),
        (_, _, replaced) => parts.push(format!("{rows} in place of {replaced}")),
    }
    format!(" ({}, {}{})", parts.join(", "), duration(node.elapsed_ms), billed(node.bytes_billed))
}

fn billed(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!(", {} billed", bytesize::ByteSize(bytes))).unwrap_or_default()
}

pub fn summary(report: &Report) -> String {
    let commit = report.commit.as_ref().map(commit_line);
    if report.is_refused {
        return format!("refused {}; nothing of it is applied", commit.unwrap_or_default());
    }
    let outcomes = [Outcome::Built, Outcome::Failed, Outcome::Held, Outcome::Skipped];
    let counts = outcomes
        .map(|outcome| (report.count(outcome), outcome))
        .into_iter()
        .chain([(report.untouched, Outcome::Unchanged)]);
    let mut text =
        counts.filter(|(number, _)| *number > 0).map(|(number, outcome)| format!("{number} {outcome}")).join(", ");
    if text.is_empty() {
        text += "nothing built";
    }
    text += &format!(" in {}{}", duration(report.elapsed_ms), billed(report.bytes_billed));
    if let Some(commit) = commit {
        text += &format!(", at {commit}");
    }
    if report.tests_passed > 0 {
        text += &format!("; {} passed", count(report.tests_passed, "test"));
    }
    if !report.still_building.is_empty() {
        text += &format!("; still building {}", some_of(&report.still_building));
    }
    text
}
