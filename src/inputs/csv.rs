//! CSV files as people save them. Left to its guesses, the engine can take a title for the header,
//! an empty row for one of NULLs, a row for a comment, and an uneven file for a single column.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read as _};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};
use regex::bytes::Regex;

use super::glob::{Entry, Pattern};
use crate::sql::reads::Read;
use crate::sql::references::is_url;
use crate::sql::tokens;
use crate::warehouse::Fault;
use crate::wording::count;

/// The engine guesses from about as much, and is strict with the rest.
const SAMPLED_BYTES: u64 = 1 << 20;
const ROWS_TO_TELL_THE_SEPARATOR: usize = 100;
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

#[derive(Clone, Copy, Default)]
struct Layout {
    width: usize,
    /// The lines above the header, if the engine would not pass over them by itself.
    title_lines: u64,
    has_empty_rows: bool,
    has_rows_like_comments: bool,
    has_decimal_commas: bool,
}

/// The SQL, with each read of CSV files told what it needs to give the rows of clean ones.
pub fn read_cleanly(sql: &str, root: &Path) -> Result<String> {
    let mut edits = Vec::new();
    for read in Read::all_in(sql, &["read_csv", "read_csv_auto"], &["csv", "tsv"])? {
        if read.has_any(LAYOUT_OPTIONS) || read.patterns.iter().any(|pattern| is_url(pattern)) {
            continue;
        }
        let mut files = Vec::new();
        for entry in read.patterns.iter().flat_map(|pattern| Pattern::new(root, pattern)?.walk()).flatten() {
            files.extend(inspect(&entry, &read)?.map(|layout| (entry.path, layout)));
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

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|field| !field.is_empty()).count()
}

/// The start of a file, as rows that each know their line.
struct Sample {
    rows: Vec<(u64, ByteRecord)>,
    /// That of most rows, less columns at the end that are empty throughout.
    width: usize,
}

impl Sample {
    fn parse(text: &[u8], separator: u8, (quote, escape): (u8, Option<u8>), most: usize) -> Self {
        let mut reader = ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(separator).quote(quote).escape(escape);
        let with_line = |row: ByteRecord| {
            let (line, start) = row.position().map_or((1, 0), |position| (position.line(), position.byte() as usize));
            let blank = text[start..].iter().take_while(|byte| b"\r\n".contains(byte)).filter(|byte| **byte == b'\n');
            (line + blank.count() as u64, row)
        };
        let rows = Vec::from_iter(reader.from_reader(text).into_byte_records().flatten().take(most).map(with_line));
        let mut widths: HashMap<usize, usize> = HashMap::new();
        rows.iter().for_each(|(_, row)| *widths.entry(row.len()).or_default() += 1);
        let usual = widths.into_iter().max_by_key(|(width, rows)| (*rows, *width)).map_or(0, |(width, _)| width);
        let is_used =
            |width: &usize| rows.iter().any(|(_, row)| row.get(width - 1).is_some_and(|field| !field.is_empty()));
        Self { width: (1..=usual).rfind(is_used).unwrap_or(0), rows }
    }

    fn even_rows(&self) -> usize {
        self.rows.iter().filter(|(_, row)| self.width > 1 && row.len() >= self.width).count()
    }

    /// Above the header stand rows of one value, and short ones that an empty row sets apart.
    fn header(&self) -> usize {
        let is_title = |(index, (line, row)): &(usize, &(u64, ByteRecord))| {
            let is_set_apart =
                self.rows.get(index + 1).is_some_and(|(next, below)| *next > line + 1 || filled(below) == 0);
            row.len() < self.width && filled(row) <= 2
                || filled(row) == usize::from(!row[0].is_empty())
                || filled(row) == 2 && self.width > 2 && row[2].is_empty() && is_set_apart
        };
        self.rows.iter().enumerate().find(|row| !is_title(row)).map_or(0, |(index, _)| index)
    }

    fn uneven_row(&self, header: usize) -> Option<&(u64, ByteRecord)> {
        let width = self.rows[header].1.len();
        self.rows[header..].iter().find(|(_, row)| {
            let is_comment = row[0].starts_with(b"#") && row.len() < width;
            !is_comment && (row.len() < width || row.iter().skip(width).any(|field| !field.is_empty()))
        })
    }
}

/// `None` for a file that has one column or cannot be read here, such as a compressed one.
fn inspect(entry: &Entry, read: &Read) -> Result<Option<Layout>> {
    let mut text = Vec::new();
    let Ok(file) = fs::File::open(&entry.location) else { return Ok(None) };
    (&file).take(SAMPLED_BYTES).read_to_end(&mut text)?;
    let given = ["delim", "sep", "delimiter", "separator"].iter().find_map(|name| read.options.get(*name));
    let separators = given.map_or_else(|| b"|\t;,".to_vec(), |given| given.replace("\\t", "\t").into_bytes());
    let evenness = |separator: &u8| {
        let sample = Sample::parse(&text, *separator, (b'"', None), ROWS_TO_TELL_THE_SEPARATOR);
        (sample.even_rows(), sample.width)
    };
    let separator = separators.iter().copied().max_by_key(evenness).filter(|best| evenness(best).0 > 0);
    let is_readable = !text.contains(&0) && (given.is_none() || separators.len() == 1);
    let Some(separator) = separator.filter(|_| is_readable) else { return Ok(None) };

    let is_cut = entry.metadata.len() > SAMPLED_BYTES;
    let (takes_first_row, skipped) = (read.options.get("header"), read.options.get("skip"));
    let finds_header = skipped.is_none() && takes_first_row.is_none_or(|value| !["false", "0"].contains(&&**value));
    let skipped: u64 = skipped.and_then(|lines| lines.parse().ok()).unwrap_or(0);
    let mut samples = [(b'"', None), (b'"', Some(b'\\')), (b'\'', None)].into_iter().map(|quoting| {
        let mut sample = Sample::parse(&text, separator, quoting, usize::MAX);
        sample.rows.truncate(sample.rows.len() - usize::from(is_cut));
        sample.rows.retain(|(line, _)| *line > skipped);
        (if finds_header { sample.header() } else { 0 }, sample)
    });
    let Some((header, sample)) = samples.next().filter(|(_, sample)| !sample.rows.is_empty()) else { return Ok(None) };
    let (header_line, names) = &sample.rows[header];
    if let Some((line, row)) = sample.uneven_row(header) {
        if samples.any(|(header, other)| !other.rows.is_empty() && other.uneven_row(header).is_none()) {
            return Ok(None);
        }
        let message = format!("the row has {}, and line {header_line} has {}", count(row.len(), "value"), names.len());
        return Err(misread(
            &entry.path,
            *line,
            &message,
            "mend it, or pass null_padding or ignore_errors to read_csv",
        ));
    }
    let is_number = |field: &[u8]| str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok());
    if let Some((line, _)) =
        sample.rows[..header].iter().find(|(_, row)| filled(row) > 0 && names.iter().any(is_number))
    {
        let hint =
            format!("if it is a title, pass skip = {} to read_csv; if it is a row, header = false", header_line - 1);
        return Err(misread(&entry.path, *line, "this line could be a title or a row", &hint));
    }
    let is_padded = sample.rows[..header].iter().any(|(_, row)| row.len() >= names.len());
    let mut layout = Layout {
        width: names.len(),
        title_lines: if is_padded { header_line - 1 } else { 0 },
        has_decimal_commas: separator == b';'
            && !read.has_any(&["decimal_separator", "thousands", "all_varchar"])
            && has_decimal_commas(&entry.path, &sample.rows[header..])?,
        ..Layout::default()
    };
    let (mut lines, mut line) = (BufReader::new(text.as_slice().chain(file)), Vec::new());
    while lines.read_until(b'\n', &mut line)? > 0 {
        let separators = || line.iter().filter(|byte| **byte == separator).count();
        let is_blank = |byte: &u8| *byte == separator || b"\"\r\n".contains(byte);
        layout.has_empty_rows |= line.iter().all(is_blank) && separators() > 0;
        layout.has_rows_like_comments |=
            line[0] == b'#' && line.get(1) != Some(&b' ') && separators() + 1 >= layout.width;
        line.clear();
    }
    Ok(Some(layout))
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
