//! Partition lists: the rows that a glob gives, and the key of a row.

use std::collections::BTreeMap;

use chrono::SecondsFormat;
use md5::{Digest as _, Md5};
use serde_json::json;

use super::reading::folders;
use super::{File, Files, version_of};
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{Glob, Grouping, Node, Row};

/// The rows of a glob in path order, each with the version of its files.
pub fn glob_rows(glob: &Glob, files: &Files<'_>, reader: &Node) -> Result<Vec<(Row, Digest)>> {
    let listed = files.list(&glob.pattern)?;

    let mut groups: BTreeMap<&str, Vec<&File>> = BTreeMap::new();
    for file in listed.iter() {
        let group = match glob.grouping {
            Grouping::File => &file.path,
            Grouping::Directory | Grouping::Hive => file.path.rsplit_once('/').map_or(".", |(folder, _)| folder),
        };
        groups.entry(group).or_default().push(file);
    }
    let skipped = glob.last.map_or(0, |last| groups.len().saturating_sub(last));
    let rows = groups.into_iter().skip(skipped).map(|(uri, members)| {
        let modified = members.iter().map(|file| file.modified).max().unwrap_or_default();
        let mut row = Row::new();
        row.insert("uri".to_owned(), json!(uri));
        row.insert(
            "path".to_owned(),
            json!(
                uri.split_once("://")
                    .and_then(|(_, rest)| rest.split_once('/'))
                    .map_or(uri, |(_, key)| key)
                    .trim_start_matches('/')
            ),
        );
        row.insert("updated_on".to_owned(), json!(modified.to_rfc3339_opts(SecondsFormat::Micros, true)));
        if glob.grouping == Grouping::Hive {
            row.extend(
                uri.split('/')
                    .filter_map(|part| part.split_once('='))
                    .map(|(key, value)| (key.to_owned(), json!(value))),
            );
        }
        if glob.rollup_files && glob.grouping != Grouping::File {
            row.insert("files".to_owned(), json!(members.iter().map(|file| &file.path).collect::<Vec<_>>()));
        }
        (row, version_of(members.into_iter(), reader))
    });
    Ok(rows.collect())
}

/// Gives a Hive partition's values as they were meant. Its key comes from them as they are written.
pub fn decode_folders(row: &mut Row) {
    let uri = row.get("uri").and_then(|uri| uri.as_str()).unwrap_or_default().to_owned();
    row.extend(folders::pairs(&uri).map(|(key, value)| (key.to_owned(), json!(folders::decoded(value)))));
}

/// Rill's key for a partition, so that a table which Rill loaded can be adopted.
pub fn key_of(row: &Row) -> String {
    let mut sorted = serde_json::Value::Object(row.clone());
    sorted.sort_all_objects();
    // Go's JSON encoder escapes these.
    let text = sorted.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    hex::encode(Md5::digest(text))
}
