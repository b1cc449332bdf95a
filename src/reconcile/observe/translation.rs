//! Gives a node that is written in GoogleSQL the columns of the tables that it reads.

use std::borrow::Cow;
use std::sync::Arc;

use crate::cancel::Cancel;
use crate::error::Result;
use crate::graph::{Graph, Kind, Node, TableColumns};
use crate::reconcile::store::Store;
use crate::sql::translate::Catalog;
use crate::sql::{Column, TableId};
use crate::warehouse::Warehouse;

#[derive(Clone, Copy)]
pub struct Typer<'a> {
    pub store: &'a Store,
    pub warehouse: &'a dyn Warehouse,
    pub cancel: &'a Cancel,
}

impl Catalog for Typer<'_> {
    fn columns(&self, id: &TableId) -> Option<Vec<Column>> {
        if let Some(built) = self.store.ledger().built(id) {
            return Some(built.columns.clone()).filter(|columns| !columns.is_empty());
        }

        self.warehouse.session(self.cancel).ok()?.columns_of(&id.in_duckdb()).ok()
    }
}

impl Typer<'_> {
    /// The node as it can run now.
    pub fn node(self, node: &Arc<Node>) -> Result<Arc<Node>> {
        self.with(node, |id| self.columns(id))
    }

    fn with(self, node: &Arc<Node>, columns_of: impl Fn(&TableId) -> Option<Vec<Column>>) -> Result<Arc<Node>> {
        let Some(translation) = &node.translation else { return Ok(node.clone()) };
        let tested = node.tests.iter().flat_map(|test| &test.reads);
        let mut ids = Vec::from_iter(node.definition.reads().chain(&node.changes).chain(&node.creates).chain(tested));
        // A derived table must translate alike whether it is there or not.
        ids.retain(|id| **id != node.id);
        ids.extend((node.accumulates() || node.kind() == Kind::Operation).then_some(&node.id));
        ids.sort();
        ids.dedup();
        let tables: TableColumns = ids.into_iter().filter_map(|id| Some((id.clone(), columns_of(id)?))).collect();
        if translation.tables() == Some(&tables) {
            return Ok(node.clone());
        }
        Ok(Arc::new(translation.typed(node, &tables)?))
    }

    /// Each node as far as it can be typed before the run. One that cannot has its error at its turn.
    pub fn graph(self, mut graph: Cow<'_, Graph>) -> Cow<'_, Graph> {
        let translated =
            Vec::from_iter(graph.in_order().filter(|node| node.translation.is_some()).map(|node| node.id.clone()));
        for id in translated {
            let compiled = graph.nodes[&id].clone();
            let columns_of = |id: &TableId| match graph.nodes.get(id) {
                Some(unbuilt) if self.store.ledger().built(id).is_none() => {
                    unbuilt.translation.as_ref()?.columns().map(<[_]>::to_vec)
                }
                None if self.store.object(id).is_none() => None,
                _ => self.columns(id),
            };
            // A node that is the same as before can stay idle.
            let known =
                self.store.memory.typed.lock().get(&id).filter(|[given, _]| Arc::ptr_eq(given, &compiled)).cloned();
            let Ok(typed) = self.with(known.as_ref().map_or(&compiled, |[_, typed]| typed), columns_of) else {
                continue;
            };
            self.store.memory.typed.lock().insert(id.clone(), [compiled, typed.clone()]);
            graph.to_mut().nodes.insert(id, typed);
        }
        graph
    }
}
