//! `test`: runs a Dataform project's unit tests, on no data but their own.

use anyhow::Result;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{print, print_json};
use crate::cancel::Cancel;
use crate::daemon::{Home, Role, open_warehouse};
use crate::graph::Row;
use crate::warehouse::Session;
use crate::wording::count;

pub fn test(context: &Context) -> Result<u8> {
    let deployment = context.compile_folder()?;
    let project = &deployment.project;
    if let Some(error) = project.graph.errors.first().or(project.cannot_run.as_ref()) {
        return Err(error.clone().into());
    }
    deployment.enter()?;
    let scratch = tempfile::tempdir()?;
    let home = Home::new(scratch.path(), None, "tests")?;
    home.create()?;
    let warehouse = open_warehouse(&project.target, Role::Writer, &home, &context.project);
    warehouse.configure(&project.graph.setup);
    let mut session = warehouse.session(&Cancel::default())?;
    let tests = project.dataform.iter().flat_map(|compiled| compiled.unit_tests());
    let results: Vec<_> = tests
        .map(|test| (test.queries.clone().and_then(|queries| check(&mut *session, &queries)).err(), test))
        .collect();
    let failed = results.iter().filter(|(problem, _)| problem.is_some()).count();
    if context.json {
        let tests = results.iter().map(
            |(problem, test)| json!({"name": test.name, "file": test.file, "ok": problem.is_none(), "error": problem}),
        );
        print_json(&json!({"ok": failed == 0, "tests": tests.collect::<Vec<_>>()}));
    } else {
        for (problem, test) in &results {
            print(problem.as_ref().map_or_else(
                || format!("passed {}", test.name),
                |problem| format!("failed {} ({}): {problem}", test.name, test.file),
            ));
        }
        print(format!("{}, {failed} failed", count(results.len(), "unit test")));
    }
    Ok(u8::from(failed > 0))
}

/// Compares row by row, in order. The case and order of column names do not count.
fn check(session: &mut dyn Session, queries: &[String; 2]) -> Result<(), String> {
    let mut rows_of = |query: &String| -> Result<Vec<Row>, String> {
        let rows = session.query(query).map_err(|error| format!("{error:#}"))?.objects();
        Ok(rows
            .into_iter()
            .map(|row| row.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect())
            .collect())
    };
    let (actual, expected) = (rows_of(&queries[0])?, rows_of(&queries[1])?);
    if actual.len() != expected.len() {
        return Err(format!("expected {}, and got {}", count(expected.len(), "row"), actual.len()));
    }
    let shown = |value: Option<&Value>| value.map_or_else(|| "no such column".to_owned(), Value::to_string);
    for ((actual, expected), number) in actual.iter().zip(&expected).zip(1..) {
        for name in expected.keys().chain(actual.keys()) {
            let (got, wanted) = (actual.get(name), expected.get(name));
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
