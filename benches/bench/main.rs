//! Times downriver beside bare DuckDB and its peers, checks that the results agree, and prints
//! ratios. `docs/benchmarks.md` has the method.

mod dataform;
mod ga4;
mod growth;
mod peers;
mod scale;
mod service;
#[path = "../../tests/e2e/support.rs"]
mod support;
mod text_files;
mod wide;

use std::time::{Duration, Instant};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let has = |name: &str| arguments.iter().any(|argument| argument == name);
    let usual: &[(&str, &dyn Fn())] = &[
        ("wide", &|| wide::run(!has("--no-peers"))),
        ("ga4", &ga4::run),
        ("service", &service::run),
        ("dataform", &dataform::run),
        ("models", &|| growth::compare("models", &[5, 500, 5000], scale::models)),
        ("chain", &|| growth::compare("deep", &[100, 1000], scale::chain)),
        ("files", &|| growth::compare("files", &[1000, 10_000], scale::files)),
        ("csv", &text_files::large_csv),
        ("small", &text_files::small_files),
        ("columns", &|| growth::compare("columns", &[50, 500], scale::columns)),
        ("history", &|| growth::compare("runs", &[100, 1000], scale::history)),
        ("commits", &|| growth::compare("commits", &[5000, 50_000], scale::commits)),
    ];
    let long: &[(&str, &dyn Fn())] = &[("events", &|| growth::compare("days", &[90, 900], ga4::events))];
    let named: Vec<_> = usual.iter().chain(long).filter(|(name, _)| has(name)).collect();
    for (name, run) in if named.is_empty() { usual.iter().collect() } else { named } {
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
