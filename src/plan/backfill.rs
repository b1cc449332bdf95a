//! What `--partition` names: a key, a value or a range of dates, each with an optional `column=`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use chrono::NaiveDate;
use regex::Regex;

use super::step::Period;
use crate::error::{Result, refuse};
use crate::graph::{Node, Row};
use crate::ledger::{Built, Owed, Values};
use crate::sql::{Column, Family, days};

const LONGEST_RANGE_IN_DAYS: i64 = 100 * 366;

/// One text of `--partition`.
pub struct Wanted {
    text: String,
    column: Option<String>,
    value: String,
    dates: Option<(NaiveDate, NaiveDate)>,
}

fn parse_date(text: &str) -> Option<NaiveDate> {
    let format = if text.contains('-') { "%Y-%m-%d" } else { "%Y%m%d" };
    if text.len() < 8 {
        return None;
    }
    NaiveDate::parse_from_str(text, format).ok()
}

/// The date in a value or a path: `2027-01-31`, `20270131`, `2027/01/31` or `y=2027/m=01/d=31`.
fn date_in(text: &str) -> Option<NaiveDate> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let between = r"(?:[-_/](?:[a-z]+[=_])?)?";
        Regex::new(&format!(r"(?:^|\D)((?:19|20)\d\d){between}(\d\d){between}(\d\d)(?:\D|$)")).expect("valid pattern")
    });
    let dates =
        DATE.captures_iter(text).filter_map(|found| parse_date(&format!("{}-{}-{}", &found[1], &found[2], &found[3])));
    dates.last()
}

impl Wanted {
    pub fn parse(text: &str) -> Result<Self> {
        let named = text
            .split_once('=')
            .filter(|(column, _)| column.chars().all(|letter| letter.is_alphanumeric() || letter == '_'));
        let (column, value) = named.map_or((None, text), |(column, value)| (Some(column.to_owned()), value));
        let range = if value.contains('/') { None } else { value.split_once("..") };
        let dates = match range {
            Some((first, last)) => match parse_date(first).zip(parse_date(last)) {
                Some((first, last)) if (0..=LONGEST_RANGE_IN_DAYS).contains(&(last - first).num_days()) => {
                    Some((first, last))
                }
                _ => refuse!("`{value}` is not a range of dates, such as 2027-01-01..2027-01-31"),
            },
            None => parse_date(value).map(|date| (date, date)),
        };
        Ok(Self { text: text.to_owned(), column, value: value.to_owned(), dates })
    }

    fn is_dates(&self) -> bool {
        self.dates.is_some()
    }

    /// Whether it is written as `FROM..TO`.
    pub fn is_range(&self) -> bool {
        self.is_dates() && self.value.contains("..")
    }

    /// The range without its column, for another table to apply to its own dates.
    fn dates_alone(&self) -> Option<String> {
        self.dates.map(|(first, last)| format!("{first}..{last}"))
    }

    pub fn matches(&self, key: &str, data: &Row) -> bool {
        self.text == key
            || data.iter().any(|(name, value)| {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let in_range = || {
                    self.dates.zip(date_in(&text)).is_some_and(|((first, last), date)| (first..=last).contains(&date))
                };
                let is_value = text == self.value || (value.is_null() && self.value.eq_ignore_ascii_case("null"));
                text == self.text
                    || (self.column.as_ref().is_none_or(|column| column == name) && (is_value || in_range()))
            })
    }
}

/// The expression that a table with no partition list is partitioned by, if any can be told.
fn partition_expression(node: &Node, columns: &[Column]) -> Option<String> {
    let first =
        |test: fn(&&Column) -> bool| columns.iter().find(test).map(|column| node.dialect().identifier(&column.name));
    let declared = node.loading.partition_expression().map(str::to_owned);
    declared
        .or_else(|| node.layout.partition_by.clone())
        .or_else(|| first(|column| column.data_type == "DATE"))
        .or_else(|| first(|column| column.is_temporal()))
}

/// The expression over a table's columns on which `texts` select, before its type is known.
pub fn subject(node: &Node, columns: &[Column], texts: &BTreeSet<String>) -> Result<String> {
    let named: BTreeSet<Option<String>> =
        texts.iter().map(|text| Ok(Wanted::parse(text)?.column)).collect::<Result<_>>()?;
    match Vec::from_iter(named).as_slice() {
        [Some(name)] if columns.iter().any(|column| column.is_named(name)) => Ok(node.dialect().identifier(name)),
        [Some(name)] => refuse!("{} has no column `{name}`", node.name()),
        [None] => match partition_expression(node, columns) {
            Some(expression) => Ok(expression),
            None => refuse!(
                "{} has no partitions and no date column; name a column, as in --partition region=north",
                node.name()
            ),
        },
        _ => refuse!("each --partition must name the same column"),
    }
}

/// The expression and values that `texts` select, given the subject's type.
pub fn selection(subject: &str, column: &Column, texts: &BTreeSet<String>) -> Result<(String, Values)> {
    let wanted = texts.iter().map(|text| Wanted::parse(text)).collect::<Result<Vec<_>>>()?;
    let by_date = column.is_temporal() && wanted.iter().all(Wanted::is_dates);
    // Dates are also stored as 20270131, in a number or a string.
    let formats: &[&str] = match column.family() {
        Family::Date | Family::Timestamp => &["%Y-%m-%d"],
        Family::Text => &["%Y-%m-%d", "%Y%m%d"],
        _ => &["%Y%m%d"],
    };
    let mut values = BTreeSet::new();
    for wanted in wanted {
        match wanted.dates {
            Some((first, last)) => {
                let days = first.iter_days().take_while(|day| *day <= last);
                values.extend(
                    days.flat_map(|day| formats.iter().map(move |format| Some(day.format(format).to_string()))),
                );
            }
            None => drop(values.insert(Some(wanted.value).filter(|value| !value.eq_ignore_ascii_case("null")))),
        }
    }
    if by_date {
        Ok((days::date_of(subject, column.family()), Values { data_type: "DATE".to_owned(), values }))
    } else {
        Ok((subject.to_owned(), Values { data_type: column.data_type.clone(), values }))
    }
}

/// The dates that a backfill upstream changed or, if those are not known, the ones that it named.
/// No other key will do: a user's older rows may be ones that upstream no longer has.
pub(super) fn period_to_repeat<'o>(
    node: &Node,
    built: &Built,
    debts: impl Iterator<Item = &'o Owed>,
    restated: &BTreeSet<String>,
) -> Option<Period> {
    let named =
        |texts: &BTreeSet<String>| subject(node, &built.columns, texts).is_ok().then(|| Period::Named(texts.clone()));
    let Some(expression) = partition_expression(node, &built.columns) else { return named(restated) };
    let own_values = |owed: &'o Owed| {
        let mut keys = owed.keys()?.values.iter();
        Some(keys.find(|(column, _)| expression.trim_matches(['"', '`']).eq_ignore_ascii_case(column))?.1)
    };
    if let Some(changed) = debts.map(own_values).collect::<Option<Vec<&Values>>>() {
        let values = changed.iter().flat_map(|changed| changed.values.iter().cloned()).collect();
        let values = Values { data_type: changed.first()?.data_type.clone(), values };
        return Some(Period::Changed { expression, values });
    }
    match restated.iter().map(|text| Wanted::parse(text).ok()?.dates_alone()).collect() {
        Some(dates) => named(&dates),
        None if restated.iter().all(|text| text.contains('=')) => named(restated),
        None => None,
    }
}
