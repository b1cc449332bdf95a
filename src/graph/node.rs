//! One model or action, whatever format it was written in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Layout, Schedule};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::sql::references::References;
use crate::sql::{Dialect, TableId, TableName, google};

/// The column that says which partition loaded a row. Rill's name, so that its projects can read it.
pub const PARTITION_COLUMN: &str = "__rill_partition";

/// [`Definition::reshaped_by`] of a table that is nothing but its query's result for each partition.
pub const BY_PARTITIONS: &str = "its partitions";

/// One row of a partition list or of a state query.
pub type Row = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    View,
    #[default]
    Table,
    /// Accumulating: it may hold history that its inputs no longer have.
    Incremental,
    /// A view that must have no rows.
    Assertion,
    /// Statements that run for what they do.
    Operation,
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Table => "table",
            Self::Incremental => "incremental",
            Self::Assertion => "assertion",
            Self::Operation => "operation",
        }
    }
}

/// What a node computes. The ledger keeps the one that each table was built from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub table: TableName,
    pub file: String,
    pub kind: Kind,
    /// Changes when a build from scratch could give other rows.
    pub logic: Digest,
    /// The part of the logic that the queries' text does not show: settings, macros, conditions.
    pub context: Digest,
    /// Changes with anything else here, but for comments and spacing.
    pub details: Digest,
    /// Each form that the query can take, with placeholders. The first is the full build's.
    pub queries: Vec<String>,
    /// Whether an incremental run has other SQL than a full build.
    #[serde(default, skip_serializing_if = "is_false")]
    pub branches: bool,
    /// For a project whose JavaScript reads the clock, the instant at which this was compiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiled_at: Option<chrono::DateTime<chrono::Utc>>,
    /// Whether secrets were masked in `queries`, so that they cannot be analysed.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_redacted: bool,
    /// Tables that the queries read.
    pub query_reads: BTreeSet<TableId>,
    /// Tables that hooks, macros and the state query read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_reads: BTreeSet<TableId>,
    /// Tables that the partition list reads.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub listing_reads: BTreeSet<TableId>,
    /// Why the table is not simply its first query's result, such as a hook that writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reshaped_by: Option<String>,
    /// The construct that makes the result depend on something with no version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unobservable: Option<String>,
    /// Whether it reads files, or a source that cannot be watched.
    #[serde(default, skip_serializing_if = "is_false")]
    pub reads_outside: bool,
    /// Whether it sets a collation, under which unlike values compare as equal.
    #[serde(default, skip_serializing_if = "is_false")]
    pub collates: bool,
    /// For each wildcard table, the `WHERE` condition of each read of it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The column by whose time BigQuery partitions the table, in lower case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_column: Option<String>,
    /// The author's claim: a row depends only on input rows within this many days of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach_days: Option<u32>,
    /// For an accumulating node, what its format needs to compile it again without its file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<serde_json::Value>,
}

pub fn is_false(flag: &bool) -> bool {
    !flag
}

impl Definition {
    /// Stands for a table that someone else fills.
    pub fn of_source(table: &TableName) -> Self {
        Self { name: table.name.clone(), table: table.clone(), queries: vec![String::new()], ..Self::default() }
    }

    pub fn dialect(&self) -> Dialect {
        self.table.dialect()
    }

    pub fn reads(&self) -> impl Iterator<Item = &TableId> {
        self.query_reads.iter().chain(&self.other_reads).chain(&self.listing_reads)
    }
}

#[derive(Clone)]
pub struct Node {
    pub id: TableId,
    pub definition: Arc<Definition>,
    pub template: Arc<dyn Template>,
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
        let hooks = self.hooks.iter().filter(|_| !self.creates.is_empty());
        let named = hooks.filter_map(|sql| References::of(sql, self.dialect()).ok()).flat_map(|found| found.tables);
        let others = named
            .filter(|table| self.creates.contains(&table.id))
            .filter_map(|table| google::names::named(&table.parts));
        let mut tables: Vec<TableName> = others.collect();
        tables.sort_by_key(TableName::id);
        tables.dedup();
        tables.insert(0, self.table().clone());
        tables
    }

    /// Every path and glob whose files it depends on.
    pub fn watched_files(&self) -> impl Iterator<Item = &String> {
        self.files.iter().chain(self.partitioning.iter().flat_map(Partitioning::files))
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

/// Writes a node's SQL for one execution.
pub trait Template: Send + Sync {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic>;

    fn state_query(&self, _bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }

    /// The query that lists the partitions, or that transforms the rows of a glob.
    fn partitions_query(&self, _bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Bindings<'a> {
    pub incremental: bool,
    pub partition: Option<&'a Row>,
    pub state: Option<&'a Row>,
}

/// A query and the statements around it. They commit together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub before: Vec<String>,
    pub query: String,
    pub after: Vec<String>,
}

impl Script {
    pub fn has_hooks(&self) -> bool {
        !self.before.is_empty() || !self.after.is_empty()
    }

    pub fn try_map<Error>(&self, map: impl Fn(&str) -> Result<String, Error>) -> Result<Self, Error> {
        let all = |statements: &[String]| statements.iter().map(|sql| map(sql)).collect::<Result<Vec<_>, _>>();
        Ok(Self { before: all(&self.before)?, query: map(&self.query)?, after: all(&self.after)? })
    }
}

/// How new rows join those that are there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loading {
    pub strategy: Strategy,
    /// The expression whose values are the table's partitions, where the strategy does not say.
    pub partition_by: Option<String>,
    /// Conditions that a row must also meet to be replaced. See [`OLD_ROW`] and [`NEW_ROW`].
    pub replaces_only: Vec<String>,
    /// Whether a merge fails when several new rows would replace one, as SQL's `MERGE` does.
    pub refuses_rival_rows: bool,
    pub on_schema_change: SchemaChange,
}

/// The aliases by which a condition names the row in the table and the row that may replace it.
pub const OLD_ROW: &str = "DATAFORM_DEST";
pub const NEW_ROW: &str = "DATAFORM_SOURCE";

impl Loading {
    pub fn partition_expression(&self) -> Option<&str> {
        match &self.strategy {
            Strategy::Overwrite(expression) => Some(expression),
            _ => self.partition_by.as_deref(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Append,
    /// New rows replace those with the same values in these columns.
    Merge(Vec<String>),
    /// New rows replace those with the same value of this expression.
    Overwrite(String),
    /// A partition replaces the rows that it loaded before, known by [`PARTITION_COLUMN`].
    OwnRows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaChange {
    /// Fails, unless the user has chosen to keep the table's rows through a change of logic.
    #[default]
    Fail,
    Ignore,
    AppendNewColumns,
    /// Always fails.
    Refuse,
    /// Adds new columns, and fails if any is lacking.
    Extend,
    /// Adds new columns, and drops those that are lacking.
    Synchronize,
}

#[derive(Clone, Debug)]
pub struct Partitioning {
    /// Without a glob, the template's query gives the list.
    pub glob: Option<Glob>,
    pub watermark: Option<String>,
    /// The fingerprint of all that says how to list them.
    pub logic: Digest,
    /// Files that the list's query reads.
    pub listing_files: Vec<String>,
    /// Whether a partition's SQL names files other than those that the glob gave it.
    pub reads_other_files: bool,
    /// Globs that cover those files, where that can be told.
    pub partition_files: Vec<String>,
    /// The same for tables in BigQuery, as wildcards. The list's query may read their metadata.
    pub tables: Vec<TableName>,
    /// Whether the list can change though no file or table did.
    pub is_unobservable: bool,
}

impl Partitioning {
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.glob.iter().map(|glob| &glob.pattern).chain(&self.listing_files).chain(&self.partition_files)
    }
}

/// The name under which a glob's transforming query finds the listed rows.
pub const GLOB_TABLE: &str = "_downriver_glob";

#[derive(Clone, Debug, Serialize)]
pub struct Glob {
    pub pattern: String,
    pub grouping: Grouping,
    pub rollup_files: bool,
    pub last: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    File,
    Directory,
    Hive,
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
}

/// When and how a node may run. None of this is logic.
#[derive(Clone, Debug)]
pub struct Policy {
    pub change_mode: ChangeMode,
    pub schedule: Option<Schedule>,
    pub start: Start,
    /// Why it never runs.
    pub disabled: Option<String>,
    /// Whether it must never be rebuilt from nothing.
    pub is_protected: bool,
    /// Whether a change of logic runs it again on the rows that it has, and not on an empty table.
    pub reruns_on_its_rows: bool,
    /// Whether a change upstream starts a run, or waits for the schedule.
    pub follows_upstream: bool,
    pub timeout: Duration,
    pub retry: Retry,
    pub failed_tests_block: bool,
    /// What it says that matters only in BigQuery, when it runs elsewhere.
    pub passed_over: BTreeSet<&'static str>,
}

/// Where `downriver.yaml` names a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Unnamed,
    Scheduled,
    Automatic,
    Manual,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            change_mode: ChangeMode::Reset,
            schedule: None,
            start: Start::Unnamed,
            disabled: None,
            is_protected: false,
            reruns_on_its_rows: false,
            follows_upstream: true,
            timeout: Duration::from_secs(3 * 60 * 60),
            retry: Retry::default(),
            failed_tests_block: true,
            passed_over: BTreeSet::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    /// A logic change rebuilds the table.
    #[default]
    Reset,
    /// A logic change waits for a user.
    Manual,
    /// A logic change applies to new rows only.
    Patch,
}

#[derive(Clone, Debug)]
pub struct Retry {
    /// Counts the first.
    pub attempts: u32,
    pub delay: Duration,
    pub doubles: bool,
    /// `None` leaves it to the engine to say which errors pass.
    pub patterns: Option<Vec<Regex>>,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 3, delay: Duration::from_secs(5), doubles: true, patterns: None }
    }
}
