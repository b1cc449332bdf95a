//! Finds the facts that the planner goes by. It reads files, metadata and rows, and changes none.

pub mod files;
mod inputs;
mod observer;
pub mod partitions;
pub mod purged;
pub mod reading;
pub mod sources;
mod translation;

pub use inputs::{earlier, inputs, outside_table};
pub use observer::Observer;
pub use translation::Typer;
