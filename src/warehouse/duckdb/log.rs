//! The framing of DuckDB's write-ahead log.
//!
//! A log is a header, then entries of a size, a checksum and a body. DuckDB checks the checksums. But it
//! takes any fault in the framing for the end of a log that a kill cut short, and drops all that follows.

use std::sync::LazyLock;

use regex::bytes::Regex;

const FRAME: usize = 16;
/// The body of the entry that ends each commit.
const COMMIT_BODY: &[u8] = b"\x64\x00\x64\xff\xff";
/// A header that names no database, so that the log fits any.
const PLAIN_HEADER: &[u8] = b"\x64\x00\x62\x65\x00\x02\xff\xff";
const LONGEST_HEADER: usize = 64;

/// The length of the header, if it is whole.
fn header_length(log: &[u8]) -> Option<usize> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"[\x80-\xff]*[\x00-\x7f]";
        let pattern = format!(r"(?-u)^\x64\x00\x62\x65\x00\x02(\x66\x00\x10({number}){{16}}\x67\x00{number})?\xff\xff");
        Regex::new(&pattern).expect("valid pattern")
    });
    HEADER.find(log).map(|header| header.end())
}

/// The body of the entry at `offset`, if it lies within the log.
fn body_at(log: &[u8], offset: usize) -> Option<&[u8]> {
    let size = usize::try_from(u64::from_le_bytes(log.get(offset..offset + 8)?.try_into().ok()?)).ok()?;
    log.get(offset + FRAME..)?.get(..size).filter(|body| !body.is_empty())
}

/// Where each commit ends, and where the entries do.
fn walk(log: &[u8], mut offset: usize) -> (Vec<usize>, usize) {
    let mut commits = Vec::new();
    while let Some(body) = body_at(log, offset) {
        offset += FRAME + body.len();
        if body == COMMIT_BODY {
            commits.push(offset);
        }
    }
    (commits, offset)
}

/// How many commits end in `bytes`, whatever their framing.
pub fn count_commits(bytes: &[u8]) -> usize {
    let size = (COMMIT_BODY.len() as u64).to_le_bytes();
    let is_commit = |entry: &&[u8]| entry.ends_with(COMMIT_BODY) && entry.starts_with(&size);
    let whole = bytes.windows(FRAME + COMMIT_BODY.len()).filter(is_commit).count();
    // The last one counts though its size is damaged.
    let last = &bytes[bytes.len().saturating_sub(FRAME + COMMIT_BODY.len())..];
    whole + usize::from(last.ends_with(COMMIT_BODY) && !is_commit(&last))
}

/// The offset of a fault in the framing that a commit follows. A log that is only cut short has none.
pub fn damage(log: &[u8]) -> Option<usize> {
    let end = header_length(log).map_or(0, |start| walk(log, start).1);
    (count_commits(&log[end..]) > 0).then_some(end)
}

/// The log with a sound header, and only the commits that end by `limit`, an offset in the result.
pub fn salvage(log: &[u8], limit: usize) -> Vec<u8> {
    let is_entry = |offset: &usize| {
        body_at(log, *offset).is_some_and(|body| body.starts_with(b"\x64\x00") && body.ends_with(b"\xff\xff"))
    };
    let Some(start) = (PLAIN_HEADER.len()..LONGEST_HEADER).find(is_entry) else { return Vec::new() };
    let mut salvaged = [PLAIN_HEADER, &log[start..]].concat();
    let (commits, _) = walk(&salvaged, PLAIN_HEADER.len());
    salvaged.truncate(commits.into_iter().rfind(|end| *end <= limit).unwrap_or(0));
    salvaged
}
