//! The commands that look, `init`, and the example project.

use std::path::Path;

use serde_json::json;

use crate::support::Project;

#[test]
fn the_starter_project_builds_and_init_overwrites_nothing() {
    let project = Project::new(&[]);
    project.cli("init").exits(0);
    project.run().did("daily_sales:full orders:full");
    project.cli("init").exits(2).says("nothing was written");
}

#[test]
fn the_example_project_does_what_the_readme_says() {
    let project = Project::new(&[]).in_dev();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("example-project");
    for entry in walkdir::WalkDir::new(&example)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".downriver")
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        project.write(
            entry.path().strip_prefix(&example).unwrap().to_str().unwrap(),
            std::fs::read(entry.path()).unwrap(),
        );
    }
    let daemon = project.daemon("dev");
    assert_eq!(daemon.next_work().0["ok"], true);
    project.edit("models/commits/weekly_commits.sql", "lines_added + lines_removed", "lines_added");
    daemon.next_work().did("weekly_commits:full");
    std::fs::copy(project.path("incoming/events_20261008.parquet"), project.path("data/ga4/events_20261008.parquet"))
        .unwrap();
    daemon
        .next_work()
        .did("daily_landing_pages:slice daily_report:slice events:partitions sessions:slice visits:slice");
    project.cli("verify --env dev").exits(0);
}

#[test]
fn plan_and_compile_write_nothing() {
    let project = Project::of_tables(&[
        ("a", "SELECT 1 AS x, 2 AS y"),
        ("reads_x", "SELECT x FROM a"),
        ("reads_y", "SELECT y FROM a"),
    ]);
    project.cli("compile").exits(0);
    project.cli("plan").exits(0).says("3 to build");
    project.cli("status").exits(0).says("pending");
    assert!(!project.path(".downriver").exists());
    project.run();
    project.table("a", "SELECT 5 AS x, 2 AS y");
    let before = std::fs::read(project.database()).unwrap();
    let plan = project.json("plan");
    let steps: Vec<_> =
        plan["nodes"].as_array().unwrap().iter().map(|node| (&node["name"], &node["if_changed"])).collect();
    assert_eq!(json!(steps), json!([["a", null], ["reads_x", ["a"]]]));
    assert_eq!(std::fs::read(project.database()).unwrap(), before);
}

#[test]
fn refresh_takes_a_selection_and_leaves_the_rest() {
    let project = Project::of_tables(&[
        ("a", "SELECT 1 AS n"),
        ("b", "-- @tags: mid\nFROM a"),
        ("c", "FROM b"),
        ("other", "SELECT 1"),
    ]);
    project.run();
    project.table("other", "SELECT 2");
    project.report("refresh --tags mid", 0).did("b:full");
    project.report("refresh --model b --include-deps", 0).did("a:full b:full");
    project.report("refresh --actions b --include-dependents", 0).did("b:full c:full");
    project.run().did("other:full");
}

#[test]
fn history_says_what_was_built_and_why() {
    let project = Project::of_tables(&[("a", "SELECT 1 AS n")]);
    project.run();
    project.run();
    project.table("a", "SELECT 2 AS n");
    project.run();
    project.cli("history").says("its SQL changed, in n").says("first build");
    assert_eq!(project.json("history").as_array().unwrap().len(), 2);
}

#[test]
fn query_prints_text_csv_and_typed_json() {
    let project = Project::of_tables(&[(
        "a",
        "SELECT 1 AS n, 'x,y' AS s, NULL::DATE AS d, [1.5] AS l, TIMESTAMPTZ '2027-01-01 12:00:00+00' AS t",
    )]);
    project.run();
    assert_eq!(
        project.call(&["query", "FROM a;", "--json"]).json(),
        json!([{"n": 1, "s": "x,y", "d": null, "l": [1.5], "t": "2027-01-01T12:00:00Z"}])
    );
    project.call(&["query", "SELECT n, s FROM a", "--csv"]).says("n,s\n1,\"x,y\"");
    project.write("downriver.yaml", "time_zone: Asia/Tokyo");
    project.call(&["query", "FROM a"]).says("2027-01-01 21:00:00+09");
    project.call(&["query", "SHOW TABLES"]).says("a");
}

#[test]
fn verify_shows_the_rows_that_differ() {
    let project =
        Project::of_tables(&[("a", "SELECT range AS id, range / 7 AS f FROM range(5)"), ("clock", "SELECT now()")]);
    project.view("v", "SELECT id FROM a");
    project.table("b", "SELECT count(*) AS n FROM v");
    project.run();
    project.sql("UPDATE a SET f = f * (1 + 1e-13)");
    project.cli("verify").exits(0).says("3 models equal").says("skipped clock");
    project.sql("UPDATE a SET f = 99 WHERE id = 2; INSERT INTO b FROM b");
    project.cli("verify").exits(1).says("different a: 2 rows").says("99.0").says("different b: 1 row");
}
