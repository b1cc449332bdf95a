//! `kill -9` at random moments of builds.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use duckdb::AccessMode;

use crate::support::{Project, content_of, models_in, open};

const KILLS: usize = 200;
const DAYS: usize = 4;

type Tables = BTreeMap<String, (Vec<String>, String)>;

fn tables(database: &std::path::Path) -> Tables {
    let connection = open(database, AccessMode::ReadOnly);
    models_in(&connection).into_iter().map(|name| (name.clone(), content_of(&connection, &name))).collect()
}

fn project() -> Project {
    let project = Project::of_tables(&[
        ("by_user", "SELECT who, count(*) AS n, sum(amount) + 0 AS total FROM events GROUP BY who"),
        ("ranked", "SELECT id, who, rank() OVER (PARTITION BY who ORDER BY id) AS place FROM events"),
        ("summary", "SELECT count(*) AS users, sum(total) AS total FROM by_user"),
        ("feed", "FROM 'feed.csv'"),
    ]);
    project.write("models/events.yaml", "incremental: true\npartitions: {glob: 'data/*.csv'}\nsql: SELECT id, who, amount * 1 AS amount FROM '{{ .partition.uri }}'");
    // With no filter to hide it, a run that was repeated would double this table's rows.
    project.write("models/appended.yaml", "incremental: true\nsql: FROM feed");
    project
}

#[test]
fn every_table_is_whole_after_a_kill_and_the_next_run_finishes_the_job() {
    let (project, mut random) = (project(), fastrand::Rng::with_seed(3));
    let write_day = |day: usize, random: &mut fastrand::Rng| {
        let rows: String = (0..random.usize(20..30))
            .map(|row| format!("{},{},{}\n", day * 100 + row, day * 8 + random.usize(..10), random.usize(..50)))
            .collect();
        project.write(&format!("data/{day}.csv"), format!("id,who,amount\n{rows}"));
    };
    (0..DAYS).for_each(|day| write_day(day, &mut random));
    project.write("feed.csv", "round\n0\n");
    project.run();
    let (mut kills, mut round, mut usual) = (0, 0, Duration::from_millis(200));
    let (mut factor, mut offset) = (1, 0);
    while kills < KILLS {
        round += 1;
        let old = tables(&project.database());
        project.write("feed.csv", format!("round\n{round}\n"));
        match random.usize(..4) {
            0 => project.edit(
                "models/events.yaml",
                &format!("* {factor} "),
                &format!("* {} ", {
                    factor += 1;
                    factor
                }),
            ),
            1 => project.edit(
                "models/by_user.sql",
                &format!("+ {offset} "),
                &format!("+ {} ", {
                    offset += 1;
                    offset
                }),
            ),
            _ => write_day(random.usize(..DAYS), &mut random),
        }
        // Several kills in a row also hit the recovery from the one before.
        let mut interrupted = Vec::new();
        for _ in 0..random.usize(1..=5) {
            let mut child = project.command(&["run"]).stderr(Stdio::null()).spawn().unwrap();
            let deadline = Instant::now() + usual.mul_f64(0.1 + 0.9 * random.f64());
            while Instant::now() < deadline && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
            child.kill().unwrap();
            if child.wait().unwrap().code().is_some() {
                break;
            }
            kills += 1;
            // A kill within a write to the catalog leaves a file that only `repair` can open.
            match std::panic::catch_unwind(|| tables(&project.database())) {
                Err(panic) if panic.downcast_ref::<String>().is_some_and(|text| text.contains("computed checksum")) => {
                    project.cli("repair").says("of the catalog had a wrong checksum");
                    break;
                }
                seen => interrupted.push(seen.unwrap()),
            }
        }
        project.run();
        let new = tables(&project.database());
        for (name, content) in new.keys().flat_map(|name| interrupted.iter().map(move |seen| (name, &seen[name]))) {
            assert!(*content == old[name] || *content == new[name], "round {round}: {name} was neither old nor new");
        }
        assert_eq!(project.rows("SELECT count(*), count(DISTINCT round) FROM appended"), format!("{0},{0}", round + 1));

        let (fresh, started) = (project.scratch.path().join(format!("fresh{round}.duckdb")), Instant::now());
        project.call(&["run", "--db", fresh.to_str().unwrap()]).exits(0);
        usual = started.elapsed().mul_f64(1.3);
        for (name, expected) in tables(&fresh).iter().filter(|(name, _)| !name.contains("appended")) {
            assert_eq!(&new[name], expected, "round {round}: {name}");
        }
        std::fs::remove_file(fresh).unwrap();
    }
}
