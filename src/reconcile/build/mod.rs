//! Builders: one function for each kind of [`Work`], which does it and says what it did.
//!
//! They hold no policy, only what makes the same work cheaper. What they measure, they pass to the
//! planner. Each writes the table that readers see through `publish`.

mod adopt;
mod backfill;
mod batches;
mod comparison;
mod context;
mod done;
mod export;
mod increment;
mod kept;
mod load;
mod loss;
mod operation;
mod order;
mod overwrites;
mod partitions;
mod publish;
mod reading;
mod rebuild;
mod retry;
mod revert;
mod slice;
mod state;
mod swap;
mod undo;
mod whole;

pub use context::{Build, Logic};
pub use done::Done;
pub use kept::bring_back;
pub use overwrites::keep_unknown_tables;
pub use partitions::delete_missing;
pub use rebuild::discard_staging;
pub use retry::diagnose;

use crate::error::Result;
use crate::graph::{Kind, SideEffects};
use crate::ledger::{Entry, Standing, Status};
use crate::plan::{Guard, Work};
use crate::reconcile::observe::files::{self, Needed};

pub fn perform(build: &Build<'_>, work: &Work) -> Result<Done> {
    if let Some(file) = file_to_wait_for(build, work)? {
        return Ok(Done::waiting_for(file));
    }
    if !matches!(work, Work::Adopt | Work::Patch) {
        note_if_irreversible(build)?;
    }
    match work {
        Work::Operation => operation::run(build),
        Work::Whole(affected) => whole::build(build, affected),
        Work::Slice { keys, affected } => slice::build(build, keys, affected),
        Work::Load(load) => load::perform(build, load),
        Work::Rebuild { start, guard } => rebuild::at_once(build, *start, *guard),
        Work::RebuildPartitions { affected, guard } => rebuild::by_partitions(build, affected, *guard),
        Work::Retire => kept::retire(build),
        Work::Adopt => adopt::adopt(build),
        Work::Revert { generation, catch_up, guard } => revert::revert(build, *generation, catch_up, *guard),
        Work::Patch => adopt::patch(build, None),
        Work::PatchWith(load) => adopt::patch(build, Some(load)),
        Work::Export => export::run(build),
    }
}

/// Half a row, once an accumulating table has it, could stay for good.
fn file_to_wait_for(build: &Build<'_>, work: &Work) -> Result<Option<String>> {
    let needed = match work {
        _ if !build.node.accumulates() => return Ok(None),
        Work::Load(_) | Work::PatchWith(_) | Work::Whole(_) | Work::Revert { .. } => Needed::Shared,
        Work::RebuildPartitions { guard: Guard::NoHistory, .. } => Needed::Shared,
        Work::Rebuild { .. } | Work::RebuildPartitions { .. } => Needed::All,
        Work::Operation | Work::Slice { .. } | Work::Retire | Work::Adopt | Work::Patch | Work::Export => {
            return Ok(None);
        }
    };
    files::unfinished(build.observer, build.run.graph, build.node, needed)
}

/// Where a crash or a failure would leave writes that cannot be undone, says so in the ledger first.
fn note_if_irreversible(build: &Build<'_>) -> Result<()> {
    let node = build.node;
    // An export after a table's query is simply made again with the table.
    let is_repeatable = node.kind() != Kind::Operation && build.capabilities().has_transactional_ddl;
    if node.side_effects != SideEffects::Outside || is_repeatable {
        return Ok(());
    }
    let status = Status { standing: Standing::Interrupted, ..build.record().status.clone() };
    build.commit(&mut *build.session()?, vec![Entry::status(&node.id, status)])
}
