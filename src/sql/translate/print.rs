//! The last pass: a resolved tree becomes DuckDB's SQL. Each expression can stand anywhere as it is.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::syntax::{Direction, JoinKind, Literal};
use super::tree::{
    Aggregate, Body, Expr, Form, OrderKey, Output, Query, Select, Source, Star, Subquery, element_names, range_name,
};
use super::types::{Type, stored_name};
use crate::sql::{comma_list, identifier, literal};

/// An operand up to this long is written again where a template repeats it. DuckDB computes it once.
const LONGEST_REPEATED: usize = 80;

pub static OPERAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\d+|\*)").expect("valid pattern"));

/// Starts the message of an error that translated SQL raises.
pub const RAISED: &str = "GoogleSQL: ";

/// Fails with a message, and has any type. DuckDB's `error` counts as random, so no window could be
/// ordered by an expression that has it. A cast that fails shows its text as well.
pub fn failure(message: &str) -> String {
    format!("[NULL][('{RAISED}' || {message})::INTEGER]")
}

pub fn expression(expr: &Expr) -> String {
    match &expr.form {
        Form::Literal(value) => constant(value, &expr.data_type),
        Form::Column { sql, .. } | Form::Name(sql) => sql.clone(),
        Form::Field(subject, name) => match expression(subject) {
            path if subject.is_cheap() && !path.ends_with(')') => format!("{path}.{}", identifier(name)),
            text => format!("({text}).{}", identifier(name)),
        },
        Form::Template(sql, operands) => template(sql, operands),
        Form::Struct(values) => {
            let Type::Struct(fields) = &expr.data_type else { return format!("row({})", list(values)) };
            let field = |(place, value)| format!("{}: {}", identifier(&stored_name(fields, place)), expression(value));
            format!("{{{}}}", comma_list(values.iter().enumerate().map(field)))
        }
        Form::Array(elements) if elements.is_empty() => format!("CAST([] AS {})", expr.data_type.in_duckdb()),
        Form::Array(elements) => format!("[{}]", list(elements)),
        Form::Aggregate(call) => aggregate(call),
        Form::Subquery(Subquery::Scalar | Subquery::Rows, inner) => format!("({})", query(inner)),
        Form::Subquery(Subquery::Array, inner) => format!("(ARRAY({}))", query(inner)),
        Form::Subquery(Subquery::Exists, inner) => format!("(EXISTS ({}))", query(inner)),
        Form::Lambda(parameters, body) => format!("lambda {}: {}", parameters.join(", "), expression(body)),
        Form::Let(name, both) => match both.each_ref().map(expression) {
            [value, body] if both[1].fits_a_lambda() => format!("invoke(lambda {name}: {body}, {value})"),
            [value, body] => format!("(SELECT {body} FROM (SELECT {value} AS {name}))"),
        },
    }
}

fn list(values: &[Expr]) -> String {
    comma_list(values.iter().map(expression))
}

fn constant(value: &Literal, data_type: &Type) -> String {
    let cast = |text: String| format!("CAST({text} AS {})", data_type.in_duckdb());
    match (value, data_type) {
        (Literal::Null, _) if *data_type == Type::Null || !data_type.is_known() => "NULL".to_owned(),
        (Literal::Null, _) => cast("NULL".to_owned()),
        (Literal::Bool(value), _) => value.to_string(),
        // DuckDB would make a small integer one of 32 bits, and a fraction a decimal.
        (Literal::Integer(value @ 0..), Type::Int64) => format!("{value}::BIGINT"),
        (Literal::Integer(value), _) => cast(value.to_string()),
        (Literal::Fraction(digits), _) => cast(literal(digits)),
        (Literal::Text(text), Type::String) if text.contains('\0') => format!("decode(unhex('{}'))", hex::encode(text)),
        (Literal::Text(text), Type::String) => literal(text),
        (Literal::Text(text), _) => cast(literal(text)),
        (Literal::Bytes(bytes), _) => format!("unhex('{}')", hex::encode(bytes)),
    }
}

/// Whether it is one call from end to end, and so needs no brackets.
fn is_call(sql: &str) -> bool {
    let rest = sql.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    let outside_quotes = String::from_iter(rest.split('\'').step_by(2));
    let mut depth = 0;
    let end = outside_quotes.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    });
    rest.len() < sql.len() && rest.starts_with('(') && end == Some(outside_quotes.len() - 1)
}

/// Operands that the template repeats, or has in a lambda, are computed once before it.
fn template(sql: &str, operands: &[Expr]) -> String {
    let places = |mark: &Captures<'_>| mark[1].parse::<usize>().map_or(0..operands.len(), |place| place - 1..place);
    let first_lambda = sql.find("lambda ").unwrap_or(sql.len());
    let mut uses = vec![0; operands.len()];
    for mark in OPERAND.captures_iter(sql) {
        let weight = if mark.get_match().start() > first_lambda { 2 } else { 1 };
        places(&mark).for_each(|place| uses[place] += weight);
    }
    let mut texts = Vec::from_iter(operands.iter().map(expression));
    let is_heavy = |place: &usize| {
        let operand = &operands[*place];
        !operand.is_cheap()
            && (texts[*place].len() > LONGEST_REPEATED || !operand.fits_a_lambda() || operand.is_random())
    };
    let mut bound = Vec::new();
    if (0..operands.len()).any(|place| uses[place] > 1 && is_heavy(&place)) {
        bound.extend((0..operands.len()).filter(is_heavy));
    }
    let names = comma_list(bound.iter().map(|place| format!("_p{place}")));
    let values = comma_list(bound.iter().map(|place| std::mem::replace(&mut texts[*place], format!("_p{place}"))));
    let filled = OPERAND.replace_all(sql, |mark: &Captures<'_>| texts[places(mark)].join(", "));
    if !bound.is_empty() {
        format!("invoke(lambda {names}: {filled}, {values})")
    } else if sql == "$1" || is_call(sql) {
        filled.into_owned()
    } else {
        format!("({filled})")
    }
}

fn clause(start: &str, text: impl Into<Option<String>>) -> String {
    text.into().filter(|text| !text.is_empty()).map(|text| format!("{start} {text}")).unwrap_or_default()
}

pub fn direction(direction: Direction) -> String {
    let order = if direction.descends { "DESC" } else { "ASC" };
    format!("{order} NULLS {}", if direction.has_nulls_first { "FIRST" } else { "LAST" })
}

/// NaN is the least number in GoogleSQL, and the greatest in DuckDB. A minus leaves it where it is.
pub fn with_nan_least(key: &OrderKey) -> OrderKey {
    if key.value.data_type != Type::Float64 {
        return key.clone();
    }
    let direction = Direction { descends: !key.direction.descends, ..key.direction };
    OrderKey { value: Expr::template(Type::Float64, "-$1", [key.value.clone()]), direction }
}

fn order_key(key: &OrderKey) -> String {
    format!("{} {}", expression(&key.value), direction(key.direction))
}

fn ordering(keys: &[OrderKey]) -> String {
    comma_list(keys.iter().map(|key| order_key(&with_nan_least(key))))
}

fn aggregate(call: &Aggregate) -> String {
    let mut text =
        format!("{}({}{}", call.name, if call.is_distinct { "DISTINCT " } else { "" }, list(&call.arguments));
    // Under DISTINCT, DuckDB sorts only by the argument itself.
    let order = if call.is_distinct { comma_list(call.order.iter().map(order_key)) } else { ordering(&call.order) };
    text += &clause(" ORDER BY", order);
    text += if call.ignores_nulls { " IGNORE NULLS)" } else { ")" };
    text += &clause(" FILTER", call.filter.as_ref().map(|filter| format!("(WHERE {})", expression(filter))));
    let Some(window) = &call.over else { return text };
    let partition = clause("PARTITION BY", list(&window.partition));
    let order = clause(" ORDER BY", ordering(&window.order));
    format!("({text} OVER ({partition}{order}{}))", clause("", window.frame.clone()))
}

pub fn query(whole: &Query) -> String {
    let ctes = whole.ctes.iter().map(|(name, inner)| {
        let hint = match name {
            _ if name.starts_with(super::tree::MATERIALIZED) => "MATERIALIZED ",
            _ if name.starts_with(super::tree::INLINED) => "NOT MATERIALIZED ",
            _ => "",
        };
        format!("{} AS {hint}({})\n", identifier(name), query(inner))
    });
    let mut text = clause(if whole.is_recursive { "WITH RECURSIVE" } else { "WITH" }, comma_list(ctes));
    match &whole.body {
        Body::Select(body) => {
            // A second call would sort by other numbers than the ones that are shown.
            let key = |key: &OrderKey| match body.outputs.iter().find(|output| output.value == key.value) {
                Some(output) if key.value.is_random() => {
                    format!("{} {}", identifier(&output.name), direction(key.direction))
                }
                _ => ordering(std::slice::from_ref(key)),
            };
            text += &select(body);
            text += &clause("\nORDER BY", comma_list(whole.order.iter().map(key)));
        }
        Body::Set(operator, branches) => {
            let branches = branches.iter().map(|branch| format!("({})", query(branch)));
            text += &itertools::join(branches, &format!("\n{operator} "));
        }
    }
    text += &clause("\nLIMIT", whole.limit.as_ref().map(expression));
    text + &clause(" OFFSET", whole.offset.as_ref().map(expression))
}

fn select(select: &Select) -> String {
    let mut items = Vec::new();
    let mut next = 0;
    for star in &select.stars {
        items.extend(select.outputs[next..star.first_output].iter().map(output));
        next = star.first_output + star.columns.len();
        let outputs = &select.outputs[star.first_output..next];
        let keeps_names = !outputs.is_empty() && outputs.iter().map(|output| &output.name).eq(&star.columns);
        if star.is_open || keeps_names {
            items.push(self::star(star, outputs));
        } else {
            items.extend(outputs.iter().map(output));
        }
    }
    items.extend(select.outputs[next..].iter().map(output));
    let mut text = format!("SELECT{}\n{}", if select.is_distinct { " DISTINCT" } else { "" }, items.join(",\n"));
    text += &clause("\nFROM", select.from.as_ref().map(source));
    text += &clause("\nWHERE", select.filter.as_ref().map(expression));
    text += &clause("\nGROUP BY", select.group_by.clone());
    text + &clause("\nQUALIFY", select.qualify.as_ref().map(expression))
}

fn output(output: &Output) -> String {
    let Output { name, value } = output;
    let text = expression(value);
    // Where DuckDB sees that a value is always NULL, it forgets its type.
    let is_computed = !value.is_cheap() && !matches!(value.form, Form::Aggregate(_)) && !text.starts_with("CAST(");
    if is_computed && !value.data_type.has(&|part| matches!(part, Type::Unknown | Type::Null)) {
        return format!("CAST({text} AS {}) AS {}", value.data_type.in_duckdb(), identifier(name));
    }
    format!("{text} AS {}", identifier(name))
}

fn star(star: &Star, outputs: &[Output]) -> String {
    let is_replaced = |own: &&Output| own.value.form != Expr::column(Type::Unknown, star.range, &own.name).form;

    let mut text = format!("{}.*", range_name(star.range));
    let excluded = comma_list(star.excluded.iter().map(|name| identifier(name)));
    let replaced = comma_list(outputs.iter().filter(is_replaced).map(output));
    for (word, items) in [("EXCLUDE", excluded), ("REPLACE", replaced)] {
        if !items.is_empty() {
            text += &format!(" {word} ({items})");
        }
    }
    text
}

pub fn source(from: &Source) -> String {
    match from {
        Source::Table { range, name } => format!("{name} AS {}", range_name(*range)),
        Source::Query { range, query: inner } => format!("({}) AS {}", query(inner), range_name(*range)),
        Source::Unnest { range, array, has_offset } => {
            let ordinality = if *has_offset { " WITH ORDINALITY" } else { "" };
            let names = element_names(*range)[..1 + usize::from(*has_offset)].join(", ");
            format!("unnest({}){ordinality} AS {}({names})", expression(array), range_name(*range))
        }
        Source::Join { kind, sides, on } => {
            let [left, mut right] = sides.each_ref().map(source);
            if matches!(sides[1], Source::Join { .. }) {
                right = format!("({right})");
            }
            match (kind, on) {
                (JoinKind::Inner, None) => format!("{left}\nCROSS JOIN {right}"),
                _ => format!("{left}\n{kind} JOIN {right} ON {}", on.as_ref().map_or("true".to_owned(), expression)),
            }
        }
    }
}
