//! When an input that is not on this machine is checked again.

use std::time::{Duration, Instant};

const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Which of those inputs a run checks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recheck {
    /// Only those that have never been seen.
    Unseen,
    /// Those whose check interval has passed.
    Due,
    All,
}

/// How fresh one run needs its knowledge of them to be.
#[derive(Clone, Copy)]
pub struct Freshness {
    recheck: Recheck,
    since: Instant,
    pub is_automatic: bool,
}

impl Freshness {
    pub fn automatic(recheck: Recheck) -> Self {
        Self { recheck, since: Instant::now(), is_automatic: true }
    }

    pub fn for_user(recheck: Recheck) -> Self {
        Self { is_automatic: false, ..Self::automatic(recheck) }
    }

    /// Nothing is checked twice in one run, so all nodes agree on it.
    pub fn is_due(self, last: Instant, has_worked: bool, interval: Duration) -> bool {
        last < self.since
            && match self.recheck {
                Recheck::All => true,
                _ if !has_worked && last.elapsed() >= interval.min(RETRY_AFTER) => true,
                Recheck::Due => last.elapsed() >= interval,
                Recheck::Unseen => false,
            }
    }
}
