//! What a builder did.

use crate::plan::history::Risk;
use crate::plan::{Reason, Scope};
use crate::warehouse::Written;

#[derive(Default)]
pub struct Done {
    /// `None` if the table is as it was.
    pub scope: Option<Scope>,
    pub rows_written: u64,
    pub rows_replaced: u64,
    /// Where the work showed more than the step's own reason says.
    pub reason: Option<Reason>,
    /// How many were loaded, and how many removed.
    pub partitions: Option<(usize, usize)>,
    pub has_new_errors: bool,
    /// Why what it built was not published.
    pub risk: Option<Risk>,
    /// A file that it has left for later, since that is still being written.
    pub waits_for: Option<String>,
    pub notes: Vec<String>,
}

impl Done {
    pub fn of(scope: Scope) -> Self {
        Self { scope: Some(scope), ..Self::default() }
    }

    pub fn wrote(scope: Scope, written: &Written) -> Self {
        Self { rows_written: written.rows_added, rows_replaced: written.rows_removed, ..Self::of(scope) }
    }

    pub fn held(risk: Risk) -> Self {
        Self { risk: Some(risk), ..Self::default() }
    }

    pub fn waiting_for(file: String) -> Self {
        Self { waits_for: Some(file), ..Self::default() }
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Adds what was done next.
    pub fn add(&mut self, later: Self) {
        self.scope = later.scope.or(self.scope);
        self.rows_written += later.rows_written;
        self.rows_replaced += later.rows_replaced;
        self.reason = later.reason.or(self.reason.take());
        self.partitions = later.partitions.or(self.partitions);
        self.has_new_errors |= later.has_new_errors;
        self.risk = later.risk.or(self.risk.take());
        self.waits_for = later.waits_for.or(self.waits_for.take());
        self.notes.extend(later.notes);
    }
}
