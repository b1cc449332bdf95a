//! A plan is an upper bound on its run, and a confirmed one is run as it was shown or not at all.

use fastrand::Rng;
use serde_json::Value;

use crate::support::Project;

/// Each node that the run wrote is in the plan, with as large a scope. One that it held was foreseen.
#[track_caller]
pub fn assert_within(plan: &Value, report: &Value, context: &str) {
    for node in report["nodes"].as_array().unwrap() {
        let planned = plan["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|planned| planned["id"] == node["id"])
            .unwrap_or(&Value::Null);
        let context = format!("the run has {node}\nand the plan {planned}\n{context}");
        let is_whole = planned["scope"] == "full" || planned["may_be_full"] == true;
        if node["outcome"] == "held" {
            assert!(planned["action"] == "hold" || planned["may_be_held"] == true, "{context}");
        } else if !node["scope"].is_null() {
            assert!(
                planned["action"] == "build" || planned["action"] == "hold" && node["scope"] != "full",
                "{context}"
            );
            assert!(node["scope"] == planned["scope"] || is_whole, "{context}");
        }
        let to_load = planned["notes"][0].as_str().and_then(|note| note.strip_suffix(" to load")?.parse::<u64>().ok());
        if let (Some(most), true) = (to_load, node["scope"] == "partitions") {
            assert!(node["partitions"]["loaded"].as_u64().unwrap() <= most, "{context}");
        }
    }
}

const FILE: &str = "partitions: {glob: data/*.csv}\nsql: SELECT k, day, v + $ AS v FROM read_csv('{{ .partition.uri }}', types = [INT, DATE, INT])";
const MODELS: [(&str, &str, &str); 11] = [
    ("plain", "", FILE),
    ("hooked", "pre_exec: SET VARIABLE a = 1\n", FILE),
    ("kept", "incremental: true\n", FILE),
    ("merged", "incremental: true\noutput: {unique_key: k}\n", FILE),
    ("manual", "incremental: true\nchange_mode: manual\n", FILE),
    ("seen", "materialize: false\n", "sql: SELECT k, day, v + $ AS v FROM kept"),
    ("by_key", "materialize: true\n", "sql: SELECT k, sum(v) + $ AS v FROM seen GROUP BY k"),
    ("by_day", "materialize: true\n", "sql: SELECT day, sum(v) + $ AS v FROM plain GROUP BY day"),
    ("joined", "materialize: true\n", "sql: SELECT k, a.v + b.v + $ AS v FROM by_key AS a JOIN merged AS b USING (k)"),
    (
        "daily",
        "incremental: true\noutput: {partition_by: day}\n",
        "sql: SELECT day, sum(v) + $ AS v FROM hooked GROUP BY day",
    ),
    (
        "total",
        "materialize: true\n",
        "sql: SELECT sum(v) + $ AS v FROM (SELECT v FROM daily UNION ALL SELECT v FROM manual)",
    ),
];

#[test]
fn a_run_never_does_more_than_its_plan_said() {
    let seeds = std::env::var("DOWNRIVER_SEEDS").unwrap_or_else(|_| "0..3".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut reports = String::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let (project, mut random) = (Project::new(&[]), Rng::with_seed(seed));
        let write_model = |(name, options, sql): (&str, &str, &str), number: u8| {
            project
                .write(&format!("models/{name}.yaml"), format!("{options}{}", sql.replace('$', &number.to_string())));
        };
        let write_day = |day: u8, random: &mut Rng| {
            let rows: String =
                (0..4).map(|row| format!("{},2027-01-0{day},{}\n", day * 3 + row, random.u8(..9))).collect();
            project.write(&format!("data/2027-01-0{day}.csv"), format!("k,day,v\n{rows}"));
        };
        MODELS.into_iter().for_each(|model| write_model(model, 0));
        (1..6).for_each(|day| write_day(day, &mut random));
        project.run();
        for step in 0..20 {
            for _ in 0..random.usize(..3) {
                match random.usize(..8) {
                    0..3 => write_day(random.u8(1..10), &mut random),
                    3 => drop(std::fs::remove_file(project.path(&format!("data/2027-01-0{}.csv", random.u8(2..10))))),
                    4 => {
                        project.write(&format!("data/2027-01-0{}.csv", random.u8(2..10)), "k,day,v\n1,2027-01-01,bad\n")
                    }
                    _ => write_model(random.choice(MODELS).unwrap(), random.u8(..3)),
                }
            }
            let model = random.choice(MODELS).unwrap().0;
            let option = random
                .choice(["", " --full-refresh", " --keep-history", " --partition 2027-01-01", " --include-deps"])
                .unwrap();
            let (planning, running) = match random.usize(..6) {
                0 | 1 => {
                    (format!("refresh --model {model}{option} --dry-run"), format!("refresh --model {model}{option}"))
                }
                2 => (format!("plan --model {model}"), format!("run --model {model}")),
                _ => ("plan".to_owned(), "run".to_owned()),
            };
            let planned = project.cli(&format!("{planning} --json"));
            if planned.status == 2 {
                project.cli(&running).exits(2);
                continue;
            }
            let plan = planned.exits(0).json();
            let output = project.cli(&format!("{running} --json --confirm {}", plan["id"].as_str().unwrap()));
            let context = format!("seed {seed}, step {step}: {running}\n{}", output.stderr);
            assert!(!output.stderr.contains("out of date"), "{context}");
            assert_within(&plan, &output.json(), &context);
            reports += &output.stdout;
        }
    }
    for kind in ["\"held\"", "\"slice\"", "\"scope\":\"partitions\"", "\"incremental\"", "\"full\""] {
        assert!(reports.contains(kind), "no run had {kind}");
    }
}

fn chain() -> Project {
    Project::of_tables(&[
        ("a", "SELECT 1 AS n"),
        ("b", "-- @tags: mart\nFROM a"),
        ("c", "FROM b"),
        ("other", "SELECT 1 AS n"),
    ])
}

fn planned(project: &Project, line: &str) -> String {
    let plan = project.json(line);
    plan["nodes"].as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn run_and_plan_take_a_selection_and_force_nothing() {
    let project = chain();
    assert_eq!(planned(&project, "plan --tags mart"), "a b");
    project.report("run --tags mart", 0).did("a:full b:full");
    project.report("run --model b --include-dependents", 0).did("c:full");
    project.table("a", "SELECT 2 AS n");
    project.report("run --model b", 0).did("");
    project.report("run --model b --include-deps", 0).did("a:full b:full");
    project.run().did("c:full other:full");
    project.cli("run --model bb").exits(2).says("did you mean `b`");
}

#[test]
fn dev_keeps_only_its_selection_up_to_date() {
    let project = chain().in_dev();
    let daemon = project.daemon("dev --model b --include-deps");
    daemon.next().did("a:full b:full");
    project.table("other", "SELECT 2 AS n");
    project.table("a", "SELECT 2 AS n");
    daemon.next_work().did("a:full b:full");
}

#[test]
fn a_dry_run_of_a_refresh_writes_nothing() {
    let project = chain();
    project.run();
    let before = std::fs::read(project.database()).unwrap();
    assert_eq!(planned(&project, "refresh --model b --dry-run"), "b c");
    assert!(std::fs::read(project.database()).unwrap() == before);
}

#[test]
fn a_confirmed_plan_that_is_out_of_date_runs_nothing() {
    for with_daemon in [false, true] {
        let project = chain();
        project.run();
        project.cli("pause").exits(0);
        let daemon = with_daemon.then(|| project.daemon("watch"));
        daemon.iter().for_each(|daemon| daemon.logs("paused"));
        project.table("c", "SELECT n + 1 AS n FROM b");
        let id = project.json("plan")["id"].as_str().unwrap().to_owned();
        project.cli("plan").says(&format!("--confirm {id}"));

        // The same nodes would be built, from other SQL.
        project.table("c", "SELECT n + 2 AS n FROM b");
        project.cli(&format!("run --confirm {id}")).exits(2).says("out of date");
        assert_eq!(project.rows("FROM c"), "1");
        project.table("c", "SELECT n + 1 AS n FROM b");
        project.report(&format!("run --confirm {id}"), 0).did("c:full");
    }
}

#[test]
fn a_revision_with_a_view_over_a_file_is_planned_as_unchanged() {
    let repository =
        crate::support::Repository::new(Project::new(&[("in.csv", "n\n1\n"), ("models/seen.sql", "FROM 'in.csv'")]));
    repository.commit("First");
    repository.work.run();
    repository.work.cli("plan --to HEAD --fail-on change").exits(0);
}
