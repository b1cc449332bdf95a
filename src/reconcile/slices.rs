//! Chooses the key by which a table's slice is replaced, and writes the query for it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::job::Job;
use crate::ledger::{Built, Source, Values};
use crate::plan::reach::Window;
use crate::plan::{self, sources};
use crate::sql::google::LEAST_BILLED;
use crate::sql::google::shards::SUFFIX;
use crate::sql::lineage::Lineage;
use crate::warehouse::{Cloud, Session};

/// A slice costs more per row than a whole build: it also deletes and compares.
const LARGEST_SHARE_OF_A_SLOW_TABLE: f64 = 0.3;
const SLOW_MILLIS: u64 = 250;
/// Rows are mostly stored in date order, so a filter on any other key must read all of a column.
const SHARE_FOR_AN_UNSORTED_KEY: f64 = 0.03;
/// Values other than times prune next to nothing, so a dry run needs only a few of them.
const VALUES_IN_A_DRY_RUN: usize = 100;

pub struct Slice<'k> {
    pub column: &'k str,
    pub values: &'k Values,
    /// About what part of the table it is.
    pub share: f64,
}

impl Job<'_> {
    /// The cheapest slice, or why a whole build is cheaper.
    pub fn choose_slice<'k>(
        &self,
        session: &mut dyn Session,
        query: &str,
        built: &Built,
        keys: &'k BTreeMap<String, Values>,
        window: Option<&Window>,
    ) -> Result<Result<Slice<'k>, String>> {
        match self.pass.warehouse.cloud() {
            Some(cloud) => self.choose_by_bytes(cloud, session, query, built, keys, window),
            None => choose_by_rows(session, built, keys),
        }
    }

    fn choose_by_bytes<'k>(
        &self,
        cloud: &dyn Cloud,
        session: &mut dyn Session,
        query: &str,
        built: &Built,
        keys: &'k BTreeMap<String, Values>,
        window: Option<&Window>,
    ) -> Result<Result<Slice<'k>, String>> {
        let bytes = |query: &str| cloud.estimate(&self.cancel, query)?.context("a table is missing");
        let own_rows = session.all_rows(self.node.table())?;
        let (whole, own_whole) = (bytes(query)?, bytes(&format!("SELECT * FROM {own_rows}"))?);
        let mut costed = Vec::new();
        for (column, values) in keys {
            let taken = if values.are_times() { usize::MAX } else { VALUES_IN_A_DRY_RUN };
            let some = Values {
                data_type: values.data_type.clone(),
                values: values.values.iter().take(taken).cloned().collect(),
            };
            let condition = self.own_condition(session, built, column, &some, window);
            let read = bytes(&format!(
                "SELECT * FROM ({}\n) WHERE {condition}",
                self.restricted(session, query, built, column, &some, window)?
            ))?;
            // A DELETE is billed for all columns of each partition that it touches.
            let rewritten = bytes(&format!("SELECT * FROM {own_rows} WHERE {condition}"))?;
            let slice = Slice { column, values, share: rewritten as f64 / own_whole.max(1) as f64 };
            costed.push(((read + rewritten, !values.are_times(), values.values.len()), slice));
        }
        let ((cost, ..), slice) = costed.into_iter().min_by_key(|(cost, _)| *cost).context("a slice has no key")?;
        let advice =
            if slice.values.are_times() || window.is_some() { "" } else { "; partitions and a `reach` would bound it" };
        Ok(match cost <= whole.max(LEAST_BILLED) {
            true => Ok(slice),
            false => Err(format!("a slice by {} would be billed more{advice}", slice.column)),
        })
    }

    /// Selects a slice's rows in the query's output and in the table alike.
    pub fn own_condition(
        &self,
        session: &dyn Session,
        built: &Built,
        column: &str,
        values: &Values,
        window: Option<&Window>,
    ) -> String {
        within(
            session.among(&self.node.dialect().identifier(column), values),
            window.and_then(|window| window.condition(built, 1)),
        )
    }

    /// The query, reading only the rows behind some values of a key. It may give other rows too.
    pub fn restricted(
        &self,
        session: &mut dyn Session,
        query: &str,
        built: &Built,
        column: &str,
        values: &Values,
        window: Option<&Window>,
    ) -> Result<String> {
        let (key, dialect, store) = (column.to_ascii_lowercase(), self.node.dialect(), self.pass.store);
        let lineage = Lineage::of(query, dialect, &*store.ledger());
        let Ok(lineage) = lineage.map(|lineage| lineage.named_as(&built.columns)) else { return Ok(query.to_owned()) };
        let mut conditions = BTreeMap::new();
        for (table, expression) in lineage.filters(&key) {
            let Some(read) = store.ledger().table(table).cloned() else { continue };
            let condition = if read.definition.table.shard_prefix().is_some() {
                let source = store.ledger().source(table).cloned().context("a wildcard table is a source")?;
                self.shards_with(session, &source, expression, values)?
            } else {
                let data_type = match read.columns.iter().find(|known| dialect.identifier(&known.name) == expression) {
                    Some(known) => known.data_type.clone(),
                    None => {
                        let rows = session.all_rows(&read.definition.table)?;
                        session.describe(&format!("SELECT {expression} FROM {rows}"))?.swap_remove(0).data_type
                    }
                };
                let bound = window.and_then(|window| window.condition(&read, 2));
                (data_type == values.data_type).then(|| within(session.rows_among(&read, expression, values), bound))
            };
            conditions.extend(condition.map(|condition| ((table.clone(), expression.to_owned()), condition)));
        }
        let condition =
            |table: &_, expression: &str| conditions.get(&(Clone::clone(table), expression.to_owned())).cloned();
        Ok(lineage.restrict(query, &key, &*store.ledger(), &condition))
    }

    /// Names the shards in which `expression` has one of `values`: only constants are sure to prune.
    fn shards_with(
        &self,
        session: &dyn Session,
        source: &Source,
        expression: &str,
        values: &Values,
    ) -> Result<Option<String>> {
        let Some(cloud) = self.pass.warehouse.cloud().filter(|_| source.follows_from_part(expression)) else {
            return Ok(None);
        };
        let seen = sources::seen_by(
            &self.pass.store.ledger(),
            &self.node.id,
            &source.built.definition.table.id(),
            source.parts.keys(),
        );
        let mut shards = Values { data_type: "STRING".to_owned(), values: seen.into_iter().map(Some).collect() };
        if !shards.values.is_empty() {
            let found = cloud.evaluate(&self.cancel, expression, SUFFIX, &shards)?;
            let is_wanted =
                |value: &Values| value.data_type != values.data_type || !value.values.is_disjoint(&values.values);
            shards.values = found.into_iter().filter(|(_, value)| is_wanted(value)).map(|(suffix, _)| suffix).collect();
        }
        Ok(Some(session.among(SUFFIX, &shards)).filter(|condition| !condition.contains("(SELECT ")))
    }
}

pub fn within(condition: String, bound: Option<String>) -> String {
    bound.iter().fold(condition, |condition, bound| format!("{condition} AND {bound}"))
}

/// The key whose changed values cover the least of the table.
fn choose_by_rows<'k>(
    session: &mut dyn Session,
    built: &Built,
    keys: &'k BTreeMap<String, Values>,
) -> Result<Result<Slice<'k>, String>> {
    let mut costed = Vec::new();
    for (column, values) in keys {
        let share = session.share(built, &built.definition.dialect().identifier(column), values)?;
        let is_sorted = values.are_times() || built.whole_millis < SLOW_MILLIS;
        costed.push((share + if is_sorted { 0.0 } else { SHARE_FOR_AN_UNSORTED_KEY }, Slice { column, values, share }));
    }
    let cheapest = costed.into_iter().min_by(|one, other| {
        one.0.total_cmp(&other.0).then(one.1.values.values.len().cmp(&other.1.values.values.len()))
    });
    let (_, slice) = cheapest.context("a slice has no key")?;
    let largest =
        if built.whole_millis > SLOW_MILLIS { LARGEST_SHARE_OF_A_SLOW_TABLE } else { plan::LARGEST_SLICED_SHARE };
    Ok(if slice.share > largest {
        Err(format!("the change reaches {:.0}% of its rows", slice.share * 100.0))
    } else {
        Ok(slice)
    })
}
