//! Intervals as text. An interval is months, days and microseconds, each with a sign of its own.

use std::sync::LazyLock;

use regex::Regex;

use super::Outcome;

const PARTS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
/// Of an hour, a minute and a second.
const MICROSECONDS: [i64; 3] = [3_600_000_000, 60_000_000, 1_000_000];

fn sign(value: i64) -> &'static str {
    if value < 0 { "-" } else { "" }
}

/// Three or six digits, as BigQuery prints them.
fn fraction(micros: i64) -> String {
    match micros {
        0 => String::new(),
        _ if micros % 1000 == 0 => format!(".{:03}", micros / 1000),
        _ => format!(".{micros:06}"),
    }
}

fn clock(micros: i64) -> [i64; 4] {
    let [hour, minute, second] = MICROSECONDS;
    [micros / hour, micros % hour / minute, micros % minute / second, micros % second]
}

pub fn text(months: i64, days: i64, micros: i64) -> String {
    let [hours, minutes, seconds, rest] = clock(micros.abs());
    let date = format!("{}{}-{} {days}", sign(months), months.abs() / 12, months.abs() % 12);
    format!("{date} {}{hours}:{minutes}:{seconds}{}", sign(micros), fraction(rest))
}

/// Months, days and microseconds. `parts` names the first and last part of the text, or is empty.
fn amounts(text: &str, parts: &str) -> Option<[i64; 3]> {
    static GROUP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([+-]?)(\d+(?:-\d+|(?::\d+){1,2})?)(?:\.(\d{1,6}))?$").expect("valid pattern"));
    let groups = Vec::from_iter(text.split(' '));
    let mut next = match PARTS.iter().position(|part| parts.starts_with(part)) {
        Some(first) => first,
        None if groups[0].contains(':') => 3,
        None if groups[0].get(1..)?.contains('-') => 0,
        None => 4 - groups.len().min(3),
    };
    let mut amounts = [0_i64; 3];
    for group in groups {
        let found = GROUP.captures(group)?;
        let factor = if &found[1] == "-" { -1 } else { 1 };
        for value in found[2].split(['-', ':']) {
            let (amount, unit) =
                [(0, 12), (0, 1), (1, 1), (2, MICROSECONDS[0]), (2, MICROSECONDS[1]), (2, MICROSECONDS[2])]
                    .get(next)?
                    .to_owned();
            amounts[amount] = amounts[amount].checked_add(value.parse::<i64>().ok()?.checked_mul(factor * unit)?)?;
            next += 1;
        }
        amounts[2] +=
            factor * found.get(3).map_or(Some(0), |digits| format!("{:0<6}", digits.as_str()).parse().ok())?;
    }
    (if parts.is_empty() { next > 1 && text.contains(['-', ':', ' ']) } else { parts.ends_with(PARTS[next - 1]) })
        .then_some(amounts)
}

/// Gives text that DuckDB casts to the interval.
pub fn parse(text: &str, parts: &str) -> Outcome {
    if let (true, Ok(iso8601::Duration::YMDHMS { year, month, day, hour, minute, second, millisecond })) =
        (parts.is_empty(), iso8601::duration(text))
    {
        return Ok(format!(
            "{year} years {month} months {day} days {hour} hours {minute} minutes {second} seconds {millisecond} ms"
        ));
    }
    let [months, days, micros] = amounts(text, parts).ok_or_else(|| format!("{text} is not an interval"))?;
    Ok(format!("{months} months {days} days {micros} microseconds"))
}

/// As ISO 8601 has a duration.
pub fn iso(text: &str) -> Outcome {
    let [months, days, micros] = amounts(text, "").ok_or_else(|| format!("{text} is not an interval"))?;
    let [hours, minutes, seconds, rest] = clock(micros);
    let part = |(value, letter): (i64, char)| if value == 0 { String::new() } else { format!("{value}{letter}") };
    let date = String::from_iter([(months / 12, 'Y'), (months % 12, 'M'), (days, 'D')].map(part));
    let mut time = String::from_iter([(hours, 'H'), (minutes, 'M')].map(part));
    if seconds != 0 || rest != 0 {
        time += &format!("{}{}{}S", sign(micros), seconds.abs(), fraction(rest.abs()).trim_end_matches('0'));
    }
    Ok(match (&*date, &*time) {
        ("", "") => "P0Y".to_owned(),
        (_, "") => format!("P{date}"),
        _ => format!("P{date}T{time}"),
    })
}
