//! An edit reaches only the readers of the columns that it changes.

use crate::support::Project;

const ROOT: &str = "SELECT range AS id, range % 3 AS kind, 'note' || range AS note FROM range(9)";

fn with_readers(readers: &[(&str, &str)]) -> Project {
    let project = Project::of_tables(readers);
    project.table("root", ROOT);
    project
}

#[test]
fn a_changed_column_reaches_its_readers_through_every_construct() {
    let project = with_readers(&[
        ("by_cte", "WITH everything AS (FROM root) SELECT note FROM everything"),
        ("by_star", "SELECT * EXCLUDE (kind) FROM root"),
        ("by_filter", "SELECT id FROM root WHERE note > 'note4'"),
        ("by_view", "SELECT shout FROM seen"),
        ("by_row", "SELECT root AS whole FROM root"),
        ("by_columns", "SELECT COLUMNS('no.*') FROM root"),
        ("not_cte", "WITH everything AS (SELECT id, note FROM root) SELECT id FROM everything"),
        ("not_star", "SELECT * EXCLUDE (note) FROM root"),
        ("not_join", "SELECT a.id, b.kind FROM root a JOIN (FROM root) b USING (id)"),
        ("not_union", "SELECT id FROM (FROM root UNION ALL FROM root)"),
        ("not_view", "SELECT id FROM seen"),
        ("not_count", "SELECT count(*) FROM root"),
        ("not_second_hand", "SELECT id FROM by_star"),
    ]);
    project.view("seen", "SELECT id, upper(note) AS shout FROM root");
    project.run();
    project.edit("models/root.sql", "'note'", "'memo'");
    project.run().did("by_columns:full by_cte:full by_filter:full by_row:full by_star:full by_view:full root:full");
    project.edit("models/seen.sql", "upper", "reverse");
    project.run().did("by_view:full seen:full");
    project.assert_same_as_from_scratch();
}

#[test]
fn an_added_column_reaches_only_stars_and_names_that_it_captures() {
    let project = with_readers(&[
        ("named", "SELECT id FROM root"),
        ("pruned", "SELECT id FROM (FROM root)"),
        ("star", "FROM root"),
        (
            "captured",
            "SELECT (SELECT max(extra) + 0 FROM root WHERE id = 0) AS top FROM (SELECT 5 AS extra) GROUP BY extra",
        ),
        ("alias", "SELECT id + 1 AS extra FROM root WHERE extra > 3"),
    ]);
    project.edit("models/captured.sql", "(SELECT max(extra) + 0 FROM", "(SELECT extra FROM");
    project.run();
    project.edit("models/root.sql", " FROM range", ", 100 AS extra FROM range");
    project.run().did("alias:full captured:full root:full star:full");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_removed_column_fails_a_reader_that_only_names_it() {
    let project =
        with_readers(&[("names_it", "SELECT id FROM (SELECT id, note FROM root)"), ("fine", "SELECT id FROM root")]);
    project.run();
    project.edit("models/root.sql", ", 'note' || range AS note", "");
    project.report("run", 1).did("names_it:failed root:full");
}

#[test]
fn a_rebuild_that_changes_nothing_stops_there() {
    let project =
        with_readers(&[("parity", "SELECT id % 2 AS odd FROM root"), ("after", "SELECT sum(odd) FROM parity")]);
    project.run();
    project.edit("models/root.sql", "FROM range(9)", "FROM range(20) WHERE range < 9");
    project.run().did("root:full");
    project.edit("models/root.sql", "range AS id", "range + 10 AS id");
    project.run().did("parity:full root:full");
}

#[test]
fn values_that_trade_rows_or_change_only_in_type_are_a_change() {
    let project = Project::of_tables(&[
        ("a", "FROM (VALUES (1, 'x'), (2, 'y')) t(id, tag)"),
        ("pairs", "FROM a"),
        ("tags", "SELECT tag FROM a"),
    ]);
    project.run();
    project.edit("models/a.sql", "(1, 'x'), (2, 'y')", "(1, 'y'), (2, 'x')");
    project.run().did("a:full pairs:full");
    project.edit("models/a.sql", "(1,", "(1::BIGINT,");
    project.run().did("a:full pairs:full");
    project.assert_same_as_from_scratch();
}

#[test]
fn a_volatile_column_changes_on_every_rebuild() {
    let project = Project::of_tables(&[
        ("a", "SELECT 1 AS id, random() AS r, 1 AS x"),
        ("reads_r", "SELECT r FROM a"),
        ("reads_id", "SELECT id FROM a"),
    ]);
    project.run();
    project.edit("models/a.sql", "1 AS x", "2 AS x");
    project.run().did("a:full reads_r:full");
    assert_eq!(project.rows("SELECT r FROM a"), project.rows("FROM reads_r"));
}

#[test]
fn a_reader_that_relies_on_a_tables_order_follows_it() {
    let project = with_readers(&[("sorted", "SELECT id, kind FROM root ORDER BY id"), ("top", "FROM sorted LIMIT 1")]);
    project.run();
    project.edit("models/sorted.sql", "BY id", "BY id DESC");
    project.run().did("sorted:full top:full");
    project.edit("models/root.sql", "range(9)", "range(10)");
    project.run().says("sorted", "on which top relies");
    assert_eq!(project.rows("SELECT id FROM top"), "9");
}

#[test]
fn a_collation_does_not_hide_a_change() {
    let project = Project::of_tables(&[("a", "SELECT 'x' COLLATE NOCASE AS tag"), ("b", "FROM a")]);
    project.run();
    project.edit("models/a.sql", "'x'", "'X'");
    project.run();
    assert_eq!(project.rows("FROM b"), "X");
}
