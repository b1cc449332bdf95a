//! Looks at every value of a JSON file.

use std::fmt;
use std::io::{BufRead, BufReader, Read};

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
    let parsed = if is_whole {
        look_at_all(Deserializer::from_slice(&start), &mut top, cancel)
    } else {
        look_at_all(Deserializer::from_reader(BufReader::new(start.chain(text))), &mut top, cancel)
    };
    cancel.check()?;
    let values = match parsed {
        Ok(values) => values,
        Err(_) if options.uneven_rows == UnevenRows::Ignored => {
            return Ok(Survey::without_fields(survey::Layout::Unknown));
        }
        Err(error) => return refuse_unless_lenient(file, &error),
    };
    let records = if is_array && values == 1 { top.items.map(|items| *items).unwrap_or_default() } else { top };
    if !records.has_values() {
        return Ok(Survey::without_fields(survey::Layout::Empty));
    }
    let are_objects = Seen { fields: None, ..records.clone() } == Seen::default();
    Ok(match records.fields {
        Some(fields) if are_objects && seen::can_be_named(&fields) => {
            Survey { fields, layout: survey::Layout::Json(Layout { is_array, has_byte_order_mark }), doubt: None }
        }
        _ => Survey::without_fields(survey::Layout::Unknown),
    })
}

/// Gives how many values stand one after the other.
fn look_at_all<'de>(
    mut json: Deserializer<impl serde_json::de::Read<'de>>,
    top: &mut Seen,
    cancel: &Cancel,
) -> serde_json::Result<u64> {
    let mut values = 0;
    while json.end().is_err_and(|rest| !rest.is_io()) {
        Value { seen: top, cancel: Some(cancel) }.deserialize(&mut json)?;
        values += 1;
    }
    Ok(values)
}

/// The engine takes a little more than JSON: `NaN`, `Infinity` and a last comma within a record.
fn refuse_unless_lenient(file: Local<'_>, error: &serde_json::Error) -> Result<Survey> {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let mut lines = BufReader::new(file.open()?.0).split(b'\n');
    let line = lines.nth(error.line().saturating_sub(1)).transpose()?;
    let line = line.unwrap_or_default().to_ascii_lowercase();
    let near = &line[error.column().saturating_sub(2).min(line.len())..];
    let is_special = [b"nan", b"inf"].iter().any(|word| near.windows(3).take(2).any(|start| start == *word));
    let ends_the_file = near.trim_ascii_end().len() <= 2
        && near.trim_ascii_end().ends_with(b"]")
        && lines.all(|line| line.is_ok_and(|line| line.trim_ascii().is_empty()));
    if is_special || cause == "trailing comma" && !ends_the_file || cause.starts_with("recursion") || error.is_io() {
        return Ok(Survey::without_fields(survey::Layout::Unknown));
    }
    let hint = "mend it, or pass ignore_errors = true to read_json";
    Err(survey::misread(file.name, error.line() as u64, &format!("this is no valid JSON: {cause}"), hint))
}

/// Notes one value in `seen`.
struct Value<'a> {
    seen: &'a mut Seen,
    /// Set for the outermost values, so that it is checked once for each record.
    cancel: Option<&'a Cancel>,
}

impl Value<'_> {
    fn within(seen: &mut Seen) -> Value<'_> {
        Value { seen, cancel: None }
    }

    fn check<E: de::Error>(&self) -> Result<(), E> {
        self.cancel.map_or(Ok(()), |cancel| cancel.check().map_err(E::custom))
    }

    fn integer<E>(self, data_type: &str, size: u64) -> Result<(), E> {
        self.seen.add_scalar(data_type);
        self.seen.has_inexact_integers |= size > LARGEST_EXACT_IN_A_DOUBLE;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        self.check()?;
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
        // The parser gives an integer past 64 bits as a double.
        let may_be_integer = (i64::MAX as f64..i128::MAX as f64).contains(&number.abs());
        self.seen.add_scalar(if may_be_integer { "HUGEINT" } else { "DOUBLE" });
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.seen.text.get_or_insert_with(Text::any).add_string(text.as_bytes());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let seen = self.seen.items.get_or_insert_default();
        while items.next_element_seed(Value { seen, cancel: self.cancel })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        if let Some(entries) = &mut self.seen.entries {
            while object.next_key::<de::IgnoredAny>()?.is_some() {
                object.next_value_seed(Value::within(entries))?;
            }
            return Ok(());
        }
        let fields = self.seen.fields.get_or_insert_default();
        let mut likely = 0;
        while let Some(place) = object.next_key_seed(Key { fields, likely })? {
            object.next_value_seed(Value::within(&mut fields[place].seen))?;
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
