//! The names that a query can use, and what each of them means.

use super::Resolver;
use crate::sql::identifier;
use crate::sql::translate::Result;
use crate::sql::translate::tree::{Expr, Form, range_name};
use crate::sql::translate::types::{Field, Type};

/// Begins the name of a hidden column that holds the row of a table, which a pipe operator passes on.
pub const PASSED_ON: &str = "_table:";

#[derive(Default)]
pub struct Scope {
    /// Aliases and parameters. They hide the other names here.
    pub locals: Vec<(String, Expr)>,
    pub ranges: Vec<Range>,
    /// What a star gives, in order.
    pub layout: Vec<Slot>,
    /// Set while the clause that is being resolved may aggregate.
    pub totals: Option<Totals>,
    pub windows: Vec<(String, crate::sql::translate::syntax::Window)>,

    /// Whether it is a query's, and does not only name values.
    pub is_query: bool,
}

/// A `SELECT`'s aggregates. They are the columns of a range of their own.
pub struct Totals {
    pub range: usize,
    pub calls: Vec<Expr>,
}

/// An item of `FROM`.
#[derive(Clone)]
pub struct Range {
    pub number: usize,
    pub name: Option<String>,
    /// Whether the name is only the end of a quoted path. A column of that name then comes first.
    pub is_name_weak: bool,
    pub columns: Vec<Column>,
    /// Whether it has columns that are not known.
    pub is_open: bool,
    /// What its name stands for, if that is not its row. The columns are then this value's fields.
    pub value: Option<Expr>,
}

#[derive(Clone)]
pub struct Column {
    pub name: Option<String>,
    /// What DuckDB calls it.
    pub stored: String,
    pub value: Expr,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It is found by name and left out of a star, as `_TABLE_SUFFIX` is.
    Pseudo,
    /// `USING` has put another in its place, so it is found only with its table's name.
    Merged,
}

pub enum Slot {
    /// Its place among the scope's ranges.
    Range(usize),
    Merged(Column),
}

impl Column {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Range {
    pub fn new(number: usize, name: Option<String>, columns: Vec<Column>) -> Self {
        Self { number, name, is_name_weak: false, columns, is_open: false, value: None }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// What its bare name stands for. Where an outer join found no row, that is a struct of NULLs.
    fn whole(&self) -> Expr {
        if let Some(value) = &self.value {
            return value.clone();
        } else if self.is_open {
            return Expr::new(Type::Unknown, Form::Column { range: self.number, sql: range_name(self.number) });
        }
        let columns = self.columns.iter().filter(|column| column.role != Role::Pseudo);
        structure(columns.map(|column| (column.name.clone(), column.value.clone())))
    }
}

impl Scope {
    pub fn add(&mut self, range: Range) {
        self.layout.push(Slot::Range(self.ranges.len()));
        self.ranges.push(range);
    }

    pub fn has_range(&self, number: usize) -> bool {
        self.ranges.iter().any(|range| range.number == number)
    }

    /// A hidden column for each table that has a name. Those that an earlier operator passed on are not
    /// among the rows' columns, so they must not make two rows distinct.
    pub fn tables_as_columns(&self, is_distinct: bool) -> Vec<(Option<String>, Expr)> {
        let is_shown = |place: usize| self.layout.iter().any(|slot| matches!(slot, Slot::Range(own) if *own == place));
        let ranges = self.ranges.iter().enumerate().filter(|(place, _)| !is_distinct || is_shown(*place));
        let column = |range: &Range| {
            let row = range.whole();
            let has_fields = matches!(row.data_type, Type::Struct(_) | Type::Unknown);
            range.name.as_ref().filter(|_| has_fields).map(|name| (Some(format!("{PASSED_ON}{name}")), row))
        };
        ranges.filter_map(|(_, range)| column(range)).collect()
    }

    /// The columns of this name among some slots. A table's column hides an element's field.
    pub fn columns_named(&self, name: &str, slots: &[Slot]) -> Vec<Expr> {
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for slot in slots {
            let (all, found) = match slot {
                Slot::Merged(column) => (std::slice::from_ref(column), &mut columns),
                Slot::Range(place) if self.ranges[*place].value.is_some() => {
                    (&*self.ranges[*place].columns, &mut fields)
                }
                Slot::Range(place) => (&*self.ranges[*place].columns, &mut columns),
            };
            let named = all.iter().filter(|column| column.is_named(name) && column.role != Role::Merged);
            found.extend(named.map(|column| column.value.clone()));
        }
        if columns.is_empty() { fields } else { columns }
    }
}

/// What a bare name leads to.
enum Found<'s> {
    Value(Expr),
    Range(&'s Range),
}

impl Resolver<'_> {
    /// Runs `work` in a scope of its own.
    pub fn scoped<T>(&mut self, scope: Scope, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let numbered = self.numbered;
        self.scopes.push(scope);
        let result = work(self);
        self.scopes.pop();
        self.numbered = numbered;
        result
    }

    pub fn in_statement<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scoped(Scope { is_query: true, ..Scope::default() }, work)
    }

    /// Runs `work` where a bare name is first looked for in one of the statement's ranges.
    pub fn with_only_range<T>(&mut self, place: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let statement = self.scopes.iter().rfind(|scope| scope.is_query).expect("a statement has a scope");
        let mut scope = Scope::default();
        scope.add(statement.ranges[place].clone());
        self.scoped(scope, work)
    }

    /// The columns of the innermost range, as a star gives them.
    pub fn visible_values(&mut self) -> Vec<Expr> {
        let columns = self.scope().ranges.iter().flat_map(|range| &range.columns);
        columns.filter(|column| column.role == Role::Plain).map(|column| column.value.clone()).collect()
    }

    /// The innermost range's column, though the range may have the same name.
    pub fn column_of_range(&mut self, name: &str) -> Result<Expr> {
        let range = self.scope().ranges[0].clone();
        self.column_in(&range, name)
    }

    pub(super) fn column_in(&self, range: &Range, name: &str) -> Result<Expr> {
        match Vec::from_iter(range.columns.iter().filter(|column| column.is_named(name)))[..] {
            [column] => Ok(column.value.clone()),
            [] if range.is_open => Ok(Expr::column(Type::Unknown, range.number, name)),
            [] => self.invalid(format!("{} has no column {name}", range.name.as_deref().unwrap_or_default())),
            _ => self.invalid(format!("the column {name} is ambiguous")),
        }
    }

    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a query has a scope")
    }

    fn find(&self, name: &str) -> Result<Option<Found<'_>>> {
        for scope in self.scopes.iter().rev() {
            let locals = scope.locals.iter().filter(|(own, _)| own.eq_ignore_ascii_case(name));
            let mut values = Vec::from_iter(locals.map(|(_, value)| value.clone()));
            values.dedup();
            if values.is_empty() {
                values = scope.columns_named(name, &scope.layout);
                let named = scope.ranges.iter().filter(|range| range.is_named(name));
                if let Some(range) = named.min_by_key(|range| range.is_name_weak)
                    && (!range.is_name_weak || values.is_empty() && !range.is_open)
                {
                    return Ok(Some(Found::Range(range)));
                }
            }
            if values.len() > 1 {
                return self.invalid(format!("the name {name} is ambiguous"));
            } else if let Some(value) = values.pop() {
                return Ok(Some(Found::Value(value)));
            }
        }
        Ok(self.variable(name).map(Found::Value))
    }

    pub fn variable(&self, name: &str) -> Option<Expr> {
        let declared = self.variables.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name));
        declared.map(|(_, value)| value.clone()).or_else(|| {
            let name = name.to_lowercase();
            let stored = crate::sql::types::Type::parse(&self.catalog.variable(&name)?);
            Some(Expr::name(Type::of_stored(&stored), format!("getvariable({})", crate::sql::literal(&name))))
        })
    }

    pub(super) fn name(&self, name: &str) -> Result<Expr> {
        match self.find(name)? {
            Some(Found::Value(value)) => return Ok(value),
            Some(Found::Range(range)) => return Ok(range.whole()),
            None if name.eq_ignore_ascii_case("@@time_zone") => return Ok(Expr::text(self.time_zone())),
            None if name.starts_with(crate::sql::PLACEHOLDER) => {
                return Ok(Expr::name(Type::Unknown, identifier(name)));
            }
            None if name.starts_with('@') => return self.refuse(format!("the variable {name}")),
            None => {}
        }
        let mut ranges = self.scopes.iter().rev().flat_map(|scope| &scope.ranges);
        if let Some(range) = ranges.find(|range| range.is_open) {
            return Ok(Expr::new(Type::Unknown, Form::Column { range: range.number, sql: identifier(name) }));
        }
        let columns = self.scopes.iter().flat_map(|scope| &scope.ranges).flat_map(|range| &range.columns);
        let hint = crate::wording::did_you_mean(name, columns.filter_map(|column| column.name.as_deref()));
        self.invalid(format!(
            "the name {name} is not known here{}",
            hint.map(|hint| format!("; {hint}")).unwrap_or_default()
        ))
    }

    /// The range that a name before a dot stands for. An alias hides it only if that has fields.
    pub(super) fn range_named(&self, name: &str) -> Option<&Range> {
        let has_fields = |value: &Expr| matches!(value.data_type, Type::Struct(_) | Type::Json);
        match self.find(name) {
            Ok(Some(Found::Range(range))) => Some(range),
            Ok(Some(Found::Value(value))) if has_fields(&value) => None,
            _ => self.scopes.iter().rev().flat_map(|scope| &scope.ranges).find(|range| range.is_named(name)),
        }
    }
}

pub fn structure(fields: impl IntoIterator<Item = (Option<String>, Expr)>) -> Expr {
    let field = |(name, value): (Option<String>, Expr)| (Field { name, data_type: value.data_type.clone() }, value);
    let (fields, values): (Vec<Field>, Vec<Expr>) = fields.into_iter().map(field).unzip();
    Expr::new(Type::Struct(fields.into()), Form::Struct(values))
}
