//! When a table is written again for the order of its rows alone.
//!
//! Comparing rows says nothing of their order, and a slice moves rows to the end. So where order is
//! relied on, the tables on the way are built whole, and again whenever one above them is reordered.

use super::reason::{Reason, WhyWhole};
use crate::graph::Node;
use crate::ledger::{Built, Ledger};

/// Set if the table's own order is not the one that a reader expects.
pub fn disorder(node: &Node, built: &Built) -> Option<Reason> {
    if built.is_in_order { None } else { node.order.relied_on_by.clone().map(Reason::Disorder) }
}

/// The input whose order has changed since the table read it.
pub fn reordered_input(node: &Node, built: &Built, ledger: &Ledger) -> Option<String> {
    let mut tables = node.order.inputs.iter().filter(|id| !ledger.is_view(id)).filter_map(|id| ledger.built(id));
    tables.find(|input| input.order_version > built.as_of).map(|input| input.definition.name.clone())
}

/// What rules out a slice.
pub fn obstacle(node: &Node) -> Option<WhyWhole> {
    if node.order.relies {
        Some(WhyWhole::ReliesOnOrder)
    } else {
        node.order.relied_on_by.clone().map(WhyWhole::OrderReliedOnBy)
    }
}
