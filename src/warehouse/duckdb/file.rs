//! The warehouse's file, and what a full disk, a kill or a restored backup can leave of it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::inputs::Stamp;

/// A database starts with three blocks that hold no data. The first has the mark.
const HEADERS_LENGTH: u64 = 3 * 4096;
const MARK: &[u8] = b"DUCK";

fn log_of(database: &Path) -> PathBuf {
    database.with_added_extension("wal")
}

/// Of the file and its write-ahead log.
pub fn stamps(database: &Path) -> [Option<Stamp>; 2] {
    [database, &log_of(database)].map(|path| fs::metadata(path).ok().map(|found| Stamp::of(&found)))
}

pub fn inode(database: &Path) -> Option<u64> {
    fs::metadata(database).ok().map(|file| file.ino())
}

/// After `error` in opening it, clears away what holds nothing of this database. Returns whether it did.
pub fn mend(database: &Path, error: &str) -> bool {
    if error.contains("replaying WAL") && error.contains("does not match") {
        let aside = log_of(database).with_added_extension(chrono::Utc::now().format("%Y%m%dT%H%M%S").to_string());
        tracing::warn!(
            "the file was replaced; the unsaved work of the earlier one is set aside as {}",
            aside.display()
        );
        return fs::rename(log_of(database), aside).is_ok();
    }
    let is_unfinished = fs::metadata(database).is_ok_and(|file| file.len() < HEADERS_LENGTH)
        && fs::read(database).is_ok_and(|bytes| bytes.is_empty() || bytes.get(8..12) == Some(MARK));
    is_unfinished && fs::remove_file(database).is_ok()
}
