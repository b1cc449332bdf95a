//! When a node is due: standard five-field cron in a time zone, or a fixed interval.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, MappedLocalTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;

/// No zone moves its clocks by more than this.
const LARGEST_SHIFT: TimeDelta = TimeDelta::hours(3);
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

#[derive(Clone, Debug)]
pub struct Schedule {
    /// As the user wrote it.
    pub text: String,
    rule: Rule,
}

#[derive(Clone, Debug)]
enum Rule {
    Every(TimeDelta),
    Either(Box<[Schedule; 2]>),
    /// Due when any of `lines` matches. Two are needed when both day fields are given.
    Cron {
        lines: Vec<cron::Schedule>,
        zone: Tz,
        runs_hourly: bool,
    },
}

impl Schedule {
    pub fn every(interval: Duration) -> Result<Self, String> {
        match TimeDelta::from_std(interval) {
            Ok(delta) if interval >= Duration::from_secs(1) => {
                Ok(Self { text: format!("every {}", humantime::format_duration(interval)), rule: Rule::Every(delta) })
            }
            _ => Err("the interval must be at least one second".to_owned()),
        }
    }

    pub fn cron(line: &str, zone: Tz) -> Result<Self, String> {
        let mut line = line.trim();
        let mut zone = zone;
        while let Some(zoned) = line.strip_prefix("CRON_TZ=").or_else(|| line.strip_prefix("TZ=")) {
            let (name, rest) = zoned.split_once(' ').unwrap_or((zoned, ""));
            line = rest.trim();
            zone = parse_zone(name)?;
        }
        if let Some(interval) = line.strip_prefix("@every ") {
            return Self::every(parse_duration(interval)?);
        }
        let expanded = match line {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            fields => fields,
        }
        .replace('?', "*");
        let &[minute, hour, day, month, weekday] = expanded.split_whitespace().collect::<Vec<_>>().as_slice() else {
            return Err(format!("`{line}` does not have five fields: minute, hour, day, month and weekday"));
        };
        let invalid = || format!("`{line}` is not a valid cron line");
        let weekdays = weekday_names(weekday).ok_or_else(invalid)?;
        let either_day = !day.starts_with('*') && !weekday.starts_with('*');
        let days = if either_day { vec![(day, "*"), ("*", &*weekdays)] } else { vec![(day, &*weekdays)] };
        let lines = days
            .into_iter()
            .map(|(day, weekday)| cron::Schedule::from_str(&format!("0 {minute} {hour} {day} {month} {weekday}")))
            .collect::<Result<_, _>>()
            .map_err(|_| invalid())?;
        let text = if zone == Tz::UTC { line.to_owned() } else { format!("{line} {zone}") };
        let schedule = Self { text, rule: Rule::Cron { lines, zone, runs_hourly: hour.starts_with('*') } };
        schedule.next_after(DateTime::UNIX_EPOCH).ok_or_else(|| format!("`{line}` names a date that never comes"))?;
        Ok(schedule)
    }

    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { text: format!("{}; {}", self.text, other.text), rule: Rule::Either(Box::new([self, other])) }
    }

    pub fn next_after(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match &self.rule {
            Rule::Every(interval) => after.checked_add_signed(*interval),
            Rule::Either(both) => both.iter().filter_map(|schedule| schedule.next_after(after)).min(),
            Rule::Cron { lines, zone, runs_hourly } => {
                lines.iter().filter_map(|line| next_in_zone(line, *zone, *runs_hourly, after)).min()
            }
        }
    }
}

/// Matches on the wall clock, then finds the instants at which the wall clock shows that time.
fn next_in_zone(line: &cron::Schedule, zone: Tz, runs_hourly: bool, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let offset_at = |instant: DateTime<Utc>| instant.with_timezone(&zone).offset().fix();
    let shifts = offset_at(after - LARGEST_SHIFT) != offset_at(after + LARGEST_SHIFT);
    let margin = if shifts { LARGEST_SHIFT } else { TimeDelta::zero() };
    let wall_clock = after.with_timezone(&zone).naive_local().and_utc();
    let mut earliest: Option<DateTime<Utc>> = None;
    for time in line.after(&(wall_clock - margin)) {
        let instants = instants_at(time.naive_utc(), zone, runs_hourly);
        earliest = instants.into_iter().filter(|instant| *instant > after).chain(earliest).min();
        if earliest.is_some() && time > wall_clock + margin {
            break;
        }
    }
    earliest
}

fn instants_at(mut time: NaiveDateTime, zone: Tz, runs_hourly: bool) -> Vec<DateTime<Utc>> {
    loop {
        match zone.from_local_datetime(&time) {
            MappedLocalTime::Ambiguous(first, second) if runs_hourly => return vec![first.to_utc(), second.to_utc()],
            MappedLocalTime::Single(only) | MappedLocalTime::Ambiguous(only, _) => return vec![only.to_utc()],
            // A skipped time fires when the gap ends.
            MappedLocalTime::None => time += TimeDelta::minutes(1),
        }
    }
}

/// The `cron` crate counts Sunday as 1. Users count it as 0 or 7, so spell the days out.
fn weekday_names(field: &str) -> Option<String> {
    let number = |day: &str| {
        WEEKDAYS
            .iter()
            .position(|name| name.eq_ignore_ascii_case(day))
            .or_else(|| day.parse().ok().filter(|day| *day <= 7))
    };
    let mut days = BTreeSet::new();
    for part in field.split(',') {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (0, 6),
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(range)?, if step.is_some() { 6 } else { number(range)? }),
        };
        let last = if last == 0 && first > 0 { 7 } else { last };
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0))?;
        (first <= last).then(|| days.extend((first..=last).step_by(step).map(|day| WEEKDAYS[day % 7])))?;
    }
    Some(Vec::from_iter(days).join(","))
}

pub fn parse_zone(name: &str) -> Result<Tz, String> {
    name.parse().map_err(|_| format!("`{name}` is not a time zone, such as Europe/Oslo"))
}

/// Seconds, a duration such as `1h30m`, or ISO 8601 such as `PT15M`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let seconds = text.parse::<f64>().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .or_else(|| iso8601::duration(text).ok().map(Duration::from))
        .ok_or_else(|| format!("`{text}` is not a duration, such as 90, 1h30m or PT15M"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn fires(line: &str, from: &str, expected: &[&str]) {
        let schedule = Schedule::cron(line, Tz::UTC).unwrap();
        let start: DateTime<Utc> = format!("2027-{from}:00Z").parse().unwrap();
        let times = std::iter::successors(schedule.next_after(start), |time| schedule.next_after(*time));
        let found: Vec<String> =
            times.take(expected.len()).map(|time| time.format("%m-%dT%H:%M").to_string()).collect();
        assert_eq!(found, expected, "{line}");
    }

    #[test]
    fn days_have_their_standard_meaning() {
        for sunday in ["0 8 * * 0", "0 8 * * 7", "0 8 ? * SUN"] {
            fires(sunday, "01-01T00:00", &["01-03T08:00", "01-10T08:00"]);
        }
        fires("0 0 * * 1-5", "01-01T00:00", &["01-04T00:00", "01-05T00:00"]);
        fires("0 0 6 * mon", "01-01T00:00", &["01-04T00:00", "01-06T00:00", "01-11T00:00"]);
        fires("@every 90m", "01-01T00:00", &["01-01T01:30"]);
    }

    #[test]
    fn a_skipped_time_fires_once_after_the_gap() {
        fires("CRON_TZ=Europe/Oslo 30 2 * * *", "03-27T12:00", &["03-28T01:00", "03-29T00:30"]);
    }

    #[test]
    fn a_repeated_hour_fires_a_fixed_time_once_and_an_interval_throughout() {
        fires("CRON_TZ=Europe/Oslo 30 2 * * *", "10-30T12:00", &["10-31T00:30", "11-01T01:30"]);
        fires(
            "CRON_TZ=Europe/Oslo */30 * * * *",
            "10-31T00:10",
            &["10-31T00:30", "10-31T01:00", "10-31T01:30", "10-31T02:00"],
        );
    }

    #[test]
    fn bad_lines_are_refused() {
        for line in ["0 8 * *", "0 0 8 * * *", "61 * * * *", "0 0 * * 8", "0 0 30 2 *", "CRON_TZ=Mars 0 0 * * *"] {
            assert!(Schedule::cron(line, Tz::UTC).is_err(), "{line}");
        }
    }
}
