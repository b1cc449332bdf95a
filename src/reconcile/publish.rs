//! Writes a node's table, and commits with it its record and what its readers now owe.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::failure::ShortcutFailed;
use super::job::Job;
use super::store::object_of;
use super::{Outcome, Scope};
use crate::graph::Kind;
use crate::ledger::{Built, Entry, Kept, Owed, Values};
use crate::plan::ancestry;
use crate::plan::impact::{Debt, Impact, MOST_KEY_VALUES};
use crate::sql::lineage::Changed;
use crate::sql::statement;
use crate::warehouse::{Change, Object, Order, Session, Write, Written};

/// Once a reader has one key, another is worth storing only if it has about this few values.
const MOST_VALUES_OF_A_SPARE_KEY: usize = 1000;

/// Past this many values, comparing the order of a table's rows costs more than its readers are likely to.
const MOST_VALUES_IN_ORDER: u64 = 5_000_000;
const SET_ASIDE: &str = "what was there under this name is kept as";

/// A write to the table that readers see.
pub struct Publication<'a> {
    pub write: Write<'a>,
    /// The part of the table that can come out different.
    pub changed: Changed,
    /// About how many rows it replaces.
    pub size: u64,
    /// The node's record afterwards, but for what the write itself tells.
    pub built: Built,
    pub entries: Vec<Entry>,
}

impl Job<'_> {
    /// The record of a table that is about to be built from nothing.
    pub fn fresh_record(&self) -> Built {
        let definition = &self.node.definition;
        Built {
            inputs: self.inputs.clone(),
            layout: self.applied_layout(),
            ancestry: self.node.accumulates().then(|| ancestry::of(definition, &self.pass.store.ledger(), None)),
            is_in_order: true,
            ..Built::new(definition.clone(), self.pass.store.next_number(), self.pass.now)
        }
    }

    /// The record of a table that is about to be changed in part.
    pub fn continued_record(&self) -> Result<Built> {
        let mut built = self.record().built.clone().context("the table has not been built")?;
        if !self.ask.is_held {
            built.definition = self.node.definition.clone();
            if self.node.accumulates() {
                built.ancestry =
                    Some(ancestry::of(&built.definition, &self.pass.store.ledger(), built.ancestry.as_ref()));
            }
        }
        Ok(built)
    }

    /// A debt of the node to itself, which has it run again unless it is settled.
    pub fn unfinished(&self) -> Entry {
        let owed =
            Owed { obstacle: Some("hooks that are still to run".to_owned()), has_new_data: true, ..Owed::default() };
        Entry::Owed(self.node.id.clone(), self.node.id.clone(), Box::new(owed))
    }

    /// The entries which say that the node is up to date.
    pub fn settled(&self) -> Vec<Entry> {
        let (record, id) = (self.record(), || self.node.id.clone());
        let status = (self.status != record.status).then(|| Entry::Status(id(), Box::new(self.status.clone())));
        status.into_iter().chain((!record.owed.is_empty()).then(|| Entry::Settled(id()))).collect()
    }

    /// Frees the node's name for an object of its kind. What the ledger does not know is set aside.
    pub fn clear_place(&mut self, session: &mut dyn Session) -> Result<Vec<Entry>> {
        let (store, id) = (self.pass.store, &self.node.id);
        let Some((table, object)) = store.object(id) else { return Ok(Vec::new()) };
        if self.record().built.is_some() && store.has_table(id) {
            if object != object_of(self.node.kind()) && !self.record().accumulates() {
                session.remove(&table, object)?;
            }
            return Ok(Vec::new());
        }
        let generation = store.next_number();
        let kept = table.sibling("kept", generation);
        session.rename(&table, &kept, object)?;
        self.report.notes.retain(|note| !note.starts_with(SET_ASIDE));
        self.report.notes.push(format!("{SET_ASIDE} {}", kept.name));
        let kept = Kept::unknown(kept, object == Object::View, self.pass.now);
        Ok(vec![Entry::Kept(id.clone(), generation, Some(Box::new(kept)))])
    }

    /// `complete` may add to the record and the entries, within the same transaction.
    pub fn publish(
        &mut self,
        session: &mut dyn Session,
        publication: Publication<'_>,
        complete: impl FnOnce(&Self, &mut dyn Session, &Written, &mut Built) -> Result<Vec<Entry>>,
    ) -> Result<Written> {
        let Publication { write, changed, size, mut built, mut entries } = publication;
        let (store, id) = (self.pass.store, &self.node.id);
        let old_rows = self.record().built.as_ref().map_or(0, |old| old.rows);
        let changes_it = |sql: &String| write.table.project.is_some() && statement::may_change(sql, write.table);
        let is_changed_later = statement::deferred(write.after, self.node.dialect()).into_iter().any(changes_it);
        // Which rows a hook changes is not known, so all are compared.
        let size = if write.before.iter().chain(write.after).any(changes_it) { size.max(old_rows) } else { size };
        let (impact, watch) = {
            let ledger = store.ledger();
            let impact = Impact::of(&ledger, &built.definition, changed);
            let is_comparable = self.takes_shortcuts
                && !is_changed_later
                && store.has_table(id)
                && matches!(self.node.kind(), Kind::Table | Kind::Incremental);
            let watch = is_comparable.then(|| impact.columns_to_watch(&ledger, 2 * size)).flatten();
            (impact, watch)
        };
        let order = self.order_for(&write.change);
        let written = match session.write(&Write { watch: watch.as_deref(), order, ..write }) {
            // The old table may lack a watched column, if someone altered it.
            Err(error) if error.is::<crate::warehouse::CannotWatch>() => return Err(error.context(ShortcutFailed)),
            other => other?,
        };
        // No input is known to cause a panic, so debug builds let a test ask for one.
        debug_assert!(std::env::var("DOWNRIVER_PANIC_ON").ok().is_none_or(|text| !self.node.source.contains(&text)));
        // What it did to its own inputs is no reason to run again.
        for (table, _) in self.node.changes.iter().filter_map(|changed| store.object(changed)) {
            if let Some(version) =
                built.inputs.versions.get_mut(table.id().as_str()).filter(|_| table.project.is_none())
            {
                *version = session.table_version(&table)?.unwrap_or_default();
            }
        }
        built.version = store.next_number();
        built.order_version = match &self.record().built {
            Some(old) if written.is_same_sequence => old.order_version,
            _ => built.version,
        };
        built.rows =
            written.total_rows.unwrap_or((built.rows + written.rows_added).saturating_sub(written.rows_removed));
        (built.at, built.reason) = (self.pass.now, crate::secrets::redact_credentials(&self.report.reason));
        (built.columns, built.is_absent) = (written.columns.clone(), written.is_absent);
        if written.lacks_description {
            built.layout = Default::default();
        }
        let watch = watch.filter(|_| !written.is_absent);
        entries.extend(complete(self, session, &written, &mut built)?);

        let debts = impact.debts(&store.ledger(), self.record().built.as_ref(), &built);
        let mut comparison =
            Comparison { session, watch, all_rows: old_rows + built.rows, last: None, values: HashMap::new() };
        for mut debt in sorted_by_columns(debts) {
            if comparison.narrow(&mut debt).context(ShortcutFailed)? {
                debt.owed.has_new_data = self.backfill.is_empty() || self.has_new_data;
                debt.owed.backfill.clone_from(&self.backfill);
                let reader = debt.reader.clone();
                let owed = debt.including(store.node(&reader).owed.get(id));
                entries.push(Entry::Owed(reader, id.clone(), Box::new(owed)));
            }
        }
        entries.push(Entry::built(id.clone(), built));
        entries.extend(written.is_unfinished.then(|| self.unfinished()));
        store.commit(session, entries)?;
        if written.is_unfinished {
            session.finish_writing()?;
            store.commit(session, vec![Entry::Settled(id.clone())])?;
        }
        if self.node.writes_elsewhere || self.node.kind() == Kind::Operation {
            store.list_again(session)?;
        }
        self.report.rows_written += written.rows_added;
        Ok(written)
    }

    fn order_for(&self, change: &Change<'_>) -> Order {
        if self.node.order.relied_on_by.is_none() {
            return Order::Any;
        }
        let is_small_table = |old: &Built| {
            matches!(old.definition.kind, Kind::Table | Kind::Incremental)
                && old.rows.saturating_mul(old.columns.len() as u64) <= MOST_VALUES_IN_ORDER
        };
        let can_compare = self.takes_shortcuts
            && self.pass.store.has_table(&self.node.id)
            && self.record().built.as_ref().is_some_and(is_small_table);
        if can_compare && matches!(change, Change::Table(_) | Change::Swap { .. }) {
            Order::Compared
        } else {
            Order::Kept
        }
    }

    pub fn mark_built(&mut self, scope: Scope) {
        (self.report.outcome, self.report.scope, self.report.is_standing) = (Outcome::Built, Some(scope), false);
        let passed_over = Vec::from_iter(self.node.policy.passed_over.iter().copied()).join(", ");
        let note = format!("passed over, as only for BigQuery: {passed_over}");
        self.report.notes.extend((!passed_over.is_empty() && !self.report.notes.contains(&note)).then_some(note));
    }
}

/// Readers of the same columns then follow each other, and share one comparison.
fn sorted_by_columns(mut debts: Vec<Debt>) -> Vec<Debt> {
    debts.sort_by(|one, other| one.columns.cmp(&other.columns));
    debts
}

struct Comparison<'s> {
    session: &'s mut dyn Session,
    watch: Option<Vec<String>>,
    all_rows: u64,
    /// The columns last compared, and how many rows differed.
    last: Option<(Vec<String>, u64)>,
    values: HashMap<(String, usize), Option<Values>>,
}

impl Comparison<'_> {
    /// Returns whether the reader owes anything.
    fn narrow(&mut self, debt: &mut Debt) -> Result<bool> {
        let is_watched = |columns: &Vec<String>| {
            self.watch.as_ref().is_some_and(|watch| columns.iter().all(|column| watch.contains(column)))
        };
        let Some(columns) = debt.columns.clone().filter(is_watched) else { return Ok(true) };
        let differing = match &self.last {
            Some((last, differing)) if *last == columns => *differing,
            _ => {
                self.values.clear();
                let differing = self.session.difference(&columns)?;
                self.last.insert((columns, differing)).1
            }
        };
        let share = differing as f64 / self.all_rows.max(1) as f64;
        let mut keys = BTreeMap::new();
        for candidate in debt.keys.iter().filter(|_| differing > 0 && share <= crate::plan::LARGEST_SLICED_SHARE) {
            let most = if keys.is_empty() { MOST_KEY_VALUES } else { MOST_VALUES_OF_A_SPARE_KEY };
            let mut all = Some(Values { data_type: candidate.column.data_type.clone(), ..Values::default() });
            for expression in &candidate.expressions {
                // Values of another type may not compare in the reader as they would here.
                let found =
                    self.values_of(expression, most)?.filter(|found| found.data_type == candidate.column.data_type);
                all = all.zip(found).map(|(all, found)| Values { values: &all.values | &found.values, ..all });
            }
            keys.extend(all.map(|values| (candidate.column.name.clone(), values)));
        }
        if let Some(day) = debt.day.as_ref().filter(|_| !keys.is_empty()) {
            let found = self.values_of(day, MOST_VALUES_OF_A_SPARE_KEY)?;
            debt.owed.days =
                found.and_then(|found| found.values.iter().map(|day| day.as_ref()?.parse().ok()).collect());
        }
        debt.narrow(keys, share);
        Ok(differing > 0)
    }

    fn values_of(&mut self, expression: &str, most: usize) -> Result<Option<Values>> {
        let question = (expression.to_owned(), most);
        if !self.values.contains_key(&question) {
            self.values.insert(question.clone(), self.session.changed_values(expression, most)?);
        }
        Ok(self.values[&question].clone())
    }
}
