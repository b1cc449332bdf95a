//! Stands between a CSV file and its parser, and notes what the parser would pass over.

use std::io::{self, Read};

use super::csv_head::Dialect;

pub struct Watch<R> {
    text: R,
    dialect: Dialect,
    last: u8,
    feeds: usize,
    returns: usize,
    pairs: usize,
    /// Whether `\"` stands where no value can end.
    pub has_escaped_quotes: bool,
}

impl<R> Watch<R> {
    pub fn new(text: R, dialect: Dialect) -> Self {
        Self { text, dialect, last: 0, feeds: 0, returns: 0, pairs: 0, has_escaped_quotes: false }
    }

    pub fn has_mixed_line_ends(&self) -> bool {
        self.feeds > 0 && self.returns > 0 && (self.pairs, self.pairs) != (self.feeds, self.returns)
    }

    fn note(&mut self, text: &[u8]) {
        let ends_of_values = [self.dialect.separator, b'\n', b'\r', b'"'];
        for at in memchr::memchr3_iter(b'\n', b'\r', b'\\', text) {
            let previous = at.checked_sub(1).map_or(self.last, |previous| text[previous]);
            match &text[at..] {
                [b'\n', ..] => {
                    self.feeds += 1;
                    self.pairs += usize::from(previous == b'\r');
                }
                [b'\r', ..] => self.returns += 1,
                [_, b'"', next, ..] => self.has_escaped_quotes |= !ends_of_values.contains(next),
                _ => {}
            }
        }
    }

    /// The parser takes only a separator of one byte. Within quotes this changes text, but not that it is text.
    fn drop_spaces(&self, text: &mut [u8]) -> usize {
        let mut kept = 0;
        let mut previous = self.last;
        for at in 0..text.len() {
            let byte = text[at];
            if byte != b' ' || previous != self.dialect.separator {
                text[kept] = byte;
                kept += 1;
            }
            previous = byte;
        }
        kept
    }
}

impl<R: Read> Read for Watch<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.text.read(buffer)?;
            let Some(last) = buffer[..length].last().copied() else { return Ok(0) };
            self.note(&buffer[..length]);
            let kept = if self.dialect.is_spaced { self.drop_spaces(&mut buffer[..length]) } else { length };
            self.last = last;
            // None would mean the end of the file.
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
