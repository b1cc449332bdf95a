//! Stops a template that would take the stack, the memory or the day.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use gotmpl::parse::{ActionNode, ListNode, Node};
use gotmpl::{Template, TemplateError, Value};
use regex::Regex;

use super::functions::{fail, text};
use super::tree;
use crate::diagnostic::line_at;
use crate::sql::limits::{LONGEST_SQL, too_long};
use crate::sql::tokens::SyntaxError;

/// Counted once for loops, and once for calls of `template`.
const MOST_PASSES: u64 = 100_000;
/// The template is rendered once for each.
pub const MOST_BRANCHES: usize = 200;
/// The parser recurses on each, and does not count that as nesting.
const MOST_ELSE_IFS: usize = 1000;
/// The library's own.
const DEEPEST_CALL: usize = 200;

const PASS_FUNCTION: &str = "downriverPass";
const KEEP_FUNCTION: &str = "downriverKeep";

pub fn check_source(source: &str) -> Result<(), SyntaxError> {
    static ELSE_IF: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{-?\s*else\s+[iw]").expect("valid pattern"));
    let Some(found) = ELSE_IF.find_iter(source).nth(MOST_ELSE_IFS) else { return Ok(()) };
    let message = format!("template: it has more than {MOST_ELSE_IFS} `else if`s");
    Err(SyntaxError { line: line_at(source, found.start()), message })
}

/// Makes `list` report each time that it runs, and each value that it keeps in a variable.
pub fn watch(list: &mut ListNode) {
    tree::for_each_action(list, &mut |action| {
        if !action.pipe.decl.is_empty() {
            action.pipe.commands.push(tree::call(action.pos, KEEP_FUNCTION, Vec::new()));
        }
    });
    let pipe = tree::pipe(list.pos, vec![tree::call(list.pos, PASS_FUNCTION, Vec::new())]);
    list.nodes.insert(0, Node::Action(ActionNode { pos: list.pos, pipe }));
}

/// Runs a template whose trees are [watched](watch).
pub fn execute(template: Template, name: &str, data: &Value) -> Result<String, TemplateError> {
    let calls = AtomicU64::new(0);
    let pass = move |_: &[Value]| match calls.fetch_add(1, Ordering::Relaxed) > MOST_PASSES {
        true => fail(format!("templates are called more than {MOST_PASSES} times")),
        false => Ok(text("")),
    };
    let keep = |arguments: &[Value]| match arguments.first() {
        Some(value) if value.to_string().len() > LONGEST_SQL => fail(too_long()),
        value => Ok(value.cloned().unwrap_or(Value::Nil)),
    };
    let template = template.max_range_iters(MOST_PASSES).func(PASS_FUNCTION, pass).func(KEEP_FUNCTION, keep);
    let mut output = Output(String::new());
    match template.execute_template_fmt(&mut output, name, data) {
        Ok(()) => Ok(output.0),
        Err(_) if output.0.len() > LONGEST_SQL => fail(too_long()),
        Err(TemplateError::RangeIterLimit) => fail(format!("loops make more than {MOST_PASSES} passes")),
        Err(TemplateError::RecursionLimit) => fail(format!("calls and branches go more than {DEEPEST_CALL} deep")),
        Err(error) => Err(error),
    }
}

struct Output(String);

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_SQL { Err(fmt::Error) } else { Ok(()) }
    }
}
