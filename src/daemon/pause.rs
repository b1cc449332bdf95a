//! Stops automatic work until it is resumed, across restarts.
//!
//! A warehouse that hosts share has the flag in its ledger, where all of them see it. A file has it in
//! another file beside it, so that a copy of the warehouse does not carry the pause along.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::service::Service;
use crate::cancel::Cancel;
use crate::error::{Context, Result};
use crate::reconcile::{Trigger, history};
use crate::sql::TableId;

/// Most runs end within this time, and the warehouse is then at rest when `pause` answers.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Briefly,
    UntilIdle,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Paused {
    pub paused: bool,
    /// The nodes of runs that began before the pause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_building: Vec<TableId>,
}

pub fn is_paused(service: &Service) -> bool {
    is_in_ledger(service) || service.home.pause_file().exists()
}

fn is_in_ledger(service: &Service) -> bool {
    service.workspace.last_store().is_some_and(|store| store.ledger().project.paused)
}

fn record(service: &Service, paused: bool, cancel: &Cancel) -> Result<()> {
    let workspace = &service.workspace;
    history::update_project(workspace, &workspace.gate(cancel)?, None, |project| project.paused = paused)
}

pub fn pause(service: &Service, wait: Wait, cancel: &Cancel) -> Result<Paused> {
    let file = service.home.pause_file();
    let scheduler = &service.workspace.scheduler;
    service.health().has_told_of_pause = true;
    if service.workspace.warehouse().capabilities().is_shared {
        record(service, true, cancel)?;
    } else {
        fs::write(&file, "").with_context(|| format!("cannot write {}", file.display()))?;
    }
    while !scheduler.wait_until_idle(PATIENCE) && wait == Wait::UntilIdle {
        cancel.check()?;
    }
    let building = scheduler.activity().progress.into_iter().flat_map(|progress| progress.running.into_keys());
    Ok(Paused { paused: true, still_building: building.collect() })
}

pub fn resume(service: &Service, cancel: &Cancel) -> Result<Paused> {
    let file = service.home.pause_file();
    match fs::remove_file(&file) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(error).with_context(|| format!("cannot remove {}", file.display()));
        }
        _ => {}
    }
    // A file from release 0.1.0 has the flag in its ledger too.
    if is_in_ledger(service) || service.workspace.warehouse().capabilities().is_shared {
        record(service, false, cancel)?;
    }
    service.health().has_told_of_pause = false;
    service.queue.push(Trigger::Rescan);
    Ok(Paused { paused: false, still_building: Vec::new() })
}

/// Says once why nothing happens, if the pause was not asked of this process.
pub(super) fn remind(service: &Service) {
    if !std::mem::replace(&mut service.health().has_told_of_pause, true) {
        tracing::warn!("paused; `downriver resume{}` starts automatic work again", service.workspace.flags);
    }
}
