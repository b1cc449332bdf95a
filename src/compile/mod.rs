//! A snapshot gives a graph and diagnostics. Nothing here reads a file, a clock or a warehouse.

mod aliases;
mod analysis;
mod dataform;
mod indirect;
mod macros;
mod policies;
mod rendered;
mod rill;
mod row_order;
mod sandbox;
pub mod settings;
mod stamps;
mod target;
mod variables;
mod writes;
mod yaml;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::diagnostic::{Diagnostic, catch_panic};
use crate::graph::{Definition, Graph, Naming, Node, Setup};
use crate::ledger::Ledger;
use crate::snapshot::{Content, Snapshot};
use crate::sql::{Dialect, TableId, TableName};
pub use indirect::Existing;
use rendered::Rendered;
use settings::Settings;
pub use target::{Connection, Target};

pub const MOST_NODES: usize = 50_000;

/// What the caller adds to the project's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub environment: String,
    pub variables: BTreeMap<String, String>,
    pub naming: Naming,
    /// Wins over the settings.
    pub engine: Option<settings::Engine>,
    /// A `.env` file from outside the snapshot, which wins over the one inside.
    pub dotenv: Option<Content>,
    /// What `Date` gives in JavaScript, if not the present.
    pub now: Option<DateTime<Utc>>,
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
    pub target: Target,
    pub dataform: Option<Arc<dataform::Compiled>>,
    /// Why it compiles and yet cannot be built.
    pub cannot_run: Option<Diagnostic>,
    /// Whether it must be compiled again for each run.
    pub reads_clock: bool,
    rill: Option<Arc<rill::Context>>,
}

impl Project {
    /// `node` as it was when `definition` was applied, if that can be had again.
    pub fn revive(&self, node: &Node, definition: &Arc<Definition>) -> Option<Node> {
        let as_model = || rill::revive(self.rill.as_ref()?, definition.recipe.as_ref()?);
        Rendered::revive(node, definition)
            .or_else(as_model)
            .filter(|revived| revived.id == node.id && revived.definition.logic == definition.logic)
            .map(|revived| Node { order: node.order.clone(), ..revived })
    }

    /// `graph` with what its SQL reads indirectly, which depends on what the warehouse holds.
    pub fn resolve<'g>(&self, graph: Cow<'g, Graph>, existing: &Existing<'_>) -> Cow<'g, Graph> {
        match &self.rill {
            Some(context) => indirect::resolve(graph, &context.prelude, existing),
            None => graph,
        }
    }
}

/// Remembers its last results, so that an edit compiles only what it touches.
#[derive(Default)]
pub struct Compiler {
    /// What `dev` in BigQuery compares the project with.
    pub production: Arc<Ledger>,
    rill: rill::Cache,
    dataform: dataform::Cache,
    tables_by_name: Arc<BTreeMap<TableId, TableName>>,
}

impl Compiler {
    /// `ledger` is the one that the project will be compared with. Without one, it is only looked at.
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
            let names = tables_by_name(&project);
            if names == *self.tables_by_name {
                return Ok(project);
            }
            self.tables_by_name = Arc::new(names);
            self.nodes(snapshot, options, project.settings, now, ledger)
        });
        let mut project =
            compiled.unwrap_or_else(|error| Project { graph: Graph::unusable(vec![error]), ..Project::default() });
        let graph = &mut project.graph;
        writes::reject_writes_to_other_nodes(graph);
        writes::check_init_sql(graph);
        if let Some(context) = &project.rill {
            macros::connect(graph, &context.prelude);
        }
        graph.link();
        writes::order_readers(graph);
        row_order::mark(graph);
        stamps::mark_used(graph);
        policies::apply(graph, &project.settings, snapshot, options.is_dev());
        if project.target.connection().is_some() {
            if options.is_dev() && !graph.is_unusable {
                sandbox::confine(graph, &self.production, &project.settings.bigquery.dev_suffix);
            }
            graph.setup.datasets =
                graph.nodes.values().flat_map(|node| node.own_tables()).map(|table| table.dataset()).collect();
        }
        if let Some(error) = project.cannot_run.clone().filter(|_| ledger.is_some()) {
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
        let mut project = Project::default();
        project.graph.setup = Setup {
            time_zone: settings.time_zone.clone(),
            threads: settings.threads.map(usize::from),
            memory_limit: settings.memory_limit.clone(),
            ..Setup::default()
        };
        let config = dataform::Config::read(snapshot, options, &settings)?;
        project.target = Target::of(snapshot, options, &settings, config.as_ref())?;
        let connection = project.target.connection();
        let home = connection.map(|connection| &connection.home);
        let rill = self.rill.compile(snapshot, options, &settings, home, &self.tables_by_name, &mut project.graph)?;
        let names_bigquery = settings.engine == Some(settings::Engine::BigQuery) || settings.bigquery.dataset.is_some();
        let is_for_bigquery =
            settings.dialect.map_or(names_bigquery || config.is_some(), |dialect| dialect == Dialect::GoogleSql);
        if let Some(model) = project.graph.nodes.values().next().filter(|_| is_for_bigquery && home.is_none()) {
            let error = model.error("this model is in GoogleSQL, and only Dataform actions are translated to DuckDB");
            return Err(error.hint("if all of the project's SQL is DuckDB's, put `dialect: duckdb` in downriver.yaml"));
        }
        if let Some(mut config) = config {
            config.home = home.cloned();
            config.is_translated = home.is_none() && settings.dialect != Some(Dialect::DuckDb);
            project.cannot_run = home.filter(|home| home.project.is_empty()).map(|_| {
                Diagnostic::new(&config.file, 1, "BigQuery needs a project")
                    .hint("set `defaultProject`, or `bigquery: {project: …}` in downriver.yaml")
            });
            let can_run = project.cannot_run.is_none();
            let ledger =
                if connection.is_some() && options.is_dev() { ledger.and(Some(&*self.production)) } else { ledger };
            let input = dataform::Input {
                snapshot,
                config: &config,
                prelude: &rill.prelude,
                settings: &settings,
                now,
                ledger,
                is_dev: options.is_dev(),
                can_run,
            };
            let (compiled, reads_clock) = self.dataform.compile(&input, &mut project.graph)?;
            (project.dataform, project.reads_clock) = (Some(Arc::new(compiled)), reads_clock);
        }
        Ok(Project { settings, rill: Some(rill), ..project })
    }
}

/// Keeps a panic over one file from stopping the others.
fn contained<T>(file: &str, work: impl FnOnce() -> T) -> Result<T, Diagnostic> {
    catch_panic(|| Ok(work())).map_err(|error| Diagnostic::new(file, 1, error))
}

/// The table behind each name that is not simply a table of the default schema.
fn tables_by_name(project: &Project) -> BTreeMap<TableId, TableName> {
    let is_action = |node: &Node| node.definition.file.starts_with("definitions/") && !node.policy.reruns_on_its_rows;
    let models: Vec<&Node> = project.graph.nodes.values().map(|node| &**node).filter(|node| !is_action(node)).collect();
    if models.iter().all(|model| model.after.is_empty()) {
        return BTreeMap::new();
    }
    let mut names = project.dataform.as_ref().map(|compiled| compiled.tables_by_name()).unwrap_or_default();
    names.extend(models.iter().map(|model| (TableId::from_parts(&[model.name()]), model.table().clone())));
    names.retain(|name, table| *name != table.id());
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_of_its_file() {
        let error = super::contained("models/a.sql", || panic!("a fault of ours")).unwrap_err();
        assert!(error.to_string().starts_with("models/a.sql:1: downriver hit an internal error"));
    }
}
