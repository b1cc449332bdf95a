//! A fixed list of SQL steps, run as one node.

use crate::support::{Export, Project};

const STEPS: &str = "type: operations
partition_by: day
variables: {stage: staged, factor: 1}
steps:
  - {kind: overwrite, table: '{{stage}}', run: first, sql: 'SELECT day, n * {{factor}} AS n, false AS is_late FROM source'}
  - kind: overwrite
    table: '{{stage}}'
    run: later
    sql: SELECT day, n * {{factor}} AS n, true AS is_late FROM source UNION ALL FROM totals WHERE day NOT IN (SELECT day FROM source)
  - {kind: update, sql: 'UPDATE {{stage}} SET n = 0 WHERE n < 0'}
  - {kind: delete, sql: DELETE FROM totals}
  - {kind: append, sql: 'FROM {{stage}}'}
";

fn project() -> Project {
    let project = Project::of_tables(&[
        ("source", "FROM (VALUES (1, 5), (2, -1)) t(day, n)"),
        ("of_main", "SELECT sum(n) AS n FROM totals"),
        ("of_stage", "SELECT max(n) AS n FROM staged"),
    ]);
    project.write("models/totals.yaml", STEPS);
    project.run();
    project
}

#[test]
fn the_first_run_and_later_ones_take_their_own_steps() {
    let project = project();
    assert_eq!(project.rows("FROM totals"), "1,5,false 2,0,false");
    project.run().did("");
    project.table("source", "FROM (VALUES (2, 7), (3, 1)) t(day, n)");
    project.run();
    assert_eq!(project.rows("FROM totals"), "1,5,false 2,7,true 3,1,true");
    assert_eq!(project.rows("FROM of_main, of_stage"), "13,7");
    project.sql("DELETE FROM totals");
    project.report("refresh --model totals", 0);
    assert_eq!(project.rows("FROM totals"), "2,7,false 3,1,false");
}

#[test]
fn an_edit_runs_every_step_again_and_is_no_first_run() {
    let project = project();
    project.table("source", "FROM (VALUES (2, 7)) t(day, n)");
    project.run();
    project.edit("models/totals.yaml", "factor: 1", "factor: 10");
    project.run();
    assert_eq!(project.rows("FROM totals"), "1,5,false 2,70,true");
    assert_eq!(project.rows("FROM of_main, of_stage"), "75,70");
}

#[test]
fn a_failing_step_changes_nothing() {
    let project = project();
    project.write(
        "models/totals.yaml",
        STEPS.replace("factor: 1", "factor: 2") + "  - {kind: update, sql: \"UPDATE totals SET n = error('no')\"}\n",
    );
    project.cli("run").exits(1).says("models/totals.yaml:13: Invalid Input Error: no");
    assert_eq!(project.rows("FROM totals"), "1,5,false 2,0,false");
    assert_eq!(project.rows("FROM staged"), "1,5,false 2,0,false");
}

#[test]
fn an_edit_that_would_lose_history_is_held() {
    let project = project();
    project.table("source", "FROM (VALUES (2, 7)) t(day, n)");
    project.run();
    project.edit("models/totals.yaml", " UNION ALL FROM totals WHERE day NOT IN (SELECT day FROM source)", "");
    project.cli("run").says("held");
    assert_eq!(project.rows("FROM totals"), "1,5,false 2,7,true");
}

#[test]
fn a_bad_step_is_named_with_its_line() {
    let project = project();
    project.edit("models/totals.yaml", "UPDATE {{stage}}", "UPDATE {{stag}}");
    project.cli("compile").exits(2).says("models/totals.yaml:10").says("step 3").says("stage");
}

#[test]
fn the_template_gives_the_sessions_of_the_ga4_template() {
    let (export, projects) = (Export::new(), [Project::new(&[]), Project::new(&[])]);
    for (project, template) in projects.iter().zip(["ga4", "ga4-operations"]) {
        project.cli(&format!("init --template {template}")).exits(0);
        project.edit("rill.yaml", "lookback_days: 90", "lookback_days: 3");
    }
    let content = |project: &Project| ["sessions", "daily_report"].map(|table| project.rows(&format!("FROM {table}")));
    for days in [0..6, 6..8] {
        for project in &projects {
            days.clone().for_each(|day| drop(export.write_day(project, day, 300)));
            project.run();
        }
        assert!(content(&projects[0]) == content(&projects[1]), "after day {}", days.end);
    }
    let before = content(&projects[1]);
    projects[1].remove(&format!("data/events_{}.parquet", Export::date(0)));
    projects[1].run();
    assert!(content(&projects[1]) == before, "sessions outlive their export file");
}
