//! The first rows of a CSV file, and what they show of its shape.

use std::collections::HashMap;

use csv::{ByteRecord, ReaderBuilder};

/// More rows of one value than this, with nothing to set them apart, are data.
const LONGEST_TITLE: usize = 5;

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|field| !field.is_empty()).count()
}

fn has_number(row: &ByteRecord) -> bool {
    row.iter().any(|field| str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok()))
}

fn has_only_first(row: &ByteRecord) -> bool {
    filled(row) == 1 && !row[0].is_empty()
}

pub struct Sample {
    /// Each with its line.
    pub rows: Vec<(u64, ByteRecord)>,
    /// That of most rows, less columns at the end that are empty throughout.
    pub width: usize,
    /// The line of the first comment: a row that starts with `#`, and has another width than most.
    pub comment: Option<u64>,
}

pub struct Title {
    pub rows: usize,
    /// A line that could be a title, or else the header or a row.
    pub doubt: Option<u64>,
}

impl Sample {
    pub fn parse(text: &[u8], separator: u8, (quote, escape): (u8, Option<u8>), most: usize) -> Self {
        let mut reader = ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(separator).quote(quote).escape(escape);
        let with_line = |row: ByteRecord| {
            let (line, start) = row.position().map_or((1, 0), |position| (position.line(), position.byte() as usize));
            let blank = text[start..].iter().take_while(|byte| b"\r\n".contains(byte)).filter(|byte| **byte == b'\n');
            (line + blank.count() as u64, row)
        };
        let mut rows = Vec::from_iter(reader.from_reader(text).into_byte_records().flatten().take(most).map(with_line));
        let mut widths: HashMap<usize, usize> = HashMap::new();
        rows.iter().for_each(|(_, row)| *widths.entry(row.len()).or_default() += 1);
        let usual = widths.into_iter().max_by_key(|(width, rows)| (*rows, *width)).map_or(0, |(width, _)| width);
        let comments = rows.extract_if(.., |(_, row)| row[0].starts_with(b"#") && row.len() != usual);
        let comment = comments.map(|(line, _)| line).min();
        let is_used =
            |width: &usize| rows.iter().any(|(_, row)| row.get(width - 1).is_some_and(|last| !last.is_empty()));
        Self { width: (1..=usual).rfind(is_used).unwrap_or(0), rows, comment }
    }

    pub fn even_rows(&self) -> usize {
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

    pub fn uneven_row(&self, header: usize) -> Option<&(u64, ByteRecord)> {
        let width = self.rows[header].1.len();
        self.rows[header..]
            .iter()
            .find(|(_, row)| row.len() < width || row.iter().skip(width).any(|field| !field.is_empty()))
    }
}
