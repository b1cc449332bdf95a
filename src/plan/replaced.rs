//! The SQL upstream of an accumulating table, as it was before the edits that one reconcile applies.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::digest::Digest;
use crate::graph::{Definition, Graph, Kind, Shape, closure};
use crate::ledger::{Built, Ledger};
use crate::sql::TableId;

/// They all go into one statement.
const MOST_QUERIES: usize = 50;

/// The applied definitions of the nodes that are edited or removed.
#[derive(Default)]
pub struct Replaced(BTreeMap<TableId, Arc<Definition>>);

impl Replaced {
    /// Call before any node is built.
    pub fn of(graph: &Graph, ledger: &Ledger) -> Self {
        let applied = ledger.built_nodes().map(|(id, built)| (id, &built.definition));
        let is_replaced = |(id, old): &(&TableId, &Arc<Definition>)| {
            graph.nodes.get(*id).is_none_or(|node| node.definition.logic != old.logic)
        };
        Self(applied.filter(is_replaced).map(|(id, old)| (id.clone(), old.clone())).collect())
    }

    /// The queries that give what `old` would read now had nothing been edited, each after those that it
    /// reads. A table that no edit reaches needs none. `None` if queries cannot give it.
    pub fn queries_above<'a>(&'a self, old: &Built, ledger: &'a Ledger) -> Option<Vec<(TableId, &'a str)>> {
        let definition = |id: &TableId| self.0.get(id).map(|old| &**old).or(ledger.definition(id));
        let read = &old.definition.query_reads | &old.definition.other_reads;
        let mut left = closure(read, |id| definition(id).into_iter().flat_map(Definition::reads));
        left.retain(|id| definition(id).is_some());
        // An earlier reconcile may have applied an edit, and stopped before it came to this table.
        let logic = Digest::of(left.iter().filter_map(definition).map(|ancestor| ancestor.logic));
        if old.ancestry.as_ref().is_some_and(|then| then.nodes != logic) {
            return None;
        }
        let mut queries: Vec<(TableId, &str)> = Vec::new();
        let is_reached = |queries: &[(TableId, &str)], id: &TableId| queries.iter().any(|(table, _)| table == id);
        while left.iter().any(|id| self.0.contains_key(id)) || !queries.is_empty() && !left.is_empty() {
            let is_next =
                |id: &&TableId| definition(id).is_some_and(|node| node.reads().all(|read| !left.contains(read)));
            let id = left.iter().find(is_next)?.clone();
            let node = definition(&id)?;
            left.remove(&id);
            if self.0.contains_key(&id) || node.reads().any(|read| is_reached(&queries, read)) {
                queries.push((id, plain_query(node)?));
            }
            if queries.len() > MOST_QUERIES {
                return None;
            }
        }
        let mut read_aside = old.definition.other_reads.iter().chain(&old.definition.listing_reads);
        (!read_aside.any(|id| is_reached(&queries, id))).then_some(queries)
    }
}

fn plain_query(definition: &Definition) -> Option<&str> {
    let is_plain = matches!(definition.kind, Kind::Table | Kind::View)
        && definition.shape == Shape::Plain
        && definition.other_reads.is_empty()
        && !definition.is_redacted;
    if is_plain { definition.queries.first().map(String::as_str) } else { None }
}
