//! Writes a table: in place within a transaction where that can be done, else on the side.

use google_cloud_bigquery_v2::model::Table;

use super::client::{failure, has_reason};
use super::compare::{OLD_ROWS, Watched, keep_old_rows};
use super::hooks::{Hook, Hooks, without_transaction};
use super::publish::Step;
use super::session::{BigQuerySession, Pending, TEMPORARY};
use super::tables;
use super::values::quoted;
use super::{load, sources};
use crate::error::{Context, Error, Result, bail};
use crate::fault::Fault;
use crate::sql::references::References;
use crate::sql::{Dialect, TableName};
use crate::warehouse::{Change, Load, Reader, Replaces, Write, Written};

/// How a write is tried. What BigQuery refuses the first time decides the second.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Approach {
    on_side: bool,
    /// Whether rows go in by several statements, each within the limit on partitions.
    in_parts: bool,
}

/// The write turns out to need DDL.
pub fn needs_side() -> Error {
    failure(NEEDS_SIDE, "the table's columns must change, which no transaction can do")
}

const NEEDS_SIDE: &str = "needsSide";

impl BigQuerySession<'_> {
    pub fn apply(&mut self, write: &Write<'_>) -> Result<Written> {
        let query = match &write.change {
            Change::Table(query) => Some((*query).to_owned()),
            Change::Load(load) => Some(self.combined(write.table, &load.sources)?),
            _ => None,
        };
        self.watched = None;
        if write.table.schema == TEMPORARY {
            return self.write_scratch(write, query);
        }
        if let Some(query) = query.as_ref()
            && write.before.is_empty()
        {
            self.expect_cost_of(query)?;
        }
        self.runner.become_writer()?;
        for table in self.subject.tables.iter().chain([write.table]) {
            self.runner.engine.ensure_dataset(&self.runner.cancel, table.dataset())?;
        }
        let mut written = match &write.change {
            Change::View(query) => self.write_view(write, query)?,
            Change::Statements => self.run_statements(write)?,
            Change::Sort(_) => bail!("BigQuery keeps no order of rows"),
            Change::Swap { with, keep_as } => self.swap(write, with, *keep_as)?,
            Change::Table(_) | Change::Load(_) => self.write_rows(write, &query.unwrap_or_default())?,
        };
        written.is_unfinished = !self.epilogue.is_empty();
        Ok(written)
    }

    fn expect_cost_of(&mut self, query: &str) -> Result<()> {
        let meter = &self.runner.meter;
        let (Some((node, _)), true) = (&self.runner.node, meter.is_limited()) else { return Ok(()) };
        // Where a dry run cannot tell, each job's own limit still holds.
        let estimate = self.runner.client.dry_run(&self.runner.cancel, query).map_or(0, |(_, bytes)| bytes);
        Ok(meter.expect(node, estimate)?)
    }

    pub fn run_hooks(&mut self, hooks: &[Hook]) -> Result<()> {
        let statements = hooks.iter().map(|hook| self.localized(&hook.sql)).collect::<Result<Vec<_>>>()?;
        self.runner.run_hooks(&statements)
    }

    /// A copy for `verify`. It is temporary, so no one else can read it and it needs no lease.
    fn write_scratch(&mut self, write: &Write<'_>, query: Option<String>) -> Result<Written> {
        let table = write.table;
        let hooks = Hooks::sort(write.before, write.after)?;
        let in_block = |hooks: &[Hook], statement: &str| {
            let statements = hooks.iter().map(|hook| hook.sql.as_str()).chain([statement]);
            statements.filter(|sql| !sql.is_empty()).map(|sql| format!("{sql}\n;\n")).collect::<String>()
        };
        let filling = match (&write.change, query) {
            (Change::Load(load @ Load { columns: Some(columns), .. }), Some(query))
                if write.before.is_empty() && write.after.is_empty() =>
            {
                return self.load(table, columns, None, load, &query, None, false);
            }
            (Change::Load(Load { columns: Some(_), replaces: Replaces::Nothing, .. }), Some(query)) => {
                format!("INSERT INTO {table} {query}")
            }
            (Change::View(query), _) => format!("CREATE OR REPLACE TEMP TABLE {} AS {query}", quoted(&table.name)),
            (Change::Table(_) | Change::Load(Load { columns: None, .. }), Some(query)) => {
                format!("CREATE OR REPLACE TEMP TABLE {} AS {query}", quoted(&table.name))
            }
            _ => bail!("a model with hooks that replaces rows cannot be built on the side"),
        };
        // All copies share a session, in which two nodes could declare the same variable.
        let preparing: Vec<Hook> =
            hooks.prologue.into_iter().filter(|hook| hook.fits_a_transaction).chain(hooks.before).collect();
        self.runner.queue(format!("BEGIN\n{}{}END", in_block(&preparing, &filling), in_block(&hooks.after, "")));
        Ok(Written { columns: self.describe(&format!("SELECT * FROM {table}"))?, ..Written::default() })
    }

    fn write_view(&mut self, write: &Write<'_>, query: &str) -> Result<Written> {
        let table = write.table;
        let layout = self.subject.layout.clone();
        Hooks::sort(write.before, &[])?;
        self.run_hooks(&Hook::all(write.before)?)?;
        self.epilogue = Hook::all(write.after)?;
        let columns = self.describe(query)?;
        let existing = self.metadata(table)?;
        let kind = if layout.is_materialized_view { "MATERIALIZED_VIEW" } else { "VIEW" };
        let is_same = |found: &Table| {
            found.view.as_ref().is_some_and(|view| view.query == query) && tables::columns(found) == columns
        };
        if kind == "VIEW" && existing.as_ref().is_some_and(is_same) {
            self.pending.remove(&table.id());
            return Ok(Written { columns, ..Written::default() });
        }
        let clauses = if layout.is_materialized_view { self.layout_clauses() } else { self.options_clause() };
        let statement = format!("CREATE OR REPLACE {} {table}{clauses} AS {query}", kind.replace('_', " "));
        let protection = self.protection_of(table, existing.as_ref())?;
        if protection.filters_rows()
            || existing.iter().any(|old| old.r#type == "TABLE" && tables::has_policy_tags(tables::fields(old)))
        {
            let message = "a view cannot keep the row policies or policy tags that its table has; drop the table by hand to let them go";
            return Err(Fault::in_data(message.to_owned()).into());
        }
        let view = Step::View { table: table.clone(), kind: kind.to_owned(), statement, protection };
        self.pending
            .insert(table.id(), Pending { table: table.clone(), side: None, copied_at: None, view: Some(view) });
        Ok(Written { columns, lacks_metadata: true, ..Written::default() })
    }

    fn run_statements(&mut self, write: &Write<'_>) -> Result<Written> {
        if let Some(vacated) = self.pending.remove(&write.table.id()) {
            // What was there has been copied, and the copy must outlast a failure.
            self.made.clear();
            self.runner.delete(&vacated.table)?;
        }
        let mut statements = Hook::all(&[write.before, write.after].concat())?;
        if statements.iter().all(|hook| hook.fits_a_transaction && !hook.has_unknown_effects && !hook.returns) {
            statements = without_transaction(statements);
            let changes = statements.split_off(statements.iter().take_while(|hook| !hook.writes).count());
            self.run_hooks(&std::mem::replace(&mut statements, changes))?;
            if !statements.is_empty() {
                self.runner.begin();
            }
        }
        self.run_hooks(&statements)?;
        let found = self.metadata(write.table)?;
        let columns = found.as_ref().map(tables::columns).unwrap_or_default();
        Ok(Written {
            is_absent: found.is_none(),
            columns,
            total_rows: Some(0),
            lacks_metadata: true,
            ..Written::default()
        })
    }

    fn swap(&mut self, write: &Write<'_>, with: &TableName, keep_as: Option<&TableName>) -> Result<Written> {
        let table = write.table;
        let old = self.metadata(write.table)?;
        self.epilogue = Hook::all(write.after)?;
        if let Some((kept, old)) = keep_as.zip(old.as_ref()) {
            self.made.push(kept.clone());
            self.runner.duplicate(table, old, kept)?;
        }
        let side = self.pending.remove(&with.id()).and_then(|pending| pending.side).unwrap_or_else(|| with.clone());
        self.metadata(&side)?.with_context(|| format!("{} is gone", with.name))?;
        // The table's protection may have grown since the other was made.
        self.take_over(&side, table, old.as_ref())?;
        let columns = tables::columns(&self.metadata(&side)?.unwrap_or_default());
        if let Some((watch, old)) = write.watch.zip(old.as_ref()) {
            self.pending.remove(&table.id());
            let old_rows = self.all_rows(table)?;
            let new_rows = self.all_rows(&side)?;
            self.watched = Some(Watched::new(Some(old_rows), new_rows, watch, [&tables::columns(old), &columns]));
        }
        let copied_at = if keep_as.is_some() { old.as_ref().map(sources::version) } else { None };
        self.pending.insert(table.id(), Pending { table: table.clone(), side: Some(side), copied_at, view: None });
        Ok(Written { columns, ..Written::default() })
    }

    fn write_rows(&mut self, write: &Write<'_>, query: &str) -> Result<Written> {
        let hooks = Hooks::sort(write.before, write.after)?;
        let is_begun = self.pending.get(&write.table.id()).is_some_and(|pending| pending.side.is_some());
        let needs_ddl = hooks.around().any(|hook| !hook.fits_a_transaction);
        let mut approach = Approach { on_side: is_begun || needs_ddl, in_parts: false };
        let earlier = self.pending.clone();
        loop {
            let error = match self.attempt(write, query, &hooks, approach) {
                Ok(written) => {
                    self.epilogue = hooks.epilogue;
                    return Ok(written);
                }
                Err(error) => error,
            };
            let message = error.fault().map(|fault| fault.message.to_lowercase()).unwrap_or_default();
            let is_ddl = message.contains("not supported in a transaction") || message.contains("inside a transaction");
            let next = Approach {
                on_side: approach.on_side || is_ddl || has_reason(&error, NEEDS_SIDE),
                in_parts: approach.in_parts || message.contains("too many partitions"),
            };
            // Statements that ran outside a transaction, and not on a side of this attempt, must not run again.
            if next == approach || is_begun || approach.on_side && hooks.write() {
                return Err(error);
            }
            self.restart()?;
            approach = next;
            self.pending = earlier.clone();
        }
    }

    fn attempt(&mut self, write: &Write<'_>, query: &str, hooks: &Hooks, mut approach: Approach) -> Result<Written> {
        let table = write.table;
        let existing = self.metadata(write.table)?;
        let load = match &write.change {
            Change::Load(load) => Some(load),
            _ => None,
        };
        let addition = load.filter(|load| load.columns.is_some());
        approach.on_side |=
            !existing.as_ref().is_some_and(|found| addition.is_some() || self.can_refill(table, found, query));
        let old_rows = existing.as_ref().map(|_| self.all_rows(table)).transpose()?;
        let old_columns = existing.as_ref().map(tables::columns).unwrap_or_default();
        let watch = if existing.is_some() { write.watch } else { None };
        if watch.is_some_and(|watch| !watch.iter().all(|name| old_columns.iter().any(|column| column.is_named(name)))) {
            return Err(Error::other("the table has lost a column").in_shortcut());
        }
        let fields = existing.as_ref().map_or(&[][..], tables::fields).iter();
        let mut tagged = fields.filter(|field| tables::has_policy_tags(std::slice::from_ref(field)));
        if tagged.any(|field| watch.unwrap_or_default().iter().any(|name| name.eq_ignore_ascii_case(&field.name))) {
            return Err(Error::other("a column has a policy tag, and may be read masked").in_shortcut());
        }
        // A load knows which rows it replaces. Otherwise all of the old table is the baseline.
        let whole_watch = if hooks.change(table) || addition.is_none() { watch } else { None };

        self.run_hooks(&hooks.prologue)?;
        let mut baseline = old_rows.clone();
        let mut prepared = None;
        if approach.on_side {
            self.move_aside(table, addition.is_some(), hooks)?;
            if self.can_commit_with_side(table, hooks) {
                prepared = self.shape_side(table, query, addition)?;
                self.runner.begin();
            }
        } else {
            if addition.is_none() && hooks.before.is_empty() && self.describe(query)? != old_columns {
                return Err(needs_side());
            }
            self.runner.begin();
            if let Some((watch, old_rows)) = whole_watch.zip(old_rows) {
                self.runner.queue(keep_old_rows(watch, &old_rows));
                baseline = Some(OLD_ROWS.to_owned());
            }
        }
        self.run_hooks(&hooks.before)?;
        let mut written = match (addition, approach.on_side) {
            (Some(load), _) => {
                let place = self.place_of(table);
                let found = self.metadata(&place)?.with_context(|| format!("{} is gone", table.name))?;
                let own_watch = if whole_watch.is_none() { watch } else { None };
                self.load(&place, &tables::columns(&found), Some(&found), load, query, own_watch, approach.in_parts)?
            }
            (None, true) => {
                let (query, side) = prepared.map_or_else(|| self.start_side(table, query, approach.in_parts), Ok)?;
                if side.total_rows.is_some() { side } else { self.fill(table, side, &query, approach.in_parts)? }
            }
            (None, false) => {
                if !hooks.before.is_empty() && self.describe(query)? != old_columns {
                    return Err(needs_side());
                }
                let query = self.localized(query)?;
                self.runner.queue(format!("TRUNCATE TABLE {table}"));
                let rows = self.insert(table, &old_columns, &format!("({query}\n)"), approach.in_parts)?;
                Written { rows_added: rows, total_rows: Some(rows), columns: old_columns.clone(), ..Written::default() }
            }
        };
        if let Some(Load { replaces: Replaces::ValuesOf(expression, _), columns: None, .. }) = load {
            let rows = self.all_rows(table)?;
            written.values = self.runner.distinct_values(&rows, expression, load::MOST_PARTITIONS_PER_STATEMENT)?;
        }
        self.run_hooks(&hooks.after)?;
        if approach.on_side {
            self.protect_other_sides(table)?;
            match self.metadata(&self.place_of(table))? {
                Some(side) => written.columns = tables::columns(&side),
                None => return Ok(Written { is_absent: true, total_rows: Some(0), ..Written::default() }),
            }
        }
        let new_rows = self.all_rows(table)?;
        if hooks.write() {
            written.total_rows = Some(self.runner.number(&format!("SELECT COUNT(*) FROM {new_rows}"))?);
        }
        if let Some(watch) = whole_watch {
            self.watched = Some(Watched::new(baseline, new_rows, watch, [&old_columns, &written.columns]));
        }
        Ok(written)
    }

    /// Whether a table can be emptied and filled again, if the query has its columns.
    fn can_refill(&self, table: &TableName, found: &Table, query: &str) -> bool {
        let reads_itself = References::of(query, Dialect::GoogleSql)
            .is_ok_and(|found| found.tables.iter().any(|read| read.id == table.id()));
        found.r#type == "TABLE"
            && !reads_itself
            // Only a new table starts its time to live afresh.
            && found.expiration_time.is_none()
            && !self.pending.contains_key(&table.id())
            && tables::partitioned(found) == self.subject.layout.partitioned()
            && tables::fields(found).iter().all(|field| field.mode != "REQUIRED")
    }
}
