//! Incremental models with no partition list.

use crate::support::Project;

pub const WITH_STATE: &str = "
incremental: true
state: {sql: SELECT max(id) AS last FROM log}
sql: SELECT * FROM source {{ if incremental }} WHERE id > {{ .state.last }} {{ end }}
";

pub fn with_source(model: &str, rows: &str) -> Project {
    let project = Project::new(&[("models/log.yaml", model), ("source.csv", &format!("id,day,v\n{rows}"))]);
    project
        .table("source", "FROM read_csv('source.csv', types = ['INT', 'DATE', 'VARCHAR'], header = true, delim = ',')");
    project
}

#[test]
fn new_rows_are_appended_past_the_state() {
    let project = with_source(WITH_STATE, "1,2027-01-01,a\n");
    project.run();
    project.write("source.csv", "id,day,v\n2,2027-01-02,b\n");
    project.run().did("log:incremental source:full");
    assert_eq!(project.rows("SELECT v FROM log"), "a b");
    project.run().did("");
}

#[test]
fn an_empty_first_load_does_not_stall_the_model() {
    let project = with_source(WITH_STATE, "");
    project.run();
    project.write("source.csv", "id,day,v\n1,2027-01-01,a\n");
    project.run();
    assert_eq!(project.rows("SELECT v FROM log"), "a");
}

#[test]
fn rows_behind_the_watermark_are_reported() {
    let project = with_source(WITH_STATE, "5,2027-01-05,a\n");
    project.run();
    project.edit("source.csv", "v\n", "v\n1,2026-06-01,late\n");
    project.run().says("log", "passed by 1 row");
    project.report("refresh --model log --partition 2026-06-01", 0).did("log:partitions");
    assert_eq!(project.rows("SELECT v FROM log"), "a late");
}

#[test]
fn a_null_key_matches_itself() {
    for output in ["unique_key: [id]", "incremental_strategy: partition_overwrite, partition_by: day"] {
        let project =
            with_source(&format!("incremental: true\nsql: FROM source\noutput: {{{output}}}"), "1,2027-01-01,a\n,,b\n");
        project.run();
        project.write("source.csv", "id,day,v\n,,c\n2,2027-01-02,d\n");
        project.run().did("log:incremental source:full");
        assert_eq!(project.rows("SELECT v FROM log"), "a c d", "{output}");
    }
}

#[test]
fn a_delete_is_undone_when_the_insert_fails() {
    let model = "incremental: true\npre_exec: '{{ if incremental }} DELETE FROM log {{ end }}'\nsql: SELECT v::INT AS n FROM source";
    let project = with_source(model, "1,2027-01-01,7\n");
    project.run();
    project.edit("source.csv", ",7", ",seven");
    project.report("run", 1).did("log:failed source:full");
    assert_eq!(project.rows("FROM log"), "7");
}

#[test]
fn an_edit_to_the_incremental_branch_or_the_state_keeps_history() {
    let project = with_source(WITH_STATE, "1,2027-01-01,a\n");
    project.run();
    project.write("models/log.yaml", WITH_STATE.replace("last", "newest").replace("id >", "id - 0 >"));
    project.run().did("");
    project.write("source.csv", "id,day,v\n1,2027-01-01,a\n2,2027-01-02,b\n");
    project.run();
    assert_eq!(project.rows("SELECT v FROM log"), "a b");
}

#[test]
fn an_existing_table_is_adopted_if_the_model_can_tell_where_to_resume() {
    let existing = "CREATE TABLE log AS SELECT 1 AS id, DATE '2020-01-01' AS day, 'old' AS v";
    let project = with_source(WITH_STATE, "1,2027-01-01,a\n2,2027-01-02,b\n");
    project.sql(existing);
    project.run().did("log:incremental source:full");
    assert_eq!(project.rows("SELECT v FROM log"), "b old");

    let project = with_source("incremental: true\nsql: FROM source", "1,2027-01-01,a\n");
    project.sql(existing);
    project.report("run", 1).did("log:held source:full").says("log", "--full-refresh");
    assert_eq!(project.rows("SELECT v FROM log"), "old");
    project.report("refresh --model log --full-refresh", 0).says("log", "is kept as");
}
