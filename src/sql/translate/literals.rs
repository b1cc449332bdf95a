//! Constants and types.

use sqlparser::ast::{ArrayElemTypeDef, DataType, ExactNumberInfo, Expr, StructField, Value};

use super::{Result, Translator, joined, quoted};
use crate::sql::{identifier, literal};

/// The bytes that the text between GoogleSQL's quotes stands for.
fn unescaped(text: &str, is_bytes: bool) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let number = |digits: std::ops::Range<usize>, radix| {
            Some((u32::from_str_radix(escape.get(digits.clone())?, radix).ok()?, digits.end))
        };
        let (code, length) = match escape.chars().next()? {
            'x' | 'X' => number(1..3, 16)?,
            'u' => number(1..5, 16)?,
            'U' => number(1..9, 16)?,
            '0'..='3' => number(0..3, 8)?,
            mark @ ('\\' | '?' | '"' | '\'' | '`') => (u32::from(mark), 1),
            letter => (7 + "abtnvfr".find(letter)? as u32, 1),
        };
        match is_bytes {
            true => bytes.push(u8::try_from(code).ok()?),
            false => bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        }
        rest = &escape[length..];
    }
    Some([&bytes, rest.as_bytes()].concat())
}

pub fn text_of(value: &Value) -> Option<String> {
    use Value::*;
    match value {
        SingleQuotedString(text)
        | DoubleQuotedString(text)
        | TripleSingleQuotedString(text)
        | TripleDoubleQuotedString(text) => String::from_utf8(unescaped(text, false)?).ok(),
        SingleQuotedRawStringLiteral(text)
        | DoubleQuotedRawStringLiteral(text)
        | TripleSingleQuotedRawStringLiteral(text)
        | TripleDoubleQuotedRawStringLiteral(text) => Some(text.clone()),
        _ => None,
    }
}

pub fn constant_text(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Nested(inner) => constant_text(inner),
        Expr::Value(value) => text_of(&value.value),
        _ => None,
    }
}

pub fn constant_integer(expression: &Expr) -> Option<i64> {
    match expression {
        Expr::Nested(inner) => constant_integer(inner),
        Expr::UnaryOp { op: sqlparser::ast::UnaryOperator::Minus, expr } => constant_integer(expr)?.checked_neg(),
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => digits.parse().ok(),
            _ => None,
        },
        _ => None,
    }
}

pub fn is_null(expression: &Expr) -> bool {
    matches!(expression, Expr::Value(value) if value.value == Value::Null)
}

pub fn constant(value: &Value) -> Option<String> {
    use Value::*;
    Some(match value {
        // DuckDB would take it for a decimal.
        Number(digits, _) if digits.contains('.') && !digits.contains(['e', 'E']) => format!("{digits}e0"),
        Number(digits, _) => digits.clone(),
        HexStringLiteral(digits) => i64::from_str_radix(digits, 16).ok()?.to_string(),
        Boolean(_) | Null => value.to_string(),
        SingleQuotedByteStringLiteral(text)
        | DoubleQuotedByteStringLiteral(text)
        | TripleSingleQuotedByteStringLiteral(text)
        | TripleDoubleQuotedByteStringLiteral(text) => format!("unhex('{}')", hex::encode(unescaped(text, true)?)),
        _ => literal(&text_of(value)?),
    })
}

pub fn field_name(field: &StructField, index: usize) -> String {
    field.field_name.as_ref().map_or_else(|| anonymous_field(index), quoted)
}

pub fn anonymous_field(index: usize) -> String {
    identifier(&format!("_field_{}", index + 1))
}

impl Translator {
    pub(super) fn data_type(&self, data_type: &DataType) -> Result {
        Ok(match data_type {
            DataType::Int64 | DataType::Int(_) | DataType::Integer(_) | DataType::BigInt(_) | DataType::SmallInt(_) => {
                "BIGINT".to_owned()
            }
            DataType::Float64 => "DOUBLE".to_owned(),
            DataType::Numeric(size) | DataType::Decimal(size) => match size {
                ExactNumberInfo::None => "DECIMAL(38, 9)".to_owned(),
                size => format!("DECIMAL{size}"),
            },
            DataType::String(_) => "VARCHAR".to_owned(),
            DataType::Bytes(_) => "BLOB".to_owned(),
            DataType::Bool | DataType::Boolean => "BOOLEAN".to_owned(),
            DataType::Datetime(_) => "TIMESTAMP".to_owned(),
            DataType::Timestamp(..) => "TIMESTAMPTZ".to_owned(),
            DataType::Date | DataType::Time(..) | DataType::JSON => data_type.to_string(),
            DataType::Array(ArrayElemTypeDef::AngleBracket(element)) => format!("{}[]", self.data_type(element)?),
            DataType::Struct(fields, _) => {
                let field = |(index, field): (usize, &StructField)| {
                    Ok(format!("{} {}", field_name(field, index), self.data_type(&field.field_type)?))
                };
                format!("STRUCT({})", joined(fields.iter().enumerate(), field)?)
            }
            other => {
                let name = other.to_string();
                let line = self.text.lines().position(|line| line.to_uppercase().contains(&name.to_uppercase()));
                return self.refuse_at(line.unwrap_or(0) as u64 + 1, format!("the type {name}"));
            }
        })
    }
}
