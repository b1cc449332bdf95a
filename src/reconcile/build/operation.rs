//! Free-form operations: statements that run for what they do.

use super::context::Build;
use super::done::Done;
use super::publish::{Publication, publish_with};
use super::retry::Shortcuts;
use crate::error::Result;
use crate::graph::{Bindings, SideEffects};
use crate::ledger::{Backlog, Entry};
use crate::plan::Scope;
use crate::warehouse::{Change, Write};

pub fn run(build: &Build<'_>) -> Result<Done> {
    let node = build.node;
    let script = build.script(Bindings::default())?;
    let mut session = build.session()?;
    let mut entries = build.settlement();
    // What it creates would outlast a crash, so a revert after one must not find all in order.
    if !build.capabilities().has_transactional_ddl
        && node.side_effects == SideEffects::None
        && build.record().built.is_some()
    {
        build.commit(&mut *session, vec![Entry::Backlog(node.id.clone(), Some(Backlog::Unfinished))])?;
        entries.push(Entry::Backlog(node.id.clone(), None));
    }
    let write = Write::new(node.table(), Change::Statements).with_hooks(&script);
    let publication = Publication::new(write, build.fresh_record(), entries, Shortcuts::Avoided);
    let written = publish_with(build, &mut *session, publication, |_, _, built| {
        build.note_cost(built);
        Ok(Vec::new())
    })?;
    Ok(Done::wrote(Scope::Full, &written))
}
