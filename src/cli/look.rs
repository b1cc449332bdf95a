//! The commands that only look: `status`, `history`, `partitions`, `query` and `verify`.

use std::io::IsTerminal;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use super::arguments::Partitions;
use super::context::Context;
use super::output::{self, print, print_json, table};
use crate::daemon::status::{NodeStatus, Status};
use crate::daemon::{Call, partitions};
use crate::diagnostic::Refusal;
use crate::graph::Selection;
use crate::reconcile::verify::{Verdict, Verified};
use crate::reconcile::{Report, Store};
use crate::refuse;
use crate::warehouse::Rows;
use crate::wording::{count, did_you_mean, duration, time};

const ROWS_ON_A_TERMINAL: usize = 100;

fn lowercase(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

pub fn status(context: &Context) -> Result<u8> {
    let status: Status = context.call(Call::Status)?;
    if context.json {
        print_json(&status);
        return Ok(0);
    }
    let commit = |commit: &crate::snapshot::Commit| {
        output::one_line(&format!("{} \"{}\" by {}", commit.short_id(), commit.subject, commit.author))
    };
    let daemon = status.daemon.map_or_else(|| "not running".to_owned(), |id| format!("running, process {id}"));
    let facts = [
        ("warehouse", Some(format!("{} ({})", status.database, status.environment))),
        ("daemon", Some(daemon + if status.paused { "; paused" } else { "" })),
        ("follows", status.branch.as_ref().map(ToString::to_string)),
        ("commit", status.commit.as_ref().map(commit)),
        ("refused", status.refused.as_ref().map(|refused| commit(&refused.commit))),
        (
            "budget",
            status
                .budget
                .map(|(spent, most)| format!("{} of {} in the last 24 hours", ByteSize(spent), ByteSize(most))),
        ),
        ("waiting for", status.waiting_for.clone()),
        ("remote", status.remote_error.clone()),
        ("error", status.error.clone()),
    ];
    facts.into_iter().filter_map(|(name, value)| Some(format!("{name:<12}{}", value?))).for_each(print);
    let row = |node: &NodeStatus| {
        let counts = [(node.errored_partitions, "errored"), (node.missing_partitions, "missing")]
            .into_iter()
            .filter(|(number, _)| *number > 0);
        let counts: String = counts.map(|(number, what)| format!(", {number} {what}")).collect();
        [
            node.name.clone(),
            node.kind.map(|kind| kind.label().to_owned()).unwrap_or_default(),
            lowercase(node.state),
            node.rows.map(|rows| rows.to_string()).unwrap_or_default(),
            if node.partitions > 0 { format!("{}{counts}", node.partitions) } else { String::new() },
            node.built_at.map(time).unwrap_or_default(),
            node.next_run.map(time).unwrap_or_default(),
            node.reason.clone().unwrap_or_default(),
        ]
    };
    print(format!(
        "\n{}",
        table(
            &["MODEL", "KIND", "STATE", "ROWS", "PARTITIONS", "BUILT", "NEXT RUN", "WHY BUILT"],
            status.nodes.iter().map(row)
        )
    ));
    for node in &status.nodes {
        let kept = node.kept.iter().map(|table| format!("kept: {table}"));
        let lines: Vec<String> = node.problem.iter().chain(&node.ways_on).cloned().chain(kept).collect();
        if !lines.is_empty() {
            print(format!("\n{}: {}", node.name, lines.join("\n  ")));
        }
    }
    let is_shown = |error: &String| status.nodes.iter().any(|node| node.problem.as_ref() == Some(error));
    let errors =
        status.refused.iter().flat_map(|refused| &refused.errors).chain(&status.errors).map(ToString::to_string);
    errors.filter(|error| !is_shown(error)).for_each(|error| print(format!("\n{error}")));
    Ok(0)
}

pub fn history(context: &Context, limit: usize) -> Result<u8> {
    let reports: Vec<Report> = context.call(Call::History { limit })?;
    if context.json {
        print_json(&reports);
        return Ok(0);
    }
    for report in &reports {
        print(format!("{}  {}  {}", time(report.started_at), report.trigger.label(), output::summary(report)));
        for node in &report.nodes {
            print(format!("  {}", output::node_line(node)));
        }
        let errors = report
            .errors
            .iter()
            .chain(report.nodes.iter().flat_map(|node| &node.error).filter(|error| !report.errors.contains(error)));
        errors
            .for_each(|error| print(format!("  {}:{}: {}", error.file, error.line, output::one_line(&error.message))));
    }
    Ok(0)
}

pub fn partitions(context: &Context, arguments: Partitions) -> Result<u8> {
    let filter =
        partitions::Filter { errored: arguments.errored, pending: arguments.pending, missing: arguments.missing };
    let (store, name) = (Store::new(context.call(Call::Stored)?), arguments.model.name());
    let ledger = store.ledger();
    let named = ledger.nodes().filter_map(|(id, record)| {
        Some((id, &record.built.as_ref().or(record.aside.as_ref())?.definition.name, record))
    });
    let named: Vec<_> = named.collect();
    let Some((_, _, record)) =
        named.iter().find(|(id, own, _)| own.eq_ignore_ascii_case(&name) || id.as_str().eq_ignore_ascii_case(&name))
    else {
        let hint = did_you_mean(&name, named.iter().map(|(_, name, _)| name.as_str())).map(|hint| format!("; {hint}"));
        refuse!(
            "no model named `{name}` has been built in the {} warehouse{}",
            context.options.environment,
            hint.unwrap_or_default()
        );
    };
    let mut shown = partitions::listed(record);
    if shown.is_empty() {
        refuse!("`{name}` has no partitions");
    }
    shown.retain(|(_, partition)| filter.admits(partition));
    if context.json {
        print_json(&Vec::from_iter(shown.iter().map(|(key, partition)| partitions::to_json(key, partition))));
        return Ok(0);
    }
    let header = [&format!("KEY ({})", shown.len()), "DATA", "EXECUTED ON", "ELAPSED", "ERROR"];
    let rows = shown.into_iter().map(|(key, partition)| {
        let error = partition.is_missing.then(|| "missing".to_owned()).or(partition.error.clone());
        let elapsed = partition.executed_on.map(|_| duration(partition.elapsed_millis));
        [Some(key.clone()), Some(json!(partition.data).to_string()), partition.executed_on.map(time), elapsed, error]
            .map(Option::unwrap_or_default)
    });
    print(table(&header, rows));
    Ok(0)
}

fn rows_table(rows: &Rows) -> String {
    let header: Vec<&str> = rows.columns.iter().map(|column| column.name.as_str()).collect();
    table(
        &header,
        rows.rows.iter().map(|row| row.iter().map(|value| value.clone().unwrap_or_else(|| "NULL".to_owned()))),
    )
}

pub fn query(context: &Context, sql: String, limit: Option<usize>, is_csv: bool) -> Result<u8> {
    let for_terminal =
        (limit.is_none() && !is_csv && !context.json && std::io::stdout().is_terminal()).then_some(ROWS_ON_A_TERMINAL);
    let call = Call::Query { sql, limit: limit.or(for_terminal.map(|shown| shown + 1)) };
    let is_about_the_query = |error: &anyhow::Error| {
        ["Parser Error", "Binder Error", "Catalog Error", "invalidQuery", "notFound"]
            .iter()
            .any(|kind| format!("{error:#}").contains(kind))
    };
    let mut rows: Rows = context
        .call(call)
        .map_err(|error| if is_about_the_query(&error) { Refusal(format!("{error:#}")).into() } else { error })?;
    if context.json {
        print_json(&rows.objects());
    } else if is_csv {
        let mut writer = csv::Writer::from_writer(std::io::stdout().lock());
        writer.write_record(rows.columns.iter().map(|column| &column.name))?;
        rows.rows
            .iter()
            .try_for_each(|row| writer.write_record(row.iter().map(|value| value.as_deref().unwrap_or_default())))?;
    } else if let [[Some(plan)]] = rows.rows.iter().map(Vec::as_slice).collect::<Vec<_>>().as_slice()
        && rows.columns[0].name == "plan"
    {
        print(plan);
    } else {
        let is_cut = for_terminal.is_some_and(|shown| rows.rows.len() > shown);
        rows.rows.truncate(for_terminal.unwrap_or(usize::MAX));
        print(rows_table(&rows));
        if is_cut {
            tracing::info!("only the first {ROWS_ON_A_TERMINAL} rows are shown; --limit gives more");
        }
    }
    Ok(0)
}

pub fn verify(context: &Context, selection: Selection) -> Result<u8> {
    let results: Vec<Verified> = context.call(Call::Verify(selection))?;
    let with = |verdict: Verdict| results.iter().filter(|result| result.verdict == verdict).count();
    let wrong = with(Verdict::Different) + with(Verdict::Failed);
    if context.json {
        let nodes = results.iter().map(|result| {
            let sample = result.sample.as_ref().map(Rows::objects);
            json!({"name": result.name, "verdict": result.verdict, "detail": result.detail, "differing_rows": result.differing_rows, "sample": sample})
        });
        print_json(&json!({"ok": wrong == 0, "nodes": nodes.collect::<Vec<_>>()}));
    } else {
        for result in results.iter().filter(|result| result.verdict != Verdict::Equal) {
            print(format!("{} {}: {}", lowercase(result.verdict), result.name, result.detail));
            result.sample.iter().for_each(|sample| print(format!("{}\n", rows_table(sample))));
        }
        print(format!(
            "{} equal to a build from scratch, {wrong} not, {} skipped",
            count(with(Verdict::Equal), "model"),
            with(Verdict::Skipped)
        ));
    }
    Ok(u8::from(wrong > 0))
}
