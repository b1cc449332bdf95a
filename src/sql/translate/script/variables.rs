//! A script's variables, which are DuckDB's.

use super::control;
use crate::sql::literal;
use crate::sql::translate::syntax::{self, Declared};
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Result, Translator, finished, resolve};

fn read(name: &str, data_type: Type) -> Expr {
    Expr::name(data_type, format!("getvariable({})", literal(name)))
}

impl Translator<'_> {
    /// A new variable that has the value, and the statement that sets it.
    pub(super) fn hidden_variable(&mut self, value: Expr) -> (Expr, String) {
        let name = format!("_downriver_value_{}", self.label());
        (read(&name, value.data_type.clone()), control::set(&name, &finished(value)))
    }

    pub(super) fn declare(
        &mut self,
        names: &[String],
        declared: Option<&Declared>,
        default: Option<&syntax::Expr>,
    ) -> Result<Vec<String>> {
        let mut value = match (default, declared) {
            (Some(default), None) => self.resolver.value(default)?,
            (Some(default), Some(_)) => self.resolver.expression(default)?,
            (None, _) => Expr::null(Type::Null),
        };
        if let Some(declared) = declared {
            value = self.resolver.coerce(value, &declared.data_type)?;
            // A NUMERIC with fewer digits is rounded to them.
            let sql = format!("CAST(CAST($1 AS {}) AS {})", declared.stored, declared.data_type.in_duckdb());
            value = if declared.stored == declared.data_type.in_duckdb() {
                value
            } else {
                Expr::template(declared.data_type.clone(), sql, [value])
            };
        }
        let mut statements = Vec::new();
        for name in names {
            // A procedure's variable must not be its caller's.
            let stored = if self.resolver.inlined > 0 {
                format!("_downriver_value_{}", self.label())
            } else {
                name.to_lowercase()
            };
            let variable = read(&stored, value.data_type.clone());
            statements.push(control::set(&stored, &finished(std::mem::replace(&mut value, variable.clone()))));
            self.resolver.variables.push((name.clone(), variable));
        }
        Ok(statements)
    }

    /// What DuckDB calls a variable.
    pub(super) fn stored_name(&self, name: &str) -> Result<String> {
        match self.resolver.variable(name).map(|variable| variable.form) {
            Some(Form::Name(sql)) => Ok(sql.split('\'').nth(1).unwrap_or_default().to_owned()),
            _ => self.resolver.invalid(format!("the variable {name} is not declared")),
        }
    }

    pub(super) fn assignment(&mut self, name: &str, value: Expr) -> Result<String> {
        let stored = self.stored_name(name)?;
        let data_type = self.resolver.variable(name).map_or(Type::Unknown, |variable| variable.data_type);
        Ok(control::set(&stored, &finished(self.resolver.coerce(value, &data_type)?)))
    }

    pub(super) fn set(&mut self, names: &[String], value: &syntax::Expr) -> Result<Vec<String>> {
        let value = self.resolver.expression(value)?;
        if let [only] = names {
            return Ok(vec![self.assignment(only, value)?]);
        }
        let field = |name: &String| {
            let data_type = self.resolver.variable(name).map_or(Type::Unknown, |variable| variable.data_type);
            (Some(name.clone()), Expr::null(data_type))
        };
        let row_type = resolve::structure(names.iter().map(field)).data_type;
        let value = self.resolver.coerce(value, &row_type)?;
        let (row, first) = self.hidden_variable(value);
        let mut statements = vec![first];
        for (name, (_, field)) in names.iter().zip(resolve::fields_of(&row)) {
            statements.push(self.assignment(name, field)?);
        }
        Ok(statements)
    }

    /// The start of a `FOR` loop, up to where its variable has the next row.
    pub(super) fn for_each_row(
        &mut self,
        name: &str,
        query: &syntax::Query,
        start: &str,
        end: &str,
    ) -> Result<Vec<String>> {
        let rows = self.resolver.rows_as_array(query)?;
        let row_type = rows.data_type.element().cloned().unwrap_or(Type::Unknown);
        let (rows, fill) = self.hidden_variable(rows);
        let counter = format!("_downriver_value_{}", self.label());
        let [rows, place] = [rows, read(&counter, Type::Int64)].map(finished);
        let (row, take) = self.hidden_variable(Expr::name(row_type, format!("{rows}[{place}]")));
        self.resolver.variables.push((name.to_owned(), row));
        Ok(vec![
            fill,
            control::set(&counter, "0"),
            control::label(start),
            control::set(&counter, &format!("{place} + 1")),
            control::jump(end, &format!("{place} > len({rows})")),
            take,
        ])
    }
}
