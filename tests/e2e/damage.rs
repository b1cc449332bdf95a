//! A damaged warehouse is refused untouched, and `repair` recovers it on a copy.

use std::fs;

use crate::support::Project;

const FILE: &str = ".downriver/prod.duckdb";
const LOG: &str = ".downriver/prod.duckdb.wal";

fn read(project: &Project, path: &str) -> Vec<u8> {
    fs::read(project.path(path)).unwrap()
}

fn flip(project: &Project, path: &str, offset: usize) {
    let mut bytes = read(project, path);
    bytes[offset] ^= 4;
    project.write(path, bytes);
}

fn find(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|window| window == wanted).unwrap()
}

/// The rows 2 and 3 of `log` are in one commit each of a write-ahead log, as a kill leaves it.
fn killed() -> Project {
    let project =
        Project::new(&[("models/log.yaml", "incremental: true\nsql: FROM 'a.csv'"), ("a.csv", "n,s\n1,one\n")]);
    project.table("prices", "SELECT 1234567891 AS cents FROM range(100)");
    project.run();
    project.sql("PRAGMA disable_checkpoint_on_shutdown; INSERT INTO log VALUES (2, 'second'); INSERT INTO log VALUES (3, 'third')");
    project
}

#[track_caller]
fn assert_refused_untouched(project: &Project) {
    let before = (read(project, FILE), read(project, LOG));
    for line in ["run", "status"] {
        project.cli(line).exits(1).says("downriver repair");
    }
    assert!(before == (read(project, FILE), read(project, LOG)));
}

#[test]
fn a_flipped_bit_in_the_catalog_is_never_served() {
    let project = killed();
    flip(&project, FILE, find(&read(&project, FILE), &[0xd3, 0x85, 0xd8, 0xcc, 0x04]));
    let damaged = read(&project, FILE);
    assert_refused_untouched(&project);
    let repair = project.cli("repair --json").exits(1).json();
    assert_eq!(repair["unproved_blocks"], 1);
    assert!(fs::read(repair["original"].as_str().unwrap()).unwrap() == damaged);
    project.run().did("prices:full");
    assert_eq!(project.rows("SELECT DISTINCT cents, n FROM prices, log"), "1234567891,1 1234567891,2 1234567891,3");
    project.cli("repair").exits(0).says("nothing to repair");
}

#[test]
fn damage_to_the_log_costs_no_commit_before_it() {
    // In a value, and in the checksum and the size of the last entry.
    for from_end in [None, Some(21 - 8), Some(21 - 3)] {
        let project = killed();
        let log = read(&project, LOG);
        flip(&project, LOG, from_end.map_or_else(|| find(&log, b"third"), |from_end| log.len() - from_end));
        assert_refused_untouched(&project);
        project.cli("repair").exits(1).says("recovered 1 commit of the write-ahead log, and lost the last 1");
        project.run().did("");
        assert_eq!(project.rows("SELECT n FROM log"), "1 2", "{from_end:?}");
    }
}

#[test]
fn damage_to_the_logs_header_costs_nothing() {
    // In its first mark, and in the first byte of the name of its database.
    for offset in [0, 9] {
        let project = killed();
        flip(&project, LOG, offset);
        assert_refused_untouched(&project);
        project.cli("repair").exits(0).says("recovered 2 commits");
        assert_eq!(project.rows("SELECT n FROM log"), "1 2 3");
    }
}

#[test]
fn a_log_that_is_only_cut_short_needs_no_repair() {
    let project = killed();
    let log = read(&project, LOG);
    project.write(LOG, &log[..find(&log, b"third")]);
    project.run().did("");
    assert_eq!(project.rows("SELECT n FROM log"), "1 2");
}

#[test]
fn a_checkpoint_that_is_cut_off_within_a_block_is_recovered_whole() {
    let project = killed();
    let (before, logged) = (read(&project, FILE), read(&project, LOG));
    project.sql("CHECKPOINT");
    let mut torn = before.clone();
    let written = 3 * 4096..4 * 4096;
    torn[written.clone()].copy_from_slice(&read(&project, FILE)[written]);
    project.write(FILE, torn);
    project.write(LOG, logged);
    assert_refused_untouched(&project);
    project.cli("repair").says("recovered 3 rows");
    project.run().did("prices:full");
    assert_eq!(project.rows("SELECT n FROM log"), "1 2 3");
}

#[test]
fn a_damaged_block_of_rows_costs_only_its_own() {
    let model = "incremental: true\nsql: SELECT range AS n, md5(range::VARCHAR) AS s FROM range(400000)";
    let project = Project::new(&[("models/log.yaml", model)]);
    project.run();
    let block = project.rows(
        "SELECT min(block_id) FROM pragma_storage_info('log') WHERE segment_type = 'VARCHAR' AND row_group_id = 1",
    );
    flip(&project, FILE, 3 * 4096 + block.parse::<usize>().unwrap() * 256 * 1024 + 100);
    project.call(&["query", "SELECT max(hash(s)) FROM log"]).exits(1).says("downriver repair");
    let repair = project.cli("repair --json").exits(1).json();
    let (rows, lost) =
        (repair["tables"][0]["rows"].as_u64().unwrap(), repair["tables"][0]["rows_lost"].as_u64().unwrap());
    assert!(rows > 100_000 && rows + lost == 400_000, "{repair}");
    assert_eq!(project.rows("SELECT count(*) FROM log WHERE s = md5(n::VARCHAR)"), rows.to_string());
}

#[test]
fn after_a_repair_lost_partitions_are_loaded_again() {
    let model = "incremental: true\npartitions: {glob: data/*.csv}\nsql: FROM '{{ .partition.uri }}'";
    let rows: String = (0..50_000).map(|n| format!("{:x}\n", fastrand::Rng::with_seed(n).u128(..))).collect();
    let project = Project::new(&[("models/log.yaml", model), ("data/a.csv", &format!("s\n{rows}"))]);
    project.run();
    project.sql("CREATE TABLE prices (n INT, twice INT AS (n * 2)); INSERT INTO prices VALUES (1)");
    let block =
        project.rows("SELECT min(block_id) FROM pragma_storage_info('log') WHERE column_name = 's' AND block_id >= 0");
    flip(&project, FILE, 3 * 4096 + block.parse::<usize>().unwrap() * 256 * 1024 + 100);
    project.cli("repair").exits(1).says("lost up to 50000");
    project.run().did("log:partitions");
    assert_eq!(project.rows("SELECT count(*), max(twice) FROM log, prices"), "50000,2");
}

#[test]
fn a_table_that_is_built_again_with_the_same_rows_is_not_appended_again() {
    let project = Project::of_tables(&[("feed", "FROM 'feed.csv'")]);
    project.write("feed.csv", "n\n1\n");
    project.write("models/appended.yaml", "incremental: true\nsql: FROM feed");
    project.run();
    project.sql("DROP TABLE feed");
    project.run().did("feed:full");
    project.sql("DROP TABLE feed");
    project.write("feed.csv", "n\n2\n");
    project.run();
    assert_eq!(project.rows("FROM appended"), "1 2");
}
