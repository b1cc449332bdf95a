//! What decides a table's rows and does not show in its SQL.

use duckdb::AccessMode;

use crate::support::{Project, open};

fn init_sql(project: &Project, sql: &str) {
    project.write("connectors/duckdb.yaml", format!("type: connector\ndriver: duckdb\ninit_sql: |\n  {sql}\n"));
}

fn with_file(models: &[(&str, &str)]) -> Project {
    let project = Project::of_tables(models);
    project.write("a.csv", "x\n1\n");
    project
}

/// `m` must follow `a.csv`, with a daemon too, and need nothing in between.
#[track_caller]
fn assert_follows_the_file(project: &Project) {
    project.run();
    project.run().did("");
    project.write("a.csv", "x\n2\n");
    project.run();
    assert_eq!(project.rows("FROM main.m"), "2");
    let daemon = project.daemon("watch");
    daemon.next();
    project.write("a.csv", "x\n3\n");
    project.run();
    assert_eq!(project.rows("FROM main.m"), "3");
}

#[test]
fn files_and_models_are_followed_through_init_sql() {
    let cases = [
        ("CREATE MACRO rows_of(t) AS TABLE FROM query_table(t)", "FROM rows_of(z)"),
        ("CREATE MACRO read(name := 'a') AS TABLE FROM read_csv(name || '.csv')", "FROM read()"),
        ("CREATE MACRO top() AS (SELECT max(x) FROM z); CREATE MACRO best() AS top()", "SELECT best()"),
        ("SET VARIABLE top = (SELECT max(x) FROM z)", "SELECT getvariable('top')"),
        ("SET VARIABLE top = (SELECT max(x) FROM 'a.csv')", "SELECT getvariable('top')"),
        ("SET VARIABLE path = 'a.csv'", "FROM read_csv(getvariable('path'))"),
        ("CREATE TABLE t (x INT); INSERT INTO t FROM 'a.csv'", "FROM t"),
        ("CREATE TEMP TABLE t AS FROM z", "FROM t"),
        ("CREATE VIEW v AS FROM z", "FROM v"),
    ];
    for (statements, query) in cases {
        println!("{statements}");
        let project = with_file(&[("m", query), ("z", "FROM 'a.csv'")]);
        init_sql(&project, statements);
        assert_follows_the_file(&project);
    }
}

#[test]
fn files_and_models_are_followed_through_what_was_made_by_hand() {
    for (statement, query) in [
        ("CREATE VIEW v AS FROM 'ROOT/a.csv'", "FROM v"),
        ("CREATE VIEW inner_view AS FROM z; CREATE VIEW v AS FROM inner_view", "FROM v"),
        ("CREATE MACRO top() AS (SELECT max(x) FROM z)", "SELECT top()"),
    ] {
        let project = with_file(&[("z", "FROM 'a.csv'")]);
        project.run();
        project.sql(&statement.replace("ROOT", project.root.to_str().unwrap()));
        project.table("m", query);
        assert_follows_the_file(&project);
    }
}

#[test]
fn a_path_is_followed_however_it_is_spelled() {
    for (path, spelled) in [("A.CSV", "\"A.CSV\""), ("Orders.csv", "Orders.csv"), ("wh-data/a.csv", "'wh-data/*.csv'")]
    {
        let project = Project::of_tables(&[("m", &format!("FROM {spelled}"))]);
        for x in ["1", "2"] {
            project.write(path, format!("x\n{x}\n"));
            project.report("run --db wh", 0).did("m:full");
        }
    }
}

#[test]
fn an_edit_to_any_statement_of_init_sql_takes_effect() {
    let cases = [
        ("CREATE TABLE IF NOT EXISTS t AS SELECT # AS x", "FROM t"),
        ("CREATE TABLE t (x INT); INSERT INTO t VALUES (#)", "FROM t"),
        ("CREATE TYPE size AS ENUM ('#')", "SELECT enum_first(NULL::size)"),
        ("CREATE MACRO IF NOT EXISTS f() AS #; SET VARIABLE v = f()", "SELECT getvariable('v')"),
        ("CREATE SCHEMA cache#; CREATE VIEW cache#.v AS SELECT #; SET search_path = 'cache#'", "FROM v"),
        ("CREATE TABLE secret AS SELECT #", "FROM secret"),
    ];
    for (statements, query) in cases {
        let project = Project::of_tables(&[("m", query)]);
        for number in ["1", "2"] {
            init_sql(&project, &statements.replace('#', number));
            project.run().did("m:full");
            project.run().did("");
            assert_eq!(project.rows("FROM main.m"), number, "{statements}");
        }
    }
}

#[test]
fn what_init_sql_no_longer_makes_is_gone() {
    let project = Project::of_tables(&[("m", "SELECT f() FROM t")]);
    init_sql(&project, "CREATE MACRO f() AS 1; CREATE TABLE t AS SELECT 1");
    project.run();
    project.remove("connectors/duckdb.yaml");
    project.report("run", 1).did("m:failed");
    assert_eq!(project.rows("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'"), "m");
}

#[test]
fn rows_that_others_put_in_a_table_of_init_sql_are_never_lost() {
    let project = Project::of_tables(&[("m", "FROM landing")]);
    init_sql(&project, "CREATE TABLE IF NOT EXISTS landing (x INT); CREATE TABLE rates AS SELECT 1 AS x");
    project.run();
    project.sql("INSERT INTO landing VALUES (7); INSERT INTO rates VALUES (8)");
    project.run().did("m:full");
    init_sql(
        &project,
        "CREATE TABLE IF NOT EXISTS landing (x INT, y INT DEFAULT 0); CREATE TABLE rates AS SELECT 2 AS x",
    );
    project.cli("run").exits(0).says("the rows that it had are kept in");
    assert_eq!(project.rows("FROM m, rates"), "7,0,2");
    let kept = project.rows("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE 'kept%rates'");
    assert_eq!(project.rows(&format!("FROM _downriver.{kept}")), "1 8");
}

#[test]
fn init_sql_cannot_write_a_model_or_copy_one() {
    for statement in ["DELETE FROM m", "CREATE TABLE copy AS FROM m"] {
        let project = Project::of_tables(&[("m", "SELECT 1")]);
        init_sql(&project, statement);
        project.cli("run").exits(2).says("connectors/duckdb.yaml:4: init_sql");
    }
}

#[test]
fn a_search_path_decides_which_table_is_read() {
    let project = Project::of_tables(&[("t", "SELECT 0 AS x"), ("m", "FROM t")]);
    project.sql("CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT 1 AS x");
    init_sql(&project, "USE raw");
    project.run();
    project.run().did("");
    project.sql("UPDATE raw.t SET x = 2");
    project.run().did("m:full");
    assert_eq!(project.rows("FROM main.m"), "2");
}

#[test]
fn an_attached_file_is_an_input() {
    let project = Project::of_tables(&[("m", "FROM other.t"), ("through_view", "FROM other.v")]);
    project
        .write("models/hooked.yaml", "materialize: true\npre_exec: ATTACH 'own.duckdb' (READ_ONLY)\nsql: FROM own.t");
    init_sql(&project, "ATTACH 'other.duckdb' (READ_ONLY)");
    let change = |file: &str, sql: &str| open(&project.path(file), AccessMode::ReadWrite).execute_batch(sql).unwrap();
    project.write("a.csv", "x\n1\n");
    change(
        "other.duckdb",
        &format!("CREATE TABLE t AS SELECT 1 AS x; CREATE VIEW v AS FROM '{}'", project.path("a.csv").display()),
    );
    change("own.duckdb", "CREATE TABLE t AS SELECT 1 AS x");
    project.run();
    project.run().did("");
    change("own.duckdb", "UPDATE t SET x = 2");
    project.write("a.csv", "x\n3\n");
    project.run().did("hooked:full through_view:full");
    change("other.duckdb", "UPDATE t SET x = 4");
    project.run();
    assert_eq!(project.rows("FROM hooked, through_view, m"), "2,3,4");
}

#[test]
fn run_rebuilds_what_it_cannot_observe() {
    let project = with_file(&[
        ("computed_path", "FROM read_csv(lower('A.CSV'))"),
        ("a_computed_name", "FROM query_table(lower('Z'))"),
        ("z", "FROM 'a.csv'"),
        ("stamped", "SELECT now() AS built_at"),
    ]);
    project.run();
    project.write("a.csv", "x\n2\n");
    project.run().did("a_computed_name:full computed_path:full z:full");
    assert_eq!(project.rows("FROM computed_path, a_computed_name"), "2,2");
}

#[test]
fn a_table_that_depends_on_the_date_is_stale_the_next_day() {
    let mut project = Project::of_tables(&[
        ("days", "SELECT current_date::DATE + range::INT AS day FROM range(1)"),
        ("recent", "FROM range(3) WHERE now() > TIMESTAMPTZ '2000-01-01'"),
        ("through_view", "FROM today"),
        ("stamped", "SELECT 1 AS n, now()::TIMESTAMP AS built_at"),
    ]);
    project.table("as_of", "SELECT now() AS as_of");
    project.table("overdue", "SELECT as_of::DATE FROM as_of");
    let hooks = [
        ("before", "pre_exec: CREATE TEMP TABLE t AS SELECT now() AS time\nsql: SELECT time::DATE FROM t"),
        ("after", "sql: SELECT DATE '2000-01-01'\npost_exec: INSERT INTO after VALUES (current_date)"),
    ];
    hooks
        .iter()
        .for_each(|(name, model)| project.write(&format!("models/{name}.yaml"), format!("materialize: true\n{model}")));
    project.view("today", "SELECT today() AS day");
    project.run();
    project.launcher = ["/usr/bin/faketime", "-m", "--exclude-monotonic", "-f", "+1d"].map(String::from).into();
    project.variables.push(("NO_FAKE_STAT".to_owned(), "1".to_owned()));
    let stale = "after:full as_of:full before:full days:full overdue:full recent:full through_view:full today:full";
    project.run().did(stale).says("days", "the date changed");
    project.run().did("");
}

#[test]
fn another_engine_rebuilds_derived_tables_and_no_incremental_one() {
    let project = Project::of_tables(&[("m", "SELECT 1 AS x")]);
    project.write("models/log.yaml", "incremental: true\nsql: FROM m");
    project.run();
    let version =
        include_str!("../../scripts/fetch-duckdb.sh").split("version=").nth(1).unwrap().split('-').next().unwrap();
    assert_eq!(project.json("status")["engine"], format!("DuckDB v{version}"));
    project.sql(&format!("UPDATE _downriver.log SET entries = replace(entries, 'v{version}', 'v1.9.9')"));
    project.run().did("m:full").says("m", "it was built by DuckDB v1.9.9");
    project.run().did("");
}

#[test]
fn a_test_runs_again_when_a_file_or_table_that_it_reads_changes() {
    let tests = "tests:\n  - {name: file, sql: \"FROM m EXCEPT FROM 'a.csv'\"}\n  - {name: table, sql: FROM m EXCEPT FROM allowed}";
    let project = with_file(&[]);
    project.write("models/m.yaml", format!("materialize: true\nsql: SELECT 1 AS x\n{tests}"));
    project.sql("CREATE TABLE allowed AS SELECT 1 AS x");
    project.run();
    project.sql("UPDATE allowed SET x = 2");
    project.report("run", 1).says("m", "the test `table`");
    project.sql("UPDATE allowed SET x = 1");
    project.run();
    let daemon = project.daemon("watch");
    daemon.next();
    project.write("a.csv", "x\n2\n");
    daemon.next_work().says("m", "the test `file`");
}

#[test]
fn a_hooks_settings_stay_in_its_node() {
    for setting in ["SET default_order = 'desc'", "SET GLOBAL default_order TO 'desc'", "PRAGMA default_order = 'desc'"]
    {
        let project = Project::of_tables(&[("later", "SELECT x FROM (FROM m UNION ALL SELECT 0) ORDER BY x LIMIT 1")]);
        let hook = format!("SET disabled_optimizers = 'join_order'; {setting}");
        project.write(
            "models/m.yaml",
            format!("materialize: true\npre_exec: {hook}\nsql: SELECT unnest([1, 2]) AS x ORDER BY x LIMIT 1"),
        );
        project.run();
        assert_eq!(project.rows("FROM m, later"), "2,0", "{setting}");
    }
}

#[test]
fn a_hook_may_not_write_another_models_table_and_its_own_tables_are_read_after_it() {
    let project = with_file(&[("z", "FROM 'a.csv'"), ("m", "FROM side")]);
    project.write("models/writer.yaml", "materialize: true\nsql: FROM z\npost_exec: UPDATE z SET x = x * 10");
    project.cli("run").exits(2).says("models/writer.yaml:3: `UPDATE z SET …` in a hook writes `z`");
    project.edit("models/writer.yaml", "UPDATE z SET x = x * 10", "CREATE OR REPLACE TABLE side AS FROM writer");
    assert_follows_the_file(&project);
}

#[test]
fn a_views_hooks_run_again_when_its_rows_change() {
    let project = with_file(&[("z", "FROM 'a.csv'")]);
    project.view("inner_view", "FROM z");
    project.write("models/m.yaml", "sql: FROM inner_view\npost_exec: COPY m TO 'out.csv'");
    assert_follows_the_file(&project);
    assert_eq!(project.read("out.csv"), "x\n3\n");
}

#[test]
fn another_object_of_a_models_name_hides_no_dependency() {
    let cases = [
        ("CREATE SCHEMA IF NOT EXISTS pub; CREATE VIEW pub.z AS FROM m", "sql: FROM z"),
        ("", "sql: FROM z\npost_exec: CREATE SCHEMA IF NOT EXISTS pub; CREATE OR REPLACE TABLE pub.z AS FROM m"),
        ("", "pre_exec: CREATE TEMP TABLE z AS FROM main.z\nsql: FROM z"),
        ("", "pre_exec: CREATE OR REPLACE MACRO z(x) AS x\nsql: SELECT z(x) FROM z"),
    ];
    for (statements, model) in cases {
        let project = with_file(&[("z", "FROM 'a.csv'"), ("between", "FROM z")]);
        project.write("models/m.yaml", format!("materialize: true\n{model}"));
        init_sql(&project, statements);
        assert_follows_the_file(&project);
    }
}

#[test]
fn what_a_hook_exports_attaches_or_defines_reaches_other_models() {
    let exporter = "materialize: true\nsql: FROM 'a.csv'\npost_exec: COPY z TO './out.csv'";
    let project = with_file(&[("m", "FROM 'out*.csv'")]);
    project.write("models/z.yaml", exporter);
    assert_follows_the_file(&project);

    let project = Project::of_tables(&[("m", "SELECT 1.2345::money::VARCHAR"), ("reader", "FROM attaching")]);
    project.write("models/z.yaml", "pre_exec: CREATE OR REPLACE TYPE money AS DECIMAL(10, 1)\nsql: SELECT 1");
    project.write("models/attaching.yaml", "pre_exec: ATTACH 'other.duckdb' (READ_ONLY)\nsql: SELECT other.f()");
    let other = |sql: &str| open(&project.path("other.duckdb"), AccessMode::ReadWrite).execute_batch(sql).unwrap();
    other("CREATE MACRO f() AS 1");
    project.run();
    project.edit("models/z.yaml", "10, 1", "10, 3");
    other("CREATE OR REPLACE MACRO f() AS 2");
    project.run();
    assert_eq!(project.rows("FROM m, reader"), "1.235,2");
}

#[test]
fn init_sql_gives_what_it_would_in_an_empty_warehouse() {
    let cases = [
        "CREATE TABLE IF NOT EXISTS t (x INT); COPY t (x) FROM 'a.csv'; UPDATE t SET x = x * $N",
        "CREATE SCHEMA IF NOT EXISTS s; CREATE TABLE s.u (x INT); SET search_path = 'main,s'; INSERT INTO u VALUES ($N); CREATE VIEW t AS FROM s.u",
        "CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE t AS SELECT x * $N FROM a; UPDATE a SET x = 10",
        "CREATE TABLE IF NOT EXISTS t AS SELECT $N; CREATE TABLE IF NOT EXISTS t AS SELECT 7",
        "CREATE TABLE t (x INT PRIMARY KEY); CREATE TABLE c (x INT REFERENCES t (x)); INSERT INTO t VALUES ($N)",
        "BEGIN; CREATE TABLE IF NOT EXISTS t AS SELECT $N; COMMIT",
    ];
    for statements in cases {
        let project = with_file(&[("m", "FROM t")]);
        for number in ["1", "2", "2"] {
            init_sql(&project, &statements.replace("$N", number));
            project.run();
            assert_eq!(project.rows("FROM m"), number, "{statements}");
        }
    }
}
