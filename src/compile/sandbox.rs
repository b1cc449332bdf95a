//! `dev` in BigQuery: only what differs from production is built, in datasets of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Bindings, Graph, Node, Script, Template};
use crate::ledger::Ledger;
use crate::sql::google::names::named;
use crate::sql::references::redirect;
use crate::sql::statement::Effect;
use crate::sql::{Dialect, TableId, TableName};

type Moves = BTreeMap<TableId, TableName>;

/// Leaves in a linked graph the edited nodes and their readers, moved to suffixed datasets. They
/// read the others from production.
pub fn confine(graph: &mut Graph, production: &Ledger, suffix: &str) {
    let edited =
        graph.nodes.values().filter(|node| production.is_edited(node)).map(|node| &node.id).chain(graph.broken.keys());
    let kept = graph.with_descendants(edited.cloned().collect());
    let (nodes, unchanged): (Vec<_>, Vec<_>) =
        std::mem::take(&mut graph.nodes).into_values().partition(|node| kept.contains(&node.id));
    graph.in_production = unchanged.iter().map(|node| node.id.clone()).collect();

    let in_sandbox = |table: &TableName| table.dataset().suffixed(suffix).table(&table.name);
    let broken = graph.broken.keys().filter_map(|id| named(&id.as_str().split('.').collect::<Vec<_>>()));
    let own = nodes.iter().flat_map(|node| node.own_tables());
    let moves: Arc<Moves> = Arc::new(broken.chain(own).map(|table| (table.id(), in_sandbox(&table))).collect());
    graph.broken =
        std::mem::take(&mut graph.broken).into_iter().map(|(id, error)| (moved_id(&moves, &id), error)).collect();
    for node in nodes {
        let node = moved(&node, &moves);
        match write_outside(&node, &moves) {
            Some(error) => graph.reject(node.id, vec![error]),
            None => graph.add(Arc::new(node)),
        }
    }
    graph.link();
}

fn moved_id(moves: &Moves, id: &TableId) -> TableId {
    moves.get(id).map_or_else(|| id.clone(), TableName::id)
}

fn moved_sql(moves: &Moves, sql: &str) -> String {
    redirect(sql, Dialect::GoogleSql, |id| moves.get(id).cloned()).unwrap_or_else(|_| sql.to_owned())
}

fn moved(original: &Node, moves: &Arc<Moves>) -> Node {
    let ids = |ids: &mut BTreeSet<TableId>| *ids = ids.iter().map(|id| moved_id(moves, id)).collect();
    let mut node = original.clone();
    let definition = Arc::make_mut(&mut node.definition);
    // Reading a table here and reading it from production are two computations.
    let read_here = Digest::of(definition.reads().filter(|id| moves.contains_key(id)).map(TableId::as_str));
    definition.logic = definition.logic.and(read_here);
    definition.context = definition.context.and(read_here);
    definition.table = moves[&original.id].clone();
    definition.recipe = None;
    [&mut definition.query_reads, &mut definition.other_reads, &mut definition.listing_reads].into_iter().for_each(ids);
    let tests = node.tests.iter_mut().map(|test| {
        ids(&mut test.reads);
        &mut test.query
    });
    definition.queries.iter_mut().chain(tests).chain(&mut node.hooks).for_each(|sql| *sql = moved_sql(moves, sql));
    [&mut node.after, &mut node.creates, &mut node.changes].into_iter().for_each(ids);
    node.sources.retain(|table| !moves.contains_key(&table.id()));
    node.id = moved_id(moves, &original.id);
    node.template = Arc::new(Moved { template: original.template.clone(), moves: moves.clone() });
    node
}

fn write_outside(node: &Node, moves: &Moves) -> Option<Diagnostic> {
    let is_outside = |effect: Effect| {
        let target = effect.target().map(TableId::from_parts);
        effect.writes() && !moves.values().any(|table| Some(table.id()) == target)
    };
    let outside = node.hooks.iter().find(|sql| Effect::of_sql(sql, Dialect::GoogleSql).is_ok_and(is_outside))?;
    let start = crate::wording::first_words(outside);
    let error = node.error(format!("`{start} …` may write outside the dev datasets"));
    Some(error.hint("leave the statement out, or disable the action, when a variable says that this is dev"))
}

struct Moved {
    template: Arc<dyn Template>,
    moves: Arc<Moves>,
}

impl Template for Moved {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic> {
        self.template.script(bindings)?.try_map(|sql| Ok(moved_sql(&self.moves, sql)))
    }

    fn state_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(self.template.state_query(bindings)?.map(|sql| moved_sql(&self.moves, &sql)))
    }

    fn partitions_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(self.template.partitions_query(bindings)?.map(|sql| moved_sql(&self.moves, &sql)))
    }
}
