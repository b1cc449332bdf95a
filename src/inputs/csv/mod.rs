//! CSV files as people save them. Left to its guesses, the engine can take a title for the header,
//! an empty row for one of NULLs, a row for a comment, and an uneven file for a single column.

mod layout;
mod sample;

use std::path::Path;

use super::glob::Pattern;
use crate::error::{Error, Result};
use crate::fault::Fault;
use crate::runtime::in_parallel;
use crate::sql::reads::Read;
use crate::sql::references::is_url;
use crate::sql::{literal, tokens};
use layout::Layout;

/// With any of these, the model has said how the file is laid out.
const LAYOUT_OPTIONS: &str =
    "columns ignore_errors store_rejects null_padding strict_mode quote escape comment compression new_line";
const NUMBER_OPTIONS: &[&str] = &["decimal_separator", "thousands", "all_varchar", "types", "dtypes", "column_types"];
const SEPARATOR_OPTIONS: &[&str] = &["delim", "sep", "delimiter", "separator"];

/// The SQL, with each read of CSV files told what it needs to give the rows of clean ones.
pub fn read_cleanly(sql: &str, root: &Path) -> Result<String> {
    let mut edits = Vec::new();
    for read in Read::all_in(sql, &["read_csv", "read_csv_auto"], &["csv", "tsv"])? {
        if read.has_any(&Vec::from_iter(LAYOUT_OPTIONS.split(' '))) || read.patterns.iter().any(|path| is_url(path)) {
            continue;
        }
        let entries = Vec::from_iter(read.patterns.iter().flat_map(|path| Pattern::new(root, path)?.walk()).flatten());
        let mut files = Vec::new();
        for (layout, entry) in in_parallel(&entries, |entry| Layout::of(entry, &read)).into_iter().zip(&entries) {
            // The engine says better why a file cannot be read.
            let layout = layout.or_else(|error| if error.fault().is_some() { Err(error) } else { Ok(None) });
            files.extend(layout?.map(|layout| (entry.path.as_str(), layout)));
        }
        if files.is_empty() {
            continue;
        }
        let rest = format!("{} {}", &sql[..read.range.start], &sql[read.range.end..]).to_ascii_lowercase();
        let survey = Survey { are_all: files.len() == entries.len(), files, read: &read, rest };
        let options =
            [survey.separator(), survey.title()?, survey.comments()?, survey.line_ends()?, survey.decimals()?];
        let options = Vec::from_iter(options.into_iter().flatten());
        let filter = survey.filter()?;
        if !options.is_empty() || filter.is_some() {
            edits.push((read.range.clone(), read.respelled(sql, "read_csv", &options, filter)));
        }
    }
    Ok(tokens::splice(sql, edits))
}

fn misread(path: &str, line: u64, message: &str, hint: &str) -> Error {
    Fault::in_data(format!("{path}:{line}: {message}\n{hint}")).into()
}

/// The files of one read. Each method gives what the read needs for one matter, or refuses.
struct Survey<'a> {
    files: Vec<(&'a str, Layout)>,
    /// Whether no file was left to the engine.
    are_all: bool,
    read: &'a Read,
    /// The SQL around the read, in lower case.
    rest: String,
}

impl Survey<'_> {
    fn find(&self, line_of: impl Fn(&Layout) -> Option<u64>) -> Option<(&str, u64)> {
        self.files.iter().find_map(|(path, layout)| Some((*path, line_of(layout)?)))
    }

    fn separator(&self) -> Option<String> {
        let separator = self.files[0].1.separator;
        let is_shared = self.are_all && self.files.iter().all(|(_, layout)| layout.separator == separator);
        let is_needed =
            self.files.iter().any(|(_, layout)| layout.has_other_commas) && !self.read.has_any(SEPARATOR_OPTIONS);
        (is_shared && is_needed).then(|| format!("delim = {}", literal(&char::from(separator).to_string())))
    }

    fn title(&self) -> Result<Option<String>> {
        let first = self.files[0].0;
        let lines = self.files[0].1.title_lines;
        match self.find(|layout| (layout.title_lines != lines).then_some(layout.title_lines + 1)) {
            Some((path, line)) => {
                let message = format!("the header is on another line than in {first}");
                Err(misread(path, line, &message, "read the files as partitions, each by itself"))
            }
            None => Ok((lines > 0).then(|| format!("skip = {lines}"))),
        }
    }

    fn comments(&self) -> Result<Option<String>> {
        match self.find(|layout| layout.comment).and(self.find(|layout| layout.value_with_a_hash)) {
            Some((path, line)) => Err(misread(
                path,
                line,
                "`#` stands in a value here, and elsewhere starts a comment",
                "delete the comments",
            )),
            None => Ok(self.find(|layout| layout.row_like_a_comment).map(|_| "comment = ''".to_owned())),
        }
    }

    /// Only a lenient read takes both kinds, and it would pass over an uneven row that was not checked.
    fn line_ends(&self) -> Result<Option<String>> {
        match self.find(|layout| layout.other_line_end) {
            Some((path, line)) if !self.are_all || self.files.iter().any(|(_, layout)| !layout.is_whole) => {
                Err(misread(path, line, "the line ends otherwise than the first", "use CRLF or LF throughout"))
            }
            found => Ok(found.map(|_| r#"strict_mode = false, quote = '"', escape = '"'"#.to_owned())),
        }
    }

    fn decimals(&self) -> Result<Option<String>> {
        let replaces_commas = self.rest.contains("replace") && self.rest.contains("','");
        if replaces_commas || self.read.has_any(NUMBER_OPTIONS) || self.find(|layout| layout.decimal_point).is_some() {
            return Ok(None);
        }
        let decimal = self.find(|layout| layout.decimal_comma);
        let unclear = if decimal.is_some() {
            self.find(|layout| layout.unclear_point)
        } else {
            self.find(|layout| layout.unclear_comma)
        };
        match unclear {
            Some((path, line)) => {
                let message = "it cannot be told whether a number here has decimals or thousands";
                Err(misread(path, line, message, "pass decimal_separator and thousands to read_csv"))
            }
            None => Ok(decimal.map(|_| "decimal_separator = ','".to_owned())),
        }
    }

    /// Leaves out empty rows.
    fn filter(&self) -> Result<Option<String>> {
        let Some((path, line)) = self.find(|layout| layout.empty_row) else { return Ok(None) };
        // The filter takes a subquery, which hides the reader's own columns.
        let needs_the_call =
            self.rest.contains("ordinality") || self.rest.contains("filename") && !self.read.has_any(&["filename"]);
        if needs_the_call || self.read.has_any(&["union_by_name", "nullstr", "null"]) {
            let hint = "delete such rows, or pass strict_mode = true to read_csv to take them as NULLs";
            return Err(misread(path, line, "the row has only separators", hint));
        }
        Ok(Some(Vec::from_iter((1..=self.files[0].1.width).map(|place| format!("#{place} IS NOT NULL"))).join(" OR ")))
    }
}
