//! Makes a node of a Dataform action whose SQL is written for DuckDB.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::action::{IncrementalStrategy, List, OnSchemaChange, Target};
use super::link::Linked;
use super::sqlx;
use crate::compile::analysis::{self, Draft, Pass, Prelude};
use crate::compile::rendered::Rendered;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Kind, Loading, Node, SchemaChange, Script, Strategy, Test};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{DEFAULT_SCHEMA, TableId, TableName, identifier};

/// A dataset is a schema. DuckDB has one database, so the project is left out.
pub fn table_of(target: &Target) -> TableName {
    TableName::new(target.schema.as_deref().unwrap_or(DEFAULT_SCHEMA), &target.name)
}

/// Respells the names in backticks, which is how `ref` writes them.
pub fn for_duckdb(sql: &str) -> Result<String, SyntaxError> {
    if !sql.contains('`') {
        return Ok(sql.to_owned());
    }
    let all = tokens::tokenize(sql)?;
    let edits = all.iter().filter(|token| sql[token.range.clone()].starts_with('`')).map(|name| {
        let parts: Vec<String> = name.value.split('.').map(identifier).collect();
        (name.range.clone(), parts[parts.len().saturating_sub(2)..].join("."))
    });
    Ok(tokens::splice(sql, edits))
}

/// The statements of some pieces, less those that set a BigQuery system variable such as a label.
fn statements<'a>(pieces: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>, SyntaxError> {
    static SYSTEM_VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)^set\s+@@").expect("valid pattern"));
    let each = pieces.into_iter().map(|piece| analysis::hook_statements(&for_duckdb(piece)?));
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat().into_iter().filter(|sql| !SYSTEM_VARIABLE.is_match(sql)).collect())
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

pub struct Maker<'a> {
    pub prelude: &'a Prelude,
    pub is_dev: bool,
    /// Without it, a node has its place in the graph and no SQL.
    pub can_run: bool,
}

impl Maker<'_> {
    pub fn table(&self, target: &Target) -> TableName {
        let mut table = table_of(target);
        // Where nothing runs, two projects may hold the same dataset.
        if let Some(database) = target.database.as_ref().filter(|_| !self.can_run) {
            table.schema = format!("{database}.{}", table.schema);
        }
        table
    }

    pub fn node(&self, linked: &Linked, source: &Arc<str>) -> Result<Node, Diagnostic> {
        let (action, fields) = (&linked.action, &linked.action.fields);
        let is_sqlx = self.can_run && fields.file_name.ends_with(".sqlx") && fields.parent_action.is_none();
        let line = is_sqlx.then(|| sqlx::first_sql_line(&fields.file_name, source)).flatten().unwrap_or(1);
        let error =
            |message: String| Diagnostic::new(&fields.file_name, line, format!("{}: {message}", linked.target.name));
        let kind = match (action.list, fields.table_type.as_str()) {
            (List::Tables, "incremental") => Kind::Incremental,
            (List::Tables, "table") => Kind::Table,
            (List::Tables, _) => Kind::View,
            (List::Assertions, _) => Kind::Assertion,
            _ => Kind::Operation,
        };
        let hosted = match action.list {
            List::Notebooks => Some("a notebook"),
            List::DataPreparations => Some("a data preparation"),
            _ => fields.jit_code.as_ref().map(|_| "compiled just in time"),
        };
        let (table, mut draft) = (self.table(&linked.target), Draft::new(self.prelude));
        let rendered = match self.can_run && hosted.is_none() && !fields.disabled {
            true => {
                self.rendered(linked, kind).and_then(|rendered| rendered.analyse(kind, &mut draft).map(|()| rendered))
            }
            false => draft.query(Pass::Full, "SELECT NULL").map(|()| Rendered::default()),
        };
        let rendered = rendered.map_err(|fault| error(fault.message))?;
        if let Some(statement) = draft.outside_write().filter(|_| self.is_dev) {
            let start = statement.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
            return Err(error(format!("`{start} …` may write outside the dev warehouse"))
                .hint("disable the action when a variable says that this is dev"));
        }
        // What an operation reads and writes cannot be told, so each edge to or from one carries change.
        let edges = linked.dependencies.iter().filter(|(_, list)| {
            self.can_run && *list != List::Assertions && (kind == Kind::Operation || *list == List::Operations)
        });
        draft.read_on_the_side(edges.map(|(target, _)| table_of(target).id()));
        let mut node = rendered.into_node(draft, &linked.target.name, table, &fields.file_name, kind);
        node.after =
            linked.dependencies.iter().map(|(target, _)| self.table(target).id()).collect::<BTreeSet<TableId>>();
        (node.source, node.line) = (source.clone(), line);
        (node.tags, node.description) = (fields.tags.clone(), action.description().map(str::to_owned));
        node.policy.is_protected = fields.protected;
        node.policy.disabled = hosted
            .map(|what| format!("it is {what}, which only the hosted service can run"))
            .or(fields.disabled.then(|| "it is disabled".to_owned()));
        if kind == Kind::Assertion {
            let (query, reads) = (format!("SELECT * FROM {}", node.table()), [node.id.clone()].into());
            node.tests.push(Test {
                name: node.name().to_owned(),
                query,
                file: fields.file_name.clone(),
                line,
                logic: Digest::default(),
                reads,
            });
        }
        Ok(node)
    }

    fn rendered(&self, linked: &Linked, kind: Kind) -> Result<Rendered, SyntaxError> {
        let fields = &linked.action.fields;
        if kind == Kind::Operation {
            return Ok(Rendered {
                full: Script { before: statements(&fields.queries)?, ..Script::default() },
                ..Rendered::default()
            });
        }
        let query = |sql: &Option<String>| {
            let sql = sql.as_deref().unwrap_or_default();
            // An inline assertion quotes its conditions in BigQuery's way.
            let sql = if fields.parent_action.is_some() { sql.replace("\\'", "''") } else { sql.to_owned() };
            analysis::single_query(for_duckdb(&sql)?.trim_start())
        };
        let full = Script {
            before: statements(&fields.pre_ops)?,
            query: query(&fields.query)?,
            after: statements(&fields.post_ops)?,
        };
        if kind != Kind::Incremental {
            return Ok(Rendered { full, ..Rendered::default() });
        }
        let mut new_rows = query(&fields.incremental_query)?;
        if let Some(condition) = fields.incremental_where.as_ref().filter(|condition| !condition.trim().is_empty()) {
            new_rows =
                format!("SELECT * FROM ({new_rows}\n) AS subquery WHERE true AND ({}\n)", for_duckdb(condition)?);
        }
        let (before, after) = (
            statements(fields.incremental_pre_ops.iter().flatten())?,
            statements(fields.incremental_post_ops.iter().flatten())?,
        );
        let options = &fields.bigquery;
        let partition_by = options.partition_by.as_deref().and_then(partition_expression);
        let strategy = match (fields.incremental_strategy, &partition_by) {
            (Some(IncrementalStrategy::InsertOverwrite), Some(expression)) => Strategy::Overwrite(expression.clone()),
            (Some(IncrementalStrategy::InsertOverwrite), None) => {
                return Err(SyntaxError {
                    line: 1,
                    message: "insert_overwrite by RANGE_BUCKET is not supported on DuckDB".to_owned(),
                });
            }
            _ if fields.unique_key.is_empty() => Strategy::Append,
            _ => Strategy::Merge(fields.unique_key.clone()),
        };
        let conditions = options.update_partition_filter.iter().chain(&options.incremental_predicates);
        let loading = Loading {
            strategy,
            partition_by,
            refuses_rival_rows: true,
            replaces_only: conditions.map(|condition| for_duckdb(condition)).collect::<Result<_, _>>()?,
            on_schema_change: match fields.on_schema_change {
                OnSchemaChange::Ignore => SchemaChange::Ignore,
                OnSchemaChange::Fail => SchemaChange::Refuse,
                OnSchemaChange::Extend => SchemaChange::Extend,
                OnSchemaChange::Synchronize => SchemaChange::Synchronize,
            },
        };
        Ok(Rendered { full, incremental: Some(Script { before, query: new_rows, after }), loading })
    }
}
