//! Collects a node's SQL, piece by piece, into its definition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Prelude, Reads, only_statement};
use crate::compile::translation::{Pieces, Translating, shard_filters};
use crate::digest::Digest;
use crate::graph::{Definition, HiddenInputs, Kind, Layout, RowOrder, Shape, SideEffects};
use crate::sql::clock::ClockUse;
use crate::sql::google::script;
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::translate::{self, Surroundings};
use crate::sql::{DEFAULT_SCHEMA, Dialect, PLACEHOLDER, TableId, TableName, setting};

pub struct Draft<'a> {
    prelude: &'a Prelude,
    logic: Digest,
    context: Digest,
    details: Digest,
    exports: Option<Digest>,
    /// How many statements of its hooks are logic.
    pub logic_hooks: usize,
    /// Each database that it can read, with its file if it has one.
    attached: BTreeMap<String, Option<String>>,
    search_path: Vec<String>,
    queries: Vec<String>,
    query_reads: Reads,
    other_reads: Reads,
    /// Tables that its own hooks make, and that are therefore no input.
    made: BTreeSet<TableId>,
    /// The names of all that they make, macros too.
    defined: BTreeSet<String>,
    /// The tables in which its hooks note the time.
    logs: BTreeSet<TableId>,
    /// Nodes whose changes reach it though its SQL does not show how.
    edges: BTreeSet<TableId>,
    /// The fingerprint of the queries and hooks of a full and of an incremental run.
    passes: [Option<Digest>; 2],
    /// Each hook statement's effect, with its text.
    pub effects: Vec<(Effect, String)>,
    /// Whether the hooks can share a transaction.
    is_atomic: bool,
    time_column: Option<String>,
    /// For a partitioned node, the fingerprint of how its partitions are listed.
    pub listing: Option<Digest>,
    pub listing_reads: BTreeSet<TableId>,
    pub listing_sources: Vec<TableName>,
    pub shape: Shape,
    /// Set if its SQL is GoogleSQL. That is then its logic, and the translation shows what it reads.
    translating: Option<Translating<'a>>,
}

/// Where a piece of SQL stands in a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Before,
    Query,
    After,
    /// An operation's statements, where they are translated.
    Alone,
}

impl Place {
    /// It is part of a hook's fingerprint.
    fn label(self) -> &'static str {
        if self == Self::After { "after" } else { "before" }
    }
}

/// All that a node's SQL says of it.
pub struct Analysed {
    pub definition: Arc<Definition>,
    /// Paths and globs, some with placeholders.
    pub files: BTreeSet<String>,
    pub hidden: HiddenInputs,
    pub order: RowOrder,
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
            exports: None,
            logic_hooks: 0,
            attached: prelude.attached.clone(),
            search_path: prelude.search_path.clone(),
            queries: Vec::new(),
            query_reads: Reads::default(),
            other_reads: Reads::default(),
            made: BTreeSet::new(),
            defined: BTreeSet::new(),
            logs: BTreeSet::new(),
            edges: BTreeSet::new(),
            passes: [None; 2],
            effects: Vec::new(),
            is_atomic: true,
            time_column: None,
            listing: None,
            listing_reads: BTreeSet::new(),
            listing_sources: Vec::new(),
            shape: Shape::Plain,
            translating: None,
        }
    }

    /// With `surroundings`, for GoogleSQL that is built in DuckDB.
    pub fn translating(prelude: &'a Prelude, surroundings: Option<&'a Arc<Surroundings>>) -> Self {
        Self { translating: surroundings.map(Translating::new), ..Self::new(prelude) }
    }

    /// What [`Pieces::attach_to`] makes the node's translation from. Call after the last of its SQL.
    pub fn take_pieces(&mut self) -> Option<Pieces> {
        self.translating.take().map(Translating::finish)
    }

    /// The order is part of each stored fingerprint. But a translation must know the hooks' variables first.
    pub fn order_of_places(&self) -> [Place; 3] {
        match self.translating {
            Some(_) => [Place::Before, Place::Query, Place::After],
            None => [Place::Query, Place::Before, Place::After],
        }
    }

    pub fn add(&mut self, pass: Pass, place: Place, sql: &str) -> Result<(), SyntaxError> {
        let Some(translating) = &mut self.translating else { return self.add_in_own_dialect(pass, place, sql) };
        let statements = translating.add(pass, place, sql)?;
        let digests = (self.logic, self.context, self.details, self.passes);
        statements.iter().try_for_each(|sql| self.add_in_own_dialect(pass, place, sql))?;
        (self.logic, self.context, self.details, self.passes) = digests;
        for (table, condition) in shard_filters(sql, &statements)? {
            self.other_reads.shard_filters.entry(table).or_default().insert(condition);
        }
        let logic = translate::fingerprint(sql)?;
        match (pass, place) {
            (Pass::Full, Place::Query) => self.logic = self.logic.and(logic),
            _ if statements.is_empty() && logic == translate::fingerprint("")? => return Ok(()),
            _ => self.note(pass, logic.and(place.label())),
        }
        self.note_sql(pass, logic);
        Ok(())
    }

    fn add_in_own_dialect(&mut self, pass: Pass, place: Place, sql: &str) -> Result<(), SyntaxError> {
        if place == Place::Query { self.query(pass, sql) } else { self.hook(pass, place.label(), sql) }
    }

    /// For a node that has none.
    pub fn no_query(&mut self, pass: Pass) {
        self.query(pass, "SELECT NULL").expect("it is a query");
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
        let makes_table =
            |sql: &str| statement::creates_table_or_view(&tokens::tokenize(sql, self.dialect()).unwrap_or_default());
        let tables =
            self.effects.iter().filter(|(effect, sql)| matches!(effect, Effect::Creates(_)) && makes_table(sql));
        tables.filter_map(|(effect, _)| effect.target()).map(TableId::from_parts).filter(|table| table != own).collect()
    }

    /// The same, with macros, functions and other objects.
    pub fn created_objects(&self, own: &TableId) -> BTreeSet<TableId> {
        self.targets(own, |effect| matches!(effect, Effect::Creates(_)))
    }

    fn overwritten(&self) -> BTreeSet<TableId> {
        let overwrites = |(effect, sql): &(Effect, String)| {
            let all = tokens::tokenize(sql, self.dialect()).ok()?;
            if statement::overwrites(&all) { effect.target().map(TableId::from_parts) } else { None }
        };
        self.effects.iter().filter_map(overwrites).collect()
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

    fn query(&mut self, pass: Pass, sql: &str) -> Result<(), SyntaxError> {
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
    fn hook(&mut self, pass: Pass, place: &str, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, self.dialect())?;
        if self.dialect() == Dialect::GoogleSql {
            self.is_atomic &= script::outermost(&all).into_iter().all(script::fits_a_transaction);
        }
        for statement in statement::executed(&all, self.dialect()) {
            let effect = Effect::of(statement, self.dialect());
            if effect == Effect::ControlsTransaction || statement::changes_no_result(statement) {
                continue;
            }
            let (logic, mut reads) = self.prelude.analyse_tokens(sql, statement);
            if place == "after" && statement::only_publishes(statement, self.dialect()) {
                self.exports = Some(self.exports.unwrap_or_default().and(logic));
                self.details = self.details.and(logic);
                reads.clock = ClockUse::None;
            } else {
                self.note(pass, logic.and(place));
                self.note_sql(pass, logic);
                self.logic_hooks += 1;
            }
            if let Some(name) = statement::defined_name(statement)
                && effect == Effect::Attaches
            {
                self.attached.insert(name, statement::attached_file(statement).map(str::to_owned));
            }
            self.search_path.splice(0..0, setting::search_path(statement).unwrap_or_default());
            let target = effect.target().map(TableId::from_parts);
            let is_log_line = statement[0].is("insert") && !statement.iter().any(|word| word.is("from"));
            if place == "after" && is_log_line && reads.clock != ClockUse::None {
                // It says when the node ran, and decides none of the node's rows.
                reads.clock = ClockUse::None;
                self.logs.extend(target.clone());
            } else if place == "before" && reads.clock == ClockUse::Stamp && !statement[0].is("insert") {
                // The query can do anything with it.
                reads.clock = ClockUse::Date;
            }
            // Even a hook that only sets a variable or fills a temporary table feeds the query.
            let only_describes = self.dialect() == Dialect::GoogleSql && script::only_describes(statement);
            if !only_describes && !matches!(effect, Effect::CreatesIndex | Effect::Attaches | Effect::Detaches) {
                self.shape = self.shape.or(Shape::Hooked);
            }
            // Writing to a table does not make it an input. Reading it in another statement does.
            reads.tables.retain(|table| Some(table) != target.as_ref());
            let makes_table = statement::creates_table_or_view(statement);
            match effect {
                Effect::Creates(_) if makes_table || self.dialect() == Dialect::GoogleSql => self.made.extend(target),
                _ => self.made.extend(statement::made_table(statement, self.dialect())),
            }
            self.defined.extend(statement::defined_name(statement));
            self.other_reads.extend(reads);
            self.effects.push((effect, sql[tokens::extent(statement)].to_owned()));
        }
        Ok(())
    }

    /// SQL that feeds an incremental run, such as a state query. Returns its fingerprint.
    pub fn side_query(&mut self, sql: &str) -> Result<Digest, SyntaxError> {
        let surroundings = self.translating.as_ref().map(|translating| &**translating.surroundings);
        let (logic, reads) = self.prelude.analyse_query(sql, surroundings)?;
        for table in reads.tables.iter().filter(|table| table.as_str().ends_with('*') && surroundings.is_some()) {
            self.other_reads.shard_filters.entry(table.clone()).or_default().insert(String::new());
        }
        self.note(Pass::Incremental, logic);
        self.other_reads.extend(reads);
        Ok(logic)
    }

    /// The first hook statement that writes outside DuckDB's file, or to a place that cannot be told.
    pub fn outside_write(&self) -> Option<&str> {
        self.prelude.home.is_none().then_some(())?;

        let is_outside = |effect: &Effect| match effect.target() {
            Some([name]) => name.contains(PLACEHOLDER),
            Some([schema, _]) => {
                let is_database = self.attached.contains_key(schema);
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

    pub fn attaches(&self) -> bool {
        self.effects.iter().any(|(effect, _)| *effect == Effect::Attaches)
    }

    pub fn is_attached(&self, table: &TableId) -> bool {
        table.as_str().split_once('.').is_some_and(|(database, _)| self.attached.contains_key(database))
    }

    /// Whether a query added so far reads this table.
    pub fn reads(&self, id: &TableId) -> bool {
        self.query_reads.tables.contains(id)
    }

    pub fn writes_elsewhere(&self, own: &TableId) -> bool {
        self.effects.iter().any(|(effect, _)| effect.writes_other_than(own))
    }

    /// All that its queries and hooks read, with the files of the databases that those tables are in.
    fn all_reads(&self, own: &TableId, kind: Kind) -> (Reads, BTreeSet<TableId>) {
        let mut all = self.query_reads.clone();
        all.extend(self.other_reads.clone());
        all.table_functions.retain(|name| !self.defined.contains(name));
        if kind == Kind::View && all.clock == ClockUse::Stamp || self.logs.contains(own) {
            all.clock = ClockUse::Date;
        }
        // Loading every partition again, because the file changed, would drop the rows that it has purged.
        let keeps_partitions = kind == Kind::Incremental && self.listing.is_some();
        let targets = self.effects.iter().filter_map(|(effect, _)| effect.target());
        let written: BTreeSet<&str> = targets.filter_map(|name| Some(name.first()?.as_str())).collect();
        let mut attached_tables = BTreeSet::new();
        for (name, file) in &self.attached {
            let is_within = |path: &str| path.split('.').next() == Some(name);
            let mut tables = &all.all_tables() - &self.made;
            tables.retain(|table| table.as_str().contains('.') && is_within(table.as_str()));
            let is_searched = self.search_path.iter().any(|schema| is_within(schema));
            match file {
                _ if tables.is_empty() && !is_searched && !all.function_owners.contains(name) => {}
                // A file that the node itself writes would make it stale with each run.
                Some(file)
                    if !is_searched
                        && !keeps_partitions
                        && !written.contains(name.as_str())
                        && !file.contains(PLACEHOLDER) =>
                {
                    all.files.extend([file.clone(), format!("{file}.wal"), format!("{file}-wal")]);
                    attached_tables.extend(tables);
                }
                _ => drop(all.unversioned.get_or_insert_with(|| format!("the attached database {name}"))),
            }
        }
        if !all.catalogs.is_empty() {
            all.unversioned.get_or_insert_with(|| "BigQuery's metadata".to_owned());
        }
        (all, attached_tables)
    }

    pub fn finish(
        self,
        name: &str,
        table: TableName,
        file: &str,
        kind: Kind,
        recipe: Option<serde_json::Value>,
    ) -> Analysed {
        let id = table.id();
        let branches = self.branches();
        let (all, attached_tables) = self.all_reads(&id, kind);
        let hidden = HiddenInputs { search_path: self.search_path.clone(), attached_tables, ..all.hidden_inputs() };
        let overwrites = self.overwritten();
        let reads_files = !all.files.is_empty();
        let has_no_input = !reads_files && self.listing_reads.is_empty() && self.shape == Shape::Plain;
        let inputs = |tables: BTreeSet<TableId>| -> BTreeSet<TableId> {
            tables.into_iter().filter(|table| *table != id && !self.made.contains(table)).collect()
        };
        let query_reads = inputs(self.query_reads.tables);
        let other_reads = &inputs(&self.other_reads.all_tables() | &self.query_reads.indirect_tables) | &self.edges;
        let feeds_itself =
            kind == Kind::Incremental && has_no_input && query_reads.is_empty() && other_reads.is_empty();
        let reads_outside = reads_files || hidden.unversioned.is_some();
        let unobservable = hidden.unversioned.clone().or(all.volatile.clone());
        let order = all.row_order();
        let logic = self.logic.and(self.context).and(kind.label()).and(&table.name);
        let definition = Arc::new(Definition {
            name: name.to_owned(),
            exports: self.exports,
            overwrites,
            listing: self.listing,
            file: file.to_owned(),
            details: self.details.and(Digest::of_json(&(name, file, &self.listing_reads, &self.edges, &recipe))),
            table,
            kind,
            logic,
            context: self.context,
            queries: self.queries,
            translation: None,
            branches,
            compiled_at: None,
            is_redacted: false,
            query_reads,
            other_reads,
            listing_reads: self.listing_reads.into_iter().filter(|table| *table != id).collect(),
            shape: if kind == Kind::Assertion { self.shape.or(Shape::Assertion) } else { self.shape },
            unobservable: unobservable.or_else(|| feeds_itself.then(|| "its own last run".to_owned())),
            collates: all.collates,
            shard_filters: all.shard_filters,
            time_column: self.time_column,
            reach_days: None,
            reads_outside,
            recipe,
        });
        Analysed { definition, files: all.files, hidden, order }
    }
}
