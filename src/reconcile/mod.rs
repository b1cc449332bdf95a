//! One pass: observe, plan, apply, report. Every command and trigger that writes comes through here.

mod admission;
mod adoption;
mod apply;
mod batches;
mod carry_over;
mod checks;
mod derived;
mod exports;
mod failure;
mod half_files;
mod incremental;
mod job;
mod kept;
mod observe;
pub mod operate;
mod operation;
mod overwrites;
mod partitions;
mod pass;
pub mod preview;
mod publish;
mod purged;
mod rebuild;
mod report;
mod request;
mod rest;
mod slices;
mod sources;
mod store;
pub mod verify;
mod waiting;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use chrono::Utc;
use parking_lot::Mutex;

pub use report::*;
pub use request::{Refresh, Request};
pub use store::Store;
pub use workspace::Workspace;

use crate::cancel::Cancel;
use crate::compile::{Compiler, Options, Project};
use crate::digest::Digest;
use crate::ledger::{Branch, Ledger};
use crate::snapshot::{Commit, Snapshot};
use crate::sql::TableId;

/// A compiled project, and where it came from.
#[derive(Clone, Default)]
pub struct Deployment {
    pub project: Project,
    pub options: Options,
    pub root: PathBuf,
    pub commit: Option<Commit>,
    pub branch: Option<Branch>,
}

impl Deployment {
    pub fn compile(compiler: &mut Compiler, snapshot: &Snapshot, options: &Options, ledger: Option<&Ledger>) -> Self {
        Self {
            project: compiler.compile(snapshot, options, options.now.unwrap_or_else(Utc::now), ledger),
            options: options.clone(),
            root: snapshot.root.clone(),
            commit: snapshot.commit.clone(),
            branch: None,
        }
    }

    pub fn revision(&self) -> String {
        let logic = || Digest::of(self.project.graph.nodes.values().map(|node| node.definition.logic)).to_string();
        self.commit.as_ref().map_or_else(logic, |commit| commit.id.clone())
    }

    /// The engine reads relative paths from the working directory, which is the whole process's.
    pub fn enter(&self) -> Result<()> {
        std::env::set_current_dir(&self.root).with_context(|| format!("cannot enter {}", self.root.display()))
    }
}

/// How others follow and steer a reconcile that is under way.
#[derive(Default)]
pub struct Control {
    pub shutdown: Cancel,
    /// Nodes that a newer edit has made pointless to build.
    pub superseded: Mutex<BTreeSet<TableId>>,
    pub progress: Mutex<Progress>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    pub total: usize,
    pub decided: usize,
    /// Each running node, with what it is doing.
    pub running: BTreeMap<TableId, String>,
    pub finished: Vec<NodeReport>,
}
