//! `CREATE`, `ALTER` and `DROP`. The statements that follow find the tables as these leave them.

use std::sync::Arc;

use crate::sql::translate::resolve::{TableColumn, table_id, table_name};
use crate::sql::translate::syntax::{
    self, Alteration, ColumnDefinition, CreateTable, Definition, IfPresent, Routine, RoutineBody,
};
use crate::sql::translate::tree::Expr;
use crate::sql::translate::types::Type;
use crate::sql::translate::{Purpose, Result, Translator, finished, finished_query};
use crate::sql::{comma_list, identifier};

fn schema_for(path: &[String]) -> Option<String> {
    let schema = table_name(path.get(path.len().checked_sub(2)?..path.len() - 1)?);
    (!schema.is_empty()).then(|| format!("CREATE SCHEMA IF NOT EXISTS {schema}"))
}

fn words_if(is_wanted: bool, words: &str) -> &str {
    if is_wanted { words } else { "" }
}

fn column_of(column: &ColumnDefinition) -> Option<TableColumn> {
    let declared = column.declared.as_ref()?;
    let needs_cast = declared.stored != declared.data_type.in_duckdb();
    Some(TableColumn { needs_cast, ..TableColumn::new(&column.name, declared.data_type.clone()) })
}

impl Translator<'_> {
    pub(super) fn definition(&mut self, definition: &Definition) -> Result<Vec<String>> {
        match definition {
            Definition::Schema(name) => Ok(vec![format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(name))]),
            Definition::Table(table) => {
                Ok(schema_for(&table.path).into_iter().chain(self.create_table(table)?).collect())
            }
            Definition::Routine(routine) => self.create_routine(routine),
            Definition::Drop { kind, path, may_be_absent } => {
                Ok(vec![format!("DROP {kind} {}{}", words_if(*may_be_absent, "IF EXISTS "), table_name(path))])
            }
            Definition::Alter { path, may_be_absent, changes } => {
                let start = format!("ALTER TABLE {}{}", words_if(*may_be_absent, "IF EXISTS "), table_name(path));
                changes.iter().map(|change| Ok(format!("{start} {}", self.alteration(path, change)?))).collect()
            }
        }
    }

    fn create_table(&mut self, table: &CreateTable) -> Result<Vec<String>> {
        self.passed_over.extend(&table.passed_over);
        let id = table_id(&table.path);
        let earlier = self.resolver.unknown_table.take();
        let kept = if table.if_present == IfPresent::Keep { self.resolver.table_columns(&id) } else { None };
        self.resolver.unknown_table = earlier;
        let start = format!(
            "CREATE {}{}{} {}{}",
            words_if(table.if_present == IfPresent::Replace, "OR REPLACE "),
            words_if(table.is_temporary, "TEMP "),
            if table.is_view { "VIEW" } else { "TABLE" },
            words_if(table.if_present == IfPresent::Keep, "IF NOT EXISTS "),
            table_name(&table.path),
        );
        let statement = match &table.query {
            Some(query) => format!("{start} AS {}", self.filling(table, query)?),
            None => {
                let columns =
                    table.columns.iter().map(|column| self.column_definition(column)).collect::<Result<Vec<_>>>()?;
                self.resolver.set_columns(id.clone(), table.columns.iter().map(column_of).collect());
                format!("{start} ({})", columns.join(", "))
            }
        };
        if let Some(columns) = kept {
            self.resolver.set_columns(id, Some(columns.to_vec()));
        }
        Ok(vec![statement])
    }

    /// The query of a table or view, with the names and types that its list of columns gives.
    fn filling(&mut self, table: &CreateTable, query: &syntax::Query) -> Result<String> {
        let purpose = if table.is_view { Purpose::View } else { Purpose::Table };
        let mut rows = match table.columns.iter().map(column_of).collect::<Option<Vec<_>>>() {
            Some(columns) if !columns.is_empty() => {
                let mut rows = self.resolver.query(query)?;
                if !rows.heading.is_open {
                    rows = self
                        .resolver
                        .with_types(rows, &Vec::from_iter(columns.into_iter().map(|column| column.data_type)))?;
                }
                self.resolver.with_stored_values(rows)?
            }
            _ => self.resolver.result(query, purpose)?,
        };
        if !table.columns.is_empty() {
            rows =
                self.resolver.with_names(rows, &Vec::from_iter(table.columns.iter().map(|column| column.name.clone())));
        }
        self.resolver.define_table(table_id(&table.path), Some(&rows.heading));
        Ok(finished_query(rows.query))
    }

    fn column_definition(&mut self, column: &ColumnDefinition) -> Result<String> {
        let Some(declared) = &column.declared else {
            return self.resolver.invalid(format!("{} needs a type", column.name));
        };
        let mut text =
            format!("{} {}{}", identifier(&column.name), declared.stored, words_if(column.is_required, " NOT NULL"));
        if let Some(default) = &column.default {
            let value = self.resolver.expression(default)?;
            text += &format!(" DEFAULT {}", finished(self.resolver.coerce(value, &declared.data_type)?));
        } else if matches!(declared.data_type, Type::Array(_)) {
            text += " DEFAULT []";
        }
        Ok(text)
    }

    fn alteration(&mut self, path: &[String], change: &Alteration) -> Result<String> {
        let mut id = table_id(path);
        let known = self.resolver.table_columns(&id);
        let mut columns = known.as_deref().unwrap_or_default().to_vec();
        let place_of = |name: &str| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let text = match change {
            Alteration::Add { column, may_be_present } => {
                if place_of(&column.name).is_none() {
                    columns.extend(column_of(column));
                }
                format!("ADD COLUMN {}{}", words_if(*may_be_present, "IF NOT EXISTS "), self.column_definition(column)?)
            }
            Alteration::Drop { name, may_be_absent } => {
                columns.retain(|column| !column.name.eq_ignore_ascii_case(name));
                format!("DROP COLUMN {}{}", words_if(*may_be_absent, "IF EXISTS "), identifier(name))
            }
            Alteration::RenameColumn(old, new) => {
                if let Some(place) = place_of(old) {
                    columns[place].name.clone_from(new);
                }
                format!("RENAME COLUMN {} TO {}", identifier(old), identifier(new))
            }
            Alteration::Rename(name) => {
                id = table_id(&[&path[..path.len() - 1], std::slice::from_ref(name)].concat());
                format!("RENAME TO {}", identifier(name))
            }
        };
        self.resolver.set_columns(id, known.is_some().then_some(columns));
        Ok(text)
    }

    /// Calls in GoogleSQL are replaced by the definition. A function that lasts, and has fixed types, is also a macro.
    fn create_routine(&mut self, routine: &Arc<Routine>) -> Result<Vec<String>> {
        self.resolver.routines.insert(table_id(&routine.path), routine.clone());
        if routine.is_temporary || routine.parameters.iter().any(|parameter| parameter.data_type == Type::Unknown) {
            return Ok(Vec::new());
        }
        let names = Vec::from_iter((0..routine.parameters.len()).map(|place| format!("_downriver_parameter_{place}")));
        let argument = |(parameter, name): (&syntax::Parameter, &String)| match parameter.data_type {
            // DuckDB would match a struct's fields by name.
            Type::Struct(_) => Expr::name(parameter.data_type.clone(), name),
            _ => {
                Expr::name(parameter.data_type.clone(), format!("CAST({name} AS {})", parameter.data_type.in_duckdb()))
            }
        };
        let arguments = Vec::from_iter(routine.parameters.iter().zip(&names).map(argument));
        let body = match &routine.body {
            RoutineBody::Procedure(_) => return Ok(Vec::new()),
            RoutineBody::Table(query) => {
                let locals = routine.parameters.iter().map(|parameter| parameter.name.clone()).zip(arguments).collect();
                format!(
                    "TABLE {}",
                    finished_query(self.resolver.inlining(locals, |resolver| resolver.query(query))?.query)
                )
            }
            _ => finished(self.resolver.routine_value(routine, arguments)?),
        };
        let statement =
            format!("CREATE OR REPLACE MACRO {}({}) AS {body}", table_name(&routine.path), comma_list(names));
        Ok(schema_for(&routine.path).into_iter().chain([statement]).collect())
    }
}
