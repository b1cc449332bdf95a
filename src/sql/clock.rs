//! What a query does with the clock.

use std::collections::BTreeSet;

use super::Dialect;
use super::functions::{self, Function};
use super::tokens::{self, Token};

const TIMESTAMPS: &str = "now current_timestamp get_current_timestamp transaction_timestamp localtimestamp \
    current_localtimestamp current_datetime";
const CAST_WORDS: &str = "cast as :: ( ) timestamp timestamptz datetime";

/// In rising order of how much depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClockUse {
    #[default]
    None,
    /// It only notes when the rows were built, as `now() AS loaded_at` does.
    Stamp,
    /// Another day can give other rows or values.
    Date,
}

impl ClockUse {
    pub fn of(all: &[Token], dialect: Dialect) -> Self {
        let calls = (0..all.len()).filter(|index| reads_clock(all, *index, dialect));
        calls
            .map(|index| if stamp_at(all, index).is_some() { Self::Stamp } else { Self::Date })
            .max()
            .unwrap_or_default()
    }
}

/// The names of the columns in which it only notes the time.
pub fn stamps(all: &[Token], dialect: Dialect) -> BTreeSet<String> {
    let calls = (0..all.len()).filter(|index| reads_clock(all, *index, dialect));
    calls.filter_map(|index| Some(stamp_at(all, index)?.value.to_ascii_lowercase())).collect()
}

pub fn reads_clock(all: &[Token], index: usize, dialect: Dialect) -> bool {
    let token = &all[index];
    if token.kind != tokens::Kind::Word {
        false
    } else if !tokens::is_call(all, index) {
        functions::is_clock_keyword(&token.value) && !(index > 0 && all[index - 1].is_any(&[".", "as"]))
    } else if token.is("age") && dialect == Dialect::DuckDb {
        // With one argument, it measures from today.
        tokens::split_at_commas(tokens::inside(all, index + 1)).len() == 1
    } else {
        functions::classify(&token.value, dialect) == Function::Clock
    }
}

/// The call's alias, if it is a whole item of the outermost select list and nothing uses that alias.
fn stamp_at(all: &[Token], index: usize) -> Option<&Token> {
    let is_cast_word = |token: &&Token| functions::lists(CAST_WORDS, &token.value);
    let start = index - all[..index].iter().rev().take_while(is_cast_word).count();
    let alias = index + 1 + all[index + 1..].iter().take_while(is_cast_word).count();
    let depth =
        all[..start].iter().fold(0, |depth, token| depth + i32::from(token.opens()) - i32::from(token.closes()));
    let name = all.get(alias).filter(|name| name.is_name())?;
    let is_stamp = functions::lists(TIMESTAMPS, &all[index].value)
        && depth == 0
        && start > 0
        && all[start - 1].is_any(&["select", ","])
        && all.get(alias + 1).is_none_or(|next| next.is_any(&[",", "from"]))
        && all.iter().filter(|token| token.value.eq_ignore_ascii_case(&name.value)).count() == 1;
    is_stamp.then_some(name)
}
