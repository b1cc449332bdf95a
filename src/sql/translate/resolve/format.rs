//! Values as text: `CONCAT`, `FORMAT`, and the ways to write out a value of any type.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Resolver;
use super::expression::fields_of;
use crate::sql::translate::Result;
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// `TO_JSON_STRING`, which quotes a number that JavaScript would round.
    Json,
    /// `TO_JSON`, which does not.
    JsonValue,
    /// `%t`
    Printed,
    /// `%T`
    Quoted,
}

impl Notation {
    fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonValue)
    }
}

fn concatenation(parts: Vec<Expr>) -> Expr {
    Expr::joined(Type::String, "||", parts)
}

impl Resolver<'_> {
    pub(super) fn text_function(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        let is_text =
            |value: &Expr| !matches!(value.data_type, Type::Array(_) | Type::Bytes | Type::Unknown | Type::Null);
        match (name, &arguments[..]) {
            (_, []) => self.refuse_arguments(name, &arguments),
            ("typeof", [value]) => Ok(Expr::text(&value.data_type.to_string())),
            ("error", [_]) => {
                let message = self.coerce(arguments.remove(0), &Type::String)?;
                Ok(Expr::template(Type::Null, self.with_failures("FAIL($1)"), [message]))
            }
            ("format", _) => {
                let format = arguments.remove(0);
                self.format(format, arguments)
            }
            ("concat" | "||", all)
                if all.iter().any(is_text) || all.iter().all(|part| part.data_type == Type::Null) =>
            {
                let parts = arguments.into_iter().map(|part| self.cast(part, &Type::String));
                Ok(concatenation(parts.collect::<Result<_>>()?))
            }
            ("concat" | "||", _) => {
                let (data_type, parts) = self.unified(arguments)?;
                Ok(Expr::joined(data_type, "||", parts))
            }
            _ => self.refuse_arguments(name, &arguments),
        }
    }

    /// It is never NULL.
    pub(super) fn written(&mut self, value: Expr, notation: Notation) -> Result<Expr> {
        let value = self.settled(value)?;
        let (separator, null) = if notation.is_json() { (",", "null") } else { (", ", "NULL") };
        let text = match &value.data_type {
            Type::Array(_) => {
                let elements = self.each_element(value, |own, element| own.written(element, notation))?;
                let joined = self.apply("array_to_string", vec![elements, Expr::text(separator)])?;
                concatenation(vec![Expr::text("["), joined, Expr::text("]")])
            }
            Type::Struct(_) if matches!(value.form, Form::Struct(_)) => return self.written_fields(&value, notation),
            Type::Struct(_) => self.sharing(value, |own, value| {
                let fields = own.written_fields(&value, notation)?;
                Ok(Expr::template(Type::String, "CASE WHEN $1 IS NOT NULL THEN $2 END", [value, fields]))
            })?,
            // A file's JSON may have spaces, and its keys in any order.
            Type::Json => {
                let value = Expr::template(Type::Json, "json_normalize($1)", [value]);
                self.apply(if notation == Notation::Quoted { "_quoted" } else { "_json_text" }, vec![value])?
            }
            Type::Int64 | Type::Numeric if notation == Notation::JsonValue => self.cast(value, &Type::String)?,
            _ => match notation {
                Notation::Json | Notation::JsonValue => self.apply("_json_text", vec![value])?,
                Notation::Printed => self.apply("_printed", vec![value])?,
                Notation::Quoted => self.apply("_quoted", vec![value])?,
            },
        };
        Ok(Expr::template(Type::String, "coalesce($1, $2)", [text, Expr::text(null)]))
    }

    fn written_fields(&mut self, value: &Expr, notation: Notation) -> Result<Expr> {
        let fields = fields_of(value);
        let (open, separator, close) = match notation {
            Notation::Json | Notation::JsonValue => ("{", ",", "}"),
            Notation::Quoted if fields.len() == 1 => ("STRUCT(", "", ")"),
            _ => ("(", ", ", ")"),
        };
        let mut parts = Vec::new();
        for (name, field) in fields {
            let start = if parts.is_empty() { open } else { separator };
            let key = serde_json::Value::from(name.unwrap_or_default());
            parts.push(Expr::text(&if notation.is_json() { format!("{start}{key}:") } else { start.to_owned() }));
            parts.push(self.written(field, notation)?);
        }
        parts.push(Expr::text(close));
        Ok(concatenation(parts))
    }

    fn format(&mut self, format: Expr, values: Vec<Expr>) -> Result<Expr> {
        static SPECIFIER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"%([-+ 0#']*(?:\*|\d*)(?:\.(\d+|\*))?)(.?)").expect("valid pattern"));
        let Some(text) = format.as_text() else { return self.computed_format(format, values) };
        let mut values = values.into_iter();
        let mut parts = Vec::new();
        let mut end = 0;
        for specifier in SPECIFIER.captures_iter(text) {
            let whole = specifier.get_match();
            parts.push(Expr::text(&text[end..whole.start()]));
            end = whole.end();
            if whole.as_str() == "%%" {
                parts.push(Expr::text("%"));
                continue;
            }
            let sizes = Vec::from_iter(values.by_ref().take(specifier[1].matches('*').count()));
            let Some(value) = values.next() else { return self.invalid("FORMAT has more places than values") };
            parts.push(self.formatted(&specifier, sizes, value)?);
        }
        if values.next().is_some() {
            return self.invalid("FORMAT has more values than places");
        }
        parts.push(Expr::text(&text[end..]));
        Ok(concatenation(parts))
    }

    /// DuckDB's `printf` fails on the elements that it lacks, such as `%t`.
    fn computed_format(&mut self, format: Expr, values: Vec<Expr>) -> Result<Expr> {
        let is_plain =
            |value: &Expr| matches!(value.data_type, Type::String | Type::Int64 | Type::Float64 | Type::Unknown);
        if !values.iter().all(is_plain) {
            return self.refuse("a format that is computed, with other values than strings and numbers,");
        }
        Ok(Expr::template(Type::String, "printf($*)", [vec![self.coerce(format, &Type::String)?], values].concat()))
    }

    /// `sizes` are the values for the stars in the specifier.
    fn formatted(&mut self, specifier: &Captures<'_>, sizes: Vec<Expr>, value: Expr) -> Result<Expr> {
        let flags = specifier[1].replace('\'', ",");
        let digits = specifier.get(2).map_or(Some(6), |digits| digits.as_str().parse::<i64>().ok());
        let printf = |letter: &str, value: Expr| {
            let operands = [vec![Expr::text(&format!("%{flags}{letter}"))], sizes.clone(), vec![value]].concat();
            Expr::template(Type::String, "printf($*)", operands)
        };
        let text = match (&specifier[3], &value.data_type) {
            ("s", _) => self.coerce(value, &Type::String)?,
            ("t", _) => self.written(value, Notation::Printed)?,
            ("T", _) => self.written(value, Notation::Quoted)?,
            ("d" | "i" | "u", _) => return Ok(printf("d", self.coerce(value, &Type::Int64)?)),
            (letter @ ("x" | "X" | "o"), _) => {
                let value = self.coerce(value, &Type::Int64)?;
                return self.sharing(value, |_, value| {
                    let digits = printf(letter, Expr::template(Type::Int64, "abs($1)", [value.clone()]));
                    Ok(Expr::template(Type::String, "if($1 < 0, '-', '') || $2", [value, digits]))
                });
            }
            ("f" | "F", Type::Numeric)
                if let Some(digits) = digits
                    && sizes.is_empty() =>
            {
                let arguments = [
                    Expr::template(Type::String, "$1::VARCHAR", [value]),
                    Expr::text(&flags),
                    Expr::text(&digits.to_string()),
                ];
                return Ok(Expr::template(Type::String, self.with_failures("RUN('fixed_point', $*)"), arguments));
            }
            (letter @ ("f" | "F" | "e" | "E" | "g" | "G"), _) => {
                let value = self.coerce(value, &Type::Float64)?;
                return Ok(printf(letter, Expr::template(Type::Float64, "if(isnan($1), abs($1), $1)", [value])));
            }
            _ => return self.refuse(format!("the format {}", &specifier[0])),
        };
        Ok(if flags.is_empty() { text } else { printf("s", text) })
    }
}
