//! CSV files as people save them. Left to its guesses, the engine can take a title for the header,
//! an empty row for one of NULLs, a row for a comment, and an uneven file for a single column.

mod layout;
mod sample;

use std::path::Path;

use anyhow::Result;

use super::glob::Pattern;
use crate::runtime::in_parallel;
use crate::sql::reads::Read;
use crate::sql::references::is_url;
use crate::sql::tokens;
use crate::warehouse::Fault;
use layout::Layout;

/// With any of these, the model has said how the file is laid out.
const LAYOUT_OPTIONS: &[&str] = &[
    "columns",
    "ignore_errors",
    "store_rejects",
    "null_padding",
    "strict_mode",
    "quote",
    "escape",
    "comment",
    "encoding",
    "compression",
    "new_line",
];

/// The SQL, with each read of CSV files told what it needs to give the rows of clean ones.
pub fn read_cleanly(sql: &str, root: &Path) -> Result<String> {
    let mut edits = Vec::new();
    for read in Read::all_in(sql, &["read_csv", "read_csv_auto"], &["csv", "tsv"])? {
        if read.has_any(LAYOUT_OPTIONS) || read.patterns.iter().any(|pattern| is_url(pattern)) {
            continue;
        }
        let entries =
            Vec::from_iter(read.patterns.iter().flat_map(|pattern| Pattern::new(root, pattern)?.walk()).flatten());
        let mut files = Vec::new();
        for (layout, entry) in in_parallel(&entries, |entry| Layout::of(entry, &read)).into_iter().zip(&entries) {
            files.extend(layout?.map(|layout| (&entry.path, layout)));
        }
        let Some((first_path, first)) = files.first() else { continue };
        let any = |test: fn(&Layout) -> bool| files.iter().find(|(_, layout)| test(layout));
        if let Some((path, _)) = files.iter().find(|(_, layout)| layout.title_lines != first.title_lines) {
            let message = format!("its header is on another line than that of {first_path}");
            return Err(misread(path, 1, &message, "read the files as partitions, each by itself"));
        }
        let filter = match any(|layout| layout.has_empty_rows) {
            Some((path, _)) if read.has_any(&["union_by_name"]) => {
                return Err(misread(path, 1, "it has empty rows", "delete them, or read the files as partitions"));
            }
            found => found
                .map(|_| Vec::from_iter((1..=first.width).map(|place| format!("#{place} IS NOT NULL"))).join(" OR ")),
        };
        let options = [
            (first.title_lines > 0).then(|| format!("skip = {}", first.title_lines)),
            any(|layout| layout.has_rows_like_comments).map(|_| "comment = ''".to_owned()),
            any(|layout| layout.has_mixed_line_ends).map(|_| "strict_mode = false".to_owned()),
            any(|layout| layout.has_decimal_commas).map(|_| "decimal_separator = ','".to_owned()),
        ];
        let options = Vec::from_iter(options.into_iter().flatten());
        if !options.is_empty() || filter.is_some() {
            edits.push((read.range.clone(), read.respelled(sql, "read_csv", &options, filter)));
        }
    }
    Ok(tokens::splice(sql, edits))
}

fn misread(path: &str, line: u64, message: &str, hint: &str) -> anyhow::Error {
    Fault::in_data(format!("{path}:{line}: {message}\n{hint}")).into()
}
