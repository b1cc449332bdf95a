//! A commit unpacked on disk, so that the engine can read its data files. It outlives the clone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use git2::Repository;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::tree::Tree;
use crate::error::{Context, Error, Result};
use crate::snapshot::{Commit, Snapshot};

pub struct Checkout {
    pub folder: PathBuf,
    manifest_file: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// `None` while files are being changed.
    commit: Option<Commit>,
    /// Each file's blob, or an empty string where that is not certain.
    files: BTreeMap<String, String>,
}

pub enum UnpackError {
    /// The clone lacks a file of the commit.
    Repository(Error),
    Disk(Error),
}

impl From<Error> for UnpackError {
    fn from(error: Error) -> Self {
        Self::Disk(error)
    }
}

impl From<UnpackError> for Error {
    fn from(error: UnpackError) -> Self {
        let (UnpackError::Repository(error) | UnpackError::Disk(error)) = error;
        error
    }
}

impl Checkout {
    pub fn new(parent: &Path) -> Self {
        Self { folder: parent.join("checkout"), manifest_file: parent.join("checkout.json") }
    }

    fn manifest(&self) -> Option<Manifest> {
        serde_json::from_slice(&fs::read(&self.manifest_file).ok()?).ok()
    }

    fn save(&self, manifest: &Manifest) -> Result<()> {
        let draft = self.manifest_file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(manifest)?)?;
        Ok(fs::rename(draft, &self.manifest_file)?)
    }

    pub fn is_there(&self) -> bool {
        self.manifest_file.exists() && self.folder.exists()
    }

    /// The commit that is unpacked, if all of it is.
    pub fn snapshot(&self, subdir: &str) -> Option<Snapshot> {
        let manifest =
            self.manifest().filter(|manifest| manifest.files.keys().all(|path| self.folder.join(path).exists()))?;
        let snapshot = Folder::new(&self.folder.join(subdir)).snapshot().ok()?;
        Some(Snapshot { commit: Some(manifest.commit?), ..snapshot })
    }

    /// Writes only the files that differ, so the others keep their stamps and are not read again.
    pub fn update(&self, repository: &Repository, tree: &Tree) -> Result<(), UnpackError> {
        let mut manifest = self.manifest().unwrap_or_default();
        if manifest.files.is_empty() && self.folder.exists() {
            fs::remove_dir_all(&self.folder).map_err(Error::from)?;
        }
        fs::create_dir_all(&self.folder).map_err(Error::from)?;
        let wanted: BTreeMap<String, String> =
            tree.files.iter().map(|(path, id)| (path.clone(), id.to_string())).collect();
        let is_current =
            |path: &String| manifest.files.get(path) == wanted.get(path) && self.folder.join(path).exists();
        let gone = manifest.files.keys().filter(|path| !wanted.contains_key(*path));
        let stale: Vec<String> = gone.chain(wanted.keys().filter(|path| !is_current(path))).cloned().collect();
        manifest.commit = None;
        manifest.files.extend(stale.iter().map(|path| (path.clone(), String::new())));
        self.save(&manifest)?;
        for path in &stale {
            let location = self.folder.join(path);
            let Some(id) = tree.files.get(path) else {
                let _ = fs::remove_file(&location);
                // A file may be about to take the place of a folder that is now empty.
                let mut folders = location.ancestors().skip(1).take_while(|folder| *folder != self.folder);
                let _ = folders.try_for_each(fs::remove_dir);
                continue;
            };
            let blob = repository.find_blob(*id).map_err(|error| UnpackError::Repository(error.into()))?;
            fs::create_dir_all(location.parent().unwrap_or(&self.folder))
                .and_then(|()| fs::write(&location, blob.content()))
                .with_context(|| format!("cannot unpack {path}"))?;
        }
        Ok(self.save(&Manifest { commit: Some(tree.commit.clone()), files: wanted })?)
    }
}
