//! Shortcuts for a time zone or a format that is a constant. They spare DuckDB work for each row.

use super::Resolver;
use crate::sql::translate::syntax::Failing;
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Result, runtime};

/// DuckDB takes three words for times, whatever the format.
const PARSE: &str = "strptime(CASE WHEN lower($1) IN ('epoch', 'infinity', '-infinity') THEN '' ELSE $1 END, $2)";

/// The format as DuckDB spells it, if each of its elements means the same there. `letters` are those.
fn shared_format(format: &Expr, letters: &str) -> Option<Expr> {
    let mut shared = String::new();
    let mut rest = format.as_text()?;
    while let Some((plain, element)) = rest.split_once('%') {
        let letter = element.chars().next()?;
        shared += plain;
        match letter {
            'F' => shared += "%Y-%m-%d",
            'T' => shared += "%H:%M:%S",
            'R' => shared += "%H:%M",
            _ if letters.contains(letter) => shared.extend(['%', letter]),
            _ => return None,
        }
        rest = &element[1..];
    }
    shared += rest;
    (!shared.is_empty()).then(|| Expr::text(&shared))
}

fn for_printing(format: &Expr) -> Option<Expr> {
    shared_format(format, "YymdHIMSpjaAbBUWVGuw%")
}

/// Without a year, the two engines start from different ones.
fn for_parsing(format: &Expr) -> Option<Expr> {
    // Before another number, DuckDB's year has four digits too.
    shared_format(&Expr::text(&format.as_text()?.replace("%E4Y%m", "%Y%m")), "YmdHMS")
        .filter(|shared| shared.as_text().is_some_and(|text| text.contains("%Y")))
}

/// Whether it is written as `INTERVAL n PART`, with one of these parts.
fn is_interval_of(interval: &Expr, parts: &[&str]) -> bool {
    let is_listed = |part: &&Expr| matches!(&part.form, Form::Name(word) if parts.contains(&word.as_str()));
    interval.data_type == Type::Interval && interval.parts().iter().any(is_listed)
}

impl Resolver<'_> {
    /// NULL for a time outside BigQuery's years, which are fewer than DuckDB's.
    pub(super) fn within_range(&mut self, value: Expr) -> Result<Expr> {
        match value.data_type {
            Type::Date | Type::Datetime | Type::Timestamp => self.listed("_within_range", vec![value]),
            _ => Ok(value),
        }
    }
    pub(super) fn time_zone(&self) -> &str {
        self.surroundings.time_zone.as_deref().unwrap_or("UTC")
    }

    /// `None` where the listed form serves.
    pub(super) fn time_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        Ok(Some(match (name, arguments) {
            ("_local" | "_instant", [time, zone]) if let Some(text) = zone.as_text() => {
                match runtime::fixed_offset(text) {
                    Some(seconds) => {
                        self.listed(&format!("_shifted{name}"), vec![time.clone(), Expr::integer(seconds)])?
                    }
                    None => self.apply(&format!("_named{name}"), arguments.to_vec())?,
                }
            }
            // DuckDB's error for a zone that it does not know cannot be caught.
            ("_named_local" | "_last_instant", [time, zone]) if self.failing == Failing::GivesNull => {
                let zone = self.listed("_known_zone", vec![zone.clone()])?;
                self.listed(name, vec![time.clone(), zone])?
            }
            ("+" | "-" | "date_add" | "date_sub" | "timestamp_add" | "timestamp_sub", [time, interval])
                if time.data_type == Type::Timestamp && is_interval_of(interval, &["month", "quarter", "year"]) =>
            {
                return self.invalid("a TIMESTAMP cannot be moved by months or years; use a DATE or a DATETIME");
            }
            ("date_add" | "date_sub", [time, interval])
                if time.data_type == Type::Date && is_interval_of(interval, &["hour", "minute", "second"]) =>
            {
                return self.invalid("a DATE cannot be moved by part of a day; use a DATETIME");
            }
            ("_format_time", [format, time, ..]) if let Some(format) = for_printing(format) => {
                Expr::template(Type::String, "strftime($1, $2)", [time.clone(), format])
            }
            ("_format_instant", [format, time, zone]) if let Some(format) = for_printing(format) => Expr::template(
                Type::String,
                "strftime($1, $2)",
                [self.apply("_local", vec![time.clone(), zone.clone()])?, format],
            ),
            ("_parse_local" | "_parse_instant", [format, text, zone @ ..])
                if let Some(format) = for_parsing(format) =>
            {
                let local = Expr::template(Type::Datetime, self.with_failures(PARSE), [text.clone(), format]);
                if zone.is_empty() { local } else { self.apply("_instant", vec![local, zone[0].clone()])? }
            }
            ("current_timestamp" | "current_datetime", []) if let Some(lead) = self.clock_lead.clone() => {
                let now = self.listed(name, Vec::new())?;
                Expr::template(now.data_type.clone(), "$1 + to_seconds($2)", [now, lead])
            }
            _ => return Ok(None),
        }))
    }
}
