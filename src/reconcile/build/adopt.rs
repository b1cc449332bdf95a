//! Takes a table as it is: one that the ledger does not know, or one that earlier logic built.

use super::context::{Build, Logic};
use super::done::Done;
use super::load;
use crate::error::Result;
use crate::graph::{Bindings, PARTITION_COLUMN, Strategy};
use crate::ledger::{Backlog, Built, Entry, Inputs, Partition};
use crate::plan::history::Risk;
use crate::plan::{Load, Scope};
use crate::reconcile::observe::partitions;
use crate::warehouse::{Object, Session};

pub fn adopt(build: &Build<'_>) -> Result<Done> {
    let id = &build.node.id;
    let table = build.node.table();
    let mut session = build.session()?;
    let built = Built {
        columns: session.columns_of(table)?,
        rows: session.count_rows(table)?,
        inputs: Inputs { engine: build.inputs.engine.clone(), ..Inputs::default() },
        is_in_order: false,
        reason: build.reason.to_string(),
        ..build.fresh_record()
    };
    let is_table = build.observer.store.object(id).is_some_and(|(_, object)| object == Object::Table);
    let (Some(keys), true) = (loaded_partitions(build, &mut *session, &built)?, is_table) else {
        return Ok(Done::held(Risk::UnknownContent));
    };
    // With no version, each that is still listed is loaded once more, in place of its own rows.
    let partition = Partition { is_loaded: true, executed_on: Some(build.run.now), ..Partition::default() };
    let mut entries: Vec<Entry> =
        keys.iter().map(|key| Entry::partition(id, built.generation, key, partition.clone())).collect();
    entries.extend([Entry::built(id, built), Entry::Backlog(id.clone(), Some(Backlog::CatchUp))]);
    build.commit(&mut *session, entries)?;
    let mut done = Done::of(Scope::Incremental);
    done.note("the table that was there is adopted, with its rows");
    Ok(done)
}

/// The partition keys in a table that another tool loaded. `None` if they are needed, and are not this model's.
fn loaded_partitions(build: &Build<'_>, session: &mut dyn Session, built: &Built) -> Result<Option<Vec<String>>> {
    if build.node.loading.strategy != Strategy::OwnRows {
        return Ok(Some(Vec::new()));
    }
    if !built.has_column(PARTITION_COLUMN) {
        return Ok(None);
    }
    let keys = session.distinct_values(build.node.table(), PARTITION_COLUMN)?;
    let listed = partitions::list(build.observer, build.node, Bindings::default(), Default::default(), Some(session))?;
    Ok((built.rows == 0 || listed.iter().any(|partition| keys.contains(&partition.key))).then_some(keys))
}

/// Takes the new logic for the table as it is, and first with the rows of `load`.
pub fn patch(build: &Build<'_>, load: Option<&Load>) -> Result<Done> {
    let build = &Build { logic: Logic::Patched, ..build.clone() };
    let mut done = Done::of(Scope::Incremental);
    if let Some(load) = load {
        done = load::perform(build, load)?;
        if done.waits_for.is_some() {
            return Ok(done);
        }
    }
    let mut entries = build.patch_entries();
    entries.push(Entry::built(&build.node.id, build.continued_record()?));
    build.commit(&mut *build.session()?, entries)?;
    Ok(done)
}
