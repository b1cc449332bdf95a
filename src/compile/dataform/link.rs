//! Resolves each action's dependencies, and prints the graph as the official compiler does.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::action::{Action, Known, List, Target};
use super::config::Config;
use super::engine::Evaluation;
use crate::diagnostic::Diagnostic;

#[derive(Clone, PartialEq)]
pub struct Linked {
    pub action: Arc<Action>,
    /// With suffixes and prefix.
    pub target: Target,
    /// In order of first use.
    pub dependencies: Vec<(Target, List)>,
    pub errors: Vec<Diagnostic>,
}

#[derive(Clone, Default)]
pub struct Compiled {
    pub config: Config,
    pub actions: Vec<Linked>,
    /// Those that belong to no one action.
    pub errors: Vec<Diagnostic>,
}

pub fn link(config: &Config, evaluation: &Evaluation, foreign: &[Known]) -> Compiled {
    let actions = &evaluation.actions;
    let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, action) in actions.iter().enumerate().filter(|(_, action)| action.list != List::Tests) {
        by_name.entry(&action.fields.target.name).or_default().push(index);
    }
    let find = |wanted: &Target| -> Vec<usize> {
        by_name
            .get(wanted.name.as_str())
            .into_iter()
            .flatten()
            .copied()
            .filter(|index| wanted.names(&actions[*index].fields.target))
            .collect()
    };
    let mut assertions_on: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, assertion) in actions.iter().enumerate().filter(|(_, action)| action.list == List::Assertions) {
        for subject in assertion.fields.dependency_targets.iter().flat_map(|dependency| find(&dependency.target)) {
            assertions_on.entry(subject).or_default().push(index);
        }
    }
    let mut errors_of: HashMap<Option<&Target>, Vec<Diagnostic>> = HashMap::new();
    for (target, error) in &evaluation.errors {
        errors_of.entry(target.as_ref()).or_default().push(error.clone());
    }
    let final_target = |action: &Action| match action.list {
        List::Declarations => action.fields.target.clone(),
        _ => config.finalized(&action.fields.target),
    };
    let linked = actions.iter().enumerate().map(|(own, action)| {
        let fields = &action.fields;
        let mut errors = errors_of.get(&Some(&fields.target)).cloned().unwrap_or_default();
        let was_spoiled = !errors.is_empty();
        let mut fail =
            |message: String| errors.extend((!was_spoiled).then(|| Diagnostic::new(&fields.file_name, 1, message)));
        let twin = find(&fields.target)
            .into_iter()
            .find(|other| *other != own && actions[*other].fields.target == fields.target);
        if let Some(twin) = twin
            && action.list != List::Tests
        {
            fail(format!("`{}` is also defined in {}", fields.target, actions[twin].fields.file_name));
        }
        let mut dependencies = Vec::new();
        let mut seen = BTreeSet::new();
        for dependency in &fields.dependency_targets {
            let wanted = &dependency.target;
            let found: Vec<(Target, List)> = match find(wanted).as_slice() {
                [only] => {
                    let assertions = assertions_on
                        .get(only)
                        .into_iter()
                        .flatten()
                        .filter(|other| dependency.include_dependent_assertions && **other != own);
                    std::iter::once(only)
                        .chain(assertions)
                        .map(|index| (final_target(&actions[*index]), actions[*index].list))
                        .collect()
                }
                [] if let Some(model) = foreign.iter().find(|known| wanted.names(&known.target)) => {
                    vec![(model.target.clone(), List::Tables)]
                }
                found => {
                    let cause = if found.is_empty() { "does not exist" } else { "could be any of several actions" };
                    fail(format!("`{}` depends on `{wanted}`, which {cause}", fields.target.name));
                    Vec::new()
                }
            };
            dependencies.extend(found.into_iter().filter(|target| seen.insert(target.clone())));
        }
        Linked { action: action.clone(), target: final_target(action), dependencies, errors }
    });
    let errors = errors_of.get(&None).cloned().unwrap_or_default();
    Compiled { config: config.clone(), actions: linked.collect(), errors }
}

impl Compiled {
    /// The shape of `dataform compile --json`.
    pub fn to_json(&self, errors: &[Diagnostic]) -> Value {
        let errors: Vec<Value> = errors
            .iter()
            .map(|error| json!({"fileName": error.file, "message": error.message, "stack": error.to_string()}))
            .collect();
        let targets: Vec<&Target> = self.actions.iter().map(|linked| &linked.action.fields.target).collect();
        let mut graph = json!({
            "projectConfig": self.config.values, "graphErrors": {"compilationErrors": errors}, "targets": targets,
            "dataformCoreVersion": self.config.core_version, "jitData": {},
        });
        for Linked { action, target, dependencies, .. } in self.actions.iter().filter(|linked| linked.errors.is_empty())
        {
            let mut proto = Value::Object(action.proto.clone());
            proto["target"] = json!(target);
            proto["canonicalTarget"] = json!(action.fields.target);
            proto["dependencyTargets"] = dependencies.iter().map(|(target, _)| json!(target)).collect();
            proto["parentAction"] =
                json!(action.fields.parent_action.as_ref().map(|parent| self.config.finalized(parent)));
            if action.list == List::Declarations && action.fields.file_name.ends_with("actions.yaml") {
                proto["fileName"] = Value::Null;
            }
            let list = json!(action.list);
            let list = &mut graph[list.as_str().unwrap_or_default()];
            match list.as_array_mut() {
                Some(actions) => actions.push(proto),
                None => *list = json!([proto]),
            }
        }
        drop_empty(&mut graph);
        graph
    }
}

/// Protocol buffers print no empty list and no null.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(drop_empty);
        }
        _ => {}
    }
}
