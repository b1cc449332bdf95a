//! One model or action, whatever format it was written in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Definition, HiddenInputs, Kind, Layout, Loading, Partitioning, Policy, RowOrder, Start, Template, Translation,
};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::sql::references::References;
use crate::sql::statement::{self, Effect};
use crate::sql::{Dialect, TableId, TableName, google};

#[derive(Clone)]
pub struct Node {
    pub id: TableId,
    pub definition: Arc<Definition>,
    pub template: Arc<dyn Template>,
    /// Set if it is written in GoogleSQL and built in DuckDB.
    pub translation: Option<Arc<dyn Translation>>,
    /// The text of the file that holds the SQL, and the line on which the SQL starts.
    pub source: Arc<str>,
    pub line: usize,
    /// Nodes that must run first though no SQL here reads them.
    pub after: BTreeSet<TableId>,
    /// Paths, globs and URLs that it reads whatever the partition.
    pub files: Vec<String>,
    /// The tables in BigQuery that it reads, as it spells them.
    pub sources: Vec<TableName>,
    /// Each simple statement that a hook can run, with placeholders.
    pub hooks: Vec<String>,
    pub layout: Arc<Layout>,
    /// Whether an incremental run may give its columns in order, without their names.
    pub appends_by_position: bool,
    /// Whether its query reads its own table.
    pub reads_itself: bool,
    /// Whether a hook writes to anything but its own table.
    pub writes_elsewhere: bool,
    /// Other tables that it makes. Their readers run after it.
    pub creates: BTreeSet<TableId>,
    /// Other tables whose rows it changes in place.
    pub changes: BTreeSet<TableId>,
    pub side_effects: SideEffects,
    pub hidden: HiddenInputs,
    pub order: RowOrder,
    pub loading: Loading,
    pub partitioning: Option<Partitioning>,
    /// The fingerprint of the state query, if there is one.
    pub state: Option<Digest>,
    pub tests: Vec<Test>,
    pub policy: Policy,
    pub tags: Vec<String>,
    pub description: Option<String>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn table(&self) -> &TableName {
        &self.definition.table
    }

    pub fn dialect(&self) -> Dialect {
        self.definition.dialect()
    }

    /// Takes the author's claim of how far in time a key's rows reach.
    pub fn claim_reach(&mut self, reach: Duration) -> Result<(), String> {
        if self.dialect() == Dialect::GoogleSql && self.definition.time_column.is_none() {
            return Err(format!("`{}` needs to be partitioned by a date or time to have a reach", self.name()));
        }
        let days = u32::try_from(reach.as_secs().div_ceil(24 * 60 * 60)).ok().filter(|days| *days <= 36_600);
        let definition = Arc::make_mut(&mut self.definition);
        definition.reach_days = Some(days.ok_or("a reach can be 100 years at most")?);
        definition.details = definition.details.and(Digest::of_json(&days));
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        self.definition.kind
    }

    pub fn accumulates(&self) -> bool {
        self.kind() == Kind::Incremental
    }

    /// Its table, and the others in BigQuery that it creates, as it spells them.
    pub fn own_tables(&self) -> Vec<TableName> {
        let hooks = if self.creates.is_empty() { &[] } else { self.hooks.as_slice() };
        let named =
            hooks.iter().filter_map(|sql| References::of(sql, self.dialect()).ok()).flat_map(|found| found.tables);
        let others = named
            .filter(|table| self.creates.contains(&table.id))
            .filter_map(|table| google::names::named(&table.parts));
        let mut tables: Vec<TableName> = others.collect();
        tables.sort_by_key(TableName::id);
        tables.dedup();
        tables.insert(0, self.table().clone());
        tables
    }

    /// Whether it is an operation that a second run would not leave as the first did.
    pub fn changes_data(&self) -> bool {
        self.kind() == Kind::Operation && self.side_effects != SideEffects::None
    }

    /// What its hooks write beside its own table. Two nodes that share any of it take turns.
    pub fn shared_writes(&self) -> BTreeSet<SharedWrite> {
        let mut writes = BTreeSet::new();
        for effect in self.hooks.iter().flat_map(|sql| statement::effects(sql, self.dialect())) {
            let target = effect.target().unwrap_or_default();
            let may_be_attached = target.len() > 1 && self.dialect() == Dialect::DuckDb;
            if effect == Effect::Attaches || may_be_attached && self.side_effects == SideEffects::Outside {
                writes.insert(SharedWrite::Attachments);
            }
            if effect.writes_other_than(&self.id) && !target.is_empty() {
                writes.insert(SharedWrite::Object(TableId::from_parts(target)));
            }
        }
        writes
    }

    /// Whether work on `earlier` that is under way has become pointless.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        // What never ends may be a test, a partition list or the SQL of an incremental run.
        let work = |node: &Self| {
            let tests = Vec::from_iter(node.tests.iter().map(|test| test.logic));
            let increment = node.accumulates().then_some(node.definition.details);
            let may_run = (node.policy.disabled.is_none(), node.policy.start == Start::Manual);
            (node.definition.logic, tests, node.definition.listing, increment, node.policy.timeout, may_run)
        };
        work(self) != work(earlier)
    }

    /// Whether it would be decided or recorded otherwise than `earlier`.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        let consent = |node: &Self| (node.policy.start, node.policy.change_mode, node.policy.is_protected);
        self.supersedes(earlier)
            || self.definition.details != earlier.definition.details
            || self.layout != earlier.layout
            || consent(self) != consent(earlier)
    }

    /// Every path and glob whose files its rows depend on.
    pub fn watched_files(&self) -> impl Iterator<Item = &String> {
        self.files.iter().chain(self.partitioning.iter().flat_map(Partitioning::files))
    }

    pub fn test_files(&self) -> impl Iterator<Item = &String> {
        self.tests.iter().flat_map(|test| &test.files)
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::new(&self.definition.file, self.line, message)
    }

    /// An error on a line of the rendered SQL. Templates add and drop lines, so the line's text
    /// is a better guide to its place in the file than its number.
    pub fn error_in_sql(&self, message: impl std::fmt::Display, number: usize, text: &str) -> Diagnostic {
        if let Some(line) = text.strip_prefix(LINE_MARK).and_then(|line| line.parse().ok()) {
            return Diagnostic::new(&self.definition.file, line, message);
        }
        let guess = (self.line + number.saturating_sub(1)).min(self.source.lines().count().max(1));
        let lines = self.source.lines().zip(1_usize..);
        let matching = lines.filter(|(line, _)| !text.trim().is_empty() && line.contains(text.trim()));
        let line = matching.map(|(_, number)| number).min_by_key(|number| number.abs_diff(guess));
        Diagnostic::new(&self.definition.file, line.unwrap_or(guess), message)
    }
}

/// Something that the hooks of several nodes can write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SharedWrite {
    /// A table, view, macro or schema.
    Object(TableId),
    /// Attached databases, which all connections see.
    Attachments,
}

/// Starts a statement that is not spelled as in its file, and is followed by its line there.
pub const LINE_MARK: &str = "-- from line ";

/// What running a node's statements twice would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SideEffects {
    /// They only create or replace objects.
    #[default]
    None,
    /// They change data in the warehouse.
    Inside,
    /// They may write elsewhere, where a transaction does not reach.
    Outside,
}

/// A query that must give no rows.
#[derive(Clone, Debug)]
pub struct Test {
    pub name: String,
    pub query: String,
    pub file: String,
    pub line: usize,
    pub logic: Digest,
    pub reads: BTreeSet<TableId>,
    pub files: Vec<String>,
    pub hidden: HiddenInputs,
}
