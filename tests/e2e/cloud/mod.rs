//! Projects whose warehouse is in BigQuery, and the same handle on one in DuckDB.

pub mod api;
pub mod proxy;
mod rules;
pub mod services;

use std::ops::Deref;

use serde_json::Value;

use crate::support::Project;
use api::API;
use proxy::Proxy;

/// A project with a warehouse of its own in either engine.
pub struct Site {
    project: Project,
    /// The project's dataset, and the way to it.
    bigquery: Option<(String, Proxy)>,
}

impl Deref for Site {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Site {
    pub fn in_duckdb() -> Self {
        Self { project: Project::new(&[("downriver.yaml", "dialect: duckdb\n")]), bigquery: None }
    }

    pub fn in_bigquery() -> Self {
        Self::in_dataset(format!("downriver_test_{:012x}", fastrand::u64(..1 << 48)))
    }

    pub fn in_dataset(dataset: String) -> Self {
        let proxy = Proxy::start();
        let created = serde_json::json!({"datasetReference": {"datasetId": dataset}, "location": "US"});
        assert_eq!(API.call("POST", "datasets", &created).0, 200);
        let settings = format!("  project: {}\n  dataset: {dataset}\n  endpoint: {}\n", API.project, proxy.url);
        let project = Project::new(&[("downriver.yaml", &format!("engine: bigquery\nbigquery:\n{settings}"))]);
        Self { project, bigquery: Some((dataset, proxy)) }
    }

    pub fn is_in_bigquery(&self) -> bool {
        self.bigquery.is_some()
    }

    pub fn dataset(&self) -> &str {
        self.bigquery.as_ref().map_or("main", |(dataset, _)| dataset)
    }

    pub fn proxy(&self) -> &Proxy {
        &self.bigquery.as_ref().unwrap().1
    }

    /// Adds lines to `downriver.yaml`. At first, indented ones go under `bigquery`.
    pub fn configure(&self, lines: &str) {
        self.write("downriver.yaml", self.read("downriver.yaml") + lines + "\n");
    }

    pub fn with_dataform(self) -> Self {
        let (project, dataset) = (if self.is_in_bigquery() { &API.project } else { "shop" }, self.dataset());
        let datasets = format!("defaultDataset: {dataset}\ndefaultAssertionDataset: {dataset}_checks\n");
        self.write("workflow_settings.yaml", format!("defaultProject: {project}\ndefaultLocation: US\n{datasets}"));
        self
    }

    /// A template for BigQuery, pointed at this site's dataset.
    pub fn with_template(self, template: &str) -> Self {
        let own = self.read("downriver.yaml");
        self.remove("downriver.yaml");
        self.cli(&format!("init --engine bigquery --template {template}")).exits(0);
        let written = self.read("downriver.yaml").replace("analytics_123456789", self.dataset());
        let rest = written.lines().skip_while(|line| !line.starts_with("  dataset:")).skip(1);
        self.write("downriver.yaml", own + &Vec::from_iter(rest).join("\n"));
        self
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.project.variables.push((name.to_owned(), value.to_owned()));
    }

    /// The same files on another machine, which has none of this one's state.
    pub fn elsewhere(&self) -> Project {
        let other = Project::new(&[]);
        for entry in walkdir::WalkDir::new(&self.root)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".downriver")
            .flatten()
        {
            let path = entry.path().strip_prefix(&self.root).unwrap().to_str().unwrap();
            entry.file_type().is_file().then(|| other.write(path, self.read(path)));
        }
        other
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        match self.is_in_bigquery() {
            true => drop(self.rows(statements)),
            false => self.project.sql(statements),
        }
    }

    /// Rows are sorted, and joined by spaces.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        if !self.is_in_bigquery() {
            return self.project.rows(query);
        }
        let rows = API.query(self.dataset(), query).unwrap_or_else(|error| panic!("{query}: {error}"));
        let line = |row: &Vec<Value>| Vec::from_iter(row.iter().map(|cell| cell.as_str().unwrap_or("NULL"))).join(",");
        let mut lines: Vec<String> = rows.iter().map(line).collect();
        lines.sort();
        lines.join(" ")
    }

    /// Replaces a table that no node builds. `rows` are like `1,'a' 2,'b'`.
    #[track_caller]
    pub fn source(&self, table: &str, columns: &str, rows: &str) {
        let (name, layout) = table.split_once(' ').unwrap_or((table, ""));
        let named = |(value, name): (&str, &str)| format!("{value} AS {name}");
        let select = |row: &str| {
            format!("SELECT {}", Vec::from_iter(row.split(',').zip(columns.split(',')).map(named)).join(", "))
        };
        let query = Vec::from_iter(rows.split(' ').map(select)).join(" UNION ALL ").replace('@', "DATE ");
        self.sql(&format!(
            "CREATE OR REPLACE TABLE {name} {} AS {query}",
            if self.is_in_bigquery() { layout } else { "" }
        ));
    }

    /// A request about the dataset.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = API.call(method, &format!("datasets/{}{path}", self.dataset()), body);
        assert!(status < 300, "{path}: {answer}");
        answer
    }

    pub fn metadata(&self, table: &str) -> Value {
        self.api("GET", &format!("/tables/{table}"), &Value::Null)
    }

    /// The tables in the dataset whose name has this added.
    pub fn tables(&self, suffix: &str) -> Vec<String> {
        let listed =
            API.call("GET", &format!("datasets/{}{suffix}/tables?maxResults=1000", self.dataset()), &Value::Null).1;
        let names = listed["tables"].as_array().into_iter().flatten().map(|table| &table["tableReference"]["tableId"]);
        let mut names: Vec<String> = names.map(|name| name.as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let Some((dataset, _)) = &self.bigquery else { return };
        let listed = API.call("GET", "datasets?maxResults=1000", &Value::Null).1;
        let names = listed["datasets"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|found| found["datasetReference"]["datasetId"].as_str());
        for name in names.filter(|name| name.starts_with(dataset)) {
            API.call("DELETE", &format!("datasets/{name}?deleteContents=true"), &Value::Null);
        }
    }
}
