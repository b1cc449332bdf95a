//! Models with a partition list.

use crate::support::Project;

const COMMITS: &str = r#"
type: model
incremental: true
refresh: {cron: "0 8 * * *"}
partitions:
  glob: data/*/*/commits_*.parquet
sql: SELECT * FROM read_parquet('{{ .partition.uri }}')
"#;

fn commits() -> Project {
    let project = Project::new(&[("models/commits.yaml", COMMITS)]);
    project.table("total", "SELECT sum(n) FROM commits");
    (1..=3).for_each(|n| project.parquet(&format!("data/2027/0{n}/commits_{n}.parquet"), &format!("SELECT {n} AS n")));
    project
}

pub fn csv_model(extra: &str) -> Project {
    Project::new(&[(
        "models/m.yaml",
        &format!(
            "{extra}\npartitions: {{glob: 'data/*.csv'}}\nsql: SELECT * FROM read_csv('{{{{ .partition.uri }}}}')"
        ),
    )])
}

#[test]
fn only_new_and_changed_files_are_loaded() {
    let project = commits();
    project.cli("run").exits(0).says("partition loaded model=\"commits\" key=").says("commits_2.parquet\"} elapsed=");
    project.parquet("data/2027/02/commits_2.parquet", "SELECT 20 AS n UNION ALL SELECT 21");
    project.parquet("data/2027/04/commits_4.parquet", "SELECT 4 AS n");
    let report = project.run().did("commits:partitions total:full");
    assert_eq!(
        (&report.node("commits")["rows_written"], &report.node("commits")["partitions"]["loaded"]),
        (&3.into(), &2.into())
    );
    assert_eq!(project.rows("SELECT n FROM commits"), "1 20 21 3 4");
    project.run().did("");
    project.cli("partitions commits").says("KEY (4)").says("EXECUTED ON");
}

#[test]
fn a_corrupt_file_fails_alone_and_can_be_retried() {
    let project = commits();
    project.write("data/2027/01/commits_1.parquet", "not parquet");
    project.report("run", 1).did("commits:full total:full").says("commits", "1 partition errored");
    assert_eq!(project.rows("FROM total"), "5");
    let errored = project.json("partitions commits --errored");
    assert_eq!(
        (errored.as_array().unwrap().len(), &errored[0]["data"]["uri"]),
        (1, &"data/2027/01/commits_1.parquet".into())
    );
    project.report("refresh --model commits --errored-partitions", 1).did("commits:failed");
    project.parquet("data/2027/01/commits_1.parquet", "SELECT 1 AS n");
    project.report("refresh --model commits --errored-partitions", 0).did("commits:partitions total:full");
    assert_eq!(project.rows("FROM total"), "6");
    project.run().did("");
    project.cli("refresh --model total --errored-partitions").exits(2).says("needs an incremental model");
}

#[test]
fn a_file_that_turns_corrupt_keeps_its_rows() {
    let project = commits();
    project.run();
    project.write("data/2027/02/commits_2.parquet", "half");
    project.report("run", 1).did("commits:failed");
    assert_eq!(project.rows("SELECT n FROM commits"), "1 2 3");
}

#[test]
fn a_partition_that_comes_back_empty_loses_its_rows() {
    for output in [
        "",
        "output: {incremental_strategy: partition_overwrite, partition_by: n}",
        "output: {incremental_strategy: append}",
    ] {
        let project = commits();
        project.write("models/commits.yaml", format!("{COMMITS}{output}"));
        project.run();
        project.parquet("data/2027/02/commits_2.parquet", "SELECT 2 AS n WHERE false");
        project.run();
        assert_eq!(project.rows("SELECT n FROM commits"), "1 3", "{output}");
    }
}

#[test]
fn a_vanished_file_keeps_its_rows_only_in_an_incremental_model() {
    let project = commits();
    project.write("models/derived.yaml", COMMITS.replace("incremental: true", ""));
    project.run();
    project.remove("data/2027/01/commits_1.parquet");
    project.run().did("derived:partitions").says("commits", "no longer listed");
    assert_eq!((project.rows("FROM total"), project.rows("SELECT n FROM derived")), ("6".into(), "2 3".into()));
    assert_eq!(project.json("partitions commits --missing").as_array().unwrap().len(), 1);
    project.cli("prune --missing").exits(0).says("deleted 1 missing partition");
    assert_eq!(project.rows("FROM total"), "5");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_file_name_is_only_a_name() {
    let project = csv_model("incremental: true");
    project.edit("models/m.yaml", "SELECT *", "SELECT n, '{{ .partition.path }}' AS file");
    project.table("direct", "FROM read_csv('data/a[1].csv')");
    for (n, name) in ["a[1]", "a1", "it's; --", "two words", "wh?t", "what", "é{x}"].iter().enumerate() {
        project.write(&format!("data/{name}.csv"), format!("n\n{n}\n"));
    }
    project.run();
    assert_eq!(project.rows("SELECT n FROM m"), "0 1 2 3 4 5 6");
    assert_eq!(project.rows("SELECT file FROM m WHERE n IN (0, 2)"), "data/a[1].csv data/it's; --.csv");
    assert_eq!(project.rows("FROM direct"), "0");
}

#[test]
fn a_directory_partition_changes_when_one_of_its_files_goes() {
    let model = "incremental: true\npartitions:\n  glob: {path: 'data/**/*.csv', partition: hive}\n\
        sql: SELECT n, {{ .partition.day }} AS day FROM read_csv('{{ .partition.uri }}/*.csv', hive_partitioning = false)";
    let project = Project::new(&[
        ("models/m.yaml", model),
        ("data/day=1/a.csv", "n\n1"),
        ("data/day=1/b.csv", "n\n2"),
        ("data/day=2/a.csv", "n\n3"),
    ]);
    project.run();
    project.remove("data/day=1/a.csv");
    assert_eq!(project.run().node("m")["rows_written"], 1);
    assert_eq!(project.rows("SELECT n, day FROM m"), "2,1 3,2");
    project.write("data/day=3 OR true/a.csv", "n\n4");
    project.cli("run").exits(1).says("would be read as SQL");
}

#[test]
fn a_glob_can_be_transformed() {
    let project = csv_model("");
    project.edit(
        "models/m.yaml",
        "'data/*.csv'",
        "{path: 'data/*.csv', transform_sql: \"FROM {{ .table }} WHERE uri > 'data/a.csv'\"}",
    );
    ["a", "b"].iter().for_each(|name| project.write(&format!("data/{name}.csv"), format!("x\n{name}\n")));
    project.run();
    project.write("data/b.csv", "x\nnew\n");
    project.run().did("m:partitions");
    assert_eq!(project.rows("SELECT x FROM m"), "new");
}

#[test]
fn sql_partitions_have_rills_keys_and_follow_their_watermark() {
    let model = "incremental: true\npartitions: {sql: FROM 'list.csv'}\npartitions_watermark: changed\nsql: SELECT {{ .partition.num }} AS num, random() AS r";
    let project = Project::new(&[
        ("models/m.yaml", model),
        ("list.csv", "num,changed\n0,2027-01-01 00:00:00\n,2027-01-01 00:00:00\n"),
    ]);
    project.run();
    project.cli("partitions m").says("ff7416f774dfb086006d0b4696c214e1  {\"num\":0}");
    project.run().did("");
    project.edit("list.csv", "\n,2027-01-01", "\n,2026-01-01");
    assert_eq!(project.run().did("m:partitions").node("m")["rows_written"], 1);
    assert_eq!(project.rows("SELECT num FROM m"), "0 NULL");
}

#[test]
fn a_change_to_another_input_makes_every_partition_stale() {
    for kind in ["incremental: true", ""] {
        let project = csv_model(kind);
        project.edit("models/m.yaml", "SELECT * FROM", "SELECT n * rate AS n FROM rates,");
        project.table("rates", "FROM 'rates.csv'");
        [("rates.csv", "rate\n10"), ("data/a.csv", "n\n1"), ("data/b.csv", "n\n2")]
            .iter()
            .for_each(|(path, text)| project.write(path, text));
        project.run();
        project.write("rates.csv", "rate\n100");
        project.run();
        assert_eq!(project.rows("SELECT n FROM m"), "100 200");
        project.run().did("");
    }
}

#[test]
fn unlike_columns_of_a_read_that_is_left_to_the_engine_are_fitted_without_loss_or_named() {
    let project = csv_model("incremental: true\noutput: {on_schema_change: fail}");
    project.edit("models/m.yaml", "}}')", "}}', strict_mode = true)");
    project.write("data/1.csv", "id,amount\n1,10\n");
    project.write("data/2.csv", "AMOUNT,id\n1.5,2\n");
    project.write("data/3.csv", "id,amount\n3,lots\n");
    project.write("data/4.csv", "id,amount,extra\n4,1,x\n");
    project.cli("run").exits(1).says("`lots` does not fit").says("they add extra");
    assert_eq!(project.rows("SELECT id, amount FROM m"), "1,10.0 2,1.5");
    project.edit("models/m.yaml", "fail", "append_new_columns");
    project.remove("data/3.csv");
    project.run();
    assert_eq!(project.rows("SELECT id, extra FROM m"), "1,NULL 2,NULL 4,x");
}

#[test]
fn the_ledger_does_not_grow_when_a_partition_is_restated() {
    let project = commits();
    project.write("downriver.yaml", "history: 4");
    project.run();
    let daemon = project.daemon("watch");
    daemon.next();
    let size = || {
        project
            .rows("SELECT sum(length(entries)) + (SELECT sum(length(report)) FROM _downriver.runs) FROM _downriver.log")
            .parse::<u64>()
            .unwrap()
    };
    let largest_in = |rounds: usize| {
        (0..rounds)
            .map(|_| project.report("refresh --model commits --partition data/2027/01/commits_1.parquet", 0))
            .map(|_| size())
            .max()
            .unwrap()
    };
    let (early, late) = (largest_in(25), largest_in(50));
    assert!(late < early * 5 / 4, "{early} bytes grew to {late}");
}

const CSV_FILES: &str = "partitions: {glob: data/*.csv}\nsql: FROM read_csv('{{ .partition.uri }}')\n";

#[test]
fn a_partition_stays_until_what_came_in_its_place_has_loaded() {
    let project =
        Project::new(&[("models/e.yaml", "partitions: {glob: data/*.parquet}\nsql: FROM '{{ .partition.uri }}'")]);
    project.parquet("data/1.parquet", "SELECT 1 AS v");
    project.parquet("data/2_early.parquet", "SELECT 2 AS v");
    project.run();
    project.remove("data/2_early.parquet");
    project.write("data/2_final.parquet", "PAR1 and no more yet");
    for other in ["data/1.parquet", "data/3.parquet"] {
        project.parquet(other, "SELECT 1 AS v");
        project.report("run", 1).did("e:failed").says("e", "2_final");
        assert_eq!(project.rows("SELECT v FROM e"), "1 2");
    }
    project.parquet("data/2_final.parquet", "SELECT 20 AS v");
    project.run();
    assert_eq!(project.rows("SELECT v FROM e"), "1 1 20");
}

#[test]
fn a_file_with_no_values_does_not_set_the_types() {
    let project = Project::new(&[("models/e.yaml", CSV_FILES), ("data/1.csv", "v\n"), ("data/2.csv", "v\n9\n10\n")]);
    project.run();
    assert_eq!(project.rows("SELECT max(v) FROM e"), "10");
}

#[test]
fn restating_a_merged_partition_leaves_later_values_standing() {
    let model = format!("{CSV_FILES}incremental: true\noutput: {{incremental_strategy: merge, unique_key: [id]}}");
    let project = Project::new(&[
        ("models/e.yaml", &model),
        ("data/1.csv", "id,v\n1,old\n2,a\n"),
        ("data/2.csv", "id,v\n1,new\n"),
    ]);
    project.run();
    project.edit("data/1.csv", "2,a", "2,b");
    project.run();
    assert_eq!(project.rows("SELECT id, v FROM e"), "1,new 2,b");
}
