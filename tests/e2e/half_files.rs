//! Files that an incremental model meets before their writer has finished.

use std::fs::File;
use std::io::Write;

use crate::support::Project;

const PARTITIONED: &str =
    "incremental: true\npartitions: {glob: data/*.csv}\nsql: SELECT id, amount FROM '{{ .partition.uri }}'";
const MERGE: &str = "\noutput: {incremental_strategy: merge, unique_key: id}";
const WATERMARK: &str = " {{ if incremental }} WHERE id > (SELECT max(id) FROM m) {{ end }}";

fn project(model: &str) -> Project {
    let project = Project::new(&[("models/m.yaml", model), ("data/a.csv", "amount,id\n1,12\n")]);
    project.table("source", "FROM 'data/*.csv'");
    project.table("total", "SELECT id, sum(amount) AS amount FROM m GROUP BY id");
    project.run();
    project
}

#[test]
fn a_file_that_is_open_for_writing_is_waited_for() {
    let through_table = format!("incremental: true\nsql: SELECT id, amount FROM source{MERGE}");
    let direct = format!("incremental: true\nsql: SELECT id, amount FROM 'data/*.csv'{WATERMARK}");
    for model in [&format!("{PARTITIONED}{MERGE}"), &through_table, &direct] {
        let project = project(model);
        let mut file = File::create(project.path("data/b.csv")).unwrap();
        file.write_all(b"amount,id\n9,123").unwrap();
        project.report("run", 1).says("m", "it waits for data/b.csv, which is still being written");
        project.cli("status").says("it waits for data/b.csv");
        assert_eq!(project.rows("FROM total"), "12,1");
        file.write_all(b"4\n").unwrap();
        drop(file);
        project.run();
        assert_eq!(project.rows("FROM total"), "12,1 1234,9", "{model}");
    }
}

#[test]
fn the_other_partitions_load_meanwhile_and_a_daemon_goes_on_when_the_file_is_closed() {
    let project = Project::new(&[("models/m.yaml", PARTITIONED), ("data/b.csv", "amount,id\n2,2\n")]);
    let mut file = File::create(project.path("data/a.csv")).unwrap();
    file.write_all(b"amount,id\n1,1\n").unwrap();
    let daemon = project.daemon("watch");
    daemon.next_work().did("m:held");
    assert_eq!(project.rows("SELECT id FROM m"), "2");
    drop(file);
    daemon.next_work().did("m:partitions");
    assert_eq!(project.rows("SELECT id FROM m"), "1 2");
}

#[test]
fn the_whole_file_undoes_its_half() {
    let models = [
        format!("{PARTITIONED}{MERGE}"),
        format!("{PARTITIONED}\noutput: {{partition_by: id}}"),
        format!("incremental: true\nsql: SELECT id, amount FROM source{MERGE}"),
        format!("incremental: true\nsql: SELECT id, amount FROM 'data/*.csv'{MERGE}"),
    ];
    for model in models {
        let project = project(&model);
        // Only the table now has the row that the half key replaces.
        project.remove("data/a.csv");
        project.write("data/b.csv", "amount,id\n200,2\n999,12");
        project.run();
        project.write("data/c.csv", "amount,id\n5,5\n");
        project.run();
        project.write("data/b.csv", "amount,id\n200,2\n999,1234\n400,4\n");
        project.run();
        assert_eq!(project.rows("FROM total"), "12,1 1234,999 2,200 4,400 5,5", "{model}");
        project.run().did("");
        assert_eq!(project.rows("SELECT count(*) FROM duckdb_tables() WHERE table_name LIKE 'journal%'"), "0");
    }
}

#[test]
fn under_append_no_half_row_stays_and_none_comes_twice() {
    let models = [
        format!("{PARTITIONED}{WATERMARK}\noutput: {{incremental_strategy: append}}"),
        format!("incremental: true\nsql: SELECT id, amount FROM source{WATERMARK}"),
        format!(
            "incremental: true\nstate: {{sql: SELECT max(id) AS id FROM m}}\nsql: SELECT id, amount FROM source {}",
            "{{ if incremental }} WHERE id > {{ .state.id }} {{ end }}"
        ),
    ];
    for model in models {
        let project = project(&model);
        for content in ["amount,id\n2,20\n3,30", "amount,id\n2,20\n3,300\n4,400", "amount,id\n2,20\n3,300\n4,4000\n"] {
            project.write("data/b.csv", content);
            project.run();
        }
        assert_eq!(project.rows("SELECT id, amount FROM m"), "12,1 20,2 300,3 4000,4", "{model}");
    }
}

#[test]
fn a_first_build_from_half_a_file_is_undone_too() {
    for half in ["n\n1\n2", "n\n1\n"] {
        let project = Project::new(&[("models/m.yaml", "incremental: true\nsql: FROM 'a.csv'"), ("a.csv", half)]);
        project.run();
        project.sql("INSERT INTO m VALUES (7)");
        project.write("a.csv", "n\n1\n23\n");
        project.run();
        assert_eq!(project.rows("FROM m"), "1 23 7");
    }
}

#[test]
fn a_load_whose_other_files_have_gone_is_not_taken_back() {
    let project = project(&format!("incremental: true\nsql: SELECT id, amount FROM source{WATERMARK}"));
    project.write("data/b.csv", "amount,id\n2,20\n");
    project.write("data/c.csv", "amount,id\n3,30");
    project.run();
    project.remove("data/b.csv");
    project.write("data/c.csv", "amount,id\n3,300\n");
    project.run().says("m", "cannot be taken back");
    assert_eq!(project.rows("SELECT id FROM m WHERE amount < 3"), "12 20");
}

#[test]
fn two_files_that_come_in_chunks_leave_no_half_row() {
    let project = project(&format!("{PARTITIONED}{MERGE}"));
    let chunks = [("b", "2,2"), ("c", "9,12"), ("b", "2,20\n"), ("c", "9,1234\n")];
    for (name, rows) in chunks {
        project.write(&format!("data/{name}.csv"), format!("amount,id\n{rows}"));
        project.run();
    }
    assert_eq!(project.rows("FROM total"), "12,1 1234,9 20,2");
}

#[test]
fn an_incremental_reader_takes_the_half_row_back_too() {
    let project = project(&format!("{PARTITIONED}{MERGE}"));
    let reader =
        "incremental: true\nsql: SELECT id FROM m {{ if incremental }} WHERE id > (SELECT max(id) FROM r) {{ end }}";
    project.write("models/r.yaml", reader);
    for content in ["amount,id\n", "amount,id\n2,20", "amount,id\n2,200\n"] {
        project.write("data/b.csv", content);
        project.run();
    }
    assert_eq!(project.rows("FROM r"), "12 200");
}
