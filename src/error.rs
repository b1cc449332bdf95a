//! The one error type. Its variants are told apart by the next move: retry, report, or end the command.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::fault::{Cause, Fault};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub enum Error {
    /// The work was told to stop. Nothing is wrong with it.
    Stopped(Stop),
    /// From an engine or a bucket. Its [`Cause`] says whether another attempt can help.
    Fault(Box<Fault>),
    /// A fault in a project file.
    Project(Box<Diagnostic>),
    /// The call cannot be honoured as given.
    Refused(String),
    /// A run was to do what a plan showed, and would now do something else.
    /// With the node at which that showed, if the run had begun.
    OutdatedPlan(Option<String>),
    /// Another program holds the warehouse, and the caller would not wait.
    Locked(String),
    /// Work that only saves time has failed, so the node can be built without it.
    Shortcut(Box<Error>),
    Other(String),
}

impl Error {
    pub fn other(message: impl Display) -> Self {
        Self::Other(message.to_string())
    }

    pub fn stop(&self) -> Option<Stop> {
        match self {
            Self::Stopped(stop) => Some(*stop),
            _ => None,
        }
    }

    pub fn is_stop(&self) -> bool {
        self.stop().is_some()
    }

    pub fn is_requested_stop(&self) -> bool {
        self.stop() == Some(Stop::Requested)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(fault) => Some(fault),
            Self::Shortcut(inner) => inner.fault(),
            _ => None,
        }
    }

    pub fn has_cause(&self, cause: Cause) -> bool {
        self.fault().is_some_and(|fault| fault.cause == cause)
    }

    /// Whether it ends a command with exit status 2.
    pub fn is_users_mistake(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Project(_) | Self::OutdatedPlan(_))
    }

    /// Changes the fault, if it is one.
    #[must_use]
    pub fn edit_fault(mut self, edit: impl FnOnce(&mut Fault)) -> Self {
        if let Self::Fault(fault) = &mut self {
            edit(fault);
        }
        self
    }

    #[must_use]
    pub fn in_shortcut(self) -> Self {
        match self {
            Self::Stopped(_) | Self::Shortcut(_) => self,
            _ => Self::Shortcut(Box::new(self)),
        }
    }

    /// Says what was being done, and keeps the variant.
    #[must_use]
    pub fn context(self, context: impl Display) -> Self {
        match self {
            Self::Stopped(_) | Self::Project(_) | Self::Locked(_) | Self::OutdatedPlan(_) => self,
            Self::Fault(_) => self.edit_fault(|fault| fault.message = format!("{context}: {}", fault.message)),
            Self::Refused(message) => Self::Refused(format!("{context}: {message}")),
            Self::Shortcut(inner) => inner.context(context).in_shortcut(),
            Self::Other(message) => Self::Other(format!("{context}: {message}")),
        }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(stop) => stop.fmt(formatter),
            Self::Fault(fault) => fault.fmt(formatter),
            Self::Project(diagnostic) => diagnostic.fmt(formatter),
            Self::Locked(holder) => {
                write!(formatter, "the warehouse is held by {holder}; close it there and try again")
            }
            Self::OutdatedPlan(None) => formatter.write_str("the plan is out of date, so nothing was run; plan again"),
            Self::OutdatedPlan(Some(node)) => {
                write!(formatter, "the plan is out of date: {node} needs more than it showed, and was left; plan again")
            }
            Self::Shortcut(inner) => inner.fmt(formatter),
            Self::Refused(message) | Self::Other(message) => formatter.write_str(message),
        }
    }
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Project(Box::new(diagnostic))
    }
}

/// A library's error, with its causes.
impl<Foreign: std::error::Error> From<Foreign> for Error {
    fn from(error: Foreign) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::Other(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

/// Adds to an error what was being done.
pub trait Context<T>: Sized {
    fn with_context<Text: Display>(self, context: impl FnOnce() -> Text) -> Result<T>;

    fn context(self, context: impl Display) -> Result<T> {
        self.with_context(|| context)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<Text: Display>(self, context: impl FnOnce() -> Text) -> Result<T> {
        self.map_err(|error| error.into().context(context()))
    }
}

impl<T> Context<T> for Option<T> {
    fn with_context<Text: Display>(self, context: impl FnOnce() -> Text) -> Result<T> {
        self.ok_or_else(|| Error::other(context()))
    }
}

/// Returns early with [`Error::Other`].
macro_rules! bail {
    ($($argument:tt)*) => {
        return Err($crate::error::Error::Other(format!($($argument)*)).into())
    };
}

/// Returns early with [`Error::Refused`].
macro_rules! refuse {
    ($($argument:tt)*) => {
        return Err($crate::error::Error::Refused(format!($($argument)*)).into())
    };
}

pub(crate) use {bail, refuse};

/// Makes a panic an error, so that a fault of ours costs no more than `work`.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        bail!("downriver hit an internal error; please report it: {}", text.unwrap_or_default())
    })
}
