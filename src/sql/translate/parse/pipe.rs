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
    /// A `SELECT` after which the names of its tables still hold.
    Changed(Query),
    Query(Query),
}

impl Input {
    fn into_select(self) -> Select {
        match self {
            Self::Tables(source, filters) => {
                let filter = (!filters.is_empty()).then(|| Expr::call(source.at, "and", filters));
                Select { filter, ..Select::all_from(source) }
            }
            Self::Changed(query) => Select::all_from(passing_on_tables(query)),
            Self::Query(query) => Select::all_from(query.into_source(None)),
        }
    }

    fn into_query(self, at: usize) -> Query {
        match self {
            Self::Changed(query) | Self::Query(query) => query,
            tables => tables.into_select().into_query(at),
        }
    }

    fn into_source(self, at: usize) -> Source {
        match self {
            Self::Tables(source, filters) if filters.is_empty() => source,
            Self::Query(query) => query.into_source(None),
            other => passing_on_tables(other.into_query(at)),
        }
    }
}

fn passing_on_tables(mut query: Query) -> Source {
    if let Body::Select(select) = &mut query.body {
        select.passes_on_tables = true;
    }
    query.into_source(None)
}

impl Parser<'_> {
    pub(super) fn piped(&mut self) -> Result<Query> {
        let at = self.at();
        let mut input =
            if self.take("from") { Input::Tables(self.sources()?, Vec::new()) } else { Input::Query(self.ordered()?) };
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
        let tables = |source| Ok(Input::Tables(source, Vec::new()));
        if self.take("where") {
            self.pipe_filter(input)
        } else if self.take("select") {
            let list = self.select_list()?;
            let Select { from, filter, .. } = input.into_select();
            let mut select = Select { from, filter, ..list };
            self.named_windows(&mut select)?;
            Ok(Input::Query(select.into_query(at)))
        } else if self.take("aggregate") {
            Ok(Input::Query(self.pipe_aggregate(input.into_select())?))
        } else if self.is("order by") {
            Ok(Input::Changed(Query { order: self.order_by()?, ..input.into_select().into_query(at) }))
        } else if self.take("limit") {
            let mut query = match input {
                Input::Changed(query) if query.limit.is_none() => query,
                other => other.into_select().into_query(at),
            };
            query.limit = Some(self.expression()?);
            query.offset = self.after("offset", Self::expression)?;
            Ok(Input::Changed(query))
        } else if self.take("as") {
            tables(input.into_query(at).into_source(Some(self.name()?)))
        } else if let Some((operator, matching)) = self.set_operator()? {
            let mut branches = vec![input.into_query(at)];
            branches.extend(self.list(|parser| parser.bracketed(Self::query))?);
            Ok(Input::Query(Query::new(at, Body::Set(operator, matching, branches))))
        } else if self.is_join() {
            tables(self.join(input.into_source(at))?)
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
            Ok(Input::Changed(self.pipe_columns(input.into_select())?.into_query(at)))
        }
    }

    fn pipe_filter(&mut self, input: Input) -> Result<Input> {
        let at = self.at();
        let start = self.next;
        let condition = self.expression()?;
        if self.tokens[start..self.next].iter().any(|word| word.is("over")) {
            return Ok(Input::Changed(Select { qualify: Some(condition), ..input.into_select() }.into_query(at)));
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
