//! Where a reader relies on it, puts a table's partitions back in the order of their list.

use super::context::Build;
use super::publish::{Publication, publish};
use super::retry::retrying;
use crate::error::Result;
use crate::graph::Strategy;
use crate::ledger::Built;
use crate::plan::partitions::{self, Listed};
use crate::sql::lineage::Changed;
use crate::warehouse::{Change, Write};

/// Returns whether it had to.
pub fn restore(build: &Build<'_>, listed: &[Listed]) -> Result<bool> {
    let node = build.node;
    let record = build.record();
    let is_relied_on = node.order.relied_on_by.is_some() && node.loading.strategy == Strategy::OwnRows;
    let Some(built) = record.built.as_ref().filter(|built| is_relied_on && !built.is_in_order) else {
        return Ok(false);
    };
    let keys = partitions::keys_in_order(listed, record.partitions());
    retrying(build, |shortcuts| {
        let write = Write::new(node.table(), Change::Sort(&keys));
        let sorted = Built { is_in_order: true, ..built.clone() };
        let publication =
            Publication { affected: Changed::NOTHING, ..Publication::new(write, sorted, Vec::new(), shortcuts) };
        publish(build, &mut *build.session()?, publication)
    })?;
    Ok(true)
}
