//! Builds a table beside the one that readers see, and swaps it in unless history would be lost.

use anyhow::{Context, Result, bail};

use super::batches::Loader;
use super::derived::with_hooks;
use super::job::Job;
use super::kept::Worth;
use super::partitions::is_untried;
use super::publish::Publication;
use super::store::aside_name;
use super::{PartitionCounts, Scope};
use crate::graph::{Bindings, Kind, Node, SchemaChange, Script, Strategy};
use crate::ledger::{Built, Entry};
use crate::plan::partitions::{self, Listed};
use crate::plan::{Ask, history};
use crate::sql::lineage::Changed;
use crate::sql::references::redirect;
use crate::sql::statement::{self, waits_for_publication};
use crate::sql::{Dialect, TableName};
use crate::warehouse::{Change, Fit, Load, Object, Replaces, Session, Write};

/// The statements that run only once the table has its own name. On DuckDB these are indexes: their
/// names are taken, and an indexed table cannot be renamed.
fn deferred<'s>(node: &Node, script: &'s Script) -> Vec<&'s String> {
    let before = script.before.iter().filter(|_| node.dialect() == Dialect::DuckDb);
    let before = before.filter(|sql| waits_for_publication(sql, node.dialect()));
    before.chain(statement::deferred(&script.after, node.dialect())).collect()
}

/// The script less its deferred statements, with every reference to the node's table pointed at `target`.
pub fn redirected(node: &Node, script: &Script, target: &TableName) -> Result<Script> {
    let deferred = deferred(node, script);
    let others = |hooks: &[String]| hooks.iter().filter(|sql| !deferred.contains(sql)).cloned().collect();
    let script = Script { before: others(&script.before), query: script.query.clone(), after: others(&script.after) };
    if !node.reads_itself && !script.has_hooks() {
        return Ok(script);
    }
    Ok(script.try_map(|sql| redirect(sql, node.dialect(), |id| (*id == node.id).then(|| target.clone())))?)
}

/// A finished table, ready to take the node's name.
struct Successor {
    table: TableName,
    built: Built,
    /// For its deferred statements.
    script: Script,
    entries: Vec<Entry>,
    /// See [`Job::purged_rows`].
    purged: Option<u64>,
}

impl Job<'_> {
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
        let purged = self.purged_rows()?;
        let undoing = self.undoing(None)?;
        let mut built = self.fresh_record();
        let own_rows =
            self.history().filter(|old| self.node.policy.reruns_on_its_rows && !self.ask.full && old.rows > 0);
        let (table, script) =
            (aside_name(&built), self.script(Bindings { incremental: own_rows.is_some(), ..Bindings::default() })?);
        let aside = redirected(self.node, &script, &table)?;
        let mut session = self.session()?;
        let change = match &own_rows {
            Some(old) => {
                let everything = format!("SELECT * FROM {}", session.all_rows(self.node.table())?);
                session.write(&Write::new(&table, Change::Table(&everything)))?;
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
        let rows = session.all_rows(&table)?;
        (built.rows, built.columns) = (session.count(&format!("SELECT 1 FROM {rows}"))?, written.columns);
        built.whole_millis = self.started.elapsed().as_millis().max(1) as u64;
        if own_rows.is_none() {
            built.undoable = Self::first_load(&undoing, built.rows);
        }
        self.swap_in(&mut *session, Successor { table, built, script, entries: Vec::new(), purged }, changed)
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
        let mut work = partitions::work(&listed, resumed.partitions_of(aside.generation), &Ask::default(), true)?;
        let mut loader = Loader::new(true);
        loader.appends_in_order = partitions::are_last(&work.load, &listed, resumed.partitions_of(aside.generation));
        self.defer_open_partitions(&mut work.load)?;
        let is_waiting = self.status.waits_for.is_some();
        if is_waiting && (self.history().is_some() || work.load.is_empty() && aside.columns.is_empty()) {
            return Ok(None);
        }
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
        if is_waiting {
            built.inputs.partitions = None;
        }
        let purged = self.purged_rows()?;
        let script = self.script(Bindings { partition: Some(&first.data), ..Bindings::default() }).unwrap_or_default();
        let risk = self.retrying(|job| {
            let successor = Successor {
                table: aside_name(&built),
                built: built.clone(),
                script: script.clone(),
                entries: vec![Entry::Aside(id.clone(), None)],
                purged,
            };
            job.swap_in(&mut *job.session()?, successor, changed.clone())
        })?;
        match risk {
            Some(_) => self.discard_aside(&built)?,
            None => {
                self.restore_order(&listed)?;
                self.mark_built(Scope::Full);
                self.report.partitions = Some(PartitionCounts { loaded: loader.loaded, ..PartitionCounts::default() });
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
        let Successor { table, built, script, mut entries, purged } = successor;
        let history = self.history();
        let risk = history
            .as_ref()
            .map(|old| self.risk_to_history(session, old, (&table, &built), purged))
            .transpose()?
            .flatten();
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
            let worth = match is_precious {
                true if risk.is_none() && purged == Some(0) && built.rows >= old.rows => Worth::Superseded,
                true => Worth::Precious,
                false => Worth::Replaceable,
            };
            entries.extend(self.keep(session, old, kept_as, worth, built.generation)?);
        } else {
            entries.extend(old.as_ref().map(|old| Entry::ForgetPartitions(self.node.id.clone(), old.generation)));
        }
        let last: Vec<String> = deferred(self.node, &script).into_iter().cloned().collect();
        let write = Write {
            after: &last,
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

    fn risk_to_history(
        &self,
        session: &mut dyn Session,
        old: &Built,
        (table, new): (&TableName, &Built),
        purged: Option<u64>,
    ) -> Result<Option<String>> {
        if let Some(loss) = self.loss(session, (self.node.table(), old), (table, new))? {
            return Ok(Some(loss));
        }
        if self.may_be_held() && purged != Some(0) {
            let (lost, is_sure) = self.rows_lost(session, (self.node.table(), old), (table, new))?;
            // Where the edit changes the columns that tell a purged row, another row could be taken for it.
            if lost > 0 || !is_sure && purged.is_some() {
                return Ok(Some(history::lost_history(purged.unwrap_or(lost))));
            }
        }
        let record = self.record();
        let failed_before =
            |name: &String| record.status.tests.as_ref().is_some_and(|results| results.failed.contains_key(name));
        let is_late = super::checks::run_late(self.pass.graph, self.node);
        for test in self.node.tests.iter().filter(|test| self.may_be_held() && !failed_before(&test.name)) {
            if is_late && test.reads.iter().any(|id| *id != self.node.id) {
                continue;
            }
            let query = redirect(&test.query, self.node.dialect(), |id| (*id == self.node.id).then(|| table.clone()))?;
            if session.count(&self.prepare(&query, false)?)? > 0 {
                return Ok(Some(format!("its test `{}` fails on the rebuilt table", test.name)));
            }
        }
        Ok(None)
    }
}
