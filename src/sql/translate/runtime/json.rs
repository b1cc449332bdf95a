//! JSON paths, and the functions that list or change a JSON value's parts.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::Outcome;

/// An array is not padded beyond this.
const LONGEST_ARRAY: usize = 1_000_000;

enum Step {
    Key(String),
    Index(usize),
}

fn steps(path: &str) -> Outcome<Vec<Step>> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"^(?:\.?\[\s*(\d+)\s*\]|\."((?:\\.|[^"\\])*)"|\.?\[\s*'((?:\\.|[^'\\])*)'\s*\]|\.([^.\[\]"*]+)|\[(\w+)\])"#;
        Regex::new(pattern).expect("valid pattern")
    });
    let invalid = || format!("{path} is not a JSON path that BigQuery takes");
    let mut rest = path.strip_prefix('$').ok_or_else(invalid)?;
    let mut steps = Vec::new();
    while !rest.is_empty() && rest != "." {
        let found = STEP.captures(rest).ok_or_else(invalid)?;
        let text = found.iter().skip(1).flatten().next().ok_or_else(invalid)?.as_str();
        steps.push(match found.get(1) {
            Some(_) => Step::Index(text.parse().map_err(|_| invalid())?),
            None => Step::Key(text.replace("\\\"", "\"").replace("\\'", "'")),
        });
        rest = &rest[found.get_match().end()..];
    }
    Ok(steps)
}

/// As DuckDB spells it.
pub fn json_path(path: &str) -> Outcome {
    let step = |step| match step {
        Step::Key(key) => format!(".\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\"")),
        Step::Index(index) => format!("[{index}]"),
    };
    Ok(format!("${}", String::from_iter(steps(path)?.into_iter().map(step))))
}

fn read<T: serde::de::DeserializeOwned>(text: &str) -> Outcome<T> {
    serde_json::from_str(text).map_err(|error| format!("the JSON cannot be read: {error}"))
}

fn written(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

pub fn pretty(json: &str) -> Outcome {
    Ok(format!("{:#}", read::<Value>(json)?))
}

/// Each argument is an array, and each value in the second is JSON text. A key's first value counts.
pub fn object(keys: &str, values: &str) -> Outcome {
    let keys: Vec<String> = read(keys).map_err(|_| "a key of JSON_OBJECT is NULL")?;
    let values: Vec<String> = read(values)?;
    if keys.len() != values.len() {
        return Err("JSON_OBJECT needs as many values as keys".to_owned());
    }
    let mut object = Map::new();
    for (key, value) in keys.into_iter().zip(values) {
        object.entry(key).or_insert(read(&value)?);
    }
    Ok(written(object.into()))
}

pub fn keys(json: &str, depth: usize, mode: &str) -> Outcome {
    let mut found = BTreeSet::new();
    // With each value, the path to it, its depth, and whether an array holds it.
    let whole: Value = read(json)?;
    let mut pending = vec![(&whole, String::new(), 0, false)];
    while let Some((value, path, level, is_element)) = pending.pop() {
        match value {
            Value::Object(fields) if level < depth => {
                for (key, inner) in fields {
                    let is_plain = key.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
                    let key = if is_plain { key.clone() } else { Value::from(key.as_str()).to_string() };
                    let own = if level == 0 { key } else { format!("{path}.{key}") };
                    found.insert(own.clone());
                    pending.push((inner, own, level + 1, false));
                }
            }
            Value::Array(items) if mode == "lax recursive" || mode == "lax" && !is_element => {
                pending.extend(items.iter().map(|item| (item, path.clone(), level, true)));
            }
            _ => {}
        }
    }
    Ok(Value::from_iter(found).to_string())
}

fn found_at<'v>(value: &'v mut Value, steps: &[Step]) -> Option<&'v mut Value> {
    steps.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    })
}

/// Makes the objects and arrays on the way. `None` where a value of another kind is in it.
fn made_at<'v>(value: &'v mut Value, steps: &[Step]) -> Option<&'v mut Value> {
    steps.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => (value.is_null() || value.is_object()).then(|| &mut value[key]),
        Step::Index(index) => items_of(value, index + 1)?.get_mut(*index),
    })
}

/// The array, with at least so many items. A null becomes one.
fn items_of(value: &mut Value, length: usize) -> Option<&mut Vec<Value>> {
    if value.is_null() {
        *value = Value::Array(Vec::new());
    }
    let items = value.as_array_mut()?;
    items.resize(items.len().max(length.min(LONGEST_ARRAY)), Value::Null);
    Some(items)
}

/// `option` says whether JSON_SET may add a part, or whether an array is added item by item.
pub fn edit(json: &str, edit: &str, path: &str, value: &str, option: bool) -> Outcome {
    let mut whole: Value = read(json)?;
    let steps = steps(path)?;
    let value: Value = read(value)?;
    let added = match &value {
        Value::Array(items) if option => items.clone(),
        _ => vec![value.clone()],
    };
    // A path that leads nowhere changes nothing.
    let _: Option<()> = match (edit, steps.split_last()) {
        ("json_set", _) if option => made_at(&mut whole, &steps).map(|old| *old = value),
        ("json_set", _) => found_at(&mut whole, &steps).map(|old| *old = value),
        ("json_remove", None) => return Err("JSON_REMOVE cannot remove the whole value".to_owned()),
        ("json_remove", Some((last, outer))) => match (found_at(&mut whole, outer), last) {
            (Some(Value::Object(fields)), Step::Key(key)) => fields.remove(key).map(drop),
            (Some(Value::Array(items)), Step::Index(index)) => {
                (*index < items.len()).then(|| drop(items.remove(*index)))
            }
            _ => None,
        },
        ("json_array_append", _) => {
            found_at(&mut whole, &steps).and_then(|old| items_of(old, 0)).map(|items| items.extend(added))
        }
        (_, Some((Step::Index(index @ ..LONGEST_ARRAY), outer))) => {
            let items = found_at(&mut whole, outer).and_then(|old| items_of(old, *index));
            items.map(|items| drop(items.splice(index..index, added)))
        }
        _ => None,
    };
    Ok(written(whole))
}

pub fn strip_nulls(json: &str, path: &str, in_arrays: bool, drops_empty: bool) -> Outcome {
    let mut whole: Value = read(json)?;
    if let Some(part) = found_at(&mut whole, &steps(path)?)
        && !stays(part, in_arrays, drops_empty)
    {
        *part = Value::Null;
    }
    Ok(written(whole))
}

/// Strips a value, and says whether what is left of it is kept.
fn stays(value: &mut Value, in_arrays: bool, drops_empty: bool) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| stays(field, in_arrays, drops_empty));
            !(drops_empty && fields.is_empty())
        }
        Value::Array(items) => {
            items.retain_mut(|item| stays(item, in_arrays, drops_empty) || !in_arrays);
            !(drops_empty && in_arrays && items.is_empty())
        }
        other => !other.is_null(),
    }
}
