//! Looks at every row of a CSV file. Left to its guesses, the engine can take a title for the header,
//! an empty row for one of NULLs, a row for a comment, and an uneven file for a single column.

use std::io::{self, BufRead, BufReader, Read};

use bitflags::bitflags;
use csv::ByteRecord;
use serde::{Deserialize, Serialize};

use super::csv_columns::Columns;
use super::csv_head::{self, Dialect, Head};
use super::csv_watch::Watch;
use super::options::{Options, UnevenRows};
use super::survey::{self, Local, Survey, misread};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::wording::count;

const BYTES_OF_THE_HEAD: u64 = 1 << 20;
const ROWS_OF_THE_HEAD: usize = 200;
const ROWS_BETWEEN_CHECKS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub dialect: Dialect,
    /// The lines above the header, or above the first row.
    pub skip: u64,
    pub has_header: bool,
    pub decimal_mark: u8,
    pub quirks: Quirks,
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct Quirks: u8 {
        /// Lines end in several ways, or rows with a separator.
        const LOOSE_ENDS = 1;
        /// Rows of only separators and spaces.
        const BLANK_ROWS = 1 << 1;
        const SHORT_ROWS = 1 << 2;
        const COMMENTS = 1 << 3;
        /// A space follows each separator, but for some before a quoted or an empty value.
        const SOME_SPACES = 1 << 4;
    }
}

enum Scanned {
    Even { survey: Survey, has_escaped_quotes: bool },
    Uneven { error: Error, has_escaped_quotes: bool },
}

pub fn survey(file: Local<'_>, options: &Options, cancel: &Cancel) -> Result<Survey> {
    let mut head = Vec::new();
    open_below(file, options.skip.unwrap_or(0))?.take(BYTES_OF_THE_HEAD).read_to_end(&mut head)?;
    if head.contains(&0) {
        return Ok(Survey::without_fields(survey::Layout::Unknown));
    }
    if !head.contains(&b'\n') {
        head.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    let separator = options.separator.unwrap_or_else(|| csv_head::separator(&head));
    let quote = options.quote.unwrap_or(b'"');
    let is_spaced = options.separator.is_none() && csv_head::is_spaced(&head, separator);
    let usual = Dialect { separator, quote, escape: options.escape.unwrap_or(quote), is_spaced };
    let scan = |dialect| Scan { file, options, dialect, cancel }.run(&head);
    let is_quoted_singly = options.quote.is_none()
        && !head.contains(&b'"')
        && head.windows(2).any(|two| two[1] == b'\'' && [separator, b'\n'].contains(&two[0]));
    let singly = Dialect { quote: b'\'', escape: b'\'', ..usual };
    if is_quoted_singly
        && let Ok(Scanned::Even { survey, .. }) = scan(singly)
        && survey.layout != survey::Layout::Unknown
    {
        return Ok(survey);
    }
    let (as_usual, has_escaped_quotes) = match scan(usual)? {
        Scanned::Even { survey, has_escaped_quotes: false } => return Ok(survey),
        Scanned::Even { survey, has_escaped_quotes } => (Ok(survey), has_escaped_quotes),
        Scanned::Uneven { error, has_escaped_quotes } => (Err(error), has_escaped_quotes || head.contains(&b'\\')),
    };
    if has_escaped_quotes
        && options.escape.is_none()
        && let Ok(Scanned::Even { survey, .. }) = scan(Dialect { escape: b'\\', ..usual })
    {
        return Ok(survey);
    }
    cancel.check()?;
    as_usual
}

fn open_below(file: Local<'_>, lines: u64) -> io::Result<impl BufRead + use<>> {
    let (mut rest, _) = file.open()?;
    let mut start = Vec::new();
    rest.by_ref().take(BYTES_OF_THE_HEAD).read_to_end(&mut start)?;
    let end = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
    let mut text = io::Cursor::new(start).chain(BufReader::new(rest));
    for _ in 0..lines {
        if text.skip_until(end)? == 0 {
            break;
        }
    }
    Ok(text)
}

/// One pass over a file, in one dialect.
struct Scan<'a> {
    file: Local<'a>,
    options: &'a Options,
    dialect: Dialect,
    cancel: &'a Cancel,
}

impl Scan<'_> {
    fn run(&self, head: &[u8]) -> Result<Scanned> {
        let only = |layout| Ok(Scanned::Even { survey: Survey::without_fields(layout), has_escaped_quotes: false });
        let has_some_spaces = self.dialect.is_spaced && csv_head::has_bare_separators(head, self.dialect.separator);
        let mut start = Vec::new();
        Watch::new(head, self.dialect).read_to_end(&mut start)?;
        let head = Head::parse(&start, self.dialect, ROWS_OF_THE_HEAD);
        if head.rows.iter().all(|(_, row)| is_blank(row)) && head.rows.len() < ROWS_OF_THE_HEAD {
            return only(survey::Layout::Empty);
        }
        let (skip, doubt) = self.title(&head);
        let mut rows = self.dialect.reader(Watch::new(open_below(self.file, skip)?, self.dialect));
        let mut first = ByteRecord::new();
        if !rows.read_byte_record(&mut first)? {
            return only(survey::Layout::Empty);
        }
        let mut columns = Columns::new(first, self.options, self.dialect);
        let width = columns.first.len();
        let named_width = columns.first.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut quirks = if has_some_spaces { Quirks::SOME_SPACES } else { Quirks::empty() };
        let mut shortest = width;
        let mut value_with_a_hash = columns.first.as_slice().contains(&b'#').then_some(0);
        let mut row = ByteRecord::new();
        while rows.read_byte_record(&mut row)? {
            let (start, number) = row.position().map_or((0, 0), |position| (position.byte(), position.record()));
            if number % ROWS_BETWEEN_CHECKS == 0 {
                self.cancel.check()?;
            }
            if width > 1 && is_blank(&row) {
                quirks |= Quirks::BLANK_ROWS;
                quirks |= if row.len() == width { Quirks::empty() } else { Quirks::SHORT_ROWS | Quirks::LOOSE_ENDS };
                continue;
            }
            if row.len() != width {
                let is_long = row.iter().skip(width).any(|field| !field.is_empty());
                match self.options.uneven_rows {
                    _ if row[0].starts_with(b"#") => {
                        quirks |= Quirks::COMMENTS;
                        continue;
                    }
                    _ if row.len() > width && !is_long => quirks |= Quirks::LOOSE_ENDS,
                    UnevenRows::Ignored => continue,
                    UnevenRows::Padded if is_long => return only(survey::Layout::Unknown),
                    UnevenRows::Padded => {}
                    UnevenRows::Refused if !is_long && row.len() >= named_width => shortest = shortest.min(row.len()),
                    UnevenRows::Refused if rows.get_ref().has_strayed() => return Ok(left_to_engine(rows.get_ref())),
                    UnevenRows::Refused if self.is_other_dialect(&head, &row, width) => {
                        return only(survey::Layout::Unknown);
                    }
                    UnevenRows::Refused => {
                        let message =
                            format!("the row has {}, and line {} has {width}", count(row.len(), "value"), skip + 1);
                        let hint = "mend it, or pass null_padding or ignore_errors to read_csv";
                        let error = misread(self.file.name, self.line_at(skip, start)?, &message, hint);
                        return Ok(Scanned::Uneven { error, has_escaped_quotes: rows.get_ref().has_escaped_quotes });
                    }
                }
            }
            if value_with_a_hash.is_none() && memchr::memchr(b'#', row.as_slice()).is_some() {
                value_with_a_hash = Some(start);
            }
            columns.add(&row, start);
        }
        if rows.get_ref().has_stray_quotes() {
            return Ok(left_to_engine(rows.get_ref()));
        }
        if let Some(line) = doubt {
            let hint = format!("if it is a title, pass skip = {line}, header = true to read_csv; if not, skip = 0");
            return Err(misread(self.file.name, line, "it cannot be told whether this line is a title", &hint));
        }
        if let Some(start) = value_with_a_hash.filter(|_| quirks.contains(Quirks::COMMENTS)) {
            let message = "`#` stands in a value here, and elsewhere starts a comment";
            return Err(misread(self.file.name, self.line_at(skip, start)?, message, "delete the comments"));
        }
        let found = columns.finish(self.file.name, |start| self.line_at(skip, start))?;
        if found.has_odd_dates {
            return only(survey::Layout::Unknown);
        }
        let watch = rows.into_inner();
        if watch.has_mixed_line_ends() || found.fields.len() < width {
            quirks |= Quirks::LOOSE_ENDS;
        }
        if shortest < found.fields.len() {
            quirks |= Quirks::SHORT_ROWS;
        }
        let layout = Layout {
            dialect: self.dialect,
            skip,
            has_header: found.has_header,
            decimal_mark: found.decimal_mark,
            quirks,
        };
        let survey = Survey { fields: found.fields, layout: survey::Layout::Csv(layout), doubt: found.doubt };
        Ok(Scanned::Even { survey, has_escaped_quotes: watch.has_escaped_quotes })
    }

    /// How many lines stand above the first row, and a line that may or may not be among them.
    fn title(&self, head: &Head) -> (u64, Option<u64>) {
        let options = self.options;
        if options.has_header == Some(false) || options.skip.is_some() || !options.names.is_empty() {
            let first = head.rows.iter().find(|(_, row)| !is_blank(row)).map_or(1, |(line, _)| *line);
            return (options.skip.unwrap_or(0) + first - 1, None);
        }
        let title = head.title();
        (head.rows[title.rows].0 - 1, title.doubt.filter(|_| options.has_header.is_none()))
    }

    /// A space before a quote, or a single column with separators among its values.
    fn is_other_dialect(&self, head: &Head, row: &ByteRecord, width: usize) -> bool {
        row.iter().any(|field| field.starts_with(b" \""))
            || width == 1
            || self.dialect.separator == b'|' && head.rows[0].1.len() == 1
    }

    /// The line of the row that starts `start` bytes below the lines that are skipped.
    fn line_at(&self, skip: u64, start: u64) -> Result<u64> {
        let mut line = skip + 1;
        for (offset, byte) in (0..).zip(BufReader::new(Watch::new(open_below(self.file, skip)?, self.dialect)).bytes())
        {
            match byte? {
                b'\n' => line += 1,
                b'\r' => {}
                _ if offset >= start => break,
                _ => {}
            }
        }
        Ok(line)
    }
}

fn left_to_engine<R>(watch: &Watch<R>) -> Scanned {
    Scanned::Even {
        survey: Survey::without_fields(survey::Layout::Unknown),
        has_escaped_quotes: watch.has_escaped_quotes,
    }
}

fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().iter().all(|byte| matches!(byte, b' ' | b'\t'))
}
