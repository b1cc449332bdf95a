//! An action's SQL as the rest of the compiler must be given it.

use std::sync::LazyLock;

use regex::Regex;

use super::config::Config;
use crate::compile::analysis;
use crate::graph::Script;
use crate::sql::limits::{self, LONGEST_SQL};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{Dialect, google, identifier};

type Result<T> = std::result::Result<T, SyntaxError>;

/// GoogleSQL that is to be translated stays as it is written.
pub struct Speller<'a> {
    pub config: &'a Config,
}

impl Speller<'_> {
    fn dialect(&self) -> Dialect {
        if self.config.is_translated { Dialect::GoogleSql } else { Dialect::of_project(self.config.home.as_ref()) }
    }

    pub fn with_names(&self, sql: &str) -> Result<String> {
        match &self.config.home {
            Some(home) => google::names::qualify(sql, home, |_| false),
            None if self.config.is_translated => Ok(sql.to_owned()),
            None => for_duckdb(sql),
        }
    }

    /// `query` is `None` for an operation.
    pub fn script(&self, before: &[String], query: Option<&str>, after: &[String]) -> Result<Script> {
        let query = query.map(|query| self.query(query)).transpose()?.unwrap_or_default();
        Ok(Script { before: self.statements(before)?, query, after: self.statements(after)? })
    }

    pub fn query(&self, sql: &str) -> Result<String> {
        check_length(sql)?;
        analysis::single_query(self.with_names(sql)?.trim_start(), self.dialect())
    }

    /// `None` where the engine has no expression for it.
    pub fn partitioning(&self, sql: &str) -> Option<String> {
        match self.dialect() {
            Dialect::DuckDb => partition_expression(sql),
            Dialect::GoogleSql => Some(sql.to_owned()),
        }
    }

    /// DuckDB does without the statements that set a system variable, such as a label.
    fn statements(&self, pieces: &[String]) -> Result<Vec<String>> {
        static SYSTEM_VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^set\s+@@").expect("valid pattern"));
        let script = joined(pieces);
        check_length(&script)?;
        if self.config.is_translated {
            return Ok(Vec::from_iter((!script.trim().is_empty()).then_some(script)));
        }
        let mut statements = analysis::hook_statements(&self.with_names(&script)?, self.dialect())?;
        statements.retain(|sql| self.dialect() == Dialect::GoogleSql || !SYSTEM_VARIABLE.is_match(sql));
        Ok(statements)
    }
}

/// As one script, since a block can span several pieces.
pub fn joined(pieces: &[String]) -> String {
    Vec::from_iter(pieces.iter().map(|piece| piece.trim_end().trim_end_matches(';'))).join("\n;\n")
}

fn check_length(sql: &str) -> Result<()> {
    if sql.len() > LONGEST_SQL { Err(SyntaxError { line: 1, message: limits::too_long() }) } else { Ok(()) }
}

/// Respells the names in backticks, which is how `ref` writes them.
fn for_duckdb(sql: &str) -> Result<String> {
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
