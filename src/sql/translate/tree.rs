//! A query once it is resolved: each name leads to one thing, and each expression has its type.
//!
//! Each item of a `FROM` is a *range*. Ranges and local values are numbered from the outermost query
//! inwards and printed by number, so that no name of the user's can capture another.

use std::borrow::Cow;

use super::syntax::{Direction, JoinKind, Literal};
use super::types::{Field, Type};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub data_type: Type,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Literal(Literal),
    Column {
        range: usize,
        sql: String,
    },
    /// A local value, a variable or a keyword, as DuckDB's SQL.
    Name(String),
    Field(Box<Expr>, String),
    /// DuckDB's SQL, with `$1` for the first operand and `$*` for all.
    Template(Cow<'static, str>, Vec<Expr>),
    Struct(Vec<Expr>),
    Array(Vec<Expr>),
    Aggregate(Box<Aggregate>),
    Subquery(Subquery, Box<Query>),
    Lambda(Vec<String>, Box<Expr>),
    /// A name, its value, and the expression that uses it.
    Let(String, Box<[Expr; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subquery {
    Scalar,
    Array,
    Exists,
    /// The right side of `IN`.
    Rows,
}

/// One of DuckDB's aggregates or window functions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub name: String,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub ignores_nulls: bool,
    pub filter: Option<Expr>,
    pub order: Vec<OrderKey>,
    pub over: Option<Window>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<OrderKey>,
    pub frame: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderKey {
    pub value: Expr,
    pub direction: Direction,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub ctes: Vec<(String, Query)>,
    pub is_recursive: bool,
    pub body: Body,
    pub order: Vec<OrderKey>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Select(Box<Select>),
    Set(&'static str, Vec<Query>),
}

/// A `SELECT` that groups is two of these: the inner one has only keys and aggregates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub is_distinct: bool,
    pub outputs: Vec<Output>,
    pub stars: Vec<Star>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    /// As SQL, which names only outputs.
    pub group_by: Option<String>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub name: String,
    pub value: Expr,
}

/// Outputs that are printed as a star, so that a column which the table gains changes no SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Star {
    pub range: usize,
    pub first_output: usize,
    /// What the range calls each of them.
    pub columns: Vec<String>,
    pub excluded: Vec<String>,
    /// Whether the range has columns that are not known.
    pub is_open: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Table { range: usize, name: String },
    Query { range: usize, query: Box<Query> },
    Unnest { range: usize, array: Expr, has_offset: bool },
    Join { kind: JoinKind, sides: Box<[Source; 2]>, on: Option<Expr> },
}

/// A query with what it gives.
#[derive(Clone, Debug)]
pub struct Relation {
    pub query: Query,
    pub heading: Heading,
}

#[derive(Clone, Debug, Default)]
pub struct Heading {
    pub fields: Vec<Field>,
    /// Whether there are more columns, which are not known.
    pub is_open: bool,
    /// Whether each row is its one column, as under `SELECT AS STRUCT`.
    pub is_value: bool,
}

/// These begin the name of a `WITH` query that must be computed only once, or for each read.
pub const MATERIALIZED: &str = "_downriver_kept_";
pub const INLINED: &str = "_downriver_inlined_";

/// The place of an expression in a list, which gains it if it is new.
pub fn place_in(all: &mut Vec<Expr>, one: &Expr) -> usize {
    all.iter().position(|known| known == one).unwrap_or_else(|| {
        all.push(one.clone());
        all.len() - 1
    })
}

pub fn range_name(range: usize) -> String {
    format!("_t{range}")
}

/// What an `UNNEST` calls its element, and the element's place counted from 1.
pub fn element_names(range: usize) -> [String; 2] {
    [format!("_e{range}"), format!("_o{range}")]
}

impl Expr {
    pub fn new(data_type: Type, form: Form) -> Self {
        Self { data_type, form }
    }

    pub fn null(data_type: Type) -> Self {
        Self::new(data_type, Form::Literal(Literal::Null))
    }

    pub fn text(text: &str) -> Self {
        Self::new(Type::String, Form::Literal(Literal::Text(text.to_owned())))
    }

    pub fn integer(value: i64) -> Self {
        Self::new(Type::Int64, Form::Literal(Literal::Integer(value)))
    }

    pub fn name(data_type: Type, sql: impl Into<String>) -> Self {
        Self::new(data_type, Form::Name(sql.into()))
    }

    pub fn column(data_type: Type, range: usize, name: &str) -> Self {
        Self::new(
            data_type,
            Form::Column { range, sql: format!("{}.{}", range_name(range), crate::sql::identifier(name)) },
        )
    }

    pub fn template(data_type: Type, sql: impl Into<Cow<'static, str>>, operands: impl Into<Vec<Self>>) -> Self {
        Self::new(data_type, Form::Template(sql.into(), operands.into()))
    }

    /// The operands with a sign or word between them.
    pub fn joined(data_type: Type, operator: &str, operands: Vec<Self>) -> Self {
        let sql = itertools::join((1..=operands.len()).map(|place| format!("${place}")), &format!(" {operator} "));
        Self::template(data_type, sql, operands)
    }

    pub fn lambda(parameters: impl Into<Vec<String>>, body: Self) -> Self {
        Self::new(body.data_type.clone(), Form::Lambda(parameters.into(), Box::new(body)))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.form {
            Form::Literal(Literal::Text(text)) if self.data_type == Type::String => Some(text),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self.form {
            Form::Literal(Literal::Integer(value)) if self.data_type == Type::Int64 => Some(value),
            _ => None,
        }
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.form, Form::Literal(_))
    }

    /// Whether to repeat it costs nothing.
    pub fn is_cheap(&self) -> bool {
        match &self.form {
            Form::Literal(_) | Form::Column { .. } | Form::Name(_) => true,
            Form::Field(subject, _) => subject.is_cheap(),
            _ => false,
        }
    }

    /// Whether it, or an expression within it or its subqueries, meets the test.
    pub fn has(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.has(test))
    }

    pub fn reads(&self, is_meant: impl Fn(usize) -> bool) -> bool {
        self.has(&|part| matches!(part.form, Form::Column { range, .. } if is_meant(range)))
    }

    pub fn is_random(&self) -> bool {
        let draws = |sql: &str| sql.contains("random(") || sql.contains("uuid(");
        self.has(&|part| matches!(&part.form, Form::Template(sql, _) if draws(sql)))
    }

    /// Whether it calls a window function of its own query.
    pub fn has_window(&self) -> bool {
        match self.form {
            Form::Aggregate(_) => true,
            Form::Subquery(..) => false,
            _ => self.parts().into_iter().any(Self::has_window),
        }
    }

    /// DuckDB takes no subquery and no window function in a lambda.
    pub fn fits_a_lambda(&self) -> bool {
        !self.has(&|part| matches!(part.form, Form::Subquery(..) | Form::Aggregate(_)))
    }
}

impl Query {
    pub fn new(body: Body) -> Self {
        Self { ctes: Vec::new(), is_recursive: false, body, order: Vec::new(), limit: None, offset: None }
    }

    pub fn of(select: Select) -> Self {
        Self::new(Body::Select(Box::new(select)))
    }
}

/// Lists the expressions right below an expression, query or source: once to read and once to change.
macro_rules! parts {
    ($parts:ident, $iter:ident $(, $mutable:tt)?) => {
        impl Expr {
            pub fn $parts(&$($mutable)? self) -> Vec<&$($mutable)? Self> {
                match &$($mutable)? self.form {
                    Form::Literal(_) | Form::Column { .. } | Form::Name(_) => Vec::new(),
                    Form::Field(inner, _) | Form::Lambda(_, inner) => vec![inner],
                    Form::Template(_, parts) | Form::Struct(parts) | Form::Array(parts) => parts.$iter().collect(),
                    Form::Let(_, both) => both.$iter().collect(),
                    Form::Subquery(_, query) => query.$parts(),
                    Form::Aggregate(call) => {
                        let Aggregate { arguments, filter, order, over, .. } = &$($mutable)? **call;
                        let mut parts = Vec::from_iter(arguments.$iter().chain(filter));
                        parts.extend(order.$iter().map(|key| &$($mutable)? key.value));
                        if let Some(Window { partition, order, .. }) = over {
                            parts.extend(partition.$iter().chain(order.$iter().map(|key| &$($mutable)? key.value)));
                        }
                        parts
                    }
                }
            }
        }

        impl Query {
            pub fn $parts(&$($mutable)? self) -> Vec<&$($mutable)? Expr> {
                let mut parts = Vec::from_iter(self.ctes.$iter().flat_map(|(_, query)| query.$parts()));
                parts.extend(self.order.$iter().map(|key| &$($mutable)? key.value));
                match &$($mutable)? self.body {
                    Body::Set(_, branches) => parts.extend(branches.$iter().flat_map(Self::$parts)),
                    Body::Select(select) => {
                        let Select { outputs, from, filter, qualify, .. } = &$($mutable)? **select;
                        parts.extend(outputs.$iter().map(|output| &$($mutable)? output.value));
                        parts.extend(from.$iter().flat_map(Source::$parts).chain(filter).chain(qualify));
                    }
                }
                parts
            }
        }

        impl Source {
            pub fn $parts(&$($mutable)? self) -> Vec<&$($mutable)? Expr> {
                match self {
                    Self::Table { .. } => Vec::new(),
                    Self::Query { query, .. } => query.$parts(),
                    Self::Unnest { array, .. } => vec![array],
                    Self::Join { sides, on, .. } => sides.$iter().flat_map(Self::$parts).chain(on).collect(),
                }
            }
        }
    };
}

parts!(parts, iter);
parts!(parts_mut, iter_mut, mut);
