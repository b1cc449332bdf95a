//! Queries, their select lists, and the subqueries that give a value.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, LimitClause, NamedWindowExpr, OrderByExpr, OrderByKind, OrderBySort, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier, TableFactor, TableWithJoins,
    ValueTableMode, WildcardAdditionalOptions, visit_expressions,
};

use super::calls::{function_name, plain_arguments};
use super::expression::implied_name;
use super::from::{Scope, parts};
use super::literals::{anonymous_field, constant_integer};
use super::templates::{Failing, Template, expand};
use super::{Result, Translator, clause, joined, lower, quoted};
use crate::sql::identifier;

/// What a query's reader takes from each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Columns,
    /// Columns to be stored, so each needs a type.
    Table,
    /// Under `AS STRUCT`, all columns as one struct.
    Value,
}

enum Output {
    Column {
        text: String,
        name: Option<Ident>,
        is_renamed: bool,
    },
    /// A table's columns, as a star.
    Star(String),
    /// A struct's fields, with the star that picks from them.
    Fields(String, String),
}

/// The columns that later clauses can name, and what each of them is.
type Aliases = Vec<(String, String)>;

impl Translator {
    pub(super) fn query(&mut self, query: &Query, shape: Shape) -> Result {
        if !query.pipe_operators.is_empty() {
            return self.refuse(query, "pipe syntax");
        }
        // The aliases of an outer query give way to this one's columns. Parameters stay.
        let outer = self.bound.clone();
        self.bound.retain(|(_, text)| text.contains("_downriver_parameter_"));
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
        for output in outputs.iter_mut().filter(|_| shape == Shape::Table) {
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

    fn output(&mut self, item: &SelectItem) -> Result<Output> {
        let (subject, options) = match item {
            SelectItem::UnnamedExpr(expr) => {
                let (text, name) = (self.value(expr)?, implied_name(expr).cloned());
                return Ok(Output::Column {
                    is_renamed: name.as_ref().is_some_and(|name| text != quoted(name)),
                    text,
                    name,
                });
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                return Ok(Output::Column { text: self.value(expr)?, name: Some(alias.clone()), is_renamed: true });
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let path = parts(name);
                let own = self.scopes.last().into_iter().flat_map(|scope| &scope.items);
                if let Some(item) = own.into_iter().find(|item| path.len() == 1 && item.name == lower(&path[0])) {
                    return Ok(Output::Star(self.star(
                        &format!("{}.*", quoted(&path[0])),
                        item.hidden.clone(),
                        options,
                    )?));
                }
                (self.expression(&Expr::CompoundIdentifier(path))?, options)
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(expr), options) => {
                (self.expression(expr)?, options)
            }
            other => return self.refuse(other, other),
        };
        Ok(Output::Fields(subject, self.star("*", Vec::new(), options)?))
    }

    fn outputs(&mut self, items: &[SelectItem]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            let SelectItem::Wildcard(options) = item else {
                outputs.push(self.output(item)?);
                continue;
            };
            let (scope, mut options) = (self.scopes.last().expect("a select has a scope"), options.clone());
            let mut hidden = scope.hidden.clone();
            hidden.dedup();
            for name in scope.joined_on.clone() {
                if excepted(&options).any(|other| lower(other) == lower(&name)) {
                    continue;
                }
                let replaced = options
                    .opt_replace
                    .as_mut()
                    .and_then(|list| list.items.extract_if(.., |item| lower(&item.column_name) == lower(&name)).next());
                let text = replaced.as_ref().map_or_else(|| Ok(quoted(&name)), |item| self.value(&item.expr))?;
                hidden.push(name.value.clone());
                outputs.push(Output::Column { text, name: Some(name), is_renamed: replaced.is_some() });
            }
            outputs.push(Output::Star(self.star("*", hidden, &options)?));
        }
        Ok(outputs)
    }

    fn star(&mut self, star: &str, hidden: Vec<String>, options: &WildcardAdditionalOptions) -> Result {
        let excluded = joined(excepted(options).map(quoted).chain(hidden.iter().map(|name| identifier(name))), Ok)?;
        let replaced = options.opt_replace.iter().flat_map(|list| &list.items);
        let replaced =
            joined(replaced, |item| Ok(format!("{} AS {}", self.value(&item.expr)?, quoted(&item.column_name))))?;
        let lists = [("EXCLUDE", excluded), ("REPLACE", replaced)].into_iter().filter(|(_, list)| !list.is_empty());
        Ok(lists.fold(star.to_owned(), |text, (word, list)| format!("{text} {word} ({list})")))
    }

    /// DuckDB runs each correlated subquery as a join. The two forms that fill event pipelines need none.
    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result {
        let is_bare = query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
            && query.pipe_operators.is_empty();
        if let (SetExpr::Select(select), true) = (&*query.body, is_bare)
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && (select.distinct.is_none() && select.having.is_none() && select.qualify.is_none())
        {
            if select.from.is_empty()
                && select.selection.is_none()
                && select.value_table_mode == Some(ValueTableMode::AsStruct)
                && !aggregates(select)
            {
                self.scopes.push(Scope::default());
                let outputs = self.outputs(&select.projection);
                self.scopes.pop();
                return Ok(packed(&outputs?));
            }
            if let Some(text) = self.lookup(select)? {
                return Ok(text);
            }
        }
        Ok(format!("({})", self.query(query, Shape::Value)?))
    }

    /// `(SELECT value.x FROM UNNEST(params) WHERE key = 'y')`, where every name is the element's.
    fn lookup(&mut self, select: &Select) -> Result<Option<String>> {
        let (
            [SelectItem::UnnamedExpr(result) | SelectItem::ExprWithAlias { expr: result, .. }],
            [TableWithJoins { relation, joins }],
            Some(condition),
        ) = (&select.projection[..], &select.from[..], &select.selection)
        else {
            return Ok(None);
        };
        let TableFactor::UNNEST { alias, array_exprs, with_offset: false, .. } = relation else { return Ok(None) };
        let element = "_downriver_element";
        let mut names = Vec::from_iter(["key", "value"].map(|field| (field.to_owned(), format!("{element}.{field}"))));
        names.extend(alias.iter().map(|alias| (lower(&alias.name), element.to_owned())));
        let is_foreign = |part: &Expr| match part {
            Expr::Identifier(name) => !names.iter().any(|(own, _)| *own == lower(name)),
            Expr::CompoundIdentifier(path) => !names.iter().any(|(own, _)| *own == lower(&path[0])),
            Expr::Function(call) => plain_arguments(call).is_none(),
            _ => matches!(
                part,
                Expr::Subquery(_)
                    | Expr::Exists { .. }
                    | Expr::In { target: sqlparser::ast::InTarget::Subquery(_), .. }
            ),
        };
        if !joins.is_empty()
            || select.value_table_mode.is_some()
            || aggregates(select)
            || has_any(result, is_foreign)
            || has_any(condition, is_foreign)
        {
            return Ok(None);
        }
        let array = self.expression(&array_exprs[0])?;
        let (condition, result) =
            self.binding(names, |own| Result::Ok((own.expression(condition)?, own.value(result)?)))?;
        let found = format!("list_filter({array}, lambda {element}: {condition})");
        let results = format!("list_transform({found}, lambda {element}: {result})");
        Ok(Some(expand("_only_element", &[found, results], Failing::Raises)))
    }
}

fn excepted(options: &WildcardAdditionalOptions) -> impl Iterator<Item = &Ident> {
    options.opt_except.iter().flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements))
}

fn has_any(within: &impl sqlparser::ast::Visit, is_meant: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(within, |part| if is_meant(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn aggregates(select: &Select) -> bool {
    has_any(&select.projection, |part| {
        let Expr::Function(call) = part else { return false };
        Template::of(&function_name(call), plain_arguments(call).map_or(1, |arguments| arguments.len()))
            .is_some_and(Template::is_aggregate)
    })
}

fn aliases_of(outputs: &[Output]) -> Aliases {
    let alias = |output: &Output| match output {
        Output::Column { text, name: Some(name), is_renamed: true } => Some((lower(name), text.clone())),
        _ => None,
    };
    outputs.iter().filter_map(alias).collect()
}

fn listed(output: &Output) -> Option<String> {
    Some(match output {
        Output::Column { text, name: Some(name), is_renamed: true } => format!("\n{text} AS {}", quoted(name)),
        Output::Column { text, .. } | Output::Star(text) => format!("\n{text}"),
        Output::Fields(subject, star) if star == "*" => format!("\nunnest({subject})"),
        Output::Fields(subject, star) if subject.starts_with('"') && !subject.contains('.') => {
            format!("\n{subject}.{star}")
        }
        Output::Fields(..) => return None,
    })
}

fn packed(outputs: &[Output]) -> String {
    let parts = outputs.iter().enumerate().map(|(index, output)| match output {
        Output::Column { text, name, .. } => {
            format!("{{{}: {text}}}", name.as_ref().map_or_else(|| anonymous_field(index), quoted))
        }
        Output::Star(star) => format!("struct_pack(*COLUMNS({star}))"),
        Output::Fields(subject, star) if star == "*" => subject.clone(),
        Output::Fields(subject, star) => {
            format!("(SELECT _downriver_row FROM (SELECT {star} FROM (SELECT unnest({subject}))) AS _downriver_row)")
        }
    });
    format!("(struct_concat({}))", crate::sql::comma_list(parts))
}
