//! What must hold in DuckDB and in BigQuery alike. The SQL here is valid in both.

use crate::cloud::Site;

macro_rules! on_both_engines {
    ($($name:ident)*) => {
        mod duckdb { $(#[test] fn $name() { super::$name(super::Site::in_duckdb()) })* }
        mod bigquery { $(#[test] fn $name() { super::$name(super::Site::in_bigquery()) })* }
    };
}

on_both_engines! {
    an_edit_rebuilds_only_what_it_reaches
    changed_rows_travel_as_slices
    a_failure_keeps_the_last_table
    a_table_can_become_a_view_and_an_orphan
    a_failing_test_stops_the_readers
    an_incremental_model_loads_past_its_state
    a_rebuild_that_loses_history_is_held
    rows_are_appended_merged_or_overwritten
    columns_follow_on_schema_change
    a_delete_in_a_hook_commits_with_its_insert
    partitions_load_once_and_fail_alone
    ordered_operations_take_effect_together
    operations_and_assertions_run
    text_stays_text
    a_query_can_be_recursive
    what_a_hook_writes_elsewhere_is_undone_by_a_failure
    verify_finds_a_table_that_was_tampered_with
}

fn orders(site: &Site, rows: &str) {
    site.source("orders", "id,who,day,amount", rows);
}

const ORDERS: &str = "1,'ann',@'2027-01-01',10 2,'bob',@'2027-01-01',20 3,'cy',@'2027-01-02',30 4,'di',@'2027-01-03',40 \
    5,'ed',@'2027-01-04',50 6,NULL,@'2027-01-05',60";

fn shop(site: &Site) {
    orders(site, ORDERS);
    site.table("clean", "SELECT id, who, day, amount, 'x' AS note FROM orders");
    site.view("passed", "SELECT who, day, amount FROM clean");
    site.table("by_day", "SELECT day, MAX(amount) AS most FROM passed GROUP BY day");
    site.table("by_user", "SELECT who, COUNT(*) AS n FROM clean GROUP BY who");
    site.table("notes", "SELECT DISTINCT note FROM clean");
    site.run().did("by_day:full by_user:full clean:full notes:full passed:full");
}

fn an_edit_rebuilds_only_what_it_reaches(site: Site) {
    shop(&site);
    site.run().did("");
    site.edit("models/clean.sql", "SELECT", "-- a comment\nselect");
    site.run().did("");
    site.edit("models/clean.sql", "'x'", "'y'");
    site.run().did("clean:full notes:full");
    site.edit("models/clean.sql", "day, amount", "day, amount + 0 AS amount, 1 AS more");
    site.run().did("clean:full passed:full");
    assert_eq!(site.rows("SELECT * FROM notes"), "y");
    site.cli("verify").exits(0);
    site.call(&["query", "SELECT who FROM by_user WHERE who > 'd'", "--csv"]).exits(0).says("ed");
    assert_eq!(site.json("history").as_array().unwrap().len(), 3);
    site.cli("status").exits(0).says("by_day");
}

fn changed_rows_travel_as_slices(site: Site) {
    shop(&site);
    orders(&site, &ORDERS.replace("6,NULL,@'2027-01-05',60", "6,NULL,@'2027-01-05',61 7,NULL,@'2027-01-05',1"));
    let report = site.run();
    for name in ["by_day", "by_user"] {
        assert_eq!(
            (&report.node(name)["scope"], &report.node(name)["rows_written"]),
            (&"slice".into(), &1.into()),
            "{}",
            report.0
        );
    }
    assert_eq!(site.rows("SELECT n FROM by_user WHERE who IS NULL"), "2");
    assert_eq!(site.rows("SELECT most FROM by_day"), "20 30 40 50 61");
    site.sql("DROP TABLE by_day");
    site.run().did("by_day:full");
    site.cli("verify").exits(0);
}

fn a_failure_keeps_the_last_table(site: Site) {
    site.source("raw", "text", "'1'");
    site.table("numbers", "SELECT CAST(text AS INT64) AS n\nFROM raw");
    site.table("doubled", "SELECT n * 2 AS n FROM numbers");
    site.run();
    site.source("raw", "text", "'1' 'two'");
    site.table("other", "SELECT 1 AS one");
    site.report("run", 1).did("doubled:skipped numbers:failed other:full");
    assert_eq!(site.rows("SELECT * FROM numbers"), "1");
    site.edit("models/numbers.sql", "FROM raw", "FROM raw WHERE nothing > 1");
    site.report("run", 1).says("numbers", "nothing");
    site.edit("models/numbers.sql", "nothing > 1", "text <> 'two' UNION ALL SELECT 2");
    site.run();
    assert_eq!(site.rows("SELECT * FROM doubled"), "2 4");
}

fn a_table_can_become_a_view_and_an_orphan(site: Site) {
    site.table("first", "SELECT 1 AS n");
    site.table("second", "SELECT n + 1 AS n FROM first");
    site.run();
    site.view("first", "SELECT 2 AS n");
    site.run();
    assert_eq!(site.rows("SELECT * FROM second"), "3");
    site.table("first", "SELECT 3 AS n");
    site.run();
    site.remove("models/second.sql");
    site.run();
    assert_eq!(site.rows("SELECT * FROM second"), "4");
    site.cli("prune").exits(0).says("second");
    site.sql("CREATE TABLE second AS SELECT 1 AS n");
}

fn a_failing_test_stops_the_readers(site: Site) {
    site.table("prices", "SELECT 1 AS price");
    site.write("models/prices.yaml", "tests: [{name: positive, assert: price > 0}]");
    site.table("report", "SELECT price FROM prices");
    site.run();
    site.edit("models/prices.sql", "1", "-1");
    site.report("run", 1).says("prices", "positive");
    assert_eq!(site.rows("SELECT * FROM report"), "1");
}

fn log(site: &Site, rows: &str) {
    site.source("raw", "id,day,v", rows);
    let state = "state: {sql: SELECT MAX(id) AS newest FROM log}";
    let sql = "SELECT id, day, v FROM raw {{ if incremental }} WHERE id > {{ .state.newest }} {{ end }}";
    site.write("models/log.yaml", format!("incremental: true\n{state}\nsql: {sql}"));
    site.run().did("log:full");
}

fn an_incremental_model_loads_past_its_state(site: Site) {
    log(&site, "5,@'2027-01-05','a'");
    site.source("raw", "id,day,v", "6,@'2027-01-06','b' 1,@'2027-01-01','late'");
    site.run().did("log:incremental");
    assert_eq!(site.rows("SELECT v FROM log"), "a b");
    site.report("refresh --model log --partition 2027-01-01", 0).did("log:partitions");
    assert_eq!(site.rows("SELECT v FROM log"), "a b late");
    site.run().did("");
}

fn a_rebuild_that_loses_history_is_held(site: Site) {
    log(&site, "1,@'2027-01-01','a' 2,@'2027-01-02','b'");
    site.source("raw", "id,day,v", "3,@'2027-01-03','c'");
    site.run();
    site.edit("models/log.yaml", "day, v", "day, UPPER(v) AS v");
    site.report("run", 1).did("log:held");
    assert_eq!(site.rows("SELECT v FROM log"), "a b c");
    site.report("refresh --model log --full-refresh", 0).did("log:full");
    assert_eq!(site.rows("SELECT v FROM log"), "C");
    site.cli("restore log").exits(0);
    assert_eq!(site.rows("SELECT v FROM log"), "a b c");
}

fn rows_are_appended_merged_or_overwritten(site: Site) {
    let site = site.with_dataform();
    let by_day = "partitionBy: 'day'";
    let cases = [
        ("appended", String::new(), "1,new 1,old 2,old 3,new NULL,new NULL,old"),
        ("merged", "uniqueKey: ['id']".to_owned(), "1,new 2,old 3,new NULL,new"),
        (
            "filtered",
            format!("uniqueKey: ['id'], bigquery: {{ {by_day}, updatePartitionFilter: \"day > '2027-01-01'\" }}"),
            "1,new 1,old 2,old 3,new NULL,new",
        ),
        (
            "overwritten",
            format!("incrementalStrategy: 'INSERT_OVERWRITE', bigquery: {{ {by_day} }}"),
            "1,new 3,new NULL,new",
        ),
    ];
    site.action("raw", "config { type: 'declaration' }");
    for (name, config, _) in &cases {
        site.action(name, &format!("config {{ type: 'incremental', {config} }}\nSELECT * FROM ${{ref('raw')}}"));
    }
    site.source("raw", "id,day,note", "1,@'2027-01-01','old' 2,@'2027-01-02','old' NULL,@'2027-01-02','old'");
    site.run();
    site.source("raw", "id,day,note", "1,@'2027-01-01','new' 3,@'2027-01-02','new' NULL,@'2027-01-02','new'");
    site.run().did("appended:incremental filtered:incremental merged:incremental overwritten:incremental");
    for (name, _, rows) in cases {
        assert_eq!(site.rows(&format!("SELECT id, note FROM {name}")), rows, "{name}");
    }
}

fn columns_follow_on_schema_change(site: Site) {
    let site = site.with_dataform();
    site.action("raw", "config { type: 'declaration' }");
    for mode in ["IGNORE", "FAIL", "EXTEND", "SYNCHRONIZE"] {
        let sqlx = format!("config {{ type: 'incremental', onSchemaChange: '{mode}' }}\nSELECT * FROM ${{ref('raw')}}");
        site.action(&format!("on_{}", mode.to_lowercase()), &sqlx);
    }
    site.source("raw", "id,note", "1,'old'");
    site.run();
    site.source("raw", "id,note,more", "2,'new',7");
    site.report("run", 1).did("on_extend:incremental on_fail:failed on_ignore:incremental on_synchronize:incremental");
    assert_eq!(site.rows("SELECT * FROM on_ignore"), "1,old 2,new");
    assert_eq!(site.rows("SELECT * FROM on_fail"), "1,old");
    site.source("raw", "id,more", "3,8");
    site.report("run", 1);
    assert_eq!(site.rows("SELECT * FROM on_extend"), "1,old,NULL 2,new,7");
    assert_eq!(site.rows("SELECT * FROM on_synchronize"), "1,NULL 2,7 3,8");
}

fn a_delete_in_a_hook_commits_with_its_insert(site: Site) {
    let site = site.with_dataform();
    site.action("raw", "config { type: 'declaration' }");
    let hook = "pre_operations { ${when(incremental(), `DELETE FROM ${self()} WHERE n > 1`)} }";
    site.action(
        "kept",
        &format!("config {{ type: 'incremental' }}\n{hook}\nSELECT CAST(v AS INT64) AS n FROM ${{ref('raw')}}"),
    );
    site.source("raw", "v", "'1' '2'");
    site.run();
    site.source("raw", "v", "'three'");
    site.report("run", 1).did("kept:failed");
    assert_eq!(site.rows("SELECT * FROM kept"), "1 2");
    site.source("raw", "v", "'3'");
    site.run().did("kept:incremental");
    assert_eq!(site.rows("SELECT * FROM kept"), "1 3");
}

fn partitions_load_once_and_fail_alone(site: Site) {
    site.source("batches", "batch,v", "1,'10' 2,'20'");
    let model = "incremental: true\npartitions: {sql: 'SELECT batch, v FROM batches'}\n\
        sql: SELECT {{ .partition.batch }} AS batch, CAST('{{ .partition.v }}' AS INT64) AS n";
    site.write("models/loaded.yaml", model);
    site.run();
    site.source("batches", "batch,v", "1,'10' 2,'20' 3,'thirty' 4,'40'");
    site.report("run", 1);
    assert_eq!(site.rows("SELECT batch, n FROM loaded"), "1,10 2,20 4,40");
    site.cli("partitions loaded --errored").says("thirty");
    site.source("batches", "batch,v", "1,'10' 2,'20' 3,'30' 4,'40'");
    assert_eq!(site.run().node("loaded")["rows_written"], 1);
    assert_eq!(site.rows("SELECT n FROM loaded"), "10 20 30 40");
}

fn ordered_operations_take_effect_together(site: Site) {
    let steps = "type: operations\npartition_by: day\nsteps:
  - {kind: overwrite, table: stage, sql: 'SELECT day, MAX(v) AS v FROM raw GROUP BY day'}
  - {kind: update, sql: \"UPDATE stage SET v = '0' WHERE v = '-1'\"}
  - {kind: delete, run: later, sql: 'DELETE FROM totals WHERE day IN (SELECT day FROM stage)'}
  - {kind: append, sql: 'SELECT day, CAST(v AS INT64) AS n FROM stage'}";
    site.write("models/totals.yaml", steps);
    site.source("raw", "day,v", "@'2027-01-01','1' @'2027-01-02','-1'");
    site.run().did("totals:full");
    site.source("raw", "day,v", "@'2027-01-02','many'");
    site.report("run", 1).did("totals:failed");
    assert_eq!((site.rows("SELECT n FROM totals"), site.rows("SELECT v FROM stage")), ("0 1".into(), "0 1".into()));
    site.source("raw", "day,v", "@'2027-01-02','2' @'2027-01-03','3'");
    site.run().did("totals:incremental");
    assert_eq!(site.rows("SELECT n FROM totals"), "1 2 3");
    site.run().did("");
}

fn operations_and_assertions_run(site: Site) {
    let site = site.with_dataform();
    site.configure("auto: [made]");
    site.action("made", "config { type: 'operations', hasOutput: true }\nCREATE OR REPLACE TABLE ${self()} AS SELECT 1 AS n\n---\nINSERT INTO ${self()} VALUES (2)");
    site.action("copied", "config { type: 'table', assertions: { uniqueKey: ['n'] } }\nSELECT n FROM ${ref('made')}");
    site.action(
        "copied_test",
        "config { type: 'test', dataset: 'copied' }\ninput \"made\" { SELECT 5 AS n }\nSELECT 5 AS n",
    );
    site.run();
    site.run().did("");
    assert_eq!(site.rows("SELECT * FROM copied"), "1 2");
    site.cli("test --data").exits(0);
    site.edit("definitions/made.sqlx", "(2)", "(1)");
    site.cli("run").exits(1).says("uniqueKey");
}

fn text_stays_text(mut site: Site) {
    let text = "it's \\'; DROP TABLE x; -- \"é\"";
    site.set_variable("DOWNRIVER_VARS", &format!("greeting={text}"));
    site.table("said", "SELECT '{{ .env.greeting }}' AS words, 1 AS n UNION ALL SELECT 'a', 2 UNION ALL SELECT 'b', 3 UNION ALL SELECT 'c', 4 UNION ALL SELECT 'd', 5");
    site.table("counted", "SELECT words, MAX(n) AS n FROM said GROUP BY words");
    site.run();
    site.edit("models/said.sql", "1 AS n", "9 AS n");
    site.run().did("counted:slice said:full");
    assert_eq!(site.rows("SELECT words FROM counted WHERE n = 9"), text);
}

fn verify_finds_a_table_that_was_tampered_with(site: Site) {
    site.table("first", "SELECT 1 AS n, 0.5 AS part UNION ALL SELECT 2, 0.25");
    site.run();
    site.cli("verify").exits(0);
    site.sql("UPDATE first SET n = 77 WHERE n = 2");
    site.cli("verify").exits(1).says("77");
}

fn a_query_can_be_recursive(site: Site) {
    let counting = "WITH RECURSIVE up AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM up WHERE n < 3) SELECT n FROM up";
    site.table("counted", counting);
    site.view("viewed", counting);
    site.run();
    site.edit("models/counted.sql", "< 3", "< 4");
    site.run();
    assert_eq!(site.rows("SELECT * FROM counted"), "1 2 3 4");
}

fn what_a_hook_writes_elsewhere_is_undone_by_a_failure(site: Site) {
    let site = site.with_dataform();
    site.source("audit", "n", "0");
    site.source("raw", "v", "'one'");
    let hook = format!("pre_operations {{ INSERT INTO {}.audit VALUES (1) }}", site.dataset());
    let query = format!("SELECT CAST(v AS INT64) AS n FROM {}.raw", site.dataset());
    site.action("numbers", &format!("config {{ type: 'table' }}\n{hook}\n{query}"));
    site.report("run", 1).did("numbers:failed");
    site.source("raw", "v", "'1'");
    site.run();
    assert_eq!((site.rows("SELECT * FROM audit"), site.rows("SELECT * FROM numbers")), ("0 1".into(), "1".into()));
}
