//! `UNION`, `INTERSECT` and `EXCEPT`.

use super::Resolver;
use super::coercion::any_of;
use super::query::select_of;
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{self, Matching};
use crate::sql::translate::tree::{Body, Expr, Heading, Output, Query, Relation};
use crate::sql::translate::types::{Field, Type};

/// A column's value if it is at hand, since a constant can take another type than its own.
fn sample(rows: &Relation, place: usize) -> Expr {
    match &rows.query.body {
        Body::Select(select) => super::coercion::shallow(&select.outputs[place].value),
        Body::Set(..) => any_of(&rows.heading.fields[place].data_type),
    }
}

impl Resolver<'_> {
    pub(super) fn set_operation(
        &mut self,
        operator: &'static str,
        matching: Matching,
        branches: &[syntax::Query],
    ) -> Result<Relation> {
        let mut all = branches.iter().map(|branch| self.query(branch)).collect::<Result<Vec<_>>>()?;
        if all.iter().any(|rows| rows.heading.is_open) {
            let fields = all[0].heading.fields.iter().map(|field| Field { data_type: Type::Unknown, ..field.clone() });
            let heading = Heading { fields: fields.collect(), is_open: true, is_value: all[0].heading.is_value };
            return Ok(combined(operator, heading, all));
        }
        if matching != Matching::ByPlace {
            all = self.by_name(all, matching)?;
        }
        let mut types = Vec::new();
        for place in 0..all[0].heading.fields.len() {
            let with_column = all.iter().filter(|rows| place < rows.heading.fields.len());
            self.move_to(branches[1].at);
            types.push(self.supertype(&Vec::from_iter(with_column.map(|rows| sample(rows, place))))?.settled());
        }
        let mut typed = Vec::new();
        for (rows, branch) in all.into_iter().zip(branches) {
            self.move_to(branch.at);
            typed.push(self.with_types(rows, &types)?);
        }
        Ok(combined(operator, typed[0].heading.clone(), typed))
    }

    /// The first query gives the CTE its columns, and the others can read it.
    pub(super) fn recursion(
        &mut self,
        name: &str,
        operator: &'static str,
        branches: &[syntax::Query],
    ) -> Result<Relation> {
        // Under RECURSIVE, a union need not read itself. Then its columns have the types of all its queries.
        let earlier = self.unknown_table.take();
        let plain = self.set_operation(operator, Matching::ByPlace, branches);
        let missing = std::mem::replace(&mut self.unknown_table, earlier);
        if missing.is_none() && plain.is_ok() {
            return plain;
        }
        let first = self.query(&branches[0])?;
        let mut all = vec![self.with_settled_types(first)?];
        let heading = all[0].heading.clone();
        let types = Vec::from_iter(heading.fields.iter().map(|field| field.data_type.clone()));
        self.ctes.push((name.to_owned(), name.to_owned(), heading.clone()));
        for branch in &branches[1..] {
            let rows = self.query(branch)?;
            all.push(if heading.is_open || rows.heading.is_open { rows } else { self.with_types(rows, &types)? });
        }
        Ok(combined(operator, heading, all))
    }

    /// Gives each query the same columns in the same order, with NULL for one that it lacks.
    fn by_name(&mut self, all: Vec<Relation>, matching: Matching) -> Result<Vec<Relation>> {
        let has = |rows: &Relation, name: &str| rows.heading.fields.iter().any(|field| field.is_named(name));
        let mut names: Vec<String> = Vec::new();
        for field in all.iter().flat_map(|rows| &rows.heading.fields) {
            let Some(name) = &field.name else { return self.invalid("each column needs a name to be matched by it") };
            let is_kept = match matching {
                Matching::Full => true,
                Matching::Left => has(&all[0], name),
                _ => all.iter().all(|rows| has(rows, name)),
            };
            if !is_kept && matching == Matching::Strict {
                return self.invalid(format!("not all of these queries have the column {name}"));
            } else if is_kept && !names.iter().any(|known| field.is_named(known)) {
                names.push(name.clone());
            }
        }
        let arranged = |rows: Relation| {
            // To drop a column under DISTINCT would drop rows.
            let is_distinct = matches!(&rows.query.body, Body::Select(select) if select.is_distinct);
            let mut rows = if is_distinct {
                let (select, items) = self.reading(rows);
                items.into_relation(select)
            } else {
                self.as_select(rows)
            };
            let places = Vec::from_iter(
                names.iter().map(|name| rows.heading.fields.iter().position(|field| field.is_named(name))),
            );
            let select = select_of(&mut rows);
            let value = |place: Option<usize>| {
                place.map_or(Expr::null(Type::Null), |place| select.outputs[place].value.clone())
            };
            let outputs = Vec::from_iter(
                names.iter().zip(places).map(|(name, place)| Output { name: name.clone(), value: value(place) }),
            );
            let field =
                |output: &Output| Field { name: Some(output.name.clone()), data_type: output.value.data_type.clone() };
            let fields = outputs.iter().map(field).collect();
            select.stars.clear();
            select.outputs = outputs;
            rows.heading.fields = fields;
            rows
        };
        Ok(all.into_iter().map(arranged).collect())
    }
}

fn combined(operator: &'static str, heading: Heading, all: Vec<Relation>) -> Relation {
    Relation { query: Query::new(Body::Set(operator, all.into_iter().map(|rows| rows.query).collect())), heading }
}
