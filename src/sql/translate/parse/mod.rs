//! The first pass: tokens become a syntax tree.
//!
//! The parser that lineage uses lacks GoogleSQL's scripts, and much of its expressions. What it
//! misreads there costs only a whole build. Here it would be a wrong value.

mod call;
mod change;
mod definition;
mod expression;
mod from;
mod literal;
mod pipe;
mod pivot;
mod query;
mod script;

pub use script::passed_over;

use super::syntax::{Declared, Expr, Query, Statement};
use super::types::{Field, Type};
use super::{Refusal, Result};
use crate::sql::limits::{self, DEEPEST_NESTING};
use crate::sql::tokens::{self, Kind, Token};
use crate::sql::{Dialect, functions};

/// Words that are no name unless they are quoted.
const RESERVED: &str = "all and any array as asc assert_rows_modified at between by case cast collate create cross \
    cube current default define desc distinct else end enum escape except exclude exists extract false fetch \
    following for from full group grouping groups hash having if ignore in inner intersect interval into is join \
    lateral left like limit lookup merge natural new no not null nulls of on or order outer over partition preceding \
    proto qualify range recursive respect right rollup rows select set some struct tablesample then to treat true \
    unbounded union unnest using when where window with within";

pub fn query(sql: &str) -> Result<Query> {
    whole(sql, Parser::query)
}

pub fn expression(sql: &str) -> Result<Expr> {
    whole(sql, Parser::expression)
}

pub fn data_type(sql: &str) -> Result<Type> {
    whole(sql, Parser::data_type)
}

pub fn script(sql: &str) -> Result<Vec<Statement>> {
    whole(sql, Parser::statements)
}

fn whole<'a, T>(sql: &'a str, read: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let all = tokens::tokenize(sql, Dialect::GoogleSql).map_err(|error| {
        let at = sql.split_inclusive('\n').take(error.line.saturating_sub(1)).map(str::len).sum();
        Refusal::new(at, error.message)
    })?;
    let mut parser =
        Parser { sql, tokens: all.iter().flat_map(split_sign).collect(), next: 0, depth: 0, parameters: 0 };
    let parsed = read(&mut parser)?;
    while parser.take(";") {}
    if parser.peek(0).is_some() { parser.unexpected("the end") } else { Ok(parsed) }
}

/// `>>` can end two types, and the tokenizer joins signs that GoogleSQL keeps apart, as in `a*-1`.
fn split_sign(token: &Token) -> Vec<Token> {
    let is_signs = token.kind == Kind::Other && token.value.bytes().all(|byte| b"<>=!~-+*/|&^".contains(&byte));
    if !is_signs || token.is_any(&["<=", ">=", "<>", "!=", "||", "|>", "=>", "<<"]) {
        return vec![token.clone()];
    }
    let sign = |(sign, start): (char, usize)| Token { kind: Kind::Other, value: sign.into(), range: start..start + 1 };
    token.value.chars().zip(token.range.start..).map(sign).collect()
}

struct Parser<'a> {
    sql: &'a str,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
    /// How many `?` there have been.
    parameters: usize,
}

impl Parser<'_> {
    fn peek(&self, ahead: usize) -> Option<&Token> {
        self.tokens.get(self.next + ahead)
    }

    fn at(&self) -> usize {
        self.peek(0).map_or(self.sql.trim_end().len(), |token| token.range.start)
    }

    fn is_ahead(&self, ahead: usize, text: &str) -> bool {
        self.peek(ahead).is_some_and(|token| token.is(text))
    }

    /// Whether these words, which spaces separate, come next.
    fn is(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.is_ahead(ahead, word))
    }

    fn is_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.is(words))
    }

    fn take(&mut self, words: &str) -> bool {
        let is_next = self.is(words);
        if is_next {
            self.next += words.split(' ').count();
        }
        is_next
    }

    fn take_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.take(words))
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.unexpected(&words.to_uppercase()) }
    }

    /// Whether nothing stands between the next token and the one before it.
    fn is_adjacent(&self, ahead: usize) -> bool {
        self.peek(ahead).is_some_and(|token| token.range.start == self.tokens[self.next + ahead - 1].range.end)
    }

    fn written(&self, token: &Token) -> &str {
        &self.sql[token.range.clone()]
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        let found = self.peek(0).map_or("the end", |token| self.written(token));
        Err(Refusal::new(self.at(), format!("this GoogleSQL cannot be read: expected {wanted}, found {found:.40}")))
    }

    /// Refuses the construct that the next few words start.
    fn refuse_words<T>(&self, most: usize) -> Result<T> {
        let words = self.tokens[self.next..].iter().take(most).take_while(|token| token.kind == Kind::Word);
        match itertools::join(words.map(|word| word.value.to_uppercase()), " ") {
            words if words.is_empty() => self.unexpected("a keyword"),
            words => Err(Refusal::of(self.at(), words)),
        }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= DEEPEST_NESTING {
            return Err(Refusal::of(self.at(), limits::too_deep()));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.take(words) { read(self).map(Some) } else { Ok(None) }
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.take(",") && !self.is_any(&[")", "]"]) {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn bracketed<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inner = read(self)?;
        self.expect(")")?;
        Ok(inner)
    }

    /// It may be empty.
    fn bracketed_list<T>(&mut self, read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.bracketed(|parser| if parser.is(")") { Ok(Vec::new()) } else { parser.list(read) })
    }

    /// Passes one token, or a pair of brackets with all that is between them.
    fn skip(&mut self) {
        let opens = self.peek(0).is_some_and(Token::opens);
        let last = if opens { tokens::closing(&self.tokens, self.next) } else { self.next };
        self.next = (last + 1).min(self.tokens.len());
    }

    fn skip_to(&mut self, ends: &[&str]) {
        while self.peek(0).is_some() && !self.is_any(ends) {
            self.skip();
        }
    }

    fn is_name_ahead(&self, ahead: usize) -> bool {
        self.peek(ahead).is_some_and(|token| match token.kind {
            Kind::Word => !functions::lists(RESERVED, &token.value),
            kind => kind == Kind::QuotedName,
        })
    }

    /// A name where a reserved word is one too, as after a dot.
    fn any_name(&mut self) -> Result<String> {
        let name = match self.peek(0) {
            Some(token) if token.kind == Kind::Word => self.written(token).to_owned(),
            Some(token) if token.kind == Kind::QuotedName => token.value.clone(),
            _ => return self.unexpected("a name"),
        };
        self.next += 1;
        Ok(name)
    }

    fn name(&mut self) -> Result<String> {
        if self.is_name_ahead(0) { self.any_name() } else { self.unexpected("a name") }
    }

    fn alias(&mut self) -> Result<Option<String>> {
        if self.take("as") || self.is_name_ahead(0) { self.name().map(Some) } else { Ok(None) }
    }

    /// A table's name. Without quotes it may still hold dashes and end in a star.
    fn table_path(&mut self) -> Result<Vec<String>> {
        let mut text = self.name()?;
        while let Some(token) = self.peek(0) {
            let part = if token.kind == Kind::QuotedName { &token.value } else { self.written(token) };
            let is_part = token.is_name() || token.is_any(&["-", "*"]) || self.is_number_ahead(0);
            let follows_quote = self.tokens[self.next - 1].kind == Kind::QuotedName;
            if !(token.is(".") || is_part && (text.ends_with('.') || self.is_adjacent(0) && !follows_quote)) {
                break;
            }
            text += part;
            self.next += 1;
        }
        Ok(text.split('.').map(str::to_owned).collect())
    }

    fn data_type(&mut self) -> Result<Type> {
        Ok(self.declared()?.data_type)
    }

    fn declared(&mut self) -> Result<Declared> {
        let at = self.at();
        let data_type = if self.take("array <") {
            let element = self.nested(Self::inner_type)?;
            self.expect(">")?;
            Type::array_of(element)
        } else if self.take("struct <") {
            let fields = self.nested(|parser| parser.list(Self::field))?;
            self.expect(">")?;
            Type::Struct(fields.into())
        } else {
            let name = self.any_name()?;
            Type::scalar_named(&name).ok_or_else(|| Refusal::of(at, format!("the type {}", name.to_uppercase())))?
        };
        let mut stored = data_type.in_duckdb();
        if matches!(data_type, Type::Numeric | Type::String | Type::Bytes) && self.is("(") {
            let sizes = self.bracketed_list(Self::count)?;
            if let (Type::Numeric, Some(digits)) = (&data_type, sizes.first()) {
                stored = format!("DECIMAL({digits},{})", sizes.get(1).unwrap_or(&0));
            }
        }
        Ok(Declared { data_type, stored })
    }

    fn field(&mut self) -> Result<Field> {
        let has_name = self.peek(1).is_some_and(|next| next.is_name() && !next.is_any(&["not", "options"]));
        let name = if has_name { Some(self.any_name()?) } else { None };
        Ok(Field { name, data_type: self.inner_type()? })
    }

    /// In a table's definition, it may have what only describes it.
    fn inner_type(&mut self) -> Result<Type> {
        let data_type = self.data_type()?;
        self.take("not null");
        self.skip_options();
        Ok(data_type)
    }

    fn skip_options(&mut self) -> bool {
        let has_options = self.take("options");
        if has_options {
            self.skip();
        }
        has_options
    }
}
