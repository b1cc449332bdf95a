//! Text for people: tables, times, and the account of a reconcile.

use std::io::Write;

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::reconcile::{NodeReport, Outcome, Report, Scope};
use crate::wording::{count, duration, some_of, staleness};

/// Prints a line of data. A reader that has gone, as after `| head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{text}");
}

pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string(value).expect("output has string keys"));
}

/// Keeps a value from moving the cursor or breaking its row.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n").replace(char::is_control, " ")
}

pub fn table<Row: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| one_line(name)));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// What a node's run did, in a few words.
pub fn work(node: &NodeReport) -> String {
    let rows = count(node.rows_written, "row");
    match (node.scope, node.partitions) {
        (None, _) => String::new(),
        (Some(Scope::Full | Scope::Partitions), Some(partitions)) if partitions.loaded + partitions.removed > 0 => {
            let removed =
                if partitions.removed > 0 { format!(", {} removed", partitions.removed) } else { String::new() };
            format!("{}{removed}, {rows}", count(partitions.loaded, "partition"))
        }
        (Some(Scope::Full), _) if node.rows_written == 0 => "full".to_owned(),
        (Some(scope), _) => format!("{}, {rows}", scope.label()),
    }
}

fn billed(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!(", {} billed", bytesize::ByteSize(bytes))).unwrap_or_default()
}

pub fn node_line(node: &NodeReport) -> String {
    let work = node
        .scope
        .map(|_| format!(" ({}, {}{})", work(node), duration(node.elapsed_ms), billed(node.bytes_billed)))
        .unwrap_or_default();
    let reason = if node.reason.is_empty() { String::new() } else { format!(": {}", node.reason) };
    one_line(&format!("{} {}{work}{reason}", node.outcome.label(), node.name))
}

pub fn summary(report: &Report) -> String {
    let commit = report.commit.as_ref().map(|commit| {
        format!("{} \"{}\" by {}", commit.short_id(), one_line(&commit.subject), one_line(&commit.author))
    });
    if report.is_refused {
        return format!("refused {}; nothing of it is applied", commit.unwrap_or_default());
    }
    let counted = [Outcome::Built, Outcome::Failed, Outcome::Held, Outcome::Skipped]
        .map(|outcome| (report.count(outcome), outcome.label()));
    let counts =
        counted.into_iter().chain([(report.untouched, "unchanged".to_owned())]).filter(|(number, _)| *number > 0);
    let counts: Vec<String> = counts.map(|(number, label)| format!("{number} {label}")).collect();
    let counts = if counts.is_empty() { "nothing built".to_owned() } else { counts.join(", ") };
    format!(
        "{counts} in {}{}{}",
        duration(report.elapsed_ms),
        billed(report.bytes_billed),
        commit.map(|commit| format!(", at {commit}")).unwrap_or_default()
    )
}

pub fn tell(report: &Report, json: bool) {
    report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    report.stale_sources.iter().for_each(|(name, since)| tracing::warn!("{name} is stale: {}", staleness(*since)));
    report.errors.iter().for_each(|error| tracing::error!("{error}"));
    for node in report.nodes.iter().filter(|node| node.outcome != Outcome::Skipped) {
        let error = node.error.as_ref().filter(|error| !report.errors.contains(error));
        let details: String =
            error.map(ToString::to_string).iter().chain(&node.notes).map(|line| format!("\n  {line}")).collect();
        match node.outcome {
            Outcome::Failed if error.is_none() => {}
            _ if error.is_some() => tracing::error!("{}{details}", node_line(node)),
            Outcome::Held => tracing::warn!("{}{details}", node_line(node)),
            _ => tracing::info!("{}{details}", node_line(node)),
        }
    }
    let mut skipped: std::collections::BTreeMap<&str, Vec<&str>> = Default::default();
    for node in report.nodes.iter().filter(|node| node.outcome == Outcome::Skipped) {
        skipped.entry(&node.reason).or_default().push(&node.name);
    }
    skipped.into_iter().for_each(|(reason, names)| tracing::info!("skipped {}: {reason}", some_of(names)));
    match &report.error {
        Some(error) => tracing::error!("{error}"),
        None if report.is_refused => tracing::error!("{}", summary(report)),
        None => tracing::info!("{}", summary(report)),
    }
    if json {
        print_json(report);
    }
}
