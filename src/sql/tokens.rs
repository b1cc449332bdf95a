//! SQL as tokens that know their place in the text: fingerprints, statements and splicing.

use std::collections::HashSet;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use sqlparser::tokenizer::{Location, Token as Lexeme, Tokenizer};

use super::Dialect;
use super::limits::DEEPEST_BRACKETS;
use super::parsed::Parsed;
use crate::digest::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedName,
    Text,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub kind: Kind,
    /// A word in lower case, a name or string without its quotes, or the token as written.
    pub value: String,
    pub range: Range<usize>,
}

impl Token {
    /// Whether this is the given keyword, in lower case, or the given punctuation.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Other) && self.value == text
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    pub fn opens(&self) -> bool {
        self.is_any(&["(", "[", "{"])
    }

    pub fn closes(&self) -> bool {
        self.is_any(&[")", "]", "}"])
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// Turns the parser's lines and columns into byte offsets. Quickest when asked in text order.
pub struct Offsets<'a> {
    text: &'a str,
    at: Location,
    offset: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: Location::new(1, 1), offset: 0 }
    }

    pub fn of(&mut self, wanted: Location) -> usize {
        if wanted < self.at {
            *self = Self::new(self.text);
        }
        for character in self.text[self.offset..].chars() {
            if self.at >= wanted {
                break;
            }
            self.offset += character.len_utf8();
            self.at = match character {
                '\n' => Location::new(self.at.line + 1, 1),
                _ => Location::new(self.at.line, self.at.column + 1),
            };
        }
        self.offset
    }
}

/// The tokens of `sql`, without comments and spacing.
pub fn tokenize(sql: &str, dialect: Dialect) -> Result<Arc<[Token]>, SyntaxError> {
    Parsed::of(sql, dialect).tokens.get_or_init(|| scan(sql, dialect).map(Arc::from)).clone()
}

fn scan(sql: &str, dialect: Dialect) -> Result<Vec<Token>, SyntaxError> {
    let lexemes = Tokenizer::new(&*dialect.grammar(), sql)
        .tokenize_with_location()
        .map_err(|error| SyntaxError { line: error.location.line as usize, message: error.message })?;
    let mut offsets = Offsets::new(sql);
    let mut tokens = Vec::with_capacity(lexemes.len() / 2);
    let mut depth = 0_usize;
    for lexeme in lexemes {
        let range = offsets.of(lexeme.span.start)..offsets.of(lexeme.span.end);
        let (kind, value) = match lexeme.token {
            Lexeme::Whitespace(_) | Lexeme::EOF => continue,
            Lexeme::Word(word) if dialect == Dialect::GoogleSql && word.quote_style.is_some() => {
                split_path(sql, range, &mut tokens);
                continue;
            }
            Lexeme::Word(word) if word.quote_style.is_some() => (Kind::QuotedName, word.value),
            Lexeme::Word(word) => (Kind::Word, word.value.to_ascii_lowercase()),
            Lexeme::SingleQuotedString(text)
            | Lexeme::EscapedStringLiteral(text)
            | Lexeme::DoubleQuotedString(text)
            | Lexeme::TripleSingleQuotedString(text)
            | Lexeme::TripleDoubleQuotedString(text)
            | Lexeme::SingleQuotedRawStringLiteral(text)
            | Lexeme::DoubleQuotedRawStringLiteral(text)
            | Lexeme::TripleSingleQuotedRawStringLiteral(text)
            | Lexeme::TripleDoubleQuotedRawStringLiteral(text) => (Kind::Text, text),
            Lexeme::DollarQuotedString(text) => (Kind::Text, text.value),
            _ => (Kind::Other, sql[range.clone()].to_owned()),
        };
        let token = Token { kind, value, range };
        depth = (depth + usize::from(token.opens())).saturating_sub(usize::from(token.closes()));
        if depth > DEEPEST_BRACKETS {
            let message = format!("brackets are nested more than {DEEPEST_BRACKETS} deep");
            return Err(SyntaxError { line: lexeme.span.start.line as usize, message });
        }
        tokens.push(token);
    }
    Ok(tokens)
}

/// In GoogleSQL, one pair of backticks can hold a whole path.
fn split_path(sql: &str, range: Range<usize>, tokens: &mut Vec<Token>) {
    let mut start = range.start;
    for part in sql[range.clone()].split('.') {
        let end = start + part.len();
        tokens.push(Token { kind: Kind::QuotedName, value: part.trim_matches('`').to_owned(), range: start..end });
        tokens.extend((end < range.end).then(|| Token {
            kind: Kind::Other,
            value: ".".to_owned(),
            range: end..end + 1,
        }));
        start = end + 1;
    }
}

/// Words whose case a formatter may change. Any other word could be naming a column.
const KEYWORDS: &str = "all and anti any array as asc asof at between bigint blob bool boolean both by case cast \
    collate columns cross cube current current_date current_timestamp date day days decimal desc distinct double else \
    end escape except exclude exists false filter first float following for from full group grouping having hour \
    hugeint ignore ilike in inner int integer intersect interval into is join json last lateral left like limit \
    materialized minute month name natural not null nulls numeric offset on or order outer over partition pivot \
    preceding qualify range real recursive rename replace right rollup row rows second select semi sets similar \
    smallint table text then time timestamp timestamptz tinyint to true unbounded union unpivot using uuid values \
    varchar week when where window with within year zone delete insert update set create drop \
    declare default elseif if begin merge matched int64 float64 string bytes datetime struct temp";

static FOLDED: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split_whitespace().collect());

/// Equal for two texts that differ only in comments, spacing and the case of keywords.
pub fn fingerprint(sql: &str, tokens: &[Token]) -> Digest {
    let end = tokens.iter().rposition(|token| !token.is(";")).map_or(0, |last| last + 1);
    Digest::of(tokens[..end].iter().enumerate().filter_map(|(index, token)| {
        let next_is = |texts: &[&str]| tokens.get(index + 1).is_some_and(|next| next.is_any(texts));
        if token.is(",") && next_is(&["from"]) {
            return None;
        }
        let is_alias =
            index > 0 && tokens[index - 1].is("as") && !next_is(&[")", "(", "["]) || next_is(&[":", ":=", "=>"]);
        let folds = token.kind == Kind::Word && !is_alias && (next_is(&["("]) || FOLDED.contains(token.value.as_str()));
        Some(if folds { token.value.as_str() } else { &sql[token.range.clone()] })
    }))
}

/// The items of a list. A comma within brackets parts none, and a last comma starts none.
pub fn split_at_commas(tokens: &[Token]) -> Vec<&[Token]> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut index = 0;
    while let Some(token) = tokens.get(index) {
        if token.is(",") {
            items.push(&tokens[start..index]);
            start = index + 1;
        }
        index = 1 + if token.opens() { closing(tokens, index) } else { index };
    }
    if start < tokens.len() {
        items.push(&tokens[start..]);
    }
    items
}

/// What stands between the bracket at `open` and the one that closes it.
pub fn inside(tokens: &[Token], open: usize) -> &[Token] {
    tokens.get(open + 1..closing(tokens, open)).unwrap_or_default()
}

/// Whether the token at `index` is a name that an opening parenthesis follows.
pub fn is_call(tokens: &[Token], index: usize) -> bool {
    tokens[index].is_name() && tokens.get(index + 1).is_some_and(|next| next.is("("))
}

/// The tokens of each statement.
pub fn statements(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.split(|token| token.is(";")).filter(|statement| !statement.is_empty())
}

/// The part of the text from the first of `tokens` to the last.
pub fn extent(tokens: &[Token]) -> Range<usize> {
    match (tokens.first(), tokens.last()) {
        (Some(first), Some(last)) => first.range.start..last.range.end,
        _ => 0..0,
    }
}

/// The index of the token that starts at `offset`.
pub fn starting_at(tokens: &[Token], offset: usize) -> Option<usize> {
    let index = tokens.partition_point(|token| token.range.start < offset);
    (tokens.get(index)?.range.start == offset).then_some(index)
}

/// The index of the bracket that closes the one at `open`, or the last index.
pub fn closing(tokens: &[Token], open: usize) -> usize {
    let mut depth = 0_usize;
    for (index, token) in tokens.iter().enumerate().skip(open) {
        if token.opens() {
            depth += 1;
        } else if token.closes() {
            depth = depth.saturating_sub(1);
        }
        if depth == 0 {
            return index;
        }
    }
    tokens.len().saturating_sub(1)
}

/// Replaces parts of `sql`. The ranges must not overlap.
pub fn splice(sql: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let mut edits: Vec<_> = edits.into_iter().collect();
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut spliced = String::with_capacity(sql.len());
    let mut copied = 0;
    for (range, replacement) in edits {
        spliced.push_str(&sql[copied..range.start]);
        spliced.push_str(&replacement);
        copied = range.end;
    }
    spliced + &sql[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(sql: &str) -> Digest {
        fingerprint(sql, &tokenize(sql, Dialect::DuckDb).unwrap())
    }

    #[test]
    fn formatting_is_not_logic() {
        assert_eq!(of("select sum(a) as é, from t"), of("-- note\nSELECT\n  SUM(a) AS é /* x */\nFROM t;\n"));
    }

    #[test]
    fn names_and_strings_keep_their_case() {
        assert_ne!(of("select 1 as day"), of("select 1 as Day"));
        assert_ne!(of("select 'a  b'"), of("select 'a b'"));
        assert_ne!(of("select '--a'"), of("select '--b'"));
    }
}
