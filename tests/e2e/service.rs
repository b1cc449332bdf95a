//! Running unattended: systemd, logs, metrics and notifications.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::mpsc;

use crate::git_transports::read_request;
use crate::support::{BINARY, ENDLESS, PATIENCE, Project, Signal, http};

#[test]
fn systemd_accepts_the_unit_and_rates_it_well() {
    let unit = include_str!("../../systemd/downriver@.service").replace("/usr/local/bin/downriver", BINARY);
    let folder = Project::new(&[("downriver@shop.service", &unit)]);
    let analyze = |arguments: &[&str]| {
        Command::new("systemd-analyze").args(arguments).arg(folder.path("downriver@shop.service")).output().unwrap()
    };
    let verified = analyze(&["verify"]);
    assert!(
        verified.status.success() && !String::from_utf8_lossy(&verified.stderr).contains("downriver"),
        "{verified:?}"
    );
    // The threshold is in tenths.
    let rated = analyze(&["security", "--offline=true", "--threshold=25"]);
    assert!(rated.status.success(), "{}", String::from_utf8_lossy(&rated.stdout));
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop_during_a_long_build() {
    let mut project = Project::of_tables(&[("slow", ENDLESS)]);
    let path = project.scratch.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    project
        .variables
        .extend([("NOTIFY_SOCKET".into(), path.display().to_string()), ("WATCHDOG_USEC".into(), "300000".into())]);
    let hears = |text: &str| {
        let mut message = [0; 4096];
        while !socket
            .recv(&mut message)
            .map(|length| String::from_utf8_lossy(&message[..length]).contains(text))
            .unwrap()
        {}
    };
    let mut daemon = project.daemon("watch");
    hears("READY=1");
    hears("STATUS=0 of 1 models done; building slow");
    (0..3).for_each(|_| hears("WATCHDOG=1"));
    daemon.signal(Signal::HUP);
    hears("RELOADING=1\nMONOTONIC_USEC=");
    hears("READY=1");
    daemon.signal(Signal::TERM);
    hears("STOPPING=1");
    assert_eq!(daemon.child.wait().unwrap().code(), Some(0));
    daemon.next().says("slow", "cancelled by a shutdown");
}

#[test]
fn a_hangup_reads_the_env_file_beside_a_branch_again() {
    let repository = crate::git::repository();
    repository.work.table("a", "SELECT {{ .env.n }} AS n");
    repository.push("Use a variable");
    let host = Project::new(&[(".env", "n=5")]);
    let daemon = host.daemon(&format!("watch --git {}", repository.bare.display()));
    daemon.next_work();
    host.write(".env", "n=6");
    daemon.signal(Signal::HUP);
    daemon.next_work().did("a:full b:full");
    assert_eq!(host.rows("FROM b"), "6");
}

#[test]
fn logs_suit_the_journal_or_a_collector() {
    let project = Project::of_tables(&[("bad", "SELECT error('boom')")]);
    let journal = project.cli("run --log-format journal").stderr;
    assert!(journal.starts_with("<3>bad failed") && journal.lines().all(|line| line.starts_with('<')), "{journal}");
    let first: serde_json::Value =
        serde_json::from_str(project.cli("run --log-format json").stderr.lines().next().unwrap()).unwrap();
    assert_eq!(first["level"], "ERROR");
}

#[test]
fn secrets_appear_in_no_log_report_or_ledger() {
    let secret = "hunter2-very'secret";
    let project = Project::of_tables(&[
        ("fine", "SELECT length('{{ .env.KEY }}') AS n, id FROM log"),
        ("bad", "SELECT '{{ .env.KEY }}'::INT"),
        ("lost", "FROM '{{ .env.KEY }}.csv'"),
    ]);
    project.write(".env", format!("KEY=\"{secret}\""));
    project.write("models/log.yaml", "incremental: true\npartitions: {sql: \"SELECT '{{ .env.KEY }}' AS k\"}\nsql: SELECT length('{{ .partition.k }}{{ .env.KEY }}') AS id");
    project.write(
        "models/kept.yaml",
        "incremental: true\nstate: {sql: \"SELECT '{{ .env.KEY }}' AS k\"}\nsql: SELECT 1 AS n",
    );
    let outputs = ["run --json", "status", "history --json", "plan", "compile --json", "partitions log", "verify"]
        .map(|line| format!("{:?}", project.cli(line)));
    let everything = outputs.concat() + &project.rows("FROM _downriver.log") + &project.rows("FROM _downriver.runs");
    assert!(everything.contains("<redacted>") && !everything.contains("hunter2"), "{everything}");
    assert_eq!(project.rows("FROM fine"), "19,38");
    project.report("run", 1).did("bad:failed lost:failed");
}

#[test]
fn health_and_metrics_are_served() {
    let repository = crate::git::repository();
    repository.work.table("bad\"name", "SELECT error('boom')");
    let id = repository.push("Fail");
    let host = Project::new(&[]);
    let daemon = host.daemon(&format!("watch --git {} --listen 0", repository.bare.display()));
    daemon.next_work();
    assert_eq!(http(&format!("{}/healthz", daemon.url()), &[], None).0, 200);
    assert_eq!(http(&format!("{}/webhook", daemon.url()), &[("X-Gitlab-Token", "")], Some("")).0, 403);
    let metrics = http(&format!("{}/metrics", daemon.url()), &[], None).1;
    for line in [
        &format!("commit_info{{commit=\"{id}\"}} 1"),
        "failed_nodes 1",
        "node_runs_total{outcome=\"held\"} 0",
        "reconciles_total{result=\"failed\"} 1",
        "node_rows{node=\"b\"} 1",
        "last_success_timestamp_seconds 0",
    ] {
        assert!(metrics.contains(&format!("\ndownriver_{line}\n")), "no {line} in {metrics}");
    }
}

#[test]
fn an_alert_that_is_redirected_is_not_delivered() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("watch --notify-url http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (_, body) = read_request(&mut BufReader::new(&stream)).unwrap();
            let status = if body.is_empty() { "200 OK" } else { "302 Found\r\nLocation: /help" };
            write!(&stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        }
    });
    let project = Project::of_tables(&[("a", "SELECT error('no')")]);
    project.daemon(&line).logs("will be sent again: it answers 302");
}

#[test]
fn each_change_of_state_is_posted_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("watch --notify-url http://{}/hook", listener.local_addr().unwrap());
    let (sender, posts) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (_, body) = read_request(&mut BufReader::new(&stream)).unwrap();
            (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
            sender
                .send(serde_json::from_slice::<serde_json::Value>(&body).unwrap()["text"].as_str().unwrap().to_owned())
                .ok();
        }
    });
    let next_post = || posts.recv_timeout(PATIENCE).unwrap().split_once('\n').unwrap().1.to_owned();
    let project =
        Project::of_tables(&[("a", "SELECT error('<!channel>')"), ("careful", "-- @change_mode: manual\nSELECT 1")]);
    let mut daemon = project.daemon(&line);
    assert_eq!(next_post(), "a failed: models/a.sql:1: Invalid Input Error: &lt;!channel&gt;");
    project.report("run", 1);
    daemon.stop();
    let daemon = project.daemon(&line);
    daemon.next();
    project.edit("models/careful.sql", "SELECT 1", "SELECT 2");
    assert!(next_post().starts_with("careful is held"));
    project.table("a", "SELECT 1");
    assert_eq!(next_post(), "a recovered");
}
