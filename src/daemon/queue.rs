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
    expects_work: bool,
    wants_fetch: bool,
}

impl Queue {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn push(&self, trigger: Trigger) {
        self.update(|state| state.trigger = state.trigger.max(Some(trigger)));
    }

    pub fn begin_settling(&self, is_edit: bool) {
        self.update(|state| (state.is_settling, state.expects_work) = (true, state.expects_work || is_edit));
    }

    pub fn end_settling(&self) {
        self.update(|state| (state.is_settling, state.trigger) = (false, state.trigger.max(Some(Trigger::Save))));
    }

    /// Waits until there is a trigger, an edit is on its way, or the time is up. Returns whether
    /// an edit is.
    pub fn wait(&self, longest: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.trigger.is_none() && !state.expects_work, longest);
        state.expects_work
    }

    /// Waits for files to settle, so that no reconcile reads half a save.
    pub fn take(&self, should_stop: impl Fn() -> bool) -> Option<Trigger> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.is_settling && !should_stop());
        state.expects_work = false;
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
