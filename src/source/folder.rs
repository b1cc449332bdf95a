//! Snapshots of a folder. A file is read again only when its stamp has changed.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};

use crate::diagnostic::Diagnostic;
use crate::inputs::Stamp;
use crate::refuse;
use crate::snapshot::{self, Content, LARGEST_FILE, Snapshot};

/// Files by which build caches and Python environments make themselves known.
const FOREIGN_FOLDER_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub struct Folder {
    /// As given. It is resolved for each snapshot, since it may be a link that gets swapped.
    pub path: PathBuf,
    /// The folders that the last snapshot searched.
    pub searched: Vec<PathBuf>,
    known: HashMap<String, (Stamp, Content)>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), searched: Vec::new(), known: HashMap::new() }
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let root = match fs::canonicalize(&self.path) {
            Ok(root) if root.is_dir() => root,
            _ => refuse!("the project folder {} does not exist", self.path.display()),
        };
        let relative = |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_string_lossy().into_owned();
        let is_searched = |entry: &DirEntry| {
            let is_foreign = || FOREIGN_FOLDER_MARKS.iter().any(|mark| entry.path().join(mark).exists());
            entry.depth() == 0
                || !entry.file_type().is_dir()
                || (snapshot::is_searched_folder(&relative(entry.path())) && !is_foreign())
        };
        let mut snapshot = Snapshot { root: root.clone(), ..Snapshot::default() };
        let mut earlier = std::mem::take(&mut self.known);
        self.searched.clear();
        for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_searched) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.depth() == 0 => return Err(error.into()),
                Err(error) => {
                    tracing::debug!("passed over: {error}");
                    continue;
                }
            };
            if entry.file_type().is_dir() {
                self.searched.push(entry.into_path());
                continue;
            }
            if !entry.file_type().is_file() || !snapshot::is_definition_file(&entry.file_name().to_string_lossy()) {
                continue;
            }
            let (path, Ok(metadata)) = (relative(entry.path()), entry.metadata()) else { continue };
            let stamp = Stamp::of(&metadata);
            let known = earlier.remove(&path).filter(|(known, _)| *known == stamp).map(|(_, content)| content);
            let is_trusted = known.is_some() || stamp.is_settled();
            let Some(content) = known.or_else(|| read(entry.path(), &path)) else { continue };
            self.known.extend(is_trusted.then(|| (path.clone(), (stamp, content.clone()))));
            snapshot.files.insert(path, content);
        }
        Ok(snapshot)
    }
}

/// `None` if there is no such file. `name` is what errors call it.
pub fn read(location: &Path, name: &str) -> Option<Content> {
    if fs::metadata(location).is_ok_and(|metadata| metadata.len() > LARGEST_FILE) {
        return Some(Err(snapshot::too_large(name)));
    }
    match fs::read(location) {
        Ok(bytes) => Some(snapshot::decode(name, &bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => Some(Err(Diagnostic::new(name, 1, format!("the file cannot be read: {error}")))),
    }
}
