//! The shards that a query picks out of wildcard tables, by a filter or by naming one.

use super::names;
use super::shards::{self, Filter, SUFFIX};
use crate::sql::references::References;
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{Dialect, TableId, TableName};

/// Each read of a table that one of `wildcards` covers, as a wildcard table and a filter on it.
pub fn shards_in(
    sql: &str,
    wildcards: &[TableName],
    is_node: impl Fn(&TableId) -> bool,
) -> Result<Vec<(TableName, Filter)>, SyntaxError> {
    let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
    let mut picked = Vec::new();
    for read in References::in_tokens(&all, Dialect::GoogleSql).tables.iter().filter(|read| !is_node(&read.id)) {
        let Some(table) = names::named(&read.parts) else { continue };
        let covers = |wildcard: &&TableName| {
            wildcard.dataset() == table.dataset() && table.name.starts_with(wildcard.shard_prefix().unwrap_or_default())
        };
        let Some(wildcard) = wildcards.iter().find(covers) else { continue };
        if table.shard_prefix().is_some() {
            picked.push((table, Filter::parse(&sql[shards::filter_place(&all, &read.range).unwrap_or_default()])));
        } else {
            let suffix = Dialect::GoogleSql.literal(&table.name[wildcard.name.len() - 1..]);
            picked.push((wildcard.clone(), Filter::parse(&format!("{SUFFIX} = {suffix}"))));
        }
    }
    Ok(picked)
}
