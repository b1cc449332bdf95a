//! When a table is written again for the order of its rows alone.
//!
//! Comparing rows says nothing of their order, and a slice moves rows to the end. So where order is
//! relied on, the tables on the way are built whole, and again whenever one above them is reordered.

use crate::graph::Node;
use crate::ledger::{Built, Ledger};

/// Why the table's own order is not the one that a reader expects.
pub fn disorder(node: &Node, built: &Built) -> Option<String> {
    let reader = node.order.relied_on_by.as_ref()?;
    (!built.is_in_order).then(|| format!("{reader} relies on the order of its rows"))
}

/// The input whose order has changed since the table was written.
pub fn reordered_input<'l>(node: &Node, built: &Built, ledger: &'l Ledger) -> Option<&'l str> {
    let mut tables = node.order.inputs.iter().filter(|id| !ledger.is_view(id)).filter_map(|id| ledger.built(id));
    tables.find(|input| input.order_version > built.version).map(|input| input.definition.name.as_str())
}

/// What rules out a slice.
pub fn obstacle(node: &Node) -> Option<String> {
    match &node.order.relied_on_by {
        _ if node.order.relies => Some("its reliance on the order of rows".to_owned()),
        Some(reader) => Some(format!("its order of rows, on which {reader} relies")),
        None => None,
    }
}
