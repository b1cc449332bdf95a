//! What an item of a table list names: a table, files, or a table function.

use std::ops::Range;

use super::{ENDS_TABLE_LIST, FileReference, Frame, References, TableReference, dotted_name};
use crate::sql::functions;
use crate::sql::tokens::{self, Kind, Token};
use crate::sql::{Dialect, TableId};

/// SQL that is quoted deeper counts as a source that cannot be watched.
const DEEPEST_QUOTING: usize = 8;
const FILE_EXTENSIONS: &str = "csv tsv parquet json jsonl ndjson xlsx gz zst duckdb ddb";
const CATALOGS: &str = "information_schema __tables__ __tables_summary__";

const FOLLOWS_TABLE: &[&str] = &[
    "join",
    "left",
    "right",
    "full",
    "inner",
    "cross",
    "natural",
    "semi",
    "anti",
    "asof",
    "positional",
    "on",
    "using",
    "pivot",
    "unpivot",
    "tablesample",
    "when",
    "to",
];

impl References {
    /// Notes the table, file or table function that starts at `start`.
    pub(super) fn note_source(&mut self, tokens: &[Token], start: usize, frames: &[Frame], in_from: bool) {
        let first = &tokens[start];
        let is_google = self.dialect == Dialect::GoogleSql;
        if first.kind == Kind::Text && !is_google {
            if first.value.contains(['.', '/']) {
                self.files.push(FileReference::new(&first.value, first.range.clone()));
            } else {
                self.note_table(&[&first.value], first.range.clone(), false);
            }
            return;
        }
        let name = dotted_name(&tokens[start..]);
        let Some(last) = name.last() else { return };
        let parts: Vec<&str> = name.iter().step_by(2).map(|part| part.value.as_str()).collect();
        let next = tokens.get(start + name.len());
        let path = parts.join(".");
        if in_from && next.is_some_and(|next| next.is("(")) {
            let known = self.files.len();
            self.note_table_function(&last.value, &tokens[start + name.len()..]);
            if let ([only], true) = (&mut self.files[known..], last.is("glob")) {
                only.listing = Some(tokens::extent(&tokens[start..=tokens::closing(tokens, start + name.len())]));
            }
        } else if is_google && parts.iter().any(|part| functions::lists(CATALOGS, &part.to_ascii_lowercase())) {
            self.catalogs.push(TableReference::new(&parts, tokens::extent(name), false));
        } else if !is_google && names_file(&path) {
            self.files.push(FileReference { pattern: path, range: tokens::extent(name), listing: None });
        } else if !frames.iter().any(|frame| frame.ctes.contains(&path.to_ascii_lowercase())) {
            self.note_table(&parts, tokens::extent(name), in_from && !next.is_some_and(starts_alias));
        }
        if is_google {
            self.note_alias(&last.value, first.range.start);
        }
    }

    pub(super) fn note_alias(&mut self, name: &str, place: usize) {
        self.aliases.entry(name.to_ascii_lowercase()).or_default().insert(place);
    }

    fn note_table(&mut self, parts: &[&str], range: Range<usize>, names_its_columns: bool) {
        self.tables.push(TableReference::new(parts, range, names_its_columns));
    }

    /// `call` starts at the opening parenthesis.
    fn note_table_function(&mut self, name: &str, call: &[Token]) {
        if functions::generates_rows(name) {
            return;
        }
        let arguments =
            if self.dialect == Dialect::DuckDb { literal_arguments(call, name == "query_table") } else { None };
        match arguments {
            Some(paths) if functions::reads_files(name) => self.files.extend(paths),
            Some(names) if name == "query_table" => {
                for source in names {
                    match names_file(&source.pattern) {
                        true => self.files.push(source),
                        false => self.note_table(&source.pattern.split('.').collect::<Vec<_>>(), 0..0, false),
                    }
                }
            }
            Some(queries) if name == "query" && self.quoting < DEEPEST_QUOTING => {
                for all in queries.iter().filter_map(|query| tokens::tokenize(&query.pattern, Dialect::DuckDb).ok()) {
                    let inner = Self::quoted_within(self.quoting + 1, &all, Dialect::DuckDb);
                    self.tables.extend(inner.tables.into_iter().map(|table| TableReference { range: 0..0, ..table }));
                    self.files.extend(inner.files.into_iter().map(|file| FileReference { range: 0..0, ..file }));
                    self.volatile = self.volatile.take().or(inner.volatile);
                    self.unversioned = self.unversioned.take().or(inner.unversioned);
                    self.table_functions.extend(inner.table_functions);
                    self.functions.extend(inner.functions);
                    self.computes_table_names |= inner.computes_table_names;
                }
            }
            _ if functions::reads_files(name) || functions::lists("query query_table", name) => {
                self.computes_table_names |= !functions::reads_files(name);
                self.unversioned.get_or_insert_with(|| format!("{name}()"));
            }
            _ => drop(self.table_functions.insert(name.to_ascii_lowercase())),
        }
    }
}

/// The first argument of a call, if it is a constant string or a list of them. Each is given as a
/// path, though it may name a table or hold a query. With `takes_names`, a bare name is a string too.
fn literal_arguments(call: &[Token], takes_names: bool) -> Option<Vec<FileReference>> {
    let (inside, end) = if call.get(1)?.is("[") {
        let close = tokens::closing(call, 1);
        (call.get(2..close)?, close + 1)
    } else {
        let end = call.iter().position(|token| token.is_any(&[",", ")"]))?;
        (&call[1..end], end)
    };
    // The engine takes a quoted name for a string here.
    let is_string = |token: &Token| matches!(token.kind, Kind::Text | Kind::QuotedName);
    let joined = |item: &[Token]| {
        let pieces = item.split(|token| token.is("||")).map(|piece| match piece {
            [only] if is_string(only) => Some(only.value.clone()),
            [_, ..] if takes_names && dotted_name(piece).len() == piece.len() => {
                Some(piece.iter().map(|token| token.value.as_str()).collect())
            }
            _ => None,
        });
        Some(FileReference::new(&pieces.collect::<Option<String>>()?, tokens::extent(item)))
    };
    let items = inside.split(|token| token.is(",")).filter(|item| !item.is_empty());
    call.get(end)?.is_any(&[",", ")"]).then(|| items.map(joined).collect()).flatten()
}

impl TableReference {
    fn new(parts: &[&str], range: Range<usize>, names_its_columns: bool) -> Self {
        let id = TableId::from_parts(parts);
        let parts = parts.iter().map(|part| (*part).to_owned()).collect();
        Self { id, parts, range, names_its_columns }
    }
}

impl FileReference {
    fn new(path: &str, range: Range<usize>) -> Self {
        Self {
            pattern: path.strip_prefix("file://").filter(|path| path.starts_with('/')).unwrap_or(path).to_owned(),
            range,
            listing: None,
        }
    }
}

fn names_file(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, end)| functions::lists(FILE_EXTENSIONS, &end.to_ascii_lowercase()))
}

/// Whether the token after an item of a `FROM` clause gives it a name.
pub fn starts_alias(next: &Token) -> bool {
    next.is_name() && !next.is_any(ENDS_TABLE_LIST) && !next.is_any(FOLLOWS_TABLE)
}
