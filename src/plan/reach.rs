//! Bounds a slice in time, where a model claims that a row depends only on input rows near it.
//!
//! If inputs changed on some days, only rows within the reach of those days can change, and to
//! compute them takes the inputs within twice the reach.

use std::collections::BTreeSet;

use chrono::NaiveDate;

use crate::ledger::{Built, Keys};
use crate::sql::days::{self, Days};

/// The date of each row of a table that is partitioned by time.
pub fn date_of_row(built: &Built) -> Option<String> {
    let name = built.definition.time_column.as_ref()?;
    let column = built.columns.iter().find(|column| column.is_named(name))?;
    Some(days::date_of(&built.definition.dialect().identifier(&column.name), column.family()))
}

/// The days on which a node's inputs changed, and its reach.
#[derive(Clone)]
pub struct Window {
    pub days: BTreeSet<NaiveDate>,
    pub reach: u32,
}

impl Window {
    pub fn of(built: &Built, keys: &Keys) -> Option<Self> {
        date_of_row(built)?;
        Some(Self { days: keys.days.clone()?, reach: built.definition.reach_days? })
    }

    /// The rows of `table` within `reaches` times the reach.
    pub fn around(&self, table: &Built, reaches: u32) -> Option<Days> {
        let margin = chrono::Days::new(u64::from(self.reach * reaches));
        let least = NaiveDate::from_ymd_opt(1, 1, 1)?;
        let most = NaiveDate::from_ymd_opt(9999, 12, 31)?;
        let mut ranges: Vec<(NaiveDate, NaiveDate)> = Vec::new();
        for (first, last) in self.days.iter().map(|day| ((*day - margin).max(least), (*day + margin).min(most))) {
            match ranges.last_mut() {
                Some(earlier) if first <= earlier.1 + chrono::Days::new(1) => earlier.1 = last,
                _ => ranges.push((first, last)),
            }
        }
        Some(Days { date: date_of_row(table)?, ranges })
    }
}
