//! Points SQL at the files on this machine.

use std::path::{Path, PathBuf};

use super::filenames::{self, Copies};
use super::{File, Files, Pattern, Pins, cache, shown};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::fault::Fault;
use crate::snapshot::file_name;
use crate::sql::references::{FileReference, References, escape_glob, is_remote, is_url};
use crate::sql::{Dialect, comma_list, literal, tokens};

const DEFAULT_CACHE_SIZE: u64 = 10 << 30;

impl Files<'_> {
    /// With `is_stored`, as in a view, paths are made absolute, since other programs will run the SQL from elsewhere.
    pub(super) fn localized(&self, sql: &str, is_stored: bool, pins: &Pins, cancel: &Cancel) -> Result<String> {
        let (sql, copies) = self.with_local_paths(sql, is_stored, pins, cancel)?;
        if copies.is_empty() { Ok(sql) } else { filenames::with_urls(&sql, &copies) }
    }

    /// Fetches remote files, and keeps the engine from reading a bracket in a file's name as a glob.
    fn with_local_paths(
        &self,
        sql: &str,
        is_stored: bool,
        pins: &Pins,
        cancel: &Cancel,
    ) -> Result<(String, Vec<Copies>)> {
        if !is_stored && !sql.contains(['[', '?']) && !is_url(sql) {
            return Ok((sql.to_owned(), Vec::new()));
        }
        let mut edits = Vec::new();
        let mut all_copies = Vec::new();
        for FileReference { pattern, range, listing } in References::of(sql, Dialect::DuckDb)?.files {
            edits.extend(match listing {
                _ if range.is_empty() => None,
                Some(call) if is_remote(&pattern) => {
                    let names = comma_list(self.list(&pattern)?.iter().map(|file| literal(&file.path)));
                    Some((call, format!("(SELECT unnest([{names}]::VARCHAR[]) AS file)")))
                }
                _ if is_remote(&pattern) => {
                    let (local, copies) = self.fetch(&pattern, pins, cancel)?;
                    all_copies.push(copies);
                    Some((range, literal(&local)))
                }
                _ => {
                    let local = if is_url(&pattern) { None } else { Pattern::new(&self.root, &pattern).ok() };
                    let spelled = local.map(|local| local.for_engine(is_stored)).filter(|spelled| *spelled != pattern);
                    spelled.map(|spelled| (range, literal(&spelled)))
                }
            });
        }
        Ok((tokens::splice(sql, edits), all_copies))
    }

    /// Where a remote file's copy is, for as long as `pins` keep it.
    pub(super) fn copy_of(&self, file: &File, pins: &Pins, cancel: &Cancel) -> Result<PathBuf> {
        let (_, copies) = self.fetch(&file.path, pins, cancel)?;
        Ok(Path::new(&copies.folder).join(cache::relative(&file.path)))
    }

    /// Gives a local path or glob for the same files.
    pub(super) fn fetch(&self, pattern: &str, pins: &Pins, cancel: &Cancel) -> Result<(String, Copies)> {
        let files = self.list(pattern)?;
        let properties = &self.project.graph.setup.buckets;
        let limit = self.settings().cache_size.map_or(DEFAULT_CACHE_SIZE, |size| size.0);
        let folder = self.caches.copies.provide(pattern, &files, limit, pins, |file, into| {
            self.caches.remote.fetch(file, into, properties, cancel)
        })?;
        let scheme = pattern.split(':').next().unwrap_or_default().to_owned();
        let copies = Copies { folder: folder.to_string_lossy().into_owned(), scheme };
        let within = match files.as_slice() {
            [] => return Err(Fault::in_data(format!("no file matches {}", shown(pattern))).into()),
            [only] => escape_glob(&cache::relative(&only.path)),
            // Only these files are there. The engine tells their format by the end of the glob.
            [first, ..] => {
                let name = file_name(&first.path);
                let ends = name.match_indices('.').map(|(dot, _)| &name[dot..]);
                let mut ends = ends.filter(|end| files.iter().all(|file| file.path.ends_with(end)));
                format!("**/*{}", escape_glob(ends.next().unwrap_or_default()))
            }
        };
        Ok((format!("{}/{within}", escape_glob(&copies.folder)), copies))
    }
}
