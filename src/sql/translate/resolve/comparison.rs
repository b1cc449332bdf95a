//! Logic and equality, where DuckDB takes NaN and a struct's NULL fields for ordinary values.

use super::Resolver;
use super::coercion::any_of;
use super::expression::fields_of;
use crate::sql::translate::Result;
use crate::sql::translate::tree::{Expr, Form, Output, Query, Relation, Select, Source, Subquery};
use crate::sql::translate::types::Type;

/// Whether DuckDB's `=` is GoogleSQL's for the type.
pub fn compares_alike(data_type: &Type) -> bool {
    !matches!(data_type, Type::Float64 | Type::Struct(_))
}

/// A struct's values that are no structs, or the value itself.
fn leaves(value: Expr) -> Vec<Expr> {
    if matches!(value.data_type, Type::Struct(_)) {
        fields_of(&value).into_iter().flat_map(|(_, field)| leaves(field)).collect()
    } else {
        vec![value]
    }
}

impl Resolver<'_> {
    /// `None` where the listed form serves.
    pub(super) fn comparison(&mut self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        if matches!(name, "and" | "or") {
            let operands = arguments.iter().map(|operand| self.coerce(operand.clone(), &Type::Bool));
            return Ok(Some(Expr::joined(Type::Bool, &name.to_uppercase(), operands.collect::<Result<_>>()?)));
        } else if name == "in unnest" {
            return self.in_array(arguments);
        }
        let (data_type, values) = self.unified(arguments.to_vec())?;
        // Constants are never NaN.
        let is_alike =
            compares_alike(&data_type) || data_type == Type::Float64 && values[1..].iter().all(Expr::is_literal);
        Ok(match (name, is_alike, &data_type) {
            ("=", true, _) => Some(Expr::joined(Type::Bool, "=", values)),
            ("=", false, Type::Float64) => None,
            ("=", false, _) => Some(self.equal_fields(values)?),
            (_, true, _) => {
                let list = crate::sql::comma_list((2..=values.len()).map(|place| format!("${place}")));
                Some(Expr::template(Type::Bool, format!("$1 IN ({list})"), values))
            }
            (_, false, _) => Some(self.sharing(values[0].clone(), |own, subject| {
                let tests = values[1..].iter().map(|value| own.apply("=", vec![subject.clone(), value.clone()]));
                Ok(Expr::joined(Type::Bool, "OR", tests.collect::<Result<_>>()?))
            })?),
        })
    }

    fn equal_fields(&mut self, structs: Vec<Expr>) -> Result<Expr> {
        let mut compare = |own: &mut Self, structs: Vec<Expr>| {
            let pairs = fields_of(&structs[0]).into_iter().zip(fields_of(&structs[1]));
            let tests = pairs.map(|((_, one), (_, other))| own.apply("=", vec![one, other]));
            Ok(Expr::joined(Type::Bool, "AND", tests.collect::<Result<_>>()?))
        };
        let are_written_out = structs.iter().all(|value| matches!(value.form, Form::Struct(_)));
        if are_written_out { compare(self, structs) } else { self.sharing_all(structs, &mut compare) }
    }

    fn in_array(&mut self, arguments: &[Expr]) -> Result<Option<Expr>> {
        let chosen = self.choose("in unnest", arguments.to_vec())?;
        let Ok([subject, array]) = <[Expr; 2]>::try_from(chosen.arguments) else { return Ok(None) };
        if compares_alike(&subject.data_type) {
            return Ok(None);
        }
        let tests = self.sharing(subject, |own, subject| {
            own.each_element(array, |own, element| own.apply("=", vec![subject, element]))
        })?;
        self.apply("_any", vec![tests]).map(Some)
    }

    pub(super) fn in_subquery(&mut self, subject: Expr, rows: Relation) -> Result<Expr> {
        let column = self.only_column(&rows.heading)?;
        let data_type = self.supertype(&[subject.clone(), any_of(&column)])?.settled();
        let subject = self.coerce(subject, &data_type)?;
        let rows = if rows.heading.is_open { rows } else { self.with_types(rows, std::slice::from_ref(&data_type))? };
        let among = |query| Expr::new(Type::Unknown, Form::Subquery(Subquery::Rows, Box::new(query)));
        if compares_alike(&data_type) {
            return Ok(Expr::template(Type::Bool, "$1 IN $2", [subject, among(rows.query)]));
        }
        // DuckDB compares a list of columns as GoogleSQL does a struct. Floats go as text, where NaN can differ.
        let comparable = |value: Expr, sql| match value.data_type {
            Type::Float64 => Expr::template(Type::String, sql, [value]),
            _ => value,
        };
        let range = self.numbered + 1;
        let name = crate::sql::translate::types::stored_name(&rows.heading.fields, 0);
        let columns = leaves(Expr::column(data_type, range, &name)).into_iter().zip(1..);
        let output = |(value, place)| Output {
            name: format!("_c{place}"),
            value: comparable(value, "replace(($1 + 0)::VARCHAR, 'nan', 'other')"),
        };
        let from = Some(Source::Query { range, query: Box::new(rows.query) });
        let query = Query::of(Select { outputs: columns.map(output).collect(), from, ..Select::default() });
        let mut operands =
            Vec::from_iter(leaves(subject).into_iter().map(|value| comparable(value, "($1 + 0)::VARCHAR")));
        let list = crate::sql::comma_list((1..=operands.len()).map(|place| format!("${place}")));
        operands.push(among(query));
        Ok(Expr::template(Type::Bool, format!("({list}) IN ${}", operands.len()), operands))
    }
}
