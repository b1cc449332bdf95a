//! Keeps a node's GoogleSQL, and gives DuckDB's SQL for it once the tables that it reads are known.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::analysis::{Pass, Place};
use crate::diagnostic::{Diagnostic, line_in_source};
use crate::digest::Digest;
use crate::graph::{
    Bindings, Kind, Loading, NEW_ROW, Node, OLD_ROW, Script, Strategy, TableColumns, Template, Translation,
};
use crate::sql::google::shards;
use crate::sql::references::{References, TableReference};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::translate::{Catalog, Fills, Followed, NoCatalog, Purpose, Surroundings, Translator, Tuning};
use crate::sql::{Column, Dialect, TableId};

/// Some of a node's SQL in one of the forms that it can take.
struct Piece {
    pass: Pass,
    place: Place,
    sql: String,
}

/// Translates a node's pieces while it is compiled, with no table known.
pub struct Translating<'a> {
    pub surroundings: &'a Arc<Surroundings>,
    translator: Translator<'a>,
    pieces: Vec<Piece>,
}

impl<'a> Translating<'a> {
    pub fn new(surroundings: &'a Arc<Surroundings>) -> Self {
        Self { surroundings, translator: Translator::new(surroundings, &NoCatalog), pieces: Vec::new() }
    }

    /// Gives DuckDB's statements. The pieces of a pass must come in the order in which they run.
    pub fn add(&mut self, pass: Pass, place: Place, sql: &str) -> Result<Vec<String>, SyntaxError> {
        self.pieces.push(Piece { pass, place, sql: sql.to_owned() });
        translated(&mut self.translator, place, sql, Purpose::View, Fills::Nothing)
    }

    pub fn finish(self) -> Pieces {
        Pieces { surroundings: self.surroundings.clone(), all: self.pieces, passed_over: self.translator.passed_over }
    }
}

pub struct Pieces {
    surroundings: Arc<Surroundings>,
    all: Vec<Piece>,
    passed_over: BTreeSet<&'static str>,
}

impl Pieces {
    /// For a node whose definition is a stored one, and stays as it is.
    pub fn none(surroundings: Arc<Surroundings>) -> Self {
        Self { surroundings, all: Vec::new(), passed_over: BTreeSet::new() }
    }

    /// `node` has GoogleSQL in its template, its loading and its tests. The result has DuckDB's SQL.
    pub fn attach_to(self, mut node: Node) -> Result<Node, Diagnostic> {
        node.policy.passed_over.extend(&self.passed_over);
        let written = Arc::new(Written { node, pieces: self, last: Mutex::default() });
        let untyped = Arc::new(Typed { loading: written.loading(&NoCatalog)?, ..Typed::default() });
        Translated { written: written.clone(), typed: untyped }.apply_to(&written.node)
    }
}

/// The condition of each read of a wildcard table in some GoogleSQL. `statements` is its translation.
pub fn shard_filters(sql: &str, statements: &[String]) -> Result<Vec<(TableId, String)>, SyntaxError> {
    let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
    let mut written = References::in_tokens(&all, Dialect::GoogleSql).tables;
    let mut filters = Vec::new();
    for statement in statements {
        for read in References::of(statement, Dialect::DuckDb)?
            .tables
            .into_iter()
            .filter(|read| read.id.as_str().ends_with('*'))
        {
            let is_same =
                |own: &TableReference| TableId::from_parts(&own.parts[own.parts.len().saturating_sub(2)..]) == read.id;
            // A read that is not written here is one in a function, and can be of any shard.
            let own = written.iter().position(is_same).map(|place| written.remove(place));
            filters.push((read.id, own.map_or("", |own| shards::condition_on(sql, &all, &own.range)).to_owned()));
        }
    }
    Ok(filters)
}

/// A query that stands alone, as a test does.
pub fn lone_query(surroundings: &Surroundings, catalog: &dyn Catalog, sql: &str) -> Result<String, SyntaxError> {
    Translator::new(surroundings, catalog).query(sql, Purpose::View, Fills::Nothing)
}

fn translated(
    translator: &mut Translator<'_>,
    place: Place,
    sql: &str,
    purpose: Purpose,
    fills: Fills<'_>,
) -> Result<Vec<String>, SyntaxError> {
    match place {
        Place::Before => translator.script(sql, Followed::ByQuery),
        Place::Query => Ok(vec![translator.query(sql, purpose, fills)?]),
        Place::After | Place::Alone => translator.script(sql, Followed::ByNothing),
    }
}

impl Catalog for TableColumns {
    fn columns(&self, table: &TableId) -> Option<Vec<Column>> {
        self.get(table).cloned()
    }
}

struct Written {
    /// As its format made it.
    node: Node,
    pieces: Pieces,
    last: Mutex<Option<Arc<Typed>>>,
}

/// What follows from the GoogleSQL for some tables.
#[derive(Default)]
struct Typed {
    tables: Option<TableColumns>,
    /// The same, with the node's own table as a build leaves it.
    after_build: Option<TableColumns>,
    columns: Option<Vec<Column>>,
    queries: Vec<String>,
    digest: Option<Digest>,
    loading: Loading,
    /// Each script that has been asked for, as it was written and as it is translated.
    scripts: Mutex<[Option<(Script, Script)>; 2]>,
}

impl Written {
    fn translator<'a>(&'a self, catalog: &'a dyn Catalog) -> Translator<'a> {
        Translator::new(&self.pieces.surroundings, catalog)
    }

    fn error(&self, sql: &str, error: SyntaxError) -> Diagnostic {
        let node = &self.node;
        let line = line_in_source(&node.source, sql, error.line).unwrap_or(node.line);
        Diagnostic::new(&node.definition.file, line, format!("{}: {}", node.name(), error.message))
    }

    fn piece(
        &self,
        translator: &mut Translator<'_>,
        pass: Pass,
        place: Place,
        sql: &str,
    ) -> Result<Vec<String>, Diagnostic> {
        let purpose = if self.node.kind().is_table() { Purpose::Table } else { Purpose::View };

        let fills = if pass == Pass::Full { Fills::New(&self.node.id) } else { Fills::Existing(&self.node.id) };
        translated(translator, place, sql, purpose, fills).map_err(|error| self.error(sql, error))
    }

    fn loading(&self, catalog: &dyn Catalog) -> Result<Loading, Diagnostic> {
        let written = &self.node.loading;
        let expression = |sql: &String| {
            let result = self.translator(catalog).expression(sql, &self.node.id, &[OLD_ROW, NEW_ROW]);
            result.map_err(|error| self.error(sql, error))
        };
        Ok(Loading {
            strategy: match &written.strategy {
                Strategy::Overwrite(sql) => Strategy::Overwrite(expression(sql)?),
                other => other.clone(),
            },
            // It may be BigQuery's time of loading, which no column here has.
            partition_by: written.partition_by.as_ref().and_then(|sql| expression(sql).ok()),
            replaces_only: written.replaces_only.iter().map(expression).collect::<Result<_, _>>()?,
            ..written.clone()
        })
    }

    /// The queries of a pass, and a digest of all its SQL.
    fn replay(&self, translator: &mut Translator<'_>, pass: Pass) -> Result<(Vec<String>, Digest), Diagnostic> {
        let mut queries = Vec::new();
        let mut digest = Digest::default();
        for piece in self.pieces.all.iter().filter(|piece| piece.pass == pass) {
            let statements = self.piece(translator, pass, piece.place, &piece.sql)?;
            digest = digest.and(Digest::of(&statements));
            if piece.place == Place::Query {
                queries.extend(statements);
            }
        }
        Ok((queries, digest))
    }

    fn typed(&self, tables: &TableColumns) -> Result<Typed, Diagnostic> {
        let id = &self.node.id;
        let mut translator = self.translator(tables);
        let (mut queries, digest) = self.replay(&mut translator, Pass::Full)?;
        let is_settled = !queries.is_empty() && translator.unknown_table().is_none();
        let columns = translator.columns_of(id);
        let mut after_build = tables.clone();
        if let Some(new) = &columns {
            let own = after_build.entry(id.clone()).or_default();
            own.retain(|old| !new.iter().any(|column| column.is_named(&old.name)));
            own.splice(0..0, new.iter().cloned());
        }
        // An error in an incremental run is that run's, and does not keep the table from being built.
        match self.replay(&mut self.translator(&after_build), Pass::Incremental) {
            Ok((later, _)) => queries.extend(later),
            Err(_) => queries.extend(self.node.definition.queries.iter().skip(1).cloned()),
        }
        Ok(Typed {
            tables: Some(tables.clone()),
            loading: self.loading(&after_build)?,
            after_build: Some(after_build),
            columns,
            queries: itertools::Itertools::unique(queries.into_iter()).collect(),
            digest: is_settled.then_some(digest),
            scripts: Mutex::default(),
        })
    }
}

#[derive(Clone)]
struct Translated {
    written: Arc<Written>,
    typed: Arc<Typed>,
}

impl Translated {
    fn catalog(&self, pass: Pass) -> &dyn Catalog {
        let tables = if pass == Pass::Full { &self.typed.tables } else { &self.typed.after_build };
        tables.as_ref().map_or(&NoCatalog, |tables| tables)
    }

    fn side_query(&self, sql: &str) -> Result<String, Diagnostic> {
        lone_query(&self.written.pieces.surroundings, self.catalog(Pass::Incremental), sql)
            .map_err(|error| self.written.error(sql, error))
    }

    fn apply_to(self, node: &Node) -> Result<Node, Diagnostic> {
        let mut node = Node { loading: self.typed.loading.clone(), ..node.clone() };
        if !self.typed.queries.is_empty() {
            let definition = Arc::make_mut(&mut node.definition);
            definition.queries.clone_from(&self.typed.queries);
            // SQL that has the time of its compiling in it differs each time.
            definition.translation = if node.hidden.compiled_on.is_some() { None } else { self.typed.digest };
        }
        if node.kind() != Kind::Assertion {
            for (test, written) in node.tests.iter_mut().zip(&self.written.node.tests) {
                // A test that is wrong fails alone.
                let failing =
                    |error: Diagnostic| format!("SELECT 1 WHERE error({})", crate::sql::literal(&error.message));
                test.query = self.side_query(&written.query).unwrap_or_else(failing);
            }
        }
        let own = Arc::new(self);
        Ok(Node { template: own.clone(), translation: Some(own), ..node })
    }
}

impl Translation for Translated {
    fn typed(&self, node: &Node, tables: &TableColumns) -> Result<Node, Diagnostic> {
        let known = self.written.last.lock().clone().filter(|last| last.tables.as_ref() == Some(tables));
        let typed = match known {
            Some(typed) => typed,
            None => Arc::new(super::contained(&node.definition.file, || self.written.typed(tables))??),
        };
        *self.written.last.lock() = Some(typed.clone());
        Self { written: self.written.clone(), typed }.apply_to(node)
    }

    fn tables(&self) -> Option<&TableColumns> {
        self.typed.tables.as_ref()
    }

    fn columns(&self) -> Option<&[Column]> {
        self.typed.columns.as_deref()
    }

    fn written(&self) -> String {
        let query = self.written.pieces.all.iter().find(|piece| piece.place == Place::Query);
        query.map(|piece| piece.sql.clone()).unwrap_or_default()
    }
}

impl Template for Translated {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic> {
        let written = self.written.node.template.script(bindings)?;
        let pass = if bindings.incremental { Pass::Incremental } else { Pass::Full };
        if let Some((_, script)) =
            self.typed.scripts.lock()[pass as usize].as_ref().filter(|(known, _)| *known == written)
        {
            return Ok(script.clone());
        }
        let mut translator = self.written.translator(self.catalog(pass));
        // Other tables are built in slices, by conditions that must reach what their query reads.
        if self.written.node.kind() == Kind::Incremental {
            translator.tuning = Tuning::On;
        }
        let mut piece = |place, sql: &str| self.written.piece(&mut translator, pass, place, sql);
        let before = written.before.join("\n;\n");
        let (before, query) = match self.written.node.kind() {
            Kind::Operation => (piece(Place::Alone, &before)?, String::new()),
            _ => (piece(Place::Before, &before)?, piece(Place::Query, &written.query)?.concat()),
        };
        let script = Script { before, query, after: piece(Place::After, &written.after.join("\n;\n"))? };
        self.typed.scripts.lock()[pass as usize] = Some((written, script.clone()));
        Ok(script)
    }

    fn state_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.written.node.template.state_query(bindings)?.map(|sql| self.side_query(&sql)).transpose()
    }

    fn partitions_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.written.node.template.partitions_query(bindings)?.map(|sql| self.side_query(&sql)).transpose()
    }
}
