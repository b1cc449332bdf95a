//! Tells which files another program still has open for writing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The event for closing a file may not have been handled yet.
const SHORTEST_WRITE: Duration = Duration::from_secs(1);
/// Or it may have been lost.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The writes that a watcher has seen begin and not end, each with its first and last event. They
/// show the programs of other users, whose open files cannot be listed.
#[derive(Default)]
pub struct Writers(Mutex<HashMap<PathBuf, (Instant, Instant)>>);

impl Writers {
    pub fn note_write(&self, location: &Path) {
        let mut writes = self.0.lock();
        writes.retain(|_, (_, last)| last.elapsed() < LONGEST_SILENCE);
        let now = Instant::now();
        writes.entry(location.to_owned()).or_insert((now, now)).1 = now;
    }

    pub fn note_close(&self, location: &Path) {
        self.0.lock().remove(location);
    }

    pub fn open_among<'p>(&self, locations: &[&'p Path]) -> HashSet<&'p Path> {
        let mut open = open_in_any_process(locations);
        let writes = self.0.lock();
        let is_under_way =
            |(first, last): &(Instant, Instant)| first.elapsed() > SHORTEST_WRITE && last.elapsed() < LONGEST_SILENCE;
        open.extend(locations.iter().filter(|location| writes.get(**location).is_some_and(is_under_way)));
        open
    }
}

/// Linux lists each process's open files under `/proc`. Elsewhere this finds none.
fn open_in_any_process<'p>(locations: &[&'p Path]) -> HashSet<&'p Path> {
    let mut open = HashSet::new();
    if locations.is_empty() {
        return open;
    }
    let own = std::process::id().to_string();
    let mut by_inode: Option<HashMap<(u64, u64), &Path>> = None;
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_other = |name: &OsStr| name != own.as_str() && name.as_encoded_bytes()[0].is_ascii_digit();
    for process in processes.filter(|process| is_other(&process.file_name())) {
        for descriptor in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
            // The link has the mode in which its file was opened.
            let is_writing = descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
            if is_writing && let Some(inode) = inode_of(&descriptor.path()) {
                let inodes =
                    || locations.iter().filter_map(|location| Some((inode_of(location)?, *location))).collect();
                open.extend(by_inode.get_or_insert_with(inodes).get(&inode));
            }
        }
    }
    open
}

fn inode_of(path: &Path) -> Option<(u64, u64)> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((file.dev(), file.ino()))
}
