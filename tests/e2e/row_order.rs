//! Readers that rely on the order of rows get what a build from scratch gives.

use crate::support::Project;

const ROWS: &str = "u,page\n1,home\n1,cart\n1,pay\n2,a\n3,a\n4,a\n5,a\n6,a\n7,a\n8,a\n";

fn staged() -> Project {
    let project = Project::of_tables(&[("raw", "FROM 'a.csv'"), ("clean", "SELECT u, lower(page) AS page FROM raw")]);
    project.view("seen", "FROM clean");
    project.table("staged", "FROM seen WHERE u > 0");
    project.write("a.csv", ROWS);
    project
}

#[test]
fn order_is_followed_through_any_number_of_tables_and_views() {
    let readers = [
        "SELECT u, string_agg(page, '>') AS path FROM staged GROUP BY u",
        "FROM staged LIMIT 2",
        "SELECT *, row_number() OVER () AS n, lag(page) OVER (PARTITION BY u) AS before FROM staged",
        "SELECT DISTINCT ON (u) * FROM staged",
        "FROM staged POSITIONAL JOIN range(10)",
        "SELECT landing(page) AS landing FROM staged",
        "PIVOT staged ON u IN (1) USING first(page)",
    ];
    let project = staged();
    project.write(
        "connectors/duckdb.yaml",
        "type: connector\ndriver: duckdb\ninit_sql: CREATE MACRO landing(x) AS first(x)",
    );
    for reader in readers {
        project.table("reader", reader);
        project.write("a.csv", ROWS);
        project.run();
        for (old, new) in [("home", "start"), ("1,start\n1,cart\n", "1,cart\n1,start\n")] {
            project.edit("a.csv", old, new);
            project.run();
            project.assert_same_as_from_scratch();
        }
    }
}

#[test]
fn a_new_reader_puts_sliced_tables_back_in_order_and_slices_return_when_it_goes() {
    let project = staged();
    project.run();
    project.edit("a.csv", "home", "start");
    project.run().did("clean:slice raw:full staged:slice");
    project.table("top", "FROM staged LIMIT 1");
    project.run().did("clean:full staged:full top:full");
    assert_eq!(project.rows("FROM top"), "1,start");
    project.table("top", "FROM staged ORDER BY ALL LIMIT 1");
    project.edit("a.csv", "start", "home");
    project.run().did("clean:slice raw:full staged:slice top:full");
}

#[test]
fn a_table_that_comes_out_in_the_same_order_stops_the_change() {
    let project = staged();
    project.table("top", "FROM staged LIMIT 1");
    project.run();
    project.table("raw", "SELECT *, 1 AS extra FROM 'a.csv'");
    project.run().did("raw:full");
}

#[test]
fn partitions_are_read_in_the_order_of_their_list() {
    for kind in ["materialize", "incremental"] {
        let model = format!("{kind}: true\npartitions: {{glob: data/*.csv}}\nsql: FROM '{{{{ .partition.uri }}}}'");
        let project = Project::new(&[("models/log.yaml", &model)]);
        project.table("path", "SELECT string_agg(s, '') FROM log");
        for (file, rows, path) in [
            ("2", "c\nd", "cd"),
            ("4", "g", "cdg"),
            ("1", "b\na", "bacdg"),
            ("2", "d\nc", "badcg"),
            ("3", "e", "badceg"),
        ] {
            project.write(&format!("data/{file}.csv"), format!("s,n\n{},1\n", rows.replace('\n', ",1\n")));
            project.run();
            assert_eq!(project.rows("FROM path"), path, "{kind}");
        }
        project.run().did("");
    }
}

#[test]
fn a_partition_that_was_patched_gets_its_order_back_for_a_new_reader() {
    let model = "incremental: true\npartitions: {glob: data/*.csv}\nsql: SELECT n FROM '{{ .partition.uri }}'";
    let project = Project::new(&[("models/m.yaml", model), ("data/a.csv", "n\n1\n2\n3\n")]);
    project.table("total", "SELECT n, count(*) FROM m GROUP BY n");
    project.run();
    project.write("data/a.csv", "n\n4\n3\n2\n1\n");
    project.run();
    project.table("joined", "SELECT string_agg(n, '') FROM m");
    project.run();
    assert_eq!(project.rows("FROM joined"), "4321");
    project.run().did("");
}

#[test]
fn a_merge_runs_when_only_the_order_that_it_relies_on_changes_and_other_readers_do_not() {
    let project = Project::of_tables(&[("source", "FROM 'a.csv'"), ("total", "SELECT sum(n) FROM plain")]);
    project.view("plain", "FROM source");
    project.write("a.csv", "n\n1\n2\n");
    project
        .write("models/m.yaml", "incremental: true\noutput: {unique_key: k}\nsql: SELECT 1 AS k, first(n) FROM plain");
    project.run();
    project.write("a.csv", "n\n2\n1\n");
    project.run().did("m:incremental source:full");
    assert_eq!(project.rows("FROM m"), "1,2");
}
