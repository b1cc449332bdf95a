//! What a daemon remembers of its own runs, for metrics and notifications.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use crate::reconcile::{Outcome, Report};

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub is_hold: bool,
    pub text: String,
}

#[derive(Clone, Default)]
pub struct Health {
    pub last_report: Option<Report>,
    pub last_success: Option<DateTime<Utc>>,
    pub runs_ok: u64,
    pub runs_failed: u64,
    pub run_millis: u64,
    pub builds: BTreeMap<Outcome, u64>,
    /// By node, as of the last reconcile that looked at all of them. `None` before the first.
    pub problems: Option<BTreeMap<String, Problem>>,
    /// Why the last reconcile as a whole failed.
    pub error: Option<String>,
    pub remote_error: Option<String>,
    pub stale_sources: BTreeMap<String, DateTime<Utc>>,
    /// An edit that a look has compiled, and no reconcile has reported yet.
    pub has_unapplied_edit: bool,
}

impl Health {
    pub fn runs(&self) -> u64 {
        self.runs_ok + self.runs_failed
    }

    /// Returns whether the report is news.
    pub fn note(&mut self, report: &Report, mut is_news: bool, is_complete: bool) -> bool {
        if !report.is_refused {
            // An error that only repeats is no news, and its end is.
            is_news |= std::mem::replace(&mut self.error, report.error.clone()) != report.error;
            self.last_success = report.ok.then(Utc::now).or(self.last_success);
        }
        if is_complete && report.error.is_none() && !report.is_refused {
            is_news |= !self.stale_sources.keys().eq(report.stale_sources.keys());
            self.stale_sources.clone_from(&report.stale_sources);
            let mut earlier = self.problems.take().unwrap_or_default();
            let problems = self.problems.insert(BTreeMap::new());
            for node in &report.nodes {
                let text = node.error.as_ref().map_or_else(
                    || node.reason.clone(),
                    |error| format!("{}:{}: {}", error.file, error.line, error.message),
                );
                let problem = match node.outcome {
                    Outcome::Skipped => earlier.remove(&node.name),
                    outcome => (!node.is_ok()).then_some(Problem { is_hold: outcome == Outcome::Held, text }),
                };
                problems.extend(problem.map(|problem| (node.name.clone(), problem)));
            }
            if let Some(error) = report.errors.first().filter(|_| report.nodes.is_empty()) {
                problems.extend(earlier);
                problems.insert("the project".to_owned(), Problem { is_hold: false, text: error.to_string() });
            }
        }
        if is_news {
            *(if report.ok { &mut self.runs_ok } else { &mut self.runs_failed }) += 1;
            self.run_millis += report.elapsed_ms;
            report
                .nodes
                .iter()
                .filter(|node| !node.is_standing)
                .for_each(|node| *self.builds.entry(node.outcome).or_default() += 1);
            self.last_report = Some(report.clone());
        }
        is_news
    }
}
