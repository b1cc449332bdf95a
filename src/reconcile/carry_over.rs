//! Carries tables and records over what is no change to their rows: a new release, or a new name.

use anyhow::Result;

use super::observe::Observer;
use super::store::object_of;
use super::{NodeReport, Outcome};
use crate::graph::{Graph, Node};
use crate::ledger::{Entry, Inputs, Ledger};
use crate::plan::renames::{self, Rename};
use crate::plan::upgrade;

impl Observer<'_> {
    pub fn upgrades(&self, graph: &Graph, ledger: &Ledger) -> Vec<Entry> {
        let mut entries = Vec::new();
        for node in graph.nodes.values() {
            let Some(built) = ledger.built(&node.id).filter(|built| upgrade::is_outdated(built)) else { continue };
            // An error comes again at the node's turn, and the record waits for the next run.
            let Ok(inputs) = (if node.accumulates() { self.inputs(node) } else { Ok(Inputs::default()) }) else {
                continue;
            };
            let upgraded = upgrade::upgraded(node, built, graph, ledger, &self.store.engine, &inputs);
            entries.extend(upgraded.map(|built| Entry::built(node.id.clone(), built)));
        }
        entries
    }

    pub fn renames(&self, graph: &Graph, ledger: &Ledger) -> Vec<Rename> {
        renames::find(graph, ledger, &|id| self.store.has_table(id))
    }

    /// Gives a report for each renamed node.
    pub fn carry_over(&self, graph: &Graph) -> Result<Vec<NodeReport>> {
        let upgrades = self.upgrades(graph, &self.store.ledger());
        if !upgrades.is_empty() {
            self.store.commit(&mut *self.warehouse.session(self.cancel)?, upgrades)?;
        }
        let renames = self.renames(graph, &self.store.ledger());
        let mut reports = Vec::new();
        for Rename { from, node, entries } in renames {
            let kind = self.store.ledger().definition(&from.id()).map_or(node.kind(), |old| old.kind);
            let mut session = self.warehouse.session(self.cancel)?;
            if from != *node.table() {
                session.rename(&from, node.table(), object_of(kind))?;
                reports.push(noted(&node, format!("it was {}, and keeps that table", from.name)));
            }
            self.store.commit(&mut *session, entries)?;
        }
        for (node, orphan) in renames::lookalikes(graph, &self.store.ledger(), &|id| self.store.has_table(id)) {
            let note = format!(
                "it starts from nothing, and the orphan {orphan} keeps its own rows; to carry a table over, \
                 rename its model in one run and edit it in the next"
            );
            reports.push(noted(node, note));
        }
        Ok(reports)
    }
}

fn noted(node: &Node, note: String) -> NodeReport {
    NodeReport { notes: vec![note], ..NodeReport::new(&node.id, node.name(), Outcome::Unchanged, "") }
}
