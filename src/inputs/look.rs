//! When an input that is not on this machine is looked at again.

use std::time::{Duration, Instant};

const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only those that have never been seen.
    Unseen,
    /// Those whose check interval has passed.
    Due,
    All,
}

/// What one reconcile asks for.
#[derive(Clone, Copy)]
pub struct Look {
    depth: Depth,
    since: Instant,
    pub is_automatic: bool,
}

impl Look {
    pub fn new(depth: Depth, is_automatic: bool) -> Self {
        Self { depth, since: Instant::now(), is_automatic }
    }

    /// Nothing is looked at twice in one reconcile, so all nodes agree on it.
    pub fn is_due(self, last: Instant, has_worked: bool, interval: Duration) -> bool {
        last < self.since
            && match self.depth {
                Depth::All => true,
                _ if !has_worked && last.elapsed() >= interval.min(RETRY_AFTER) => true,
                Depth::Due => last.elapsed() >= interval,
                Depth::Unseen => false,
            }
    }
}
