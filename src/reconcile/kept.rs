//! Keeps an accumulating table that is replaced, and brings a kept one back.

use anyhow::{Context, Result};

use super::derived::with_hooks;
use super::job::Job;
use super::publish::Publication;
use super::{NodeReport, Scope};
use crate::graph::{Bindings, Kind, PARTITION_COLUMN};
use crate::ledger::{Built, Entry, Generation, Kept, Owed, later_than};
use crate::plan::{ancestry, history, partitions};
use crate::sql::TableName;
use crate::sql::lineage::Changed;
use crate::sql::statement::waits_for_publication;
use crate::warehouse::{Access, Change, Object, Session, Write};

/// What a kept table holds that its successor does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Worth {
    /// Nothing that its inputs will not have.
    Replaceable,
    /// No row. Its inputs may lose the values that it has in them.
    Superseded,
    Precious,
}

impl Job<'_> {
    /// How many rows of the table the SQL that loaded them can no longer produce. `None` if that is not known.
    pub fn purged_rows(&self) -> Result<Option<u64>> {
        // Only a hold is worth paying for.
        let is_wanted = self.may_be_held() || !self.pass.is_dev && self.pass.warehouse.cloud().is_none();
        match self.history() {
            Some(old) if is_wanted => self.observer().purged_rows(self.node, &old, &self.pass.replaced, Access::Write),
            _ => Ok(None),
        }
    }

    /// How many rows of `old` are not in `new`, and whether they were compared in every column that can
    /// tell one from another.
    pub fn rows_lost(
        &self,
        session: &mut dyn Session,
        (old_table, old): (&TableName, &Built),
        (table, new): (&TableName, &Built),
    ) -> Result<(u64, bool)> {
        let new_logic = ancestry::of(&new.definition, &self.pass.store.ledger(), None);
        let mut columns = history::identifying_columns(self.node, old, Some(&new_logic));
        columns.retain(|column| new.columns.contains(column));
        let all_columns = history::identifying_columns(self.node, old, old.ancestry.as_ref());
        let is_sure = all_columns.iter().all(|column| columns.contains(column));
        let rows = format!("SELECT * FROM {}", session.all_rows(table)?);
        Ok((session.lost_rows(old_table, &[rows], &columns)?, is_sure))
    }
    /// The accumulating table that a rebuild would replace.
    pub fn history(&self) -> Option<Built> {
        self.record().built.clone().filter(|_| self.record().accumulates() && self.pass.store.has_table(&self.node.id))
    }

    pub fn may_be_held(&self) -> bool {
        self.history().is_some() && !self.ask.full && !self.pass.is_dev
    }

    /// What the `old` table has that the `new` one would lose.
    pub fn loss(
        &self,
        session: &mut dyn Session,
        (old_table, old): (&TableName, &Built),
        (table, new): (&TableName, &Built),
    ) -> Result<Option<String>> {
        let record = self.record();
        let both_have =
            |name: &str| [old, new].iter().all(|built| built.columns.iter().any(|column| column.is_named(name)));
        // As in a backfill, the first date stands in for a partitioning. One that the clock gave says nothing.
        let first_date = (old.columns.iter().find(|column| column.is_temporal() && new.columns.contains(column)))
            .filter(|_| self.node.definition.unobservable.is_none())
            .map(|column| format!("CAST({} AS DATE)", self.node.dialect().identifier(&column.name)));
        let by = both_have(PARTITION_COLUMN)
            .then_some(PARTITION_COLUMN)
            .or(self.node.loading.partition_expression())
            .or(self.node.layout.partition_by.as_deref())
            .or(first_date.as_deref());
        // An expression on a column that the old table lacks says nothing of its partitions.
        let is_in_old = |by: &&str| {
            crate::sql::tokens::tokenize(by, self.node.dialect())
                .is_ok_and(|words| words.iter().any(|word| word.is_name() && both_have(&word.value)))
        };
        let lost =
            by.filter(is_in_old).map(|by| session.lost_values(old_table, table, by)).transpose()?.unwrap_or_default();
        let label = |value: String| {
            record
                .partitions()
                .get(&value)
                .map_or_else(|| value.clone(), |known| partitions::label(&value, &known.data))
        };
        let lost: Vec<String> = lost.into_iter().map(label).collect();
        Ok(history::lost_rows(old.rows, new.rows).or_else(|| history::lost_partitions(&lost)))
    }

    /// The entries that keep `old`, and drop earlier kept tables that hold nothing of their own.
    pub fn keep(
        &mut self,
        session: &mut dyn Session,
        old: Built,
        table: TableName,
        worth: Worth,
        successor: Generation,
    ) -> Result<Vec<Entry>> {
        let id = || self.node.id.clone();
        let mut entries = Vec::new();
        for (generation, kept) in &self.record().kept {
            if *generation != successor && kept.built.is_some() && (!kept.is_precious || self.pass.is_dev) {
                session.remove(&kept.table, Object::Table)?;
                entries.extend([Entry::Kept(id(), *generation, None), Entry::ForgetPartitions(id(), *generation)]);
            }
        }
        let generation = old.generation;
        let at = later_than(self.record().kept.values().map(|kept| kept.at), self.pass.now);
        let built = Some(Built { undoable: Vec::new(), ..old });
        let kept = Kept {
            table,
            built,
            is_view: false,
            at,
            is_precious: worth != Worth::Replaceable,
            is_superseded: worth == Worth::Superseded,
        };
        entries.push(Entry::Kept(id(), generation, Some(Box::new(kept))));
        Ok(entries)
    }

    pub fn replace_by_other_kind(&mut self, old: Built) -> Result<()> {
        let script = self.script(Bindings::default())?;
        let mut session = self.session()?;
        let kept_as = self.node.table().sibling("kept", old.generation);
        session.rename(self.node.table(), &kept_as, Object::Table)?;
        let entries = [self.keep(&mut *session, old, kept_as, Worth::Precious, 0)?, self.settled()].concat();
        let change = if self.node.kind() == Kind::Operation { Change::Statements } else { Change::View(&script.query) };
        let write = with_hooks(Write::new(self.node.table(), change), &script);
        let publication = Publication { write, changed: Changed::Rows, size: 0, built: self.fresh_record(), entries };
        self.publish(&mut *session, publication, |_, _, _, _| Ok(Vec::new()))?;
        self.mark_built(Scope::Full);
        Ok(())
    }

    /// Swaps a kept table back in. The one that it replaces is kept in turn.
    pub fn bring_back(&mut self, generation: Generation) -> Result<()> {
        let (record, id) = (self.record(), self.node.id.clone());
        let kept = record.kept.get(&generation).context("there is no such kept table")?;
        let built = kept.built.clone().context("downriver did not build that table")?;
        let mut session = self.session()?;
        let mut entries = vec![Entry::Kept(id.clone(), generation, None)];
        let kept_as = self.history().map(|old| self.node.table().sibling("kept", old.generation));
        if let Some((old, kept_as)) = self.history().zip(kept_as.clone()) {
            // It may have loaded rows since, whose source is gone by now.
            entries.extend(self.keep(&mut *session, old, kept_as, Worth::Precious, generation)?);
        } else if let Some((table, object)) = self.pass.store.object(&id) {
            session.remove(&table, object)?;
        }
        entries.extend(self.settled());
        let ledger = self.pass.store.ledger();
        for upstream in ledger.behind_views(built.definition.reads().cloned().collect()) {
            if let Some(newer) = ledger.table(&upstream).filter(|newer| newer.version > built.version) {
                let owed = Owed { version: newer.version, has_new_data: true, ..Owed::default() };
                entries.push(Entry::Owed(id.clone(), upstream, Box::new(owed)));
            }
        }
        drop(ledger);
        let script = self.script(Bindings::default()).unwrap_or_default();
        let indexes: Vec<String> = script
            .after
            .iter()
            .filter(|sql| waits_for_publication(sql, self.node.dialect()))
            .filter(|_| built.definition.logic == self.node.definition.logic)
            .cloned()
            .collect();
        let write = Write {
            after: &indexes,
            ..Write::new(self.node.table(), Change::Swap { with: &kept.table, keep_as: kept_as.as_ref() })
        };
        let size = built.rows;
        self.takes_shortcuts &= kept_as.is_some();
        self.publish(
            &mut *session,
            Publication { write, changed: Changed::Rows, size, built, entries },
            |_, _, _, _| Ok(Vec::new()),
        )?;
        self.mark_built(Scope::Incremental);
        Ok(())
    }

    pub fn revert(&mut self, generation: Generation) -> Result<()> {
        let is_there =
            self.record().kept.get(&generation).is_some_and(|kept| self.pass.store.object(&kept.table.id()).is_some());
        if !is_there {
            let id = || self.node.id.clone();
            self.pass.store.commit(
                &mut *self.session()?,
                vec![Entry::Kept(id(), generation, None), Entry::ForgetPartitions(id(), generation)],
            )?;
            let step = self.with_facts(|facts| crate::plan::decide(self.node, facts));
            return self.perform(step);
        }
        let (before, report) = (self.history(), self.report.clone());
        let purged = self.purged_rows()?;
        self.retrying(|job| job.bring_back(generation))?;
        self.catch_up()?;
        let record = self.record();
        let kept = before.and_then(|old| Some((record.kept.get(&old.generation)?.table.clone(), old)));
        let (Some((kept, old)), Some(new)) = (kept, &record.built) else { return Ok(()) };
        // Rows that came and went while the other logic ran cannot be caught up with.
        let mut session = self.session()?;
        let mut loss = self.loss(&mut *session, (&kept, &old), (self.node.table(), new))?;
        if loss.is_none() && self.may_be_held() && purged != Some(0) {
            let (lost, _) = self.rows_lost(&mut *session, (&kept, &old), (self.node.table(), new))?;
            loss = (lost > 0).then(|| history::lost_history(lost));
        }
        drop(session);
        if let Some(loss) = loss.filter(|_| self.may_be_held()) {
            self.retrying(|job| job.bring_back(old.generation))?;
            self.report = NodeReport { is_standing: false, ..report };
            return self.hold(format!("its SQL changed back, and {loss}"), true);
        }
        self.report
            .notes
            .push("the table that this logic built before is back, and has loaded what was new".to_owned());
        if new.rows < old.rows {
            self.report.notes.push(format!(
                "it has {} of the {} rows of the one it replaces, which is kept as {}",
                new.rows, old.rows, kept.name
            ));
        }
        Ok(())
    }
}
