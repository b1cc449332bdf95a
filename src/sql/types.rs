//! DuckDB's types, and the narrowest one that holds the values of several.

use std::collections::BTreeSet;
use std::fmt;

use super::{Family, comma_list, identifier};

/// The type of a column in which no value has been seen.
pub const NULL: &str = "\"NULL\"";
const MOST_DECIMAL_DIGITS: u32 = 38;
/// Each with how many bits it has for its magnitude, and whether it has a sign.
const INTEGERS: [(&str, u32, bool); 10] = [
    ("TINYINT", 7, true),
    ("UTINYINT", 8, false),
    ("SMALLINT", 15, true),
    ("USMALLINT", 16, false),
    ("INTEGER", 31, true),
    ("UINTEGER", 32, false),
    ("BIGINT", 63, true),
    ("UBIGINT", 64, false),
    ("HUGEINT", 127, true),
    ("UHUGEINT", 128, false),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Any other, as the engine spells it.
    Scalar(String),
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Struct(Vec<(String, Type)>),
}

impl Type {
    pub fn scalar(name: &str) -> Self {
        Self::Scalar(name.to_owned())
    }

    pub fn is(&self, name: &str) -> bool {
        matches!(self, Self::Scalar(own) if own == name)
    }

    /// `text` is as the engine prints a type.
    pub fn parse(text: &str) -> Self {
        if let Some(item) = text.strip_suffix("[]") {
            return Self::List(Box::new(Self::parse(item)));
        }
        if let Some(both) = text.strip_prefix("MAP(").and_then(|rest| rest.strip_suffix(')'))
            && let [key, value] = split_outside_brackets(both, ',')[..]
        {
            return Self::Map(Box::new(Self::parse(key)), Box::new(Self::parse(value.trim_start())));
        }
        let Some(fields) = text.strip_prefix("STRUCT(").and_then(|rest| rest.strip_suffix(')')) else {
            return Self::scalar(text);
        };
        let field = |text: &str| {
            let text = text.trim_start();
            let spelled = split_outside_brackets(text, ' ')[0];
            let name = match spelled.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                Some(quoted) => quoted.replace("\"\"", "\""),
                None => spelled.to_owned(),
            };
            (name, Self::parse(text[spelled.len()..].trim_start()))
        };
        Self::Struct(split_outside_brackets(fields, ',').into_iter().map(field).collect())
    }

    /// A struct gets the fields of both. `None` if only text could hold both.
    pub fn union(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (unknown, known) | (known, unknown) if unknown.is(NULL) => Some(known.clone()),
            (Self::Scalar(one), Self::Scalar(other)) => widest(&[one.clone(), other.clone()].into()).map(Self::Scalar),
            (Self::List(one), Self::List(other)) => Some(Self::List(Box::new(one.union(other)?))),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                Some(Self::Map(Box::new(key.union(other_key)?), Box::new(value.union(other_value)?)))
            }
            (Self::Struct(own), Self::Struct(others)) => {
                let mut fields = own.clone();
                for (name, other) in others {
                    match fields.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                        Some((_, known)) => *known = known.union(other)?,
                        None => fields.push((name.clone(), other.clone())),
                    }
                }
                Some(Self::Struct(fields))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(name) => formatter.write_str(name),
            Self::List(item) => write!(formatter, "{item}[]"),
            Self::Map(key, value) => write!(formatter, "MAP({key}, {value})"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|(name, field)| format!("{} {field}", identifier(name)));
                write!(formatter, "STRUCT({})", comma_list(fields))
            }
        }
    }
}

fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let mut quote = None;
    let parts = text.split(|character| {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '"' | '\'') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            _ => {}
        }
        character == separator && depth == 0 && quote.is_none()
    });
    parts.collect()
}

pub fn timestamp(has_zone: bool, has_nanoseconds: bool) -> &'static str {
    match (has_zone, has_nanoseconds) {
        (false, false) => "TIMESTAMP",
        (false, true) => "TIMESTAMP_NS",
        (true, false) => "TIMESTAMP WITH TIME ZONE",
        (true, true) => "TIMESTAMPTZ_NS",
    }
}

/// The type for numbers, or for times, of all these types. A double may round the largest of them.
pub fn widest(scalars: &BTreeSet<String>) -> Option<String> {
    let families = || scalars.iter().map(|name| Family::of(name));
    if scalars.len() == 1 {
        return scalars.first().cloned();
    }
    if families().all(Family::is_temporal) {
        let has_zone = scalars.iter().any(|name| name.ends_with("ZONE") || name.starts_with("TIMESTAMPTZ"));
        return Some(timestamp(has_zone, scalars.iter().any(|name| name.ends_with("_NS"))).to_owned());
    }
    if !families().all(|family| matches!(family, Family::Integer | Family::Decimal | Family::Float)) {
        return None;
    }
    if families().any(|family| family == Family::Float) {
        return Some("DOUBLE".to_owned());
    }
    let integers = Vec::from_iter(INTEGERS.iter().filter(|(name, ..)| scalars.contains(*name)));
    let bits = integers.iter().map(|(_, bits, _)| *bits).max().unwrap_or(0);
    if integers.len() == scalars.len() {
        let needs_sign = integers.iter().any(|(.., has_sign)| *has_sign);
        let fitting = INTEGERS.iter().find(|(_, own, has_sign)| *own >= bits && (*has_sign || !needs_sign))?;
        return Some(fitting.0.to_owned());
    }
    let mut whole_digits = (f64::from(bits) * std::f64::consts::LOG10_2).ceil() as u32;
    let mut scale = 0;
    for decimal in scalars.iter().filter_map(|name| name.strip_prefix("DECIMAL(")?.strip_suffix(')')) {
        let (digits, own_scale) = decimal.split_once(',')?;
        let own_scale: u32 = own_scale.parse().ok()?;
        whole_digits = whole_digits.max(digits.parse::<u32>().ok()? - own_scale);
        scale = scale.max(own_scale);
    }
    (whole_digits + scale <= MOST_DECIMAL_DIGITS).then(|| format!("DECIMAL({},{scale})", whole_digits + scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_holds_the_values_of_both() {
        let cases = [
            ("INTEGER", "UINTEGER", Some("BIGINT")),
            ("BIGINT", "FLOAT", Some("DOUBLE")),
            ("INTEGER", "DECIMAL(4,2)", Some("DECIMAL(12,2)")),
            ("DATE", "TIMESTAMP_NS", Some("TIMESTAMP_NS")),
            ("BOOLEAN", "INTEGER", None),
            ("MAP(VARCHAR, INTEGER)", "MAP(VARCHAR, DECIMAL(2,1))", Some("MAP(VARCHAR, DECIMAL(11,1))")),
            (
                "STRUCT(\"a, b\" \"NULL\")[]",
                "STRUCT(\"A, B\" DATE, c ENUM('x)'))[]",
                Some("STRUCT(\"a, b\" DATE, c ENUM('x)'))[]"),
            ),
        ];
        for (one, other, both) in cases {
            assert_eq!(Type::parse(one).union(&Type::parse(other)), both.map(Type::parse), "{one} and {other}");
        }
    }
}
