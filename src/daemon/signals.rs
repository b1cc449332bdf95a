//! Signals, and the messages that systemd expects.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::service::{Role, Service};
use super::status;
use crate::error::Result;
use crate::reconcile::Trigger;

/// After this long, a query that ignores its interrupt is left to the warehouse's crash recovery.
const GRACE: Duration = Duration::from_secs(10);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub fn tell_systemd(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("systemd was not notified: {error}");
    }
}

/// Starts the thread that handles signals. `tasks` runs within its runtime, to add tasks of its own.
pub fn handle(service: &Arc<Service>, tasks: impl FnOnce() -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let entered = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    if service.role == Role::Daemon {
        runtime.spawn(reload_on(signal(SignalKind::hangup())?, service.clone()));
        if std::env::var_os("NOTIFY_SOCKET").is_some() {
            runtime.spawn(keep_systemd_informed(service.clone()));
        }
    }
    tasks()?;
    drop(entered);
    let service = service.clone();
    let mut stop_signal = async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    std::thread::spawn(move || {
        runtime.block_on(async {
            stop_signal().await;
            tell_systemd(&[NotifyState::Stopping]);
            let keep_stopping = async {
                loop {
                    service.shut_down();
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! { () = keep_stopping => {}, _ = tokio::time::timeout(GRACE, stop_signal()) => {} }
            tracing::warn!("stopping without waiting; unfinished work is rolled back");
            std::process::exit(1)
        })
    });
    Ok(())
}

async fn reload_on(mut hangup: tokio::signal::unix::Signal, service: Arc<Service>) {
    while hangup.recv().await.is_some() {
        tell_systemd(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
        tracing::info!("reloading");
        service.queue.request_fetch();
        service.queue.push(Trigger::Reload);
        tell_systemd(&[NotifyState::Ready]);
    }
}

async fn keep_systemd_informed(service: Arc<Service>) {
    let watchdog = sd_notify::watchdog_enabled();
    let mut last_status = String::new();
    loop {
        let status = status::summary(&service);
        if status != last_status {
            tell_systemd(&[NotifyState::Status(&status)]);
            last_status = status;
        }
        if watchdog.is_some() {
            tell_systemd(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(watchdog.map_or(STATUS_INTERVAL, |limit| (limit / 3).min(STATUS_INTERVAL))).await;
    }
}
