//! Snapshots of a folder. A file is read again only when its stamp has changed.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::diagnostic::Diagnostic;
use crate::error::{Result, refuse};
use crate::snapshot::{self, Content, DATAFORM_SETTINGS, LARGEST_FILE, ProjectKind, Snapshot};
use crate::stamp::Stamp;

/// Files by which build caches and Python environments make themselves known.
const FOREIGN_FOLDER_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

type Known = HashMap<String, (Stamp, Content)>;

pub struct Folder {
    /// As given. It is resolved for each snapshot, since it may be a link that gets swapped.
    pub path: PathBuf,
    /// The folders that the last snapshot searched.
    pub searched: Vec<PathBuf>,
    known: Known,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), searched: Vec::new(), known: HashMap::new() }
    }

    /// Only the files that say which warehouse the project is for.
    pub fn settings(&self) -> Snapshot {
        let names = DATAFORM_SETTINGS.into_iter().chain([crate::compile::settings::FILE]);
        let files = names.filter_map(|name| Some((name.to_owned(), read(&self.path.join(name), name)?)));
        Snapshot { files: files.collect(), ..Snapshot::default() }
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let root = match fs::canonicalize(&self.path) {
            Ok(root) if root.is_dir() => root,
            _ => refuse!("the project folder {} does not exist", self.path.display()),
        };
        let mut snapshot = Snapshot { root: root.clone(), ..Snapshot::default() };
        let mut earlier = std::mem::take(&mut self.known);
        self.searched.clear();
        let kind = ProjectKind::of(|name| root.join(name).exists());
        self.search(&root, kind, &mut earlier, &mut snapshot)?;
        // Of `node_modules`, which can be huge, only what the project depends on is read.
        let dependencies = |snapshot: &Snapshot, folder: &str| {
            snapshot.files.get(&format!("{folder}package.json")).map(snapshot::package_dependencies)
        };
        let mut wanted: Vec<(String, String)> =
            dependencies(&snapshot, "").into_iter().flatten().map(|name| (String::new(), name)).collect();
        while let Some((dependent, name)) = wanted.pop() {
            let places = [format!("{dependent}node_modules/{name}/"), format!("node_modules/{name}/")];
            let Some(package) = places.into_iter().find(|package| root.join(package).join("package.json").exists())
            else {
                continue;
            };
            if dependencies(&snapshot, &package).is_none() {
                self.search(&root.join(&package), ProjectKind::Dataform, &mut earlier, &mut snapshot)?;
                wanted.extend(
                    dependencies(&snapshot, &package).into_iter().flatten().map(|name| (package.clone(), name)),
                );
            }
        }
        Ok(snapshot)
    }

    fn search(&mut self, folder: &Path, kind: ProjectKind, earlier: &mut Known, snapshot: &mut Snapshot) -> Result<()> {
        let root = snapshot.root.clone();
        let relative = |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_string_lossy().into_owned();
        let is_searched = |entry: &DirEntry| {
            let is_foreign = || FOREIGN_FOLDER_MARKS.iter().any(|mark| entry.path().join(mark).exists());
            entry.depth() == 0
                || !entry.file_type().is_dir()
                || (snapshot::is_searched_folder(&relative(entry.path())) && !is_foreign())
        };
        for entry in WalkDir::new(folder).follow_links(true).into_iter().filter_entry(is_searched) {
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
            let path = relative(entry.path());
            if !entry.file_type().is_file() || !kind.is_definition_file(&path) {
                continue;
            }
            let Ok(stamp) = entry.metadata().map(|metadata| Stamp::of(&metadata)) else { continue };
            let known = earlier.remove(&path).filter(|(known, _)| *known == stamp).map(|(_, content)| content);
            let is_trusted = known.is_some() || stamp.is_settled();
            let Some(content) = known.or_else(|| read(entry.path(), &path)) else { continue };
            self.known.extend(is_trusted.then(|| (path.clone(), (stamp, content.clone()))));
            snapshot.files.insert(path, content);
        }
        Ok(())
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
