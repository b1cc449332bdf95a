//! The GA4 workload: the `ga4` template, less its tests, on 9 million events in 90 files.

use std::path::PathBuf;
use std::time::Duration;

use crate::growth::Costs;
use crate::support::{Export, Project};
use crate::{bare_duckdb, checksum, median, ratio, seconds, timed};

const DAYS: u64 = 90;
const SESSIONS_A_DAY: u64 = 13_000;

/// The compiled models as plain statements, with all files read in one scan.
fn bare(project: &Project) -> Duration {
    let files = project.path("data/events_*.parquet");
    let compiled = project.json("compile");
    let statements = compiled["nodes"].as_array().unwrap().iter().map(|node| {
        let sql = node["sql"].as_str().unwrap().replace("__downriver_partition_uri__", files.to_str().unwrap());
        format!("CREATE TABLE {} AS {sql}", node["name"].as_str().unwrap())
    });
    bare_duckdb(&project.scratch.path().join("bare.duckdb"), &statements.collect::<Vec<_>>())
}

fn project(export: &Export, days: u64) -> (Project, Vec<PathBuf>) {
    let project = Project::new(&[]);
    project.cli("init --template ga4").exits(0);
    project.remove("models/sessions.yaml");
    let files = (0..days).map(|day| export.write_day(&project, day, SESSIONS_A_DAY)).collect();
    (project, files)
}

fn add_late_sessions(export: &Export, files: &[PathBuf], day: u64) {
    let late = format!("FROM ga4_sessions({day}, {SESSIONS_A_DAY}, {SESSIONS_A_DAY} + 20, {SESSIONS_A_DAY})");
    export.write(&files[day as usize], &format!("FROM ga4_day({day}, {SESSIONS_A_DAY}) UNION ALL {late}"));
}

/// Each day has 100,000 events. The memory limit is below what the largest build would take.
pub fn events(days: usize) -> Costs {
    let export = Export::new();
    let days = days as u64;
    let (mut project, files) = project(&export, days);
    project.write("downriver.yaml", "memory_limit: 4GB");
    let mut costs = Costs::of(&mut project);
    costs.once("Cold build", &project, "run");
    costs.command("No change", &project, "run");
    costs
        .after("20 late sessions", &project, "run", |round| add_late_sessions(&export, &files, 20 + 10 * round as u64));
    costs.after("A new day", &project, "run", |round| {
        drop(export.write_day(&project, days + round as u64, SESSIONS_A_DAY))
    });
    let agree = "SELECT (SELECT sum(sessions) FROM daily_report) = (SELECT count(*) FROM sessions)";
    assert_eq!(project.rows(agree), "true");
    println!("{days} days have {} events.\n", project.rows("SELECT count(*) FROM events"));
    costs
}

pub fn run() {
    let export = Export::new();
    let (project, files) = project(&export, DAYS);
    let time_run = |expected: &str| timed(|| drop(project.run().did(expected)));

    let mut bare_times = Vec::new();
    let cold = median(3, |_| {
        bare_times.push(bare(&project));
        let _ = std::fs::remove_dir_all(project.path(".downriver"));
        time_run("daily_landing_pages:full daily_report:full events:full sessions:full visits:full")
    });
    let bare_time = median(3, |round| bare_times[round]);
    println!(
        "{} events; bare DuckDB builds them in {}.\n",
        project.rows("SELECT count(*) FROM events"),
        seconds(bare_time)
    );
    println!("| Step | downriver | Times faster than a bare full build |\n|-|-|-|");
    let row = |step: &str, own: Duration| println!("| {step} | {} | {:.2} |", seconds(own), ratio(bare_time, own));
    row("Cold build", cold);
    row("No change", median(5, |_| time_run("")));

    let sliced = "daily_landing_pages:slice daily_report:slice events:partitions sessions:slice visits:slice";
    let late = median(5, |round| {
        add_late_sessions(&export, &files, 20 + 10 * round as u64);
        time_run(sliced)
    });
    row("20 late sessions in an old file", late);
    let rewritten = median(5, |round| {
        export.write(&files[round], &format!("FROM ga4_day({round}, {SESSIONS_A_DAY}) ORDER BY event_name"));
        time_run("events:partitions")
    });
    row("A file rewritten with the same rows", rewritten);
    let new_day = median(5, |round| {
        export.write_day(&project, DAYS + round as u64, SESSIONS_A_DAY);
        time_run(sliced)
    });
    row("A new day", new_day);

    bare(&project);
    for table in ["events", "visits", "sessions", "daily_report", "daily_landing_pages"] {
        let query = format!("SELECT COLUMNS(lambda name: name <> '__rill_partition') FROM {table}");
        assert_eq!(
            checksum(&project.database(), &query),
            checksum(&project.scratch.path().join("bare.duckdb"), &query),
            "{table}"
        );
    }
    println!("\nBoth give the same rows.");
}
