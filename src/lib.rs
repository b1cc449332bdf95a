//! downriver keeps a warehouse equal to a folder or git branch of SQL, and rebuilds as little as
//! it can. `docs/architecture.md` is the map of these modules.

pub mod cancel;
pub mod cli;
pub mod compile;
pub mod daemon;
pub mod diagnostic;
pub mod digest;
pub mod graph;
pub mod http;
pub mod inputs;
pub mod ledger;
pub mod plan;
pub mod reconcile;
pub mod runtime;
pub mod secrets;
pub mod snapshot;
pub mod source;
pub mod sql;
pub mod warehouse;
pub mod web;
pub mod wording;
