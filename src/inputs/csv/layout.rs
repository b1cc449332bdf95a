//! What is unusual about one CSV file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _};
use std::sync::LazyLock;

use csv::ByteRecord;
use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;

use super::sample::Sample;
use super::{SEPARATOR_OPTIONS, misread};
use crate::error::Result;
use crate::inputs::glob::Entry;
use crate::sql::reads::Read;
use crate::wording::count;

/// The engine guesses from this many unless told otherwise, and is strict with the rest.
const SAMPLED_LINES: usize = 21_000;
const MOST_SAMPLED_BYTES: u64 = 64 << 20;
const ROWS_TO_TELL_THE_SEPARATOR: usize = 100;
/// Each quote with its escape, the usual one first.
const QUOTINGS: [(u8, Option<u8>); 3] = [(b'"', None), (b'"', Some(b'\\')), (b'\'', None)];

/// Each optional field is the first line that has such a thing.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub width: usize,
    pub separator: u8,
    /// Whether it has commas, though they are not its separator.
    pub has_other_commas: bool,
    /// Whether all its rows were checked.
    pub is_whole: bool,
    /// The lines above the header, if the engine would not pass over them by itself.
    pub title_lines: u64,
    pub empty_row: Option<u64>,
    pub other_line_end: Option<u64>,
    pub comment: Option<u64>,
    pub row_like_a_comment: Option<u64>,
    pub value_with_a_hash: Option<u64>,
    /// As `2,5`.
    pub decimal_comma: Option<u64>,
    /// As `1,234`.
    pub unclear_comma: Option<u64>,
    pub decimal_point: Option<u64>,
    pub unclear_point: Option<u64>,
}

impl Layout {
    /// `None` for a file that is left to the engine: one of a single column, say.
    pub fn of(entry: &Entry, read: &Read) -> Result<Option<Self>> {
        let Ok(file) = File::open(&entry.location) else { return Ok(None) };
        let is_packed = entry.path.ends_with(".gz");
        let mut file = BufReader::new(if is_packed {
            Box::new(MultiGzDecoder::new(file))
        } else {
            Box::new(file) as Box<dyn io::Read>
        });
        let mut text = Vec::new();
        let mut start = (&mut file).take(MOST_SAMPLED_BYTES);
        let mut lines_left = read.number("sample_size").unwrap_or(0).max(SAMPLED_LINES);
        while lines_left > 0 && start.read_until(b'\n', &mut text)? > 0 {
            lines_left -= 1;
        }
        let is_whole = file.fill_buf()?.is_empty();
        let Some(separator) = separator(&text, read) else { return Ok(None) };
        let denies_header = read.options.get("header").is_some_and(|value| value.starts_with(['f', 'F', '0']));
        let may_have_title = !denies_header && !read.has_any(&["skip", "names", "column_names"]);
        let mut samples = QUOTINGS.into_iter().filter_map(|quoting| {
            let mut sample = Sample::parse(&text, separator, quoting, usize::MAX);
            sample.rows.truncate(sample.rows.len().saturating_sub(usize::from(!is_whole)));
            sample.rows.retain(|(line, _)| *line > read.number("skip").unwrap_or(0) as u64);
            let title = (!sample.rows.is_empty()).then(|| sample.title())?;
            Some(if may_have_title { (title.rows, title.doubt, sample) } else { (0, None, sample) })
        });
        let Some((header, doubt, sample)) = samples.next() else { return Ok(None) };
        let (title, rows) = sample.rows.split_at(header);
        let header_line = rows[0].0;
        let width = rows[0].1.len();
        if let Some((line, row)) = sample.uneven_row(header) {
            let is_other_dialect = row.iter().any(|field| field.starts_with(b" \""))
                || separator == b'|' && sample.rows[0].1.len() == 1
                || samples.any(|(header, _, other)| other.uneven_row(header).is_none());
            let own =
                if row.as_slice().trim_ascii().is_empty() { "no values".to_owned() } else { count(row.len(), "value") };
            let message = format!("the row has {own}, and line {header_line} has {width}");
            let hint = "mend it, or pass null_padding or ignore_errors to read_csv";
            return if is_other_dialect { Ok(None) } else { Err(misread(&entry.path, *line, &message, hint)) };
        }
        if let Some(line) = doubt
            && !read.has_any(&["header"])
        {
            let hint = format!("if it is a title, pass skip = {line}, header = true to read_csv; if not, skip = 0");
            return Err(misread(&entry.path, line, "it cannot be told whether this line is a title", &hint));
        }
        let mut layout = Self {
            width,
            separator,
            has_other_commas: separator != b',' && text.contains(&b','),
            is_whole,
            title_lines: if title.iter().any(|(_, row)| row.len() >= width) { header_line - 1 } else { 0 },
            comment: sample.comment,
            ..Self::default()
        };
        rows.iter().for_each(|(line, row)| layout.note_row(*line, row));
        // Unpacking all of it would take as long as the load.
        layout.scan(text.as_slice().chain(file.take(if is_packed { 0 } else { u64::MAX })))?;
        Ok(Some(layout))
    }

    fn note_row(&mut self, line: u64, row: &ByteRecord) {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^-?[0-9]+[.,][0-9]+$").expect("valid pattern"));
        static GROUPED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$").expect("valid pattern"));
        if row[0].starts_with(b"#") && !row[0].starts_with(b"# ") {
            self.row_like_a_comment.get_or_insert(line);
        }
        if row.as_slice().contains(&b'#') && !row[0].starts_with(b"# ") {
            self.value_with_a_hash.get_or_insert(line);
        }
        // Spreadsheets put semicolons between values where the comma marks decimals.
        for number in row.iter().filter(|field| self.separator == b';' && NUMBER.is_match(field)) {
            let first = match (number.contains(&b','), GROUPED.is_match(number)) {
                (true, false) => &mut self.decimal_comma,
                (true, true) => &mut self.unclear_comma,
                (false, false) => &mut self.decimal_point,
                (false, true) => &mut self.unclear_point,
            };
            first.get_or_insert(line);
        }
    }

    /// Notes what can stand anywhere in the file.
    fn scan(&mut self, mut file: impl BufRead) -> Result<()> {
        let mut line = Vec::new();
        let mut number = 0;
        let mut first_end = None;
        let mut is_quoted = false;
        while file.read_until(b'\n', &mut line)? > 0 {
            number += 1;
            let is_blank = |byte: &u8| *byte == self.separator || b"\"\r\n".contains(byte);
            if !is_quoted && line.iter().all(is_blank) && line.contains(&self.separator) {
                self.empty_row.get_or_insert(number);
            }
            is_quoted ^= line.contains(&b'"') && line.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
            let end = line.ends_with(b"\r\n");
            if line.ends_with(b"\n") && !is_quoted && *first_end.get_or_insert(end) != end {
                self.other_line_end.get_or_insert(number);
            }
            line.clear();
        }
        // With a stray or escaped quote, it is not known which line breaks are within values.
        self.other_line_end.take_if(|_| is_quoted);
        Ok(())
    }
}

/// The one that splits most rows alike. Of equals, the comma is the likeliest to stand within values.
fn separator(text: &[u8], read: &Read) -> Option<u8> {
    let given = SEPARATOR_OPTIONS.iter().find_map(|name| read.options.get(*name));
    let candidates = given.map_or_else(|| b"|,;\t".to_vec(), |given| given.replace("\\t", "\t").into_bytes());
    let is_readable = !text.contains(&0) && (given.is_none() || candidates.len() == 1);
    let each = candidates.into_iter().filter(|_| is_readable).map(|separator| {
        let sample = Sample::parse(text, separator, QUOTINGS[0], ROWS_TO_TELL_THE_SEPARATOR);
        ((sample.even_rows(), sample.width), separator)
    });
    each.filter(|((rows, _), _)| *rows > 0).max_by_key(|(evenness, _)| *evenness).map(|(_, separator)| separator)
}
