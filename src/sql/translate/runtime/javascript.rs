//! JavaScript functions, on QuickJS. They can reach nothing but their arguments.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use rquickjs::{CatchResultExt, Context, Function, Runtime};
use serde::Serialize;

use super::Outcome;

/// For one call. DuckDB cannot interrupt it.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MEMORY_LIMIT: usize = 256 << 20;
/// DuckDB's threads have little stack to spare.
const STACK_LIMIT: usize = 256 << 10;
/// An edit to a function makes another, so a daemon must forget some.
const MOST_KEPT: usize = 16;
const WRAPPER: &str = include_str!("function.js");

/// A function as a query carries it. `function.js` says what a kind is.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JavaScript {
    pub parameters: Vec<String>,
    pub argument_kinds: Vec<serde_json::Value>,
    pub result_kind: serde_json::Value,
    pub body: String,
}

thread_local! {
    static DEADLINE: Cell<Instant> = Cell::new(Instant::now());
    /// Each function has globals of its own.
    static COMPILED: RefCell<HashMap<String, Context>> = RefCell::default();
}

fn compiled(function: &str) -> Outcome<Context> {
    let runtime = Runtime::new().map_err(|error| error.to_string())?;
    runtime.set_memory_limit(MEMORY_LIMIT);
    runtime.set_max_stack_size(STACK_LIMIT);
    runtime.set_interrupt_handler(Some(Box::new(|| Instant::now() > DEADLINE.get())));
    let context = Context::full(&runtime).map_err(|error| error.to_string())?;
    let code = format!("{WRAPPER}\nglobalThis.downriverCall = wrapFunction({function});");
    context.with(|context| context.eval::<(), _>(code).catch(&context).map_err(|error| described(&error)))?;
    Ok(context)
}

fn described(error: &rquickjs::CaughtError<'_>) -> String {
    if Instant::now() > DEADLINE.get() {
        return format!("a JavaScript function ran for over {} seconds", TIME_LIMIT.as_secs());
    }
    format!("in a JavaScript function: {}", error.to_string().lines().next().unwrap_or_default())
}

/// `function` is a [`JavaScript`], and `arguments` an array, both as JSON.
pub fn call(function: &str, arguments: &str) -> Outcome<Option<String>> {
    DEADLINE.set(Instant::now() + TIME_LIMIT);
    COMPILED.with_borrow_mut(|all| {
        if !all.contains_key(function) {
            if all.len() >= MOST_KEPT {
                all.clear();
            }
            all.insert(function.to_owned(), compiled(function)?);
        }
        all[function].with(|context| {
            let result =
                context.globals().get::<_, Function<'_>>("downriverCall").and_then(|own| own.call((arguments,)));
            result.catch(&context).map_err(|error| described(&error))
        })
    })
}
