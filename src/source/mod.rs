//! Snapshots of folders and of git commits.

mod checkout;
pub mod folder;
pub mod remote;
pub mod tree;

pub use checkout::{Checkout, UnpackError};
