//! Aggregates and window functions.

use std::sync::LazyLock;

use regex::Regex;

use super::Resolver;
use super::call::{Chosen, filled};
use crate::sql::translate::Result;
use crate::sql::translate::signatures::Meaning;
use crate::sql::translate::syntax::{self, Call, Form as Written, Literal, Named, Nulls};
use crate::sql::translate::tree::{Aggregate, Expr, Form, OrderKey, Window};
use crate::sql::translate::types::Type;

/// The name of the column that holds a `SELECT`'s aggregate.
pub fn total_name(place: usize) -> String {
    format!("_a{}", place + 1)
}

fn is_literal(expr: &syntax::Expr, value: &Literal) -> bool {
    matches!(&expr.form, Written::Literal(own) if own == value)
}

impl Resolver<'_> {
    pub(super) fn aggregate(&mut self, at: usize, call: &Call) -> Result<Expr> {
        let has_plain_delimiter =
            call.arguments.get(1).is_none_or(|own| matches!(own.value.form, Written::Literal(Literal::Text(_))));
        if call.name == "string_agg" && !call.arguments.is_empty() && (call.limit.is_some() || !has_plain_delimiter) {
            return self.joined_array(at, call);
        }
        let (arguments, common) = match call.over {
            Some(_) => self.operands(call)?,
            None => self.on_rows(|own| own.operands(call))?,
        };
        self.move_to(at);
        if call.name == "grouping" {
            return self.total(Aggregate { name: call.name.clone(), arguments, ..common }, Type::Int64);
        }
        // To keep only the first row is far quicker than to sort them all.
        let is_of_one = call.name == "array_agg"
            && !call.is_distinct
            && call.limit.as_ref().is_some_and(|limit| is_literal(limit, &Literal::Integer(1)));
        let chosen = self.choose(if is_of_one { "_array_agg_of_one" } else { &call.name }, arguments)?;
        let common = self.with_nulls(call, &chosen, common)?;
        match &call.limit {
            Some(limit) if !is_of_one && call.name == "array_concat_agg" => {
                let arrays = Aggregate { name: "array_agg".to_owned(), arguments: chosen.arguments, ..common };
                let operands = [self.total(arrays, Type::Unknown)?, self.value(limit)?];
                Ok(Expr::template(chosen.result, "flatten(list_slice($1, 1, $2))", operands))
            }
            Some(limit) if !is_of_one => {
                let operands = [self.written_out(chosen, &common)?, self.value(limit)?];
                Ok(Expr::template(operands[0].data_type.clone(), "list_slice($1, 1, $2)", operands))
            }
            _ => self.written_out(chosen, &common),
        }
    }

    /// DuckDB's `string_agg` takes no limit, and only a constant delimiter.
    fn joined_array(&mut self, at: usize, call: &Call) -> Result<Expr> {
        let mut parts = Call { name: "array_agg".to_owned(), nulls: Some(Nulls::Ignored), ..call.clone() };
        let comma = Named::bare(syntax::Expr::literal(at, Literal::Text(",".to_owned())));
        let delimiter = parts.arguments.split_off(1).pop().unwrap_or(comma);
        let arguments = vec![self.aggregate(at, &parts)?, self.expression(&delimiter.value)?];
        self.apply("array_to_string", arguments)
    }

    /// Runs `work` on the rows before they are grouped, where no alias stands for an aggregate.
    fn on_rows<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.scopes.iter().rposition(|scope| scope.is_query);
        let Some((depth, totals)) = depth.and_then(|depth| Some((depth, self.scopes[depth].totals.take()?))) else {
            return self.invalid("an aggregate is not allowed here");
        };
        let aliases = self.scopes[depth].locals.clone();
        self.scopes[depth].locals.retain(|(_, value)| !value.reads(|range| range == totals.range));
        let result = work(self);
        self.scopes[depth].locals = aliases;
        self.scopes[depth].totals = Some(totals);
        result
    }

    /// A call's arguments, and what it says beside them.
    fn operands(&mut self, call: &Call) -> Result<(Vec<Expr>, Aggregate)> {
        let mut order = self.order_keys(&call.order)?;
        order.retain(|key| !key.value.is_literal());
        let common = Aggregate {
            is_distinct: call.is_distinct,
            filter: call.filter.as_ref().map(|filter| self.condition(filter)).transpose()?,
            order,
            over: call.over.as_ref().map(|window| self.window(window, 0)).transpose()?,
            ..Aggregate::default()
        };
        Ok((self.arguments(call)?, common))
    }

    fn order_keys(&mut self, keys: &[syntax::OrderKey]) -> Result<Vec<OrderKey>> {
        keys.iter().map(|key| Ok(OrderKey { value: self.value(&key.value)?, direction: key.direction })).collect()
    }

    /// `skipped` of the query's last named windows cannot be meant.
    fn window(&mut self, window: &syntax::Window, skipped: usize) -> Result<Window> {
        let mut whole = Window::default();
        if let Some(base) = &window.base {
            let named =
                self.scopes.iter().rfind(|scope| scope.is_query).map(|scope| &*scope.windows).unwrap_or_default();
            let mut earlier = named.iter().rev().enumerate().skip(skipped);
            let Some((later, (_, found))) = earlier.find(|(_, (name, _))| name.eq_ignore_ascii_case(base)) else {
                return self.invalid(format!("the window {base} is not known"));
            };
            whole = self.window(&found.clone(), later + 1)?;
        }
        for key in &window.partition {
            whole.partition.push(self.value(key)?);
        }
        whole.order.extend(self.order_keys(&window.order)?);
        Ok(Window { frame: window.frame.clone().or(whole.frame), ..whole })
    }

    fn with_nulls(&mut self, call: &Call, chosen: &Chosen, mut common: Aggregate) -> Result<Aggregate> {
        let leaves_them_out = match (call.name.as_str(), call.nulls) {
            ("array_concat_agg", _) | ("array_agg", Some(Nulls::Ignored)) => true,
            ("approx_quantiles", nulls) => nulls != Some(Nulls::Respected),
            (name, Some(Nulls::Respected)) if name.starts_with("percentile") => {
                return self.refuse(format!("{} with RESPECT NULLS", name.to_uppercase()));
            }
            (name, nulls) => {
                common.ignores_nulls = name.ends_with("_value") && call.over.is_some() && nulls == Some(Nulls::Ignored);
                false
            }
        };
        if leaves_them_out {
            let is_there = Expr::template(Type::Bool, "$1 IS NOT NULL", [chosen.arguments[0].clone()]);
            common.filter =
                Some(Expr::joined(Type::Bool, "AND", common.filter.into_iter().chain([is_there]).collect()));
        }
        Ok(common)
    }

    /// Each of DuckDB's aggregates in the function's template becomes one more of its operands.
    fn written_out(&mut self, chosen: Chosen, common: &Aggregate) -> Result<Expr> {
        static CALL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(\w+)\(%(DISTINCT )?(.*?)%\)").expect("valid pattern"));
        let Chosen { signature, arguments, result } = chosen;
        let Meaning::DuckDb(sql) = &signature.meaning else { unreachable!("an aggregate is in DuckDB's SQL") };
        let mut operands = arguments.clone();
        let mut outer = (*sql).to_owned();
        while let Some(found) = CALL.captures(&outer.clone()) {
            let argument = |sql: &str| match sql.strip_prefix('$').and_then(|place| place.parse::<usize>().ok()) {
                Some(place) => arguments[place - 1].clone(),
                None => filled(Type::Unknown, sql.to_owned().into(), arguments.clone()),
            };
            let call = Aggregate {
                name: found[1].to_owned(),
                arguments: found[3].split("; ").filter(|sql| !sql.is_empty()).map(argument).collect(),
                is_distinct: common.is_distinct || found.get(2).is_some(),
                order: if &found[1] == "count" { Vec::new() } else { common.order.clone() },
                ..common.clone()
            };
            operands.push(self.total(call, result.clone())?);
            outer = outer.replace(&found[0], &format!("${}", operands.len()));
        }
        if outer == format!("${}", operands.len()) {
            return Ok(operands.swap_remove(operands.len() - 1));
        }
        Ok(filled(result, outer.into(), operands))
    }

    /// A window function stays where it is. An aggregate becomes a column of the grouped rows.
    fn total(&mut self, call: Aggregate, data_type: Type) -> Result<Expr> {
        let is_window = call.over.is_some();
        let call = Expr::new(data_type.clone(), Form::Aggregate(Box::new(call)));
        if is_window {
            return Ok(call);
        }
        let scope = self.scopes.iter_mut().rfind(|scope| scope.is_query);
        let totals = scope.and_then(|scope| scope.totals.as_mut()).expect("its arguments were resolved");
        let place = totals.calls.iter().position(|known| known.form == call.form).unwrap_or(totals.calls.len());
        if place == totals.calls.len() {
            totals.calls.push(call);
        }
        Ok(Expr::column(data_type, totals.range, &total_name(place)))
    }
}
