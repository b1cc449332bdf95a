//! What can be told from SQL text alone. Nothing here does I/O or knows an engine's state.

pub mod clock;
pub mod days;
mod dialect;
pub mod functions;
pub mod google;
pub mod hidden_columns;
pub mod limits;
pub mod lineage;
mod names;
pub mod order;
mod parsed;
pub mod reads;
pub mod references;
pub mod row_wise;
pub mod setting;
pub mod statement;
pub mod tokens;
pub mod translate;
pub mod types;

pub use dialect::{Dialect, Family, backslashed, comma_list, identifier, literal};
pub use names::{Column, DEFAULT_SCHEMA, Dataset, TableId, TableName};

use std::sync::LazyLock;

use regex::Regex;

/// Starts the stand-in for a value that is known only when a node runs, such as a partition's.
pub const PLACEHOLDER: &str = "__downriver_";

pub static ANY_PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"{PLACEHOLDER}\w+?__")).expect("valid pattern"));
