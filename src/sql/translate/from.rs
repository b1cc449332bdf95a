//! `FROM`: tables, joins and `UNNEST`.

use std::collections::BTreeSet;

use sqlparser::ast::{Expr, Ident, JoinConstraint, JoinOperator, ObjectName, TableFactor, TableWithJoins};

use super::query::Shape;
use super::{Result, Translator, joined, lower, quoted};
use crate::sql::google::shards::SUFFIX;
use crate::sql::identifier;

#[derive(Default)]
pub struct Scope {
    /// Whether the select list has a star, which must not show more than BigQuery's would.
    pub has_star: bool,
    pub items: Vec<Item>,
    pub ctes: BTreeSet<String>,
    /// The columns of `USING`, which a star gives first.
    pub joined_on: Vec<Ident>,
    /// The columns that a star leaves out.
    pub hidden: Vec<String>,
}

pub struct Item {
    pub name: String,
    /// The columns that `name.*` leaves out.
    pub hidden: Vec<String>,
    role: Role,
}

enum Role {
    Table {
        may_be_missing: bool,
    },
    /// With the column that holds it.
    Element(String),
    Offset,
}

/// One pair of backticks can hold several.
pub fn parts(name: &ObjectName) -> Vec<Ident> {
    let split = |part: &Ident| {
        Vec::from_iter(part.value.split('.').map(|value| Ident { value: value.to_owned(), ..part.clone() }))
    };
    name.0.iter().filter_map(|part| part.as_ident()).flat_map(split).collect()
}

/// A dataset is a schema, and the project is left out.
pub fn table_name(path: &[impl AsRef<str>]) -> String {
    let own = path[path.len().saturating_sub(2)..]
        .iter()
        .map(AsRef::as_ref)
        .filter(|part| !part.eq_ignore_ascii_case("_session"));
    Vec::from_iter(own.map(identifier)).join(".")
}

pub fn object_name(name: &ObjectName) -> String {
    table_name(&Vec::from_iter(parts(name).into_iter().map(|part| part.value)))
}

impl Translator {
    pub(super) fn is_in_from(&self, name: &str) -> bool {
        self.scopes.iter().flat_map(|scope| &scope.items).any(|item| item.name == name)
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a FROM has a scope")
    }

    fn add_table(&mut self, name: &Ident, hidden: Vec<String>) {
        self.scope().hidden.extend(hidden.clone());
        self.scope().items.push(Item { name: lower(name), hidden, role: Role::Table { may_be_missing: false } });
    }

    /// What a path starts with, if that is named in the nearest `FROM`. Such a name hides a column.
    pub(super) fn range_variable(&self, path: &[Ident]) -> Result<Option<String>> {
        let nearest = self.scopes.iter().rfind(|scope| !scope.items.is_empty());
        let item = nearest.and_then(|scope| scope.items.iter().find(|item| item.name == lower(&path[0])));
        match item.map(|item| &item.role) {
            Some(Role::Element(column)) => Ok(Some(column.clone())),
            // DuckDB would give a row of NULLs for the row that is not there.
            Some(Role::Table { may_be_missing: true }) if path.len() == 1 => {
                self.refuse_at(path[0].span.start.line, format!("the whole row of {}, which is outer-joined,", path[0]))
            }
            Some(Role::Table { .. }) if path.len() == 1 && self.aliases.contains(&lower(&path[0])) => {
                self.refuse_at(path[0].span.start.line, format!("`{}`, which is both a table and a column,", path[0]))
            }
            _ => Ok(None),
        }
    }

    /// A comma binds as tightly as a join does, which in DuckDB it does not.
    pub(super) fn from(&mut self, items: &[TableWithJoins]) -> Result {
        Ok(items.iter().map(|item| self.joins(item)).collect::<Result<Vec<_>>>()?.join(" CROSS JOIN "))
    }

    pub(super) fn joins(&mut self, item: &TableWithJoins) -> Result {
        let mut text = self.table(&item.relation)?;
        for join in &item.joins {
            use JoinOperator::*;
            let (kind, constraint) = match &join.join_operator {
                Join(constraint) | Inner(constraint) | CrossJoin(constraint) => ("", constraint),
                Left(constraint) | LeftOuter(constraint) => ("LEFT ", constraint),
                Right(constraint) | RightOuter(constraint) => ("RIGHT ", constraint),
                FullOuter(constraint) => ("FULL ", constraint),
                _ => return self.refuse(join, "this kind of join"),
            };
            let known = self.scope().items.len();
            let table = self.table(&join.relation)?;
            for (index, item) in self.scope().items.iter_mut().enumerate() {
                if let Role::Table { may_be_missing } = &mut item.role {
                    *may_be_missing |= kind == "FULL " || kind == if index < known { "RIGHT " } else { "LEFT " };
                }
            }
            if let JoinConstraint::Using(names) = constraint {
                let names = Vec::from_iter(names.iter().flat_map(parts));
                let earlier = &mut self.scope().joined_on;
                earlier.retain(|old| !names.iter().any(|new| lower(new) == lower(old)));
                earlier.splice(..0, names);
            }
            text += &match constraint {
                JoinConstraint::On(condition) => format!(" {kind}JOIN {table} ON {}", self.expression(condition)?),
                JoinConstraint::Using(names) => {
                    format!(" {kind}JOIN {table} USING ({})", joined(names, |name| Ok(object_name(name)))?)
                }
                JoinConstraint::None if kind.is_empty() => format!(" CROSS JOIN {table}"),
                JoinConstraint::None => format!(" {kind}JOIN {table} ON true"),
                _ => return self.refuse(join, "this kind of join"),
            };
        }
        Ok(text)
    }

    pub(super) fn table(&mut self, factor: &TableFactor) -> Result {
        match factor {
            TableFactor::Table { name, alias, args: None, version: None, sample: None, .. } => {
                let path = parts(name);
                let last = &path[path.len() - 1];
                let alias = alias.as_ref().map(|alias| &alias.name);
                let is_quoted_path = name.0.len() < path.len() || path.iter().all(|part| part.quote_style.is_some());
                if path.len() > 1 && !is_quoted_path && self.is_in_from(&lower(&path[0])) {
                    return self.unnest(&Expr::CompoundIdentifier(path.clone()), alias.or(Some(last)), None);
                }
                if path.iter().any(|part| ["information_schema", "__tables__"].contains(&&*lower(part))) {
                    return self.refuse(factor, "BigQuery's metadata");
                }
                if path.len() > 1 || !self.scopes.iter().any(|scope| scope.ctes.contains(&lower(last))) {
                    self.tables_read.insert(object_name(name));
                }
                self.add_table(
                    alias.unwrap_or(last),
                    Vec::from_iter(last.value.ends_with('*').then(|| SUFFIX.to_owned())),
                );
                Ok(object_name(name) + &alias.map(|alias| format!(" AS {}", quoted(alias))).unwrap_or_default())
            }
            TableFactor::Derived { subquery, alias, sample: None, .. } => {
                let query = self.query(subquery, Shape::Columns)?;
                alias.iter().for_each(|alias| self.add_table(&alias.name, Vec::new()));
                Ok(format!(
                    "({query}){}",
                    alias.as_ref().map(|alias| format!(" AS {}", quoted(&alias.name))).unwrap_or_default()
                ))
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_offset_alias, .. }
                if array_exprs.len() == 1 =>
            {
                let offset = with_offset.then(|| with_offset_alias.clone().unwrap_or_else(|| "offset".into()));
                self.unnest(&array_exprs[0], alias.as_ref().map(|alias| &alias.name), offset)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                Ok(format!("({})", self.joins(table_with_joins)?))
            }
            TableFactor::Pivot { table, alias, .. } | TableFactor::Unpivot { table, alias, .. } => {
                self.scopes.push(Scope::default());
                let rows = self.table(table).and_then(|source| match factor {
                    TableFactor::Pivot { .. } => self.pivot(factor, &source),
                    _ => self.unpivot(factor, &source),
                });
                self.scopes.pop();
                alias.iter().for_each(|alias| self.add_table(&alias.name, Vec::new()));
                Ok(rows? + &alias.as_ref().map(|alias| format!(" AS {}", quoted(&alias.name))).unwrap_or_default())
            }
            other => self.refuse(other, other),
        }
    }

    /// To a depth of two, `unnest` gives a struct's fields, and any other element as it is.
    fn unnest(&mut self, array: &Expr, alias: Option<&Ident>, offset: Option<Ident>) -> Result {
        let array = self.expression(array)?;
        let own = self.next_name("unnest");
        let name = alias.map_or_else(|| own.clone(), quoted);
        let other = format!("{own}_other");
        let has_star = self.scope().has_star;
        // A star must show a struct's fields. Without one, the name can be the element's for subqueries too.
        let (table, element, fields) = if has_star { (&name, &other, &name) } else { (&own, &name, &other) };
        let mut columns =
            format!("unnest(_downriver_list) AS {element}, unnest(_downriver_list, max_depth := 2) AS {fields}");
        let mut hidden = Vec::from_iter(has_star.then(|| other.clone()));
        self.scope().hidden.extend(hidden.clone());
        if let Some(offset) = &offset {
            columns += &format!(", generate_subscripts(_downriver_list, 1) - 1 AS {}", quoted(offset));
            hidden.push(offset.value.clone());
            self.scope().items.push(Item { name: lower(offset), hidden: Vec::new(), role: Role::Offset });
        }
        let item = |alias| Item { name: lower(alias), hidden, role: Role::Element(format!("{table}.{element}")) };
        self.scope().items.extend(alias.map(item));
        Ok(format!("(SELECT {columns} FROM (SELECT {array} AS _downriver_list)) AS {table}"))
    }
}
