//! Writes GoogleSQL as DuckDB's SQL. Each construct is known by name, and any other is an error.
//!
//! Where the result depends on a type, the text asks DuckDB for it, with `typeof` or
//! `cast_to_type`. DuckDB settles those when it binds the query, so no schema is needed here.

mod calls;
mod expression;
mod from;
mod literals;
mod outputs;
mod pivot;
mod query;
mod respell;
mod script;
mod statement;
mod structs;
mod subquery;
mod templates;
mod times;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use sqlparser::ast::{Ident, Spanned};
use sqlparser::dialect::BigQueryDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::limits::{self, DEEPEST_NESTING, LONGEST_SQL};
use super::tokens::SyntaxError;
use super::{identifier, literal};

/// While a hook has set this variable to false, the statements that follow it are skipped.
pub const RUNS: &str = "_downriver_runs";
/// A hook that sets this variable has the GoogleSQL in it run.
pub const EXECUTES: &str = "_downriver_executes";
/// Starts the name of each parameter of a macro.
const PARAMETER: &str = "_downriver_parameter_";

#[derive(Debug)]
pub struct Untranslatable {
    pub message: String,
    /// The line at fault, as it is in the SQL.
    pub line: String,
}

impl From<SyntaxError> for Untranslatable {
    fn from(error: SyntaxError) -> Self {
        Self { message: error.message, line: String::new() }
    }
}

type Result<T = String> = std::result::Result<T, Untranslatable>;

/// Translates the pieces of one script, in order.
#[derive(Default)]
pub struct Translator {
    /// What was left out because it matters only in BigQuery.
    pub passed_over: BTreeSet<&'static str>,
    /// The text that is being translated.
    text: String,
    /// In lower case, each with its type if it was given one.
    variables: BTreeMap<String, Option<String>>,
    temporary_functions: BTreeSet<String>,
    /// The tables and `UNNEST`s of each enclosing `FROM`.
    scopes: Vec<from::Scope>,
    /// Names that stand for an expression here: aliases, parameters, an array's element.
    bound: Vec<(String, String)>,
    /// Of the current statement: the variables and tables that it reads, and the names that it gives.
    variables_read: BTreeSet<String>,
    tables_read: BTreeSet<String>,
    aliases: BTreeSet<String>,
    serial: usize,
    /// How many expressions the current one is within.
    depth: usize,
}

fn lower(name: &Ident) -> String {
    name.value.to_lowercase()
}

fn quoted(name: &Ident) -> String {
    identifier(&name.value)
}

fn variable(name: &str) -> String {
    format!("getvariable({})", literal(name))
}

fn joined<T>(items: impl IntoIterator<Item = T>, mut each: impl FnMut(T) -> Result) -> Result {
    let mut list = String::new();
    for (index, item) in items.into_iter().enumerate() {
        list.extend([if index == 0 { "" } else { ", " }, &each(item)?]);
        if list.len() > LONGEST_SQL {
            return Err(Untranslatable { message: limits::too_long(), line: String::new() });
        }
    }
    Ok(list)
}

/// `start` and the text, if there is any.
fn clause(start: &str, text: Option<Result>) -> Result {
    Ok(text.transpose()?.filter(|text| !text.is_empty()).map(|text| format!(" {start} {text}")).unwrap_or_default())
}

impl Translator {
    pub fn start_script(&mut self) {
        *self = Self { passed_over: std::mem::take(&mut self.passed_over), ..Self::default() };
    }

    /// A query, with the statements that must run before it.
    pub fn whole_query(&mut self, sql: &str) -> Result<(Vec<String>, String)> {
        let query = self.parse(sql, Parser::parse_query)?;
        let query = self.query(&query, query::Shape::Table)?;
        Ok((self.take_guards(), query))
    }

    pub fn whole_expression(&mut self, sql: &str) -> Result {
        let expression = self.parse(sql, Parser::parse_expr)?;
        self.value(&expression)
    }

    pub fn whole_type(&mut self, sql: &str) -> Result {
        let data_type = self.parse(sql, Parser::parse_data_type)?;
        self.data_type(&data_type)
    }

    fn parse<T>(
        &mut self,
        sql: &str,
        read: fn(&mut Parser<'static>) -> std::result::Result<T, ParserError>,
    ) -> Result<T> {
        sql.clone_into(&mut self.text);
        let tokens = Tokenizer::new(&BigQueryDialect, sql).with_unescape(false).tokenize_with_location();
        let tokens = tokens.map_err(|error| self.error_at(error.location.line, error.message))?;
        limits::check_depth(&tokens).or_else(|error| self.refuse_at(error.line as u64, error.message))?;
        let mut parser = Parser::new(&BigQueryDialect)
            .with_recursion_limit(DEEPEST_NESTING)
            .with_tokens_with_locations(respell::for_the_parser(tokens));
        let result = read(&mut parser).and_then(|parsed| {
            while parser.consume_token(&Token::SemiColon) {}
            parser.expect_token(&Token::EOF).map(|_| parsed)
        });
        if matches!(result, Err(ParserError::RecursionLimitExceeded)) {
            let line = parser.get_current_token().span.start.line;
            return self.refuse_at(line, limits::too_deep());
        }
        result.map_err(|error| {
            let message = error.to_string();
            let (message, place) = message.split_once(" at Line: ").unwrap_or((&message, ""));
            let line = place.split(',').next().and_then(|line| line.parse().ok()).unwrap_or(1);
            self.error_at(
                line,
                format!("this GoogleSQL cannot be read: {}", message.trim_start_matches("sql parser error: ")),
            )
        })
    }

    fn error_at(&self, line: u64, message: String) -> Untranslatable {
        Untranslatable {
            message,
            line: self.text.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default().to_owned(),
        }
    }

    fn refuse<T>(&self, place: &impl Spanned, construct: impl Display) -> Result<T> {
        self.refuse_at(place.span().start.line, construct)
    }

    fn refuse_at<T>(&self, line: u64, construct: impl Display) -> Result<T> {
        Err(self.error_at(line, format!("{:.80} is not translated to DuckDB", construct.to_string())))
    }

    fn next_name(&mut self, purpose: &str) -> String {
        self.serial += 1;
        format!("_downriver_{purpose}_{}", self.serial)
    }

    /// Runs `work` with more names bound.
    fn binding<T>(&mut self, names: Vec<(String, String)>, work: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.bound.len();
        self.bound.extend(names);
        let result = work(self);
        self.bound.truncate(known);
        result
    }

    /// In GoogleSQL a column hides a variable. Here it would not, so these statements fail if one does.
    fn take_guards(&mut self) -> Vec<String> {
        self.aliases.clear();
        let variables = std::mem::take(&mut self.variables_read);
        let tables = std::mem::take(&mut self.tables_read);
        let names = super::comma_list(variables.iter().map(|name| literal(name)));
        let guard = |table: &String| {
            let message = "column_name || ' is both a variable and a column; rename the variable'";
            format!("SELECT error({message}) FROM (DESCRIBE {table}) WHERE lower(column_name) IN ({names})")
        };
        if variables.is_empty() {
            return Default::default();
        }
        tables.iter().map(guard).collect()
    }
}
