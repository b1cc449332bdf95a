//! The planner's answer for one node. It is complete: whoever carries it out decides nothing again.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ask::Pick;
use super::reason::Reason;
use crate::ledger::{Failure, Generation, Hold, Keys, Values};
use crate::sql::lineage::Changed;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// It is up to date.
    Idle,
    Skip(Skip),
    /// It failed, and nothing has changed since.
    StillFailing(Failure),
    Build {
        reason: Reason,
        /// In this order.
        work: Vec<Work>,
        /// For work whose result may turn out to need a hold.
        if_held: Meanwhile,
    },
    /// A change waits for a user's consent.
    Hold(Hold, Meanwhile),
    /// A user restored the table, and it keeps the logic that it had then.
    Pinned(Meanwhile),
    /// See [`crate::ledger::Standing::Interrupted`].
    Interrupted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Skip {
    /// With the reason that its format gives.
    Disabled(String),
    Manual,
    Scheduled,
}

/// What a node does while its new logic is not applied. Nothing here can lead to another hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Meanwhile {
    Nothing,
    /// Its earlier SQL can no longer be rendered.
    CannotLoad,
    /// Loading under its earlier SQL failed, and nothing has changed since.
    StillFailing(Failure),
    /// Under its earlier SQL.
    Load(Reason, Vec<Load>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// Run an operation's statements.
    Operation,
    /// Build a table or view in place. Only this part of it can come out different.
    Whole(Changed),
    /// Recompute the rows with the stale values of one key.
    Slice {
        keys: Keys,
        affected: Changed,
    },
    Load(Load),
    /// Build a table beside the one that has history, and swap.
    Rebuild {
        start: Start,
        guard: Guard,
    },
    /// Load every partition into a table beside the node's own, and swap.
    RebuildPartitions {
        affected: Changed,
        guard: Guard,
    },
    /// Keep an accumulating table, and put a view or an operation in its place.
    Retire,
    /// Take over a table that the ledger does not know.
    Adopt,
    /// Bring back the kept table that this same logic built, and load what it lacks.
    Revert {
        generation: Generation,
        catch_up: Vec<Load>,
        guard: Guard,
    },
    /// Take the new logic for the table as it is.
    Patch,
    /// The same, in one commit with a load of the partitions that a user named. If that load is
    /// refused or stopped, the table keeps its logic.
    PatchWith(Load),
    /// Run the hooks that export, grant or describe, on the table as it is.
    Export,
}

/// Work that adds to a table, or replaces a part of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Load {
    Increment(OwedBackfill),
    /// Load the partitions that are new or changed or, if there is a pick, only those.
    Partitions {
        pick: Pick,
        retries_errored: bool,
    },
    /// Replace the partitions that a user named, from the full query of a table with no partition list.
    Restate(BTreeSet<String>),
    /// The same, after a backfill of these partitions upstream.
    RepeatBackfill(BTreeSet<String>, Period),
}

/// What becomes of a backfill upstream when an incremental run absorbs new data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwedBackfill {
    /// It stays owed, if there is one.
    Stays,
    /// The table has no date column by which to repeat it.
    CannotBeRepeated,
}

/// The rows that a backfill replaces.
#[derive(Clone, Debug, PartialEq)]
pub enum Period {
    /// Those in which an expression has the values that changed upstream.
    Changed { expression: String, values: Values },
    /// Those that these texts of `--partition` select.
    Named(BTreeSet<String>),
}

/// What a rebuilt table starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Nothing,
    /// A copy of the rows that the table has.
    OwnRows,
}

/// Whether a table that takes another's place may be published whatever it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The other holds no history, or there is none.
    NoHistory,
    /// It may, and the other is kept.
    Consented,
    /// It is held if it would lose history.
    Protected,
}

/// How much of a table is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Full,
    Partitions,
    Slice,
    Incremental,
}

impl Step {
    /// For work that cannot be held.
    pub(super) fn build(reason: Reason, work: impl IntoIterator<Item = Work>) -> Self {
        Self::Build { reason, work: Vec::from_iter(work), if_held: Meanwhile::Nothing }
    }

    /// Whether carrying it out writes to the warehouse.
    pub fn has_work(&self) -> bool {
        matches!(self, Self::Build { .. } | Self::Hold(_, Meanwhile::Load(..)) | Self::Pinned(Meanwhile::Load(..)))
    }
}

impl Work {
    pub fn scope(&self) -> Scope {
        match self {
            Self::Operation | Self::Whole(_) | Self::Rebuild { .. } | Self::RebuildPartitions { .. } | Self::Retire => {
                Scope::Full
            }
            Self::Slice { .. } => Scope::Slice,
            Self::Load(load) | Self::PatchWith(load) => load.scope(),
            Self::Revert { catch_up, .. } => catch_up.last().map_or(Scope::Incremental, Load::scope),
            Self::Adopt | Self::Patch | Self::Export => Scope::Incremental,
        }
    }

    /// The part of the table that can come out different.
    pub fn affected(&self) -> Changed {
        match self {
            Self::Whole(affected) | Self::Slice { affected, .. } | Self::RebuildPartitions { affected, .. } => {
                affected.clone()
            }
            Self::Adopt | Self::Patch | Self::Export => Changed::NOTHING,
            Self::Operation
            | Self::Load(_)
            | Self::PatchWith(_)
            | Self::Rebuild { .. }
            | Self::Retire
            | Self::Revert { .. } => Changed::Rows,
        }
    }

    pub fn guard(&self) -> Guard {
        match self {
            Self::Rebuild { guard, .. } | Self::RebuildPartitions { guard, .. } | Self::Revert { guard, .. } => *guard,
            Self::Operation
            | Self::Whole(_)
            | Self::Slice { .. }
            | Self::Load(_)
            | Self::Retire
            | Self::Adopt
            | Self::Patch
            | Self::PatchWith(_)
            | Self::Export => Guard::NoHistory,
        }
    }
}

impl Load {
    pub fn scope(&self) -> Scope {
        match self {
            Self::Increment(_) => Scope::Incremental,
            Self::Partitions { .. } | Self::Restate(_) | Self::RepeatBackfill(..) => Scope::Partitions,
        }
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Disabled(reason) => reason,
            Self::Manual => "it is manual",
            Self::Scheduled => "it runs on its schedule",
        })
    }
}
