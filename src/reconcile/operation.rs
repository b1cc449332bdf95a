//! Free-form operations: statements that run for what they do.

use anyhow::Result;

use super::Scope;
use super::derived::with_hooks;
use super::job::Job;
use super::publish::Publication;
use crate::graph::{Bindings, SideEffects};
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Write};

impl Job<'_> {
    pub fn run_operation(&mut self) -> Result<()> {
        let script = self.script(Bindings::default())?;
        let mut session = self.session()?;
        // BigQuery cannot take back DDL, so a revert after a crash must not find all in order.
        if self.pass.warehouse.cloud().is_some()
            && self.node.side_effects == SideEffects::None
            && self.record().built.is_some()
        {
            self.pass.store.commit(&mut *session, vec![self.unfinished()])?;
        }
        let write = with_hooks(Write::new(self.node.table(), Change::Statements), &script);
        let publication =
            Publication { write, changed: Changed::Rows, size: 0, built: self.fresh_record(), entries: self.settled() };
        self.publish(&mut *session, publication, |job, _, _, built| {
            built.whole_millis = job.started.elapsed().as_millis() as u64;
            Ok(Vec::new())
        })?;
        self.mark_built(Scope::Full);
        Ok(())
    }
}
