//! Stops running work from another thread.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex};

/// Why work was stopped. It is the error that the work ends with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Shutdown,
    /// A user asked for it, by `stop` or Ctrl-C.
    Requested,
    /// The node or one of its ancestors was edited.
    Superseded,
    /// A user asked for a refresh that makes the work pointless.
    Refreshed,
    TimedOut(Duration),
    /// Another host has written to the warehouse, so the ledger must be read again.
    LeaseLost,
    /// Automatic work may be billed only for `left` more bytes.
    OverBudget {
        needed: Option<u64>,
        left: u64,
    },
}

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shutdown => formatter.write_str("cancelled by a shutdown"),
            Self::Superseded => formatter.write_str("cancelled by a newer edit"),
            Self::Requested => formatter.write_str("stopped on request"),
            Self::Refreshed => formatter.write_str("cancelled by a refresh"),
            Self::LeaseLost => formatter.write_str("another downriver has worked on the warehouse meanwhile"),
            Self::OverBudget { needed, left } => {
                let needed = needed.map_or_else(|| "more".to_owned(), |bytes| ByteSize(bytes).to_string());
                write!(formatter, "the daily budget has {} left, and it would be billed {needed}", ByteSize(*left))
            }
            Self::TimedOut(limit) => write!(formatter, "timed out after {}", humantime::format_duration(*limit)),
        }
    }
}

type Interrupt = Box<dyn Fn() + Send>;

#[derive(Default)]
struct State {
    stop: Option<Stop>,
    interrupt: Option<Interrupt>,
    limit: Option<(Instant, Duration)>,
}

impl State {
    fn check(&self) -> Result<(), Stop> {
        let timeout =
            self.limit.filter(|(since, limit)| since.elapsed() > *limit).map(|(_, limit)| Stop::TimedOut(limit));
        self.stop.or(timeout).map_or(Ok(()), Err)
    }
}

#[derive(Clone, Default)]
pub struct Cancel(Arc<(Mutex<State>, Condvar)>);

impl Cancel {
    /// One that stops by itself, for work that checks it often.
    pub fn after(limit: Duration) -> Self {
        Self(Arc::new((Mutex::new(State { limit: Some((Instant::now(), limit)), ..State::default() }), Condvar::new())))
    }

    /// Runs `work`, and interrupts it after `limit` or once there is another reason to.
    pub fn watching<T>(limit: Duration, reason: impl Fn() -> Option<Stop> + Send, work: impl FnOnce(&Self) -> T) -> T {
        let (cancel, (is_working, ended)) = (&Self::after(limit), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout) {
                    reason().or(cancel.check().err()).inspect(|why| cancel.stop(*why));
                }
            });
            let _is_working = is_working;
            work(cancel)
        })
    }

    /// An interrupt that lands between two statements is lost, so call this until the work ends.
    pub fn stop(&self, why: Stop) {
        let mut state = self.0.0.lock();
        state.stop.get_or_insert(why);
        state.interrupt.iter().for_each(|interrupt| interrupt());
        self.0.1.notify_all();
    }

    pub fn check(&self) -> Result<(), Stop> {
        self.0.0.lock().check()
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Stop> {
        let mut state = self.0.0.lock();
        self.0.1.wait_while_for(&mut state, |state| state.stop.is_none(), duration);
        state.check()
    }

    /// Sets how the statement in progress is interrupted.
    pub fn set_interrupt(&self, interrupt: Option<Interrupt>) {
        self.0.0.lock().interrupt = interrupt;
    }
}
