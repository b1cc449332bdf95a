//! The wide workload in dbt and SQLMesh, each driven the way that does the least work.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::support::Project;
use crate::timed;
use crate::wide::{self, Edits, MODELS};

pub struct Peer {
    pub name: &'static str,
    folder: Project,
}

impl Peer {
    pub fn dbt() -> Self {
        let folder = Project::new(&[
            (
                "dbt_project.yml",
                "name: wide\nprofile: wide\nflags: {send_anonymous_usage_stats: false}\nmodels: {+materialized: table}\n",
            ),
            (
                "profiles.yml",
                "wide:\n  target: prod\n  outputs:\n    prod: {type: duckdb, path: peer.duckdb, schema: wide, threads: 2}\n",
            ),
        ]);
        Self { name: "dbt", folder }
    }

    pub fn sqlmesh() -> Self {
        let settings = "gateways: {local: {connection: {type: duckdb, database: peer.duckdb}}}\n\
            model_defaults: {dialect: duckdb}\ndisable_anonymized_analytics: true\n";
        Self { name: "sqlmesh", folder: Project::new(&[("config.yaml", settings)]) }
    }

    pub fn database(&self) -> PathBuf {
        self.folder.path("peer.duckdb")
    }

    /// Writes the models that differ, and times the command that brings the warehouse up to date.
    pub fn apply(&self, edits: Edits) -> Duration {
        let is_dbt = self.name == "dbt";
        for index in 0..MODELS {
            let text = match is_dbt {
                true => wide::sql(index, edits, &|other| format!("{{{{ ref('{}') }}}}", wide::name(other))),
                false => format!(
                    "MODEL (name wide.{}, kind FULL);\n{}",
                    wide::name(index),
                    wide::sql(index, edits, &|other| format!("wide.{}", wide::name(other)))
                ),
            };
            let path = format!("models/{}.sql", wide::name(index));
            if !self.folder.path(&path).exists() || self.folder.read(&path) != text {
                self.folder.write(&path, text);
            }
        }
        let arguments = match (is_dbt, self.folder.path("state").exists()) {
            (true, false) => "run",
            (true, true) => "run --select state:modified+ --state state",
            (false, _) => "plan --auto-apply --no-prompts",
        };
        let mut command = Command::new(format!("{0}/target/peers/{1}/bin/{1}", env!("CARGO_MANIFEST_DIR"), self.name));
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder.root)
            .env("HOME", self.folder.scratch.path())
            .env("DO_NOT_TRACK", "1");
        let time = timed(|| {
            let output = command.output().expect("`make bench` installs the peers");
            assert!(
                output.status.success(),
                "{}{}",
                String::from_utf8_lossy(&output.stdout),
                String::from_utf8_lossy(&output.stderr)
            );
        });
        if is_dbt {
            self.folder.write("state/manifest.json", self.folder.read("target/manifest.json"));
        }
        time
    }
}
