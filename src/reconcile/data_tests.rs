//! Runs every model's tests on its table as it is, for `downriver test`. Nothing is built or recorded.

use serde::{Deserialize, Serialize};

use super::deployment::Deployment;
use super::observe::Observer;
use super::workspace::{Gate, Workspace};
use super::{checks, prepare};
use crate::cancel::Cancel;
use crate::diagnostic::Diagnostic;
use crate::error::Result;
use crate::inputs::{Freshness, Recheck};
use crate::warehouse::Meter;

#[derive(Debug, Serialize, Deserialize)]
pub struct Tested {
    pub name: String,
    pub model: String,
    pub file: String,
    pub error: Option<Diagnostic>,
}

/// Leaves out the tests of models that are not built.
pub fn run(workspace: &Workspace, gate: Gate<'_>, deployment: &Deployment, cancel: &Cancel) -> Result<Vec<Tested>> {
    prepare::set_up(workspace, &gate, deployment, cancel)?;
    let store = workspace.store(&gate, cancel)?;
    let warehouse = workspace.warehouse();
    drop(gate);
    let files = workspace.files(deployment, Freshness::for_user(Recheck::All));
    let observer = Observer { files: &files, store: &store, warehouse: &*warehouse, cancel, meter: &Meter::default() };
    let mut tested = Vec::new();
    for node in deployment.project.graph.in_order().filter(|node| !node.tests.is_empty() && store.has_table(&node.id)) {
        let results = checks::run(observer, node, &workspace.flags)?;
        tested.extend(node.tests.iter().map(|test| Tested {
            name: test.name.clone(),
            model: node.name().to_owned(),
            file: test.file.clone(),
            error: results.failed.get(&test.name).cloned(),
        }));
    }
    Ok(tested)
}
