//! Casts. Those between scalars are listed in `functions.txt`.

use std::sync::LazyLock;

use regex::Regex;

use super::Resolver;
use crate::sql::translate::syntax::{Failing, Literal};
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Result, signatures};

/// Text that both engines read alike, so that a constant needs no check.
static PLAIN_TIME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d( ([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?)?$").expect("valid pattern"));

impl Resolver<'_> {
    pub(super) fn written_cast(
        &mut self,
        subject: Expr,
        target: &Type,
        failing: Failing,
        format: Vec<Expr>,
    ) -> Result<Expr> {
        let outer = self.failing;
        if failing == Failing::GivesNull {
            self.failing = failing;
        }
        let result =
            if format.is_empty() { self.cast(subject, target) } else { self.cast_with_format(subject, target, format) };
        let result = result
            .and_then(|result| if failing == Failing::GivesNull { self.within_range(result) } else { Ok(result) });
        self.failing = outer;
        result
    }

    pub(super) fn cast(&mut self, value: Expr, target: &Type) -> Result<Expr> {
        let retyped = |form| Ok(Expr::new(target.clone(), form));
        match (&value.data_type, target, value.form.clone_if_literal()) {
            (own, ..) if own == target => Ok(value),
            (_, Type::Unknown, _) => Ok(value),
            (_, _, Some(Literal::Null)) if value.data_type == Type::Null => retyped(value.form),
            (Type::Unknown | Type::Null, ..) if !target.is_known() => retyped(value.form),
            (Type::Unknown | Type::Null, ..) => {
                Ok(Expr::template(target.clone(), format!("CAST($1 AS {})", target.in_duckdb()), [value]))
            }
            (Type::Int64, Type::Float64 | Type::Numeric, Some(Literal::Integer(_)))
            | (Type::Float64, Type::Numeric, Some(Literal::Fraction(_)))
                if self.failing == Failing::Raises || *target == Type::Float64 =>
            {
                retyped(value.form)
            }
            (Type::String, Type::Date | Type::Datetime | Type::Timestamp, Some(Literal::Text(text)))
                if PLAIN_TIME.is_match(&text)
                    && (text.len() == 10 || *target != Type::Date)
                    && self.failing == Failing::Raises =>
            {
                match target {
                    Type::Timestamp => self.apply("timestamp", vec![Expr::new(Type::Datetime, value.form)]),
                    _ => retyped(value.form),
                }
            }
            (Type::Array(_), Type::Array(element), _) => match value.form {
                Form::Array(elements) => retyped(Form::Array(
                    elements.into_iter().map(|own| self.cast(own, element)).collect::<Result<_>>()?,
                )),
                _ => self.each_element(value, |own, item| own.cast(item, element)),
            },
            (Type::Struct(own), Type::Struct(wanted), _) if own.len() == wanted.len() => {
                self.each_field(value, target, &mut |own, place, field| own.cast(field, &wanted[place].data_type))
            }
            _ => self.scalar_cast(value, target),
        }
    }

    fn scalar_cast(&mut self, value: Expr, target: &Type) -> Result<Expr> {
        let name = format!("_to_{target}").to_lowercase();
        let own = signatures::Pattern::Exact(value.data_type.clone());
        if !signatures::of(&name).iter().any(|form| form.parameters[0].pattern == own) {
            let [own, wanted] = [&value.data_type, target].map(ToString::to_string);
            return self.invalid(format!("{own:.200} cannot be cast to {wanted:.200}"));
        }
        // These have no form of their own that gives NULL.
        if self.failing == Failing::GivesNull && matches!(value.data_type, Type::Bytes) {
            return self.safely(&name, vec![value]);
        }
        self.apply(&name, vec![value])
    }

    fn cast_with_format(&mut self, subject: Expr, target: &Type, mut format: Vec<Expr>) -> Result<Expr> {
        let zone = format.split_off(1);
        let Some(given) = format[0].as_text() else { return self.refuse("a cast with a format that is computed") };
        let is_time =
            |data_type: &Type| matches!(data_type, Type::Date | Type::Datetime | Type::Time | Type::Timestamp);
        let (name, arguments) = match (&subject.data_type, target, given.to_uppercase().as_str(), time_format(given)) {
            (Type::Bytes, Type::String, "HEX" | "BASE16", _) => ("to_hex".to_owned(), vec![subject]),
            (Type::Bytes, Type::String, "BASE64", _) => ("to_base64".to_owned(), vec![subject]),
            (Type::String, Type::Bytes, "HEX" | "BASE16", _) => ("from_hex".to_owned(), vec![subject]),
            (Type::String, Type::Bytes, "BASE64", _) => ("from_base64".to_owned(), vec![subject]),
            (Type::String | Type::Bytes, _, "UTF-8" | "UTF8" | "ASCII", _) => return self.cast(subject, target),
            (Type::Unknown, Type::String, ..) => return self.cast(subject, target),
            (own, Type::String, _, Some(format)) if is_time(own) => (format!("format_{own}"), vec![format, subject]),
            (_, _, _, Some(format)) if is_time(target) => (format!("parse_{target}"), vec![format, subject]),
            _ => return self.refuse(format!("a cast with the format '{given}'")),
        };
        let arguments = [arguments, zone].concat();
        match self.failing {
            Failing::Raises => self.apply(&name.to_lowercase(), arguments),
            Failing::GivesNull => self.safely(&name.to_lowercase(), arguments),
        }
    }
}

impl Form {
    fn clone_if_literal(&self) -> Option<Literal> {
        if let Self::Literal(literal) = self { Some(literal.clone()) } else { None }
    }
}

/// A cast's format as `FORMAT_DATE` spells it. `None` if it has an element with no equal there.
fn time_format(mut rest: &str) -> Option<Expr> {
    const NAMES: [(&str, char); 6] =
        [("MONTH", 'B'), ("MON", 'b'), ("DAY", 'A'), ("DY", 'a'), ("AM", 'p'), ("PM", 'p')];
    const NUMBERS: [(&str, &str); 14] = [
        ("YYYY", "%E4Y"),
        ("YY", "%y"),
        ("MM", "%m"),
        ("DDD", "%j"),
        ("DD", "%d"),
        ("HH24", "%H"),
        ("HH12", "%I"),
        ("HH", "%I"),
        ("MI", "%M"),
        ("SS.FF3", "%E3S"),
        ("SS.FF6", "%E6S"),
        ("SS", "%S"),
        ("TZH:TZM", "%Ez"),
        ("\"T\"", "T"),
    ];
    let mut format = String::new();
    while let Some(first) = rest.chars().next() {
        let upper = rest.to_ascii_uppercase();
        let length = if let Some((element, letter)) = NAMES.into_iter().find(|(element, _)| upper.starts_with(element))
        {
            // A name takes the case of its element.
            let case = match rest.as_bytes() {
                [first, ..] if first.is_ascii_lowercase() => "#",
                [_, second, ..] if second.is_ascii_uppercase() => "^",
                _ => "",
            };
            format += &format!("%{case}{letter}");
            element.len()
        } else if let Some((element, own)) = NUMBERS.into_iter().find(|(element, _)| upper.starts_with(element)) {
            format += own;
            element.len()
        } else {
            format.push("-/.,:;' ".contains(first).then_some(first)?);
            1
        };
        rest = &rest[length..];
    }
    Some(Expr::text(&format))
}
