//! Keeps a copy of each table that downriver did not make, before a node's statements overwrite it.

use anyhow::Result;

use super::job::Job;
use crate::ledger::{Entry, Kept};
use crate::sql::{TableId, TableName, statement};
use crate::warehouse::{Object, Session};

impl Job<'_> {
    pub fn keep_unknown_tables(&mut self) -> Result<()> {
        for id in self.unknown_tables() {
            let Some((table, object)) = self.pass.store.object(&id) else { continue };
            let mut session = self.pass.warehouse.session(&self.cancel)?;
            if self.has_copy(&mut *session, &table)? {
                continue;
            }
            let generation = self.pass.store.next_number();
            let copy = table.sibling("kept", generation);
            session.copy(&table, &copy, object)?;
            self.report.notes.push(format!("what was there as {} is kept as {}", table.name, copy.name));
            let kept = Kept::unknown(copy, object == Object::View, self.pass.now);
            self.pass
                .store
                .commit(&mut *session, vec![Entry::Kept(self.node.id.clone(), generation, Some(Box::new(kept)))])?;
        }
        Ok(())
    }

    fn unknown_tables(&self) -> Vec<TableId> {
        let (node, ledger) = (self.node, self.pass.store.ledger());
        let mut tables = node.definition.overwrites.clone();
        // Ordered steps adopt their main table, and may then empty it.
        if node.policy.reruns_on_its_rows && node.hooks.iter().any(|sql| statement::may_change(sql, node.table())) {
            tables.insert(node.id.clone());
        }
        let is_ours = |id: &TableId| {
            let is_built = ledger.built(id).is_some_and(|built| !built.is_absent) && self.pass.graph.defines(id);
            let mut definitions = ledger.nodes().filter_map(|(_, record)| Some(&record.built.as_ref()?.definition));
            is_built || definitions.any(|definition| definition.overwrites.contains(id))
        };
        tables.into_iter().filter(|id| self.pass.store.object(id).is_some() && !is_ours(id)).collect()
    }

    /// An earlier attempt may have made one, and then failed.
    fn has_copy(&self, session: &mut dyn Session, table: &TableName) -> Result<bool> {
        for (generation, kept) in &self.record().kept {
            let is_there =
                kept.table == table.sibling("kept", *generation) && self.pass.store.object(&kept.table.id()).is_some();
            if is_there && !kept.is_view && session.table_version(&kept.table)? == session.table_version(table)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
