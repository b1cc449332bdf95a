//! Why a node runs. These become sentences only when they are shown.

use std::collections::BTreeSet;
use std::fmt;

use crate::ledger::Obstacle;
use crate::wording::{count, some_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    FirstBuild,
    TableGone,
    TableFound,
    /// With the columns that the edit is confined to, if it is.
    Edited(BTreeSet<String>),
    EditedHooks,
    EditedBack,
    /// The logic of these tables upstream. With none, it changed in an earlier run.
    EditedUpstream(Vec<String>),
    KeptLogic,
    Inputs(Vec<String>),
    Upstream(Vec<String>),
    UpstreamBackfill,
    Reads,
    Engine {
        then: String,
        now: String,
    },
    ReadingRules,
    Translation,
    Date,
    /// With what it reads that has no version, unless it is an operation.
    Schedule(Option<String>),
    Unversioned(String),
    /// This reader relies on an order that the table does not have.
    Disorder(String),
    Reordered(String),
    Partitions,
    UnwatchedPartitions,
    ErroredPartitions,
    Unfinished,
    CatchUp,
    /// With the partitions that were named.
    Refresh(BTreeSet<String>),
    FullRefresh,
    Restore,
    Prune,
    RefreshAnd(Box<Reason>),
    KeepingRows(Box<Reason>),
    Whole(Box<Reason>, WhyWhole),
    Slice {
        column: String,
        values: usize,
        upstream: Vec<String>,
    },
}

/// Why a change upstream gives a whole build, and no slice.
#[derive(Clone, Debug, PartialEq)]
pub enum WhyWhole {
    Debt(Obstacle),
    Unobservable(String),
    ReliesOnOrder,
    OrderReliedOnBy(String),
    NoSharedKey,
    Size,
    /// The part of the table that a slice would be.
    Share(f64),
    Billed {
        column: String,
        could_be_bounded: bool,
    },
    SliceFailed,
    FilesDiffer,
}

impl Reason {
    pub const REFRESH: Self = Self::Refresh(BTreeSet::new());

    #[must_use]
    pub fn whole(self, why: WhyWhole) -> Self {
        Self::Whole(Box::new(self), why)
    }

    /// As a plan gives it where the tables upstream have not changed yet.
    pub fn as_condition(&self) -> String {
        match self {
            Self::Upstream(tables) => format!("if {} changes", some_of(tables)),
            Self::EditedUpstream(tables) if !tables.is_empty() => {
                format!("if the logic of {} changes", some_of(tables))
            }
            Self::Inputs(names) => format!("if {} changes", some_of(names)),
            Self::KeepingRows(reason) => format!("{}; earlier rows are kept", reason.as_condition()),
            Self::Whole(reason, why) => format!("{}; built whole because {why}", reason.as_condition()),
            other => other.to_string(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::FirstBuild => "first build",
            Self::TableGone => "its table is gone",
            Self::TableFound => "its table was already there",
            Self::Edited(columns) if columns.is_empty() => "its SQL changed",
            Self::Edited(columns) => &format!("its SQL changed, in {}", some_of(columns)),
            Self::EditedHooks => "its hooks changed",
            Self::EditedBack => "its SQL changed back",
            Self::EditedUpstream(tables) if tables.is_empty() => "the logic upstream changed",
            Self::EditedUpstream(tables) => &format!("the logic of {} changed", some_of(tables)),
            Self::KeptLogic => "its logic is that of a kept table",
            Self::Inputs(names) | Self::Upstream(names) => &format!("{} changed", some_of(names)),
            Self::UpstreamBackfill => "a backfill upstream",
            Self::Reads => "what it reads changed",
            Self::Translation => "its translation to DuckDB changed",
            Self::Engine { then, now } => &format!("it was built by {then}, and this is {now}"),
            Self::ReadingRules => "this release reads its files otherwise",
            Self::Date => "the date changed",
            Self::Schedule(None) => "it is scheduled",
            Self::Schedule(Some(source)) => &format!("it is scheduled, and reads {source}"),
            Self::Unversioned(source) => &format!("it reads {source}, which has no version"),
            Self::Disorder(reader) => &format!("{reader} relies on the order of its rows"),
            Self::Reordered(input) => &format!("the order of {input} changed"),
            Self::Partitions => "its partitions changed",
            Self::UnwatchedPartitions => "its partitions may have changed",
            Self::ErroredPartitions => "it has errored partitions",
            Self::Unfinished => "its last run did not finish",
            Self::CatchUp => "it has yet to load what its table lacks",
            Self::Refresh(partitions) if partitions.is_empty() => "refresh",
            Self::Refresh(partitions) => &format!("refresh of {}", some_of(partitions)),
            Self::FullRefresh => "full refresh",
            Self::Restore => "restore",
            Self::Prune => "prune --missing",
            Self::RefreshAnd(reason) => &format!("refresh, and {reason}"),
            Self::KeepingRows(reason) => &format!("{reason}; earlier rows are kept"),
            Self::Whole(reason, why) => &format!("{reason}; built whole because {why}"),
            Self::Slice { column, values, upstream } => {
                &format!("{} of {column} changed in {}", count(*values, "value"), some_of(upstream))
            }
        };
        formatter.write_str(text)
    }
}

/// What follows "because".
impl fmt::Display for WhyWhole {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debt(obstacle) => write!(formatter, "of {obstacle}"),
            Self::Unobservable(source) => write!(formatter, "of {source}"),
            Self::ReliesOnOrder => formatter.write_str("of its reliance on the order of rows"),
            Self::OrderReliedOnBy(reader) => write!(formatter, "of its order of rows, on which {reader} relies"),
            Self::NoSharedKey => formatter.write_str("of no key that all its changed inputs share"),
            Self::Size => formatter.write_str("of the size of the change"),
            Self::Share(share) => write!(formatter, "the change reaches {:.0}% of its rows", share * 100.0),
            Self::Billed { column, could_be_bounded } => {
                let advice = if *could_be_bounded { "; partitions and a `reach` would bound it" } else { "" };
                write!(formatter, "a slice by {column} would be billed more{advice}")
            }
            Self::SliceFailed => formatter.write_str("its slice could not be computed"),
            Self::FilesDiffer => formatter.write_str("the columns of its files changed"),
        }
    }
}
