//! What must hold before a project is applied to a warehouse.

use std::borrow::Cow;

use super::deployment::Deployment;
use crate::diagnostic::Diagnostic;
use crate::error::{Result, refuse};
use crate::graph::{Graph, Node};
use crate::ledger::{Ledger, Project};
use crate::sql::{ANY_PLACEHOLDER, PLACEHOLDER, TableId};
use crate::warehouse::Warehouse;

/// The ledger's project record once this deployment owns the warehouse.
pub fn claim(deployment: &Deployment, ledger: &Ledger, force: bool) -> Result<Project> {
    let known = &ledger.project;
    let environment = &deployment.options.environment;
    let folder = deployment.branch.is_none().then(|| deployment.root.to_string_lossy().into_owned());
    if !force {
        check_owner(deployment, ledger, folder.as_ref())?;
    }
    let is_same_commit = deployment.commit.is_some() && known.deployed == deployment.commit;
    let public = deployment.options.variables.iter().filter(|(name, _)| !crate::secrets::is_secret_name(name));
    Ok(Project {
        environment: environment.clone(),
        folder,
        branch: deployment.branch.clone(),
        refused: if is_same_commit { known.refused.clone() } else { None },
        deployed: deployment.commit.clone(),
        naming: deployment.options.naming.clone(),
        variables: public.map(|(name, value)| (name.clone(), value.clone())).collect(),
        ..known.clone()
    })
}

fn check_owner(deployment: &Deployment, ledger: &Ledger, folder: Option<&String>) -> Result<()> {
    let known = &ledger.project;
    let environment = &deployment.options.environment;
    let graph = &deployment.project.graph;
    if !known.environment.is_empty() && known.environment != *environment {
        refuse!(
            "this warehouse holds the `{}` environment, not `{environment}`\n  hint: give another --db, or --force to take it over",
            known.environment
        );
    }
    if let Some(owner) = known.branch.as_ref().filter(|owner| deployment.branch.as_ref() != Some(owner)) {
        refuse!(
            "this warehouse follows {owner}\n  hint: push to that branch, give another --db, or --force to apply this instead"
        );
    }
    // A project that has moved still defines most of what it built.
    if let Some(other) = known.folder.as_ref().filter(|other| Some(*other) != folder)
        && ledger.nodes().filter(|(id, _)| graph.defines(id)).count() * 2 < ledger.nodes().count()
        && !graph.is_unusable
    {
        refuse!(
            "this warehouse was built from another project, in {other}\n  hint: give another --db, or --force to take it over"
        );
    }
    Ok(())
}

/// Every error in a project, with those that only the engine or the ledger can find.
pub fn errors_in(deployment: &Deployment, ledger: &Ledger, warehouse: &dyn Warehouse) -> Result<Vec<Diagnostic>> {
    let graph = &deployment.project.graph;
    if deployment.project.cannot_run().is_some() {
        return Ok(graph.errors.clone());
    }
    Ok(checked(graph, ledger, warehouse)?.errors.clone())
}

/// The graph, less the nodes that only the engine or the ledger can show to be wrong.
pub fn checked<'a>(graph: &'a Graph, ledger: &Ledger, warehouse: &dyn Warehouse) -> Result<Cow<'a, Graph>> {
    let mut rejected = syntax_errors(graph, ledger, warehouse)?;
    // A file that does not compile may have named its model otherwise than its stem suggests.
    for (id, record) in ledger.nodes().filter(|(id, _)| !graph.defines(id)) {
        let file = record.built.as_ref().map(|built| &built.definition.file);
        rejected.extend(
            graph.errors.iter().find(|error| Some(&error.file) == file).map(|error| (id.clone(), error.clone())),
        );
    }
    for node in graph.nodes.values() {
        let is_removed = |id: &&TableId| {
            !graph.defines(id)
                && !graph.declared.contains(*id)
                && ledger.built(id).is_some()
                && !rejected.iter().any(|(broken, _)| broken == *id)
        };
        if let Some(removed) = node.definition.reads().find(is_removed) {
            let names_it = |line: &str| {
                line.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .any(|word| word.eq_ignore_ascii_case(removed.short()))
            };
            let line =
                node.source.lines().position(|line| !line.trim_start().starts_with(['-', '#']) && names_it(line));
            let message = format!("`{}` reads `{removed}`, which is no longer a model", node.name());
            let error = Diagnostic::new(&node.definition.file, line.map_or(node.line, |index| index + 1), message);
            rejected.push((
                node.id.clone(),
                error.hint("bring the model back, or stop reading it; its table stays until `downriver prune`"),
            ));
        }
    }
    if rejected.is_empty() {
        return Ok(Cow::Borrowed(graph));
    }
    let mut graph = graph.clone();
    rejected.into_iter().for_each(|(id, error)| graph.reject(id, vec![error]));
    graph.link();
    Ok(Cow::Owned(graph))
}

fn syntax_errors(graph: &Graph, ledger: &Ledger, warehouse: &dyn Warehouse) -> Result<Vec<(TableId, Diagnostic)>> {
    let is_new = |node: &Node| {
        let record = ledger.node(&node.id);
        let applied = record.built.as_ref().map(|built| (built.definition.logic, built.definition.details));
        applied != Some((node.definition.logic, node.definition.details))
    };
    // A placeholder can stand where the real value is valid and a name is not, so it is taken for a number too.
    let forms = |query: &String| {
        let as_number = query.contains(PLACEHOLDER).then(|| ANY_PLACEHOLDER.replace_all(query, "1").into_owned());
        std::iter::once(query.clone()).chain(as_number).collect::<Vec<_>>()
    };
    let dialect = warehouse.capabilities().dialect;
    let mut subjects: Vec<(&Node, Vec<String>)> = Vec::new();
    for node in graph.nodes.values().filter(|node| node.dialect() == dialect && is_new(node)) {
        subjects.extend(node.definition.queries.iter().map(|query| (&**node, forms(query))));
    }
    if subjects.is_empty() {
        return Ok(Vec::new());
    }
    let queries: Vec<&str> = subjects.iter().flat_map(|(_, forms)| forms).map(String::as_str).collect();
    let mut faults = warehouse.syntax_errors(&queries)?.into_iter();
    let mut errors = Vec::new();
    for (node, forms) in subjects {
        let own: Vec<_> = faults.by_ref().take(forms.len()).collect();
        let Some(fault) = own.into_iter().collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().next()) else {
            continue;
        };
        let (number, text) = fault.line.unwrap_or_default();
        // A value may be a whole clause, so an error beside one proves nothing.
        if !text.contains(PLACEHOLDER) && (forms.len() == 1 || node.definition.queries.len() <= 2) {
            errors.push((node.id.clone(), node.error_in_sql(fault.message, number, &text)));
        }
    }
    Ok(errors)
}
