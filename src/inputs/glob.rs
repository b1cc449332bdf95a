//! Finds the local files that a path or glob names.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use super::by_products::is_by_product;
use crate::error::{Context, Result};
use crate::sql::references::escape_glob;

pub struct Entry {
    pub path: String,
    pub location: PathBuf,
    pub metadata: Metadata,
}

pub struct Walked {
    /// In the order of their paths.
    pub entries: Vec<Entry>,
    /// Whether the pattern also matches files that are no data.
    pub has_by_products: bool,
}

/// A folder or file, and a glob below it.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the pattern spells it.
    base: String,
    pub location: PathBuf,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    /// A part that looks like a glob is only a name when a file or folder has that name.
    pub fn new(root: &Path, text: &str) -> Result<Self> {
        let locate = |base: &str| match (base.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => root.join(base),
        };
        let mut base_end = 0;
        for part in text.split_inclusive('/') {
            if part.contains(['*', '?', '[', '{']) && !locate(&text[..base_end + part.len()]).exists() {
                break;
            }
            base_end += part.len();
        }
        let (base, rest) = text.split_at(base_end);
        let glob = (!rest.is_empty())
            .then(|| GlobBuilder::new(rest).literal_separator(true).allow_unclosed_class(true).build());
        let glob = glob.transpose().with_context(|| format!("`{text}` is not a valid glob"))?;
        Ok(Self { base: base.to_owned(), location: locate(base), glob: glob.map(|glob| glob.compile_matcher()) })
    }

    pub fn for_engine(&self, is_absolute: bool) -> String {
        let base = if is_absolute { self.location.to_string_lossy() } else { self.base.as_str().into() };
        escape_glob(&base) + self.glob.as_ref().map_or("", |glob| glob.glob().glob())
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Whether it can name files below the first level of its folder.
    pub fn is_deep(&self) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.glob().glob().contains(['/']) || glob.glob().glob().contains("**"))
    }

    /// Whether a change at `location` can bear on what the pattern names.
    pub fn is_affected_by(&self, location: &Path) -> bool {
        match (location.strip_prefix(&self.location), &self.glob) {
            (Ok(rest), Some(glob)) => {
                glob.is_match(rest) || (self.is_deep() && !location.is_file()) || location == self.location
            }
            (Ok(_), None) => true,
            (Err(_), _) => self.location.starts_with(location),
        }
    }

    /// A folder with no glob names every file below it. A folder that cannot be read is an error,
    /// never an empty list.
    pub fn walk(&self) -> Result<Walked> {
        let text = self.glob.as_ref().map(|glob| glob.glob().glob());
        let depth = text.filter(|text| !text.contains("**")).map_or(usize::MAX, |text| text.split('/').count());
        let mut entries = Vec::new();
        let mut has_by_products = false;
        for found in WalkDir::new(&self.location).follow_links(true).max_depth(depth) {
            let is_gone = |error: &walkdir::Error| {
                error
                    .io_error()
                    .is_none_or(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
            };
            let found = match found {
                Err(error) if is_gone(&error) => continue,
                other => other?,
            };
            let rest = found.path().strip_prefix(&self.location)?;
            if !found.file_type().is_file() || self.glob.as_ref().is_some_and(|glob| !glob.is_match(rest)) {
                continue;
            }
            if is_by_product(&rest.to_string_lossy(), text.unwrap_or_default()) {
                has_by_products = true;
                continue;
            }
            let path = if found.depth() == 0 {
                self.base.clone()
            } else {
                Path::new(&self.base).join(rest).to_string_lossy().into_owned()
            };
            match found.metadata() {
                Err(error) if is_gone(&error) => {}
                metadata => entries.push(Entry { path, metadata: metadata?, location: found.into_path() }),
            }
        }
        entries.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(Walked { entries, has_by_products })
    }
}
