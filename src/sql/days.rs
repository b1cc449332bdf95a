//! Expressions and conditions on the date of a row, in SQL that both dialects take.

use std::fmt;
use std::sync::LazyLock;

use chrono::NaiveDate;
use regex::Regex;

use super::{Column, Dialect, Family, TableName};

/// The date of a date or timestamp expression of this type.
pub fn date_of(expression: &str, family: Family) -> String {
    if family == Family::Date { expression.to_owned() } else { format!("DATE({expression})") }
}

/// The rows whose date is in one of some ranges, or is NULL. It displays as a condition.
#[derive(Clone, Debug)]
pub struct Days {
    pub date: String,
    /// Each with its first and last day.
    pub ranges: Vec<(NaiveDate, NaiveDate)>,
}

impl fmt::Display for Days {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let date = &self.date;
        formatter.write_str("(")?;
        for (first, last) in &self.ranges {
            write!(formatter, "{date} BETWEEN DATE '{first}' AND DATE '{last}' OR ")?;
        }
        write!(formatter, "{date} IS NULL)")
    }
}

/// A query that gives the rows of one period.
pub struct Period {
    pub query: String,
    pub first: NaiveDate,
    pub last: NaiveDate,
}

/// The query for the rows of each period, and those of `undated` that have no date.
pub fn pieced_together(periods: &[Period], undated: &TableName, date: &str) -> String {
    let mut parts = vec![format!("SELECT * FROM {undated} WHERE {date} IS NULL")];
    for Period { query, first, last } in periods {
        parts.push(format!("SELECT * FROM ({query}\n) WHERE {date} BETWEEN DATE '{first}' AND DATE '{last}'"));
    }
    parts.join(" UNION ALL ")
}

/// Whether a key expression in GoogleSQL reads no column but `column` and, of a timestamp, only its day.
pub fn follows_from(expression: &str, column: &Column) -> bool {
    static BY_DAY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"date\(\(\u{1}\)(, '[^']*')?\)|CAST\(\(\u{1}\) AS DATE\)|\w+_trunc\(\(\u{1}\), (DAY|\w*WEEK|MONTH|QUARTER|\w*YEAR)\)";
        Regex::new(pattern).expect("valid pattern")
    });
    let marked = expression.replace(&Dialect::GoogleSql.identifier(&column.name), "\u{1}");
    let reads_time_of_day = column.family() == Family::Timestamp && BY_DAY.replace_all(&marked, "").contains('\u{1}');
    !marked.contains('`') && !reads_time_of_day
}
