//! The warehouse's file, and what a full disk, a kill or a restored backup can leave of it.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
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

/// A checkpoint writes the catalog's blocks in place, and a kill can end such a write halfway. What the
/// last checkpoint uses is the same in both halves, so only the checksum is wrong. Gives the right
/// one, and its place. Without a log, no checkpoint was under way, and the damage is real.
fn torn_block(error: &str) -> Option<(u64, u64)> {
    let number_after =
        |text: &str| error.split_once(text)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    number_after("computed checksum ").zip(number_after("in block at location "))
}

/// After `error` in opening it, mends what can be without loss. Returns whether it did.
pub fn mend(database: &Path, error: &str) -> bool {
    if error.contains("replaying WAL") && error.contains("does not match") {
        let aside = log_of(database).with_added_extension(chrono::Utc::now().format("%Y%m%dT%H%M%S").to_string());
        tracing::warn!(
            "the file was replaced; the unsaved work of the earlier one is set aside as {}",
            aside.display()
        );
        return fs::rename(log_of(database), aside).is_ok();
    }
    if let Some((checksum, block)) = torn_block(error).filter(|_| log_of(database).exists()) {
        tracing::warn!("a checkpoint was cut off within the block at byte {block}; going on from the one before it");
        let file = fs::File::options().write(true).open(database);
        return file.and_then(|file| file.write_all_at(&checksum.to_le_bytes(), block)).is_ok();
    }
    let is_unfinished = fs::metadata(database).is_ok_and(|file| file.len() < HEADERS_LENGTH)
        && fs::read(database).is_ok_and(|bytes| bytes.is_empty() || bytes.get(8..12) == Some(MARK));
    is_unfinished && fs::remove_file(database).is_ok()
}
