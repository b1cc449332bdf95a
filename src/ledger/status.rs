//! All that is known of a node apart from its table.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub standing: Standing,
    /// What kept its last turn from finishing. A held node goes on loading, so it can have one too.
    pub setback: Option<Setback>,
    /// When its schedule was last served.
    pub ticked: Option<DateTime<Utc>>,
    pub tests: Option<TestResults>,
}

/// Whether the node's table follows its file.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    /// It does: an edit is applied at the next run.
    #[default]
    Following,
    /// A change waits for a user's consent. Meanwhile the table loads under the logic that it had.
    Held(Hold),
    /// A user restored the table, and this logic must not replace it.
    Pinned(Digest),
    /// Statements that no transaction covers have started and not finished. Only a user runs them again.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    Failed(Failure),
    /// It has not loaded this file, which is still being written.
    WaitsFor(String),
}

impl Status {
    pub fn hold(&self) -> Option<&Hold> {
        match &self.standing {
            Standing::Held(hold) => Some(hold),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.setback {
            Some(Setback::Failed(failure)) => Some(failure),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// All that the attempt depended on. While it stays the same, so would the error.
    pub attempt: Digest,
    pub logic: Digest,
    pub error: Diagnostic,
    /// How many attempts in a row have failed.
    pub count: u32,
    /// Set for an error that may pass by itself.
    pub retry_at: Option<DateTime<Utc>>,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Error,
    /// Nothing is wrong with the node but its price.
    OverBudget,
    /// A user stopped it.
    Stopped,
}

impl Failure {
    pub const LONGEST_DELAY: TimeDelta = TimeDelta::hours(1);

    /// A retry that is further off than any delay means that the clock was set back.
    pub fn is_due(&self, now: DateTime<Utc>) -> bool {
        self.retry_at.is_some_and(|time| time <= now || time > now + Self::LONGEST_DELAY * 2)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    /// The logic that was held, with all that is upstream of it.
    pub logic: Digest,
    /// For people.
    pub reason: String,
    /// Whether a build had to be paid for to learn this, so that it is not tried again unasked.
    pub was_built: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TestResults {
    /// The tests' logic and the versions of the tables that they read.
    pub subject: Digest,
    pub passed: Vec<String>,
    pub failed: BTreeMap<String, Diagnostic>,
}
