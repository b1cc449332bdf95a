//! Turns a node's rendered SQL into its definition: what it reads, and the fingerprint of its logic.
//! Every format goes through here.

mod draft;
mod init_sql;
mod macro_body;
mod prelude;
mod reads;

pub use draft::{Draft, Pass, Place};
pub use prelude::Prelude;
pub use reads::Reads;

use crate::diagnostic::line_at;
use crate::sql::Dialect;
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, SyntaxError, Token};

/// The one query in `sql`, without a trailing semicolon or comment.
pub fn single_query(sql: &str, dialect: Dialect) -> Result<String, SyntaxError> {
    let all = tokens::tokenize(sql, dialect)?;
    Ok(sql[..tokens::extent(only_statement(sql, &all)?).end].to_owned())
}

fn only_statement<'a>(sql: &str, all: &'a [Token]) -> Result<&'a [Token], SyntaxError> {
    let error = |at: &[Token], message: &str| SyntaxError {
        line: line_at(sql, tokens::extent(at).start),
        message: message.to_owned(),
    };
    let mut statements = tokens::statements(all);
    match (statements.next(), statements.next()) {
        (None, _) => Err(error(&[], "the model has no SQL")),
        (Some(_), Some(second)) => Err(error(second, "a model holds one query; put other statements in a hook")),
        (Some(only), None) if only[0].is_any(&["create", "insert", "update", "delete", "drop", "alter", "copy"]) => {
            Err(error(only, "a model must be a query, such as SELECT; downriver writes the table"))
        }
        (Some(only), None) => Ok(only),
    }
}

/// The statements of a hook. On DuckDB a node always runs as one transaction, so `BEGIN` and `COMMIT` go.
pub fn hook_statements(sql: &str, dialect: Dialect) -> Result<Vec<String>, SyntaxError> {
    if dialect == Dialect::GoogleSql {
        return statement::split(sql, dialect);
    }
    let all = tokens::tokenize(sql, dialect)?;
    let kept =
        tokens::statements(&all).filter(|statement| Effect::of(statement, dialect) != Effect::ControlsTransaction);
    Ok(kept.map(|statement| sql[tokens::extent(statement)].to_owned()).collect())
}
