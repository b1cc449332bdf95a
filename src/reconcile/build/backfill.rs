//! Replaces some partitions of a table that has no partition list, from its full query.

use std::collections::BTreeSet;

use super::context::Build;
use super::done::Done;
use super::publish::Provenance;
use super::retry::retrying;
use super::slice::{Replacement, replace};
use crate::error::Result;
use crate::graph::{Bindings, SchemaChange};
use crate::ledger::Entry;
use crate::plan::{Period, Scope, backfill};
use crate::sql::lineage::Changed;
use crate::warehouse::{Fit, Predicate};

/// What a user restates leaves owed whatever else is owed.
pub fn restate(build: &Build<'_>, named: &BTreeSet<String>) -> Result<Done> {
    replace_period(build, named, &Period::Named(named.clone()), Build::status_entries)
}

pub fn repeat(build: &Build<'_>, restated: &BTreeSet<String>, period: &Period) -> Result<Done> {
    replace_period(build, restated, period, Build::settlement)
}

fn replace_period<'b>(
    build: &Build<'b>,
    restated: &BTreeSet<String>,
    period: &Period,
    entries: fn(&Build<'b>) -> Vec<Entry>,
) -> Result<Done> {
    retrying(build, |shortcuts| {
        let node = build.node;
        let built = build.continued_record()?;
        let mut session = build.session()?;
        let (expression, values) = match period {
            Period::Changed { expression, values } => (expression.clone(), values.clone()),
            Period::Named(texts) => {
                let subject = backfill::subject(node, &built.columns, texts)?;
                backfill::selection(&subject, &session.type_of(node.table(), &subject)?, texts)?
            }
        };
        let replacement = Replacement {
            script: &build.script(Bindings::default())?,
            rows: Predicate::new(&expression, &values),
            fit: if node.accumulates() { build.fit(&built) } else { Fit::ByName(SchemaChange::Fail) },
            share: session.share(&built, &expression, &values)?.unwrap_or_default(),
            affected: Changed::Rows,
            provenance: Provenance::backfill(restated),
            entries: entries(build),
        };
        Ok(Done::wrote(Scope::Partitions, &replace(build, &mut *session, &built, replacement, shortcuts)?))
    })
}
