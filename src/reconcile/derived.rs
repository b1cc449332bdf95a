//! Builds a table whole, or replaces a slice of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::Scope;
use super::job::{Job, ShortcutFailed};
use super::publish::Publication;
use super::store::object_of;
use crate::graph::{Bindings, SchemaChange, Script};
use crate::ledger::{Built, Entry, Values};
use crate::plan::{self, backfill};
use crate::sql::identifier;
use crate::sql::lineage::{Changed, Lineage};
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Session, Write};
use crate::wording::{count, some_of};

/// A slice costs more per row than a whole build: it also deletes and compares.
const LARGEST_SHARE_OF_A_SLOW_TABLE: f64 = 0.3;
const SLOW_MILLIS: u64 = 250;
/// Rows are mostly stored in date order, so a filter on any other key must read all of a column.
const SHARE_FOR_AN_UNSORTED_KEY: f64 = 0.03;

pub fn with_hooks<'a>(write: Write<'a>, script: &'a Script) -> Write<'a> {
    Write { before: &script.before, after: &script.after, ..write }
}

impl Job<'_> {
    pub fn build_whole(&mut self, changed: Changed) -> Result<()> {
        let script = self.script(Bindings::default())?;
        let mut session = self.session()?;
        let old = self.record().built.clone();
        let mut entries = self.clear_place(&mut *session)?;
        entries.extend(self.settled());
        entries.extend(
            old.as_ref()
                .filter(|old| !self.record().partitions_of(old.generation).is_empty())
                .map(|old| Entry::ForgetPartitions(self.node.id.clone(), old.generation)),
        );
        let change = if object_of(self.node.kind()) == Object::View {
            Change::View(&script.query)
        } else {
            Change::Table(&script.query)
        };
        let write = with_hooks(Write::new(self.node.table(), change), &script);
        let publication =
            Publication { write, changed, size: old.map_or(0, |old| old.rows), built: self.fresh_record(), entries };
        self.publish(&mut *session, publication, |job, session, _, built| {
            built.whole_millis = job.started.elapsed().as_millis().max(1) as u64;
            built.state = job.read_state(session, None)?;
            Ok(Vec::new())
        })?;
        self.mark_built(Scope::Full);
        Ok(())
    }

    pub fn build_slice(&mut self, keys: &BTreeMap<String, Values>, reach: &Changed) -> Result<()> {
        let record = self.record();
        let upstream = some_of(record.owed.keys().map(|id| self.pass.graph.name_of(id)));
        if !self.takes_shortcuts {
            self.report.reason = format!("{upstream} changed; built whole because its slice could not be computed");
            return self.build_whole(reach.clone());
        }
        let built = self.continued_record()?;
        let mut session = self.session()?;
        let (column, values, share) = cheapest_key(&mut *session, &built, keys).context(ShortcutFailed)?;
        if share
            > if built.whole_millis > SLOW_MILLIS { LARGEST_SHARE_OF_A_SLOW_TABLE } else { plan::LARGEST_SLICED_SHARE }
        {
            drop(session);
            self.report.reason =
                format!("{upstream} changed; built whole because the change reaches {:.0}% of its rows", share * 100.0);
            return self.build_whole(reach.clone());
        }
        self.report.reason = format!("{} of {column} changed in {upstream}", count(values.values.len(), "value"));
        let script = self.script(Bindings::default())?;
        let query = self.restricted(&mut *session, &script.query, &built, column, values).context(ShortcutFailed)?;
        let size = (built.rows as f64 * share) as u64;
        let replacement = Replacement {
            script: Script { query, ..script },
            expression: &identifier(column),
            values,
            fit: Fit::Exact,
            size,
        };
        self.replace(&mut *session, replacement, reach.clone(), built, self.settled()).context(ShortcutFailed)?;
        self.mark_built(Scope::Slice);
        Ok(())
    }

    /// The query, reading only the rows behind some values of a key. It may give other rows too.
    pub fn restricted(
        &self,
        session: &mut dyn Session,
        query: &str,
        built: &Built,
        column: &str,
        values: &Values,
    ) -> Result<String> {
        let key = column.to_ascii_lowercase();
        let lineage = Lineage::of(query, &*self.pass.store.ledger());
        let Ok(lineage) = lineage.map(|lineage| lineage.named_as(&built.columns)) else { return Ok(query.to_owned()) };
        let mut conditions = BTreeMap::new();
        for (table, expression) in lineage.filters(&key) {
            let Some(source) = self.pass.store.node(table).built.clone() else { continue };
            let data_type = match source.columns.iter().find(|known| identifier(&known.name) == expression) {
                Some(known) => known.data_type.clone(),
                None => {
                    session
                        .describe(&format!("SELECT {expression} FROM {}", source.definition.table))?
                        .swap_remove(0)
                        .data_type
                }
            };
            if data_type == values.data_type {
                conditions
                    .insert((table.clone(), expression.to_owned()), session.rows_among(&source, expression, values));
            }
        }
        let condition =
            |table: &_, expression: &str| conditions.get(&(Clone::clone(table), expression.to_owned())).cloned();
        Ok(lineage.restrict(query, &key, &*self.pass.store.ledger(), &condition))
    }

    /// Replaces some partitions of a table that has no partition list, from its full query.
    pub fn restate(&mut self, partitions: &BTreeSet<String>) -> Result<()> {
        let built = self.continued_record()?;
        let mut session = self.session()?;
        let is_asked = !self.ask.partitions.is_empty();
        let selection = if is_asked {
            Some(self.selection(&mut *session, &built, partitions)?)
        } else {
            self.selection_after_upstream(&mut *session, &built, partitions)?
        };
        let Some((expression, values)) = selection else {
            drop(session);
            self.report.notes.push(
                "it has no date column by which to repeat the backfill, so its earlier rows are as they were"
                    .to_owned(),
            );
            return self.increment();
        };
        if is_asked {
            self.report.reason = format!("refresh of {}", some_of(partitions));
        }
        self.backfill.clone_from(partitions);
        let script = self.script(Bindings::default())?;
        let size = (built.rows as f64 * session.share(&built, &expression, &values)?) as u64;
        let fit = if self.node.accumulates() { self.fit(&built) } else { Fit::ByName(SchemaChange::Fail) };
        // What a user restates leaves owed whatever else is owed.
        let entries =
            self.settled().into_iter().filter(|entry| !is_asked || !matches!(entry, Entry::Settled(_))).collect();
        self.replace(
            &mut *session,
            Replacement { script, expression: &expression, values: &values, fit, size },
            Changed::Rows,
            built,
            entries,
        )?;
        self.mark_built(Scope::Partitions);
        Ok(())
    }

    fn selection(
        &self,
        session: &mut dyn Session,
        built: &Built,
        partitions: &BTreeSet<String>,
    ) -> Result<(String, Values)> {
        let subject = backfill::subject(self.node, &built.columns, partitions)?;
        let column = session.describe(&format!("SELECT {subject} FROM {}", self.node.table()))?.swap_remove(0);
        backfill::selection(&subject, &column, partitions)
    }

    /// The dates that a backfill upstream changed or, if those are not known, the ones that it named.
    /// No other key will do: a user's older rows may be ones that upstream no longer has.
    fn selection_after_upstream(
        &self,
        session: &mut dyn Session,
        built: &Built,
        partitions: &BTreeSet<String>,
    ) -> Result<Option<(String, Values)>> {
        let Some(own) = backfill::partition_expression(self.node, &built.columns) else {
            return Ok(self.selection(session, built, partitions).ok());
        };
        let record = self.record();
        let is_own = |column: &String| own.trim_matches('"').eq_ignore_ascii_case(column);
        let known: Option<Vec<&Values>> =
            record.owed.values().map(|owed| Some(owed.keys.iter().find(|(column, _)| is_own(column))?.1)).collect();
        if let Some(known) = known.filter(|known| !known.is_empty()) {
            let values = known.iter().flat_map(|known| known.values.iter().cloned()).collect();
            return Ok(Some((own, Values { data_type: known[0].data_type.clone(), values })));
        }
        let dates = partitions
            .iter()
            .map(|text| backfill::Wanted::parse(text).ok()?.dates_alone())
            .collect::<Option<BTreeSet<_>>>();
        Ok(self
            .selection(session, built, dates.as_ref().unwrap_or(partitions))
            .ok()
            .filter(|_| dates.is_some() || partitions.iter().all(|text| text.contains('='))))
    }

    fn replace(
        &mut self,
        session: &mut dyn Session,
        replacement: Replacement<'_>,
        changed: Changed,
        built: Built,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let Replacement { script, expression, values, fit, size } = replacement;
        let query = format!("SELECT * FROM ({}\n) WHERE {}", script.query, session.among(expression, values));
        let condition = session.rows_among(&built, expression, values);
        let columns = built.columns.clone();
        let load = Load::new(vec![(None, &query)], Replaces::Where(condition), &columns, fit);
        let write = with_hooks(Write::new(self.node.table(), Change::Load(load)), &script);
        let publication = Publication { write, changed, size, built, entries };
        self.publish(session, publication, |job, session, _, built| {
            built.state = job.read_state(session, built.state.as_ref())?;
            Ok(Vec::new())
        })
        .map(drop)
    }
}

struct Replacement<'a> {
    script: Script,
    /// On the query's output and on the table alike.
    expression: &'a str,
    values: &'a Values,
    fit: Fit,
    size: u64,
}

/// The key whose changed values cover the least of the table, and how much they cover.
fn cheapest_key<'k>(
    session: &mut dyn Session,
    built: &Built,
    keys: &'k BTreeMap<String, Values>,
) -> Result<(&'k str, &'k Values, f64)> {
    let mut costed = Vec::new();
    for (column, values) in keys {
        let share = session.share(built, &identifier(column), values)?;
        let is_sorted = values.are_times() || built.whole_millis < SLOW_MILLIS;
        costed.push((share + if is_sorted { 0.0 } else { SHARE_FOR_AN_UNSORTED_KEY }, column.as_str(), values, share));
    }
    let cheapest = costed
        .into_iter()
        .min_by(|one, other| one.0.total_cmp(&other.0).then(one.2.values.len().cmp(&other.2.values.len())));
    cheapest.map(|(_, column, values, share)| (column, values, share)).context("a slice has no key")
}
