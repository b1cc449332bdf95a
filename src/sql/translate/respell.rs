//! Respells the GoogleSQL that the parser lacks or misreads.

use std::collections::VecDeque;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

fn is(token: &TokenWithSpan, keyword: Keyword) -> bool {
    matches!(&token.token, Token::Word(word) if word.keyword == keyword)
}

/// The first `closing` from `start` on that has no `opening` after `start`.
fn end_of(tokens: &VecDeque<TokenWithSpan>, start: usize, opening: &Token, closing: &Token) -> Option<usize> {
    let mut depth = 1;
    (start..tokens.len()).find(|index| {
        depth += i32::from(tokens[*index].token == *opening) - i32::from(tokens[*index].token == *closing);
        depth == 0
    })
}

pub fn for_the_parser(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let spelled = |own: TokenWithSpan| match own.token {
        Token::Whitespace(_) => Vec::new(),
        // It ends two types.
        Token::ShiftRight => vec![TokenWithSpan::new(Token::Gt, own.span); 2],
        _ => vec![own],
    };
    let mut tokens: Vec<TokenWithSpan> = tokens.into_iter().flat_map(spelled).collect();
    if matches!(&tokens[..], [first, second, ..] if is(first, Keyword::DELETE) && !is(second, Keyword::FROM)) {
        tokens.insert(1, TokenWithSpan::new(Token::make_keyword("FROM"), tokens[0].span));
    }
    // From the end, so that an edit moves no more than what it respells.
    let mut rest = VecDeque::with_capacity(tokens.len());
    for token in tokens.into_iter().rev() {
        rest.push_front(token);
        let (first, Some(second)) = (&rest[0], rest.get(1)) else { continue };
        if is(first, Keyword::ARRAY) && second.token == Token::Lt {
            cast_typed_array(&mut rest);
        } else if is(second, Keyword::NULLS) && (is(first, Keyword::IGNORE) || is(first, Keyword::RESPECT)) {
            // Within the brackets, the parser would give these words to a call that ends the argument.
            let end = end_of(&rest, 0, &Token::LParen, &Token::RParen).unwrap_or(1);
            rewrite_start(&mut rest, end, |start| [&start[2..], &start[..2]].concat());
        }
    }
    rest.into()
}

/// Replaces the tokens up to and with `last`.
fn rewrite_start(
    tokens: &mut VecDeque<TokenWithSpan>,
    last: usize,
    rewrite: impl FnOnce(&[TokenWithSpan]) -> Vec<TokenWithSpan>,
) {
    let start = Vec::from_iter(tokens.drain(..=last));
    rewrite(&start).into_iter().rev().for_each(|token| tokens.push_front(token));
}

/// A leading `ARRAY<T>[…]` becomes `CAST([…] AS ARRAY<T>)`.
fn cast_typed_array(tokens: &mut VecDeque<TokenWithSpan>) -> Option<()> {
    let type_end = end_of(tokens, 2, &Token::Lt, &Token::Gt)?;
    tokens.get(type_end + 1).filter(|next| next.token == Token::LBracket)?;
    let end = end_of(tokens, type_end + 2, &Token::LBracket, &Token::RBracket)?;
    let [cast, open, word, close] =
        [Token::make_keyword("CAST"), Token::LParen, Token::make_keyword("AS"), Token::RParen]
            .map(|token| [TokenWithSpan::new(token, tokens[0].span)]);
    rewrite_start(tokens, end, |old| {
        [&cast[..], &open, &old[type_end + 1..], &word, &old[..=type_end], &close].concat()
    });
    Some(())
}
