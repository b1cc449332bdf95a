//! What each project format gives the compiler. A new one implements these two traits, and joins
//! the list in [`super::Compiler`].

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::analysis::Prelude;
use super::options::Options;
use super::settings::Settings;
use super::target::{Target, TargetDefaults};
use crate::diagnostic::Diagnostic;
use crate::graph::{Definition, Graph, Node};
use crate::ledger::Ledger;
use crate::snapshot::Snapshot;
use crate::sql::translate::Surroundings;
use crate::sql::{TableId, TableName};

/// What a format compiles from.
pub struct Input<'a> {
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub now: DateTime<Utc>,
    /// `None` where only the SQL is wanted, and not what counts as an edit.
    pub ledger: Option<&'a Ledger>,
    /// The nodes of any format whose tables have other names than they do.
    pub tables_by_name: &'a Arc<BTreeMap<TableId, TableName>>,
}

/// It may remember its last results, so that an edit compiles only what it touches.
pub trait Format: Send {
    /// Where its own settings say that tables go, if it has such settings.
    fn target_defaults(&self, _: &Snapshot, _: &Options, _: &Settings) -> Result<Option<TargetDefaults>, Diagnostic> {
        Ok(None)
    }

    /// Adds its nodes to those of the formats before it, and its set-up statements to `prelude`.
    /// `None` if the project has nothing in this format.
    fn compile(
        &mut self,
        input: &Input<'_>,
        graph: &mut Graph,
        prelude: &mut Arc<Prelude>,
    ) -> Result<Option<Arc<dyn Compiled>>, Diagnostic>;
}

/// What a format knows of a project beside its nodes.
pub trait Compiled: Send + Sync {
    /// `node` as it was when `definition` was applied, if that is this format's and can be had again.
    fn revive(&self, _node: &Node, _definition: &Arc<Definition>) -> Option<Node> {
        None
    }

    /// The table behind each name by which a node of another format can refer to one of these.
    fn tables_by_name(&self) -> BTreeMap<TableId, TableName>;

    /// Whether any of its nodes needs [`Input::tables_by_name`].
    fn refers_by_name(&self) -> bool {
        false
    }

    /// Set if its SQL is GoogleSQL that is translated to DuckDB's.
    fn surroundings(&self) -> Option<Arc<Surroundings>> {
        None
    }

    /// Whether it must be compiled again for each run.
    fn reads_clock(&self) -> bool {
        false
    }

    /// Why it compiles and yet cannot be built.
    fn cannot_run(&self) -> Option<&Diagnostic> {
        None
    }

    fn unit_tests(&self) -> Vec<UnitTest> {
        Vec::new()
    }

    /// The tables that it says come from outside.
    fn declarations(&self) -> Vec<TableName> {
        Vec::new()
    }

    /// What the format's own compiler would print.
    fn native_json(&self, _errors: &[Diagnostic]) -> Option<serde_json::Value> {
        None
    }
}

/// A test that brings its own input rows.
pub struct UnitTest {
    pub name: String,
    pub file: String,
    /// The query under test, and the one that gives the expected rows.
    pub queries: Result<[String; 2], String>,
}
