//! Builds a table beside the one that readers see, and swaps it in unless history would be lost.

use anyhow::{Context, Result, bail};

use super::derived::with_hooks;
use super::job::Job;
use super::partitions::{Loader, is_untried};
use super::publish::Publication;
use super::store::aside_name;
use super::{NodeReport, PartitionCounts, Scope};
use crate::graph::{Bindings, Kind, Node, PARTITION_COLUMN, SchemaChange, Script, Strategy};
use crate::ledger::{Built, Entry, Generation, Kept, Owed};
use crate::plan::partitions::{self, Listed};
use crate::plan::{Ask, history};
use crate::sql::TableName;
use crate::sql::lineage::Changed;
use crate::sql::references::redirect;
use crate::sql::statement::Effect;
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Session, Write};

fn creates_index(sql: &&String) -> bool {
    Effect::of_sql(sql).is_ok_and(|effect| effect == Effect::CreatesIndex)
}

/// The script with every reference to the node's table pointed at `target`. Indexes are left out:
/// their names are taken, and an indexed table cannot be renamed.
pub fn redirected(node: &Node, script: &Script, target: &TableName) -> Result<Script> {
    let without_indexes = |hooks: &[String]| hooks.iter().filter(|sql| !creates_index(sql)).cloned().collect();
    let script = Script {
        before: without_indexes(&script.before),
        query: script.query.clone(),
        after: without_indexes(&script.after),
    };
    if !node.reads_itself && !script.has_hooks() {
        return Ok(script);
    }
    Ok(script.try_map(|sql| redirect(sql, |id| (*id == node.id).then(|| target.clone())))?)
}

/// A finished table, ready to take the node's name.
struct Successor {
    table: TableName,
    built: Built,
    /// For its indexes.
    script: Script,
    entries: Vec<Entry>,
}

impl Job<'_> {
    /// The accumulating table that a rebuild would replace.
    fn history(&self) -> Option<Built> {
        self.record().built.clone().filter(|_| self.record().accumulates() && self.pass.store.has_table(&self.node.id))
    }

    fn may_be_held(&self) -> bool {
        self.history().is_some() && !self.ask.full && !self.pass.is_dev
    }

    pub fn rebuild(&mut self, changed: Changed) -> Result<()> {
        let risk = match (&self.node.partitioning, self.history()) {
            (Some(_), _) => self.rebuild_partitions(changed)?,
            (None, None) if self.node.kind() == Kind::Operation => return self.run_operation(),
            (None, None) => return self.retrying(|job| job.build_whole(changed.clone())),
            (None, Some(old)) if !matches!(self.node.kind(), Kind::Table | Kind::Incremental) => {
                return self.replace_by_other_kind(old);
            }
            (None, Some(_)) => self.retrying(|job| job.rebuild_at_once(changed.clone()))?.map(|risk| (risk, true)),
        };
        let Some((risk, was_built)) = risk else { return Ok(()) };
        self.report.is_standing &= !was_built;
        self.hold(format!("{}, and {risk}", self.report.reason), was_built)
    }

    /// Returns why the result is held, if it is.
    fn rebuild_at_once(&mut self, changed: Changed) -> Result<Option<String>> {
        let mut built = self.fresh_record();
        let own_rows =
            self.history().filter(|old| self.node.policy.reruns_on_its_rows && !self.ask.full && old.rows > 0);
        let (table, script) =
            (aside_name(&built), self.script(Bindings { incremental: own_rows.is_some(), ..Bindings::default() })?);
        let aside = redirected(self.node, &script, &table)?;
        let mut session = self.session()?;
        let change = match &own_rows {
            Some(old) => {
                session.write(&Write::new(&table, Change::Table(&format!("SELECT * FROM {}", self.node.table()))))?;
                Change::Load(Load::new(
                    vec![(None, &aside.query)],
                    Replaces::Nothing,
                    &old.columns,
                    Fit::ByName(SchemaChange::AppendNewColumns),
                ))
            }
            None => Change::Table(&aside.query),
        };
        let written = session.write(&with_hooks(Write::new(&table, change), &aside))?;
        (built.rows, built.columns) = (session.count(&format!("SELECT 1 FROM {table}"))?, written.columns);
        built.whole_millis = self.started.elapsed().as_millis().max(1) as u64;
        self.swap_in(&mut *session, Successor { table, built, script, entries: Vec::new() }, changed)
    }

    /// Returns why the rebuild is held, if it is, and whether it had to be built to tell.
    fn rebuild_partitions(&mut self, changed: Changed) -> Result<Option<(String, bool)>> {
        let id = self.node.id.clone();
        let (listed, epoch) = self.list_partitions(false, None)?;
        let record = self.record();
        let is_listed: std::collections::HashSet<&String> = listed.iter().map(|partition| &partition.key).collect();
        let vanished = record.partitions().iter().filter(|(key, known)| known.is_loaded && !is_listed.contains(key));
        let vanished: Vec<String> = vanished.map(|(key, known)| partitions::label(key, &known.data)).collect();
        if let Some(risk) = history::lost_partitions(&vanished).filter(|_| self.may_be_held()) {
            return Ok(Some((risk, false)));
        }
        let Some(first) = listed.first() else {
            let glob = self.node.partitioning.as_ref().and_then(|partitioning| partitioning.glob.as_ref());
            bail!(
                "it has no partitions: {}",
                glob.map_or_else(
                    || "its query gives no rows".to_owned(),
                    |glob| format!("no file matches {}", glob.pattern)
                )
            );
        };
        let aside = self.resume_or_start(&listed)?;
        let resumed = self.record();
        let work = partitions::work(&listed, resumed.partitions_of(aside.generation), &Ask::default(), true)?;
        let mut loader = Loader::new(true);
        self.load_all(&work.load, &mut loader)?;

        let mut built = self.record().aside.clone().context("the rebuild has no table")?;
        // A partition that the old table could not load either is no reason to keep the old table.
        let was_loaded = |key: &String| {
            record.built.is_some()
                && record.partitions().get(key).is_some_and(|known| known.is_loaded && known.error.is_none())
        };
        let may_be_successor = |key: &String| !vanished.is_empty() && is_untried(record.partitions().get(key));
        let has_table = !built.columns.is_empty();
        if let Some((key, error)) = loader.failures.into_iter().find(|(key, _)| {
            !has_table || ((was_loaded(key) || may_be_successor(key)) && self.pass.store.has_table(&id))
        }) {
            let label = listed
                .iter()
                .find(|partition| partition.key == key)
                .map(|partition| partitions::label(&key, &partition.data));
            let mut failure = self.diagnose(&error);
            failure.message =
                crate::secrets::redact(&format!("partition {}: {}", label.unwrap_or_default(), failure.message));
            return Err(failure.into());
        }
        built = Built {
            inputs: self.inputs.clone(),
            epoch,
            definition: self.node.definition.clone(),
            ancestry: self.fresh_record().ancestry,
            ..built
        };
        let script = self.script(Bindings { partition: Some(&first.data), ..Bindings::default() }).unwrap_or_default();
        let risk = self.retrying(|job| {
            let successor = Successor {
                table: aside_name(&built),
                built: built.clone(),
                script: script.clone(),
                entries: vec![Entry::Aside(id.clone(), None)],
            };
            job.swap_in(&mut *job.session()?, successor, changed.clone())
        })?;
        match risk {
            Some(_) => self.discard_aside(&built)?,
            None => {
                self.report.partitions = Some(PartitionCounts { loaded: loader.loaded, ..PartitionCounts::default() })
            }
        }
        Ok(risk.map(|risk| (risk, true)))
    }

    /// Goes on with an unfinished rebuild if all that it has loaded is still right.
    fn resume_or_start(&mut self, listed: &[Listed]) -> Result<Built> {
        let record = self.record();
        if let Some(aside) = &record.aside {
            let versions: std::collections::HashMap<_, _> =
                listed.iter().map(|partition| (&partition.key, partition.version)).collect();
            let has_own_rows = self.node.loading.strategy == Strategy::OwnRows && !aside.has_mixed_partitions;
            let is_right = |(key, known): (&String, &crate::ledger::Partition)| match versions.get(key) {
                Some(version) => has_own_rows || !known.is_loaded || *version == known.version,
                None => false,
            };
            // Where order matters, a partition that failed cannot be made up for after later ones.
            let is_in_order = matches!(self.node.loading.strategy, Strategy::OwnRows | Strategy::Append)
                || record.partitions_of(aside.generation).values().all(|known| known.error.is_none());
            if is_in_order && record.partitions_of(aside.generation).iter().all(is_right) {
                return Ok(aside.clone());
            }
            self.discard_aside(aside)?;
        }
        let aside = self.fresh_record();
        self.pass
            .store
            .commit(&mut *self.session()?, vec![Entry::Aside(self.node.id.clone(), Some(Box::new(aside.clone())))])?;
        Ok(aside)
    }

    pub fn discard_aside(&self, aside: &Built) -> Result<()> {
        let mut session = self.session()?;
        session.remove(&aside_name(aside), Object::Table)?;
        let id = || self.node.id.clone();
        self.pass
            .store
            .commit(&mut *session, vec![Entry::Aside(id(), None), Entry::ForgetPartitions(id(), aside.generation)])
    }

    /// Returns why the successor is held back, if it is.
    fn swap_in(&mut self, session: &mut dyn Session, successor: Successor, changed: Changed) -> Result<Option<String>> {
        let Successor { table, built, script, mut entries } = successor;
        let history = self.history();
        let risk =
            history.as_ref().map(|old| self.risk_to_history(session, old, &table, &built)).transpose()?.flatten();
        if risk.is_some() && self.may_be_held() {
            return Ok(risk);
        }
        entries.extend(self.clear_place(session)?);
        entries.extend(self.settled());
        let old = self.record().built.clone();
        let kept_as = history.as_ref().map(|old| self.node.table().sibling("kept", old.generation));
        if let Some((old, kept_as)) = history.zip(kept_as.clone()) {
            let is_precious = risk.is_some()
                || built.rows < old.rows
                || history::may_outlive_its_sources(self.node, &self.pass.store.ledger())
                || history::risk_before_building(self.node, &self.pass.store.ledger()).is_some();
            entries.extend(self.keep(session, old, kept_as, is_precious, built.generation)?);
        } else {
            entries.extend(old.as_ref().map(|old| Entry::ForgetPartitions(self.node.id.clone(), old.generation)));
        }
        let indexes: Vec<String> = script.before.iter().chain(&script.after).filter(creates_index).cloned().collect();
        let write = Write {
            after: &indexes,
            ..Write::new(self.node.table(), Change::Swap { with: &table, keep_as: kept_as.as_ref() })
        };
        let (rows, size) = (built.rows, old.map_or(0, |old| old.rows));
        self.publish(session, Publication { write, changed, size, built, entries }, |job, session, _, built| {
            built.state = job.read_state(session, None)?;
            Ok(Vec::new())
        })?;
        self.report.rows_written = rows;
        self.mark_built(Scope::Full);
        Ok(None)
    }

    /// What the `old` table has that the `new` one would lose.
    fn loss(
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
            .map(|column| format!("{}::DATE", crate::sql::identifier(&column.name)));
        let by = both_have(PARTITION_COLUMN)
            .then_some(PARTITION_COLUMN)
            .or(self.node.loading.partition_expression())
            .or(first_date.as_deref());
        // An expression on a column that the old table lacks says nothing of its partitions.
        let is_in_old = |by: &&str| {
            crate::sql::tokens::tokenize(by)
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

    fn risk_to_history(
        &self,
        session: &mut dyn Session,
        old: &Built,
        table: &TableName,
        new: &Built,
    ) -> Result<Option<String>> {
        if let Some(loss) = self.loss(session, (self.node.table(), old), (table, new))? {
            return Ok(Some(loss));
        }
        let record = self.record();
        let failed_before =
            |name: &String| record.status.tests.as_ref().is_some_and(|results| results.failed.contains_key(name));
        let is_late = super::checks::run_late(self.pass.graph, self.node);
        for test in self.node.tests.iter().filter(|test| self.may_be_held() && !failed_before(&test.name)) {
            if is_late && test.reads.iter().any(|id| *id != self.node.id) {
                continue;
            }
            let query = redirect(&test.query, |id| (*id == self.node.id).then(|| table.clone()))?;
            if session.count(&self.pass.files.prepare(&query, false)?)? > 0 {
                return Ok(Some(format!("its test `{}` fails on the rebuilt table", test.name)));
            }
        }
        Ok(None)
    }

    /// The entries that keep `old`, and drop earlier kept tables that hold nothing of their own.
    fn keep(
        &mut self,
        session: &mut dyn Session,
        old: Built,
        table: TableName,
        is_precious: bool,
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
        let kept = Kept { table, built: Some(old), is_view: false, at: self.pass.now, is_precious };
        entries.push(Entry::Kept(id(), generation, Some(Box::new(kept))));
        Ok(entries)
    }

    fn replace_by_other_kind(&mut self, old: Built) -> Result<()> {
        let script = self.script(Bindings::default())?;
        let mut session = self.session()?;
        let kept_as = self.node.table().sibling("kept", old.generation);
        session.rename(self.node.table(), &kept_as, Object::Table)?;
        let entries = [self.keep(&mut *session, old, kept_as, true, 0)?, self.settled()].concat();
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
            entries.extend(self.keep(&mut *session, old, kept_as, true, generation)?);
        } else if let Some((table, object)) = self.pass.store.object(&id) {
            session.remove(&table, object)?;
        }
        entries.extend(self.settled());
        let ledger = self.pass.store.ledger();
        for upstream in ledger.behind_views(built.definition.reads().cloned().collect()) {
            if let Some(newer) = ledger.built(&upstream).filter(|newer| newer.version > built.version) {
                let owed = Owed { version: newer.version, has_new_data: true, ..Owed::default() };
                entries.push(Entry::Owed(id.clone(), upstream, Box::new(owed)));
            }
        }
        drop(ledger);
        let script = self.script(Bindings::default()).unwrap_or_default();
        let indexes: Vec<String> = script
            .after
            .iter()
            .filter(creates_index)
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
        self.retrying(|job| job.bring_back(generation))?;
        self.catch_up()?;
        let record = self.record();
        let kept = before.and_then(|old| Some((record.kept.get(&old.generation)?.table.clone(), old)));
        let (Some((kept, old)), Some(new)) = (kept, &record.built) else { return Ok(()) };
        // Rows that came and went while the other logic ran cannot be caught up with.
        let loss = self.loss(&mut *self.session()?, (&kept, &old), (self.node.table(), new))?;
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
