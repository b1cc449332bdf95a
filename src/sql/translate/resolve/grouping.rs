//! `GROUP BY`. The keys and aggregates are computed in an inner query, which the rest then reads.

use super::Resolver;
use super::aggregate::total_name;
use super::scope::{Scope, Totals};
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{self, GroupBy, Literal};
use crate::sql::translate::tree::{Expr, Form, OrderKey, Output, Query, Select, Source, place_in};
use crate::sql::translate::types::Type;
use crate::sql::{comma_list, identifier};

#[derive(Default)]
pub struct Grouping {
    keys: Vec<Expr>,
    /// For grouping sets, the places of each one's keys.
    sets: Option<Vec<Vec<usize>>>,
}

fn key_name(place: usize) -> String {
    format!("_k{}", place + 1)
}

impl Grouping {
    fn add(&mut self, key: Expr) -> usize {
        place_in(&mut self.keys, &key)
    }

    fn clause(&self) -> Option<String> {
        let set = |places: &Vec<usize>| format!("({})", comma_list(places.iter().map(|place| key_name(*place))));
        match &self.sets {
            Some(sets) => Some(format!("GROUPING SETS ({})", comma_list(sets.iter().map(set)))),
            None if self.keys.is_empty() => None,
            None => Some(comma_list((1..=self.keys.len()).map(|place| place.to_string()))),
        }
    }

    /// Points each key within `expr` at its column of the grouped rows.
    fn read_keys(&self, expr: &mut Expr, range: usize) {
        match self.keys.iter().position(|key| key == expr) {
            // A constant may yet take its type from a UNION.
            Some(_) if expr.is_literal() && self.sets.is_none() => {}
            Some(place) => *expr = Expr::column(expr.data_type.clone(), range, &key_name(place)),
            None => expr.parts_mut().into_iter().for_each(|part| self.read_keys(part, range)),
        }
    }
}

impl Resolver<'_> {
    /// `aliases` has one entry for each output.
    pub(super) fn grouping(&mut self, group_by: &GroupBy, aliases: &[(Option<String>, Expr)]) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        match group_by {
            GroupBy::All => {
                let scope = self.scope();
                let is_row = |number| scope.has_range(number);
                let is_total = |number| scope.totals.as_ref().is_some_and(|totals| totals.range == number);
                for (_, value) in aliases {
                    if value.reads(is_row) && !value.reads(is_total) && !value.has_window() {
                        grouping.add(value.clone());
                    }
                }
            }
            GroupBy::Keys(keys) => {
                for key in keys {
                    grouping.add(self.key(key, aliases)?);
                }
            }
            GroupBy::Sets(sets) => {
                let places =
                    sets.iter().map(|set| set.iter().map(|key| Ok(grouping.add(self.key(key, aliases)?))).collect());
                grouping.sets = Some(places.collect::<Result<_>>()?);
            }
        }
        Ok(grouping)
    }

    /// A bare name is an alias first. In an expression it is a column first.
    fn key(&mut self, key: &syntax::Expr, aliases: &[(Option<String>, Expr)]) -> Result<Expr> {
        self.move_to(key.at);
        let total = self.scope().totals.take();
        let named = aliases.iter().filter_map(|(name, value)| Some((name.clone()?, value.clone())));
        let through_aliases = |own: &mut Self| {
            own.scoped(Scope { locals: named.collect(), ..Scope::default() }, |own| own.expression(key))
        };
        let value = match &key.form {
            syntax::Form::Literal(Literal::Integer(place)) => self.output_at(*place, aliases),
            syntax::Form::Name(_) => through_aliases(self),
            _ => self.expression(key).or_else(|refusal| through_aliases(self).map_err(|_| refusal)),
        };
        let range = total.as_ref().map(|totals| totals.range);
        self.scope().totals = total;
        let value = value?;
        if value.reads(|own| Some(own) == range) || value.has_window() {
            return self.invalid("GROUP BY cannot have an aggregate or a window function");
        }
        Ok(value)
    }

    pub(super) fn output_at(&self, place: i64, aliases: &[(Option<String>, Expr)]) -> Result<Expr> {
        match usize::try_from(place - 1).ok().and_then(|place| aliases.get(place)) {
            Some((_, value)) => Ok(value.clone()),
            None if self.unknown_table.is_some() => Ok(Expr::name(Type::Unknown, "NULL")),
            None => self.invalid(format!("the query has no column {place}")),
        }
    }

    /// Puts a query for the keys and aggregates between `select` and its rows. `having` becomes its filter.
    pub(super) fn group(
        &mut self,
        select: &mut Select,
        order: &mut [OrderKey],
        grouping: &Grouping,
        having: Option<Expr>,
    ) -> Result<()> {
        let Totals { range, mut calls } = self.scope().totals.take().expect("a SELECT has totals");
        for call in &mut calls {
            if let Form::Aggregate(call) = &mut call.form
                && call.name == "grouping"
            {
                for argument in &mut call.arguments {
                    let place = grouping.keys.iter().position(|key| key == argument);
                    let Some(place) = place else { return self.invalid("GROUPING takes a key of GROUP BY") };
                    argument.form = Form::Name(identifier(&key_name(place)));
                }
            }
            if grouping.sets.is_none() && matches!(&call.form, Form::Aggregate(call) if call.name == "grouping") {
                *call = Expr::integer(0);
            }
        }
        self.tie_to_rows(&mut calls, select);
        let keys =
            grouping.keys.iter().enumerate().map(|(place, key)| Output { name: key_name(place), value: key.clone() });
        let totals = calls.into_iter().enumerate().map(|(place, value)| Output { name: total_name(place), value });
        let mut outputs = Vec::from_iter(keys.chain(totals));
        if outputs.is_empty() {
            outputs.push(Output { name: total_name(0), value: Expr::name(Type::Int64, "count(*)") });
        }
        let inner = Select {
            outputs,
            from: select.from.take(),
            filter: std::mem::replace(&mut select.filter, having),
            group_by: grouping.clause(),

            ..Select::default()
        };
        select.from = Some(Source::Query { range, query: Box::new(Query::of(inner)) });
        select.stars.retain(|star| star.is_open);
        let outputs = select.outputs.iter_mut().map(|output| &mut output.value);
        for expr in outputs
            .chain(&mut select.filter)
            .chain(&mut select.qualify)
            .chain(order.iter_mut().map(|key| &mut key.value))
        {
            grouping.read_keys(expr, range);
            self.check_grouped(expr)?;
        }
        Ok(())
    }

    /// DuckDB gives an aggregate of only an outer query's columns to that query. So it gets one of this query's.
    fn tie_to_rows(&mut self, calls: &mut [Expr], select: &mut Select) {
        let range = self.next_number();
        let (own, outer) = self.scopes.split_last().expect("a SELECT has a scope");

        let is_outer = |number| outer.iter().any(|scope| scope.has_range(number));
        let is_own = |number| own.has_range(number);
        let mut is_needed = false;
        for call in calls.iter_mut().filter(|call| call.reads(is_outer)) {
            let Form::Aggregate(aggregate) = &mut call.form else { continue };
            if aggregate.arguments.iter().chain(&aggregate.filter).all(|part| !part.reads(is_own)) {
                let conditions = aggregate.filter.take().into_iter().chain([Expr::column(Type::Bool, range, "here")]);
                aggregate.filter = Some(Expr::joined(Type::Bool, "AND", conditions.collect()));
                is_needed = true;
            }
        }
        if is_needed {
            let here = Output { name: "here".to_owned(), value: Expr::name(Type::Bool, "true") };
            let one = Query::of(Select { outputs: vec![here], ..Select::default() });
            let one = Source::Query { range, query: Box::new(one) };
            select.from = Some(match select.from.take() {
                Some(rows) => Source::Join { kind: syntax::JoinKind::Inner, sides: Box::new([rows, one]), on: None },
                None => one,
            });
        }
    }

    fn check_grouped(&mut self, expr: &Expr) -> Result<()> {
        let scope = self.scopes.last().expect("a SELECT has a scope");
        // With a table that is not known, a name may have been taken for the wrong column.
        if self.unknown_table.is_some() || !expr.reads(|number| scope.has_range(number)) {
            return Ok(());
        }
        let mut columns = scope.ranges.iter().flat_map(|range| &range.columns);
        let loose = columns.find(|column| expr.has(&|part| *part == column.value));
        let name = loose.and_then(|column| column.name.as_deref()).unwrap_or("a column");
        self.invalid(format!("{name} is neither grouped nor aggregated"))
    }
}
