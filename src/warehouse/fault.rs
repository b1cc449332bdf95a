//! Errors from an engine, typed by what can be done about them.

use std::fmt;

/// Starts the message of a fault in a statement before or after the query.
pub const IN_HOOK: &str = "in a hook: ";

/// Marks an error of a commit that is known not to have taken effect.
#[derive(Debug)]
pub struct NotCommitted;

impl fmt::Display for NotCommitted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("nothing was changed")
    }
}

/// Marks an error in keeping a table's old rows for a comparison.
#[derive(Debug)]
pub struct CannotWatch;

impl fmt::Display for CannotWatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the old rows could not be kept")
    }
}

/// An error from the engine.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// The number and text of the line at fault.
    pub line: Option<(usize, String)>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The SQL is wrong, whatever the data.
    Query,
    Data,
    /// Worth trying again at once: a dropped connection, a conflict.
    Passing,
    /// Worth trying again later: a full disk, too little memory.
    Resources,
}

impl Fault {
    pub fn passing(message: String) -> Self {
        Self { message, line: None, cause: Cause::Passing }
    }

    pub fn in_data(message: String) -> Self {
        Self { message, line: None, cause: Cause::Data }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
