//! What the values of a column could all be, where a file gives them as text.

use std::collections::BTreeSet;

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use super::dates::{self, Pattern};
use crate::sql::types;

/// A double keeps any number that was printed from one with this many digits.
const DIGITS_OF_A_DOUBLE: usize = 17;
const DIGITS_THAT_ALWAYS_FIT: usize = 15;
const DIGITS_OF_A_LARGE_AMOUNT: usize = 8;
pub const LARGEST_EXACT_IN_A_DOUBLE: u64 = 1 << 53;
const DECIMAL: &str = "DECIMAL(38,18)";
const DIGITS_OF_A_DECIMAL: (usize, usize) = (20, 18);

bitflags! {
    /// What holds for a value. What holds for a column is what holds for all of its values.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct Forms: u32 {
        const BOOLEAN = 1;
        /// `F` or `NO`. Alone in a column, these are likelier a sex and a country.
        const CODE = 1 << 1;
        const INTEGER = 1 << 2;
        const HUGE_INTEGER = 1 << 3;
        const NUMBER = 1 << 4;
        /// A number if the comma marks decimals.
        const COMMA_NUMBER = 1 << 5;
        /// Its point or comma could as well part thousands, or it has none.
        const MAY_BE_GROUPED = 1 << 6;
        const FITS_DOUBLE = 1 << 7;
        const FITS_DECIMAL = 1 << 8;
        const TIME = 1 << 9;
        const UUID = 1 << 10;
        const DAY_FIRST = 1 << 11;
        const MONTH_FIRST = 1 << 12;
        const YEAR_FIRST = 1 << 13;
        /// It is one date in each order in which it is any.
        const ONE_DATE = 1 << 14;
        const NO_CLOCK = 1 << 15;
        const NO_ZONE = 1 << 16;
        const NO_NANOSECONDS = 1 << 17;
        const NOT_ISO = 1 << 18;
        /// It has the `dateformat`, or the `timestampformat`, that the read gives.
        const GIVEN_DATE = 1 << 19;
        const GIVEN_TIMESTAMP = 1 << 20;
        const GIVEN_ZONE = 1 << 21;
        /// Only digits, as a postcode has.
        const DIGITS = 1 << 22;
    }
}

impl Forms {
    pub const ORDERS: Self = Self::DAY_FIRST.union(Self::MONTH_FIRST).union(Self::YEAR_FIRST);
    pub const GIVEN: Self = Self::GIVEN_DATE.union(Self::GIVEN_TIMESTAMP).union(Self::GIVEN_ZONE);
    pub const NUMBERS: Self = Self::NUMBER.union(Self::COMMA_NUMBER);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Text {
    pub forms: Forms,
    /// Those of its dates that are not written as ISO 8601.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub patterns: BTreeSet<Pattern>,
}

impl Text {
    /// Before its first value.
    pub fn any() -> Self {
        Self { forms: Forms::all(), patterns: BTreeSet::new() }
    }

    pub fn add_field(&mut self, value: &[u8]) {
        let mut forms = Forms::empty();
        if self.forms.intersects(Forms::NUMBERS | Forms::DIGITS) {
            forms = number(value.trim_ascii());
        }
        if forms.is_empty() && self.forms.contains(Forms::BOOLEAN) {
            forms = boolean(value);
        }
        if forms.is_empty() && self.forms.intersects(Forms::ORDERS | Forms::TIME) {
            let bare = value.strip_suffix(b" UTC").unwrap_or(value).trim_ascii();
            let (found, pattern) = dates::forms(bare);
            let is_castable = pattern.is_none() && (value.ends_with(b"UTC") || found.contains(Forms::NO_CLOCK));
            if is_castable || bare.len() == value.len() {
                forms = found;
                self.patterns.extend(pattern);
            }
        }
        self.forms &= forms | Forms::GIVEN;
    }

    /// JSON has numbers and booleans of its own, so a string is taken only for what JSON lacks.
    pub fn add_string(&mut self, value: &[u8]) {
        if self.forms.is_empty() {
            return;
        }
        self.forms &= match dates::forms(value) {
            _ if is_uuid(value) => Forms::UUID,
            (forms, None) => forms,
            (_, Some(_)) => Forms::empty(),
        };
    }

    /// A folder's name is a number or a date only if it is written as the engine would write one.
    pub fn add_folder_value(&mut self, value: &str) {
        match value.parse::<i64>() {
            Ok(number) if number.to_string() == value => self.forms &= Forms::INTEGER,
            _ => self.add_string(value.as_bytes()),
        }
        self.forms -= Forms::TIME | Forms::UUID;
    }

    pub fn add(&mut self, other: &Self) {
        self.forms &= other.forms;
        self.patterns.extend(&other.patterns);
        self.tidy();
    }

    /// Forgets what can no longer matter, so that columns of one type compare as equal.
    pub fn tidy(&mut self) {
        if !self.is_date() {
            self.patterns.clear();
        }
    }

    pub fn is_date(&self) -> bool {
        self.forms.intersects(Forms::ORDERS)
    }

    pub fn data_type(&self) -> &'static str {
        let has = |forms| self.forms.contains(forms);
        if has(Forms::GIVEN_DATE) {
            "DATE"
        } else if has(Forms::GIVEN_TIMESTAMP) {
            types::timestamp(has(Forms::GIVEN_ZONE), false)
        } else if has(Forms::BOOLEAN) && !has(Forms::CODE) {
            "BOOLEAN"
        } else if has(Forms::INTEGER) {
            "BIGINT"
        } else if has(Forms::HUGE_INTEGER) {
            "HUGEINT"
        } else if has(Forms::NUMBER | Forms::FITS_DOUBLE) {
            "DOUBLE"
        } else if has(Forms::NUMBER | Forms::FITS_DECIMAL) {
            DECIMAL
        } else if has(Forms::TIME) {
            "TIME"
        } else if has(Forms::UUID) {
            "UUID"
        } else if self.is_date() && has(Forms::NO_CLOCK) {
            "DATE"
        } else if self.is_date() {
            types::timestamp(!has(Forms::NO_ZONE), !has(Forms::NO_NANOSECONDS))
        } else {
            "VARCHAR"
        }
    }
}

fn boolean(value: &[u8]) -> Forms {
    let is_boolean =
        ["true", "false", "t", "f", "yes", "no"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()));
    match value {
        b"F" | b"NO" => Forms::BOOLEAN | Forms::CODE,
        _ if is_boolean => Forms::BOOLEAN,
        _ => Forms::empty(),
    }
}

fn is_uuid(value: &[u8]) -> bool {
    let fits = |(place, byte): (usize, &u8)| {
        if [8, 13, 18, 23].contains(&place) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    value.len() == 36 && value.iter().enumerate().all(fits)
}

/// The digits at the start, and what follows them.
pub fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// `007` and `+47` are no numbers, since a number would not keep how they start.
fn number(value: &[u8]) -> Forms {
    let unsigned = value.strip_prefix(b"-").unwrap_or(value);
    let (whole, rest) = split_digits(unsigned);
    if whole.len() > 1 && whole[0] == b'0' {
        return if rest.is_empty() { Forms::DIGITS } else { Forms::empty() };
    }
    if rest.is_empty() && !whole.is_empty() {
        return integer(value, whole.len()) | Forms::DIGITS;
    }
    let (mut forms, (fraction, rest)) = match rest {
        [b'.', rest @ ..] => (Forms::NUMBER, split_digits(rest)),
        [b',', rest @ ..] => (Forms::COMMA_NUMBER, split_digits(rest)),
        _ => (Forms::NUMBERS, (&[][..], rest)),
    };
    if whole.is_empty() && fraction.is_empty() {
        let is_special = ["nan", "inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word.as_bytes()));
        return if is_special { Forms::NUMBERS | Forms::FITS_DOUBLE } else { Forms::empty() };
    }
    if !rest.is_empty() {
        let exponent = rest.strip_prefix(b"e").or(rest.strip_prefix(b"E"));
        let exponent = exponent.and_then(|digits| str::from_utf8(digits).ok()?.parse::<i32>().ok());
        let is_in_range =
            exponent.is_some_and(|exponent| (-320..=308).contains(&(exponent.saturating_add(whole.len() as i32))));
        return if is_in_range { forms | Forms::FITS_DOUBLE } else { Forms::empty() };
    }
    let scale = fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1);
    let leading_zeros = whole.iter().chain(&fraction[..scale]).take_while(|digit| **digit == b'0').count();
    let digits = whole.len() + scale - leading_zeros;
    // A small number with more digits is a measure, and was printed from a double.
    let is_from_a_double = || whole.len() < DIGITS_OF_A_LARGE_AMOUNT || comes_back(whole, &fraction[..scale]);
    let fits_double = digits <= DIGITS_THAT_ALWAYS_FIT || digits <= DIGITS_OF_A_DOUBLE && is_from_a_double();
    forms.set(Forms::FITS_DOUBLE, fits_double);
    forms.set(Forms::FITS_DECIMAL, whole.len() <= DIGITS_OF_A_DECIMAL.0 && scale <= DIGITS_OF_A_DECIMAL.1);
    forms.set(Forms::MAY_BE_GROUPED, matches!(whole.len(), 1..=3) && whole != b"0" && fraction.len() == 3);
    forms
}

fn comes_back(whole: &[u8], fraction: &[u8]) -> bool {
    let text = format!("{}.{}", whole.escape_ascii(), fraction.escape_ascii());
    text.parse::<f64>().is_ok_and(|number| format!("{number:.0$}", fraction.len()) == text.trim_end_matches('.'))
}

fn integer(value: &[u8], digits: usize) -> Forms {
    let mut forms = Forms::NUMBERS | Forms::MAY_BE_GROUPED | Forms::HUGE_INTEGER;
    if digits < 16 {
        return forms | Forms::INTEGER | Forms::FITS_DOUBLE | Forms::FITS_DECIMAL;
    }
    let Some(number) = str::from_utf8(value).ok().and_then(|text| text.parse::<i128>().ok()) else {
        return Forms::empty();
    };
    forms.set(Forms::INTEGER, i64::try_from(number).is_ok());
    forms.set(Forms::FITS_DOUBLE, number.unsigned_abs() <= LARGEST_EXACT_IN_A_DOUBLE.into());
    forms.set(Forms::FITS_DECIMAL, digits <= DIGITS_OF_A_DECIMAL.0);
    forms
}
