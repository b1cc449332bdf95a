//! Turns a node's rendered SQL into its definition: what it reads, and the fingerprint of its logic.
//! Every format goes through here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::diagnostic::line_at;
use crate::digest::Digest;
use crate::graph::{Definition, Kind, Layout, SideEffects};
use crate::sql::google::{names, script, shards};
use crate::sql::references::{References, is_remote, is_url};
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, SyntaxError, Token};
use crate::sql::{DEFAULT_SCHEMA, Dataset, Dialect, PLACEHOLDER, TableId, TableName};

/// What some SQL reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reads {
    pub tables: BTreeSet<TableId>,
    /// Tables that macros read on its behalf.
    pub indirect_tables: BTreeSet<TableId>,
    pub files: BTreeSet<String>,
    /// The tables in BigQuery, as they are spelled.
    pub sources: BTreeMap<TableId, TableName>,
    shard_filters: BTreeMap<TableId, BTreeSet<String>>,
    /// The datasets whose lists of tables it reads, if it reads any of BigQuery's metadata.
    pub catalogs: BTreeSet<Option<Dataset>>,
    pub volatile: Option<String>,
    pub unversioned: Option<String>,
    pub collates: bool,
    /// The logic of the macros and other objects that it names.
    objects: Digest,
}

impl Reads {
    fn of(sql: &str, tokens: &[Token], dialect: Dialect) -> Self {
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

/// Settings that change how a query runs, and not what it gives.
const TUNING: &[&str] = &[
    "memory",
    "threads",
    "temp_dir",
    "checkpoint",
    "progress",
    "profiling",
    "logging",
    "cache",
    "s3_",
    "http_",
    "azure_",
    "extension",
    "secret",
    "query_label",
];

fn changes_no_result(statement: &[Token]) -> bool {
    let start = &statement[..statement.len().min(5)];
    let names_tuning = || start.iter().take(4).any(|name| TUNING.iter().any(|part| name.value.contains(part)));
    start[0].is_any(&["install", "load", "force"])
        || (start[0].is("create") && start.iter().any(|word| word.is("secret")))
        || (start[0].is_any(&["set", "pragma", "reset"])
            && !start.iter().any(|word| word.is("variable"))
            && names_tuning())
}

/// What the statements that run before every node mean for a node's logic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prelude {
    /// For a project in BigQuery, where a table is unless its name says otherwise.
    pub home: Option<Dataset>,
    /// Settings that bear on every node.
    common: Digest,
    collates: bool,
    /// Macros, types and attached databases count only for the nodes that name them.
    objects: BTreeMap<String, PreludeObject>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct PreludeObject {
    logic: Digest,
    reads: Reads,
    words: BTreeSet<String>,
}

impl Prelude {
    pub fn new(time_zone: Option<&str>, home: Option<&Dataset>) -> Self {
        Self { common: Digest::of([time_zone.unwrap_or("UTC")]), home: home.cloned(), ..Self::default() }
    }

    pub fn dialect(&self) -> Dialect {
        if self.home.is_some() { Dialect::GoogleSql } else { Dialect::DuckDb }
    }

    /// The table of a model with this name.
    pub fn table(&self, name: &str) -> TableName {
        self.home.as_ref().map_or_else(|| TableName::new(DEFAULT_SCHEMA, name), |home| home.table(name))
    }

    pub fn add(&mut self, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        for statement in tokens::statements(&all).filter(|statement| !changes_no_result(statement)) {
            let (logic, mut reads) = (tokens::fingerprint(sql, statement), Reads::of(sql, statement, Dialect::DuckDb));
            let Some(name) = statement::defined_name(statement) else {
                self.common = self.common.and(logic);
                self.collates |= reads.collates;
                continue;
            };
            if statement[0].is("attach") {
                reads.unversioned = Some(format!("the attached database {name}"));
            }
            reads.tables.remove(&TableId::from_parts(&[&name]));
            let object = self.objects.entry(name).or_default();
            object.logic = object.logic.and(logic);
            object.reads.extend(reads);
            object.words.extend(words(statement));
        }
        Ok(())
    }

    /// The fingerprint of some SQL, and what it reads, with the objects that it names.
    pub fn analyse(&self, sql: &str) -> Result<(Digest, Reads), SyntaxError> {
        Ok(self.analyse_tokens(sql, &tokens::tokenize(sql, self.dialect())?))
    }

    fn analyse_tokens(&self, sql: &str, tokens: &[Token]) -> (Digest, Reads) {
        let (mut logic, mut reads) = (tokens::fingerprint(sql, tokens), Reads::of(sql, tokens, self.dialect()));
        let mut pending: Vec<String> = if self.objects.is_empty() { Vec::new() } else { words(tokens).collect() };
        let mut named = BTreeMap::new();
        while let Some(word) = pending.pop() {
            if let Some(object) = self.objects.get(&word).filter(|object| named.insert(word, *object).is_none()) {
                pending.extend(object.words.iter().cloned());
            }
        }
        for object in named.into_values() {
            logic = logic.and(object.logic);
            reads.objects = reads.objects.and(object.logic);
            reads.extend(Reads {
                indirect_tables: object.reads.all_tables(),
                tables: BTreeSet::new(),
                ..object.reads.clone()
            });
        }
        reads.collates |= self.collates;
        (logic, reads)
    }
}

fn words(tokens: &[Token]) -> impl Iterator<Item = String> {
    tokens.iter().filter(|token| token.is_name()).map(|token| token.value.to_ascii_lowercase())
}

/// The one query in `sql`, without a trailing semicolon or comment.
pub fn single_query(sql: &str, dialect: Dialect) -> Result<String, SyntaxError> {
    let all = tokens::tokenize(sql, dialect)?;
    Ok(sql[..tokens::extent(only_statement(sql, &all)?).end].to_owned())
}

fn only_statement<'a>(sql: &str, all: &'a [Token]) -> Result<&'a [Token], SyntaxError> {
    let error = |at: &[Token], message: &str| SyntaxError {
        line: line_at(sql, tokens::extent(at).start),
        message: message.to_owned(),
    };
    let mut statements = tokens::statements(all);
    match (statements.next(), statements.next()) {
        (None, _) => Err(error(&[], "the model has no SQL")),
        (Some(_), Some(second)) => Err(error(second, "a model holds one query; put other statements in a hook")),
        (Some(only), None) if only[0].is_any(&["create", "insert", "update", "delete", "drop", "alter", "copy"]) => {
            Err(error(only, "a model must be a query, such as SELECT; downriver writes the table"))
        }
        (Some(only), None) => Ok(only),
    }
}

/// The statements of a hook. On DuckDB a node always runs as one transaction, so `BEGIN` and `COMMIT` go.
pub fn hook_statements(sql: &str, dialect: Dialect) -> Result<Vec<String>, SyntaxError> {
    if dialect == Dialect::GoogleSql {
        return statement::split(sql, dialect);
    }
    let all = tokens::tokenize(sql, dialect)?;
    let kept =
        tokens::statements(&all).filter(|statement| Effect::of(statement, dialect) != Effect::ControlsTransaction);
    Ok(kept.map(|statement| sql[tokens::extent(statement)].to_owned()).collect())
}

/// Collects a node's SQL, piece by piece.
pub struct Draft<'a> {
    prelude: &'a Prelude,
    logic: Digest,
    context: Digest,
    details: Digest,
    queries: Vec<String>,
    query_reads: Reads,
    other_reads: Reads,
    /// Tables that its own hooks make, and that are therefore no input.
    made: BTreeSet<TableId>,
    /// Nodes whose changes reach it though its SQL does not show how.
    edges: BTreeSet<TableId>,
    /// The fingerprint of the queries and hooks of a full and of an incremental run.
    passes: [Option<Digest>; 2],
    /// Each hook statement's effect, with its text.
    pub effects: Vec<(Effect, String)>,
    /// Whether the hooks can share a transaction.
    is_atomic: bool,
    time_column: Option<String>,
    pub listing_reads: BTreeSet<TableId>,
    pub listing_sources: Vec<TableName>,
    pub reshaped_by: Option<String>,
}

/// Whether a piece of SQL belongs to the full build, and so to the node's logic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Full,
    Incremental,
}

impl<'a> Draft<'a> {
    pub fn new(prelude: &'a Prelude) -> Self {
        Self {
            prelude,
            logic: Digest::default(),
            context: prelude.common,
            details: Digest::default(),
            queries: Vec::new(),
            query_reads: Reads::default(),
            other_reads: Reads::default(),
            made: BTreeSet::new(),
            edges: BTreeSet::new(),
            passes: [None; 2],
            effects: Vec::new(),
            is_atomic: true,
            time_column: None,
            listing_reads: BTreeSet::new(),
            listing_sources: Vec::new(),
            reshaped_by: None,
        }
    }

    pub fn note(&mut self, pass: Pass, part: impl AsRef<[u8]>) {
        let digest = if pass == Pass::Full { &mut self.context } else { &mut self.details };
        *digest = digest.and(part);
    }

    pub fn dialect(&self) -> Dialect {
        self.prelude.dialect()
    }

    pub fn lay_out(&mut self, layout: &Layout) {
        layout.logic().iter().for_each(|logic| self.note(Pass::Full, logic));
        self.time_column = layout.partitioned().filter(|by| by.is_by_time()).map(|by| by.column);
    }

    fn note_sql(&mut self, pass: Pass, logic: Digest) {
        self.passes[pass as usize] = Some(self.fingerprint_of(pass).and(logic));
    }

    pub fn fingerprint_of(&self, pass: Pass) -> Digest {
        self.passes[pass as usize].unwrap_or_default()
    }

    /// Whether an incremental run has other SQL than a full one.
    pub fn branches(&self) -> bool {
        self.passes[1].is_some() && self.passes[1] != self.passes[0]
    }

    pub fn read_on_the_side(&mut self, tables: impl Iterator<Item = TableId>) {
        self.edges.extend(tables);
    }

    fn targets(&self, own: &TableId, is_wanted: fn(&Effect) -> bool) -> BTreeSet<TableId> {
        let wanted = self.effects.iter().map(|(effect, _)| effect).filter(|effect| is_wanted(effect));
        wanted.filter_map(Effect::target).map(TableId::from_parts).filter(|table| table != own).collect()
    }

    /// The other tables and views that its hooks create.
    pub fn created(&self, own: &TableId) -> BTreeSet<TableId> {
        self.targets(own, |effect| matches!(effect, Effect::Creates(_)))
    }

    /// The other tables whose rows its hooks change.
    pub fn changed(&self, own: &TableId) -> BTreeSet<TableId> {
        self.targets(own, |effect| matches!(effect, Effect::Changes(_)))
    }

    /// `own` are the tables that the engine can put back as they were, with or without a transaction.
    pub fn side_effects(&self, kind: Kind, own: &BTreeSet<TableId>) -> SideEffects {
        let any = |test: &dyn Fn(&Effect, &str) -> bool| self.effects.iter().any(|(effect, sql)| test(effect, sql));
        let changes = any(&|effect, _| matches!(effect, Effect::Changes(_)));
        let changes_other_rows = |effect: &Effect, sql: &str| {
            matches!(effect, Effect::Changes(name) if !own.contains(&TableId::from_parts(name)))
                && tokens::tokenize(sql, self.dialect()).is_ok_and(|all| script::fits_a_transaction(&all))
        };
        let is_beyond_undoing = match self.dialect() {
            Dialect::DuckDb => self.outside_write().is_some(),
            Dialect::GoogleSql if kind == Kind::Operation => {
                !self.is_atomic && changes || any(&|effect, _| *effect == Effect::Unknown)
            }
            Dialect::GoogleSql => !self.is_atomic && any(&changes_other_rows),
        };
        match (is_beyond_undoing, changes) {
            (true, _) => SideEffects::Outside,
            (false, true) => SideEffects::Inside,
            (false, false) => SideEffects::None,
        }
    }

    pub fn hooks(&self) -> Vec<String> {
        self.effects.iter().map(|(_, sql)| sql.clone()).collect()
    }

    /// The tables in BigQuery that it reads.
    pub fn sources(&self) -> Vec<TableName> {
        let read = |reads: &Reads| Vec::from_iter(reads.tables.iter().filter_map(|id| reads.sources.get(id)).cloned());
        [read(&self.query_reads), read(&self.other_reads), self.listing_sources.clone()].concat()
    }

    /// Whether a partition's value says which shards of this table are read, or which table it is.
    pub fn is_read_by_partition(&self, table: &TableName) -> bool {
        let filters = [&self.query_reads, &self.other_reads].map(|reads| reads.shard_filters.get(&table.id()));
        table.name.contains(PLACEHOLDER)
            || filters.into_iter().flatten().flatten().any(|filter| filter.contains(PLACEHOLDER))
    }

    pub fn query(&mut self, pass: Pass, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, self.dialect())?;
        let statement = only_statement(sql, &all)?;
        let (logic, reads) = self.prelude.analyse_tokens(sql, statement);
        match pass {
            Pass::Full => {
                self.logic = self.logic.and(logic);
                self.context = self.context.and(reads.objects);
            }
            Pass::Incremental => self.note(pass, logic),
        }
        self.query_reads.extend(reads);
        let query = &sql[..tokens::extent(statement).end];
        if !self.queries.iter().any(|known| known == query) {
            self.queries.push(query.to_owned());
        }
        self.note_sql(pass, logic);
        Ok(())
    }

    /// `place` tells a hook before the query from one after it.
    pub fn hook(&mut self, pass: Pass, place: &str, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, self.dialect())?;
        if self.dialect() == Dialect::GoogleSql {
            self.is_atomic &= script::outermost(&all).into_iter().all(script::fits_a_transaction);
        }
        for statement in statement::executed(&all, self.dialect()) {
            let effect = Effect::of(statement, self.dialect());
            if effect == Effect::ControlsTransaction || changes_no_result(statement) {
                continue;
            }
            let (logic, mut reads) = self.prelude.analyse_tokens(sql, statement);
            self.note(pass, logic.and(place));
            self.note_sql(pass, logic);
            if effect == Effect::Attaches {
                reads.unversioned = Some("an attached database".to_owned());
            }
            // Even a hook that only sets a variable or fills a temporary table feeds the query.
            let only_describes = self.dialect() == Dialect::GoogleSql && script::only_describes(statement);
            if !only_describes && !matches!(effect, Effect::CreatesIndex | Effect::Attaches | Effect::Detaches) {
                self.reshaped_by.get_or_insert_with(|| "a hook".to_owned());
            }
            // Writing to a table does not make it an input. Reading it in another statement does.
            let target = effect.target().map(TableId::from_parts);
            reads.tables.retain(|table| Some(table) != target.as_ref());
            self.made.extend(target.filter(|_| matches!(effect, Effect::Creates(_))));
            self.made.extend(statement::defined_name(statement).map(|name| TableId::from_parts(&[name])));
            self.other_reads.extend(reads);
            self.effects.push((effect, sql[tokens::extent(statement)].to_owned()));
        }
        Ok(())
    }

    /// SQL that feeds an incremental run, such as a state query. Returns its fingerprint.
    pub fn side_query(&mut self, sql: &str) -> Result<Digest, SyntaxError> {
        let (logic, reads) = self.prelude.analyse(&single_query(sql, self.dialect())?)?;
        self.note(Pass::Incremental, logic);
        self.other_reads.extend(reads);
        Ok(logic)
    }

    /// The first hook statement that writes outside DuckDB's file, or to a place that cannot be told.
    pub fn outside_write(&self) -> Option<&str> {
        self.prelude.home.is_none().then_some(())?;
        let attached: BTreeSet<String> = (self.effects.iter().filter(|(effect, _)| *effect == Effect::Attaches))
            .filter_map(|(_, sql)| statement::defined_name(&tokens::tokenize(sql, Dialect::DuckDb).ok()?))
            .collect();
        let is_outside = |effect: &Effect| match effect.target() {
            Some([name]) => name.contains(PLACEHOLDER),
            Some([schema, _]) => {
                let is_database = attached.contains(schema)
                    || self.prelude.objects.get(schema).is_some_and(|object| object.reads.unversioned.is_some());
                schema.contains(PLACEHOLDER) || (schema != DEFAULT_SCHEMA && is_database)
            }
            Some(_) => true,
            None => *effect == Effect::Unknown,
        };
        self.effects.iter().find(|(effect, _)| is_outside(effect)).map(|(_, sql)| sql.as_str())
    }

    /// Paths and globs that the SQL names, some with placeholders.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.query_reads.files.union(&self.other_reads.files)
    }

    /// Whether a query added so far reads this table.
    pub fn reads(&self, id: &TableId) -> bool {
        self.query_reads.tables.contains(id)
    }

    pub fn writes_elsewhere(&self, own: &TableId) -> bool {
        self.effects
            .iter()
            .any(|(effect, _)| effect.writes() && effect.target().is_none_or(|name| TableId::from_parts(name) != *own))
    }

    pub fn finish(
        self,
        name: &str,
        table: TableName,
        file: &str,
        kind: Kind,
        recipe: Option<serde_json::Value>,
    ) -> Arc<Definition> {
        let (id, branches) = (table.id(), self.branches());
        let reads_files = self.files().next().is_some();
        let has_no_input = !reads_files && self.listing_reads.is_empty() && self.reshaped_by.is_none();
        let inputs = |tables: BTreeSet<TableId>| -> BTreeSet<TableId> {
            tables.into_iter().filter(|table| *table != id && !self.made.contains(table)).collect()
        };
        let mut all = self.query_reads.clone();
        all.extend(self.other_reads.clone());
        let query_reads = inputs(self.query_reads.tables);
        let other_reads = &inputs(&self.other_reads.all_tables() | &self.query_reads.indirect_tables) | &self.edges;
        let feeds_itself =
            kind == Kind::Incremental && has_no_input && query_reads.is_empty() && other_reads.is_empty();
        let unversioned = all.unversioned.or_else(|| all.catalogs.first().map(|_| "BigQuery's metadata".to_owned()));
        let reads_outside = reads_files || unversioned.is_some();
        let unobservable = unversioned.or(all.volatile);
        let logic = self.logic.and(self.context).and(kind.label()).and(&table.name);
        Arc::new(Definition {
            name: name.to_owned(),
            file: file.to_owned(),
            details: self.details.and(Digest::of_json(&(name, file, &self.listing_reads, &self.edges, &recipe))),
            table,
            kind,
            logic,
            context: self.context,
            queries: self.queries,
            branches,
            compiled_at: None,
            is_redacted: false,
            query_reads,
            other_reads,
            listing_reads: self.listing_reads.into_iter().filter(|table| *table != id).collect(),
            reshaped_by: self
                .reshaped_by
                .or_else(|| (kind == Kind::Assertion).then(|| "its being an assertion".to_owned())),
            unobservable: unobservable.or_else(|| feeds_itself.then(|| "its own last run".to_owned())),
            collates: all.collates,
            shard_filters: all.shard_filters,
            time_column: self.time_column,
            reach_days: None,
            reads_outside,
            recipe,
        })
    }
}
