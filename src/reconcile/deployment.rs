//! A compiled project, and where it came from.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::Utc;

use crate::compile::{Compiler, Options, Project};
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::ledger::{Branch, Ledger};
use crate::snapshot::{Commit, Snapshot};

#[derive(Clone, Default)]
pub struct Deployment {
    pub project: Project,
    pub options: Options,
    /// Where its files are.
    pub root: PathBuf,
    /// Where they would be, for a commit that is only unpacked to be planned.
    pub final_root: Option<PathBuf>,
    pub commit: Option<Commit>,
    pub branch: Option<Branch>,
    pub edition: Edition,
}

/// Two deployments have the same one if only the clock has moved between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edition(u64);

impl Deployment {
    pub fn compile(compiler: &mut Compiler, snapshot: &Snapshot, options: &Options, ledger: Option<&Ledger>) -> Self {
        static EDITIONS: AtomicU64 = AtomicU64::new(1);
        Self {
            project: compiler.compile(snapshot, options, options.now.unwrap_or_else(Utc::now), ledger),
            options: options.clone(),
            root: snapshot.root.clone(),
            final_root: None,
            commit: snapshot.commit.clone(),
            branch: None,
            edition: Edition(EDITIONS.fetch_add(1, Ordering::Relaxed)),
        }
    }

    /// Stands in where there is no project to be had.
    pub fn unusable() -> Self {
        let mut deployment = Self::default();
        deployment.project.graph.is_unusable = true;
        deployment
    }

    /// The commit's id or, for a folder, a digest of the project's logic.
    pub fn revision(&self) -> String {
        let logic = || Digest::of(self.project.graph.nodes.values().map(|node| node.definition.logic)).to_string();
        self.commit.as_ref().map_or_else(logic, |commit| commit.id.clone())
    }

    /// The engine reads relative paths from the working directory, which is the whole process's.
    pub fn enter(&self) -> Result<()> {
        std::env::set_current_dir(&self.root).with_context(|| format!("cannot enter {}", self.root.display()))
    }
}
