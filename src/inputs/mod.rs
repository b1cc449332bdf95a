//! Data from outside the project, and its versions.

mod buckets;
mod by_products;
mod cache;
mod digests;
mod doubts;
mod filenames;
mod freshness;
mod glob;
mod growth;
pub mod partitions;
mod prepare;
pub mod reading;
mod remote;
mod web;
mod writers;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;

pub use cache::Pins;
pub use digests::DigestCache;
pub use freshness::{Freshness, Recheck};
pub use glob::Pattern;
pub use growth::Growth;
pub use remote::shown;

use crate::cancel::Cancel;
use crate::compile::Project;
use crate::compile::settings::Settings;
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Kind, Node, Strategy};
use crate::snapshot::file_name;
use crate::sql::references::{is_remote, is_url};
use crate::stamp::Stamp;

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
    pub surveys: reading::Surveys,
    pub writers: writers::Writers,
    remote: remote::Remote,
    copies: cache::Cache,
}

impl Caches {
    pub fn open(folder: &Path, warehouse: &Path) -> Self {
        let digests = DigestCache::open(folder.join("digests.json"), warehouse);
        let copies = cache::Cache::new(folder.join("remote"));
        let surveys = reading::Surveys::at(folder.join("surveys.json"));
        Self { digests, copies, surveys, doubts: doubts::Doubts::open(folder), ..Self::default() }
    }
}

struct LocalFiles {
    files: Vec<File>,
    has_by_products: bool,
}

/// One pattern's files, once they have been listed.
type Listing = Arc<Mutex<Option<Arc<Vec<File>>>>>;

/// The files that one run sees. Each pattern is listed once, so all nodes agree on it.
pub struct Files<'a> {
    root: PathBuf,
    /// Where the project is once it is deployed.
    final_root: PathBuf,
    project: &'a Project,
    caches: &'a Caches,
    freshness: Freshness,
    cancel: Cancel,
    listings: Mutex<HashMap<String, Listing>>,
}

impl<'a> Files<'a> {
    pub fn new(root: &Path, project: &'a Project, caches: &'a Caches, freshness: Freshness, cancel: &Cancel) -> Self {
        let root = root.to_owned();
        let cancel = cancel.clone();
        Self { final_root: root.clone(), root, project, caches, freshness, cancel, listings: Mutex::default() }
    }

    #[must_use]
    pub fn deployed_at(self, final_root: &Path) -> Self {
        Self { final_root: final_root.to_owned(), ..self }
    }

    pub fn settings(&self) -> &Settings {
        &self.project.settings
    }

    pub fn project(&self) -> &'a Project {
        self.project
    }

    /// Those of `files` that another program has open for writing.
    pub fn being_written<'f>(&self, files: &'f [File]) -> Vec<&'f File> {
        let location = |file: &'f File| {
            if file.is_database() { None } else { file.location() }
        };
        let open = self.caches.writers.open_among(&Vec::from_iter(files.iter().filter_map(location)));
        files.iter().filter(|file| location(file).is_some_and(|location| open.contains(location))).collect()
    }

    pub fn freshness(&self) -> Freshness {
        self.freshness
    }

    pub fn final_root(&self) -> &Path {
        &self.final_root
    }

    /// The files that a path or glob names, in path order.
    pub fn list(&self, pattern: &str) -> Result<Arc<Vec<File>>> {
        // Only those who want this pattern wait while it is listed.
        let listing = self.listings.lock().entry(pattern.to_owned()).or_default().clone();
        let mut listing = listing.lock();
        if let Some(known) = &*listing {
            return Ok(known.clone());
        }
        let files = Arc::new(match pattern {
            _ if is_remote(pattern) => self.list_remote(pattern)?,
            // The engine may be able to read it, and it has no version here.
            _ if is_url(pattern) => Vec::new(),
            _ => self.list_local(pattern)?.files,
        });
        Ok(listing.insert(files).clone())
    }

    /// What [`Self::list`] has given, without listing or waiting.
    fn listed(&self, pattern: &str) -> Option<Arc<Vec<File>>> {
        self.listings.lock().get(pattern)?.try_lock()?.clone()
    }

    fn list_local(&self, pattern: &str) -> Result<LocalFiles> {
        let digests = &self.caches.digests;
        let glob::Walked { entries: mut found, has_by_products } = Pattern::new(&self.root, pattern)?.walk()?;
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
        Ok(LocalFiles { files: files.collect(), has_by_products })
    }

    fn list_remote(&self, pattern: &str) -> Result<Vec<File>> {
        let policy = self.settings().source(pattern);
        let properties = &self.project.graph.setup.buckets;
        let asking = remote::Asking {
            properties,
            freshness: self.freshness,
            interval: policy.check_interval(),
            cancel: &self.cancel,
        };
        let mut files = self.caches.remote.list(pattern, &asking)?;
        files.retain(|file| !policy.ignores(&file.path) && !policy.ignores(file_name(&file.path)));
        Ok(files)
    }

    /// Each pattern that a node names and that has been listed, with the time of its newest file.
    pub fn ages(&self) -> Vec<(String, DateTime<Utc>)> {
        let patterns = self.project.graph.nodes.values().flat_map(|node| node.watched_files());
        let newest = |pattern: &String| self.listed(pattern)?.iter().map(|file| file.modified).max();
        let age = |pattern: &String| Some((shown(pattern), newest(pattern)?));
        HashSet::<&String>::from_iter(patterns).into_iter().filter_map(age).collect()
    }

    /// Changes when a file that `pattern` names comes, goes or gets other content.
    pub fn version(&self, pattern: &str, reader: &Node) -> Result<Digest> {
        let version = version_of(self.list(pattern)?.iter(), reader);
        // A view that holds the glob would read them.
        let is_local_view = reader.kind() == Kind::View && !is_url(pattern);
        let has_by_products = is_local_view && Pattern::new(&self.root, pattern)?.walk()?.has_by_products;
        Ok(if has_by_products { version.and("by-products") } else { version })
    }

    /// The same for each text that the group of `key` finds in their paths.
    pub fn versions_by(&self, pattern: &str, key: &regex::Regex, reader: &Node) -> Result<BTreeMap<String, Digest>> {
        let files = self.list(pattern)?;
        let key_of = |file: &&File| key.captures(&file.path).map(|found| found[1].to_owned()).unwrap_or_default();
        let groups = itertools::Itertools::into_group_map_by(files.iter(), key_of);
        Ok(groups.into_iter().map(|(key, files)| (key, version_of(files.into_iter(), reader))).collect())
    }

    /// Call before any file is read.
    pub fn begin_build(&self) {
        self.caches.doubts.begin_build();
    }

    /// Gives another version to each file of `patterns` that was written since it was listed.
    /// With `may_be_ours`, only once: a hook that wrote it would do so again in each build that follows.
    pub fn doubt_written<'p>(&self, patterns: impl IntoIterator<Item = &'p String>, may_be_ours: bool) {
        let patterns = HashSet::<&String>::from_iter(patterns);
        let listings: Vec<_> = patterns.into_iter().filter_map(|pattern| self.listed(pattern)).collect();
        for (location, stamp, content) in
            listings.iter().flat_map(|files| files.iter()).filter_map(|file| file.local.as_ref())
        {
            let is_written = location.metadata().map_or(true, |now| Stamp::of(&now).is_written_since(stamp));
            if is_written && !(may_be_ours && self.caches.doubts.has(location)) {
                self.caches.doubts.raise(location, *content, SystemTime::now());
            }
        }
    }

    /// A view of the same files that has not looked at any yet.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self::new(&self.root, self.project, self.caches, self.freshness, &self.cancel)
    }
}

fn version_of<'f>(files: impl Iterator<Item = &'f File>, reader: &Node) -> Digest {
    // A doubt alone must not make it load the same rows twice.
    let only_appends = reader.accumulates() && reader.loading.strategy == Strategy::Append;
    Digest::of(files.flat_map(|file| {
        let version = match &file.local {
            Some((_, _, content)) if only_appends => content,
            _ => &file.version,
        };
        [file.path.as_bytes(), version.as_ref()]
    }))
}
