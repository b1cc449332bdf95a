//! downriver keeps a warehouse equal to a folder or git branch of SQL, and rebuilds as little as
//! it can. `docs/architecture.md` is the map of these modules.

// The public modules are those that tests use. The compiler finds dead code in the others.
mod backoff;
mod cancel;
mod capabilities;
pub mod cli;
pub mod compile;
mod daemon;
mod diagnostic;
mod digest;
mod error;
mod fault;
pub mod graph;
pub mod http;
mod inputs;
mod ledger;
mod plan;
mod reconcile;
pub mod runtime;
mod secrets;
pub mod snapshot;
mod source;
pub mod sql;
mod stamp;
mod warehouse;
mod web;
mod wording;
pub use plan::backfill;
