//! Keeps a value that a template prints inside a string, a name or a comment from ending it.
//!
//! Go templates escape nothing. So each printed value is marked while rendering, and escaped
//! afterwards for the place in the SQL where it landed.

use gotmpl::Value;
use gotmpl::parse::{ActionNode, Expr, ListNode, PipeNode};

use super::functions::text;
use super::tree;
use crate::sql::tokens::{self, Kind, SyntaxError};
use crate::sql::{Dialect, backslashed};

pub const MARK_FUNCTION: &str = "downriverMark";
/// Private-use characters, which no SQL holds.
const MARK: char = '\u{F8F0}';
const NULL: char = '\u{F8F1}';
const FROM_PARTITION: char = '\u{F8F2}';

/// Pipes every printing action through [`mark`].
pub fn mark_actions(list: &mut ListNode) {
    tree::for_each_action(list, &mut |ActionNode { pos, pipe }| {
        if pipe.decl.is_empty() && !escapes_quotes(pipe) {
            let is_partition_field = matches!(pipe.commands.as_slice(), [only]
                if matches!(only.args.as_slice(), [Expr::Field(_, path)] if path[0] == "partition" || path[0] == "split"));
            pipe.commands.push(tree::call(*pos, MARK_FUNCTION, vec![Expr::Bool(*pos, is_partition_field)]));
        }
    });
}

/// Whether the author does the escaping, as in `replace "'" "''"`.
fn escapes_quotes(pipe: &PipeNode) -> bool {
    pipe.commands.iter().any(|command| {
        matches!(command.args.as_slice(), [Expr::Identifier(_, name), Expr::String(_, old), ..] if name == "replace" && &**old == "'")
    })
}

pub fn mark(arguments: &[Value]) -> gotmpl::Result<Value> {
    let origin =
        if arguments.first().is_some_and(Value::is_truthy) { FROM_PARTITION.to_string() } else { String::new() };
    Ok(text(match arguments.get(1) {
        None | Some(Value::Nil) => format!("{MARK}{NULL}{MARK}"),
        Some(value) => format!("{MARK}{origin}{}{MARK}", value.to_string().replace([MARK, NULL, FROM_PARTITION], "")),
    }))
}

pub fn unmarked(rendered: &str) -> String {
    rendered.replace([MARK, NULL, FROM_PARTITION], "")
}

/// `names_files` says that partition values come from file names, and so are never meant as SQL.
pub fn escape(rendered: &str, names_files: bool, dialect: Dialect) -> Result<String, SyntaxError> {
    let is_plain = |value: &str| {
        value
            .chars()
            .all(|character| character.is_alphanumeric() || "_.".contains(character) || character == FROM_PARTITION)
    };
    if rendered.split(MARK).skip(1).step_by(2).all(is_plain) {
        return Ok(unmarked(rendered));
    }
    let mut outline = String::new();
    let mut values = Vec::new();
    for (index, piece) in rendered.split(MARK).enumerate() {
        if index % 2 == 1 {
            values.push((outline.len(), piece));
        }
        outline.push_str(if index % 2 == 1 { "_" } else { piece });
    }
    let all = tokens::tokenize(&outline, dialect)?;
    let mut edits = Vec::new();
    for (offset, marked) in values {
        let value = unmarked(marked);
        let token =
            all.get(all.partition_point(|token| token.range.end <= offset)).filter(|token| token.range.start <= offset);
        let refuse = |cause: &str| SyntaxError {
            line: crate::diagnostic::line_at(&outline, offset),
            message: format!("the value `{value}` {cause}; put the template between single quotes"),
        };
        let Some(token) = token else {
            edits.push((offset..offset + 1, value.replace(['\n', '\r', '*'], " ")));
            continue;
        };
        let is_null = marked.starts_with(NULL);
        let escaped = match (token.kind, outline.as_bytes()[token.range.start].to_ascii_lowercase()) {
            (Kind::Text, _) if is_null && token.value == "_" => {
                edits.push((token.range.clone(), "NULL".to_owned()));
                continue;
            }
            (Kind::Text, b'r') if value.contains(['\'', '"', '\n']) || value.ends_with('\\') => {
                return Err(refuse("could end a raw string"));
            }
            (Kind::Text, b'r') => value,
            (Kind::Text | Kind::QuotedName, _) if dialect == Dialect::GoogleSql => backslashed(&value),
            (Kind::Text, b'$') if value.contains('$') => return Err(refuse("could end a dollar-quoted string")),
            (Kind::Text, b'$') => value,
            (Kind::Text, b'e') => value.replace('\\', "\\\\").replace('\'', "''"),
            (Kind::Text, _) => value.replace('\'', "''"),
            (Kind::QuotedName, _) => value.replace('"', "\"\""),
            _ if is_null => "NULL".to_owned(),
            _ if names_files
                && marked.starts_with(FROM_PARTITION)
                && !is_plain(value.strip_prefix('-').unwrap_or(&value)) =>
            {
                return Err(refuse("comes from a file name, and would be read as SQL"));
            }
            _ => value,
        };
        edits.push((offset..offset + 1, escaped));
    }
    Ok(tokens::splice(&outline, edits))
}
