//! A node's partition list, as it is now.

use std::collections::HashSet;

use super::observer::Observer;
use super::sources;
use crate::digest::Digest;
use crate::error::{Result, bail};
use crate::graph::{Bindings, GLOB_TABLE, Grouping, Node, Partitioning, Row};
use crate::inputs::Pins;
use crate::inputs::partitions::{decode_folders, glob_rows, key_of};
use crate::plan::partitions::Listed;
use crate::sql::google::picked;
use crate::sql::references::References;
use crate::warehouse::Session;

const MOST_PARTITIONS: usize = 1_000_000;

/// A row of the list, with the version of its files if a glob gave it.
type Found = (Row, Option<Digest>);

/// Whether a glob alone gives the list, so that no session is needed.
pub fn is_plain_glob(node: &Node) -> bool {
    node.partitioning.is_some()
        && node.template.partitions_query(Bindings::default()).is_ok_and(|query| query.is_none())
}

/// The node's partitions, in order. `common` is the version of what they all read. A list that has a
/// query runs it in `session`, or else in one of its own.
pub fn list(
    observer: Observer<'_>,
    node: &Node,
    bindings: Bindings<'_>,
    common: Digest,
    session: Option<&mut dyn Session>,
) -> Result<Vec<Listed>> {
    let Some(partitioning) = &node.partitioning else { return Ok(Vec::new()) };
    let globbed = partitioning.glob.as_ref().map(|glob| glob_rows(glob, observer.files, node)).transpose()?;
    let found: Vec<Found> = match (node.template.partitions_query(bindings)?, globbed) {
        (Some(_), Some(globbed)) if globbed.is_empty() => Vec::new(),
        (Some(query), globbed) => match session {
            Some(session) => queried(observer, session, node, &query, globbed)?,
            None => queried(observer, &mut *observer.session_for(node)?, node, &query, globbed)?,
        },
        (None, globbed) => globbed.into_iter().flatten().map(|(row, version)| (row, Some(version))).collect(),
    };
    if found.len() > MOST_PARTITIONS {
        bail!("the model has more than {MOST_PARTITIONS} partitions");
    }
    let mut keys = HashSet::new();
    let mut listed = Vec::new();
    for (mut data, own_files) in found {
        let watermark = take_watermark(partitioning, &mut data)?;
        // Content is a better guide than a date: a file that was only touched is not loaded again.
        let mut version = common.and(own_files.unwrap_or_else(|| Digest::of_json(&watermark)));
        let key = key_of(&data);
        if own_files.is_some() && partitioning.glob.as_ref().is_some_and(|glob| glob.grouping == Grouping::Hive) {
            decode_folders(&mut data);
        }
        if partitioning.reads_other_files || !partitioning.tables.is_empty() {
            version = version.and(version_of_reads(observer, node, partitioning, &data)?);
        }
        if keys.insert(key.clone()) {
            listed.push(Listed { key, data, watermark, version });
        }
    }
    Ok(listed)
}

fn queried(
    observer: Observer<'_>,
    session: &mut dyn Session,
    node: &Node,
    query: &str,
    globbed: Option<Vec<(Row, Digest)>>,
) -> Result<Vec<Found>> {
    if let Some(globbed) = globbed {
        session.provide(GLOB_TABLE, &Vec::from_iter(globbed.into_iter().map(|(row, _)| row)))?;
    }
    let pins = Pins::default();
    let query = observer.read(node, &pins, |reader| reader.query(query))?;
    Ok(session.first_rows(&query, MOST_PARTITIONS + 1)?.objects().into_iter().map(|row| (row, None)).collect())
}

fn take_watermark(partitioning: &Partitioning, data: &mut Row) -> Result<Option<String>> {
    let Some(column) = &partitioning.watermark else { return Ok(None) };
    match data.shift_remove(column) {
        None if partitioning.glob.is_none() => {
            bail!("the partitions have no column `{column}`, which `partitions_watermark` names")
        }
        value => Ok(value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))),
    }
}

/// The version of the files and shards that one partition's SQL names.
fn version_of_reads(observer: Observer<'_>, node: &Node, partitioning: &Partitioning, data: &Row) -> Result<Digest> {
    // An error in the template belongs to the partition, and comes again when it is loaded.
    let Ok(script) = node.template.script(Bindings { partition: Some(data), ..Bindings::default() }) else {
        return Ok(Digest::default());
    };
    let mut version = Digest::default();
    for sql in script.before.iter().chain([&script.query]) {
        for file in References::of(sql, node.dialect())?.files {
            version = version.and(observer.files.version(&file.pattern, node)?);
        }
        if !partitioning.tables.is_empty() {
            let mut shards = Digest::default();
            for (table, filter) in
                picked::shards_in(sql, &partitioning.tables, |id| observer.store.ledger().built(id).is_some())?
            {
                shards = shards.and(sources::version(observer, &table, Some(&filter))?);
            }
            version = version.and(shards);
        }
    }
    Ok(version)
}
