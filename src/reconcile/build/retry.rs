//! What follows an error in a builder: another attempt, or a message for the user.

use std::time::Duration;

use itertools::Itertools;

use super::context::Build;
use crate::backoff::Backoff;
use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::error::{Error, Result};
use crate::fault::Cause;
use crate::graph::{Kind, Node};
use crate::ledger::Standing;

const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);
const MOST_HINT_LINES: usize = 6;

/// Whether an attempt may use what only saves time: slices, and comparisons of old and new rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortcuts {
    Taken,
    Avoided,
}

/// Runs `work` again after an error that may pass, and without shortcuts if one of those failed.
pub fn retrying<T>(build: &Build<'_>, mut work: impl FnMut(Shortcuts) -> Result<T>) -> Result<T> {
    let node = build.node;
    let retry = &build.node.policy.retry;
    let backoff = Backoff {
        first: retry.delay,
        longest: if retry.doubles { LONGEST_DELAY.max(retry.delay) } else { retry.delay },
    };
    let mut attempt = 1;
    let mut shortcuts = Shortcuts::Taken;
    loop {
        let error = match work(shortcuts) {
            Err(error) if !error.is_stop() => error,
            result => return result,
        };
        if build.observer.store.is_in_doubt() || build.record().status.standing == Standing::Interrupted {
            return Err(error);
        }
        // A whole build is no cure for a rate limit, and may be billed far more.
        let is_rate_limit = build.capabilities().costs.are_billed() && error.has_cause(Cause::Passing);
        if matches!(error, Error::Shortcut(_)) && shortcuts == Shortcuts::Taken && !is_rate_limit {
            tracing::debug!("{}: a slice or comparison failed: {error}", node.name());
            shortcuts = Shortcuts::Avoided;
            continue;
        }
        let may_pass = match (&retry.patterns, error.fault()) {
            (Some(patterns), Some(fault)) => patterns.iter().any(|pattern| pattern.is_match(&fault.to_string())),
            _ => error.has_cause(Cause::Passing),
        };
        if !may_pass || attempt >= retry.attempts {
            return Err(error);
        }
        let delay = backoff.after(attempt);
        tracing::warn!(
            "{}: attempt {attempt} of {} failed; trying again in {delay:?}: {error}",
            node.name(),
            retry.attempts
        );
        build.observer.cancel.sleep(delay)?;
        attempt += 1;
    }
}

/// An error with its place in the node's file.
pub fn diagnose(node: &Node, error: &Error) -> Diagnostic {
    match error {
        Error::Project(diagnostic) => Diagnostic::clone(diagnostic),
        Error::Shortcut(inner) => diagnose(node, inner),
        Error::Fault(fault) => {
            let has_only_hooks = node.kind() == Kind::Operation || node.policy.reruns_on_its_rows;
            let text = if has_only_hooks { fault.message.clone() } else { fault.to_string() };
            // The engine puts its suggestions on the lines after the first.
            let mut lines = text.lines();
            let message = lines.next().unwrap_or_default();
            let hint = lines.filter(|line| !line.trim().is_empty()).take(MOST_HINT_LINES).join("\n");
            let (number, line) = fault.line.clone().unwrap_or_default();
            node.error_in_sql(message, number, &line).maybe_hint((!hint.is_empty()).then_some(hint))
        }
        Error::Stopped(stop @ Stop::TimedOut(_)) => {
            node.error(stop).hint("raise the model's `timeout`, or make the query cheaper")
        }
        other => node.error(other),
    }
}
