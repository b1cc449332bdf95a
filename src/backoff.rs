//! How long to wait before another attempt.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Delays that double from `first`, up to `longest`.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The delay after this many failures in a row, counting from 1.
    pub fn after(self, failures: u32) -> Duration {
        // Any longest delay is reached by then.
        const MOST_DOUBLINGS: u32 = 64;
        let delays = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest);
        let doublings = failures.saturating_sub(1).min(MOST_DOUBLINGS);
        delays.without_max_times().build().nth(doublings as usize).unwrap_or(self.longest)
    }
}
