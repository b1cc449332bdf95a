//! What an engine's functions depend on. A name that is in no list here is assumed to do anything.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// One value from its arguments alone.
    Scalar,
    /// One value from many rows: an aggregate or a window function.
    Aggregate,
    /// Many rows from one.
    Expanding,
    Clock,
    Random,
    Unknown,
}

/// Calls that the parser handles itself, so DuckDB's catalog does not list them.
const SYNTAX: &str = "array coalesce date extract if ifnull interval position row try_cast cast try";
/// Those that downriver adds for translated GoogleSQL.
const OWN: &str = "googlesql googlesql_safe googlesql_farm_fingerprint googlesql_lossy_text googlesql_public_suffix googlesql_registered_domain";
const CLOCK: &str = "ago now today current_date current_time current_timestamp current_localtime \
    current_localtimestamp localtime localtimestamp get_current_time get_current_timestamp transaction_timestamp";
const RANDOM: &str = "random uuid uuidv4 uuidv7 gen_random_uuid nextval currval setseed";
const EXPANDING: &str = "unnest unlist generate_subscripts regexp_split_to_table";
const FILE_READERS: &str = "read_csv read_csv_auto read_parquet parquet_scan read_json read_json_auto read_ndjson \
    read_ndjson_auto read_json_objects read_json_objects_auto read_ndjson_objects read_text read_blob read_xlsx \
    read_avro read_duckdb st_read sniff_csv glob parquet_metadata parquet_schema parquet_file_metadata \
    parquet_kv_metadata";
const ROW_GENERATORS: &str = "range generate_series unnest repeat repeat_row json_each json_tree values \
    pg_timezone_names";

pub fn classify(lowercase_name: &str, dialect: Dialect) -> Function {
    match dialect {
        Dialect::DuckDb => in_duckdb(lowercase_name),
        Dialect::GoogleSql => in_google_sql(lowercase_name.strip_prefix("safe.").unwrap_or(lowercase_name)),
    }
}

fn in_google_sql(lowercase_name: &str) -> Function {
    static SCALARS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("google/scalar_functions.txt").split_whitespace().collect());
    match lowercase_name {
        _ if SCALARS.contains(lowercase_name) => Function::Scalar,
        _ if lists(include_str!("google/aggregate_functions.txt"), lowercase_name) => Function::Aggregate,
        "current_date" | "current_datetime" | "current_time" | "current_timestamp" => Function::Clock,
        "rand" | "generate_uuid" | "session_user" => Function::Random,
        _ => Function::Unknown,
    }
}

/// The place of the argument that is a keyword, as `MONTH` is in `DATE_TRUNC(day, MONTH)`.
pub fn keyword_argument(lowercase_name: &str, dialect: Dialect) -> Option<usize> {
    match lowercase_name.strip_prefix("safe.").unwrap_or(lowercase_name) {
        _ if dialect == Dialect::DuckDb => None,
        "date_trunc" | "datetime_trunc" | "time_trunc" | "timestamp_trunc" | "last_day" => Some(1),
        "normalize" | "normalize_and_casefold" => Some(1),
        "date_diff" | "datetime_diff" | "time_diff" | "timestamp_diff" => Some(2),
        _ => None,
    }
}

fn in_duckdb(lowercase_name: &str) -> Function {
    static SCALARS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("scalar_functions.txt").split_whitespace().collect());
    static AGGREGATES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("aggregate_functions.txt").split_whitespace().collect());

    if AGGREGATES.contains(lowercase_name) {
        Function::Aggregate
    } else if SCALARS.contains(lowercase_name) || lists(SYNTAX, lowercase_name) || lists(OWN, lowercase_name) {
        Function::Scalar
    } else if lists(CLOCK, lowercase_name) {
        Function::Clock
    } else if lists(RANDOM, lowercase_name) {
        Function::Random
    } else if lists(EXPANDING, lowercase_name) {
        Function::Expanding
    } else {
        Function::Unknown
    }
}

/// Clock functions that are written without parentheses.
pub fn is_clock_keyword(lowercase_name: &str) -> bool {
    lists("current_date current_datetime current_time current_timestamp localtime localtimestamp", lowercase_name)
}

/// A table function whose first argument names files.
pub fn reads_files(lowercase_name: &str) -> bool {
    lists(FILE_READERS, lowercase_name)
}

/// A table function whose rows follow from its arguments alone.
pub fn generates_rows(lowercase_name: &str) -> bool {
    lists(ROW_GENERATORS, lowercase_name)
}

/// Whether `word` is one of `words`, which spaces separate.
pub fn lists(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}
