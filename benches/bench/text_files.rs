//! CSV and JSON, of which every row is looked at, beside one bare read with a full sample.

use std::time::Duration;

use duckdb::Connection;

use crate::support::Project;
use crate::{bare_duckdb, checksum, median, ratio, seconds, timed};

const ROWS_IN_A_GIGABYTE: usize = 11_000_000;
const ROWS_OF_A_SMALL_FILE: usize = 100;

fn orders(first: usize, count: usize) -> String {
    format!(
        "SELECT range AS id, TIMESTAMP '2027-01-01' + to_seconds(range * 7) AS ordered_at, 'city ' || hash(range) % 997 AS city,
         (hash(range, 1) % 100000) / 100 AS amount, range % 3 = 0 AS is_paid, 'says \"' || md5(range::VARCHAR) || '\", ok' AS note
         FROM range({first}, {first} + {count})"
    )
}

fn write(writer: &Connection, project: &Project, path: &str, query: &str) {
    writer.execute_batch(&format!("COPY ({query}) TO '{}'", project.path(path).display())).unwrap();
}

/// Times a cold build of `orders` and one bare `read`, and checks that they agree.
fn cold_and_bare(project: &Project, read: &str, rounds: usize) -> (Duration, Duration) {
    let bare_file = project.scratch.path().join("bare.duckdb");
    // It reserves 32 MiB for each JSON file that it samples, and uses little of that.
    let statements = ["SET memory_limit = '1TB'".to_owned(), format!("CREATE TABLE orders AS FROM {read}")];
    let bare = median(rounds, |_| bare_duckdb(&bare_file, &statements));
    let cold = median(rounds, |_| {
        let _ = std::fs::remove_dir_all(project.path(".downriver"));
        timed(|| drop(project.cli("run").exits(0)))
    });
    let rows = "SELECT id, ordered_at, city, amount, is_paid, note FROM orders";
    assert_eq!(checksum(&project.database(), rows), checksum(&bare_file, rows));
    (cold, bare)
}

pub fn large_csv() {
    let project = Project::of_tables(&[("orders", "FROM 'orders.csv'")]);
    write(&Connection::open_in_memory().unwrap(), &project, "orders.csv", &orders(0, ROWS_IN_A_GIGABYTE));
    let path = project.path("orders.csv");
    let (cold, bare) = cold_and_bare(&project, &format!("read_csv('{}', sample_size = -1)", path.display()), 1);
    let again = timed(|| drop(project.cli("refresh --model orders").exits(0)));
    println!("| File | Cold build | Bare DuckDB | Times bare | Built again |\n|-|-|-|-|-|");
    let size = bytesize::ByteSize(path.metadata().unwrap().len()).display().si();
    println!("| {size} | {} | {} | {:.2} | {} |", seconds(cold), seconds(bare), ratio(cold, bare), seconds(again));
}

pub fn small_files() {
    println!(
        "| Files | Cold build | Bare DuckDB | Times bare | Listing | One more file | Less the listing |\n|-|-|-|-|-|-|-|"
    );
    let writer = Connection::open_in_memory().unwrap();
    for (format, all_files) in [("csv", "files_to_sniff"), ("json", "maximum_sample_files")] {
        for count in [100, 10_000] {
            let model =
                format!("partitions: {{glob: 'data/*.{format}'}}\nsql: FROM read_{format}('{{{{ .partition.uri }}}}')");
            let project = Project::new(&[("models/orders.yaml", &model), ("data/.keep", "")]);
            let add = |index: usize| {
                let rows = orders(index * ROWS_OF_A_SMALL_FILE, ROWS_OF_A_SMALL_FILE);
                write(&writer, &project, &format!("data/{index:05}.{format}"), &rows);
            };
            (0..count).for_each(add);
            let glob = project.path(&format!("data/*.{format}"));
            let read = format!("read_{format}('{}', sample_size = -1, {all_files} = -1)", glob.display());
            let (cold, bare) = cold_and_bare(&project, &read, 3);
            let mut listings = Vec::new();
            let one_more = median(7, |round| {
                add(count + round);
                // It lists the files and their partitions as a run does, and loads nothing.
                listings.push(timed(|| drop(project.cli("plan").exits(0))));
                timed(|| drop(project.cli("run").exits(0)))
            });
            let listing = median(7, |round| listings[round]);
            println!(
                "| {count} {format} | {} | {} | {:.2} | {} | {} | {} |",
                seconds(cold),
                seconds(bare),
                ratio(cold, bare),
                seconds(listing),
                seconds(one_more),
                seconds(one_more.saturating_sub(listing))
            );
        }
    }
}
