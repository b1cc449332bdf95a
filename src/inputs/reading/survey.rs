//! What a file's content was found to be, and the memory that saves looking at it again.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, BufRead, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use lru::LruCache;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::seen::Field;
use super::{RULES, csv, json};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::fault::Fault;

const GZIP_MARK: &[u8] = &[0x1f, 0x8b];
const MOST_REMEMBERED: NonZeroUsize = NonZeroUsize::new(200_000).expect("it is not zero");

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Survey {
    pub fields: Vec<Field>,
    pub layout: Layout,
    /// A column, and a line of it, in which a point or comma could mark decimals or thousands.
    pub doubt: Option<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Layout {
    /// It has no rows and no columns.
    Empty,
    /// It is of a kind that only the engine knows how to read.
    Unknown,
    Csv(csv::Layout),
    Json(json::Layout),
    /// With the type of each column.
    Parquet(Vec<String>),
}

impl Survey {
    pub fn without_fields(layout: Layout) -> Self {
        Self { fields: Vec::new(), layout, doubt: None }
    }
}

/// A file on this machine, and what messages call it.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub location: &'a Path,
    pub name: &'a str,
}

impl Local<'_> {
    /// Its text from the start, without a byte order mark. Gives whether it had one, too.
    pub fn open(&self) -> io::Result<(impl Read + use<>, bool)> {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        let mut file = io::BufReader::new(fs::File::open(self.location)?);
        let is_packed = file.fill_buf()?.starts_with(GZIP_MARK);
        let mut text: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut start = Vec::new();
        text.by_ref().take(MARK.len() as u64).read_to_end(&mut start)?;
        let has_mark = start == MARK;
        Ok((io::Cursor::new(if has_mark { Vec::new() } else { start }).chain(text), has_mark))
    }
}

pub fn misread(name: &str, line: u64, message: &str, hint: &str) -> Error {
    Fault::in_data(format!("{name}:{line}: {message}\n{hint}")).into()
}

/// By the digest of a file's content and of the options under which it was looked at.
#[derive(Default)]
pub struct Surveys {
    file: Option<PathBuf>,
    /// `None` until it is first needed.
    known: Mutex<Option<Known>>,
}

struct Known {
    by_content: LruCache<Digest, Arc<Survey>>,
    /// Most files of a table are alike, and share one.
    distinct: HashSet<Arc<Survey>>,
    is_saved: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    rules: u32,
    surveys: Vec<Arc<Survey>>,
    /// Each with the place of its survey, the longest unused first.
    contents: Vec<(Digest, usize)>,
}

impl Surveys {
    pub fn at(file: PathBuf) -> Self {
        Self { file: Some(file), known: Mutex::default() }
    }

    fn known(&self) -> MappedMutexGuard<'_, Known> {
        MutexGuard::map(self.known.lock(), |known| known.get_or_insert_with(|| self.load()))
    }

    fn load(&self) -> Known {
        let saved = self.file.as_ref().and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        let saved = saved.filter(|saved: &Saved| saved.rules == RULES).unwrap_or_default();
        let mut by_content = LruCache::sparse(MOST_REMEMBERED);
        for (content, place) in saved.contents {
            if let Some(survey) = saved.surveys.get(place) {
                by_content.put(content, survey.clone());
            }
        }
        Known { by_content, distinct: HashSet::from_iter(saved.surveys), is_saved: true }
    }

    pub(super) fn get(&self, key: Digest) -> Option<Arc<Survey>> {
        self.known().by_content.get(&key).cloned()
    }

    pub(super) fn put(&self, key: Digest, survey: Arc<Survey>) -> Arc<Survey> {
        let mut known = self.known();
        let survey = known.distinct.get(&survey).cloned().unwrap_or(survey);
        known.distinct.insert(survey.clone());
        known.by_content.put(key, survey.clone());
        known.is_saved = false;
        survey
    }

    pub fn save(&self) -> Result<()> {
        let mut known = self.known.lock();
        let (Some(file), Some(known)) = (&self.file, known.as_mut().filter(|known| !known.is_saved)) else {
            return Ok(());
        };
        let mut saved = Saved { rules: RULES, ..Saved::default() };
        let mut places = HashMap::new();
        for (content, survey) in known.by_content.iter().rev() {
            let place = *places.entry(Arc::as_ptr(survey)).or_insert(saved.surveys.len());
            if place == saved.surveys.len() {
                saved.surveys.push(survey.clone());
            }
            saved.contents.push((*content, place));
        }
        fs::write(file, serde_json::to_vec(&saved)?)?;
        known.distinct = HashSet::from_iter(saved.surveys);
        known.is_saved = true;
        Ok(())
    }
}
