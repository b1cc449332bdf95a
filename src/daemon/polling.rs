//! Asks a git remote where its branch stands.

use std::time::Duration;

use super::service::Service;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::reconcile::Trigger;

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// Returns whether the branch has moved.
pub fn fetch(service: &Service) -> Result<bool> {
    let Some(remote) = service.origin.lock().git.as_ref().map(|git| git.remote.clone()) else { return Ok(false) };
    let _fetching = service.fetching.lock();
    let tip = remote.fetch();
    service.health().note_fetch(tip.as_ref().err().map(|error| crate::secrets::redact(&error.to_string())));
    let tip = tip?;
    Ok(service.origin.lock().git.as_mut().is_some_and(|git| git.set_tip(tip)))
}

/// Never returns.
pub fn keep_polling(service: &Service, interval: Duration) {
    let backoff = Backoff { first: interval, longest: LONGEST_BACKOFF.max(interval) };
    // The first run waits for the first answer, good or bad.
    let mut failures = 0;
    let mut start = Some(Trigger::Start);
    loop {
        let trigger = match fetch(service) {
            Ok(has_moved) => {
                let has_recovered = std::mem::take(&mut failures) > 0;
                if has_recovered {
                    tracing::info!("the remote answers again");
                }
                if has_moved { Some(Trigger::Commit) } else { has_recovered.then_some(Trigger::Rescan) }
            }
            Err(error) => {
                failures += 1;
                tracing::error!("{error}; trying again in {}", humantime::format_duration(backoff.after(failures)));
                Some(Trigger::Rescan)
            }
        };
        if let Some(trigger) = start.take().or(trigger) {
            service.queue.push(trigger);
        }
        service.queue.wait_for_fetch_request(backoff.after(failures));
    }
}
