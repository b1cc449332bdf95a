//! What a reconcile would do, found by playing it on a copy of the ledger.
//!
//! No rows are compared, so every reader that a change can reach is listed: an upper bound.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::impact::Impact;
use super::{Action, Ask, Facts, ancestry, decide, history};
use crate::graph::{Graph, Kind, Node};
use crate::ledger::{Built, Entry, Inputs, Ledger, Values};
use crate::sql::lineage::{Changed, Lineage};
use crate::sql::{Column, TableId};
use crate::wording::some_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Build,
    Hold,
    Skip,
    Fail,
}

/// How much of a table is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Full,
    Partitions,
    Slice,
    Incremental,
}

impl Scope {
    pub fn label(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Partitions => "partitions",
            Self::Slice => "slice",
            Self::Incremental => "incremental",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Planned {
    pub id: TableId,
    pub name: String,
    pub kind: Kind,
    pub action: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    pub reason: String,
    /// The step is needed only if one of these really changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub if_changed: Vec<String>,
    /// Whether an existing table is built again from nothing.
    pub is_full_rebuild: bool,
    /// Whether it is a rebuild that may lose history, which only the rows can tell.
    #[serde(skip_serializing_if = "crate::graph::is_false")]
    pub may_be_held: bool,
    /// What the last whole build took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_whole_millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// From a dry run of its query. A slice reads less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_cost: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// What the caller could observe of one node.
#[derive(Default)]
pub struct Observation {
    pub exists: bool,
    pub inputs: Inputs,
    pub ask: Ask,
    /// For a node whose partitions could be listed: how many need loading, and those that are gone.
    pub partitions: Option<(usize, Vec<String>)>,
}

pub struct Preview {
    pub ledger: Ledger,
    pub steps: Vec<Planned>,
    /// Nodes that the preview assumes to change.
    assumed: BTreeSet<TableId>,
    /// Those of them that data from outside reaches.
    has_new_data: BTreeSet<TableId>,
    /// The highest version so far.
    version: u64,
    blocked: BTreeSet<TableId>,
    now: DateTime<Utc>,
    is_dev: bool,
}

impl Preview {
    pub fn new(ledger: Ledger, now: DateTime<Utc>, is_dev: bool) -> Self {
        let versions = ledger.nodes().filter_map(|(_, record)| Some(record.built.as_ref()?.version));
        // Far above any real one, sources' too.
        let version = versions.fold(u64::MAX / 2, u64::max);
        Self {
            ledger,
            version,
            has_new_data: BTreeSet::new(),
            steps: Vec::new(),
            assumed: BTreeSet::new(),
            blocked: BTreeSet::new(),
            now,
            is_dev,
        }
    }

    /// Call for each node after its parents.
    pub fn add(&mut self, graph: &Graph, node: &Node, seen: &Observation) {
        let record = self.ledger.node(&node.id);
        let facts = Facts {
            graph,
            ledger: &self.ledger,
            exists: seen.exists,
            inputs: &seen.inputs,
            ask: &seen.ask,
            now: self.now,
            is_dev: self.is_dev,
        };
        let blocker = graph
            .parents(&node.id)
            .iter()
            .find(|parent| self.blocked.contains(*parent) || graph.broken.contains_key(*parent));
        let mut step = blocker.map_or_else(
            || decide(node, facts),
            |parent| Action::Skip.because(format!("it waits for {}", graph.name_of(parent))),
        );
        let lost = seen.partitions.as_ref().and_then(|(_, gone)| history::lost_partitions(gone));
        if let Some(lost) = lost.filter(|_| {
            matches!(step.action, Action::Rebuild(_))
                && record.accumulates()
                && seen.exists
                && !seen.ask.full
                && !self.is_dev
        }) {
            step = Action::Hold.because(format!("{}, and {lost}", step.reason));
        }
        let mut notes = Vec::new();
        let (action, scope, changed) = match &step.action {
            Action::Nothing | Action::Pinned => return,
            Action::Whole(changed) | Action::Rebuild(changed) => (Verdict::Build, Some(Scope::Full), changed.clone()),
            Action::Slice { keys, reach } => {
                notes.push(format!("by {}", keys.keys().cloned().collect::<Vec<_>>().join(" or ")));
                (Verdict::Build, Some(Scope::Slice), reach.clone())
            }
            Action::Partitions | Action::Backfill(_) => {
                notes.extend(seen.partitions.iter().map(|(stale, _)| format!("{stale} to load")));
                (Verdict::Build, Some(Scope::Partitions), Changed::Rows)
            }
            Action::Increment | Action::Adopt | Action::Revert(_) | Action::Patch => {
                (Verdict::Build, Some(Scope::Incremental), Changed::Rows)
            }
            Action::Export => (Verdict::Build, Some(Scope::Incremental), Changed::Rows),
            Action::Hold => {
                notes = history::ways_on(node, &record);
                (Verdict::Hold, None, Changed::NOTHING)
            }
            Action::Skip => (Verdict::Skip, None, Changed::NOTHING),
            Action::StillFailing(_) if record.status.is_over_budget() => (Verdict::Hold, None, Changed::NOTHING),
            Action::StillFailing(_) => (Verdict::Fail, None, Changed::NOTHING),
        };
        if blocker.is_some() || action == Verdict::Fail {
            self.blocked.insert(node.id.clone());
        }
        let has_own_cause = seen.ask.forced
            || record
                .built
                .as_ref()
                .is_none_or(|built| built.definition.logic != node.definition.logic || built.inputs != seen.inputs)
            || !seen.exists
            || record.owed.keys().any(|upstream| !self.assumed.contains(upstream));
        let if_changed: Vec<String> =
            record.owed.keys().filter(|_| !has_own_cause).map(|id| graph.name_of(id).to_owned()).collect();
        if !if_changed.is_empty() {
            let names = some_of(&if_changed);
            step.reason = step.reason.replacen(&format!("{names} changed"), &format!("{names} changes"), 1);
            step.reason.insert_str(0, "if ");
        }
        let is_fed = graph.parents(&node.id).iter().any(|parent| self.has_new_data.contains(parent));
        let has_other_data = |built: &Built| {
            built.inputs.versions != seen.inputs.versions || built.inputs.partitions != seen.inputs.partitions
        };
        if action == Verdict::Build && (is_fed || record.built.as_ref().is_some_and(has_other_data)) {
            self.has_new_data.insert(node.id.clone());
        }
        let replaces_history = matches!(step.action, Action::Rebuild(_)) && record.accumulates() && seen.exists;
        let measured = record.built.as_ref().filter(|built| built.generation > 0 && node.kind() != Kind::View);
        self.steps.push(Planned {
            id: node.id.clone(),
            name: node.name().to_owned(),
            kind: node.kind(),
            is_full_rebuild: record.built.is_some()
                && matches!(node.kind(), Kind::Table | Kind::Incremental)
                && (scope == Some(Scope::Full) || action == Verdict::Hold),
            may_be_held: replaces_history && is_fed && !seen.ask.full && !self.is_dev,
            last_whole_millis: measured.map(|built| built.whole_millis),
            rows: measured.map(|built| built.rows),
            estimated_bytes: None,
            estimated_cost: None,
            reason: step.reason,
            action,
            scope,
            if_changed,
            notes,
        });
        if action == Verdict::Build {
            self.assume_built(node, &seen.inputs, changed);
        }
    }

    fn assume_built(&mut self, node: &Node, inputs: &Inputs, changed: Changed) {
        let old = self.ledger.built(&node.id);
        let mut built = Built::new(node.definition.clone(), 0, self.now);
        self.version += 1;
        built.version = self.version;
        built.order_version = self.version;
        built.is_in_order = true;
        built.inputs = inputs.clone();
        built.columns = self.likely_columns(node, old.map_or(&[], |old| &old.columns));
        built.ancestry = node.accumulates().then(|| ancestry::of(&node.definition, &self.ledger, None));
        let debts = Impact::of(&self.ledger, &node.definition, changed).debts(&self.ledger, old, &built);
        for mut debt in debts {
            debt.narrow(
                debt.keys.iter().map(|key| (key.column.name.clone(), Values::default())).collect::<BTreeMap<_, _>>(),
                0.0,
            );
            let reader = debt.reader.clone();
            let owed = debt.including(self.ledger.node(&reader).owed.get(&node.id));
            self.ledger.apply(Entry::Owed(reader, node.id.clone(), Box::new(owed)));
        }
        self.ledger.apply(Entry::built(node.id.clone(), built));
        self.ledger.apply(Entry::Settled(node.id.clone()));
        self.assumed.insert(node.id.clone());
    }

    /// The columns that the SQL names, with the types that they had. Otherwise those that it had.
    fn likely_columns(&self, node: &Node, old: &[Column]) -> Vec<Column> {
        let lineage = Lineage::of(&node.definition.queries[0], node.dialect(), &self.ledger).ok();
        let named = lineage.filter(|lineage| lineage.rest.is_none() && node.definition.reshaped_by.is_none()).and_then(
            |lineage| {
                let column = |name: String| {
                    old.iter()
                        .find(|known| known.is_named(&name))
                        .cloned()
                        .unwrap_or(Column { name, data_type: String::new() })
                };
                lineage.columns.into_iter().map(|output| output.name.map(column)).collect()
            },
        );
        named.unwrap_or_else(|| old.to_vec())
    }
}
