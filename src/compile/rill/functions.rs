//! The functions of Rill's templates that need no context: `as_sql_list`, and the part of Sprig
//! that is of use in SQL.

use gotmpl::{Result, Template, TemplateError, Value};

use itertools::Itertools;

use crate::snapshot::file_name;
use crate::sql::{Dialect, identifier};

pub fn text(value: impl AsRef<str>) -> Value {
    Value::String(value.as_ref().into())
}

pub fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(TemplateError::Exec(message.into()))
}

fn integer(value: &Value) -> Result<i64> {
    let number = value.to_string().trim().parse::<f64>().ok().map(|number| number as i64);
    value.as_int().or(number).map_or_else(|| fail(format!("`{value}` is not a number")), Ok)
}

fn items(value: &Value) -> &[Value] {
    match value {
        Value::List(items) => items,
        Value::Nil => &[],
        one => std::slice::from_ref(one),
    }
}

fn joined(list: &Value, separator: &str, spell: impl Fn(&Value) -> String) -> String {
    items(list).iter().map(spell).join(separator)
}

fn sql_value(value: &Value, dialect: Dialect) -> String {
    match value {
        Value::Nil => "NULL".to_owned(),
        Value::String(text) => dialect.literal(text),
        other => other.to_string(),
    }
}

const NAMES: &str = "as_sql_list default empty coalesce ternary list first last has get hasKey until join splitList \
    upper lower trim trimPrefix trimSuffix replace contains hasPrefix hasSuffix quote squote toString base dir int \
    int64 atoi add add1 sub mul div mod";

pub fn install(template: Template, dialect: Dialect) -> Template {
    NAMES
        .split_whitespace()
        .fold(template, |template, name| template.func(name, move |arguments| call(name, arguments, dialect)))
}

fn call(name: &str, arguments: &[Value], dialect: Dialect) -> Result<Value> {
    let strings: Vec<String> = arguments.iter().map(ToString::to_string).collect();
    let arithmetic = |operation: fn(i64, i64) -> Option<i64>| {
        let rest = arguments[1..].iter().try_fold(Some(integer(&arguments[0])?), |result, next| {
            integer(next).map(|next| result.and_then(|result| operation(result, next)))
        });
        rest?.map_or_else(|| fail(format!("{name} has no result for these numbers")), |result| Ok(Value::Int(result)))
    };
    Ok(match (name, arguments, strings.as_slice()) {
        ("as_sql_list", [list], _) if items(list).is_empty() => text("(NULL)"),
        ("as_sql_list", [list], _) => text(format!("({})", joined(list, ", ", |value| sql_value(value, dialect)))),
        ("default", [fallback, given @ ..], _) => {
            given.iter().find(|value| value.is_truthy()).unwrap_or(fallback).clone()
        }
        ("empty", [value], _) => Value::Bool(!value.is_truthy()),
        ("coalesce", values, _) => values.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil),
        ("ternary", [yes, no, condition], _) => if condition.is_truthy() { yes } else { no }.clone(),
        ("list", values, _) => Value::List(values.into()),
        ("first", [list], _) => items(list).first().cloned().unwrap_or(Value::Nil),
        ("last", [list], _) => items(list).last().cloned().unwrap_or(Value::Nil),
        ("has", [wanted, list], _) => Value::Bool(items(list).contains(wanted)),
        ("get", [map, _], [_, key]) => map.field(key).cloned().unwrap_or_else(|| text("")),
        ("hasKey", [map, _], [_, key]) => Value::Bool(map.field(key).is_some()),
        ("until", [end], _) if integer(end)? <= 1_000_000 => Value::List((0..integer(end)?).map(Value::Int).collect()),
        ("join", [_, list], [separator, _]) => text(joined(list, separator, ToString::to_string)),
        ("splitList", _, [separator, whole]) => Value::List(whole.split(separator.as_str()).map(text).collect()),
        ("upper", _, [whole]) => text(whole.to_uppercase()),
        ("lower", _, [whole]) => text(whole.to_lowercase()),
        ("trim", _, [whole]) => text(whole.trim()),
        ("trimPrefix", _, [prefix, whole]) => text(whole.strip_prefix(prefix.as_str()).unwrap_or(whole)),
        ("trimSuffix", _, [suffix, whole]) => text(whole.strip_suffix(suffix.as_str()).unwrap_or(whole)),
        ("replace", _, [old, new, whole]) => text(whole.replace(old.as_str(), new)),
        ("contains", _, [part, whole]) => Value::Bool(whole.contains(part.as_str())),
        ("hasPrefix", _, [prefix, whole]) => Value::Bool(whole.starts_with(prefix.as_str())),
        ("hasSuffix", _, [suffix, whole]) => Value::Bool(whole.ends_with(suffix.as_str())),
        ("quote", _, [whole]) if dialect == Dialect::GoogleSql => text(dialect.literal(whole)),
        ("quote", _, [whole]) => text(identifier(whole)),
        ("squote", _, [whole]) => text(dialect.literal(whole)),
        ("toString", _, [whole]) => text(whole),
        ("base", _, [path]) => text(file_name(path)),
        ("dir", _, [path]) => text(path.rsplit_once('/').map_or(".", |(folder, _)| folder)),
        ("int" | "int64" | "atoi", [value], _) => Value::Int(integer(value)?),
        ("add1", [value], _) => Value::Int(integer(value)?.saturating_add(1)),
        ("add", [_, ..], _) => arithmetic(i64::checked_add)?,
        ("sub", [_, _], _) => arithmetic(i64::checked_sub)?,
        ("mul", [_, ..], _) => arithmetic(i64::checked_mul)?,
        ("div", [_, _], _) => arithmetic(i64::checked_div)?,
        ("mod", [_, _], _) => arithmetic(i64::checked_rem)?,
        _ => return fail(format!("wrong arguments for {name}")),
    })
}
