//! Incremental runs of a node with no partition list, its state, and taking over a table as it is.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::Scope;
use super::derived::with_hooks;
use super::job::Job;
use super::observe::Observer;
use super::publish::Publication;
use crate::graph::{Bindings, PARTITION_COLUMN, Row, SchemaChange, Strategy};
use crate::ledger::{Built, Entry, Inputs, NodeRecord, Owed, Partition, State, UndoableLoad, Values};
use crate::plan::history;
use crate::sql::identifier;
use crate::sql::lineage::Changed;
use crate::sql::references::is_remote;
use crate::warehouse::{Change, Fault, Fit, Load, Replaces, Session, Write};
use crate::wording::{count, shell_word};

/// Without keys, the look for rows behind the watermark runs the full query, so only a quick one.
const QUICK_MILLIS: u64 = 1000;
/// How often a run starts again because a file changed under it, before it takes what it read.
const MOST_RESTARTS: u32 = 5;

pub fn replaces<'a>(strategy: &'a Strategy, earlier: Option<&'a Values>) -> Replaces<'a> {
    match strategy {
        Strategy::Append | Strategy::OwnRows => Replaces::Nothing,
        Strategy::Merge(keys) => Replaces::Matching(keys),
        Strategy::Overwrite(expression) => Replaces::ValuesOf(expression, earlier),
    }
}

impl Job<'_> {
    pub fn fit(&self, built: &Built) -> Fit {
        let loading = &self.node.loading;
        // A change that applies to new rows only has to bring its new columns along.
        let policy = match loading.on_schema_change {
            SchemaChange::Fail | SchemaChange::Ignore | SchemaChange::Refuse if built.is_patched => {
                SchemaChange::AppendNewColumns
            }
            policy => policy,
        };
        let may_lack_names = loading.strategy == Strategy::Append && self.node.appends_by_position && !built.is_patched;
        if may_lack_names { Fit::ByNameOrPosition(policy) } else { Fit::ByName(policy) }
    }

    /// Runs the state query, if there is one.
    pub fn read_state(&self, session: &mut dyn Session, earlier: Option<&State>) -> Result<Option<State>> {
        let bindings =
            Bindings { incremental: earlier.is_some(), state: earlier.map(|state| &state.row), ..Bindings::default() };
        let (Some(logic), Some(query)) = (self.node.state, self.node.template.state_query(bindings)?) else {
            return Ok(None);
        };
        let first_row = format!("SELECT * FROM ({}\n) LIMIT 1", self.prepare(&query, false)?);
        let rows = session.query(&first_row).map_err(|error| match error.downcast::<Fault>() {
            Ok(fault) => Fault { message: format!("in the state query: {}", fault.message), ..fault }.into(),
            Err(other) => other,
        })?;
        let nulls = || rows.columns.iter().map(|column| (column.name.clone(), serde_json::Value::Null)).collect();
        Ok(Some(State { query: logic, row: rows.objects().pop().unwrap_or_else(nulls) }))
    }

    /// The stored state, unless its query has changed since.
    pub fn current_state(&self, built: &Built) -> Result<Option<State>> {
        match &built.state {
            Some(state) if Some(state.query) == self.node.state => Ok(Some(state.clone())),
            _ if self.node.state.is_none() => Ok(None),
            _ => self.read_state(&mut *self.session()?, None),
        }
    }

    pub fn increment(&mut self) -> Result<()> {
        let before = self.record();
        let mut restarts = 0;
        while !self.retrying(|job| job.load_new_rows(restarts < MOST_RESTARTS))? {
            restarts += 1;
            self.cancel.sleep(Duration::from_millis(100 << restarts))?;
            self.inputs = self.observe_again()?;
        }
        self.mark_built(Scope::Incremental);
        let backfill: BTreeSet<String> =
            self.record().owed.values().flat_map(|owed| owed.backfill.iter().cloned()).collect();
        if !backfill.is_empty() {
            return self.retrying(|job| job.restate(&backfill));
        }
        // Only a hint, so it must not fail the run.
        match self.rows_passed_by(&before) {
            Ok(0) => {}
            Ok(rows) => self.report.notes.push(format!(
                "its incremental filter passed by {} that its full query has; to load them: downriver refresh --model {} --partition FROM..TO",
                count(rows, "row"),
                shell_word(self.node.name())
            )),
            Err(error) => tracing::debug!("{}: {error:#}", self.node.name()),
        }
        Ok(())
    }

    fn observe_again(&self) -> Result<Inputs> {
        Observer { files: &self.pass.files.afresh(), ..self.pass.observer() }.inputs(self.node)
    }

    /// Returns false, having written nothing, if a file changed while it was read: half a row, once
    /// appended, could never be taken back.
    fn load_new_rows(&mut self, checks_files: bool) -> Result<bool> {
        let mut built = self.continued_record()?;
        let undoing = self.undoing(Some(&built))?;
        let first_undone = undoing.undone.last();
        let state = match first_undone {
            Some(load) if load.state.is_some() || !load.was_incremental => load.state.clone(),
            _ => self.current_state(&built)?,
        };
        // An empty table has no watermark, and a filter on NULL would load nothing for ever.
        let mut session = self.session()?;
        let rows = session.all_rows(self.node.table())?;
        let has_rows = session.count(&format!("SELECT 1 FROM {rows} LIMIT 1"))? > 0;
        let incremental =
            has_rows || state.as_ref().is_some_and(|state| !state.row.values().any(serde_json::Value::is_null));
        let incremental = first_undone.map_or(incremental, |load| load.was_incremental);
        built.undoable = undoing.after(incremental, state.as_ref());
        let script =
            self.script(Bindings { incremental, state: state.as_ref().map(|state| &state.row), partition: None })?;
        let mut entries = self.settled();
        for (upstream, owed) in
            self.record().owed.iter().filter(|(_, owed)| !owed.backfill.is_empty() && owed.has_new_data)
        {
            entries.push(Entry::Owed(
                self.node.id.clone(),
                upstream.clone(),
                Box::new(Owed { has_new_data: false, ..owed.clone() }),
            ));
        }
        let columns = built.columns.clone();
        let replaces = replaces(&self.node.loading.strategy, None);
        let size = if script.has_hooks() || first_undone.is_some() { built.rows } else { 0 };
        let load = Load {
            journal: undoing.next.as_ref().and_then(UndoableLoad::journal),
            replaces_only: &self.node.loading.replaces_only,
            refuses_rival_rows: self.node.loading.refuses_rival_rows,
            ..Load::new(vec![(None, &script.query)], replaces, &columns, self.fit(&built))
        };
        let write =
            Write { undoes: &undoing.undone, ..with_hooks(Write::new(self.node.table(), Change::Load(load)), &script) };
        built.inputs = self.inputs.clone();
        let mut has_moved = false;
        let publication = Publication { write, changed: Changed::Rows, size, built, entries };
        let result = self.publish(&mut *session, publication, |job, session, _, built| {
            has_moved = checks_files
                && job.node.files.iter().any(|file| !is_remote(file))
                && job.observe_again()? != job.inputs;
            if has_moved {
                return Err(Fault::passing("a file changed while it was read".to_owned()).into());
            }
            built.state = job.read_state(session, state.as_ref())?;
            Ok(Vec::new())
        });
        if has_moved { Ok(false) } else { result.map(|_| true) }
    }

    /// How many rows the full query has that the table lacks, among those that just changed upstream.
    fn rows_passed_by(&self, before: &NodeRecord) -> Result<u64> {
        let Some(built) = self.record().built.clone().filter(|built| built.definition.branches && !built.is_patched)
        else {
            return Ok(0);
        };
        let key = before
            .owed
            .values()
            .next()
            .filter(|_| before.owed.len() == 1)
            .and_then(|owed| owed.keys.iter().min_by_key(|(_, values)| values.values.len()));
        let script = self.script(Bindings::default())?;
        // A hint is not worth paying for.
        if script.has_hooks()
            || self.pass.warehouse.cloud().is_some()
            || (key.is_none() && built.whole_millis > QUICK_MILLIS)
        {
            return Ok(0);
        }
        let mut session = self.session()?;
        let (query, condition) = match key {
            Some((column, values)) => (
                self.restricted(&mut *session, &script.query, &built, column, values, None)?,
                session.among(&identifier(column), values),
            ),
            None => (script.query, "true".to_owned()),
        };
        let (wanted, loaded) =
            (format!("FROM ({query}\n) WHERE {condition}"), format!("FROM {} WHERE {condition}", self.node.table()));
        if let Strategy::Merge(keys) = &self.node.loading.strategy {
            let keys = keys.iter().map(|key| identifier(key)).collect::<Vec<_>>().join(", ");
            return session.count(&format!("SELECT {keys} {wanted} EXCEPT DISTINCT SELECT {keys} {loaded}"));
        }
        Ok(session.count(&format!("SELECT 1 {wanted}"))?.saturating_sub(session.count(&format!("SELECT 1 {loaded}"))?))
    }

    /// Makes the next decision load whatever the table lacks.
    fn owed_catch_up(&self) -> Entry {
        let owed = Owed { has_new_data: true, ..Owed::default() };
        Entry::Owed(self.node.id.clone(), self.node.id.clone(), Box::new(owed))
    }

    pub fn adopt(&mut self) -> Result<()> {
        let mut session = self.session()?;
        let (id, everything) =
            (self.node.id.clone(), format!("SELECT * FROM {}", session.all_rows(self.node.table())?));
        let inputs = Inputs { engine: self.inputs.engine.clone(), ..Inputs::default() };
        let mut built = Built { inputs, is_in_order: false, whole_millis: u64::from(u32::MAX), ..self.fresh_record() };
        (built.columns, built.rows) = (session.describe(&everything)?, session.count(&everything)?);
        built.reason.clone_from(&self.report.reason);
        let mut entries = vec![self.owed_catch_up()];
        let is_table = self.pass.store.object(&id).is_some_and(|(_, object)| object == crate::warehouse::Object::Table);
        let loaded = if self.node.loading.strategy == Strategy::OwnRows {
            self.partitions_in_table(&mut *session, &built)?
        } else {
            Some(Vec::new())
        };
        let Some(loaded) = loaded.filter(|_| is_table) else {
            drop(session);
            return self.hold(history::UNKNOWN_CONTENT.to_owned(), false);
        };
        // With no version, each that is still listed is loaded once more, in place of its own rows.
        let partition =
            Partition { is_loaded: true, executed_on: Some(self.pass.now), data: Row::new(), ..Partition::default() };
        entries.extend(loaded.iter().map(|key| Entry::partition(id.clone(), built.generation, key, partition.clone())));
        entries.push(Entry::built(id, built));
        self.pass.store.commit(&mut *session, entries)?;
        drop(session);
        self.report.notes.push("the table that was there is adopted, with its rows".to_owned());
        self.mark_built(Scope::Incremental);
        self.catch_up()
    }

    /// The partition keys in a table that another tool loaded, if they are keys of this model.
    fn partitions_in_table(&self, session: &mut dyn Session, built: &Built) -> Result<Option<Vec<String>>> {
        if !built.columns.iter().any(|column| column.is_named(PARTITION_COLUMN)) {
            return Ok(None);
        }
        let all = session.all_rows(self.node.table())?;
        let rows = session.query(&format!("SELECT DISTINCT {PARTITION_COLUMN} FROM {all}"))?.rows;
        let keys: Vec<String> = rows.into_iter().flatten().flatten().collect();
        let listed = self.pass.observer().partitions(self.node, Bindings::default(), Default::default(), session)?;
        Ok((built.rows == 0 || listed.iter().any(|partition| keys.contains(&partition.key))).then_some(keys))
    }

    /// Takes the new logic for the table as it is.
    pub fn patch(&mut self) -> Result<()> {
        let old = self.continued_record()?;
        let has_own_rows = old.columns.iter().any(|column| column.is_named(PARTITION_COLUMN));
        if has_own_rows != (self.node.loading.strategy == Strategy::OwnRows) && self.node.partitioning.is_some() {
            return self
                .hold("its strategy changed, so its earlier rows cannot be told apart by partition".to_owned(), false);
        }
        let built = Built { is_patched: true, undoable: Vec::new(), ..old };
        let mut entries = vec![
            Entry::built(self.node.id.clone(), built),
            Entry::Status(self.node.id.clone(), Box::new(self.status.clone())),
        ];
        // Old partitions keep their rows, so an upstream change must not make them all stale.
        if self.node.partitioning.is_some() {
            entries.extend([Entry::Settled(self.node.id.clone()), self.owed_catch_up()]);
        }
        self.pass.store.commit(&mut *self.session()?, entries)?;
        self.mark_built(Scope::Incremental);
        self.catch_up()
    }
}
