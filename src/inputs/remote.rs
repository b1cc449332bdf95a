//! Files in buckets and on the web: what is there, as last listed.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use globset::GlobBuilder;
use parking_lot::Mutex;

use super::buckets::{Buckets, Properties};
use super::by_products::is_by_product;
use super::{File, Freshness, web};
use crate::cancel::Cancel;
use crate::error::{Context, Result, bail};
use crate::fault::Fault;
use crate::secrets::{redact, redact_credentials};

/// How much of a bucket one listing covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Extent {
    Object,
    Folder,
    Tree,
}

#[derive(Clone)]
struct Listing {
    at: Instant,
    files: Result<Arc<BTreeMap<String, File>>, Fault>,
}

#[derive(Default)]
pub struct Remote {
    buckets: Buckets,
    listings: Mutex<HashMap<(String, Extent), Listing>>,
}

pub struct Asking<'a> {
    pub properties: &'a Properties,
    pub freshness: Freshness,
    pub interval: Duration,
    pub cancel: &'a Cancel,
}

pub fn is_on_the_web(url: &str) -> bool {
    url.starts_with("http")
}

/// Where the first wildcard stands, or the end.
fn literal_length(pattern: &str) -> usize {
    if is_on_the_web(pattern) {
        return pattern.len();
    }
    pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())
}

/// A URL can hold a signature.
pub fn shown(url: &str) -> String {
    match url.split_once('?') {
        Some((start, _)) if is_on_the_web(url) => redact_credentials(start),
        _ => redact_credentials(url),
    }
}

fn folder_of(url: &str) -> &str {
    &url[..url.rfind('/').map_or(0, |slash| slash + 1)]
}

impl Remote {
    /// The files that a URL or glob names, in order. A folder names every file below it.
    pub fn list(&self, pattern: &str, asking: &Asking<'_>) -> Result<Vec<File>> {
        // A name that looks like a glob is only a name when an object has it.
        let known = self
            .freshest(pattern, Extent::Object, asking)
            .and_then(|listing| listing.files.ok()?.get(pattern).cloned());
        if let Some(file) = known {
            return Ok(vec![file]);
        }
        let (literal, rest) = pattern.split_at(literal_length(pattern));
        let below = |files: Arc<BTreeMap<String, File>>, start: &str| {
            let range = files.range(start.to_owned()..).take_while(|(url, _)| url.starts_with(start));
            // Some tools mark a folder with an empty object of its name.
            let is_marker = |file: &File| {
                let folder = format!("{}/", file.path.trim_end_matches('/'));
                file.size == 0 && files.range(folder.clone()..).next().is_some_and(|(url, _)| url.starts_with(&folder))
            };
            let fixed = folder_of(start).len();
            let is_data = |file: &&File| {
                !is_by_product(&file.path[fixed..], pattern.get(fixed..).unwrap_or_default()) && !is_marker(file)
            };
            Vec::from_iter(range.map(|(_, file)| file).filter(is_data).cloned())
        };
        if rest.is_empty() {
            let folder = format!("{}/", pattern.trim_end_matches('/'));
            let is_bucket = folder.matches('/').count() == 3 && !is_on_the_web(pattern);
            let object = (!is_bucket).then(|| self.listing(pattern, Extent::Object, asking)).transpose()?;
            return match object.and_then(|files| files.get(pattern).cloned()) {
                Some(file) => Ok(vec![file]),
                None => Ok(below(self.listing(&folder, Extent::Tree, asking)?, &folder)),
            };
        }
        if literal.matches('/').count() <= 2 {
            bail!("`{}` must name its bucket in full", shown(pattern));
        }
        let glob = GlobBuilder::new(pattern).literal_separator(true).allow_unclosed_class(true).build();
        let glob = glob.with_context(|| format!("`{}` is not a valid glob", shown(pattern)))?.compile_matcher();
        let extent = if rest.contains('/') || rest.contains("**") { Extent::Tree } else { Extent::Folder };
        let mut files = below(self.listing(folder_of(literal), extent, asking)?, literal);
        files.retain(|file| glob.is_match(&file.path));
        Ok(files)
    }

    /// The newest listing that covers a place, unless it is due again. A partition's files are then
    /// never read as they were before its list was.
    fn freshest(&self, place: &str, extent: Extent, asking: &Asking<'_>) -> Option<Listing> {
        let trees = place.match_indices('/').map(|(slash, _)| (&place[..=slash], Extent::Tree));
        let folder = (extent != Extent::Tree).then(|| (folder_of(place), Extent::Folder));
        let listings = self.listings.lock();
        let covering = trees.chain(folder).filter_map(|(start, extent)| listings.get(&(start.to_owned(), extent)));
        let newest = covering
            .filter(|listing| listing.files.is_ok())
            .chain(listings.get(&(place.to_owned(), extent)))
            .max_by_key(|listing| listing.at);
        newest.filter(|listing| !asking.freshness.is_due(listing.at, listing.files.is_ok(), asking.interval)).cloned()
    }

    fn listing(&self, place: &str, extent: Extent, asking: &Asking<'_>) -> Result<Arc<BTreeMap<String, File>>> {
        if let Some(known) = self.freshest(place, extent, asking) {
            return Ok(known.files?);
        }
        let (at, Asking { properties, cancel, .. }) = (Instant::now(), asking);
        let found = match extent {
            _ if is_on_the_web(place) => web::head(place).map(|file| vec![file]),
            Extent::Object => self.buckets.head(place, properties, cancel).map(Vec::from_iter),
            _ => self.buckets.list(place, extent == Extent::Tree, properties, cancel),
        };
        let files = match found {
            Err(error) if error.is_stop() => return Err(error),
            Err(error) => Err(Fault::passing(redact(&format!("cannot list {}: {error}", shown(place))))),
            Ok(files) => Ok(Arc::new(files.into_iter().map(|file| (file.path.clone(), file)).collect())),
        };
        self.listings.lock().insert((place.to_owned(), extent), Listing { at, files: files.clone() });
        Ok(files?)
    }

    pub fn fetch(&self, file: &File, into: &mut dyn Write, properties: &Properties, cancel: &Cancel) -> Result<()> {
        let fetched = match is_on_the_web(&file.path) {
            true => web::fetch(file, into, cancel),
            false => self.buckets.fetch(file, into, properties, cancel),
        };
        match fetched {
            Ok(true) => Ok(()),
            Ok(false) => {
                self.listings.lock().retain(|(place, _), _| !file.path.starts_with(place));
                Err(Fault::passing(format!("{} changed while it was read", shown(&file.path))).into())
            }
            Err(error) if error.is_stop() => Err(error),
            Err(error) => Err(Fault::passing(redact(&format!("cannot fetch {}: {error}", shown(&file.path)))).into()),
        }
    }
}
