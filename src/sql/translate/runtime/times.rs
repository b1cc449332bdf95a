//! BigQuery's formats of dates and times, and its time zones that are an offset.

use std::sync::LazyLock;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Days, Duration, NaiveDate, NaiveDateTime, Timelike};
use regex::{Captures, Regex};

use super::Outcome;

/// `%^` and `%#` are the translator's own, for a name in upper and in lower case.
static ELEMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)%(?:E(\*|\d\d?)([SY])|E(z)|[-_EO^#]?(.))|(.)").expect("valid pattern"));
static OFFSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([+-])(\d\d?)(?::?(\d\d))?").expect("valid pattern"));

/// The seconds by which the text's start is ahead of UTC, and the rest of the text.
fn leading_offset(text: &str) -> Option<(i64, &str)> {
    let found = OFFSET.captures(text)?;
    let part = |place| found.get(place).map_or(Some(0), |digits| digits.as_str().parse::<i64>().ok());
    let seconds = part(2)? * 3600 + part(3)? * 60;
    Some((if &found[1] == "-" { -seconds } else { seconds }, &text[found.get_match().end()..]))
}

/// The seconds by which a zone is ahead of UTC, if its name says so.
pub fn fixed_offset(zone: &str) -> Option<i64> {
    if zone.eq_ignore_ascii_case("UTC") {
        return Some(0);
    }
    leading_offset(zone.strip_prefix("UTC").unwrap_or(zone))
        .filter(|(_, rest)| rest.is_empty())
        .map(|(seconds, _)| seconds)
}

fn offset_text(seconds: i64, separator: &str) -> String {
    format!(
        "{}{:02}{separator}{:02}",
        if seconds < 0 { '-' } else { '+' },
        seconds.abs() / 3600,
        seconds.abs() % 3600 / 60
    )
}

/// `micros` is the local time. `zone` is empty for a time that has none.
pub fn format(format: &str, micros: i64, offset: i64, zone: &str) -> Outcome {
    let time = DateTime::from_timestamp_micros(micros).ok_or("the time is out of range")?.naive_utc();
    let fraction = format!("{:06}", time.nanosecond() / 1000);
    let written = ELEMENT.replace_all(format, |found: &Captures<'_>| {
        let part = |place| found.get(place).map(|part| part.as_str());
        match (part(1), part(2).or(part(3)).or(part(4))) {
            (Some(_), Some("Y")) => format!("{:04}", time.year()),
            (Some("*"), _) => {
                format!("{:02}.{}", time.second(), fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
            }
            (Some(digits), _) => {
                let digits = digits.parse().unwrap_or(0);
                format!("{:02}.{fraction:0<digits$.digits$}", time.second()).trim_end_matches('.').to_owned()
            }
            (_, Some("z" | "Z")) if zone.is_empty() => found[0].to_owned(),
            (_, Some("z")) => offset_text(offset, if part(3).is_some() { ":" } else { "" }),
            (_, Some("Z")) => match (offset, offset.abs() % 3600) {
                (0, _) => "UTC".to_owned(),
                (_, 0) => format!("UTC{:+}", offset / 3600),
                _ => format!("UTC{}", offset_text(offset, "")),
            },
            (_, Some("s")) => (time.and_utc().timestamp() - offset).to_string(),
            (_, Some("Q")) => time.quarter().to_string(),
            (_, Some("Y")) => time.year().to_string(),
            (_, Some("J")) => format!("{:03}", (time.iso_week().week() - 1) * 7 + time.weekday().number_from_monday()),
            (_, Some(letter)) if "aAbBcCdDeFGghHIjklmMnpPrRStTuUVwWxXy%".contains(letter) => {
                let text = time.format(&format!("%{letter}")).to_string();
                match found[0].as_bytes()[1] {
                    b'^' => text.to_uppercase(),
                    b'#' => text.to_lowercase(),
                    b'-' if let Ok(number) = text.trim().parse::<u32>() => number.to_string(),
                    b'_' if let Ok(number) = text.trim().parse::<u32>() => format!("{number:0$}", text.len()),
                    _ => text,
                }
            }
            _ => found[0].to_owned(),
        }
    });
    Ok(written.into_owned())
}

/// What a text has said of a time so far.
#[derive(Default)]
struct Reading {
    parsed: Parsed,
    micros: i64,
    quarter: Option<u32>,
    zone: String,
}

/// Gives text that a cast takes, with a zone if `text` has one.
pub fn parse(format: &str, text: &str) -> Outcome {
    let mut reading = Reading::default();
    let rest = ELEMENT.captures_iter(format.trim()).try_fold(text.trim(), |rest, element| reading.take(&element, rest));
    let time = rest.filter(|rest| rest.trim().is_empty()).and_then(|_| reading.time());
    let time = time.ok_or_else(|| format!("\"{text}\" is not a time of the format \"{format}\""))?;
    Ok(format!("{}{}", time.format("%Y-%m-%d %H:%M:%S%.6f"), reading.zone))
}

impl Reading {
    /// Gives what follows the element in the text.
    fn take<'t>(&mut self, element: &Captures<'_>, text: &'t str) -> Option<&'t str> {
        let part = |place| element.get(place).map(|part| part.as_str());
        let by_chrono = |own: &mut Self, format: &str| {
            chrono::format::parse_and_remainder(&mut own.parsed, text, StrftimeItems::new(format)).ok()
        };
        match (part(1), part(2).or(part(3)).or(part(4))) {
            (_, None) if element[0].trim().is_empty() => Some(text.trim_start()),
            (_, None) => text.strip_prefix(&element[0]),
            (Some(most), Some("S")) => {
                let rest = by_chrono(self, "%S")?;
                let Some(fraction) = rest.strip_prefix('.') else { return Some(rest) };
                let length = fraction.bytes().take_while(u8::is_ascii_digit).count();
                self.micros =
                    format!("{:0<6.6}", &fraction[..length.min(most.parse().unwrap_or(length))]).parse().ok()?;
                Some(&fraction[length..])
            }
            (_, Some("z")) => {
                let (seconds, rest) =
                    text.strip_prefix(['Z', 'z']).map(|rest| (0, rest)).or_else(|| leading_offset(text))?;
                self.zone = offset_text(seconds, ":");
                Some(rest)
            }
            (_, Some("Z")) => {
                let (name, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
                self.zone = fixed_offset(name).map_or_else(|| format!(" {name}"), |seconds| offset_text(seconds, ":"));
                Some(rest)
            }
            (_, Some("Q")) => {
                self.quarter = Some(text.get(..1)?.parse().ok().filter(|quarter| (1..=4).contains(quarter))?);
                text.get(1..)
            }
            (_, Some("b" | "h")) => by_chrono(self, "%B"),
            (_, Some("a")) => by_chrono(self, "%A"),
            (_, Some(letter)) if "ABcCdDeFGHIjklmMnpPrRsStTuUVwWxXyY%".contains(letter) => {
                by_chrono(self, &format!("%{letter}"))
            }
            _ => None,
        }
    }

    /// What the text leaves out is that of the first moment of 1970.
    fn time(&mut self) -> Option<NaiveDateTime> {
        let parsed = &self.parsed;
        if let Some(seconds) = parsed.timestamp() {
            self.zone = "+00".to_owned();
            return Some(DateTime::from_timestamp(seconds, 0)?.naive_utc());
        }
        let short_year = parsed
            .year_mod_100()
            .map(|year| year + 100 * parsed.year_div_100().unwrap_or(if year < 69 { 20 } else { 19 }));
        let year = parsed.year().or(short_year).unwrap_or(1970);
        let week = |first: chrono::Weekday, week: u32| {
            let start = NaiveDate::from_weekday_of_month_opt(year, 1, first, 1)? - Days::new(7);
            Some(start + Days::new((7 * week + parsed.weekday().unwrap_or(first).days_since(first)).into()))
        };
        let date = match (parsed.ordinal(), parsed.isoyear(), parsed.week_from_sun(), parsed.week_from_mon()) {
            (Some(day), ..) => NaiveDate::from_yo_opt(year, day),
            (_, Some(year), ..) => NaiveDate::from_isoywd_opt(
                year,
                parsed.isoweek().unwrap_or(1),
                parsed.weekday().unwrap_or(chrono::Weekday::Mon),
            ),
            (_, _, Some(number), _) => week(chrono::Weekday::Sun, number),
            (_, _, _, Some(number)) => week(chrono::Weekday::Mon, number),
            _ => {
                let month = parsed.month().or(self.quarter.map(|quarter| 3 * quarter - 2));
                NaiveDate::from_ymd_opt(year, month.unwrap_or(1), parsed.day().unwrap_or(1))
            }
        };
        let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
        let seconds = (hour * 60 + parsed.minute().unwrap_or(0)) * 60 + parsed.second().unwrap_or(0);
        let time = date?.and_hms_opt(0, 0, 0)? + Duration::microseconds(i64::from(seconds) * 1_000_000 + self.micros);
        (1..=9999).contains(&time.year()).then_some(time)
    }
}
