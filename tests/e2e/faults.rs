//! Faults of the machine. Each is named, loses nothing, and is over once its cause is gone.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{Daemon, ENDLESS, Project, Signal, eventually};

const LOG: &str = "incremental: true\npartitions: {glob: 'data/*.csv'}\nsql: FROM '{{ .partition.uri }}'";
const TWENTY_MEGABYTES: &str = "SELECT hash(range) AS n FROM range(2500000)";

fn with_history() -> Project {
    let project = Project::new(&[("models/log.yaml", LOG), ("data/1.csv", "n\n1\n")]);
    project.table("a", "SELECT 1 AS n");
    project
}

fn query(project: &Project, sql: &str) -> String {
    project.call(&["query", "--csv", sql]).exits(0).stdout.lines().skip(1).collect::<Vec<_>>().join(" ")
}

/// Passes over reports until one holds `text`.
#[track_caller]
fn reports(daemon: &Daemon, text: &str) {
    while !daemon.next().0.to_string().contains(text) {}
}

fn recovers(daemon: &Daemon) {
    reports(daemon, "\"ok\":true");
}

/// A small file system in place of the project's `.downriver`, which only the project's commands see.
struct Disk(Child);

impl Disk {
    fn of(project: &mut Project) -> Self {
        fs::create_dir(project.path(".downriver")).unwrap();
        let mut holder = Command::new("unshare");
        holder.args(["-rm", "sh", "-c", "mount -t tmpfs -o size=48m none .downriver && echo && read -r _"]);
        let mut holder =
            holder.current_dir(&project.root).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let is_mounted = BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some();
        assert!(is_mounted, "this test needs user namespaces");
        let disk = Self(holder);
        project.launcher = disk.launcher();
        disk
    }

    fn launcher(&self) -> Vec<String> {
        format!("/usr/bin/nsenter -t {} -U -m -w --preserve-credentials", self.0.id())
            .split(' ')
            .map(String::from)
            .collect()
    }

    fn shell(&self, line: &str) {
        let words = self.launcher();
        assert!(Command::new(&words[0]).args(&words[1..]).args(["sh", "-c", line]).status().unwrap().success());
    }

    fn fill(&self, free_kibibytes: usize) {
        self.shell(&format!(
            "cat /dev/zero >.downriver/filler 2>/dev/null; truncate -s -{free_kibibytes}K .downriver/filler"
        ));
    }
}

#[test]
fn a_disk_that_fills_up() {
    for free_kibibytes in [0, 300, 14_000] {
        let mut project = with_history();
        let disk = Disk::of(&mut project);
        let daemon = project.daemon("watch");
        daemon.next_work();
        project.remove("data/1.csv");
        eventually("the file is missed", || project.cli("status").stdout.contains("1 missing"));
        disk.fill(free_kibibytes);
        project.table("a", TWENTY_MEGABYTES);
        project.write("data/2.csv", "n\n2\n");
        reports(&daemon, "No space left on device");
        assert_eq!(query(&project, "SELECT count(*) IN (1, 2500000), (SELECT min(n) FROM log) FROM a"), "true,1");
        disk.shell("rm .downriver/filler");
        recovers(&daemon);
        assert_eq!(query(&project, "SELECT count(*), (SELECT sum(n) FROM log) FROM a"), "2500000,3");
    }
}

#[test]
fn a_disk_that_is_full_from_the_start() {
    let mut project = with_history();
    let disk = Disk::of(&mut project);
    for free_kibibytes in [0, 4, 8, 12, 16] {
        disk.fill(free_kibibytes);
        project.cli("run").exits(1).says("No space left on device");
        disk.shell("rm .downriver/filler");
        project.cli("run").exits(0);
        disk.shell("rm -r .downriver/*");
    }
}

#[test]
fn a_folder_that_turns_read_only() {
    let mut project = with_history();
    let disk = Disk::of(&mut project);
    let mut daemon = project.daemon("watch");
    daemon.next_work();
    disk.shell("mount --bind -o ro .downriver .downriver");
    project.table("a", "SELECT 2 AS n");
    reports(&daemon, "Read-only file system");
    disk.shell("umount .downriver");
    recovers(&daemon);
    daemon.stop();
    disk.shell("mount --bind -o ro .downriver .downriver");
    project.cli("run").exits(1).says("Read-only file system");
    assert_eq!(query(&project, "FROM a"), "2");
}

#[test]
fn a_warehouse_that_is_replaced_by_a_backup_or_by_junk() {
    let project = with_history();
    project.run();
    let backup = fs::read(project.database()).unwrap();
    project.remove("data/1.csv");
    project.table("a", "SELECT 2 AS n");
    let daemon = project.daemon("watch");
    daemon.next_work();
    project.write(".downriver/prod.duckdb", "no database");
    reports(&daemon, "not a valid DuckDB database");
    assert_eq!(project.read(".downriver/prod.duckdb"), "no database");
    project.write(".downriver/prod.duckdb", backup);
    recovers(&daemon);
    assert_eq!(project.rows("SELECT a.n, log.n FROM a, log"), "2,1");
}

fn is_building(project: &Project) -> bool {
    project.json("status")["nodes"].as_array().unwrap().iter().any(|node| node["state"] == "building")
}

#[test]
fn a_warehouse_that_is_deleted_or_replaced_during_a_build() {
    let project = with_history();
    let daemon = project.daemon("watch");
    daemon.next_work();
    fs::copy(project.database(), project.path("backup")).unwrap();
    for (number, is_replaced) in [(2, false), (3, true)] {
        project.table("a", &format!("SELECT {number} AS n WHERE sleep_ms(1500) IS NULL"));
        eventually("it builds", || is_building(&project));
        match is_replaced {
            true => fs::rename(project.path("backup"), project.database()).unwrap(),
            false => fs::remove_file(project.database()).unwrap(),
        }
        reports(&daemon, "was deleted or replaced during the run");
        recovers(&daemon);
        assert_eq!(project.rows("SELECT a.n, log.n FROM a, log"), format!("{number},1"));
    }
}

#[test]
fn a_backup_that_is_put_beside_the_log_of_a_killed_run() {
    let project = with_history();
    project.run();
    let backup = fs::read(project.database()).unwrap();
    project.table("a", "SELECT 2 AS n");
    project.run();
    project.table("a", "SELECT 3 AS n");
    project.table("b", &format!("{ENDLESS} AND EXISTS (FROM a)"));
    let mut daemon = project.daemon("watch");
    eventually("a is built", || project.cli("query --csv TABLE/**/a").stdout.contains('3') && is_building(&project));
    daemon.signal(Signal::KILL);
    daemon.child.wait().unwrap();
    project.write(".downriver/prod.duckdb", backup);
    project.remove("models/b.sql");
    project.run().did("a:full");
    assert_eq!(project.rows("SELECT a.n, log.n FROM a, log"), "3,1");
}

#[test]
fn a_clock_that_jumps_ahead_and_back() {
    let mut project = Project::new(&[("clock", "+0"), ("data/1.csv", "id,n\n1,1\n")]);
    project.write("models/daily.yaml", "incremental: true\nrefresh: {cron: '0 6 * * *'}\nsql: SELECT now() AS seen");
    project.write("models/merged.yaml", format!("{LOG}\noutput: {{unique_key: id}}"));
    project.launcher = ["/usr/bin/faketime", "-m", "--exclude-monotonic", "-f", "+0", "/usr/bin/env", "-u", "FAKETIME"]
        .map(String::from)
        .into();
    let clock = project.path("clock").display().to_string();
    let settings = [("FAKETIME_TIMESTAMP_FILE", &*clock), ("FAKETIME_NO_CACHE", "1"), ("NO_FAKE_STAT", "1")];
    project.variables.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let run_at = |offset: &str| {
        project.write("clock", offset);
        project.run()
    };
    run_at("+0");
    project.write("data/2.csv", "id,n\n1,2\n");
    run_at("+400d").did("daily:incremental merged:partitions");
    run_at("+400d").did("");
    project.write("data/3.csv", "id,n\n1,3\n");
    run_at("+0").did("merged:partitions");
    project.write("data/2.csv", "id,n\n1,20\n");
    run_at("+1d").did("daily:incremental merged:partitions");
    assert_eq!(project.rows("SELECT n FROM merged"), "3");
}

#[test]
fn a_query_that_never_ends_wherever_it_stands() {
    let cases = [
        format!("pre_exec: {ENDLESS}"),
        format!("partitions: {{sql: '{ENDLESS}'}}"),
        format!("tests: [{{name: own, sql: '{ENDLESS}'}}]"),
        format!("tests: [{{name: late, sql: '{ENDLESS} AND EXISTS (FROM reader)'}}]"),
    ];
    for case in cases {
        let model = |more: &str| format!("materialize: true\nsql: SELECT 1 AS n\n{more}");
        let project = Project::new(&[("models/a.yaml", &model(&format!("{case}\ntimeout: 300ms")))]);
        project.table("reader", "FROM a");
        let daemon = project.daemon("watch");
        reports(&daemon, "timed out after 300ms");
        project.write("models/a.yaml", model(&case.replace("hash(range) = 1", "hash(range) = 2")));
        eventually("it runs again, with no timeout to end it", || is_building(&project));
        project.write("models/a.yaml", model(""));
        eventually("all is well", || project.json("status")["nodes"][1]["state"] == "built" && !is_building(&project));
        project.cli("run").exits(0);
    }
}

#[test]
#[cfg(debug_assertions)]
fn a_panic_in_one_node() {
    let mut project = with_history();
    project.variables.push(("DOWNRIVER_PANIC_ON".into(), "cursed".into()));
    project.table("reader", "FROM a");
    let daemon = project.daemon("watch");
    daemon.next_work();
    project.table("a", "SELECT 2 AS n -- cursed");
    project.write("data/2.csv", "n\n2\n");
    daemon.next_work().did("a:failed log:partitions reader:skipped").says("a", "internal error");
    assert_eq!(project.rows("FROM a"), "1");
    project.table("a", "SELECT 3 AS n");
    daemon.next_work().did("a:full reader:full");
}

#[test]
fn a_build_larger_than_the_memory_limit_spills_and_finishes() {
    let project = Project::new(&[("downriver.yaml", "memory_limit: 60MB")]);
    let rows = "SELECT range AS id, md5(range::VARCHAR) AS text FROM range(1500000)";
    project.table("ranked", &format!("SELECT *, row_number() OVER (ORDER BY text) AS place FROM ({rows})"));
    project.table("total", "SELECT count(DISTINCT text), max(place) FROM ranked");
    project.run();
    project.edit("models/ranked.sql", "1500000", "1500001");
    project.run();
    assert_eq!(project.rows("FROM total"), "1500001,1500001");
    assert!(!project.path(".downriver/prod.duckdb.tmp").exists());
}

#[test]
fn a_file_that_is_written_again_the_same_while_it_is_read() {
    for is_killed in [false, true] {
        let project = Project::of_tables(&[("slow", "SELECT 1 AS n WHERE sleep_ms(700) IS NULL")]);
        project.view("file", "FROM 'a.csv'");
        project.table("sum", "SELECT sum(file.n) AS n FROM file, slow");
        project.table("last", "FROM sum WHERE sleep_ms(700) IS NULL");
        project.write("a.csv", "n\n1\n2\n");
        let mut run = project.command(&["run"]).stderr(Stdio::null()).spawn().unwrap();
        let has =
            |table: &str| project.database().exists() && project.call(&["query", &format!("FROM {table}")]).status == 0;
        eventually("the file is listed", || has("file"));
        project.write("a.csv", "n\n1\n");
        eventually("half of it is read", || has("sum"));
        project.write("a.csv", "n\n1\n2\n");
        if is_killed {
            run.kill().unwrap();
        }
        run.wait().unwrap();
        project.run();
        assert_eq!(project.rows("FROM last"), "3");
        project.run().did("");
    }
}

#[test]
fn a_file_that_a_hook_writes_again_the_same_starts_no_loop_and_no_second_append() {
    let project = Project::new(&[("a.csv", "n\n1\n"), ("models/file.sql", "FROM 'a.csv'")]);
    project.write("models/log.yaml", "incremental: true\nsql: FROM 'a.csv'");
    project.write(
        "models/copy.yaml",
        "materialize: true\nsql: FROM file, log\npost_exec: COPY (SELECT 1 AS n) TO 'a.csv'",
    );
    project.run();
    project.run();
    project.run().did("");
    assert_eq!(project.rows("FROM log"), "1");
}
