//! Turns one query for each of many files into a single query over all of them.
//!
//! That gives the same rows when the query is row-wise: each output row follows from one row of
//! the file. A column with the file's number is passed up through each `SELECT`, and tells them apart.

use std::ops::{ControlFlow, Range};

use sqlparser::ast::{
    Cte, Expr, GroupByExpr, JoinOperator, Query, Select, SetExpr, TableAlias, TableFactor, visit_expressions,
};

use super::functions::{self, Function};
use super::lineage::parse;
use super::reads::{Format, format_of_reader};
use super::references::{References, escape_glob};
use super::tokens::{self, Kind, Offsets, Token};
use super::{Dialect, comma_list, identifier, literal};

pub const FILE_INDEX: &str = "_downriver_file";

/// These look at other rows, or would take in the added column.
const NOT_ROW_WISE: &[&str] =
    &["over", "sample", "tablesample", "asof", "natural", "columns", "#", "unnamed_subquery", "file_index"];

/// Queries that are row-wise, and alike but for their strings.
pub struct Batch<'a> {
    sql: &'a str,
    /// The path or glob that each query reads.
    pub patterns: Vec<String>,
    /// Whether the reader is told its columns. Otherwise it takes those of the first file for all.
    pub has_given_columns: bool,
    pattern_place: Range<usize>,
    names_no_reader: bool,
    /// Each other string that differs, with its value in each query.
    strings: Vec<(Range<usize>, Vec<String>)>,
    /// Where each select list starts, the file's own last, and whether it is still to be written.
    lists: Vec<(usize, bool)>,
    /// What the query calls the file's rows.
    alias: String,
}

impl<'a> Batch<'a> {
    pub fn of(queries: &[&'a str]) -> Option<Self> {
        let sql = *queries.first()?;
        let all = tokens::tokenize(sql, Dialect::DuckDb).ok()?;
        let references = References::in_tokens(&all, Dialect::DuckDb);
        let [file] = references.files.as_slice() else { return None };
        let at = all.iter().position(|token| token.range == file.range && token.value == file.pattern)?;
        let given_columns = all.windows(2).position(|two| two[0].is("columns") && two[1].is("="));
        let is_not_row_wise =
            |(place, token): (usize, &Token)| token.is_any(NOT_ROW_WISE) && Some(place) != given_columns;
        require(references.unversioned.is_none() && !all.iter().enumerate().any(is_not_row_wise))?;

        let query = &*parse::query(sql, Dialect::DuckDb).ok()?;
        let mut chain = Chain::default();
        let (reader, alias) = chain.follow(query)?;
        let names_no_reader = reader == file.pattern && reader.ends_with(".parquet");
        let format = format_of_reader(&reader.to_lowercase());
        let has_given_columns = given_columns.is_some() && matches!(format, Some(Format::Csv | Format::Json));
        let calls_reader = (has_given_columns || format == Some(Format::Parquet)) && all[at - 1].is("(");
        require((names_no_reader || calls_reader) && chain.is_read_once(&all) && calls_only_builtins(query))?;

        let mut strings = strings_in(queries, &all)?;
        let patterns = strings.remove(strings.iter().position(|(place, _)| *place == file.range)?).1;
        strings.retain(|(_, values)| values.iter().any(|value| *value != values[0]));
        let lists = chain.selects.iter().map(|select| {
            let start = Offsets::new(sql).of(select.select_token.0.span.start);
            match all.iter().find(|token| token.range.start == start)? {
                word if word.is("select") => Some((word.range.end, false)),
                word => word.is("from").then_some((start, true)),
            }
        });
        let lists = lists.collect::<Option<_>>()?;
        let pattern_place = file.range.clone();
        let alias = identifier(alias.unwrap_or(if names_no_reader { "read_parquet" } else { reader }));
        // The added column is made from the hidden one for a file's name.
        let is_filename = |token: &Token| token.kind == Kind::Text && token.value.eq_ignore_ascii_case("filename");
        require(!all.iter().any(is_filename))?;
        Some(Self { sql, patterns, has_given_columns, pattern_place, names_no_reader, strings, lists, alias })
    }

    /// The query over `files`, each given with the place of its own query. The result has
    /// further columns, whose names start with [`FILE_INDEX`].
    pub fn over(&self, files: &[(usize, String)]) -> String {
        let paths = format!("[{}]", comma_list(files.iter().map(|(_, path)| literal(&escape_glob(path)))));
        // The engine's own `file_index` counts only the files that a filter has left.
        let names = comma_list(files.iter().map(|(_, path)| literal(path)));
        let number = format!("enum_code({}.filename::ENUM({names})) AS {FILE_INDEX}", self.alias);
        let additions = self.lists.iter().rev().enumerate().map(|(level, (start, is_unwritten))| {
            let column = if level == 0 { &number } else { FILE_INDEX };
            (*start..*start, if *is_unwritten { format!("SELECT {column}, * ") } else { format!(" {column},") })
        });
        let source = if self.names_no_reader { format!("read_parquet({paths})") } else { paths };
        let strings = self
            .strings
            .iter()
            .map(|(place, values)| (place.clone(), by_file(files.iter().map(|(query, _)| values[*query].as_str()))));
        let edits = strings.chain(additions).chain([(self.pattern_place.clone(), source)]);
        tokens::splice(self.sql, edits)
    }
}

/// An expression that gives, for a row of the first file, the first value, and so on.
pub fn by_file<'v>(values: impl Iterator<Item = &'v str>) -> String {
    let values = Vec::from_iter(values);
    // The engine makes a list anew for each file, and one long string only once.
    match values.first().map(|first| first.len()) {
        Some(length) if values.iter().all(|value| value.len() == length && value.is_ascii()) => {
            format!("substr({}, {FILE_INDEX}::BIGINT * {length} + 1, {length})", literal(&values.concat()))
        }
        _ => format!("([{}][{FILE_INDEX}::BIGINT + 1])", comma_list(values.into_iter().map(literal))),
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// The place of each string in the first query, with its value in each. `None` if all else is not the same.
fn strings_in(queries: &[&str], first: &[Token]) -> Option<Vec<(Range<usize>, Vec<String>)>> {
    let places = first.iter().filter(|token| token.kind == Kind::Text).map(|token| token.range.clone());
    let mut strings: Vec<_> = places.map(|place| (place, Vec::with_capacity(queries.len()))).collect();
    for query in queries {
        let own = tokens::tokenize(query, Dialect::DuckDb).ok()?;
        let is_alike = |(one, other): (&Token, &Token)| {
            one.kind == other.kind
                && (one.kind == Kind::Text || query[one.range.clone()] == queries[0][other.range.clone()])
        };
        require(own.len() == first.len() && own.iter().zip(first).all(is_alike))?;
        for ((_, values), token) in strings.iter_mut().zip(own.iter().filter(|token| token.kind == Kind::Text)) {
            values.push(token.value.clone());
        }
    }
    Some(strings)
}

/// A macro could hide a window. An aggregate over the file's rows does not bind beside the added column.
fn calls_only_builtins(query: &Query) -> bool {
    let visit = visit_expressions(query, |expression| match expression {
        Expr::Function(call) => {
            let name = call.name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
            match functions::classify(&name.unwrap_or_default(), Dialect::DuckDb) {
                Function::Unknown => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        }
        _ => ControlFlow::Continue(()),
    });
    visit.is_continue()
}

/// The `SELECT`s through which the file's rows pass, each reading the next as its first table.
#[derive(Default)]
struct Chain<'q> {
    selects: Vec<&'q Select>,
    unread_ctes: Vec<&'q Cte>,
    /// Each CTE and alias on the way, once for each place where it should stand.
    names: Vec<&'q str>,
}

impl<'q> Chain<'q> {
    /// Gives the name of the table or function at the end, and its alias.
    fn follow(&mut self, query: &'q Query) -> Option<(&'q str, Option<&'q str>)> {
        use JoinOperator::{Anti, CrossJoin, Inner, Join, Left, LeftOuter, Semi};
        require(query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none())?;
        self.unread_ctes.extend(query.with.iter().flat_map(|with| &with.cte_tables));
        let SetExpr::Select(select) = &*query.body else { return None };
        let is_ungrouped = matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        require(is_ungrouped && select.distinct.is_none() && select.having.is_none())?;
        require(select.from.iter().flat_map(|from| &from.joins).all(|join| {
            matches!(join.join_operator, Join(_) | Inner(_) | Left(_) | LeftOuter(_) | CrossJoin(_) | Semi(_) | Anti(_))
        }))?;
        self.selects.push(select);
        match &select.from.first()?.relation {
            TableFactor::Derived { subquery, alias, .. } => {
                alias.iter().try_for_each(|alias| self.note(alias))?;
                self.follow(subquery)
            }
            TableFactor::Table { name, alias, args, with_ordinality: false, .. } => {
                alias.iter().try_for_each(|alias| self.note(alias))?;
                let [name] = name.0.as_slice() else { return None };
                let name = name.as_ident()?.value.as_str();
                let is_meant = |cte: &&Cte| args.is_none() && cte.alias.name.value.eq_ignore_ascii_case(name);
                let Some(index) = self.unread_ctes.iter().position(is_meant) else {
                    return Some((name, alias.as_ref().map(|alias| alias.name.value.as_str())));
                };
                let cte = self.unread_ctes.remove(index);
                self.note(&cte.alias)?;
                self.names.push(name);
                self.follow(&cte.query)
            }
            _ => None,
        }
    }

    /// A list of column names would be shifted by the added column.
    fn note(&mut self, alias: &'q TableAlias) -> Option<()> {
        self.names.push(&alias.name.value);
        require(alias.columns.is_empty())
    }

    /// Any other mention of a name on the way is a second read of it, or a reference to its whole row.
    fn is_read_once(&self, all: &[Token]) -> bool {
        let is_mention = |(index, token): &(usize, &Token)| {
            let is_next = |offset: usize, text: &str| all.get(index + offset).is_some_and(|next| next.is(text));
            let is_in_call = || all[..*index].iter().rev().find(|earlier| earlier.is_any(&["(", "select"]));
            let is_packed = is_next(2, "*") && is_in_call().is_some_and(|opening| opening.is("("));
            token.is_name()
                && self.names.iter().any(|name| name.eq_ignore_ascii_case(&token.value))
                && (!is_next(1, ".") || is_packed)
        };
        all.iter().enumerate().filter(is_mention).count() == self.names.len()
    }
}
