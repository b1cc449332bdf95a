//! SQL is read once. Whoever asks about the same text again shares its tokens and its syntax tree.

use std::sync::{Arc, LazyLock, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;
use sqlparser::ast::Query;

use super::Dialect;
use super::lineage::Unproved;
use super::tokens::{SyntaxError, Token};

/// A tree takes about a hundred times the memory of its text, so only the latest texts are kept.
const MOST_BYTES_OF_TEXT: usize = 64 << 10;
/// What even the shortest text counts as.
const LEAST_BYTES: usize = 256;

/// What has been made of one text so far.
#[derive(Default)]
pub(super) struct Parsed {
    pub tokens: OnceLock<Result<Arc<[Token]>, SyntaxError>>,
    pub query: OnceLock<Result<Arc<Query>, Unproved>>,
}

struct Latest {
    texts: LruCache<String, Arc<Parsed>>,
    bytes: usize,
}

/// One for each dialect.
static LATEST: LazyLock<[Mutex<Latest>; 2]> =
    LazyLock::new(|| std::array::from_fn(|_| Mutex::new(Latest { texts: LruCache::unbounded(), bytes: 0 })));

impl Parsed {
    pub fn of(sql: &str, dialect: Dialect) -> Arc<Self> {
        let mut latest = LATEST[dialect as usize].lock();
        if let Some(known) = latest.texts.get(sql) {
            return known.clone();
        }
        while latest.bytes > MOST_BYTES_OF_TEXT
            && let Some((oldest, _)) = latest.texts.pop_lru()
        {
            latest.bytes -= oldest.len().max(LEAST_BYTES);
        }
        let parsed = Arc::<Self>::default();
        latest.bytes += sql.len().max(LEAST_BYTES);
        latest.texts.put(sql.to_owned(), parsed.clone());
        parsed
    }
}
