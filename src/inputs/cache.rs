//! Copies of remote files, within a limit on their size.
//!
//! Each version of a file is stored once. While SQL reads a URL or glob, its files are linked into
//! a folder of their own under their remote names, so that globs and Hive paths work as they would there.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::File;
use super::remote::{is_on_the_web, shown};
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::fault::Fault;
use crate::runtime::in_parallel;

struct Copy {
    size: u64,
    used: SystemTime,
    pins: usize,
}

#[derive(Default)]
struct Contents {
    /// `None` until the folder has been read.
    copies: Option<HashMap<PathBuf, Copy>>,
    /// How many are using each folder of links.
    links: HashMap<PathBuf, usize>,
}

#[derive(Default)]
pub struct Cache {
    folder: PathBuf,
    contents: Arc<Mutex<Contents>>,
}

/// Keeps files in the cache until it is released or dropped.
#[derive(Default)]
pub struct Pins(Mutex<Vec<Pin>>);

impl Pins {
    pub fn release(&self) {
        self.0.lock().clear();
    }
}

struct Pin {
    contents: Arc<Mutex<Contents>>,
    copies: Vec<PathBuf>,
    links: PathBuf,
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut contents = self.contents.lock();
        let copies = contents.copies.get_or_insert_default();
        for path in &self.copies {
            copies.entry(path.clone()).and_modify(|copy| copy.pins -= 1);
        }
        let users = contents.links.entry(self.links.clone()).and_modify(|users| *users -= 1).or_default();
        if *users == 0 {
            contents.links.remove(&self.links);
            let _ = fs::remove_dir_all(&self.links);
        }
    }
}

/// A URL's host and path, as a relative path.
pub fn relative(url: &str) -> String {
    let url = if is_on_the_web(url) { url.split(['?', '#']).next().unwrap_or(url) } else { url };
    let parts = url.split('/').skip(2).filter(|part| !matches!(*part, "" | "." | ".."));
    parts.collect::<Vec<_>>().join("/")
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, contents: Arc::default() }
    }

    fn read_folder(&self) -> HashMap<PathBuf, Copy> {
        // An earlier process may have been killed.
        let _ = fs::remove_dir_all(self.folder.join("links"));
        let copy = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((entry.path(), Copy { size: metadata.len(), used: metadata.modified().ok()?, pins: 0 }))
        };
        fs::read_dir(self.folder.join("copies")).into_iter().flatten().flatten().filter_map(copy).collect()
    }

    /// Makes the files of `pattern` readable below the folder that it gives.
    pub fn provide(
        &self,
        pattern: &str,
        files: &[File],
        limit: u64,
        pins: &Pins,
        fetch: impl Fn(&File, &mut dyn Write) -> Result<()> + Sync,
    ) -> Result<PathBuf> {
        let store = self.folder.join("copies");
        let links = self.folder.join("links").join(Digest::of([pattern]).to_string());
        let wanted: Vec<(&File, PathBuf)> =
            files.iter().map(|file| (file, store.join(file.version.and(&file.path).to_string()))).collect();
        let needed: u64 = files.iter().map(|file| file.size).sum();
        let too_large = |bytes| {
            format!("{} needs {} of disk, and `cache_size` allows {}", shown(pattern), ByteSize(bytes), ByteSize(limit))
        };
        if needed > limit {
            return Err(
                Fault::in_data(format!("{}; raise it, or read the files as partitions", too_large(needed))).into()
            );
        }
        let pin = self.pin(&wanted, &links);
        let in_use = self.make_room(limit);
        if in_use > limit {
            return Err(Fault::passing(format!("with the other files in use, {}", too_large(in_use))).into());
        }
        fs::create_dir_all(&store).with_context(|| format!("cannot create {}", store.display()))?;
        let each = in_parallel(&wanted, |(file, copy)| {
            if !copy.exists() {
                let mut partial = tempfile::NamedTempFile::new_in(&store)?;
                fetch(file, &mut partial)?;
                let size = partial.persist(copy)?.metadata()?.len();
                self.contents
                    .lock()
                    .copies
                    .get_or_insert_default()
                    .entry(copy.clone())
                    .and_modify(|known| known.size = size);
            }
            link(copy, &links.join(relative(&file.path)))
        });
        each.into_iter().collect::<Result<()>>()?;
        pins.0.lock().push(pin);
        Ok(links)
    }

    fn pin(&self, wanted: &[(&File, PathBuf)], links: &Path) -> Pin {
        let mut contents = self.contents.lock();
        *contents.links.entry(links.to_owned()).or_default() += 1;
        let copies = contents.copies.get_or_insert_with(|| self.read_folder());
        for (file, path) in wanted {
            let copy = copies.entry(path.clone()).or_insert(Copy { size: file.size, used: SystemTime::now(), pins: 0 });
            copy.used = SystemTime::now();
            copy.pins += 1;
        }
        Pin {
            contents: self.contents.clone(),
            copies: wanted.iter().map(|(_, path)| path.clone()).collect(),
            links: links.to_owned(),
        }
    }

    /// Deletes the copies that were used longest ago. Gives the size of those that are left.
    fn make_room(&self, limit: u64) -> u64 {
        let mut contents = self.contents.lock();
        let copies = contents.copies.get_or_insert_default();
        let mut total: u64 = copies.values().map(|copy| copy.size).sum();
        let unused = copies.iter().filter(|(_, copy)| total > limit && copy.pins == 0);
        let mut unused: Vec<(SystemTime, PathBuf)> = unused.map(|(path, copy)| (copy.used, path.clone())).collect();
        unused.sort_by(|one, other| other.cmp(one));
        while let Some((_, path)) = unused.pop()
            && total > limit
        {
            total -= copies.remove(&path).map_or(0, |copy| copy.size);
            let _ = fs::remove_file(path);
        }
        total
    }
}

fn link(copy: &Path, place: &Path) -> Result<()> {
    match fs::create_dir_all(place.parent().unwrap_or(place)).and_then(|()| fs::hard_link(copy, place)) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists && place.is_file() => Ok(()),
        linked => linked.with_context(|| format!("cannot create {}", place.display())),
    }
}
