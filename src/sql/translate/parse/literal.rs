//! Numbers, strings and bytes.

use super::Parser;
use crate::sql::tokens::Kind;
use crate::sql::translate::syntax::Literal;
use crate::sql::translate::{Refusal, Result};

/// The bytes that the text between GoogleSQL's quotes stands for.
fn unescaped(text: &str, is_bytes: bool) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let number = |digits: std::ops::Range<usize>, radix| {
            Some((u32::from_str_radix(escape.get(digits.clone())?, radix).ok()?, digits.end))
        };
        let (code, length) = match escape.chars().next()? {
            'x' | 'X' => number(1..3, 16)?,
            'u' => number(1..5, 16)?,
            'U' => number(1..9, 16)?,
            '0'..='3' => number(0..3, 8)?,
            mark @ ('\\' | '?' | '"' | '\'' | '`') => (u32::from(mark), 1),
            letter => (7 + "abtnvfr".find(letter)? as u32, 1),
        };
        match is_bytes {
            true => bytes.push(u8::try_from(code).ok()?),
            false => bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        }
        rest = &escape[length..];
    }
    Some([&bytes, rest.as_bytes()].concat())
}

/// `written` has its quotes, and the letters before them.
fn quoted(written: &str) -> Option<Literal> {
    let (prefix, rest) = written.split_at(written.find(['\'', '"'])?);
    let is_triple = rest.len() >= 6 && (rest.starts_with("'''") || rest.starts_with("\"\"\""));
    let quotes = if is_triple { 3 } else { 1 };
    let inner = rest.get(quotes..rest.len() - quotes)?;
    let is_bytes = prefix.contains(['b', 'B']);
    let bytes = if prefix.contains(['r', 'R']) { inner.into() } else { unescaped(inner, is_bytes)? };
    if is_bytes { Some(Literal::Bytes(bytes)) } else { String::from_utf8(bytes).ok().map(Literal::Text) }
}

/// `written` may start with a minus, since the least integer has no positive twin.
fn number(written: &str) -> Option<Literal> {
    let lower = written.to_ascii_lowercase();
    if lower.contains("0x") {
        i64::from_str_radix(&lower.replacen("0x", "", 1), 16).ok().map(Literal::Integer)
    } else if lower.contains(['.', 'e']) {
        lower.parse::<f64>().is_ok_and(f64::is_finite).then_some(Literal::Fraction(lower))
    } else {
        lower.parse().ok().map(Literal::Integer)
    }
}

impl Parser<'_> {
    pub(super) fn is_number_ahead(&self, ahead: usize) -> bool {
        let starts_with_digit =
            |text: &str| text.trim_start_matches('.').starts_with(|first: char| first.is_ascii_digit());
        self.peek(ahead).is_some_and(|token| token.kind == Kind::Other && starts_with_digit(&token.value))
    }

    pub(super) fn is_quoted_ahead(&self, ahead: usize) -> bool {
        self.peek(ahead).is_some_and(|token| !token.is_name() && self.written(token).ends_with(['\'', '"']))
    }

    /// `None` if no constant comes next.
    pub(super) fn literal(&mut self) -> Result<Option<Literal>> {
        let at = self.at();
        match self.take_any(&["null", "true", "false"]) {
            Some("null") => return Ok(Some(Literal::Null)),
            Some(word) => return Ok(Some(Literal::Bool(word == "true"))),
            None => {}
        }
        let is_negative = self.is("-") && self.is_number_ahead(1);
        if is_negative || self.is_number_ahead(0) {
            self.next += 1 + usize::from(is_negative);
            let written = format!("{}{}", if is_negative { "-" } else { "" }, self.tokens[self.next - 1].value);
            return number(&written).map(Some).ok_or_else(|| Refusal::new(at, format!("{written} is out of range")));
        }
        let mut whole = None;
        while let Some(part) = self.quoted_part()? {
            whole = Some(match (whole, part) {
                (Some(Literal::Text(start)), Literal::Text(rest)) => Literal::Text(start + &rest),
                (Some(Literal::Bytes(start)), Literal::Bytes(rest)) => Literal::Bytes([start, rest].concat()),
                (Some(_), _) => return Err(Refusal::new(at, "a string and bytes cannot be one constant")),
                (None, part) => part,
            });
        }
        Ok(whole)
    }

    fn quoted_part(&mut self) -> Result<Option<Literal>> {
        let at = self.at();
        let has_own_prefix = self.is_any(&["rb", "br"]) && self.is_quoted_ahead(1) && self.is_adjacent(1);
        if !has_own_prefix && !self.is_quoted_ahead(0) {
            return Ok(None);
        }
        self.next += 1 + usize::from(has_own_prefix);
        let written = &self.sql[at..self.tokens[self.next - 1].range.end];
        quoted(written)
            .map(Some)
            .ok_or_else(|| Refusal::new(at, format!("{written:.40} has an escape that is not valid")))
    }

    pub(super) fn text(&mut self) -> Result<String> {
        match self.literal()? {
            Some(Literal::Text(text)) => Ok(text),
            _ => self.unexpected("a string"),
        }
    }

    pub(super) fn count(&mut self) -> Result<i64> {
        match self.literal()? {
            Some(Literal::Integer(count)) => Ok(count),
            _ => self.unexpected("an integer"),
        }
    }
}
