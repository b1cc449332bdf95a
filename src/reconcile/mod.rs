//! One run: observe, plan, build, report. Every command and trigger that writes comes through here.
//!
//! `apply` has the steps of a run. `walk` takes its nodes in order, `job` is one node's turn, `build`
//! does the work, and `outcome` says what came of it. `scheduler` lets several runs go on at once.

mod admission;
mod adoption;
mod apply;
mod asks;
mod build;
mod carry_over;
mod checks;
pub mod data_tests;
mod deployment;
mod frontier;
pub mod history;
mod job;
pub mod maintenance;
mod memory;
mod observe;
mod outcome;
mod prepare;
pub mod preview;
mod progress;
mod prune;
mod rejections;
mod report;
mod request;
mod run;
mod scheduler;
mod store;
pub mod verify;
mod walk;
mod workspace;

pub use admission::errors_in;
pub use apply::reconcile;
pub use deployment::Deployment;
pub use observe::Typer;
pub use progress::{Progress, Queued};
pub use rejections::Rejections;
pub use report::*;
pub use request::{Refresh, Request, Shown, Trigger};
pub use scheduler::{Scheduler, Slots, Ticket};
pub use store::Store;
pub use workspace::{Gate, Workspace};
