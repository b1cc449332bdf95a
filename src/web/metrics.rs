//! Metrics in Prometheus's text format.

use chrono::{DateTime, Utc};

use crate::daemon::{Service, pause, status};
use crate::plan::state::State;
use crate::reconcile::Outcome;

/// A label, if any, and a value.
type Sample = (Option<(&'static str, String)>, f64);

fn seconds(time: DateTime<Utc>) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

pub fn render(service: &Service) -> String {
    let mut text = String::new();
    let mut add = |name: &str, help: &str, samples: Vec<Sample>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP downriver_{name} {help}\n# TYPE downriver_{name} {kind}\n");
        for (label, value) in samples {
            let escaped = |value: String| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let label = label.map(|(key, value)| format!("{{{key}=\"{}\"}}", escaped(value))).unwrap_or_default();
            text += &format!("downriver_{name}{label} {value}\n");
        }
    };
    let one = |value: f64| vec![(None, value)];
    let flag = |is_set: bool| one(f64::from(u8::from(is_set)));
    let nodes = status::of_applied_nodes(service);
    let health = service.health().clone();
    let in_state = |state: State| one(nodes.iter().filter(|node| node.state == state).count() as f64);
    let last_millis = health.last_report.as_ref().map_or(0, |report| report.elapsed_ms);
    let results = [("ok", health.runs_ok), ("failed", health.runs_failed)];
    add(
        "last_success_timestamp_seconds",
        "When the warehouse was last found or made up to date.",
        one(health.last_success.map_or(0.0, seconds)),
    );
    add(
        "reconciles_total",
        "Reconciles that were reported.",
        results.map(|(result, count)| (Some(("result", result.to_owned())), count as f64)).into(),
    );
    add("reconcile_duration_seconds_total", "The time that they took.", one(health.run_millis as f64 / 1000.0));
    add("last_reconcile_duration_seconds", "The time that the last one took.", one(last_millis as f64 / 1000.0));
    add(
        "node_runs_total",
        "Node runs.",
        // A counter that appears with its first event hides that event from `increase()`.
        [Outcome::Built, Outcome::Unchanged, Outcome::Failed, Outcome::Skipped, Outcome::Held]
            .map(|outcome| (Some(("outcome", outcome.to_string())), *health.builds.get(&outcome).unwrap_or(&0) as f64))
            .into(),
    );
    add("failed_nodes", "Nodes that are failing.", in_state(State::Failed));
    add("held_nodes", "Nodes whose rebuild is held.", in_state(State::Held));
    add("stopped_nodes", "Nodes whose build a user has stopped.", in_state(State::Stopped));
    add("remote_failing", "Whether the last fetch failed.", flag(health.remote_error.is_some()));
    add("paused", "Whether automatic work is paused.", flag(pause::is_paused(service)));

    let store = service.workspace().last_store().unwrap_or_default();
    let ledger = store.ledger();
    let by_node = |value: &dyn Fn(&crate::ledger::Built) -> f64| -> Vec<Sample> {
        ledger
            .nodes()
            .filter_map(|(id, record)| Some((Some(("node", id.to_string())), value(record.built.as_ref()?))))
            .collect()
    };
    add(
        "commit_info",
        "The deployed commit.",
        ledger.project.deployed.iter().map(|commit| (Some(("commit", commit.id.clone())), 1.0)).collect(),
    );
    add("commit_refused", "Whether the newest commit was refused.", flag(ledger.project.refused.is_some()));
    add(
        "errored_partitions",
        "Partitions that are errored.",
        one(ledger.nodes().map(|(_, record)| record.errored_partitions().count()).sum::<usize>() as f64),
    );
    add(
        "node_last_built_timestamp_seconds",
        "Freshness: when each node was last written.",
        by_node(&|built| seconds(built.at)),
    );
    add(
        "node_full_build_duration_seconds",
        "What each node's last whole build took.",
        by_node(&|built| built.whole_millis.unwrap_or(0) as f64 / 1000.0),
    );
    add("node_rows", "The rows of each table.", by_node(&|built| built.rows as f64));
    text
}
