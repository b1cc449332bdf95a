//! Following a branch.

use std::fs;

use serde_json::json;

use crate::support::{Daemon, Project, Repository, http};

pub fn repository() -> Repository {
    let repository = Repository::new(Project::of_tables(&[("a", "SELECT 1 AS n"), ("b", "FROM a")]));
    repository.push("Add the models");
    repository
}

fn following(repository: &Repository, flags: &str) -> (Project, Daemon) {
    let host = Project::new(&[]);
    let daemon = watch(&host, repository, flags);
    (host, daemon)
}

fn watch(host: &Project, repository: &Repository, flags: &str) -> Daemon {
    host.daemon(format!("watch --git {} --poll 100ms {flags}", repository.bare.display()).trim())
}

#[test]
fn the_warehouse_follows_commits_and_says_which() {
    let repository = repository();
    let (host, daemon) = following(&repository, "");
    daemon.next().did("a:full b:full");
    repository.work.table("b", "SELECT n + 1 AS n FROM a");
    let id = repository.push("Add one");
    assert_eq!(daemon.next().did("b:full").0["revision"], id);
    repository.work.write("README.md", "words");
    let id = repository.push("Write a README");
    assert_eq!(daemon.next().did("").0["revision"], id);
    host.cli("status").says(&id[..8]).says("\"Write a README\" by Test Author");
    host.cli("history").says("\"Add one\" by Test Author").says("built b").says("its SQL changed");
}

#[test]
fn only_committed_content_counts_and_unchanged_data_is_not_loaded_again() {
    let work = Project::new(&[
        (
            "pipeline/models/m.yaml",
            "incremental: true\npartitions: {glob: 'data/*.csv'}\nsql: FROM '{{ .partition.uri }}'",
        ),
        ("pipeline/data/a.csv", "n\n1\n"),
        ("shared/b.csv", "n\n2\n"),
        ("elsewhere/broken.sql", "not sql"),
    ]);
    std::os::unix::fs::symlink("../../shared/b.csv", work.path("pipeline/data/b.csv")).unwrap();
    let repository = Repository::new(work);
    repository.commit("Add a pipeline");
    repository.work.write("pipeline/data/uncommitted.csv", "n\n99\n");
    let host = Project::new(&[]);
    let line = format!("run --git {} --subdir pipeline", repository.work.root.display());
    host.report(&line, 0).did("m:full");
    assert_eq!(host.rows("SELECT n FROM m"), "1 2");
    repository.commit("Add a file");
    fs::remove_dir_all(host.path(".downriver/prod.duckdb.state")).unwrap();
    assert_eq!(host.report(&line, 0).node("m")["partitions"]["loaded"], 1);
}

#[test]
fn a_force_push_a_revert_and_a_moved_tag_are_followed() {
    let repository = repository();
    repository.git("tag -a live -m live");
    repository.git("push -q origin live");
    let ((branch_host, on_branch), (tag_host, on_tag)) =
        (following(&repository, ""), following(&repository, "--branch live"));
    on_branch.next();
    on_tag.next();
    repository.git("checkout -q --orphan fresh");
    repository.git("branch -M main");
    repository.work.table("a", "SELECT 2 AS n");
    repository.push("Start again");
    on_branch.next().did("a:full b:full");
    repository.git("tag -f -a live -m live");
    repository.git("push -q -f origin live");
    on_tag.next().did("a:full b:full");
    repository.work.table("a", "SELECT 3 AS n");
    repository.push("Three");
    on_branch.next();
    repository.git("revert --no-edit HEAD");
    repository.git("push -q origin main");
    on_branch.next();
    assert_eq!((branch_host.rows("FROM b"), tag_host.rows("FROM b")), ("2".into(), "2".into()));
}

#[test]
fn a_commit_that_does_not_compile_is_refused_whole() {
    let repository = repository();
    repository.work.write("models/ticks.yaml", "incremental: true\nrefresh: {every: 1s}\nsql: SELECT now()");
    let good = repository.push("Tick");
    let (host, mut daemon) = following(&repository, "");
    daemon.next();
    repository.work.table("a", "SELECT 2 AS n");
    repository.work.table("typo", "SELEC 1");
    let bad = repository.push("Break it");
    let refusal = std::iter::repeat_with(|| daemon.next()).find(|report| report.0["revision"] == bad).unwrap();
    assert_eq!((&refusal.0["ok"], &refusal.0["errors"][0]["file"]), (&json!(false), &json!("models/typo.sql")));

    daemon.stop();
    fs::remove_dir_all(host.path(".downriver/prod.duckdb.state")).unwrap();
    let daemon = watch(&host, &repository, "");
    assert_eq!(daemon.next_work().did("ticks:incremental").0["revision"], good);
    assert_eq!(host.rows("FROM b"), "1");
    host.cli("status").says("refused").says("models/typo.sql:2");
    repository.work.remove("models/typo.sql");
    repository.push("Mend it");
    crate::support::eventually("the mended commit is built", || host.rows("FROM b") == "2");
    assert_eq!(host.json("status")["refused"], json!(null));
}

#[test]
fn a_submodule_is_refused_by_name() {
    let repository = repository();
    repository.git(&format!("update-index --add --cacheinfo 160000,{},models/vendored", "1".repeat(40)));
    repository.git("commit -q -m Vendor");
    let host = Project::new(&[]);
    host.cli(&format!("run --git {}", repository.work.root.display()))
        .exits(2)
        .says("models/vendored:1: this is a submodule");
    assert_eq!(host.rows("SHOW TABLES"), "");
}

#[test]
fn ten_commits_and_a_signed_webhook_give_one_reconcile() {
    let repository = repository();
    let mut host = Project::new(&[]);
    host.variables.push(("DOWNRIVER_WEBHOOK_SECRET".into(), "It's a Secret to Everybody".into()));
    let daemon = host.daemon(&format!("watch --git {} --poll 1h --listen 0", repository.bare.display()));
    let webhook = format!("{}/webhook", daemon.url());
    assert!(webhook.starts_with("http://127.0.0.1:"));
    daemon.next();
    let push = |n: usize| {
        repository.work.table("a", &format!("SELECT {n} AS n"));
        repository.push("Count")
    };
    let newest = (2..12).map(push).collect::<Vec<_>>().pop().unwrap();
    // The example in GitHub's guide to validating deliveries.
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert_eq!(http(&webhook, &[("X-Hub-Signature-256", signature)], Some("Tampered")).0, 401);
    assert_eq!(http(&webhook, &[("X-Gitlab-Token", "guess")], Some("{}")).0, 401);
    assert_eq!(http(&webhook, &[], Some("{}")).0, 401);
    daemon.stays_quiet(500);
    assert_eq!(http(&webhook, &[("X-Hub-Signature-256", signature)], Some("Hello, World!")).0, 202);
    assert_eq!(daemon.next().0["revision"], newest);
    daemon.stays_quiet(300);
    let newest = push(12);
    assert_eq!(http(&webhook, &[("X-Gitlab-Token", "It's a Secret to Everybody")], Some("{}")).0, 202);
    assert_eq!(daemon.next().0["revision"], newest);
}

#[test]
fn the_branch_owns_its_warehouse() {
    let repository = repository();
    let (host, mut daemon) = following(&repository, "");
    daemon.next();
    let (laptop, database) = (&repository.work, host.database().display().to_string());
    laptop.table("a", "SELECT 666 AS n");
    for is_running in [true, false] {
        laptop.cli(&format!("run --db {database}")).exits(2).says("origin.git");
        laptop.report(&format!("refresh --model a --db {database}"), 0).did("a:full");
        assert_eq!(host.rows("FROM b"), "1");
        is_running.then(|| daemon.stop());
    }
    laptop.report(&format!("run --force --db {database}"), 0);
    assert_eq!(host.rows("FROM b"), "666");
}

#[test]
fn plan_compares_revisions_without_a_warehouse() {
    let repository = repository();
    let work = &repository.work;
    work.write("data.csv", "n\n1\n");
    work.view("seen", "FROM 'data.csv'");
    work.table("wide", "SELECT 1 AS x, 2 AS y");
    work.table("reads_x", "SELECT x FROM wide");
    work.table("reads|y", "SELECT y FROM wide");
    repository.commit("More");
    repository.git("checkout -q -b change");
    work.write("README.md", "words");
    repository.commit("Words");
    work.cli("plan --from main --to HEAD --fail-on full-rebuild").exits(0).says("Nothing to build");
    work.table("wide", "SELECT 1 AS x, 3 AS y");
    repository.commit("Change y");
    work.table("a", "SELECT 'uncommitted'");
    let plan = work.json("plan --from main --to HEAD");
    assert_eq!(
        json!(plan["nodes"].as_array().unwrap().iter().map(|node| &node["name"]).collect::<Vec<_>>()),
        json!(["wide", "reads|y"])
    );
    work.cli("plan --from main --to HEAD --format markdown --fail-on full-rebuild")
        .exits(1)
        .says("| reads\\|y | build | slice, by y, at worst full |");
    work.cli("plan --from nowhere").exits(2).says("no revision `nowhere`");
    assert!(!work.path(".downriver").exists());
}

#[test]
fn with_a_warehouse_plan_shows_holds_and_cost() {
    let repository = Repository::new(crate::partitions::csv_model("incremental: true"));
    let work = &repository.work;
    (1..=2).for_each(|n| work.write(&format!("data/{n}.csv"), format!("n\n{n}\n")));
    work.run();
    work.remove("data/1.csv");
    repository.commit("Start");
    work.edit("models/m.yaml", "SELECT *", "SELECT -n AS n");
    repository.commit("Negate");
    work.cli("plan --from HEAD~ --to HEAD --fail-on hold").exits(1).says("would lose 1 partition").says("2 rows");
}
