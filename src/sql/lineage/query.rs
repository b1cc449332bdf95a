//! Resolves a query: `WITH`, and the clauses of a `SELECT`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use sqlparser::ast::{Distinct, Expr, GroupByExpr, OrderBy, OrderByKind, Query, Select, SetExpr, Value as Literal};

use super::expression::{lower, unwrapped};
use super::keys::is_fixed_by;
use super::projection::Projection;
use super::scope::{ColumnId, CteDefinition, Relation, Resolver, Scope, Value};
use super::{Keys, Trace, Unproved, unproved};

impl Resolver<'_> {
    /// A query within another. Its order can feed an aggregate, so it counts towards its rows.
    pub fn query(&mut self, query: &Query) -> Result<Relation, Unproved> {
        let (mut relation, order) = self.deeper(|own| own.sorted_query(query))?;
        if let Some(order) = order {
            relation.rows.absorb("order", &order);
        }
        Ok(relation)
    }

    pub fn sorted_query(&mut self, query: &Query) -> Result<(Relation, Option<Trace>), Unproved> {
        if !query.pipe_operators.is_empty() {
            return unproved("pipe syntax");
        }
        let outer_ctes = self.ctes.len();
        for with in query.with.iter() {
            let recursive = with.recursive;
            let depth = self.scopes.len();
            self.ctes.extend(with.cte_tables.iter().map(|cte| CteDefinition {
                cte: Rc::new(cte.clone()),
                recursive,
                depth,
            }));
        }
        let (mut relation, mut order) = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref())?,
            body => {
                let relation = self.set_expression(body)?;
                let order = query.order_by.as_ref().map(|order_by| {
                    let mut order = self.whole_row(&relation).trace;
                    order.absorb("by", &Trace::labelled(&order_by.to_string()));
                    order
                });
                (relation, order)
            }
        };
        self.ctes.truncate(outer_ctes);

        if query.limit_clause.is_some() || query.fetch.is_some() {
            let limit = format!(
                "{:?}",
                (query.limit_clause.as_ref().map(ToString::to_string), query.fetch.as_ref().map(ToString::to_string))
            );
            if limit.to_ascii_lowercase().contains("select") {
                return unproved("a subquery in LIMIT");
            }
            relation.rows.absorb(&limit, &order.take().unwrap_or_default());
            self.note_obstacle(self.keyed_scans(&relation.columns), &[], "LIMIT");
            relation.columns.iter().for_each(|id| self.columns[*id].keys.clear());
        }
        self.make_names_unique(&relation.columns);
        Ok((relation, order))
    }

    /// As the engine does, calls the second `a` `a_1`.
    fn make_names_unique(&mut self, columns: &[ColumnId]) {
        let mut taken = HashSet::new();
        let mut suffixes = HashMap::new();
        for id in columns {
            let Some(name) = &mut self.columns[*id].name else { continue };
            let stem = name.clone();
            let suffix = suffixes.entry(name.clone()).or_insert(0);
            while !taken.insert(name.clone()) {
                *suffix += 1;
                *name = format!("{stem}_{suffix}");
            }
        }
    }

    fn set_expression(&mut self, body: &SetExpr) -> Result<Relation, Unproved> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, None)?.0),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => {
                self.scopes.push(Scope::default());
                let relation = self.values(values.rows.iter().map(|row| &**row));
                self.scopes.pop();
                relation
            }
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (left, right) = self.deeper(|own| Ok((own.set_expression(left)?, own.set_expression(right)?)))?;
                self.set_operation(left, right, *op, *set_quantifier)
            }
            _ => unproved("a statement within a query"),
        }
    }

    fn select(&mut self, select: &Select, order_by: Option<&OrderBy>) -> Result<(Relation, Option<Trace>), Unproved> {
        if select.top.is_some() || select.into.is_some() || select.exclude.is_some() {
            return unproved("this form of SELECT");
        }
        self.scopes.push(Scope { named_windows: select.named_window.clone(), ..Scope::default() });
        let mut rows = Trace::default();
        for tables in &select.from {
            self.joined_tables(tables)?;
        }
        for relation in &self.scope().visible {
            rows.absorb("from", &relation.rows);
        }
        let mut projection = self.projection(select)?;
        if let Some(selection) = &select.selection {
            let condition = self.condition(selection, true)?;
            rows.absorb("where", &condition.trace);
            self.assume(condition.equalities);
        }
        let mut total = self.grouping(select, &projection, &mut rows)?;
        for (_, value) in projection.items.iter().filter(|(_, value)| value.expands) {
            rows.absorb("unnest", &value.trace);
        }
        self.scope().aliases_compete = true;
        for (clause, expression) in [("having", &select.having), ("qualify", &select.qualify)] {
            if let Some(expression) = expression {
                rows.absorb(clause, &self.value(expression)?.trace);
            }
        }
        let order = order_by.map(|order_by| self.order(order_by, &projection)).transpose()?;
        match &select.distinct {
            None | Some(Distinct::All) => {}
            Some(Distinct::Distinct) => {
                projection.items.iter().for_each(|(_, value)| rows.absorb("distinct", &value.trace));
                rows.absorb("distinct", &projection.open.unknown_columns.clone().unwrap_or_default());
            }
            Some(Distinct::On(expressions)) => {
                let on: Vec<Value> = expressions
                    .iter()
                    .map(|on| self.output_or_value(on, &projection, true))
                    .collect::<Result<_, _>>()?;
                on.iter().for_each(|value| rows.absorb("distinct on", &value.trace));
                rows.absorb("first by", &order.clone().unwrap_or_default());
                self.scope().partitionings.push(on);
            }
        }
        if self.scope().partitionings.iter().any(Vec::is_empty) {
            total = total.or(Some("a window with no PARTITION BY"));
        }
        if let Some(mode) = &select.value_table_mode {
            // The result is one value, whose fields a reader sees as columns.
            let mut value = Trace::labelled(&mode.to_string());
            projection
                .items
                .iter()
                .for_each(|(name, item)| value.absorb(name.as_deref().unwrap_or_default(), &item.trace));
            rows.absorb("as", &value);
            projection.open.add_unknown_columns(Some(&value));
            total = Some("SELECT AS STRUCT or VALUE");
        }
        let columns = self.output_columns(&projection, total, select);
        self.scopes.pop();
        Ok((Relation { columns, unknown_columns: projection.open.unknown_columns, rows }, order))
    }

    /// `total` is a construct that mixes the rows of all keys.
    fn output_columns(&mut self, projection: &Projection, total: Option<&str>, select: &Select) -> Vec<ColumnId> {
        self.spread_keys();
        let depth = self.scopes.len() - 1;
        let partitionings = std::mem::take(&mut self.scope().partitionings);
        let mut columns = Vec::new();
        let mut keyed_but_for_windows = std::collections::BTreeSet::new();
        for (name, value) in &projection.items {
            let is_candidate = total.is_none() && value.depths == Some((depth, depth));
            let mut keys = if is_candidate { self.keys_of(value) } else { Keys::new() };
            keyed_but_for_windows.extend(keys.keys().copied());
            if !partitionings.iter().all(|partitioning| is_fixed_by(value, partitioning)) {
                keys.clear();
            }
            columns.push(self.add_column(name.clone(), value.trace.clone(), value.data_type.clone(), keys));
        }
        let inputs: Vec<ColumnId> = self.scope().visible.iter().flat_map(|relation| relation.columns.clone()).collect();
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(by, _) if by.is_empty());
        let lost =
            if is_grouped { "a GROUP BY that keeps no key of it" } else { "a select list that keeps no key of it" };
        self.note_obstacle(self.keyed_scans(&inputs), &columns, total.unwrap_or(lost));
        self.note_obstacle(
            keyed_but_for_windows,
            &columns,
            "a window or DISTINCT ON whose partition holds no key of it",
        );
        columns
    }

    /// Adds the grouping to `rows`. Returns the construct, if any, that mixes all keys.
    fn grouping(
        &mut self,
        select: &Select,
        projection: &Projection,
        rows: &mut Trace,
    ) -> Result<Option<&'static str>, Unproved> {
        let aggregates = projection.items.iter().any(|(_, value)| value.aggregates) || select.having.is_some();
        let mut groups = Vec::new();
        let mut total = None;
        match &select.group_by {
            GroupByExpr::All(_) => {
                groups.extend(
                    projection
                        .items
                        .iter()
                        .map(|(_, value)| value)
                        .filter(|value| value.reads_row)
                        .map(|value| value.trace.clone()),
                );
                groups.extend(projection.open.unknown_columns.clone());
                // Even a constant can turn a total into a grouping, which has no row for no input.
                for (_, value) in projection.items.iter().filter(|(_, value)| !value.aggregates) {
                    rows.absorb("group by all", &value.trace);
                }
            }
            GroupByExpr::Expressions(expressions, _) => {
                for expression in expressions {
                    if matches!(unwrapped(expression), Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)) {
                        // Within these, a number is a position in the select list.
                        groups.extend(
                            projection
                                .items
                                .iter()
                                .filter(|(_, value)| !value.aggregates)
                                .map(|(_, value)| value.trace.clone()),
                        );
                        total = Some("ROLLUP, CUBE or GROUPING SETS");
                    }
                    groups.push(self.output_or_value(expression, projection, self.is_google())?.trace);
                }
            }
        }
        groups.iter().for_each(|group| rows.absorb("group", group));
        if aggregates && groups.is_empty() {
            rows.absorb("total", &Trace::default());
            total = Some("a total over all rows");
        }
        Ok(total)
    }

    fn order(&mut self, order_by: &OrderBy, projection: &Projection) -> Result<Trace, Unproved> {
        let mut order = Trace::default();
        match &order_by.kind {
            OrderByKind::All(options) => {
                let all =
                    projection.items.iter().map(|(_, value)| &value.trace).chain(&projection.open.unknown_columns);
                all.for_each(|trace| order.absorb(&options.to_string(), trace));
            }
            OrderByKind::Expressions(terms) => {
                for term in terms {
                    order.absorb(&term.options.to_string(), &self.output_or_value(&term.expr, projection, true)?.trace);
                }
            }
        }
        Ok(order)
    }

    /// A term that may name an output column by position or, with `by_name`, by name.
    fn output_or_value(&mut self, term: &Expr, projection: &Projection, by_name: bool) -> Result<Value, Unproved> {
        match unwrapped(term) {
            Expr::Value(literal) if matches!(literal.value, Literal::Number(..)) => {
                let position = literal.to_string().parse::<usize>().ok().and_then(|position| position.checked_sub(1));
                match position.and_then(|position| projection.items.get(position)) {
                    Some((_, value)) if projection.open.unknown_columns.is_none() => Ok(value.clone()),
                    _ => unproved("a position in a select list whose columns are not known"),
                }
            }
            Expr::Identifier(name) if by_name => {
                let mut named = projection.items.iter().filter(|(output, _)| output.as_ref() == Some(&lower(name)));
                match (named.next(), named.next()) {
                    (Some((_, value)), None) => Ok(value.clone()),
                    _ => self.value(term),
                }
            }
            _ => self.value(term),
        }
    }
}
