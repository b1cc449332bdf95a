//! Folders named `key=value`, as Hive and Spark write them.

use percent_encoding::percent_decode_str;

/// What Hive and Spark write for NULL, and what DuckDB once did.
const NULLS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// The keys and values among the parts of a folder's path, as they are written.
pub fn pairs(folder: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = folder.split('/').filter_map(|part| part.split_once('='));
    pairs.filter(|(key, value)| !key.is_empty() && !value.contains('='))
}

pub fn decoded(value: &str) -> Option<String> {
    (!NULLS.contains(&value)).then(|| percent_decode_str(value).decode_utf8_lossy().into_owned())
}
