//! Which readers a change to a table reaches, and what each then owes.
//!
//! Readers are judged by the definitions that they were built from. A view holds no rows, so its
//! readers count as readers of the tables behind it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{reach, sources};
use crate::capabilities::Costs;
use crate::graph::{Definition, Kind, Node, Shape, closure};
use crate::ledger::{Built, Entry, Extent, Keys, Ledger, Obstacle, Owed, Source};
use crate::sql::lineage::{Catalog, Changed, Known, Lineage, Unproved};
use crate::sql::{Column, Family, TableId};

/// Each candidate costs a query over the changed rows.
const MOST_KEY_CANDIDATES: usize = 4;
/// Past this many values, a slice costs about as much as a whole build.
pub const MOST_KEY_VALUES: usize = 200_000;
/// A comparison this quick is always made, so that small projects behave predictably.
const NEGLIGIBLE_MILLIS: u64 = 25;

/// A change to one table that is about to be written.
pub struct Impact {
    table: TableId,
    is_view: bool,
    changed: Changed,
    readers: Vec<Reader>,
    views: Vec<TableId>,
    /// A source keeps no old rows, so its keys must follow from the names of its parts.
    source: Option<Source>,
}

struct Reader {
    id: TableId,
    /// Unlike values can compare as equal, so neither comparisons nor keys can be trusted.
    is_collated: bool,
    has_reach: bool,
    /// The lineage of each form of its query, before the change.
    forms: Result<Vec<Lineage>, Unproved>,
}

/// What one reader will owe, unless a comparison of old and new rows shows less.
pub struct Debt {
    pub reader: TableId,
    pub owed: Owed,
    /// The columns to compare. `None` when no comparison can help.
    pub columns: Option<Vec<String>>,
    /// Best first.
    pub keys: Vec<KeyCandidate>,
    /// For a reader with a reach, the date of a row of the changed table.
    pub date: Option<String>,
}

/// An output column by which a reader could be sliced.
pub struct KeyCandidate {
    /// The reader's output column.
    pub column: Column,
    /// Over the changed table.
    pub expressions: BTreeSet<String>,
}

/// The ledger, with one table as it is about to be.
struct Overlay<'a>(&'a Ledger, &'a TableId, &'a Built);

impl Catalog for Overlay<'_> {
    fn find(&self, id: &TableId) -> Option<Known<'_>> {
        if id == self.1 { Some(self.2.known()) } else { self.0.find(id) }
    }
}

/// The tables that read `table`, directly or through views, and those views.
fn readers_of(ledger: &Ledger, table: &TableId) -> (Vec<TableId>, Vec<TableId>) {
    let mut reached = closure(ledger.readers(table).cloned().collect(), |id| {
        ledger.is_view(id).then(|| ledger.readers(id)).into_iter().flatten()
    });
    reached.remove(table);
    reached.into_iter().partition(|id| !ledger.is_view(id))
}

fn forms_of(built: &Built, table: &TableId, ledger: &Ledger, catalog: &dyn Catalog) -> Result<Vec<Lineage>, Unproved> {
    let definition = &built.definition;
    let views = ledger.behind_views(definition.query_reads.clone());
    let views = views.iter().filter(|id| ledger.is_view(id)).filter_map(|id| ledger.definition(id));
    let side_reads =
        views.chain([&**definition]).flat_map(|reader| reader.other_reads.iter().chain(&reader.listing_reads));
    if definition.is_redacted {
        return Err(Unproved("a secret in its SQL".to_owned()));
    }
    if ledger.behind_views(side_reads.cloned().collect()).contains(table) {
        return Err(Unproved(format!("a hook, macro or partition list that reads {table}")));
    }
    definition
        .queries
        .iter()
        .map(|query| Ok(Lineage::of(query, definition.dialect(), catalog)?.named_as(&built.columns)))
        .collect()
}

impl Impact {
    /// `definition` is the one that the table is about to have.
    pub fn of(ledger: &Ledger, definition: &Definition, changed: Changed) -> Self {
        let table = definition.table.id();
        let (tables, views) = readers_of(ledger, &table);
        let collates = |ids: BTreeSet<TableId>| {
            definition.collates
                || ledger.with_ancestors(ids).iter().filter_map(|id| ledger.definition(id)).any(|found| found.collates)
        };
        let any_collates = collates(tables.iter().cloned().collect());
        let readers = tables.into_iter().filter_map(|id| {
            let is_collated = any_collates && collates([id.clone()].into());
            let built = ledger.built(&id)?;
            let has_reach = built.definition.reach_days.is_some();
            Some(Reader { forms: forms_of(built, &table, ledger, ledger), is_collated, has_reach, id })
        });
        Self { is_view: ledger.is_view(&table), changed, readers: readers.collect(), views, table, source: None }
    }

    pub fn of_source(ledger: &Ledger, source: &Source) -> Self {
        Self { source: Some(source.clone()), ..Self::of(ledger, &source.built.definition, Changed::Rows) }
    }

    /// The columns in which to compare about `rows` old and new rows. `None` when no reader would
    /// gain, or when the comparison would cost more than building them all.
    pub fn columns_to_watch(&self, ledger: &Ledger, rows: u64, costs: Costs) -> Option<Vec<String>> {
        let old = ledger.built(&self.table).filter(|old| old.definition.kind != Kind::View)?;
        let reached: Vec<&Reader> =
            self.readers.iter().filter(|reader| !reader.is_collated && !self.affected(reader).is_nothing()).collect();
        let columns: BTreeSet<String> = reached.iter().flat_map(|reader| self.used(reader, old)).collect();
        let values = rows.saturating_mul(columns.len().max(1) as u64);
        let reached_ids = || reached.iter().map(|reader| reader.id.clone());
        let is_worth_it = match costs {
            Costs::Time { nanos_per_compared_value } => {
                let cost = values.saturating_mul(nanos_per_compared_value) / 1_000_000;
                let downstream = || closure(reached_ids().collect(), |id| ledger.readers(id));
                cost <= NEGLIGIBLE_MILLIS
                    || cost <= downstream().iter().filter_map(|id| ledger.built(id)).map(Built::expected_millis).sum()
            }
            Costs::Bytes { per_compared_value, least } => {
                // An incremental reader is billed for its increment, whatever the comparison shows.
                let is_derived = |id: &TableId| !ledger.node(id).accumulates();
                let downstream = closure(reached_ids().filter(is_derived).collect(), |id| {
                    ledger.readers(id).filter(|id| is_derived(id))
                });
                let saved: u64 =
                    downstream.iter().filter_map(|id| ledger.built(id)).map(|built| built.whole_bytes).sum();
                values.saturating_mul(per_compared_value) <= saved.max(least)
            }
        };
        (!reached.is_empty() && is_worth_it).then(|| Vec::from_iter(columns))
    }

    /// What the change can change in a reader.
    fn affected(&self, reader: &Reader) -> Changed {
        match &reader.forms {
            _ if self.changed.is_nothing() => Changed::NOTHING,
            // A view's SQL is part of its readers' lineage, so an edit to it shows as a rebinding.
            Ok(_) if self.is_view && self.changed != Changed::Rows => Changed::NOTHING,
            Ok(forms) if forms.iter().any(|form| form.scans(&self.table)) => forms
                .iter()
                .fold(Changed::NOTHING, |affected, form| affected.and(&form.reached_by(&self.table, &self.changed))),
            _ => Changed::Rows,
        }
    }

    fn used(&self, reader: &Reader, table: &Built) -> Vec<String> {
        let forms = reader.forms.as_ref().ok().filter(|forms| forms.iter().any(|form| form.scans(&self.table)));
        let used: Option<Vec<BTreeSet<String>>> =
            forms.and_then(|forms| forms.iter().map(|form| form.used(&self.table)).collect());
        let names = table.columns.iter().map(|column| column.name.to_ascii_lowercase());
        let dates_the_change = |name: &String| reader.has_reach && table.definition.time_column.as_ref() == Some(name);
        names
            .filter(|name| {
                dates_the_change(name) || used.as_ref().is_none_or(|used| used.iter().any(|form| form.contains(name)))
            })
            .collect()
    }

    /// What is owed once the table is as `new` says.
    pub fn debts(&self, ledger: &Ledger, old: Option<&Built>, new: &Built) -> Vec<Debt> {
        let is_view = |built: &Built| built.definition.kind == Kind::View;
        let is_reshaped = old.is_none_or(|old| match is_view(old) || is_view(new) {
            true => {
                old.definition.logic != new.definition.logic || !self.changed.is_nothing() && old.columns != new.columns
            }
            false => old.columns != new.columns,
        });
        let table = new.definition.name.clone();
        let whole = |reader: &TableId, affected: Changed, obstacle: Obstacle| Debt {
            reader: reader.clone(),
            owed: Owed::whole(new.version, affected, obstacle),
            columns: None,
            keys: Vec::new(),
            date: None,
        };
        let rebound = if is_view(new) {
            Obstacle::EditedView { view: table.clone() }
        } else {
            Obstacle::NewColumns { table: table.clone() }
        };
        // A view must be bound again to learn whether it still can be, and its columns' types. Its hooks
        // can read its rows, as an export does.
        let has_hooks = |view: &TableId| ledger.definition(view).is_some_and(|view| view.shape != Shape::Plain);
        let views = self.views.iter().filter(|view| is_reshaped || !self.changed.is_nothing() && has_hooks(view));
        let mut debts: Vec<Debt> = views.map(|view| whole(view, Changed::NOTHING, rebound.clone())).collect();
        let shards = old.map(|old| sources::changed_parts(&old.inputs.shards, &new.inputs.shards)).unwrap_or_default();
        for reader in &self.readers {
            let Some(built) = ledger.built(&reader.id) else { continue };
            if !is_reshaped
                && !shards.is_empty()
                && sources::seen_by(ledger, &reader.id, &self.table, &shards).is_empty()
            {
                continue;
            }
            let mut affected = self.affected(reader);
            if !affected.is_nothing() && built.definition.shape != Shape::Plain {
                affected = Changed::Rows;
            }
            if is_reshaped && let Some(rebinding) = self.rebinding(reader, built, ledger, new) {
                debts.push(whole(&reader.id, affected.and(&rebinding), rebound.clone()));
            } else if !affected.is_nothing() {
                let (keys, obstacle) = match self.keys(reader, built) {
                    _ if is_view(new) => (Vec::new(), Obstacle::ChangedView { view: table.clone() }),
                    Ok(keys) => (keys, Obstacle::Size { table: table.clone() }),
                    Err(_) if new.columns.is_empty() => (Vec::new(), Obstacle::UnknownColumns { table: table.clone() }),
                    Err(obstacle) => (Vec::new(), obstacle),
                };
                debts.push(Debt {
                    keys,
                    columns: (!reader.is_collated).then(|| self.used(reader, new)),
                    date: if reader.has_reach { reach::date_of_row(new) } else { None },
                    ..whole(&reader.id, affected, obstacle)
                });
            }
        }
        debts
    }

    /// The views between the table and its readers.
    pub(super) fn views(&self) -> &[TableId] {
        &self.views
    }

    /// What changes in a reader because names now bind otherwise. `None` if they bind as before.
    fn rebinding(&self, reader: &Reader, built: &Built, ledger: &Ledger, new: &Built) -> Option<Changed> {
        let after = forms_of(built, &self.table, ledger, &Overlay(ledger, &self.table, new));
        let (Ok(before), Ok(after)) = (&reader.forms, &after) else { return Some(Changed::Rows) };
        if before.iter().zip(after).all(|(before, after)| after.is_same_as(before)) {
            return None;
        }
        let is_plain = built.definition.shape == Shape::Plain;
        Some(if is_plain { after[0].changed_since(&before[0]) } else { Changed::Rows })
    }

    fn keys(&self, reader: &Reader, built: &Built) -> Result<Vec<KeyCandidate>, Obstacle> {
        let construct = |text: String| Obstacle::Construct { text };
        if built.definition.shape != Shape::Plain {
            return Err(Obstacle::Shape { shape: built.definition.shape });
        }
        if reader.is_collated {
            return Err(construct("COLLATE".to_owned()));
        }
        let lineage = &reader.forms.as_ref().map_err(|unproved| construct(unproved.0.clone()))?[0];
        let mut ranked: Vec<_> = (built.columns.iter())
            .filter_map(|column| {
                let name = column.name.to_ascii_lowercase();
                let rank = (Reverse(lineage.key_coverage(&name)), key_rank(column)?);
                Some((
                    rank,
                    KeyCandidate { column: column.clone(), expressions: lineage.key_expressions(&name, &self.table)? },
                ))
            })
            .collect();
        if let Some(source) = &self.source {
            ranked.retain(|(_, key)| key.expressions.iter().all(|expression| source.follows_from_part(expression)));
            let name = &source.built.definition.name;
            match source.part_column() {
                None => return Err(construct(format!("the source {name}, which has no shards or time partitions"))),
                Some(column) if ranked.is_empty() => {
                    return Err(construct(format!("no key that follows from {} of {name}", column.name)));
                }
                Some(_) => {}
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let keys: Vec<KeyCandidate> = ranked.into_iter().take(MOST_KEY_CANDIDATES).map(|(_, key)| key).collect();
        if keys.is_empty() { Err(construct(lineage.obstacle(&self.table))) } else { Ok(keys) }
    }
}

/// Lower is likelier to be cheap. `None` for types whose values do not survive as text, or that
/// can be equal and yet differ.
fn key_rank(column: &Column) -> Option<u8> {
    let name = column.name.to_ascii_lowercase();
    match column.family() {
        Family::Date => Some(0),
        Family::Float | Family::Nested => None,
        Family::Other if !column.data_type.is_empty() => None,
        _ if name.ends_with("id") || name.ends_with("key") => Some(1),
        Family::Boolean => Some(4),
        Family::Timestamp => Some(2),
        _ => Some(3),
    }
}

impl Debt {
    /// Narrows the debt to the keys that a comparison found, if it found any.
    pub fn narrow(&mut self, keys: Keys) {
        if !keys.values.is_empty() {
            self.owed.extent = Extent::Keys(keys);
        }
    }

    /// The entry for this debt, together with what the reader already owed for the same table.
    pub fn into_entry(self, table: &Built, ledger: &Ledger) -> Entry {
        let id = table.definition.table.id();
        let mut owed = self.owed;
        if let Some(earlier) = ledger.node(&self.reader).owed.get(&id) {
            owed.affected = owed.affected.and(&earlier.affected);
            owed.extent = match (owed.extent, &earlier.extent) {
                (_, whole @ Extent::Whole(_)) => whole.clone(),
                (whole @ Extent::Whole(_), _) => whole,
                (Extent::Keys(own), Extent::Keys(earlier)) => {
                    let mut keys = Keys { share: own.share + earlier.share, ..own.and(earlier) };
                    keys.values.retain(|_, values| values.values.len() <= MOST_KEY_VALUES);
                    let too_many = Extent::Whole(Obstacle::Size { table: table.definition.name.clone() });
                    if keys.values.is_empty() { too_many } else { Extent::Keys(keys) }
                }
            };
            owed.backfill.extend(earlier.backfill.iter().cloned());
            owed.has_new_data |= earlier.has_new_data;
        }
        Entry::owed(&self.reader, &id, owed)
    }
}

/// Readers are judged by the definitions that they were built from. One that another run is building
/// from a new definition may have read the table before this write, so it owes a whole build.
/// These debts take the place of any other for the same reader.
pub fn debts_of_unfinished(table: &Built, unfinished: &[Arc<Node>], ledger: &Ledger) -> Vec<Debt> {
    let id = table.definition.table.id();
    let debt = |reader: &Arc<Node>| Debt {
        reader: reader.id.clone(),
        owed: Owed::whole(table.version, Changed::Rows, Obstacle::Uncompared { table: table.definition.name.clone() }),
        columns: None,
        keys: Vec::new(),
        date: None,
    };
    let readers = unfinished.iter().filter(|node| node.id != id && ledger.tables_read(&node.definition).contains(&id));
    readers.map(debt).collect()
}
