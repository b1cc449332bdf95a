//! `SELECT`: its items, its stars, and the clauses that can use its aliases.

use super::Resolver;
use super::expression::fields_of;
use super::scope::{Range, Role, Scope, Slot, Totals, structure};
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{self, Item, Literal, Row};
use crate::sql::translate::tree::{Expr, Heading, OrderKey, Output, Query, Relation, Select, Star};
use crate::sql::translate::types::{Field, Type, stored_name};

/// A select list.
#[derive(Default)]
pub struct Items {
    pub values: Vec<(Option<String>, Expr)>,
    pub stars: Vec<Star>,
    pub is_open: bool,
}

impl Items {
    pub fn into_relation(self, mut select: Select) -> Relation {
        let field =
            |(name, value): &(Option<String>, Expr)| Field { name: name.clone(), data_type: value.data_type.clone() };
        let fields = Vec::from_iter(self.values.iter().map(field));
        let output = |(place, (_, value))| Output { name: stored_name(&fields, place), value };
        select.outputs = self.values.into_iter().enumerate().map(output).collect();
        select.stars = self.stars;
        Relation { query: Query::of(select), heading: Heading { fields, is_open: self.is_open, is_value: false } }
    }
}

fn is_among(name: Option<&String>, names: &[String]) -> bool {
    name.is_some_and(|name| names.iter().any(|other| other.eq_ignore_ascii_case(name)))
}

impl Resolver<'_> {
    pub(super) fn select(&mut self, written: &syntax::Select, order: &[syntax::OrderKey]) -> Result<Relation> {
        let scope = Scope { is_query: true, windows: written.windows.clone(), ..Scope::default() };
        self.scoped(scope, |own| own.select_in_scope(written, order))
    }

    fn select_in_scope(&mut self, written: &syntax::Select, order: &[syntax::OrderKey]) -> Result<Relation> {
        let at = self.at;
        let totals = Totals { range: self.next_number(), calls: Vec::new() };
        let mut select = Select { is_distinct: written.is_distinct, ..Select::default() };
        select.from = written.from.as_ref().map(|from| self.source(from)).transpose()?;
        select.filter = written.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        self.scope().totals = Some(totals);
        let mut items = self.items(&written.items)?;
        if written.passes_on_tables {
            items.values.extend(self.scope().tables_as_columns(written.is_distinct));
        }
        let grouping = written.group_by.as_ref().map(|keys| self.grouping(keys, &items.values)).transpose()?;

        // From here on an alias hides a column.
        self.scope().locals =
            items.values.iter().filter_map(|(name, value)| Some((name.clone()?, value.clone()))).collect();
        let having = written.having.as_ref().map(|having| self.condition(having)).transpose()?;
        select.qualify = written.qualify.as_ref().map(|qualify| self.condition(qualify)).transpose()?;
        let mut order = self.order(order, &items.values)?;

        self.move_to(at);
        let mut relation = self.rows_of(items, written.row)?.into_relation(select);
        relation.heading.is_value = written.row != Row::Columns;
        let has_totals = self.scope().totals.as_ref().is_some_and(|totals| !totals.calls.is_empty());
        if grouping.is_some() || having.is_some() || has_totals {
            self.group(super::query::select_of(&mut relation), &mut order, &grouping.unwrap_or_default(), having)?;
        }
        // Under ROLLUP a constant can become NULL, and is then one no longer.
        order.retain(|key| !key.value.is_literal());
        relation.query.order = order;
        Ok(relation)
    }

    fn order(&mut self, keys: &[syntax::OrderKey], outputs: &[(Option<String>, Expr)]) -> Result<Vec<OrderKey>> {
        let mut order = Vec::new();
        for key in keys {
            self.move_to(key.value.at);
            let value = match key.value.form {
                syntax::Form::Literal(Literal::Integer(place)) => self.output_at(place, outputs)?,
                _ => self.expression(&key.value)?,
            };
            order.push(OrderKey { value, direction: key.direction });
        }
        Ok(order)
    }

    fn rows_of(&mut self, items: Items, row: Row) -> Result<Items> {
        let value = match row {
            Row::Columns if items.values.is_empty() && !items.is_open => {
                return self.invalid("the query has no columns");
            }
            Row::Columns => return Ok(items),
            _ if items.is_open => Expr::template(
                Type::Unknown,
                "row(NULL, $*)",
                Vec::from_iter(items.values.into_iter().map(|(_, value)| value).chain([Expr::null(Type::Null)])),
            ),
            Row::Struct => structure(items.values),
            Row::Value => match <[_; 1]>::try_from(items.values) {
                Ok([(_, value)]) => value,
                Err(_) => return self.invalid("SELECT AS VALUE takes one column"),
            },
        };
        Ok(Items { values: vec![(None, value)], ..Items::default() })
    }

    fn items(&mut self, written: &[Item]) -> Result<Items> {
        let mut items = Items::default();
        for item in written {
            match item {
                Item::Value(named) => items.values.push((named.name_or_implied(), self.expression(&named.value)?)),
                Item::Star(star) => self.star(star, &mut items)?,
            }
        }
        Ok(items)
    }

    pub(super) fn star(&mut self, star: &syntax::Star, items: &mut Items) -> Result<()> {
        let left_out = [&*star.except, &star.except_any].concat();
        let mut all = Items::default();
        let start = items.values.len();
        let mut met = Vec::new();
        for part in self.star_parts(star)? {
            let shown = |role| role == Role::Plain || role == Role::Merged && star.subject.is_some();
            met.extend(part.columns.iter().filter_map(|column| column.name.clone()));
            let (kept, dropped): (Vec<_>, Vec<_>) = part
                .columns
                .into_iter()
                .partition(|column| shown(column.role) && !is_among(column.name.as_ref(), &left_out));
            if part.value.is_none() {
                all.stars.push(Star {
                    range: part.number,
                    first_output: start + all.values.len(),
                    columns: kept.iter().map(|column| column.stored.clone()).collect(),
                    excluded: dropped.into_iter().map(|column| column.stored).collect(),
                    is_open: part.is_open,
                });
            }
            all.is_open |= part.is_open;
            all.values.extend(kept.into_iter().map(|column| (column.name, column.value)));
        }
        self.move_to(star.at);
        let mut named = star
            .except
            .iter()
            .chain(star.replace.iter().map(|(name, _)| name))
            .chain(star.rename.iter().map(|(name, _)| name));
        if let (Some(name), false) = (named.find(|name| !is_among(Some(name), &met)), all.is_open) {
            return self.invalid(format!("the star has no column {name}"));
        }
        for (name, value) in &star.replace {
            let value = self.expression(value)?;
            match all.values.iter_mut().find(|(own, _)| is_among(own.as_ref(), std::slice::from_ref(name))) {
                Some(column) => *column = (Some(name.clone()), value),
                None => all.values.push((Some(name.clone()), value)),
            }
        }
        for (name, _) in &mut all.values {
            let renamed = star.rename.iter().find(|(old, _)| is_among(name.as_ref(), std::slice::from_ref(old)));
            *name = renamed.map(|(_, new)| new.clone()).or(name.take());
        }
        items.values.extend(all.values);
        items.stars.extend(all.stars);
        items.is_open |= all.is_open;
        Ok(())
    }

    /// The ranges whose columns a star gives. A struct counts as one.
    fn star_parts(&mut self, star: &syntax::Star) -> Result<Vec<Range>> {
        let Some(subject) = &star.subject else {
            let scope = self.scope();
            let part = |slot: &Slot| match slot {
                Slot::Range(place) => scope.ranges[*place].clone(),
                Slot::Merged(column) => {
                    Range { value: Some(column.value.clone()), ..Range::new(0, None, vec![column.clone()]) }
                }
            };
            return Ok(scope.layout.iter().map(part).collect());
        };
        if let syntax::Form::Name(name) = &subject.form
            && let Some(range) = self.range_named(name).cloned()
        {
            // DuckDB's star does not reach the tables of an outer query.
            let is_own = self.scope().has_range(range.number);
            let value = range.value.clone().or((!is_own).then(|| Expr::null(Type::Null)));
            return Ok(vec![Range { value, ..range }]);
        }
        let value = self.value(subject)?;
        if !matches!(value.data_type, Type::Struct(_) | Type::Unknown) {
            return self.invalid(format!("only a table or a struct has a star, and this is {}", value.data_type));
        }
        let mut range = super::from::range_of_value(0, None, value.clone());
        if value.data_type == Type::Unknown {
            // What it reads must still show.
            range.columns = super::from::columns_of(fields_of(&structure([(None, value)])));
        }
        Ok(vec![range])
    }
}
