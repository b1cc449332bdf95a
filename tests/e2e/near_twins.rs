//! Edits that look alike and are not, and keys that are easy to print wrongly.

use crate::support::Project;

const ROWS: &str = "FROM (VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 3, NULL), (3, 4, 'O''Hara')) AS t(k, n, s)";

#[test]
fn an_edit_that_changes_a_column_reaches_its_readers() {
    let twins = [
        (
            "SELECT k, x FROM (SELECT k, n, sum(n) OVER () AS x FROM t) WHERE n > 1",
            "SELECT k, sum(n) OVER () AS x FROM (SELECT k, n FROM t) WHERE n > 1",
        ),
        (
            "SELECT t.k, x FROM t LEFT JOIN (SELECT k, coalesce(s, '-') AS x FROM t WHERE k = 2) USING (k)",
            "SELECT t.k, coalesce(x, '-') AS x FROM t LEFT JOIN (SELECT k, s AS x FROM t WHERE k = 2) USING (k)",
        ),
        (
            "SELECT k, max(x) AS x FROM (SELECT k, s, count(*) AS x FROM t GROUP BY k, s) GROUP BY k",
            "SELECT k, count(*) AS x FROM (SELECT k, s, max(n) AS x FROM t GROUP BY k, s) GROUP BY k",
        ),
        (
            "WITH c AS (SELECT a.k, b.n FROM t a JOIN t b ON b.n = a.k) SELECT c.k, c.n AS x FROM c JOIN t ON t.k = c.k",
            "WITH c AS (SELECT a.k, b.n FROM t a JOIN t b ON b.n = a.k) SELECT c.k, t.n AS x FROM c JOIN t ON t.k = c.k",
        ),
        ("SELECT k, s || '''' AS x FROM t", "SELECT k, s || '''''' AS x FROM t"),
    ];
    for is_view in [false, true] {
        let project = Project::of_tables(&[("t", ROWS), ("reader", "SELECT x FROM m")]);
        for sql in twins.iter().flat_map(|(one, other)| [one, other]) {
            if is_view {
                project.view("m", sql)
            } else {
                project.table("m", sql)
            }
            project.run();
            let expected = project.rows(&format!("SELECT x FROM ({sql})"));
            assert_eq!(project.rows("FROM reader"), expected, "{sql}");
        }
    }
}

#[test]
fn a_slice_drops_no_row_whatever_its_key_looks_like() {
    let project = Project::of_tables(&[
        ("t", "FROM read_csv('a.csv', header = true)"),
        ("quoted", "SELECT replace(s, '''', '''''') AS key FROM t"),
        ("escaped", "SELECT s || E'\\x41\\n' AS key FROM t"),
        ("negated", "SELECT - -n AS key FROM t"),
        ("packed", "SELECT struct_pack(renamed)::VARCHAR AS key FROM (SELECT s AS renamed FROM t)"),
        ("as_json", "SELECT to_json(struct_pack(renamed))::VARCHAR AS key FROM (SELECT n AS renamed FROM t)"),
    ]);
    let rows = "n,s\n1,a\n2,b\n3,c\n4,d\n5,e\n6,f\n";
    project.write("a.csv", rows);
    project.run();
    project.write("a.csv", format!("{rows}7,O'Hara\n"));
    project.run();
    project.assert_same_as_from_scratch();
}
