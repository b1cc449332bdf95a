//! Looks at every value of a JSON file.

use std::cell::Cell;
use std::fmt;
use std::io::{BufReader, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;

use super::options::{Options, UnevenRows};
use super::seen::{self, Field, Seen};
use super::survey::{self, Local, Survey};
use super::text::{LARGEST_EXACT_IN_A_DOUBLE, Text};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::sql::reads::Format;

/// A file up to this size is parsed in memory, which is quicker.
const MOST_BYTES_AT_ONCE: u64 = 32 << 20;
const VALUES_BETWEEN_CHECKS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// Whether its records are the items of one array.
    pub is_array: bool,
    pub has_byte_order_mark: bool,
}

pub fn survey(file: Local<'_>, options: &Options, cancel: &Cancel) -> Result<Survey> {
    let (mut text, has_byte_order_mark) = file.open()?;
    let mut start = Vec::new();
    let is_whole = (text.by_ref().take(MOST_BYTES_AT_ONCE).read_to_end(&mut start)? as u64) < MOST_BYTES_AT_ONCE;
    let is_array = match start.trim_ascii_start().first() {
        None => return Ok(Survey::without_fields(survey::Layout::Empty)),
        Some(first) => *first == b'[',
    };
    let mut top = Seen::default();
    let progress = Progress::new(cancel, "DOUBLE");
    let mut parsed = if is_whole {
        look_at_all(Deserializer::from_slice(&start), &mut top, &progress)
    } else {
        look_at_all(Deserializer::from_reader(BufReader::new(start.chain(text))), &mut top, &progress)
    };
    cancel.check()?;
    if parsed.is_err() || progress.has_huge_numbers.get() {
        let text = as_strict_json(file)?;
        let progress = Progress::new(cancel, if has_huge_integers(&text) { "HUGEINT" } else { "DOUBLE" });
        top = Seen::default();
        parsed = look_at_all(Deserializer::from_slice(&text), &mut top, &progress);
    }
    cancel.check()?;
    let values = match parsed {
        Ok(values) => values,
        Err(_) if options.uneven_rows == UnevenRows::Ignored => {
            return Ok(Survey::without_fields(survey::Layout::Unknown));
        }
        Err(error) => {
            let message = error.to_string();
            let message = format!("this is no valid JSON: {}", message.split(" at line ").next().unwrap_or_default());
            let hint = "mend it, or pass ignore_errors = true to read_json";
            return Err(survey::misread(file.name, error.line() as u64, &message, hint));
        }
    };
    let records = if is_array && values == 1 { top.items.map(|items| *items).unwrap_or_default() } else { top };
    if !records.has_values() {
        return Ok(Survey::without_fields(survey::Layout::Empty));
    }
    let are_objects = Seen { fields: None, ..records.clone() } == Seen::default();
    Ok(match records.fields {
        Some(fields) if are_objects && (fields.is_empty() || seen::can_be_named(&fields)) => {
            Survey { fields, layout: survey::Layout::Json(Layout { is_array, has_byte_order_mark }), doubt: None }
        }
        _ => Survey::without_fields(survey::Layout::Unknown),
    })
}

/// Gives how many values stand one after the other.
fn look_at_all<'de>(
    mut json: Deserializer<impl serde_json::de::Read<'de>>,
    top: &mut Seen,
    progress: &Progress<'_>,
) -> serde_json::Result<u64> {
    let mut values = 0;
    loop {
        let begun = progress.begun.get();
        // To ask the parser whether more follows would count all lines so far, for each record.
        match (Value { seen: top, progress }).deserialize(&mut json) {
            Err(error) if error.is_eof() && progress.begun.get() == begun => return Ok(values),
            result => result?,
        }
        values += 1;
    }
}

/// The engine also takes `NaN`, `Infinity` and a last comma within a record. Within a string, to replace
/// these changes text, but not that it is text.
fn as_strict_json(file: Local<'_>) -> Result<Vec<u8>> {
    static SPECIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u)([:,\[]\s*-?)(nan|infinity|inf)\b").expect("valid pattern"));
    static LAST_COMMA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u),(\s*(\}|\]\s*\S))").expect("valid pattern"));
    let mut text = Vec::new();
    file.open()?.0.read_to_end(&mut text)?;
    Ok(LAST_COMMA.replace_all(&SPECIAL.replace_all(&text, b"${1}0.5"), b"$1").into_owned())
}

fn has_huge_integers(text: &[u8]) -> bool {
    static HUGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)[:,\[]\s*(-\d{19,}|\d{20,})\s*[,\]}]").expect("valid pattern"));
    HUGE.is_match(text)
}

struct Progress<'a> {
    cancel: &'a Cancel,
    /// How many objects and arrays.
    begun: Cell<u64>,
    /// The parser gives an integer past 64 bits as a double. This is the type that such a one is taken for.
    type_of_huge_numbers: &'static str,
    has_huge_numbers: Cell<bool>,
}

impl<'a> Progress<'a> {
    fn new(cancel: &'a Cancel, type_of_huge_numbers: &'static str) -> Self {
        Self { cancel, begun: Cell::new(0), type_of_huge_numbers, has_huge_numbers: Cell::new(false) }
    }
    fn begin<E: de::Error>(&self) -> Result<(), E> {
        self.begun.update(|begun| begun + 1);
        if self.begun.get().is_multiple_of(VALUES_BETWEEN_CHECKS) {
            self.cancel.check().map_err(E::custom)
        } else {
            Ok(())
        }
    }
}

/// Notes one value in `seen`.
struct Value<'a> {
    seen: &'a mut Seen,
    progress: &'a Progress<'a>,
}

impl Value<'_> {
    fn integer<E>(self, data_type: &str, size: u64) -> Result<(), E> {
        self.seen.add_scalar(data_type);
        self.seen.has_inexact_integers |= size > LARGEST_EXACT_IN_A_DOUBLE;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.seen.add_scalar("BOOLEAN");
        Ok(())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.integer("BIGINT", number.unsigned_abs())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.integer(if i64::try_from(number).is_ok() { "BIGINT" } else { "HUGEINT" }, number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        let is_huge = (i64::MAX as f64..i128::MAX as f64).contains(&number.abs());
        self.progress.has_huge_numbers.update(|has_any| has_any || is_huge);
        self.seen.add_scalar(if is_huge { self.progress.type_of_huge_numbers } else { "DOUBLE" });
        self.seen.has_inexact_integers |= is_huge && self.progress.type_of_huge_numbers != "DOUBLE";
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.seen.text.get_or_insert_with(Text::any).add_string(text.as_bytes());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.progress.begin()?;
        let seen = self.seen.items.get_or_insert_default();
        while items.next_element_seed(Value { seen, progress: self.progress })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let progress = self.progress;
        progress.begin()?;
        if let Some(entries) = &mut self.seen.entries {
            while object.next_key::<de::IgnoredAny>()?.is_some() {
                object.next_value_seed(Value { seen: entries, progress })?;
            }
            return Ok(());
        }
        let fields = self.seen.fields.get_or_insert_default();
        let mut likely = 0;
        while let Some(place) = object.next_key_seed(Key { fields, likely })? {
            object.next_value_seed(Value { seen: &mut fields[place].seen, progress })?;
            likely = place + 1;
        }
        self.seen.limit_fields();
        Ok(())
    }
}

/// Gives a key's place among `fields`, to which it adds a new one.
struct Key<'a> {
    fields: &'a mut Vec<Field>,
    likely: usize,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = usize;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<usize, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = usize;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(self, name: &str) -> Result<usize, E> {
        let count = self.fields.len();
        // It is a map by now, so which of its values are noted together no longer matters.
        if count > seen::MOST_FIELDS {
            return Ok(count - 1);
        }
        let place = seen::place_of(self.fields, name, self.likely, Format::Json).unwrap_or(count);
        if place == count {
            self.fields.push(Field::new(name.to_owned(), place, Seen::default()));
        }
        Ok(place)
    }
}
