//! The tables, files and other inputs of some SQL.

use std::collections::{BTreeMap, BTreeSet};

use crate::digest::Digest;
use crate::graph::{HiddenInputs, RowOrder};
use crate::sql::clock::{self, ClockUse};
use crate::sql::google::{names, shards};
use crate::sql::references::{References, dotted_name, is_remote, is_url};
use crate::sql::tokens::{Kind, Token};
use crate::sql::{Dataset, Dialect, TableId, TableName, order};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reads {
    pub tables: BTreeSet<TableId>,
    /// Tables that macros read on its behalf.
    pub indirect_tables: BTreeSet<TableId>,
    pub files: BTreeSet<String>,
    /// The tables in BigQuery, as they are spelled.
    pub sources: BTreeMap<TableId, TableName>,
    pub(super) shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The datasets whose lists of tables it reads, if it reads any of BigQuery's metadata.
    pub catalogs: BTreeSet<Option<Dataset>>,
    pub volatile: Option<String>,
    pub(super) unversioned: Option<String>,
    pub collates: bool,
    pub clock: ClockUse,
    /// The columns in which it only notes the time.
    stamps: BTreeSet<String>,
    /// The time zones that it names.
    pub(super) zones: BTreeSet<String>,
    /// See [`References::table_functions`].
    pub(super) table_functions: BTreeSet<String>,
    pub(super) functions: BTreeSet<String>,
    /// The first parts of the dotted names of functions, which may be attached databases.
    pub(super) function_owners: BTreeSet<String>,
    pub(super) computes_table_names: bool,
    /// The tables on whose order it relies.
    pub(super) ordered_tables: BTreeSet<TableId>,
    pub(super) reads_file_in_order: bool,
    /// Set where it relies on order, and it cannot be told whose.
    pub(super) reads_all_in_order: bool,
    /// The logic of the macros and other objects that it names.
    pub objects: Digest,
}

impl Reads {
    pub(super) fn of(sql: &str, tokens: &[Token], dialect: Dialect) -> Self {
        let references = References::in_tokens(tokens, dialect).spelled_as_in(sql);
        // BigQuery keeps no order of rows.
        let in_order = if dialect == Dialect::DuckDb { order::relying_queries(tokens) } else { Vec::new() };
        let is_in_order = |place: &std::ops::Range<usize>| {
            in_order.iter().any(|query| place.is_empty() || query.contains(&place.start))
        };
        let ordered_tables = references.tables.iter().filter(|table| is_in_order(&table.range));
        let is_zone = |token: &&Token| token.kind == Kind::Text && token.value.parse::<chrono_tz::Tz>().is_ok();
        let mut reads = Self {
            ordered_tables: ordered_tables.map(|table| table.id.clone()).collect(),
            reads_file_in_order: references.files.iter().any(|file| is_in_order(&file.range)),
            reads_all_in_order: !in_order.is_empty()
                && (!references.table_functions.is_empty() || references.computes_table_names),
            files: references.files.into_iter().map(|file| file.pattern).collect(),
            volatile: references.volatile,
            unversioned: references.unversioned,
            collates: tokens
                .iter()
                .any(|token| token.is("collate") || token.value.eq_ignore_ascii_case("default_collation")),
            clock: ClockUse::of(tokens, dialect),
            stamps: clock::stamps(tokens, dialect),
            function_owners: function_owners(tokens),
            zones: tokens.iter().filter(is_zone).map(|zone| zone.value.clone()).collect(),
            table_functions: references.table_functions,
            functions: references.functions,
            computes_table_names: references.computes_table_names,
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
                        let condition = shards::condition_on(sql, tokens, &table.range);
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
        self.clock = self.clock.max(other.clock);
        self.zones.extend(other.zones);
        self.stamps.extend(other.stamps);
        self.function_owners.extend(other.function_owners);
        self.table_functions.extend(other.table_functions);
        self.functions.extend(other.functions);
        self.computes_table_names |= other.computes_table_names;
        self.ordered_tables.extend(other.ordered_tables);
        self.reads_file_in_order |= other.reads_file_in_order;
        self.reads_all_in_order |= other.reads_all_in_order;
    }

    /// As the reads of a macro, view or variable count for the SQL that names it.
    pub(super) fn into_indirect(self) -> Self {
        let clock = if self.clock == ClockUse::None { ClockUse::None } else { ClockUse::Date };
        Self { indirect_tables: self.all_tables(), tables: BTreeSet::new(), clock, ..self }
    }

    /// The first source of outside data that has no version.
    pub fn unversioned_source(&self) -> Option<String> {
        let function = self.table_functions.first().map(|name| format!("{name}()"));
        self.unversioned.clone().or(function)
    }

    pub fn hidden_inputs(&self) -> HiddenInputs {
        HiddenInputs {
            unversioned: self.unversioned_source(),
            clock: self.clock,
            stamps: self.stamps.clone(),
            zones: self.zones.iter().filter_map(|zone| zone.parse().ok()).collect(),
            functions: &self.functions | &self.table_functions,
            computes_table_names: self.computes_table_names,
            ..HiddenInputs::default()
        }
    }

    pub fn row_order(&self) -> RowOrder {
        // A view of `init_sql` is not among the tables, and passes on the order of those behind it.
        let names_hidden_view = !self.ordered_tables.is_subset(&self.all_tables());
        let reads =
            if self.reads_all_in_order || names_hidden_view { self.all_tables() } else { self.ordered_tables.clone() };
        let relies = self.reads_all_in_order || self.reads_file_in_order || !self.ordered_tables.is_empty();
        RowOrder { relies, reads, ..RowOrder::default() }
    }

    pub fn all_tables(&self) -> BTreeSet<TableId> {
        &self.tables | &self.indirect_tables
    }
}

fn function_owners(all: &[Token]) -> BTreeSet<String> {
    let owns_function = |index: &usize| {
        let length = dotted_name(&all[*index..]).len();
        length > 1 && all.get(index + length).is_some_and(|next| next.is("("))
    };
    (0..all.len()).filter(owns_function).map(|index| all[index].value.to_ascii_lowercase()).collect()
}
