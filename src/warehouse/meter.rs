//! Counts the bytes that a run is billed, and stops automatic work at the daily budget.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cancel::Stop;
use crate::sql::TableId;
use crate::sql::google::LEAST_BILLED;

/// What automatic work may still be billed. Runs that overlap share it.
#[derive(Default)]
pub struct Budget(Mutex<Balance>);

#[derive(Default)]
struct Balance {
    left: u64,
    /// What running nodes are expected to be billed yet.
    expected: HashMap<TableId, u64>,
    /// What has been billed, and is not in the ledger yet.
    unrecorded: u64,
}

impl Budget {
    /// `left` is what the ledger says.
    pub fn reset(&self, left: u64) {
        let mut balance = self.0.lock();
        balance.left = left.saturating_sub(balance.unrecorded);
    }

    pub fn take_unrecorded(&self) -> u64 {
        std::mem::take(&mut self.0.lock().unrecorded)
    }
}

impl Balance {
    fn limit(&self, node: Option<&TableId>, bytes: u64) -> Result<u64, Stop> {
        let others: u64 = self.expected.iter().filter(|(id, _)| Some(*id) != node).map(|(_, bytes)| bytes).sum();
        let left = self.left.saturating_sub(others);
        let needed = bytes.max(LEAST_BILLED);
        if left < needed { Err(Stop::OverBudget { needed: Some(needed), left }) } else { Ok(left) }
    }
}

/// The bill of one run.
#[derive(Clone, Default)]
pub struct Meter {
    /// `None` for work that a user asked for.
    budget: Option<Arc<Budget>>,
    billed: Arc<Mutex<HashMap<Option<TableId>, u64>>>,
}

impl Meter {
    pub fn within(budget: Arc<Budget>) -> Self {
        Self { budget: Some(budget), ..Self::default() }
    }

    pub fn is_limited(&self) -> bool {
        self.budget.is_some()
    }

    pub fn total(&self) -> u64 {
        self.billed.lock().values().sum()
    }

    pub fn of_node(&self, node: &TableId) -> u64 {
        self.billed.lock().get(&Some(node.clone())).copied().unwrap_or(0)
    }

    /// The most that the node's next job may be billed.
    pub fn limit(&self, node: Option<&TableId>) -> Result<Option<u64>, Stop> {
        self.budget.as_ref().map(|budget| budget.0.lock().limit(node, 0)).transpose()
    }

    /// Sets `bytes` aside for the node, so that nodes which start together cannot each spend all that is left.
    pub fn expect(&self, node: &TableId, bytes: u64) -> Result<(), Stop> {
        if let Some(budget) = &self.budget {
            let mut balance = budget.0.lock();
            balance.limit(Some(node), bytes)?;
            balance.expected.insert(node.clone(), bytes);
        }
        Ok(())
    }

    pub fn expect_nothing(&self, node: &TableId) {
        if let Some(budget) = &self.budget {
            budget.0.lock().expected.remove(node);
        }
    }

    pub fn bill(&self, node: Option<&TableId>, bytes: u64) {
        *self.billed.lock().entry(node.cloned()).or_default() += bytes;
        let Some(budget) = &self.budget else { return };
        let mut balance = budget.0.lock();
        balance.left = balance.left.saturating_sub(bytes);
        balance.unrecorded += bytes;
        if let Some(expected) = node.and_then(|node| balance.expected.get_mut(node)) {
            *expected = expected.saturating_sub(bytes);
        }
    }
}
