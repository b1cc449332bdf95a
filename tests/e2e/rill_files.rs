//! Rill's file formats, read as they are.

use serde_json::json;

use crate::support::{ENDLESS, Project};

fn dependencies(project: &Project, name: &str) -> serde_json::Value {
    let compiled = project.cli("compile --json").exits(0).json();
    compiled["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()["dependencies"].clone()
}

#[test]
fn layers_apply_in_rills_order() {
    let project = Project::new(&[
        ("rill.yaml", "models: {materialize: true}\nenv: {size: 1}\ndev:\n  env: {size: 2}\nignore_paths: [/scratch]"),
        ("models/a.sql", "-- @prod.materialize: false\nSELECT {{ .env.size }} AS size, '{{ .environment }}' AS place"),
        ("models/b.yaml", "sql: SELECT 'all' AS x\ndev: {sql: \"SELECT 'some' AS x\"}\noutput: {table: renamed}"),
        ("models/c.sql", "SELECT {{ if dev }} 1 {{ else }} 2 {{ end }} AS n"),
        ("scratch/broken.sql", "not sql"),
        ("dashboards/d.yaml", "model: a\n  : ["),
        ("metrics/m.yaml", "type: metrics_view\nmodel: a"),
        ("docker-compose.yml", "services: {}"),
        ("models/.a.sql.swp", "junk"),
        ("models/.#a.sql", "junk"),
    ]);
    project.run().did("a:full b:full c:full");
    assert_eq!(project.rows("FROM a, renamed, c"), "1,prod,all,2");
    assert_eq!(project.rows("SELECT view_name FROM duckdb_views() WHERE NOT internal"), "a");
    let project = project.in_dev();
    project.run();
    assert_eq!(project.rows("FROM a, renamed, c"), "2,dev,some,1");
}

#[test]
fn sources_read_files_by_their_format() {
    let project = Project::new(&[
        ("sources/semicolons.yaml", "type: local_file\npath: data/it's.txt\nduckdb: {delim: \"';'\", header: true}"),
        ("sources/lines.yaml", "type: source\nconnector: local_file\nuri: data/lines.ndjson"),
        ("sources/queried.yaml", "type: source\nconnector: duckdb\nsql: FROM lines"),
        ("data/it's.txt", "a;b\n1;x\n"),
        ("data/lines.ndjson", "{\"n\": 4}\n"),
    ]);
    project.run();
    assert_eq!(project.rows("FROM semicolons, queried"), "1,x,4");
    project.write("data/lines.ndjson", "{\"n\": 5}\n");
    project.run().did("lines:full queried:full");
}

#[test]
fn init_sql_runs_and_a_macro_counts_for_the_models_that_use_it() {
    let project = Project::of_tables(&[("uses", "SELECT twice(2) AS n"), ("plain", "SELECT 1 AS n")]);
    project.write(
        "connectors/duckdb.yaml",
        "type: connector\ndriver: duckdb\ninit_sql: |\n  SET threads = 2;\n  CREATE MACRO twice(x) AS x * 2;",
    );
    project.run();
    project.edit("connectors/duckdb.yaml", "threads = 2", "threads = 1");
    project.run().did("");
    project.edit("connectors/duckdb.yaml", "x * 2", "x + x + 1");
    project.run().did("uses:full");
    assert_eq!(project.rows("FROM uses"), "5");
}

#[test]
fn a_model_named_only_in_a_partition_list_or_a_branch_is_a_dependency() {
    let project = Project::of_tables(&[
        ("kinds", "SELECT 'x' AS kind"),
        ("first", "SELECT 1 AS n"),
        ("second", "SELECT 2 AS n"),
        ("late", "SELECT 3 AS n"),
        ("listed", "SELECT 4"),
    ]);
    project.write(
        "models/z.yaml",
        r#"
incremental: true
refs: [listed]
partitions: {sql: FROM kinds}
sql: |
  SELECT n FROM {{ if eq .partition.kind "x" }} first {{ else }} {{ ref "second" }} {{ end }}
  {{ if incremental }} WHERE n NOT IN (FROM late) {{ end }}
"#,
    );
    assert_eq!(dependencies(&project, "z"), json!(["first", "kinds", "late", "listed", "second"]));
    project.run();
    // An edit in a branch that only some partitions take is a change of logic.
    project.edit("models/z.yaml", "}} first {{", "}} late {{");
    project.run().did("z:full");
    assert_eq!(project.rows("SELECT n FROM z"), "3");
}

#[test]
fn sql_that_cannot_be_analysed_still_builds_in_order() {
    let project =
        Project::of_tables(&[("z_source", "SELECT 'a' AS k, 1 AS v"), ("a_pivot", "PIVOT z_source ON k USING sum(v)")]);
    project.run();
    project.table("z_source", "SELECT 'b' AS k, 2 AS v");
    project.run().did("a_pivot:full z_source:full");
    assert_eq!(project.rows("SELECT b FROM a_pivot"), "2");
}

#[test]
fn a_value_stays_text_wherever_a_template_puts_it() {
    let project = Project::of_tables(&[(
        "a",
        "SELECT '{{ .env.v }}' AS \"{{ .env.v }}\", 'x' IN {{ as_sql_list (list .env.v) }} AS listed -- {{ .env.v }}",
    )]);
    project.call(&["run", "--vars", "v=O'Hara\"\n; DROP TABLE a"]).exits(0);
    assert_eq!(project.rows("FROM a"), "O'Hara\"\n; DROP TABLE a,false");
}

#[test]
fn hooks_commit_with_the_rows() {
    let model = "materialize: true\npre_exec: CREATE TABLE IF NOT EXISTS audit (n INT)\nsql: SELECT 1 AS n\n\
        post_exec: |\n  INSERT INTO audit FROM a;\n  CREATE INDEX by_n ON a (n);";
    let project = Project::new(&[("models/a.yaml", model)]);
    project.run();
    project.run().did("");
    project.write("models/a.yaml", model.replace("SELECT 1", "SELECT 2") + "\n  SELECT error('late');");
    project.cli("run").exits(1).says("models/a.yaml:7");
    assert_eq!(project.rows("FROM a, audit"), "1,1");
}

#[test]
fn a_hook_can_attach_another_database() {
    let project = Project::new(&[(
        "models/a.yaml",
        "materialize: true\npre_exec: ATTACH 'other.db' AS other (READ_ONLY)\nsql: FROM other.t\npost_exec: DETACH other",
    )]);
    duckdb::Connection::open(project.path("other.db")).unwrap().execute_batch("CREATE TABLE t AS SELECT 8").unwrap();
    project.run();
    project.report("refresh --model a", 0).did("a:full");
    assert_eq!(project.rows("FROM a"), "8");
}

#[test]
fn dev_refuses_a_hook_that_writes_outside_its_warehouse() {
    let project =
        Project::new(&[("models/a.yaml", "materialize: true\nsql: SELECT 1\npost_exec: COPY a TO 'export.csv'")]);
    project.cli("run --env dev").exits(2).says("models/a.yaml:3").says("outside the dev warehouse");
    assert!(!project.path("export.csv").exists());
    project.run();
    assert!(project.path("export.csv").exists());
}

#[test]
fn a_failing_test_fails_the_run_and_holds_readers_back() {
    let project = Project::of_tables(&[("reader", "FROM a")]);
    project.write("models/a.yaml", "materialize: true\nsql: SELECT -1 AS n\ntests:\n  - name: positive\n    assert: n > 0\n  - name: few\n    sql: FROM a OFFSET 5");
    project.report("run", 1).did("a:failed reader:skipped").says("a", "the test `positive` of a failed on 1 row");
    project.edit("models/a.yaml", "n > 0", "n <> 0");
    project.run().did("reader:full");
}

#[test]
fn a_test_may_read_a_model_downstream() {
    let project = Project::of_tables(&[("reader", "FROM a WHERE n > 0")]);
    project.write(
        "models/a.yaml",
        "materialize: true\nsql: SELECT 1 AS n\ntests:\n  - {name: all arrive, sql: FROM a EXCEPT FROM reader}",
    );
    project.run();
    project.table("reader", "FROM a WHERE n > 1");
    project.report("run", 1).did("a:failed reader:full");
}

#[test]
fn a_timeout_ends_the_query() {
    let project = Project::new(&[("models/a.yaml", &format!("materialize: true\ntimeout: 300ms\nsql: {ENDLESS}"))]);
    project.cli("run").exits(1).says("timed out after 300ms");
}

#[test]
fn matching_errors_are_retried() {
    let model =
        "materialize: true\nretry: {attempts: 3, delay: 10ms, if_error_matches: [flaky]}\nsql: SELECT error('flaky')";
    let project = Project::new(&[("models/a.yaml", model)]);
    assert_eq!(project.cli("run").exits(1).stderr.matches("trying again").count(), 2);
    project.edit("models/a.yaml", "error('flaky')", "error('final')");
    assert!(!project.cli("run").exits(1).stderr.contains("trying again"));
}

#[test]
fn a_disabled_model_does_not_run_and_ref_update_can_be_turned_off() {
    let project = Project::of_tables(&[
        ("a", "SELECT 1 AS n"),
        ("off", "-- @refresh.disable: true\nFROM a"),
        ("lazy", "-- @refresh.ref_update: false\nFROM a"),
    ]);
    project.run().did("a:full lazy:full off:skipped");
    project.table("a", "SELECT 2 AS n");
    project.run().did("a:full off:skipped");
    project.report("refresh --model lazy", 0).did("lazy:full");
}
