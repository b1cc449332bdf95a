//! The resolver's state, and how a name finds its column.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sqlparser::ast::{Cte, NamedWindowDefinition};

use super::outline::Outline;
use super::{ANY_COLUMN, Catalog, Keys, Lineage, OutputColumn, Scan, Site, Trace, Unproved, parse, unproved};
use crate::digest::Digest;
use crate::sql::{Dialect, PLACEHOLDER};

/// Brackets a column's number in a value's text. SQL has no use for this character.
pub const COLUMN_MARK: char = '\u{1}';

/// A CTE is resolved within its reader, so a chain of them counts as nesting.
const DEEPEST_QUERY: usize = 1000;
/// CTEs and views are expanded at each use, so a chain of them can grow exponentially.
const MOST_COLUMNS: usize = 200_000;
const MOST_QUERIES: usize = 20_000;

/// An index into the resolver's columns. Each use of a table, CTE or subquery gets new ones.
pub type ColumnId = usize;

pub struct ResolvedColumn {
    pub name: Option<String>,
    pub trace: Trace,
    pub data_type: Option<String>,
    pub keys: Keys,
}

#[derive(Clone, Default)]
pub struct Relation {
    pub columns: Vec<ColumnId>,
    /// Columns of unknown names, at unknown positions.
    pub unknown_columns: Option<Trace>,
    pub rows: Trace,
}

impl Relation {
    /// Adds the columns of `other`.
    pub fn append(&mut self, other: Relation) {
        self.columns.extend(other.columns);
        self.add_unknown_columns(other.unknown_columns.as_ref());
    }

    pub fn add_unknown_columns(&mut self, rest: Option<&Trace>) {
        match (&mut self.unknown_columns, rest) {
            (Some(own), Some(other)) => own.absorb("beside", other),
            (own, other) => *own = own.take().or_else(|| other.cloned()),
        }
    }
}

/// A resolved expression.
#[derive(Clone, Default)]
pub struct Value {
    pub trace: Trace,
    /// The expression with its columns numbered, so that equal text means an equal value.
    pub text: String,
    pub columns: Vec<ColumnId>,
    pub data_type: Option<String>,
    /// Whether it is anything but a known function of one row's columns.
    pub is_opaque: bool,
    pub aggregates: bool,
    /// Whether it reads a column outside any aggregate.
    pub reads_row: bool,
    pub expands: bool,
    /// The outermost scope, by depth, that it reads from, and the innermost.
    pub depths: Option<(usize, usize)>,
}

impl Value {
    pub fn as_column(&self) -> Option<ColumnId> {
        self.text.strip_prefix(COLUMN_MARK)?.strip_suffix(COLUMN_MARK)?.parse().ok()
    }

    pub fn include(&mut self, part: &Value) {
        self.trace.absorb("", &part.trace);
        self.columns.extend(&part.columns);
        self.is_opaque |= part.is_opaque;
        self.aggregates |= part.aggregates;
        self.expands |= part.expands;
        self.depths = match (self.depths, part.depths) {
            (Some(own), Some(other)) => Some((own.0.min(other.0), own.1.max(other.1))),
            (own, other) => own.or(other),
        };
    }
}

/// What one `SELECT` can see.
#[derive(Default)]
pub struct Scope {
    /// The items of the `FROM` clause, by alias.
    pub items: Vec<(Option<String>, Relation)>,
    /// What an unqualified name or star can mean: one relation per comma or join in progress.
    pub visible: Vec<Relation>,
    pub aliases: Vec<(String, Value)>,
    /// Set in the clauses where an alias may hide a column.
    pub aliases_compete: bool,
    pub named_windows: Vec<NamedWindowDefinition>,
    /// Pairs of values that are equal in every row.
    pub equalities: Vec<(Value, Value)>,
    /// For each window, what it is partitioned by.
    pub partitionings: Vec<Vec<Value>>,
}

#[derive(Clone)]
pub struct CteDefinition {
    pub cte: Rc<Cte>,
    pub recursive: bool,
    /// How many scopes were open where it was defined.
    pub depth: usize,
}

pub struct Resolver<'a> {
    pub dialect: Dialect,
    pub catalog: &'a dyn Catalog,
    pub columns: Vec<ResolvedColumn>,
    pub scopes: Vec<Scope>,
    pub ctes: Vec<CteDefinition>,
    /// The names of recursive CTEs whose bodies are being resolved.
    pub recursing: Vec<String>,
    /// The text being resolved, and the views that lead to it.
    pub text: Rc<Outline>,
    pub path: Vec<Site>,
    /// Keys that an equality gave to an expression, by its text.
    pub expression_keys: BTreeMap<String, (Vec<ColumnId>, Keys)>,
    pub named: BTreeSet<Digest>,
    pub scans: Vec<Scan>,
    pub obstacles: BTreeMap<usize, String>,
    pub blocker: Option<String>,

    /// How many queries and set operations are being resolved.
    depth: usize,
    /// How many have been begun.
    begun: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(dialect: Dialect, catalog: &'a dyn Catalog) -> Self {
        Self {
            dialect,
            catalog,
            columns: Vec::new(),
            scopes: Vec::new(),
            ctes: Vec::new(),
            recursing: Vec::new(),
            text: Rc::default(),
            path: Vec::new(),
            expression_keys: BTreeMap::new(),
            named: BTreeSet::new(),
            scans: Vec::new(),
            obstacles: BTreeMap::new(),
            blocker: None,

            depth: 0,
            begun: 0,
        }
    }

    pub fn lineage(mut self, sql: &str) -> Result<Lineage, Unproved> {
        let query = parse::query(sql, self.dialect)?;
        self.text = Rc::new(Outline::of(sql, self.dialect)?);
        let (mut relation, order) = self.sorted_query(&query)?;
        relation.rows.digest = relation.rows.digest.and(self.text.frame);
        let columns = relation.columns.iter().map(|id| &self.columns[*id]).map(|column| OutputColumn {
            name: column.name.clone(),
            trace: column.trace.clone(),
            keys: column.keys.clone(),
        });
        Ok(Lineage {
            columns: columns.collect(),
            unknown_columns: relation.unknown_columns,
            rows: relation.rows,
            order,
            named: self.named,
            scans: self.scans,
            obstacles: self.obstacles,
            blocker: self.blocker,
        })
    }

    /// Resolves a query or set operation within the current one.
    pub fn deeper<T>(&mut self, resolve: impl FnOnce(&mut Self) -> Result<T, Unproved>) -> Result<T, Unproved> {
        if self.depth >= DEEPEST_QUERY {
            return unproved(format!("CTEs and set operations nested more than {DEEPEST_QUERY} deep"));
        }
        if self.columns.len() > MOST_COLUMNS || self.begun >= MOST_QUERIES {
            return unproved("more CTEs and views than are analysed");
        }
        self.depth += 1;
        self.begun += 1;
        let resolved = resolve(self);
        self.depth -= 1;
        resolved
    }

    pub fn is_google(&self) -> bool {
        self.dialect == Dialect::GoogleSql
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("expressions are resolved within a scope")
    }

    pub fn add_column(
        &mut self,
        name: Option<String>,
        trace: Trace,
        data_type: Option<String>,
        keys: Keys,
    ) -> ColumnId {
        self.columns.push(ResolvedColumn { name, trace, data_type, keys });
        self.columns.len() - 1
    }

    pub fn column_value(&self, id: ColumnId, depth: usize) -> Value {
        Value {
            trace: self.seen_from_here(self.columns[id].trace.clone(), depth),
            text: format!("{COLUMN_MARK}{id}{COLUMN_MARK}"),
            columns: vec![id],
            data_type: self.columns[id].data_type.clone(),
            reads_row: true,
            depths: Some((depth, depth)),
            ..Value::default()
        }
    }

    /// Tells a column of an outer query from the same column of the same table in this one.
    fn seen_from_here(&self, mut trace: Trace, depth: usize) -> Trace {
        for _ in depth + 1..self.scopes.len() {
            trace.digest = trace.digest.and("outer");
        }
        trace
    }

    fn columns_named(&self, relation: &Relation, name: &str) -> Vec<ColumnId> {
        relation.columns.iter().copied().filter(|id| self.columns[*id].name.as_deref() == Some(name)).collect()
    }

    /// Everything that `name` could be in `relation`. The flag is set when it is surely there.
    pub fn candidates(&self, relation: &Relation, name: &str, depth: usize) -> (Vec<Value>, bool) {
        let mut found: Vec<Value> =
            self.columns_named(relation, name).into_iter().map(|id| self.column_value(id, depth)).collect();
        let is_sure = !found.is_empty();
        found.extend(relation.unknown_columns.iter().map(|rest| Value {
            trace: self.seen_from_here(unknown_column(rest, name), depth),
            text: format!("?{name}"),
            is_opaque: true,
            reads_row: true,
            ..Value::default()
        }));
        (found, is_sure)
    }

    /// Resolves the start of `a.b.c`. Gives the value, and how many parts name it: the others are
    /// fields of a struct.
    pub fn lookup(&mut self, parts: &[String]) -> Option<(Value, usize)> {
        if parts[0].contains(PLACEHOLDER) {
            let trace = Trace::labelled(&parts[0]);
            return Some((Value { trace, text: parts[0].clone(), is_opaque: true, ..Value::default() }, 1));
        }
        let mut found = Vec::new();
        let mut length = 1;
        for depth in (0..self.scopes.len()).rev() {
            let (candidates, is_sure, used) = self.lookup_at(depth, parts);
            found.extend(candidates);
            if is_sure {
                length = used;
                break;
            }
        }
        if self.path.is_empty() {
            self.named.extend(found.iter().map(|value| value.trace.digest));
        }
        found.dedup_by(|one, other| one.text == other.text);
        Some((one_of(found)?, length))
    }

    fn lookup_at(&self, depth: usize, parts: &[String]) -> (Vec<Value>, bool, usize) {
        let scope = &self.scopes[depth];
        let item = |name: &String| scope.items.iter().find(|(alias, _)| alias.as_ref() == Some(name));
        // `table.column`, or `schema.table.column`.
        for start in 0..parts.len().saturating_sub(1).min(2) {
            if let Some((_, relation)) = item(&parts[start])
                && (start == 0 || parts[0] == "main")
            {
                let (candidates, _) = self.candidates(relation, &parts[start + 1], depth);
                if !candidates.is_empty() {
                    return (candidates, true, start + 2);
                }
            }
        }
        let mut found = Vec::new();
        let mut is_sure = false;
        for relation in &scope.visible {
            let (candidates, is_there) = self.candidates(relation, &parts[0], depth);
            // If a table of unknown columns had this one too, the name would be an error.
            if is_there && !is_sure {
                found.clear();
            }
            if is_there || !is_sure {
                found.extend(candidates);
            }
            is_sure |= is_there;
        }
        let alias = scope.aliases.iter().rev().find(|(alias, _)| *alias == parts[0]);
        if let Some((_, value)) = alias
            && (!is_sure && !self.is_google() || scope.aliases_compete)
        {
            found.push(value.clone());
            is_sure = true;
        }
        // In GoogleSQL a table's alias hides a column.
        if let Some((_, relation)) = item(&parts[0])
            && (!is_sure || self.is_google())
        {
            found.push(self.whole_row(relation));
            is_sure = true;
        }
        (found, is_sure, 1)
    }

    /// A value that reads every column of `relation`.
    pub fn whole_row(&self, relation: &Relation) -> Value {
        let mut row = Value { text: "?row".to_owned(), is_opaque: true, reads_row: true, ..Value::default() };
        for column in relation.columns.iter().map(|id| &self.columns[*id]) {
            row.trace.absorb(column.name.as_deref().unwrap_or_default(), &column.trace);
        }
        if let Some(rest) = &relation.unknown_columns {
            row.trace.absorb(ANY_COLUMN, rest);
        }
        row
    }

    pub fn require(&mut self, parts: &[String]) -> Result<(Value, usize), Unproved> {
        self.lookup(parts).map_or_else(|| unproved(format!("the name {}", parts.join("."))), Ok)
    }
}

/// A value that is one of `candidates`, though which cannot be told.
pub fn one_of(mut candidates: Vec<Value>) -> Option<Value> {
    let mut value = candidates.pop()?;
    for candidate in &candidates {
        value.include(candidate);
        value.text = format!("?{}", value.text);
        value.is_opaque = true;
        value.data_type = None;
    }
    Some(value)
}

/// One of the columns of unknown names.
fn unknown_column(rest: &Trace, name: &str) -> Trace {
    // A second column of the same name is renamed to `name_1`, so such a name proves nothing.
    let may_be_renamed = name.rsplit_once('_').is_some_and(|(_, suffix)| suffix.parse::<u8>().is_ok());
    let narrow =
        |column: &String| if column == ANY_COLUMN && !may_be_renamed { name.to_owned() } else { column.clone() };
    Trace {
        digest: rest.digest.and(name),
        sources: rest.sources.iter().map(|(table, column)| (table.clone(), narrow(column))).collect(),
        volatile: rest.volatile.clone(),
    }
}
