//! The statements of a script, where blocks hold semicolons of their own.

use std::ops::Range;

use crate::sql::tokens::Token;

/// A simple statement, or the head or end of a block.
struct Piece {
    tokens: Range<usize>,
    /// How many blocks are open after it.
    depth: usize,
    /// Whether it stands in a procedure, and so does not run now.
    is_stored: bool,
}

fn pieces(all: &[Token]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut procedure_depth = None;
    let mut end = 0;
    while let Some(first) = all.get(start) {
        if first.is(";") {
            start += 1;
            continue;
        }
        if end <= start {
            end = start + all[start..].iter().take_while(|token| !token.is(";")).count();
        }
        let statement = &all[start..end];
        let through = |word: &str| keyword_at(statement, word).map_or(statement.len(), |index| index + 1);
        let is_procedure = first.is("create") && statement.iter().take(4).any(|word| word.is("procedure"));
        let next_is = |text: &str| statement.get(1).is_some_and(|next| next.is(text));
        let (length, opens) = match first.value.as_str() {
            _ if next_is(":") => (2, false),
            _ if is_procedure => (through("begin"), keyword_at(statement, "begin").is_some()),
            "if" | "case" => (through("then"), true),
            "while" | "for" => (through("do"), true),
            "elseif" | "when" | "exception" => (through("then"), false),
            "begin" if statement.len() == 1 || next_is("transaction") => (statement.len(), false),
            "begin" | "loop" | "repeat" => (1, true),
            "else" => (1, false),
            _ => (statement.len(), false),
        };
        let is_stored = procedure_depth.is_some();
        procedure_depth = procedure_depth.or((is_procedure && opens).then_some(depth));
        depth = (depth + usize::from(opens)).saturating_sub(usize::from(first.is_any(&["end", "until"])));
        procedure_depth = procedure_depth.filter(|outer| depth > *outer);
        pieces.push(Piece { tokens: start..start + length, depth, is_stored });
        start += length;
    }
    pieces
}

/// The first `word` that is not within brackets or a `CASE` expression.
fn keyword_at(statement: &[Token], word: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let is_it = |token: &Token| {
        depth += usize::from(token.opens() || token.is("case"));
        depth = depth.saturating_sub(usize::from(token.closes() || token.is("end")));
        depth == 0 && token.is(word)
    };
    statement[1..].iter().position(is_it).map(|index| index + 1)
}

/// Every simple statement and block head, with those in procedures.
pub fn flattened(all: &[Token]) -> Vec<&[Token]> {
    pieces(all).into_iter().map(|piece| &all[piece.tokens]).collect()
}

/// The same, with a procedure as one statement.
pub fn executed(all: &[Token]) -> Vec<&[Token]> {
    joined(all, |piece, _| piece.is_stored)
}

/// The outermost statements, each with its blocks whole.
pub fn outermost(all: &[Token]) -> Vec<&[Token]> {
    joined(all, |_, previous| previous.depth > 0 || all[previous.tokens.end - 1].is(":"))
}

fn joined(all: &[Token], continues: impl Fn(&Piece, &Piece) -> bool) -> Vec<&[Token]> {
    let pieces = pieces(all);
    let groups = pieces.chunk_by(|previous, piece| continues(piece, previous));
    groups.map(|group| &all[group[0].tokens.start..group[group.len() - 1].tokens.end]).collect()
}

/// Whether a simple statement makes or drops something that lasts only as long as the session.
pub fn is_temporary(statement: &[Token]) -> bool {
    let name = statement.iter().skip(2).skip_while(|word| word.is_any(&["if", "exists"])).collect::<Vec<_>>();
    let drops_bare_name = statement[0].is("drop")
        && statement.get(1).is_some_and(|kind| kind.is_any(&["table", "function"]))
        && (name.len() == 1 || name.first().is_some_and(|first| first.is("_session")));
    drops_bare_name
        || statement[0].is("create") && statement.iter().take(4).any(|word| word.is_any(&["temp", "temporary"]))
}

/// Whether BigQuery refuses this simple statement within a transaction.
fn rules_out_a_transaction(statement: &[Token]) -> bool {
    statement[0].is_any(&["create", "alter", "drop", "undrop", "grant", "revoke", "export", "load"])
        && !is_temporary(statement)
}

/// Whether an outermost statement can be part of a transaction that downriver opens. One that only
/// begins or ends a transaction can, by being left out.
pub fn fits_a_transaction(statement: &[Token]) -> bool {
    let simple = executed(statement);
    simple.iter().all(|inner| !rules_out_a_transaction(inner) && (simple.len() == 1 || !controls_a_transaction(inner)))
}

pub fn controls_a_transaction(statement: &[Token]) -> bool {
    statement[0].is_any(&["commit", "rollback"])
        || matches!(statement, [begin, next] if begin.is("begin") && next.is("transaction"))
}

/// Whether a simple statement changes only what is said of a table: access, options, keys and indexes.
pub fn only_describes(statement: &[Token]) -> bool {
    let has = |words: &[&str]| {
        statement.windows(words.len()).any(|window| window.iter().zip(words).all(|(token, word)| token.is(word)))
    };
    let starts_with_any = |kinds: &[&str]| statement.iter().take(5).any(|word| word.is_any(kinds));
    match statement[0].value.as_str() {
        "grant" | "revoke" => true,
        "create" | "drop" => !starts_with_any(&["table", "view", "function"]) && starts_with_any(&["index", "access"]),
        "alter" => {
            has(&["set", "options"]) || has(&["primary", "key"]) || has(&["constraint"]) || has(&["foreign", "key"])
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Dialect, tokens};

    fn texts(sql: &str, split: fn(&[Token]) -> Vec<&[Token]>) -> Vec<String> {
        let all = tokens::tokenize(sql, Dialect::GoogleSql).unwrap();
        split(&all).into_iter().map(|statement| sql[tokens::extent(statement)].to_owned()).collect()
    }

    #[test]
    fn blocks_are_whole_outside_and_flat_inside() {
        let block = "IF CASE WHEN a THEN b END THEN DELETE t WHERE x; ELSE l: LOOP LEAVE l; END LOOP l; END IF";
        let sql = format!("BEGIN TRANSACTION; {block}; # a ; comment\nSELECT ';'");
        assert_eq!(texts(&sql, outermost), ["BEGIN TRANSACTION", block, "SELECT ';'"]);
        assert_eq!(texts(block, executed)[..3], ["IF CASE WHEN a THEN b END THEN", "DELETE t WHERE x", "ELSE"]);
    }

    #[test]
    fn a_procedure_runs_nothing() {
        let procedure = "CREATE PROCEDURE d.p() BEGIN IF a THEN DELETE t WHERE x; END IF; END";
        assert_eq!(texts(&format!("{procedure}; CALL d.p()"), executed), [procedure, "CALL d.p()"]);
    }
}
