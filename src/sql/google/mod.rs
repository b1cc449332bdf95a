//! What only GoogleSQL has: projects and datasets, scripts, and wildcard tables.

pub mod names;
pub mod picked;
pub mod script;
pub mod shards;

/// BigQuery bills no query for fewer bytes.
pub const LEAST_BILLED: u64 = 10 << 20;
