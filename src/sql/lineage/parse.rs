//! Parses a query, after respelling the DuckDB syntax that the parser lacks.

use std::sync::Arc;

use sqlparser::ast::{Query, Statement};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use super::{Unproved, unproved};
use crate::sql::parsed::Parsed;
use crate::sql::{Dialect, limits};

pub fn query(sql: &str, dialect: Dialect) -> Result<Arc<Query>, Unproved> {
    Parsed::of(sql, dialect).query.get_or_init(|| parse(sql, dialect).map(Arc::from)).clone()
}

fn parse(sql: &str, dialect: Dialect) -> Result<Box<Query>, Unproved> {
    let grammar = dialect.grammar();
    let unparsed = |error: &dyn std::fmt::Display| {
        let error = error.to_string();
        let found = error.split_once("found: ").map_or(error.as_str(), |(_, found)| found);
        Unproved(format!("syntax that is not analysed ({found})"))
    };
    let mut tokens = Tokenizer::new(&*grammar, sql)
        .with_unescape(dialect == Dialect::DuckDb)
        .tokenize_with_location()
        .map_err(|error| unparsed(&error))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    limits::check_depth(&tokens).map_err(|error| Unproved(error.message))?;
    let mut parser = Parser::new(&*grammar).with_tokens_with_locations(respell(&tokens)?);
    match parser.parse_statements().map_err(|error| unparsed(&error))?.pop() {
        Some(Statement::Query(query)) => Ok(query),
        _ => unproved("a statement that is not a SELECT"),
    }
}

/// How the query within a pair of brackets has begun.
#[derive(Clone, Copy)]
enum Start {
    Unseen,
    From(Span),
    Select,
}

fn respell(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>, Unproved> {
    let is_word = |index: usize, text: &str| {
        matches!(tokens.get(index).map(|token| &token.token),
            Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
    };
    let mut respelled: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());

    let mut starts = vec![Start::Unseen];
    for (index, token) in tokens.iter().enumerate() {
        let keyword = |text: &str| TokenWithSpan::new(Token::make_keyword(text), token.span);
        let is_any = |words: &[&str]| words.iter().any(|word| is_word(index, word));
        let depth = starts.len() - 1;
        match (&token.token, starts[depth]) {
            (Token::LParen, _) => starts.push(Start::Unseen),
            (Token::RParen, _) if depth > 0 => drop(starts.pop()),
            _ if is_any(&["select"]) => starts[depth] = Start::Select,
            // After a star, `EXCEPT` leaves out columns.
            _ if is_any(&["union", "except", "intersect"])
                && respelled.last().is_none_or(|last| *last != Token::Mul) =>
            {
                starts[depth] = Start::Unseen;
            }
            (_, Start::Unseen) if is_any(&["from"]) && !is_word(index.wrapping_sub(1), "distinct") => {
                starts[depth] = Start::From(token.span)
            }
            // The parser ends `FROM t` unless a `SELECT` follows.
            (_, Start::From(span)) if is_any(&["where", "qualify"]) => {
                respelled
                    .extend([Token::make_keyword("SELECT"), Token::Mul].map(|token| TokenWithSpan::new(token, span)));
                starts[depth] = Start::Select;
            }
            _ => {}
        }
        match &token.token {
            // The parser would take the word for a table's alias.
            _ if is_word(index, "positional") && is_word(index + 1, "join") => return unproved("POSITIONAL JOIN"),
            // DuckDB has no GLOBAL JOIN, so that flag is free to mean ASOF.
            Token::Word(word) if word.keyword == Keyword::ASOF => respelled.push(keyword("GLOBAL")),
            Token::LParen if index > 1 && is_word(index - 1, "filter") && !is_word(index + 1, "where") => {
                respelled.push(token.clone());
                respelled.extend((tokens[index - 2].token == Token::RParen).then(|| keyword("WHERE")));
            }
            _ => respelled.push(token.clone()),
        }
    }
    Ok(respelled)
}
