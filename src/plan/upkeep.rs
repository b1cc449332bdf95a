//! What a node's record and table need apart from their rows.

use chrono::{DateTime, TimeDelta, Utc};

use super::ancestry;
use crate::graph::Node;
use crate::ledger::{Built, Ledger, NodeRecord, Standing};
use crate::sql::TableId;

/// An unfinished rebuild is resumed for this long. After that its first partitions count as old.
const LONGEST_REBUILD: TimeDelta = TimeDelta::days(1);

/// A table that a node read before an edit can be built at the same time as the edited node, and
/// leave it a debt that no longer means anything.
pub fn stray_debts<'r>(record: &'r NodeRecord, ledger: &Ledger) -> Vec<&'r TableId> {
    match &record.built {
        Some(built) if !record.owed.is_empty() => {
            let read = ledger.tables_read(&built.definition);
            record.owed.keys().filter(|upstream| !read.contains(*upstream)).collect()
        }
        _ => Vec::new(),
    }
}

/// A half-finished rebuild that can no longer be resumed.
pub fn abandoned_staging<'r>(
    node: &Node,
    record: &'r NodeRecord,
    has_table: &dyn Fn(&TableId) -> bool,
    now: DateTime<Utc>,
) -> Option<&'r Built> {
    let staging = record.staging.as_ref()?;
    let is_recent = record.built.is_none() || now - staging.at < LONGEST_REBUILD;
    let is_intact = staging.columns.is_empty() || has_table(&staging.staging_name().id());
    let can_resume = staging.definition.logic == node.definition.logic && is_recent && is_intact;
    (!can_resume).then_some(staging)
}

/// Whether its table has yet to be given its descriptions, labels and options.
pub fn lacks_metadata(node: &Node, record: &NodeRecord) -> bool {
    record
        .built
        .as_ref()
        .is_some_and(|built| built.layout != node.layout && built.definition.logic == node.definition.logic)
}

/// The record of a table whose rows are up to date, with what has changed around it, such as its file's path.
/// `None` if nothing has.
pub fn restamped(node: &Node, record: &NodeRecord, ledger: &Ledger) -> Option<Built> {
    let built = record.built.as_ref()?;
    let definition = &node.definition;
    let has_new_ancestors = node.accumulates()
        && record.owed.is_empty()
        && record.status.standing == Standing::Following
        && built.ancestry.as_ref().is_none_or(|known| known.nodes != ancestry::of_nodes(definition, ledger));
    let is_redefined = built.definition.details != definition.details
        || built.definition.listing != definition.listing
        || !built.definition.has_same_reads(definition);
    if !is_redefined && !has_new_ancestors {
        return None;
    }
    let mut restamped = Built { definition: definition.clone(), ..built.clone() };
    if has_new_ancestors {
        restamped.ancestry = Some(ancestry::of(definition, ledger, built.ancestry.as_ref()));
    }
    Some(restamped)
}
