//! Rewrites SQL so that it reads and writes other tables.

use super::References;
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{Dialect, TableId, TableName, google};

/// Points every reference to a table that `target` knows at the table that it gives.
pub fn redirect(
    sql: &str,
    dialect: Dialect,
    target: impl Fn(&TableId) -> Option<TableName>,
) -> Result<String, SyntaxError> {
    let all = tokens::tokenize(sql, dialect)?;
    let tables = References::in_tokens(&all, dialect).tables.into_iter().filter(|table| !table.range.is_empty());
    let mut edits: Vec<_> = tables
        .filter_map(|table| {
            let other = target(&table.id)?;
            let needs_alias = table.names_its_columns && !other.name.eq_ignore_ascii_case(table.id.short());
            let alias = needs_alias.then(|| format!(" AS {}", dialect.identifier(table.id.short())));
            Some((table.range, format!("{other}{}", alias.unwrap_or_default())))
        })
        .collect();
    if dialect == Dialect::GoogleSql {
        let mut others = google::names::other_mentions(sql, &all, &target);
        others.retain(|(range, _)| !edits.iter().any(|(known, _)| known == range));
        edits.extend(others);
    }
    Ok(tokens::splice(sql, edits))
}
