//! Respells the GoogleSQL that the parser lacks or misreads.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

fn is(token: &TokenWithSpan, keyword: Keyword) -> bool {
    matches!(&token.token, Token::Word(word) if word.keyword == keyword)
}

/// The first `closing` from `start` on that has no `opening` after `start`.
fn end_of(tokens: &[TokenWithSpan], start: usize, opening: &Token, closing: &Token) -> Option<usize> {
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
    for start in (0..tokens.len().saturating_sub(1)).rev() {
        if is(&tokens[start], Keyword::ARRAY) && tokens[start + 1].token == Token::Lt {
            cast_typed_array(&mut tokens, start);
        } else if is(&tokens[start + 1], Keyword::NULLS)
            && (is(&tokens[start], Keyword::IGNORE) || is(&tokens[start], Keyword::RESPECT))
        {
            // Within the brackets, the parser would give these words to a call that ends the argument.
            let end = end_of(&tokens, start, &Token::LParen, &Token::RParen).unwrap_or(start + 1);
            tokens[start..=end].rotate_left(2);
        }
    }
    tokens
}

/// `ARRAY<T>[…]` becomes `CAST([…] AS ARRAY<T>)`.
fn cast_typed_array(tokens: &mut Vec<TokenWithSpan>, start: usize) -> Option<()> {
    let type_end = end_of(tokens, start + 2, &Token::Lt, &Token::Gt)?;
    tokens.get(type_end + 1).filter(|next| next.token == Token::LBracket)?;
    let end = end_of(tokens, type_end + 2, &Token::LBracket, &Token::RBracket)?;
    let [cast, open, word, close] =
        [Token::make_keyword("CAST"), Token::LParen, Token::make_keyword("AS"), Token::RParen]
            .map(|token| [TokenWithSpan::new(token, tokens[start].span)]);
    let all = [&cast[..], &open, &tokens[type_end + 1..=end], &word, &tokens[start..=type_end], &close].concat();
    tokens.splice(start..=end, all);
    Some(())
}
