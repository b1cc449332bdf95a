//! How long and how deep SQL may be.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::SyntaxError;

/// What a template, JavaScript or the translator may write, in bytes.
pub const LONGEST_SQL: usize = 32 << 20;
/// In any SQL. Finding a bracket's end reads all that it holds.
pub const DEEPEST_BRACKETS: usize = 1000;
/// In SQL that is parsed, with each `CASE` as a bracket.
pub const DEEPEST_NESTING: usize = 200;
/// In SQL that is parsed. The parser limits its own recursion, but it reads `a + b + …` in a loop,
/// into a tree as deep as the chain is long. Merely dropping that can overflow the stack.
pub const LONGEST_CHAIN: usize = 5000;

pub fn too_long() -> String {
    format!("the SQL comes to more than {} MiB", LONGEST_SQL >> 20)
}

pub fn too_deep() -> String {
    format!("SQL that is nested more than {DEEPEST_NESTING} deep")
}

/// What one pair of brackets, or one `CASE`, has held so far.
#[derive(Default)]
struct Level {
    is_case: bool,
    set_operations: usize,
    /// Operators and keywords since the last comma.
    run: usize,
    longest_run: usize,
    deepest_inner: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.set_operations + self.longest_run + self.deepest_inner
    }
}

/// Call before parsing. The error's message names the construct that is past a limit.
pub fn check_depth(tokens: &[TokenWithSpan]) -> Result<(), SyntaxError> {
    let mut level = Level::default();
    let mut outer = Vec::new();
    for TokenWithSpan { token, span } in tokens {
        let keyword = if let Token::Word(word) = token { Some(word.keyword) } else { None };
        let is_case = keyword == Some(Keyword::CASE);
        let closes = matches!(token, Token::RParen | Token::RBracket | Token::RBrace)
            || level.is_case && keyword == Some(Keyword::END);
        match (token, keyword) {
            _ if is_case || matches!(token, Token::LParen | Token::LBracket | Token::LBrace) => {
                outer.push(std::mem::replace(&mut level, Level { is_case, ..Level::default() }));
            }
            _ if closes && let Some(parent) = outer.pop() => {
                level = Level { deepest_inner: parent.deepest_inner.max(level.depth() + 1), ..parent };
            }
            (Token::Comma | Token::SemiColon, _) => level.run = 0,
            (_, Some(Keyword::WHEN)) if level.is_case => level.run = 0,
            (_, Some(Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS)) => {
                level.set_operations += 1;
                level.run = 0;
            }
            (Token::Whitespace(_) | Token::Period | Token::Number(..) | Token::SingleQuotedString(_), _)
            | (_, Some(Keyword::NoKeyword)) => {}
            _ => level.run += 1,
        }
        level.longest_run = level.longest_run.max(level.run);
        let line = span.start.line as usize;
        if outer.len() > DEEPEST_NESTING {
            return Err(SyntaxError { line, message: too_deep() });
        } else if level.depth() > LONGEST_CHAIN {
            return Err(SyntaxError { line, message: format!("a chain of more than {LONGEST_CHAIN} operators") });
        }
    }
    Ok(())
}
