//! The stored form of each record. A change here is a change of format: see [`super::FORMAT`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use super::form::{Form, is_default, stored};
use crate::digest::Digest;
use crate::graph::{self, Row};
use crate::sql::{self, TableId};
use crate::{diagnostic, ledger, snapshot};

stored!(struct Project = ledger::Project {} optional {
    environment: String,
    folder: Option<String>,
    branch: Option<Branch>,
    deployed: Option<Commit>,
    refused: Option<Refused>,
    variables: BTreeMap<String, String>,
    naming: Naming,
    paused: bool,
    notified: BTreeMap<String, Trouble>,
});

stored!(enum Trouble = ledger::Trouble { Failed, #[serde(rename = "is held")] Held, Stopped, });

stored!(struct Branch = ledger::Branch { url: String, name: Option<String>, subdir: String, });

stored!(struct Commit = snapshot::Commit { id: String, author: String, subject: String, });

stored!(struct Refused = ledger::Refused { commit: Commit, errors: Vec<Diagnostic>, });

stored!(struct Diagnostic = diagnostic::Diagnostic { file: String, line: usize, message: String, } optional {
    hint: Option<String>,
});

stored!(struct Naming = graph::Naming {} optional {
    default_database: Option<String>,
    default_schema: Option<String>,
    assertion_schema: Option<String>,
    database_suffix: Option<String>,
    schema_suffix: Option<String>,
    table_prefix: Option<String>,
});

stored!(struct TableName = sql::TableName { schema: String, name: String, } optional { project: Option<String>, });

stored!(struct Column = sql::Column { name: String, #[serde(rename = "type")] data_type: String, });

stored!(struct Values = ledger::Values {
    #[serde(rename = "type")]
    data_type: String,
    values: BTreeSet<Option<String>>,
});

stored!(#[derive(Default)] enum Kind = graph::Kind { View, #[default] Table, Incremental, Assertion, Operation, });

stored!(#[derive(Default)] enum Shape = graph::Shape {
    #[default]
    Plain,
    #[serde(alias = "its partitions")]
    Partitioned,
    #[serde(alias = "a hook")]
    Hooked,
    #[serde(alias = "its being an assertion")]
    Assertion,
    #[serde(alias = "a name that the search path resolves")]
    SearchPath,
});

stored!(struct Definition = graph::Definition {
    name: String,
    table: TableName,
    file: String,
    kind: Kind,
    logic: Digest,
    context: Digest,
    details: Digest,
    queries: Vec<String>,
    query_reads: BTreeSet<TableId>,
} optional {
    exports: Option<Digest>,
    overwrites: BTreeSet<TableId>,
    listing: Option<Digest>,
    translation: Option<Digest>,
    branches: bool,
    compiled_at: Option<DateTime<Utc>>,
    is_redacted: bool,
    other_reads: BTreeSet<TableId>,
    listing_reads: BTreeSet<TableId>,
    #[serde(alias = "reshaped_by")]
    shape: Shape,
    unobservable: Option<String>,
    reads_outside: bool,
    collates: bool,
    shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    time_column: Option<String>,
    reach_days: Option<u32>,
    recipe: Option<serde_json::Value>,
});

stored!(struct Layout = graph::Layout {} optional {
    partition_by: Option<String>,
    cluster_by: Vec<String>,
    partition_expiration_days: Option<f64>,
    require_partition_filter: bool,
    options: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    description: Option<String>,
    columns: BTreeMap<String, ColumnNote>,
    is_materialized_view: bool,
});

stored!(struct ColumnNote = graph::ColumnNote {} optional { description: Option<String>, policy_tags: Vec<String>, });

stored!(struct Built = ledger::Built {
    definition: Arc<Definition>,
    generation: u64,
    version: u64,
    columns: Vec<Column>,
    rows: u64,
    inputs: Inputs,
    at: DateTime<Utc>,
    reason: String,
} optional {
    as_of: u64,
    ancestry: Option<Ancestry>,
    state: Option<State>,
    reading: Option<Arc<serde_json::Value>>,
    has_mixed_partitions: bool,
    is_patched: bool,
    is_absent: bool,
    is_in_order: bool,
    order_version: u64,
    undoable: Vec<UndoableLoad>,
    epoch: u64,
    whole_millis: Option<u64>,
    whole_bytes: u64,
    layout: Arc<Layout>,
});

stored!(struct Inputs = ledger::Inputs {} optional {
    versions: BTreeMap<String, Digest>,
    partitions: Option<Digest>,
    engine: Option<String>,
    reading_rules: Option<u32>,
    date: Option<String>,
    shards: BTreeMap<String, Digest>,
});

stored!(struct Ancestry = ledger::Ancestry { nodes: Digest, columns: Digest, } optional {
    by_column: BTreeMap<String, Option<Digest>>,
});

stored!(struct State = ledger::State { query: Digest, row: Row, });

stored!(struct UndoableLoad = ledger::UndoableLoad {
    rows: LoadedRows,
    partition: Option<String>,
    files: BTreeMap<String, FileStart>,
    others: BTreeSet<Digest>,
    was_incremental: bool,
    state: Option<State>,
});

stored!(enum LoadedRows = ledger::LoadedRows { First(rows: u64), Journal(number: u64), });

impl Default for LoadedRows {
    fn default() -> Self {
        Self::First(0)
    }
}

stored!(struct FileStart = ledger::FileStart { size: u64, content: Digest, ends_with_newline: bool, });

stored!(struct Source = ledger::Source { built: Built, version: Digest, parts: BTreeMap<String, Digest>, });

stored!(struct Partition = ledger::Partition {} optional {
    data: Arc<Row>,
    version: Digest,
    watermark: Option<String>,
    executed_on: Option<DateTime<Utc>>,
    elapsed_millis: u64,
    error: Option<String>,
    attempt: Option<Digest>,
    is_loaded: bool,
    is_missing: bool,
    is_shuffled: bool,
    wrote: Option<Values>,
});

stored!(struct Hold = ledger::Hold { logic: Digest, reason: String, was_built: bool, });

stored!(struct TestResults = ledger::TestResults {
    subject: Digest,
    passed: Vec<String>,
    failed: BTreeMap<String, Diagnostic>,
});

stored!(enum Changed = sql::lineage::Changed { Rows, Columns(names: BTreeSet<String>), });

stored!(enum Backlog = ledger::Backlog { Unfinished, CatchUp, });

stored!(enum Payment = ledger::Payment { All, NewData, });

stored!(enum Obstacle = ledger::Obstacle {
    Construct { text: String },
    Shape { shape: Shape },
    Size { table: String },
    NewColumns { table: String },
    EditedView { view: String },
    ChangedView { view: String },
    UnknownColumns { table: String },
    Uncompared { table: String },
});

#[derive(Serialize, Deserialize)]
pub struct Owed {
    version: u64,
    #[serde(alias = "reach")]
    affected: Changed,
    #[serde(default, skip_serializing_if = "is_default")]
    keys: BTreeMap<String, Values>,
    #[serde(default, skip_serializing_if = "is_default")]
    days: Option<BTreeSet<NaiveDate>>,
    share: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    whole: Option<Obstacle>,
    /// Format 1 had this sentence in place of `whole`.
    #[serde(default, skip_serializing)]
    pub obstacle: Option<String>,
    backfill: BTreeSet<String>,
    has_new_data: bool,
}

impl Form<ledger::Owed> for Owed {
    fn store(live: ledger::Owed) -> Self {
        let (keys, whole) = match live.extent {
            ledger::Extent::Keys(keys) => (keys, None),
            ledger::Extent::Whole(obstacle) => (ledger::Keys::default(), Some(Form::store(obstacle))),
        };
        Self {
            version: live.version,
            affected: Form::store(live.affected),
            keys: Form::store(keys.values),
            days: keys.days,
            share: keys.share,
            whole,
            obstacle: None,
            backfill: live.backfill,
            has_new_data: live.has_new_data,
        }
    }

    fn load(self) -> ledger::Owed {
        let obstacle = self.whole.load().or(self.obstacle.map(|text| ledger::Obstacle::Construct { text }));
        let keys = ledger::Keys { values: self.keys.load(), days: self.days, share: self.share };
        ledger::Owed {
            version: self.version,
            affected: self.affected.load(),
            extent: obstacle.map_or(ledger::Extent::Keys(keys), ledger::Extent::Whole),
            backfill: self.backfill,
            has_new_data: self.has_new_data,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(skip_serializing_if = "is_default")]
    hold: Option<Hold>,
    #[serde(skip_serializing_if = "is_default")]
    pinned_against: Option<Digest>,
    #[serde(alias = "is_cut_off", skip_serializing_if = "is_default")]
    was_interrupted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    #[serde(skip_serializing_if = "is_default")]
    waits_for: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    ticked: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "is_default")]
    tests: Option<TestResults>,
}

impl Form<ledger::Status> for Status {
    fn store(live: ledger::Status) -> Self {
        let mut stored = Self { ticked: live.ticked, tests: Form::store(live.tests), ..Self::default() };
        match live.standing {
            ledger::Standing::Following => {}
            ledger::Standing::Held(hold) => stored.hold = Some(Form::store(hold)),
            ledger::Standing::Pinned(logic) => stored.pinned_against = Some(logic),
            ledger::Standing::Interrupted => stored.was_interrupted = true,
        }
        match live.setback {
            Some(ledger::Setback::Failed(failure)) => stored.failure = Some(Form::store(failure)),
            Some(ledger::Setback::WaitsFor(file)) => stored.waits_for = Some(file),
            None => {}
        }
        stored
    }

    fn load(self) -> ledger::Status {
        let standing = match (self.hold, self.pinned_against) {
            _ if self.was_interrupted => ledger::Standing::Interrupted,
            (Some(hold), _) => ledger::Standing::Held(hold.load()),
            (None, Some(logic)) => ledger::Standing::Pinned(logic),
            (None, None) => ledger::Standing::Following,
        };
        let failure = self.failure.load().map(ledger::Setback::Failed);
        let setback = failure.or(self.waits_for.map(ledger::Setback::WaitsFor));
        ledger::Status { standing, setback, ticked: self.ticked, tests: self.tests.load() }
    }
}

#[derive(Serialize, Deserialize)]
struct Failure {
    attempt: Digest,
    logic: Digest,
    error: Diagnostic,
    count: u32,
    retry_at: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_over_budget: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    was_stopped: bool,
}

impl Form<ledger::Failure> for Failure {
    fn store(live: ledger::Failure) -> Self {
        let ledger::Failure { attempt, logic, error, count, retry_at, kind } = live;
        let is_over_budget = kind == ledger::FailureKind::OverBudget;
        let was_stopped = kind == ledger::FailureKind::Stopped;
        Self { attempt, logic, error: Form::store(error), count, retry_at, is_over_budget, was_stopped }
    }

    fn load(self) -> ledger::Failure {
        let kind = match (self.is_over_budget, self.was_stopped) {
            (true, _) => ledger::FailureKind::OverBudget,
            (_, true) => ledger::FailureKind::Stopped,
            _ => ledger::FailureKind::Error,
        };
        let Self { attempt, logic, error, count, retry_at, .. } = self;
        ledger::Failure { attempt, logic, error: error.load(), count, retry_at, kind }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Kept {
    table: TableName,
    built: Option<Built>,
    is_view: bool,
    at: DateTime<Utc>,
    is_precious: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_superseded: bool,
}

impl Form<ledger::Kept> for Kept {
    fn store(live: ledger::Kept) -> Self {
        Self {
            table: Form::store(live.table),
            built: Form::store(live.built),
            is_view: live.is_view,
            at: live.at,
            is_precious: live.worth != ledger::Worth::Replaceable,
            is_superseded: live.worth == ledger::Worth::Superseded,
        }
    }

    fn load(self) -> ledger::Kept {
        let worth = match (self.is_precious, self.is_superseded) {
            (_, true) => ledger::Worth::Superseded,
            (true, _) => ledger::Worth::Precious,
            _ => ledger::Worth::Replaceable,
        };
        ledger::Kept { table: self.table.load(), built: self.built.load(), is_view: self.is_view, at: self.at, worth }
    }
}
