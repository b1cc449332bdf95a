//! The queries of a model's `tests`.

use super::keys;
use super::project::Context;
use super::resource::Resource;
use super::template::{Scope, Text};
use crate::compile::analysis;
use crate::diagnostic::Diagnostic;
use crate::graph::{Bindings, Test};
use crate::sql::TableName;

pub fn test(context: &Context, resource: &Resource, table: &TableName, test: &keys::Test) -> Result<Test, Diagnostic> {
    let file = &resource.files[0];
    let first = file.line_of("tests").unwrap_or(1);
    let offset = file.text.lines().skip(first).position(|line| line.contains(&test.name));
    let line = offset.map_or(first, |offset| first + offset + 1);
    let error = |message: String| Diagnostic::new(&file.path, line, format!("test `{}`: {message}", test.name));
    let source = match (&test.assert, &test.sql) {
        _ if test.connector.as_ref().is_some_and(|connector| !context.is_engine(context.driver(connector))) => {
            return Err(error("tests run in the warehouse only".to_owned()));
        }
        (Some(condition), None) => {
            format!("SELECT * FROM {} WHERE NOT ({}\n)", context.dialect().identifier(&table.name), condition.0)
        }
        (None, Some(sql)) => sql.clone(),
        _ => return Err(error("give either `assert` or `sql`".to_owned())),
    };
    // A test may name a reader of this model, so its `ref`s must not become dependencies.
    let scope = Scope::new(context, &table.name);
    let rendered = Text::parse(&source).and_then(|text| text.lenient().render_sql(&scope, Bindings::default()));
    let query =
        rendered.and_then(|sql| analysis::single_query(&sql, scope.dialect)).map_err(|fault| error(fault.message))?;
    let (logic, reads) =
        context.prelude.analyse_query(&query, context.translated.as_deref()).map_err(|fault| error(fault.message))?;
    Ok(Test {
        name: test.name.clone(),
        query,
        file: file.path.clone(),
        line,
        logic: logic.and(context.prelude.common),
        reads: reads.all_tables(),
        hidden: reads.hidden_inputs(),
        files: Vec::from_iter(reads.files),
    })
}
