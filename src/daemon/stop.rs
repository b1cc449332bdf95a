//! Cancels work, running or queued, at a user's request.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::service::Service;
use crate::cancel::{Cancel, Stop};
use crate::error::Result;

/// How long the answer waits for the work to end, so that `status` then shows how things stand.
const PATIENCE: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stopped {
    /// The nodes and requests.
    pub stopped: Vec<String>,
}

/// With no model, all that the service is doing.
pub fn stop(service: &Service, model: Option<&str>, cancel: &Cancel) -> Result<Stopped> {
    let scheduler = &service.workspace.scheduler;
    let Some(model) = model else {
        let stopped = scheduler.stop_all(Stop::Requested);
        scheduler.wait_until_idle(PATIENCE);
        return Ok(Stopped { stopped });
    };
    let id = match scheduler.find(model) {
        Some(id) => id,
        // It is only looked up for the error, in case there is no such model.
        None => service.deployment(&*service.store()?)?.project.graph.find(model)?.id.clone(),
    };
    if !scheduler.stop_node(&id) {
        return Ok(Stopped::default());
    }
    let started = Instant::now();
    while scheduler.is_running(&id) && started.elapsed() < PATIENCE {
        cancel.sleep(CHECK_INTERVAL)?;
    }
    Ok(Stopped { stopped: vec![id.to_string()] })
}
