//! What a run would do, found by playing the planner's steps on a copy of the ledger.
//!
//! No rows are compared, so every reader that a change can reach is listed: an upper bound.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ancestry;
use super::history::{self, LostRows, Measured, Risk};
use super::impact::Impact;
use super::partitions::{self, Choice, Listed};
use super::reason::Reason;
use super::remedies::{self, Remedy};
use super::step::{Guard, Load, Meanwhile, Scope, Step, Work};
use crate::error::Result;
use crate::graph::{Graph, Kind, Node, Shape, SideEffects};
use crate::ledger::{Built, Entry, FailureKind, Hold, Inputs, Keys, Ledger, Obstacle, Owed, Values};
use crate::sql::lineage::{Changed, Lineage};
use crate::sql::{Column, TableId};
use crate::wording::INTERRUPTED;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Build,
    Hold,
    Skip,
    Fail,
}

/// One node's line of a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Planned {
    pub id: TableId,
    pub name: String,
    pub kind: Kind,
    pub action: Verdict,
    /// For a held node, of what it loads meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    pub reason: String,
    /// The step is needed only if one of these really changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub if_changed: Vec<String>,
    /// Whether an existing table is built again from nothing, or would be but for a hold.
    pub is_full_rebuild: bool,
    /// Whether the rows can show that a whole build is needed, or is cheaper.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_full: bool,
    /// Whether it is a rebuild that may lose history, which only the rows can tell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_held: bool,
    /// For a held node, the readers that ending the hold would reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub would_reach: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// What the last whole build took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_whole_millis: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// From a dry run of its query. A slice reads less. For a held node, the price of the rebuild.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Planned {
    /// Whether a step does no more than this line said.
    pub fn covers(&self, step: &Step) -> bool {
        match step {
            Step::Build { work, .. } => {
                let is_whole = work.iter().any(|work| work.scope() == Scope::Full);
                let may_be_whole = self.scope == Some(Scope::Full) || self.may_be_full;
                let is_guarded = work.iter().any(|work| work.guard() == Guard::Protected);
                // The rows may show a hold that the plan foresaw, and a run has to build to see it.
                self.action == Verdict::Build && (may_be_whole || !is_whole)
                    || self.action == Verdict::Hold && is_guarded
            }
            _ => !step.has_work() || self.scope.is_some(),
        }
    }
}

/// A node with its step, and what could be measured for that step without building anything.
pub struct Decided<'a> {
    pub node: &'a Node,
    pub inputs: &'a Inputs,
    pub step: Step,
    /// Whether it is needed even if nothing upstream turns out to change.
    pub is_certain: bool,
    pub listed: Option<Vec<Listed>>,
    pub purged: Purged,
}

/// How many rows of an accumulating table its earlier SQL can no longer produce.
#[derive(Clone, Copy)]
pub enum Purged {
    /// There are no rows to count, or to count them would be billed.
    NotCounted,
    /// That SQL does not run.
    Unknown,
    Rows(u64),
}

pub struct Preview<'g> {
    graph: &'g Graph,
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
}

impl<'g> Preview<'g> {
    pub fn new(graph: &'g Graph, ledger: Ledger, now: DateTime<Utc>) -> Self {
        // Far above any real one, sources' too.
        let version = ledger.built_nodes().map(|(_, built)| built.version).fold(u64::MAX / 2, u64::max);
        let (assumed, has_new_data) = Default::default();
        let blocked = graph.broken.keys().cloned().collect();
        Self { graph, ledger, steps: Vec::new(), assumed, has_new_data, version, blocked, now }
    }

    /// Lists the node as waiting, if a parent of it cannot be built. Returns whether it does.
    pub fn add_if_blocked(&mut self, node: &Node) -> bool {
        let Some(parent) = self.graph.parents(&node.id).iter().find(|parent| self.blocked.contains(*parent)) else {
            return false;
        };
        let reason = format!("it waits for {}", self.graph.name_of(parent));
        self.steps.push(self.line(node, Verdict::Skip, reason));
        self.blocked.insert(node.id.clone());
        true
    }

    /// Gives another version to each input that a planned node's statements may write.
    pub fn anticipate(&self, node: &Node, inputs: &mut Inputs) {
        let parents = self.graph.parents(&node.id).intersection(&self.assumed).map(|id| &self.graph.nodes[id]);
        for writer in parents.filter(|parent| parent.writes_elsewhere) {
            let writes_files = writer.side_effects == SideEffects::Outside && node.after.contains(&writer.id);
            let is_written = |name: &String| {
                writer.creates.union(&writer.changes).any(|table| table.as_str() == name)
                    || writes_files && node.files.contains(name)
            };
            let tables_and_files = inputs.versions.iter_mut().filter(|(name, _)| is_written(name));
            for version in tables_and_files.map(|(_, version)| version) {
                *version = version.and(writer.id.as_str());
            }
            if writes_files {
                inputs.partitions = inputs.partitions.map(|version| version.and(writer.id.as_str()));
            }
        }
    }

    /// Whether the node has a debt that the preview has not merely assumed.
    pub fn has_real_debts(&self, node: &Node) -> bool {
        let record = self.ledger.node(&node.id);
        record.backlog.is_some() || record.owed.keys().any(|upstream| !self.assumed.contains(upstream))
    }

    /// Call for each node after its parents.
    pub fn add(&mut self, decided: &Decided<'_>) -> Result<()> {
        let node = decided.node;
        let line = match &decided.step {
            Step::Idle => return Ok(()),
            Step::Skip(skip) => self.line(node, Verdict::Skip, skip.to_string()),
            Step::Interrupted => {
                Planned { remedies: vec![Remedy::RunOnce], ..self.line(node, Verdict::Hold, INTERRUPTED.to_owned()) }
            }
            Step::StillFailing(failure) => {
                self.blocked.insert(node.id.clone());
                let verdict = if failure.kind == FailureKind::OverBudget { Verdict::Hold } else { Verdict::Fail };
                self.line(node, verdict, failure.error.message.clone())
            }
            Step::Hold(hold, meanwhile) => self.held(decided, hold, meanwhile),
            Step::Pinned(Meanwhile::Load(reason, loads)) => {
                self.assume_loaded(node);
                Planned { scope: loads.last().map(Load::scope), ..self.line(node, Verdict::Build, reason.to_string()) }
            }
            Step::Pinned(_) => return Ok(()),
            Step::Build { reason, work, if_held } => match self.foreseen_hold(decided, reason, work) {
                Some(hold) => self.held(decided, &hold, if_held),
                None => self.built(decided, reason, work)?,
            },
        };
        self.steps.push(line);
        Ok(())
    }

    fn line(&self, node: &Node, action: Verdict, reason: String) -> Planned {
        let measured = self.ledger.built(&node.id).filter(|built| built.generation > 0 && node.kind() != Kind::View);
        Planned {
            id: node.id.clone(),
            name: node.name().to_owned(),
            kind: node.kind(),
            action,
            scope: None,
            reason,
            if_changed: Vec::new(),
            is_full_rebuild: false,
            may_be_full: false,
            may_be_held: false,
            would_reach: Vec::new(),
            remedies: Vec::new(),
            last_whole_millis: measured.and_then(|built| built.whole_millis),
            rows: measured.map(|built| built.rows),
            estimated_bytes: None,
            estimated_cost: None,
            notes: Vec::new(),
        }
    }

    fn replaces_table(&self, node: &Node) -> bool {
        node.kind().is_table() && self.ledger.built(&node.id).is_some()
    }

    /// The hold that a run would come to before, or after, it has built.
    fn foreseen_hold(&self, decided: &Decided<'_>, reason: &Reason, work: &[Work]) -> Option<Hold> {
        work.iter().find(|work| work.guard() == Guard::Protected)?;
        Some(history::hold(decided.node, &self.ledger, Some(reason), &self.foreseen_loss(decided, work)?))
    }

    fn foreseen_loss(&self, decided: &Decided<'_>, work: &[Work]) -> Option<Risk> {
        let in_list = match (&decided.listed, work) {
            (Some(listed), [Work::RebuildPartitions { .. }]) => {
                history::risk_in_list(&self.ledger.node(&decided.node.id), listed)
            }
            _ => None,
        };
        let in_rows = || match decided.purged {
            Purged::Rows(count) => {
                history::judge(&Measured { lost_rows: Some(LostRows { count, is_sure: true }), ..Measured::default() })
            }
            Purged::NotCounted | Purged::Unknown => None,
        };
        in_list.or_else(in_rows)
    }

    fn held(&mut self, decided: &Decided<'_>, hold: &Hold, meanwhile: &Meanwhile) -> Planned {
        let node = decided.node;
        let mut readers = self.graph.with_descendants([node.id.clone()].into());
        readers.remove(&node.id);
        let mut line = Planned {
            is_full_rebuild: self.replaces_table(node),
            would_reach: readers.iter().map(|id| self.graph.name_of(id).to_owned()).collect(),
            remedies: remedies::for_hold(node, &self.ledger.node(&node.id)),
            ..self.line(node, Verdict::Hold, hold.reason.clone())
        };
        if let Meanwhile::Load(_, loads) = meanwhile {
            line.scope = loads.last().map(Load::scope);
            self.assume_loaded(node);
        }
        line
    }

    fn built(&mut self, decided: &Decided<'_>, reason: &Reason, work: &[Work]) -> Result<Planned> {
        let node = decided.node;
        let record = self.ledger.node(&decided.node.id);
        let mut line =
            Planned { scope: work.last().map(Work::scope), ..self.line(node, Verdict::Build, reason.to_string()) };
        if !decided.is_certain {
            let parents = self.graph.parents(&node.id).intersection(&self.assumed);
            let causes: Vec<&TableId> =
                if record.owed.is_empty() { parents.collect() } else { record.owed.keys().collect() };
            line.if_changed = causes.into_iter().map(|id| self.graph.name_of(id).to_owned()).collect();
            if !line.if_changed.is_empty() {
                line.reason = reason.as_condition();
            }
        }
        match (work, &record.built, &decided.listed) {
            ([Work::Slice { keys, .. }], ..) => {
                line.notes.push(format!("by {}", keys.values.keys().join(" or ")));
                line.may_be_full = true;
            }
            (
                [Work::Load(Load::Partitions { pick, retries_errored })]
                | [Work::PatchWith(Load::Partitions { pick, retries_errored }), ..],
                Some(built),
                Some(listed),
            ) => match partitions::choose(node, built, record.partitions(), listed, pick, *retries_errored)? {
                Choice::Rebuild => line.scope = Some(Scope::Full),
                Choice::Load(changes) => {
                    line.notes.push(format!("{} to load", changes.load.len() + changes.successors.len()))
                }
            },
            ([Work::Load(Load::Partitions { .. })], Some(built), None) if !partitions::are_independent(node, built) => {
                line.scope = Some(Scope::Full);
            }
            _ => {}
        }
        // A partition with other columns than the rest can change how those are read.
        let may_reload = record.built.as_ref().is_some_and(|built| partitions::may_reload(node, built));
        line.may_be_full |= line.scope == Some(Scope::Partitions) && node.partitioning.is_some() && may_reload;
        line.is_full_rebuild = line.scope == Some(Scope::Full) && self.replaces_table(node);
        let is_fed = self.graph.parents(&node.id).iter().any(|parent| self.has_new_data.contains(parent));
        if work.iter().any(|work| work.guard() == Guard::Protected) {
            line.may_be_held = is_fed || matches!(decided.purged, Purged::Unknown);
            if line.may_be_held || matches!(decided.purged, Purged::NotCounted) {
                line.notes.push("held if it would lose rows".to_owned());
            }
        }
        if record.status.hold().is_some() {
            line.notes.push("this ends its hold".to_owned());
        }
        if work.iter().any(|work| work.guard() == Guard::Consented)
            && let Some(loss) = self.foreseen_loss(decided, work)
        {
            line.notes.push(format!("{loss}; the table that it replaces is kept"));
        }
        let has_other_data = |built: &Built| {
            built.inputs.versions != decided.inputs.versions || built.inputs.partitions != decided.inputs.partitions
        };
        if is_fed || record.built.as_ref().is_some_and(has_other_data) {
            self.has_new_data.insert(node.id.clone());
        }
        let mut built = Built::new(node.definition.clone(), 0, self.now);
        built.inputs = decided.inputs.clone();
        built.columns = self.likely_columns(node, record.built.as_ref().map_or(&[], |old| &old.columns));
        built.ancestry = node.accumulates().then(|| ancestry::of(&node.definition, &self.ledger, None));
        let affected = work.iter().fold(Changed::NOTHING, |affected, work| affected.and(&work.affected()));
        self.assume_written(&node.id, built, affected, line.scope == Some(Scope::Full));
        Ok(line)
    }

    /// For a load under the definition that the table has.
    fn assume_loaded(&mut self, node: &Node) {
        if let Some(built) = self.ledger.built(&node.id).cloned() {
            self.has_new_data.insert(node.id.clone());
            self.assume_written(&node.id, built, Changed::Rows, false);
        }
    }

    fn assume_written(&mut self, id: &TableId, built: Built, affected: Changed, is_whole: bool) {
        self.version += 1;
        let version = self.version;
        let built = Built { version, as_of: version, order_version: version, is_in_order: true, ..built };
        let old = self.ledger.built(id);
        // Only a build shows the types of its columns. If they change, each view of it is bound again.
        let may_be_retyped = !affected.is_nothing()
            && (is_whole || built.definition.kind == Kind::Incremental || built.definition.listing.is_some());
        let impact = Impact::of(&self.ledger, &built.definition, affected);
        let mut entries = Vec::new();
        if may_be_retyped {
            let obstacle = Obstacle::NewColumns { table: built.definition.name.clone() };
            let owed = Owed::whole(version, Changed::NOTHING, obstacle);
            entries.extend(impact.views().iter().map(|view| Entry::owed(view, id, owed.clone())));
        }
        for mut debt in impact.debts(&self.ledger, old, &built) {
            let values = debt.keys.iter().map(|key| (key.column.name.clone(), Values::default())).collect();
            debt.narrow(Keys { values, ..Keys::default() });
            entries.push(debt.into_entry(&built, &self.ledger));
        }
        entries.extend([Entry::built(id, built), Entry::ForgetDebts(id.clone())]);
        self.ledger.extend(entries);
        self.assumed.insert(id.clone());
    }

    /// The columns that the SQL names, with the types that they had. Otherwise those that it had.
    fn likely_columns(&self, node: &Node, old: &[Column]) -> Vec<Column> {
        let column = |name: String| match old.iter().find(|known| known.is_named(&name)) {
            Some(known) => known.clone(),
            None => Column { name, data_type: String::new() },
        };
        let named = match Lineage::of(&node.definition.queries[0], node.dialect(), &self.ledger) {
            Ok(lineage) if lineage.unknown_columns.is_none() && node.definition.shape == Shape::Plain => {
                lineage.columns.into_iter().map(|output| output.name.map(column)).collect()
            }
            _ => None,
        };
        named.unwrap_or_else(|| old.to_vec())
    }
}
