//! What tells that a file was written, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Changes whenever a file is written or replaced, even by one with the same size and date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// A change of owner or mode moves only the time of the last change.
    pub fn is_written_since(&self, earlier: &Self) -> bool {
        (self.inode, self.size, self.modified) != (earlier.inode, earlier.size, earlier.modified)
    }

    pub fn modified_at(&self) -> SystemTime {
        time_of(self.modified)
    }

    /// Unlike the date that a file shows, this one cannot be set.
    pub fn changed_at(&self) -> SystemTime {
        time_of(self.changed)
    }

    /// Whether a later write is sure to change it. File times move in steps.
    pub fn is_settled(&self) -> bool {
        let step = Duration::from_millis(if self.changed.1 == 0 { 2000 } else { 20 });
        time_of(self.changed).elapsed().map_or_else(|ahead| ahead.duration() > step, |age| age > step)
    }
}

fn time_of((seconds, nanoseconds): (i64, i64)) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32)
}
