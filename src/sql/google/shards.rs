//! Which shards of a wildcard table a query can read, as far as constants tell.

use std::cmp::Ordering;
use std::ops::Range;

use regex::Regex;
use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
    Value as Literal,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Tokenizer;

use crate::sql::tokens::{self, Kind, Token};
use crate::sql::{Dialect, PLACEHOLDER, limits};

pub const SUFFIX: &str = "_TABLE_SUFFIX";

/// For local files that stand for a wildcard table: the pattern whose group is a path's suffix.
pub fn suffix_pattern(prefix: &str) -> String {
    format!(r".*{}(\w*)", regex::escape(prefix))
}

/// The condition on the shards of the table named at `table`. It is empty if any can be read.
pub fn condition_on<'s>(sql: &'s str, all: &[Token], table: &Range<usize>) -> &'s str {
    let condition = &sql[filter_place(all, table).unwrap_or_default()];
    if condition.to_ascii_uppercase().contains(SUFFIX) { condition } else { "" }
}

const ENDS_A_FILTER: &[&str] =
    &["group", "having", "qualify", "window", "order", "limit", "union", "intersect", "except", ";"];

/// The place of the `WHERE` condition that filters the table named at `table`, or the empty place
/// where one would go. `None` if a condition there could do more than drop that table's rows.
pub fn filter_place(all: &[Token], table: &Range<usize>) -> Option<Range<usize>> {
    let first = tokens::starting_at(all, table.start)?;
    all.get(first.checked_sub(1)?).filter(|before| before.is("from"))?;
    let mut index = first + all[first..].iter().position(|token| token.range.end == table.end)? + 1;
    let mut condition = None;
    while let Some(token) = all.get(index).filter(|token| !token.closes() && !token.is_any(ENDS_A_FILTER)) {
        let is_wildcard = token.kind == Kind::QuotedName && token.value.ends_with('*');
        if token.is("|>")
            || condition.is_none() && (is_wildcard || token.is_any(&["right", "full", "pivot", "unpivot"]))
        {
            return None;
        }
        condition = condition.or(token.is("where").then_some(index + 1));
        index = 1 + if token.opens() { tokens::closing(all, index) } else { index };
    }
    let end = all[index - 1].range.end;
    Some(condition.filter(|start| *start < index).map_or(end, |start| all[start].range.start)..end)
}

/// A `WHERE` condition on a wildcard table.
pub struct Filter(Option<Expr>);

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Null,
    Flag(bool),
    Number(i64),
    Text(String),
    /// Text that is not known, but that starts with a digit: a formatted date.
    Digits,
}

impl Filter {
    pub fn parse(condition: &str) -> Self {
        let grammar = Dialect::GoogleSql.grammar();
        let tokens = Tokenizer::new(&*grammar, condition).tokenize_with_location().ok();
        let tokens = tokens.filter(|tokens| limits::check_depth(tokens).is_ok());
        Self(tokens.and_then(|tokens| Parser::new(&*grammar).with_tokens_with_locations(tokens).parse_expr().ok()))
    }

    /// False only if no row of that shard can pass.
    pub fn admits(&self, suffix: &str) -> bool {
        let verdict = self.0.as_ref().and_then(|condition| evaluate(condition, suffix));
        !matches!(verdict, Some(Value::Flag(false) | Value::Null))
    }
}

/// `None` is a value that is not known.
fn evaluate(expression: &Expr, suffix: &str) -> Option<Value> {
    let of = |inner: &Expr| evaluate(inner, suffix);
    let is = |left: &Expr, right: &Expr, holds: fn(Ordering) -> bool| compare(of(left)?, of(right)?, holds);
    let negated_if = |negated: bool, value: Option<Value>| match value? {
        Value::Flag(flag) => Some(Value::Flag(flag != negated)),
        other => Some(other),
    };
    match expression {
        Expr::Nested(inner) => of(inner),
        Expr::Identifier(name) => name.value.eq_ignore_ascii_case(SUFFIX).then(|| Value::Text(suffix.to_owned())),
        Expr::CompoundIdentifier(parts) => of(&Expr::Identifier(parts.last()?.clone())),
        Expr::Value(literal) => match &literal.value {
            Literal::Boolean(flag) => Some(Value::Flag(*flag)),
            Literal::Number(number, _) => number.parse().ok().map(Value::Number),
            other => other.clone().into_string().filter(|text| !text.contains(PLACEHOLDER)).map(Value::Text),
        },
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, of(expr)),
        Expr::IsNull(inner) => Some(Value::Flag(of(inner)? == Value::Null)),
        Expr::IsNotNull(inner) => Some(Value::Flag(of(inner)? != Value::Null)),
        Expr::IsFalse(inner) => Some(Value::Flag(of(inner)? == Value::Flag(false))),
        Expr::IsTrue(inner) => Some(Value::Flag(of(inner)? == Value::Flag(true))),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::And => connect(false, [of(left), of(right)]),
            BinaryOperator::Or => connect(true, [of(left), of(right)]),
            BinaryOperator::Eq => is(left, right, Ordering::is_eq),
            BinaryOperator::NotEq => is(left, right, Ordering::is_ne),
            BinaryOperator::Lt => is(left, right, Ordering::is_lt),
            BinaryOperator::LtEq => is(left, right, Ordering::is_le),
            BinaryOperator::Gt => is(left, right, Ordering::is_gt),
            BinaryOperator::GtEq => is(left, right, Ordering::is_ge),
            _ => None,
        },
        Expr::Between { expr, negated, low, high } => {
            negated_if(*negated, connect(false, [is(expr, low, Ordering::is_ge), is(expr, high, Ordering::is_le)]))
        }
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            negated_if(*negated, connect(true, list.iter().map(|item| is(expr, item, Ordering::is_eq))))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char: None } => match (of(expr)?, of(pattern)?) {
            (Value::Text(text), Value::Text(pattern)) if !pattern.contains('\\') => {
                let pattern = format!("^{}$", regex::escape(&pattern).replace('%', ".*").replace('_', "."));
                Some(Value::Flag(Regex::new(&pattern).ok()?.is_match(&text) != *negated))
            }
            _ => None,
        },
        Expr::Cast { kind, expr, data_type: DataType::Int64, .. } => match of(expr)? {
            Value::Text(text) if text.bytes().all(|byte| byte.is_ascii_digit()) => text.parse().ok().map(Value::Number),
            Value::Text(text) if *kind == CastKind::SafeCast && text.contains('_') => Some(Value::Null),
            _ => None,
        },
        Expr::Function(function) => {
            let FunctionArguments::List(list) = &function.args else { return None };
            let arguments = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => of(argument),
                _ => None,
            });
            call(&function.name.to_string().to_ascii_lowercase(), &arguments.collect::<Vec<_>>())
        }
        _ => None,
    }
}

fn call(name: &str, arguments: &[Option<Value>]) -> Option<Value> {
    use Value::{Flag, Number, Text};
    Some(match (name, arguments) {
        ("format_date" | "format_datetime" | "format_timestamp", [Some(Text(format)), ..])
            if format.starts_with("%Y") =>
        {
            Value::Digits
        }
        ("length", [Some(Text(text))]) => Number(text.chars().count() as i64),
        ("left", [Some(Text(text)), Some(Number(length))]) => Text(text.chars().take(*length as usize).collect()),
        ("right", [Some(Text(text)), Some(Number(length))]) => {
            Text(text.chars().skip(text.chars().count().saturating_sub(*length as usize)).collect())
        }
        ("replace", [Some(Text(text)), Some(Text(old)), Some(Text(new))]) if !old.is_empty() => {
            Text(text.replace(old, new))
        }
        ("starts_with", [Some(Text(text)), Some(Text(start))]) => Flag(text.starts_with(start)),
        ("ends_with", [Some(Text(text)), Some(Text(end))]) => Flag(text.ends_with(end)),
        ("contains_substr", [Some(Text(text)), Some(Text(part))]) => {
            Flag(text.to_lowercase().contains(&part.to_lowercase()))
        }
        ("regexp_contains", [Some(Text(text)), Some(Text(pattern))]) => Flag(Regex::new(pattern).ok()?.is_match(text)),
        _ => return None,
    })
}

fn compare(left: Value, right: Value, holds: fn(Ordering) -> bool) -> Option<Value> {
    let against_digits =
        |text: &str| text.chars().next().filter(|first| !first.is_ascii_digit()).map(|first| first.cmp(&'0'));
    Some(Value::Flag(holds(match (left, right) {
        (Value::Null, _) | (_, Value::Null) => return Some(Value::Null),
        (Value::Text(left), Value::Text(right)) => left.cmp(&right),
        (Value::Number(left), Value::Number(right)) => left.cmp(&right),
        (Value::Flag(left), Value::Flag(right)) => left.cmp(&right),
        (Value::Text(left), Value::Digits) => against_digits(&left)?,
        (Value::Digits, Value::Text(right)) => against_digits(&right)?.reverse(),
        _ => return None,
    })))
}

/// `OR` if `decisive` is true, else `AND`.
fn connect(decisive: bool, operands: impl IntoIterator<Item = Option<Value>>) -> Option<Value> {
    let operands: Vec<Option<Value>> = operands.into_iter().collect();
    let outcomes = [Some(Value::Flag(decisive)), None, Some(Value::Null)];
    outcomes.into_iter().find(|outcome| operands.contains(outcome)).unwrap_or(Some(Value::Flag(!decisive)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::references::References;

    #[track_caller]
    fn admitted(rest: &str, expected: &str) {
        let sql = format!("SELECT * FROM `p.d.events_*` {rest}");
        let found = References::of(&sql, Dialect::GoogleSql).unwrap();
        let place = filter_place(&tokens::tokenize(&sql, Dialect::GoogleSql).unwrap(), &found.tables[0].range);
        let filter = Filter::parse(&sql[place.unwrap_or_default()]);
        let shards = ["20260101", "20270101", "intraday_20270102"].into_iter().filter(|suffix| filter.admits(suffix));
        assert_eq!(shards.map(|suffix| &suffix[..4]).collect::<Vec<_>>().join(" "), expected, "{sql}");
    }

    #[test]
    fn constants_exclude_shards() {
        admitted("WHERE _TABLE_SUFFIX NOT LIKE '%intraday%' AND x > 1 GROUP BY 1", "2026 2027");
        admitted(
            "e, UNNEST(items) WHERE e._table_suffix BETWEEN '20260601' AND FORMAT_DATE('%Y%m%d', CURRENT_DATE())",
            "2027",
        );
        admitted(r"WHERE REGEXP_CONTAINS(_TABLE_SUFFIX, r'^\d{8}$')", "2026 2027");
        admitted("WHERE CONTAINS_SUBSTR(_TABLE_SUFFIX, 'intraday') IS FALSE", "2026 2027");
        admitted("WHERE SAFE_CAST(_TABLE_SUFFIX AS INT64) >= 20270101", "2027");
    }

    #[test]
    fn what_is_not_known_excludes_none() {
        let all = "2026 2027 intr";
        admitted("", all);
        admitted("WHERE _TABLE_SUFFIX = '20260101' OR x", all);
        admitted("WHERE NOT (_TABLE_SUFFIX > since)", all);
        admitted("FULL JOIN `p.d.t` USING (k) WHERE _TABLE_SUFFIX IS NULL", all);
    }
}
