//! The changes of which the ledger's log consists.

use chrono::{DateTime, DurationRound, TimeDelta, Utc};

use super::debt::{Backlog, Owed, Payment};
use super::records::{Built, Generation, Kept, Partition, Project, Source};
use super::status::Status;
use crate::sql::TableId;

/// One change to the ledger. `None` removes the record.
#[derive(Clone, Debug)]
pub enum Entry {
    Project(Box<Project>),
    Built(TableId, Option<Box<Built>>),
    Status(TableId, Box<Status>),
    Partition(TableId, Generation, String, Option<Box<Partition>>),
    ForgetPartitions(TableId, Generation),
    /// What the first node has yet to absorb from the second.
    Owed(TableId, TableId, Box<Owed>),
    /// The first node has absorbed the second's changes up to a version. A later change stays owed.
    Paid(TableId, TableId, u64, Payment),
    Backlog(TableId, Option<Backlog>),
    /// Removes all of a node's debts, and its backlog.
    ForgetDebts(TableId),
    Staging(TableId, Option<Box<Built>>),
    Kept(TableId, Generation, Option<Box<Kept>>),
    Source(TableId, Option<Box<Source>>),
    /// Adds to the bytes billed for automatic work in the hour that starts at this time.
    Spent(DateTime<Utc>, u64),
}

impl Entry {
    pub fn spent(now: DateTime<Utc>, bytes: u64) -> Self {
        Self::Spent(now.duration_trunc(TimeDelta::hours(1)).unwrap_or(now), bytes)
    }

    pub fn built(id: &TableId, built: Built) -> Self {
        Self::Built(id.clone(), Some(Box::new(built)))
    }

    pub fn staging(id: &TableId, built: Built) -> Self {
        Self::Staging(id.clone(), Some(Box::new(built)))
    }

    pub fn status(id: &TableId, status: Status) -> Self {
        Self::Status(id.clone(), Box::new(status))
    }

    pub fn owed(reader: &TableId, upstream: &TableId, owed: Owed) -> Self {
        Self::Owed(reader.clone(), upstream.clone(), Box::new(owed))
    }

    pub fn kept(id: &TableId, generation: Generation, kept: Kept) -> Self {
        Self::Kept(id.clone(), generation, Some(Box::new(kept)))
    }

    pub fn partition(id: &TableId, generation: Generation, key: &str, partition: Partition) -> Self {
        Self::Partition(id.clone(), generation, key.to_owned(), Some(Box::new(partition)))
    }

    /// The entries that forget a kept table.
    pub fn forget_kept(id: &TableId, generation: Generation) -> [Self; 2] {
        [Self::Kept(id.clone(), generation, None), Self::ForgetPartitions(id.clone(), generation)]
    }

    /// The node whose own turn writes this entry. A debt is written in the turn of the table upstream.
    pub fn author(&self) -> Option<&TableId> {
        match self {
            Self::Project(_) | Self::Owed(..) | Self::Source(..) | Self::Spent(..) => None,
            Self::Built(id, _)
            | Self::Status(id, _)
            | Self::Partition(id, ..)
            | Self::ForgetPartitions(id, _)
            | Self::Paid(id, ..)
            | Self::Backlog(id, _)
            | Self::ForgetDebts(id)
            | Self::Staging(id, _)
            | Self::Kept(id, ..) => Some(id),
        }
    }
}
