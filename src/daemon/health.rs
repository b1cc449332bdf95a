//! What a daemon remembers of its own runs, for `status`, metrics and notifications.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use itertools::Itertools;

use crate::reconcile::{Deployment, NodeReport, Outcome, Report};
use crate::sql::TableId;

#[derive(Clone, Default)]
pub struct Health {
    /// The project that the last run of everything began to apply.
    pub applied: Option<Arc<Deployment>>,
    pub last_report: Option<Report>,
    pub last_success: Option<DateTime<Utc>>,
    pub runs_ok: u64,
    pub runs_failed: u64,
    pub run_millis: u64,
    pub builds: BTreeMap<Outcome, u64>,
    /// Why the last run as a whole failed.
    pub error: Option<String>,
    pub remote_error: Option<String>,
    pub stale_sources: BTreeMap<String, DateTime<Utc>>,
    pub has_told_of_pause: bool,
    /// Grows with each node that ends, and with each run that is told of, and when the remote fails or recovers.
    pub changes: u64,
    /// The nodes that the last complete run found not to be in order.
    troubled: Vec<TableId>,
}

impl Health {
    /// Returns whether the project has been edited since the last run began.
    pub(super) fn begin(&mut self, deployment: &Arc<Deployment>) -> bool {
        self.applied.replace(deployment.clone()).is_none_or(|earlier| earlier.edition != deployment.edition)
    }

    pub(super) fn note_fetch(&mut self, error: Option<String>) {
        self.changes += u64::from(self.remote_error != error);
        self.remote_error = error;
    }

    pub(super) fn note_node(&mut self, node: &NodeReport) {
        *self.builds.entry(node.outcome).or_default() += 1;
        self.changes += 1;
    }

    /// Returns whether the report is news. `is_complete` is whether it covers every node.
    pub(super) fn note(&mut self, report: &Report, mut is_news: bool, is_complete: bool) -> bool {
        if !report.is_refused {
            // An error that only repeats is no news, and its end is.
            is_news |= std::mem::replace(&mut self.error, report.error.clone()) != report.error;
        }
        if report.ok && report.still_building.is_empty() {
            self.last_success = Some(Utc::now());
        }
        if is_complete && report.error.is_none() {
            is_news |= !self.stale_sources.keys().eq(report.stale_sources.keys());
            self.stale_sources.clone_from(&report.stale_sources);
            // A problem can end with nothing built, as when a file that errored is deleted.
            let troubled: Vec<TableId> =
                report.nodes.iter().filter(|node| !node.is_ok()).map(|node| node.id.clone()).sorted().collect();
            is_news |= self.troubled.iter().any(|id| !troubled.contains(id));
            self.troubled = troubled;
        }
        if is_news {
            // Their problems' end is told here, and is no news for the next complete run.
            let mended =
                Vec::from_iter(report.nodes.iter().filter(|node| node.outcome == Outcome::Built && node.is_ok()));
            self.troubled.retain(|id| !mended.iter().any(|node| node.id == *id));
            let runs = if report.ok { &mut self.runs_ok } else { &mut self.runs_failed };
            *runs += 1;
            self.changes += 1;
            self.run_millis += report.elapsed_ms;
            for node in report.nodes.iter().filter(|node| !node.is_repeat && !node.is_told_at_once()) {
                self.note_node(node);
            }
            self.last_report = Some(report.clone());
        }
        is_news
    }
}
