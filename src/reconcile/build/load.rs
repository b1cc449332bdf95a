//! The builders that add to a table, or replace a part of it.

use super::context::Build;
use super::done::Done;
use super::{backfill, increment, partitions};
use crate::error::Result;
use crate::plan::Load;

pub fn perform(build: &Build<'_>, load: &Load) -> Result<Done> {
    match load {
        Load::Increment(owed_backfill) => increment::run(build, *owed_backfill),
        Load::Partitions { pick, retries_errored } => partitions::load(build, pick, *retries_errored),
        Load::Restate(named) => backfill::restate(build, named),
        Load::RepeatBackfill(restated, period) => backfill::repeat(build, restated, period),
    }
}
