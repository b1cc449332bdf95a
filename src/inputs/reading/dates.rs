//! Dates and times as files write them.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::text::{Forms, split_digits};

/// How a date is written, but for the order of day and month, which one value need not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pattern {
    /// First, since `%Y` would also take two digits, and so must be tried after `%y`.
    year: Year,
    separator: char,
    clock: Option<Clock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Year {
    TwoDigits,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Clock {
    precision: Precision,
    has_twelve_hours: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Precision {
    Minutes,
    Seconds,
    Microseconds,
    Nanoseconds,
}

impl Pattern {
    /// For `strptime`. `order` is one of [`Forms::ORDERS`].
    pub fn format(&self, order: Forms) -> String {
        let parts = match (self.year, order) {
            (Year::First, _) => ["%Y", "%m", "%d"],
            (Year::Last, Forms::MONTH_FIRST) => ["%m", "%d", "%Y"],
            (Year::Last, _) => ["%d", "%m", "%Y"],
            (Year::TwoDigits, Forms::MONTH_FIRST) => ["%m", "%d", "%y"],
            (Year::TwoDigits, Forms::DAY_FIRST) => ["%d", "%m", "%y"],
            (Year::TwoDigits, _) => ["%y", "%m", "%d"],
        };
        let date = parts.join(&self.separator.to_string());
        let Some(clock) = self.clock else { return date };
        let rest = match clock.precision {
            Precision::Minutes => "%M",
            Precision::Seconds => "%M:%S",
            Precision::Microseconds | Precision::Nanoseconds => "%M:%S.%f",
        };
        if clock.has_twelve_hours { format!("{date} %I:{rest} %p") } else { format!("{date} %H:{rest}") }
    }
}

fn value_of(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

/// What the value could be, and its pattern if it is a date that is not written as ISO 8601.
pub fn forms(value: &[u8]) -> (Forms, Option<Pattern>) {
    match clock(value) {
        Some((Clock { precision, has_twelve_hours: false }, [])) if precision != Precision::Nanoseconds => {
            (Forms::TIME, None)
        }
        _ => date(value).unwrap_or((Forms::empty(), None)),
    }
}

fn date(value: &[u8]) -> Option<(Forms, Option<Pattern>)> {
    let (first, rest) = split_digits(value);
    let (separator, rest) = rest.split_first().filter(|(separator, _)| b"-/.".contains(separator))?;
    let (second, rest) = split_digits(rest);
    let (third, rest) = split_digits(rest.strip_prefix(&[*separator])?);
    let year = match (first.len(), second.len(), third.len(), separator) {
        (4, 1..=2, 1..=2, _) => Year::First,
        (1..=2, 1..=2, 4, _) => Year::Last,
        // `1.2.10` is likelier a version.
        (1..=2, 1..=2, 2, b'-' | b'/') | (2, 2, 2, _) => Year::TwoDigits,
        _ => return None,
    };
    let mut forms = orders(year, first, [first, second, third].map(value_of))?;
    let (time, zone) = match rest {
        [] => (None, rest),
        [b' ' | b'T', time @ ..] => clock(time).map(|(clock, zone)| (Some(clock), zone))?,
        _ => return None,
    };
    let has_nanoseconds = time.is_some_and(|clock| clock.precision == Precision::Nanoseconds);
    forms.set(Forms::NO_CLOCK, time.is_none());
    forms.set(Forms::NO_ZONE, zone.is_empty());
    forms.set(Forms::NO_NANOSECONDS, !has_nanoseconds);
    if year == Year::First && *separator == b'-' && time.is_none_or(|clock| !clock.has_twelve_hours) {
        return is_zone(zone).then_some((forms, None));
    }
    let pattern = Pattern { year, separator: char::from(*separator), clock: time };
    let is_readable = zone.is_empty() && !has_nanoseconds && !rest.starts_with(b"T");
    is_readable.then_some((forms | Forms::NOT_ISO, Some(pattern)))
}

/// The orders in which three numbers are a date.
fn orders(year: Year, first_digits: &[u8], [first, second, third]: [u32; 3]) -> Option<Forms> {
    let date = |year: u32, month, day| NaiveDate::from_ymd_opt(year as i32, month, day);
    if year == Year::First {
        return date(first, second, third).map(|_| Forms::ORDERS | Forms::ONE_DATE);
    }
    let may_start_with_year = year == Year::TwoDigits && first_digits.len() == 2;
    let readings = [
        (Forms::DAY_FIRST, date(third, second, first)),
        (Forms::MONTH_FIRST, date(third, first, second)),
        (Forms::YEAR_FIRST, if may_start_with_year { date(first, second, third) } else { None }),
    ];
    let one = readings.iter().find_map(|(_, date)| *date)?;
    let mut forms = Forms::ONE_DATE;
    for (order, date) in readings {
        forms.set(order, date.is_some());
        if date.is_some_and(|date| date != one) {
            forms -= Forms::ONE_DATE;
        }
    }
    Some(forms)
}

/// A time of day at the start, and what follows it.
fn clock(text: &[u8]) -> Option<(Clock, &[u8])> {
    let is_sixtieth = |digits: &[u8]| digits.len() == 2 && value_of(digits) < 60;
    let (hour, rest) = split_digits(text);
    let (minute, mut rest) = split_digits(rest.strip_prefix(b":")?);
    if !matches!(hour.len(), 1..=2) || value_of(hour) > 23 || !is_sixtieth(minute) {
        return None;
    }
    let mut precision = Precision::Minutes;
    if let Some((second, after)) = rest.strip_prefix(b":").map(split_digits) {
        precision = is_sixtieth(second).then_some(Precision::Seconds)?;
        rest = after;
        if let Some((fraction, after)) = rest.strip_prefix(b".").map(split_digits) {
            precision = match fraction.len() {
                1..=6 => Precision::Microseconds,
                7..=9 if fraction[6..].iter().all(|digit| *digit == b'0') && !after.starts_with(b" ") => {
                    Precision::Microseconds
                }
                7..=9 => Precision::Nanoseconds,
                _ => return None,
            };
            rest = after;
        }
    }
    let has_twelve_hours = [b" am", b" pm"].iter().any(|half| rest.eq_ignore_ascii_case(*half));
    if has_twelve_hours && !matches!(value_of(hour), 1..=12) {
        return None;
    }
    Some((Clock { precision, has_twelve_hours }, if has_twelve_hours { &[] } else { rest }))
}

fn is_zone(text: &[u8]) -> bool {
    match text {
        [] | b"Z" => true,
        [b'+' | b'-', offset @ ..] => match split_digits(offset) {
            (digits, []) => matches!(digits.len(), 2 | 4),
            ([_, _], [b':', minutes @ ..]) => matches!(split_digits(minutes), ([_, _], [])),
            _ => false,
        },
        _ => false,
    }
}

/// Whether `value` is a date or a time in a format of the engine's `strptime`.
pub fn has_format(value: &[u8], format: &str) -> bool {
    let items = chrono::format::StrftimeItems::new(format);
    let mut parsed = chrono::format::Parsed::new();
    str::from_utf8(value).is_ok_and(|text| chrono::format::parse(&mut parsed, text.trim(), items).is_ok())
}

/// A format of the engine's `strptime` as [`has_format`] takes it.
pub fn for_chrono(format: &str) -> String {
    format.replace("%g", "%f").replace("%n", "%f").replace("%z", "%#z")
}

/// The order that a format gives, unless it starts with the year.
pub fn order_of(format: &str) -> Option<Forms> {
    let start = format.replace("%-", "%");
    [("%d", Forms::DAY_FIRST), ("%m", Forms::MONTH_FIRST)]
        .into_iter()
        .find_map(|(part, order)| start.starts_with(part).then_some(order))
}
