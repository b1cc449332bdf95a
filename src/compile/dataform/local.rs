//! A declared table that `sources` maps to local files becomes a view of them.

use super::link::Linked;
use super::nodes::Maker;
use crate::compile::analysis::Draft;
use crate::compile::rendered::Rendered;
use crate::diagnostic::Diagnostic;
use crate::graph::{Kind, Node, Script};
use crate::snapshot::extension;
use crate::sql::google::shards::SUFFIX;
use crate::sql::literal;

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
    let suffix =
        format!("regexp_extract({FILE_COLUMN}, {}, 1)", literal(&format!(r".*{}(\w*)", regex::escape(prefix))));
    Ok(format!("SELECT * EXCLUDE ({FILE_COLUMN}), {suffix} AS {SUFFIX} FROM {read}, filename = '{FILE_COLUMN}')"))
}

impl Maker<'_> {
    pub fn view_of_files(&self, linked: &Linked, files: &str) -> Result<Node, Diagnostic> {
        let name = &linked.target.name;
        let file = crate::compile::settings::FILE;
        let error = |message: String| Diagnostic::new(file, 1, format!("the source {name}: {message}"));
        let rendered = Rendered {
            full: Script { query: query(name, files).map_err(error)?, ..Script::default() },
            ..Rendered::default()
        };
        let mut draft = Draft::new(self.prelude);
        rendered.analyse(Kind::View, &mut draft).map_err(|fault| error(fault.message))?;
        Ok(rendered.into_node(draft, name, self.config.table(&linked.target), file, Kind::View))
    }
}
