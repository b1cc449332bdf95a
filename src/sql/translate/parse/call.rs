//! A call's arguments, an aggregate's modifiers, and windows.

use super::Parser;
use crate::sql::translate::syntax::{Call, Direction, Expr, Failing, Form, Literal, Named, Nulls, OrderKey, Window};
use crate::sql::translate::{Refusal, Result};

impl Parser<'_> {
    pub(super) fn call(&mut self, at: usize, path: &[String]) -> Result<Expr> {
        let name = path.join(".").to_lowercase();
        let mut call = match name.strip_prefix("safe.") {
            Some(name) => Call { name: name.to_owned(), failing: Failing::GivesNull, ..Call::default() },
            None => Call { name, ..Call::default() },
        };
        self.expect("(")?;
        call.is_distinct = self.take("distinct");
        if call.name == "count" && self.take("*") {
            call.arguments.push(Named::bare(Expr::literal(at, Literal::Bool(true))));
        } else if !self.is(")") {
            call.arguments = self.list(Self::argument)?;
        }
        self.modifiers(&mut call)?;
        self.expect(")")?;
        call.over = self.after("over", Self::window)?;
        Ok(call.at(at))
    }

    pub(super) fn argument(&mut self) -> Result<Named> {
        let at = self.at();
        let mut name = None;
        if self.is_ahead(1, "=>") {
            name = Some(self.any_name()?.to_lowercase());
            self.next += 1;
        }
        if self.is("model") && self.is_name_ahead(1) {
            return Err(Refusal::of(at, "a model of BigQuery ML"));
        }
        if self.is("table") && self.is_name_ahead(1) {
            self.next += 1;
            return Ok(Named { name, value: Expr { at, form: Form::Table(self.table_path()?) } });
        }
        Ok(Named { name, value: self.expression()? })
    }

    fn modifiers(&mut self, call: &mut Call) -> Result<()> {
        call.nulls = match self.take_any(&["ignore nulls", "respect nulls"]) {
            Some("ignore nulls") => Some(Nulls::Ignored),
            other => other.map(|_| Nulls::Respected),
        };
        call.filter = self.after("where", Self::expression)?;
        if self.is("having") && call.name != "any_value" {
            return Err(Refusal::of(self.at(), format!("{} with HAVING", call.name.to_uppercase())));
        }
        if let Some(words) = self.take_any(&["having max", "having min"]) {
            call.name = format!("{}_by", words.trim_start_matches("having "));
            call.arguments.push(Named::bare(self.expression()?));
        }
        call.order = self.order_by()?;
        call.limit = self.after("limit", Self::expression)?;
        Ok(())
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderKey>> {
        let key = |parser: &mut Self| {
            let value = parser.expression()?;
            Ok(OrderKey { value, direction: parser.direction()?.unwrap_or(Direction::ASCENDING) })
        };
        Ok(self.after("order by", |parser| parser.list(key))?.unwrap_or_default())
    }

    pub(super) fn direction(&mut self) -> Result<Option<Direction>> {
        if self.is("collate") {
            return self.refuse_words(1);
        }
        let order = self.take_any(&["asc", "desc"]);
        let nulls = self.take_any(&["nulls first", "nulls last"]);
        let descends = order == Some("desc");
        let has_nulls_first = nulls.map_or(!descends, |words| words == "nulls first");
        Ok(order.or(nulls).map(|_| Direction { descends, has_nulls_first }))
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        if !self.take("(") {
            return Ok(Window { base: Some(self.name()?), ..Window::default() });
        }
        let base = if self.is_name_ahead(0) { Some(self.name()?) } else { None };
        let partition = self.after("partition by", |parser| parser.list(Self::expression))?.unwrap_or_default();
        let order = self.order_by()?;
        let frame = self.take_any(&["rows", "range"]).map(|unit| self.frame(unit)).transpose()?;
        self.expect(")")?;
        Ok(Window { base, partition, order, frame })
    }

    fn frame(&mut self, unit: &str) -> Result<String> {
        let has_end = self.take("between");
        let start = self.bound()?;
        let end = if has_end { self.expect("and").and_then(|()| self.bound())? } else { "current row".to_owned() };
        Ok(format!("{unit} between {start} and {end}").to_uppercase())
    }

    fn bound(&mut self) -> Result<String> {
        if let Some(words) = self.take_any(&["unbounded preceding", "unbounded following", "current row"]) {
            return Ok(words.to_owned());
        }
        let distance = match self.literal()? {
            Some(Literal::Integer(distance)) => distance.to_string(),
            Some(Literal::Fraction(distance)) => distance,
            _ => return self.unexpected("a number"),
        };
        match self.take_any(&["preceding", "following"]) {
            Some(side) => Ok(format!("{distance} {side}")),
            None => self.unexpected("PRECEDING or FOLLOWING"),
        }
    }
}
