//! A table that `sources` maps to local files becomes a view of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::analysis::{Draft, Prelude};
use super::rendered::Rendered;
use super::settings::{FILE, Settings};
use crate::diagnostic::Diagnostic;
use crate::graph::{Graph, Kind, Node, Script};
use crate::snapshot::extension;
use crate::sql::google::shards::{SUFFIX, suffix_pattern};
use crate::sql::{TableId, TableName, literal};

const FILE_COLUMN: &str = "_downriver_file";

fn query(table: &str, files: &str) -> Result<String, String> {
    let reader = match extension(files.trim_end_matches(".gz")).as_str() {
        "parquet" => "read_parquet",
        "csv" | "tsv" => "read_csv",
        "json" | "jsonl" | "ndjson" => "read_json",
        _ => return Err(format!("`{files}` must end in .parquet, .csv or .json")),
    };
    let read = format!("{reader}({}, union_by_name = true, hive_partitioning = false", literal(files));
    let Some(prefix) = table.strip_suffix('*') else { return Ok(format!("SELECT * FROM {read})")) };
    if !files.contains(prefix) {
        return Err(format!("`{files}` must have `{prefix}` in it: what follows is each file's {SUFFIX}"));
    }
    let suffix = format!("regexp_extract({FILE_COLUMN}, {}, 1)", literal(&suffix_pattern(prefix)));
    Ok(format!("SELECT * EXCLUDE ({FILE_COLUMN}), {suffix} AS {SUFFIX} FROM {read}, filename = '{FILE_COLUMN}')"))
}

fn view(prelude: &Prelude, name: &str, table: TableName, files: &str) -> Result<Node, Diagnostic> {
    let error = |message: String| Diagnostic::new(FILE, 1, format!("the source {name}: {message}"));
    let full = Script { query: query(name, files).map_err(error)?, ..Script::default() };
    let rendered = Rendered { full, ..Rendered::default() };
    let mut draft = Draft::new(prelude);
    rendered.analyse(Kind::View, &mut draft).map_err(|fault| error(fault.error.message))?;
    Ok(rendered.into_node(draft, name, table, FILE, Kind::View))
}

pub fn add_view(graph: &mut Graph, prelude: &Prelude, name: &str, table: TableName, files: &str) {
    let id = table.id();
    match view(prelude, name, table, files) {
        Ok(view) => graph.add(Arc::new(view)),
        Err(error) => graph.reject(id, vec![error]),
    }
}

/// For the tables that SQL reads with no declaration.
pub fn add_sources(graph: &mut Graph, prelude: &Prelude, settings: &Settings) {
    let made: BTreeSet<&TableId> = graph.nodes.values().flat_map(|node| &node.creates).collect();
    let read = graph.nodes.values().flat_map(|node| node.definition.reads());
    let outside: BTreeSet<TableId> = read.filter(|id| !graph.defines(id) && !made.contains(id)).cloned().collect();
    for id in outside {
        if let Some(files) = settings.source(id.as_str()).files {
            add_view(graph, prelude, id.short(), id.in_duckdb(), &files);
        }
    }
}
