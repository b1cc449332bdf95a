//! Dataform projects: SQLX, JavaScript and `actions.yaml`, compiled on an embedded QuickJS.

mod action;
mod clock;
mod config;
mod engine;
mod evaluations;
mod link;
mod nodes;
mod spelling;
mod sqlx;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};

use config::Config;
use link::Compiled;

use super::analysis::Prelude;
use super::format::{self, Format, UnitTest};
use super::local;
use super::options::Options;
use super::settings::Settings;
use super::target::TargetDefaults;
use super::translation::lone_query;
use crate::diagnostic::Diagnostic;
use crate::graph::{Definition, Graph, Node, Profile};
use crate::ledger::Ledger;
use crate::snapshot::{Snapshot, extension, file_name};
use crate::sql::translate::{NoCatalog, Surroundings};
use crate::sql::{Dialect, TableId, TableName};
use action::{Known, List, Target};
use clock::{Clock, PROBE_DISTANCE};
use engine::{Files, Job};
use evaluations::Evaluations;
use link::Linked;
use nodes::Maker;

struct Input<'a> {
    pub snapshot: &'a Snapshot,
    pub config: &'a Config,
    pub prelude: &'a Prelude,
    pub settings: &'a Settings,
    pub now: DateTime<Utc>,
    /// `None` where only the SQL is wanted, and not what counts as an edit.
    pub ledger: Option<&'a Ledger>,
    pub profile: Profile,
    pub can_run: bool,
}

#[derive(Default)]
pub struct Dataform {
    evaluations: Evaluations,
    nodes: HashMap<Target, (Linked, Arc<Node>)>,
    made_with: Option<(Prelude, Profile, bool, Option<Arc<Surroundings>>)>,
    /// It stays the same from one compile to the next, so that its evaluation can be kept.
    probe: Option<DateTime<Utc>>,
    /// Anchors of edits that may not be in the ledger, as when their build has failed.
    anchors: HashMap<Target, Arc<Definition>>,
}

/// A project's actions.
struct Actions {
    compiled: Compiled,
    reads_clock: bool,
    cannot_run: Option<Diagnostic>,
    surroundings: Option<Arc<Surroundings>>,
}

impl Format for Dataform {
    fn target_defaults(
        &self,
        snapshot: &Snapshot,
        options: &Options,
        settings: &Settings,
    ) -> Result<Option<TargetDefaults>, Diagnostic> {
        let Some(config) = Config::read(snapshot, options, settings)? else { return Ok(None) };
        let Target { database, schema, name } = config.default_target();
        Ok(Some(TargetDefaults { project: database, dataset: schema, prefix: name, location: config.location() }))
    }

    fn compile(
        &mut self,
        input: &format::Input<'_>,
        graph: &mut Graph,
        prelude: &mut Arc<Prelude>,
    ) -> Result<Option<Arc<dyn format::Compiled>>, Diagnostic> {
        let format::Input { snapshot, options, settings, now, ledger, .. } = *input;
        let Some(mut config) = Config::read(snapshot, options, settings)? else { return Ok(None) };
        config.home = input.target.connection().map(|connection| connection.home.clone());
        config.is_translated = config.home.is_none() && settings.dialect != Some(Dialect::DuckDb);
        let cannot_run = config.home.as_ref().filter(|home| home.project.is_empty()).map(|_| {
            Diagnostic::new(&config.file, 1, "BigQuery needs a project")
                .hint("set `defaultProject`, or `bigquery: {project: …}` in downriver.yaml")
        });
        let can_run = cannot_run.is_none();
        let input =
            Input { snapshot, config: &config, prelude, settings, now, ledger, profile: options.profile(), can_run };
        Ok(Some(Arc::new(Actions { cannot_run, ..self.add_actions(&input, graph)? })))
    }
}

impl Dataform {
    fn add_actions(&mut self, input: &Input<'_>, graph: &mut Graph) -> Result<Actions, Diagnostic> {
        let is_javascripts =
            |path: &&String| !path.starts_with("models/") && !path.starts_with("sources/") && *path != ".env";
        let files: Files = Arc::new(
            input
                .snapshot
                .files
                .iter()
                .filter(|(path, _)| is_javascripts(path))
                .map(|(path, content)| (path.clone(), content.clone()))
                .collect(),
        );
        let job = job_for(input, &files, graph);
        let evaluation = self.evaluations.get(&files, &job, &input.config.file)?;
        let compiled = link::link(input.config, &evaluation, &job.foreign);
        let surroundings = input.config.is_translated.then(|| Arc::new(surroundings_of(&compiled, input.settings)));
        let Input { prelude, config, profile, can_run, .. } = *input;
        let maker = Maker { prelude, config, profile, can_run, surroundings: surroundings.as_ref() };
        let made_with = Some((prelude.clone(), profile, can_run, surroundings.clone()));
        let mut earlier = std::mem::take(&mut self.nodes);
        if std::mem::replace(&mut self.made_with, made_with.clone()) != made_with {
            earlier.clear();
        }
        let mut clock = Clock {
            input,
            files: &files,
            job: &job,
            maker: &maker,
            evaluations: &mut self.evaluations,
            at: BTreeMap::new(),
        };
        let probe = *self.probe.get_or_insert(input.now + PROBE_DISTANCE);
        graph.errors.extend(compiled.errors.iter().cloned());
        for linked in &compiled.actions {
            let id = input.config.table(&linked.target).id();
            if let Some(files) = files_for(input, &compiled, linked) {
                local::add_view(graph, prelude, &linked.target.name, config.table(&linked.target), &files);
                continue;
            }
            if matches!(linked.action.list, List::Declarations | List::Tests) {
                graph.errors.extend(linked.errors.iter().cloned());
                graph.declared.extend((linked.action.list == List::Declarations).then_some(id));
                continue;
            }
            let source = source_of(&files, linked);
            let known = earlier
                .remove(&linked.target)
                .filter(|(known, node)| known == linked && node.source == source)
                .map(|(_, node)| node);
            let made = match known {
                _ if !linked.errors.is_empty() => Err(linked.errors.clone()),
                Some(node) => Ok(node),
                None => maker.node(linked, &source).map(Arc::new).map_err(|error| vec![error]),
            };
            let ledger = if evaluation.has_read_clock && input.can_run { input.ledger } else { None };
            match (made, ledger) {
                (Err(errors), _) => graph.reject(id, errors),
                (Ok(node), ledger) => {
                    self.nodes.insert(linked.target.clone(), (linked.clone(), node.clone()));
                    let anchored = ledger
                        .map(|ledger| clock.anchored(linked, &node, ledger, self.anchors.get(&linked.target), probe));
                    self.anchors.extend(anchored.iter().map(|node| (linked.target.clone(), node.definition.clone())));
                    graph.add(anchored.map_or(node, Arc::new));
                }
            }
        }
        let instants: Vec<i64> = clock.at.keys().map(DateTime::timestamp_millis).chain([job.now]).collect();
        self.evaluations.keep_only(&instants);
        Ok(Actions { compiled, reads_clock: evaluation.has_read_clock, cannot_run: None, surroundings })
    }
}

fn surroundings_of(compiled: &Compiled, settings: &Settings) -> Surroundings {
    let mut surroundings = Surroundings::new(settings.time_zone.as_deref());
    for fields in compiled.actions.iter().map(|linked| &linked.action.fields) {
        for pieces in [&fields.queries, &fields.pre_ops, &fields.post_ops] {
            surroundings.learn_routines(&spelling::joined(pieces));
        }
    }
    surroundings
}

/// The local files that stand in for a declared table, or for an action.
fn files_for(input: &Input<'_>, compiled: &Compiled, linked: &Linked) -> Option<String> {
    if input.config.home.is_some() || linked.action.list == List::Tests {
        return None;
    }
    let of = |linked: &Linked| input.settings.source(&linked.target.to_string()).files;
    let files = of(linked)?;
    // A key that names a declared table does not also mean the action which has its name.
    let is_for_declared =
        |other: &Linked| other.action.list == List::Declarations && of(other).as_ref() == Some(&files);
    (linked.action.list == List::Declarations || !compiled.actions.iter().any(is_for_declared)).then_some(files)
}

fn source_of(files: &Files, linked: &Linked) -> Arc<str> {
    files.get(&linked.action.fields.file_name).and_then(|content| content.clone().ok()).unwrap_or_default()
}

fn job_for(input: &Input<'_>, files: &Files, graph: &Graph) -> Job {
    let under = |folder: &'static str, test: fn(&str) -> bool| {
        files.keys().filter(move |path| path.starts_with(folder) && test(path)).cloned().collect()
    };
    let model = |table: &TableName| Known {
        target: Target {
            database: table.project.clone(),
            schema: Some(table.schema.clone()),
            name: table.name.clone(),
        },
        kind: List::Declarations,
        has_output: false,
    };
    let broken = graph.broken.keys().map(|id| input.prelude.table(id.short()));
    Job {
        project_config: input.config.values.clone(),
        now: input.now.timestamp_millis(),
        includes: under("includes/", |path| extension(path) == "js" && path.matches('/').count() == 1),
        action_files: under("definitions/", |path| file_name(path) == "actions.yaml"),
        definitions: under("definitions/", |path| matches!(extension(path).as_str(), "js" | "sqlx")),
        known: Vec::new(),
        foreign: graph
            .nodes
            .values()
            .map(|node| node.table().clone())
            .chain(broken)
            .map(|table| model(&table))
            .collect(),
    }
}

impl format::Compiled for Actions {
    fn reads_clock(&self) -> bool {
        self.reads_clock
    }

    fn surroundings(&self) -> Option<Arc<Surroundings>> {
        self.surroundings.clone()
    }

    fn cannot_run(&self) -> Option<&Diagnostic> {
        self.cannot_run.as_ref()
    }

    fn native_json(&self, errors: &[Diagnostic]) -> Option<serde_json::Value> {
        Some(self.compiled.to_json(errors))
    }

    fn unit_tests(&self) -> Vec<UnitTest> {
        let tests = self
            .compiled
            .actions
            .iter()
            .filter(|linked| linked.action.list == List::Tests)
            .map(|linked| &linked.action.fields);
        let runnable = |sql: &String| {
            let query = spelling::Speller { config: &self.compiled.config }.query(sql);
            let query = match &self.surroundings {
                Some(surroundings) => query.and_then(|sql| lone_query(surroundings, &NoCatalog, &sql)),
                None => query,
            };
            query.map_err(|error| error.message)
        };
        let queries = |test: &action::Fields| Ok([runnable(&test.test_query)?, runnable(&test.expected_output_query)?]);
        tests
            .map(|test| UnitTest {
                name: test.target.name.clone(),
                file: test.file_name.clone(),
                queries: queries(test),
            })
            .collect()
    }

    fn declarations(&self) -> Vec<TableName> {
        let declared = self.compiled.actions.iter().filter(|linked| linked.action.list == List::Declarations);
        declared.map(|linked| self.compiled.config.table(&linked.target)).collect()
    }

    /// An action whose name another has too is left out.
    fn tables_by_name(&self) -> BTreeMap<TableId, TableName> {
        let mut named: BTreeMap<TableId, Option<TableName>> = BTreeMap::new();
        for linked in self.compiled.actions.iter().filter(|linked| linked.action.list != List::Tests) {
            let name = TableId::from_parts(&[&linked.action.fields.target.name]);
            named
                .entry(name)
                .and_modify(|table| *table = None)
                .or_insert_with(|| Some(self.compiled.config.table(&linked.target)));
        }
        named.into_iter().filter_map(|(name, table)| Some((name, table?))).collect()
    }
}
