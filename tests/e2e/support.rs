//! Drives the binary in a temporary folder. The benchmark uses this too.
#![allow(dead_code)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use duckdb::{AccessMode, Config, Connection};
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_downriver");
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Runs until it is interrupted.
pub const ENDLESS: &str = "SELECT count(*) AS n FROM range(100000000000000) WHERE hash(range) = 1";

pub struct Project {
    pub scratch: TempDir,
    pub root: PathBuf,
    /// The environment whose warehouse `rows` and `sql` open.
    pub environment: &'static str,
    pub variables: Vec<(String, String)>,
    /// A program and its arguments, through which the binary is started.
    pub launcher: Vec<String>,
}

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("project");
        fs::create_dir(&root).unwrap();
        let project = Self { scratch, root, environment: "prod", variables: Vec::new(), launcher: Vec::new() };
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    /// A project of table models, each given by name and SQL.
    pub fn of_tables(models: &[(&str, &str)]) -> Self {
        let project = Self::new(&[]);
        models.iter().for_each(|(name, sql)| project.table(name, sql));
        project
    }

    /// A Dataform project in DuckDB's SQL, each action given by name and SQLX.
    pub fn of_actions(actions: &[(&str, &str)]) -> Self {
        let settings =
            "defaultProject: shop\ndefaultLocation: EU\ndefaultDataset: main\ndefaultAssertionDataset: checks\n";
        let project = Self::new(&[("workflow_settings.yaml", settings), ("downriver.yaml", "dialect: duckdb\n")]);
        actions.iter().for_each(|(name, sqlx)| project.action(name, sqlx));
        project
    }

    pub fn action(&self, name: &str, sqlx: &str) {
        self.write(&format!("definitions/{name}.sqlx"), sqlx);
    }

    pub fn in_dev(self) -> Self {
        Self { environment: "dev", ..self }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn table(&self, name: &str, sql: &str) {
        self.write(&format!("models/{name}.sql"), format!("-- @materialize: true\n{sql}\n"));
    }

    pub fn view(&self, name: &str, sql: &str) {
        self.write(&format!("models/{name}.sql"), sql);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        assert!(self.read(path).contains(old), "{path} has no {old}");
        self.write(path, self.read(path).replace(old, new));
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub fn parquet(&self, path: &str, query: &str) {
        self.write(path, "");
        let target = self.path(path).display().to_string().replace('\'', "''");
        Connection::open_in_memory()
            .unwrap()
            .execute_batch(&format!("COPY ({query}) TO '{target}' (FORMAT parquet)"))
            .unwrap();
    }

    /// The binary with a home of its own, so that it finds no credentials but a test's.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.launcher.iter().map(String::as_str).chain([BINARY]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().env("HOME", self.scratch.path()).current_dir(&self.root);
        // Without these, a cloud client would ask the machine's metadata server.
        command.env("GOOGLE_APPLICATION_CREDENTIALS", self.scratch.path().join("no-key.json"));
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(self.variables.clone());
        command.args(arguments).stdin(Stdio::null());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Output { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Arguments are split at spaces.
    pub fn cli(&self, line: &str) -> Output {
        self.call(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.cli(&format!("{line} --json")).json()
    }

    #[track_caller]
    pub fn report(&self, line: &str, status: i32) -> Report {
        Report(self.cli(&format!("{line} --json")).exits(status).json())
    }

    #[track_caller]
    pub fn run(&self) -> Report {
        self.report(&format!("run --env {}", self.environment), 0)
    }

    pub fn database(&self) -> PathBuf {
        self.path(&format!(".downriver/{}.duckdb", self.environment))
    }

    /// Reads the warehouse as another program would. Rows are sorted, and joined by spaces.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        rows_of(&open(&self.database(), AccessMode::ReadOnly), query)
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        fs::create_dir_all(self.database().parent().unwrap()).unwrap();
        open(&self.database(), AccessMode::ReadWrite).execute_batch(statements).unwrap();
    }

    pub fn daemon(&self, line: &str) -> Daemon {
        Daemon::start(self.command(&line.split(' ').chain(["--json"]).collect::<Vec<_>>()))
    }

    /// Builds into an empty warehouse, and compares every model's columns and rows.
    #[track_caller]
    pub fn assert_same_as_from_scratch(&self) {
        let folder = tempfile::tempdir().unwrap();
        let fresh = folder.path().join("fresh.duckdb");
        self.call(&["run", "--env", self.environment, "--db", fresh.to_str().unwrap()]).exits(0);
        let (fresh, actual) = (open(&fresh, AccessMode::ReadOnly), open(&self.database(), AccessMode::ReadOnly));
        for name in models_in(&fresh) {
            assert_eq!(
                content_of(&actual, &name),
                content_of(&fresh, &name),
                "{name} differs from a build from scratch"
            );
        }
    }
}

pub fn open(database: &Path, mode: AccessMode) -> Connection {
    // A daemon may be holding it for a moment.
    let started = Instant::now();
    loop {
        match Connection::open_with_flags(database, Config::default().access_mode(mode.clone()).unwrap()) {
            Ok(connection) => return connection,
            Err(error) => assert!(error.to_string().contains("lock") && started.elapsed() < PATIENCE, "{error}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn texts(connection: &Connection, query: &str) -> Vec<String> {
    let mut statement = connection.prepare(query).unwrap_or_else(|error| panic!("{query}: {error}"));
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
pub fn rows_of(connection: &Connection, query: &str) -> String {
    texts(connection, &format!("SELECT concat_ws(',', *COLUMNS(*)) FROM (SELECT coalesce(COLUMNS(*)::VARCHAR, 'NULL') FROM ({query})) ORDER BY 1")).join(" ")
}

pub fn models_in(connection: &Connection) -> Vec<String> {
    let query = "SELECT format('\"{}\".\"{}\"', table_schema, table_name) FROM information_schema.tables
        WHERE NOT starts_with(table_schema, '_downriver') AND NOT starts_with(table_name, '_downriver') ORDER BY 1";
    texts(connection, query)
}

pub fn content_of(connection: &Connection, table: &str) -> (Vec<String>, String) {
    (
        texts(connection, &format!("SELECT column_name || ' ' || column_type FROM (DESCRIBE FROM {table})")),
        rows_of(connection, &format!("FROM {table}")),
    )
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    pub fn nodes(&self) -> &[Value] {
        self.0["nodes"].as_array().unwrap()
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> &Value {
        self.nodes().iter().find(|node| node["name"] == name).unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }

    /// Every node that was touched, sorted: `name:scope` if it was built, else `name:outcome`.
    pub fn summary(&self) -> String {
        let touched = self.nodes().iter().filter(|node| node["outcome"] != "unchanged");
        let what = |node: &Value| {
            node[if node["outcome"] == "built" { "scope" } else { "outcome" }].as_str().unwrap().to_owned()
        };
        let mut parts: Vec<String> =
            touched.map(|node| format!("{}:{}", node["name"].as_str().unwrap(), what(node))).collect();
        parts.sort();
        parts.join(" ")
    }

    #[track_caller]
    pub fn did(self, summary: &str) -> Self {
        assert_eq!(self.summary(), summary, "{}", self.0);
        self
    }

    #[track_caller]
    pub fn says(self, name: &str, text: &str) -> Self {
        assert!(self.node(name).to_string().contains(text), "no `{text}` in {}", self.node(name));
        self
    }
}

pub struct Daemon {
    pub child: Child,
    pub reports: mpsc::Receiver<Report>,
    log: Arc<Mutex<String>>,
}

impl Daemon {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (BufReader::new(child.stdout.take().unwrap()), BufReader::new(child.stderr.take().unwrap()));
        let (sender, reports) = mpsc::channel();
        std::thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(Report(serde_json::from_str(&line).unwrap())))
        });
        let log = Arc::<Mutex<String>>::default();
        let shared = log.clone();
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).for_each(|line| shared.lock().unwrap().push_str(&(line + "\n")))
        });
        Self { child, reports, log }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn next(&self) -> Report {
        self.reports.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no report; the log has:\n{}", self.log()))
    }

    /// The next report that touched anything.
    #[track_caller]
    pub fn next_work(&self) -> Report {
        std::iter::repeat_with(|| self.next()).find(|report| !report.summary().is_empty()).unwrap()
    }

    #[track_caller]
    pub fn stays_quiet(&self, millis: u64) {
        if let Ok(report) = self.reports.recv_timeout(Duration::from_millis(millis)) {
            panic!("an unexpected report: {}", report.0);
        }
    }

    #[track_caller]
    pub fn logs(&self, text: &str) {
        let started = Instant::now();
        while !self.log().contains(text) {
            assert!(started.elapsed() < PATIENCE, "no `{text}` in the log:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The address of `--listen 0`.
    pub fn url(&self) -> String {
        self.logs("listening on ");
        self.log().split("listening on ").nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
    }

    /// A field of its `/proc` status that is a size, such as `VmRSS`.
    pub fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns the exit status.
    pub fn stop(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs git with no configuration but an identity. Returns what it printed.
#[track_caller]
pub fn git(folder: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new("git");
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").current_dir(folder);
    let output = command
        .args(["-c", "user.name=Test Author", "-c", "user.email=author@example.com"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A work tree, and the bare repository that it pushes to.
pub struct Repository {
    pub work: Project,
    pub bare: PathBuf,
}

impl Repository {
    pub fn new(work: Project) -> Self {
        let bare = work.scratch.path().join("origin.git");
        git(work.scratch.path(), &["init", "-q", "--bare", "-b", "main", "origin.git"]);
        git(&work.root, &["init", "-q", "-b", "main"]);
        git(&work.root, &["remote", "add", "origin", bare.to_str().unwrap()]);
        Self { work, bare }
    }

    pub fn git(&self, line: &str) -> String {
        git(&self.work.root, &line.split(' ').collect::<Vec<_>>())
    }

    pub fn commit(&self, subject: &str) -> String {
        self.git("add -A");
        git(&self.work.root, &["commit", "-q", "--allow-empty", "-m", subject]);
        self.git("rev-parse HEAD")
    }

    pub fn push(&self, subject: &str) -> String {
        let id = self.commit(subject);
        self.git("push -q -f origin main");
        id
    }
}

/// A request to a server on loopback. A body makes it a POST. Returns the status and the body.
pub fn http(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> (u16, String) {
    let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let request = ureq::http::Request::builder().uri(url).method(if body.is_some() { "POST" } else { "GET" });
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = agent.run(request.body(body.unwrap_or_default()).unwrap()).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// Writes GA4 export files from the generator in `scripts`.
pub struct Export(Connection);

impl Export {
    pub fn new() -> Self {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(include_str!("../../scripts/ga4_export.sql")).unwrap();
        Self(connection)
    }

    /// The name of a day's shard, counting from the generator's first.
    pub fn date(day: u64) -> String {
        (chrono::NaiveDate::from_ymd_opt(2026, 10, 1).unwrap() + chrono::Days::new(day)).format("%Y%m%d").to_string()
    }

    pub fn write(&self, path: &Path, query: &str) {
        self.0.execute_batch(&format!("COPY ({query}) TO '{}' (FORMAT parquet)", path.display())).unwrap();
    }

    pub fn write_day(&self, project: &Project, day: u64, sessions: u64) -> PathBuf {
        let path = project.path(&format!("data/events_{}.parquet", Self::date(day)));
        self.write(&path, &format!("FROM ga4_day({day}, {sessions})"));
        path
    }
}

/// Dataform's own compiler, which `make` installs, set up to run on a copy of `project`. `core`
/// names the package to take for `@dataform/core`.
pub fn official_compile(project: &Project, core: &str) -> Command {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/js/node_modules");
    assert!(tools.exists(), "Dataform's compiler is missing; `make test` installs it");
    let copy = project.scratch.path().join("official");
    let copy_folder =
        |from: &Path, to: &Path| assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
    let _ = fs::remove_dir_all(&copy);
    copy_folder(&project.root, &copy);
    fs::create_dir_all(copy.join("node_modules/@dataform")).unwrap();
    copy_folder(&tools.join(core), &copy.join("node_modules/@dataform/core"));
    fs::write(copy.join("package.json"), r#"{"dependencies": {"@dataform/core": "*"}}"#).unwrap();
    let mut command = Command::new(tools.join(".bin/dataform"));
    command.env("HOME", project.scratch.path()).current_dir(copy).args(["compile", "--json"]);
    command
}
