//! The decision for one node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::{Action, Facts, Step, ancestry, history, operations, order};
use crate::digest::Digest;
use crate::graph::{BY_PARTITIONS, ChangeMode, Definition, Kind, Node, SideEffects, Strategy};
use crate::ledger::{Built, Ledger, NodeRecord, Owed, Status, Values};
use crate::sql::lineage::{Changed, Lineage};
use crate::sql::{PLACEHOLDER, TableId};
use crate::wording::some_of;

/// When more than this part of an input has changed, a whole build is quicker than a slice.
pub const LARGEST_SLICED_SHARE: f64 = 0.5;

pub fn is_due(node: &Node, status: &Status, now: DateTime<Utc>) -> bool {
    let next = node.policy.schedule.as_ref().zip(status.ticked).and_then(|(schedule, last)| schedule.next_after(last));
    next.is_some_and(|next| next <= now)
}

/// All that a build depends on. A failed one is not repeated unasked while this stays the same.
pub fn attempt(node: &Node, facts: Facts<'_>) -> Digest {
    let definition = &node.definition;
    let upstream = facts.ledger.behind_views(definition.reads().chain(&node.after).cloned().collect());
    let versions: Vec<_> = upstream.iter().map(|id| facts.ledger.table(id).map(|built| built.version)).collect();
    let listing = node.partitioning.as_ref().map(|partitioning| partitioning.logic);
    Digest::of_json(&(
        definition.logic,
        definition.details,
        &node.loading,
        node.policy.timeout,
        listing,
        facts.inputs,
        versions,
    ))
}

/// What the node reads that has no version, itself or through views.
pub fn unobservable(definition: &Definition, facts: Facts<'_>) -> Option<String> {
    let ledger = facts.ledger;
    let of = |definition: &Definition, versions: &BTreeMap<String, Digest>| {
        let mut unknown =
            definition.reads().filter(|id| ledger.table(id).is_none() && !versions.contains_key(id.as_str()));
        definition.unobservable.clone().or_else(|| unknown.next().map(|id| format!("the table {id}")))
    };
    of(definition, &facts.inputs.versions).or_else(|| {
        let behind = ledger.behind_views(definition.reads().cloned().collect());
        let mut views = behind.iter().filter(|id| ledger.is_view(id)).filter_map(|id| ledger.built(id));
        views.find_map(|view| of(&view.definition, &view.inputs.versions))
    })
}

/// The outside data that the node reads and that has no version, so that only building it again is sure.
fn unversioned(node: &Node, facts: Facts<'_>) -> Option<String> {
    let graph = facts.graph;
    let is_made_upstream = |id: &TableId| {
        graph
            .parents(&node.id)
            .iter()
            .filter_map(|parent| graph.nodes.get(parent))
            .any(|parent| parent.creates.contains(id))
    };
    let is_unknown = |id: &&TableId| {
        facts.ledger.table(id).is_none()
            && !facts.inputs.versions.contains_key(id.as_str())
            && !graph.defines(id)
            && !id.as_str().contains(PLACEHOLDER)
            && !is_made_upstream(id)
    };
    let mut reads = node.definition.query_reads.iter().chain(&node.definition.other_reads);
    node.hidden.unversioned.clone().or_else(|| reads.find(is_unknown).map(|id| format!("the table {id}")))
}

pub fn decide(node: &Node, facts: Facts<'_>) -> Step {
    if let Some(reason) = &node.policy.disabled {
        return Action::Skip.because(reason);
    }
    let record = without_stray_debts(&node.id, facts.ledger);
    let case = Case { node, record: &record, facts, is_due: is_due(node, &record.status, facts.now) };
    let step = case.step();
    let has_work = step.action != Action::Nothing || record.status.is_cut_off;
    if let Some(stopped) = operations::gate(node, &record, facts, case.is_due).filter(|_| has_work) {
        return stopped;
    }
    match &record.status.failure {
        Some(failure)
            if !matches!(step.action, Action::Nothing | Action::Hold | Action::Pinned)
                && !facts.ask.by_user
                && !case.is_due
                && !failure.is_due(facts.now)
                && failure.attempt == attempt(node, facts) =>
        {
            let reason = if failure.is_over_budget {
                &failure.error.message
            } else {
                "it failed before, and nothing has changed"
            };
            Action::StillFailing(failure.error.clone()).because(reason)
        }
        _ => step,
    }
}

/// A table that a node read before an edit can be built at the same time as the edited node, and
/// leave it a debt that no longer means anything.
pub fn without_stray_debts(id: &TableId, ledger: &Ledger) -> Arc<NodeRecord> {
    let mut record = ledger.node(id);
    if let Some(built) = record.built.as_ref().filter(|_| !record.owed.is_empty()) {
        let read = ledger.behind_views(built.definition.reads().chain([id]).cloned().collect());
        if !record.owed.keys().all(|upstream| read.contains(upstream)) {
            Arc::make_mut(&mut record).owed.retain(|upstream, _| read.contains(upstream));
        }
    }
    record
}

struct Case<'a> {
    node: &'a Node,
    record: &'a NodeRecord,
    facts: Facts<'a>,
    is_due: bool,
}

impl Case<'_> {
    fn step(&self) -> Step {
        let (node, ask) = (self.node, self.facts.ask);
        match &self.record.built {
            None if self.facts.exists && node.accumulates() && (!ask.full || node.policy.is_protected) => {
                history::adoption(node)
            }
            None => self.whole(Changed::Rows).because("first build"),
            Some(_) if !self.facts.exists => self.whole(Changed::Rows).because("its table is gone"),
            Some(built) if node.accumulates() || self.record.accumulates() => self.accumulating(built),
            Some(built) => self.derived(built),
        }
    }

    fn whole(&self, changed: Changed) -> Action {
        let builds_aside = self.node.partitioning.is_some() || self.node.accumulates() || self.record.accumulates();
        if builds_aside { Action::Rebuild(changed) } else { Action::Whole(changed) }
    }

    fn follows_upstream(&self) -> bool {
        self.node.policy.follows_upstream || self.is_due || self.facts.ask.forced
    }

    fn owed(&self) -> impl Iterator<Item = (&TableId, &Owed)> {
        self.record.owed.iter().filter(|_| self.follows_upstream())
    }

    fn upstream_reason(&self) -> Option<String> {
        let names: Vec<&str> = self
            .owed()
            .map(|(id, _)| self.facts.ledger.table(id).map_or(id.as_str(), |upstream| &upstream.definition.name))
            .collect();
        let is_own = self.owed().all(|(id, owed)| *id == self.node.id && owed.obstacle.is_some());
        (!names.is_empty()).then(|| {
            if is_own { "its last run did not finish".to_owned() } else { format!("{} changed", some_of(names)) }
        })
    }

    fn input_reason(&self, built: &Built) -> Option<String> {
        let (now, then) = (&self.facts.inputs.versions, &built.inputs.versions);
        // A path is stored under another name once a part of it has become a secret, or has ceased to be one.
        let was_renamed = |version| then.iter().any(|(name, known)| known == version && !now.contains_key(name));
        let is_changed = |(name, version): &(&String, _)| {
            then.get(*name).map_or_else(|| !was_renamed(*version), |known| known != *version)
        };
        let changed: Vec<&String> = now.iter().filter(is_changed).map(|(name, _)| name).collect();
        (!changed.is_empty()).then(|| format!("{} changed", some_of(changed)))
    }

    /// What has changed around a derived node, beside its files and tables.
    fn surroundings_reason(&self, built: &Built) -> Option<String> {
        let (now, then) = (self.facts.inputs, &built.inputs);
        let has_rows = matches!(self.node.kind(), Kind::Table);
        match then.engine.as_ref().zip(now.engine.as_ref()) {
            Some((then, now)) if then != now && has_rows => Some(format!("it was built by {then}, and this is {now}")),
            _ if now.date.is_some() && now.date != then.date => Some("the date changed".to_owned()),
            _ if !built.definition.has_same_reads(&self.node.definition) && self.node.kind() != Kind::Operation => {
                Some("what it reads changed".to_owned())
            }
            _ => None,
        }
    }

    fn unversioned_reason(&self) -> Option<String> {
        let changes_data = self.node.kind() == Kind::Operation && self.node.side_effects != SideEffects::None;
        if !self.facts.ask.by_user || changes_data {
            return None;
        }
        unversioned(self.node, self.facts).map(|source| format!("it reads {source}, which has no version"))
    }

    fn order_reason(&self, built: &Built) -> Option<String> {
        if self.node.kind() != Kind::Table || !self.follows_upstream() {
            return None;
        }
        let reordered = order::reordered_input(self.node, built, self.facts.ledger);
        let reason = |input| {
            format!("{input} changed; built whole because of {}", order::obstacle(self.node).unwrap_or_default())
        };
        reordered.map(reason).or_else(|| order::disorder(self.node, built))
    }

    fn has_new_exports(&self, built: &Built) -> bool {
        self.node.definition.exports.is_some() && self.node.definition.exports != built.definition.exports
    }

    fn schedule_reason(&self) -> Option<String> {
        if self.is_due && self.node.kind() == Kind::Operation && self.node.side_effects != SideEffects::None {
            return Some("it is scheduled".to_owned());
        }
        let source = self.is_due.then(|| unobservable(&self.node.definition, self.facts)).flatten();
        source.map(|source| format!("it is scheduled, and reads {source}"))
    }

    fn listing_reason(&self, built: &Built) -> Option<String> {
        let partitioning = self.node.partitioning.as_ref()?;
        let looks_again = self.is_due || self.facts.ask.by_user;
        let is_unobservable =
            || partitioning.is_unobservable || unobservable(&self.node.definition, self.facts).is_some();
        if built.inputs.partitions != self.facts.inputs.partitions {
            Some("its partitions changed".to_owned())
        } else if looks_again && self.record.errored_partitions().next().is_some() {
            Some("it has errored partitions".to_owned())
        } else {
            ((looks_again || self.facts.ask.relist) && is_unobservable())
                .then(|| "its partitions may have changed".to_owned())
        }
    }

    fn derived(&self, built: &Built) -> Step {
        let (node, ask) = (self.node, self.facts.ask);
        let is_edited = built.definition.logic != node.definition.logic;
        if is_edited && node.policy.change_mode == ChangeMode::Manual && !ask.forced && !self.facts.is_dev {
            return Action::Hold.because("its logic changed, and its change_mode is manual");
        }
        if is_edited {
            let changed = self.edit_reach(built);
            let reason = match &changed {
                Changed::Columns(columns) if !columns.is_empty() => format!("its SQL changed, in {}", some_of(columns)),
                _ => "its SQL changed".to_owned(),
            };
            return self.whole(changed).because(reason);
        }
        let asks_for_some = !ask.partitions.is_empty() || ask.errored_partitions;
        if ask.forced && !asks_for_some {
            let is_same_view = node.kind() == Kind::View
                && built.inputs == *self.facts.inputs
                && unobservable(&node.definition, self.facts).is_none();
            return self.whole(if is_same_view { Changed::NOTHING } else { Changed::Rows }).because("refresh");
        }
        let reason = (self.input_reason(built))
            .or_else(|| self.surroundings_reason(built))
            .or_else(|| self.schedule_reason())
            .or_else(|| self.unversioned_reason())
            .or_else(|| self.order_reason(built));
        if let Some(reason) = reason {
            return self.whole(Changed::Rows).because(reason);
        }
        if self.has_new_exports(built) {
            let changed = if node.kind() == Kind::View { Changed::NOTHING } else { Changed::Rows };
            return self.whole(changed).because("its hooks changed");
        }
        match (&node.partitioning, self.upstream_reason()) {
            (Some(_), upstream) => {
                let reason = upstream
                    .or_else(|| asks_for_some.then(|| "refresh".to_owned()))
                    .or_else(|| self.listing_reason(built));
                match reason {
                    Some(reason) if super::partitions::epoch(node, self.facts.ledger) != built.epoch => {
                        Action::Rebuild(Changed::Rows).because(reason)
                    }
                    Some(reason) => Action::Partitions.because(reason),
                    None => Action::Nothing.because(""),
                }
            }
            (None, Some(reason)) if asks_for_some => {
                Action::Whole(Changed::Rows).because(format!("refresh, and {reason}"))
            }
            (None, Some(reason)) => self.absorb(reason),
            (None, None) if asks_for_some => Action::Backfill(ask.partitions.clone()).because("refresh"),
            (None, None) => Action::Nothing.because(""),
        }
    }

    fn owed_reach(&self) -> Changed {
        self.record.owed.values().fold(Changed::NOTHING, |reach, owed| reach.and(&owed.reach))
    }

    /// What an edit, with whatever is owed, can change in the table.
    fn edit_reach(&self, built: &Built) -> Changed {
        let (old, new) = (&built.definition, &self.node.definition);
        let is_plain = |definition: &Definition| {
            definition
                .reshaped_by
                .as_deref()
                .is_none_or(|cause| cause == BY_PARTITIONS && self.node.loading.strategy == Strategy::OwnRows)
                && definition.queries.len() == 1
                && definition.other_reads.is_empty()
                && !definition.is_redacted
        };
        let has_same_partitions = self.node.partitioning.is_none()
            || (self.record.owed.is_empty()
                && self.listing_reason(built).is_none()
                && self.record.errored_partitions().next().is_none());
        let is_comparable = is_plain(old)
            && is_plain(new)
            && has_same_partitions
            && !self.node.order.relies
            && (old.kind, &old.reshaped_by, old.context) == (new.kind, &new.reshaped_by, new.context)
            && built.inputs == *self.facts.inputs
            && !self.facts.ask.forced
            && unobservable(old, self.facts).or_else(|| unobservable(new, self.facts)).is_none();
        let lineage =
            |definition: &Definition| Lineage::of(&definition.queries[0], definition.dialect(), self.facts.ledger).ok();
        match is_comparable.then(|| lineage(old).zip(lineage(new))).flatten() {
            Some((old, new)) => new.changed_since(&old).and(&self.owed_reach()),
            None => Changed::Rows,
        }
    }

    /// The least work that absorbs what upstream changes have left owed.
    fn absorb(&self, reason: String) -> Step {
        let definition = &self.node.definition;
        match definition.kind {
            Kind::View => return Action::Whole(Changed::NOTHING).because(reason),
            Kind::Assertion | Kind::Operation => return Action::Whole(Changed::Rows).because(reason),
            Kind::Table | Kind::Incremental => {}
        }
        if let Some(source) = unobservable(definition, self.facts) {
            return Action::Whole(Changed::Rows).because(format!("{reason}; built whole because of {source}"));
        }
        if let Some(obstacle) = order::obstacle(self.node) {
            return Action::Whole(Changed::Rows).because(format!("{reason}; built whole because of {obstacle}"));
        }
        let mut all = self.record.owed.values();
        let keys = all
            .next()
            .map(|first| all.fold(first.keys.clone(), |keys, owed| shared_keys(keys, &owed.keys)))
            .unwrap_or_default();
        let share = self.record.owed.values().map(|owed| owed.share).fold(0.0, f64::max);
        let obstacle = self.record.owed.values().find_map(|owed| owed.obstacle.clone()).or_else(|| {
            if keys.is_empty() {
                Some("no key that all its changed inputs share".to_owned())
            } else if share > LARGEST_SLICED_SHARE {
                Some("the size of the change".to_owned())
            } else {
                None
            }
        });
        match obstacle {
            Some(obstacle) => {
                Action::Whole(self.owed_reach()).because(format!("{reason}; built whole because of {obstacle}"))
            }
            None => Action::Slice { keys, reach: self.owed_reach() }.because(reason),
        }
    }

    fn accumulating(&self, built: &Built) -> Step {
        let (node, ask) = (self.node, self.facts.ask);
        if ask.full && !ask.is_held {
            return match node.policy.is_protected && !self.facts.is_dev {
                true => Action::Hold.because("it is protected, so it cannot be refreshed in full"),
                false => Action::Rebuild(Changed::Rows).because("full refresh"),
            };
        }
        let logic_change = if built.definition.logic != node.definition.logic {
            Some("its SQL changed".to_owned())
        } else {
            let reason = self.upstream_reason().filter(|_| ancestry::has_changed(node, built, self.facts.ledger));
            reason.map(|reason| format!("the logic of {reason}")).or_else(|| {
                let is_still_held = self.record.status.hold.is_some() || self.record.status.pinned_against.is_some();
                (is_still_held && ancestry::has_changed(node, built, self.facts.ledger))
                    .then(|| "the logic upstream changed".to_owned())
            })
        };
        if let Some(reason) = logic_change.filter(|_| !ask.is_held) {
            return history::after_logic_change(node, self.record, self.facts, reason);
        }
        if self.has_new_exports(built) && !ask.is_held {
            return Action::Export.because("its hooks changed");
        }
        let backfill: BTreeSet<String> = self.owed().flat_map(|(_, owed)| owed.backfill.iter().cloned()).collect();
        let is_forced = ask.forced && (node.partitioning.is_some() || ask.partitions.is_empty());
        let upstream = self
            .upstream_reason()
            .filter(|_| node.partitioning.is_some() || self.owed().any(|(_, owed)| owed.has_new_data));
        let reason = is_forced.then(|| "refresh".to_owned()).or_else(|| self.input_reason(built)).or(upstream);
        match (reason, &node.partitioning) {
            (reason, Some(_)) => reason
                .or_else(|| self.listing_reason(built))
                .or_else(|| order::disorder(node, built).filter(|_| node.loading.strategy == Strategy::OwnRows))
                .map_or(Action::Nothing.because(""), |reason| Action::Partitions.because(reason)),
            (_, None) if !ask.partitions.is_empty() => Action::Backfill(ask.partitions.clone()).because("refresh"),
            (Some(reason), None) => Action::Increment.because(reason),
            (None, None) if !backfill.is_empty() => Action::Backfill(backfill).because("a backfill upstream"),
            (None, None) => {
                // An append could only add the same rows again.
                let reordered = order::reordered_input(node, built, self.facts.ledger)
                    .filter(|_| {
                        node.loading.strategy != Strategy::Append && node.order.relies && self.follows_upstream()
                    })
                    .map(|input| format!("the order of {input} changed"));
                let reason = self.schedule_reason().or_else(|| self.unversioned_reason()).or(reordered);
                reason.map_or(Action::Nothing.because(""), |reason| Action::Increment.because(reason))
            }
        }
    }
}

/// The keys that both have, with the values of either.
pub(super) fn shared_keys(
    mut keys: BTreeMap<String, Values>,
    others: &BTreeMap<String, Values>,
) -> BTreeMap<String, Values> {
    keys.retain(|column, values| {
        others.get(column).inspect(|other| values.values.extend(other.values.iter().cloned())).is_some()
    });
    keys
}

/// The tables that the node's own SQL reads, through views. The partition list's do not count.
pub(super) fn tables_in_sql(definition: &Definition, ledger: &Ledger) -> BTreeSet<TableId> {
    ledger.behind_views(&definition.query_reads | &definition.other_reads)
}
