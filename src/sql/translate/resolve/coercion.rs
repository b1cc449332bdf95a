//! How a value takes another type unasked, and which type several values share. Structs match by place.

use super::Resolver;
use super::expression::fields_of;
use crate::sql::translate::Result;
use crate::sql::translate::syntax::Literal;
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::{Field, Type};

/// BigQuery refuses such a coercion. But a file does not always say whether its times are instants.
const LENIENT: u32 = 100_000;

/// Stands for any value of the type.
pub fn any_of(data_type: &Type) -> Expr {
    Expr::name(data_type.clone(), "")
}

/// The values that decide an array's type. Constants among them may yet take another.
pub fn elements_of(array: &Expr) -> Option<Vec<Expr>> {
    match &array.form {
        Form::Array(elements) if elements.iter().any(|element| element.data_type != Type::Null) => {
            Some(elements.clone())
        }
        _ => array.data_type.element().map(|element| vec![any_of(element)]),
    }
}

/// How far a value is from a type, by which a function's form is chosen. `None` if it cannot take it.
pub fn cost(value: &Expr, target: &Type) -> Option<u32> {
    use Type::*;
    let is_written = value.is_literal() && !matches!(value.form, Form::Literal(Literal::Null));
    match (&value.data_type, target) {
        (own, _) if own == target => Some(0),
        (Keyword, _) => None,
        (Unknown | Null, _) | (_, Unknown) => Some(0),
        (Int64, Float64) | (Date, Datetime) => Some(1),
        (Int64, Numeric) => Some(2),
        (Float64, Numeric) if matches!(value.form, Form::Literal(Literal::Fraction(_))) => Some(3),
        (String, Date | Datetime | Time | Timestamp) if is_written => Some(2),
        (Numeric, Float64) => Some(1000),
        (Datetime | Date, Timestamp) => Some(LENIENT),
        (Array(_), Array(element)) => {
            elements_of(value)?.iter().try_fold(0, |most, own| Some(cost(own, element)?.max(most)))
        }
        (Struct(own), Struct(wanted)) if own.len() == wanted.len() => fields_of(&shallow(value))
            .iter()
            .zip(&**wanted)
            .map(|((_, own), wanted)| cost(own, &wanted.data_type))
            .sum(),
        _ => None,
    }
}

/// Without what does not bear on its type.
pub fn shallow(value: &Expr) -> Expr {
    match &value.form {
        Form::Literal(_) => value.clone(),
        Form::Struct(parts) => Expr::new(value.data_type.clone(), Form::Struct(parts.iter().map(shallow).collect())),
        Form::Array(parts) => Expr::new(value.data_type.clone(), Form::Array(parts.iter().map(shallow).collect())),
        _ => any_of(&value.data_type),
    }
}

/// The first value that is not a bare NULL names the fields.
pub fn supertype(values: &[Expr]) -> Option<Type> {
    let typed = Vec::from_iter(values.iter().filter(|value| value.data_type != Type::Null));
    let Some(first) = typed.first() else { return Some(Type::Null) };
    match &first.data_type {
        _ if typed.iter().all(|value| value.data_type == first.data_type) => Some(first.data_type.clone()),
        _ if typed.iter().any(|value| value.data_type == Type::Unknown) => Some(Type::Unknown),
        Type::Array(_) => {
            let elements: Option<Vec<Vec<Expr>>> = typed.iter().map(|array| elements_of(&shallow(array))).collect();
            supertype(&elements?.concat()).map(Type::array_of)
        }
        Type::Struct(fields) => {
            let rows = Vec::from_iter(typed.iter().map(|value| fields_of(&shallow(value))));
            let field = |place: usize| {
                let values = Vec::from_iter(rows.iter().map(|row| row[place].1.clone()));
                Some(Field { name: fields[place].name.clone(), data_type: supertype(&values)? })
            };
            let is_even = rows.iter().all(|row| row.len() == fields.len());
            is_even.then(|| (0..fields.len()).map(field).collect::<Option<_>>())?.map(Type::Struct)
        }
        _ => {
            let mut candidates = Vec::from_iter(typed.iter().map(|value| &value.data_type));
            candidates.sort_by_key(ToString::to_string);
            candidates.dedup();
            let worst = |target: &Type| typed.iter().try_fold(0, |most, value| Some(cost(value, target)?.max(most)));
            let fitting = candidates.into_iter().filter_map(|target| Some((worst(target)?, target)));
            fitting.min_by_key(|(cost, _)| *cost).map(|(_, target)| target.clone())
        }
    }
}

impl Resolver<'_> {
    pub(super) fn supertype(&self, values: &[Expr]) -> Result<Type> {
        supertype(values).map_or_else(
            || {
                let types = itertools::Itertools::unique(
                    values.iter().map(|value| format!("{:.80}", value.data_type.to_string())),
                );
                self.invalid(format!("these types have none in common: {}", crate::sql::comma_list(types)))
            },
            Ok,
        )
    }

    /// The values, each as their common type.
    pub(super) fn unified(&mut self, values: Vec<Expr>) -> Result<(Type, Vec<Expr>)> {
        let data_type = self.supertype(&values)?.settled();
        let values = values.into_iter().map(|value| self.coerce(value, &data_type)).collect::<Result<_>>()?;
        Ok((data_type, values))
    }

    pub(super) fn settled(&mut self, value: Expr) -> Result<Expr> {
        let data_type = value.data_type.settled();
        self.coerce(value, &data_type)
    }

    pub fn coerce(&mut self, value: Expr, target: &Type) -> Result<Expr> {
        if cost(&value, target).is_none() {
            let [own, wanted] = [&value.data_type, target].map(ToString::to_string);
            return self.invalid(format!("{wanted:.200} is needed here, and this is {own:.200}"));
        }
        self.cast(value, target)
    }

    /// As a table of BigQuery's would give it back.
    pub fn as_stored(&mut self, value: Expr) -> Result<Expr> {
        let is_array = |data_type: &Type| matches!(data_type, Type::Array(_));
        let data_type = value.data_type.clone();
        match &data_type {
            _ if !data_type.has(&is_array) => Ok(value),
            Type::Array(element) => {
                let value = if element.has(&is_array) { self.each_element(value, Self::as_stored)? } else { value };
                Ok(Expr::template(data_type, "coalesce($1, [])", [value]))
            }
            _ => self.each_field(value, &data_type, &mut |own, _, field| own.as_stored(field)),
        }
    }

    /// The struct of type `target` that has what `work` makes of each field. NULL stays NULL.
    pub fn each_field(
        &mut self,
        value: Expr,
        target: &Type,
        work: &mut dyn FnMut(&mut Self, usize, Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut rebuilt = |own: &mut Self, value: &Expr| {
            let fields = fields_of(value).into_iter().enumerate().map(|(place, (_, field))| work(own, place, field));
            Ok(Expr::new(target.clone(), Form::Struct(fields.collect::<Result<_>>()?)))
        };
        if matches!(value.form, Form::Struct(_)) {
            return rebuilt(self, &value);
        }
        self.sharing(value, |own, value| {
            let fields = rebuilt(own, &value)?;
            Ok(Expr::template(target.clone(), "CASE WHEN $1 IS NOT NULL THEN $2 END", [value, fields]))
        })
    }
}
