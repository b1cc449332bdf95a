//! Reads the files of many partitions in one scan. The engine casts each Parquet file to the columns of
//! the first without a word, so their columns are compared beforehand.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::connection::Link;
use crate::error::Result;
use crate::graph::PARTITION_COLUMN;
use crate::sql::references::{escape_glob, is_url};
use crate::sql::row_wise::{self, Batch, FILE_INDEX};
use crate::sql::{Column, comma_list, literal};

fn list<'p>(paths: impl IntoIterator<Item = &'p String>) -> String {
    format!("[{}]", comma_list(paths.into_iter().map(|path| literal(path))))
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// One file for each schema among some.
fn unlike_files(link: &Link, patterns: &str) -> Result<Vec<String>> {
    let field =
        "[name, coalesce(duckdb_type, concat(converted_type, num_children)), (repetition_type = 'REPEATED')::VARCHAR]";
    let each = format!(
        "SELECT file_name, list({field} ORDER BY column_id) AS fields FROM parquet_schema({patterns}) WHERE column_id > 0 GROUP BY ALL"
    );
    Ok(link
        .first_column(&format!("SELECT min(file_name) FROM ({each}) GROUP BY fields ORDER BY 1"))?
        .into_iter()
        .flatten()
        .collect())
}

fn columns_of(link: &Link, patterns: &str) -> Result<Vec<Column>> {
    link.describe(&format!("FROM read_parquet({patterns}, hive_partitioning = false)"))
}

/// One query that gives `columns` for the rows of all `sources`, each after its key. `None` if they must be
/// read one by one.
pub fn query(link: &Link, sources: &[(Option<&str>, &str)], columns: &[Column]) -> Result<Option<String>> {
    let keys: Option<Vec<&str>> = sources.iter().map(|(key, _)| *key).collect();
    let queries: Vec<&str> = sources.iter().map(|(_, query)| *query).collect();
    let Some((keys, batch)) = keys.zip(Batch::of(&queries)) else { return Ok(None) };
    let Some(files) = files_of(link, &batch.patterns)? else { return Ok(None) };
    let shapes: HashSet<_> = files.iter().map(|(_, path)| hive_shape(path)).collect();
    let paths = Vec::from_iter(files.iter().map(|(_, path)| escape_glob(path)));
    let is_alike = batch.has_given_columns
        || shapes.len() == 1
            && !columns_of(link, &list(&paths[..1]))?.iter().any(|column| column.is_named("filename"))
            && unlike_files(link, &list(&paths))?.len() == 1;
    let over = |files: &[(usize, String)]| {
        let key = row_wise::by_file(files.iter().map(|(source, _)| keys[*source]));
        let others = format!("lambda name: name <> '{PARTITION_COLUMN}' AND NOT starts_with(name, '{FILE_INDEX}')");
        format!("SELECT {key} AS {PARTITION_COLUMN}, COLUMNS({others}) FROM ({}\n)", batch.over(files))
    };
    // It binds alike for a few files as for thousands, which take long to parse.
    let binds = || link.describe(&over(&files[..files.len().min(2)])).is_ok_and(|own| own == columns);
    Ok((is_alike && binds()).then(|| over(&files)))
}

/// Each file, after the place of the pattern that names it. `None` unless that is plain to tell.
fn files_of(link: &Link, patterns: &[String]) -> Result<Option<Vec<(usize, String)>>> {
    if !patterns.iter().any(|pattern| is_glob(pattern)) {
        let are_files = patterns.iter().all(|path| Path::new(path).is_file());
        let are_distinct = HashSet::<&String>::from_iter(patterns).len() == patterns.len();
        return Ok((are_files && are_distinct).then(|| patterns.iter().cloned().enumerate().collect()));
    }
    let folders: HashMap<_, usize> = patterns.iter().map(|pattern| Path::new(pattern).parent()).zip(0..).collect();
    if folders.len() < patterns.len() || patterns.iter().any(|pattern| pattern.contains("**") || is_url(pattern)) {
        return Ok(None);
    }
    let found = link.first_column(&format!("FROM glob({})", list(patterns)))?.into_iter().flatten();
    let files: Option<Vec<_>> = found.map(|path| Some((*folders.get(&Path::new(&path).parent())?, path))).collect();
    Ok(files.filter(|files| files.chunk_by(|one, other| one.0 == other.0).count() == patterns.len()))
}

/// Folders named `key=value` become columns, whose types the engine takes from all files of a read.
fn hive_shape(path: &str) -> Vec<(&str, String)> {
    let pairs = path.split('/').filter_map(|folder| folder.split_once('='));
    let shape = |value: &str| match value.parse::<i64>() {
        Ok(number) if number.to_string() == value => "number".to_owned(),
        _ if value.starts_with(char::is_alphabetic) && !value.eq_ignore_ascii_case("null") => "word".to_owned(),
        _ => value.replace(|letter: char| letter.is_ascii_digit(), "9"),
    };
    pairs.map(|(key, value)| (key, shape(value))).collect()
}
