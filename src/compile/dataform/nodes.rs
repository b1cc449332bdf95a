//! Makes a node of a Dataform action.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::action::{IncrementalStrategy, List, OnSchemaChange, Target};
use super::config::Config;
use super::link::Linked;
use super::sqlx;
use crate::compile::analysis::{self, Draft, Pass, Prelude};
use crate::compile::rendered::Rendered;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Kind, Loading, Node, SchemaChange, Script, Strategy, Test};
use crate::sql::tokens::{self, SyntaxError};
use crate::sql::{Dialect, TableId, TableName, google, identifier};

/// An action's SQL, with its tables named as the engine knows them.
pub fn for_engine(sql: &str, config: &Config) -> Result<String, SyntaxError> {
    match &config.home {
        Some(home) => google::names::qualify(sql, home, |_| false),
        None => for_duckdb(sql),
    }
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

pub struct Maker<'a> {
    pub prelude: &'a Prelude,
    pub config: &'a Config,
    pub is_dev: bool,
    /// Without it, a node has its place in the graph and no SQL.
    pub can_run: bool,
}

impl Maker<'_> {
    pub fn table(&self, target: &Target) -> TableName {
        let mut table = self.config.table(target);
        // Where nothing runs, two projects may hold the same dataset.
        if let Some(database) = target.database.as_ref().filter(|_| !self.can_run && table.project.is_none()) {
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
            _ if fields.bigquery.iceberg.is_some() && self.config.home.is_some() => Some("an Iceberg table"),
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
        draft.read_on_the_side(edges.map(|(target, _)| self.table(target).id()));
        let layout = self.config.home.as_ref().map(|_| action.layout()).unwrap_or_default();
        draft.lay_out(&layout);
        let mut node = rendered.into_node(draft, &linked.target.name, table, &fields.file_name, kind);
        node.layout = Arc::new(layout);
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

    /// The statements of some pieces. DuckDB does without those that set a system variable, such as a label.
    fn statements<'p>(&self, pieces: impl IntoIterator<Item = &'p String>) -> Result<Vec<String>, SyntaxError> {
        static SYSTEM_VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^set\s+@@").expect("valid pattern"));
        let dialect = self.prelude.dialect();
        // A block can span several pieces.
        let script =
            pieces.into_iter().map(|piece| piece.trim_end().trim_end_matches(';')).collect::<Vec<_>>().join("\n;\n");
        let mut statements = analysis::hook_statements(&for_engine(&script, self.config)?, dialect)?;
        statements.retain(|sql| dialect == Dialect::GoogleSql || !SYSTEM_VARIABLE.is_match(sql));
        Ok(statements)
    }

    fn rendered(&self, linked: &Linked, kind: Kind) -> Result<Rendered, SyntaxError> {
        let (fields, dialect) = (&linked.action.fields, self.prelude.dialect());
        if kind == Kind::Operation {
            return Ok(Rendered {
                full: Script { before: self.statements(&fields.queries)?, ..Script::default() },
                ..Rendered::default()
            });
        }
        let query = |sql: &Option<String>| {
            let sql = sql.as_deref().unwrap_or_default();
            // An inline assertion quotes its conditions in BigQuery's way.
            let sql = if fields.parent_action.is_some() && dialect == Dialect::DuckDb {
                sql.replace("\\'", "''")
            } else {
                sql.to_owned()
            };
            analysis::single_query(for_engine(&sql, self.config)?.trim_start(), dialect)
        };
        let full = Script {
            before: self.statements(&fields.pre_ops)?,
            query: query(&fields.query)?,
            after: self.statements(&fields.post_ops)?,
        };
        if kind != Kind::Incremental {
            return Ok(Rendered { full, ..Rendered::default() });
        }
        let mut new_rows = query(&fields.incremental_query)?;
        if let Some(condition) = fields.incremental_where.as_ref().filter(|condition| !condition.trim().is_empty()) {
            new_rows = format!(
                "SELECT * FROM ({new_rows}\n) AS subquery WHERE true AND ({}\n)",
                for_engine(condition, self.config)?
            );
        }
        let (before, after) = (
            self.statements(fields.incremental_pre_ops.iter().flatten())?,
            self.statements(fields.incremental_post_ops.iter().flatten())?,
        );
        let options = &fields.bigquery;
        let partition_by = match dialect {
            Dialect::DuckDb => options.partition_by.as_deref().and_then(partition_expression),
            Dialect::GoogleSql => options.partition_by.clone(),
        };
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
            replaces_only: conditions.map(|condition| for_engine(condition, self.config)).collect::<Result<_, _>>()?,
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
