//! Builds a table or view in place, from nothing.

use super::context::Build;
use super::done::Done;
use super::publish::{Provenance, Publication, clear_place, publish_with};
use super::retry::{Shortcuts, retrying};
use super::{state, undo};
use crate::error::Result;
use crate::graph::Bindings;
use crate::inputs::reading::Reading;
use crate::ledger::Entry;
use crate::plan::Scope;
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Object, Write};

pub fn build(build: &Build<'_>, affected: &Changed) -> Result<Done> {
    retrying(build, |shortcuts| attempt(build, affected, shortcuts))
}

pub fn attempt(build: &Build<'_>, affected: &Changed, shortcuts: Shortcuts) -> Result<Done> {
    let build = &build.reading_on_from(Reading::default(), Bindings::default())?;
    let node = build.node;
    let record = build.record();
    let script = build.script(Bindings::default())?;
    let undoing = undo::of_table(build, None)?;
    let mut session = build.session()?;
    let (kept, note) = clear_place(build, &mut *session)?.unzip();
    let mut entries = build.settlement();
    entries.extend(kept);
    if let (Some(old), false) = (&record.built, record.partitions().is_empty()) {
        entries.push(Entry::ForgetPartitions(node.id.clone(), old.generation));
    }
    let write = Write::new(node.table(), Change::create(Object::of(node.kind()), &script.query)).with_hooks(&script);
    let publication = Publication {
        affected: affected.clone(),
        size: record.built.as_ref().map_or(0, |old| old.rows),
        provenance: Provenance::of_debts(build.decided),
        ..Publication::new(write, build.fresh_record(), entries, shortcuts)
    };
    let written = publish_with(build, &mut *session, publication, |session, _, built| {
        build.note_cost(built);
        built.undoable = undoing.after_first_load(built.rows);
        built.state = state::read(build, session, None)?;
        Ok(Vec::new())
    })?;
    Ok(Done { notes: Vec::from_iter(note), ..Done::wrote(Scope::Full, &written) })
}
