//! The places where DuckDB's SQL reads files of one format, with the options that it gives.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Dialect;
use super::references::References;
use super::tokens::{self, SyntaxError, Token};
use crate::sql::{identifier, literal};

/// A call to a reader, or a path that stands for one.
pub struct Read {
    pub patterns: Vec<String>,
    /// Each with the first token of its value.
    pub options: BTreeMap<String, String>,
    pub range: Range<usize>,
    /// `None` for a bare path.
    reader: Option<String>,
    /// The name by which the query knows the rows, unless an alias follows.
    implied_alias: Option<String>,
}

impl Read {
    pub fn all_in(sql: &str, readers: &[&str], extensions: &[&str]) -> Result<Vec<Self>, SyntaxError> {
        let lowercase = sql.to_ascii_lowercase();
        if !extensions.iter().any(|extension| lowercase.contains(extension)) {
            return Ok(Vec::new());
        }
        Self::matching(sql, |reader, extension| match reader {
            Some(reader) => readers.contains(&reader),
            None => extensions.contains(&extension),
        })
    }

    /// The calls to readers of any format.
    pub fn calls_in(sql: &str) -> Result<Vec<Self>, SyntaxError> {
        Self::matching(sql, |reader, _| reader.is_some())
    }

    /// `is_meant` is given the reader that is called, and a bare path's extension.
    fn matching(sql: &str, is_meant: impl Fn(Option<&str>, &str) -> bool) -> Result<Vec<Self>, SyntaxError> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        let files = References::in_tokens(&all, Dialect::DuckDb).spelled_as_in(sql).files;
        let copies_a_table = matches!(&all[..], [verb, subject, ..] if verb.is("copy") && !subject.is("("));
        let mut reads = Vec::new();
        let mut next = 0;
        while let Some(token) = all.get(next)
            && !copies_a_table
        {
            let is_call =
                all.get(next + 1).is_some_and(|next| next.is("(")) && super::functions::reads_files(&token.value);
            let own = &all[next..=if is_call { tokens::closing(&all, next + 1) } else { next }];
            let follows_keyword = next > 0 && all[next - 1].is_any(&["from", "join", ","]);
            next += own.len();
            let range = tokens::extent(own);
            let within = files.iter().filter(|file| file.range.start >= range.start && file.range.end <= range.end);
            let patterns: Vec<String> =
                within.filter(|file| !file.range.is_empty()).map(|file| file.pattern.clone()).collect();
            let mut name_parts = token
                .value
                .trim_end_matches(".gz")
                .trim_end_matches(".GZ")
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .split('.');
            let name = name_parts.next().unwrap_or_default();
            let extension = name_parts.next_back().unwrap_or_default();
            let reader = is_call.then(|| token.value.clone());
            if is_meant(reader.as_deref(), &extension.to_lowercase()) && follows_keyword && !patterns.is_empty() {
                let implied_alias = (!all.get(next).is_some_and(super::references::starts_alias))
                    .then(|| if name.is_empty() { extension } else { name }.to_owned());
                reads.push(Self { patterns, options: options_of(own), range, reader, implied_alias });
            }
        }
        Ok(reads)
    }

    pub fn has_any(&self, options: &[&str]) -> bool {
        options.iter().any(|option| self.options.contains_key(*option))
    }

    pub fn number(&self, option: &str) -> Option<usize> {
        self.options.get(option)?.parse().ok()
    }

    /// The column that the call adds for the path of each row's file.
    pub fn filename_column(&self) -> Option<&str> {
        match self.options.get("filename").map(String::as_str) {
            None if matches!(self.reader.as_deref(), Some("read_text" | "read_blob")) => Some("filename"),
            None | Some("false" | "0") => None,
            Some("true" | "1") => Some("filename"),
            named => named,
        }
    }

    /// What can stand in its place: a call to `reader` with further options, and perhaps a filter.
    pub fn respelled(&self, sql: &str, reader: &str, options: &[String], filter: Option<String>) -> String {
        let start = match self.reader.is_some() {
            true => sql[self.range.start..self.range.end - 1].to_owned(),
            false => format!("{reader}({}", literal(&self.patterns[0])),
        };
        let call = options.iter().fold(start, |call, option| format!("{call}, {option}")) + ")";
        let rows = filter.map_or_else(|| call.clone(), |filter| format!("(SELECT * FROM {call} WHERE {filter})"));
        self.named(rows)
    }

    /// `rows`, under the name by which the query knows those of the read.
    pub fn named(&self, rows: String) -> String {
        self.implied_alias.iter().fold(rows, |rows, alias| format!("{rows} AS {}", identifier(alias)))
    }
}

fn options_of(call: &[Token]) -> BTreeMap<String, String> {
    let given =
        call.windows(4).filter(|four| four[0].is(",") && four[1].is_name() && four[2].is_any(&["=", ":=", "=>"]));
    given.map(|four| (four[1].value.to_ascii_lowercase(), four[3].value.clone())).collect()
}
