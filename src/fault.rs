//! Errors from an engine or a bucket, typed by what can be done about them.

use std::fmt;

#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// The number and text of the line at fault.
    pub line: Option<(usize, String)>,
    pub cause: Cause,
    /// Whether it is in a statement before or after the query.
    pub is_in_hook: bool,
    /// The service's own code for it, such as `notFound`.
    pub code: Option<String>,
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
    pub fn new(cause: Cause, message: String) -> Self {
        Self { message, line: None, cause, is_in_hook: false, code: None }
    }

    pub fn passing(message: String) -> Self {
        Self::new(Cause::Passing, message)
    }

    pub fn in_data(message: String) -> Self {
        Self::new(Cause::Data, message)
    }

    pub fn in_hook(message: String) -> Self {
        Self { is_in_hook: true, ..Self::in_data(message) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_in_hook {
            formatter.write_str("in a hook: ")?;
        }
        formatter.write_str(&self.message)
    }
}
