//! Rows that cannot be computed again are never destroyed unasked.

use crate::incremental::{WITH_STATE, with_source};
use crate::partitions::csv_model;
use crate::support::Project;

/// Has loaded three days, and the first day's file is gone. Its SQL has just been edited.
fn edited_after_a_file_expired() -> Project {
    let project = csv_model("incremental: true");
    project.table("total", "SELECT sum(n) FROM m");
    (1..=3).for_each(|n| project.write(&format!("data/2027-01-0{n}.csv"), format!("n\n{n}\n")));
    project.run();
    project.remove("data/2027-01-01.csv");
    project.edit("models/m.yaml", "SELECT *", "SELECT n * 10 AS n");
    project
}

#[test]
fn a_rebuild_that_would_lose_a_partition_is_held_and_loading_goes_on() {
    let project = edited_after_a_file_expired();
    project.cli("plan").says("hold").says("would lose 1 partition");
    project.report("run", 1).did("m:held").says("m", "data/2027-01-01.csv").says("m", "--keep-history");
    project.write("data/2027-01-04.csv", "n\n4\n");
    project.report("run", 1).did("m:held total:full");
    assert_eq!(project.rows("FROM total"), "10");
    project.edit("models/m.yaml", "SELECT n * 10 AS n", "SELECT *");
    project.run().did("");
    assert_eq!(project.json("status")["ok"], true);
}

#[test]
fn each_way_on_ends_a_hold() {
    for (flags, rows) in [
        ("--keep-history", "1 2 3 40"),
        ("--partition 2027-01-03..2027-01-09", "1 2 30 40"),
        ("--full-refresh", "20 30 40"),
    ] {
        let project = edited_after_a_file_expired();
        project.report("run", 1);
        project.report(&format!("refresh --model m {flags}"), 0);
        project.write("data/2027-01-04.csv", "n\n4\n");
        project.run();
        assert_eq!(project.rows("SELECT n FROM m"), rows, "{flags}");
    }
}

#[test]
fn restore_brings_the_replaced_table_back_and_pins_it() {
    let project = edited_after_a_file_expired();
    project.report("refresh --model m --full", 0);
    project.write("data/2027-01-04.csv", "n\n4\n");
    project.cli("restore m").exits(0);
    assert_eq!(project.rows("FROM total"), "10");
    project.run().did("");
    project.cli("status").says("pinned");
    project.edit("models/m.yaml", "* 10", "* 100");
    project.report("run", 1).did("m:held");
    project.cli("prune").exits(0).says("an earlier table of m: its 2 rows may be the only copy");
    project.cli("prune --force").exits(0).says("dropped _downriver_kept");
    project.cli("restore m").exits(2).says("no kept table");
}

#[test]
fn dev_holds_nothing_back() {
    let project = csv_model("incremental: true\nchange_mode: manual").in_dev();
    (1..=3).for_each(|n| project.write(&format!("data/{n}.csv"), format!("n\n{n}\n")));
    project.run();
    project.remove("data/1.csv");
    project.edit("models/m.yaml", "SELECT *", "SELECT -n AS n");
    project.run().did("m:full");
}

#[test]
fn a_safe_rebuild_is_published_and_a_revert_brings_the_old_table_back() {
    let project = with_source(WITH_STATE, "1,2027-01-01,a\n2,2027-01-02,b\n");
    project.run();
    project.edit("models/log.yaml", "SELECT * FROM source", "SELECT id, upper(v) AS v FROM source");
    project.run().did("log:full");
    project.write("source.csv", "id,day,v\n3,2027-01-03,c\n");
    project.run();
    project.write("models/log.yaml", WITH_STATE);
    project.run().did("log:incremental");
    assert_eq!(project.rows("SELECT v FROM log"), "a b c");
}

#[test]
fn losing_most_rows_or_failing_a_test_holds_a_rebuild_without_looping() {
    let rows = "1,2027-01-01,a\n2,2027-01-02,b\n3,2027-01-03,c\n";
    let model = format!("{WITH_STATE}tests: [{{name: named, assert: v IS NOT NULL}}]");
    for (edit, cause) in [
        ("SELECT * FROM (FROM source LIMIT 1)", "over half its rows"),
        ("SELECT id, day, NULL AS v FROM source", "its test `named` fails"),
    ] {
        let project = with_source(&model, rows);
        project.run();
        project.edit("models/log.yaml", "SELECT * FROM source", edit);
        project.report("run", 1).did("log:held").says("log", cause);
        assert_eq!(project.report("run", 1).says("log", cause).node("log")["is_standing"], true);
        assert_eq!(project.rows("SELECT v FROM log"), "a b c");
    }
}

#[test]
fn a_model_that_reads_from_outside_is_held_before_anything_is_paid() {
    for edit in [
        ("FROM 'a.csv'", "SELECT n + 1 AS n FROM 'a.csv'"),
        ("incremental: true", "materialize: true"),
        ("incremental: true", ""),
    ] {
        let project = Project::new(&[("models/log.yaml", "incremental: true\nsql: FROM 'a.csv'"), ("a.csv", "n\n1\n")]);
        project.run();
        project.edit("models/log.yaml", edit.0, edit.1);
        project.report("run", 1).did("log:held");
        project.report("refresh --model log --full-refresh", 0).did("log:full");
        project.cli("restore log").exits(0);
        assert_eq!(project.rows("FROM log"), "1");
    }
}

#[test]
fn change_mode_is_honoured() {
    let project = with_source(&format!("{WITH_STATE}change_mode: patch"), "1,2027-01-01,a\n");
    project.table("careful", "-- @change_mode: manual\nSELECT 1 AS n");
    project.run();
    project.edit("models/log.yaml", "SELECT *", "SELECT *, 'new' AS tag");
    project.edit("models/careful.sql", "1", "2");
    project.write("source.csv", "id,day,v\n1,2027-01-01,a\n2,2027-01-02,b\n");
    project.report("run", 1).did("careful:held log:incremental source:full");
    assert_eq!(project.rows("SELECT v, tag FROM log"), "a,NULL b,new");
    project.report("refresh --model careful", 0).did("careful:full");
}

#[test]
fn upstream_logic_is_a_change_only_in_the_columns_that_are_read() {
    let project =
        with_source(&WITH_STATE.replace("SELECT * FROM source", "SELECT id, v FROM source"), "1,2027-01-01,a\n");
    project.run();
    project.edit("models/source.sql", "FROM read_csv", "SELECT id, day + 1 AS day, v FROM read_csv");
    project.run().did("source:full");
    project.edit("models/source.sql", "day + 1", "day + 2");
    project.edit("source.csv", "a\n", "a\n2,2027-01-02,b\n");
    project.run().did("log:incremental source:full");
    project.edit("models/source.sql", ", v FROM", ", upper(v) AS v FROM");
    project.run().did("log:full source:full").says("log", "the logic of source changed");
    assert_eq!(project.rows("SELECT v FROM log"), "A B");
}

#[test]
fn a_failed_partition_leaves_the_old_table_and_the_rebuild_resumes() {
    let project = csv_model("incremental: true");
    ["1", "two", "3"]
        .iter()
        .enumerate()
        .for_each(|(index, n)| project.write(&format!("data/{index}.csv"), format!("n\n{n}\n")));
    project.edit("models/m.yaml", "SELECT *", "SELECT n::VARCHAR AS n");
    project.edit("models/m.yaml", "}}')", "}}', all_varchar = true)");
    project.run();
    project.edit("models/m.yaml", "n::VARCHAR", "n::INT * 10");
    project.report("run", 1).did("m:failed").says("m", "partition data/1.csv");
    assert_eq!(project.rows("SELECT n FROM m"), "1 3 two");
    project.write("data/1.csv", "n\n2\n");
    assert_eq!(project.run().did("m:full").node("m")["partitions"]["loaded"], 1);
    assert_eq!(project.rows("SELECT n FROM m"), "10 20 30");
}

#[test]
fn hooks_of_a_rebuild_act_on_the_new_table() {
    let hooks = "incremental: true\npost_exec: |\n  UPDATE m SET n = -m.n WHERE n > 0;\n  CREATE INDEX IF NOT EXISTS by_n ON m (n)";
    let project = csv_model(hooks);
    (1..=2).for_each(|n| project.write(&format!("data/{n}.csv"), format!("n\n{n}\n")));
    project.run();
    project.edit("models/m.yaml", "SELECT *", "SELECT n * 10 AS n");
    project.run().did("m:full");
    assert_eq!(project.rows("SELECT n FROM m"), "-10 -20");
    assert_eq!(project.rows("SELECT table_name FROM duckdb_indexes()"), "m");
}

#[test]
fn a_full_refresh_that_cannot_be_done_is_refused_aloud() {
    let project = csv_model("incremental: true");
    project.write("data/1.csv", "n\n1\n");
    project.run();
    project.remove("data/1.csv");
    project.report("refresh --model m --full-refresh", 1).did("m:failed").says("m", "no file matches");
    project.cli("refresh --model m --full-refresh --partition x").exits(2);
    assert_eq!(project.rows("SELECT n FROM m"), "1");
}

#[test]
fn rows_that_a_rolling_source_has_dropped_are_not_lost_to_edits() {
    for (key, [first, second, third]) in
        [("date", ["2024-01-01", "2024-01-02", "2024-01-03"]), ("number", ["1", "2", "3"])]
    {
        let model = "incremental: true\nsql: SELECT k, v * 1 AS v FROM e {{ if incremental }} WHERE k > (SELECT max(k) FROM i) {{ end }}";
        let project =
            Project::new(&[("models/i.yaml", model), ("data/e.csv", &format!("k,v\n{first},1\n{second},2\n"))]);
        project.table("e", "FROM 'data/e.csv'");
        project.run();
        project.write("data/e.csv", format!("k,v\n{second},2\n{third},3\n"));
        for (old, new) in [("* 1", "* 2"), ("* 2", "* 3")] {
            project.edit("models/i.yaml", old, new);
            project.report("run", 1);
        }
        project.edit("models/i.yaml", "* 3", "* 1");
        project.run();
        assert_eq!(project.rows("SELECT v FROM i"), "1 2 3", "{key}");
    }
}

const MERGED: &str = "incremental: true\noutput: {unique_key: id}\nsql: SELECT id, v FROM source";

fn purged_after_loading(model: &str) -> Project {
    let project = Project::new(&[("models/m.yaml", model), ("source.csv", "id,v\n1,a\n2,b\n3,c\n4,d\n5,e\n")]);
    project.table("source", "FROM 'source.csv'");
    project.run();
    project.edit("source.csv", "1,a\n", "");
    project.edit("source.csv", "5,e\n", "5,e\n6,f\n");
    project.run();
    project
}

#[test]
fn a_rebuild_that_would_drop_purged_rows_is_held_and_the_plan_says_so() {
    let watermark = "{{ if incremental }} WHERE id > (SELECT max(id) FROM m) {{ end }}";
    let appended = format!("incremental: true\nsql: SELECT id, v FROM source {watermark}");
    let with_hook = format!("pre_exec: SET VARIABLE unused = 1\n{appended}");
    for model in [MERGED, &appended, &with_hook] {
        let project = purged_after_loading(model);
        project.edit("models/m.yaml", "id, v FROM", "id, v, upper(v) AS shout FROM");
        project.cli("plan --fail-on hold").exits(1);
        project.report("run", 1).did("m:held").says("m", "1 row that its earlier SQL can no longer produce");
        assert_eq!(project.rows("SELECT id FROM m"), "1 2 3 4 5 6", "{model}");
    }
}

#[test]
fn an_edit_upstream_does_not_hide_purged_rows() {
    let model = "incremental: true\nsql: SELECT id, v FROM source {{ if incremental }} WHERE id > (SELECT max(id) FROM m) {{ end }}";
    let project = purged_after_loading(model);
    project.table("source", "SELECT id, v FROM 'source.csv'");
    project.run().did("source:full");
    project.edit("models/source.sql", "id, v", "id, upper(v) AS v");
    project.report("run", 1).did("m:held source:full");
    assert_eq!(project.rows("SELECT min(id) FROM m"), "1");
}

#[test]
fn rows_that_the_edit_itself_leaves_out_or_brings_back_hold_nothing() {
    let project = Project::new(&[("models/m.yaml", MERGED), ("source.csv", "id,v\n1,a\n2,b\n3,c\n")]);
    project.table("source", "FROM 'source.csv'");
    project.run();
    project.edit("models/m.yaml", "FROM source", "FROM source WHERE id > 1");
    project.cli("plan --fail-on hold").exits(0);
    project.run().did("m:full");

    let project = purged_after_loading(MERGED);
    project.edit("models/m.yaml", "FROM source", "FROM source UNION ALL SELECT 1, 'a'");
    project.run().did("m:full");
}

#[test]
fn a_renamed_model_keeps_its_table() {
    let project = purged_after_loading(&format!(
        "{MERGED} {{{{ if incremental }}}} WHERE id > (SELECT max(id) FROM m) {{{{ end }}}}"
    ));
    project.table("total", "SELECT count(*) FROM m");
    project.run();
    let mut name = "m";
    for new_name in ["ledger", "Ledger"] {
        let model = project
            .read(&format!("models/{name}.yaml"))
            .replace(&format!("FROM {name})"), &format!("FROM {new_name})"));
        project.remove(&format!("models/{name}.yaml"));
        project.write(&format!("models/{new_name}.yaml"), model);
        project.table("total", "SELECT count(*) FROM ledger");
        project.cli("plan --fail-on incremental-rebuild").exits(0);
        let report = project.run().says(new_name, &format!("it was {name}"));
        assert_eq!(report.node(new_name)["outcome"], "unchanged");
        assert_eq!(project.rows("FROM total"), "6");
        name = new_name;
    }
    project.edit("source.csv", "6,f\n", "7,g\n");
    project.run().did("Ledger:incremental source:full total:full");
    project.cli("prune").says("nothing to prune");
    assert_eq!(
        project.rows("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'"),
        "Ledger source total"
    );
}

#[test]
fn a_model_that_is_renamed_and_gains_a_column_is_held_with_its_rows() {
    let project = edited_after_a_file_expired();
    project.write("models/renamed.yaml", project.read("models/m.yaml").replace("n * 10 AS n", "*, n * 10 AS tens"));
    project.remove("models/m.yaml");
    project.table("total", "SELECT sum(n) FROM renamed");
    project.report("run", 1).says("renamed", "would lose 1 partition");
    assert_eq!(project.rows("FROM total"), "6");
}

#[test]
fn a_new_model_that_only_looks_like_a_removed_one_gets_none_of_its_rows() {
    let project = purged_after_loading(&format!("{MERGED} WHERE id <> 2"));
    project.remove("models/m.yaml");
    project.write("models/other.yaml", format!("{MERGED} WHERE id = 2"));
    project.run().did("other:full").says("other", "the orphan m keeps its own rows");
    assert_eq!(project.rows("SELECT id FROM other"), "2");
}

#[test]
fn readers_and_indexes_follow_a_renamed_model() {
    let project = Project::new(&[(".env", "team=marketing\n"), ("data/a.csv", "id\n1\n")]);
    let write = |raw: &str, log: &str| {
        let query = "SELECT id, 'marketing' AS team FROM '{{ .partition.uri }}'";
        let index = format!("post_exec: CREATE INDEX IF NOT EXISTS by_id ON {raw} (id)");
        project.write(
            &format!("models/{raw}.yaml"),
            format!("incremental: true\npartitions: {{glob: data/*.csv}}\nsql: {query}\n{index}"),
        );
        let watermark = format!("{{{{ if incremental }}}} WHERE id > (SELECT max(id) FROM {log}) {{{{ end }}}}");
        project.write(
            &format!("models/{log}.yaml"),
            format!("incremental: true\nsql: SELECT {raw}.id FROM {raw} {watermark}"),
        );
    };
    write("raw", "log");
    project.run();
    project.write("data/a.csv", "id\n2\n");
    project.run();
    for (gone, raw, log) in [(&["raw", "log"][..], "shop_raw", "shop_log"), (&["shop_raw"], "source", "shop_log")] {
        gone.iter().for_each(|name| project.remove(&format!("models/{name}.yaml")));
        write(raw, log);
        project.run();
        assert_eq!(project.rows("FROM shop_log"), "1 2");
        assert_eq!(project.rows("SELECT table_name FROM duckdb_indexes()"), raw);
    }
}

#[test]
fn purged_rows_are_told_from_those_that_an_edit_upstream_leaves_out() {
    let model = "incremental: true\nsql: SELECT id FROM source {{ if incremental }} WHERE id > (SELECT max(id) FROM m) {{ end }}";
    let loaded = || {
        let project = Project::new(&[("models/m.yaml", model), ("a.csv", "id\n1\n2\n3\n4\n")]);
        project.table("raw", "FROM 'a.csv'");
        project.view("source", "FROM raw");
        project.run();
        project
    };
    let project = loaded();
    project.table("raw", "FROM 'a.csv' WHERE id <> 2");
    project.run().did("m:full raw:full");

    // A new row comes as one is purged, so that counting them shows nothing.
    for (name, query) in [("raw", "FROM 'a.csv' WHERE id > 0"), ("renamed", "FROM 'a.csv'")] {
        let project = loaded();
        project.write("a.csv", "id\n2\n3\n4\n5\n");
        project.remove("models/raw.sql");
        project.table(name, query);
        project.view("source", &format!("FROM {name}"));
        project.report("run", 1).says("m", "1 row that its earlier SQL can no longer produce");
        assert_eq!(project.rows("FROM m"), "1 2 3 4 5");
    }
}

#[test]
fn a_model_over_other_files_is_no_rename_and_the_orphan_needs_force() {
    let project = csv_model("incremental: true");
    project.write("data/1.csv", "n\n1\n");
    project.write("other/1.csv", "n\n2\n");
    project.run();
    project.write("models/other.yaml", project.read("models/m.yaml").replace("data/", "other/"));
    project.remove("models/m.yaml");
    project.run().did("other:full");
    project.cli("prune").says("left the orphan m: its 1 row may be the only copy");
    assert_eq!(project.rows("SELECT m.n, other.n FROM m, other"), "1,2");
    project.cli("prune --force").says("dropped the orphan m");
}

#[test]
fn an_export_is_no_change_of_logic_and_runs_at_once() {
    let project = purged_after_loading(MERGED);
    project.write(
        "models/m.yaml",
        format!("{MERGED}\npost_exec: COPY (FROM m ORDER BY id) TO 'out.csv'; COMMENT ON TABLE m IS 'all'"),
    );
    project.run().did("m:incremental");
    assert_eq!(project.read("out.csv").lines().count(), 7);
    project.run().did("");
    project.write("models/m.yaml", MERGED);
    project.run().did("");
}

#[test]
fn keeping_history_gives_new_rows_a_new_column() {
    let project =
        Project::of_actions(&[("log", "config { type: 'incremental', uniqueKey: ['id'] }\nSELECT id FROM 'a.csv'")]);
    project.write("a.csv", "id\n1\n");
    project.run();
    project.edit("definitions/log.sqlx", "SELECT id", "SELECT id, id * 2 AS twice");
    project.report("refresh --actions log --keep-history", 0);
    project.write("a.csv", "id\n2\n");
    project.run();
    assert_eq!(project.rows("FROM log WHERE id = 2"), "2,4");
}

#[test]
fn what_statements_overwrite_is_kept_once_if_downriver_did_not_make_it() {
    let steps = "type: operations\nsteps:\n  - {kind: overwrite, table: stage, sql: SELECT 1 AS x}\n  - {kind: overwrite, sql: FROM stage}";
    let hook = "materialize: true\nsql: SELECT 1 AS x\npost_exec: CREATE OR REPLACE VIEW seen AS FROM hooked";
    let project = Project::of_actions(&[(
        "make",
        "config { type: 'operations' }\nCREATE OR REPLACE TABLE made AS SELECT 1 AS x",
    )]);
    project.write("models/totals.yaml", steps);
    project.write("models/hooked.yaml", format!("type: model\n{hook}"));
    project.sql(
        "CREATE TABLE stage AS SELECT 10 AS x; CREATE TABLE totals AS SELECT 20 AS x; CREATE TABLE made AS SELECT 30 AS x;
         CREATE VIEW seen AS SELECT 40 AS x",
    );
    let kept = || {
        let names = project.rows("SELECT table_name FROM information_schema.tables WHERE table_name LIKE '%kept%'");
        project.rows(&Vec::from_iter(names.split(' ').map(|name| format!("FROM {name}"))).join(" UNION ALL "))
    };
    project.run().says("make", "is kept as");
    assert_eq!(kept(), "10 20 30 40");
    project.report("refresh --all", 0);
    assert_eq!(kept(), "10 20 30 40");
}
