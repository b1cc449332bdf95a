//! When and how a node may run. None of this is logic.

use std::collections::BTreeSet;
use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Schedule;

#[derive(Clone, Debug)]
pub struct Policy {
    pub change_mode: ChangeMode,
    pub schedule: Option<Schedule>,
    pub start: Start,
    /// Why it never runs.
    pub disabled: Option<String>,
    /// Whether it must never be rebuilt from nothing.
    pub is_protected: bool,
    /// Whether a change of logic runs it again on the rows that it has, and not on an empty table.
    pub reruns_on_its_rows: bool,
    /// Whether a change upstream starts a run, or waits for the schedule.
    pub follows_upstream: bool,
    pub timeout: Duration,
    pub retry: Retry,
    pub failed_tests_block: bool,
    /// What it says that matters only in BigQuery, when it runs elsewhere.
    pub passed_over: BTreeSet<&'static str>,
}

/// Where `downriver.yaml` names a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Unnamed,
    Scheduled,
    Automatic,
    Manual,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            change_mode: ChangeMode::Reset,
            schedule: None,
            start: Start::Unnamed,
            disabled: None,
            is_protected: false,
            reruns_on_its_rows: false,
            follows_upstream: true,
            timeout: Duration::from_secs(3 * 60 * 60),
            retry: Retry::default(),
            failed_tests_block: true,
            passed_over: BTreeSet::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    /// A logic change rebuilds the table.
    #[default]
    Reset,
    /// A logic change waits for a user.
    Manual,
    /// A logic change applies to new rows only.
    Patch,
}

#[derive(Clone, Debug)]
pub struct Retry {
    /// Counts the first.
    pub attempts: u32,
    pub delay: Duration,
    pub doubles: bool,
    /// `None` leaves it to the engine to say which errors pass.
    pub patterns: Option<Vec<Regex>>,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 3, delay: Duration::from_secs(5), doubles: true, patterns: None }
    }
}
