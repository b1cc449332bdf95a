//! The first rows of a CSV file, and what they show of its shape.

use std::collections::HashMap;
use std::io::Read;

use csv::{ByteRecord, ReaderBuilder};
use serde::{Deserialize, Serialize};

const ROWS_TO_TELL_THE_SEPARATOR: usize = 100;
/// More rows of one value than this, with nothing to set them apart, are data.
const LONGEST_TITLE: usize = 5;

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|field| !field.trim_ascii().is_empty()).count()
}

pub fn has_number(row: &ByteRecord) -> bool {
    row.iter().any(|field| str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok()))
}

fn has_only_first(row: &ByteRecord) -> bool {
    filled(row) == 1 && !row[0].is_empty()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialect {
    pub separator: u8,
    pub quote: u8,
    /// What stands before a quote within quotes.
    pub escape: u8,
    /// Whether a space follows each separator, and is no part of the value.
    pub is_spaced: bool,
}

impl Dialect {
    pub fn usual(separator: u8) -> Self {
        Self { separator, quote: b'"', escape: b'"', is_spaced: false }
    }

    pub fn reader<R: Read>(self, text: R) -> csv::Reader<R> {
        let escape = (self.escape != self.quote).then_some(self.escape);
        let mut reader = ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(self.separator).quote(self.quote).escape(escape);
        reader.from_reader(text)
    }
}

/// The one that splits most rows alike. Of equals, the comma is the likeliest to stand within values.
pub fn separator(text: &[u8]) -> u8 {
    let candidates = Vec::from_iter(b"|,;\t".iter().copied().filter(|separator| text.contains(separator)));
    if matches!(candidates.as_slice(), [] | [b',']) {
        return b',';
    }
    let evenness = |separator: u8| {
        let head = Head::parse(text, Dialect::usual(separator), ROWS_TO_TELL_THE_SEPARATOR);
        (head.even_rows() > 0).then_some(((head.even_rows(), head.width), separator))
    };
    candidates.into_iter().filter_map(evenness).max_by_key(|(evenness, _)| *evenness).map_or(b',', |(_, best)| best)
}

/// What follows each separator outside quotes, up to the next separator or quote.
fn after_separators(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let outside_quotes = text.split(|byte| *byte == b'"').step_by(2);
    outside_quotes.flat_map(move |part| part.split(move |byte| *byte == separator).skip(1))
}

pub fn is_spaced(text: &[u8], separator: u8) -> bool {
    let mut followers = after_separators(text, separator);
    separator != b'\t'
        && followers.next().is_some_and(|first| first.starts_with(b" "))
        && followers.all(|rest| rest.is_empty() || rest.starts_with(b" "))
}

pub fn has_bare_separators(text: &[u8], separator: u8) -> bool {
    after_separators(text, separator).any(<[u8]>::is_empty)
}

pub struct Head {
    /// Each with its line, and without comments.
    pub rows: Vec<(u64, ByteRecord)>,
    /// That of most rows, less columns at the end that are empty throughout.
    width: usize,
}

pub struct Title {
    pub rows: usize,
    /// A line that could be a title, or else the header or a row.
    pub doubt: Option<u64>,
}

impl Head {
    pub fn parse(text: &[u8], dialect: Dialect, most: usize) -> Self {
        let with_line = |row: ByteRecord| {
            let (line, start) = row.position().map_or((1, 0), |position| (position.line(), position.byte() as usize));
            let blank = text[start..].iter().take_while(|byte| b"\r\n".contains(byte)).filter(|byte| **byte == b'\n');
            (line + blank.count() as u64, row)
        };
        let mut rows = Vec::from_iter(dialect.reader(text).into_byte_records().flatten().take(most).map(with_line));
        let mut widths: HashMap<usize, usize> = HashMap::new();
        for (_, row) in rows.iter().filter(|(_, row)| filled(row) > 0) {
            *widths.entry(row.len()).or_default() += 1;
        }
        let usual = widths.into_iter().max_by_key(|(width, rows)| (*rows, *width)).map_or(0, |(width, _)| width);
        rows.retain(|(_, row)| !row[0].starts_with(b"#") || row.len() == usual);
        // Above names that head numbers, it is a comment whatever its width.
        while let [(_, first), (_, names), (_, values), ..] = rows.as_slice()
            && first[0].starts_with(b"# ")
            && !has_number(names)
            && has_number(values)
        {
            rows.remove(0);
        }
        let is_used =
            |width: &usize| rows.iter().any(|(_, row)| row.get(width - 1).is_some_and(|last| !last.is_empty()));
        Self { width: (1..=usual).rfind(is_used).unwrap_or(0), rows }
    }

    fn even_rows(&self) -> usize {
        self.rows.iter().filter(|(_, row)| self.width > 1 && row.len() >= self.width).count()
    }

    fn is_set_apart(&self, index: usize) -> bool {
        let (line, row) = &self.rows[index];
        filled(row) == 0 || self.rows.get(index + 1).is_some_and(|(next, below)| *next > line + 1 || filled(below) == 0)
    }

    /// Whether this row has names, where the one below it has a number.
    fn heads_numbers(&self, index: usize) -> bool {
        matches!(self.rows.get(index..), Some([(_, names), (_, values), ..]) if !has_number(names) && has_number(values))
    }

    /// A title is made of rows of one value, and of short ones that an empty row sets apart.
    pub fn title(&self) -> Title {
        let may_be_title = |index: &usize| {
            let row = &self.rows[*index].1;
            filled(row) == 0
                || has_only_first(row)
                || filled(row) <= 2 && row.len() < self.width
                || filled(row) == 2 && self.width > 2 && row[2].is_empty() && self.is_set_apart(*index)
        };
        let rows = (0..self.rows.len()).find(|index| !may_be_title(index)).unwrap_or(0);
        let (title, below) = self.rows.split_at(rows);
        let Some(last) = title.iter().rposition(|(_, row)| filled(row) > 0) else {
            let names_groups =
                filled(&below[0].1) < self.width && self.heads_numbers(rows + 1) && filled(&below[1].1) == self.width;
            return Title { rows, doubt: names_groups.then_some(below[0].0) };
        };
        let doubt = Some(title[last].0);
        if title.iter().all(|(_, row)| row.len() < self.width) || self.is_set_apart(last) {
            let may_be_header = filled(&title[last].1) > 1 && !self.is_set_apart(last) && !self.heads_numbers(rows);
            Title { rows, doubt: doubt.filter(|_| may_be_header || has_number(&below[0].1)) }
        } else if rows > LONGEST_TITLE || below.iter().any(|(_, row)| has_only_first(row)) {
            Title { rows: 0, doubt: None }
        } else if self.heads_numbers(rows) {
            Title { rows, doubt: None }
        } else {
            Title { rows: 0, doubt }
        }
    }
}
