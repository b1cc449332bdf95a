//! What only GoogleSQL has: projects and datasets, scripts, and wildcard tables.

pub mod names;
pub mod script;
pub mod shards;
