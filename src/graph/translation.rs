//! A node that is written in GoogleSQL and built in DuckDB.

use std::collections::BTreeMap;

use super::Node;
use crate::diagnostic::Diagnostic;
use crate::sql::{Column, TableId};

pub type TableColumns = BTreeMap<TableId, Vec<Column>>;

/// A translation depends on the types of the columns that it reads, and the compiler does not know
/// them. So a compiled node's SQL shows only what it reads and writes, and must be typed before it runs.
pub trait Translation: Send + Sync {
    /// `node` with its SQL translated for these tables.
    fn typed(&self, node: &Node, tables: &TableColumns) -> Result<Node, Diagnostic>;

    /// The tables that it was translated for. `None` as it is compiled.
    fn tables(&self) -> Option<&TableColumns>;

    /// The columns that its query gives, if they are known.
    fn columns(&self) -> Option<&[Column]>;

    /// The GoogleSQL of a full build's query.
    fn written(&self) -> String;
}
