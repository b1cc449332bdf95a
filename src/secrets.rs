//! Values that must reach no log, error or stored SQL.
//!
//! Any value in `.env` may be a secret, and most are ordinary words. So all are masked in text for
//! people, while paths and partition values keep those that are plain words. Rows and the names of
//! nodes are never masked.

use std::sync::LazyLock;

use parking_lot::RwLock;
use regex::Regex;

pub const MASK: &str = "<redacted>";

const ELLIPSIS: &str = "...";

/// Masking a shorter value, such as `prod` or `30`, would garble ordinary messages.
const SHORTEST_PLAIN_VALUE: usize = 8;
const SHORTEST_NAMED_SECRET: usize = 3;

static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());
/// Those of them that may be credentials.
static CREDENTIALS: RwLock<Vec<String>> = RwLock::new(Vec::new());

pub fn is_secret_name(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i)secret|passw|pwd|token|credential|dsn|(api|access|private)_?key").expect("valid pattern")
    });
    NAME.is_match(name)
}

/// Registers a value from a `.env` file.
pub fn register_variable(name: &str, value: &str) {
    // Such as `marketing`, `2027-01-01T08:00Z` or `s3://exports/orders`.
    static PLAIN_WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[./]*((\p{Lu}?\p{Ll}+\d?|\d+(T\d+|Z)?)([ _./:,+-]+|$))+$").expect("valid pattern")
    });
    if is_secret_name(name) || value.len() >= SHORTEST_PLAIN_VALUE && !PLAIN_WORDS.is_match(value) {
        register(value);
    } else if value.len() >= SHORTEST_PLAIN_VALUE {
        add(&SECRETS, value);
    }
    // A template can change its case.
    if value.len() >= SHORTEST_PLAIN_VALUE && is_secret_name(name) {
        register(&value.to_uppercase());
        register(&value.to_lowercase());
    }
}

/// Registers a credential.
pub fn register(value: &str) {
    add(&SECRETS, value);
    add(&CREDENTIALS, value);
}

fn add(list: &RwLock<Vec<String>>, value: &str) {
    if value.len() < SHORTEST_NAMED_SECRET {
        return;
    }
    let in_json = serde_json::Value::from(value).to_string();
    let spellings = [value.to_owned(), value.replace('\'', "''"), in_json[1..in_json.len() - 1].to_owned()];
    let mut secrets = list.write();
    for spelling in spellings {
        if !secrets.contains(&spelling) {
            secrets.push(spelling);
        }
    }
    // Longest first, so that a secret which contains another is masked whole.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
}

pub fn occur_in(text: &str) -> bool {
    SECRETS.read().iter().any(|secret| text.contains(secret))
}

pub fn credentials_occur_in(text: &str) -> bool {
    CREDENTIALS.read().iter().any(|secret| text.contains(secret))
}

/// For logs, errors and SQL.
pub fn redact(text: &str) -> String {
    let mut text = mask(&SECRETS, text);
    // The engine shortens a long value in an error.
    if !text.contains(ELLIPSIS) {
        return text;
    }
    for secret in CREDENTIALS.read().iter() {
        let ends: Vec<usize> = secret.char_indices().skip(SHORTEST_PLAIN_VALUE).map(|(end, _)| end).collect();
        for end in ends.into_iter().rev() {
            text = text.replace(&format!("{}{ELLIPSIS}", &secret[..end]), MASK);
        }
    }
    text
}

/// For text that also identifies something, such as a path.
pub fn redact_credentials(text: &str) -> String {
    mask(&CREDENTIALS, text)
}

fn mask(list: &RwLock<Vec<String>>, text: &str) -> String {
    let mut text = text.to_owned();
    for secret in list.read().iter() {
        if text.contains(secret) {
            text = text.replace(secret, MASK);
        }
    }
    text
}

/// Passes every string in a JSON value through `redact`, and leaves its shape alone.
pub fn redact_json(value: &mut serde_json::Value, redact: &dyn Fn(&str) -> String) {
    match value {
        serde_json::Value::String(text) => *text = redact(text),
        serde_json::Value::Array(items) => items.iter_mut().for_each(|item| redact_json(item, redact)),
        serde_json::Value::Object(fields) => fields.values_mut().for_each(|field| redact_json(field, redact)),
        _ => {}
    }
}
