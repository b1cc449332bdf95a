//! Rewrites SQL so that it reads and writes other tables.

use std::ops::Range;

use super::References;
use crate::sql::tokens::{self, SyntaxError, Token};
use crate::sql::{Dialect, TableId, TableName, google};

/// Points every reference to a table that `target` knows at the table that it gives.
pub fn redirect(
    sql: &str,
    dialect: Dialect,
    target: impl Fn(&TableId) -> Option<TableName>,
) -> Result<String, SyntaxError> {
    let all = tokens::tokenize(sql, dialect)?;
    let mut edits = respelled(&all, dialect, |id| target(id).map(|other| (other.to_string(), other.name)));
    if dialect == Dialect::GoogleSql {
        let mut others = google::names::other_mentions(sql, &all, &target);
        others.retain(|(range, _)| !edits.iter().any(|(known, _)| known == range));
        edits.extend(others);
    }
    Ok(tokens::splice(sql, edits))
}

/// `sql` with a query in the place of each of some tables. Each of them may read those before it.
pub fn with_queries(sql: &str, dialect: Dialect, queries: &[(TableId, &str)]) -> Result<String, SyntaxError> {
    let name = |place: usize| format!("_downriver_query_{place}");
    let reading = |sql: &str, earlier: &[(TableId, &str)]| {
        let target = |id: &TableId| earlier.iter().position(|(table, _)| table == id).map(|at| (name(at), name(at)));
        Ok(tokens::splice(sql, respelled(&tokens::tokenize(sql, dialect)?, dialect, target)))
    };
    let mut ctes = Vec::new();
    for (place, (_, query)) in queries.iter().enumerate() {
        ctes.push(format!("{} AS ({}\n)", name(place), reading(query, &queries[..place])?));
    }
    if ctes.is_empty() {
        return Ok(sql.to_owned());
    }
    Ok(format!("WITH {} SELECT * FROM ({}\n)", ctes.join(", "), reading(sql, queries)?))
}

/// `target` gives a table's replacement as SQL, and the name by which a query then knows its rows.
fn respelled(
    all: &[Token],
    dialect: Dialect,
    target: impl Fn(&TableId) -> Option<(String, String)>,
) -> Vec<(Range<usize>, String)> {
    let tables = References::in_tokens(all, dialect).tables.into_iter().filter(|table| !table.range.is_empty());
    let edits = tables.filter_map(|table| {
        let (spelling, name) = target(&table.id)?;
        let needs_alias = table.names_its_columns && !name.eq_ignore_ascii_case(table.id.short());
        let alias = needs_alias.then(|| format!(" AS {}", dialect.identifier(table.id.short())));
        Some((table.range, format!("{spelling}{}", alias.unwrap_or_default())))
    });
    edits.collect()
}
