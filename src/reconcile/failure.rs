//! What follows an error in a node: another attempt, or a record of it for the user.

use anyhow::Result;
use chrono::{TimeDelta, Utc};

use super::Outcome;
use super::job::Job;
use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::Kind;
use crate::ledger::Failure;
use crate::plan::{self, history};
use crate::warehouse::{Cause, Fault, IN_HOOK};

/// Marks an error in work that only saves time, so that the node is built again without it.
#[derive(Debug)]
pub struct ShortcutFailed;

impl std::fmt::Display for ShortcutFailed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a slice or comparison failed")
    }
}

impl Job<'_> {
    /// Runs `work` again after an error that may pass, and without shortcuts if one of those failed.
    pub fn retrying<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let retry = &self.node.policy.retry;
        let (mut attempts, mut delay) = (1, retry.delay);
        loop {
            let error = match work(self) {
                Err(error) if !error.is::<Stop>() => error,
                other => return other,
            };
            if self.pass.store.is_in_doubt() || self.record().status.is_cut_off {
                return Err(error);
            }
            // A whole build is no cure for a rate limit, and may cost far more.
            let is_passing = self.pass.warehouse.cloud().is_some()
                && error.downcast_ref::<Fault>().is_some_and(|fault| fault.cause == Cause::Passing);
            if error.is::<ShortcutFailed>() && !is_passing && std::mem::take(&mut self.takes_shortcuts) {
                tracing::debug!("{}: {error:#}", self.node.name());
                continue;
            }
            let may_pass = error.downcast_ref::<Fault>().is_some_and(|fault| match &retry.patterns {
                Some(patterns) => patterns.iter().any(|pattern| pattern.is_match(&fault.message)),
                None => fault.cause == Cause::Passing,
            });
            if !may_pass || attempts >= retry.attempts {
                return Err(error);
            }
            tracing::warn!(
                "{}: attempt {attempts} of {} failed; trying again in {delay:?}: {error:#}",
                self.node.name(),
                retry.attempts
            );
            self.cancel.sleep(delay)?;
            (attempts, delay) = (attempts + 1, if retry.doubles { delay.saturating_mul(2) } else { delay });
        }
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        let known = self.record().status.clone();
        if let Some(stop @ (Stop::Shutdown | Stop::Superseded | Stop::Overtaken)) = error.downcast_ref::<Stop>() {
            (self.status, self.report.outcome, self.report.reason) = (known, Outcome::Skipped, stop.to_string());
            self.report.stop = Some(*stop);
            return;
        }
        let diagnostic = self.diagnose(error);
        let attempt: Digest = self.with_facts(|facts| plan::attempt(self.node, facts));
        let earlier = known.failure.filter(|failure| failure.attempt == attempt);
        let is_unchanged =
            earlier.as_ref().is_some_and(|failure| failure.error == diagnostic) && self.report.reason.is_empty();
        let count = earlier.as_ref().map_or(0, |failure| failure.count) + u32::from(!is_unchanged);
        let may_pass =
            error.downcast_ref::<Fault>().is_some_and(|fault| matches!(fault.cause, Cause::Passing | Cause::Resources));
        let is_over_budget = matches!(error.downcast_ref(), Some(Stop::OverBudget { .. }));
        let retry_at = is_over_budget
            .then(|| Utc::now() + Failure::LONGEST_DELAY)
            .or(may_pass.then(|| Utc::now() + TimeDelta::seconds(5 << count.min(10)).min(Failure::LONGEST_DELAY)));
        // A failed rebuild must not end a hold or a pin, or the upstream change behind it would be forgotten.
        (self.status.hold, self.status.pinned_against) = (self.status.hold.take().or(known.hold), known.pinned_against);
        self.status.is_cut_off = known.is_cut_off;
        self.status.failure = Some(Failure {
            attempt,
            logic: self.node.definition.logic,
            error: diagnostic.clone(),
            count,
            retry_at,
            is_over_budget,
        });
        (self.report.outcome, self.report.error, self.report.is_standing) =
            (Outcome::Failed, Some(diagnostic), is_unchanged);
        self.report_budget();
    }

    pub fn diagnose(&self, error: &anyhow::Error) -> Diagnostic {
        match (error.downcast_ref::<Diagnostic>(), error.downcast_ref::<Fault>()) {
            (Some(diagnostic), _) => diagnostic.clone(),
            (_, Some(fault)) => {
                let (number, text) = fault.line.clone().unwrap_or_default();
                // The engine puts its suggestions on the lines after the first.
                let (message, hint) = fault
                    .message
                    .split_once('\n')
                    .map_or((fault.message.as_str(), None), |(first, rest)| (first, Some(rest)));
                let hint = hint.map(|hint| {
                    hint.lines().filter(|line| !line.trim().is_empty()).take(6).collect::<Vec<_>>().join("\n")
                });
                let has_only_hooks = self.node.kind() == Kind::Operation || self.node.policy.reruns_on_its_rows;
                let message = message.strip_prefix(IN_HOOK).filter(|_| has_only_hooks).unwrap_or(message);
                self.node.error_in_sql(message, number, &text).maybe_hint(hint)
            }
            _ => match error.downcast_ref::<Stop>() {
                Some(stop @ Stop::TimedOut(_)) => {
                    self.node.error(stop).hint("raise the model's `timeout`, or make the query cheaper")
                }
                Some(stop) => self.node.error(stop),
                None => self.node.error(format!("{error:#}")),
            },
        }
    }

    /// Work that only the budget stops is held, and has not failed.
    pub fn report_budget(&mut self) {
        if let Some(error) = self.report.error.take_if(|_| self.status.is_over_budget()) {
            (self.report.outcome, self.report.reason) = (Outcome::Held, error.message);
            self.report.notes.push(history::OVER_BUDGET.to_owned());
        }
    }
}
