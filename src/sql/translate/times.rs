//! The functions of dates and times that name a part or take a format.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use sqlparser::ast::{DataType, DateTimeField, Expr, Interval, Spanned, Value};

use super::literals::{constant_text, text_of};
use super::templates::Failing;
use super::{Result, Translator};
use crate::sql::{comma_list, literal};

const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const MICROS: [(&str, u64); 6] = [
    ("microsecond", 1),
    ("millisecond", 1000),
    ("second", 1_000_000),
    ("minute", 60_000_000),
    ("hour", 3_600_000_000),
    ("day", 86_400_000_000),
];

fn part_of(part: &impl ToString) -> String {
    part.to_string().to_lowercase()
}

/// The day on which a week starts, with Sunday as 0.
fn first_weekday(part: &str) -> Option<usize> {
    match part {
        "week" => Some(0),
        "isoweek" => Some(1),
        _ => WEEKDAYS.iter().position(|day| part == format!("week({day})")),
    }
}

fn truncated(time: &str, part: &str) -> Option<String> {
    if let Some(first) = first_weekday(part) {
        return Some(format!(
            "(date_trunc('day', {time}) - to_days(((dayofweek({time}) + {}) % 7)::INTEGER))",
            7 - first
        ));
    }
    let is_known =
        MICROS.iter().any(|(name, _)| *name == part) || ["month", "quarter", "year", "isoyear"].contains(&part);
    is_known.then(|| format!("date_trunc('{part}', {time})"))
}

/// Between timestamps it counts whole units, and between other times the boundaries that are crossed.
fn difference(end: &str, start: &str, part: &str) -> Option<String> {
    let crossed = format!("date_diff('{part}', {start}, {end})");
    Some(match (MICROS.iter().find(|(name, _)| *name == part), part) {
        (Some((_, micros)), _) => {
            format!(
                "(CASE typeof({end}) WHEN 'TIMESTAMP WITH TIME ZONE' THEN (epoch_us({end}) - epoch_us({start})) // {micros} ELSE {crossed} END)"
            )
        }
        (_, "month" | "quarter" | "year") => crossed,
        (_, "isoyear") => format!("(isoyear({end}) - isoyear({start}))"),
        _ => format!("(date_diff('day', {}, {}) // 7)", truncated(start, part)?, truncated(end, part)?),
    })
}

/// The formats of DuckDB that together mean `format`, or the element that has no equal.
fn formats(format: &str, is_parsing: bool) -> std::result::Result<Vec<String>, String> {
    static ELEMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%(?:E[*\d]?)?.").expect("valid pattern"));
    let mut unknown = None;
    let text = ELEMENT.replace_all(format, |found: &Captures<'_>| {
        let same = |letters: &str| found[0].len() == 2 && letters.contains(&found[0][1..]);
        let replacement = match (&found[0], is_parsing) {
            ("%F", _) => "%Y-%m-%d",
            ("%T" | "%X", _) => "%H:%M:%S",
            ("%R", _) => "%H:%M",
            ("%D", _) => "%m/%d/%y",
            ("%h", _) => "%b",
            ("%E4Y", _) => "%Y",
            ("%e", true) => "%d",
            ("%l", true) => "%I",
            ("%k", true) => "%H",
            ("%E*S" | "%E3S" | "%E6S", true) => "%S\u{1}",
            ("%Ez" | "%z", true) => "%z",
            ("%E3S", false) => "%S.%g",
            ("%E6S", false) => "%S.%f",
            _ if same("YymdHIMSpjaAbB%") || !is_parsing && same("UWVGuw") => &found[0],
            _ => unknown.insert(found[0].to_owned()),
        };
        replacement.to_owned()
    });
    let mut all = vec![text.replace('\u{1}', ""), text.replace('\u{1}', ".%f")];
    // BigQuery takes a Z for an offset.
    all.extend(Vec::from_iter(all.iter().map(|format| format.replace("%z", "Z"))));
    all.sort();
    all.dedup();
    unknown.map_or(Ok(all), Err)
}

impl Translator {
    /// `None` if it is no such function.
    pub(super) fn time_function(
        &mut self,
        name: &str,
        place: &impl Spanned,
        arguments: &[&Expr],
    ) -> Result<Option<String>> {
        let Some((first, second)) = name.split_once('_') else { return Ok(None) };
        let (family, action) = if matches!(first, "format" | "parse") { (second, first) } else { (first, second) };
        let data_type = match family {
            "date" => "DATE",
            "datetime" => "TIMESTAMP",
            "timestamp" => "TIMESTAMPTZ",
            _ => return Ok(None),
        };
        let (text, part) = match (action, arguments) {
            ("trunc", [time, part]) => {
                let time = self.typed(time, data_type)?;
                (truncated(&time, &part_of(part)).map(|start| format!("cast_to_type({start}, {time})")), part)
            }
            ("trunc", [time, part, zone]) => {
                let time = self.typed(time, data_type)?;
                let zone = self.expression(zone)?;
                (
                    truncated(&format!("timezone({zone}, {time})"), &part_of(part))
                        .map(|start| format!("timezone({zone}, {start})")),
                    part,
                )
            }
            ("diff", [end, start, part]) => {
                (difference(&self.typed(end, data_type)?, &self.typed(start, data_type)?, &part_of(part)), part)
            }
            ("format" | "parse", [format, subject, zone @ ..]) if zone.len() <= 1 => {
                let Some(format) = constant_text(format) else {
                    return self.refuse(place, "a format that is computed");
                };
                let zone = zone.first().map(|zone| self.expression(zone)).transpose()?;
                return self.with_format(action == "parse", &format, subject, data_type, zone).map(Some);
            }
            _ => return Ok(None),
        };
        text.map_or_else(|| self.refuse(place, format!("{} by {part}", name.to_uppercase())), |text| Ok(Some(text)))
    }

    fn with_format(
        &mut self,
        is_parsing: bool,
        format: &str,
        subject: &Expr,
        data_type: &str,
        zone: Option<String>,
    ) -> Result {
        let all =
            formats(format, is_parsing).or_else(|element| self.refuse(subject, format!("the format {element}")))?;
        if !is_parsing {
            let time = self.typed(subject, data_type)?;
            let local = zone.map_or_else(|| time.clone(), |zone| format!("timezone({zone}, {time})"));
            return Ok(format!("strftime({local}, {})", literal(&all[0])));
        }
        // The two start from different years.
        if !all[0].contains("%Y") && !all[0].contains("%y") {
            return self.refuse(subject, "a format with no year");
        }
        let has_offset = all.iter().any(|format| format.contains("%z"));
        let parsed = format!(
            "strptime({}, [{}])",
            self.expression(subject)?,
            comma_list(all.iter().map(|format| literal(format)))
        );
        Ok(match zone {
            Some(zone) if !has_offset => format!("timezone({zone}, {parsed})"),
            _ => format!("CAST({parsed} AS {data_type})"),
        })
    }

    pub(super) fn cast_with_format(
        &mut self,
        subject: &Expr,
        data_type: &DataType,
        format: &Value,
        failing: Failing,
    ) -> Result {
        let elements = [("YYYY", "%Y"), ("MM", "%m"), ("DD", "%d"), ("HH24", "%H"), ("MI", "%M"), ("SS", "%S")];
        let given = text_of(format).unwrap_or_default().to_uppercase();
        let rest = elements.iter().fold(given.clone(), |text, (element, _)| text.replace(element, ""));
        let target = self.data_type(data_type)?;
        if rest.contains(|letter| !"-/.,:; ".contains(letter))
            || !["DATE", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR"].contains(&&*target)
        {
            return self.refuse(subject, format!("a cast with the format {format}"));
        }
        let format = elements.iter().fold(given, |text, (element, own)| text.replace(element, own));
        let text = self.with_format(target != "VARCHAR", &format, subject, &target, None)?;
        Ok(if failing == Failing::GivesNull { format!("try({text})") } else { text })
    }

    pub(super) fn extract(&mut self, field: &DateTimeField, subject: &Expr) -> Result {
        let time = match subject {
            Expr::AtTimeZone { timestamp, time_zone } => {
                format!("timezone({}, {})", self.expression(time_zone)?, self.typed(timestamp, "TIMESTAMPTZ")?)
            }
            _ => self.expression(subject)?,
        };
        Ok(match part_of(field).as_str() {
            part @ ("year" | "quarter" | "month" | "day" | "hour" | "minute" | "second" | "dayofyear" | "isoyear") => {
                format!("{part}({time})")
            }
            "dayofweek" => format!("(dayofweek({time}) + 1)"),
            "isoweek" => format!("week({time})"),
            "week" | "week(sunday)" => format!("CAST(strftime({time}, '%U') AS BIGINT)"),
            "week(monday)" => format!("CAST(strftime({time}, '%W') AS BIGINT)"),
            "millisecond" => format!("(millisecond({time}) % 1000)"),
            "microsecond" => format!("(microsecond({time}) % 1000000)"),
            "date" => format!("CAST({time} AS DATE)"),
            "datetime" => format!("CAST({time} AS TIMESTAMP)"),
            "time" => format!("CAST({time}::TIMESTAMP AS TIME)"),
            _ => return self.refuse(subject, format!("EXTRACT of {field}")),
        })
    }

    pub(super) fn interval(&mut self, interval: &Interval) -> Result {
        let part = match (&interval.leading_field, &interval.last_field) {
            (Some(field), None) => part_of(field),
            _ => String::new(),
        };
        let size = match part.as_str() {
            "microsecond" | "millisecond" | "second" | "minute" | "hour" => "BIGINT",
            "day" | "week" | "month" | "quarter" | "year" => "INTEGER",
            _ => return self.refuse(&*interval.value, interval),
        };
        Ok(format!("to_{part}s(CAST({} AS {size}))", self.expression(&interval.value)?))
    }
}
