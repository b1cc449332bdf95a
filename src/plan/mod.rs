//! All policy: what a node needs, and whether what was built may be published.
//!
//! Nothing here does I/O. [`decide`] gives a node's complete [`Step`] once its parents have finished.
//! Where a choice needs a measurement, a builder takes it and passes it to the function that chooses:
//! [`partitions::choose`], [`slice::choose`] or [`history::judge`].

mod accumulating;
pub mod ancestry;
mod ask;
pub mod backfill;
mod case;
mod decide;
mod derived;
mod facts;
pub mod history;
pub mod impact;
pub mod operations;
mod order;
pub mod partitions;
pub mod preview;
pub mod reach;
mod reason;
pub mod remedies;
pub mod renames;
pub mod replaced;
pub mod slice;
pub mod sources;
pub mod state;
mod step;
#[cfg(test)]
mod tests;
pub mod upgrade;
pub mod upkeep;

pub use ask::{Ask, Chosen, Demand, Initiator, Pick};
pub use decide::decide;
pub use facts::{Earlier, Facts, attempt, is_due, unobservable};
pub use reason::{Reason, WhyWhole};
pub use step::*;
