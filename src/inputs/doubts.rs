//! Files that were written while a build read them.
//!
//! The build may have seen half of such a file. If the file then ends up as it was, as when an export
//! is repeated, its content gives no sign of that. So it gets a version of its own until it changes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::digest::Digest;
use crate::error::Result;
use crate::stamp::Stamp;

/// A file that has gone may be about to come back.
const KEPT_WHEN_GONE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
struct State {
    /// The content that is in doubt, and since when.
    files: HashMap<PathBuf, (Digest, SystemTime)>,
    is_unsaved: bool,
    /// The start of a build that was cut off before it could look at its files again.
    cut_off: Option<SystemTime>,
}

#[derive(Default)]
pub struct Doubts {
    list: PathBuf,
    /// Exists during a build.
    mark: PathBuf,
    state: Mutex<State>,
}

impl Doubts {
    pub fn open(folder: &Path) -> Self {
        let list = folder.join("doubts.json");
        let mark = folder.join("building");
        let files = fs::read(&list).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let cut_off = fs::metadata(&mark).and_then(|mark| mark.modified()).ok();
        Self { list, mark, state: Mutex::new(State { files, cut_off, is_unsaved: false }) }
    }

    pub fn version(&self, location: &Path, stamp: Stamp, content: Digest) -> Digest {
        if self.state.lock().cut_off.is_some_and(|start| stamp.modified_at() >= start) {
            self.raise(location, content, stamp.modified_at());
        }
        let mut state = self.state.lock();
        match state.files.get(location) {
            Some(doubt) if doubt.0 == content => return Digest::of_json(doubt),
            Some(_) => state.is_unsaved |= state.files.remove(location).is_some(),
            None => {}
        }
        content
    }

    pub fn has(&self, location: &Path) -> bool {
        self.state.lock().files.contains_key(location)
    }

    pub fn raise(&self, location: &Path, content: Digest, since: SystemTime) {
        let mut state = self.state.lock();
        state.files.insert(location.to_owned(), (content, since));
        state.is_unsaved = true;
    }

    pub fn begin_build(&self) {
        let _ = fs::File::create_new(&self.mark);
    }

    pub fn save(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_unsaved {
            let is_recent = |since: &SystemTime| since.elapsed().is_ok_and(|age| age < KEPT_WHEN_GONE);
            state
                .files
                .retain(|location, (_, since)| location.to_str().is_some() && (location.exists() || is_recent(since)));
            let draft = self.list.with_extension("new");
            fs::write(&draft, serde_json::to_vec(&state.files)?)?;
            fs::rename(draft, &self.list)?;
        }
        state.is_unsaved = false;
        Ok(())
    }

    /// Call once the doubts are saved, and no build is left running.
    pub fn end_builds(&self) {
        self.state.lock().cut_off = None;
        let _ = fs::remove_file(&self.mark);
    }
}
