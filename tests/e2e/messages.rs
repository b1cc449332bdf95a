//! What commands print, whole: the outcome first, each warning once, and hints that work as typed.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::{BINARY, Project};

/// The exit status and all output, with durations masked.
fn printed(project: &Project, line: &str) -> String {
    static DURATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(\d+ms|\d+\.\ds)\b").unwrap());
    let output = project.cli(line);
    format!("{}{}exit {}", DURATION.replace_all(&output.stderr, "TIME"), output.stdout, output.status)
}

#[test]
fn a_run_says_the_outcome_and_then_its_cause() {
    let project = Project::of_tables(&[("a", "FROM 'in.csv'"), ("b", "SELECT k, sum(n) AS n FROM a GROUP BY k")]);
    project.write("in.csv", "k,n\n1,1\n2,1\n3,1\n4,1\n");
    project.run();
    project.write("in.csv", "k,n\n1,1\n2,1\n3,1\n");
    assert_eq!(
        printed(&project, "run"),
        "built a (full, 3 rows, TIME): in.csv changed\n\
         built b (slice, 1 row deleted, TIME): 1 value of k changed in a\n\
         2 built in TIME\n\
         exit 0"
    );
    project.table("a", "SELECT error('boom') AS k, 1 AS n");
    assert_eq!(
        printed(&project, "run"),
        "error: a failed: models/a.sql:1: Invalid Input Error: boom\n\
         skipped b: it waits for a\n\
         1 failed, 1 skipped in TIME\n\
         exit 1"
    );
    project.cli("status").exits(1);
    project.table("a", "SELEC 1");
    project.cli("status").exits(2).says("failed");
}

#[test]
fn data_tests_are_counted_and_their_hint_leads_to_the_same_warehouse() {
    let project = Project::new(&[(
        "models/a.yaml",
        "materialize: true\nsql: SELECT 1 AS n\ntests: [{name: small, assert: n < 5}]",
    )]);
    assert_eq!(
        printed(&project, "test"),
        "0 data tests, 0 failed\n1 data test not run: `downriver run` builds and tests their models\nexit 0"
    );
    project.cli("run").exits(0).says("1 test passed");
    assert_eq!(printed(&project, "test"), "passed small of a\n1 data test, 0 failed\nexit 0");

    project.edit("models/a.yaml", "1 AS", "77 AS");
    let log = project.cli("run --env dev --db other.duckdb").exits(1).stderr;
    let hint = log.lines().find_map(|line| line.split_once("to see the rows: downriver ")).unwrap().1;
    project.call(&shell_words::split(hint).unwrap().iter().map(String::as_str).collect::<Vec<_>>()).exits(0).says("77");
    project.cli("test --env dev --db other.duckdb").exits(1).says("1 data test, 1 failed");
    project.cli("test --env dev --db other.duckdb --unit").exits(0);
}

#[test]
fn a_daemon_warns_once_of_a_stale_file_and_of_a_pattern_that_matches_nothing() {
    let project = Project::of_tables(&[("a", "FROM 'data/*.csv'"), ("b", "SELECT 1")]);
    project.write("data/1.csv", "n\n1\n");
    let old = std::time::SystemTime::now() - std::time::Duration::from_secs(7200);
    std::fs::File::open(project.path("data/1.csv")).unwrap().set_modified(old).unwrap();
    project.write("downriver.yaml", "sources: {'data/*': {stale_after: 1h}, 'dta/*': {stale_after: 1h}}");
    let daemon = project.daemon("watch");
    daemon.next_work();
    project.table("b", "SELECT 2");
    daemon.next_work();
    daemon.logs("1 built, 1 unchanged");
    let log = daemon.log();
    assert_eq!((log.matches("is stale").count(), log.matches("dta/*").count()), (1, 1), "{log}");
}

#[test]
fn a_wrong_setting_is_reported_once_where_it_stands() {
    let project = Project::of_tables(&[("a", "SELECT 1"), ("b", "SELECT 1")]);
    project.write("downriver.yaml", "threads: \"2\"");
    project.write("rill.yaml", "title: Shop\nmodels:\n  materialise: true\n");
    let log = project.cli("run").exits(2).says("rill.yaml:3").stderr;
    assert_eq!(log.matches("error:").count(), 1, "{log}");
}

#[test]
fn a_terminal_shows_progress_in_place_of_a_line_for_each_file() {
    let model = "partitions: {glob: data/*.csv}\nsql: SELECT n, sleep_ms(400)::INT AS nap FROM '{{ .partition.uri }}'";
    let mut project = Project::new(&[("models/m.yaml", model), ("data/1.csv", "n\n1\n"), ("data/2.csv", "n\n2\n")]);
    project.variables.push(("TERM".into(), "xterm".into()));
    // `script` gives the command a terminal. The binary's own path lands in the shell's `$0`.
    let line = format!("exec script -qec 'stty cols 100 rows 24; {BINARY} run' /dev/null");
    project.launcher = ["/bin/sh", "-c", &line].map(String::from).into();
    let screen =
        project.call(&[]).exits(0).says("0 of 1 models done; building m (").says("built m (2 partitions").stdout;
    assert!(!screen.contains("partition loaded"), "{screen}");
}
