//! A project's definition files at one moment. Data files stay on disk, under `root`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, line_at};

pub const LARGEST_FILE: u64 = 8 * 1024 * 1024;

/// A file's text, or why it has none.
pub type Content = Result<Arc<str>, Diagnostic>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Where relative paths in SQL start.
    pub root: PathBuf,
    /// By path from the root, with forward slashes.
    pub files: BTreeMap<String, Content>,
    pub commit: Option<Commit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
}

impl Commit {
    pub fn short_id(&self) -> &str {
        &self.id[..self.id.len().min(8)]
    }
}

impl Snapshot {
    pub fn kind(&self) -> ProjectKind {
        ProjectKind::of(|name| self.files.contains_key(name))
    }
    pub fn text(&self, path: &str) -> Result<Option<&Arc<str>>, Diagnostic> {
        self.files.get(path).map(|content| content.as_ref().map_err(Clone::clone)).transpose()
    }
}

pub fn extension(path: &str) -> String {
    let name = file_name(path);
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_lowercase()
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn without_extension(path: &str) -> &str {
    match file_name(path).rsplit_once('.') {
        Some((_, extension)) => &path[..path.len() - extension.len() - 1],
        None => path,
    }
}

/// Whether a folder can hold definitions. `path` starts at the project root.
pub fn is_searched_folder(path: &str) -> bool {
    let name = file_name(path);
    !name.starts_with('.') && !matches!(name, "node_modules" | "__MACOSX") && path != "tmp"
}

/// Either file makes a folder a Dataform project.
pub const DATAFORM_SETTINGS: [&str; 2] = ["workflow_settings.yaml", "dataform.json"];

/// Which files of a folder are definitions. Rill's models can stand in any project.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProjectKind {
    #[default]
    Rill,
    /// Also whatever JavaScript can `require`.
    Dataform,
}

impl ProjectKind {
    pub fn of(has_file: impl Fn(&str) -> bool) -> Self {
        if DATAFORM_SETTINGS.into_iter().any(has_file) { Self::Dataform } else { Self::Rill }
    }

    pub fn is_definition_file(self, path: &str) -> bool {
        let name = file_name(path);
        let is_definition = match (self, extension(path).as_str()) {
            (_, "sql" | "yaml" | "yml") | (Self::Dataform, "js" | "sqlx" | "ipynb") => true,
            (Self::Dataform, "json" | "md") => !path.starts_with("data/") && name != "package-lock.json",
            _ => false,
        };
        name == ".env" || name == DATAFORM_SETTINGS[1] || (is_definition && !name.starts_with(['.', '#', '~']))
    }
}

/// The packages that a `package.json` depends on, but for Dataform's own compiler.
pub fn package_dependencies(manifest: &Content) -> Vec<String> {
    let manifest: serde_json::Value =
        manifest.as_ref().ok().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let names = manifest["dependencies"].as_object().into_iter().flat_map(|dependencies| dependencies.keys());
    names
        .filter(|name| !name.starts_with("@dataform/") && !name.split('/').any(|part| part.is_empty() || part == ".."))
        .cloned()
        .collect()
}

pub fn too_large(path: &str) -> Diagnostic {
    Diagnostic::new(path, 1, format!("the file is larger than {} MiB", LARGEST_FILE >> 20))
        .hint("if it is no definition, list it under `ignore_paths` in rill.yaml")
}

pub fn decode(path: &str, bytes: &[u8]) -> Content {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(Diagnostic::new(path, line, "the file is not valid UTF-8").hint("save it with the UTF-8 encoding"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").into())
}
