//! Writes the made-up data of example-project. Run it with `make example-data`.

use std::fs;

const COMMITS: &str = "
    SELECT
        md5(month || range::VARCHAR)[:10] AS commit_hash,
        'author_' || pick(range * month, 1, 6) AS author,
        make_timestamp(2026, month, 1 + range * 28 // 120, pick(range, 2, 24), pick(range, 3, 60), 0) AS committed_at,
        ['engine', 'planner', 'docs', 'web'][1 + pick(range * month, 4, 4)] AS component,
        1 + pick(range * month, 5, 300) AS lines_added,
        pick(range * month, 6, 120) AS lines_removed
    FROM range(120)";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/example-project/data");
    let database = duckdb::Connection::open_in_memory()?;
    database.execute_batch(include_str!("ga4_export.sql"))?;
    let write = |query: &str, folder: &str, name: &str| -> Result<(), Box<dyn std::error::Error>> {
        fs::create_dir_all(format!("{data}/{folder}"))?;
        let path = format!("{data}/{folder}/{name}.parquet").replace('\'', "''");
        Ok(database.execute_batch(&format!("COPY ({query}) TO '{path}' (COMPRESSION zstd)"))?)
    };
    for month in [10, 11, 12] {
        write(
            &COMMITS.replace("month", &month.to_string()),
            &format!("2026/{month}"),
            &format!("commits_2026{month}"),
        )?;
    }
    for day in 0..7 {
        write(&format!("FROM ga4_day({day}, 60)"), "ga4", &format!("events_202610{:02}", day + 1))?;
    }
    // Not yet where a model looks, so that there is something to drop in.
    write("FROM ga4_day(7, 60)", "../incoming", "events_20261008")
}
