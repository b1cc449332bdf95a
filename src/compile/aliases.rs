//! Measures a YAML document with its aliases written out, without building it.
//!
//! The library counts the aliases that it follows, and not how much each one brings.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};

/// What aliases may add to a document, in bytes.
pub const LARGEST_EXPANSION: usize = 8 << 20;
pub const SPENT: &str = "the aliases add too much";
/// A value counts as this much beside its text, which is about what it takes in memory.
const BYTES_PER_VALUE: usize = 64;

/// Any other fault is left to be found when the document is built.
pub fn check(text: &str) -> Result<(), serde_yaml::Error> {
    if !text.contains('&') || !text.contains('*') {
        return Ok(());
    }
    // Each of these marks starts at most a key and a value, so a document with no alias always fits.
    let marks = text.bytes().filter(|byte| b"\n,:-?[{!".contains(byte)).count();
    let left = Cell::new(Some(LARGEST_EXPANSION + 2 * (text.len() + marks * BYTES_PER_VALUE)));
    let measured = Budget(&left).deserialize(serde_yaml::Deserializer::from_str(text));
    if left.get().is_none() { measured } else { Ok(()) }
}

#[derive(Clone, Copy)]
struct Budget<'a>(&'a Cell<Option<usize>>);

impl Budget<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(bytes)));
        self.0.get().map(drop).ok_or_else(|| E::custom(SPENT))
    }
}

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.spend(BYTES_PER_VALUE)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: de::Error>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.spend(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}
