//! Random graphs under random changes: after each, every table equals a build from scratch.
//!
//! `DOWNRIVER_SEEDS=100..400` runs other seeds than those of CI.

mod bigquery;
mod duckdb;
mod soak;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

use crate::support::Project;

/// Rows of k, j, d and v by the name of their source: `one`, or `p` and a digit for a partition.
type Files = BTreeMap<String, Vec<String>>;

/// `m0` reads the partitions and `m1` the other source. The random models follow.
trait Engine {
    const SHAPES: &[&str];
    const VALUES: &[&str];
    /// The shape of an incremental model, whose key is k.
    const INCREMENTAL: Option<&str> = None;
    const MODELS: usize;
    const STEPS: usize;

    fn new() -> Self;
    fn project(&self) -> &Project;
    /// Makes the model that loads the partitions incremental, if there is one.
    fn accumulate_partitions(&self) {}
    fn write_sources(&mut self, files: &Files);
    /// Each model's content, built without downriver. `None` if the SQL is wrong, or gives too many rows.
    fn expected(&self, models: &[String]) -> Option<Vec<String>>;
    fn actual(&self) -> Vec<String>;
}

#[derive(Clone, Debug)]
struct Model {
    shape: usize,
    parents: [usize; 2],
    value: usize,
    number: usize,
    is_view: bool,
    has_extra: bool,
    is_twin: bool,
    /// For an incremental model, its annotations.
    strategy: Option<&'static str>,
}

const STRATEGIES: [&str; 2] =
    ["-- @incremental: true\n-- @output.unique_key: k\n", "-- @incremental: true\n-- @output.partition_by: k\n"];

impl Model {
    fn draw<E: Engine>(index: usize, random: &mut Rng) -> Self {
        Self {
            shape: random.usize(..E::SHAPES.len()),
            parents: [random.usize(..index), random.usize(..index)],
            value: random.usize(..E::VALUES.len()),
            number: random.usize(..4),
            is_view: random.usize(..5) == 0,
            has_extra: false,
            is_twin: random.bool(),
            strategy: E::INCREMENTAL.filter(|_| random.usize(..8) == 0).and(random.choice(STRATEGIES)),
        }
    }

    fn shape<E: Engine>(&self) -> &'static str {
        self.strategy.and(E::INCREMENTAL).unwrap_or(E::SHAPES[self.shape])
    }

    /// `in_order` are the earlier models whose order of rows is defined.
    fn sql<E: Engine>(&self, in_order: &[usize]) -> String {
        static TWINS: LazyLock<Regex> = LazyLock::new(|| Regex::new("«(.*?)¦(.*?)»").unwrap());
        let ordered_parent = in_order[in_order.len() - 1 - self.parents[0] % 2];
        let shape = TWINS.replace_all(self.shape::<E>(), if self.is_twin { "$2" } else { "$1" });
        let shape = shape
            .replace("$O", &format!("m{ordered_parent}"))
            .replace("$V", E::VALUES[self.value])
            .replace("$N", &self.number.to_string());
        let sql = shape.replace("$A", &format!("m{}", self.parents[0])).replace("$B", &format!("m{}", self.parents[1]));
        let sql = if sql.contains("j2") { format!("SELECT * RENAME (j2 AS j, k2 AS k) FROM ({sql})") } else { sql };
        if self.has_extra { format!("SELECT *, v * 2 AS extra_{} FROM ({sql})", self.shape) } else { sql }
    }
}

#[derive(Clone)]
struct World {
    models: Vec<Model>,
    files: Files,
    failing: Option<usize>,
}

fn row(random: &mut Rng) -> String {
    let mut key = |most: usize| if random.usize(..12) == 0 { String::new() } else { random.usize(..most).to_string() };
    format!("{},{},2027-01-{:02},{}", key(25), key(12), random.usize(1..=28), random.usize(..50))
}

impl World {
    fn draw<E: Engine>(random: &mut Rng) -> Self {
        Self {
            models: (2..E::MODELS + 2).map(|index| Model::draw::<E>(index, random)).collect(),
            files: ["p0", "p1", "p2", "p3", "one"]
                .map(|name| (name.to_owned(), (0..25).map(|_| row(random)).collect()))
                .into(),
            failing: None,
        }
    }

    fn queries<E: Engine>(&self) -> Vec<String> {
        let mut in_order = vec![0, 1];
        let mut queries = Vec::new();
        for (model, index) in self.models.iter().zip(2..) {
            queries.push(model.sql::<E>(&in_order));
            if model.shape::<E>().ends_with("/* in order */") {
                in_order.push(index);
            }
        }
        queries
    }

    fn write<E: Engine>(&self, engine: &mut E) {
        engine.write_sources(&self.files);
        for ((model, sql), index) in self.models.iter().zip(self.queries::<E>()).zip(2..) {
            let (project, name, annotations) =
                (engine.project(), format!("m{index}"), model.strategy.unwrap_or_default());
            let failing =
                format!("SELECT *, error('planned') AS failure FROM ({sql}) RIGHT JOIN (SELECT 1 AS one) ON true");
            match self.failing == Some(index) {
                true => project.table(&name, &format!("{annotations}{failing}")),
                false if model.is_view && model.strategy.is_none() => project.view(&name, &sql),
                false => project.table(&name, &format!("{annotations}{sql}")),
            }
        }
    }

    fn change<E: Engine>(&mut self, random: &mut Rng) {
        let position = random.usize(..self.models.len());
        let path = random.choice(self.files.keys().cloned().collect::<Vec<_>>()).unwrap();
        let (model, rows) = (&mut self.models[position], self.files.get_mut(&path).unwrap());
        match random.usize(..19) {
            0..=3 => rows.push(row(random)),
            4 if !rows.is_empty() => rows.push(random.choice(rows.iter()).unwrap().clone()),
            5 | 6 if !rows.is_empty() => drop(rows.remove(random.usize(..rows.len()))),
            7 => random.shuffle(rows),
            8 if path.starts_with('p') && path != "p0" => drop(self.files.remove(&path)),
            9 => drop(self.files.insert(format!("p{}", random.usize(1..9)), vec![row(random), row(random)])),
            10 => model.value = random.usize(..E::VALUES.len()),
            11 => model.number = random.usize(..4),
            12 => model.is_view ^= true,
            13 => model.has_extra ^= true,
            14 => *model = Model { strategy: model.strategy, ..Model::draw::<E>(position + 2, random) },
            15..=17 => {
                let twins = self.models.iter_mut().filter(|model| model.shape::<E>().contains('«'));
                random.choice(twins.collect::<Vec<_>>()).into_iter().for_each(|model| model.is_twin ^= true);
            }
            _ => self.failing = Some(position + 2),
        }
    }
}

/// Returns how many builds were slices.
fn check<E: Engine>(seed: u64) -> usize {
    let (mut engine, mut random) = (E::new(), Rng::with_seed(seed));
    let keeps_partitions = E::INCREMENTAL.is_some() && seed % 2 == 1;
    if keeps_partitions {
        engine.accumulate_partitions();
    }
    let mut history: Vec<World> = Vec::new();
    let mut slices = 0;
    while history.len() <= E::STEPS {
        let mut world = match history.last() {
            Some(_) if random.usize(..8) == 0 => random.choice(&history).unwrap().clone(),
            Some(last) => World { failing: last.failing.filter(|_| random.bool()), ..last.clone() },
            None => World::draw::<E>(&mut random),
        };
        (0..random.usize(1..=3)).for_each(|_| world.change::<E>(&mut random));
        world.write(&mut engine);
        let (project, queries) = (engine.project(), world.queries::<E>());
        let Some(expected) = engine.expected(&queries) else { continue };
        let plan = project.json("plan");
        let output = project.command(&["run", "--json"]).env("DOWNRIVER_LOG", "downriver=debug").output().unwrap();
        let (report, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        let models: String = world
            .models
            .iter()
            .zip(&queries)
            .zip(2..)
            .map(|((model, sql), index)| format!("m{index} (view: {}, {:?}): {sql}\n", model.is_view, model.strategy))
            .collect();
        let context = format!("seed {seed}, step {}\n{models}{log}", history.len());
        assert_eq!(output.status.code(), Some(i32::from(world.failing.is_some())), "{context}");
        assert!(!log.contains("a slice or comparison failed"), "{context}");
        crate::plans::assert_within(&plan, &serde_json::from_str(&report).unwrap(), &context);
        slices += report.matches("\"scope\":\"slice\"").count();
        if keeps_partitions
            && history.last().is_some_and(|last| last.files.keys().any(|name| !world.files.contains_key(name)))
        {
            project.cli("prune --missing").says("missing partition");
        }
        if world.failing.is_none() {
            for (index, (actual, expected)) in engine.actual().iter().zip(&expected).enumerate() {
                assert!(actual == expected, "m{index} differs; {context}");
            }
            assert_eq!(project.run().summary(), "", "{context}");
        }
        history.push(world);
    }
    slices
}

fn check_all<E: Engine>(usual_seeds: &str, fewest_slices: usize) {
    let seeds = std::env::var("DOWNRIVER_SEEDS").unwrap_or_else(|_| usual_seeds.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let slices: usize = (first.parse().unwrap()..end.parse().unwrap()).map(check::<E>).sum();
    println!("{slices} builds were slices");
    assert!(slices > fewest_slices, "the test hardly exercises slices");
}

#[test]
fn in_duckdb_every_table_equals_a_build_from_scratch_after_every_step() {
    check_all::<duckdb::DuckDb>("0..8", 50);
}

#[test]
fn in_bigquery_every_table_equals_a_build_from_scratch_after_every_step() {
    check_all::<bigquery::BigQuery>("0..2", 10);
}
