//! The tables, files and other inputs of some SQL.

use std::collections::{BTreeMap, BTreeSet};

use crate::digest::Digest;
use crate::sql::google::{names, shards};
use crate::sql::references::{References, is_remote, is_url};
use crate::sql::tokens::Token;
use crate::sql::{Dataset, Dialect, TableId, TableName};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reads {
    pub tables: BTreeSet<TableId>,
    /// Tables that macros read on its behalf.
    pub(super) indirect_tables: BTreeSet<TableId>,
    pub files: BTreeSet<String>,
    /// The tables in BigQuery, as they are spelled.
    pub sources: BTreeMap<TableId, TableName>,
    pub(super) shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The datasets whose lists of tables it reads, if it reads any of BigQuery's metadata.
    pub catalogs: BTreeSet<Option<Dataset>>,
    pub volatile: Option<String>,
    pub unversioned: Option<String>,
    pub collates: bool,
    /// The logic of the macros and other objects that it names.
    pub(super) objects: Digest,
}

impl Reads {
    pub(super) fn of(sql: &str, tokens: &[Token], dialect: Dialect) -> Self {
        let references = References::in_tokens(tokens, dialect);
        let mut reads = Self {
            files: references.files.into_iter().map(|file| file.pattern).collect(),
            volatile: references.volatile,
            unversioned: references.unversioned,
            collates: tokens.iter().any(|token| token.is_any(&["collate", "default_collation"])),
            ..Self::default()
        };
        let other_url = reads.files.iter().any(|file| is_url(file) && !is_remote(file));
        reads.unversioned = reads.unversioned.or_else(|| other_url.then(|| "a remote file".to_owned()));
        for table in references.tables {
            match names::named(&table.parts) {
                _ if dialect == Dialect::DuckDb => {}
                // It is temporary.
                None => continue,
                Some(name) => {
                    if name.shard_prefix().is_some() {
                        let condition = &sql[shards::filter_place(tokens, &table.range).unwrap_or_default()];
                        let condition =
                            if condition.to_ascii_uppercase().contains(shards::SUFFIX) { condition } else { "" };
                        reads.shard_filters.entry(table.id.clone()).or_default().insert(condition.to_owned());
                    }
                    reads.sources.insert(table.id.clone(), name);
                }
            }
            reads.tables.insert(table.id);
        }
        reads.catalogs.extend(references.catalogs.iter().map(|catalog| match catalog.parts.as_slice() {
            [project, dataset, .., view]
                if !dataset.starts_with("region-")
                    && ["__tables__", "tables", "partitions"].contains(&&*view.to_lowercase()) =>
            {
                Some(Dataset::new(project, dataset))
            }
            _ => None,
        }));
        reads
    }

    pub fn extend(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.indirect_tables.extend(other.indirect_tables);
        self.files.extend(other.files);
        self.sources.extend(other.sources);
        self.catalogs.extend(other.catalogs);
        other
            .shard_filters
            .into_iter()
            .for_each(|(id, filters)| self.shard_filters.entry(id).or_default().extend(filters));
        self.volatile = self.volatile.take().or(other.volatile);
        self.unversioned = self.unversioned.take().or(other.unversioned);
        self.collates |= other.collates;
    }

    pub fn all_tables(&self) -> BTreeSet<TableId> {
        &self.tables | &self.indirect_tables
    }
}
