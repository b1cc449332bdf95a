//! A query's text, cut into its select items and the frame around them.
//!
//! A column's digest takes in the frame and the exact text of each item that it depends on. So two
//! queries give a column the same digest only if they are the same but for other select items.

use std::sync::Arc;

use std::collections::BTreeMap;

use super::Unproved;
use crate::digest::Digest;
use crate::sql::Dialect;
use crate::sql::tokens::{self, Kind, Token};

const ENDS_SELECT_LIST: &[&str] = &[
    "from",
    "into",
    "where",
    "group",
    "having",
    "window",
    "qualify",
    "using",
    "order",
    "limit",
    "offset",
    "fetch",
    "for",
    "union",
    "except",
    "intersect",
    "|>",
    ";",
];

#[derive(Default)]
pub struct Outline {
    pub sql: String,
    tokens: Arc<[Token]>,
    /// All that stands outside the select lists.
    pub frame: Digest,
    /// The items of each list, by the offset of its `SELECT`. A list within an item is part of that item.
    lists: BTreeMap<usize, Vec<Digest>>,
}

impl Outline {
    pub fn of(sql: &str, dialect: Dialect) -> Result<Self, Unproved> {
        let all = tokens::tokenize(sql, dialect).map_err(|error| Unproved(error.message))?;
        let mut frame = Digest::default();
        let mut lists = BTreeMap::new();
        let mut frame_start = 0;
        let mut index = 0;
        while index < all.len() {
            if !all[index].is("select") || index > 0 && all[index - 1].is(".") {
                index += 1;
                continue;
            }
            let start = first_item(&all, index + 1);
            let end = end_of_list(&all, start);
            frame = frame.and(tokens::fingerprint(sql, &all[frame_start..start]));
            // The frame so far tells this list from an equal one at another level.
            let items = tokens::split_at_commas(&all[start..end]).into_iter();
            lists.insert(all[index].range.start, items.map(|item| frame.and(tokens::fingerprint(sql, item))).collect());
            frame_start = end;
            index = end;
        }
        frame = frame.and(tokens::fingerprint(sql, &all[frame_start..]));
        Ok(Self { sql: sql.to_owned(), tokens: all, frame, lists })
    }

    /// The digest of each of the `count` items that the parser found after the `SELECT` at `offset`.
    pub fn items(&self, offset: usize, count: usize) -> Vec<Digest> {
        match self.lists.get(&offset) {
            Some(items) if items.len() == count => items.clone(),
            // A comma within a type, as in `STRUCT<a, b>`, leaves it open which text is whose.
            Some(items) => vec![Digest::of(items); count],
            None => vec![Digest::default(); count],
        }
    }

    /// Whether the text has `printed` in it, token for token. The parser prints some things otherwise
    /// than it read them.
    pub fn contains(&self, printed: &str, dialect: Dialect) -> bool {
        let Ok(wanted) = tokens::tokenize(printed, dialect) else { return false };
        let is_same = |(own, other): (&Token, &Token)| match own.kind {
            Kind::Word => other.is(&own.value),
            _ if own.is("!=") => other.is("<>"),
            _ => self.sql[own.range.clone()] == printed[other.range.clone()],
        };
        !wanted.is_empty() && self.tokens.windows(wanted.len()).any(|own| own.iter().zip(&*wanted).all(is_same))
    }
}

/// Passes over `DISTINCT`, `DISTINCT ON (…)` and `AS STRUCT`, which belong to the frame.
fn first_item(all: &[Token], mut index: usize) -> usize {
    loop {
        match &all[index.min(all.len())..] {
            [word, ..] if word.is_any(&["distinct", "all"]) => index += 1,
            [word, open, ..] if word.is("on") && open.is("(") => index = tokens::closing(all, index + 1) + 1,
            [word, _, ..] if word.is("as") => index += 2,
            _ => return index,
        }
    }
}

fn end_of_list(all: &[Token], start: usize) -> usize {
    let mut index = start;
    while let Some(token) = all.get(index) {
        let previous = &all[index - 1];
        let is_within_item = previous.is_any(&[".", "as", "within"])
            || token.is("from") && previous.is("distinct")
            || token.is("except") && previous.is("*");
        if token.closes() || token.is_any(ENDS_SELECT_LIST) && !is_within_item {
            break;
        }
        index = 1 + if token.opens() { tokens::closing(all, index) } else { index };
    }
    index
}
