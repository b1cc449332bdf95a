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
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Outside,
    Within,
    /// Just after a quote that ends a value, unless another follows.
    Closed,
    /// A value went on after its closing quote.
    Stray,
}

impl<R> Watch<R> {
    pub fn new(text: R, dialect: Dialect) -> Self {
        Self {
            text,
            dialect,
            last: 0,
            feeds: 0,
            returns: 0,
            pairs: 0,
            has_escaped_quotes: false,
            quoting: Quoting::Outside,
        }
    }

    /// Whether quotes stand otherwise than around whole values. Call at the end of the file.
    pub fn has_stray_quotes(&self) -> bool {
        self.has_strayed() || self.quoting == Quoting::Within
    }

    pub fn has_strayed(&self) -> bool {
        self.quoting == Quoting::Stray
    }

    fn follow_quotes(&mut self, text: &[u8]) {
        let Dialect { separator, quote, .. } = self.dialect;
        let is_edge = |byte: u8| [separator, b'\n', b'\r', 0].contains(&byte);
        let mut next = 0;
        while next < text.len() && self.quoting != Quoting::Stray {
            if self.quoting == Quoting::Closed {
                self.quoting = match text[next] {
                    byte if byte == quote => Quoting::Within,
                    byte if is_edge(byte) => Quoting::Outside,
                    _ => Quoting::Stray,
                };
                next += 1;
                continue;
            }
            let Some(at) = memchr::memchr(quote, &text[next..]).map(|found| next + found) else { return };
            let previous = at.checked_sub(1).map_or(self.last, |previous| text[previous]);
            if self.quoting == Quoting::Within {
                self.quoting = Quoting::Closed;
            } else if is_edge(previous) || self.dialect.is_spaced && previous == b' ' {
                self.quoting = Quoting::Within;
            }
            next = at + 1;
        }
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
            if self.dialect.escape == self.dialect.quote {
                self.follow_quotes(&buffer[..length]);
            }
            let kept = if self.dialect.is_spaced { self.drop_spaces(&mut buffer[..length]) } else { length };
            self.last = last;
            // None would mean the end of the file.
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
