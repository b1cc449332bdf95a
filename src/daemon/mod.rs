//! Triggers, the queue, the control socket and shutdown.

mod alerts;
mod calls;
mod engine;
mod health;
mod home;
mod origin;
pub mod partitions;
mod queue;
mod service;
pub mod signals;
pub mod socket;
pub mod status;
mod watcher;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use chrono::Utc;
use sd_notify::NotifyState;

pub use calls::{Call, Caller, Operated};
pub use engine::open as open_warehouse;
pub use health::Health;
pub use home::Home;
pub use service::{Listener, Role, Service};

use crate::diagnostic::{Refusal, catch_panic};
use crate::reconcile::{Report, Request, Trigger};
use crate::secrets::redact;
use alerts::Alerts;
use watcher::Watcher;

/// Rescans find what sent no event. They are spaced to take at most this part of a core.
const RESCAN_DUTY: u32 = 300;
const SHORTEST_RESCAN: Duration = Duration::from_secs(2);
const LONGEST_RESCAN: Duration = Duration::from_secs(60);
const LONGEST_FETCH_BACKOFF: Duration = Duration::from_secs(300);

pub struct Settings {
    pub poll: Duration,
    pub notify_url: Option<String>,
    pub force: bool,
}

/// A thread with room for SQL analysis, which recurses over the syntax tree.
pub fn big_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(64 << 20)
}

impl Service {
    /// One line on what is going on.
    pub fn activity(&self) -> String {
        if let Some(holder) = self.workspace.warehouse().blocked_by() {
            return format!("waiting for {holder} to let go of the warehouse");
        }
        if self.is_reconciling() {
            let progress = self.control.progress.lock();
            return format!(
                "{} of {} models done; building {}",
                progress.decided,
                progress.total,
                crate::wording::some_of(progress.running.keys())
            );
        }
        let project = self.workspace.last_store().map(|store| store.ledger().project.clone()).unwrap_or_default();
        let health = self.health.lock();
        let problems = health.problems.iter().flat_map(|problems| problems.keys()).map(String::as_str);
        let parts = [
            Some(if project.paused { "paused" } else { "idle" }.to_owned()),
            project.deployed.map(|commit| format!("at {}", commit.short_id())),
            project.refused.map(|refused| format!("refused {}", refused.commit.short_id())),
            Some(crate::wording::some_of(problems))
                .filter(|names| !names.is_empty())
                .map(|names| format!("failed or held: {names}")),
            health.error.clone().or(health.remote_error.clone()),
        ];
        redact(&parts.into_iter().flatten().collect::<Vec<_>>().join("; ")).replace('\n', " ")
    }
}

/// Keeps the warehouse up to date until a signal says to stop.
pub fn run(service: &Arc<Service>, mut lock: File, settings: &Settings) -> Result<()> {
    socket::serve(service)?;
    let mut watcher = Watcher::start(service)
        .inspect_err(|error| tracing::warn!("{error}; changes are found by the periodic rescan"))
        .ok();
    let mut alerts = settings.notify_url.as_deref().map(Alerts::new);
    let shutdown = &service.control.shutdown;
    if service.origin.lock().git.is_some() {
        let (service, poll) = (service.clone(), settings.poll);
        big_thread().spawn(move || poll_remote(&service, poll))?;
    } else {
        // Watching starts before the first build, so that a save during it is seen.
        service.deployment(&Default::default())?;
        watcher.as_mut().map(|watcher| watcher.follow(service));
        service.queue.push(Trigger::Start);
    }
    signals::tell_systemd(&[NotifyState::Ready]);
    let (mut rescan, mut last_pass, mut is_first, mut failures) = (SHORTEST_RESCAN, Utc::now(), true, 0_u32);
    while shutdown.check().is_ok() {
        let due = service.next_due(last_pass).filter(|_| !service.is_paused());
        let expects_work =
            service.queue.wait(due.map_or(rescan, |due| rescan.min((due - Utc::now()).to_std().unwrap_or_default())));
        let _turn = service.turn.lock();
        service.workspace.hold(true)?;
        if expects_work && !service.is_paused() {
            service.workspace.warehouse().open_early();
        }
        let timer = if due.is_some_and(|due| due <= Utc::now()) { Trigger::Schedule } else { Trigger::Rescan };
        let trigger = service.queue.take(|| shutdown.check().is_err()).map_or(timer, |trigger| trigger.max(timer));
        if trigger == Trigger::Reload {
            service.origin.lock().reload();
        }
        let (started, runs_before) = (Instant::now(), service.health.lock().runs());
        last_pass = Utc::now();
        let request = Request { trigger, force: settings.force && is_first, ..Request::default() };
        let pass = || {
            shutdown.check()?;
            reclaim_home(service, &mut lock)?;
            service.reconcile_holding(&request)
        };
        match service.release_and_announce(catch_panic(pass), &request) {
            Ok(report) => {
                is_first &= report
                    .is_none_or(|report| report.is_refused || !report.errors.is_empty() && report.nodes.is_empty())
            }
            Err(_) if shutdown.check().is_err() => break,
            Err(error) if is_first && error.is::<Refusal>() => return Err(error),
            Err(error) => service.announce(&Report::of_failure(trigger, &error), false, false),
        }
        if trigger == Trigger::Start && service.is_paused() {
            tracing::warn!("paused; `downriver resume` starts automatic work again");
        }
        if watcher.as_mut().is_some_and(|watcher| watcher.follow(service)) {
            service.queue.push(Trigger::Rescan);
        }
        let has_failed = service.health.lock().error.is_some();
        failures = if has_failed { failures + 1 } else { 0 };
        if has_failed {
            // The ledger may not have taken the failure, as on a full disk, and costly work must not loop.
            rescan = (SHORTEST_RESCAN * (1 << failures.min(6)) / 2).min(LONGEST_RESCAN).max(started.elapsed());
        } else if service.health.lock().runs() == runs_before {
            rescan = (started.elapsed() * RESCAN_DUTY).clamp(SHORTEST_RESCAN, LONGEST_RESCAN);
        }
        let current = service.origin.lock().current();
        rescan = current.map_or(rescan, |current| {
            rescan.min(current.project.settings.shortest_check_interval().max(SHORTEST_RESCAN / 2))
        });
        alerts.iter_mut().filter(|_| shutdown.check().is_ok()).for_each(|alerts| alerts.update(service));
        service.workspace.warehouse().warm_up();
    }
    // A run that a command asked for may still be rolling back.
    let _turn = service.turn.lock();
    let _ = std::fs::remove_file(service.home.socket());
    Ok(())
}

/// Takes the lock and opens the socket again if someone has deleted their folder.
fn reclaim_home(service: &Arc<Service>, lock: &mut File) -> Result<()> {
    if !service.home.state.join("lock").exists() {
        *lock = service.home.try_lock()?.ok_or_else(|| anyhow!("another downriver has taken over the warehouse"))?;
    }
    if service.home.socket().exists() { Ok(()) } else { socket::serve(service) }
}

fn poll_remote(service: &Service, poll: Duration) {
    let (mut failures, mut trigger) = (0, Some(Trigger::Start));
    loop {
        let mut wait = poll;
        match service.fetch() {
            Ok(has_moved) => {
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!("the remote answers again");
                    trigger = trigger.or(Some(Trigger::Rescan));
                }
                if has_moved {
                    service.supersede();
                    trigger = trigger.max(Some(Trigger::Commit));
                }
            }
            Err(error) => {
                wait = poll.saturating_mul(1 << failures.min(10)).min(LONGEST_FETCH_BACKOFF.max(poll));
                failures += 1;
                tracing::error!("{error:#}; trying again in {}", humantime::format_duration(wait));
                trigger = trigger.or(Some(Trigger::Rescan));
            }
        }
        trigger.take().into_iter().for_each(|trigger| service.queue.push(trigger));
        service.queue.wait_for_fetch_request(wait);
    }
}
