//! Expressions other than calls. Each result can stand anywhere without brackets.

use sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, BinaryOperator, CastFormat, CastKind, DataType, Expr, Ident, InTarget, StructField,
    Subscript, UnaryOperator, Value,
};

use super::calls::{function_name, plain_arguments};
use super::literals::{self, anonymous_field, constant_integer, constant_text, is_null};
use super::query::Shape;
use super::templates::{Failing, Template, expand};
use super::{PARAMETER, Result, Translator, clause, joined, lower, quoted, structs, variable};
use crate::sql::limits::DEEPEST_BRACKETS;
use crate::sql::literal;

/// Templates repeat their arguments, so deep nesting multiplies the text.
const LONGEST_EXPRESSION: usize = 4 << 20;

/// The name that a column or field has when it is given none.
pub fn implied_name(expression: &Expr) -> Option<&Ident> {
    match expression {
        Expr::Named { name, .. } | Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(path) => path.last(),
        Expr::Nested(inner) => implied_name(inner),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) => implied_name(field),
            AccessExpr::Subscript(_) => None,
        },
        _ => None,
    }
}

pub fn first_computed<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Option<&'a Expr> {
    values.into_iter().find(|value| !matches!(value, Expr::Value(_)))
}

fn is_text(expression: &Expr) -> bool {
    match expression {
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => is_text(left) || is_text(right),
        _ => constant_text(expression).is_some(),
    }
}

impl Translator {
    /// An expression whose type counts. DuckDB would make a small constant a 32-bit integer.
    pub(super) fn value(&mut self, expression: &Expr) -> Result {
        let text = self.expression(expression)?;
        Ok(if constant_integer(expression).is_some() { format!("CAST({text} AS BIGINT)") } else { text })
    }

    pub(super) fn expression(&mut self, expression: &Expr) -> Result {
        // Each level becomes a pair of brackets.
        if self.depth >= DEEPEST_BRACKETS {
            return self
                .refuse(expression, format!("an expression that is more than {DEEPEST_BRACKETS} operators deep"));
        }
        self.depth += 1;
        let text = self.any_expression(expression);
        self.depth -= 1;
        let text = text?;
        if text.len() > LONGEST_EXPRESSION {
            self.refuse(expression, format!("an expression that would come to over {} MiB", LONGEST_EXPRESSION >> 20))
        } else {
            Ok(text)
        }
    }

    fn any_expression(&mut self, expression: &Expr) -> Result {
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        Ok(match expression {
            Expr::Nested(inner) => self.expression(inner)?,
            Expr::Identifier(name) => self.path(std::slice::from_ref(name))?,
            Expr::CompoundIdentifier(path) => self.path(path)?,
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Expr::Value(value) => {
                literals::constant(&value.value).map_or_else(|| self.refuse(expression, expression), Ok)?
            }
            Expr::TypedString(typed) => {
                let text =
                    literals::text_of(&typed.value.value).map_or_else(|| self.refuse(expression, expression), Ok)?;
                format!("CAST({} AS {})", literal(&text), self.data_type(&typed.data_type)?)
            }
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => format!("({} IS NULL)", self.expression(inner)?),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => format!("({} IS NOT NULL)", self.expression(inner)?),
            Expr::IsTrue(inner) => format!("({} IS TRUE)", self.expression(inner)?),
            Expr::IsNotTrue(inner) => format!("({} IS NOT TRUE)", self.expression(inner)?),
            Expr::IsFalse(inner) => format!("({} IS FALSE)", self.expression(inner)?),
            Expr::IsNotFalse(inner) => format!("({} IS NOT FALSE)", self.expression(inner)?),
            Expr::IsDistinctFrom(left, right) => {
                format!("({} IS DISTINCT FROM {})", self.expression(left)?, self.expression(right)?)
            }
            Expr::IsNotDistinctFrom(left, right) => {
                format!("({} IS NOT DISTINCT FROM {})", self.expression(left)?, self.expression(right)?)
            }
            Expr::Between { expr, negated, low, high } => {
                format!(
                    "({} {}BETWEEN {} AND {})",
                    self.expression(expr)?,
                    not(negated),
                    self.expression(low)?,
                    self.expression(high)?
                )
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                let escape =
                    if constant_text(pattern).is_some_and(|text| !text.contains('\\')) { "" } else { " ESCAPE '\\'" };
                format!("({} {}LIKE {}{escape})", self.expression(expr)?, not(negated), self.expression(pattern)?)
            }
            Expr::Like { negated, any: true, expr, pattern, escape_char: None } => {
                let patterns = match &**pattern {
                    Expr::Tuple(patterns) => patterns.as_slice(),
                    Expr::Nested(only) => std::slice::from_ref(&**only),
                    _ => return self.refuse(expression, "LIKE ANY with anything but a list"),
                };
                let subject = self.expression(expr)?;
                let like =
                    |pattern| Ok(format!("{subject} {}LIKE {} ESCAPE '\\'", not(negated), self.expression(pattern)?));
                format!("({})", patterns.iter().map(like).collect::<Result<Vec<_>>>()?.join(" OR "))
            }
            Expr::In { expr, target, negated, .. } => {
                let subject = self.expression(expr)?;
                let among = match target {
                    InTarget::List(list) => joined(list, |item| self.expression(item))?,
                    InTarget::Subquery(query) => self.query(query, Shape::Value)?,
                    InTarget::Unnest(array) => {
                        return Ok(format!(
                            "({}{})",
                            not(negated),
                            expand("_in_array", &[subject, self.expression(array)?], Failing::Raises)
                        ));
                    }
                    InTarget::Table { .. } => return self.refuse(expression, expression),
                };
                format!("({subject} {}IN ({among}))", not(negated))
            }
            Expr::UnaryOp {
                op: op @ (UnaryOperator::Not | UnaryOperator::Minus | UnaryOperator::Plus | UnaryOperator::BitwiseNot),
                expr,
            } => {
                format!("({op} {})", self.expression(expr)?)
            }
            Expr::BinaryOp { left, op, right } => self.binary(expression, left, op, right)?,
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut text = format!("CASE{}", clause("", operand.as_ref().map(|operand| self.expression(operand)))?);
                let computed =
                    first_computed(conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref()));
                for branch in conditions {
                    text += &format!(
                        " WHEN {} THEN {}",
                        self.expression(&branch.condition)?,
                        self.alternative(&branch.result, computed)?
                    );
                }
                format!(
                    "({text}{} END)",
                    clause("ELSE", else_result.as_ref().map(|result| self.alternative(result, computed)))?
                )
            }
            Expr::Cast { kind: kind @ (CastKind::Cast | CastKind::SafeCast), expr, data_type, format } => {
                let failing = if *kind == CastKind::Cast { Failing::Raises } else { Failing::GivesNull };
                match format {
                    None => self.cast(expr, data_type, failing)?,
                    Some(CastFormat::Value(format)) => {
                        self.cast_with_format(expr, data_type, &format.value, failing)?
                    }
                    Some(_) => return self.refuse(expression, "a cast with a time zone"),
                }
            }
            Expr::Function(function) => self.call(function)?,
            Expr::Extract { field, expr, .. } => self.extract(field, expr)?,
            Expr::Interval(interval) => self.interval(interval)?,
            Expr::Ceil { expr, .. } => self.named_call("ceil", expression, &[expr])?,
            Expr::Floor { expr, .. } => self.named_call("floor", expression, &[expr])?,
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let arguments = [expr].into_iter().chain(substring_from).chain(substring_for);
                self.named_call("substr", expression, &Vec::from_iter(arguments.map(|argument| &**argument)))?
            }
            Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters } => self.named_call(
                "trim",
                expression,
                &Vec::from_iter([&**expr].into_iter().chain(trim_characters.iter().flatten())),
            )?,
            Expr::Exists { subquery, negated } => {
                format!("({}EXISTS ({}))", not(negated), self.query(subquery, Shape::Columns)?)
            }
            Expr::Subquery(query) => self.scalar_subquery(query)?,
            Expr::Tuple(values) => format!("row({})", joined(values, |value| self.value(value))?),
            Expr::Struct { values, fields } => self.structure(values, fields)?,
            Expr::Array(array) => self.array(&array.elem)?,
            other => return self.refuse(other, other),
        })
    }

    fn path(&mut self, path: &[Ident]) -> Result {
        let name = lower(&path[0]);
        let fields = String::from_iter(path[1..].iter().map(|field| format!(".{}", quoted(field))));
        if path[0].quote_style.is_none() && name.starts_with('@') {
            return self.refuse_at(path[0].span.start.line, format!("the variable {name}"));
        }
        let is_hidden = |text: &str| text.contains(PARAMETER) && self.is_in_from(&name);
        if let Some((_, text)) = self.bound.iter().rfind(|(bound, text)| *bound == name && !is_hidden(text)) {
            return Ok(format!("({text}){fields}"));
        }
        if let Some(row) = self.range_variable(path)? {
            return Ok(row + &fields);
        }
        if self.variables.contains_key(&name) && !self.is_in_from(&name) {
            if self.aliases.contains(&name) {
                return self
                    .refuse_at(path[0].span.start.line, format!("`{name}`, which is both a variable and an alias,"));
            }
            self.variables_read.insert(name.clone());
            return Ok(format!("({}){fields}", variable(&name)));
        }
        match path {
            [only] if only.quote_style.is_none() && name == "current_datetime" => {
                Ok(expand(&name, &[], Failing::Raises))
            }
            _ => Ok(quoted(&path[0]) + &fields),
        }
    }

    fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result {
        let mut text = self.expression(root)?;
        for step in chain {
            text = match step {
                AccessExpr::Dot(Expr::Identifier(field)) => format!("{text}.{}", quoted(field)),
                AccessExpr::Subscript(Subscript::Index { index }) if constant_text(index).is_none() => {
                    let wrapped = match index {
                        Expr::Function(call) => plain_arguments(call).map(|arguments| (function_name(call), arguments)),
                        _ => None,
                    };
                    let (kind, index) = match wrapped.as_ref().map(|(name, arguments)| (name.as_str(), &arguments[..]))
                    {
                        Some((kind @ ("offset" | "safe_offset" | "ordinal" | "safe_ordinal"), [index])) => {
                            (kind, *index)
                        }
                        _ => ("offset", index),
                    };
                    let shift = i64::from(kind.ends_with("offset"));
                    let failing = if kind.starts_with("safe") { Failing::GivesNull } else { Failing::Raises };
                    match constant_integer(index).and_then(|index| index.checked_add(shift)) {
                        Some(place) if place > 0 && failing == Failing::GivesNull => {
                            format!("(list_select({text}, [{place}])[1])")
                        }
                        _ => expand("_element", &[text, format!("({} + {shift})", self.expression(index)?)], failing),
                    }
                }
                // Only JSON takes a key.
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let key = constant_text(index).unwrap_or_default().replace('~', "~0").replace('/', "~1");
                    format!("json_extract({text}, {})", literal(&format!("/{key}")))
                }
                _ => return self.refuse(root, format!("{root}{step}")),
            };
        }
        Ok(text)
    }

    fn is_date(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Nested(inner) => self.is_date(inner),
            Expr::TypedString(typed) => typed.data_type == DataType::Date,
            Expr::Cast { data_type, .. } => *data_type == DataType::Date,
            Expr::Identifier(name) => {
                self.variables.get(&lower(name)).is_some_and(|known| known.as_deref() == Some("DATE"))
            }
            Expr::Function(call) => match function_name(call).as_str() {
                "date_add" | "date_sub" | "date_trunc" => true,
                name => matches!(name, "date" | "current_date" | "parse_date" | "last_day"),
            },
            _ => false,
        }
    }

    /// An operand of a concatenation, which BigQuery makes text as a cast does.
    pub(super) fn as_text(&mut self, expression: &Expr) -> Result {
        if is_text(expression) {
            self.expression(expression)
        } else {
            self.cast(expression, &DataType::String(None), Failing::Raises)
        }
    }

    /// Beside a NUMERIC, a constant with a fraction is a NUMERIC too.
    fn operand(&mut self, own: &Expr, other: &Expr) -> Result {
        let is_fraction = |side: &Expr| matches!(side, Expr::Value(value) if matches!(&value.value, Value::Number(digits, _) if digits.contains('.')));
        match is_fraction(own) && !matches!(other, Expr::Value(_)) {
            true => {
                Ok(expand("_fraction_beside", &[literal(&own.to_string()), self.expression(other)?], Failing::Raises))
            }
            false => self.expression(own),
        }
    }

    /// One of several values that share a type. `computed` is the first of them that is no constant.
    pub(super) fn alternative(&mut self, own: &Expr, computed: Option<&Expr>) -> Result {
        if let Some(by_place) = computed.and_then(|first| structs::by_place(own, first)) {
            return self.value(&by_place);
        }
        match computed {
            Some(other) if constant_integer(own).is_none() => self.operand(own, other),
            _ => self.value(own),
        }
    }

    fn binary(&mut self, whole: &Expr, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result {
        use BinaryOperator::*;
        let is_interval = [left, right].iter().any(|side| matches!(side, Expr::Interval(_)));
        Ok(match operator {
            StringConcat if is_text(whole) => format!("({} || {})", self.as_text(left)?, self.as_text(right)?),
            Divide | Multiply if !is_interval => {
                let name = match (operator, constant_integer(right)) {
                    (Multiply, _) => "_multiply",
                    (_, None | Some(0)) => "_divide",
                    _ => "_divide_by_constant",
                };
                let first =
                    if constant_integer(left).is_some() { self.value(left)? } else { self.operand(left, right)? };
                expand(name, &[first, self.operand(right, left)?], Failing::Raises)
            }
            // A NULL field makes the answer unknown, where DuckDB takes it for a value.
            Eq | NotEq
                if let (Expr::Tuple(one), Expr::Tuple(other)) = (left, right)
                    && one.len() == other.len() =>
            {
                let each = one.iter().zip(other).map(|(one, other)| self.binary(whole, one, operator, other));
                format!("({})", each.collect::<Result<Vec<_>>>()?.join(if *operator == Eq { " AND " } else { " OR " }))
            }
            Minus if self.is_date(right) => return self.refuse(whole, "the difference of two dates by `-`"),
            // DuckDB adds only 32-bit integers to a date.
            Plus | Minus if self.is_date(left) && !matches!(right, Expr::Interval(_)) => {
                format!("({} {operator} CAST({} AS INTEGER))", self.expression(left)?, self.expression(right)?)
            }
            Minus if !is_interval && !matches!(right, Expr::Value(_)) && !matches!(left, Expr::Value(_)) => {
                expand("_subtract", &[self.expression(left)?, self.expression(right)?], Failing::Raises)
            }
            Plus | Minus if constant_integer(right).is_none() => {
                format!("({} {operator} {})", self.operand(left, right)?, self.operand(right, left)?)
            }
            Plus | Minus | Multiply => format!("({} {operator} {})", self.value(left)?, self.expression(right)?),
            Divide | StringConcat | And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | BitwiseAnd | BitwiseOr => {
                format!("({} {operator} {})", self.operand(left, right)?, self.operand(right, left)?)
            }
            BitwiseXor => format!("xor({}, {})", self.value(left)?, self.value(right)?),
            _ => return self.refuse(whole, format!("the operator {operator}")),
        })
    }

    pub(super) fn cast(&mut self, subject: &Expr, data_type: &DataType, failing: Failing) -> Result {
        let target = self.data_type(data_type)?;
        match (subject, data_type) {
            (Expr::Array(array), DataType::Array(ArrayElemTypeDef::AngleBracket(element))) => {
                let elements = joined(&array.elem, |item| self.cast(item, element, failing))?;
                return Ok(format!("CAST([{elements}] AS {target})"));
            }
            (Expr::Struct { values, .. } | Expr::Tuple(values), DataType::Struct(fields, _)) => {
                return self.structure(values, fields);
            }
            // BigQuery matches fields by place, and DuckDB by name.
            _ if target.starts_with("STRUCT") && !is_null(subject) => {
                return self.refuse(subject, "a cast of a struct");
            }
            _ => {}
        }
        let text = self.expression(subject)?;
        Ok(match target.as_str() {
            _ if Template::of(&format!("_to_{target}"), 1).is_some()
                && !is_null(subject)
                && constant_integer(subject).is_none() =>
            {
                expand(&format!("_to_{target}"), &[text], failing)
            }
            _ => format!("{}CAST({text} AS {target})", if failing == Failing::GivesNull { "TRY_" } else { "" }),
        })
    }

    fn structure(&mut self, values: &[Expr], types: &[StructField]) -> Result {
        let fields = joined(values.iter().enumerate(), |(index, value)| {
            let bare = if let Expr::Named { expr, .. } = value { expr } else { value };
            Ok(match types.get(index) {
                Some(field) => format!(
                    "{}: {}",
                    literals::field_name(field, index),
                    self.cast(bare, &field.field_type, Failing::Raises)?
                ),
                None => format!(
                    "{}: {}",
                    implied_name(value).map_or_else(|| anonymous_field(index), quoted),
                    self.value(bare)?
                ),
            })
        })?;
        Ok(format!("({{{fields}}})"))
    }

    /// The first struct names the fields of all.
    fn array(&mut self, elements: &[Expr]) -> Result {
        let has_struct = elements.iter().any(|element| matches!(element, Expr::Struct { .. }));
        let elements = joined(elements.iter().enumerate(), |(index, element)| match element {
            Expr::Struct { values, fields }
                if index > 0 && fields.is_empty() && matches!(elements[0], Expr::Struct { .. }) =>
            {
                let bare = |value: &'_ Expr| {
                    if let Expr::Named { expr, .. } = value { (**expr).clone() } else { value.clone() }
                };
                self.expression(&Expr::Tuple(values.iter().map(bare).collect()))
            }
            Expr::Tuple(values) if index == 0 && !has_struct => self.structure(values, &[]),
            _ => self.value(element),
        })?;
        Ok(format!("([{elements}])"))
    }
}
