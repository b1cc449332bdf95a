//! Expressions other than calls and casts.

use super::Resolver;
use super::scope::{Scope, structure};
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{self, Literal, Named};
use crate::sql::translate::tree::{Expr, Form, Subquery};
use crate::sql::translate::types::{Type, stored_name};

/// Functions that call each other can multiply.
const MOST_EXPANDED: usize = 2_000_000;

/// Each field of a struct. `subject` must be cheap, or be written out.
pub fn fields_of(subject: &Expr) -> Vec<(Option<String>, Expr)> {
    let Type::Struct(fields) = &subject.data_type else { return Vec::new() };
    let value = |place: usize| match &subject.form {
        Form::Struct(values) => values[place].clone(),
        _ => Expr::new(
            fields[place].data_type.clone(),
            Form::Field(Box::new(subject.clone()), stored_name(fields, place)),
        ),
    };
    (0..fields.len()).map(|place| (fields[place].name.clone(), value(place))).collect()
}

impl Resolver<'_> {
    /// An expression that stands alone, so that a NULL in it gets no type from elsewhere.
    pub fn value(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        let value = self.expression(expr)?;
        self.settled(value)
    }

    pub fn condition(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        let value = self.expression(expr)?;
        self.coerce(value, &Type::Bool)
    }

    pub(super) fn expressions<'e>(&mut self, all: impl IntoIterator<Item = &'e syntax::Expr>) -> Result<Vec<Expr>> {
        all.into_iter().map(|expr| self.expression(expr)).collect()
    }

    pub fn expression(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        use syntax::Form as Written;
        self.move_to(expr.at);
        self.expanded += usize::from(self.inlined > 0);
        if self.expanded > MOST_EXPANDED {
            return self.refuse(format!("SQL whose functions come to more than {MOST_EXPANDED} expressions"));
        }
        match &expr.form {
            Written::Literal(literal) => Ok(Expr::new(type_of(literal), Form::Literal(literal.clone()))),
            Written::Name(name) => self.name(name),
            Written::Field(subject, name) => self.access(subject, name),
            Written::Call(call) => self.call(expr.at, call),
            Written::Case { operand, branches, otherwise } => {
                self.case(operand.as_deref(), branches, otherwise.as_deref())
            }
            Written::Cast { subject, target, failing, format } => {
                let subject = self.expression(subject)?;
                let format = self.expressions(format)?;
                self.move_to(expr.at);
                self.written_cast(subject, target, *failing, format)
            }
            Written::Array(data_type, elements) => {
                let elements = self.expressions(elements)?;
                self.array(elements, data_type.as_ref())
            }
            Written::Struct(data_type, fields) => self.written_struct(fields, data_type.as_ref()),
            Written::Subquery(kind, query) => self.subquery(*kind, query),
            Written::InSubquery(subject, query) => {
                let subject = self.expression(subject)?;
                let rows = self.query(query)?;
                self.in_subquery(subject, rows)
            }
            Written::With(variables, result) => self.with(variables, result),
            Written::Table(_) => self.invalid("only a table function takes a table"),
        }
    }

    fn access(&mut self, subject: &syntax::Expr, name: &str) -> Result<Expr> {
        let range = if let syntax::Form::Name(start) = &subject.form { self.range_named(start) } else { None };
        let Some(range) = range else {
            let subject = self.expression(subject)?;
            return self.field(subject, name);
        };
        match range.value.clone() {
            Some(value) => self.field(value, name),
            None => self.column_in(range, name),
        }
    }

    pub fn field(&mut self, subject: Expr, name: &str) -> Result<Expr> {
        let (data_type, stored) = match &subject.data_type {
            Type::Json => return self.apply("[]", vec![subject, Expr::text(name)]),
            Type::Unknown => (Type::Unknown, name.to_owned()),
            Type::Struct(fields) => {
                match Vec::from_iter((0..fields.len()).filter(|place| fields[*place].is_named(name)))[..] {
                    [place] => (fields[place].data_type.settled(), stored_name(fields, place)),
                    [] => return self.invalid(format!("{:.200} has no field {name}", subject.data_type.to_string())),
                    _ => return self.invalid(format!("the field {name} is ambiguous")),
                }
            }
            other => return self.invalid(format!("{:.80} has no fields, such as {name}", other.to_string())),
        };
        Ok(Expr::new(data_type, Form::Field(Box::new(self.settled(subject)?), stored)))
    }

    /// A subscript on a struct.
    pub(super) fn field_at(&mut self, subscript: &str, arguments: &[Expr]) -> Result<Expr> {
        let place = arguments[1].as_integer().map(|place| place - i64::from(subscript == "[ordinal]"));
        let field = place.and_then(|place| fields_of(&arguments[0]).into_iter().nth(place.try_into().ok()?));
        field.map_or_else(
            || self.invalid("a struct's subscript must be the place of one of its fields"),
            |(_, value)| Ok(value),
        )
    }

    fn case(
        &mut self,
        operand: Option<&syntax::Expr>,
        branches: &[(syntax::Expr, syntax::Expr)],
        otherwise: Option<&syntax::Expr>,
    ) -> Result<Expr> {
        let at = self.at;
        let operand = operand.map(|operand| self.expression(operand)).transpose()?;
        let tests = self.expressions(branches.iter().map(|(test, _)| test))?;
        let results = self.expressions(branches.iter().map(|(_, result)| result).chain(otherwise))?;
        self.move_to(at);
        let (data_type, results) = self.unified(results)?;
        let count = tests.len();
        let whens = (1..=count).map(|place| format!(" WHEN ${place} THEN ${}", count + place));
        let rest = String::from_iter(whens.chain(otherwise.map(|_| format!(" ELSE ${}", 2 * count + 1)))) + " END";
        let searched = |tests: Vec<Expr>| {
            Expr::template(data_type.clone(), format!("CASE{rest}"), [tests, results.clone()].concat())
        };
        let Some(operand) = operand else {
            return Ok(searched(tests.into_iter().map(|test| self.coerce(test, &Type::Bool)).collect::<Result<_>>()?));
        };
        let (compared, mut tests) = self.unified([tests, vec![operand]].concat())?;
        let operand = tests.pop().expect("it was added");
        if super::comparison::compares_alike(&compared) && !operand.is_random() {
            let sql = format!("CASE ${}{rest}", count + results.len() + 1);
            return Ok(Expr::template(data_type, sql, [tests, results, vec![operand]].concat()));
        }
        self.sharing(operand, |own, operand| {
            let tests = tests.into_iter().map(|test| own.apply("=", vec![operand.clone(), test]));
            Ok(searched(tests.collect::<Result<_>>()?))
        })
    }

    pub(super) fn array(&mut self, elements: Vec<Expr>, data_type: Option<&Type>) -> Result<Expr> {
        let element_type = match data_type.and_then(Type::element) {
            Some(given) => given.clone(),
            None => self.supertype(&elements)?,
        };
        if matches!(element_type, Type::Array(_)) {
            return self.invalid("an array cannot hold arrays");
        }
        let elements =
            elements.into_iter().map(|element| self.coerce(element, &element_type)).collect::<Result<_>>()?;
        Ok(Expr::new(Type::array_of(element_type), Form::Array(elements)))
    }

    fn written_struct(&mut self, fields: &[Named], data_type: Option<&Type>) -> Result<Expr> {
        if fields.is_empty() {
            return self.refuse("a struct with no fields");
        }
        let values = self.expressions(fields.iter().map(|field| &field.value))?;
        let names = fields.iter().map(|field| field.name_or_implied().filter(|name| !name.is_empty()));
        let value = structure(names.zip(values));
        match data_type {
            Some(data_type) => self.coerce(value, data_type),
            None => Ok(value),
        }
    }

    fn subquery(&mut self, kind: syntax::Subquery, query: &syntax::Query) -> Result<Expr> {
        let rows = self.query(query)?;
        let rows = self.with_settled_types(rows)?;
        self.move_to(query.at);
        let (kind, data_type) = match kind {
            syntax::Subquery::Exists => (Subquery::Exists, Type::Bool),
            syntax::Subquery::Scalar => (Subquery::Scalar, self.only_column(&rows.heading)?),
            syntax::Subquery::Array => (Subquery::Array, Type::array_of(self.only_column(&rows.heading)?)),
        };
        Ok(Expr::new(data_type, Form::Subquery(kind, Box::new(rows.query))))
    }

    fn with(&mut self, variables: &[Named], result: &syntax::Expr) -> Result<Expr> {
        let Some((first, rest)) = variables.split_first() else { return self.expression(result) };
        let value = self.value(&first.value)?;
        self.sharing(value, |own, value| {
            let locals = vec![(first.name.clone().unwrap_or_default(), value)];
            own.scoped(Scope { locals, ..Scope::default() }, |own| own.with(rest, result))
        })
    }
}

fn type_of(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => Type::Bool,
        Literal::Integer(_) => Type::Int64,
        Literal::Fraction(_) => Type::Float64,
        Literal::Text(_) => Type::String,
        Literal::Bytes(_) => Type::Bytes,
    }
}
