//! `FROM`: tables, subqueries, `UNNEST` and joins.

use super::expression::fields_of;
use super::scope::{Column, PASSED_ON, Range, Role, Slot};
use super::{Resolver, table_id, table_name};
use crate::sql::identifier;
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{self, Join, JoinKind, SourceForm};
use crate::sql::translate::tree::{Expr, Form, Heading, Relation, Source, element_names};
use crate::sql::translate::types::{Type, stored_name};

pub fn columns_of(values: Vec<(Option<String>, Expr)>) -> Vec<Column> {
    values.into_iter().map(|(name, value)| Column { name, stored: String::new(), value, role: Role::Plain }).collect()
}

/// A range whose each row is one value. A struct's fields can be named as columns are.
pub fn range_of_value(number: usize, name: Option<String>, value: Expr) -> Range {
    let columns = match value.data_type {
        Type::Struct(_) => fields_of(&value),
        _ => vec![(name.clone(), value.clone())],
    };
    Range {
        is_open: value.data_type == Type::Unknown,
        value: Some(value),
        ..Range::new(number, name, columns_of(columns))
    }
}

pub fn range_of_heading(number: usize, name: Option<String>, heading: &Heading) -> Range {
    let column = |place: usize| {
        let stored = stored_name(&heading.fields, place);
        let value = Expr::column(heading.fields[place].data_type.clone(), number, &stored);
        let role = if stored.starts_with(PASSED_ON) { Role::Pseudo } else { Role::Plain };
        Column { name: heading.fields[place].name.clone(), stored, value, role }
    };
    if heading.is_value {
        return range_of_value(number, name, column(0).value);
    }
    Range { is_open: heading.is_open, ..Range::new(number, name, (0..heading.fields.len()).map(column).collect()) }
}

impl Resolver<'_> {
    /// Adds its ranges to the scope.
    pub fn source(&mut self, source: &syntax::Source) -> Result<Source> {
        self.move_to(source.at);
        let name = source.name().cloned();

        match &source.form {
            SourceForm::Join(join) => self.join(join),
            SourceForm::Unnest(array) => {
                let array = self.value(array)?;
                self.unnest(array, name, source.offset.as_ref())
            }
            SourceForm::Path(path) if let Some(array) = self.array_at(path) => {
                self.unnest(array, name, source.offset.as_ref())
            }
            SourceForm::Path(path) => self.table(path, name, false),
            SourceForm::Table(path) => self.table(path, name, path.len() > 1 && source.alias.is_none()),
            SourceForm::Query(query) => {
                let rows = self.apart(|own| own.query(query))?;
                self.derived(rows, name)
            }
            SourceForm::Function(path, arguments) => {
                let rows = self.apart(|own| own.call_table_function(path, arguments))?;
                self.derived(rows, name)
            }
        }
    }

    /// A subquery in `FROM` does not see the tables beside it.
    fn apart<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = self.scopes.pop();
        let result = work(self);
        self.scopes.extend(own);
        result
    }

    /// `None` if the path can only be a table's.
    fn array_at(&mut self, path: &[String]) -> Option<Expr> {
        let starts_at_range = self.range_named(&path[0]).is_some();
        let value = self.expression(&syntax::Expr::path(self.at, path)).ok()?;
        (matches!(value.data_type, Type::Array(_)) || starts_at_range && value.data_type == Type::Unknown)
            .then_some(value)
    }

    fn table(&mut self, path: &[String], name: Option<String>, is_name_weak: bool) -> Result<Source> {
        let cte = self.ctes.iter().rfind(|(own, ..)| path.len() == 1 && own.eq_ignore_ascii_case(&path[0])).cloned();
        let (range, sql) = if let Some((_, printed, heading)) = cte {
            (range_of_heading(self.next_number(), name, &heading), identifier(&printed))
        } else if let Some((sql, heading)) = self.metadata(path)? {
            (range_of_heading(self.next_number(), name, &heading), sql)
        } else {
            (self.table_range(&table_id(path), name), table_name(path))
        };
        let source = Source::Table { range: range.number, name: sql };
        self.scope().add(Range { is_name_weak, ..range });
        Ok(source)
    }

    pub(super) fn derived(&mut self, rows: Relation, name: Option<String>) -> Result<Source> {
        let Relation { query, heading } = self.with_settled_types(rows)?;
        let range = self.next_number();
        let own = range_of_heading(range, name, &heading);
        let passed_on = Vec::from_iter(own.columns.iter().filter_map(|column| {
            let name = column.stored.strip_prefix(PASSED_ON)?.to_owned();
            Some(Range { is_name_weak: true, ..range_of_value(range, Some(name), column.value.clone()) })
        }));
        self.scope().add(own);
        self.scope().ranges.extend(passed_on);
        Ok(Source::Query { range, query: Box::new(query) })
    }

    fn unnest(&mut self, array: Expr, name: Option<String>, offset: Option<&String>) -> Result<Source> {
        let (Type::Array(_) | Type::Unknown, Some(element)) = (&array.data_type, array.data_type.element()) else {
            return self.invalid(format!("UNNEST takes an array, and this is {}", array.data_type));
        };
        let range = self.next_number();
        let [own, place] = element_names(range).map(|sql| Form::Column { range, sql });
        self.scope().add(range_of_value(range, name, Expr::new(element.clone(), own)));
        if let Some(name) = offset {
            let value = Expr::template(Type::Int64, "$1 - 1", [Expr::new(Type::Int64, place)]);
            self.scope().layout.push(Slot::Merged(columns_of(vec![(Some(name.clone()), value)]).remove(0)));
        }
        Ok(Source::Unnest { range, array, has_offset: offset.is_some() })
    }

    fn join(&mut self, join: &Join) -> Result<Source> {
        let start = self.scope().layout.len();
        let left = self.source(&join.left)?;
        let middle = self.scope().layout.len();
        let right = self.source(&join.right)?;

        let on = match &join.on {
            Some(on) => Some(self.condition(on)?),
            None => self.using(join, start, middle)?,
        };

        Ok(Source::Join { kind: join.kind, sides: Box::new([left, right]), on })
    }

    /// Gives the condition, and puts one column in place of each pair. The sides' slots begin at `start` and `middle`.
    fn using(&mut self, join: &Join, start: usize, middle: usize) -> Result<Option<Expr>> {
        let mut conditions = Vec::new();
        let mut merged = Vec::new();
        for name in &join.using {
            let end = self.scope().layout.len();
            let pair = vec![self.take_column(name, start..middle)?, self.take_column(name, middle..end)?];
            conditions.push(self.apply("=", pair.clone())?);
            let value = match join.kind {
                JoinKind::Full => self.apply("coalesce", pair)?,
                JoinKind::Right => pair[1].clone(),
                _ => pair[0].clone(),
            };
            merged.push((Some(name.clone()), value));
        }
        self.scope().layout.splice(start..start, columns_of(merged).into_iter().map(Slot::Merged));
        Ok((!conditions.is_empty()).then(|| Expr::joined(Type::Bool, "AND", conditions)))
    }

    /// The column of one side of a join, which is then hidden.
    fn take_column(&mut self, name: &str, slots: std::ops::Range<usize>) -> Result<Expr> {
        let scope = self.scope();
        let mut found = scope.columns_named(name, &scope.layout[slots.clone()]);
        let mut open = None;
        for slot in &mut scope.layout[slots] {
            let columns = match slot {
                Slot::Merged(column) => std::slice::from_mut(column),
                Slot::Range(place) => {
                    let range = &mut scope.ranges[*place];
                    open = open.or(range.is_open.then_some(range.number));
                    &mut range.columns
                }
            };
            columns.iter_mut().filter(|column| column.is_named(name)).for_each(|column| column.role = Role::Merged);
        }
        match (found.pop(), found.is_empty(), open) {
            (Some(column), true, _) => Ok(column),
            (None, _, Some(range)) => Ok(Expr::column(Type::Unknown, range, name)),
            (None, ..) => self.invalid(format!("one side of the join has no column {name}")),
            (Some(_), false, _) => self.invalid(format!("the column {name} of USING is ambiguous")),
        }
    }
}
