//! Data on standard output: lines, JSON and tables.

use std::io::Write;

use comfy_table::{Table, presets};
use itertools::Itertools;
use serde::Serialize;

use super::progress;
use crate::snapshot::Commit;
use crate::warehouse::Rows;

/// Prints a line of data. A reader that has gone, as after `| head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    let _ = progress::above(|| writeln!(std::io::stdout().lock(), "{text}"));
}

pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string(value).expect("output has string keys"));
}

/// Keeps a value from moving the cursor or breaking its row.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n").replace(char::is_control, " ")
}

pub fn commit_line(commit: &Commit) -> String {
    one_line(&format!("{} \"{}\" by {}", commit.short_id(), commit.subject, commit.author))
}

pub fn table<Row: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| one_line(name)));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell)).collect_vec()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn rows_table(rows: &Rows) -> String {
    let header: Vec<&str> = rows.columns.iter().map(|column| column.name.as_str()).collect();
    let cell = |value: &Option<String>| value.clone().unwrap_or_else(|| "NULL".to_owned());
    table(&header, rows.rows.iter().map(|row| row.iter().map(cell)))
}
