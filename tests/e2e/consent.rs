//! A held change is applied only by a request that says so, and each offered way on works.

use serde_json::json;

use crate::support::{ENDLESS, Project, eventually};

const MODEL: &str = "incremental: true\npartitions: {glob: data/*.csv}\nsql: SELECT n::INT AS n FROM read_csv('{{ .partition.uri }}', all_varchar = true)";

fn loaded(options: &str) -> Project {
    let project = Project::new(&[
        ("models/m.yaml", &format!("{options}{MODEL}")),
        ("data/1.csv", "n\n1\n"),
        ("data/2.csv", "n\n2\n"),
    ]);
    project.table("reader", "SELECT sum(n) AS n FROM m");
    project.run();
    project
}

#[test]
fn retrying_a_partition_leaves_a_hold_in_place() {
    for (options, removed) in [("", Some("data/1.csv")), ("change_mode: manual\n", None)] {
        let project = loaded(options);
        project.write("data/3.csv", "n\nbad\n");
        project.report("run", 1);
        removed.iter().for_each(|file| project.remove(file));
        project.edit("models/m.yaml", "n::INT", "n::INT * 10");
        project.report("run", 1).says("m", "held");
        let status = &project.json("status")["nodes"][0];
        assert!(
            status["state"] == "held" && status["problem"].as_str().unwrap().contains("1 partition errored"),
            "{status}"
        );

        project.write("data/3.csv", "n\n3\n");
        let key = project.json("partitions m --errored")[0]["key"].as_str().unwrap().to_owned();
        for retry in ["--errored-partitions".to_owned(), format!("--partition {key}")] {
            assert_eq!(project.report(&format!("refresh --model m {retry}"), 1).node("m")["outcome"], "held");
            assert_eq!(project.rows("SELECT n FROM m"), "1 2 3");
        }
    }
}

#[test]
fn a_restatement_that_is_refused_or_stopped_leaves_a_hold_in_place() {
    let project = loaded("change_mode: manual\n");
    project.edit("models/m.yaml", "n::INT", "n::INT * 10");
    project.report("run", 1).says("m", "held");
    let state = || project.json("status")["nodes"][0]["state"].clone();
    for flag in [" --dry-run", ""] {
        project.cli(&format!("refresh --model m --partition nowhere{flag}")).exits(2).says("no listed partition");
        assert_eq!(state(), "held");
    }
    project.cli("refresh --model m --partition data/2.csv --dry-run").says("ends its hold");
    project.write("data/3.csv", "n\n3\n");
    project.report("refresh --model m --partition data/2.csv", 0);
    assert_eq!((project.rows("SELECT n FROM m").as_str(), state()), ("1 20 30", json!("built")));

    project.edit("models/m.yaml", "n::INT * 10", &format!("({ENDLESS})::INT"));
    let daemon = project.daemon("watch");
    daemon.next();
    let mut refresh = project.command(&["refresh", "--model", "m", "--partition", "data/1.csv"]).spawn().unwrap();
    eventually("it loads", || state() == "building");
    project.cli("stop m").exits(0);
    refresh.wait().unwrap();
    assert_eq!(state(), "held");
}

#[test]
fn a_dry_run_of_a_full_refresh_shows_what_is_lost_and_is_outdated_by_a_new_loss() {
    let project = loaded("");
    let refresh = "refresh --model m --full-refresh";
    let id = project.json(&format!("{refresh} --dry-run"))["id"].as_str().unwrap().to_owned();
    project.remove("data/1.csv");
    project.cli(&format!("{refresh} --dry-run")).says("would lose 1 partition");
    project.cli(&format!("{refresh} --confirm {id}")).exits(2).says("out of date");
    assert_eq!(project.rows("SELECT n FROM m"), "1 2");
}

#[test]
fn a_held_plan_shows_its_readers() {
    let project = loaded("change_mode: manual\n");
    project.edit("models/m.yaml", "n::INT", "n::INT * 10");
    assert_eq!(project.json("plan")["nodes"][0]["would_reach"], json!(["reader"]));
    project.cli("plan").says("would reach reader");
}

#[test]
fn a_protected_table_is_not_offered_a_rebuild_that_would_be_refused() {
    let project = Project::of_actions(&[("log", "config {type: 'incremental', protected: true}\nSELECT 1 AS n")]);
    project.run();
    project.edit("definitions/log.sqlx", "1 AS", "2 AS");
    project.cli("run").exits(1).says("log is held").says("remove `protected`");
    assert_eq!(project.json("status")["nodes"][0]["remedies"], json!(["unprotect", "restate", "keep_history"]));
}

#[test]
fn dev_runs_an_operation_on_its_own_file_unasked() {
    let statements =
        "config {type: 'operations'}\nCREATE TABLE IF NOT EXISTS logs (n INT)\n---\nINSERT INTO logs VALUES (1)";
    let project = Project::of_actions(&[("note", statements)]);
    project.report("run", 1).did("note:held");
    project.report("run --env dev", 0).did("note:full");
}

#[test]
fn an_option_that_mends_a_partition_takes_effect_under_a_daemon() {
    let project = Project::new(&[
        (
            "models/m.yaml",
            "incremental: true\noutput: {on_schema_change: fail}\npartitions: {glob: data/*.csv}\nsql: FROM '{{ .partition.uri }}'",
        ),
        ("data/1.csv", "a\n1\n"),
    ]);
    let daemon = project.daemon("watch");
    daemon.next_work();
    project.write("data/2.csv", "a,b\n2,3\n");
    daemon.next_work().says("m", "append_new_columns");
    project.edit("models/m.yaml", "fail", "append_new_columns");
    daemon.next_work().did("m:partitions");
    assert_eq!(project.rows("SELECT a, b FROM m"), "1,NULL 2,3");
}

#[test]
fn deleting_a_file_that_errored_ends_the_failure() {
    let project = loaded("");
    let daemon = project.daemon("watch");
    daemon.next();
    project.write("data/3.csv", "n\nbad\n");
    assert_eq!(daemon.next_work().0["ok"], false);
    project.remove("data/3.csv");
    assert_eq!(daemon.next().0["ok"], true);
    eventually("all is well", || project.cli("status").status == 0);
}
