//! What can be told from SQL text alone. Nothing here does I/O or knows an engine's state.

pub mod functions;
pub mod lineage;
mod names;
pub mod references;
pub mod statement;
pub mod tokens;

pub use names::{Column, DEFAULT_SCHEMA, TableId, TableName, identifier, literal};

use std::sync::LazyLock;

use regex::Regex;
use sqlparser::dialect::DuckDbDialect;

/// Starts the stand-in for a value that is known only when a node runs, such as a partition's.
pub const PLACEHOLDER: &str = "__downriver_";

pub static ANY_PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"{PLACEHOLDER}\w+?__")).expect("valid pattern"));

sqlparser::derive_dialect!(DuckDb, DuckDbDialect, preserve_type_id = true, overrides = {
    supports_window_function_null_treatment_arg = true,
    supports_window_clause_named_window_reference = true,
    supports_string_escape_constant = true,
    supports_select_wildcard_rename = true,
    supports_lambda_keyword_syntax = true,
    supports_in_unparenthesized_expr = true,
});
