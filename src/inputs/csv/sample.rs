//! The first rows of a CSV file, and what they show of its shape.

use std::collections::HashMap;

use csv::{ByteRecord, ReaderBuilder};

fn filled(row: &ByteRecord) -> usize {
    row.iter().filter(|field| !field.is_empty()).count()
}

fn has_number(row: &ByteRecord) -> bool {
    row.iter().any(|field| str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok()))
}

/// The start of a file, as rows that each know their line.
pub struct Sample {
    pub rows: Vec<(u64, ByteRecord)>,
    /// That of most rows, less columns at the end that are empty throughout.
    pub width: usize,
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
        let rows = Vec::from_iter(reader.from_reader(text).into_byte_records().flatten().take(most).map(with_line));
        let mut widths: HashMap<usize, usize> = HashMap::new();
        rows.iter().for_each(|(_, row)| *widths.entry(row.len()).or_default() += 1);
        let usual = widths.into_iter().max_by_key(|(width, rows)| (*rows, *width)).map_or(0, |(width, _)| width);
        let is_used =
            |width: &usize| rows.iter().any(|(_, row)| row.get(width - 1).is_some_and(|field| !field.is_empty()));
        Self { width: (1..=usual).rfind(is_used).unwrap_or(0), rows }
    }

    pub fn even_rows(&self) -> usize {
        self.rows.iter().filter(|(_, row)| self.width > 1 && row.len() >= self.width).count()
    }

    /// Above the header stand rows of one value, and short ones that an empty row sets apart.
    pub fn header(&self) -> usize {
        let is_title = |(index, (line, row)): &(usize, &(u64, ByteRecord))| {
            let is_set_apart =
                self.rows.get(index + 1).is_some_and(|(next, below)| *next > line + 1 || filled(below) == 0);
            row.len() < self.width && filled(row) <= 2
                || filled(row) == usize::from(!row[0].is_empty())
                || filled(row) == 2 && self.width > 2 && row[2].is_empty() && is_set_apart
        };
        self.rows.iter().enumerate().find(|row| !is_title(row)).map_or(0, |(index, _)| index)
    }

    /// The line above the one that may be the header, or may be the first row.
    pub fn doubtful_title(&self, header: usize) -> Option<u64> {
        let names_groups = matches!(&self.rows[header..], [(_, groups), (_, names), (_, values), ..]
            if filled(groups) + 1 < self.width && filled(names) == self.width && !has_number(names) && has_number(values));
        let title = self.rows[..header].iter().rfind(|(_, row)| filled(row) > 0 && has_number(&self.rows[header].1));
        title.or(names_groups.then(|| &self.rows[header])).map(|(line, _)| *line)
    }

    pub fn uneven_row(&self, header: usize) -> Option<&(u64, ByteRecord)> {
        let width = self.rows[header].1.len();
        self.rows[header..].iter().find(|(_, row)| {
            let is_comment = row[0].starts_with(b"#") && row.len() < width;
            !is_comment && (row.len() < width || row.iter().skip(width).any(|field| !field.is_empty()))
        })
    }
}
