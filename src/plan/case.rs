//! One node before the planner, with the questions that are asked of every kind.

use std::collections::BTreeMap;

use super::ask::{Consent, Initiator};
use super::facts::{Facts, is_due, unobservable, unversioned};
use super::reason::Reason;
use super::step::Load;
use super::{partitions, upkeep};
use crate::graph::{Kind, Node};
use crate::ledger::{Backlog, Built, Failure, NodeRecord, Owed};
use crate::sql::TableId;

#[derive(Clone)]
pub(super) struct Case<'a> {
    pub node: &'a Node,
    pub record: &'a NodeRecord,
    pub facts: Facts<'a>,
    /// The debts that count now.
    pub owed: BTreeMap<&'a TableId, &'a Owed>,
    pub is_due: bool,
}

impl<'a> Case<'a> {
    pub fn new(node: &'a Node, record: &'a NodeRecord, facts: Facts<'a>) -> Self {
        let mut case =
            Self { node, record, facts, owed: BTreeMap::new(), is_due: is_due(node, &record.status, facts.now) };
        if case.follows_upstream() {
            let stray = upkeep::stray_debts(record, facts.ledger);
            case.owed.extend(record.owed.iter().filter(|(upstream, _)| !stray.contains(upstream)));
        }
        case
    }

    pub fn follows_upstream(&self) -> bool {
        self.node.policy.follows_upstream || self.is_due || self.facts.ask.is_forced()
    }

    pub fn consent(&self) -> Consent {
        self.facts.ask.consent(self.record.partitions())
    }

    pub fn has_table(&self) -> bool {
        (self.facts.has_table)(&self.node.id)
    }

    /// Whether its table holds rows that may be the only copy.
    pub fn has_history(&self) -> bool {
        self.record.accumulates() && self.has_table()
    }

    pub fn unobservable(&self) -> Option<String> {
        unobservable(&self.node.definition, self.facts.inputs, self.facts.ledger)
    }

    /// Its last failure, if another attempt would only repeat it and nobody asks for one.
    pub fn standing_failure(&self) -> Option<Failure> {
        let failure = self.record.status.failure()?;
        let facts = self.facts;
        let is_retried = facts.ask.is_by_user() || self.is_due || failure.is_due(facts.now);
        let is_same = || failure.attempt == super::facts::attempt(self.node, facts.inputs, facts.ledger);
        (!is_retried && is_same()).then(|| failure.clone())
    }

    pub fn changed_tables(&self) -> Vec<String> {
        self.owed.keys().map(|id| self.facts.ledger.name_of(id).to_owned()).collect()
    }

    pub fn debt_reason(&self) -> Option<Reason> {
        match self.record.backlog {
            _ if !self.owed.is_empty() => Some(Reason::Upstream(self.changed_tables())),
            Some(Backlog::Unfinished) => Some(Reason::Unfinished),
            Some(Backlog::CatchUp) => Some(Reason::CatchUp),
            None => None,
        }
    }

    pub fn input_reason(&self, built: &Built) -> Option<Reason> {
        let now = &self.facts.inputs.versions;
        let then = &built.inputs.versions;
        // A path is stored under another name once a part of it has become a secret, or has ceased to be one.
        let was_renamed = |version| then.iter().any(|(name, known)| known == version && !now.contains_key(name));
        let mut changed = Vec::new();
        for (name, version) in now {
            if then.get(name).map_or_else(|| !was_renamed(version), |known| known != version) {
                changed.push(name.clone());
            }
        }
        (!changed.is_empty()).then_some(Reason::Inputs(changed))
    }

    /// An operation is not repeated for it.
    fn is_retranslated(&self, built: &Built) -> bool {
        let now = self.node.definition.translation;
        now.is_some() && now != built.definition.translation && self.node.kind() != Kind::Operation
    }

    /// What has changed around a derived node, beside its files and tables.
    pub fn surroundings_reason(&self, built: &Built) -> Option<Reason> {
        let now = self.facts.inputs;
        let then = &built.inputs;
        if let (Some(then), Some(now), Kind::Table) = (&then.engine, &now.engine, self.node.kind())
            && then != now
        {
            Some(Reason::Engine { then: then.clone(), now: now.clone() })
        } else if self.is_retranslated(built) {
            Some(Reason::Translation)
        } else if now.reading_rules.is_some()
            && now.reading_rules != then.reading_rules
            && self.node.kind() != Kind::Operation
        {
            Some(Reason::ReadingRules)
        } else if now.date.is_some() && now.date != then.date {
            Some(Reason::Date)
        } else if !built.definition.has_same_reads(&self.node.definition) && self.node.kind() != Kind::Operation {
            Some(Reason::Reads)
        } else {
            None
        }
    }

    /// Why something with no version is read again.
    pub fn unobservable_reason(&self) -> Option<Reason> {
        if self.node.changes_data() {
            return self.is_due.then_some(Reason::Schedule(None));
        }
        if self.is_due
            && let Some(source) = self.unobservable()
        {
            return Some(Reason::Schedule(Some(source)));
        }
        if self.facts.ask.is_by_user() {
            return unversioned(self.node, self.facts).map(Reason::Unversioned);
        }
        None
    }

    pub fn has_new_exports(&self, built: &Built) -> bool {
        self.node.definition.exports.is_some() && self.node.definition.exports != built.definition.exports
    }

    fn retries_errored(&self) -> bool {
        self.is_due || self.facts.ask.is_by_user()
    }

    pub fn listing_reason(&self, built: &Built) -> Option<Reason> {
        let partitioning = self.node.partitioning.as_ref()?;
        let is_retried = |(_, partition)| self.retries_errored() || partitions::errored_otherwise(self.node, partition);
        let lists_again = self.is_due || self.facts.ask.initiator != Initiator::Daemon;
        if built.inputs.partitions != self.facts.inputs.partitions {
            Some(Reason::Partitions)
        } else if self.record.errored_partitions().any(is_retried) {
            Some(Reason::ErroredPartitions)
        } else if lists_again && (partitioning.is_unobservable || self.unobservable().is_some()) {
            Some(Reason::UnwatchedPartitions)
        } else {
            None
        }
    }

    pub fn partition_load(&self) -> Load {
        Load::Partitions { pick: self.facts.ask.pick(), retries_errored: self.retries_errored() }
    }
}
