//! A slow node delays only its own readers, and any work can be stopped.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::support::{Daemon, ENDLESS, Project, Signal, eventually};

fn state(project: &Project, name: &str) -> String {
    let status = project.json("status");
    let node = status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name);
    node.map_or("", |node| node["state"].as_str().unwrap()).to_owned()
}

fn query(project: &Project, sql: &str) -> String {
    project.call(&["query", "--csv", sql]).stdout.lines().skip(1).collect::<Vec<_>>().join(" ")
}

/// `slow` counts to the number in `limit.csv`, and has begun to count to a very large one.
fn stuck() -> (Project, Daemon) {
    let slow = "SELECT count(*) AS n FROM (SELECT hash(i) AS h FROM 'limit.csv', range(most) AS r(i)) WHERE h % 2 < 2";
    let project = Project::of_tables(&[("slow", slow), ("reader", "FROM slow"), ("quick", "FROM 'quick.csv'")]);
    project.write("limit.csv", "most\n3\n");
    project.write("quick.csv", "n\n1\n");
    let daemon = project.daemon("watch");
    daemon.next_work().did("quick:full reader:full slow:full");
    project.write("limit.csv", "most\n100000000000000\n");
    eventually("it builds", || state(&project, "slow") == "building");
    (project, daemon)
}

fn start(project: &Project, line: &str) -> Child {
    project.command(&line.split(' ').collect::<Vec<_>>()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn interrupt(child: &Child) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), Signal::INT).unwrap();
}

#[test]
fn edits_data_schedules_and_commands_go_on_beside_an_endless_node() {
    let (project, daemon) = stuck();
    project.write("quick.csv", "n\n2\n");
    assert_eq!(daemon.next_work().did("quick:full").0["still_building"], json!(["slow"]));
    project.table("new", "SELECT n + 1 AS n FROM quick");
    daemon.next_work().did("new:full");
    project.table("reader", "SELECT n + 1 AS n FROM slow");
    daemon.next_work().did("reader:skipped").says("reader", "it waits for slow");

    project.report("refresh --model quick", 0).did("quick:full");
    project.cli("verify").exits(0).says("skipped slow");
    for line in ["plan", "history", "prune", "pause", "resume"] {
        project.cli(line).exits(0);
    }
    project.write("models/ticks.yaml", "incremental: true\nrefresh: {every: 1s}\nsql: SELECT now() AS seen");
    eventually("it has ticked", || query(&project, "SELECT count(*) > 2 FROM ticks") == "true");
    assert_eq!((state(&project, "slow"), query(&project, "FROM reader")), ("building".into(), "3".into()));
}

#[test]
fn as_many_endless_nodes_as_threads_leave_room_for_a_quick_one() {
    let project = Project::of_tables(&[("a", ENDLESS), ("z", "SELECT 1")]);
    project.write("downriver.yaml", "threads: 1");
    let daemon = project.daemon("watch");
    daemon.logs("built z");
}

#[test]
fn a_stopped_model_stays_stopped_until_something_changes() {
    let (project, daemon) = stuck();
    project.cli("stop slwo").exits(2).says("did you mean `slow`");
    project.cli("stop quick").exits(0).says("not running");
    project.cli("stop slow").exits(0).says("stopped slow");
    daemon.next_work().did("reader:skipped slow:skipped").says("slow", "stopped on request");
    project.write("quick.csv", "n\n2\n");
    daemon.next_work().says("quick", "built");
    project.cli("status").exits(1).says("downriver run --model slow");
    assert_eq!((state(&project, "slow"), query(&project, "FROM slow")), ("stopped".into(), "3".into()));

    project.write("limit.csv", "most\n4\n");
    daemon.next_work().did("reader:full slow:full");
    project.cli("status").exits(0);
    project.cli("stop").exits(0).says("nothing is running");
}

#[test]
fn a_queued_request_shows_and_can_be_withdrawn() {
    let (project, _daemon) = stuck();
    let queued = || project.json("status")["queued"].clone();
    let mut refresh = start(&project, "refresh --model reader");
    eventually("it is queued", || queued()[0]["behind"] == json!(["slow"]));
    project.cli("status").says("`refresh --model reader` waits for slow");
    interrupt(&refresh);
    refresh.wait().unwrap();
    eventually("it is withdrawn", || queued() == json!([]));
    assert_eq!(state(&project, "slow"), "building");

    let mut run = start(&project, "run");
    eventually("it is queued", || queued()[0]["behind"] == json!(["slow"]));
    project.cli("stop").exits(0).says("`run`, slow");
    assert_eq!(run.wait().unwrap().code(), Some(1));
    assert_eq!((queued(), state(&project, "slow")), (json!([]), "stopped".into()));
}

#[test]
fn stop_ends_an_endless_init_sql() {
    let project = Project::of_tables(&[("quick", "SELECT 1 AS n")]);
    project.write(
        "connectors/duckdb.yaml",
        format!("type: connector\ndriver: duckdb\ninit_sql: SET VARIABLE n = ({ENDLESS})"),
    );
    let _daemon = project.daemon("watch");
    eventually("it is stopped", || project.cli("stop").stdout.contains("the set-up of a run"));
}

#[test]
fn ctrl_c_ends_what_a_daemon_does_for_the_command() {
    let (project, daemon) = stuck();
    let mut refresh = start(&project, "refresh --model slow");
    daemon.next_work().says("slow", "cancelled by a refresh");
    eventually("it builds", || state(&project, "slow") == "building");
    interrupt(&refresh);
    refresh.wait().unwrap();
    eventually("it has stopped", || state(&project, "slow") == "stopped");
}

#[test]
fn a_single_run_prints_each_node_as_it_ends_and_can_be_stopped() {
    for with_daemon in [false, true] {
        let project = Project::of_tables(&[("slow", ENDLESS), ("quick", "SELECT 1")]);
        project.cli("pause").exits(0);
        let daemon = with_daemon.then(|| project.daemon("watch"));
        daemon.iter().for_each(|daemon| daemon.logs("paused"));
        let mut run = start(&project, "run");
        let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.starts_with("built quick")));
        eventually("it builds", || state(&project, "slow") == "building");
        project.cli("stop --model slow").exits(0).says("stopped slow");
        assert_eq!(run.wait().unwrap().code(), Some(1));
    }
}

#[test]
fn a_reader_that_is_built_while_its_input_changes_ends_up_with_the_new_rows() {
    let project = Project::of_tables(&[("source", "FROM 'in.csv'")]);
    project.write("in.csv", "k,n\n1,1\n2,1\n3,1\n");
    let daemon = project.daemon("watch");
    daemon.next_work();
    for round in 2..4 {
        project
            .table("slow", &format!("SELECT k, n, {round} AS round, (SELECT sleep_ms(1500)::INT) AS nap FROM source"));
        eventually("it builds", || state(&project, "slow") == "building");
        project.write("in.csv", format!("k,n\n1,{round}\n2,1\n3,1\n"));
        daemon.next_work().did("source:full");
        daemon.next_work().did("slow:full");
        daemon.next_work().did("slow:full");
        assert_eq!(query(&project, "SELECT n, round FROM slow WHERE k = 1"), format!("{round},{round}"));
    }
}

#[test]
fn a_query_is_answered_while_another_program_reads_the_file() {
    let project = Project::of_tables(&[("a", "SELECT 1 AS n")]);
    let daemon = project.daemon("watch");
    daemon.next_work();
    let _reader = crate::support::open(&project.database(), duckdb::AccessMode::ReadOnly);
    assert_eq!(query(&project, "FROM a"), "1");
    project.table("a", "SELECT 2 AS n");
    daemon.logs("waiting for");
    assert_eq!(query(&project, "FROM a"), "1");
    for line in ["history", "plan", "status", "pause", "stop"] {
        assert!(project.cli(line).status < 2, "{line}");
    }
}

#[test]
fn a_run_that_is_killed_is_in_the_history() {
    let project = Project::of_tables(&[("quick", "SELECT 1"), ("slow", ENDLESS)]);
    let mut run = start(&project, "refresh --all");
    assert!(BufReader::new(run.stderr.take().unwrap()).lines().any(|line| line.unwrap().starts_with("built quick")));
    run.kill().unwrap();
    run.wait().unwrap();
    project.cli("history").says("  refresh  ").says("built quick").says("cut off");
    project.remove("models/slow.sql");
    project.cli("refresh --model quick --include-deps").exits(0);
    let history = project.json("history");
    assert_eq!(
        (&history[0]["request"], history.as_array().unwrap().len()),
        (&json!("refresh --model quick --include-deps"), 2)
    );
}
