//! Reads of many Parquet files at once. The engine casts each file to the columns of the first
//! without a word, so their columns are compared beforehand.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;

use super::connection::Link;
use crate::graph::PARTITION_COLUMN;
use crate::ledger::Ledger;
use crate::sql::lineage::Lineage;
use crate::sql::reads::Read;
use crate::sql::references::{escape_glob, is_url};
use crate::sql::row_wise::{self, Batch, FILE_INDEX, PARQUET_READERS};
use crate::sql::{Dialect, Family, comma_list, literal};
use crate::warehouse::Fault;

/// The names and types of a file's columns and nested fields, and the first file that has them.
struct Schema {
    file: String,
    fields: Vec<(String, String)>,
}

fn list<'p>(paths: impl IntoIterator<Item = &'p String>) -> String {
    format!("[{}]", comma_list(paths.into_iter().map(|path| literal(path))))
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// The different schemas among some files, in the order of the files' names.
fn schemas<'p>(link: &Link, patterns: impl IntoIterator<Item = &'p String>) -> Result<Vec<Schema>> {
    let shape = "concat(converted_type, num_children)";
    let field = format!("[name, concat(coalesce(duckdb_type, {shape}), if(repetition_type = 'REPEATED', '[]', ''))]");
    let each = format!(
        "SELECT file_name, list({field} ORDER BY column_id) AS fields FROM parquet_schema({}) WHERE column_id > 0 GROUP BY ALL",
        list(patterns)
    );
    let rows =
        link.texts(&format!("SELECT min(file_name), to_json(fields) FROM ({each}) GROUP BY fields ORDER BY 1"))?;
    let schema = |row: Vec<Option<String>>| {
        let fields = serde_json::from_str(row[1].as_deref().unwrap_or_default())?;
        Ok(Schema { file: row[0].clone().unwrap_or_default(), fields })
    };
    rows.into_iter().map(schema).collect()
}

/// One query for the rows of all `sources`, each after its key. `None` if they must be read one by one.
pub fn one_scan(link: &Link, sources: &[(Option<&str>, &str)]) -> Result<Option<String>> {
    let keys: Option<Vec<&str>> = sources.iter().map(|(key, _)| *key).collect();
    let queries: Vec<&str> = sources.iter().map(|(_, query)| *query).collect();
    let Some((keys, batch)) = keys.zip(Batch::of(&queries)) else { return Ok(None) };
    let Some(files) = files_of(link, &batch.patterns)? else { return Ok(None) };
    let shapes: HashSet<_> = files.iter().map(|(_, path)| hive_shape(path)).collect();
    let is_alike = shapes.len() == 1
        && matches!(schemas(link, files.iter().map(|(_, path)| path))?.as_slice(),
            [only] if !only.fields.iter().any(|(name, _)| name.eq_ignore_ascii_case(FILE_INDEX)));
    Ok(is_alike.then(|| {
        let key = row_wise::by_file(files.iter().map(|(source, _)| keys[*source]));
        let others = format!("lambda name: name <> '{PARTITION_COLUMN}' AND NOT starts_with(name, '{FILE_INDEX}')");
        format!("SELECT {key} AS {PARTITION_COLUMN}, COLUMNS({others}) FROM ({}\n)", batch.over(&files))
    }))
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
    let files: Option<Vec<_>> =
        found.map(|path| Some((*folders.get(&Path::new(&path).parent())?, escape_glob(&path)))).collect();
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

/// Fails where reading several files as one would round a value, or leave a column out of a star.
pub fn check_columns(link: &Link, query: &str) -> Result<()> {
    for read in Read::all_in(query, PARQUET_READERS, &["parquet"])? {
        let is_several = read.patterns.len() > 1 || read.patterns.iter().any(|pattern| is_glob(pattern));
        let is_local = !read.patterns.iter().any(|pattern| is_url(pattern));
        if !is_several || !is_local || read.has_any(&["union_by_name", "schema"]) {
            continue;
        }
        let schemas = schemas(link, &read.patterns)?;
        let [first, others @ ..] = schemas.as_slice() else { continue };
        let has_star = !others.is_empty()
            && Lineage::of(query, Dialect::DuckDb, &Ledger::default()).is_ok_and(|lineage| lineage.rest.is_some());
        if let Some(difference) = others.iter().find_map(|other| loss(first, other, has_star)) {
            let hint = "to read all of them whole, use read_parquet(…, union_by_name = true)";
            return Err(Fault::in_data(format!("the files have unlike columns: {difference}\n{hint}")).into());
        }
    }
    Ok(())
}

fn loss(first: &Schema, other: &Schema, has_star: bool) -> Option<String> {
    other.fields.iter().find_map(|(name, own)| {
        let namesakes = || first.fields.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name));
        let Some((_, target)) = namesakes().next() else {
            return has_star.then(|| format!("{name} is in {} and not in {}", other.file, first.file));
        };
        let rounds = match (Family::of(own), Family::of(target)) {
            _ if namesakes().any(|(_, known)| known == own) => false,
            (Family::Float | Family::Decimal | Family::Text, Family::Integer | Family::Decimal) => true,
            (Family::Timestamp | Family::Text, Family::Date) => true,
            (Family::Float | Family::Decimal | Family::Integer, _) => ["FLOAT", "BOOLEAN"].contains(&&**target),
            _ => false,
        };
        rounds.then(|| format!("{name} is {target} in {} and {own} in {}", first.file, other.file))
    })
}
