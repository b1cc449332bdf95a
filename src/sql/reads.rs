//! The places where DuckDB's SQL reads files, with the options that it gives.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Dialect;
use super::references::{References, dotted_name};
use super::tokens::{self, Kind, SyntaxError, Token};
use crate::sql::{comma_list, identifier, literal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Csv,
    Json,
    Parquet,
}

/// A call to a reader, a path that stands for one, or a `COPY … FROM` of a CSV file.
pub struct Read {
    pub patterns: Vec<String>,
    pub format: Option<Format>,
    pub reader: String,
    pub options: BTreeMap<String, Argument>,
    pub range: Range<usize>,
    pub place: Place,
    /// The columns that are given to `replace`, which takes only text. None unless all rows come from this read.
    pub replaced_columns: Vec<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Place {
    /// In a `FROM` clause, where it has an alias or needs none.
    From,
    /// The same, where the query may know the rows by this name.
    Named(String),
    /// All of a `COPY` into a table. `columns` is a list in parentheses, or empty.
    Copy { table: String, columns: String },
}

/// The value of an option.
#[derive(Clone)]
pub struct Argument {
    pub sql: String,
    tokens: Vec<Token>,
}

impl Argument {
    fn of(sql: &str, tokens: &[Token]) -> Self {
        let sql = if tokens.is_empty() { "true" } else { &sql[tokens::extent(tokens)] };
        Self { sql: sql.to_owned(), tokens: tokens.to_vec() }
    }

    /// Its text, if it is one string, number or word.
    pub fn text(&self) -> Option<&str> {
        match self.tokens.as_slice() {
            [] => Some("true"),
            [only] => Some(&only.value),
            _ => None,
        }
    }

    pub fn flag(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    /// A string, or a list of them.
    pub fn texts(&self) -> Option<Vec<String>> {
        let items = match self.tokens.first()? {
            open if open.is("[") => tokens::split_at_commas(tokens::inside(&self.tokens, 0)),
            _ => vec![self.tokens.as_slice()],
        };
        items.into_iter().map(one_text).collect()
    }

    /// A struct whose values are strings or words, by its names in lower case.
    pub fn pairs(&self) -> Option<BTreeMap<String, String>> {
        let pair = |item: &[Token]| match item {
            [name, colon, value] if colon.is(":") => Some((name.value.to_lowercase(), value.value.clone())),
            _ => None,
        };
        let is_struct = self.tokens.first()?.is("{");
        is_struct.then(|| tokens::split_at_commas(tokens::inside(&self.tokens, 0)).into_iter().map(pair).collect())?
    }
}

fn one_text(item: &[Token]) -> Option<String> {
    match item {
        [only] if only.kind == Kind::Text => Some(only.value.clone()),
        _ => None,
    }
}

pub(super) fn format_of_reader(reader: &str) -> Option<Format> {
    match reader {
        "read_csv" | "read_csv_auto" => Some(Format::Csv),
        "read_json" | "read_json_auto" | "read_ndjson" | "read_ndjson_auto" => Some(Format::Json),
        "read_parquet" | "parquet_scan" => Some(Format::Parquet),
        _ => None,
    }
}

/// The name that a bare path's rows have, and the format that its extension gives.
fn name_and_format(path: &str) -> (&str, Option<Format>) {
    let mut parts = Vec::from_iter(path.rsplit('/').next().unwrap_or_default().split('.'));
    parts.pop_if(|last| ["gz", "zst"].contains(&last.to_ascii_lowercase().as_str()));
    let format = match parts.last().map(|last| last.to_ascii_lowercase()).as_deref() {
        Some("csv" | "tsv") => Some(Format::Csv),
        Some("json" | "jsonl" | "ndjson") => Some(Format::Json),
        Some("parquet") => Some(Format::Parquet),
        _ => None,
    };
    (parts.into_iter().find(|part| !part.is_empty()).unwrap_or_default(), format)
}

impl Read {
    pub fn all_in(sql: &str) -> Result<Vec<Self>, SyntaxError> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        let References { files, tables, .. } = References::in_tokens(&all, Dialect::DuckDb).spelled_as_in(sql);
        if files.is_empty() {
            return Ok(Vec::new());
        }
        if matches!(&all[..], [verb, subject, ..] if verb.is("copy") && !subject.is("(")) {
            return Ok(Vec::from_iter(Self::of_copy(sql, &all)));
        }
        let mut reads = Vec::new();
        let mut next = 0;
        while let Some(token) = all.get(next) {
            let is_call = tokens::is_call(&all, next) && super::functions::reads_files(&token.value);
            let own = &all[next..=if is_call { tokens::closing(&all, next + 1) } else { next }];
            let follows_keyword = next > 0 && all[next - 1].is_any(&["from", "join", ","]);
            next += own.len();
            let range = tokens::extent(own);
            let within = files.iter().filter(|file| file.range.start >= range.start && file.range.end <= range.end);
            let patterns: Vec<String> =
                within.filter(|file| !file.range.is_empty()).map(|file| file.pattern.clone()).collect();
            if !follows_keyword || patterns.is_empty() {
                continue;
            }
            let (name, format, reader) = match name_and_format(&token.value) {
                _ if is_call => (token.value.as_str(), format_of_reader(&token.value), token.value.clone()),
                (name, Some(format)) => (name, Some(format), format!("read_{format}")),
                (_, None) => continue,
            };
            let has_alias = all.get(next).is_some_and(super::references::starts_alias);
            let is_alone = tables.is_empty() && files.len() == patterns.len();
            let is_mention = |word: &Token| word.is_name() && word.value.eq_ignore_ascii_case(name) && word != token;
            let needs_name = !has_alias && (files.len() > patterns.len() || all.iter().any(is_mention));
            let place = if needs_name { Place::Named(name.to_owned()) } else { Place::From };
            let replaced_columns = if is_alone { replaced_columns(&all) } else { Vec::new() };
            let arguments = tokens::split_at_commas(tokens::inside(own, 1));
            let options = options_of(sql, arguments.get(1..).unwrap_or_default());
            reads.push(Self { patterns, format, reader, options, range, place, replaced_columns });
        }
        Ok(reads)
    }

    fn of_copy(sql: &str, all: &[Token]) -> Option<Self> {
        let from = all.iter().position(|token| token.is("from"))?;
        let path = one_text(all.get(from + 1..from + 2)?)?;
        let rest = Vec::from_iter(all[from + 2..].iter().filter(|token| !token.is_any(&["with", ";"])).cloned());
        if rest.first().is_some_and(|first| !first.is("(")) {
            return None;
        }
        let mut options = options_of(sql, &tokens::split_at_commas(tokens::inside(&rest, 0)));
        let is_csv = match options.remove("format") {
            Some(format) => format.text()?.eq_ignore_ascii_case("csv"),
            None => name_and_format(&path).1.is_none_or(|format| format == Format::Csv),
        };
        let (table, columns) = all[1..from].split_at(dotted_name(&all[1..from]).len());
        is_csv.then(|| Self {
            patterns: vec![path],
            format: Some(Format::Csv),
            reader: "read_csv".to_owned(),
            options,
            range: tokens::extent(all),
            place: Place::Copy {
                table: sql[tokens::extent(table)].to_owned(),
                columns: sql[tokens::extent(columns)].to_owned(),
            },
            replaced_columns: Vec::new(),
        })
    }

    /// The option that has any of these names.
    pub fn option(&self, names: &[&str]) -> Option<&Argument> {
        names.iter().find_map(|name| self.options.get(*name))
    }

    /// The column that the call adds for the path of each row's file.
    pub fn filename_column(&self) -> Option<&str> {
        match self.options.get("filename") {
            None => matches!(self.reader.as_str(), "read_text" | "read_blob").then_some("filename"),
            Some(given) => given.flag().map_or(given.text(), |is_on| is_on.then_some("filename")),
        }
    }

    /// A call on `patterns`, with those of its own options that `keeps` names, and further ones.
    pub fn call(&self, patterns: &[String], keeps: impl Fn(&str) -> bool, further: &[String]) -> String {
        let source = match patterns {
            [only] => literal(only),
            _ => format!("[{}]", comma_list(patterns.iter().map(|pattern| literal(pattern)))),
        };
        let own = self.options.iter().filter(|(name, _)| keeps(name));
        let own = own.map(|(name, value)| format!("{} = {}", identifier(name), value.sql));
        format!("{}({})", self.reader, comma_list([source].into_iter().chain(own).chain(further.iter().cloned())))
    }

    /// What stands in the read's place and gives `rows`, which are a call or a subquery.
    pub fn replaced_by(&self, rows: &str) -> (Range<usize>, String) {
        let text = match &self.place {
            Place::From => rows.to_owned(),
            // An alias could not stand before `WITH ORDINALITY`, and a call has its reader's name anyway.
            Place::Named(name) if *name == self.reader && rows.starts_with(name) => rows.to_owned(),
            Place::Named(name) => format!("{rows} AS {}", identifier(name)),
            Place::Copy { table, columns } => format!("INSERT INTO {table} {columns} SELECT * FROM {rows}"),
        };
        (self.range.clone(), text)
    }
}

/// Whether a query may do more with one of these columns of its files than pass it on with a star.
pub fn may_compute_with(sql: &str, columns: &[String]) -> bool {
    let Ok(all) = tokens::tokenize(sql, Dialect::DuckDb) else { return true };
    let takes_whole_rows =
        |place: usize| all[place].is_any(&["columns", "to_json", "row_to_json"]) && tokens::is_call(&all, place);
    let is_named =
        |place: usize| all[place].is_name() && columns.iter().any(|name| name.eq_ignore_ascii_case(&all[place].value));
    (0..all.len()).any(|place| takes_whole_rows(place) || is_named(place))
}

fn replaced_columns(all: &[Token]) -> Vec<String> {
    let column = |call: usize| {
        let name = dotted_name(all.get(call + 2..)?);
        let is_argument = all[call].is("replace") && all[call + 1].is("(") && all.get(call + 2 + name.len())?.is(",");
        Some(name.last().filter(|_| is_argument)?.value.to_lowercase())
    };
    (0..all.len()).filter_map(column).collect()
}

/// Each argument is a name and a value. In a call, a sign stands between them.
fn options_of(sql: &str, arguments: &[&[Token]]) -> BTreeMap<String, Argument> {
    let option = |argument: &&[Token]| {
        let (name, rest) = argument.split_first()?;
        let has_sign = rest.first().is_some_and(|sign| sign.is_any(&["=", ":=", "=>"]));
        Some((name.value.to_ascii_lowercase(), Argument::of(sql, &rest[usize::from(has_sign)..])))
    };
    arguments.iter().filter_map(option).collect()
}
