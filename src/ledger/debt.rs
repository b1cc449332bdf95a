//! Work that a node has yet to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono::NaiveDate;

use super::records::Values;
use crate::graph::Shape;
use crate::sql::lineage::Changed;

/// Work that a change upstream leaves a node with.
#[derive(Clone, Debug, PartialEq)]
pub struct Owed {
    /// The version of the upstream table's last write.
    pub version: u64,
    /// What may change in the node's own table.
    pub affected: Changed,
    pub extent: Extent,
    /// The partitions that a user restated upstream, which an accumulating node replaces too.
    pub backfill: BTreeSet<String>,
    /// Whether any of the change came from elsewhere than a backfill.
    pub has_new_data: bool,
}

impl Owed {
    pub fn whole(version: u64, affected: Changed, obstacle: Obstacle) -> Self {
        Self { version, affected, extent: Extent::Whole(obstacle), backfill: BTreeSet::new(), has_new_data: true }
    }

    pub fn keys(&self) -> Option<&Keys> {
        match &self.extent {
            Extent::Keys(keys) => Some(keys),
            Extent::Whole(_) => None,
        }
    }
}

/// Which of the node's rows are stale.
#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    Whole(Obstacle),
    Keys(Keys),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys {
    /// For each output column that is a key, the values whose rows are stale. Any one column will do.
    pub values: BTreeMap<String, Values>,
    /// For a node with a reach, the dates of the rows that changed upstream.
    pub days: Option<BTreeSet<NaiveDate>>,
    /// How much of the upstream table changed, from 0 to 1.
    pub share: f64,
}

impl Keys {
    /// The keys that both have, with the values of either.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.values.retain(|column, _| other.values.contains_key(column));
        for (column, own) in &mut self.values {
            own.values.extend(other.values[column].values.iter().cloned());
        }
        self.days = self.days.zip(other.days.as_ref()).map(|(own, others)| &own | others);
        self
    }
}

/// Why a debt has no keys.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// What the analysis of the reader's SQL could not get past, as it is shown to people.
    Construct {
        text: String,
    },
    Shape {
        shape: Shape,
    },
    Size {
        table: String,
    },
    NewColumns {
        table: String,
    },
    EditedView {
        view: String,
    },
    ChangedView {
        view: String,
    },
    UnknownColumns {
        table: String,
    },
    /// The table was written while the reader was being built under new logic, or was kept aside.
    Uncompared {
        table: String,
    },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Construct { text } => formatter.write_str(text),
            Self::Shape { shape } => shape.fmt(formatter),
            Self::Size { table } => write!(formatter, "the size of the change to {table}"),
            Self::NewColumns { table } => write!(formatter, "a change to the columns of {table}"),
            Self::EditedView { view } => write!(formatter, "a change to the SQL of {view}"),
            Self::ChangedView { view } => write!(formatter, "the view {view}, which keeps no old rows to compare"),
            Self::UnknownColumns { table } => {
                write!(formatter, "the columns of {table}, which are not known until it is built")
            }
            Self::Uncompared { table } => write!(formatter, "a change to {table} during its last build"),
        }
    }
}

/// Work that a node's own last run left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Statements that could not join its transaction may not have run.
    Unfinished,
    /// Its table was taken over as it was, and has yet to load what it lacks.
    CatchUp,
}

/// How much of a debt a build has absorbed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payment {
    All,
    /// A backfill is still to be repeated.
    NewData,
}
