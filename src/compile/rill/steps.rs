//! Ordered operations: a fixed list of SQL steps that keep one main table, run as one unit.
//!
//! The first step that puts rows in the main table becomes the node's query, and the others its hooks.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::project::Context;
use super::resource::Resource;
use super::template::{Scope, Text};
use super::{checks, keys};
use crate::compile::analysis::{self, Draft, Pass};
use crate::compile::rendered::Rendered;
use crate::compile::yaml::{self, Scalar};
use crate::diagnostic::Diagnostic;
use crate::graph::{Bindings, Kind, LINE_MARK, Loading, Node, Script};
use crate::sql::references::References;
use crate::sql::statement::Effect;
use crate::sql::{DEFAULT_SCHEMA, Dataset, Dialect, TableName, google, identifier};
use crate::wording::did_you_mean;

const OWN_KEYS: [&str; 4] = ["table", "partition_by", "variables", "steps"];

#[derive(Deserialize)]
struct Operations {
    table: Option<String>,
    partition_by: Option<String>,
    #[serde(default)]
    variables: BTreeMap<String, Scalar>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    kind: StepKind,
    /// The main table if none is named.
    table: Option<String>,
    #[serde(default)]
    run: Run,
    sql: String,
    #[serde(rename = "name", alias = "description")]
    _label: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepKind {
    Overwrite,
    Append,
    Update,
    Delete,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Run {
    #[default]
    Always,
    First,
    Later,
}

/// A step with its variables filled in.
struct Ready {
    kind: StepKind,
    table: TableName,
    run: Run,
    sql: String,
    line: usize,
}

fn table_named(name: &str, context: &Context) -> TableName {
    match (name.split_once('.'), &context.prelude.home) {
        (None, _) => context.prelude.table(name),
        (Some((schema, name)), None) => TableName::new(schema, name),
        (Some((dataset, rest)), Some(home)) => google::names::named(&name.split('.').collect::<Vec<_>>())
            .unwrap_or_else(|| Dataset::new(&home.project, dataset).table(rest)),
    }
}

/// Fills in `{{name}}`, as a Go template would `{{.env.name}}`. The rest of that syntax works too.
fn render(source: &str, scope: &Scope, variables: &BTreeMap<String, String>) -> Result<String, String> {
    static BARE_NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}").expect("valid pattern"));
    let is_keyword = |name: &str| matches!(name, "end" | "else" | "break" | "continue");
    if let Some(found) =
        BARE_NAME.captures_iter(source).find(|found| !is_keyword(&found[1]) && !variables.contains_key(&found[1]))
    {
        let hint = did_you_mean(&found[1], variables.keys().map(String::as_str))
            .unwrap_or_else(|| "add it under `variables`".to_owned());
        return Err(format!("`{}` has no value; {hint}", &found[1]));
    }
    let template = BARE_NAME.replace_all(source, |found: &Captures<'_>| {
        if is_keyword(&found[1]) { found[0].to_owned() } else { format!("{{{{.env.{}}}}}", &found[1]) }
    });
    Text::parse(&template).and_then(|text| text.render_sql(scope, Bindings::default())).map_err(|error| error.message)
}

pub fn node(context: &Context, resource: &Resource, warnings: &mut Vec<Diagnostic>) -> Result<Node, Vec<Diagnostic>> {
    // The keys that it shares with a model are read as a model's.
    let mut common = resource.clone();
    common.properties.retain(|key, _| !OWN_KEYS.iter().chain(&["type"]).any(|own| key == own));
    let model = keys::read(&common, warnings)?;
    let operations = yaml::typed(resource.properties.clone(), |key, message| resource.error(key, message))
        .map_err(|error| vec![error])?;
    build(context, resource, &model, operations).map_err(|error| vec![error])
}

fn build(
    context: &Context,
    resource: &Resource,
    model: &keys::Model,
    operations: Operations,
) -> Result<Node, Diagnostic> {
    let file = resource.main_file();
    let name = model.name.as_ref().map_or(resource.stem(), |name| &name.0);
    let mut context = context.clone();
    for (variable, value) in operations.variables {
        context.variables.values.entry(variable).or_insert(value.0);
    }
    let scope = Scope::new(&context, name);
    let variables = &context.variables.values;
    let main_name = render(operations.table.as_deref().unwrap_or(name), &scope, variables)
        .map_err(|message| file.error("table", message))?;
    let main = table_named(&main_name, &context);
    let first_line = file.line_of("steps").unwrap_or(1);
    let indent =
        |line: &str| line.find('-').filter(|dash| line[..*dash].trim().is_empty() && line[*dash..].starts_with("- "));
    let items: Vec<(usize, usize)> = file
        .text
        .lines()
        .zip(1..)
        .skip(first_line)
        .filter_map(|(line, number)| Some((indent(line)?, number)))
        .collect();
    let mut lines = items.iter().filter(|(indent, _)| *indent == items[0].0).map(|(_, number)| *number);
    let mut steps = Vec::new();
    for (step, number) in operations.steps.iter().zip(1..) {
        let line = lines.next().unwrap_or(first_line);
        let ready = prepare(step, line, &main, &scope, &context);
        steps.push(ready.map_err(|message| Diagnostic::new(&file.path, line, format!("step {number}: {message}")))?);
    }
    let no_rows = || {
        file.error("steps", format!("no step of the first run appends to or overwrites {main_name}"))
            .hint("name the main table with `table:`")
    };
    let layout = model.layout(&context, operations.partition_by.as_ref());
    let rendered = Rendered {
        full: script(&steps, &main, Run::First, scope.dialect).ok_or_else(no_rows)?,
        incremental: script(&steps, &main, Run::Later, scope.dialect),
        is_for_translation: context.translated.is_some(),
        loading: Loading {
            partition_by: operations.partition_by,
            on_schema_change: model.output.on_schema_change.unwrap_or_default(),
            ..Loading::default()
        },
    };
    let mut draft = Draft::translating(&context.prelude, context.translated.as_ref());
    rendered.analyse(Kind::Incremental, &mut draft).map_err(|fault| file.error("steps", fault.error.message))?;
    let pieces = draft.take_pieces();
    // Here the later steps are logic too: an edit to any step runs them all again.
    draft.note(Pass::Full, draft.fingerprint_of(Pass::Incremental));
    if draft.outside_write().is_some() && context.profile().is_confined {
        return Err(file.error("steps", "a step may write outside the dev warehouse"));
    }
    let adds_rows =
        |step: &&Ready| step.table.id() == main.id() && matches!(step.kind, StepKind::Append | StepKind::Overwrite);
    let query_line = steps.iter().find(adds_rows).map_or(first_line, |step| step.line);
    draft.lay_out(&layout);
    let side_effects = draft.side_effects(Kind::Incremental, &steps.iter().map(|step| step.table.id()).collect());
    let mut node = rendered.into_node(draft, name, main, &file.path, Kind::Incremental);
    node.layout = layout.into();
    node.side_effects = side_effects;
    node.source = file.text.clone();
    node.line = query_line;
    node.reads_itself = true;
    node.creates = steps.iter().map(|step| step.table.id()).filter(|id| *id != node.id).collect();
    node.tests = model
        .tests
        .iter()
        .map(|test| checks::test(&context, resource, node.table(), test))
        .collect::<Result<_, _>>()?;
    node.after = scope.referenced();
    node.tags = model.tags.0.clone();
    node.description = model.description.as_ref().map(|text| text.0.clone());
    node.policy = crate::graph::Policy { reruns_on_its_rows: true, ..model.policy(resource, &context)? };
    match pieces {
        Some(pieces) => pieces.attach_to(node),
        None => Ok(node),
    }
}

fn prepare(step: &Step, line: usize, main: &TableName, scope: &Scope, context: &Context) -> Result<Ready, String> {
    let variables = &context.variables.values;
    let dialect = scope.dialect;
    let named = step
        .table
        .as_ref()
        .map(|name| render(name, scope, variables))
        .transpose()?
        .map(|name| table_named(&name, context));
    let sql = render(&step.sql, scope, variables)?;
    let kind = step.kind;
    let run = step.run;
    if matches!(kind, StepKind::Overwrite | StepKind::Append) {
        return Ok(Ready {
            line,
            kind,
            run,
            table: named.unwrap_or_else(|| main.clone()),
            sql: analysis::single_query(&sql, dialect).map_err(|error| error.message)?,
        });
    }
    let verb = if kind == StepKind::Update { "UPDATE" } else { "DELETE" };
    let statements = analysis::hook_statements(&sql, dialect).map_err(|error| error.message)?;
    // In BigQuery alone a bare name is a temporary table's.
    let ([sql], Ok(Effect::Changes(target))) = (
        statements.as_slice(),
        Effect::of_sql(statements.first().map_or("", String::as_str), context.prelude.dialect()),
    ) else {
        return Err(format!("its `sql` must be one {verb} statement"));
    };
    let spelled =
        References::of(sql, dialect).ok().and_then(|found| google::names::named(&found.tables.first()?.parts));
    let table = match spelled {
        Some(spelled) if context.prelude.home.is_some() => spelled,
        _ if context.translated.is_some() => table_named(&target[target.len().saturating_sub(2)..].join("."), context),
        _ => table_named(&target.join("."), context),
    };
    match named {
        Some(named) if named.id() != table.id() => {
            Err(format!("its `table` is {}, but its SQL changes {}", named.name, table.name))
        }
        _ => Ok(Ready { line, kind, run, table, sql: sql.clone() }),
    }
}

/// `None` if a first run would never make the main table.
fn script(steps: &[Ready], main: &TableName, run: Run, dialect: Dialect) -> Option<Script> {
    let mut script = Script::default();
    let mut has_query = false;
    for (step, number) in steps.iter().zip(1..).filter(|(step, _)| step.run == Run::Always || step.run == run) {
        let table = step.table.spelled_in(dialect);
        let sql = &step.sql;
        let is_main = step.table.id() == main.id();
        let hooks = if has_query { &mut script.after } else { &mut script.before };
        let mut add = |sql: String| hooks.push(format!("{LINE_MARK}{}\n{sql}", step.line));
        let is_empty = run == Run::First && !has_query;
        let is_duckdb = dialect == Dialect::DuckDb;
        if is_duckdb && ![DEFAULT_SCHEMA, &main.schema].contains(&step.table.schema.as_str()) {
            add(format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(&step.table.schema)));
        }
        let rows = match step.kind {
            // On a first run the main table has no rows to change yet, and may not exist.
            StepKind::Update | StepKind::Delete => {
                if !is_main || !is_empty {
                    add(sql.clone());
                }
                continue;
            }
            StepKind::Overwrite if !is_main => {
                add(format!("CREATE OR REPLACE TABLE {table} AS ({sql}\n)"));
                continue;
            }
            // The query may read the rows that it replaces.
            StepKind::Overwrite if !is_empty => {
                add(format!("CREATE OR REPLACE TEMP TABLE _downriver_step_{number} AS ({sql}\n)"));
                add(format!("DELETE FROM {table} WHERE true"));
                format!("SELECT * FROM _downriver_step_{number}")
            }
            _ => sql.clone(),
        };
        if is_main && !has_query {
            script.query = rows;
            has_query = true;
        } else {
            if !is_main {
                add(format!("CREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM ({rows}\n) LIMIT 0"));
            }
            add(match is_duckdb {
                true => format!("INSERT INTO {table} BY NAME ({rows}\n)"),
                false => format!(
                    "INSERT INTO {table} SELECT * FROM ((SELECT * FROM {table} LIMIT 0) UNION ALL BY NAME ({rows}\n))"
                ),
            });
        }
    }
    if !has_query {
        script.query = format!("SELECT * FROM {} LIMIT 0", main.spelled_in(dialect));
    }
    (has_query || run == Run::Later).then_some(script)
}
