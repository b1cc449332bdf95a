//! Collects a node's SQL, piece by piece, into its definition.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Prelude, Reads, changes_no_result, only_statement, single_query};
use crate::digest::Digest;
use crate::graph::{Definition, Kind, Layout, SideEffects};
use crate::sql::google::script;
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{DEFAULT_SCHEMA, Dialect, PLACEHOLDER, TableId, TableName};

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
                let is_database = attached.contains(schema) || self.prelude.is_unversioned(schema);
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
