//! A fault in a project file, with its place.

use std::fmt;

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

/// The line, counted from 1, on which a byte offset falls.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.as_bytes()[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count()
}

/// Where a line of rendered SQL stands in the file that gave it. Among equal lines, those that follow tell.
pub fn line_in_source(source: &str, sql: &str, line: usize) -> Option<usize> {
    let wanted = Vec::from_iter(sql.lines().skip(line.saturating_sub(1)).map(str::trim));
    let lines = Vec::from_iter(source.lines());
    let agreeing =
        |start: usize| lines[start..].iter().zip(&wanted).take_while(|(own, line)| own.contains(**line)).count();
    let best = (0..lines.len()).rev().max_by_key(|start| agreeing(*start))?;
    (agreeing(best) > 0 && !wanted[0].is_empty()).then_some(best + 1)
}
