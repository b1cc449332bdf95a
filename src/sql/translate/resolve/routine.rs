//! Calls of the project's own functions. Each is replaced by its definition, with its arguments' types.

use std::sync::Arc;

use super::scope::Scope;
use super::{Resolver, table_id};
use crate::sql::translate::syntax::{self, Named, Routine, RoutineBody};
use crate::sql::translate::tree::{Expr, Relation};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Refusal, Result};

/// A function that calls itself would never end.
const DEEPEST_CALL: usize = 60;

impl Resolver<'_> {
    pub fn routine(&self, path: &[String]) -> Option<Arc<Routine>> {
        let id = table_id(path);
        self.routines.get(&id).or_else(|| self.surroundings.routines.get(&id)).cloned()
    }

    /// Resolves a definition, which sees no names but `locals`.
    pub fn inlining<T>(&mut self, locals: Vec<(String, Expr)>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.inlined >= DEEPEST_CALL {
            return self.refuse(format!("a call within more than {DEEPEST_CALL} others"));
        }
        let scopes = std::mem::take(&mut self.scopes);
        let ctes = std::mem::take(&mut self.ctes);
        self.inlined += 1;
        let result = self.scoped(Scope { locals, ..Scope::default() }, work);
        self.inlined -= 1;
        self.scopes = scopes;
        self.ctes = ctes;
        result
    }

    /// In the order of the routine's parameters.
    pub fn given_for<'e>(&self, routine: &Routine, arguments: &'e [Named]) -> Result<Vec<&'e syntax::Expr>> {
        let given = |(place, parameter): (usize, &syntax::Parameter)| {
            let by_name = arguments
                .iter()
                .find(|own| own.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&parameter.name)));
            by_name.or(arguments.get(place).filter(|own| own.name.is_none())).map(|own| &own.value)
        };
        match routine.parameters.iter().enumerate().map(given).collect::<Option<Vec<_>>>() {
            Some(all) if all.len() == arguments.len() => Ok(all),
            _ => self.invalid(format!(
                "{} takes {}",
                routine.path.join("."),
                crate::wording::count(routine.parameters.len(), "argument")
            )),
        }
    }

    pub fn argument_for(&mut self, parameter: &syntax::Parameter, given: &syntax::Expr) -> Result<Expr> {
        let value = self.expression(given)?;
        if parameter.data_type == Type::Unknown {
            self.settled(value)
        } else {
            self.coerce(value, &parameter.data_type)
        }
    }

    pub(super) fn call_routine(&mut self, routine: &Routine, arguments: &[Named]) -> Result<Expr> {
        let at = self.at;
        let given = self.given_for(routine, arguments)?;
        let values = routine.parameters.iter().zip(given).map(|(parameter, given)| self.argument_for(parameter, given));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.move_to(at);
        self.sharing_all(values, &mut |own, values| own.routine_value(routine, values))
    }

    /// `arguments` must be cheap.
    pub fn routine_value(&mut self, routine: &Routine, arguments: Vec<Expr>) -> Result<Expr> {
        let result = match &routine.body {
            RoutineBody::JavaScript(source) => self.call_javascript(routine, source, arguments),
            RoutineBody::Value(body) => {
                let locals = routine.parameters.iter().map(|parameter| parameter.name.clone()).zip(arguments).collect();
                self.inlining(locals, |own| match &routine.returns {
                    Some(data_type) => own.expression(body).and_then(|value| own.coerce(value, data_type)),
                    None => own.value(body),
                })
            }
            _ => self.invalid("it gives no value"),
        };
        result.map_err(|refusal| self.in_routine(routine, refusal))
    }

    pub fn in_routine(&self, routine: &Routine, refusal: Refusal) -> Refusal {
        let start = format!("in {}: ", routine.path.join("."));
        if refusal.message.contains(&start) { refusal } else { Refusal::new(self.at, start + &refusal.message) }
    }

    pub(super) fn call_table_function(&mut self, path: &[String], arguments: &[Named]) -> Result<Relation> {
        let Some(routine) = self.routine(path) else {
            return self.refuse(format!("the table function {}", path.join(".")));
        };
        let RoutineBody::Table(body) = &routine.body else {
            return self.invalid(format!("{} gives no table", path.join(".")));
        };
        let mut locals = Vec::new();
        let mut tables = Vec::new();
        for (parameter, given) in routine.parameters.iter().zip(self.given_for(&routine, arguments)?) {
            let rows = match &given.form {
                syntax::Form::Table(path) => {
                    let table = syntax::Source::new(given.at, syntax::SourceForm::Table(path.clone()));
                    self.query(&syntax::Select::all_from(table).into_query(given.at))?
                }
                syntax::Form::Subquery(syntax::Subquery::Scalar, query) if parameter.is_table => self.query(query)?,
                _ => {
                    locals.push((parameter.name.clone(), self.argument_for(parameter, given)?));
                    continue;
                }
            };
            tables.push((parameter.name.clone(), self.with_settled_types(rows)?));
        }
        let printed = |name: &str| format!("_downriver_table_{name}");
        let rows = self.inlining(locals, |own| {
            own.ctes.extend(tables.iter().map(|(name, rows)| (name.clone(), printed(name), rows.heading.clone())));
            let rows = own.query(body)?;
            match &routine.returns {
                Some(Type::Struct(fields)) if !rows.heading.is_open => {
                    own.with_types(rows, &Vec::from_iter(fields.iter().map(|field| field.data_type.clone())))
                }
                _ => Ok(rows),
            }
        });
        let mut rows = rows.map_err(|refusal| self.in_routine(&routine, refusal))?;
        rows.query.ctes.splice(0..0, tables.into_iter().map(|(name, rows)| (printed(&name), rows.query)));
        Ok(rows)
    }
}
