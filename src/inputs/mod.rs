//! Data from outside the project, and its versions.

mod buckets;
mod cache;
mod csv;
mod digests;
mod doubts;
mod glob;
mod look;
pub mod partitions;
mod remote;
mod stamp;
mod web;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use chrono::{DateTime, Utc};
use parking_lot::Mutex;

pub use cache::Pins;
pub use digests::DigestCache;
pub use glob::Pattern;
pub use look::{Depth, Look};
pub use remote::shown;
pub use stamp::Stamp;

use crate::cancel::Cancel;
use crate::compile::Project;
use crate::compile::settings::Settings;
use crate::digest::Digest;
use crate::snapshot::file_name;
use crate::sql::references::{FileReference, References, escape_glob, is_remote, is_url};
use crate::sql::{Dialect, comma_list, literal, tokens};
use crate::warehouse::Fault;

const DEFAULT_CACHE_SIZE: u64 = 10 << 30;

#[derive(Clone, Debug)]
pub struct File {
    /// As SQL should name it: from the project root, unless the pattern was absolute.
    pub path: String,
    pub version: Digest,
    pub modified: DateTime<Utc>,
    size: u64,
    /// What a server must still call it when it is fetched.
    tag: Option<String>,
    /// Of a local file: where it is, and its stamp and content when it was listed.
    local: Option<(PathBuf, Stamp, Digest)>,
}

/// What is remembered of files from one reconcile to the next.
#[derive(Default)]
pub struct Caches {
    pub digests: DigestCache,
    pub doubts: doubts::Doubts,
    remote: remote::Remote,
    copies: cache::Cache,
}

impl Caches {
    pub fn open(folder: &Path, warehouse: &Path) -> Self {
        let (digests, copies) =
            (DigestCache::open(folder.join("digests.json"), warehouse), cache::Cache::new(folder.join("remote")));
        Self { digests, copies, doubts: doubts::Doubts::open(folder), ..Self::default() }
    }
}

/// The files that one reconcile sees. Each pattern is listed once, so all nodes agree on it.
pub struct Files<'a> {
    root: PathBuf,
    project: &'a Project,
    caches: &'a Caches,
    look: Look,
    cancel: Cancel,
    listed: Mutex<HashMap<String, Arc<Vec<File>>>>,
}

impl<'a> Files<'a> {
    pub fn new(root: &Path, project: &'a Project, caches: &'a Caches, look: Look, cancel: &Cancel) -> Self {
        Self { root: root.to_owned(), project, caches, look, cancel: cancel.clone(), listed: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.project.settings
    }

    pub fn look(&self) -> Look {
        self.look
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The files that a path or glob names, in path order.
    pub fn list(&self, pattern: &str) -> Result<Arc<Vec<File>>> {
        if let Some(known) = self.listed.lock().get(pattern) {
            return Ok(known.clone());
        }
        let files = Arc::new(match pattern {
            _ if is_remote(pattern) => self.list_remote(pattern)?,
            // The engine may be able to read it, and it has no version here.
            _ if is_url(pattern) => Vec::new(),
            _ => self.list_local(pattern)?,
        });
        self.listed.lock().insert(pattern.to_owned(), files.clone());
        Ok(files)
    }

    fn list_local(&self, pattern: &str) -> Result<Vec<File>> {
        let (digests, mut found) = (&self.caches.digests, Pattern::new(&self.root, pattern)?.walk()?);
        // A commit is unpacked among the warehouse's own files.
        found.retain(|entry| !digests.is_own_file(&entry.location) || digests.is_own_file(&self.root));
        let contents = digests.of_all(&found, &self.cancel)?;
        let files = found.into_iter().zip(contents).map(|(entry, content)| File {
            modified: entry.metadata.modified().map(DateTime::from).unwrap_or_default(),
            size: entry.metadata.len(),
            path: entry.path,
            version: self.caches.doubts.version(&entry.location, Stamp::of(&entry.metadata), content),
            tag: None,
            local: Some((entry.location, Stamp::of(&entry.metadata), content)),
        });
        Ok(files.collect())
    }

    fn list_remote(&self, pattern: &str) -> Result<Vec<File>> {
        let (policy, properties) = (self.settings().source(pattern), &self.project.graph.setup.buckets);
        let asking =
            remote::Asking { properties, look: self.look, interval: policy.check_interval(), cancel: &self.cancel };
        let mut files = self.caches.remote.list(pattern, &asking)?;
        files.retain(|file| !policy.ignores(&file.path) && !policy.ignores(file_name(&file.path)));
        Ok(files)
    }

    /// Each remote pattern that a node names, with the time of its newest file.
    pub fn remote_ages(&self) -> Vec<(String, DateTime<Utc>)> {
        let listed = self.listed.lock();
        let patterns = self
            .project
            .graph
            .nodes
            .values()
            .flat_map(|node| node.watched_files())
            .filter(|pattern| is_remote(pattern));
        let age =
            |pattern: &String| Some((shown(pattern), listed.get(pattern)?.iter().map(|file| file.modified).max()?));
        patterns.filter_map(age).collect()
    }

    /// Changes when a file that `pattern` names comes, goes or gets other content.
    pub fn version(&self, pattern: &str) -> Result<Digest> {
        Ok(version_of(self.list(pattern)?.iter()))
    }

    /// Call before any file is read.
    pub fn begin_build(&self) {
        self.caches.doubts.begin_build();
    }

    /// Gives another version to each file of `patterns` that was written since it was listed.
    pub fn doubt_written<'p>(&self, patterns: impl IntoIterator<Item = &'p String>) {
        let listed = self.listed.lock();
        let files = HashSet::<&String>::from_iter(patterns).into_iter().filter_map(|pattern| listed.get(pattern));
        for (location, stamp, content) in files.flat_map(|files| files.iter()).filter_map(|file| file.local.as_ref()) {
            if !location.metadata().is_ok_and(|now| Stamp::of(&now) == *stamp) {
                self.caches.doubts.raise(location, *content, SystemTime::now());
            }
        }
    }

    /// A view of the same files that has not looked at any yet.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self::new(&self.root, self.project, self.caches, self.look, &self.cancel)
    }

    /// SQL with its files ready to be read. With `is_stored`, as in a view, paths are made absolute,
    /// since other programs will run the SQL from elsewhere.
    pub fn prepare(
        &self,
        sql: &str,
        dialect: Dialect,
        is_stored: bool,
        pins: &Pins,
        cancel: &Cancel,
    ) -> Result<String> {
        match dialect {
            Dialect::DuckDb => csv::read_cleanly(&self.with_local_paths(sql, is_stored, pins, cancel)?, &self.root),
            Dialect::GoogleSql => Ok(sql.to_owned()),
        }
    }

    /// Fetches remote files, and keeps the engine from reading a bracket in a file's name as a glob.
    fn with_local_paths(&self, sql: &str, is_stored: bool, pins: &Pins, cancel: &Cancel) -> Result<String> {
        if !is_stored && !sql.contains(['[', '?']) && !is_url(sql) {
            return Ok(sql.to_owned());
        }
        let mut edits = Vec::new();
        for FileReference { pattern, range, listing } in References::of(sql, Dialect::DuckDb)?.files {
            edits.extend(match listing {
                _ if range.is_empty() => None,
                Some(call) if is_remote(&pattern) => {
                    let names = comma_list(self.list(&pattern)?.iter().map(|file| literal(&file.path)));
                    Some((call, format!("(SELECT unnest([{names}]::VARCHAR[]) AS file)")))
                }
                _ if is_remote(&pattern) => Some((range, literal(&self.fetch(&pattern, pins, cancel)?))),
                _ => {
                    let local = Pattern::new(&self.root, &pattern).ok().filter(|_| !is_url(&pattern));
                    let spelled = local.map(|local| local.for_engine(is_stored)).filter(|spelled| *spelled != pattern);
                    spelled.map(|spelled| (range, literal(&spelled)))
                }
            });
        }
        Ok(tokens::splice(sql, edits))
    }

    /// Gives a local path or glob for the same files.
    fn fetch(&self, pattern: &str, pins: &Pins, cancel: &Cancel) -> Result<String> {
        let (files, properties) = (self.list(pattern)?, &self.project.graph.setup.buckets);
        let limit = self.settings().cache_size.map_or(DEFAULT_CACHE_SIZE, |size| size.0);
        let folder = self.caches.copies.provide(pattern, &files, limit, pins, |file, into| {
            self.caches.remote.fetch(file, into, properties, cancel)
        })?;
        let folder = escape_glob(&folder.to_string_lossy());
        match files.as_slice() {
            [] => Err(Fault::in_data(format!("no file matches {}", shown(pattern))).into()),
            [only] => Ok(format!("{folder}/{}", escape_glob(&cache::relative(&only.path)))),
            // Only these files are there. The engine tells their format by the end of the glob.
            [first, ..] => {
                let name = file_name(&first.path);
                let ends = name.match_indices('.').map(|(dot, _)| &name[dot..]);
                let mut ends = ends.filter(|end| files.iter().all(|file| file.path.ends_with(end)));
                Ok(format!("{folder}/**/*{}", escape_glob(ends.next().unwrap_or_default())))
            }
        }
    }
}

fn version_of<'f>(files: impl Iterator<Item = &'f File>) -> Digest {
    Digest::of(files.flat_map(|file| [file.path.as_bytes(), file.version.as_ref()]))
}
