//! What is unusual about one CSV file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read as _};
use std::sync::LazyLock;

use anyhow::Result;
use csv::ByteRecord;
use regex::bytes::Regex;

use super::misread;
use super::sample::Sample;
use crate::inputs::glob::Entry;
use crate::sql::reads::Read;
use crate::wording::count;

/// The engine guesses from this many unless told otherwise, and is strict with the rest.
const SAMPLED_LINES: usize = 21_000;
const MOST_SAMPLED_BYTES: u64 = 64 << 20;
const ROWS_TO_TELL_THE_SEPARATOR: usize = 100;
/// Each quote with its escape, the usual one first.
const QUOTINGS: [(u8, Option<u8>); 3] = [(b'"', None), (b'"', Some(b'\\')), (b'\'', None)];

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub width: usize,
    /// The lines above the header, if the engine would not pass over them by itself.
    pub title_lines: u64,
    pub has_empty_rows: bool,
    pub has_rows_like_comments: bool,
    pub has_decimal_commas: bool,
    pub has_mixed_line_ends: bool,
}

impl Layout {
    /// `None` for a file that is left to the engine: one of a single column, say, or a compressed one.
    pub fn of(entry: &Entry, read: &Read) -> Result<Option<Self>> {
        let Ok(mut file) = File::open(&entry.location).map(BufReader::new) else { return Ok(None) };
        let (mut text, mut start) = (Vec::new(), (&mut file).take(MOST_SAMPLED_BYTES));
        let mut lines_left = read.number("sample_size").unwrap_or(0).max(SAMPLED_LINES);
        while lines_left > 0 && start.read_until(b'\n', &mut text)? > 0 {
            lines_left -= 1;
        }
        let is_whole = file.fill_buf()?.is_empty();
        let Some(separator) = separator(&text, read) else { return Ok(None) };
        let has_header = read.options.get("header").is_none_or(|value| !["false", "0"].contains(&&**value));
        let mut samples = QUOTINGS.into_iter().filter_map(|quoting| {
            let mut sample = Sample::parse(&text, separator, quoting, usize::MAX);
            sample.rows.truncate(sample.rows.len().saturating_sub(usize::from(!is_whole)));
            sample.rows.retain(|(line, _)| *line > read.number("skip").unwrap_or(0) as u64);
            let header = (has_header && !read.has_any(&["skip"])).then(|| sample.header());
            (!sample.rows.is_empty()).then_some((header, sample))
        });
        let Some((header, sample)) = samples.next() else { return Ok(None) };
        let (title, rows) = sample.rows.split_at(header.unwrap_or(0));
        let (header_line, width) = (rows[0].0, rows[0].1.len());
        if let Some((line, row)) = sample.uneven_row(title.len()) {
            if samples.any(|(header, other)| other.uneven_row(header.unwrap_or(0)).is_none()) {
                return Ok(None);
            }
            let own =
                if row.as_slice().trim_ascii().is_empty() { "no values".to_owned() } else { count(row.len(), "value") };
            let message = format!("the row has {own}, and line {header_line} has {width}");
            return Err(misread(
                &entry.path,
                *line,
                &message,
                "mend it, or pass null_padding or ignore_errors to read_csv",
            ));
        }
        if let Some(line) = header.and_then(|header| sample.doubtful_title(header)) {
            let hint = format!("if it is a title, pass skip = {line}, header = true to read_csv; if not, skip = 0");
            return Err(misread(&entry.path, line, "it cannot be told whether this line is a title", &hint));
        }
        let mut layout = Self {
            width,
            title_lines: if title.iter().any(|(_, row)| row.len() >= width) { header_line - 1 } else { 0 },
            has_decimal_commas: separator == b';'
                && !read.has_any(&["decimal_separator", "thousands", "all_varchar"])
                && has_decimal_commas(&entry.path, rows)?,
            ..Self::default()
        };
        // Only a lenient read takes both kinds of line end, and it would pass over an uneven row beyond the sample.
        match layout.scan(text.as_slice().chain(file), separator)? {
            Some(line) if !is_whole => {
                Err(misread(&entry.path, line, "the line ends otherwise than the first", "use CRLF or LF throughout"))
            }
            line => Ok(Some(Self { has_mixed_line_ends: line.is_some(), ..layout })),
        }
    }

    /// Notes what can stand anywhere in the file. Gives the first line that ends otherwise than those before it.
    fn scan(&mut self, mut file: impl BufRead, separator: u8) -> Result<Option<u64>> {
        let (mut line, mut number) = (Vec::new(), 0);
        let (mut first_end, mut other_end, mut is_quoted) = (None, None, false);
        while file.read_until(b'\n', &mut line)? > 0 {
            let count_of = |wanted: u8| line.iter().filter(|byte| **byte == wanted).count();
            let is_blank = |byte: &u8| *byte == separator || b"\"\r\n".contains(byte);
            self.has_empty_rows |= line.iter().all(is_blank) && line.contains(&separator);
            self.has_rows_like_comments |=
                line[0] == b'#' && line.get(1) != Some(&b' ') && count_of(separator) + 1 >= self.width;
            number += 1;
            is_quoted ^= line.contains(&b'"') && count_of(b'"') % 2 == 1;
            let end = line.ends_with(b"\r\n");
            if line.ends_with(b"\n") && !is_quoted && *first_end.get_or_insert(end) != end {
                other_end.get_or_insert(number);
            }
            line.clear();
        }
        Ok(other_end)
    }
}

/// The one that splits most rows alike.
fn separator(text: &[u8], read: &Read) -> Option<u8> {
    let given = ["delim", "sep", "delimiter", "separator"].iter().find_map(|name| read.options.get(*name));
    let candidates = given.map_or_else(|| b"|\t;,".to_vec(), |given| given.replace("\\t", "\t").into_bytes());
    let is_readable = !text.contains(&0) && (given.is_none() || candidates.len() == 1);
    let each = candidates.into_iter().filter(|_| is_readable).map(|separator| {
        let sample = Sample::parse(text, separator, QUOTINGS[0], ROWS_TO_TELL_THE_SEPARATOR);
        ((sample.even_rows(), sample.width), separator)
    });
    each.filter(|((rows, _), _)| *rows > 0).max_by_key(|(evenness, _)| *evenness).map(|(_, separator)| separator)
}

/// Spreadsheets put semicolons between values where the comma marks decimals.
fn has_decimal_commas(path: &str, rows: &[(u64, ByteRecord)]) -> Result<bool> {
    static DECIMAL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^-?[0-9]+([.,])[0-9]+$").expect("valid pattern"));
    static GROUPED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^-?[1-9][0-9]{0,2},[0-9]{3}$").expect("valid pattern"));
    let fields = rows.iter().flat_map(|(line, row)| row.iter().map(move |field| (*line, field)));
    let (commas, points): (Vec<_>, Vec<_>) =
        fields.filter(|(_, field)| DECIMAL.is_match(field)).partition(|(_, field)| field.contains(&b','));
    match commas.first().filter(|_| points.is_empty()) {
        Some((line, field)) if commas.iter().all(|(_, field)| GROUPED.is_match(field)) => {
            let message = format!("the comma in `{}` could mark decimals or thousands", String::from_utf8_lossy(field));
            Err(misread(path, *line, &message, "pass decimal_separator = ',' or thousands = ',' to read_csv"))
        }
        found => Ok(found.is_some()),
    }
}
