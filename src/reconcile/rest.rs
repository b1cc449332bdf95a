//! Nodes that needed nothing when they were last decided. A daemon passes over them while all that
//! the decision rested on stays the same, so a save costs little more in a large project.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::job::Job;
use super::pass::Pass;
use crate::graph::Node;
use crate::ledger::{Inputs, NodeRecord};
use crate::sql::TableId;
use crate::sql::clock::ClockUse;

/// A node or record that changes is a new allocation, since these keep the old ones shared.
pub struct Rest {
    node: Arc<Node>,
    record: Arc<NodeRecord>,
    inputs: Inputs,
}

pub type Rests = HashMap<TableId, Rest>;

impl Rest {
    /// `None` where time alone can give the node work, or others write to the warehouse meanwhile.
    pub fn of(node: &Arc<Node>, job: &Job<'_>) -> Option<Self> {
        let record = job.record();
        let has_plain_tests = node.tests.iter().all(|test| {
            test.files.is_empty()
                && test.hidden.clock != ClockUse::Date
                && test.reads.iter().all(|id| job.pass.graph.defines(id))
        });
        let is_timeless = has_plain_tests
            && node.policy.schedule.is_none()
            && record.aside.is_none()
            && job.pass.warehouse.cloud().is_none();
        is_timeless.then(|| Self { node: node.clone(), record, inputs: job.inputs.clone() })
    }

    fn holds(&self, node: &Arc<Node>, pass: &Pass<'_>) -> bool {
        Arc::ptr_eq(&self.node, node)
            && Arc::ptr_eq(&self.record, &pass.store.node(&node.id))
            && (!self.inputs.can_change() || pass.observer().inputs(node).is_ok_and(|now| now == self.inputs))
    }
}

impl<'a> Pass<'a> {
    /// Those that rest, with all their ancestors. The others are forgotten until they are decided again.
    pub fn resting(&self) -> HashSet<&'a TableId> {
        let (mut rests, mut resting) = (std::mem::take(&mut *self.store.rests.lock()), HashSet::new());
        for node in self.graph.in_order().take_while(|_| self.asks.are_routine()) {
            if self.graph.parents(&node.id).iter().all(|parent| resting.contains(parent))
                && rests.get(&node.id).is_some_and(|rest| rest.holds(node, self))
            {
                resting.insert(&node.id);
            }
        }
        rests.retain(|id, _| resting.contains(id));
        *self.store.rests.lock() = rests;
        resting
    }
}
