//! Scripts: variables, branches and errors. A branch becomes statements that set [`RUNS`].

use super::{EXECUTES, RUNS, Result, Translator, variable};
use crate::sql::google::script;
use crate::sql::tokens::{self, Token};
use crate::sql::{Dialect, identifier, literal};

/// An open `IF` or `BEGIN`.
struct Block {
    /// The variable that is true in the current branch, false in later ones, and NULL if none runs.
    test: Option<String>,
    /// The condition on which the statements here run.
    runs: String,
}

fn set(name: &str, value: &str) -> String {
    format!(
        "SET VARIABLE {} = {value}",
        if name.starts_with("_downriver") { name.to_owned() } else { identifier(name) }
    )
}

impl Translator {
    pub fn script(&mut self, sql: &str) -> Result<Vec<String>> {
        let all = tokens::tokenize(sql, Dialect::GoogleSql)?;
        let mut statements = Vec::new();
        let mut blocks = vec![Block { test: None, runs: "true".to_owned() }];
        let last_end = all.iter().rfind(|word| word.is("end")).map_or(0, |word| word.range.start);
        for words in script::flattened(&all) {
            sql[tokens::extent(words)].clone_into(&mut self.text);
            let translated = match words[0].value.as_str() {
                "if" | "elseif" | "else" | "end" => self.branch(sql, words, &mut blocks, &mut statements)?,
                "begin" if words.len() == 1 && last_end >= words[0].range.end => {
                    blocks.push(Block { test: None, runs: blocks[blocks.len() - 1].runs.clone() });
                    Some(Vec::new())
                }
                _ => self.statement(sql, words)?,
            };
            let start = || {
                Vec::from_iter(
                    words
                        .iter()
                        .take(if words[0].is_any(&["for", "while"]) { 1 } else { 5 })
                        .take_while(|word| word.kind == tokens::Kind::Word)
                        .map(|word| word.value.to_uppercase()),
                )
            };
            let translated = translated.map_or_else(|| self.refuse_at(1, start().join(" ")), Ok)?;
            statements.extend(self.take_guards().into_iter().chain(translated));
        }
        if blocks.len() > 1 { self.refuse_at(1, "a block that does not end within its hook") } else { Ok(statements) }
    }

    fn part(&mut self, sql: &str, words: &[Token]) -> Result {
        self.whole_expression(&sql[tokens::extent(words)])
    }

    fn branch(
        &mut self,
        sql: &str,
        words: &[Token],
        blocks: &mut Vec<Block>,
        statements: &mut Vec<String>,
    ) -> Result<Option<Vec<String>>> {
        if !words[0].is("if") {
            let Some(block) = (blocks.len() > 1).then(|| blocks.pop()).flatten() else { return Ok(None) };
            if words[0].is("end") {
                return Ok(Some(Vec::from_iter(block.test.map(|_| set(RUNS, &blocks[blocks.len() - 1].runs)))));
            }
            let Some(test) = block.test else { return Ok(None) };
            let runs = format!("{} IS FALSE", variable(&test));
            statements.push(set(RUNS, &runs));
            if words[0].is("else") {
                blocks.push(Block { test: Some(test), runs });
                return Ok(Some(Vec::new()));
            }
        }
        let condition = self.part(sql, words.get(1..words.len() - 1).unwrap_or_default())?;
        let test = self.next_name("if");
        let runs = format!("{} IS TRUE", variable(&test));
        let opening = vec![set(&test, &format!("coalesce({condition}, false)")), set(RUNS, &runs)];
        blocks.push(Block { test: Some(test), runs });
        Ok(Some(opening))
    }

    /// `None` for one that is not translated.
    fn statement(&mut self, sql: &str, words: &[Token]) -> Result<Option<Vec<String>>> {
        let position = |text: &str| words.iter().position(|word| word.is(text));
        let one = |statement: String| Ok(Some(vec![statement]));
        match (words[0].value.as_str(), &words[1..]) {
            _ if script::only_describes(words) => {
                let has = |text: &str| position(text).is_some();
                let what = if words[0].is("alter") && has("options") {
                    "table options"
                } else if words[0].is("alter") {
                    "keys"
                } else if has("index") {
                    "indexes"
                } else {
                    "grants"
                };
                self.passed_over.insert(what);
                Ok(Some(Vec::new()))
            }
            ("set", [name, ..]) if name.value == "@@query_label" => {
                self.passed_over.insert("labels");
                Ok(Some(Vec::new()))
            }
            // A node is one transaction as it is.
            ("begin" | "commit", _) if words.len() <= 2 => Ok(Some(Vec::new())),
            ("declare", rest) => self.declare(sql, rest).map(Some),
            ("set", _) => {
                position("=").map_or(Ok(None), |equals| self.assign(sql, &words[1..equals], &words[equals + 1..]))
            }
            ("raise", [_, _, equals, message @ ..]) if equals.is("=") => {
                one(format!("SELECT error({})", self.part(sql, message)?))
            }
            ("assert", rest) => {
                let (condition, message) = match rest {
                    [condition @ .., word, message] if word.is("as") && message.kind == tokens::Kind::Text => {
                        (condition, &*message.value)
                    }
                    _ => (rest, "an assertion failed"),
                };
                one(format!("SELECT error({}) WHERE {} IS NOT TRUE", literal(message), self.part(sql, condition)?))
            }
            ("execute", [_, text @ ..]) => one(set(EXECUTES, &self.part(sql, text)?)),
            ("create" | "drop" | "truncate", _) => self.definition(sql, words),
            ("select" | "with" | "(" | "insert" | "update" | "delete" | "merge", _) => {
                one(self.change(&sql[tokens::extent(words)])?)
            }
            _ => Ok(None),
        }
    }

    fn declare(&mut self, sql: &str, words: &[Token]) -> Result<Vec<String>> {
        let commas = words.iter().skip(1).step_by(2).take_while(|word| word.is(",")).count();
        let (names, rest) = words.split_at((2 * commas + 1).min(words.len()));
        let (data_type, default) = rest.split_at(rest.iter().position(|word| word.is("default")).unwrap_or(rest.len()));
        let data_type =
            (!data_type.is_empty()).then(|| self.whole_type(&sql[tokens::extent(data_type)])).transpose()?;
        let value = default.get(1..).map_or_else(|| Ok("NULL".to_owned()), |value| self.part(sql, value))?;
        let names = Vec::from_iter(names.iter().step_by(2).map(|name| name.value.to_lowercase()));
        if names.iter().any(|name| self.variables.contains_key(name)) {
            return self.refuse_at(1, "a variable that is declared twice");
        }
        self.variables.extend(names.iter().map(|name| (name.clone(), data_type.clone())));
        Ok(names.iter().map(|name| self.assignment(name, &value)).collect())
    }

    fn assignment(&self, name: &str, value: &str) -> String {
        set(
            name,
            &self.variables[name]
                .as_ref()
                .map_or_else(|| value.to_owned(), |data_type| format!("CAST({value} AS {data_type})")),
        )
    }

    fn assign(&mut self, sql: &str, targets: &[Token], value: &[Token]) -> Result<Option<Vec<String>>> {
        let names = Vec::from_iter(targets.iter().filter(|word| word.is_name()).map(|name| name.value.to_lowercase()));
        if names.is_empty() || !names.iter().all(|name| self.variables.contains_key(name)) {
            return Ok(None);
        }
        let value = self.part(sql, value)?;
        if let [only] = &names[..] {
            return Ok(Some(vec![self.assignment(only, &value)]));
        }
        let row = self.next_name("row");
        let each = names
            .iter()
            .zip(1..)
            .map(|(name, place)| self.assignment(name, &format!("struct_extract_at({}, {place})", variable(&row))));
        Ok(Some([set(&row, &value)].into_iter().chain(each).collect()))
    }
}
