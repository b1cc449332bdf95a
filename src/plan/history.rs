//! Protects rows that cannot be computed again: what a rebuild would lose, and whether it is held for that.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use super::ancestry;
use super::partitions::{self, Listed};
use super::reason::Reason;
use super::step::Guard;
use crate::capabilities::Costs;
use crate::graph::{Kind, Node, PARTITION_COLUMN, Profile, Strategy, closure};
use crate::ledger::{Ancestry, Built, Hold, Ledger, NodeRecord, Obstacle, Owed, Worth};
use crate::sql::lineage::Changed;
use crate::sql::{Column, Family, TableId, days, tokens};
use crate::wording::{count, some_of};

/// Why a change is held.
#[derive(Clone, Debug, PartialEq)]
pub enum Risk {
    Manual,
    Protected,
    ProtectedFromRefresh,
    UnnamedOperation,
    UnknownContent,
    OtherStrategy,
    KeepsNoRows,
    ReadsOutside,
    /// Loaded partitions that are no longer listed.
    Unlisted(Vec<String>),
    /// Values of the partition column that the rebuilt table lacks.
    LostPartitions(Vec<String>),
    LostHalf {
        old: u64,
        new: u64,
    },
    LostRows(u64),
    FailedTest(String),
}

impl fmt::Display for Risk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Manual => "its change_mode is manual",
            Self::Protected => "it is protected",
            Self::ProtectedFromRefresh => "it is protected, so it cannot be refreshed in full",
            Self::UnnamedOperation => "it changes data, and downriver.yaml does not say when it may run",
            Self::UnknownContent => "a table of this name exists, and what is already loaded in it cannot be told",
            Self::OtherStrategy => "its strategy changed, so its earlier rows cannot be told apart by partition",
            Self::KeepsNoRows => "what replaces it would keep none of its rows",
            Self::ReadsOutside => "it reads from outside the project, where its older rows may no longer be",
            Self::Unlisted(lost) | Self::LostPartitions(lost) => {
                &format!("a rebuild would lose {}: {}", count(lost.len(), "partition"), some_of(lost))
            }
            Self::LostHalf { old, new } => {
                &format!("a rebuild would lose over half its rows: {new} of {old} would be left")
            }
            Self::LostRows(rows) => {
                &format!("a rebuild would lose {} that its earlier SQL can no longer produce", count(*rows, "row"))
            }
            Self::FailedTest(name) => &format!("its test `{name}` fails on the rebuilt table"),
        };
        formatter.write_str(text)
    }
}

pub fn hold(node: &Node, ledger: &Ledger, reason: Option<&Reason>, risk: &Risk) -> Hold {
    Hold {
        logic: ancestry::whole_logic(node, ledger),
        reason: reason.map_or_else(|| risk.to_string(), |reason| format!("{reason}, and {risk}")),
        was_built: matches!(
            risk,
            Risk::LostPartitions(_) | Risk::LostHalf { .. } | Risk::LostRows(_) | Risk::FailedTest(_)
        ),
    }
}

/// Whether the node could go on loading a table that something else has begun.
pub fn can_adopt(node: &Node) -> bool {
    let knows_where_to_resume =
        node.partitioning.is_none() && (node.definition.branches || node.policy.reruns_on_its_rows);
    node.loading.strategy != Strategy::Append || knows_where_to_resume
}

/// Why a rebuild could lose history, as far as the definitions alone tell.
pub(super) fn risk_before_building(node: &Node, ledger: &Ledger) -> Option<Risk> {
    let is_outside = |id| ledger.definition(id).is_none_or(|source| source.kind == Kind::View && source.reads_outside);
    let sources = ledger.tables_in_sql(&node.definition);
    if !node.kind().is_table() {
        Some(Risk::KeepsNoRows)
    } else if node.partitioning.is_none() && (node.definition.reads_outside || sources.iter().any(is_outside)) {
        Some(Risk::ReadsOutside)
    } else {
        None
    }
}

/// The same, as far as the partition list tells.
pub fn risk_in_list(record: &NodeRecord, listed: &[Listed]) -> Option<Risk> {
    let keys: HashSet<&String> = listed.iter().map(|partition| &partition.key).collect();
    let unlisted = record.partitions().iter().filter(|(key, known)| known.is_loaded && !keys.contains(key));
    let labels: Vec<String> = unlisted.map(|(key, known)| partitions::label(key, &known.data)).collect();
    (!labels.is_empty()).then_some(Risk::Unlisted(labels))
}

/// What has been measured of a rebuilt table against the one that it would replace.
#[derive(Default)]
pub struct Measured {
    pub old_rows: u64,
    pub new_rows: u64,
    pub lost_partitions: Vec<String>,
    /// The old rows that the earlier SQL can no longer produce. `None` if that is not known.
    pub purged_rows: Option<u64>,
    /// The old rows that the new table lacks.
    pub lost_rows: Option<LostRows>,
    /// A test that fails on the new table, and passed on the old one.
    pub failed_test: Option<String>,
}

#[derive(Clone, Copy)]
pub struct LostRows {
    pub count: u64,
    /// Whether rows were compared in every column that can tell one from another.
    pub is_sure: bool,
}

/// What would be lost by publishing, going by what has been measured so far.
pub fn judge(measured: &Measured) -> Option<Risk> {
    let Measured { old_rows: old, new_rows: new, purged_rows, .. } = *measured;
    if new * 2 < old {
        return Some(Risk::LostHalf { old, new });
    }
    if !measured.lost_partitions.is_empty() {
        return Some(Risk::LostPartitions(measured.lost_partitions.clone()));
    }
    // Where the edit changes the columns that tell a purged row, another row could be taken for it.
    if let Some(lost) = measured.lost_rows
        && (lost.count > 0 || !lost.is_sure && purged_rows.is_some())
    {
        return Some(Risk::LostRows(purged_rows.unwrap_or(lost.count)));
    }
    measured.failed_test.clone().map(Risk::FailedTest)
}

/// Whether to run the earlier SQL, to count purged rows. Only a hold is worth being billed for.
pub fn counts_purged_rows(guard: Guard, profile: Profile, costs: Costs) -> bool {
    match guard {
        Guard::NoHistory => false,
        Guard::Consented => profile.protects_history && !costs.are_billed(),
        Guard::Protected => true,
    }
}

/// What the replaced table is worth keeping for.
pub fn worth(node: &Node, ledger: &Ledger, measured: &Measured) -> Worth {
    if judge(measured).is_some() || measured.new_rows < measured.old_rows {
        Worth::Precious
    } else if !may_outlive_its_sources(node, ledger) && risk_before_building(node, ledger).is_none() {
        Worth::Replaceable
    } else if measured.purged_rows == Some(0) {
        Worth::Superseded
    } else {
        Worth::Precious
    }
}

/// Whether the node's rows come from outside the project with no accumulating table in between,
/// so that it may be the only place that still has some.
fn may_outlive_its_sources(node: &Node, ledger: &Ledger) -> bool {
    let passes_on = |id: &TableId| ledger.definition(id).filter(|source| source.kind != Kind::Incremental);
    let sources = closure(ledger.tables_in_sql(&node.definition), |id| {
        passes_on(id).into_iter().flat_map(|source| source.reads())
    });
    sources.iter().any(|id| ledger.definition(id).is_none() || passes_on(id).is_some_and(|source| source.reads_outside))
}

/// The expression whose values are the partitions of both tables, if there is one.
pub fn partitioned_by(node: &Node, old: &Built, new: &Built) -> Option<String> {
    let both_have = |name: &str| old.has_column(name) && new.has_column(name);
    if both_have(PARTITION_COLUMN) {
        return Some(PARTITION_COLUMN.to_owned());
    }
    if let Some(declared) = node.loading.partition_expression().or(node.layout.partition_by.as_deref()) {
        // An expression on a column that the old table lacks says nothing of its partitions.
        let words = tokens::tokenize(declared, node.dialect()).ok()?;
        return words.iter().any(|word| word.is_name() && both_have(&word.value)).then(|| declared.to_owned());
    }
    // As in a backfill, the first date stands in for a partitioning. One that the clock gave says nothing.
    if node.definition.unobservable.is_some() {
        return None;
    }
    let first_date = old.columns.iter().find(|column| column.is_temporal() && new.columns.contains(column))?;
    Some(days::date_of(&node.dialect().identifier(&first_date.name), first_date.family()))
}

/// The columns by which a row of `old` is known among the rows that `other` logic gives: its key, or
/// else all that both compute alike. With none, rows can only be counted.
pub fn identifying_columns<'b>(node: &Node, old: &'b Built, other: Option<&Ancestry>) -> Vec<&'b Column> {
    // The next load would replace the rows that share these values, so their other columns are no history.
    let keys = match &node.loading.strategy {
        Strategy::Merge(keys) => keys.as_slice(),
        Strategy::Overwrite(expression) => std::slice::from_ref(expression),
        Strategy::Append | Strategy::OwnRows => &[],
    };
    let key: Option<Vec<_>> = keys.iter().map(|key| old.columns.iter().find(|column| column.is_named(key))).collect();
    if let Some(key) = key.filter(|key| !key.is_empty()) {
        return key;
    }
    let Some((then, other)) = old.ancestry.as_ref().zip(other) else { return Vec::new() };
    let identifies = |column: &&Column| {
        // Sums of floats differ from run to run, and not every engine can group by the other types.
        let is_comparable = !matches!(column.family(), Family::Float | Family::Nested | Family::Other);
        is_comparable && !column.is_named(PARTITION_COLUMN) && then.agrees_on(other, &column.name)
    };
    old.columns.iter().filter(identifies).collect()
}

/// What a kept table owes once it is back: each table upstream that has been written since.
pub fn debts_of_kept(kept: &Built, ledger: &Ledger) -> BTreeMap<TableId, Owed> {
    let mut debts = BTreeMap::new();
    for upstream in ledger.tables_read(&kept.definition) {
        if let Some(newer) = ledger.table(&upstream).filter(|newer| newer.version > kept.as_of) {
            let obstacle = Obstacle::Uncompared { table: newer.definition.name.clone() };
            debts.insert(upstream, Owed::whole(newer.version, Changed::Rows, obstacle));
        }
    }
    debts
}
