//! The files of one commit, read from git's objects.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use git2::{FileMode, Oid, Repository, TreeWalkMode, TreeWalkResult};

use crate::diagnostic::Diagnostic;
use crate::error::Result;
use crate::snapshot::{self, Commit, Content, LARGEST_FILE, ProjectKind, Snapshot};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const LARGEST_LFS_POINTER: usize = 1024;

pub struct Tree {
    pub commit: Commit,
    /// Every file of the repository. A link stands as a copy of what it points to.
    pub files: BTreeMap<String, Oid>,
    /// What keeps the project from being read whole.
    pub errors: Vec<Diagnostic>,
    /// Empty, or ending in a slash.
    prefix: String,
}

/// The text of blobs, so that a commit costs only the files that it changes.
#[derive(Default)]
pub struct Blobs(HashMap<(String, Oid, bool), Option<Content>>);

pub fn describe(commit: &git2::Commit<'_>) -> Commit {
    let author = String::from_utf8_lossy(commit.author().name_bytes()).into_owned();
    let subject = String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default());
    Commit { id: commit.id().to_string(), author, subject: crate::secrets::redact(&subject) }
}

impl Tree {
    pub fn read(repository: &Repository, id: Oid, subdir: &str) -> Result<Self> {
        let commit = repository.find_object(id, None)?.peel_to_commit()?;
        let mut tree = Self {
            commit: describe(&commit),
            files: BTreeMap::new(),
            errors: Vec::new(),
            prefix: if subdir.is_empty() { String::new() } else { format!("{subdir}/") },
        };
        let mut links = Vec::new();
        commit.tree()?.walk(TreeWalkMode::PreOrder, |folder, entry| {
            let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
            let path = format!("{folder}{name}");
            match entry.filemode() {
                _ if matches!(name.as_str(), "" | "." | "..") || name.contains('/') => {
                    tree.refuse(&path, "this is not a valid file name", "rewrite the commit without it");
                    return TreeWalkResult::Skip;
                }
                mode if mode == i32::from(FileMode::Tree) => {}
                mode if mode == i32::from(FileMode::Link) => links.push((path, entry.id())),
                mode if mode == i32::from(FileMode::Commit) => {
                    tree.refuse(
                        &path,
                        "this is a submodule, and submodules are not read",
                        "commit its files here, as with `git subtree`",
                    );
                }
                _ => drop(tree.files.insert(path, entry.id())),
            }
            TreeWalkResult::Ok
        })?;
        for (path, id) in links {
            tree.follow_link(&path, &String::from_utf8_lossy(repository.find_blob(id)?.content()));
        }
        if !tree.prefix.is_empty() && !tree.files.keys().any(|path| path.starts_with(&tree.prefix)) {
            tree.errors.push(Diagnostic::new(subdir, 1, "the commit has no such folder"));
        }
        Ok(tree)
    }

    /// Only what lies within the project, or holds it, can spoil it.
    fn refuse(&mut self, path: &str, message: &str, hint: &str) {
        let name =
            path.strip_prefix(&self.prefix).or_else(|| self.prefix.starts_with(&format!("{path}/")).then_some(path));
        self.errors.extend(name.map(|name| Diagnostic::new(name, 1, message).hint(hint)));
    }

    fn follow_link(&mut self, path: &str, target: &str) {
        let mut parts: Vec<&str> = path.split('/').collect();
        parts.pop();
        let stays_inside = !target.starts_with('/')
            && target.split('/').all(|part| match part {
                "" | "." => true,
                ".." => parts.pop().is_some(),
                name => {
                    parts.push(name);
                    true
                }
            });
        let target = parts.join("/");
        let below =
            self.files.range(target.clone()..).map_while(|(other, id)| Some((other.strip_prefix(&target)?, *id)));
        let copies: Vec<_> = below
            .filter(|(rest, _)| rest.is_empty() || rest.starts_with('/'))
            .map(|(rest, id)| (format!("{path}{rest}"), id))
            .collect();
        if stays_inside && !copies.is_empty() {
            self.files.extend(copies);
        } else {
            self.refuse(
                path,
                "this link points to nothing in the commit",
                "only committed content counts; name outside data by its full path",
            );
        }
    }

    /// `checkout` is the folder in which the commit is, or will be, unpacked.
    pub fn snapshot(&mut self, repository: &Repository, checkout: &Path, blobs: &mut Blobs) -> Result<Snapshot> {
        let root = checkout.join(&self.prefix).components().collect();
        let mut snapshot = Snapshot { root, commit: Some(self.commit.clone()), files: BTreeMap::new() };
        let mut earlier = std::mem::take(&mut blobs.0);
        let kind = ProjectKind::of(|name| self.files.contains_key(&format!("{}{name}", self.prefix)));
        for (path, id) in self.files.iter().filter_map(|(path, id)| Some((path.strip_prefix(&self.prefix)?, *id))) {
            let is_definition = is_definition(path, kind);
            let key = (path.to_owned(), id, is_definition);
            let content = earlier.remove(&key).map_or_else(|| content_of(repository, path, id, is_definition), Ok)?;
            match &content {
                Some(Err(error)) if !is_definition => self.errors.push(error.clone()),
                content => snapshot.files.extend(content.clone().map(|content| (path.to_owned(), content))),
            }
            blobs.0.insert(key, content);
        }
        Ok(snapshot)
    }
}

fn is_definition(path: &str, kind: ProjectKind) -> bool {
    let is_package = |folder: &str| {
        kind == ProjectKind::Dataform && snapshot::file_name(folder) == "node_modules" && !path.contains("/@dataform/")
    };
    let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
    kind.is_definition_file(path) && folders.all(|folder| snapshot::is_searched_folder(folder) || is_package(folder))
}

/// `None` for a data file that is in order.
fn content_of(repository: &Repository, path: &str, id: Oid, is_definition: bool) -> Result<Option<Content>> {
    let (size, _) = repository.odb()?.read_header(id)?;
    let is_picture = matches!(snapshot::extension(path).as_str(), "png" | "jpg" | "jpeg" | "gif" | "pdf" | "mp4");
    if size <= LARGEST_LFS_POINTER && !is_picture && repository.find_blob(id)?.content().starts_with(LFS_POINTER) {
        let error =
            Diagnostic::new(path, 1, "this is a Git LFS pointer, and LFS is not read").hint("commit the file itself");
        return Ok(Some(Err(error)));
    }
    Ok(match is_definition {
        true if size as u64 > LARGEST_FILE => Some(Err(snapshot::too_large(path))),
        true => Some(snapshot::decode(path, repository.find_blob(id)?.content())),
        false => None,
    })
}
