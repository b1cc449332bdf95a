//! `test`: runs the unit tests on their own rows, and the models' tests on the warehouse as it is.

use serde::Serialize;
use serde_json::{Value, json};

use super::arguments;
use super::context::Context;
use super::output::{print, print_json};
use crate::cancel::Cancel;
use crate::daemon::{Call, Home, Role, open_warehouse};
use crate::error::Result;
use crate::graph::Row;
use crate::reconcile::Deployment;
use crate::reconcile::data_tests::Tested;
use crate::warehouse::Session;
use crate::wording::count;

#[derive(Serialize)]
struct TestResult {
    name: String,
    /// The model of a data test.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    file: String,
    ok: bool,
    error: Option<String>,
}

pub fn test(context: &Context, arguments: &arguments::Test) -> Result<u8> {
    let deployment = context.compile_folder()?;
    let project = &deployment.project;
    if let Some(error) = project.graph.errors.first().or(project.cannot_run()) {
        return Err(error.clone().into());
    }
    let defined: usize =
        if arguments.unit { 0 } else { project.graph.nodes.values().map(|node| node.tests.len()).sum() };
    let mut results = unit_tests(context, &deployment)?;
    let mut counts = Vec::new();
    if !results.is_empty() || defined == 0 {
        counts.push(count(results.len(), "unit test"));
    }
    let mut not_run = 0;
    let needs_consent = project.target.is_billed() && !arguments.data;
    if defined > 0 {
        let of_data = if needs_consent { Vec::new() } else { data_tests(context)? };
        not_run = defined.saturating_sub(of_data.len());
        counts.push(count(of_data.len(), "data test"));
        results.extend(of_data);
    }
    let failed = results.iter().filter(|result| !result.ok).count();
    if context.json {
        print_json(&json!({"ok": failed == 0, "tests": results, "not_run": not_run}));
        return Ok(u8::from(failed > 0));
    }
    for TestResult { name, model, file, error, .. } in &results {
        match (model, error) {
            (None, None) => print(format!("passed {name}")),
            (Some(model), None) => print(format!("passed {name} of {model}")),
            (None, Some(error)) => print(format!("failed {name} ({file}): {error}")),
            (Some(_), Some(error)) => print(error),
        }
    }
    print(format!("{}, {failed} failed", counts.join(", ")));
    if not_run > 0 {
        let flags = &context.setting.flags;
        let next = if needs_consent {
            "their queries are billed, so add --data".to_owned()
        } else {
            format!("`downriver run{flags}` builds and tests their models")
        };
        print(format!("{} not run: {next}", count(not_run, "data test")));
    }
    Ok(u8::from(failed > 0))
}

fn data_tests(context: &Context) -> Result<Vec<TestResult>> {
    let result = |Tested { name, model, file, error }| TestResult {
        name,
        model: Some(model),
        file,
        ok: error.is_none(),
        error: error.map(|error| error.to_string()),
    };
    Ok(context.call::<Vec<Tested>>(&Call::Test)?.into_iter().map(result).collect())
}

fn unit_tests(context: &Context, deployment: &Deployment) -> Result<Vec<TestResult>> {
    let project = &deployment.project;
    let mut results = Vec::new();
    let tests = project.unit_tests();
    if tests.is_empty() {
        return Ok(results);
    }
    deployment.enter()?;
    let scratch = tempfile::tempdir()?;
    let home = Home::new(scratch.path(), None, "tests")?;
    home.create()?;
    let warehouse = open_warehouse(&project.target, Role::Writer, &home, &context.setting.folder);
    warehouse.configure(&project.graph.setup);
    let mut session = warehouse.session(&Cancel::default())?;
    for test in tests {
        let error = test.queries.and_then(|queries| check(&mut *session, &queries)).err();
        results.push(TestResult { name: test.name, model: None, file: test.file, ok: error.is_none(), error });
    }
    Ok(results)
}

/// Compares row by row, in order. The case and order of column names do not count.
fn check(session: &mut dyn Session, queries: &[String; 2]) -> Result<(), String> {
    let mut rows_of = |query: &String| -> Result<Vec<Row>, String> {
        let rows = session.query(query).map_err(|error| format!("{error}"))?.objects();
        Ok(rows
            .into_iter()
            .map(|row| row.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect())
            .collect())
    };
    let actual = rows_of(&queries[0])?;
    let expected = rows_of(&queries[1])?;
    if actual.len() != expected.len() {
        return Err(format!("expected {}, and got {}", count(expected.len(), "row"), actual.len()));
    }
    let shown = |value: Option<&Value>| value.map_or_else(|| "no such column".to_owned(), Value::to_string);
    for ((actual, expected), number) in actual.iter().zip(&expected).zip(1..) {
        for name in expected.keys().chain(actual.keys()) {
            let got = actual.get(name);
            let wanted = expected.get(name);
            let is_same_number = got
                .zip(wanted)
                .is_some_and(|(got, wanted)| (got.is_f64() || wanted.is_f64()) && got.as_f64() == wanted.as_f64());
            if got != wanted && !is_same_number {
                return Err(format!("row {number}, column {name}: expected {}, and got {}", shown(wanted), shown(got)));
            }
        }
    }
    Ok(())
}
