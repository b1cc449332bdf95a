//! The functions of GoogleSQL that no SQL of DuckDB's can stand for. Each takes and gives text.

mod intervals;
mod javascript;
mod json;
mod numbers;
mod text;
mod times;

use std::str::FromStr;

pub use javascript::JavaScript;
pub use json::json_path;
pub use times::fixed_offset;

use super::types::Type;

type Outcome<T = String> = Result<T, String>;

fn number<T: FromStr>(text: &str) -> Outcome<T> {
    text.parse().map_err(|_| format!("{text} is out of range"))
}

/// No argument is NULL. `None` is NULL.
pub fn call(name: &str, arguments: &[&str]) -> Outcome<Option<String>> {
    Ok(Some(match (name, arguments) {
        ("format_time", [format, micros, offset, zone]) => {
            times::format(format, number(micros)?, number(offset)?, zone)?
        }
        ("parse_time", [format, text]) => times::parse(format, text)?,
        ("known_zone", [zone]) => zone.parse::<chrono_tz::Tz>().map_err(|error| error.to_string())?.to_string(),
        ("interval_text", [months, days, micros]) => intervals::text(number(months)?, number(days)?, number(micros)?),
        ("iso_interval", [text]) => intervals::iso(text)?,
        ("parse_interval", [text, parts]) => intervals::parse(text, parts)?,
        ("sqrt" | "exp" | "pow", _) => numbers::power(name, arguments)?,
        ("fixed_point", [value, flags, digits]) => numbers::fixed_point(value, flags, number(digits)?)?,
        ("json_path", [path]) => json_path(path)?,
        ("json_keys", [json, depth, mode]) => json::keys(json, number(depth)?, mode)?,
        ("json_pretty", [json]) => json::pretty(json)?,
        ("json_object", [keys, values]) => json::object(keys, values)?,
        ("json_edit", [json, edit, path, value, option]) => json::edit(json, edit, path, value, *option == "true")?,
        ("json_strip_nulls", [json, path, arrays, empty]) => {
            json::strip_nulls(json, path, *arrays == "true", *empty == "true")?
        }
        ("javascript", [function, arguments]) => return javascript::call(function, arguments),
        ("type_name", [stored]) => Type::of_stored(&crate::sql::types::Type::parse(stored)).to_string(),
        _ => text::call(name, arguments)?,
    }))
}
