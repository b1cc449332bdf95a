//! Renders Go templates with the names that Rill gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gotmpl::parse::{DefineNode, ListNode, Parser};
use gotmpl::{MissingKey, Template, TemplateError, Value};
use parking_lot::Mutex;
use serde_json::json;

use super::functions::{self, fail, text};
use super::limits::{self, MOST_BRANCHES};
use super::project::Context;
use super::{quoting, symbolic};
use crate::compile::yaml;
use crate::diagnostic::line_at;
use crate::digest::Digest;
use crate::graph::{Bindings, GLOB_TABLE, Row};
use crate::sql::tokens::SyntaxError;
use crate::sql::{Dataset, Dialect, TableId, TableName, google};
use crate::wording::did_you_mean;

/// What a model's templates can see, apart from its partition and state.
#[derive(Clone)]
pub struct Scope {
    name: String,
    environment: String,
    variables: Arc<BTreeMap<String, String>>,
    tables: Arc<BTreeMap<TableId, TableName>>,
    home: Option<Dataset>,
    pub dialect: Dialect,
    /// The temporary tables that its hooks create.
    pub temporary: BTreeSet<String>,
    /// Whether partition values are taken from file names.
    pub names_files: bool,
    /// The names given to `ref` and `dependency` so far.
    pub references: Arc<Mutex<BTreeSet<String>>>,
}

impl Scope {
    pub fn new(context: &Context, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            environment: context.environment.clone(),
            variables: Arc::new(context.variables.values.clone()),
            tables: context.tables_by_name.clone(),
            home: context.prelude.home.clone(),
            dialect: context.dialect(),
            temporary: BTreeSet::new(),
            names_files: false,
            references: Arc::default(),
        }
    }

    /// The tables of the nodes that have been referred to.
    pub fn referenced(&self) -> BTreeSet<TableId> {
        let table = |name: &String| {
            let known = self.tables.get(&TableId::from_parts(&[name])).cloned();
            known.unwrap_or_else(|| TableName::in_project(self.home.as_ref(), name))
        };
        self.references.lock().iter().map(|name| table(name).id()).collect()
    }

    /// Rendered text as the engine should get it.
    fn finish(&self, rendered: &str, names_files: bool) -> Result<String, SyntaxError> {
        let sql = quoting::escape(rendered, names_files, self.dialect)?;
        match &self.home {
            Some(home) => {
                google::names::qualify(&sql, home, |name| name != GLOB_TABLE && !self.temporary.contains(name))
            }
            None => Ok(sql),
        }
    }

    fn data(&self, bindings: Bindings<'_>) -> Result<Value, TemplateError> {
        let mut variables = Row::new();
        for (name, value) in self.variables.iter() {
            variables.insert(name.clone(), json!(value));
            // `a.b` can be read as `.env.a.b`, unless `a` has a value of its own.
            if let Some((parents, last)) = name.rsplit_once('.')
                && !yaml::nests_too_deep(name)
            {
                let parent = parents
                    .split('.')
                    .try_fold(&mut variables, |map, key| map.entry(key).or_insert(json!({})).as_object_mut());
                parent.map(|parent| parent.insert(last.to_owned(), json!(value)));
            }
        }
        let mut state = bindings.state.cloned().unwrap_or_default();
        state.insert("incremental".to_owned(), json!(bindings.incremental));
        let partition = bindings.partition.cloned().unwrap_or_default();
        gotmpl::to_value(&json!({
            "env": variables, "vars": variables, "partition": partition, "split": partition, "state": state,
            "args": {"state": state}, "environment": self.environment, "user": {}, "table": GLOB_TABLE,
            "self": {"name": self.name, "kind": "model", "state": state},
        }))
    }

    fn template(&self, incremental: bool) -> Template {
        let constant = |flag: bool| move |_: &[Value]| Ok(Value::Bool(flag));
        let note_reference = |prints: bool| {
            let references = self.references.clone();
            let tables = self.tables.clone();
            let dialect = self.dialect;
            move |arguments: &[Value]| {
                let Some(name) = arguments.last().map(ToString::to_string) else {
                    return fail("ref needs a model's name");
                };
                references.lock().insert(name.clone());
                let table = tables
                    .get(&TableId::from_parts(&[&name]))
                    .map_or_else(|| dialect.identifier(&name), |table| table.spelled_in(dialect));
                Ok(text(if prints { &table } else { "" }))
            }
        };
        let variables = self.variables.clone();
        functions::install(Template::new("model"), self.dialect)
            .func("dev", constant(self.environment == "dev"))
            .func("prod", constant(self.environment == "prod"))
            .func("incremental", constant(incremental))
            .func("ref", note_reference(true))
            .func("dependency", note_reference(false))
            .func(quoting::MARK_FUNCTION, quoting::mark)
            .func("env", move |arguments| {
                let wanted = arguments.first().map(ToString::to_string).unwrap_or_default();
                let found = variables.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted));
                found.map(|(_, value)| text(value)).ok_or(TemplateError::MissingKey { key: wanted })
            })
    }
}

/// A string that may hold template actions.
#[derive(Clone)]
pub struct Text {
    source: String,
    tree: Option<(ListNode, Vec<DefineNode>)>,
    /// Whether a missing value prints as NULL, and is no error.
    is_lenient: bool,
}

/// Every form that some SQL can take, whatever the partition and state.
pub struct Forms {
    pub variants: Vec<String>,
    /// The conditions that choose between them.
    pub conditions: Digest,
}

impl Text {
    pub fn verbatim(source: &str) -> Self {
        Self { source: source.to_owned(), tree: None, is_lenient: false }
    }

    pub fn parse(source: &str) -> Result<Self, SyntaxError> {
        let mut text = Self::verbatim(source);
        if source.contains("{{") {
            limits::check_source(source)?;
            let parsed = Parser::new(source, "{{", "}}").and_then(Parser::parse);
            text.tree = Some(parsed.map_err(|error| text.explain(&error, None))?);
        }
        Ok(text)
    }

    #[must_use]
    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    /// For a value that is not SQL, such as a path.
    pub fn render_plain(&self, scope: &Scope) -> Result<String, SyntaxError> {
        Ok(quoting::unmarked(&self.execute(scope, Bindings::default(), scope.template(false), self.tree.clone())?))
    }

    pub fn render_sql(&self, scope: &Scope, bindings: Bindings<'_>) -> Result<String, SyntaxError> {
        if self.tree.is_none() {
            return scope.finish(&self.source, false);
        }
        let rendered = self.execute(scope, bindings, scope.template(bindings.incremental), self.tree.clone())?;
        scope.finish(&rendered, scope.names_files)
    }

    pub fn forms(&self, scope: &Scope, incremental: bool) -> Result<Forms, SyntaxError> {
        let Some((mut list, mut defines)) = self.tree.clone() else {
            return Ok(Forms { variants: vec![scope.finish(&self.source, false)?], conditions: Digest::default() });
        };
        let mut rewrite = symbolic::Rewrite::default();
        rewrite.apply(&mut list);
        defines.iter_mut().for_each(|define| rewrite.apply(&mut define.body));
        if rewrite.branches.len() > MOST_BRANCHES {
            let message = format!("template: more than {MOST_BRANCHES} branches depend on the partition or the state");
            return Err(SyntaxError { line: 1, message });
        }
        let conditions = Arc::new(Mutex::new(Digest::default()));
        let mut variants = Vec::new();
        for forced in std::iter::once(BTreeSet::new()).chain(rewrite.branches) {
            let symbols = conditions.clone();
            let branches = conditions.clone();
            let template = scope
                .template(incremental)
                .func(symbolic::SYMBOL_FUNCTION, move |parts| {
                    let parts: Vec<String> = parts.iter().map(ToString::to_string).collect();
                    let digest = Digest::of(&parts);
                    let is_field = matches!(parts.as_slice(), [only] if only.chars().all(|part| part.is_ascii_alphanumeric() || part == '_'));
                    // A value that is only assigned to a variable prints nowhere, and still counts.
                    if !is_field {
                        let mut all = symbols.lock();
                        *all = all.and(digest);
                    }
                    Ok(text(symbolic::placeholder(&if is_field { parts[0].clone() } else { digest.to_string() })))
                })
                .func(symbolic::BRANCH_FUNCTION, move |arguments| {
                    let mut all = branches.lock();
                    *all = all.and(arguments[1].to_string());
                    Ok(Value::Bool(arguments[0].as_int().is_some_and(|number| forced.contains(&number))))
                });
            let bindings = Bindings { incremental, ..Bindings::default() };
            variants.push(
                scope
                    .finish(&self.execute(scope, bindings, template, Some((list.clone(), defines.clone())))?, false)?,
            );
        }
        let conditions = *conditions.lock();
        Ok(Forms { variants, conditions })
    }

    fn execute(
        &self,
        scope: &Scope,
        bindings: Bindings<'_>,
        template: Template,
        tree: Option<(ListNode, Vec<DefineNode>)>,
    ) -> Result<String, SyntaxError> {
        let Some((list, defines)) = tree else { return Ok(self.source.clone()) };
        let trees = defines
            .into_iter()
            .map(|define| (define.name.to_string(), define.body))
            .chain([("model".to_owned(), list)]);
        let template = trees.fold(template, |template, (name, mut list)| {
            quoting::mark_actions(&mut list);
            limits::watch(&mut list);
            template.add_parse_tree(&name, list)
        });
        let template = template.missing_key(if self.is_lenient { MissingKey::ZeroValue } else { MissingKey::Error });
        let rendered = scope.data(bindings).and_then(|data| limits::execute(template, "model", &data));
        rendered.map_err(|error| self.explain(&error, Some((scope, bindings))))
    }

    fn explain(&self, error: &TemplateError, context: Option<(&Scope, Bindings<'_>)>) -> SyntaxError {
        let line_of = |name: &str| {
            let mut actions = self.source.match_indices("{{").map(|(offset, _)| offset);
            let names_it =
                |offset: &usize| self.source[*offset..].split("}}").next().is_some_and(|action| action.contains(name));
            actions.find(names_it).map_or(1, |offset| line_at(&self.source, offset))
        };
        let (line, message) = match (error, context) {
            (TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. }, _) => {
                (*line, message.clone())
            }
            (TemplateError::MissingKey { key }, Some((scope, bindings))) => {
                let fields = bindings.partition.into_iter().chain(bindings.state).flat_map(Row::keys);
                let hint =
                    did_you_mean(key, scope.variables.keys().chain(fields).map(String::as_str)).unwrap_or_else(|| {
                        "a variable is set in .env, under `env:` in rill.yaml, or with --vars".to_owned()
                    });
                (line_of(key), format!("`{key}` has no value; {hint}"))
            }
            (TemplateError::UndefinedFunction(name), _) => {
                (line_of(name), format!("the function `{name}` is not supported"))
            }
            (other, _) => (line_of(""), other.to_string()),
        };
        SyntaxError { line, message: format!("template: {message}") }
    }
}
