//! Bounds a slice in time, where a model claims that a row depends only on input rows near it.
//!
//! If inputs changed on some days, only rows within the reach of those days can change, and to
//! compute them takes the inputs within twice the reach.

use std::collections::BTreeSet;

use chrono::{Days, NaiveDate};

use crate::ledger::{Built, NodeRecord};
use crate::sql::Family;

/// The date of each row of a table that is partitioned by time.
pub fn day_of(built: &Built) -> Option<String> {
    let name = built.definition.time_column.as_ref()?;
    let column = built.columns.iter().find(|column| column.is_named(name))?;
    let name = built.definition.dialect().identifier(&column.name);
    Some(if column.family() == Family::Date { name } else { format!("DATE({name})") })
}

/// The days on which a node's inputs changed, and its reach.
#[derive(Clone)]
pub struct Window {
    pub days: BTreeSet<NaiveDate>,
    pub reach: u32,
}

impl Window {
    pub fn of(built: &Built, record: &NodeRecord) -> Option<Self> {
        let reach = built.definition.reach_days.filter(|_| day_of(built).is_some())?;
        let each: Vec<&BTreeSet<NaiveDate>> =
            record.owed.values().map(|owed| owed.days.as_ref()).collect::<Option<_>>()?;
        Some(Self { days: each.into_iter().flatten().copied().collect(), reach })
    }

    /// The condition that a row of `table` is within `reaches` times the reach, or has no date.
    pub fn condition(&self, table: &Built, reaches: u32) -> Option<String> {
        let (day, margin) = (day_of(table)?, Days::new(u64::from(self.reach * reaches)));
        let (least, most) = (NaiveDate::from_ymd_opt(1, 1, 1)?, NaiveDate::from_ymd_opt(9999, 12, 31)?);
        let mut ranges: Vec<(NaiveDate, NaiveDate)> = Vec::new();
        for (first, last) in self.days.iter().map(|day| ((*day - margin).max(least), (*day + margin).min(most))) {
            match ranges.last_mut() {
                Some(earlier) if first <= earlier.1 + Days::new(1) => earlier.1 = last,
                _ => ranges.push((first, last)),
            }
        }
        let ranges = ranges.iter().map(|(first, last)| format!("{day} BETWEEN DATE '{first}' AND DATE '{last}' OR "));
        Some(format!("({}{day} IS NULL)", String::from_iter(ranges)))
    }
}
