//! Many partitions, which are read in one scan where that gives the same rows.

use crate::support::{Project, content_of, open};

const FILE: &str = "read_parquet('{{ .partition.uri }}')";

fn project(sql: &str) -> Project {
    let model = format!("partitions: {{glob: 'data/*.parquet'}}\nsql: |\n  {}", sql.replace("FILE", FILE));
    let macros = "type: connector\ndriver: duckdb\ninit_sql: CREATE MACRO place() AS row_number() OVER ()";
    let project = Project::new(&[("models/m.yaml", &model), ("connectors/duckdb.yaml", macros)]);
    project.table("names", "SELECT range AS n, 'name ' || range AS name FROM range(0, 9, 2)");
    for file in 1..=4 {
        project.parquet(
            &format!("data/{file}.parquet"),
            &format!("SELECT range + {file} AS n, [n, 7] AS l FROM range(3)"),
        );
    }
    project
}

/// Runs, and says whether one statement read several files.
fn runs_one_scan(project: &Project, status: i32) -> bool {
    let output = project.command(&["run"]).env("DOWNRIVER_LOG", "downriver=trace").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{log}");
    log.lines().any(|line| line.contains("_downriver_file") && !line.contains("DESCRIBE"))
}

/// A model with a hook is not loaded in batches.
#[track_caller]
fn assert_same_as_one_by_one(project: &Project) {
    project.write("models/single.yaml", format!("pre_exec: SELECT 1\n{}", project.read("models/m.yaml")));
    assert!(!runs_one_scan(project, 0));
    let warehouse = open(&project.database(), duckdb::AccessMode::ReadOnly);
    assert_eq!(content_of(&warehouse, "m"), content_of(&warehouse, "single"), "{}", project.read("models/m.yaml"));
}

#[test]
fn a_batch_gives_the_rows_of_its_partitions_one_by_one() {
    let cases = [
        ("SELECT * FROM FILE", true),
        ("FROM '{{ .partition.uri }}' WHERE n > 2", true),
        ("FROM FILE AS f SELECT f.* EXCLUDE (l), unnest(l) AS item, upper('{{ .partition.uri }}') AS source", true),
        ("WITH raw AS (FROM FILE) SELECT x.n + 1 AS n, name FROM (FROM raw) AS x LEFT JOIN names USING (n)", true),
        ("SELECT n, (SELECT max(item) FROM unnest(l) AS items(item)) AS most FROM FILE", true),
        ("SELECT n, '{{ .partition.uri }}' AS source FROM FILE WHERE filename NOT LIKE '%1.parquet'", true),
        ("SELECT count(*) AS n FROM FILE", false),
        ("SELECT DISTINCT l[2] AS n FROM FILE", false),
        ("SELECT n FROM FILE ORDER BY n LIMIT 1", false),
        ("SELECT n, sum(n) OVER () AS total FROM FILE", false),
        ("SELECT n, place() AS place FROM FILE", false),
        ("SELECT name FROM FILE RIGHT JOIN names USING (n)", false),
        ("WITH raw AS (FROM FILE) SELECT n FROM raw WHERE n = (SELECT max(n) FROM raw)", false),
        ("SELECT to_json(raw) AS row FROM (FROM FILE) AS raw", false),
        ("SELECT to_json(struct_pack(*COLUMNS(*))) AS row FROM (FROM FILE)", false),
        ("SELECT strftime(DATE '2027-01-01', '%Y {{ .partition.uri }}') AS text FROM FILE", false),
    ];
    for (sql, is_row_wise) in cases {
        let project = project(sql);
        assert_eq!(runs_one_scan(&project, 0), is_row_wise, "{sql}");
        assert_same_as_one_by_one(&project);
    }
}

#[test]
fn a_batch_is_split_at_a_corrupt_file_and_takes_files_with_other_columns() {
    let project = project("FROM FILE");
    for file in 10..40 {
        let columns = match file {
            15 => "[1::BIGINT] AS L, 15::BIGINT AS N",
            20 => "20.5::DOUBLE AS n, [1::BIGINT] AS l",
            25 => "25::BIGINT AS n, [1::BIGINT] AS l, 'x' AS extra",
            _ => &format!("{file}::BIGINT AS n, [1::BIGINT] AS l"),
        };
        project.parquet(&format!("data/{file}.parquet"), &format!("SELECT {columns}"));
    }
    project.write("data/35.parquet", "not parquet");
    project.cli("run").exits(1);
    project.cli("partitions m --errored").says("KEY (1)").says("data/35.parquet");
    assert_eq!(project.rows("SELECT count(*), sum(n), count(extra) FROM m WHERE n >= 10"), "29,700.5,1");
}

#[test]
fn folders_of_files_are_read_in_one_scan() {
    let model = "partitions: {glob: {path: 'data/*/*.parquet', partition: hive}}\nsql: FROM '{{ .partition.uri }}/*.parquet' WHERE shop > 0";
    let project = Project::new(&[("models/m.yaml", model)]);
    for (shop, file) in [(0, "a"), (1, "a"), (1, "b[1]"), (2, "a"), (30, "a"), (30, "b")] {
        project.parquet(&format!("data/shop={shop}/{file}.parquet"), &format!("SELECT '{file}' AS name"));
    }
    assert!(runs_one_scan(&project, 0));
    assert_eq!(project.rows("SELECT shop, count(*) FROM m GROUP BY shop, __rill_partition"), "1,2 2,1 30,2");
    assert_same_as_one_by_one(&project);
}

#[test]
fn text_files_are_read_in_one_scan() {
    for (format, text) in [("csv", "n;day\n1,5;13.01.2027\n;\n"), ("json", "{\"n\": 1.5, \"day\": \"2027-01-13\"}")] {
        let model = "partitions: {glob: 'data/*'}\nsql: SELECT n, day FROM '{{ .partition.uri }}'";
        let project = Project::new(&[("models/m.yaml", model)]);
        (1..=3).for_each(|file| project.write(&format!("data/{file}.{format}"), text));
        assert!(runs_one_scan(&project, 0), "{format}");
        assert_eq!(
            project.rows("SELECT n, day, count(DISTINCT __rill_partition) FROM m GROUP BY ALL"),
            "1.5,2027-01-13,3"
        );
    }
}

#[test]
fn a_glob_has_the_columns_of_all_its_files_and_rounds_no_value() {
    let project = Project::of_tables(&[("every", "FROM 'data/*.parquet'")]);
    project.parquet("data/1.parquet", "SELECT 1::BIGINT AS n");
    project.parquet("data/2.parquet", "SELECT 'x' AS extra, 2::INT AS N");
    project.parquet("data/3.parquet", "SELECT 2.5::DOUBLE AS n");
    project.run();
    assert_eq!(project.rows("FROM every"), "1.0,NULL 2.0,x 2.5,NULL");
    project.parquet("data/4.parquet", "SELECT 9007199254740993 AS n");
    project.report("run", 1).says("every", "would round 9007199254740993");
}
