//! Which parts of a source table have changed, and which readers can see them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Datelike, NaiveDate};

use crate::digest::Digest;
use crate::ledger::{Ledger, Source, Values};
use crate::sql::google::shards::{Filter, SUFFIX};
use crate::sql::{Column, Family, PLACEHOLDER, TableId, days};

/// The shards or partitions that came, went or were written. One that is not followed counts as absent.
pub fn changed_parts(old: &BTreeMap<String, Digest>, new: &BTreeMap<String, Digest>) -> BTreeSet<String> {
    let version = |parts: &BTreeMap<String, Digest>, name: &String| parts.get(name).copied().unwrap_or_default();
    let names = old.keys().chain(new.keys());
    names.filter(|name| version(old, name) != version(new, name)).cloned().collect()
}

/// Those of `parts` that can bear on a reader, itself or through views.
pub fn seen_by<'p>(
    ledger: &Ledger,
    reader: &TableId,
    source: &TableId,
    parts: impl IntoIterator<Item = &'p String>,
) -> BTreeSet<String> {
    let behind =
        ledger.behind_views(ledger.definition(reader).into_iter().flat_map(|own| own.reads().cloned()).collect());
    let definitions =
        behind.iter().filter(|id| ledger.is_view(id)).chain([reader]).filter_map(|id| ledger.definition(id));
    let conditions: Vec<&String> =
        definitions.filter_map(|definition| definition.shard_filters.get(source)).flatten().collect();
    // Where a partition's value picks the shards, their versions are that partition's.
    let filters: Vec<Filter> =
        conditions.iter().filter(|text| !text.contains(PLACEHOLDER)).map(|text| Filter::parse(text)).collect();
    let is_seen = |part: &&String| conditions.is_empty() || filters.iter().any(|filter| filter.admits(part));
    parts.into_iter().filter(is_seen).cloned().collect()
}

impl Source {
    /// The column that says which part a row is in.
    pub fn part_column(&self) -> Option<&Column> {
        let definition = &self.built.definition;
        let name = definition.table.shard_prefix().map(|_| SUFFIX).or(definition.time_column.as_deref())?;
        self.built.columns.iter().find(|column| column.is_named(name))
    }

    /// Whether the values that `expression` takes in a part follow from the part's name.
    pub fn follows_from_part(&self, expression: &str) -> bool {
        self.part_column().is_some_and(|column| days::follows_from(expression, column))
    }

    /// Values of the part column that stand for all in `parts`. `None` if those are not known.
    pub fn representatives(&self, parts: &BTreeSet<String>) -> Option<Values> {
        let column = self.part_column()?;
        let mut values = BTreeSet::new();
        for part in parts {
            if column.family() == Family::Text || part == "__NULL__" {
                values.insert((column.family() == Family::Text).then(|| part.clone()));
                continue;
            }
            // A day's first and last moment fall on all the dates that it has in any time zone.
            let moments: &[&str] =
                if column.family() == Family::Date { &[""] } else { &[" 00:00:00", " 23:59:59.999999"] };
            values.extend(
                days_of(part)?.flat_map(|day| moments.iter().map(move |moment| Some(format!("{day}{moment}")))),
            );
        }
        Some(Values { data_type: column.data_type.clone(), values })
    }
}

/// The days of an hour's, a day's, a month's or a year's partition.
fn days_of(id: &str) -> Option<impl Iterator<Item = NaiveDate>> {
    let length = id.len().min(8);
    let first = NaiveDate::parse_from_str(format!("{}0101", id.get(..length)?).get(..8)?, "%Y%m%d").ok()?;
    let is_within = move |day: &NaiveDate| {
        day.year() == first.year() && (length < 6 || day.month() == first.month()) && (length < 8 || *day == first)
    };
    Some(first.iter_days().take_while(is_within))
}
