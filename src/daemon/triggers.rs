//! The daemon's loop: starts an automatic run for each save, commit, schedule and rescan.
//!
//! Each run has a thread of its own, so the loop goes on while one is slow.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use sd_notify::NotifyState;

use super::queue::Wake;
use super::runs::{self, Run};
use super::service::Service;
use super::watcher::Watcher;
use super::{alerts, pause, polling, signals, socket, status};
use crate::backoff::Backoff;
use crate::error::{Context, Result, catch_panic};
use crate::graph::Selection;
use crate::reconcile::{Report, Request, Trigger};
use crate::runtime::big_thread;
use crate::warehouse::KeepOpen;

/// Rescans find what sent no event. They are spaced to take at most this part of a core.
const RESCAN_DUTY: u32 = 300;
const RESCAN: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(60) };
/// Most runs end within this time, and one run after another is less work than two side by side.
const OVERLAP_AFTER: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Settings {
    pub poll: Duration,
    pub notify_url: Option<String>,
    /// What automatic runs keep up to date.
    pub selection: Selection,
    pub force: bool,
}

/// How an automatic run ended.
struct Ended {
    trigger: Trigger,
    elapsed: Duration,
    result: Result<Option<Report>>,
}

struct Loop<'a> {
    service: &'a Arc<Service>,
    settings: &'a Settings,
    /// On the warehouse's folder.
    lock: File,
    watcher: Option<Watcher>,
    endings: mpsc::Sender<Ended>,
    /// Whether no run has yet claimed the warehouse for the project.
    is_first: bool,
    /// Runs in a row that failed as a whole.
    failures: u32,
    rescan_interval: Duration,
    /// When a run last began or ended.
    rescan_from: Instant,
    /// Schedules and retries up to this time have had their run.
    served_until: DateTime<Utc>,
}

/// Keeps the warehouse up to date until a signal says to stop.
pub fn keep_up_to_date(service: &Arc<Service>, lock: File, settings: &Settings) -> Result<()> {
    socket::serve(service)?;
    let watcher = Watcher::start(service)
        .inspect_err(|error| tracing::warn!("{error}; changes are found by the periodic rescan"));
    let (endings, ended) = mpsc::channel();
    let mut daemon = Loop {
        service,
        settings,
        lock,
        watcher: watcher.ok(),
        endings,
        is_first: true,
        failures: 0,
        rescan_interval: RESCAN.first,
        rescan_from: Instant::now(),
        served_until: Utc::now(),
    };
    let result = daemon.start().and_then(|()| daemon.keep_going(&ended));
    // Runs may still be rolling back.
    service.shut_down();
    while !service.workspace.scheduler.wait_until_idle(CHECK_INTERVAL) {
        service.shut_down();
    }
    let _ = std::fs::remove_file(service.home.socket());
    result
}

impl Loop<'_> {
    fn start(&mut self) -> Result<()> {
        if let Some(url) = self.settings.notify_url.clone() {
            // Whoever has the address can post to the channel.
            crate::secrets::register(&url);
            let service = self.service.clone();
            big_thread().spawn(move || alerts::keep_posting(&service, &url))?;
        }
        if self.service.origin.lock().git.is_some() {
            let service = self.service.clone();
            let interval = self.settings.poll;
            big_thread().spawn(move || polling::keep_polling(&service, interval))?;
        } else {
            // Watching starts before the first build, so that a save during it is seen.
            self.service.deployment(&Default::default())?;
            self.follow_project();
            self.service.queue.push(Trigger::Start);
        }
        signals::tell_systemd(&[NotifyState::Ready]);
        Ok(())
    }

    fn keep_going(&mut self, ended: &mpsc::Receiver<Ended>) -> Result<()> {
        while self.service.workspace.shutdown.check().is_ok() {
            ended.try_iter().try_for_each(|ended| self.after_run(ended))?;
            let due = self.next_due();
            let until_rescan = self.rescan_interval.saturating_sub(self.rescan_from.elapsed());
            let until_due = due.map_or(until_rescan, |due| (due - Utc::now()).to_std().unwrap_or_default());
            let opened_early = match self.service.queue.wait(until_rescan.min(until_due)) {
                Wake::Asked => continue,
                Wake::Edit => self.open_early(),
                Wake::Due => None,
            };
            self.wait_for_room();
            let pushed = self.service.queue.take(|| self.service.workspace.shutdown.check().is_err());
            let timer = if due.is_some_and(|due| due <= Utc::now()) { Trigger::Schedule } else { Trigger::Rescan };
            self.begin_run(pushed.map_or(timer, |pushed| pushed.max(timer)), opened_early)?;
        }
        Ok(())
    }

    /// When a schedule or a retry next needs a run.
    fn next_due(&self) -> Option<DateTime<Utc>> {
        let deployment = self.service.last_deployment()?;
        let store = self.service.workspace.last_store()?;
        if pause::is_paused(self.service) {
            return None;
        }
        let mut times = Vec::new();
        for node in deployment.project.graph.nodes.values() {
            let record = store.node(&node.id);
            times.extend(status::next_run(node, &record.status, self.served_until));
            times.extend(
                record.status.failure().and_then(|failure| failure.retry_at).filter(|time| *time > self.served_until),
            );
        }
        times.into_iter().min()
    }

    /// Opens the warehouse while an edit is still being saved. An error comes again with the run.
    fn open_early(&self) -> Option<KeepOpen> {
        if pause::is_paused(self.service) {
            return None;
        }
        let open = self.service.workspace.keep_open();
        let _ = self.service.workspace.warehouse().open_now();
        Some(open)
    }

    /// More runs would only pile up behind one that has not got under way.
    fn wait_for_room(&self) {
        let workspace = &self.service.workspace;
        workspace.scheduler.wait_until_idle(OVERLAP_AFTER);
        let is_stuck =
            || workspace.scheduler.has_automatic_run_queued() || workspace.warehouse().blocked_by().is_some();
        while is_stuck() && !workspace.scheduler.wait_until_idle(CHECK_INTERVAL) && workspace.shutdown.check().is_ok() {
        }
    }

    fn begin_run(&mut self, trigger: Trigger, opened_early: Option<KeepOpen>) -> Result<()> {
        self.rescan_from = Instant::now();
        self.served_until = Utc::now();
        if trigger == Trigger::Reload {
            self.service.origin.lock().reload();
        }
        if let Err(error) = self.reclaim_home() {
            return self.after_run(Ended { trigger, elapsed: Duration::ZERO, result: Err(error) });
        }
        let force = self.settings.force && self.is_first;
        let request = Request { trigger, selection: self.settings.selection.clone(), force, ..Request::default() };
        let service = self.service.clone();
        let endings = self.endings.clone();
        let ticket = service.workspace.scheduler.enter(&request, &Default::default());
        big_thread().spawn(move || {
            let run = Run { service: &service, request: &request, ticket: &ticket, on_node: &|_| {} };
            let started = Instant::now();
            let result = catch_panic(|| run.of_origin(opened_early));
            let _ = endings.send(Ended { trigger, elapsed: started.elapsed(), result });
            drop(ticket);
            service.queue.wake();
        })?;
        // What a slow run's project reads must be watched before that run ends.
        if !self.service.workspace.scheduler.wait_until_idle(OVERLAP_AFTER) && self.follow_project() {
            self.service.queue.push(Trigger::Rescan);
        }
        Ok(())
    }

    fn after_run(&mut self, Ended { trigger, elapsed, result }: Ended) -> Result<()> {
        let service = self.service;
        let mut was_quiet = false;
        match result {
            Ok(None) => was_quiet = true,
            Ok(Some(report)) => {
                self.is_first &= report.is_refused || !report.errors.is_empty() && report.nodes.is_empty();
                was_quiet = !report.did_something() && trigger <= Trigger::Save;
            }
            // It was stopped in its set-up, which the next rescan would only begin again.
            Err(error) if error.is_requested_stop() => self.rescan_interval = RESCAN.longest,
            Err(_) if service.workspace.shutdown.check().is_err() => {}
            Err(error) if self.is_first && error.is_refusal() => return Err(error),
            Err(error) => runs::announce_failure(service, &Report::of_failure(trigger, &error)),
        }
        self.failures = if service.health().error.is_some() { self.failures + 1 } else { 0 };
        if self.failures > 0 {
            // The ledger may not have taken the failure, as on a full disk, and costly work must not loop.
            self.rescan_interval = RESCAN.after(self.failures).max(elapsed);
        } else if was_quiet {
            self.rescan_interval = (elapsed * RESCAN_DUTY).clamp(RESCAN.first, RESCAN.longest);
        }
        if let Some(deployment) = service.last_deployment() {
            let shortest = deployment.project.settings.shortest_check_interval().max(RESCAN.first / 2);
            self.rescan_interval = self.rescan_interval.min(shortest);
        }
        self.rescan_from = Instant::now();
        if self.follow_project() {
            service.queue.push(Trigger::Rescan);
        }
        service.workspace.warehouse().warm_up();
        Ok(())
    }

    /// See [`Watcher::follow`].
    fn follow_project(&mut self) -> bool {
        self.watcher.as_mut().is_some_and(|watcher| watcher.follow(self.service))
    }

    /// Takes the lock and opens the socket again if someone has deleted their folder.
    fn reclaim_home(&mut self) -> Result<()> {
        let home = &self.service.home;
        if !home.state.join("lock").exists() {
            self.lock = home.try_lock()?.context("another downriver has taken over the warehouse")?;
        }
        if home.socket().exists() { Ok(()) } else { socket::serve(self.service).map(drop) }
    }
}
