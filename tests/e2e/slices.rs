//! A late row recomputes only the keys that it touches.

use crate::support::Project;

/// Ten days of events by twenty users, in a file for each day, and a table of the users.
pub fn events(readers: &[(&str, &str)]) -> Project {
    let project = Project::of_tables(readers);
    project.write(
        "models/events.yaml",
        "partitions: {glob: 'data/*.csv'}\nsql: FROM read_csv('{{ .partition.uri }}', types = {'who':'INT'})",
    );
    project.table("users", "FROM 'users.csv'");
    project.write(
        "users.csv",
        "who,team\n".to_owned() + &(0..20).map(|who| format!("{who},t{}\n", who % 10)).collect::<String>(),
    );
    for day in 10..20 {
        let rows: String = (0..20).map(|who| format!("2027-01-{day} 12:{who:02}:00,{who},{}\n", who + day)).collect();
        project.write(&format!("data/2027-01-{day}.csv"), format!("seen,who,amount\n{rows}"));
    }
    project
}

pub fn add_late_row(project: &Project, row: &str) {
    let path = format!("data/{}.csv", &row[..10]);
    project.write(&path, project.read(&path) + row + "\n");
}

#[test]
fn local_queries_are_sliced_by_their_keys() {
    let readers = [
        ("by_day", "SELECT date_trunc('day', seen) AS day, sum(amount) AS total FROM events GROUP BY 1"),
        ("by_user", "SELECT who, count(*) AS n FROM events WHERE amount > 0 GROUP BY ALL"),
        ("distinct_days", "SELECT DISTINCT seen::DATE AS day FROM events"),
        ("exploded", "SELECT who, unnest([amount, 1]) AS part FROM events"),
        ("joined", "SELECT who, team, amount FROM events JOIN users USING (who)"),
        ("joined_twice", "SELECT u.who, n, last FROM by_user u LEFT JOIN latest l ON l.who = u.who"),
        (
            "latest",
            "SELECT who, seen AS last FROM events QUALIFY row_number() OVER (PARTITION BY who ORDER BY amount DESC) = 1",
        ),
        ("through_view", "SELECT who, max(running) AS top FROM running GROUP BY who"),
        ("unioned", "SELECT who, amount FROM events UNION ALL SELECT who, 0 FROM users"),
    ];
    let project = events(&readers);
    project.view("running", "SELECT who, sum(amount) OVER (PARTITION BY who ORDER BY seen) AS running FROM events");
    project.run();
    add_late_row(&project, "2027-01-12 01:00:00,7,500");
    let mut expected: Vec<String> =
        readers.iter().map(|(name, _)| format!("{name}:slice")).chain(["events:partitions".to_owned()]).collect();
    expected.sort();
    let report = project.run().did(&expected.join(" ")).says("by_user", "1 value of who changed in events");
    assert_eq!(
        (&report.node("by_day")["rows_written"], &report.node("through_view")["rows_written"]),
        (&1.into(), &1.into())
    );
    project.assert_same_as_from_scratch();
    project.run().did("");
}

#[test]
fn the_construct_that_forces_a_whole_build_is_named() {
    let readers = [
        ("clock", "SELECT who, now() AS seen FROM events", "now()"),
        ("limited", "SELECT who FROM events ORDER BY amount DESC LIMIT 3", "LIMIT"),
        ("overall", "SELECT sum(amount) FROM events", "a total over all rows"),
        ("pivoted", "PIVOT events ON who USING sum(amount)", "not analysed"),
        ("shuffled", "SELECT who, random() AS r FROM events", "random()"),
        ("rolled", "SELECT who, sum(amount) FROM events GROUP BY ROLLUP (who)", "ROLLUP"),
    ];
    let project = events(&readers.map(|(name, sql, _)| (name, sql)));
    project.run();
    add_late_row(&project, "2027-01-12 01:00:00,7,500");
    let (plan, report) = (crate::support::Report(project.json("plan")), project.run());
    for (name, _, construct) in readers {
        for node in [plan.node(name), report.node(name)] {
            assert!(node["scope"] == "full" && node["reason"].as_str().unwrap().contains(construct), "{node}");
        }
    }
}

#[test]
fn a_delta_travels_from_key_to_key_and_stops_where_nothing_changes() {
    let project = events(&[
        ("firsts", "SELECT who, min(seen) AS first, count(*) AS n FROM events GROUP BY who"),
        ("newcomers", "SELECT first::DATE AS day, count(*) AS n FROM firsts GROUP BY 1"),
    ]);
    (0..5).for_each(|who| add_late_row(&project, &format!("2027-01-1{} 01:00:00,10{who},1", who + 1)));
    project.run();
    add_late_row(&project, "2027-01-19 01:00:00,7,1");
    project.run().did("events:partitions firsts:slice");
    add_late_row(&project, "2027-01-12 01:00:00,104,1");
    project.run().did("events:partitions firsts:slice newcomers:slice").says("newcomers", "2 values of day");
    let reversed: Vec<String> =
        project.read("data/2027-01-13.csv").lines().skip(1).map(|line| format!("{line}\n")).collect();
    project
        .write("data/2027-01-13.csv", "seen,who,amount\n".to_owned() + &reversed.into_iter().rev().collect::<String>());
    project.run().did("events:partitions");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_null_key_is_a_key() {
    let project = events(&[("by_user", "SELECT who, count(*) AS n FROM events GROUP BY who")]);
    add_late_row(&project, "2027-01-12 01:00:00,,1");
    project.run();
    add_late_row(&project, "2027-01-13 01:00:00,,1");
    project.run().did("by_user:slice events:partitions");
    assert_eq!(project.rows("SELECT n FROM by_user WHERE who IS NULL"), "2");
}

#[test]
fn the_cheapest_key_is_chosen_and_a_large_change_is_built_whole() {
    let project = events(&[("cells", "SELECT seen::DATE AS day, who, sum(amount) AS total FROM events GROUP BY ALL")]);
    project.run();
    add_late_row(&project, "2027-01-12 01:00:00,7,1");
    project.run().says("cells", "1 value of who");
    (0..20).for_each(|who| add_late_row(&project, &format!("2027-01-13 01:00:00,{who},1")));
    project.run().says("cells", "1 value of day");
    (0..20).for_each(|who| add_late_row(&project, &format!("2027-01-{} 01:00:00,{who},1", 10 + who % 10)));
    project
        .run()
        .did("cells:full events:partitions")
        .says("cells", "built whole because the change reaches 100% of its rows");
}

#[test]
fn what_is_owed_outlasts_a_failure() {
    let project = events(&[(
        "checked",
        "SELECT who, sum(CASE WHEN amount < 0 THEN error('negative') ELSE amount END) AS total FROM events GROUP BY who",
    )]);
    project.run();
    add_late_row(&project, "2027-01-12 01:00:00,7,-1");
    add_late_row(&project, "2027-01-12 01:00:00,8,100");
    project.report("run", 1).did("checked:failed events:partitions");
    project.edit("data/2027-01-12.csv", ",-1", ",1");
    project.run().says("checked", "2 values of who");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_key_that_fails_on_rows_the_reader_filters_out_is_no_error() {
    let project = Project::of_tables(&[
        ("raw", "FROM read_csv('a.csv', all_varchar = true)"),
        ("numbers", "SELECT code::INT AS n FROM raw WHERE code ~ '[0-9]+'"),
    ]);
    project.write("a.csv", "code\n1\n2\n3\n4\n5\n");
    project.run();
    project.write("a.csv", "code\n1\n2\n3\n4\n5\n6\nnone\n");
    project.run();
    project.assert_same_as_from_scratch();
}

#[test]
fn a_key_of_another_type_on_the_other_side_of_a_join_is_not_trusted() {
    let project = Project::of_tables(&[
        ("codes", "FROM read_csv('codes.csv', all_varchar = true)"),
        ("numbers", "SELECT range AS n FROM range(9)"),
        ("matched", "SELECT code, count(*) AS hits FROM codes JOIN wanted ON code = wanted.n GROUP BY code"),
        ("wanted", "FROM read_csv('wanted.csv')"),
    ]);
    project.write("codes.csv", "code\n01\n02\n03\n04\n05\n");
    project.write("wanted.csv", "n\n1\n2\n3\n4\n");
    project.run();
    project.write("wanted.csv", "n\n1\n2\n3\n4\n5\n");
    project.run();
    project.assert_same_as_from_scratch();
}
