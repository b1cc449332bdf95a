//! Turns a SQLX file into the JavaScript that defines its action.
//!
//! What is outside the blocks becomes a template literal. The lexing follows the official
//! compiler, quirks included, since projects rely on what it gives.

use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostic::{Diagnostic, line_at};
use crate::snapshot::{file_name, without_extension};

const CONTEXT: &str = "const {self, ref, resolve, name, when, incremental, schema, database} = ctx;";
const DEEPEST_NESTING: usize = 200;

/// Generated code, with the line of the file that each of its lines comes from.
#[derive(Default)]
pub struct Code {
    pub text: String,
    pub lines: Vec<usize>,
}

/// Text, and the line on which it starts.
type Piece = (usize, String);

#[derive(Default)]
struct Parts {
    config: Option<Piece>,
    js: Vec<Piece>,
    incremental_where: Option<Vec<Vec<Piece>>>,
    pre_operations: Option<Vec<Vec<Piece>>>,
    post_operations: Option<Vec<Vec<Piece>>>,
    inputs: Vec<(String, Vec<Piece>)>,
}

struct Lexer<'a> {
    path: &'a str,
    text: &'a str,
    at: usize,
    /// A place that has been passed, and its line.
    counted: (usize, usize),
    /// Past this place, no `/*` is closed.
    last_comment_end: usize,
    /// The JavaScript passed so far, with an empty entry where a section starts.
    scripts: Vec<&'a str>,
}

fn escaped(sql: &str) -> String {
    sql.replace('\\', "\\\\").replace('`', "\\`")
}

impl<'a> Lexer<'a> {
    fn new(path: &'a str, text: &'a str) -> Self {
        Self {
            path,
            text,
            at: 0,
            counted: (0, 1),
            last_comment_end: text.rfind("*/").unwrap_or(0),
            scripts: Vec::new(),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn line(&mut self) -> usize {
        let (offset, line) = self.counted;
        self.counted = (self.at, line + line_at(&self.text[offset..], self.at - offset) - 1);
        self.counted.1
    }

    fn take(&mut self, length: usize) -> &'a str {
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    fn take_character(&mut self) -> &'a str {
        self.take(self.rest().chars().next().map_or(0, char::len_utf8))
    }

    fn skip(&mut self, start: &str) -> bool {
        self.rest().starts_with(start).then(|| self.take(start.len())).is_some()
    }

    fn unclosed(&self, start: usize, what: &str) -> Diagnostic {
        Diagnostic::new(self.path, line_at(self.text, start), format!("{what} is never closed"))
    }

    /// The length of a comment that starts here.
    fn comment(&self, line_comment: &str) -> Option<usize> {
        let rest = self.rest();
        match rest.strip_prefix("/*") {
            Some(_) if self.at > self.last_comment_end => None,
            Some(inside) => inside.find("*/").map(|end| end + 4),
            None => rest.starts_with(line_comment).then(|| rest.find('\n').unwrap_or(rest.len())),
        }
    }

    /// JavaScript up to the brace that closes the one just passed. Returns it without that brace.
    fn javascript(&mut self, depth: usize) -> Result<&'a str, Diagnostic> {
        let start = self.at;
        while !self.skip("}") {
            let rest = self.rest();
            if depth >= DEEPEST_NESTING {
                let message = format!("braces are nested more than {DEEPEST_NESTING} deep");
                return Err(Diagnostic::new(self.path, self.line(), message));
            } else if rest.is_empty() {
                return Err(self.unclosed(start, "this `{`"));
            } else if let Some(length) = self.comment("//").or_else(|| javascript_string(rest)) {
                self.take(length);
            } else if self.skip("{") {
                self.javascript(depth + 1)?;
            } else if self.skip("`") {
                while !self.skip("`") {
                    match self.rest() {
                        "" => return Err(self.unclosed(start, "a template string here")),
                        _ if self.skip("\\\\") || self.skip("\\`") || self.skip("\\$") => {}
                        _ if self.skip("${") => drop(self.javascript(depth + 1)?),
                        _ => drop(self.take_character()),
                    }
                }
            } else {
                self.take_character();
            }
        }
        let code = &self.text[start..self.at - 1];
        self.scripts.extend((depth == 0).then_some(code));
        Ok(code)
    }

    /// A SQL string whose opening quote was just passed.
    fn string(&mut self, quote: &str, sql: &mut String) -> Result<(), Diagnostic> {
        let start = self.at;
        sql.push_str(quote);
        while !self.rest().is_empty() {
            if self.rest().starts_with("\\\\")
                || (quote.len() == 1 && self.rest().strip_prefix('\\').is_some_and(|next| next.starts_with(quote)))
            {
                sql.push_str(&escaped(self.take(2)));
            } else if self.skip(quote) {
                sql.push_str(quote);
                break;
            // Within double quotes the code is escaped like the text around it, and still runs.
            } else if quote != "\"" && self.skip("${") {
                sql.extend(["${", self.javascript(0)?, "}"]);
            } else {
                sql.push_str(&escaped(self.take_character()));
            }
        }
        self.scripts.extend(Some(&self.text[start..self.at]).filter(|string| quote == "\"" && string.contains("${")));
        Ok(())
    }

    /// SQL up to the end of the file or, without `parts`, of a block. Returns each statement.
    fn sql(&mut self, mut parts: Option<&mut Parts>) -> Result<Vec<Vec<Piece>>, Diagnostic> {
        let start = self.at;
        self.scripts.push("");
        let mut statements = vec![vec![(self.line(), String::new())]];
        loop {
            let rest = self.rest();
            let statement = statements.last_mut().expect("there is always one");
            let sql = &mut statement.last_mut().expect("there is always one").1;
            let plain = rest.find(['-', '/', '$', '\'', '"', '}', 'c', 'j', 'i', 'p']).unwrap_or(rest.len());
            if plain > 0 {
                sql.push_str(&escaped(self.take(plain)));
            } else if rest.is_empty() {
                return if parts.is_some() { Ok(statements) } else { Err(self.unclosed(start, "this block")) };
            } else if let Some(length) = self.comment("--") {
                let comment = self.take(length);
                if comment.trim_end() == "---" {
                    sql.truncate(sql.trim_end_matches([' ', '\t']).len());
                    statements.push(vec![(self.line(), String::new())]);
                } else {
                    sql.push_str(&comment.replace('`', "\\`").replace("${", "\\${"));
                }
            } else if self.skip("${") {
                sql.extend(["${", self.javascript(0)?, "}"]);
            } else if let Some(quote) = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| self.skip(quote)) {
                self.string(quote, sql)?;
            } else if parts.is_none() && self.skip("}") {
                return Ok(statements);
            } else if parts.as_deref_mut().map(|parts| self.block(parts)).transpose()? == Some(true) {
                statement.push((self.line(), String::new()));
            } else {
                sql.push_str(self.take(1));
            }
        }
    }

    /// Reads a block if one starts here.
    fn block(&mut self, parts: &mut Parts) -> Result<bool, Diagnostic> {
        static INPUT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"^input ("[\w-]+"(?:,\s*"[\w-]+")*) \{"#).expect("valid pattern"));
        if self.skip("config {") {
            parts.config = Some((self.line(), self.javascript(0)?.to_owned()));
        } else if self.skip("js {") {
            parts.js.push((self.line(), self.javascript(0)?.to_owned()));
        } else if self.skip("pre_operations {") {
            parts.pre_operations = Some(self.sql(None)?);
        } else if self.skip("post_operations {") {
            parts.post_operations = Some(self.sql(None)?);
        } else if self.skip("incremental_where {") {
            parts.incremental_where = Some(self.sql(None)?);
        } else if let Some(found) = self.rest().starts_with("input \"").then(|| INPUT.captures(self.rest())).flatten() {
            self.take(found[0].len());
            parts.inputs.push((found[1].to_owned(), self.sql(None)?.concat()));
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

/// The length of a JavaScript string at the start of `text`. A lone quote, as in a regular
/// expression, starts none.
fn javascript_string(text: &str) -> Option<usize> {
    let quote = text.bytes().next().filter(|quote| matches!(quote, b'\'' | b'"'))?;
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'\n') => return None,
            (_, b'\\') => drop(bytes.next()),
            (index, byte) if byte == quote => return Some(index + 1),
            _ => {}
        }
    }
}

impl Code {
    fn write(&mut self, text: &str) {
        self.add(self.lines.last().copied().unwrap_or(1), text);
    }

    /// A line of code that holds several pieces counts as the last one's.
    fn add(&mut self, line: usize, text: &str) {
        self.lines.pop();
        self.lines.extend(line..line + line_at(text, text.len()));
        self.text.push_str(text);
    }

    /// A function of the context, in which the `js` blocks run again.
    fn function(&mut self, js: &[Piece], statements: &[Vec<Piece>], returns_list: bool) {
        self.write(&format!("(ctx) => {{ {CONTEXT} {{"));
        js.iter().for_each(|(line, code)| self.add(*line, code));
        self.write("\n;return [");
        for statement in statements {
            self.write("`");
            statement.iter().for_each(|(line, sql)| self.add(*line, sql));
            self.write("`,");
        }
        self.write(if returns_list { "\n]; }}" } else { "\n][0]; }}" });
    }
}

pub fn translate(path: &str, text: &str) -> Result<Code, Diagnostic> {
    let mut parts = Parts::default();
    let statements = Lexer::new(path, text).sql(Some(&mut parts))?;
    let mut code = Code::default();
    let name = serde_json::Value::from(file_name(without_extension(path)));
    code.add(
        parts.config.as_ref().map_or(1, |(line, _)| *line),
        &format!("dataform.sqlxAction({{sqlxConfig: {{name: {name}, type: \"operations\", ...{{"),
    );
    parts.config.iter().for_each(|(line, config)| code.add(*line, config));
    code.write(&format!("\n}}}}, sqlStatementCount: {}, sqlContextable: ", statements.len()));
    code.function(&parts.js, &statements, true);
    let sections = [
        ("incrementalWhere", &parts.incremental_where, false),
        ("preOperations", &parts.pre_operations, true),
        ("postOperations", &parts.post_operations, true),
    ];
    for (key, statements, returns_list) in sections {
        if let Some(statements) = statements {
            code.write(&format!(", {key}Contextable: "));
            code.function(&parts.js, statements, returns_list);
        }
    }
    code.write(", inputContextables: [");
    for (names, query) in parts.inputs {
        code.write(&format!("{{refName: [{names}], contextable: "));
        code.function(&parts.js, &[query], false);
        code.write("},");
    }
    code.write("]});");
    Ok(code)
}

/// The line on which the query starts.
pub fn first_sql_line(path: &str, text: &str) -> Option<usize> {
    let statements = Lexer::new(path, text).sql(Some(&mut Parts::default())).ok()?;
    let (line, sql) = statements.into_iter().flatten().find(|(_, sql)| !sql.trim().is_empty())?;
    Some(line + line_at(&sql, sql.len() - sql.trim_start().len()) - 1)
}

/// All the JavaScript of a file, in order.
pub fn scripts<'a>(path: &'a str, text: &'a str) -> Option<Vec<&'a str>> {
    let mut lexer = Lexer::new(path, text);
    lexer.sql(Some(&mut Parts::default())).ok().map(|_| lexer.scripts)
}
