//! What waits behind a pause is shown, and is applied only when that is asked for.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, Project, Repository, eventually, http};

const TOKEN: &str = "a-token-for-these-tests";

struct Deployed {
    repository: Repository,
    server: Project,
}

impl Deployed {
    /// It is paused at its first commit.
    fn new() -> (Self, Daemon) {
        let repository = Repository::new(Project::of_tables(&[("a", "SELECT 1 AS n"), ("other", "SELECT 1 AS n")]));
        repository.push("First");
        let mut server = Project::new(&[]);
        server.variables.push(("DOWNRIVER_TOKEN".into(), TOKEN.into()));
        let deployed = Self { repository, server };
        let daemon = deployed.daemon();
        daemon.next_work();
        deployed.server.cli("pause").exits(0);
        (deployed, daemon)
    }

    fn daemon(&self) -> Daemon {
        self.server
            .daemon(&format!("watch --git {} --branch main --poll 50ms --listen 0", self.repository.bare.display()))
    }

    fn push(&self, sql: &str) -> String {
        self.repository.work.table("a", sql);
        let id = self.repository.push("Next");
        eventually("it waits", || self.server.json("status")["waiting_commit"]["id"] == id);
        id
    }
}

fn api(daemon: &Daemon, path: &str, body: Option<Value>) -> (u16, Value) {
    let (authorization, body) = (format!("Bearer {TOKEN}"), body.map(|body| body.to_string()));
    let (status, text) =
        http(&format!("{}/api/{path}", daemon.url()), &[("authorization", &authorization)], body.as_deref());
    (status, serde_json::from_str(&text).unwrap())
}

#[test]
fn a_waiting_commit_is_in_the_plan_and_only_that_commit_is_confirmed() {
    let (deployed, daemon) = Deployed::new();
    let id = deployed.push("SELECT 2 AS n");
    deployed.server.cli("status").says(&format!("waiting     {}", &id[..8]));
    let plan = api(&daemon, "plan", Some(json!({}))).1;
    assert_eq!(
        (&plan["commit"]["id"], &plan["nodes"][0]["name"], &plan["untouched"]),
        (&json!(id), &json!("a"), &json!(1))
    );

    deployed.push("SELECT 3 AS n");
    assert_eq!(api(&daemon, "runs", Some(json!({"confirm": plan["id"]}))).0, 409);
    assert_eq!(deployed.server.rows("FROM a"), "1");
    let plan = api(&daemon, "plan", Some(json!({}))).1;
    assert_eq!(api(&daemon, "runs", Some(json!({"confirm": plan["id"]}))).1["ok"], true);
    assert_eq!(deployed.server.rows("FROM a"), "3");
    assert!(deployed.server.json("status")["waiting_commit"].is_null());
}

#[test]
fn a_bad_commit_behind_a_pause_is_refused_after_a_restart() {
    let (deployed, mut daemon) = Deployed::new();
    let id = deployed.push("SELEC 2");
    daemon.stop();
    let daemon = deployed.daemon();
    daemon.logs("paused");
    api(&daemon, "status", None);
    api(&daemon, "plan", Some(json!({})));
    deployed.server.cli("resume").exits(0);
    daemon.logs(&format!("refused {}", &id[..8]));
    deployed.server.cli("status").exits(2).says("refused");
}

#[test]
fn a_refresh_does_not_deploy_the_waiting_commit() {
    let (deployed, mut daemon) = Deployed::new();
    let first = deployed.server.json("status")["revision"].clone();
    let id = deployed.push("SELECT 2 AS n");
    daemon.stop();
    let daemon = deployed.daemon();
    daemon.logs("paused");
    deployed.server.report("refresh --model other", 0).did("other:full");
    let status = deployed.server.json("status");
    assert_eq!((&status["revision"], &status["waiting_commit"]["id"]), (&first, &json!(id)));
}

#[test]
fn the_default_branch_is_known_by_its_name_and_a_tag_is_no_branch() {
    let (deployed, mut daemon) = Deployed::new();
    let (repository, url) = (&deployed.repository, deployed.repository.bare.display());
    repository.git("tag main");
    repository.git("push -q origin refs/tags/main");
    repository.work.table("a", "SELECT 2 AS n");
    repository.commit("Next");
    repository.git("push -q origin refs/heads/main");
    deployed.server.report(&format!("run --git {url}"), 0).did("a:full");
    daemon.stop();
    deployed.server.report(&format!("run --git {url}"), 0).did("");

    let other = Project::new(&[]);
    other.cli(&format!("run --git {url} --tag main")).exits(0);
    assert_eq!(other.rows("FROM a"), "1");
}

#[test]
fn a_copy_made_during_a_pause_does_not_bring_the_pause_back() {
    let project = Project::of_tables(&[("a", "SELECT 1 AS n")]);
    let daemon = project.daemon("watch");
    daemon.next_work();
    project.cli("pause --wait").exits(0);
    let copy = fs::read(project.database()).unwrap();
    project.cli("resume").exits(0);
    project.table("a", "SELECT 2 AS n");
    daemon.next_work().did("a:full");
    fs::write(project.path("copy"), copy).unwrap();
    fs::rename(project.path("copy"), project.database()).unwrap();
    daemon.next_work().did("a:full");
    assert_eq!((project.rows("FROM a"), &project.json("status")["paused"]), ("2".into(), &json!(false)));
}

#[test]
fn the_api_stops_a_run_that_a_pause_does_not() {
    let (deployed, daemon) = Deployed::new();
    deployed.push(crate::support::ENDLESS);
    api(&daemon, "resume", Some(json!({})));
    eventually("it builds", || !api(&daemon, "status", None).1["progress"]["running"]["a"].is_null());
    assert_eq!(api(&daemon, "pause", Some(json!({}))).1, json!({"paused": true, "still_building": ["a"]}));
    assert_eq!(api(&daemon, "stop", Some(json!({}))).1, json!({"stopped": ["a"]}));
    assert!(api(&daemon, "status", None).1["progress"].is_null());
}
