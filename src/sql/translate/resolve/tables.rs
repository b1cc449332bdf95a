//! The columns of the warehouse's tables, and of those that a script makes.

use std::sync::Arc;

use super::Resolver;
use super::scope::{Column, Range, Role, Scope};
use crate::sql::google::shards::SUFFIX;
use crate::sql::translate::tree::{Expr, Form, Heading};
use crate::sql::translate::types::{Field, Type};
use crate::sql::translate::{Result, syntax};
use crate::sql::{TableId, identifier, types};

const PSEUDO_COLUMNS: [&str; 2] = ["_PARTITIONTIME", "_PARTITIONDATE"];

#[derive(Clone)]
pub struct TableColumn {
    pub name: String,
    pub data_type: Type,
    /// Whether DuckDB stores it as another type, such as an integer of 32 bits.
    pub needs_cast: bool,
}

/// A dataset is a schema, and the project is left out.
fn own_parts(path: &[String]) -> Vec<&String> {
    path[path.len().saturating_sub(2)..].iter().filter(|part| !part.eq_ignore_ascii_case("_session")).collect()
}

pub fn table_id(path: &[String]) -> TableId {
    TableId::from_parts(&own_parts(path))
}

pub fn table_name(path: &[String]) -> String {
    itertools::join(own_parts(path).into_iter().map(|part| identifier(part)), ".")
}

impl TableColumn {
    pub fn new(name: &str, data_type: Type) -> Self {
        Self { name: name.to_owned(), data_type, needs_cast: false }
    }

    pub fn stored_as(name: &str, stored: &str) -> Self {
        let stored = types::Type::parse(stored);
        let data_type = Type::of_stored(&stored);
        Self { needs_cast: data_type.is_known() && !Type::is_usual(&stored), ..Self::new(name, data_type) }
    }

    fn read(&self, column: Expr) -> Expr {
        let cast = format!("CAST($1 AS {})", self.data_type.in_duckdb());
        if self.needs_cast { Expr::template(self.data_type.clone(), cast, [column]) } else { column }
    }
}

impl Resolver<'_> {
    pub fn table_columns(&mut self, table: &TableId) -> Option<Arc<[TableColumn]>> {
        let look_up = || {
            let columns = self.catalog.columns(table)?;
            Some(columns.iter().map(|column| TableColumn::stored_as(&column.name, &column.data_type)).collect())
        };
        let columns = self.tables.entry(table.clone()).or_insert_with(look_up).clone();
        if columns.is_none() {
            self.unknown_table.get_or_insert_with(|| table.clone());
        }
        columns
    }

    pub fn set_columns(&mut self, table: TableId, columns: Option<Vec<TableColumn>>) {
        self.tables.insert(table, columns.map(Arc::from));
    }

    pub fn define_table(&mut self, table: TableId, heading: Option<&Heading>) {
        let column =
            |field: &Field| TableColumn::new(field.name.as_deref().unwrap_or_default(), field.data_type.clone());
        let known = heading.filter(|heading| !heading.is_open);
        self.set_columns(table, known.map(|heading| heading.fields.iter().map(column).collect()));
    }

    pub(super) fn table_range(&mut self, table: &TableId, name: Option<String>) -> Range {
        let number = self.next_number();
        let Some(columns) = self.table_columns(table) else {
            return Range { is_open: true, ..Range::new(number, name, Vec::new()) };
        };
        let column = |column: &TableColumn| {
            let is_suffix = table.as_str().ends_with('*') && column.name == SUFFIX;
            let is_pseudo = is_suffix || PSEUDO_COLUMNS.contains(&column.name.as_str());
            Column {
                name: Some(column.name.clone()),
                stored: column.name.clone(),
                value: column.read(Expr::column(column.data_type.clone(), number, &column.name)),
                role: if is_pseudo { Role::Pseudo } else { Role::Plain },
            }
        };
        Range::new(number, name, columns.iter().map(column).collect())
    }

    /// For an expression that the engine puts in a statement of its own, where the names are the user's.
    pub fn over_columns(&mut self, expr: &syntax::Expr, table: &TableId, aliases: &[&str]) -> Result<Expr> {
        self.scoped(Scope::default(), |own| {
            for alias in [None].into_iter().chain(aliases.iter().map(Some)) {
                let mut range = own.table_range(table, alias.map(|alias| (*alias).to_owned()));
                for column in &mut range.columns {
                    let path = alias.into_iter().map(|alias| identifier(alias)).chain([identifier(&column.stored)]);
                    column.value.form = Form::Name(itertools::join(path, "."));
                    column.role = if alias.is_some() { Role::Merged } else { column.role };
                }
                own.scope().add(range);
            }
            own.value(expr)
        })
    }
}
