//! Queries: their CTEs and limits, and the types that their readers ask of their columns.

use super::Resolver;
use super::expression::fields_of;
use super::from::range_of_heading;
use super::scope::Scope;
use super::select::Items;
use crate::sql::translate::syntax::{self, Matching};
use crate::sql::translate::tree::{Body, Expr, Heading, Relation, Select, Source, Star};
use crate::sql::translate::types::{Field, Type};
use crate::sql::translate::{Purpose, Result};

pub fn select_of(relation: &mut Relation) -> &mut Select {
    match &mut relation.query.body {
        Body::Select(select) => select,
        Body::Set(..) => unreachable!("a set operation is wrapped first"),
    }
}

impl Resolver<'_> {
    pub fn query(&mut self, query: &syntax::Query) -> Result<Relation> {
        let known = self.ctes.len();
        let result = self.query_with_ctes(query);
        self.ctes.truncate(known);
        result
    }

    fn query_with_ctes(&mut self, query: &syntax::Query) -> Result<Relation> {
        let mut ctes = Vec::new();
        for (name, inner) in &query.ctes {
            let rows = match &inner.body {
                syntax::Body::Set(operator, Matching::ByPlace, branches)
                    if query.is_recursive && inner.ctes.is_empty() && inner.limit.is_none() =>
                {
                    self.recursion(name, operator, branches)?
                }
                _ => self.query(inner)?,
            };
            let rows = self.with_settled_types(rows)?;
            self.ctes.push((name.clone(), name.clone(), rows.heading));
            ctes.push((name.clone(), rows.query));
        }
        self.move_to(query.at);
        let mut rows = match &query.body {
            syntax::Body::Select(select) => self.select(select, &query.order)?,
            syntax::Body::Set(..) if !query.order.is_empty() => {
                let unordered = syntax::Query::new(query.at, query.body.clone());
                self.select(&syntax::Select::all_from(unordered.into_source(None)), &query.order)?
            }
            syntax::Body::Set(operator, matching, branches) => self.set_operation(operator, *matching, branches)?,
        };
        rows.query.ctes = ctes;
        rows.query.is_recursive = query.is_recursive;
        rows.query.limit = query.limit.as_ref().map(|limit| self.value(limit)).transpose()?;
        rows.query.offset = query.offset.as_ref().map(|offset| self.value(offset)).transpose()?;
        Ok(rows)
    }

    /// A query whose rows leave GoogleSQL, so that each column needs a name of its own.
    pub fn result(&mut self, query: &syntax::Query, purpose: Purpose) -> Result<Relation> {
        let rows = self.query(query)?;
        let mut rows = self.as_columns(rows)?;
        self.move_to(query.at);
        let mut unnamed = 0..;
        let mut names: Vec<String> = Vec::new();
        for field in &rows.heading.fields {
            let name = field.name.clone().unwrap_or_else(|| format!("f{}_", unnamed.next().unwrap_or_default()));
            if names.iter().any(|earlier| earlier.eq_ignore_ascii_case(&name)) && !rows.heading.is_open {
                return self.invalid(format!("two columns are named {name}"));
            }
            names.push(name);
        }
        if rows.heading.fields.iter().any(|field| field.name.is_none()) {
            rows = self.with_names(rows, &names);
        }
        if purpose == Purpose::Table { self.with_stored_values(rows) } else { Ok(rows) }
    }

    /// Rows that are structs become their fields.
    pub fn as_columns(&mut self, rows: Relation) -> Result<Relation> {
        let rows = self.with_settled_types(rows)?;
        if !rows.heading.is_value || !matches!(rows.heading.fields[0].data_type, Type::Struct(_)) {
            return Ok(Relation { heading: Heading { is_value: false, ..rows.heading }, ..rows });
        }
        let (select, items) = self.reading(rows);
        Ok(Items { values: fields_of(&items.values[0].1), ..Items::default() }.into_relation(select))
    }

    /// A `SELECT` from the rows, and their columns as it sees them.
    pub(super) fn reading(&self, rows: Relation) -> (Select, Items) {
        let range = self.numbered + 1;
        let columns = range_of_heading(range, None, &Heading { is_value: false, ..rows.heading.clone() }).columns;
        let is_open = rows.heading.is_open;
        let names = columns.iter().map(|column| column.stored.clone()).collect();
        let stars = vec![Star { range, first_output: 0, columns: names, excluded: Vec::new(), is_open }];
        let values = columns.into_iter().map(|column| (column.name, column.value)).collect();
        let select = Select { from: Some(Source::Query { range, query: Box::new(rows.query) }), ..Select::default() };
        (select, Items { values, stars, is_open })
    }

    /// The same rows from a `SELECT`, whose outputs can be changed.
    pub(super) fn as_select(&self, rows: Relation) -> Relation {
        if matches!(rows.query.body, Body::Select(_)) {
            return rows;
        }
        let heading = rows.heading.clone();
        let (select, items) = self.reading(rows);
        Relation { heading, ..items.into_relation(select) }
    }

    pub fn with_names(&self, rows: Relation, names: &[String]) -> Relation {
        let mut rows = self.as_select(rows);
        for (field, name) in rows.heading.fields.iter_mut().zip(names) {
            field.name = Some(name.clone());
        }
        for (output, name) in select_of(&mut rows).outputs.iter_mut().zip(names) {
            output.name.clone_from(name);
        }
        rows
    }

    fn with_values(
        &mut self,
        rows: Relation,
        mut work: impl FnMut(&mut Self, usize, Expr) -> Result<Expr>,
    ) -> Result<Relation> {
        let mut rows = self.as_select(rows);
        let mut outputs = std::mem::take(&mut select_of(&mut rows).outputs);
        for (place, output) in outputs.iter_mut().enumerate() {
            let value = std::mem::replace(&mut output.value, Expr::null(Type::Null));
            output.value = work(self, place, value)?;
            rows.heading.fields[place].data_type = output.value.data_type.clone();
        }
        select_of(&mut rows).outputs = outputs;
        Ok(rows)
    }

    pub fn with_types(&mut self, rows: Relation, types: &[Type]) -> Result<Relation> {
        if rows.heading.fields.len() != types.len() {
            let [own, wanted] =
                [rows.heading.fields.len(), types.len()].map(|count| crate::wording::count(count, "column"));
            return self.invalid(format!("the query has {own} where it needs {wanted}"));
        } else if rows.heading.fields.iter().map(|field| &field.data_type).eq(types) {
            return Ok(rows);
        }
        self.with_values(rows, |own, place, value| own.coerce(value, &types[place]))
    }

    /// DuckDB would match the fields of the rows' structs to the table's by name.
    pub fn with_structs_of(&mut self, table: &crate::sql::TableId, rows: Relation) -> Result<Relation> {
        let columns = self.table_columns(table).unwrap_or_default();
        let stored_type = |field: &Field| {
            let column = columns.iter().find(|column| field.is_named(&column.name))?;
            let has_struct = column.data_type.has(&|part| matches!(part, Type::Struct(_)));
            let fits = super::coercion::cost(&super::coercion::any_of(&field.data_type), &column.data_type).is_some();
            (has_struct && fits && column.data_type.is_known()).then(|| column.data_type.clone())
        };
        let fields = rows.heading.fields.iter();
        let types = Vec::from_iter(fields.map(|field| stored_type(field).unwrap_or_else(|| field.data_type.clone())));
        self.with_types(rows, &types)
    }

    pub(super) fn with_settled_types(&mut self, rows: Relation) -> Result<Relation> {
        let types = Vec::from_iter(rows.heading.fields.iter().map(|field| field.data_type.settled()));
        self.with_types(rows, &types)
    }

    pub fn with_stored_values(&mut self, rows: Relation) -> Result<Relation> {
        let has_array = |field: &Field| field.data_type.has(&|part| matches!(part, Type::Array(_)));
        if !rows.heading.fields.iter().any(has_array) {
            return Ok(rows);
        }
        self.with_values(rows, |own, _, value| own.as_stored(value))
    }

    pub(super) fn only_column(&self, heading: &Heading) -> Result<Type> {
        match &heading.fields[..] {
            _ if heading.is_open => Ok(Type::Unknown),
            [only] => Ok(only.data_type.clone()),
            _ => self.invalid("this subquery must give one column; SELECT AS STRUCT gives several as one"),
        }
    }

    /// Each row of a query as one value, as a script's loop takes them.
    pub fn rows_as_array(&mut self, query: &syntax::Query) -> Result<Expr> {
        self.scoped(Scope::default(), |own| {
            let rows = own.query(query)?;
            let rows = own.as_columns(rows)?;
            let (select, items) = own.reading(rows);
            let row =
                if items.is_open { Expr::name(Type::Unknown, "NULL") } else { super::scope::structure(items.values) };
            let data_type = Type::array_of(row.data_type.clone());
            let rows = Items { values: vec![(None, row)], ..Items::default() }.into_relation(select);
            Ok(Expr::new(
                data_type,
                crate::sql::translate::tree::Form::Subquery(
                    crate::sql::translate::tree::Subquery::Array,
                    Box::new(rows.query),
                ),
            ))
        })
    }
}
