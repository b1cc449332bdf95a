//! Data from outside the project, and its versions.

mod digests;
mod glob;
pub mod partitions;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use parking_lot::Mutex;

pub use digests::{DigestCache, Stamp};
pub use glob::Pattern;

use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::refuse;
use crate::sql::references::{self, is_url};

#[derive(Clone, Debug)]
pub struct File {
    /// As SQL should name it: from the project root, unless the pattern was absolute.
    pub path: String,
    pub version: Digest,
    pub modified: DateTime<Utc>,
}

/// The files that one reconcile sees. Each pattern is listed once, so all nodes agree on it.
pub struct Files<'a> {
    root: PathBuf,
    digests: &'a DigestCache,
    cancel: Cancel,
    listed: Mutex<HashMap<String, Arc<Vec<File>>>>,
}

impl<'a> Files<'a> {
    pub fn new(root: &Path, digests: &'a DigestCache, cancel: &Cancel) -> Self {
        Self { root: root.to_owned(), digests, cancel: cancel.clone(), listed: Mutex::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The files that a path or glob names, in path order.
    pub fn list(&self, pattern: &str) -> Result<Arc<Vec<File>>> {
        if is_url(pattern) {
            refuse!("{pattern} cannot be listed: only local files can");
        }
        if let Some(known) = self.listed.lock().get(pattern) {
            return Ok(known.clone());
        }
        let mut found = Pattern::new(&self.root, pattern)?.walk()?;
        // A commit is unpacked among the warehouse's own files.
        found.retain(|entry| !self.digests.is_own_file(&entry.location) || self.digests.is_own_file(&self.root));
        let versions = self.digests.of_all(&found, &self.cancel)?;
        let files = found.into_iter().zip(versions).map(|(entry, version)| File {
            modified: entry.metadata.modified().map(DateTime::from).unwrap_or_default(),
            path: entry.path,
            version,
        });
        let files = Arc::new(files.collect::<Vec<_>>());
        self.listed.lock().insert(pattern.to_owned(), files.clone());
        Ok(files)
    }

    /// Changes when a file that `pattern` names comes, goes or gets other content.
    pub fn version(&self, pattern: &str) -> Result<Digest> {
        Ok(version_of(self.list(pattern)?.iter()))
    }

    /// A view of the same files that has not looked at any yet.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self::new(&self.root, self.digests, &self.cancel)
    }

    /// Keeps the engine from reading a bracket in a file's name as a glob. With `is_stored`, as in
    /// a view, paths are also made absolute, since other programs will run the SQL from elsewhere.
    pub fn prepare(&self, sql: &str, is_stored: bool) -> Result<String> {
        if !is_stored && !sql.contains(['[', '?']) {
            return Ok(sql.to_owned());
        }
        Ok(references::relocate(sql, |text| {
            let pattern = Pattern::new(&self.root, text).ok().filter(|_| !is_url(text))?;
            Some(pattern.for_engine(is_stored)).filter(|spelled| spelled != text)
        })?)
    }
}

fn version_of<'f>(files: impl Iterator<Item = &'f File>) -> Digest {
    Digest::of(files.flat_map(|file| [file.path.as_bytes(), file.version.as_ref()]))
}
