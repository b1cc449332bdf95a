//! Running Dataform's tables and assertions on DuckDB.

use crate::support::Project;

const TABLE: &str = "config { type: 'table' }\n";

/// `events` → `int_sessions` → `sessions`, then a report and assertions. Each table logs its runs.
fn sessions_project() -> Project {
    let newer = "${when(incremental(), `WHERE day > (SELECT max(day) FROM ${self()})`)}";
    let project = Project::of_actions(&[
        ("raw", "config { type: 'declaration', schema: 'landing' }"),
        ("events", &format!("config {{ type: 'incremental' }}\nSELECT * FROM ${{ref('raw')}} {newer}")),
        (
            "int_sessions",
            &format!(
                "config {{ type: 'incremental', tags: ['sessions'] }}
                 SELECT day, visitor, ${{rules.weight}} * count(*) AS hits FROM ${{ref('events')}} {newer} GROUP BY ALL"
            ),
        ),
        (
            "sessions",
            &format!(
                "config {{ type: 'incremental', tags: ['sessions'], assertions: {{ uniqueKey: ['day', 'visitor'] }} }}
                 SELECT * FROM ${{ref('int_sessions')}} {newer}"
            ),
        ),
        ("report", "config { type: 'table' }\nSELECT sum(hits) AS hits FROM ${ref('sessions')}"),
        ("has_hits", "config { type: 'assertion' }\nSELECT * FROM ${ref('report')} WHERE hits <= 0"),
    ]);
    project.write("includes/rules.js", "module.exports = { weight: 1 };");
    project.sql(
        "CREATE SCHEMA landing; CREATE TABLE landing.raw AS FROM (VALUES (1, 'a'), (1, 'a'), (2, 'b')) t(day, visitor)",
    );
    project.run();
    project
}

fn scopes(report: &crate::support::Report) -> String {
    let summary = report.summary();
    let tables = ["events:", "int_sessions:", "sessions:"];
    summary.split(' ').filter(|part| tables.iter().any(|name| part.starts_with(name))).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_full_refresh_by_tag_leaves_events_alone() {
    let project = sessions_project();
    project
        .report("refresh --tags sessions --include-dependents --full-refresh", 0)
        .did("has_hits:full int_sessions:full main_sessions_assertions_uniqueKey_0:full report:full sessions:full");
    project.cli("refresh --tags sesions").exits(2).says("sessions");
    project.cli("refresh --actions evnts").exits(2).says("events");
}

#[test]
fn an_edit_rebuilds_the_sessions_and_a_revert_brings_them_back() {
    let project = sessions_project();
    project.edit("includes/rules.js", "1", "10");
    // The unique key reads no column that changed.
    project.run().did("has_hits:full int_sessions:full report:full sessions:full");
    assert_eq!(project.rows("FROM report"), "30");

    project.sql("INSERT INTO landing.raw VALUES (3, 'c')");
    assert_eq!(scopes(&project.run()), "events:incremental int_sessions:incremental sessions:incremental");
    assert_eq!(project.rows("FROM report"), "40");

    project.edit("includes/rules.js", "10", "1");
    let reverted = project.run();
    assert_eq!(scopes(&reverted), "int_sessions:incremental sessions:incremental");
    assert_eq!(reverted.node("sessions")["rows_written"], 1);
    assert_eq!(project.rows("FROM sessions"), "1,a,2 2,b,1 3,c,1");
    assert_eq!(project.rows("FROM report"), "4");
    project.run().did("");
}

#[test]
fn the_incremental_branch_and_labels_reprocess_no_history() {
    let project = sessions_project();
    project.edit("definitions/int_sessions.sqlx", "max(day)", "coalesce(max(day), 0)");
    assert!(!project.run().summary().contains("sessions:full"));
    project.edit(
        "definitions/report.sqlx",
        "'table'",
        "'table', tags: ['x'], description: 'Sums', bigquery: { labels: { a: 'b' } }",
    );
    project.write(
        "definitions/report.sqlx",
        project.read("definitions/report.sqlx") + "\npre_operations { SET @@query_label = 'v:1' }",
    );
    project.run().did("");
    project.edit("definitions/report.sqlx", "v:1", "v:2");
    project.run().did("");
}

/// An incremental table over `source`, which first holds two rows and then `later`.
fn loaded_twice(config: &str, hooks: &str, later: &str) -> Project {
    let sqlx = format!("config {{ type: 'incremental', {config} }}\n{hooks}\nSELECT * FROM source");
    let project = Project::of_actions(&[("loaded", &sqlx)]);
    project.sql("CREATE TABLE source AS FROM (VALUES (1, 1, 'old'), (2, 2, 'old')) t(id, day, note)");
    project.run();
    project.sql(&format!("CREATE OR REPLACE TABLE source AS {later}"));
    project
}

#[test]
fn new_rows_are_appended_merged_or_overwrite_their_partitions() {
    let later = "FROM (VALUES (1, 1, 'new'), (3, 2, 'new')) t(id, day, note)";
    let cases = [
        ("", "1,1,new 1,1,old 2,2,old 3,2,new"),
        ("uniqueKey: ['id']", "1,1,new 2,2,old 3,2,new"),
        (
            "uniqueKey: ['id'], bigquery: { partitionBy: 'day', updatePartitionFilter: 'day > 1' }",
            "1,1,new 1,1,old 2,2,old 3,2,new",
        ),
        ("incrementalStrategy: 'INSERT_OVERWRITE', bigquery: { partitionBy: 'day' }", "1,1,new 3,2,new"),
    ];
    for (config, rows) in cases {
        let project = loaded_twice(config, "", later);
        project.run().did("loaded:incremental");
        assert_eq!(project.rows("FROM loaded"), rows, "{config}");
    }
}

#[test]
fn on_schema_change_decides_about_new_and_missing_columns() {
    let wider = "SELECT 3 AS id, 3 AS day, 'new' AS note, 7 AS extra";
    let narrower = "SELECT 3 AS id, 3 AS day";
    let cases = [
        ("IGNORE", wider, 0, "1,1,old 2,2,old 3,3,new"),
        ("FAIL", wider, 1, "1,1,old 2,2,old"),
        ("EXTEND", wider, 0, "1,1,old,NULL 2,2,old,NULL 3,3,new,7"),
        ("EXTEND", narrower, 1, "1,1,old 2,2,old"),
        ("SYNCHRONIZE", narrower, 0, "1,1 2,2 3,3"),
    ];
    for (mode, later, status, rows) in cases {
        let project = loaded_twice(&format!("onSchemaChange: '{mode}'"), "", later);
        project.report("run", status);
        assert_eq!(project.rows("FROM loaded"), rows, "{mode}");
    }
}

#[test]
fn a_delete_in_pre_operations_commits_with_the_insert_or_not_at_all() {
    let hooks = "pre_operations { ${when(incremental(), `DELETE FROM ${self()} WHERE day >= 2`)} }";
    let project = loaded_twice("", hooks, "SELECT 'not a number' AS id, 2 AS day, 'new' AS note");
    project.report("run", 1).did("loaded:failed");
    assert_eq!(project.rows("FROM loaded"), "1,1,old 2,2,old");
    project.sql("CREATE OR REPLACE TABLE source AS SELECT 5 AS id, 2 AS day, 'new' AS note");
    project.run().did("loaded:incremental");
    assert_eq!(project.rows("FROM loaded"), "1,1,old 5,2,new");
}

#[test]
fn a_protected_table_is_never_rebuilt() {
    let project = loaded_twice("protected: true, uniqueKey: ['id']", "", "SELECT 3 AS id, 3 AS day, 'new' AS note");
    project.report("refresh --actions loaded --full-refresh", 1).did("loaded:held").says("loaded", "protected");
    project.edit("definitions/loaded.sqlx", "SELECT *", "SELECT * REPLACE (upper(note) AS note)");
    project.cli("run");
    assert_eq!(project.rows("FROM loaded WHERE id < 3"), "1,1,old 2,2,old");
}

#[test]
fn a_change_mode_in_the_settings_holds_an_edit() {
    let project = loaded_twice("", "", "FROM source");
    project.write("downriver.yaml", "dialect: duckdb\nchange_mode: {loaded: manual}\n");
    project.edit("definitions/loaded.sqlx", "SELECT *", "SELECT *, 1 AS one");
    project.cli("run").says("held");
    assert_eq!(project.rows("SELECT count(*) FROM (DESCRIBE loaded)"), "3");
}

#[test]
fn a_failed_assertion_blocks_only_what_asks_to_depend_on_it() {
    let project = Project::of_actions(&[
        (
            "orders",
            "config { type: 'table', assertions: { rowConditions: [\"note <> 'bad'\"] } }\nSELECT 'bad' AS note",
        ),
        ("careless", "config { type: 'table' }\nFROM ${ref('orders')}"),
        ("careful", "config { type: 'table', dependOnDependencyAssertions: true }\nFROM ${ref('orders')}"),
    ]);
    let check = "main_orders_assertions_rowConditions";
    let report = project.report("run", 1).says(check, "1 row");
    assert_eq!(
        (&report.node("careless")["outcome"], &report.node("careful")["outcome"]),
        (&"built".into(), &"skipped".into())
    );
    assert_eq!(project.rows(&format!("SELECT note FROM checks.{check}")), "bad");
    project.report("run", 1);
    assert_eq!(project.rows("SELECT count(*) FROM duckdb_tables() WHERE table_name = 'careful'"), "0");
    project.edit("definitions/orders.sqlx", "SELECT 'bad'", "SELECT 'good'");
    project.run();
    assert_eq!(project.rows("FROM careful"), "good");
}

#[test]
fn plain_tables_get_column_analysis() {
    let project = Project::of_actions(&[
        ("base", &format!("{TABLE}SELECT 1 AS a, 2 AS b")),
        ("of_a", &format!("{TABLE}SELECT a FROM ${{ref('base')}}")),
        ("of_b", &format!("{TABLE}SELECT b FROM ${{ref('base')}}")),
    ]);
    project.run();
    project.edit("definitions/base.sqlx", "2 AS b", "3 AS b");
    project.run().did("base:full of_b:full");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_check_written_as_a_table_that_drops_itself_runs_once() {
    let check = "config { type: 'table' }\nSELECT * FROM ${ref('base')} WHERE a < 0
        post_operations { SELECT error('negative values') FROM ${self()}; DROP TABLE ${self()} }";
    let project = Project::of_actions(&[("base", &format!("{TABLE}SELECT 1 AS a")), ("check", check)]);
    project.run().did("base:full check:full");
    project.run().did("");
    project.edit("definitions/base.sqlx", "1 AS", "-1 AS");
    project.report("run", 1).says("check", "negative values");
}

#[test]
fn disabled_and_hosted_actions_are_named_and_block_nothing() {
    let project = Project::of_actions(&[
        ("off", "config { type: 'table', disabled: true }\nSELECT error('never')"),
        ("after", "config { type: 'table', dependencies: ['off', 'explore'] }\nSELECT 1 AS a"),
    ]);
    project.write("definitions/actions.yaml", "actions:\n- notebook: {filename: explore.ipynb}");
    project.write("definitions/explore.ipynb", r#"{"cells": []}"#);
    project.run().says("explore", "hosted service").says("off", "disabled");
    assert_eq!(project.rows("FROM after"), "1");
}

#[test]
fn models_and_actions_refer_to_each_other() {
    let project = Project::of_actions(&[(
        "middle",
        "config { type: 'table', schema: 'mart' }\nSELECT n + 1 AS n FROM ${ref('first')}",
    )]);
    project.write("rill.yaml", "");
    project.table("first", "SELECT 1 AS n");
    project.table("last", "SELECT n * 10 AS n FROM {{ ref \"middle\" }}");
    project.run();
    project.table("first", "SELECT 2 AS n");
    project.run();
    assert_eq!(project.rows("FROM last"), "30");
    project.assert_same_as_from_scratch();
}

#[test]
fn unit_tests_compare_rows_in_order() {
    let test = "config { type: 'test', dataset: 'doubled' }\ninput 'raw' { x }"
        .replace("'raw' { x }", "\"raw\" { FROM range(2) }");
    let project = Project::of_actions(&[
        ("raw", "config { type: 'declaration' }"),
        ("doubled", &format!("{TABLE}SELECT range * 2 AS n FROM ${{ref('raw')}} ORDER BY n")),
        ("doubles", &format!("{test}\nSELECT 0 AS N UNION ALL SELECT 2")),
    ]);
    project.cli("test").exits(0).says("passed doubles");
    project.edit("definitions/doubled.sqlx", "config {", "config { schema: 'marts',");
    project.cli("test").exits(0).says("passed doubles");
    project.edit("definitions/doubled.sqlx", "BY n", "BY n DESC");
    project.cli("test").exits(1).says("row 1, column n: expected 0, and got 2");
    assert!(!project.database().exists());
}

#[test]
fn a_merge_refuses_two_rows_for_one() {
    let project = loaded_twice("uniqueKey: ['id']", "", "FROM (VALUES (1, 7, 'x'), (1, 8, 'y')) t(id, day, note)");
    project.report("run", 1).says("loaded", "the row with id = 1");
    assert_eq!(project.rows("FROM loaded"), "1,1,old 2,2,old");
}

#[test]
fn a_revert_that_cannot_catch_up_is_held() {
    let project = Project::of_actions(&[
        ("latest", &format!("{TABLE}FROM source")),
        (
            "days",
            "config { type: 'incremental', bigquery: { partitionBy: 'day' } }\nSELECT day, 1 AS weight FROM ${ref('latest')}",
        ),
    ]);
    let deliver = |day: u8| project.sql(&format!("CREATE OR REPLACE TABLE source AS SELECT {day} AS day"));
    deliver(1);
    project.run();
    project.edit("definitions/days.sqlx", "1 AS", "2 AS");
    project.run();
    for day in [2, 3] {
        deliver(day);
        project.run();
    }
    project.edit("definitions/days.sqlx", "2 AS", "1 AS");
    for _ in 0..2 {
        project.report("run", 1).did("days:held").says("days", "lose 1 partition: 2");
        assert_eq!(project.rows("FROM days"), "1,2 2,2 3,2");
    }
}

#[test]
fn refreshing_a_view_gives_its_readers_nothing_to_append() {
    let project = Project::of_actions(&[
        ("base", &format!("{TABLE}SELECT 1 AS id")),
        ("seen", "config { type: 'view' }\nFROM ${ref('base')}"),
        ("appended", "config { type: 'incremental' }\nFROM ${ref('seen')}"),
    ]);
    project.run();
    project.report("refresh --actions seen", 0).did("seen:full");
}
