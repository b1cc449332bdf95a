//! Runs a project's JavaScript in QuickJS, with no network, no files but the snapshot's, and limits.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regex::Regex;
use rquickjs::context::EvalOptions;
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Exception, Function, Object, Runtime, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::action::{Action, Known, Target};
use super::sqlx;
use crate::compile::yaml::File;
use crate::compile::{MOST_NODES, contained};
use crate::diagnostic::Diagnostic;
use crate::snapshot::{Content, extension};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MEMORY_LIMIT: usize = 1 << 30;
const STACK_LIMIT: usize = 4 << 20;
const RUNTIME: &str = concat!(
    include_str!("js/modules.js"),
    include_str!("js/clock.js"),
    include_str!("js/locale.js"),
    include_str!("js/actions.js"),
    include_str!("js/session.js")
);

pub type Files = Arc<BTreeMap<String, Content>>;

/// What `js/types.d.ts` calls a `Job`.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub project_config: serde_json::Value,
    pub now: i64,
    pub includes: Vec<String>,
    pub action_files: Vec<String>,
    pub definitions: Vec<String>,
    pub known: Vec<Known>,
    pub foreign: Vec<Known>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Evaluation {
    pub actions: Vec<Arc<Action>>,
    /// Each with the action that it spoils, if only one.
    pub errors: Vec<(Option<Target>, Diagnostic)>,
    pub has_read_clock: bool,
    /// Whether loading one definitions file can change what another gives.
    pub shares_state: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    actions: Vec<serde_json::Value>,
    problems: Vec<Problem>,
    has_read_clock: bool,
    shares_state: bool,
}

#[derive(Deserialize)]
struct Problem {
    file: String,
    message: String,
    stack: String,
    target: Option<Target>,
}

/// A file as the body of a CommonJS module.
fn module_code(path: &str, content: &Content) -> Result<String, Diagnostic> {
    let text = content.clone()?;
    Ok(match extension(path).as_str() {
        "sqlx" => sqlx::translate(path, &text)?.text,
        "yaml" | "yml" => format!("exports.asJson = {};", File::new(path, &text).parse_as_json()?),
        "json" | "ipynb" => {
            let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&text);
            parsed.map_err(|error| Diagnostic::new(path, error.line(), format!("invalid JSON: {error}")))?;
            format!("module.exports = JSON.parse({});", json!(text))
        }
        "sql" => format!("exports.query = {};", json!(text)),
        "md" => format!("exports.contents = {};", json!(text)),
        _ => text.to_string(),
    })
}

fn evaluate_as<'js>(context: &Ctx<'js>, code: String, path: String) -> rquickjs::Result<Value<'js>> {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(path);
    context.eval_with_options(code, options)
}

fn host<'js>(context: &Ctx<'js>, files: &Files) -> rquickjs::Result<Object<'js>> {
    let host = Object::new(context.clone())?;
    let readable = files.clone();
    let listed = files.clone();
    let read = move |context: Ctx<'js>, path: String| {
        let code = readable.get(&path).map(|content| contained(&path, || module_code(&path, content))?).transpose();
        code.map_err(|error| Exception::throw_message(&context, &json!(error).to_string()))
    };
    let closest = |given: String, known: Vec<String>| {
        crate::wording::closest(&given, known.iter().map(String::as_str)).map(str::to_owned)
    };
    let wall_time = |context: Ctx<'js>, millis: f64, zone: String| {
        let zone = crate::graph::parse_zone(&zone).map_err(|message| Exception::throw_range(&context, &message))?;
        let time = chrono::DateTime::from_timestamp_millis(millis as i64).unwrap_or_default().with_timezone(&zone);
        rquickjs::Result::Ok(time.format("%Y-%m-%d-%H-%M-%S").to_string())
    };
    host.set("wallTime", Function::new(context.clone(), wall_time)?)?;
    host.set("read", Function::new(context.clone(), read)?)?;
    host.set("exists", Function::new(context.clone(), move |path: String| listed.contains_key(&path))?)?;
    host.set(
        "evaluate",
        Function::new(context.clone(), |context: Ctx<'js>, code: String, path: String| {
            evaluate_as(&context, code, path)
        })?,
    )?;
    host.set("mostNodes", MOST_NODES)?;
    host.set("closest", Function::new(context.clone(), closest)?)?;
    Ok(host)
}

pub fn evaluate(files: &Files, job: &Job, settings_file: &str) -> Result<Evaluation, Diagnostic> {
    let internal = |error: &dyn std::fmt::Display| {
        Diagnostic::new(settings_file, 1, format!("the JavaScript could not be run: {error}"))
    };
    let runtime = Runtime::new().map_err(|error| internal(&error))?;
    let deadline = Instant::now() + TIME_LIMIT;
    runtime.set_memory_limit(MEMORY_LIMIT);
    runtime.set_max_stack_size(STACK_LIMIT);
    // One evaluation makes little cyclic garbage, and all of it goes with the runtime.
    runtime.set_gc_threshold(MEMORY_LIMIT / 4);
    runtime.set_interrupt_handler(Some(Box::new(move || Instant::now() > deadline)));
    let output: String = Context::full(&runtime).map_err(|error| internal(&error))?.with(|context| {
        let run = || {
            // The wrapping keeps the runtime's own names out of the project's sight.
            let code = format!("(function (host, job) {{ \"use strict\";\n{RUNTIME}\nreturn evaluateProject(); }})");
            let main: Function<'_> = evaluate_as(&context, code, "<downriver>".to_owned())?.get()?;
            main.call((host(&context, files)?, context.json_parse(json!(job).to_string())?))
        };
        run().catch(&context).map_err(|error| {
            let message = match &error {
                _ if Instant::now() > deadline => {
                    format!("the JavaScript ran for over {} seconds", TIME_LIMIT.as_secs())
                }
                CaughtError::Exception(exception) if let Some(message) = exception.message() => message,
                _ => format!("the JavaScript could not be run: {error}"),
            };
            locate(files, &Problem { file: settings_file.to_owned(), message, stack: error.to_string(), target: None })
        })
    })?;
    let output: Output = serde_json::from_str(&output).map_err(|error| internal(&error))?;
    let mut errors: Vec<_> =
        output.problems.iter().map(|problem| (problem.target.clone(), locate(files, problem))).collect();
    let actions = output
        .actions
        .into_iter()
        .filter_map(|value| Action::read(value).map(Arc::new).map_err(|error| errors.push((None, error))).ok());
    Ok(Evaluation {
        actions: actions.collect(),
        errors,
        has_read_clock: output.has_read_clock,
        shares_state: output.shares_state,
    })
}

/// Points at the innermost line of the project's own code.
fn locate(files: &Files, problem: &Problem) -> Diagnostic {
    static FRAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^\s*at (?:.*? \()?(.+?):(\d+)(?::\d+)?\)?$").expect("valid pattern"));
    if let Ok(diagnostic) = serde_json::from_str(&problem.message) {
        return diagnostic;
    }
    let frames = FRAME
        .captures_iter(&problem.stack)
        .filter_map(|frame| Some((frame.get(1)?.as_str(), frame[2].parse::<usize>().ok()?)));
    let own = frames.filter(|(path, _)| files.contains_key(*path) && !path.starts_with("node_modules/"));
    let mut places = own.map(|(path, line)| {
        let code = match &files[path] {
            Ok(text) if extension(path) == "sqlx" => sqlx::translate(path, text).ok(),
            _ => None,
        };
        (
            path,
            code.map_or(line, |code| {
                code.lines.get(line.saturating_sub(1)).or(code.lines.last()).copied().unwrap_or(1)
            }),
        )
    });
    let (path, line) = places.next().unwrap_or((&problem.file, 1));
    let message = match problem.message.as_str() {
        "out of memory" | "null" => format!("the JavaScript needed over {} MiB of memory", MEMORY_LIMIT >> 20),
        message => message.to_owned(),
    };
    let caller = places
        .last()
        .filter(|(caller, _)| *caller != path)
        .map(|(caller, line)| format!("called from {caller}:{line}"));
    let text = files.get(path).and_then(|content| content.clone().ok()).unwrap_or_default();
    File::new(path, &text).error_at(line, message).maybe_hint(caller)
}
