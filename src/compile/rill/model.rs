//! Makes a node of a Rill model or source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::keys::{self, Model, StrategyName};
use super::project::{Context, text_at};
use super::resource::Resource;
use super::template::{Scope, Text};
use super::{source, symbolic};
use crate::compile::analysis::{self, Draft, Pass, Reads};
use crate::compile::yaml::File;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{
    Bindings, ChangeMode, GLOB_TABLE, Glob, Kind, Loading, Node, Partitioning, Script, Strategy, Template, Test,
};
use crate::sql::references::{is_remote, is_url};
use crate::sql::tokens::SyntaxError;
use crate::sql::{Dialect, PLACEHOLDER, TableId, TableName, google};

/// All that an accumulating model needs to go on loading after its file has changed.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    file: String,
    /// As YAML, with templates not yet rendered.
    properties: String,
    is_source: bool,
    /// Those that it names, less secrets.
    variables: BTreeMap<String, String>,
}

impl Recipe {
    fn of(context: &Context, resource: &Resource, is_source: bool) -> Option<serde_json::Value> {
        let properties = serde_yaml::to_string(&resource.properties).ok()?;
        let lowercase = properties.to_lowercase();
        let named = context.variables.public().filter(|(name, _)| lowercase.contains(&name.to_lowercase()));
        let variables = named.map(|(name, value)| (name.clone(), value.clone())).collect();
        let properties = crate::secrets::redact(&properties);
        serde_json::to_value(Self { file: resource.main_file().path.clone(), properties, is_source, variables }).ok()
    }

    pub fn compile(self, context: &Context) -> Option<Node> {
        let mut context = context.clone();
        context.variables.values.extend(self.variables);
        let file = File::new(&self.file, &self.properties.into());
        let resource = Resource { properties: file.parse().ok()?, files: vec![file] };
        node(&context, &resource, self.is_source, &mut Vec::new()).ok()
    }
}

/// A template, and where it stands in the project.
#[derive(Clone)]
struct Piece {
    text: Text,
    file: File,
    line: usize,
}

impl Piece {
    fn error(&self, error: SyntaxError) -> Diagnostic {
        self.file.error_at(self.line + error.line.saturating_sub(1), error.message)
    }

    fn render<T>(
        &self,
        scope: &Scope,
        bindings: Bindings<'_>,
        finish: fn(&str, Dialect) -> Result<T, SyntaxError>,
    ) -> Result<T, Diagnostic> {
        self.text
            .render_sql(scope, bindings)
            .and_then(|sql| finish(&sql, scope.dialect))
            .map_err(|error| self.error(error))
    }

    /// Hands `each` every form that the SQL can take. Returns their combined fingerprint.
    fn forms(
        &self,
        scope: &Scope,
        pass: Pass,
        mut each: impl FnMut(&str) -> Result<Digest, SyntaxError>,
    ) -> Result<Digest, Diagnostic> {
        let forms = self.text.forms(scope, pass == Pass::Incremental).map_err(|error| self.error(error))?;
        let logic = forms.variants.iter().try_fold(forms.conditions, |logic, sql| each(sql).map(|own| logic.and(own)));
        logic.map_err(|error| self.error(error))
    }
}

struct ModelTemplate {
    scope: Scope,
    before: Vec<Piece>,
    query: Piece,
    after: Vec<Piece>,
    state: Option<Piece>,
    partitions: Option<Piece>,
}

impl Template for ModelTemplate {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic> {
        let hooks = |pieces: &[Piece]| -> Result<Vec<String>, Diagnostic> {
            let each = pieces.iter().map(|piece| piece.render(&self.scope, bindings, analysis::hook_statements));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let query = self.query.render(&self.scope, bindings, analysis::single_query)?;
        Ok(Script { before: hooks(&self.before)?, query, after: hooks(&self.after)? })
    }

    fn state_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.state.as_ref().map(|piece| piece.render(&self.scope, bindings, analysis::single_query)).transpose()
    }

    fn partitions_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.partitions.as_ref().map(|piece| piece.render(&self.scope, bindings, analysis::single_query)).transpose()
    }
}

pub fn node(
    context: &Context,
    resource: &Resource,
    is_source: bool,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Node, Vec<Diagnostic>> {
    // A model for another engine has that engine's keys, so say what is wrong before naming those.
    let names_file = check_connectors(context, resource).map_err(|error| vec![error])?;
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

/// Returns whether the model's connector reads a file.
fn check_connectors(context: &Context, resource: &Resource) -> Result<bool, Diagnostic> {
    let properties = &resource.properties;
    let as_type = text_at(properties, "type").filter(|name| source::FILE_DRIVERS.contains(&context.driver(name)));
    let input = text_at(properties, "connector").or(as_type);
    let names_file = match &input {
        Some(connector) => source::FILE_DRIVERS.contains(&context.driver(connector)),
        None => !properties.contains_key("sql") && ["path", "uri"].iter().any(|key| properties.contains_key(key)),
    };
    let output = properties.get("output").and_then(|output| output.get("connector").unwrap_or(output).as_str());
    let nested =
        ["state", "partitions"].map(|key| (key, properties.get(key).filter(|inner| inner.get("sql").is_some())));
    let engines = [
        ("connector", input.as_deref().filter(|_| !names_file)),
        ("output", output.or(Some(&context.default_connector))),
    ]
    .into_iter()
    .chain(nested.map(|(key, inner)| (key, inner.and_then(|inner| inner.get("connector")?.as_str()))));
    for (key, connector) in engines {
        if let Some(driver) =
            connector.map(|connector| context.driver(connector)).filter(|driver| *driver != context.engine())
        {
            let known = source::FILE_DRIVERS.iter().copied().chain([context.engine()]);
            let hint = crate::wording::did_you_mean(driver, known).unwrap_or_else(|| {
                format!(
                    "reach the data through {}, or list this file under `ignore_paths` in rill.yaml",
                    context.engine()
                )
            });
            return Err(resource.error(key, format!("the connector `{driver}` is not supported")).hint(hint));
        }
    }
    let lists_files = properties.get("partitions").is_some_and(|partitions| partitions.get("glob").is_some());
    if context.prelude.home.is_some() && (names_file || lists_files) {
        let error = resource
            .error(if lists_files { "partitions" } else { "connector" }, "a model in BigQuery cannot read files");
        return Err(error.hint("read an external table, or list partitions with `sql`"));
    }
    Ok(names_file)
}

struct Builder<'a> {
    context: &'a Context,
    resource: &'a Resource,
    model: &'a Model,
    scope: Scope,
    name: String,
    table: TableName,
    is_source: bool,
    names_file: bool,
}

impl Builder<'_> {
    fn build(&self) -> Result<Node, Diagnostic> {
        let (model, resource) = (self.model, self.resource);
        let (mut kind, template, id) = (self.kind()?, self.template()?, self.table.id());
        let mut draft = Draft::new(&self.context.prelude);
        self.analyse(&template, Pass::Full, &mut draft)?;
        if draft.reads(&id) && model.partitions.is_none() {
            let error = template.query.file.error_at(template.query.line, format!("`{}` reads itself", self.name));
            return Err(error.hint("only an incremental model may, within {{ if incremental }} … {{ end }}"));
        }
        if model.incremental {
            self.analyse(&template, Pass::Incremental, &mut draft)?;
        }
        // Remote files are read from a cache, which a view could outlive.
        if kind == Kind::View && draft.files().any(|file| is_remote(file)) {
            kind = Kind::Table;
        }
        let layout = model.layout(self.context, None);
        draft.lay_out(&layout);
        let state = template
            .state
            .as_ref()
            .map(|piece| piece.forms(&self.scope, Pass::Incremental, |sql| draft.side_query(sql)));
        let loading = Loading {
            strategy: self.strategy(draft.branches())?,
            on_schema_change: model.output.on_schema_change,
            ..Loading::default()
        };
        if kind == Kind::Incremental || model.partitions.is_some() {
            draft.note(Pass::Full, Digest::of_json(&loading.strategy));
        }
        let partitioning = self.partitioning(&template, &mut draft)?;
        if let Some(statement) = draft.outside_write().filter(|_| self.context.environment == "dev") {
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
            .map(|given| test(self.context, resource, &self.table, given))
            .collect::<Result<_, _>>()?;
        let files = draft.files().filter(|file| !file.contains(PLACEHOLDER)).cloned().collect();
        let recipe = model.incremental.then(|| Recipe::of(self.context, resource, self.is_source)).flatten();
        let (file, line) = resource.start_of(if self.names_file { "path" } else { "sql" });
        let mut node = Node {
            sources: draft.sources().into_iter().filter(|table| !draft.is_read_by_partition(table)).collect(),
            hooks: draft.hooks(),
            layout: Arc::new(layout),
            reads_itself: draft.reads(&id),
            changes: draft.changed(&id),
            appends_by_position: draft.branches(),
            creates: BTreeSet::new(),
            side_effects: draft.side_effects(kind, &[id.clone()].into()),
            writes_elsewhere: draft.writes_elsewhere(&id),
            definition: draft.finish(&self.name, self.table.clone(), &file.path, kind, recipe),
            source: file.text.clone(),
            line,
            after: self.references(),
            state: state.transpose()?,
            policy: model.policy(resource, self.context)?,
            tags: model.tags.0.clone(),
            description: model.description.as_ref().map(|text| text.0.clone()),
            template: Arc::new(template),
            id,
            files,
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
        Ok(node)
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

    fn piece(&self, key: &str, source: &str) -> Result<Piece, Diagnostic> {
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
                model.state.as_ref().map(|state| &state.sql).filter(|_| model.incremental),
            )?,
            partitions: listing.map(|(key, sql)| self.lenient_piece(key, sql)).transpose()?.flatten(),
        })
    }

    fn analyse(&self, template: &ModelTemplate, pass: Pass, draft: &mut Draft<'_>) -> Result<(), Diagnostic> {
        let conditions =
            template.query.forms(&self.scope, pass, |sql| draft.query(pass, sql).map(|()| Digest::default()))?;
        draft.note(pass, conditions);
        for (place, hooks) in [("before", &template.before), ("after", &template.after)] {
            for hook in hooks {
                let known = draft.effects.len();
                let conditions =
                    hook.forms(&self.scope, pass, |sql| draft.hook(pass, place, sql).map(|()| Digest::default()))?;
                if draft.effects.len() > known {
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

    fn partitioning(
        &self,
        template: &ModelTemplate,
        draft: &mut Draft<'_>,
    ) -> Result<Option<Partitioning>, Diagnostic> {
        let Some(partitions) = &self.model.partitions else { return Ok(None) };
        if partitions.glob.is_some() == partitions.sql.is_some() {
            return Err(self.resource.error("partitions", "`partitions` needs either `glob` or `sql`"));
        }
        let glob = partitions.glob.as_ref().map(|glob| self.glob(glob, partitions.connector.as_ref())).transpose()?;
        let watermark =
            self.model.partitions_watermark.clone().or_else(|| glob.as_ref().map(|_| "updated_on".to_owned()));
        let (mut logic, mut reads) = (Digest::of_json(&(&glob, &watermark)), Reads::default());
        for (piece, pass) in
            template.partitions.iter().flat_map(|piece| [(piece, Pass::Full), (piece, Pass::Incremental)])
        {
            logic = logic.and(piece.forms(&self.scope, pass, |sql| {
                let (own, found) = self.context.prelude.analyse(&analysis::single_query(sql, self.scope.dialect)?)?;
                reads.extend(found);
                Ok(own)
            })?);
        }
        reads.tables.remove(&TableId::from_parts(&[GLOB_TABLE]));
        draft.listing_reads = reads.all_tables();
        draft.listing_sources = reads.sources.values().cloned().collect();
        draft.reshaped_by.get_or_insert_with(|| crate::graph::BY_PARTITIONS.to_owned());
        let own_files = ["partition_uri", "partition_path"].map(symbolic::placeholder);
        let is_own = |file: &&String| {
            glob.is_some()
                && template.partitions.is_none()
                && own_files.iter().any(|own| file.starts_with(own) && !file.contains(".."))
        };
        let others: Vec<Option<String>> = draft
            .files()
            .filter(|file| file.contains(PLACEHOLDER) && !is_own(file))
            .map(|file| symbolic::as_glob(file))
            .collect();
        let by_partition = draft.sources().into_iter().filter(|table| draft.is_read_by_partition(table));
        let wildcards = by_partition.map(|table| {
            let prefix = table.name.split(PLACEHOLDER).next().unwrap_or_default().trim_end_matches('*');
            table.dataset().table(&format!("{prefix}*"))
        });
        let listed = reads.catalogs.iter().flatten().map(|dataset| dataset.table("*"));
        let tables = wildcards.chain(listed);
        let names_unlisted_files = others.contains(&None) && glob.is_none() && reads.files.is_empty();
        Ok(Some(Partitioning {
            is_unobservable: reads.volatile.is_some()
                || reads.unversioned.is_some()
                || reads.catalogs.contains(&None)
                || names_unlisted_files
                || template.state.is_some() && template.partitions.is_some(),
            reads_other_files: !others.is_empty(),
            tables: tables.filter(|table| !table.schema.contains(PLACEHOLDER)).collect(),
            listing_files: reads.files.iter().filter_map(|file| symbolic::as_glob(file)).collect(),
            partition_files: others.into_iter().flatten().collect(),
            glob,
            watermark,
            logic,
        }))
    }

    fn glob(&self, glob: &keys::Glob, connector: Option<&String>) -> Result<Glob, Diagnostic> {
        let driver = glob.connector.as_ref().or(connector).map(|connector| self.context.driver(connector));
        if let Some(driver) = driver.filter(|driver| *driver != "duckdb" && !source::FILE_DRIVERS.contains(driver)) {
            return Err(self
                .resource
                .error("partitions.connector", format!("the connector `{driver}` cannot list files")));
        }
        let piece = self.piece("partitions.glob", &glob.path)?;
        let pattern = piece.text.render_plain(&self.scope).map_err(|error| piece.error(error))?;
        let scheme = driver
            .filter(|_| !is_url(&pattern))
            .and_then(|driver| [("s3", "s3"), ("gcs", "gs")].into_iter().find(|(name, _)| *name == driver));
        if let Some((_, scheme)) = scheme {
            return Err(self
                .resource
                .error("partitions.glob", format!("with this connector, the glob must start with {scheme}://")));
        }
        if is_url(&pattern) && !is_remote(&pattern) {
            return Err(self.resource.error("partitions.glob", "only local files, s3:// and gs:// can be listed"));
        }
        Ok(Glob { pattern, grouping: glob.partition, rollup_files: glob.rollup_files, last: glob.last })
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

pub fn test(context: &Context, resource: &Resource, table: &TableName, test: &keys::Test) -> Result<Test, Diagnostic> {
    let file = &resource.files[0];
    let first = file.line_of("tests").unwrap_or(1);
    let offset = file.text.lines().skip(first).position(|line| line.contains(&test.name));
    let line = offset.map_or(first, |offset| first + offset + 1);
    let error = |message: String| Diagnostic::new(&file.path, line, format!("test `{}`: {message}", test.name));
    let source = match (&test.assert, &test.sql) {
        _ if test.connector.as_ref().is_some_and(|connector| context.driver(connector) != context.engine()) => {
            return Err(error("tests run in the warehouse only".to_owned()));
        }
        (Some(condition), None) => {
            format!("SELECT * FROM {} WHERE NOT ({}\n)", table.dialect().identifier(&table.name), condition.0)
        }
        (None, Some(sql)) => sql.clone(),
        _ => return Err(error("give either `assert` or `sql`".to_owned())),
    };
    // A test may name a reader of this model, so its `ref`s must not become dependencies.
    let scope = Scope::new(context, &table.name);
    let rendered = Text::parse(&source).and_then(|text| text.lenient().render_sql(&scope, Bindings::default()));
    let query =
        rendered.and_then(|sql| analysis::single_query(&sql, scope.dialect)).map_err(|fault| error(fault.message))?;
    let (logic, reads) = context.prelude.analyse(&query).map_err(|fault| error(fault.message))?;
    Ok(Test { name: test.name.clone(), query, file: file.path.clone(), line, logic, reads: reads.all_tables() })
}
