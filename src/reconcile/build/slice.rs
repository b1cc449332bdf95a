//! Replaces the rows of a table that have some values of one key.

use std::collections::BTreeMap;

use super::context::Build;
use super::done::Done;
use super::publish::{Provenance, Publication, publish_with};
use super::retry::{Shortcuts, retrying};
use super::{state, whole};
use crate::capabilities::Costs;
use crate::error::{Context, Error, Result};
use crate::graph::{Bindings, Script};
use crate::ledger::{Built, Entry, Keys, Source, Values};
use crate::plan::reach::Window;
use crate::plan::slice::{self, Candidate, WholeBuild};
use crate::plan::{Reason, Scope, WhyWhole, sources};
use crate::sql::google::shards::SUFFIX;
use crate::sql::lineage::{Changed, Lineage};
use crate::warehouse::{Change, Fit, Load, Predicate, Replaces, Session, Write, Written};

/// Values other than times prune next to nothing, so a dry run needs only a few of them.
const VALUES_IN_A_DRY_RUN: usize = 100;

pub fn build(build: &Build<'_>, keys: &Keys, affected: &Changed) -> Result<Done> {
    retrying(build, |shortcuts| {
        let sliced = match shortcuts {
            Shortcuts::Taken => attempt(build, keys, affected).map_err(Error::in_shortcut)?,
            Shortcuts::Avoided => Err(WhyWhole::SliceFailed),
        };
        sliced.or_else(|why| {
            let reason = build.reason.clone().whole(why);
            Ok(Done { reason: Some(reason.clone()), ..whole::attempt(&build.because(reason), affected, shortcuts)? })
        })
    })
}

/// The inner error says why a whole build is cheaper.
fn attempt(build: &Build<'_>, keys: &Keys, affected: &Changed) -> Result<Result<Done, WhyWhole>> {
    let built = build.continued_record()?;
    let script = build.script(Bindings::default())?;
    let mut session = build.session()?;
    let window = Window::of(&built, keys);
    let slicer = Slicer { build, built: &built, query: &script.query, window: window.as_ref() };
    let (whole, candidates) = slicer.measure(&mut *session, keys)?;
    let Candidate { column, values, share, .. } = match slice::choose(&built, whole, &candidates) {
        Ok(cheapest) => cheapest,
        Err(why) => return Ok(Err(why)),
    };
    let upstream = build.decided.owed.keys().map(|id| build.observer.store.ledger().name_of(id).to_owned()).collect();
    let reason = Reason::Slice { column: column.to_owned(), values: values.values.len(), upstream };
    let query = slicer.restricted(&mut *session, column, values)?;
    let expression = build.node.dialect().identifier(column);
    let days = slicer.own_days();
    let replacement = Replacement {
        script: &Script { query, ..script.clone() },
        rows: Predicate { expression: &expression, values, days: days.as_ref() },
        fit: Fit::Exact,
        share,
        affected: affected.clone(),
        provenance: Provenance::of_debts(build.decided),
        entries: build.settlement(),
    };
    let written = replace(&build.because(reason.clone()), &mut *session, &built, replacement, Shortcuts::Taken)?;
    Ok(Ok(Done { reason: Some(reason), ..Done::wrote(Scope::Slice, &written) }))
}

/// Some rows of a table, and the query that gives them anew.
pub struct Replacement<'a> {
    /// Its query may give other rows too.
    pub script: &'a Script,
    /// On the query's output and on the table alike.
    pub rows: Predicate<'a>,
    pub fit: Fit,
    /// About what part of the table they are.
    pub share: f64,
    pub affected: Changed,
    pub provenance: Provenance,
    pub entries: Vec<Entry>,
}

pub fn replace(
    build: &Build<'_>,
    session: &mut dyn Session,
    built: &Built,
    replacement: Replacement<'_>,
    shortcuts: Shortcuts,
) -> Result<Written> {
    let Replacement { script, rows, fit, share, affected, provenance, entries } = replacement;
    let query = session.filtered(&script.query, rows);
    let load = Load::new(vec![(None, &query)], Replaces::Where(session.condition_on(built, rows)), &built.columns, fit);
    let write = Write::new(build.node.table(), Change::Load(load)).with_hooks(script);
    // Its rows move to the end, and are no longer those that the last loads gave.
    let record = Built { is_in_order: false, undoable: Vec::new(), ..built.clone() };
    let size = (built.rows as f64 * share) as u64;
    let publication = Publication { affected, size, provenance, ..Publication::new(write, record, entries, shortcuts) };
    publish_with(build, session, publication, |session, _, built| {
        built.state = state::read(build, session, built.state.as_ref())?;
        Ok(Vec::new())
    })
}

/// Narrows a table's query to a slice.
pub struct Slicer<'a> {
    pub build: &'a Build<'a>,
    pub built: &'a Built,
    pub query: &'a str,
    pub window: Option<&'a Window>,
}

impl Slicer<'_> {
    fn own_days(&self) -> Option<crate::sql::days::Days> {
        self.window?.around(self.built, 1)
    }

    /// What a whole build would cost, and a slice by each key.
    fn measure<'k>(&self, session: &mut dyn Session, keys: &'k Keys) -> Result<(WholeBuild, Vec<Candidate<'k>>)> {
        let observer = self.build.observer;
        let dialect = self.build.node.dialect();
        let mut candidates = Vec::new();
        let Costs::Bytes { least, .. } = self.build.capabilities().costs else {
            for (column, values) in &keys.values {
                let share = session.share(self.built, &dialect.identifier(column), values)?.unwrap_or_default();
                candidates.push(Candidate { column, values, share, bytes: 0 });
            }
            return Ok((WholeBuild::Timed, candidates));
        };
        let bytes = |query: &str| observer.warehouse.estimate(observer.cancel, query)?.context("a table is missing");
        let table = session.select_all(self.build.node.table())?;
        let days = self.own_days();
        let whole = bytes(self.query)?;
        let stored = bytes(&table)?;
        for (column, values) in &keys.values {
            let taken = if values.are_times() { usize::MAX } else { VALUES_IN_A_DRY_RUN };
            let some = Values {
                data_type: values.data_type.clone(),
                values: values.values.iter().take(taken).cloned().collect(),
            };
            let rows = Predicate { expression: &dialect.identifier(column), values: &some, days: days.as_ref() };
            let restricted = self.restricted(session, column, &some)?;
            let read = bytes(&session.filtered(&restricted, rows))?;
            // A DELETE is billed for all columns of each partition that it touches.
            let rewritten = bytes(&session.select_where(self.build.node.table(), rows)?)?;
            candidates.push(Candidate {
                column,
                values,
                share: rewritten as f64 / stored.max(1) as f64,
                bytes: read + rewritten,
            });
        }
        Ok((WholeBuild::Billed { bytes: whole.max(least), has_reach: self.window.is_some() }, candidates))
    }

    /// The query, reading only the rows behind some values of a key. It may give other rows too.
    pub fn restricted(&self, session: &mut dyn Session, column: &str, values: &Values) -> Result<String> {
        let key = column.to_ascii_lowercase();
        let store = self.build.observer.store;
        let Ok(lineage) = Lineage::of(self.query, self.build.node.dialect(), &*store.ledger()) else {
            return Ok(self.query.to_owned());
        };
        let lineage = lineage.named_as(&self.built.columns);
        let mut conditions = BTreeMap::new();
        for (table, expression) in lineage.filters(&key) {
            let read = store.ledger().table(table).cloned();
            let source = store.ledger().source(table).cloned();
            let condition = match (read, source) {
                (Some(read), Some(source)) if read.definition.table.shard_prefix().is_some() => {
                    self.shards_with(session, &source, expression, values)?
                }
                (Some(read), _) => self.rows_with(session, &read, expression, values)?,
                (None, _) => None,
            };
            conditions.extend(condition.map(|condition| ((table.clone(), expression.to_owned()), condition)));
        }
        let condition =
            |table: &_, expression: &str| conditions.get(&(Clone::clone(table), expression.to_owned())).cloned();
        Ok(lineage.restrict(self.query, &key, &*store.ledger(), &condition))
    }

    /// `None` if the expression has another type than the values, so that it may compare otherwise.
    fn rows_with(
        &self,
        session: &mut dyn Session,
        read: &Built,
        expression: &str,
        values: &Values,
    ) -> Result<Option<String>> {
        let dialect = self.build.node.dialect();
        let column = match read.columns.iter().find(|known| dialect.identifier(&known.name) == expression) {
            Some(known) => known.clone(),
            None => session.type_of(&read.definition.table, expression)?,
        };
        let days = self.window.and_then(|window| window.around(read, 2));
        let rows = Predicate { expression, values, days: days.as_ref() };
        Ok((column.data_type == values.data_type).then(|| session.condition_on(read, rows)))
    }

    /// Names the shards in which `expression` has one of `values`.
    fn shards_with(
        &self,
        session: &dyn Session,
        source: &Source,
        expression: &str,
        values: &Values,
    ) -> Result<Option<String>> {
        let observer = self.build.observer;
        let (Some(watcher), true) = (observer.warehouse.source_watcher(), source.follows_from_part(expression)) else {
            return Ok(None);
        };
        let seen = sources::seen_by(
            &observer.store.ledger(),
            &self.build.node.id,
            &source.built.definition.table.id(),
            source.parts.keys(),
        );
        let data_type = source.part_column().map(|column| column.data_type.clone()).unwrap_or_default();
        let mut shards = Values { data_type, values: seen.into_iter().map(Some).collect() };
        if !shards.values.is_empty() {
            let found = watcher.evaluate(observer.cancel, observer.meter, expression, SUFFIX, &shards)?;
            let is_wanted =
                |value: &Values| value.data_type != values.data_type || !value.values.is_disjoint(&values.values);
            shards.values = found.into_iter().filter(|(_, value)| is_wanted(value)).map(|(suffix, _)| suffix).collect();
        }
        Ok(session.among_constants(SUFFIX, &shards))
    }
}
