//! Builds a table whole, or replaces a slice of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::Scope;
use super::failure::ShortcutFailed;
use super::job::Job;
use super::publish::Publication;
use super::slices::{Slice, within};
use super::store::object_of;
use crate::graph::{Bindings, SchemaChange, Script};
use crate::ledger::{Built, Entry, Values};
use crate::plan::backfill;
use crate::plan::reach::Window;
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Session, Write};
use crate::wording::{count, some_of};

pub fn with_hooks<'a>(write: Write<'a>, script: &'a Script) -> Write<'a> {
    Write { before: &script.before, after: &script.after, ..write }
}

impl Job<'_> {
    pub fn build_whole(&mut self, changed: Changed) -> Result<()> {
        let script = self.script(Bindings::default())?;
        let undoing = self.undoing(None)?;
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
            (built.whole_millis, built.whole_bytes) = (job.started.elapsed().as_millis().max(1) as u64, job.billed());
            built.undoable = Self::first_load(&undoing, built.rows);
            built.state = job.read_state(session, None)?;
            Ok(Vec::new())
        })?;
        self.mark_built(Scope::Full);
        Ok(())
    }

    pub fn build_slice(&mut self, keys: &BTreeMap<String, Values>, reach: &Changed) -> Result<()> {
        let record = self.record();
        let upstream = some_of(record.owed.keys().map(|id| {
            let name = self.pass.store.ledger().table(id).map(|table| table.definition.name.clone());
            name.unwrap_or_else(|| id.to_string())
        }));
        if !self.takes_shortcuts {
            self.report.reason = format!("{upstream} changed; built whole because its slice could not be computed");
            return self.build_whole(reach.clone());
        }
        let (built, script) = (self.continued_record()?, self.script(Bindings::default())?);
        let (mut session, window) = (self.session()?, Window::of(&built, &record));
        let choice = self.choose_slice(&mut *session, &script.query, &built, keys, window.as_ref());
        let Slice { column, values, share } = match choice.context(ShortcutFailed)? {
            Ok(slice) => slice,
            Err(why) => {
                drop(session);
                self.report.reason = format!("{upstream} changed; built whole because {why}");
                return self.build_whole(reach.clone());
            }
        };
        self.report.reason = format!("{} of {column} changed in {upstream}", count(values.values.len(), "value"));
        let query = self.restricted(&mut *session, &script.query, &built, column, values, window.as_ref());
        let replacement = Replacement {
            script: Script { query: query.context(ShortcutFailed)?, ..script },
            expression: &self.node.dialect().identifier(column),
            values,
            bound: window.and_then(|window| window.condition(&built, 1)),
            fit: Fit::Exact,
            size: (built.rows as f64 * share) as u64,
        };
        self.replace(&mut *session, replacement, reach.clone(), built, self.settled()).context(ShortcutFailed)?;
        self.mark_built(Scope::Slice);
        Ok(())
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
            Replacement { script, expression: &expression, values: &values, bound: None, fit, size },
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
        let rows = session.all_rows(self.node.table())?;
        let column = session.describe(&format!("SELECT {subject} FROM {rows}"))?.swap_remove(0);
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
        let is_own = |column: &String| own.trim_matches(['"', '`']).eq_ignore_ascii_case(column);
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
        let Replacement { script, expression, values, bound, fit, size } = replacement;
        let query = format!(
            "SELECT * FROM ({}\n) WHERE {}",
            script.query,
            within(session.among(expression, values), bound.clone())
        );
        let condition = within(session.rows_among(&built, expression, values), bound);
        let columns = built.columns.clone();
        let load = Load::new(vec![(None, &query)], Replaces::Where(condition), &columns, fit);
        let write = with_hooks(Write::new(self.node.table(), Change::Load(load)), &script);
        // Its rows move to the end, and are no longer those that the last loads gave.
        let built = Built { is_in_order: false, undoable: Vec::new(), ..built };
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
    /// A further condition on both.
    bound: Option<String>,
    fit: Fit,
    size: u64,
}
