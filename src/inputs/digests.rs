//! A data file's version is the digest of its content. This cache saves reading it again.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::glob::Entry;
use crate::cancel::{Cancel, Stop};
use crate::digest::Digest;
use crate::error::Result;
use crate::stamp::Stamp;

/// Each as the bytes that can be read in the same time. A few small files are not worth saving all digests for.
const BYTES_TO_OPEN_A_FILE: u64 = 16 << 10;
const BYTES_TO_SAVE_A_DIGEST: u64 = 256;

#[derive(Default)]
struct Known {
    digests: HashMap<PathBuf, (Stamp, Digest)>,
    /// About how many bytes it would take to read those again that were added since the file was written.
    unsaved: u64,
}

#[derive(Default)]
pub struct DigestCache {
    file: Option<PathBuf>,
    /// Reading that file would release this process's lock on it.
    warehouse: Option<PathBuf>,
    known: Mutex<Known>,
}

impl DigestCache {
    pub fn open(file: PathBuf, warehouse: &Path) -> Self {
        let digests = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        Self {
            file: Some(file),
            warehouse: Some(warehouse.to_owned()),
            known: Mutex::new(Known { digests, unsaved: 0 }),
        }
    }

    /// Whether it is the warehouse, one of its logs, or in one of its folders.
    pub fn is_own_file(&self, location: &Path) -> bool {
        let Some(warehouse) = &self.warehouse else { return false };
        let path = location.as_os_str().as_encoded_bytes();
        let Some(rest) = path.strip_prefix(warehouse.as_os_str().as_encoded_bytes()) else { return false };
        let ending = rest.split(|byte| *byte == b'/').next().unwrap_or_default();
        matches!(ending, b"" | b".wal" | b".wal.checkpoint" | b".wal.recovery" | b".tmp" | b".state" | b".paused")
    }

    pub(super) fn of_all(&self, entries: &[Entry], cancel: &Cancel) -> Result<Vec<Digest>, Stop> {
        let digest = |entry: &Entry| cancel.check().map(|()| self.of(entry));
        let unread: u64 = entries
            .iter()
            .filter(|entry| self.cached(entry).is_none())
            .map(|entry| entry.metadata.len() + BYTES_TO_OPEN_A_FILE)
            .sum();
        if unread < 1 << 24 {
            return entries.iter().map(digest).collect();
        }
        entries.par_iter().map(digest).collect()
    }

    fn cached(&self, entry: &Entry) -> Option<Digest> {
        let known = self.known.lock();
        known
            .digests
            .get(&entry.location)
            .filter(|(stamp, _)| *stamp == Stamp::of(&entry.metadata))
            .map(|(_, digest)| *digest)
    }

    fn of(&self, entry: &Entry) -> Digest {
        if let Some(digest) = self.cached(entry) {
            return digest;
        }
        let stamp = Stamp::of(&entry.metadata);
        let is_settled = stamp.is_settled();
        match fs::File::open(&entry.location).and_then(Digest::of_reader) {
            Ok(digest) if is_settled => {
                let mut known = self.known.lock();
                known.digests.insert(entry.location.clone(), (stamp, digest));
                known.unsaved += entry.metadata.len() + BYTES_TO_OPEN_A_FILE;
                digest
            }
            Ok(digest) => digest,
            // The engine will report it, for the one node or partition that reads this file.
            Err(error) => Digest::of([error.to_string()]),
        }
    }

    pub fn save(&self) -> Result<()> {
        let mut known = self.known.lock();
        if let Some(file) = self.file.as_ref()
            && known.unsaved > known.digests.len() as u64 * BYTES_TO_SAVE_A_DIGEST
        {
            known.digests.retain(|location, _| location.exists() && location.to_str().is_some());
            fs::write(file, serde_json::to_vec(&known.digests)?)?;
            known.unsaved = 0;
        }
        Ok(())
    }
}
