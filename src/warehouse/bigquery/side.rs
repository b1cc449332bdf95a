//! Side tables: where a table is worked on under another name, with its layout and protection.

use google_cloud_bigquery_v2::model::Table;

use super::hooks::{Hook, Hooks};
use super::protection::Protection;
use super::runner::Purpose;
use super::session::{BigQuerySession, Pending};
use super::{sources, tables};
use crate::error::{Context, Result};
use crate::graph::Layout;
use crate::sql::{TableName, comma_list};
use crate::warehouse::{Load, Reader, Written};

fn options_clause(layout: &Layout) -> String {
    let options = comma_list(layout.options.iter().map(|(name, value)| format!("{name} = {value}")));
    if options.is_empty() { options } else { format!(" OPTIONS ({options})") }
}

fn clauses(layout: &Layout) -> String {
    let partitioning = layout.partition_by.as_ref().map(|by| format!(" PARTITION BY {by}"));
    let clustering = (!layout.cluster_by.is_empty()).then(|| format!(" CLUSTER BY {}", layout.cluster_by.join(", ")));
    partitioning.into_iter().chain(clustering).collect::<String>() + &options_clause(layout)
}

impl BigQuerySession<'_> {
    /// Whether what the hooks do to other tables can be in one transaction with the side's rows.
    pub fn can_commit_with_side(&self, table: &TableName, hooks: &Hooks) -> bool {
        let is_plain = |hook: &Hook| hook.fits_a_transaction && !hook.has_unknown_effects;
        // The side's columns are found before these run, so they must make nothing that the query reads.
        let only_writes = |hook: &Hook| hook.writes && !hook.sql.contains(&table.name);
        hooks.write() && hooks.around().all(is_plain) && hooks.before.iter().all(only_writes)
    }

    /// Does a side's DDL. Gives the new table, unless rows are only to be added.
    pub fn shape_side(
        &mut self,
        table: &TableName,
        query: &str,
        addition: Option<&Load<'_>>,
    ) -> Result<Option<(String, Written)>> {
        let Some(load) = addition else { return self.start_side(table, query, true).map(Some) };
        let side = self.place_of(table);
        let found = self.describe(query)?;
        let existing = self.metadata(&side)?.as_ref().map(tables::columns).unwrap_or_default();
        self.fit(&side, &existing, &found, load, query).map(|_| None)
    }

    /// From here on, the table and the others that the node keeps are worked on under other names.
    pub fn move_aside(&mut self, table: &TableName, needs_rows: bool, hooks: &Hooks) -> Result<()> {
        let names_it = |hook: &Hook, table: &TableName| hook.sql.contains(&table.name);
        let others =
            self.subject.tables.iter().skip(1).filter(|other| hooks.around().any(|hook| names_it(hook, other)));
        let needs_rows = needs_rows || hooks.before.iter().any(|hook| names_it(hook, table));
        for (table, needs_rows) in
            Vec::from_iter(others.map(|other| (other.clone(), true)).chain([(table.clone(), needs_rows)]))
        {
            if !needs_rows || self.pending.get(&table.id()).is_some_and(|pending| pending.side.is_some()) {
                continue;
            }
            let side = self.new_side(&table)?;
            let existing = self.metadata(&table)?;
            existing.iter().try_for_each(|found| self.runner.duplicate(&table, found, &side))?;
            let copied_at = existing.as_ref().map(sources::version);
            self.pending.insert(table.id(), Pending { table, side: Some(side), copied_at, view: None });
        }
        Ok(())
    }

    fn new_side(&mut self, table: &TableName) -> Result<TableName> {
        let side = self.runner.engine.side_name(table)?;
        self.made.push(side.clone());
        Ok(side)
    }

    /// A hook that replaces a side table drops the protection that it was given.
    pub fn protect_other_sides(&mut self, own: &TableName) -> Result<()> {
        for Pending { table, side, .. } in
            Vec::from_iter(self.pending.values().cloned()).iter().filter(|other| other.table != *own)
        {
            if !self.subject.tables.contains(table) {
                continue;
            }
            let Some((side, old)) = side.as_ref().zip(self.metadata(table)?) else {
                continue;
            };
            if self.metadata(side)?.is_some() {
                self.runner.client.amend(&self.runner.cancel, side, |new| tables::inherit(new, &old))?;
                self.runner.client.protect(&self.runner.cancel, side, &self.protection_of(table, Some(&old))?)?;
            }
        }
        Ok(())
    }

    pub fn protection_of(&self, table: &TableName, found: Option<&Table>) -> Result<Protection> {
        found.map_or_else(
            || Ok(Protection::default()),
            |found| self.runner.client.protection(&self.runner.cancel, table, found),
        )
    }

    /// Gives `side` the node's layout, and the protection of the table that it will replace.
    pub fn take_over(&mut self, side: &TableName, table: &TableName, old: Option<&Table>) -> Result<()> {
        self.apply_layout(side, old)?;
        self.runner.client.protect(&self.runner.cancel, side, &self.protection_of(table, old)?)
    }

    pub fn apply_layout(&mut self, table: &TableName, predecessor: Option<&Table>) -> Result<()> {
        let subject = &self.subject;
        let amended = self.runner.client.amend(&self.runner.cancel, table, |found| {
            predecessor.iter().for_each(|old| tables::inherit(found, old));
            tables::describe(found, &subject.earlier_layout, &subject.layout);
        });
        amended.map(drop)
    }

    pub fn options_clause(&self) -> String {
        options_clause(&self.subject.layout)
    }

    pub fn layout_clauses(&self) -> String {
        clauses(&self.subject.layout)
    }

    /// Makes a new side table. Where its rows must wait for its protection, it is left empty, with
    /// no total. Also gives the query, which goes on reading the table that the side will replace.
    pub fn start_side(&mut self, table: &TableName, query: &str, stays_empty: bool) -> Result<(String, Written)> {
        let query = self.localized(query)?;
        let own = self.subject.tables.first().unwrap_or(table).clone();
        let side = self.new_side(table)?;
        let old = self.metadata(&own)?;
        let stays_empty = stays_empty
            || self.subject.layout.columns.values().any(|column| !column.policy_tags.is_empty())
            || old.iter().any(|old| tables::has_policy_tags(tables::fields(old)))
            || self.protection_of(&own, old.as_ref())?.filters_rows();
        let first = if stays_empty { format!("SELECT * FROM ({query}\n) LIMIT 0") } else { query.clone() };
        let mut layout = Layout::clone(&self.subject.layout);
        if let Some(key) = old.as_ref().and_then(tables::encryption_key) {
            layout.options.entry("kms_key_name".to_owned()).or_insert_with(|| super::values::text(key));
        }
        self.runner
            .execute(&format!("CREATE OR REPLACE TABLE {side}{} AS {first}", clauses(&layout)), Purpose::Read)?;
        let created = self.metadata(&side)?.context("the new table is not there")?;
        self.take_over(&side, &own, old.as_ref())?;
        let copied_at = self.pending.get(&table.id()).and_then(|pending| pending.copied_at);
        let pending = Pending { table: table.clone(), side: Some(side), copied_at, view: None };
        self.pending.insert(table.id(), pending);
        let rows = created.num_rows.unwrap_or(0);
        let total_rows = (!stays_empty).then_some(rows);
        let columns = tables::columns(&created);
        Ok((query, Written { rows_added: rows, total_rows, columns, ..Written::default() }))
    }

    pub fn fill(&mut self, table: &TableName, empty: Written, query: &str, in_parts: bool) -> Result<Written> {
        let rows = self.insert(&self.place_of(table), &empty.columns, &format!("({query}\n)"), in_parts)?;
        Ok(Written { rows_added: rows, total_rows: Some(rows), ..empty })
    }
}
