//! A model's `state`: the row that its next incremental run is given.

use super::context::Build;
use crate::error::{Context, Result};
use crate::graph::Bindings;
use crate::ledger::{Built, State};
use crate::warehouse::Session;

/// Runs the state query, if there is one.
pub fn read(build: &Build<'_>, session: &mut dyn Session, earlier: Option<&State>) -> Result<Option<State>> {
    let bindings = Bindings { incremental: earlier.is_some(), state: earlier.map(|state| &state.row), partition: None };
    let (Some(logic), Some(query)) = (build.node.state, build.node.template.state_query(bindings)?) else {
        return Ok(None);
    };
    let rows = session.first_rows(&build.prepare(&query)?, 1).context("in the state query")?;
    let nulls = || rows.columns.iter().map(|column| (column.name.clone(), serde_json::Value::Null)).collect();
    Ok(Some(State { query: logic, row: rows.objects().pop().unwrap_or_else(nulls) }))
}

/// The stored state, unless its query has changed since.
pub fn current(build: &Build<'_>, built: &Built) -> Result<Option<State>> {
    match (&built.state, build.node.state) {
        (_, None) => Ok(None),
        (Some(state), Some(query)) if state.query == query => Ok(Some(state.clone())),
        _ => read(build, &mut *build.session()?, None),
    }
}
