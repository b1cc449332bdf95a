//! The random graphs in DuckDB, over CSV files. Bare DuckDB gives the expected rows.

use duckdb::{AccessMode, Connection};

use super::{Engine, Files};
use crate::support::{Project, content_of, open};

/// Every model has the columns k, j, d, v and l, so that any can read any other. `$A` and `$B` are
/// earlier models, `$V` is an expression for v, and `$N` a small number. `$O` is an earlier model whose
/// order of rows is defined. `«this¦that»` gives two near twins.
const SHAPES: &[&str] = &[
    "SELECT k, j, d, $V AS v, l FROM $A",
    "SELECT * REPLACE ($V AS v) FROM $A WHERE v % 7 <> $N",
    "SELECT j AS k, k AS j, d, v, l FROM $A WHERE k IS NULL OR k > $N",
    "SELECT k, max(j) AS j, min(d) AS d, sum($V)::INT AS v, list_sort(list(v)) AS l FROM $A GROUP BY k",
    "SELECT min(k) AS k, j, d, count(*)::INT AS v, [$N] AS l FROM $A GROUP BY ALL",
    "SELECT count(DISTINCT k)::INT AS k, $N AS j, date_trunc('week', d)::DATE AS d, max($V) AS v, [min(v)] AS l FROM $A GROUP BY 3",
    "SELECT k % 5 AS k, min(j) AS j, max(d) AS d, sum(v)::INT AS v, [1] AS l FROM $A GROUP BY k HAVING count(*) > $N % 2",
    "SELECT k + j AS k, j, min(d) AS d, sum(v)::INT AS v, [j] AS l FROM $A GROUP BY 1, 2",
    "SELECT k, j, d, sum($V) OVER (PARTITION BY k ORDER BY d)::INT AS v, l FROM $A",
    "SELECT k, j, d, (rank() OVER w + count(*) OVER (PARTITION BY j))::INT AS v, l FROM $A WINDOW w AS (PARTITION BY k, j ORDER BY v)",
    "SELECT j AS k, k AS j, d, v, l FROM $A QUALIFY dense_rank() OVER (PARTITION BY d ORDER BY $V) <= 2",
    "SELECT k AS j2, j AS k2, d, v, l FROM $A",
    "SELECT DISTINCT k, j % 2 AS j, d, $N AS v, l[:1] AS l FROM $A",
    "SELECT DISTINCT ON (k) k, j, d, v, l FROM $A ORDER BY k, d, v, j, l",
    "SELECT k, j, d, unnest(l) AS v, [v] AS l FROM $A",
    "SELECT a.k, u.x AS j, d, v, l FROM $A a, unnest(a.l[:2]) u(x)",
    "SELECT k, j, d, s.inner.v AS v, s.l AS l FROM (SELECT k, j, d, {'inner': {'v': $V}, 'l': l} AS s FROM $A)",
    "SELECT k, j, d, v, l FROM $A UNION ALL SELECT j, k, d, $V, l FROM $B",
    "SELECT k, j, d, v, l FROM $A UNION ALL BY NAME SELECT l, v, d, k FROM $B",
    "SELECT k, j, d, v, l FROM $A UNION SELECT k, j, d, v, l FROM $B",
    "SELECT k, j, d, v, l FROM $A EXCEPT ALL SELECT k, j, d, $V, l FROM $B",
    "SELECT a.k, b.j, a.d, a.v - b.v AS v, b.l FROM $A a JOIN $B b ON a.k = b.k AND a.d = b.d",
    "SELECT b.k, a.j, a.d, b.v, a.l FROM $A a LEFT JOIN $B b ON a.k = b.k AND a.v < b.v AND a.j = b.j",
    "SELECT a.k, a.j, b.d, b.v, a.l FROM $A a LEFT JOIN $B b ON a.k IS NOT DISTINCT FROM b.k AND a.d = b.d",
    "SELECT k, a.j, d, b.v, b.l FROM $A a FULL JOIN $B b USING (k, d)",
    "SELECT coalesce(a.k, b.k) AS k, b.j, a.d, a.v, a.l FROM $A a FULL JOIN $B b ON a.k = b.k AND a.v = b.v",
    "SELECT k, b.j, a.d, a.v, b.l FROM $A a RIGHT JOIN $B b USING (k, v)",
    "SELECT x.k, y.k AS j, x.d, y.v, x.l FROM $A x, $A y WHERE x.j = y.k AND x.d = y.d",
    "SELECT a.* FROM $A a ANTI JOIN $B b ON a.k = b.k AND b.v > 20 + $N",
    "SELECT a.k, a.j, b.d, a.v, a.l FROM $A a ASOF LEFT JOIN $B b ON a.k = b.k AND a.d > b.d",
    "SELECT k, j, d, v, l FROM $A WHERE k IN (SELECT j FROM $B WHERE v > $N)",
    "SELECT k, j, d, v, l FROM $A WHERE k NOT IN (SELECT k FROM $B WHERE v > 40)",
    "SELECT k, j, d, (SELECT max(v) FROM $B b WHERE b.k = a.k) AS v, l FROM $A a WHERE NOT EXISTS (FROM $B c WHERE c.j = a.k AND c.v > 45)",
    "SELECT a.k, a.j, a.d, t.v, a.l FROM $A a, LATERAL (SELECT min(v) AS v FROM $B b WHERE b.d = a.d) t",
    "WITH c AS (SELECT k, j, d, $V AS v, l FROM $A) SELECT c.k, c.j, c.d, t.v, c.l FROM c JOIN (SELECT k, max(v) AS v FROM c GROUP BY k) t USING (k)",
    "WITH c AS (FROM $A) SELECT c.k, c.j, c.d, t.v, c.l FROM c JOIN (SELECT j, max(v) AS v FROM c GROUP BY j) t ON t.j = c.k",
    "SELECT k, j, d, v - (SELECT min(v) FROM $B) AS v, l FROM $A",
    "SELECT k, j, d, sum(v) OVER ()::INT % 100 AS v, l FROM $A",
    "SELECT k, j, min(d) AS d, sum(v)::INT AS v, [1] AS l FROM $A GROUP BY ROLLUP (k, j)",
    "SELECT k, j, d, v, l FROM $A ORDER BY ALL LIMIT 20 + $N",
    "SELECT max(k) AS k, min(j) AS j, max(d) AS d, count(*)::INT AS v, [$N] AS l FROM $A",
    "SELECT COLUMNS('^[kjdl]$'), $V AS v FROM $A ORDER BY k",
    // The same expression at another level.
    "SELECT k, j, d, «w¦count(*) OVER (PARTITION BY k)::INT» AS v, l FROM (SELECT *, count(*) OVER (PARTITION BY k)::INT AS w FROM $A) WHERE j > $N",
    "SELECT k, j, d, «v¦rank() OVER (ORDER BY d)::INT» AS v, l FROM (SELECT k, j, d, «rank() OVER (ORDER BY d)::INT¦v» AS v, l FROM $A) WHERE j > $N",
    "SELECT a.k, a.j, a.d, «b.v¦coalesce(b.v, -1)» AS v, a.l FROM $A a LEFT JOIN (SELECT k, d, «coalesce(v, -1)¦v» AS v FROM $B) b USING (k, d)",
    "SELECT k, min(j) AS j, min(d) AS d, «max(v)¦count(*)::INT» AS v, [1] AS l FROM (SELECT k, j, d, «count(*)::INT¦max(v)» AS v FROM $A GROUP BY k, j, d) GROUP BY k",
    // The same table twice.
    "WITH c AS (SELECT a.k, a.j, a.d, a.l, b.v FROM $A a JOIN $B b ON b.k = a.k AND b.d = a.d) SELECT c.k, c.j, c.d, «c¦b».v, c.l FROM c JOIN $B b ON b.k = c.j",
    "SELECT x.k, x.j, x.d, «x¦y».v, x.l FROM (FROM $A) x JOIN (FROM $A) y ON x.j = y.k AND x.d = y.d",
    // Literals that are easy to print wrongly, in a value and in a key.
    "SELECT k, j, d, length(v || «''''¦''''''»)::INT AS v, l FROM $A",
    "SELECT length(replace(k || '''', '''', «''''''¦'\\'»))::INT + k AS k, j + «0x10¦1_0» AS j, d, v, l FROM $A",
    "SELECT length(struct_pack(«j¦renamed»)::VARCHAR)::INT + j AS k, - -j AS j, d, v, l FROM (SELECT *, j AS renamed FROM $A)",
    // These pass on the order of their input, so that it has several models to cross.
    "SELECT k, j, d, $V AS v, l FROM $O /* in order */",
    "SELECT j AS k, k AS j, d, v, l FROM $O WHERE v <> $N /* in order */",
    "SELECT * REPLACE (v + $N AS v) FROM $O /* in order */",
    "SELECT k, j, d, v, l FROM $O LIMIT 20 OFFSET $N /* in order */",
    "SELECT k, j, d, row_number() OVER ()::INT AS v, l FROM $O /* in order */",
    // These rely on it.
    "SELECT k, «first¦last»(j) AS j, min(d) AS d, last($V) AS v, list(v) AS l FROM $O GROUP BY k",
    "SELECT k, j, d, lag(v) OVER () AS v, l FROM $O",
];
/// It has the same keys whatever it reads, so that it equals a build from scratch and is never held.
const INCREMENTAL: &str = "SELECT k, t.j, DATE '2027-01-01' + k AS d, t.v, [$N] AS l FROM (SELECT range::INT AS k FROM range(25)) \
    LEFT JOIN (SELECT k, «min¦max»(j) AS j, sum($V)::INT AS v FROM $A GROUP BY k) t USING (k)";
const VALUES: &[&str] = &[
    "v",
    "v + 0",
    "v + 1",
    "v % 10",
    "coalesce(j, v)",
    "len(l)::INT",
    "CASE WHEN k = 3 THEN 0 ELSE v END",
    "day(d)::INT",
];

const READ: &str = "SELECT k, j, d, v, CASE WHEN v % 9 > 0 THEN [v % 4, j][:v % 3] END AS l \
    FROM read_csv('FILE', header = true, auto_detect = false, columns = {k: 'INT', j: 'INT', d: 'DATE', v: 'INT'})";

pub struct DuckDb(Project);

pub fn contents(connection: &Connection, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{:?}", content_of(connection, &format!("m{index}")))).collect()
}

impl Engine for DuckDb {
    const SHAPES: &[&str] = SHAPES;
    const VALUES: &[&str] = VALUES;
    const INCREMENTAL: Option<&str> = Some(INCREMENTAL);
    const MODELS: usize = 12;
    const STEPS: usize = 14;

    fn new() -> Self {
        let project = Project::new(&[]);
        project.write(
            "models/loaded.yaml",
            format!("partitions: {{glob: 'data/p*.csv'}}\nsql: |\n  {}", READ.replace("FILE", "{{ .partition.uri }}")),
        );
        project.view("m0", "SELECT * EXCLUDE (__rill_partition) FROM loaded");
        project.table("m1", &READ.replace("FILE", "data/one.csv"));
        Self(project)
    }

    fn project(&self) -> &Project {
        &self.0
    }

    fn accumulate_partitions(&self) {
        self.0.edit("models/loaded.yaml", "partitions:", "incremental: true\npartitions:");
    }

    fn write_sources(&mut self, files: &Files) {
        let _ = std::fs::remove_dir_all(self.0.path("data"));
        for (name, rows) in files {
            self.0.write(&format!("data/{name}.csv"), format!("k,j,d,v\n{}\n", rows.join("\n")));
        }
    }

    fn expected(&self, models: &[String]) -> Option<Vec<String>> {
        let connection = Connection::open_in_memory().unwrap();
        let sources =
            ["data/p*.csv", "data/one.csv"].map(|file| READ.replace("FILE", self.0.path(file).to_str().unwrap()));

        for (index, sql) in sources.iter().chain(models).enumerate() {
            let rows: u64 =
                connection.query_row(&format!("CREATE TABLE m{index} AS {sql}"), [], |row| row.get(0)).ok()?;
            (rows < 3000).then_some(())?;
        }
        Some(contents(&connection, models.len() + 2))
    }

    fn actual(&self) -> Vec<String> {
        contents(&open(&self.0.database(), AccessMode::ReadOnly), Self::MODELS + 2)
    }
}
