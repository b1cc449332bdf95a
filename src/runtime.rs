//! Threads, and how they call the cloud clients, which are asynchronous.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::cancel::{Cancel, Stop};

/// How many requests one caller has in flight.
pub const PARALLEL_REQUESTS: usize = 8;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime can start"));

/// A thread with room for SQL analysis, which recurses over the syntax tree.
pub fn big_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(64 << 20)
}

/// Waits for `work`, and drops it if it is cancelled first.
pub fn wait<T>(cancel: &Cancel, work: impl Future<Output = T>) -> Result<T, Stop> {
    let cancelled = async {
        loop {
            match cancel.check() {
                Ok(()) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(stop) => return stop,
            }
        }
    };
    RUNTIME.block_on(async {
        tokio::select! {
            biased;
            stop = cancelled => Err(stop),
            result = work => Ok(result),
        }
    })
}

/// `work` of each item, in their order. For work that mostly waits on the network or the disk.
pub fn in_parallel<Item: Sync, T: Send>(items: &[Item], work: impl Fn(&Item) -> T + Sync) -> Vec<T> {
    if let [only] = items {
        return vec![work(only)];
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(PARALLEL_REQUESTS).max(1));
        let workers: Vec<_> = shares
            .map(|share| {
                big_thread()
                    .spawn_scoped(scope, || Vec::from_iter(share.iter().map(&work)))
                    .expect("a thread can start")
            })
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("requests do not panic")).collect()
    })
}
