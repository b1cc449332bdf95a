//! `pause`, `resume` and `stop`.

use super::context::Context;
use super::output::{print, print_json};
use crate::daemon::Call;
use crate::daemon::pause::{Paused, Wait};
use crate::daemon::stop::Stopped;
use crate::error::Result;
use crate::wording::some_of;

pub fn pause(context: &Context, wait: Wait) -> Result<u8> {
    let paused: Paused = context.call(&Call::Pause(wait))?;
    let flags = &context.setting.flags;
    if context.json {
        print_json(&paused);
    } else {
        print(format!("paused; `downriver resume{flags}` starts automatic work again"));
    }
    if !paused.still_building.is_empty() {
        tracing::warn!(
            "a run is still building {}; `downriver pause --wait{flags}` waits for it, and `downriver stop{flags}` ends it",
            some_of(&paused.still_building)
        );
    }
    Ok(0)
}

pub fn resume(context: &Context) -> Result<u8> {
    let paused: Paused = context.call(&Call::Resume)?;
    if context.json {
        print_json(&paused)
    } else {
        print("resumed")
    }
    Ok(0)
}

pub fn stop(context: &Context, model: Option<String>) -> Result<u8> {
    let nothing = model
        .as_ref()
        .map_or_else(|| "nothing is running".to_owned(), |model| format!("{model} is not running or queued"));
    let answer: Stopped = context.ask(&Call::Stop { model })?.unwrap_or_default();
    if context.json {
        print_json(&answer);
    } else if answer.stopped.is_empty() {
        print(nothing);
    } else {
        print(format!("stopped {}", answer.stopped.join(", ")));
    }
    Ok(0)
}
