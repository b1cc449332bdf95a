//! An action's SQL as its engine must be given it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::config::Config;
use crate::compile::analysis;
use crate::graph::Script;
use crate::sql::limits::{self, LONGEST_SQL};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::translate::{Translator, Untranslatable};
use crate::sql::{Dialect, google, identifier};

type Result<T, Error = Untranslatable> = std::result::Result<T, Error>;

pub struct Speller<'a> {
    config: &'a Config,
    translator: Translator,
}

impl<'a> Speller<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, translator: Translator::default() }
    }

    pub fn passed_over(self) -> BTreeSet<&'static str> {
        self.translator.passed_over
    }

    fn dialect(&self) -> Dialect {
        Dialect::of_project(self.config.home.as_ref())
    }

    fn with_names(&self, sql: &str) -> Result<String, SyntaxError> {
        self.config.home.as_ref().map_or_else(|| for_duckdb(sql), |home| google::names::qualify(sql, home, |_| false))
    }

    /// `query` is `None` for an operation.
    pub fn script(&mut self, before: &[String], query: Option<&str>, after: &[String]) -> Result<Script> {
        self.translator.start_script();
        let mut before = self.statements(before)?;
        let (guards, query) = query.map(|query| self.query(query)).transpose()?.unwrap_or_default();
        before.extend(guards);
        Ok(Script { before, query, after: self.statements(after)? })
    }

    /// With the statements that must run before it.
    pub fn query(&mut self, sql: &str) -> Result<(Vec<String>, String)> {
        check_length(sql)?;
        match self.config.is_translated {
            true => self.translator.whole_query(sql),
            false => Ok((Vec::new(), analysis::single_query(self.with_names(sql)?.trim_start(), self.dialect())?)),
        }
    }

    pub fn condition(&mut self, sql: &str) -> Result<String> {
        if self.config.is_translated { self.translator.whole_expression(sql) } else { Ok(self.with_names(sql)?) }
    }

    /// `None` where the engine has no expression for it.
    pub fn partitioning(&mut self, sql: &str) -> Option<String> {
        match self.dialect() {
            _ if self.config.is_translated => self.translator.whole_expression(sql).ok(),
            Dialect::DuckDb => partition_expression(sql),
            Dialect::GoogleSql => Some(sql.to_owned()),
        }
    }

    /// DuckDB does without the statements that set a system variable, such as a label.
    fn statements(&mut self, pieces: &[String]) -> Result<Vec<String>> {
        static SYSTEM_VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^set\s+@@").expect("valid pattern"));
        // A block can span several pieces.
        let script = Vec::from_iter(pieces.iter().map(|piece| piece.trim_end().trim_end_matches(';'))).join("\n;\n");
        check_length(&script)?;
        if self.config.is_translated {
            return self.translator.script(&script);
        }
        let mut statements = analysis::hook_statements(&self.with_names(&script)?, self.dialect())?;
        statements.retain(|sql| self.dialect() == Dialect::GoogleSql || !SYSTEM_VARIABLE.is_match(sql));
        Ok(statements)
    }
}

fn check_length(sql: &str) -> Result<(), SyntaxError> {
    if sql.len() > LONGEST_SQL { Err(SyntaxError { line: 1, message: limits::too_long() }) } else { Ok(()) }
}

/// Respells the names in backticks, which is how `ref` writes them.
fn for_duckdb(sql: &str) -> Result<String, SyntaxError> {
    if !sql.contains('`') {
        return Ok(sql.to_owned());
    }
    let all = tokens::tokenize(sql, Dialect::DuckDb)?;
    let edits = all.iter().filter(|token| sql[token.range.clone()].starts_with('`')).map(|name| {
        let parts: Vec<String> = name.value.split('.').map(identifier).collect();
        (name.range.clone(), parts[parts.len().saturating_sub(2)..].join("."))
    });
    Ok(tokens::splice(sql, edits))
}

/// `partitionBy` as a DuckDB expression. Range buckets have none.
fn partition_expression(partition_by: &str) -> Option<String> {
    static TRUNCATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^\s*(?:date|datetime|timestamp)_trunc\s*\(\s*(\w+)\s*,\s*(\w+)\s*\)\s*$")
            .expect("valid pattern")
    });
    let is_bucketed = partition_by.to_ascii_lowercase().contains("range_bucket");
    (!is_bucketed).then(|| TRUNCATION.replace(partition_by, "date_trunc('$2', $1)").into_owned())
}
