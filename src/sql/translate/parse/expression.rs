//! Operators, and the expressions that a keyword starts.

use super::Parser;
use crate::sql::functions;
use crate::sql::limits::DEEPEST_BRACKETS;
use crate::sql::translate::syntax::{Expr, Failing, Form, Literal, Named, Subquery};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Refusal, Result};

/// From the loosest to the tightest. All bind more tightly than a comparison.
const OPERATORS: [&[&str]; 6] = [&["|"], &["^"], &["&"], &["<<", "> >"], &["+", "-"], &["*", "/", "||"]];

fn negated_if(is_negated: bool, test: Expr) -> Expr {
    if is_negated { Expr::call(test.at, "not", [test]) } else { test }
}

pub(super) fn cast(subject: Expr, target: Type) -> Expr {
    let at = subject.at;
    Expr { at, form: Form::Cast { subject: Box::new(subject), target, failing: Failing::Raises, format: Vec::new() } }
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.chain("or", |parser| parser.chain("and", Self::negation)))
    }

    pub(super) fn named(&mut self) -> Result<Named> {
        Ok(Named { value: self.expression()?, name: self.alias()? })
    }

    /// One call for all operands, so that a long chain makes no deep tree.
    fn chain(&mut self, word: &str, operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let first = operand(self)?;
        if !self.is(word) {
            return Ok(first);
        }
        let at = first.at;
        let mut operands = vec![first];
        while self.take(word) {
            operands.push(operand(self)?);
        }
        Ok(Expr::call(at, word, operands))
    }

    fn negation(&mut self) -> Result<Expr> {
        let at = self.at();
        if self.take("not") { Ok(Expr::call(at, "not", [self.nested(Self::negation)?])) } else { self.comparison() }
    }

    fn comparison(&mut self) -> Result<Expr> {
        let left = self.operand()?;
        let at = self.at();
        if let Some(sign) = self.take_any(&["=", "!=", "<>", "<", "<=", ">", ">="]) {
            let is_unequal = matches!(sign, "!=" | "<>");
            let test = Expr::call(at, if is_unequal { "=" } else { sign }, [left, self.operand()?]);
            return self.tested(negated_if(is_unequal, test));
        }
        let is_negated = self.is_any(&["not between", "not like", "not in"]) && self.take("not");
        let test = if self.take("between") {
            let low = self.operand()?;
            self.expect("and")?;
            Expr::call(at, "between", [left, low, self.operand()?])
        } else if let Some(words) = self.take_any(&["like any", "like some", "like all"]) {
            // NOT LIKE ANY asks whether any pattern fails to match.
            let asks_for_all = (words == "like all") != is_negated;
            let patterns = match self.take("unnest") {
                true => self.bracketed(Self::expression)?,
                false => Expr { at, form: Form::Array(None, self.bracketed_list(Self::expression)?) },
            };
            Expr::call(at, if asks_for_all { "like all" } else { "like any" }, [left, patterns])
        } else if self.take("like") {
            Expr::call(at, "like", [left, self.operand()?])
        } else if self.take("in") {
            self.membership(at, left)?
        } else {
            left
        };
        self.tested(negated_if(is_negated, test))
    }

    fn tested(&mut self, subject: Expr) -> Result<Expr> {
        let at = self.at();
        if !self.take("is") {
            return Ok(subject);
        }
        let is_negated = self.take("not");
        let name = match self.take_any(&["null", "unknown", "true", "false", "distinct from"]) {
            Some("distinct from") => {
                let test = Expr::call(at, "is distinct from", [subject, self.operand()?]);
                return Ok(negated_if(is_negated, test));
            }
            Some("unknown") => "null",
            Some(word) => word,
            None => return self.unexpected("NULL, TRUE, FALSE or DISTINCT FROM"),
        };
        Ok(negated_if(is_negated, Expr::call(at, &format!("is {name}"), [subject])))
    }

    fn membership(&mut self, at: usize, subject: Expr) -> Result<Expr> {
        if self.take("unnest") {
            return Ok(Expr::call(at, "in unnest", [subject, self.bracketed(Self::expression)?]));
        }
        if self.is_query_in_brackets() {
            return Ok(Expr { at, form: Form::InSubquery(Box::new(subject), Box::new(self.bracketed(Self::query)?)) });
        }
        let list = self.bracketed(|parser| parser.list(Self::expression))?;
        Ok(Expr::call(at, "in", [subject].into_iter().chain(list)))
    }

    /// An expression with no comparison in it.
    pub(super) fn operand(&mut self) -> Result<Expr> {
        self.operation(0)
    }

    fn operation(&mut self, level: usize) -> Result<Expr> {
        let Some(signs) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.operation(level + 1)?;
        let mut length = 0;
        loop {
            let at = self.at();
            let Some(sign) = self.take_any(signs) else { return Ok(left) };
            length += 1;
            // Each operator becomes a pair of brackets.
            if length + self.depth > DEEPEST_BRACKETS {
                return Err(Refusal::of(
                    at,
                    format!("an expression that is more than {DEEPEST_BRACKETS} operators deep"),
                ));
            }
            left = Expr::call(at, &sign.replace(' ', ""), [left, self.operation(level + 1)?]);
        }
    }

    fn unary(&mut self) -> Result<Expr> {
        let at = self.at();
        let start = match self.literal()? {
            Some(literal) => Expr::literal(at, literal),
            None => match self.take_any(&["-", "+", "~"]) {
                Some("+") => return self.nested(Self::unary),
                Some(sign) => return Ok(Expr::call(at, sign, [self.nested(Self::unary)?])),
                None => self.primary()?,
            },
        };
        self.accesses(start)
    }

    /// The fields, subscripts and arguments that follow an expression.
    fn accesses(&mut self, subject: Expr) -> Result<Expr> {
        let at = self.at();
        let longer = if self.is(".") && !self.is(". *") {
            self.next += 1;
            subject.field(&self.any_name()?)
        } else if self.take("[") {
            let kind = self.take_any(&["offset (", "safe_offset (", "ordinal (", "safe_ordinal ("]);
            let index = self.expression()?;
            self.expect(if kind.is_some() { ") ]" } else { "]" })?;
            Expr::call(at, &format!("[{}]", kind.unwrap_or_default().trim_end_matches([' ', '('])), [subject, index])
        } else if let (true, Some(path)) = (self.is("("), subject.as_path()) {
            self.call(subject.at, &path)?
        } else {
            return Ok(subject);
        };
        let is_last = !self.is_any(&[".", "[", "("]);
        if is_last { Ok(longer) } else { self.nested(|parser| parser.accesses(longer)) }
    }

    fn primary(&mut self) -> Result<Expr> {
        let at = self.at();
        let Some(first) = self.peek(0) else { return self.unexpected("an expression") };
        if self.is_quoted_ahead(1) && !first.is_any(&["case", "interval"]) && first.is_name() {
            let target = self.data_type()?;
            let text = Expr::literal(at, Literal::Text(self.text()?));
            return Ok(if target == Type::Json { Expr::call(at, "parse_json", [text]) } else { cast(text, target) });
        }
        let form = if self.is_query_in_brackets() {
            Form::Subquery(Subquery::Scalar, Box::new(self.bracketed(Self::query)?))
        } else if self.is("(") {
            let mut values = self.bracketed(|parser| parser.list(Self::expression))?;
            if values.len() == 1 {
                return Ok(values.remove(0));
            }
            // Unlike STRUCT(a, b), this names no field.
            Form::Struct(None, values.into_iter().map(|value| Named::new("", value)).collect())
        } else if self.take("exists") {
            Form::Subquery(Subquery::Exists, Box::new(self.bracketed(Self::query)?))
        } else if self.is("array (") {
            self.next += 1;
            Form::Subquery(Subquery::Array, Box::new(self.bracketed(Self::query)?))
        } else if self.is_any(&["[", "array"]) {
            self.array()?
        } else if self.is("struct") {
            let data_type = if self.is("struct <") { Some(self.data_type()?) } else { None };
            self.take("struct");
            Form::Struct(data_type, self.bracketed_list(Self::named)?)
        } else if self.take("case") {
            self.case()?
        } else if let Some(words) = self.take_any(&["cast (", "safe_cast ("]) {
            self.cast(if words == "cast (" { Failing::Raises } else { Failing::GivesNull })?
        } else if self.take("extract (") {
            return self.extract(at);
        } else if self.take("interval") {
            return self.interval(at);
        } else if self.take("with") {
            self.bracketed(Self::with)?
        } else {
            return self.word(at);
        };
        Ok(Expr { at, form })
    }

    fn word(&mut self, at: usize) -> Result<Expr> {
        if self.take("?") {
            self.parameters += 1;
            return Ok(Expr::name(at, &format!("@{}", self.parameters)));
        }
        if let Some(sign) = self.take_any(&["@@", "@"]) {
            return Ok(Expr::name(at, &format!("{sign}{}", self.any_name()?)));
        }
        let is_bare = self.peek(0).is_some_and(|word| word.is(&word.value) && functions::is_clock_keyword(&word.value));
        if is_bare && !self.is_ahead(1, "(") && !self.is_any(&["localtime", "localtimestamp"]) {
            return Ok(Expr::call(at, &self.any_name()?.to_lowercase(), []));
        }
        let is_function = self.is_any(&["if (", "left (", "right (", "grouping (", "collate (", "range ("]);
        if !is_function && !self.is_name_ahead(0) {
            return self.unexpected("an expression");
        }
        Ok(Expr::name(at, &self.any_name()?))
    }

    fn array(&mut self) -> Result<Form> {
        let data_type = if self.is("array <") { Some(self.data_type()?) } else { None };
        self.take("array");
        self.expect("[")?;
        let elements = if self.is("]") { Vec::new() } else { self.list(Self::expression)? };
        self.expect("]")?;
        Ok(Form::Array(data_type, elements))
    }

    fn case(&mut self) -> Result<Form> {
        let operand = if self.is("when") { None } else { Some(Box::new(self.expression()?)) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.is("when") {
            self.expect("when")?;
            let test = self.expression()?;
            self.expect("then")?;
            branches.push((test, self.expression()?));
        }
        let otherwise = self.after("else", Self::expression)?.map(Box::new);
        self.expect("end")?;
        Ok(Form::Case { operand, branches, otherwise })
    }

    fn cast(&mut self, failing: Failing) -> Result<Form> {
        let subject = Box::new(self.expression()?);
        self.expect("as")?;
        let target = self.data_type()?;
        let mut format = Vec::from_iter(self.after("format", Self::expression)?);
        format.extend(self.after("at time zone", Self::expression)?);
        self.expect(")")?;
        Ok(Form::Cast { subject, target, failing, format })
    }

    fn extract(&mut self, at: usize) -> Result<Expr> {
        let mut arguments = vec![self.expression()?];
        self.expect("from")?;
        arguments.push(self.expression()?);
        arguments.extend(self.after("at time zone", Self::expression)?);
        self.expect(")")?;
        Ok(Expr::call(at, "extract", arguments))
    }

    fn interval(&mut self, at: usize) -> Result<Expr> {
        let amount = self.expression()?;
        let first = self.any_name()?;
        let Some(last) = self.after("to", Self::any_name)? else {
            return Ok(Expr::call(at, "interval", [amount, Expr::name(at, &first)]));
        };
        let parts = Expr::literal(at, Literal::Text(format!("{first} {last}").to_lowercase()));
        Ok(Expr::call(at, "_interval_of_text", [amount, parts]))
    }

    fn with(&mut self) -> Result<Form> {
        let mut variables = Vec::new();
        while self.is_ahead(1, "as") {
            let name = self.name()?;
            self.expect("as")?;
            variables.push(Named::new(&name, self.expression()?));
            self.expect(",")?;
        }
        Ok(Form::With(variables, Box::new(self.expression()?)))
    }
}
