//! Keeps the passing of time from counting as an edit to an action that reads `Date`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};

use super::Input;
use super::action::Target;
use super::engine::{Files, Job};
use super::evaluations::Evaluations;
use super::link::{self, Linked};
use super::nodes::Maker;
use crate::graph::{Definition, Node};
use crate::ledger::Ledger;

/// Moves every field of a date and time, so that an action which prints any of them shows it.
pub const PROBE_DISTANCE: TimeDelta = TimeDelta::milliseconds((((403 * 24 + 13) * 60 + 31) * 60 + 17) * 1000 + 7);

/// The project as it compiles at other instants than now.
pub struct Clock<'a> {
    pub input: &'a Input<'a>,
    pub files: &'a Files,
    pub job: &'a Job,
    pub maker: &'a Maker<'a>,
    pub evaluations: &'a mut Evaluations,
    pub at: BTreeMap<DateTime<Utc>, HashMap<Target, Linked>>,
}

impl Clock<'_> {
    fn action_at(&mut self, instant: DateTime<Utc>, target: &Target) -> Option<&Linked> {
        let config = self.input.config;
        let actions = self.at.entry(instant).or_insert_with(|| {
            let evaluation = self.evaluations.get(
                self.files,
                &Job { now: instant.timestamp_millis(), ..self.job.clone() },
                &config.file,
            );
            let linked = evaluation
                .map(|evaluation| link::link(config, &evaluation, &self.job.foreign).actions)
                .unwrap_or_default();
            linked.into_iter().map(|linked| (linked.target.clone(), linked)).collect()
        });
        actions.get(target).filter(|linked| linked.errors.is_empty())
    }

    fn definition_at(&mut self, instant: DateTime<Utc>, now: &Linked, node: &Node) -> Option<Arc<Definition>> {
        let maker = self.maker;
        let then = self.action_at(instant, &now.target)?;
        if then == now {
            Some(node.definition.clone())
        } else {
            maker.node(then, &node.source).ok().map(|node| node.definition)
        }
    }

    /// For an action whose SQL depends on the clock: the node with today's SQL, and with the
    /// definition that it has at the instant of its last edit. So only an edit changes its logic.
    pub fn anchored(
        &mut self,
        linked: &Linked,
        node: &Node,
        ledger: &Ledger,
        last: Option<&Arc<Definition>>,
        probe: DateTime<Utc>,
    ) -> Node {
        let record = ledger.node(&node.id);
        let applied = record
            .built
            .iter()
            .chain(record.kept.values().rev().flat_map(|kept| &kept.built))
            .map(|built| &built.definition);
        let unedited = applied.chain(last).find_map(|applied| {
            let instant = applied.compiled_at?;
            self.definition_at(instant, linked, node)
                .filter(|then| then.logic == applied.logic)
                .map(|then| (instant, then))
        });
        let is_same =
            |other: &Arc<Definition>| (other.logic, other.details) == (node.definition.logic, node.definition.details);
        let varies = unedited.iter().any(|(_, then)| !is_same(then))
            || !self.definition_at(probe, linked, node).is_some_and(|later| is_same(&later));
        let (instant, definition) = unedited.unwrap_or((self.input.now, node.definition.clone()));
        let mut definition = Definition { compiled_at: Some(instant), ..Definition::clone(&definition) };
        if varies {
            // Yesterday's SQL would load the wrong days, so a held node cannot go on with it.
            definition.recipe = None;
            definition.unobservable.get_or_insert_with(|| "Date in its JavaScript".to_owned());
        }
        definition.details = definition.details.and([u8::from(varies)]);
        let after = node.after.iter().chain(node.definition.reads()).cloned().collect();
        let mut anchored = Node { definition: Arc::new(definition), after, ..node.clone() };
        anchored.hidden.compiled_on = varies.then(|| self.input.now.date_naive());
        anchored
    }
}
