//! The logic upstream of an accumulating node. When it changes in a column that the node reads,
//! the rows that the node has gathered are out of date.

use std::collections::{BTreeMap, BTreeSet};

use super::decide::tables_in_sql;
use crate::digest::Digest;
use crate::graph::{BY_PARTITIONS, Definition, Node};
use crate::ledger::{Ancestry, Built, Ledger};
use crate::sql::TableId;
use crate::sql::lineage::{Catalog, Known, Lineage, Trace};

pub fn of(definition: &Definition, ledger: &Ledger) -> Ancestry {
    Ancestry { nodes: of_nodes(definition, ledger), columns: of_columns(definition, ledger) }
}

pub fn of_nodes(definition: &Definition, ledger: &Ledger) -> Digest {
    let ancestors = ledger.with_ancestors(tables_in_sql(definition, ledger));
    Digest::of(ancestors.iter().filter_map(|id| ledger.definition(id)).map(|ancestor| ancestor.logic))
}

/// The node's own logic with all that is upstream of it.
pub fn whole_logic(node: &Node, ledger: &Ledger) -> Digest {
    node.definition.logic.and(of_nodes(&node.definition, ledger))
}

/// Whether `built` was made under other upstream logic than there is now.
pub fn has_changed(node: &Node, built: &Built, ledger: &Ledger) -> bool {
    built.ancestry.is_some_and(|then| {
        then.nodes != of_nodes(&node.definition, ledger) && then.columns != of_columns(&node.definition, ledger)
    })
}

/// The ledger without its sources, whose columns are no part of the project's logic.
struct Nodes<'a>(&'a Ledger);

impl Catalog for Nodes<'_> {
    fn find(&self, id: &TableId) -> Option<Known<'_>> {
        self.0.built(id).map(Built::known)
    }
}

/// `None` is every column.
type Wanted = Option<BTreeSet<String>>;

/// Follows the columns that the node reads up through the graph, and digests how each is computed.
fn of_columns(definition: &Definition, ledger: &Ledger) -> Digest {
    let own_id = definition.table.id();
    let mut wanted: BTreeMap<TableId, Wanted> = BTreeMap::new();
    let mut parts: BTreeMap<TableId, Digest> = BTreeMap::new();
    let mut pending = vec![(own_id.clone(), definition)];
    while let Some((id, current)) = pending.pop() {
        let (digest, reads) = step(current, wanted.get(&id).unwrap_or(&None), ledger);
        parts.insert(id, digest);
        for (table, columns) in reads.into_iter().filter(|(table, _)| *table != own_id) {
            let Some(upstream) = ledger.definition(&table) else { continue };
            let grown = match (wanted.get(&table), columns) {
                (None, columns) => columns,
                (Some(known), columns) => known.as_ref().zip(columns).map(|(known, columns)| known | &columns),
            };
            if wanted.insert(table.clone(), grown.clone()) != Some(grown) {
                pending.push((table, upstream));
            }
        }
    }
    Digest::of(parts.into_values())
}

/// The logic of some columns of one node, and what they read.
fn step(definition: &Definition, columns: &Wanted, ledger: &Ledger) -> (Digest, Vec<(TableId, Wanted)>) {
    let lineage = (!definition.is_redacted)
        .then(|| Lineage::of(&definition.queries[0], definition.dialect(), &Nodes(ledger)).ok())
        .flatten();
    let Some(lineage) = lineage else {
        return (definition.logic, tables_in_sql(definition, ledger).into_iter().map(|table| (table, None)).collect());
    };
    let is_plain = definition.reshaped_by.as_deref().is_none_or(|cause| cause == BY_PARTITIONS)
        && definition.other_reads.is_empty();
    let is_wanted = |name: &Option<String>| {
        !is_plain || name.as_ref().zip(columns.as_ref()).is_none_or(|(name, columns)| columns.contains(name))
    };
    let kept = lineage.columns.iter().filter(|column| is_wanted(&column.name));
    let traces: Vec<(&str, &Trace)> = (kept.map(|column| (column.name.as_deref().unwrap_or_default(), &column.trace)))
        .chain(lineage.rest.iter().chain([&lineage.rows]).map(|trace| ("", trace)))
        .collect();
    let start = if is_plain { definition.context } else { definition.logic };
    let digest = traces.iter().fold(start, |digest, (name, trace)| digest.and(name).and(trace.digest));
    let mut reads: BTreeMap<TableId, Wanted> =
        lineage.tables().into_iter().map(|table| (table.clone(), Some(BTreeSet::new()))).collect();
    for (table, column) in traces.iter().flat_map(|(_, trace)| &trace.sources) {
        reads.get_mut(table).and_then(Option::as_mut).map(|columns| columns.insert(column.clone()));
    }
    reads.extend(ledger.behind_views(definition.other_reads.clone()).into_iter().map(|table| (table, None)));
    (digest, reads.into_iter().collect())
}
