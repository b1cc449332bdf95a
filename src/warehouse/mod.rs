//! What a run asks of an engine. Engines hold only their SQL spelling and transport.

pub mod bigquery;
mod columns;
pub mod duckdb;
mod meter;
mod rows;
mod session;
mod sources;
mod standard;
mod write;

use std::sync::Arc;

pub use meter::{Budget, Meter};
pub use rows::Rows;
pub use session::{CommitError, Delta, LedgerLog, Object, Objects, Reader, Session, Stored, Tables};
pub use sources::{Inspected, Part, SourceWatcher};
pub use standard::Predicate;
pub use write::*;

use crate::cancel::Cancel;
use crate::capabilities::Capabilities;
use crate::error::{Result, refuse};
use crate::fault::Fault;
use crate::graph::Setup;
use crate::ledger::FORMAT;
use crate::sql::TableName;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub trait Warehouse: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Applies from the next session on.
    fn configure(&self, setup: &Setup);

    /// Makes the next session run `init_sql` again, as it would had the warehouse been closed meanwhile.
    fn repeat_init_sql(&self) {}

    /// Whether `setup` can only be had by [`Warehouse::restart`], as when it attaches another file.
    fn must_restart_for(&self, _setup: &Setup) -> bool {
        false
    }

    /// Forgets all that earlier set-ups left in the engine, once no session is open.
    fn restart(&self, _cancel: &Cancel) -> Result<()> {
        Ok(())
    }

    /// Waits while another program holds the warehouse.
    fn session(&self, cancel: &Cancel) -> Result<Box<dyn Session + '_>>;

    /// Needs none of the project's set-up, which may be broken, and must not run in a newer release's file.
    fn read_ledger(&self, cancel: &Cancel) -> Result<Stored> {
        self.session(cancel)?.read_ledger()
    }

    /// For [`KeepOpen`], which pairs this with [`Warehouse::remove_user`].
    fn add_user(&self);

    fn remove_user(&self) -> Result<()>;

    /// Does ahead of time what the next session would have to.
    fn warm_up(&self) {}

    /// Opens the warehouse without waiting for another program. Call only while it is kept open.
    fn open_now(&self) -> Result<()> {
        Ok(())
    }

    /// Whether another program may have written to it since our last session.
    fn may_have_changed(&self) -> bool;

    /// The program that a session is waiting for.
    fn blocked_by(&self) -> Option<String>;

    /// For each query, the error that the engine's own parser gives. Touches no data.
    fn syntax_errors(&self, queries: &[&str]) -> Result<Vec<Option<Fault>>>;

    /// How many nodes should build at once.
    fn concurrency(&self) -> usize;

    /// The bytes that a query would be billed. `None` if that cannot be told, as when a table is not there yet.
    fn estimate(&self, _cancel: &Cancel, _query: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// For an engine whose metadata shows changes to the tables that others fill.
    fn source_watcher(&self) -> Option<&dyn SourceWatcher> {
        None
    }
}

/// While this lives, the warehouse stays open between sessions.
pub struct KeepOpen(Option<Arc<dyn Warehouse>>);

impl KeepOpen {
    pub fn new(warehouse: Arc<dyn Warehouse>) -> Self {
        warehouse.add_user();
        Self(Some(warehouse))
    }

    /// Like dropping it, but gives the error in closing the warehouse, as on a full disk.
    pub fn close(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |warehouse| warehouse.remove_user())
    }
}

impl Drop for KeepOpen {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|warehouse| warehouse.remove_user()) {
            tracing::debug!("{error}");
        }
    }
}

/// The table that lists what `init_sql` has made.
pub fn init_sql_record() -> TableName {
    TableName::new(crate::ledger::OWN_SCHEMA, "init_sql")
}

fn check_format(format: u64) -> Result<()> {
    if format > FORMAT.into() {
        refuse!("this warehouse has ledger format {format}, and this release reads up to {FORMAT}; upgrade downriver");
    }
    Ok(())
}
