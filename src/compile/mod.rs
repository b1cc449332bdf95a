//! A snapshot gives a graph and diagnostics. Nothing here reads a file, a clock or a warehouse.

mod advice;
mod aliases;
mod analysis;
mod dataform;
mod format;
mod indirect;
mod local;
mod macros;
mod options;
mod policies;
mod rendered;
mod rill;
mod row_order;
mod sandbox;
pub mod settings;
mod stamps;
mod target;
mod translation;
mod variables;
mod writes;
mod yaml;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::diagnostic::Diagnostic;
use crate::error::catch_panic;
use crate::graph::{Definition, Graph, Node, Setup};
use crate::ledger::Ledger;
use crate::snapshot::{ProjectKind, Snapshot};
use crate::sql::translate::Surroundings;
use crate::sql::{TableId, TableName};
use analysis::Prelude;
pub use format::UnitTest;
use format::{Compiled, Format, Input};
pub use indirect::Existing;
pub use options::Options;
use rendered::Rendered;
use settings::Settings;
pub use target::{Connection, Target};

pub const MOST_NODES: usize = 50_000;

/// A snapshot, compiled.
#[derive(Clone, Default)]
pub struct Project {
    pub graph: Graph,
    pub settings: Settings,
    pub target: Target,
    pub kind: ProjectKind,
    /// Set if its SQL is GoogleSQL and its warehouse is DuckDB.
    pub translated: Option<Arc<Surroundings>>,
    prelude: Arc<Prelude>,
    formats: Vec<Arc<dyn Compiled>>,
}

impl Project {
    /// `node` as it was when `definition` was applied, if that can be had again.
    pub fn revive(&self, node: &Node, definition: &Arc<Definition>) -> Option<Node> {
        if node.definition.logic == definition.logic {
            return Some(node.clone());
        }
        let by_its_format = || self.formats.iter().find_map(|format| format.revive(node, definition));
        let revived = Rendered::revive(node, definition, self.translated.as_ref()).or_else(by_its_format)?;
        let is_same = revived.id == node.id && revived.definition.logic == definition.logic;
        is_same.then(|| Node { order: node.order.clone(), policy: node.policy.clone(), ..revived })
    }

    /// `graph` with what its SQL reads indirectly, which depends on what the warehouse holds.
    pub fn resolve<'g>(&self, graph: Cow<'g, Graph>, existing: &Existing<'_>) -> Cow<'g, Graph> {
        indirect::resolve(graph, &self.prelude, existing)
    }

    /// Whether it must be compiled again for each run.
    pub fn reads_clock(&self) -> bool {
        self.formats.iter().any(|format| format.reads_clock())
    }

    /// Why it compiles and yet cannot be built.
    pub fn cannot_run(&self) -> Option<&Diagnostic> {
        self.formats.iter().find_map(|format| format.cannot_run())
    }

    pub fn unit_tests(&self) -> Vec<UnitTest> {
        self.formats.iter().flat_map(|format| format.unit_tests()).collect()
    }

    /// The tables that it says come from outside.
    pub fn declarations(&self) -> Vec<TableName> {
        self.formats.iter().flat_map(|format| format.declarations()).collect()
    }

    /// What its format's own compiler would print.
    pub fn native_json(&self, errors: &[Diagnostic]) -> Option<serde_json::Value> {
        self.formats.iter().find_map(|format| format.native_json(errors))
    }

    /// The table behind each name that is not simply a table of the default schema.
    fn tables_by_name(&self) -> BTreeMap<TableId, TableName> {
        if !self.formats.iter().any(|format| format.refers_by_name()) {
            return BTreeMap::new();
        }
        // Where two formats have the same name, the first one's counts.
        let mut names = BTreeMap::from_iter(self.formats.iter().rev().flat_map(|format| format.tables_by_name()));
        names.retain(|name, table| *name != table.id());
        names
    }
}

/// Remembers its last results, so that an edit compiles only what it touches.
pub struct Compiler {
    /// What an environment that defers to production compares the project with.
    pub production: Arc<Ledger>,
    formats: Vec<Box<dyn Format>>,
    tables_by_name: Arc<BTreeMap<TableId, TableName>>,
}

impl Default for Compiler {
    fn default() -> Self {
        let formats: Vec<Box<dyn Format>> = vec![Box::<rill::Rill>::default(), Box::<dataform::Dataform>::default()];
        Self { production: Arc::default(), formats, tables_by_name: Arc::default() }
    }
}

impl Compiler {
    /// Which warehouse a project is for. This reads only its settings, so it is known before the ledger is.
    pub fn target(&self, snapshot: &Snapshot, options: &Options) -> Result<Target, Diagnostic> {
        self.target_with(snapshot, options, &Settings::read(snapshot, &options.environment)?)
    }

    fn target_with(&self, snapshot: &Snapshot, options: &Options, settings: &Settings) -> Result<Target, Diagnostic> {
        let mut each = self.formats.iter().map(|format| format.target_defaults(snapshot, options, settings));
        let defaults = each.find_map(Result::transpose).transpose()?;
        Target::of(snapshot, options, settings, defaults)
    }

    /// `ledger` is the one that the project will be compared with. Without one, it is only inspected.
    pub fn compile(
        &mut self,
        snapshot: &Snapshot,
        options: &Options,
        now: DateTime<Utc>,
        ledger: Option<&Ledger>,
    ) -> Project {
        let compiled = Settings::read(snapshot, &options.environment).and_then(|settings| {
            let project = self.nodes(snapshot, options, settings, now, ledger)?;
            // `ref` in a model prints another node's table, which is known only once that has compiled.
            let names = project.tables_by_name();
            if names == *self.tables_by_name {
                return Ok(project);
            }
            self.tables_by_name = Arc::new(names);
            self.nodes(snapshot, options, project.settings, now, ledger)
        });
        let mut project =
            compiled.unwrap_or_else(|error| Project { graph: Graph::unusable(vec![error]), ..Project::default() });
        project.kind = snapshot.kind();
        let cannot_run = project.cannot_run().cloned();
        let graph = &mut project.graph;
        writes::reject_writes_to_other_nodes(graph);
        writes::check_init_sql(graph);
        macros::connect(graph, &project.prelude);
        graph.link();
        writes::order_readers(graph);
        row_order::mark(graph);
        stamps::mark_used(graph);
        policies::apply(graph, &project.settings, snapshot, options.profile());
        advice::add(graph, &project.settings, snapshot, options.profile());
        if let Some(connection) = project.target.connection() {
            if connection.production.is_some() && !graph.is_unusable {
                sandbox::confine(graph, &self.production, &project.settings.bigquery.dev_suffix);
            }
            graph.setup.datasets =
                graph.nodes.values().flat_map(|node| node.own_tables()).map(|table| table.dataset()).collect();
        }
        if let (Some(error), Some(_)) = (cannot_run, ledger) {
            graph.errors.push(error);
            graph.is_unusable = true;
        }
        project
    }

    fn nodes(
        &mut self,
        snapshot: &Snapshot,
        options: &Options,
        settings: Settings,
        now: DateTime<Utc>,
        ledger: Option<&Ledger>,
    ) -> Result<Project, Diagnostic> {
        let target = self.target_with(snapshot, options, &settings)?;
        let defers = target.connection().is_some_and(|connection| connection.production.is_some());
        let ledger = if defers { ledger.and(Some(&*self.production)) } else { ledger };
        let tables_by_name = &self.tables_by_name;
        let input = Input { snapshot, options, settings: &settings, target: &target, now, ledger, tables_by_name };
        let mut project = Project::default();
        project.graph.setup = Setup {
            time_zone: settings.time_zone.clone(),
            threads: settings.threads.map(|threads| threads.0),
            memory_limit: settings.memory_limit.clone(),
            ..Setup::default()
        };
        for format in &mut self.formats {
            project.formats.extend(format.compile(&input, &mut project.graph, &mut project.prelude)?);
        }
        project.translated = project.formats.iter().rev().find_map(|format| format.surroundings());
        if project.translated.is_some() {
            local::add_sources(&mut project.graph, &project.prelude, &settings);
        }
        Ok(Project { settings, target, ..project })
    }
}

/// Keeps a panic over one file from stopping the others.
fn contained<T>(file: &str, work: impl FnOnce() -> T) -> Result<T, Diagnostic> {
    catch_panic(|| Ok(work())).map_err(|error| Diagnostic::new(file, 1, error))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_of_its_file() {
        let error = super::contained("models/a.sql", || panic!("a fault of ours")).unwrap_err();
        assert!(error.to_string().starts_with("models/a.sql:1: downriver hit an internal error"));
    }
}
