//! Writes a query again so that it reads only the rows behind some values of a key.

use std::collections::BTreeSet;

use super::{Catalog, Lineage, Scan, Site};
use crate::sql::google::shards;
use crate::sql::tokens::{self, splice};
use crate::sql::{Dialect, TableId};

/// A scan, and the expression on which it can be filtered.
type KeyedScan<'a> = (&'a Scan, Option<&'a str>);

impl Lineage {
    /// Each table and expression on which [`Self::restrict`] would filter.
    pub fn filters(&self, column: &str) -> BTreeSet<(&TableId, &str)> {
        self.keyed_scans(column).into_iter().filter_map(|(scan, expression)| Some((&scan.table, expression?))).collect()
    }

    /// Splices a filter into each read of a table for which `column` is a key. `condition` writes
    /// the filter for a table and an expression, or declines. The result holds all rows of the
    /// wanted keys, and may hold wrong rows of others: filter it on `column`.
    pub fn restrict(
        &self,
        sql: &str,
        column: &str,
        catalog: &dyn Catalog,
        condition: &dyn Fn(&TableId, &str) -> Option<String>,
    ) -> String {
        Restriction { catalog, condition }.within(sql, &self.keyed_scans(column), 0).0
    }

    fn keyed_scans(&self, column: &str) -> Vec<KeyedScan<'_>> {
        let keys = self.key_column(column).map(|column| &column.keys);
        let expression = |index: usize| Some(keys?.get(&index)?.expression.as_str());
        self.scans.iter().enumerate().map(|(index, scan)| (scan, expression(index))).collect()
    }
}

struct Restriction<'a> {
    catalog: &'a dyn Catalog,
    condition: &'a dyn Fn(&TableId, &str) -> Option<String>,
}

impl Restriction<'_> {
    /// Rewrites the text that lies `depth` views down. Also returns whether any filter was added.
    fn within(&self, sql: &str, scans: &[KeyedScan<'_>], depth: usize) -> (String, bool) {
        let mut sites: Vec<&Site> = scans.iter().map(|(scan, _)| &scan.path[depth]).collect();
        sites.sort_by_key(|site| site.range.start);
        sites.dedup();
        let mut is_filtered = false;
        let mut edits = Vec::new();
        for site in sites {
            let Some(known) = self.catalog.find(&site.table) else { continue };
            let here: Vec<KeyedScan<'_>> =
                scans.iter().copied().filter(|(scan, _)| scan.path[depth] == *site).collect();
            // A CTE that is used twice has one text, so both uses must want the same filter.
            let condition = || {
                let expression =
                    here[0].1.filter(|expression| here.iter().all(|(_, other)| *other == Some(expression)));
                (self.condition)(&site.table, expression?)
            };
            // A subquery would hide the suffix from the rest of the query.
            if known.name.shard_prefix().is_some() {
                let all = tokens::tokenize(sql, Dialect::GoogleSql).unwrap_or_default();
                if let Some((place, condition)) = shards::filter_place(&all, &site.range).zip(condition()) {
                    let (start, end) = if place.is_empty() {
                        (format!(" WHERE {condition}"), "")
                    } else {
                        (format!("{condition} AND ("), ")")
                    };
                    edits.extend([(place.start..place.start, start), (place.end..place.end, end.to_owned())]);
                    is_filtered = true;
                }
                continue;
            }
            let filtered = match known.view {
                Some(view) => view
                    .ok()
                    .map(|view| self.within(view, &here, depth + 1))
                    .filter(|(_, any)| *any)
                    .map(|(view, _)| view),
                None => condition().map(|condition| format!("SELECT * FROM {} WHERE {condition}", known.name)),
            };
            is_filtered |= filtered.is_some();
            // The full name keeps a CTE of the outer query from capturing a table in a view's text.
            let source = filtered.map_or_else(|| known.name.to_string(), |query| format!("({query})"));
            let alias =
                site.implied_alias.as_ref().map(|alias| format!(" AS {}", known.name.dialect().identifier(alias)));
            edits.push((site.range.clone(), source + &alias.unwrap_or_default()));
        }
        (splice(sql, edits), is_filtered)
    }
}
