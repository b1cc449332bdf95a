//! Errors that the user can mend: a fault in a project file, or in the call.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

use crate::secrets::redact;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Diagnostic {
    pub fn new(file: &str, line: usize, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, message: redact(&message.to_string()), hint: None }
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.maybe_hint(Some(hint.into()))
    }

    #[must_use]
    pub fn maybe_hint(mut self, hint: Option<String>) -> Self {
        self.hint = hint.map(|hint| redact(&hint)).or(self.hint);
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}: {}", self.file, self.line, self.message)?;
        match &self.hint {
            Some(hint) => write!(formatter, "\n  hint: {}", hint.replace('\n', "\n        ")),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// The call cannot be honoured as given. It ends a command with exit status 2.
#[derive(Debug)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// Returns early with a [`Refusal`].
#[macro_export]
macro_rules! refuse {
    ($($argument:tt)*) => {
        return Err($crate::diagnostic::Refusal(format!($($argument)*)).into())
    };
}

/// Makes a panic an error, so that a fault of ours costs no more than `work`.
pub fn catch_panic<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        anyhow::bail!("downriver hit an internal error; please report it: {}", text.unwrap_or_default())
    })
}

pub fn is_users_mistake(error: &anyhow::Error) -> bool {
    error.is::<Refusal>() || error.is::<Diagnostic>()
}

/// The line, counted from 1, on which a byte offset falls.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.as_bytes()[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count()
}
