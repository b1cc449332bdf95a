//! Types follow from all rows of all files, and a table's schema is the union of its files'.

use crate::partitions::csv_model;
use crate::support::Project;

fn types(project: &Project, model: &str) -> String {
    let columns = format!("FROM (DESCRIBE {model}) WHERE column_name <> '__rill_partition'");
    project.rows(&format!("SELECT string_agg(column_name || ' ' || column_type, ', ') {columns}"))
}

fn partitioned(options: &str, format: &str) -> Project {
    let model =
        format!("{options}\npartitions: {{glob: 'data/**'}}\nsql: FROM read_{format}('{{{{ .partition.uri }}}}')");
    Project::new(&[("models/m.yaml", &model)])
}

fn loaded(project: &Project) -> u64 {
    project.run().node("m")["partitions"]["loaded"].as_u64().unwrap()
}

#[test]
fn a_column_has_a_type_that_keeps_its_last_value_too() {
    let cases = [
        ("1", "10.75", "DOUBLE", "10.75"),
        ("1", "007", "VARCHAR", "007"),
        ("1", "0x1F", "VARCHAR", "0x1F"),
        ("1", "123456789012345678901", "HUGEINT", "123456789012345678901"),
        ("1.5", "9007199254740993", "DECIMAL(38,18)", "9007199254740993.000000000000000000"),
        ("2027-01-02", "2027-01-02 10:30:00", "TIMESTAMP", "2027-01-02 10:30:00"),
        ("2027-01-02 10:30:00", "2027-01-02 10:30:00.123456789", "TIMESTAMP_NS", "2027-01-02 10:30:00.123456789"),
        ("01/02/2027", "01/13/2027", "DATE", "2027-01-13"),
        ("1/2/2027 9:05 AM", "13/2/2027 1:05 PM", "TIMESTAMP", "2027-02-13 13:05:00"),
        ("F", "F", "VARCHAR", "F"),
        ("1.5", "99999999999999.999", "DECIMAL(38,18)", "99999999999999.999000000000000000"),
        ("'a'", "'b, c'", "VARCHAR", "b, c"),
        ("a", "\"b, \"\"c\"\"\"", "VARCHAR", "b, \"c\""),
        ("a", "\"say \\\"hi\\\"\"", "VARCHAR", "say \"hi\""),
        ("", "5", "BIGINT", "5"),
    ];
    let project = Project::new(&[]);
    for (index, (usual, last, ..)) in cases.iter().enumerate() {
        project.write(&format!("{index}.csv"), format!("id,x\n{}2,{last}\n", format!("1,{usual}\n").repeat(21_000)));
        project.table(&format!("m{index}"), &format!("SELECT x FROM '{index}.csv' WHERE id = 2"));
    }
    project.run();
    for (index, (.., data_type, value)) in cases.iter().enumerate() {
        assert_eq!(project.rows(&format!("SELECT typeof(x), x FROM m{index}")), format!("{data_type},{value}"));
    }
}

#[test]
fn json_keeps_late_keys_nested_fields_and_large_numbers() {
    let last = r#"{"id": 123456789012345678901, "o": {"a": 1.5, "b": [{"c": true}]}, "k": {"x": 1, "X": 2}}"#;
    let project = Project::new(&[("a.json", &format!("{}{last}", "{\"id\": 1, \"o\": {\"a\": 1}}\n".repeat(25_000)))]);
    project.table("m", "FROM 'a.json' WHERE id > 1");
    project.write("models/source.yaml", "type: model\nconnector: local_file\npath: a.json");
    project.write("nan.json", "{\"x\": NaN}\n{\"x\": 1.5,}");
    project.write("bare.json", "{}\n{\"x\": 6.02e23}");
    project.table("bare", "FROM 'bare.json'");
    project.table("lenient", "FROM 'nan.json'");
    project.run();
    assert_eq!(project.rows("FROM m"), "123456789012345678901,{'a': 1.5, 'b': [{'c': true}]},{x=1, X=2}");
    assert_eq!(types(&project, "source"), types(&project, "m"));
    assert_eq!(project.rows("FROM lenient"), "1.5 nan");
    assert_eq!(project.rows("FROM bare"), "6.02e+23 NULL");
    project.write("a.json", "{\"id\": 1}\n\n{\"id\": 2 \"o\": 3}\n");
    project.cli("run").exits(1).says("a.json:3: this is no valid JSON");
}

#[test]
fn dates_that_no_file_settles_are_refused_where_they_are_used() {
    let project = csv_model("incremental: true");
    project.table("unused", "SELECT n FROM 'data/*.csv'");
    project.table("given", "FROM read_csv('data/1.csv', dateformat = '%d/%m/%Y')");
    project.write("data/1.csv", "day,n\n01/12/2027,1\n");
    let report = project.report("run", 1);
    report.did("given:full m:failed unused:full").says("m", "column day").says("m", "dateformat");
    assert_eq!(project.rows("FROM given"), "2027-12-01,1");

    project.write("data/2.csv", "day,n\n01/13/2027,2\n");
    project.run();
    project.write("data/3.csv", "day,n\n02/03/2027,3\n");
    assert_eq!(loaded(&project), 1);
    project.write("data/4.csv", "day,n\n13/01/2027,4\n");
    project.report("run", 1).says("m", "data/4.csv: the dates of the column day have day and month in another order");
    assert_eq!(project.rows("SELECT day FROM m"), "2027-01-12 2027-01-13 2027-02-03");
}

#[test]
fn a_file_that_is_written_anew_each_day_is_read_as_before() {
    let project = Project::new(&[("models/m.yaml", "incremental: true\nsql: FROM 'today.csv'")]);
    for row in ["01/13/2027,007", "02/01/2027,1.50"] {
        project.write("today.csv", format!("day,code\n{row}\n"));
        project.run();
    }
    assert_eq!(project.rows("FROM m"), "2027-01-13,007 2027-02-01,1.50");
}

#[test]
fn history_is_widened_where_it_is_and_a_derived_table_is_built_again_once() {
    for (options, at_the_change) in [("incremental: true", 1), ("", 3)] {
        let project = partitioned(options, "parquet");
        project.parquet("data/1.parquet", "SELECT 1 AS n, NULL::VARCHAR AS day, [{sku: 'a'}] AS items");
        project.parquet("data/2.parquet", "SELECT 2 AS n, NULL::VARCHAR AS day, [{sku: 'b'}] AS items");
        project.run();
        project.parquet(
            "data/3.parquet",
            "SELECT 2.5::DOUBLE AS n, DATE '2027-01-01' AS day, [{sku: 'c', size: 4}] AS items, 1 AS more",
        );
        assert_eq!(loaded(&project), at_the_change);
        project.parquet("data/4.parquet", "SELECT 4 AS n, [{sku: 'd'}] AS items");
        let report = project.run();
        assert_eq!(report.says("m", "data/4.parquet lacks day, more").node("m")["partitions"]["loaded"], 1);
        assert_eq!(types(&project, "m"), "n DOUBLE, day DATE, items STRUCT(sku VARCHAR, size INTEGER)[], more INTEGER");
        project.assert_same_as_from_scratch();
    }
}

#[test]
fn history_that_was_computed_from_a_narrower_column_is_loaded_again() {
    let project = csv_model("incremental: true");
    project.edit("models/m.yaml", "SELECT *", "SELECT x // 2 AS half");
    for (name, value) in [("1", "1"), ("2", "1.5")] {
        project.write(&format!("data/{name}.csv"), format!("x\n{value}\n"));
        project.run();
    }
    project.assert_same_as_from_scratch();
}

#[test]
fn parquet_maps_and_columns_of_only_nulls_are_widened() {
    let project = partitioned("incremental: true", "parquet");
    project.parquet("data/1.parquet", "SELECT NULL::INT AS day, map {'a': 1} AS m");
    project.run();
    project.parquet("data/2.parquet", "SELECT DATE '2027-01-01' AS day, map {'b': 2::BIGINT} AS m");
    assert_eq!(loaded(&project), 1);
    assert_eq!(types(&project, "m"), "day DATE, m MAP(VARCHAR, BIGINT)");
}

#[test]
fn a_column_is_narrowed_again_when_the_file_that_widened_it_is_mended() {
    for options in ["incremental: true", ""] {
        let project = partitioned(options, "csv");
        project.write("data/1.csv", "id,x\n1,1.50\n");
        project.run();
        project.write("data/2.csv", "id,x\n2,n/a\n");
        project.run().says("m", "x is read as text, since data/2.csv has text");
        assert_eq!(project.rows("SELECT x FROM m"), "1.50 n/a");
        project.write("data/2.csv", "id,x\n2,2\n");
        project.run();
        assert_eq!(types(&project, "m"), "id BIGINT, x DOUBLE");
    }
}

#[test]
fn a_file_with_text_fails_alone_where_the_query_needs_numbers() {
    let project = csv_model("");
    project.edit("models/m.yaml", "SELECT *", "SELECT x + 1 AS x");
    for (name, value) in [("1", "1"), ("2", "n/a"), ("3", "3")] {
        project.write(&format!("data/{name}.csv"), format!("id,x\n1,{value}\n"));
    }
    project.report("run", 1).says("m", "data/2.csv");
    assert_eq!(project.rows("SELECT x FROM m"), "2 4");
}

#[test]
fn history_whose_files_are_gone_is_never_loaded_again() {
    let project = partitioned("incremental: true", "csv");
    project.write("data/month=11/a.csv", "id,x\n1,1\n");
    project.write("data/month=12/a.csv", "id,x\n2,2\n");
    project.run();
    project.remove("data/month=11/a.csv");
    project.write("data/month=01/a.csv", "id,x\n3,2.5\n");
    assert_eq!(loaded(&project), 1);
    project.write("data/month=02/a.csv", "id,x\n4,n/a\n");
    project.report("run", 1).says("m", "`n/a` does not fit");
    assert_eq!(project.rows("SELECT id, x, month FROM m"), "1,1.0,11 2,2.0,12 3,2.5,01");
}

#[test]
fn hive_values_are_decoded() {
    let model = "partitions: {glob: {path: 'data/*/*.csv', partition: hive}}\n\
        sql: SELECT n, city, {{ if .partition.city }}'{{ .partition.city }}'{{ else }}NULL::VARCHAR{{ end }} AS own \
        FROM '{{ .partition.uri }}/*.csv'";
    let project = Project::new(&[("models/m.yaml", model)]);
    project.table("all", "SELECT n, city FROM 'data/*/*.csv'");
    for (n, city) in ["New%20York", "__HIVE_DEFAULT_PARTITION__", "NULL"].iter().enumerate() {
        project.write(&format!("data/city={city}/a.csv"), format!("n\n{n}\n"));
    }
    project.run();
    assert_eq!(project.rows("SELECT n, city, own FROM m"), "0,New York,New York 1,NULL,NULL 2,NULL,NULL");
    assert_eq!(project.rows("FROM \"all\""), "0,New York 1,NULL 2,NULL");
}

#[test]
fn any_glob_passes_over_what_is_no_data() {
    let project = Project::of_tables(&[("rows", "FROM read_csv('data/**')"), ("names", "FROM glob('data/**')")]);
    project.view("shown", "FROM 'data/**/*.csv'");
    project.table("hidden", "FROM 'data/.old/*.csv'");
    project.write("data/a.csv", "n\n1\n");
    project.cli("run").exits(1);
    for junk in ["_temporary/0/b.csv", ".old/a.csv", "_SUCCESS", "a.csv.md5", "._a.csv", "x_$folder$"] {
        project.write(&format!("data/{junk}"), "n\n2\n");
    }
    project.run();
    assert_eq!(project.rows("FROM rows, names, shown, hidden"), "1,data/a.csv,1,2");
}

#[test]
fn copy_from_reads_as_carefully() {
    let copy = |file: &str| {
        format!(
            "materialize: true\npre_exec: CREATE TEMP TABLE t (day DATE, n DOUBLE, raw VARCHAR); COPY t FROM '{file}'\nsql: FROM t"
        )
    };
    let project = Project::new(&[
        ("titled.csv", "Sales;;\n\nday;n;raw\n01/02/2027;2,5;01/02/2027\n01/13/2027;3;01/14/2027\n"),
        ("blank.csv", "day;n;raw\n13.01.2027;2,5;1,50\n;;\n  \n"),
        ("models/titled.yaml", &copy("titled.csv")),
        ("models/blank.yaml", &copy("blank.csv")),
    ]);
    project.run();
    assert_eq!(project.rows("FROM titled"), "2027-01-02,2.5,01/02/2027 2027-01-13,3.0,01/14/2027");
    assert_eq!(project.rows("FROM blank"), "2027-01-13,2.5,1,50");
    project.write("titled.csv", "day,n,raw\n01/02/2027,1,x\n");
    project.cli("run").exits(1).says("dateformat");
}

#[test]
fn a_reads_own_options_hold() {
    let project = Project::new(&[
        ("a.csv", "Report\nMy Id;When;Zip\n1;02 Jan 2027;0123\nNA;NA;NA\n;;\n"),
        ("b.csv", "1,x\n2,y\n"),
    ]);
    project.table(
        "given",
        "FROM read_csv('a.csv', dateformat = '%d %b %Y', nullstr = ['NA', ''], types = {'Zip': 'INT'})",
    );
    project.table("normal", "SELECT my_id FROM read_csv('a.csv', normalize_names = true)");
    project.table("named", "SELECT *, filename AS f FROM read_csv('b.csv', names = ['n', 't'])");
    project.table("unlike", "SELECT count(DISTINCT filename) FROM read_csv(['b.csv', 'c.csv'])");
    project.write("c.csv", "3;z\n4;w\n");
    project.run();
    assert_eq!(project.rows("FROM given WHERE Zip > 0"), "1,2027-01-02,123");
    assert_eq!(project.rows("FROM normal"), "1 NA");
    assert_eq!(project.rows("SELECT n, t, f FROM named"), "1,x,b.csv 2,y,b.csv");
    assert_eq!(project.rows("FROM unlike"), "2");
}

#[test]
fn a_files_name_stays_hidden_from_stars_where_files_are_unlike() {
    let files = "read_parquet('data/*', union_by_name = true)";
    let cases = [
        (format!("SELECT *, filename AS source FROM {files}"), "1,NULL,data/1.parquet 2,x,data/2.parquet"),
        (format!("FROM {files} WHERE filename LIKE '%2%'"), "2,x"),
        (format!("WITH f AS (SELECT t.* EXCLUDE b, file_row_number * 2 FROM {files} AS t) FROM f"), "1,0 2,0"),
        (format!("SELECT 0, 0 UNION ALL SELECT * EXCLUDE (b), len(filename) FROM {files}"), "0,0 1,14 2,14"),
    ];
    let project = Project::new(&[("data/0.parquet", "")]);
    project.parquet("data/1.parquet", "SELECT 1 AS a");
    project.parquet("data/2.parquet", "SELECT 2 AS a, 'x' AS b");
    cases.iter().enumerate().for_each(|(index, (sql, _))| project.table(&format!("m{index}"), sql));
    project.run();
    for (index, (sql, rows)) in cases.iter().enumerate() {
        assert_eq!(project.rows(&format!("FROM m{index}")), *rows, "{sql}");
    }
}

#[test]
fn an_empty_file_gives_an_appending_table_no_column() {
    let project = Project::new(&[("models/m.yaml", "incremental: true\nsql: FROM 'today.csv'"), ("today.csv", "")]);
    project.cli("run").exits(1).says("today.csv is empty");
    for text in ["n\n1\n", ""] {
        project.write("today.csv", text);
        project.run();
    }
    assert_eq!((types(&project, "m"), project.rows("FROM m")), ("n BIGINT".to_owned(), "1".to_owned()));
}

#[test]
fn a_file_that_a_hook_writes_is_read_as_it_is_then() {
    let model =
        |columns: &str| format!("pre_exec: COPY (SELECT {columns}) TO 'made.csv'\nsql: SELECT a FROM 'made.csv'");
    let project = Project::new(&[("models/m.yaml", &model("1 AS a, 2 AS b"))]);
    project.run();
    project.write("models/m.yaml", model("2 AS b, 3 AS a"));
    project.run();
    assert_eq!(project.rows("FROM m"), "3");
}

#[test]
fn content_is_surveyed_once() {
    let project = Project::of_tables(&[("m", "FROM 'a.csv'")]);
    project.write("a.csv", "n\n1\n");
    project.run();
    // Only a run that trusts what it remembers can come by this name.
    project.edit(".downriver/prod.duckdb.state/surveys.json", "\"name\":\"n\"", "\"name\":\"remembered\"");
    project.write("b.csv", "n\n1\n");
    project.table("m", "FROM 'b.csv'");
    project.run();
    assert_eq!(types(&project, "m"), "remembered BIGINT");
}
