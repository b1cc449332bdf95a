//! Tells when a text file was read before its writer had finished it.

use std::fs;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::File;
use crate::digest::Digest;
use crate::ledger::FileStart;
use crate::snapshot::extension;

/// Half of one of these cannot be read, or is no row.
const BINARY_FORMATS: &[&str] = &["parquet", "gz", "zst", "xlsx", "avro"];

/// A database commits whole, however long it stays open.
const DATABASES: &[&str] = &["duckdb", "ddb", "db", "sqlite", "wal", "db-wal", "sqlite-wal"];

/// What has become of a file since its start was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    Unchanged,
    /// It was cut within its last line, which now goes on.
    LineContinued,
    /// It has further lines.
    Extended,
    Replaced,
}

impl File {
    /// Tells it from every other file, and from itself with other content.
    pub fn identity(&self) -> Digest {
        self.local.as_ref().map_or(self.version, |(_, _, content)| *content).and(&self.path)
    }

    /// The same for two local files with the same content.
    pub(super) fn content(&self) -> Digest {
        self.local.as_ref().map_or_else(|| self.identity(), |(_, _, content)| *content)
    }

    /// `None` for a remote file.
    pub(super) fn location(&self) -> Option<&std::path::Path> {
        self.local.as_ref().map(|(location, ..)| location.as_path())
    }

    pub fn has_changed_since(&self, time: SystemTime) -> bool {
        self.local.as_ref().map_or(self.modified.into(), |(_, stamp, _)| stamp.changed_at()) >= time
    }

    pub fn is_database(&self) -> bool {
        DATABASES.contains(&extension(&self.path).as_str())
    }

    /// Whether it is no longer as it was listed.
    pub fn has_moved(&self) -> bool {
        self.local.as_ref().is_some_and(|(location, stamp, _)| {
            location.metadata().is_ok_and(|now| super::Stamp::of(&now).is_written_since(stamp))
        })
    }

    /// `None` unless it is a local text file.
    pub fn start(&self) -> Option<FileStart> {
        let is_text = !self.is_database() && !BINARY_FORMATS.contains(&extension(&self.path).as_str());
        if !is_text {
            return None;
        }
        let (_, _, content) = self.local.as_ref()?;
        let last = self.byte_at(self.size.checked_sub(1)?)?;
        Some(FileStart { size: self.size, content: *content, ends_with_newline: is_newline(last) })
    }

    pub fn growth_since(&self, start: &FileStart) -> Growth {
        let Some((location, _, content)) = &self.local else { return Growth::Replaced };
        if *content == start.content {
            return Growth::Unchanged;
        }
        let has_same_start = || {
            let digest = fs::File::open(location).and_then(|file| Digest::of_reader(file.take(start.size)));
            digest.is_ok_and(|digest| digest == start.content)
        };
        // Many whole files have no newline at their end. Such a file was cut only if its last line goes on.
        match self.byte_at(start.size) {
            Some(_) if !has_same_start() => Growth::Replaced,
            Some(next) if !start.ends_with_newline && !is_newline(next) => Growth::LineContinued,
            Some(_) => Growth::Extended,
            None => Growth::Replaced,
        }
    }

    fn byte_at(&self, offset: u64) -> Option<u8> {
        let mut byte = [0];
        fs::File::open(&self.local.as_ref()?.0).ok()?.read_exact_at(&mut byte, offset).ok()?;
        Some(byte[0])
    }
}

fn is_newline(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
