//! Makes a node of a Dataform action.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::action::{IncrementalStrategy, List, OnSchemaChange};
use super::config::Config;
use super::link::Linked;
use super::spelling::Speller;
use super::sqlx;
use crate::compile::analysis::{Draft, Pass, Prelude};
use crate::compile::contained;
use crate::compile::rendered::{Fault, Rendered};
use crate::diagnostic::{Diagnostic, line_in_source};
use crate::digest::Digest;
use crate::graph::{Kind, Loading, Node, Profile, SchemaChange, Strategy, Test};
use crate::sql::TableId;
use crate::sql::tokens::SyntaxError;
use crate::sql::translate::Surroundings;

pub struct Maker<'a> {
    pub prelude: &'a Prelude,
    pub config: &'a Config,
    pub profile: Profile,
    /// Without it, a node has its place in the graph and no SQL.
    pub can_run: bool,
    /// Set if the actions are translated.
    pub surroundings: Option<&'a Arc<Surroundings>>,
}

impl Maker<'_> {
    pub fn node(&self, linked: &Linked, source: &Arc<str>) -> Result<Node, Diagnostic> {
        contained(&linked.action.fields.file_name, || self.make(linked, source))?
    }

    fn make(&self, linked: &Linked, source: &Arc<str>) -> Result<Node, Diagnostic> {
        let action = &linked.action;
        let fields = &linked.action.fields;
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
        let table = self.config.table(&linked.target);
        let has_sql = self.can_run && hosted.is_none() && !fields.disabled;
        let mut draft = Draft::translating(self.prelude, if has_sql { self.surroundings } else { None });
        let mut rendered = Rendered::default();
        if has_sql {
            let located = |Fault { error: fault, sql }| Diagnostic {
                line: line_in_source(source, &sql, fault.line).unwrap_or(line),
                ..error(fault.message)
            };
            rendered = self.rendered(linked, kind).map_err(|fault| located(fault.into()))?;
            rendered.analyse(kind, &mut draft).map_err(located)?;
        } else {
            draft.no_query(Pass::Full);
        }
        let pieces = draft.take_pieces();
        if self.profile.is_confined
            && let Some(statement) = draft.outside_write()
        {
            let start = crate::wording::first_words(statement);
            return Err(error(format!("`{start} …` may write outside the dev warehouse"))
                .hint("disable the action when a variable says that this is dev"));
        }
        // What an operation reads and writes cannot be told, so each edge to or from one carries change.
        let edges = linked.dependencies.iter().filter(|(_, list)| {
            self.can_run && *list != List::Assertions && (kind == Kind::Operation || *list == List::Operations)
        });
        draft.read_on_the_side(edges.map(|(target, _)| self.config.table(target).id()));
        let layout = self.config.home.as_ref().map(|_| action.layout()).unwrap_or_default();
        draft.lay_out(&layout);
        let mut node = rendered.into_node(draft, &linked.target.name, table, &fields.file_name, kind);
        node.layout = Arc::new(layout);
        node.after =
            linked.dependencies.iter().map(|(target, _)| self.config.table(target).id()).collect::<BTreeSet<TableId>>();
        node.source = source.clone();
        node.line = line;
        node.tags = fields.tags.clone();
        node.description = action.description().map(str::to_owned);

        node.policy
            .passed_over
            .extend((self.config.is_translated && !action.layout().is_plain()).then_some("table options"));
        node.policy.is_protected = fields.protected;
        node.policy.disabled = hosted
            .map(|what| format!("it is {what}, which only the hosted service can run"))
            .or(fields.disabled.then(|| "it is disabled".to_owned()));
        if kind == Kind::Assertion {
            let query = format!("SELECT * FROM {}", node.table());
            let reads = [node.id.clone()].into();
            node.tests.push(Test {
                name: node.name().to_owned(),
                query,
                file: fields.file_name.clone(),
                line,
                logic: Digest::default(),
                reads,
                files: Vec::new(),
                hidden: Default::default(),
            });
        }
        match pieces {
            Some(pieces) => pieces.attach_to(node),
            None => Ok(node),
        }
    }

    fn rendered(&self, linked: &Linked, kind: Kind) -> Result<Rendered, SyntaxError> {
        let fields = &linked.action.fields;
        let speller = Speller { config: self.config };
        let empty = Rendered { is_for_translation: self.config.is_translated, ..Rendered::default() };
        if kind == Kind::Operation {
            return Ok(Rendered { full: speller.script(&fields.queries, None, &[])?, ..empty });
        }
        let mut query = fields.query.clone().unwrap_or_default();
        // An inline assertion quotes its conditions in BigQuery's way.
        if fields.parent_action.is_some() && self.config.home.is_none() && !self.config.is_translated {
            query = query.replace("\\'", "''");
        }
        let full = speller.script(&fields.pre_ops, Some(&query), &fields.post_ops)?;
        if kind != Kind::Incremental {
            return Ok(Rendered { full, ..empty });
        }
        let [before, after] = [&fields.incremental_pre_ops, &fields.incremental_post_ops]
            .map(|hooks| Vec::from_iter(hooks.iter().flatten().cloned()));
        let mut later =
            speller.script(&before, Some(fields.incremental_query.as_deref().unwrap_or_default()), &after)?;
        if let Some(condition) = fields.incremental_where.as_ref().filter(|condition| !condition.trim().is_empty()) {
            later.query = format!(
                "SELECT * FROM ({}\n) AS subquery WHERE true AND ({}\n)",
                later.query,
                speller.with_names(condition)?
            );
        }
        let options = &fields.bigquery;
        let partition_by = options.partition_by.as_deref().and_then(|sql| speller.partitioning(sql));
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
            replaces_only: conditions.map(|condition| speller.with_names(condition)).collect::<Result<_, _>>()?,
            on_schema_change: match fields.on_schema_change {
                OnSchemaChange::Ignore => SchemaChange::Ignore,
                OnSchemaChange::Fail => SchemaChange::Refuse,
                OnSchemaChange::Extend => SchemaChange::Extend,
                OnSchemaChange::Synchronize => SchemaChange::Synchronize,
            },
        };
        Ok(Rendered { full, incremental: Some(later), loading, ..empty })
    }
}
