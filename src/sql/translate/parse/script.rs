//! Scripts: variables, branches, loops and calls.

use super::Parser;
use crate::sql::google::script;
use crate::sql::tokens::Token;
use crate::sql::translate::syntax::{Expr, Literal, Loop, Statement, StatementForm};
use crate::sql::translate::{Refusal, Result};

/// System variables that decide only how a job is labelled and billed.
const BILLING: [&str; 3] = ["@@query_label", "@@reservation", "@@location"];

/// `None` for a statement that has something to do in DuckDB.
pub fn passed_over(words: &[Token]) -> Option<StatementForm> {
    let has = |text: &str| words.iter().any(|word| word.is(text));
    let changes_columns = || words.windows(2).any(|pair| pair[0].is_any(&["add", "drop"]) && pair[1].is("column"));
    Some(StatementForm::PassedOver(match words {
        [] => return None,
        // A node is one transaction as it is.
        [first] if first.is_any(&["begin", "commit"]) => None,
        [first, second] if first.is_any(&["begin", "commit"]) && second.is("transaction") => None,
        [first, name, ..] if first.is("set") && name.is(BILLING[0]) => Some("labels"),
        [first, name, ..] if first.is("set") && name.is_any(&BILLING) => Some("billing settings"),
        _ if !script::only_describes(words) || changes_columns() => return None,
        [first, ..] if first.is("alter") => Some(if has("options") { "table options" } else { "keys" }),
        _ => Some(if has("index") { "indexes" } else { "grants" }),
    }))
}

impl Parser<'_> {
    /// Up to the word that ends or parts their block.
    pub(super) fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.take(";") {}
            if self.peek(0).is_none() || self.is_any(&["end", "else", "elseif", "when", "until", "exception"]) {
                return Ok(statements);
            }
            statements.push(self.statement()?);
            if self.peek(0).is_some() && !self.is("end") {
                self.expect(";")?;
            }
        }
    }

    pub(super) fn statement(&mut self) -> Result<Statement> {
        let at = self.at();
        let form = self.nested(Self::statement_form)?;
        Ok(Statement { at, end: self.tokens[self.next - 1].range.end, form })
    }

    fn statement_form(&mut self) -> Result<StatementForm> {
        let at = self.at();
        let length = self.tokens[self.next..].iter().take_while(|token| !token.is(";")).count();
        if let Some(form) = passed_over(&self.tokens[self.next..self.next + length]) {
            self.next += length;
            return Ok(form);
        } else if let Some(change) = self.change()? {
            return Ok(StatementForm::Change(change));
        } else if self.is_ahead(1, ":") || self.is_any(&["begin", "loop", "while", "repeat", "for"]) {
            return self.block();
        }
        let words = ["declare", "set", "if", "case", "break", "leave", "continue", "iterate", "return"];
        let word = self.take_any(&words).or_else(|| self.take_any(&["raise", "assert", "call", "execute immediate"]));
        Ok(match word {
            Some("declare") => {
                let names = self.list(Self::name)?;
                let declared = if self.is("default") { None } else { Some(self.declared()?) };
                StatementForm::Declare { names, declared, default: self.after("default", Self::expression)? }
            }
            Some("set") => {
                let names = if self.is("(") { self.bracketed_list(Self::name)? } else { vec![self.name()?] };
                self.expect("=")?;
                StatementForm::Set(names, self.expression()?)
            }
            Some("if") => self.branches(None, "elseif", "end if")?,
            Some("case") => {
                let operand = if self.is("when") { None } else { Some(self.expression()?) };
                self.expect("when")?;
                self.branches(operand.as_ref(), "when", "end case")?
            }
            Some("break" | "leave") => StatementForm::Break(self.label()?),
            Some("continue" | "iterate") => StatementForm::Continue(self.label()?),
            Some("return") => StatementForm::Return,
            Some("raise") => {
                let message = self.after("using message =", Self::expression)?;
                StatementForm::Raise(message.unwrap_or_else(|| Expr::literal(at, Literal::Text("RAISE".to_owned()))))
            }
            Some("assert") => {
                let condition = self.expression()?;
                let message = self.after("as", Self::text)?;
                StatementForm::Assert(condition, message.unwrap_or_else(|| "an assertion failed".to_owned()))
            }
            Some("call") => StatementForm::Call(self.table_path()?, self.bracketed_list(Self::argument)?),
            Some(_) => StatementForm::Execute {
                text: self.expression()?,
                into: self.after("into", |parser| parser.list(Self::name))?.unwrap_or_default(),
                using: self.after("using", |parser| parser.list(Self::named))?.unwrap_or_default(),
            },
            None if self.is("create") => StatementForm::Definition(self.create()?),
            None if self.is("drop") => StatementForm::Definition(self.drop()?),
            None if self.is("alter") => StatementForm::Definition(self.alter()?),
            None if self.is_any(&["select", "with", "(", "from"]) => StatementForm::Query(self.query()?),
            None => return self.refuse_words(2),
        })
    }

    fn label(&mut self) -> Result<Option<String>> {
        if self.is_name_ahead(0) { Ok(Some(self.name()?.to_lowercase())) } else { Ok(None) }
    }

    fn branches(&mut self, operand: Option<&Expr>, next: &str, end: &str) -> Result<StatementForm> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.take(next) {
            let mut test = self.expression()?;
            if let Some(operand) = operand {
                test = Expr::call(test.at, "=", [operand.clone(), test]);
            }
            self.expect("then")?;
            branches.push((test, self.statements()?));
        }
        let otherwise = self.after("else", Self::statements)?.unwrap_or_default();
        self.expect(end)?;
        Ok(StatementForm::If { branches, otherwise })
    }

    fn block(&mut self) -> Result<StatementForm> {
        let at = self.at();
        let label = if self.is_ahead(1, ":") { self.label()? } else { None };
        self.take(":");
        let Some(word) = self.take_any(&["begin", "loop", "while", "repeat", "for"]) else {
            return self.unexpected("BEGIN or a loop");
        };
        let mut kind = Loop::While(Expr::literal(at, Literal::Bool(true)));
        if word == "while" {
            kind = Loop::While(self.expression()?);
            self.expect("do")?;
        } else if word == "for" {
            let name = self.name()?;
            self.expect("in")?;
            kind = Loop::For(name, self.bracketed(Self::query)?.into());
            self.expect("do")?;
        }
        let body = self.statements()?;
        if word == "repeat" {
            self.expect("until")?;
            kind = Loop::Until(self.expression()?);
        }
        let has_handler = word == "begin" && self.take("exception when error then");
        if has_handler {
            self.skip_handler();
        }
        if self.peek(0).is_none() {
            return Err(Refusal::of(at, "a block that does not end within its hook"));
        }
        self.expect("end")?;
        if word != "begin" {
            self.expect(word)?;
        }
        self.label()?;
        Ok(if word == "begin" {
            StatementForm::Block { label, body, has_handler }
        } else {
            StatementForm::Loop { label, kind, body }
        })
    }

    /// It never runs here, so it may hold what is not translated.
    fn skip_handler(&mut self) {
        let rest = &self.tokens[self.next..];
        let own_end = script::outermost(rest).into_iter().find(|statement| statement[0].is("end"));
        let at = own_end.map_or(self.sql.len(), |statement| statement[0].range.start);
        self.next += rest.iter().take_while(|token| token.range.start < at).count();
    }
}
