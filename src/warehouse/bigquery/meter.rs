//! Counts the bytes that a pass is billed, and stops automatic work at its allowance.

use std::collections::HashMap;

use crate::cancel::Stop;
use crate::sql::TableId;
use crate::sql::google::LEAST_BILLED;

#[derive(Default)]
pub struct Meter {
    /// `None` for work that a user asked for.
    allowance: Option<u64>,
    pub billed: u64,
    pub by_node: HashMap<TableId, u64>,
    /// What running nodes are expected to be billed yet.
    expected: HashMap<TableId, u64>,
    /// Of automatic work, what the ledger has not been told.
    pub unrecorded: u64,
}

impl Meter {
    pub fn start(&mut self, allowance: Option<u64>) {
        *self = Self { allowance, unrecorded: self.unrecorded, ..Self::default() };
    }

    pub fn is_limited(&self) -> bool {
        self.allowance.is_some()
    }

    /// The most that the node's next job may be billed, given that it needs `bytes`.
    pub fn limit(&self, node: Option<&TableId>, bytes: u64) -> Result<Option<u64>, Stop> {
        let others: u64 = self.expected.iter().filter(|(id, _)| Some(*id) != node).map(|(_, bytes)| bytes).sum();
        match self.allowance.map(|allowance| allowance.saturating_sub(self.billed + others)) {
            Some(left) if left < bytes.max(LEAST_BILLED) => {
                Err(Stop::OverBudget { needed: Some(bytes.max(LEAST_BILLED)), left })
            }
            left => Ok(left),
        }
    }

    pub fn expect(&mut self, node: &TableId, bytes: u64) -> Result<(), Stop> {
        self.limit(Some(node), bytes)?;
        self.expected.insert(node.clone(), bytes);
        Ok(())
    }

    pub fn expect_nothing(&mut self, node: &TableId) {
        self.expected.remove(node);
    }

    pub fn bill(&mut self, node: Option<&TableId>, bytes: u64) {
        self.billed += bytes;
        self.unrecorded += if self.is_limited() { bytes } else { 0 };
        if let Some(node) = node {
            *self.by_node.entry(node.clone()).or_default() += bytes;
            self.expected.entry(node.clone()).and_modify(|expected| *expected = expected.saturating_sub(bytes));
        }
    }
}
