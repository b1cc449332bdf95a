//! Random graphs under random changes: after each, every table equals a build from scratch.
//!
//! `DOWNRIVER_SEEDS=100..400` runs other seeds than those of CI.

use std::collections::BTreeMap;

use duckdb::{AccessMode, Connection};
use fastrand::Rng;

use crate::support::{Project, content_of, open};

const MODELS: usize = 12;
const STEPS: usize = 14;

/// Every model has the columns k, j, d, v and l, so that any can read any other. `$A` and `$B` are
/// earlier models, `$V` is an expression for v, and `$N` a small number.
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
];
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

#[derive(Clone, Debug)]
struct Model {
    shape: usize,
    parents: [usize; 2],
    value: usize,
    number: usize,
    is_view: bool,
    has_extra: bool,
}

impl Model {
    fn draw(index: usize, random: &mut Rng) -> Self {
        Self {
            shape: random.usize(..SHAPES.len()),
            parents: [random.usize(..index), random.usize(..index)],
            value: random.usize(..VALUES.len()),
            number: random.usize(..4),
            is_view: random.usize(..5) == 0,
            has_extra: false,
        }
    }

    fn sql(&self) -> String {
        let shape = SHAPES[self.shape].replace("$V", VALUES[self.value]).replace("$N", &self.number.to_string());
        let sql = shape.replace("$A", &format!("m{}", self.parents[0])).replace("$B", &format!("m{}", self.parents[1]));
        let sql = if sql.contains("j2") { format!("SELECT * RENAME (j2 AS j, k2 AS k) FROM ({sql})") } else { sql };
        if self.has_extra { format!("SELECT *, v * 2 AS extra_{} FROM ({sql})", self.shape) } else { sql }
    }
}

/// `m0` is partitioned and `m1` reads one file. The models follow.
#[derive(Clone)]
struct World {
    models: Vec<Model>,
    files: BTreeMap<String, Vec<String>>,
    failing: Option<usize>,
}

const READ: &str = "SELECT k, j, d, v, CASE WHEN v % 9 > 0 THEN [v % 4, j][:v % 3] END AS l \
    FROM read_csv('FILE', header = true, auto_detect = false, columns = {k: 'INT', j: 'INT', d: 'DATE', v: 'INT'})";

fn row(random: &mut Rng) -> String {
    let mut key = |most: usize| if random.usize(..12) == 0 { String::new() } else { random.usize(..most).to_string() };
    format!("{},{},2027-01-{:02},{}\n", key(25), key(12), random.usize(1..=28), random.usize(..50))
}

impl World {
    fn write(&self, project: &Project) {
        let _ = std::fs::remove_dir_all(project.path("data"));
        self.files.iter().for_each(|(path, rows)| project.write(path, format!("k,j,d,v\n{}", rows.concat())));
        project.write(
            "models/loaded.yaml",
            format!("partitions: {{glob: 'data/p*.csv'}}\nsql: |\n  {}", READ.replace("FILE", "{{ .partition.uri }}")),
        );
        project.view("m0", "SELECT * EXCLUDE (__rill_partition) FROM loaded");
        project.table("m1", &READ.replace("FILE", "data/one.csv"));
        for (model, index) in self.models.iter().zip(2..) {
            match self.failing == Some(index) {
                true => project.table(
                    &format!("m{index}"),
                    &format!(
                        "SELECT *, error('planned') AS failure FROM ({}) RIGHT JOIN (SELECT 1 AS one) ON true",
                        model.sql()
                    ),
                ),
                false if model.is_view => project.view(&format!("m{index}"), &model.sql()),
                false => project.table(&format!("m{index}"), &model.sql()),
            }
        }
    }

    /// Builds everything in bare DuckDB. `None` if the SQL is wrong, or the tables grow too large.
    fn expected(&self, project: &Project) -> Option<Connection> {
        let connection = Connection::open_in_memory().unwrap();
        let sources =
            ["data/p*.csv", "data/one.csv"].map(|file| READ.replace("FILE", project.path(file).to_str().unwrap()));
        for (index, sql) in sources.into_iter().chain(self.models.iter().map(Model::sql)).enumerate() {
            let rows: u64 =
                connection.query_row(&format!("CREATE TABLE m{index} AS {sql}"), [], |row| row.get(0)).ok()?;
            (rows < 3000).then_some(())?;
        }
        Some(connection)
    }

    fn change(&mut self, random: &mut Rng) {
        let position = random.usize(..self.models.len());
        let path = random.choice(self.files.keys().cloned().collect::<Vec<_>>()).unwrap();
        let (model, rows) = (&mut self.models[position], self.files.get_mut(&path).unwrap());
        match random.usize(..16) {
            0..=3 => rows.push(row(random)),
            4 if !rows.is_empty() => rows.push(random.choice(rows.iter()).unwrap().clone()),
            5 | 6 if !rows.is_empty() => drop(rows.remove(random.usize(..rows.len()))),
            7 => random.shuffle(rows),
            8 if path.starts_with("data/p") && path != "data/p0.csv" => drop(self.files.remove(&path)),
            9 => drop(self.files.insert(format!("data/p{}.csv", random.usize(1..9)), vec![row(random), row(random)])),
            10 => model.value = random.usize(..VALUES.len()),
            11 => model.number = random.usize(..4),
            12 => model.is_view ^= true,
            13 => model.has_extra ^= true,
            14 => *model = Model::draw(position + 2, random),
            _ => self.failing = Some(position + 2),
        }
    }
}

/// Returns how many builds were slices.
fn check(seed: u64) -> usize {
    let (project, mut random) = (Project::new(&[]), Rng::with_seed(seed));
    let mut history: Vec<World> = Vec::new();
    let mut slices = 0;
    while history.len() <= STEPS {
        let mut world = match history.last() {
            Some(_) if random.usize(..8) == 0 => random.choice(&history).unwrap().clone(),
            Some(last) => World { failing: last.failing.filter(|_| random.bool()), ..last.clone() },
            None => World {
                models: (2..MODELS + 2).map(|index| Model::draw(index, &mut random)).collect(),
                files: ["p0", "p1", "p2", "p3", "one"]
                    .map(|name| (format!("data/{name}.csv"), (0..25).map(|_| row(&mut random)).collect()))
                    .into(),
                failing: None,
            },
        };
        (0..random.usize(1..=3)).for_each(|_| world.change(&mut random));
        world.write(&project);
        let Some(expected) = world.expected(&project) else { continue };
        let output = project.command(&["run", "--json"]).env("DOWNRIVER_LOG", "downriver=debug").output().unwrap();
        let (report, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        let models: String = world
            .models
            .iter()
            .zip(2..)
            .map(|(model, index)| format!("m{index} (view: {}): {}\n", model.is_view, model.sql()))
            .collect();
        let context = format!("seed {seed}, step {}\n{models}{log}", history.len());
        assert_eq!(output.status.code(), Some(i32::from(world.failing.is_some())), "{context}");
        assert!(!log.contains("a slice or comparison failed"), "{context}");
        slices += report.matches("\"scope\":\"slice\"").count();
        if world.failing.is_none() {
            let actual = open(&project.database(), AccessMode::ReadOnly);
            for name in (0..MODELS + 2).map(|index| format!("m{index}")) {
                assert!(content_of(&actual, &name) == content_of(&expected, &name), "{name} differs; {context}");
            }
            drop(actual);
            assert_eq!(project.run().summary(), "", "{context}");
        }
        history.push(world);
    }
    slices
}

#[test]
fn every_table_equals_a_build_from_scratch_after_every_step() {
    let seeds = std::env::var("DOWNRIVER_SEEDS").unwrap_or_else(|_| "0..8".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let slices: usize = (first.parse().unwrap()..end.parse().unwrap()).map(check).sum();
    println!("{slices} builds were slices");
    assert!(slices > 50, "the test hardly exercises slices");
}
