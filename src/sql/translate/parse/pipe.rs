//! Pipe syntax, written out as nested queries.

use super::Parser;
use crate::sql::limits::{self, DEEPEST_NESTING};
use crate::sql::translate::syntax::{
    Body, Direction, Expr, Form, GroupBy, Item, Literal, Named, OrderKey, Query, Select, Source, SourceForm, Star,
    Subquery,
};
use crate::sql::translate::{Refusal, Result};

/// The rows that reach an operator.
enum Input {
    /// The names of their tables still hold.
    Tables(Source, Vec<Expr>),
    /// With the name of the one table that they came from, while that holds.
    Query(Query, Option<String>),
}

impl Input {
    fn name(&self) -> Option<String> {
        match self {
            Self::Tables(source, _) => source.name().cloned(),
            Self::Query(_, name) => name.clone(),
        }
    }

    fn into_select(self) -> Select {
        match self {
            Self::Tables(source, filters) => {
                let filter = (!filters.is_empty()).then(|| Expr::call(source.at, "and", filters));
                Select { filter, ..Select::all_from(source) }
            }
            Self::Query(query, name) => Select::all_from(query.into_source(name)),
        }
    }

    fn into_query(self, at: usize) -> Query {
        match self {
            Self::Query(query, _) => query,
            tables => tables.into_select().into_query(at),
        }
    }

    fn into_source(self, at: usize) -> Source {
        match self {
            Self::Tables(source, filters) if filters.is_empty() => source,
            other => {
                let name = other.name();
                other.into_query(at).into_source(name)
            }
        }
    }
}

impl Parser<'_> {
    pub(super) fn piped(&mut self) -> Result<Query> {
        let at = self.at();
        let mut input = if self.take("from") {
            Input::Tables(self.sources()?, Vec::new())
        } else {
            Input::Query(self.ordered()?, None)
        };
        for _ in self.depth..DEEPEST_NESTING {
            if !self.take("|>") {
                return Ok(input.into_query(at));
            }
            input = self.pipe_operator(input)?;
        }
        Err(Refusal::of(self.at(), limits::too_deep()))
    }

    fn pipe_operator(&mut self, input: Input) -> Result<Input> {
        let at = self.at();
        let name = input.name();
        let tables = |source| Ok(Input::Tables(source, Vec::new()));
        if self.take("where") {
            self.pipe_filter(input)
        } else if self.take("select") {
            let list = self.select_list()?;
            let Select { from, filter, .. } = input.into_select();
            let mut select = Select { from, filter, ..list };
            self.named_windows(&mut select)?;
            Ok(Input::Query(select.into_query(at), None))
        } else if self.take("aggregate") {
            Ok(Input::Query(self.pipe_aggregate(input.into_select())?, None))
        } else if self.is("order by") {
            Ok(Input::Query(Query { order: self.order_by()?, ..input.into_select().into_query(at) }, name))
        } else if self.take("limit") {
            let mut query = match input {
                Input::Query(query, _) if query.limit.is_none() => query,
                other => other.into_select().into_query(at),
            };
            query.limit = Some(self.expression()?);
            query.offset = self.after("offset", Self::expression)?;
            Ok(Input::Query(query, name))
        } else if self.take("as") {
            Ok(Input::Query(input.into_query(at), Some(self.name()?)))
        } else if let Some((operator, matching)) = self.set_operator()? {
            let mut branches = vec![input.into_query(at)];
            branches.extend(self.list(|parser| parser.bracketed(Self::query))?);
            Ok(Input::Query(Query::new(at, Body::Set(operator, matching, branches)), None))
        } else if self.is_join() {
            match input {
                // As a subquery, the tables would lose their names. Such a join leaves their rows as they are.
                Input::Tables(source, filters)
                    if matches!(source.form, SourceForm::Join(_)) && !self.is_any(&["right", "full"]) =>
                {
                    Ok(Input::Tables(self.join(source)?, filters))
                }
                other => tables(self.join(other.into_source(at))?),
            }
        } else if self.is_pivot() {
            tables(self.pivot(input.into_query(at).into_source(None))?)
        } else if self.take("tablesample") {
            tables(self.sample(input.into_source(at))?)
        } else if self.take("call") {
            let path = self.table_path()?;
            let table = Form::Subquery(Subquery::Scalar, Box::new(input.into_query(at)));
            let mut arguments = vec![Named::bare(Expr { at, form: table })];
            arguments.extend(self.bracketed_list(Self::argument)?);
            tables(Source { alias: self.alias()?, ..Source::new(at, SourceForm::Function(path, arguments)) })
        } else {
            Ok(Input::Query(self.pipe_columns(input.into_select())?.into_query(at), name))
        }
    }

    fn pipe_filter(&mut self, input: Input) -> Result<Input> {
        let at = self.at();
        let start = self.next;
        let condition = self.expression()?;
        if self.tokens[start..self.next].iter().any(|word| word.is("over")) {
            let name = input.name();
            return Ok(Input::Query(Select { qualify: Some(condition), ..input.into_select() }.into_query(at), name));
        }
        Ok(match input {
            Input::Tables(source, filters) => Input::Tables(source, [filters, vec![condition]].concat()),
            query => Input::Tables(query.into_source(at), vec![condition]),
        })
    }

    /// The operators that keep the rows, and most of the columns.
    fn pipe_columns(&mut self, mut select: Select) -> Result<Select> {
        let mut star = Star { at: self.at(), ..Star::default() };
        let mut added = Vec::new();
        match self.take_any(&["extend", "window", "set", "drop", "rename", "distinct"]) {
            Some("extend" | "window") => {
                added = self.items()?;
                self.named_windows(&mut select)?;
            }
            Some("set") => {
                star.replace = self.list(|parser| {
                    let name = parser.name()?;
                    parser.expect("=")?;
                    Ok((name, parser.expression()?))
                })?;
            }
            Some("drop") => star.except = self.list(Self::name)?,
            Some("rename") => {
                star.rename = self.list(|parser| {
                    let old = parser.name()?;
                    parser.take("as");
                    Ok((old, parser.name()?))
                })?;
            }
            Some(_) => select.is_distinct = true,
            None => return self.refuse_words(1),
        }
        select.items = [vec![Item::Star(star)], added].concat();
        Ok(select)
    }

    /// Its keys come before its aggregates, and either may ask for an order.
    fn pipe_aggregate(&mut self, mut select: Select) -> Result<Query> {
        let at = self.at();
        let item = |parser: &mut Self| Ok((parser.named()?, parser.direction()?));
        let aggregates = if self.is("group") { Vec::new() } else { self.list(item)? };
        let grouping = self.take_any(&["group by", "group and order by"]);
        let mut keys = if grouping.is_some() { self.list(item)? } else { Vec::new() };
        if grouping == Some("group and order by") {
            keys.iter_mut().for_each(|(_, direction)| *direction = direction.or(Some(Direction::ASCENDING)));
        }
        let place = |place| Expr::literal(at, Literal::Integer(place));
        select.group_by = Some(GroupBy::Keys((1..).take(keys.len()).map(place).collect()));
        select.items.clear();
        let mut order = Vec::new();
        for ((named, direction), number) in keys.into_iter().chain(aggregates).zip(1..) {
            select.items.push(Item::Value(named));
            order.extend(direction.map(|direction| OrderKey { value: place(number), direction }));
        }
        Ok(Query { order, ..select.into_query(at) })
    }
}
