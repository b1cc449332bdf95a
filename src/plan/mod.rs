//! Decides what a node needs, from its definition, the ledger and its inputs' versions.
//!
//! Nothing here does I/O. A reconcile asks about each node once its parents have finished.

pub mod ancestry;
pub mod backfill;
mod decide;
pub mod earlier;
pub mod history;
pub mod impact;
pub mod operations;
mod order;
pub mod partitions;
pub mod preview;
pub mod reach;
pub mod renames;
pub mod sources;
pub mod upgrade;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};

pub use decide::{LARGEST_SLICED_SHARE, attempt, decide, is_due, unobservable, without_stray_debts};

use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::ledger::{Generation, Inputs, Ledger, Values};
use crate::sql::lineage::Changed;

/// What is known of one node when it is decided.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub graph: &'a Graph,
    pub ledger: &'a Ledger,
    /// Whether the warehouse has a table or view of the node's name.
    pub exists: bool,
    pub inputs: &'a Inputs,
    pub ask: &'a Ask,
    pub now: DateTime<Utc>,
    pub is_dev: bool,
}

/// What was asked of one node, beyond bringing it up to date.
#[derive(Clone, Debug, Default)]
pub struct Ask {
    /// A user started the run, so what failed is tried again.
    pub by_user: bool,
    /// Partition lists that cannot be watched are listed again.
    pub relist: bool,
    /// The node was selected for a refresh.
    pub forced: bool,
    /// It was chosen by name or tag, or as a relative of one that was.
    pub is_selected: bool,
    pub full: bool,
    pub keep_history: bool,
    /// Keys, values or date ranges.
    pub partitions: BTreeSet<String>,
    pub errored_partitions: bool,
    /// Its rebuild is held, and it goes on loading under the logic that it had.
    pub is_held: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Nothing,
    /// Build a derived table or view whole. Only this part of it can come out different.
    Whole(Changed),
    /// Recompute the rows with these values of one of these output columns.
    Slice {
        keys: BTreeMap<String, Values>,
        reach: Changed,
    },
    /// Load the partitions that are new, changed or asked for.
    Partitions,
    Increment,
    /// Replace these partitions of a table that has no partition list, from its full query.
    Backfill(BTreeSet<String>),
    /// Build beside the table, and swap.
    Rebuild(Changed),
    /// Take over a table that the ledger does not know.
    Adopt,
    /// Bring back the kept table that this same logic built.
    Revert(Generation),
    /// Apply new logic to new rows only.
    Patch,
    /// Run the hooks that export, grant or describe, on the table as it is.
    Export,
    /// Do not apply the new logic. The node goes on loading with the old.
    Hold,
    /// Like a hold, but one that the user chose with `restore`.
    Pinned,
    Skip,
    /// It failed, and nothing has changed since.
    StillFailing(Diagnostic),
}

impl Action {
    pub fn because(self, reason: impl Into<String>) -> Step {
        Step { action: self, reason: reason.into() }
    }
}
