//! Keeps an accumulating table that is replaced, and brings a kept one back.

use super::context::Build;
use super::done::Done;
use super::publish::{Publication, publish};
use super::retry::{Shortcuts, retrying};
use crate::error::{Context, Result};
use crate::graph::{Bindings, Kind};
use crate::ledger::{Built, Entry, Generation, Kept, Worth, later_than};
use crate::plan::{Scope, history};
use crate::sql::statement::waits_for_publication;
use crate::warehouse::{Change, Object, Session, Write};

/// The entries that keep `old` under its kept name. Earlier kept tables that hold nothing of their own
/// are dropped, but for the one that is about to be its `successor`.
pub fn keep(
    build: &Build<'_>,
    session: &mut dyn Session,
    old: &Built,
    worth: Worth,
    successor: Option<Generation>,
) -> Result<Vec<Entry>> {
    let id = &build.node.id;
    let record = build.record();
    let mut entries = Vec::new();
    for (generation, kept) in &record.kept {
        let is_wanted = kept.worth != Worth::Replaceable && build.run.profile.protects_history;
        if Some(*generation) != successor && kept.built.is_some() && !is_wanted {
            session.remove(&kept.table, Object::Table)?;
            entries.extend(Entry::forget_kept(id, *generation));
        }
    }
    let at = later_than(record.kept.values().map(|kept| kept.at), build.run.now);
    let built = Some(Built { undoable: Vec::new(), ..old.clone() });
    entries.push(Entry::kept(id, old.generation, Kept { table: old.kept_name(), built, is_view: false, at, worth }));
    Ok(entries)
}

/// Keeps the table, and puts a view or an operation in its place.
pub fn retire(build: &Build<'_>) -> Result<Done> {
    let node = build.node;
    let script = build.script(Bindings::default())?;
    let old = build.history().context("the table is gone")?;
    let mut session = build.session()?;
    session.rename(node.table(), &old.kept_name(), Object::Table)?;
    let entries = [keep(build, &mut *session, &old, Worth::Precious, None)?, build.settlement()].concat();
    let change = if node.kind() == Kind::Operation { Change::Statements } else { Change::View(&script.query) };
    let write = Write::new(node.table(), change).with_hooks(&script);
    publish(build, &mut *session, Publication::new(write, build.fresh_record(), entries, Shortcuts::Avoided))?;
    Ok(Done::of(Scope::Full))
}

/// Swaps a kept table back in. The one that it replaces is kept in turn.
pub fn bring_back(build: &Build<'_>, generation: Generation) -> Result<Done> {
    retrying(build, |shortcuts| attempt(build, generation, shortcuts))?;
    Ok(Done::of(Scope::Incremental))
}

fn attempt(build: &Build<'_>, generation: Generation, shortcuts: Shortcuts) -> Result<()> {
    let node = build.node;
    let record = build.record();
    let store = build.observer.store;
    let kept = record.kept.get(&generation).context("there is no such kept table")?;
    let built = kept.built.clone().context("downriver did not build that table")?;
    let mut session = build.session()?;
    let old = build.history();
    let mut entries = build.status_entries();
    entries.push(Entry::Kept(node.id.clone(), generation, None));
    if let Some(old) = &old {
        // It may have loaded rows since, whose source is gone by now.
        entries.extend(keep(build, &mut *session, old, Worth::Precious, Some(generation))?);
    } else if let Some((table, object)) = store.object(&node.id) {
        session.remove(&table, object)?;
    }
    entries.extend(record.payments(&node.id));
    let debts = history::debts_of_kept(&built, &store.ledger());
    entries.extend(debts.into_iter().map(|(upstream, owed)| Entry::owed(&node.id, &upstream, owed)));
    let mut indexes = Vec::new();
    if built.definition.logic == node.definition.logic {
        indexes = build.script(Bindings::default()).unwrap_or_default().after;
        indexes.retain(|sql| waits_for_publication(sql, node.dialect()));
    }
    let keep_as = old.as_ref().map(Built::kept_name);
    let write = Write {
        after: &indexes,
        ..Write::new(node.table(), Change::Swap { with: &kept.table, keep_as: keep_as.as_ref() })
    };
    let shortcuts = if old.is_some() { shortcuts } else { Shortcuts::Avoided };
    publish(
        build,
        &mut *session,
        Publication { size: built.rows, ..Publication::new(write, built, entries, shortcuts) },
    )
    .map(drop)
}
