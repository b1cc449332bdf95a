//! Queries and their clauses.

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, LimitClause, NamedWindowExpr, OrderByExpr, OrderByKind, OrderBySort, Query, Select,
    SelectItem, SetExpr, SetQuantifier, ValueTableMode,
};

use super::calls::{function_name, plain_arguments};
use super::from::Scope;
use super::literals::constant_integer;
use super::outputs::{Aliases, Output, aliases_of, listed, packed};
use super::{PARAMETER, Result, Translator, clause, joined, lower, quoted, structs};

/// What a query's reader takes from each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Columns,
    /// Columns to be stored, so each needs a type.
    Table,
    /// Under `AS STRUCT`, all columns as one struct.
    Value,
}

impl Translator {
    pub(super) fn query(&mut self, query: &Query, shape: Shape) -> Result {
        if !query.pipe_operators.is_empty() {
            return self.refuse(query, "pipe syntax");
        }
        // The aliases of an outer query give way to this one's columns. Parameters stay.
        let outer = self.bound.clone();
        self.bound.retain(|(_, text)| text.contains(PARAMETER));
        self.scopes.push(Scope::default());
        let result = self.query_in_scope(query, shape);
        self.scopes.pop();
        self.bound = outer;
        result
    }

    fn query_in_scope(&mut self, query: &Query, shape: Shape) -> Result {
        let mut text = String::new();
        if let Some(with) = &query.with {
            let ctes = joined(&with.cte_tables, |cte| {
                self.scopes.last_mut().expect("a query has a scope").ctes.insert(lower(&cte.alias.name));
                Ok(format!("{} AS ({})", quoted(&cte.alias.name), self.query(&cte.query, Shape::Columns)?))
            })?;
            text = format!("WITH {}{ctes}\n", if with.recursive { "RECURSIVE " } else { "" });
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(keys)) => keys,
            Some(_) => return self.refuse(query, "ORDER BY ALL"),
        };
        text += &match &*query.body {
            SetExpr::Select(select) => self.select(select, shape, order)?,
            body => self.body(body, shape)? + &clause("ORDER BY", Some(self.ordering(order)))?,
        };
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            text += &clause("LIMIT", limit.as_ref().map(|limit| self.expression(limit)))?;
            text += &clause("OFFSET", offset.as_ref().map(|offset| self.expression(&offset.value)))?;
        }
        Ok(text)
    }

    fn body(&mut self, body: &SetExpr, shape: Shape) -> Result {
        match body {
            SetExpr::Select(select) => self.select(select, shape, &[]),
            SetExpr::Query(query) => Ok(format!("({})", self.query(query, shape)?)),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let shape = if shape == Shape::Table { Shape::Columns } else { shape };
                let quantifier = if *set_quantifier == SetQuantifier::DistinctByName {
                    "BY NAME".to_owned()
                } else {
                    set_quantifier.to_string()
                };
                let by_place =
                    if quantifier.ends_with("BY NAME") { None } else { structs::branch_by_place(right, left) };
                let right = by_place.as_ref().unwrap_or(right);
                Ok(format!("{}\n{op} {quantifier} {}", self.body(left, shape)?, self.body(right, shape)?))
            }
            SetExpr::Values(values) => Ok(format!(
                "VALUES {}",
                joined(&values.rows, |row| Ok(format!("({})", joined(&row.content, |value| self.value(value))?)))?
            )),
            other => self.refuse(other, other),
        }
    }

    /// BigQuery sorts NULL as the least value.
    pub(super) fn ordering(&mut self, keys: &[OrderByExpr]) -> Result {
        joined(keys, |key| {
            let descends = key.options.sort == Some(OrderBySort::Desc);
            let nulls = if key.options.nulls_first.unwrap_or(!descends) { "FIRST" } else { "LAST" };
            let is_constant = matches!(key.expr, Expr::Value(_)) && constant_integer(&key.expr).is_none();
            let text = self.expression(&key.expr)?;
            Ok(format!(
                "{}{} NULLS {nulls}",
                if is_constant { format!("({text} IS NULL)") } else { text },
                if descends { " DESC" } else { "" }
            ))
        })
    }

    fn select(&mut self, select: &Select, shape: Shape, order: &[OrderByExpr]) -> Result {
        let has_star = select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        self.scopes.push(Scope { has_star, ..Scope::default() });
        let result = self.select_in_scope(select, shape, order);
        self.scopes.pop();
        result
    }

    fn select_in_scope(&mut self, select: &Select, shape: Shape, order: &[OrderByExpr]) -> Result {
        use ValueTableMode::*;
        let from = clause("\nFROM", Some(self.from(&select.from)))?;
        let mut outputs = self.outputs(&select.projection)?;
        let stored = if shape == Shape::Table { outputs.as_mut_slice() } else { &mut [] };
        for output in stored {
            match output {
                Output::Column { text, .. } if text == "NULL" => "CAST(NULL AS BIGINT)".clone_into(text),
                Output::Column { text, .. } if text == "([])" => "CAST([] AS BIGINT[])".clone_into(text),
                _ => {}
            }
        }
        let mut picking = None;
        let is_packed = shape == Shape::Value && matches!(select.value_table_mode, Some(AsStruct | DistinctAsStruct));
        let list = match (select.value_table_mode, &outputs[..]) {
            _ if is_packed => packed(&outputs),
            (Some(AsValue | DistinctAsValue), [Output::Column { text, .. }]) if shape != Shape::Value => {
                format!("unnest(struct_concat({text}))")
            }
            (_, [Output::Fields(subject, star)]) if star != "*" && select.distinct.is_none() => {
                picking = Some(star);
                format!("unnest({subject})")
            }
            _ => joined(&outputs, |output| {
                listed(output).map_or_else(
                    || self.refuse(select, "EXCEPT or REPLACE on a computed struct beside other columns"),
                    Ok,
                )
            })?,
        };
        let is_distinct = select.distinct == Some(Distinct::Distinct)
            || matches!(select.value_table_mode, Some(DistinctAsStruct | DistinctAsValue));
        let mut text = format!("SELECT {}{list}{from}", if is_distinct { "DISTINCT " } else { "" });
        text += &clause("\nWHERE", select.selection.as_ref().map(|condition| self.expression(condition)))?;

        // From here on an alias hides a column, where in DuckDB the column would win.
        let aliases = aliases_of(&outputs);
        text += &match &select.group_by {
            GroupByExpr::All(_) if is_packed => return self.refuse(select, "GROUP BY ALL under SELECT AS STRUCT"),
            GroupByExpr::All(_) => "\nGROUP BY ALL".to_owned(),
            GroupByExpr::Expressions(keys, _) => clause(
                "\nGROUP BY",
                Some(joined(keys, |key| self.grouping(key, &aliases, is_packed.then_some(&outputs)))),
            )?,
        };
        let windows = joined(&select.named_window, |window| match &window.1 {
            NamedWindowExpr::NamedWindow(other) => Ok(format!("{} AS ({})", quoted(&window.0), quoted(other))),
            NamedWindowExpr::WindowSpec(own) => Ok(format!("{} AS {}", quoted(&window.0), self.window(own)?)),
        });
        let is_ordinal = |key: &OrderByExpr| constant_integer(&key.expr).is_some();
        if is_packed && order.iter().any(is_ordinal) && outputs.len() > 1 {
            return self.refuse(select, "ORDER BY a position under SELECT AS STRUCT");
        }
        let visible = aliases.iter().filter(|(name, _)| !self.is_in_from(name)).cloned().collect();
        text += &self.binding(visible, |own| {
            let mut text = clause("\nHAVING", select.having.as_ref().map(|condition| own.expression(condition)))?;
            text += &clause("\nWINDOW", Some(windows))?;
            text += &clause("\nQUALIFY", select.qualify.as_ref().map(|condition| own.expression(condition)))?;
            // A bare alias means the same in both, and its expression might name a window.
            let is_alias = |key: &OrderByExpr| matches!(&key.expr, Expr::Identifier(name) if aliases.iter().any(|(own, _)| *own == lower(name)));
            if !is_packed && order.iter().all(is_alias) {
                own.bound.retain(|(name, _)| !aliases.iter().any(|(alias, _)| alias == name));
            }
            // An alias also hides an array's element of the same name.
            for key in order {
                if let Expr::Identifier(name) = &key.expr
                    && let Some(alias) = aliases.iter().find(|(own, _)| *own == lower(name))
                    && own.range_variable(std::slice::from_ref(name)).ok().flatten().is_some_and(|element| element != alias.1)
                {
                    own.bound.push(alias.clone());
                }
            }
            Result::Ok(text + &clause("\nORDER BY", Some(own.ordering(order)))?)
        })?;
        self.aliases.extend(aliases.into_iter().map(|(name, _)| name));
        Ok(picking.map_or_else(|| text.clone(), |star| format!("SELECT {star} FROM ({text})")))
    }

    fn grouping(&mut self, key: &Expr, aliases: &Aliases, packed: Option<&Vec<Output>>) -> Result {
        let mut sets = |kind: &str, sets: &Vec<Vec<Expr>>| {
            let sets =
                joined(sets, |set| Ok(format!("({})", joined(set, |key| self.grouping(key, aliases, packed))?)))?;
            Ok(format!("{kind} ({sets})"))
        };
        match (key, constant_integer(key).zip(packed)) {
            (Expr::Rollup(all), _) => sets("ROLLUP", all),
            (Expr::Cube(all), _) => sets("CUBE", all),
            (Expr::GroupingSets(all), _) => sets("GROUPING SETS", all),
            (Expr::Function(call), _) if matches!(function_name(call).as_str(), "rollup" | "cube") => sets(
                &function_name(call),
                &plain_arguments(call).into_iter().flatten().map(|key| vec![key.clone()]).collect(),
            ),
            (Expr::Identifier(_), _) => self.binding(aliases.clone(), |own| own.expression(key)),
            (_, Some((place, outputs))) => match outputs.get((place as usize).wrapping_sub(1)) {
                Some(Output::Column { text, .. })
                    if outputs.iter().all(|output| matches!(output, Output::Column { .. })) =>
                {
                    Ok(text.clone())
                }
                _ => self.refuse(key, "this position in GROUP BY"),
            },
            _ => self.expression(key),
        }
    }
}
