//! Observes what a node reads from outside the project: files, tables and its partition list.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use chrono::Utc;

use super::Store;
use super::sources::Sighting;
use crate::cancel::Cancel;
use crate::digest::Digest;
use crate::graph::{Bindings, GLOB_TABLE, HiddenInputs, Kind, Node, Row};
use crate::inputs::partitions::{glob_rows, key_of};
use crate::inputs::{Files, Pins};
use crate::ledger::Inputs;
use crate::plan::partitions::Listed;
use crate::sql::google::shards::{self, Filter};
use crate::sql::references::References;
use crate::sql::{Dialect, TableId, TableName, google, tokens};
use crate::warehouse::{Object, Session, Warehouse};

pub const MOST_PARTITIONS: usize = 1_000_000;

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub files: &'a Files<'a>,
    pub store: &'a Store,
    pub warehouse: &'a dyn Warehouse,
    pub cancel: &'a Cancel,
}

impl<'a> Observer<'a> {
    pub fn inputs(&self, node: &Node) -> Result<Inputs> {
        let definition = &node.definition;
        let is_derived = !matches!(node.kind(), Kind::Incremental | Kind::Operation);
        let date = |hidden: &HiddenInputs| hidden.date(Utc::now()).filter(|_| is_derived);
        let engine = Some(self.store.engine.clone());
        let mut inputs = Inputs { engine, date: date(&node.hidden), ..Inputs::default() };
        inputs
            .versions
            .extend(node.hidden.hand_made.map(|version| ("a view or macro that was made by hand".to_owned(), version)));
        for pattern in &node.files {
            let version = self.files.version(pattern, node)?;
            // A view holds absolute paths, so it is stale when the project moves.
            let place = if node.kind() == Kind::View { self.files.root().as_os_str().as_encoded_bytes() } else { &[] };
            // Two paths can be masked alike.
            let entry = inputs.versions.entry(crate::secrets::redact_credentials(pattern)).or_default();
            *entry = entry.and(version.and(place));
        }
        for id in definition.query_reads.iter().chain(&definition.other_reads) {
            // In BigQuery, a node's own change to a table could not be told from another's.
            let is_seen_otherwise = node.dialect() == Dialect::GoogleSql
                && (node.changes.contains(id)
                    || node.partitioning.is_some() && !node.sources.iter().any(|table| table.id() == *id));
            let version = if is_seen_otherwise && self.store.ledger().table(id).is_none() {
                Some(Digest::default())
            } else if node.hidden.attached_tables.contains(id) {
                Some(self.attached_table(id)?)
            } else {
                let is_read_in_order = node.order.relied_on_by.is_some() || node.order.reads.contains(id);
                self.outside_table(id, is_read_in_order && is_derived)?
            };
            inputs.versions.extend(version.map(|version| (id.to_string(), version)));
        }
        if let Some(partitioning) = &node.partitioning {
            let mut version = partitioning.logic;
            for pattern in partitioning.files() {
                version = version.and(self.files.version(pattern, node)?);
            }
            for table in &partitioning.tables {
                version = version.and(self.sighted_version(table, &[])?);
            }
            for id in &definition.listing_reads {
                version = version.and(self.outside_table(id, false)?.unwrap_or_default());
            }
            if let Some(date) = date(&partitioning.hidden) {
                version = version.and(date);
            }
            inputs.partitions = Some(version);
        }
        Ok(inputs)
    }

    /// A session with all of `init_sql` that the node can use.
    pub fn session_for(&self, node: &Node, cancel: &Cancel) -> Result<Box<dyn Session + 'a>> {
        let mut session = self.warehouse.session(cancel)?;
        session.act_for(node, &self.store.node(&node.id).layout());
        let mut late = self.files.project().graph.late_init_sql(&node.id);
        late.retain(|statement| statement.nodes.iter().all(|id| self.store.object(id).is_some()));
        session.run_late_init_sql(&late)?;
        Ok(session)
    }

    /// The database's file is an input, and covers its tables. A view in it can read anything.
    fn attached_table(&self, id: &TableId) -> Result<Digest> {
        let key = (id.clone(), false);
        if self.files.look().is_automatic && self.store.outside_versions.read().contains_key(&key) {
            return Ok(Digest::default());
        }
        // A database that a hook attaches is not there yet, and the error of one that is missing comes with the build.
        let version = self.warehouse.session(self.cancel)?.attached_view_version(id).unwrap_or_default();
        if version.is_none() {
            self.store.outside_versions.write().insert(key, None);
        }
        Ok(version.unwrap_or_default())
    }

    /// The version of a table that is in the warehouse and that no node builds.
    pub fn outside_table(&self, id: &TableId, with_order: bool) -> Result<Option<Digest>> {
        if let Some(Sighting { found: Err(fault), .. }) = self.store.sightings.read().get(id) {
            return Err(fault.clone().into());
        }
        let is_node = self.store.ledger().table(id).is_some();
        let Some((table, object)) = (!is_node).then(|| self.store.object(id)).flatten() else { return Ok(None) };
        let key = (id.clone(), with_order);
        if let Some(known) = self.store.outside_versions.read().get(&key) {
            return Ok(*known);
        }
        let mut session = self.warehouse.session(self.cancel)?;
        let version = if with_order { session.sequence_version(&table)? } else { session.table_version(&table)? };
        // A view can read files and nodes, which change with no other program writing to the warehouse.
        if object == Object::Table || self.warehouse.cloud().is_some() {
            self.store.outside_versions.write().insert(key, version);
        }
        Ok(version)
    }

    /// The version of a table in BigQuery or, with filters, of the shards that pass any.
    fn sighted_version(&self, table: &TableName, filters: &[Filter]) -> Result<Digest> {
        let found = self.warehouse.cloud().map(|cloud| self.sighting(cloud, table)).transpose()?.flatten();
        let Some(found) = found else { return Ok(Digest::default()) };
        let passing = found.shards.iter().filter(|(suffix, _)| filters.iter().any(|filter| filter.admits(suffix)));
        Ok(if filters.is_empty() {
            found.version
        } else {
            Digest::of(passing.map(|(suffix, part)| part.version.and(suffix)))
        })
    }

    /// The version of the shards that one partition's SQL picks.
    fn shards_in(&self, sql: &str, wildcards: &[TableName]) -> Result<Digest> {
        let (all, mut version) = (tokens::tokenize(sql, Dialect::GoogleSql)?, Digest::default());
        for read in References::in_tokens(&all, Dialect::GoogleSql).tables {
            let Some(table) =
                google::names::named(&read.parts).filter(|_| self.store.ledger().built(&read.id).is_none())
            else {
                continue;
            };
            let covers = |wildcard: &&TableName| {
                wildcard.dataset() == table.dataset()
                    && table.name.starts_with(wildcard.shard_prefix().unwrap_or_default())
            };
            let Some(wildcard) = wildcards.iter().find(covers) else { continue };
            version = version.and(match table.shard_prefix() {
                Some(_) => self.sighted_version(
                    &table,
                    &[Filter::parse(&sql[shards::filter_place(&all, &read.range).unwrap_or_default()])],
                )?,
                None => {
                    let suffix = Dialect::GoogleSql.literal(&table.name[wildcard.name.len() - 1..]);
                    self.sighted_version(wildcard, &[Filter::parse(&format!("{} = {suffix}", shards::SUFFIX))])?
                }
            });
        }
        Ok(version)
    }

    /// The node's partitions, in order. `common` is the version of what they all read.
    pub fn partitions(
        &self,
        node: &Node,
        bindings: Bindings<'_>,
        common: Digest,
        session: &mut dyn Session,
    ) -> Result<Vec<Listed>> {
        let Some(partitioning) = &node.partitioning else { return Ok(Vec::new()) };
        let globbed = partitioning.glob.as_ref().map(|glob| glob_rows(glob, self.files, node)).transpose()?;
        let rows: Vec<(Row, Option<Digest>)> = match (node.template.partitions_query(bindings)?, globbed) {
            (Some(_), Some(globbed)) if globbed.is_empty() => Vec::new(),
            (Some(query), globbed) => {
                if let Some(globbed) = globbed {
                    session.provide(GLOB_TABLE, &globbed.into_iter().map(|(row, _)| row).collect::<Vec<_>>())?;
                }
                let pins = Pins::default();
                let query = self.files.prepare(&query, node.dialect(), false, &pins, self.cancel)?;
                let bounded = format!("SELECT * FROM ({query}\n) LIMIT {}", MOST_PARTITIONS + 1);
                session.query(&bounded)?.objects().into_iter().map(|row| (row, None)).collect()
            }
            (None, globbed) => globbed.into_iter().flatten().map(|(row, version)| (row, Some(version))).collect(),
        };
        if rows.len() > MOST_PARTITIONS {
            bail!("the model has more than {MOST_PARTITIONS} partitions");
        }
        let mut keys = BTreeSet::new();
        let mut listed = Vec::new();
        for (mut data, own_files) in rows {
            let watermark = match &partitioning.watermark {
                Some(column) => match data.shift_remove(column) {
                    None if partitioning.glob.is_none() => {
                        bail!("the partitions have no column `{column}`, which `partitions_watermark` names")
                    }
                    value => value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
                },
                None => None,
            };
            // Content is a better guide than a date: a file that was only touched is not loaded again.
            let mut version = common.and(own_files.unwrap_or_else(|| Digest::of_json(&watermark)));
            if partitioning.reads_other_files || !partitioning.tables.is_empty() {
                version = version.and(self.files_of_partition(node, &data)?);
            }
            let key = key_of(&data);
            if keys.insert(key.clone()) {
                listed.push(Listed { key, data, watermark, version });
            }
        }
        Ok(listed)
    }

    fn files_of_partition(&self, node: &Node, data: &Row) -> Result<Digest> {
        // An error in the template belongs to the partition, and comes again when it is loaded.
        let Ok(script) = node.template.script(Bindings { partition: Some(data), ..Bindings::default() }) else {
            return Ok(Digest::default());
        };
        let mut version = Digest::default();
        for sql in script.before.iter().chain([&script.query]) {
            for file in References::of(sql, node.dialect())?.files {
                version = version.and(self.files.version(&file.pattern, node)?);
            }
            if let Some(partitioning) =
                node.partitioning.as_ref().filter(|partitioning| !partitioning.tables.is_empty())
            {
                version = version.and(self.shards_in(sql, &partitioning.tables)?);
            }
        }
        Ok(version)
    }
}
