//! Makes a node of a Rill model or source.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_yaml::Value;

use super::keys::{self, Model, StrategyName};
use super::pieces::{ModelTemplate, Piece};
use super::project::Context;
use super::recipe::Recipe;
use super::resource::Resource;
use super::template::{Scope, Text};
use super::{checks, connectors, source};
use crate::compile::analysis::{Draft, Pass, Place};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{ChangeMode, Kind, Loading, Node, SchemaChange, Strategy};
use crate::sql::references::is_remote;
use crate::sql::{PLACEHOLDER, TableId, TableName, google};

pub fn node(
    context: &Context,
    resource: &Resource,
    is_source: bool,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Node, Vec<Diagnostic>> {
    // A model for another engine has that engine's keys, so say what is wrong before naming those.
    let names_file = connectors::check(context, resource).map_err(|error| vec![error])?;
    let model = keys::read(resource, warnings)?;
    let name = model.name.as_ref().map_or(resource.stem(), |name| &name.0);
    let name = model.namespace.as_ref().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}:{name}"));
    let mut scope = Scope::new(context, &name);
    scope.names_files =
        model.partitions.iter().flat_map(|partitions| &partitions.glob).any(|glob| glob.transform_sql.is_none());
    scope.temporary = resource.files.iter().flat_map(|file| google::names::temporary_names(&file.text)).collect();
    let table = context.prelude.table(model.output.table.as_ref().unwrap_or(&name));
    let builder = Builder { context, resource, model: &model, scope, name, table, is_source, names_file };
    builder.build().map_err(|error| vec![error])
}

pub struct Builder<'a> {
    pub context: &'a Context,
    pub resource: &'a Resource,
    pub model: &'a Model,
    pub scope: Scope,
    name: String,
    table: TableName,
    is_source: bool,
    names_file: bool,
}

impl Builder<'_> {
    fn build(&self) -> Result<Node, Diagnostic> {
        let model = self.model;
        let resource = self.resource;
        let mut kind = self.kind()?;
        let template = self.template()?;
        let id = self.table.id();
        let mut draft = Draft::translating(&self.context.prelude, self.context.translated.as_ref());
        self.analyse(&template, Pass::Full, &mut draft)?;
        if draft.reads(&id) && model.partitions.is_none() {
            let error = template.query.file.error_at(template.query.line, format!("`{}` reads itself", self.name));
            return Err(error.hint("only an incremental model may, within {{ if incremental }} … {{ end }}"));
        }
        if model.incremental {
            self.analyse(&template, Pass::Incremental, &mut draft)?;
        }
        // A view could outlive the cache of its remote files, and would outlive what its hooks attach.
        if kind == Kind::View && (draft.files().any(|file| is_remote(file)) || draft.attaches()) {
            kind = Kind::Table;
        }
        let layout = model.layout(self.context, None);
        draft.lay_out(&layout);
        let state = template
            .state
            .as_ref()
            .map(|piece| piece.forms(&self.scope, Pass::Incremental, |sql| draft.side_query(sql)));
        let mut loading = Loading { strategy: self.strategy(draft.branches())?, ..Loading::default() };
        if kind == Kind::Incremental || model.partitions.is_some() {
            draft.note(Pass::Full, Digest::of_json(&loading.strategy));
        }
        let partitioning = self.partitioning(&template, &mut draft)?;
        // A table of files has the columns of all of them.
        let reads_files =
            draft.files().next().is_some() || partitioning.iter().any(|listing| listing.files().next().is_some());
        let usual = if reads_files { SchemaChange::AppendNewColumns } else { SchemaChange::Fail };
        loading.on_schema_change = model.output.on_schema_change.unwrap_or(usual);
        if self.context.profile().is_confined
            && let Some(statement) = draft.outside_write()
        {
            let start = crate::wording::first_words(statement);
            let key = if model.post_exec.as_ref().is_some_and(|hook| hook.contains(&start)) {
                "post_exec"
            } else {
                "pre_exec"
            };
            let error = resource.error(key, format!("`{start} …` may write outside the dev warehouse"));
            return Err(error.hint("put it within {{ if prod }} … {{ end }}, or under `prod:`"));
        }
        let tests = model
            .tests
            .iter()
            .map(|given| checks::test(self.context, resource, &self.table, given))
            .collect::<Result<_, _>>()?;

        let recipe = model.incremental.then(|| Recipe::of(self.context, resource, self.is_source)).flatten();
        let (file, line) = resource.start_of(if self.names_file { "path" } else { "sql" });
        let sources = draft.sources().into_iter().filter(|table| !draft.is_read_by_partition(table)).collect();
        let hooks = draft.hooks();
        let reads_itself = draft.reads(&id);
        let creates = draft.created(&id);
        let changes = draft.changed(&id);
        let appends_by_position = draft.branches();
        let side_effects = draft.side_effects(kind, &[id.clone()].into());
        let writes_elsewhere = draft.writes_elsewhere(&id);
        let pieces = draft.take_pieces();
        let analysed = draft.finish(&self.name, self.table.clone(), &file.path, kind, recipe);
        let mut node = Node {
            sources,
            hooks,
            layout: Arc::new(layout),
            reads_itself,
            changes,
            appends_by_position,
            creates,
            side_effects,
            writes_elsewhere,
            definition: analysed.definition,
            hidden: analysed.hidden,
            order: analysed.order,
            source: file.text.clone(),
            line,
            after: self.references(),
            state: state.transpose()?,
            policy: model.policy(resource, self.context)?,
            tags: model.tags.0.clone(),
            description: model.description.as_ref().map(|text| text.0.clone()),
            template: Arc::new(template),
            translation: None,
            id,
            files: analysed.files.into_iter().filter(|file| !file.contains(PLACEHOLDER)).collect(),
            loading,
            partitioning,
            tests,
        };
        if let Some(reach) = &model.reach {
            let piece = self.piece("reach", &reach.0)?;
            let text = piece.text.render_plain(&self.scope).map_err(|error| piece.error(error))?;
            let claimed = crate::graph::parse_duration(&text).and_then(|reach| node.claim_reach(reach));
            claimed.map_err(|message| resource.error("reach", message))?;
        }
        match pieces {
            Some(pieces) => pieces.attach_to(node),
            None => Ok(node),
        }
    }

    fn kind(&self) -> Result<Kind, Diagnostic> {
        let model = self.model;
        let must_be_table = model.incremental || model.partitions.is_some() || self.names_file || self.is_source;
        let error = |key: &str, message: &str| Err(self.resource.error(key, message));
        match model.output.materialize.or(model.materialize) {
            Some(false) if model.incremental || model.partitions.is_some() => {
                error("materialize", "an incremental or partitioned model is a table, so `materialize` cannot be false")
            }
            _ if model.change_mode == ChangeMode::Patch && !model.incremental => {
                error("change_mode", "`change_mode: patch` needs `incremental: true`")
            }
            _ if model.incremental => Ok(Kind::Incremental),
            Some(true) => Ok(Kind::Table),
            None if self.context.is_set("rill.models.default_materialize") => Ok(Kind::Table),
            _ => Ok(if must_be_table { Kind::Table } else { Kind::View }),
        }
    }

    pub fn piece(&self, key: &str, source: &str) -> Result<Piece, Diagnostic> {
        let (file, line) = self.resource.start_of(key);
        let mut piece = Piece { text: Text::verbatim(source), file: file.clone(), line };
        if self.model.parser.templating != Some(false) {
            piece.text = Text::parse(source).map_err(|error| piece.error(error))?;
        }
        Ok(piece)
    }

    fn lenient_piece(&self, key: &str, source: Option<&String>) -> Result<Option<Piece>, Diagnostic> {
        let piece = source.map(|source| self.piece(key, source)).transpose()?;
        Ok(piece.map(|piece| Piece { text: piece.text.lenient(), ..piece }))
    }

    fn template(&self) -> Result<ModelTemplate, Diagnostic> {
        let model = self.model;
        let query = match &model.sql {
            None if self.names_file => self.piece("path", &source::query(model, self.resource)?)?,
            Some(sql) => self.piece("sql", &sql.0)?,
            None => {
                return Err(self
                    .resource
                    .error("sql", "the model has no SQL")
                    .hint("add `sql:`, or a .sql file of the same name"));
            }
        };
        let hooks = |hooks: &[(&str, &Option<String>)]| -> Result<Vec<Piece>, Diagnostic> {
            hooks.iter().filter_map(|(key, sql)| Some(self.piece(key, sql.as_ref()?))).collect()
        };
        let listing = model.partitions.as_ref().map(|partitions| match &partitions.glob {
            Some(glob) => ("partitions.glob.transform_sql", glob.transform_sql.as_ref()),
            None => ("partitions.sql", partitions.sql.as_ref()),
        });
        Ok(ModelTemplate {
            scope: self.scope.clone(),
            before: hooks(&[
                ("init_queries", &model.init_queries),
                ("pre_exec", &model.pre_exec),
                ("output.pre_exec", &model.output.pre_exec),
            ])?,
            query,
            after: hooks(&[("output.post_exec", &model.output.post_exec), ("post_exec", &model.post_exec)])?,
            state: self.lenient_piece(
                "state.sql",
                if model.incremental { model.state.as_ref().map(|state| &state.sql) } else { None },
            )?,
            partitions: listing.map(|(key, sql)| self.lenient_piece(key, sql)).transpose()?.flatten(),
        })
    }

    fn analyse(&self, template: &ModelTemplate, pass: Pass, draft: &mut Draft<'_>) -> Result<(), Diagnostic> {
        for place in draft.order_of_places() {
            let pieces = match place {
                Place::Query => std::slice::from_ref(&template.query),
                Place::After => &template.after,
                _ => &template.before,
            };
            for piece in pieces {
                let known = draft.logic_hooks;
                let conditions =
                    piece.forms(&self.scope, pass, |sql| draft.add(pass, place, sql).map(|()| Digest::default()))?;
                if place == Place::Query || draft.logic_hooks > known {
                    draft.note(pass, conditions);
                }
            }
        }
        Ok(())
    }

    /// `branches` is whether an incremental run has other SQL than a full one.
    fn strategy(&self, branches: bool) -> Result<Strategy, Diagnostic> {
        let output = &self.model.output;
        let partitions = self.model.partitions.as_ref();
        let needs = |key: &str| {
            Err(self.resource.error("output.incremental_strategy", format!("this strategy needs `output.{key}`")))
        };
        match (output.incremental_strategy, &output.partition_by) {
            (None | Some(StrategyName::Merge), _) if !output.unique_key.0.is_empty() => {
                Ok(Strategy::Merge(output.unique_key.0.clone()))
            }
            (Some(StrategyName::Merge), _) => needs("unique_key"),
            (None | Some(StrategyName::PartitionOverwrite), Some(by)) if by != crate::graph::PARTITION_COLUMN => {
                Ok(Strategy::Overwrite(by.clone()))
            }
            (None | Some(StrategyName::PartitionOverwrite), _) if partitions.is_some() => Ok(Strategy::OwnRows),
            (Some(StrategyName::PartitionOverwrite), _) => needs("partition_by"),
            // Appending all of a changed file again would double the rows that it already had.
            (Some(StrategyName::Append), _)
                if !branches && partitions.is_some_and(|partitions| partitions.glob.is_some()) =>
            {
                Ok(Strategy::OwnRows)
            }
            (None | Some(StrategyName::Append), _) => Ok(Strategy::Append),
        }
    }

    /// The models named by `refs`, and by `ref` or `dependency` in a template.
    fn references(&self) -> BTreeSet<TableId> {
        let listed = self
            .model
            .refs
            .iter()
            .filter_map(|reference| reference.get("name").and_then(Value::as_str).or(reference.as_str()));
        let names: Vec<String> = listed.map(|name| name.rsplit('/').next().unwrap_or(name).to_owned()).collect();
        self.scope.references.lock().extend(names);
        self.scope.referenced()
    }
}
