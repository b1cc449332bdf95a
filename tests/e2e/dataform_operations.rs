//! Free-form operations, and the schedules and consents of `downriver.yaml`.

use crate::support::{ENDLESS, Project, Signal, eventually};

fn with_log(actions: &[(&str, &str)], settings: &str) -> Project {
    let project = Project::of_actions(actions);
    project.write("downriver.yaml", format!("dialect: duckdb\n{settings}"));
    project.sql("CREATE TABLE log (entry VARCHAR)");
    project
}

#[test]
fn an_operation_that_only_creates_runs_like_any_node() {
    let project = Project::of_actions(&[
        ("made", "config { hasOutput: true }\nCREATE OR REPLACE TABLE ${self()} AS SELECT 1 AS n"),
        ("reader", "config { type: 'table' }\nFROM ${ref('made')}"),
    ]);
    project.run().did("made:full reader:full");
    project.run().did("");
    project.edit("definitions/made.sqlx", "1 AS", "2 AS");
    project.run().did("made:full reader:full");
    assert_eq!(project.rows("FROM reader"), "2");
}

#[test]
fn an_operation_that_changes_data_waits_for_consent() {
    let project = with_log(&[("note", "INSERT INTO log VALUES ('ran')")], "");
    project.cli("run").says("held").says("auto: [\"note\"]");
    project.cli("verify");
    project.write("downriver.yaml", "dialect: duckdb\nmanual: [note]");
    project.run();
    assert_eq!(project.rows("FROM log"), "");
    project.report("refresh --actions note", 0).did("note:full");
    project.write("downriver.yaml", "dialect: duckdb\nauto: [note]");
    project.run().did("");
    project.edit("definitions/note.sqlx", "ran", "again");
    project.run().did("note:full");
    project.run().did("");
    assert_eq!(project.rows("FROM log"), "again ran");
    project.write("downriver.yaml", "dialect: duckdb\nmanual: [nte]");
    project.cli("run").exits(2).says("downriver.yaml:2").says("note");
}

#[test]
fn an_edit_within_a_chain_reruns_it_from_its_start() {
    let project = with_log(
        &[
            ("clear", "config { tags: ['chain'] }\nDELETE FROM log"),
            ("fill", "config { tags: ['chain'], dependencies: ['clear'] }\nINSERT INTO log VALUES ('one')"),
            ("shout", "config { tags: ['chain'], dependencies: ['fill'] }\nUPDATE log SET entry = entry || '!'"),
        ],
        "auto: ['tag:chain']",
    );
    project.run();
    project.run().did("");
    project.edit("definitions/fill.sqlx", "one", "two");
    project.run().did("clear:full fill:full shout:full");
    assert_eq!(project.rows("FROM log"), "two!");
}

#[test]
fn an_operation_that_was_cut_off_is_not_repeated_unasked() {
    let project = with_log(&[("export", &format!("COPY (SELECT 1) TO 'out.csv'\n---\n{ENDLESS}"))], "auto: [export]");
    let mut daemon = project.daemon("watch");
    eventually("the file is written", || project.path("out.csv").exists());
    daemon.signal(Signal::KILL);
    daemon.child.wait().unwrap();
    project.remove("out.csv");
    project.cli("run").says("cut off").says("refresh --actions export");
    assert!(!project.path("out.csv").exists());
}

#[test]
fn a_schedule_runs_its_selection() {
    let project = with_log(
        &[
            ("tick", "config { tags: ['often'] }\nINSERT INTO log VALUES ('tick')"),
            ("other", "config { type: 'table' }\nSELECT 1 AS n"),
        ],
        "schedules:\n- cron: '@every 1s'\n  tags: [often]\n",
    );
    let daemon = project.daemon("watch");
    eventually("it has run twice", || {
        daemon.next();
        project.rows("SELECT count(*) >= 2 FROM log") == "true"
    });
    daemon.next_work().did("tick:full");
}

#[test]
fn a_node_that_drains_its_input_runs_once_for_each_delivery() {
    let drains = [
        "config { type: 'incremental' }\nFROM log\npost_operations { DELETE FROM log }",
        "CREATE TABLE IF NOT EXISTS kept (entry VARCHAR)\n---\nINSERT INTO kept FROM log\n---\nDELETE FROM log",
    ];
    for sqlx in drains {
        let project = with_log(&[("kept", sqlx)], "auto: [kept]");
        for entry in ["a", "b", "b"] {
            project.sql(&format!("INSERT INTO log VALUES ('{entry}')"));
            project.run();
            project.run().did("");
        }
        assert_eq!(project.rows("FROM kept"), "a b b");
    }
}

#[test]
fn an_edited_update_starts_from_a_fresh_table() {
    let actions =
        [("base", "config { type: 'table' }\nSELECT 1 AS id"), ("raise", "UPDATE ${ref('base')} SET id = id + 100")];
    let project = with_log(&actions, "auto: [raise]");
    project.run();
    project.edit("definitions/raise.sqlx", "100", "1000");
    project.run().did("base:full raise:full");
    assert_eq!(project.rows("FROM base"), "1001");
    project.cli("verify").exits(0).says("changes it in place");
}
