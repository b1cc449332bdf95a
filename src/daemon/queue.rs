//! Triggers are only hints, so any number of them wait as one.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::reconcile::Trigger;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    trigger: Option<Trigger>,
    /// Files are being saved, and a trigger will follow when they have settled.
    is_settling: bool,
    /// Set at the first sign of an edit, so that the warehouse can be opened meanwhile.
    expects_edit: bool,
    is_woken: bool,
    wants_fetch: bool,
}

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    /// There is a trigger, or the time is up.
    Due,
    /// An edit is being saved.
    Edit,
    /// Only for the loop to see how things stand.
    Asked,
}

impl Queue {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn push(&self, trigger: Trigger) {
        self.update(|state| state.trigger = state.trigger.max(Some(trigger)));
    }

    pub fn wake(&self) {
        self.update(|state| state.is_woken = true);
    }

    pub fn begin_settling(&self, is_edit: bool) {
        self.update(|state| {
            state.is_settling = true;
            state.expects_edit |= is_edit;
        });
    }

    pub fn end_settling(&self) {
        self.update(|state| {
            state.is_settling = false;
            state.trigger = state.trigger.max(Some(Trigger::Save));
        });
    }

    pub fn wait(&self, longest: Duration) -> Wake {
        let mut state = self.state.lock();
        let is_quiet = |state: &mut State| state.trigger.is_none() && !state.expects_edit && !state.is_woken;
        self.changed.wait_while_for(&mut state, is_quiet, longest);
        if std::mem::take(&mut state.is_woken) {
            Wake::Asked
        } else if state.expects_edit {
            Wake::Edit
        } else {
            Wake::Due
        }
    }

    /// Waits for files to settle, so that no run reads half a save.
    pub fn take(&self, should_stop: impl Fn() -> bool) -> Option<Trigger> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.is_settling && !should_stop());
        state.expects_edit = false;
        state.trigger.take()
    }

    pub fn request_fetch(&self) {
        self.update(|state| state.wants_fetch = true);
    }

    pub fn wait_for_fetch_request(&self, longest: Duration) {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.wants_fetch, longest);
        state.wants_fetch = false;
    }
}
