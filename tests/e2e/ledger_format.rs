//! Warehouses that other releases wrote.

use std::fs;

use crate::support::Project;

/// `tests/format-1` holds a project with its warehouse. Every later release must open it as it is,
/// so never write it again. `data/1.csv` has gone since it was loaded, `orders` was once rebuilt,
/// `waiting` has a debt, and `removed` is an orphan.
fn format_1() -> Project {
    let (project, fixture) = (Project::new(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1"));
    for file in walkdir::WalkDir::new(fixture).into_iter().flatten().filter(|file| file.file_type().is_file()) {
        let path = file.path().strip_prefix(fixture).unwrap().to_str().unwrap();
        project.write(&path.replace("warehouse.duckdb", ".downriver/prod.duckdb"), fs::read(file.path()).unwrap());
    }
    project
}

#[test]
fn a_warehouse_of_format_1_opens_whole_and_needs_no_rebuild() {
    let project = format_1();
    project.cli("history").exits(0).says("first build").says("its SQL changed");
    project.cli("partitions orders --missing").exits(0).says("data/1.csv");
    project.cli("status").exits(0).says("orphan").says("stale").says("kept: _downriver_kept_");
    project.run().did("");
    project.cli("verify --model daily").exits(0).says("1 model equal");
    project.report("refresh --model waiting", 0).did("waiting:full");
    project.write("data/4.csv", "id,day,amount\n6,2027-01-04,6\n");
    project.run().did("daily:slice latest:incremental orders:partitions");
    assert_eq!(project.rows("SELECT amount FROM orders"), "100 200 300 400 500 600");
    assert_eq!(project.rows("SELECT id FROM latest"), "2 4 5 6");
    project.cli("restore orders").says("restored orders");
    assert_eq!(project.rows("SELECT min(amount) FROM orders"), "1");
}

#[test]
fn a_warehouse_of_a_newer_format_is_refused_untouched() {
    let project = format_1();
    project.write("connectors/duckdb.yaml", "type: connector\ndriver: duckdb\ninit_sql: CREATE MACRO one() AS 1");
    let daemon = project.daemon("watch");
    daemon.next();
    project.sql("DROP MACRO IF EXISTS one; UPDATE _downriver.format SET version = 2");
    let before = fs::read(project.database()).unwrap();
    project.table("new", "SELECT 1");
    daemon.logs("this warehouse has ledger format 2");
    drop(daemon);
    for line in
        ["run", "run --force", "refresh --all --full", "watch", "prune", "restore orders", "pause", "status", "verify"]
    {
        project.cli(line).exits(2).says("upgrade downriver");
    }
    assert!(fs::read(project.database()).unwrap() == before);
}
