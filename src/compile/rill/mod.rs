//! Rill projects: `.sql` and YAML models, sources, connectors and `rill.yaml`.

mod buckets;
mod checks;
mod connectors;
mod functions;
mod keys;
mod limits;
mod model;
mod partitions;
mod pieces;
mod project;
mod quoting;
mod recipe;
mod resource;
mod source;
mod steps;
mod symbolic;
mod template;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use project::Context;

use super::analysis::Prelude;
use super::format::{self, Format, Input};

use super::{MOST_NODES, contained};
use crate::diagnostic::Diagnostic;
use crate::graph::{Definition, Graph, Node};
use crate::snapshot::ProjectKind;
use crate::sql::translate::Surroundings;
use crate::sql::{PLACEHOLDER, TableId, TableName};
use project::text_at;
use recipe::Recipe;
use resource::{Files, Type};

/// The node or, if it has errors, the name that it was meant to have.
type Outcome = Result<Arc<Node>, (TableId, Vec<Diagnostic>)>;

/// What one resource's files gave.
#[derive(Clone)]
struct Compiled {
    node: Outcome,
    warnings: Vec<Diagnostic>,
}

#[derive(Default)]
pub struct Rill {
    context: Option<(Arc<Context>, Arc<Prelude>)>,
    /// By path without its extension.
    models: HashMap<String, (Files, Compiled)>,
}

/// A project's models, with what they share.
struct Models {
    context: Arc<Context>,
    nodes: Vec<Arc<Node>>,
}

impl format::Compiled for Models {
    fn revive(&self, _: &Node, definition: &Arc<Definition>) -> Option<Node> {
        serde_json::from_value::<Recipe>(definition.recipe.clone()?).ok()?.compile(&self.context)
    }

    fn tables_by_name(&self) -> BTreeMap<TableId, TableName> {
        self.nodes.iter().map(|node| (TableId::from_parts(&[node.name()]), node.table().clone())).collect()
    }

    fn surroundings(&self) -> Option<Arc<Surroundings>> {
        self.context.translated.clone()
    }

    fn refers_by_name(&self) -> bool {
        self.nodes.iter().any(|node| !node.after.is_empty())
    }
}

impl Format for Rill {
    fn compile(
        &mut self,
        input: &Input<'_>,
        graph: &mut Graph,
        prelude: &mut Arc<Prelude>,
    ) -> Result<Option<Arc<dyn format::Compiled>>, Diagnostic> {
        let Input { snapshot, settings, .. } = *input;
        let home = input.target.connection().map(|connection| &connection.home);
        let mut context = Context::read(snapshot, input.options, settings, home)?;
        context.tables_by_name = input.tables_by_name.clone();
        let is_guest = snapshot.kind() != ProjectKind::Rill;
        let mut models = Vec::new();
        for (stem, files) in resource::group(snapshot, &context.ignored_paths) {
            match files.resource_type() {
                _ if is_guest && !files.is_surely_rills() => {}
                Type::Connector => context.add_connector(&files)?,
                Type::Model | Type::Source | Type::Operations => models.push((stem, files)),
                Type::Other => {}
            }
        }
        if let Some((stem, _)) = models.get(MOST_NODES) {
            return Err(Diagnostic::new(stem, 1, format!("the project has more than {MOST_NODES} models")));
        }
        graph.setup.init_sql = Some(context.prelude.init_statements(&context.init_statements));
        graph.setup.buckets = buckets::settings(&context);
        graph.warnings.extend(context.warnings.iter().cloned());
        let mut earlier = std::mem::take(&mut self.models);
        let (context, own_prelude) = match self.context.take().filter(|(known, _)| **known == context) {
            Some(known) => known,
            None => {
                earlier.clear();
                let prelude = Arc::new(context.prelude.clone());
                (Arc::new(context), prelude)
            }
        };
        for (stem, files) in models {
            let known = earlier.remove(&stem).filter(|(known, _)| *known == files);
            let compiled = known.map_or_else(|| compile(&context, &files), |(_, compiled)| compiled);
            graph.warnings.extend(compiled.warnings.iter().cloned());
            match &compiled.node {
                Ok(node) => graph.add(node.clone()),
                Err((id, errors)) => graph.reject(id.clone(), errors.clone()),
            }
            self.models.insert(stem, (files, compiled));
        }
        resolve_dynamic_names(graph);
        *prelude = own_prelude.clone();
        self.context = Some((context.clone(), own_prelude));

        Ok(Some(Arc::new(Models { context, nodes: graph.nodes.values().cloned().collect() })))
    }
}

fn compile(context: &Context, files: &Files) -> Compiled {
    let mut warnings = Vec::new();
    let node = contained(files.first_path(), || node(context, files, &mut warnings))
        .flatten()
        .unwrap_or_else(|error| Err((context.prelude.table(files.stem()).id(), vec![error])));
    Compiled { node, warnings }
}

/// The outer error is of files that cannot be read, and so name no table.
fn node(context: &Context, files: &Files, warnings: &mut Vec<Diagnostic>) -> Result<Outcome, Diagnostic> {
    let resource_type = files.resource_type();
    let defaults = match resource_type {
        Type::Source => context.source_defaults.clone(),
        Type::Operations => Default::default(),
        _ => context.model_defaults.clone(),
    };
    let resource = files.read(defaults, &context.environment)?;
    let node = match resource_type {
        Type::Operations => steps::node(context, &resource, warnings),
        _ => model::node(context, &resource, resource_type == Type::Source, warnings),
    };
    Ok(node.map(Arc::new).map_err(|errors| {
        let table = resource.properties.get("output").and_then(|output| text_at(output.as_mapping()?, "table"));
        let name = table.or_else(|| text_at(&resource.properties, "name"));
        (context.prelude.table(name.as_deref().unwrap_or(files.stem())).id(), errors)
    }))
}

/// A table name that is made from a partition's value can mean any model that it matches.
fn resolve_dynamic_names(graph: &mut Graph) {
    let is_dynamic = |table: &&TableId| table.as_str().contains(PLACEHOLDER);
    let mut resolved = Vec::new();
    for node in graph.nodes.values() {
        let patterns = node.definition.reads().filter(is_dynamic).filter_map(|table| symbolic::matcher(table.as_str()));
        let matching: Vec<TableId> = patterns
            .flat_map(|pattern| graph.nodes.keys().filter(move |id| **id != node.id && pattern.is_match(id.as_str())))
            .cloned()
            .collect();
        if !matching.is_empty() {
            let mut node = Node::clone(node);
            let definition = Arc::make_mut(&mut node.definition);
            definition.details = matching.iter().fold(definition.details, |details, id| details.and(id.as_str()));
            definition.other_reads.extend(matching);
            resolved.push((node.id.clone(), Arc::new(node)));
        }
    }
    graph.nodes.extend(resolved);
}
