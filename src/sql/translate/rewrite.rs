//! Turns subqueries over one array into list functions.
//!
//! DuckDB runs each correlated subquery as a join. Event pipelines have dozens of them in one
//! `SELECT`, of the form `(SELECT value FROM UNNEST(params) WHERE key = 'x')`, and need no join.

use super::print;
use super::tree::{Aggregate, Body, Expr, Form, OrderKey, Query, Select, Source, Subquery, element_names};
use super::types::Type;

pub fn expression(expr: &mut Expr) {
    expr.parts_mut().into_iter().for_each(expression);
    if let Form::Subquery(kind, query) = &expr.form
        && let Some(plain) = without_subquery(*kind, query)
    {
        expr.form = plain.form;
    }
}

fn without_subquery(kind: Subquery, query: &Query) -> Option<Expr> {
    let select = plain_select(query)?;
    let first = &select.outputs.first()?.value;
    let is_one_value =
        kind == Subquery::Scalar && select.filter.is_none() && query.limit.is_none() && !first.has_window();
    match &select.from {
        None if is_one_value => return Some(first.clone()),
        Some(Source::Query { range, query: totals }) if is_one_value => return with_totals(first, *range, totals),
        _ => {}
    }
    let elements = Elements::of(select)?;
    let mut values = match kind {
        Subquery::Rows => return None,
        Subquery::Exists => elements.values(&Expr::integer(1), None, &[])?,
        _ => elements.values(first, None, &query.order)?,
    };
    if let Some(limit) = &query.limit {
        let offset = query.offset.clone().unwrap_or(Expr::integer(0));
        values = template("list_slice($1, $2 + 1, $2 + $3)", [values, offset, limit.clone()]);
    }
    let sql = match kind {
        Subquery::Scalar if query.limit.as_ref().and_then(Expr::as_integer) == Some(1) => "$1[1]",
        Subquery::Scalar => {
            let failure = print::failure("'a scalar subquery gave more than one row'");
            &format!("CASE WHEN len($1) > 1 THEN {failure} ELSE $1[1] END")
        }
        Subquery::Array => "coalesce($1, [])",
        _ => "coalesce(len($1) > 0, false)",
    };
    Some(template(sql, [values]))
}

fn template(sql: &str, operands: impl Into<Vec<Expr>>) -> Expr {
    Expr::template(Type::Unknown, sql.to_owned(), operands)
}

fn plain_select(query: &Query) -> Option<&Select> {
    let Body::Select(select) = &query.body else { return None };
    let is_plain =
        query.ctes.is_empty() && !select.is_distinct && select.qualify.is_none() && select.group_by.is_none();
    (is_plain && select.stars.iter().all(|star| !star.is_open)).then_some(select)
}

/// `result`, with each aggregate that it reads from the range of `totals` computed from a list.
fn with_totals(result: &Expr, range: usize, totals: &Query) -> Option<Expr> {
    let select = plain_select(totals)?;
    let elements = Elements::of(select)?;
    let mut result = result.clone();
    for output in &select.outputs {
        let Form::Aggregate(call) = &output.value.form else { return None };
        replace(&mut result, &Expr::column(Type::Unknown, range, &output.name).form, &elements.total(call)?.form);
    }
    totals.limit.is_none().then_some(result)
}

fn replace(within: &mut Expr, old: &Form, new: &Form) {
    if within.form == *old {
        within.form = new.clone();
    } else {
        within.parts_mut().into_iter().for_each(|part| replace(part, old, new));
    }
}

/// The elements of an array that meet a condition.
struct Elements<'a> {
    array: &'a Expr,
    range: usize,
    has_offset: bool,
    filter: Option<&'a Expr>,
}

impl<'a> Elements<'a> {
    fn of(select: &'a Select) -> Option<Self> {
        let Some(Source::Unnest { range, array, has_offset }) = &select.from else { return None };
        // An array that a subquery gives may be a whole table, and is better joined.
        array.fits_a_lambda().then_some(Self {
            array,
            range: *range,
            has_offset: *has_offset,
            filter: select.filter.as_ref(),
        })
    }

    /// The list of `value` for each of them. It is NULL where the array is.
    fn values(&self, value: &Expr, filter: Option<&Expr>, order: &[OrderKey]) -> Option<Expr> {
        let conditions = Vec::from_iter(self.filter.into_iter().chain(filter).cloned());
        if !conditions.iter().chain(order.iter().map(|key| &key.value)).chain([value]).all(Expr::fits_a_lambda) {
            return None;
        }
        let names = &element_names(self.range)[..1 + usize::from(self.has_offset)];
        let each = |list, body| template("list_transform($1, $2)", [list, Expr::lambda(names, body)]);
        let entry = if order.is_empty() {
            value.clone()
        } else {
            template("{'key': $1, 'value': $2}", [sort_key(order), value.clone()])
        };
        let array = self.array.clone();
        let entries = match (conditions.is_empty(), Expr::joined(Type::Bool, "AND", conditions)) {
            (true, _) => each(array, entry),
            // A filter would number the elements anew.
            (false, condition) if self.has_offset => {
                template("flatten($1)", [each(array, template("CASE WHEN $1 THEN [$2] END", [condition, entry]))])
            }
            (false, condition) => each(template("list_filter($1, $2)", [array, Expr::lambda(names, condition)]), entry),
        };
        let sorted = "list_transform(list_sort($1), lambda _entry: _entry.value)";
        Some(if order.is_empty() { entries } else { template(sorted, [entries]) })
    }

    fn total(&self, call: &Aggregate) -> Option<Expr> {
        let (argument, constants) = call.arguments.split_first()?;
        let is_listed = call.name == "array_agg";
        // `list_distinct` keeps neither the order nor NULL.
        let loses_by_distinct = call.is_distinct && (is_listed || !call.order.is_empty());
        if call.over.is_some() || loses_by_distinct || !constants.iter().all(Expr::is_literal) {
            return None;
        }
        let mut values = template("coalesce($1, [])", [self.values(argument, call.filter.as_ref(), &call.order)?]);
        if call.is_distinct && call.name == "string_agg" {
            // No order is promised, but BigQuery keeps the array's and projects count on it.
            values = template("list_filter($1, lambda _item, _place: list_position($1, _item) = _place)", [values]);
        } else if call.is_distinct {
            values = template("list_distinct($1)", [values]);
        }
        if is_listed {
            return Some(template("CASE WHEN len($1) > 0 THEN $1 END", [values]));
        }
        Some(template("list_aggregate($*)", [&[values, Expr::text(&call.name)], constants].concat()))
    }
}

fn sort_key(order: &[OrderKey]) -> Expr {
    let keys = order.iter().map(print::with_nan_least);
    template(
        "create_sort_key($*)",
        Vec::from_iter(keys.flat_map(|key| [key.value, Expr::text(&print::direction(key.direction))])),
    )
}
