//! The logic upstream of an accumulating node. When it changes in a column that the node reads,
//! the rows that the node has gathered are out of date.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::digest::Digest;
use crate::graph::{Definition, Node, Shape};
use crate::ledger::{Ancestry, Built, Ledger};
use crate::sql::TableId;
use crate::sql::lineage::{ANY_COLUMN, Catalog, Known, Lineage, Trace};

/// `earlier` saves following each column again, where nothing has changed.
pub fn of(definition: &Definition, ledger: &Ledger, earlier: Option<&Ancestry>) -> Ancestry {
    let mut walk = Walk { ledger, lineages: HashMap::new() };
    let columns = walk.upstream(definition, None).digest;
    let by_column = match earlier {
        Some(earlier) if earlier.columns == columns && !earlier.by_column.is_empty() => earlier.by_column.clone(),
        _ => walk.by_column(definition),
    };
    Ancestry { nodes: of_nodes(definition, ledger), columns, by_column }
}

pub fn of_nodes(definition: &Definition, ledger: &Ledger) -> Digest {
    let ancestors = ledger.with_ancestors(ledger.tables_in_sql(definition));
    Digest::of(ancestors.iter().filter_map(|id| ledger.definition(id)).map(|ancestor| ancestor.logic))
}

/// The node's own logic with all that is upstream of it.
pub fn whole_logic(node: &Node, ledger: &Ledger) -> Digest {
    node.definition.logic.and(of_nodes(&node.definition, ledger))
}

/// Whether `built` was made under other upstream logic than there is now.
pub fn has_changed(node: &Node, built: &Built, ledger: &Ledger) -> bool {
    built.ancestry.as_ref().is_some_and(|then| {
        let mut walk = Walk { ledger, lineages: HashMap::new() };
        then.nodes != of_nodes(&node.definition, ledger) && then.columns != walk.upstream(&node.definition, None).digest
    })
}

impl Ancestry {
    /// Whether both compute a column by the same logic, and the same way on each run.
    pub fn agrees_on(&self, other: &Self, column: &str) -> bool {
        let logic = |of: &Self| *of.by_column.get(&column.to_ascii_lowercase()).or(of.by_column.get(ANY_COLUMN))?;
        logic(self).is_some() && logic(self) == logic(other)
    }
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

/// How some columns are computed.
struct Logic {
    digest: Digest,
    is_volatile: bool,
}

struct Walk<'a> {
    ledger: &'a Ledger,
    lineages: HashMap<TableId, Option<Rc<Lineage>>>,
}

impl Walk<'_> {
    fn lineage(&mut self, definition: &Definition) -> Option<Rc<Lineage>> {
        let analyse = || {
            if definition.is_redacted {
                return None;
            }
            Lineage::of(&definition.queries[0], definition.dialect(), &Nodes(self.ledger)).ok().map(Rc::new)
        };
        self.lineages.entry(definition.table.id()).or_insert_with(analyse).clone()
    }

    fn by_column(&mut self, definition: &Definition) -> BTreeMap<String, Option<Digest>> {
        let lineage = self.lineage(definition);
        let named = lineage.iter().flat_map(|lineage| &lineage.columns).filter_map(|column| column.name.clone());
        let mut by_column = BTreeMap::new();
        for name in named.chain([ANY_COLUMN.to_owned()]) {
            let logic = self.upstream(definition, Some([name.clone()].into()));
            by_column.insert(name, (!logic.is_volatile).then_some(logic.digest));
        }
        by_column
    }

    /// Follows some of a node's columns up through the graph, and digests how each is computed.
    fn upstream(&mut self, definition: &Definition, columns: Wanted) -> Logic {
        let own_id = definition.table.id();
        let ledger = self.ledger;
        let mut wanted: BTreeMap<TableId, Wanted> = [(own_id.clone(), columns)].into();
        let mut parts: BTreeMap<TableId, Logic> = BTreeMap::new();
        let mut pending = vec![(own_id.clone(), definition)];
        while let Some((id, current)) = pending.pop() {
            let (logic, reads) = self.step(current, &wanted[&id]);
            parts.insert(id, logic);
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
        Logic {
            digest: Digest::of(parts.values().map(|part| part.digest)),
            is_volatile: parts.values().any(|part| part.is_volatile),
        }
    }

    /// The logic of some columns of one node, and what they read.
    fn step(&mut self, definition: &Definition, columns: &Wanted) -> (Logic, Vec<(TableId, Wanted)>) {
        let ledger = self.ledger;
        let Some(lineage) = self.lineage(definition) else {
            let logic = Logic { digest: definition.logic, is_volatile: definition.unobservable.is_some() };
            return (logic, ledger.tables_in_sql(definition).into_iter().map(|table| (table, None)).collect());
        };
        let is_plain =
            matches!(definition.shape, Shape::Plain | Shape::Partitioned) && definition.other_reads.is_empty();
        let is_wanted = |name: &Option<String>| {
            name.as_ref().zip(columns.as_ref()).is_none_or(|(name, columns)| columns.contains(name))
        };
        let is_volatile =
            lineage.columns.iter().any(|column| is_wanted(&column.name) && column.trace.volatile.is_some());
        let kept = lineage.columns.iter().filter(|column| !is_plain || is_wanted(&column.name));
        let traces: Vec<(&str, &Trace)> = (kept
            .map(|column| (column.name.as_deref().unwrap_or_default(), &column.trace)))
        .chain(lineage.unknown_columns.iter().chain([&lineage.rows]).map(|trace| ("", trace)))
        .collect();
        let start = if is_plain { definition.context } else { definition.logic };
        let digest = traces.iter().fold(start, |digest, (name, trace)| digest.and(name).and(trace.digest));
        let mut reads: BTreeMap<TableId, Wanted> =
            lineage.tables().into_iter().map(|table| (table.clone(), Some(BTreeSet::new()))).collect();
        for (table, column) in traces.iter().flat_map(|(_, trace)| &trace.sources) {
            if let Some(Some(columns)) = reads.get_mut(table) {
                columns.insert(column.clone());
            }
        }
        reads.extend(ledger.behind_views(definition.other_reads.clone()).into_iter().map(|table| (table, None)));
        (Logic { digest, is_volatile }, reads.into_iter().collect())
    }
}
