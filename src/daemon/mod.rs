//! A project on a warehouse, as commands and the web page see it, and the loop that keeps it up to date.
//!
//! `service` is the shared state. `runs` makes one run, `triggers` starts the automatic ones, and
//! `calls` answers commands, which reach a daemon through `socket`.

mod alerts;
mod caller;
mod calls;
mod engine;
mod git;
mod health;
mod home;
mod origin;
pub mod partitions;
pub mod pause;
pub mod plans;
mod polling;
mod queue;
pub mod reading;
pub mod runs;
mod service;
pub mod signals;
pub mod socket;
pub mod status;
pub mod stop;
mod triggers;
mod watcher;

pub use caller::Caller;
pub use calls::{Call, answer};
pub use engine::{locate, locate_deployed, open as open_warehouse, production};
pub use home::Home;
pub use service::{Listener, Role, Service, Setting};
pub use triggers::{Settings, keep_up_to_date};
