//! `status`: how the warehouse and each model stand.

use bytesize::ByteSize;
use itertools::Itertools;

use super::context::Context;
use super::output::{commit_line, print, print_json, table};
use crate::daemon::Call;
use crate::daemon::status::{NodeStatus, Status};
use crate::error::Result;
use crate::wording::time;

pub fn status(context: &Context) -> Result<u8> {
    let status: Status = context.call(&Call::Status)?;
    if context.json {
        print_json(&status);
        return Ok(status.exit_status());
    }
    for (name, value) in facts(&status) {
        print(format!("{name:<12}{value}"));
    }
    let header = ["MODEL", "KIND", "STATE", "ROWS", "PARTITIONS", "BUILT", "NEXT RUN", "WHY BUILT"];
    print(format!("\n{}", table(&header, status.nodes.iter().map(row))));
    for node in &status.nodes {
        let kept = node.kept.iter().map(|table| format!("kept: {table}"));
        let details = node.problem.iter().chain(&node.remedy_texts).cloned().chain(kept).join("\n  ");
        if !details.is_empty() {
            print(format!("\n{}: {details}", node.name));
        }
    }
    for error in status.refused.iter().flat_map(|refused| &refused.errors).chain(&status.errors) {
        let error = error.to_string();
        if status.nodes.iter().all(|node| node.problem.as_ref() != Some(&error)) {
            print(format!("\n{error}"));
        }
    }
    Ok(status.exit_status())
}

fn facts(status: &Status) -> Vec<(&'static str, String)> {
    let daemon = status.daemon.map_or_else(|| "not running".to_owned(), |id| format!("running, process {id}"));
    let budget = |(spent, most)| format!("{} of {} in the last 24 hours", ByteSize(spent), ByteSize(most));
    let until = if status.paused { ", until `downriver resume`" } else { "" };
    let mut facts = vec![
        ("warehouse", Some(format!("{} ({})", status.database, status.environment))),
        ("daemon", Some(daemon + if status.paused { "; paused" } else { "" })),
        ("follows", status.branch.as_ref().map(ToString::to_string)),
        ("commit", status.commit.as_ref().map(commit_line)),
        ("waiting", status.waiting_commit.as_ref().map(|commit| commit_line(commit) + until)),
        ("refused", status.refused.as_ref().map(|refused| commit_line(&refused.commit))),
        ("budget", status.budget.map(budget)),
        ("waiting for", status.waiting_for.clone()),
        ("remote", status.remote_error.clone()),
        ("error", status.error.clone()),
    ];
    facts.extend(status.queued.iter().map(|queued| ("queued", Some(queued.line()))));
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn row(node: &NodeStatus) -> [String; 8] {
    let mut partitions = Vec::new();
    for (number, what) in
        [(node.partitions, ""), (node.errored_partitions, " errored"), (node.missing_partitions, " missing")]
    {
        if number > 0 {
            partitions.push(format!("{number}{what}"));
        }
    }
    [
        node.name.clone(),
        node.kind.map(|kind| kind.label().to_owned()).unwrap_or_default(),
        node.state.to_string(),
        node.rows.map(|rows| rows.to_string()).unwrap_or_default(),
        partitions.join(", "),
        node.built_at.map(time).unwrap_or_default(),
        node.next_run.map(time).unwrap_or_default(),
        node.reason.clone().unwrap_or_default(),
    ]
}
