//! What makes a whole node stale, and what does not.

use std::fs::File;

use crate::support::Project;

fn chain() -> Project {
    Project::of_tables(&[("a", "SELECT 1 AS x"), ("b", "SELECT x + 1 AS y FROM a"), ("other", "SELECT 5 AS z")])
}

#[test]
fn an_edit_rebuilds_the_model_and_its_readers_only() {
    let project = chain();
    project.run().did("a:full b:full other:full");
    project.run().did("");
    project.table("a", "SELECT 10 AS x");
    project.run().did("a:full b:full");
    assert_eq!(project.rows("FROM b"), "11");
}

#[test]
fn formatting_and_descriptions_rebuild_nothing() {
    let project = chain();
    project.run();
    project.write(
        "models/b.sql",
        "\u{feff}-- @materialize: true\r\n/* why */ select\r\n    x+1 as y -- note\r\nfrom a;\r\n-- end",
    );
    project.write("models/b.yaml", "description: One more than a\ntags: [core]\ntimeout: 1h\n");
    project.run().did("");
}

#[test]
fn a_variable_rebuilds_only_the_models_that_use_it() {
    let project = Project::of_tables(&[
        ("a", "SELECT {{ .env.one }} AS x"),
        ("b", "SELECT '{{ .env.two }}' AS x"),
        ("c", "SELECT 3"),
    ]);
    project.write("rill.yaml", "env: {one: 1, two: from yaml}");
    project.run();
    project.write(".env", "two=\"it's from .env\"\nunused=1");
    project.run().did("b:full");
    assert_eq!(project.rows("FROM b"), "it's from .env");
    project.report("run --vars one=7", 0).did("a:full");
}

#[test]
fn a_dropped_table_is_built_again() {
    let project = chain();
    project.run();
    project.sql("DROP TABLE b");
    project.run().did("b:full").says("b", "its table is gone");
}

#[test]
fn files_that_a_model_reads_are_inputs() {
    let project = Project::of_tables(&[
        ("many", "FROM read_csv('data/*.csv')"),
        ("one", "FROM 'x.parquet'"),
        ("total", "SELECT sum(n) FROM seen"),
    ]);
    project.view("seen", "FROM read_csv('data/*.csv')");
    project.write("data/a.csv", "n\n1\n");
    project.parquet("x.parquet", "SELECT 1 AS n");
    project.run();
    project.write("data/a.csv", "n\n1\n");
    project.run().did("");
    project.write("data/b.csv", "n\n2\n");
    project.run().did("many:full seen:full total:full");
    project.parquet("x.parquet", "SELECT 2 AS n");
    project.run().did("one:full");
    project.remove("data/a.csv");
    project.run();
    // The view works from another directory too.
    assert_eq!(project.rows("FROM seen, total"), "2,2");
}

#[test]
fn an_older_copy_with_the_same_size_and_date_is_a_change() {
    let project = Project::of_tables(&[("a", "FROM 'a.csv'")]);
    project.write("a.csv", "n\n1\n");
    let modified = project.path("a.csv").metadata().unwrap().modified().unwrap();
    project.run();
    project.write("a.csv", "n\n2\n");
    File::options().write(true).open(project.path("a.csv")).unwrap().set_modified(modified).unwrap();
    project.run().did("a:full");
    assert_eq!(project.rows("FROM a"), "2");
}

#[test]
fn a_failed_model_keeps_its_table_and_its_readers_wait() {
    let project = chain();
    project.run();
    project.table("a", "SELECT 'one'::INT AS x");
    project.table("b", "SELECT x + 2 AS y FROM a");
    project.table("other", "SELECT 6 AS z");
    project.report("run", 1).did("a:failed b:skipped other:full").says("b", "waits for a");
    assert_eq!(project.rows("FROM a, b, other"), "1,2,6");
    project.table("a", "SELECT 1 AS x");
    project.run().did("b:full");
}

#[test]
fn a_view_that_no_longer_binds_has_failed() {
    let project = Project::of_tables(&[("a", "SELECT 1 AS x, 2 AS y"), ("end_table", "SELECT x FROM middle")]);
    project.view("middle", "SELECT x, y FROM a");
    project.run();
    project.table("a", "SELECT 1 AS x");
    project.report("run", 1).did("a:full end_table:skipped middle:failed");
}

#[test]
fn a_model_can_change_between_table_and_view() {
    let project = chain();
    project.run();
    project.view("a", "SELECT 2 AS x");
    project.run().did("a:full b:full");
    project.table("a", "SELECT 3 AS x");
    project.run().did("a:full b:full");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_removed_model_is_an_orphan_until_pruned() {
    let project = chain();
    project.run();
    project.remove("models/a.sql");
    project.cli("run").exits(2).says("models/b.sql:2: `b` reads `a`, which is no longer a model");
    project.cli("prune").exits(0).says("left the orphan a");
    project.remove("models/b.sql");
    project.run().did("");
    project.cli("status").says("orphan");
    project.cli("prune --dry-run").says("would drop the orphan a");
    assert_eq!(project.rows("FROM b"), "2");
    project.cli("prune").exits(0);
    assert_eq!(project.rows("SHOW TABLES"), "other");
}

#[test]
fn a_broken_file_is_not_a_removed_model() {
    let project = Project::new(&[("models/file.yaml", "name: named\nmaterialize: true\nsql: SELECT 1")]);
    project.run();
    project.write("models/file.yaml", "name: named\n  sql: [");
    project.cli("run").exits(2);
    project.cli("prune").exits(2).says("models/file.yaml:2");
    assert_eq!(project.rows("FROM named"), "1");
}

#[test]
fn a_table_of_someone_elses_is_set_aside_and_never_dropped() {
    let project = chain();
    project.sql("CREATE TABLE a AS SELECT 'precious' AS theirs; CREATE TABLE unrelated AS SELECT 1");
    project.run().says("a", "is kept as _downriver_kept");
    project.cli("prune").says("did not build");
    let kept = project.rows("SELECT name FROM (SHOW TABLES) WHERE name LIKE '%kept%'");
    assert_eq!(project.rows(&format!("FROM {kept}, unrelated, a")), "precious,1,1");
}

#[test]
fn a_table_that_another_program_fills_is_an_input() {
    let project = Project::of_tables(&[("total", "SELECT sum(n) FROM landed")]);
    project.sql("CREATE TABLE landed AS SELECT 1 AS n");
    project.run();
    project.run().did("");
    project.sql("INSERT INTO landed VALUES (2)");
    project.run().did("total:full");
    assert_eq!(project.rows("FROM total"), "3");
}

#[test]
fn a_warehouse_belongs_to_one_project_and_environment() {
    let (project, other) = (chain(), Project::of_tables(&[("unrelated", "SELECT 1")]));
    project.run();
    let database = project.database().display().to_string();
    project.cli(&format!("dev --db {database}")).exits(2).says("holds the `prod` environment");
    other.cli(&format!("run --db {database}")).exits(2).says("another project");
    other.report(&format!("run --db {database} --force"), 0).did("unrelated:full");
}

#[test]
fn independent_models_build_at_the_same_time() {
    let project =
        Project::of_tables(&[("a", "SELECT sleep_ms(700)::INT AS x"), ("b", "SELECT sleep_ms(700)::INT AS y")]);
    let report = project.run();
    let time = |name: &str, field: &str| report.node(name)[field].as_u64().unwrap();
    assert!(time("b", "started_ms") < time("a", "started_ms") + time("a", "elapsed_ms"), "{}", report.0);
}

#[test]
fn a_ledger_from_a_newer_release_is_refused_untouched() {
    let project = chain();
    project.run();
    project.sql("UPDATE _downriver.format SET version = 99");
    project.table("a", "SELECT 2 AS x");
    project.cli("run").exits(2).says("ledger format 99");
    assert_eq!(project.rows("FROM a"), "1");
}

/// Builds `models`, makes the edit, and compares with a build from scratch.
#[track_caller]
fn check_edit(files: &[(&str, &str)], models: &[(&str, &str)], (path, old, new): (&str, &str, &str)) {
    let project = Project::new(files);
    models.iter().for_each(|(name, sql)| project.table(name, sql));
    project.run();
    project.edit(path, old, new);
    project.run();
    project.assert_same_as_from_scratch();
}

#[test]
fn a_file_is_an_input_however_its_path_is_written() {
    let files =
        [(".env", "one=data/one.csv\ntwo=data/two.csv"), ("data/one.csv", "a\n1\n"), ("data/two.csv", "b\n5\n")];
    let models = [
        ("masked", "FROM '{{ .env.one }}', '{{ .env.two }}'"),
        ("quoted", "FROM read_csv(\"data/one.csv\")"),
        ("joined", "FROM read_csv('data/' || 'one.csv')"),
    ];
    check_edit(&files, &models, ("data/one.csv", "1", "2"));
}

#[test]
fn a_new_collation_reaches_readers() {
    let models =
        [("a", "SELECT s AS s FROM (VALUES ('a'), ('A')) t(s)"), ("b", "SELECT count(DISTINCT s) AS n FROM a")];
    check_edit(&[], &models, ("models/a.sql", "s AS s", "s COLLATE nocase AS s"));
}

#[test]
fn a_new_order_reaches_readers_that_rely_on_it() {
    let models = [
        ("a", "SELECT i FROM range(10) t(i) ORDER BY i ASC"),
        ("as_json", "SELECT json_group_array(i) AS j FROM a"),
        ("as_array", "SELECT array(SELECT i FROM a) AS l"),
        ("by_row_id", "SELECT i FROM a WHERE rowid = 0"),
        ("by_position", "FROM a POSITIONAL JOIN range(10)"),
    ];
    check_edit(&[], &models, ("models/a.sql", "ASC", "DESC"));
    let models = [("e", "FROM 'data/e.csv'"), ("numbered", "SELECT row_number() OVER () AS place, n FROM e")];
    check_edit(&[("data/e.csv", "n\n1\n2\n")], &models, ("data/e.csv", "1\n2", "2\n1"));
}

#[test]
fn a_macro_from_another_models_hook_is_part_of_its_callers() {
    let maker =
        ("models/z.yaml", "materialize: true\npre_exec: CREATE OR REPLACE MACRO f(x) AS x + 1\nsql: SELECT 1 AS v");
    check_edit(&[maker], &[("b", "SELECT f(1) AS w")], ("models/z.yaml", "x + 1", "x + 2"));
}

#[test]
fn the_case_of_a_name_counts_where_it_becomes_data() {
    check_edit(&[], &[("a", "SELECT to_json({name: 1}) AS j")], ("models/a.sql", "name", "Name"));
    let models = [("a", "SELECT to_json(t) AS j FROM (SELECT 1 AS userid) t"), ("b", "SELECT j FROM a")];
    check_edit(&[], &models, ("models/a.sql", "userid", "userId"));
}
