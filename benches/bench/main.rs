//! Times downriver beside bare DuckDB and its peers, checks that the results agree, and prints
//! ratios. `docs/benchmarks.md` has the method.

mod dataform;
mod ga4;
mod peers;
mod service;
#[path = "../../tests/e2e/support.rs"]
mod support;
mod wide;

use std::time::{Duration, Instant};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let has = |name: &str| arguments.iter().any(|argument| argument == name);
    let workloads: [(&str, &dyn Fn()); 4] = [
        ("wide", &|| wide::run(!has("--no-peers"))),
        ("ga4", &ga4::run),
        ("service", &service::run),
        ("dataform", &dataform::run),
    ];
    let runs_all = !workloads.iter().any(|(name, _)| has(name));
    for (name, run) in workloads.iter().filter(|(name, _)| runs_all || has(name)) {
        println!("\n## {name}\n");
        run();
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn median(rounds: usize, measure: impl FnMut(usize) -> Duration) -> Duration {
    let mut times: Vec<Duration> = (0..rounds).map(measure).collect();
    times.sort();
    times[rounds / 2]
}

pub fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

pub fn ratio(one: Duration, other: Duration) -> f64 {
    one.as_secs_f64() / other.as_secs_f64()
}

/// Runs statements on a new database file, from opening it to closing it.
pub fn bare_duckdb(database: &std::path::Path, statements: &[String]) -> Duration {
    let _ = std::fs::remove_file(database);
    timed(|| {
        let connection = duckdb::Connection::open(database).unwrap();
        connection.execute_batch(&format!("BEGIN;\n{};\nCOMMIT", statements.join(";\n"))).unwrap();
    })
}

/// Stands for a table's rows, whatever their order.
pub fn checksum(database: &std::path::Path, query: &str) -> String {
    let connection = support::open(database, duckdb::AccessMode::ReadOnly);
    support::rows_of(&connection, &format!("SELECT count(*), sum(hash(row::VARCHAR)) FROM ({query}) AS row"))
}
