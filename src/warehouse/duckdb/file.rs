//! The warehouse's file, and what a full disk, a kill or a restored backup can leave of it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::log;
use crate::stamp::Stamp;

/// A database starts with three blocks that hold no data. The first has the mark.
pub const HEADERS_LENGTH: u64 = 3 * 4096;
const MARK: &[u8] = b"DUCK";

pub const WAY_ON: &str = "put a backup in its place, or run `downriver repair`, which works on a copy";

/// The write-ahead log, and the one that takes the commits during a checkpoint.
pub fn logs_of(database: &Path) -> [PathBuf; 2] {
    ["wal", "wal.checkpoint"].map(|ending| database.with_added_extension(ending))
}

/// Of the file and its write-ahead log.
pub fn stamps(database: &Path) -> [Option<Stamp>; 2] {
    [database, &logs_of(database)[0]].map(|path| fs::metadata(path).ok().map(|found| Stamp::of(&found)))
}

pub fn inode(database: &Path) -> Option<u64> {
    fs::metadata(database).ok().map(|file| file.ino())
}

/// Whether an error of the engine says that the file or its log is damaged.
pub fn is_damage(error: &str) -> bool {
    ["Corrupt database file", "Corrupt WAL", "replaying WAL", "Data Corruption", "Could not read enough bytes"]
        .iter()
        .any(|sign| error.contains(sign))
}

/// Fails where the engine would drop commits of the log without a word.
pub fn check_logs(database: &Path) -> Result<(), String> {
    for path in logs_of(database) {
        if let Some(offset) = fs::read(&path).ok().and_then(|bytes| log::damage(&bytes)) {
            return Err(format!("Corrupt WAL file: {} is damaged at byte {offset}", path.display()));
        }
    }
    Ok(())
}

/// Whether `error` is about a log that belongs to the file which was there before this one.
pub fn was_replaced(database: &Path, error: &str) -> bool {
    let names_other_file = error.contains("WAL does not match database file") || error.contains("WAL was created for");
    // A damaged header of the log gives the same error. But a file is written before its own log is.
    let [Some(file), Some(log)] = stamps(database) else { return false };
    names_other_file && file.changed_at() > log.modified_at()
}

/// After `error` in opening it, clears away what is in the way and is no damage. Returns whether it did.
pub fn make_way(database: &Path, error: &str) -> bool {
    let [log, _] = logs_of(database);
    if was_replaced(database, error) {
        let aside = log.with_added_extension(chrono::Utc::now().format("%Y%m%dT%H%M%S").to_string());
        tracing::warn!(
            "the file was replaced; the unsaved work of the earlier one is set aside as {}",
            aside.display()
        );
        return fs::rename(log, aside).is_ok();
    }
    let is_unfinished = !log.exists()
        && fs::metadata(database).is_ok_and(|file| file.len() < HEADERS_LENGTH)
        && fs::read(database).is_ok_and(|bytes| bytes.is_empty() || bytes.get(8..12) == Some(MARK));
    is_unfinished && fs::remove_file(database).is_ok()
}
