//! The nodes that a run turns away before it plans, for reasons that no ledger records.

use std::collections::BTreeMap;

use super::admission;
use super::deployment::Deployment;
use crate::diagnostic::Diagnostic;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::sql::TableId;
use crate::warehouse::Warehouse;

#[derive(Default)]
pub struct Rejections {
    /// Also those that only the engine's parser or the ledger can find.
    pub errors: BTreeMap<TableId, Diagnostic>,
    /// Tables that something else has built, each with what `adopt` would do with it.
    pub unadopted: BTreeMap<TableId, String>,
}

impl Rejections {
    /// Those that can be found without a run.
    pub fn find(deployment: &Deployment, ledger: &Ledger, warehouse: &dyn Warehouse) -> Result<Self> {
        let graph = &deployment.project.graph;
        if graph.is_unusable {
            return Ok(Self::default());
        }
        Ok(Self { errors: admission::checked(graph, ledger, warehouse)?.broken.clone(), ..Self::default() })
    }
}
