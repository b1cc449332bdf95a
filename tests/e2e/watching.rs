//! The daemon on a folder.

use std::fs;
use std::io::Write;
use std::time::Duration;

use duckdb::AccessMode;

use crate::support::{Daemon, ENDLESS, Project, eventually, open};

fn started(models: &[(&str, &str)]) -> (Project, Daemon) {
    let project = Project::of_tables(models).in_dev();
    let daemon = project.daemon("dev");
    daemon.next();
    (project, daemon)
}

fn is_building(project: &Project, name: &str) -> bool {
    project.json(&format!("status --env {}", project.environment))["progress"]["running"].get(name).is_some()
}

#[test]
fn a_save_rebuilds_and_the_build_does_not_trigger_itself() {
    let (project, daemon) = started(&[("a", "SELECT 1 AS n"), ("b", "FROM a"), ("c", "SELECT 1")]);
    project.write("models/a.tmp", "-- @materialize: true\nSELECT 2 AS n");
    fs::rename(project.path("models/a.tmp"), project.path("models/a.sql")).unwrap();
    assert_eq!(daemon.next().did("a:full b:full").0["trigger"], "save");
    assert_eq!(project.rows("FROM b"), "2");
    daemon.stays_quiet(2500);
}

#[test]
fn a_burst_of_saves_is_one_reconcile() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    project.write("staged/a.sql.new", "");
    (0..30).for_each(|index| project.table(&format!("m{index}"), "SELECT 1"));
    assert_eq!(daemon.next_work().nodes().len(), 30);
    daemon.stays_quiet(500);
}

#[test]
fn nested_folders_that_appear_at_once_are_seen() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    project.write("new/deep/down/b.sql", "SELECT 2");
    daemon.next_work().did("b:full");
    daemon.stays_quiet(300);
    project.write("new/deep/down/b.sql", "SELECT 3");
    assert_eq!(daemon.next_work().did("b:full").0["trigger"], "save");
}

#[test]
fn a_save_amid_a_flood_of_events_is_seen() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    daemon.signal(crate::support::Signal::STOP);
    // More than the kernel's queue holds, so the save's own events are lost.
    let queue: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").map_or(16384, |size| size.trim().parse().unwrap());
    (0..queue.min(100_000))
        .for_each(|index| fs::write(project.path(&format!("models/{}.log", index % 2)), "").unwrap());
    project.table("a", "SELECT 2");
    daemon.signal(crate::support::Signal::CONT);
    daemon.next_work().did("a:full");
}

#[test]
fn a_root_that_is_a_swapped_link_is_followed() {
    let host = Project::new(&[("one/a.sql", "SELECT 1"), ("two/a.sql", "SELECT 2")]);
    std::os::unix::fs::symlink("one", host.path("current")).unwrap();
    let daemon = host.daemon("watch --project current --db .downriver/prod.duckdb");
    daemon.next_work();
    std::os::unix::fs::symlink("two", host.path("next")).unwrap();
    fs::rename(host.path("next"), host.path("current")).unwrap();
    daemon.next_work().did("a:full");
    host.write("two/a.sql", "SELECT 3");
    daemon.next_work();
    assert_eq!(host.rows("FROM a"), "3");
}

#[test]
fn a_change_that_sends_no_event_is_found_by_a_rescan() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    // A write through a link in another folder tells the watched folder nothing.
    let elsewhere = project.scratch.path().join("a.sql");
    fs::hard_link(project.path("models/a.sql"), &elsewhere).unwrap();
    std::thread::sleep(Duration::from_millis(300));
    fs::write(elsewhere, "SELECT 2").unwrap();
    assert_eq!(daemon.next_work().did("a:full").0["trigger"], "rescan");
    project.sql("DROP VIEW a");
    daemon.next_work().says("a", "its table is gone");
}

#[test]
fn a_file_that_is_still_being_written_is_waited_for() {
    let project = Project::new(&[("models/log.yaml", "incremental: true\nsql: FROM 'in.csv'"), ("in.csv", "n\n1\n")]);
    let daemon = project.daemon("watch");
    daemon.next_work();
    let mut file = fs::File::create(project.path("in.csv")).unwrap();
    file.write_all(b"n\n12").unwrap();
    daemon.stays_quiet(600);
    file.write_all(b"34\n").unwrap();
    drop(file);
    daemon.next_work();
    assert_eq!(project.rows("FROM log"), "1 1234");
}

#[test]
fn an_edit_upstream_cancels_a_running_model() {
    let (project, daemon) = started(&[
        ("size", "SELECT 1::BIGINT AS n"),
        ("slow", "SELECT count(*) AS n FROM size, range(size.n) r WHERE hash(r.range) > 0"),
    ]);
    project.table("size", "SELECT 100000000000000 AS n");
    eventually("it builds", || is_building(&project, "slow"));
    project.table("size", "SELECT 3::BIGINT AS n");
    daemon.next().says("slow", "cancelled by a newer edit");
    daemon.next().did("size:full slow:full");
    project.table("slow", ENDLESS);
    eventually("it builds", || is_building(&project, "slow"));
    project.table("slow", "SELECT 7");
    daemon.next().did("slow:skipped");
    daemon.next().did("slow:full");
}

#[test]
fn new_data_for_a_running_model_waits_its_turn_and_other_saves_do_not() {
    let project =
        Project::of_tables(&[("slow", "SELECT n, sleep_ms(1500)::INT AS nap FROM 'in.csv' LIMIT 1")]).in_dev();
    project.write("in.csv", "n\n1\n");
    let daemon = project.daemon("dev");
    eventually("it builds", || is_building(&project, "slow"));
    project.table("other", "SELECT 1");
    project.write("in.csv", "n\n2\n");
    daemon.next_work().did("other:full");
    daemon.next_work().did("slow:full");
    daemon.next_work().did("slow:full");
    assert_eq!(project.rows("SELECT n FROM slow"), "2");
}

#[test]
fn a_broken_file_is_reported_and_a_failure_does_not_loop() {
    let (project, daemon) = started(&[("a", "SELECT 1"), ("b", "SELECT 1")]);
    project.table("a", "SELEC");
    assert_eq!(daemon.next().0["errors"][0]["file"], "models/a.sql");
    project.table("a", "SELECT error('boom')");
    daemon.next().did("a:failed");
    project.table("b", "SELECT 2");
    daemon.next().did("a:failed b:full").says("a", "nothing has changed");
    project.table("a", "SELECT 3");
    assert_eq!(daemon.next().0["ok"], true);
}

#[test]
fn commands_work_through_a_busy_daemon_and_a_second_one_is_refused() {
    let (project, daemon) = started(&[("a", "SELECT 41 AS n")]);
    project.cli("dev").exits(2).says("already running");
    project.report("refresh --env dev --model a", 0).did("a:full");
    project.cli("run --env dev --vars x=1").exits(2).says("a daemon keeps this warehouse");
    project.table("slow", ENDLESS);
    eventually("it builds", || is_building(&project, "slow"));
    project.call(&["query", "--env", "dev", "SELECT n + 1 FROM a"]).exits(0).says("42");
    project.cli("history --env dev").exits(0).says("refresh");
    project.cli("plan --env dev").exits(0).says("slow");
    drop(daemon);
}

#[test]
fn the_daemon_waits_for_a_program_that_holds_the_file_and_names_it() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    let dashboard = open(&project.database(), AccessMode::ReadOnly);
    project.table("a", "SELECT 2");
    let holder = format!("PID {}", std::process::id());
    daemon.logs(&holder);
    project.cli("status --env dev").exits(0).says(&holder);
    drop(dashboard);
    daemon.next_work().did("a:full");
}

#[test]
fn a_deleted_warehouse_is_built_again() {
    let (project, daemon) = started(&[("a", "SELECT 1")]);
    fs::remove_dir_all(project.path(".downriver")).unwrap();
    daemon.next_work().says("a", "first build");
    assert!(project.json("status --env dev")["daemon"].is_number());
}

#[test]
fn pause_lasts_through_a_restart() {
    let project = Project::of_tables(&[("a", "SELECT 1")]);
    let mut daemon = project.daemon("watch");
    daemon.next();
    project.cli("pause").exits(0);
    project.table("a", "SELECT 2");
    daemon.stays_quiet(500);
    assert_eq!(daemon.stop(), Some(0));
    let daemon = project.daemon("watch");
    daemon.logs("paused");
    assert_eq!(project.rows("FROM a"), "1");
    project.cli("resume").exits(0);
    daemon.next_work().did("a:full");
}
