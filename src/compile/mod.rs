//! A snapshot gives a graph and diagnostics. Nothing here reads a file, a clock or a warehouse.

mod analysis;
mod rill;
pub mod settings;
mod variables;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::graph::{Definition, Graph, Node, Setup};
use crate::snapshot::{Content, Snapshot};
use settings::Settings;

pub const MOST_NODES: usize = 50_000;

/// What the caller adds to the project's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub environment: String,
    pub variables: BTreeMap<String, String>,
    /// A `.env` file from outside the snapshot, which wins over the one inside.
    pub dotenv: Option<Content>,
}

impl Options {
    pub fn is_dev(&self) -> bool {
        self.environment == "dev"
    }
}

#[derive(Clone, Default)]
pub struct Project {
    pub graph: Graph,
    pub settings: Settings,
    rill: Option<Arc<rill::Context>>,
}

impl Project {
    /// The node as it was when `definition` was applied, if it can be compiled to the same logic.
    pub fn revive(&self, definition: &Definition) -> Option<Node> {
        let node = rill::revive(self.rill.as_ref()?, definition.recipe.as_ref()?)?;
        (node.definition.logic == definition.logic).then_some(node)
    }
}

/// Remembers its last results, so that an edit compiles only what it touches.
#[derive(Default)]
pub struct Compiler {
    rill: rill::Cache,
}

impl Compiler {
    pub fn compile(&mut self, snapshot: &Snapshot, options: &Options) -> Project {
        self.try_compile(snapshot, options)
            .unwrap_or_else(|error| Project { graph: Graph::unusable(vec![error]), ..Project::default() })
    }

    fn try_compile(&mut self, snapshot: &Snapshot, options: &Options) -> Result<Project, Diagnostic> {
        let settings = Settings::read(snapshot, &options.environment)?;
        let mut graph = Graph::default();
        graph.setup = Setup {
            time_zone: settings.time_zone.clone(),
            threads: settings.threads.map(usize::from),
            memory_limit: settings.memory_limit.clone(),
            statements: Vec::new(),
        };
        let rill = self.rill.compile(snapshot, options, &settings, &mut graph)?;
        graph.link();
        Ok(Project { graph, settings, rill: Some(rill) })
    }
}
