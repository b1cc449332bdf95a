//! Daemons under random saves, commits, data files, ticks and kills. `make soak` runs it for 20 minutes.

use std::time::{Duration, Instant};

use duckdb::AccessMode;
use fastrand::Rng;

use super::duckdb::{DuckDb, contents};
use super::{Engine, World};
use crate::support::{Daemon, PATIENCE, Project, git, open, rows_of};

const TICKS: &str =
    "incremental: true\nrefresh: {every: 1s}\noutput: {unique_key: id}\nsql: SELECT 1 AS id, now() AS seen";

const LOG: &str = "incremental: true\npartitions: {glob: 'FOLDER/*.csv'}\nsql: FROM '{{ .partition.uri }}'";
const SAMPLES: usize = 10;

struct Subject {
    line: String,
    environment: String,
    daemon: Daemon,
    /// Its memory, its open files and its size on disk, over time.
    samples: Vec<[f64; 3]>,
}

impl Subject {
    fn start(project: &Project, environment: &str, source: &str) -> Self {
        let line = format!("watch --env {environment}{source}");
        Self { daemon: project.daemon(&line), line, environment: environment.to_owned(), samples: Vec::new() }
    }

    fn flaw(&self, project: &Project, expected: &[String], arrived: usize) -> Option<String> {
        let status = project.json(&format!("status --env {}", self.environment));
        if let Some(node) = status["nodes"].as_array().unwrap().iter().find(|node| node["state"] != "built") {
            return Some(node.to_string());
        }
        let warehouse = open(&project.path(&format!(".downriver/{}.duckdb", self.environment)), AccessMode::ReadOnly);
        let logged = rows_of(&warehouse, "SELECT count(*), count(DISTINCT n) FROM log");
        let differing = contents(&warehouse, expected.len()).iter().zip(expected).position(|(one, other)| one != other);
        let differing = differing.map(|index| format!("m{index} differs"));
        differing
            .or((logged != format!("{arrived},{arrived}")).then(|| format!("{logged} of {arrived} rows are logged")))
    }

    fn sample(&mut self, project: &Project) {
        let files = walkdir::WalkDir::new(project.path(".downriver")).into_iter().flatten();
        let own = files.filter(|file| file.path().to_string_lossy().contains(&format!("{}.duckdb", self.environment)));
        let bytes: u64 = own.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        let open_files = (0..5).map(|_| self.daemon.open_files()).min().unwrap();
        self.samples.push([self.daemon.mebibytes("VmRSS"), open_files as f64, bytes as f64 / 1024.0 / 1024.0]);
    }
}

#[test]
fn every_warehouse_ends_equal_to_a_build_from_scratch() {
    let length = humantime::parse_duration(&std::env::var("DOWNRIVER_SOAK").unwrap_or("8s".to_owned())).unwrap();
    let (mut engine, mut random) = (DuckDb::new(), Rng::with_seed(length.as_secs()));
    let (root, arrivals) = (engine.project().root.clone(), engine.project().scratch.path().join("arrivals"));
    std::fs::create_dir(&arrivals).unwrap();
    let arrive =
        |number: usize| std::fs::write(arrivals.join(format!("{number}.csv")), format!("n\n{number}\n")).unwrap();
    let mut world = std::iter::repeat_with(|| World::draw::<DuckDb>(&mut random))
        .find(|world| {
            world.write(&mut engine);
            engine.expected(&world.queries::<DuckDb>()).is_some()
        })
        .unwrap();
    engine.project().write("models/ticks.yaml", TICKS);
    engine.project().write("models/log.yaml", LOG.replace("FOLDER", arrivals.to_str().unwrap()));
    arrive(0);
    let commit = || {
        git(&root, &["add", "models", "data"]);
        git(&root, &["commit", "-q", "--allow-empty", "-m", "Change"]);
    };
    git(&root, &["init", "-q"]);
    commit();
    let branch = format!(" --git {} --poll 200ms", root.display());
    let sources =
        [("spared_folder", ""), ("spared_branch", &branch), ("killed_folder", ""), ("killed_branch", &branch)];
    let mut subjects = sources.map(|(environment, source)| Subject::start(engine.project(), environment, source));

    let (started, mut steps, mut arrived, mut kills) = (Instant::now(), 0, 1, 0);
    while started.elapsed() < length {
        match random.usize(..10) {
            0 => {
                let subject = &mut subjects[random.usize(2..4)];
                subject.daemon.child.kill().unwrap();
                subject.daemon.child.wait().unwrap();
                (subject.daemon, kills) = (engine.project().daemon(&subject.line), kills + 1);
            }
            1 | 2 => commit(),
            3 => {
                arrive(arrived);
                arrived += 1;
            }
            _ => {
                let mut next = World { failing: None, ..world.clone() };
                next.change::<DuckDb>(&mut random);
                next.write(&mut engine);
                match engine.expected(&next.queries::<DuckDb>()) {
                    Some(_) => world = next,
                    None => world.write(&mut engine),
                }
            }
        }
        steps += 1;
        std::thread::sleep(Duration::from_millis(random.u64(..600)));
        for subject in &mut subjects {
            assert_eq!(subject.daemon.child.try_wait().unwrap(), None, "{}", subject.daemon.log());
            subject.daemon.reports.try_iter().for_each(drop);
            if started.elapsed() > length * (subject.samples.len() as u32 + 1) / SAMPLES as u32 {
                subject.sample(engine.project());
            }
        }
    }

    world.failing = None;
    world.write(&mut engine);
    commit();
    let (project, expected) = (engine.project(), engine.expected(&world.queries::<DuckDb>()).unwrap());
    println!("{steps} steps, {arrived} arrivals, {kills} kills");
    for subject in &subjects {
        // An edit that is not yet seen leaves nothing stale, so only the rows can tell that the daemon is done.
        let deadline = Instant::now() + PATIENCE / 4;
        while let Some(flaw) = subject.flaw(project, &expected, arrived) {
            assert!(Instant::now() < deadline, "{}: {flaw}\n{}", subject.environment, subject.daemon.log());
            std::thread::sleep(Duration::from_millis(300));
        }
        assert!(!subject.daemon.log().contains("internal error"), "{}", subject.daemon.log());
    }
    for subject in &subjects[..2] {
        for (index, measure) in ["MiB resident", "open files", "MiB on disk"].iter().enumerate() {
            let series = Vec::from_iter(subject.samples.iter().map(|sample| sample[index].round()));
            println!("{}, {measure}: {series:?}", subject.environment);
        }
    }
}
