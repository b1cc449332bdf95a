//! Resolves an expression to the columns that it reads.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget,
    NamedWindowExpr, ObjectName, Query, SetExpr, Value as Literal, Values, VisitMut, VisitorMut, WindowSpec,
    WindowType,
};

use super::scope::{Resolver, Value};
use super::{Trace, Unproved, unproved};
use crate::sql::Dialect;
use crate::sql::functions::{self, Function as FunctionKind};

/// Functions that see what their arguments are called, so that a renamed column gives another value.
const READS_NAMES: &str = "alias struct_pack struct_insert struct_update union_value row list_zip array_zip make_type";

/// An expression that is built up through many aliases can double at each.
const LONGEST_VALUE: usize = 1 << 20;

pub fn lower(name: &Ident) -> String {
    name.value.to_ascii_lowercase()
}

pub fn parts_of(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(lower).collect()
}

pub fn unwrapped(mut expression: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expression {
        expression = inner;
    }
    expression
}

/// The name that the engine gives a column with no alias, where it follows from the text.
pub fn implied_name(expression: &Expr) -> Option<String> {
    match unwrapped(expression) {
        Expr::Identifier(name) => Some(lower(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(lower),
        _ => None,
    }
}

impl Resolver<'_> {
    pub fn value(&mut self, expression: &Expr) -> Result<Value, Unproved> {
        let written = unwrapped(expression);
        let mut expression = written.clone();
        let data_type = match &expression {
            Expr::Cast { data_type, .. } => engine_spelling(data_type),
            _ => None,
        };
        let mut walk = Walk {
            resolver: self,
            value: Value::default(),
            resolved: Vec::new(),
            lambda_parameters: Vec::new(),
            aggregate_depth: 0,
        };
        if let ControlFlow::Break(construct) = expression.visit(&mut walk) {
            return Err(construct);
        }
        let Walk { mut value, mut resolved, .. } = walk;
        let shape = expression.to_string();
        if shape == hole(0) {
            return Ok(resolved.swap_remove(0));
        }
        // A key is sent to the engine as it is printed here.
        value.is_opaque = value.is_opaque || !self.text.contains(&written.to_string(), self.dialect);
        value.trace.absorb("shape", &Trace::labelled(&shape));
        value.text = shape
            .split(HOLE_MARK)
            .enumerate()
            .map(|(index, piece)| match piece.parse::<usize>().ok().and_then(|hole| resolved.get(hole)) {
                Some(part) if index % 2 == 1 && part.as_column().is_some() => part.text.clone(),
                Some(part) if index % 2 == 1 => format!("({})", part.text),
                _ => piece.to_owned(),
            })
            .collect();
        if value.text.len() > shape.len() + LONGEST_VALUE {
            return unproved("an expression that its aliases make too long");
        }
        let here = self.scopes.len() - 1;
        if value.aggregates && value.depths.is_some_and(|(_, innermost)| innermost < here) {
            return unproved("an aggregate of an outer query's columns");
        }
        value.data_type = data_type;
        Ok(value)
    }
}

fn engine_spelling(data_type: &DataType) -> Option<String> {
    match data_type.to_string().to_ascii_uppercase().as_str() {
        "INT" => Some("INTEGER".to_owned()),
        "TEXT" => Some("VARCHAR".to_owned()),
        name @ ("DATE" | "TIMESTAMP" | "VARCHAR" | "INTEGER" | "BIGINT") => Some(name.to_owned()),
        _ => None,
    }
}

const HOLE_MARK: char = '\u{2}';

/// Stands in the printed expression for its n-th resolved name.
fn hole(index: usize) -> String {
    format!("{HOLE_MARK}{index}{HOLE_MARK}")
}

/// Replaces names by holes and empties subqueries, which leaves the expression's bare shape.
struct Walk<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    value: Value,
    resolved: Vec<Value>,
    lambda_parameters: Vec<String>,
    aggregate_depth: usize,
}

impl Walk<'_, '_> {
    fn include(&mut self, part: Value) -> String {
        self.value.include(&part);
        self.value.reads_row |= part.reads_row && self.aggregate_depth == 0;
        self.resolved.push(part);
        hole(self.resolved.len() - 1)
    }

    fn name(&mut self, parts: &[String]) -> Result<Expr, Unproved> {
        let is_parameter = self.lambda_parameters.contains(&parts[0]);
        let (start, length) = match self.resolver.lookup(parts) {
            Some((part, length)) => (self.include(part), length),
            None if is_parameter => (String::new(), 0),
            None if functions::is_clock_keyword(&parts[0]) => {
                self.value.trace.volatile = Some(parts[0].clone());
                (String::new(), 0)
            }
            None => return unproved(format!("the name {}", parts.join("."))),
        };
        // A lambda's parameter may or may not hide the column, so its name stays in the shape.
        let fields = parts[if is_parameter { 0 } else { length }..]
            .iter()
            .map(|field| format!(".{}", self.resolver.dialect.identifier(field)));
        Ok(verbatim(start + &fields.collect::<String>()))
    }

    fn access(&mut self, root: &mut Expr, chain: &mut Vec<AccessExpr>) -> Result<(), Unproved> {
        let field = |access: &AccessExpr| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(lower(name)),
            _ => None,
        };
        if let Expr::Identifier(first) = root {
            let parts: Vec<String> = std::iter::once(lower(first)).chain(chain.iter().map_while(field)).collect();
            chain.drain(..parts.len() - 1);
            *root = self.name(&parts)?;
        }
        for access in chain {
            if let Some(name) = field(access) {
                *access = AccessExpr::Dot(verbatim(self.resolver.dialect.identifier(&name)));
            }
        }
        Ok(())
    }

    fn call(&mut self, function: &mut Function) -> Result<(), Unproved> {
        let mut parts = parts_of(&function.name);
        let dialect = self.resolver.dialect;
        let name = match dialect {
            Dialect::DuckDb => parts.pop().unwrap_or_default(),
            Dialect::GoogleSql => std::mem::take(&mut parts).join("."),
        };
        // `column.lower()` passes the column as the first argument.
        let receiver = if parts.is_empty() { String::new() } else { format!("{}.", self.name(&parts)?) };
        function.name = ObjectName::from(vec![Ident::new(receiver + &name)]);

        if let FunctionArguments::List(list) = &mut function.args {
            let keyword = functions::keyword_argument(&name, dialect).and_then(|place| list.args.get_mut(place));
            if let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(keyword))) = keyword {
                *keyword = Expr::value(Literal::Number(keyword.to_string().to_ascii_uppercase(), false));
            }
            for argument in &mut list.args {
                match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => {}
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(_)) => {}
                    FunctionArg::Named { name: parameter, arg: FunctionArgExpr::Expr(_), operator } => {
                        // Outside a table function, `a = b` compares the column `a`.
                        if operator.to_string() == "=" {
                            *parameter = Ident::new(self.name(&[lower(parameter)])?.to_string());
                        }
                    }
                    _ => return unproved(format!("a star in {name}()")),
                }
            }
        }

        let kind = functions::classify(&name, dialect);
        self.value.is_opaque |=
            kind != FunctionKind::Scalar || function.over.is_some() || functions::lists(READS_NAMES, &name);
        match kind {
            _ if name == "columns" => return unproved("COLUMNS()"),
            FunctionKind::Scalar => {}
            FunctionKind::Aggregate => self.value.aggregates |= function.over.is_none(),
            FunctionKind::Expanding => self.value.expands = true,
            FunctionKind::Clock | FunctionKind::Random => self.value.trace.volatile = Some(format!("{name}()")),
            // A macro can hide an aggregate, an UNNEST or the clock.
            FunctionKind::Unknown => {
                self.value.expands = true;
                self.resolver.blocker.get_or_insert_with(|| format!("the function {name}(), which is not known"));
            }
        }
        self.aggregate_depth += usize::from(is_plain_aggregate(function, dialect));
        if let Some(window) = function.over.take() {
            let window = self.window(window)?;
            let partitioning =
                window.partition_by.iter().map(|by| self.resolver.value(by)).collect::<Result<_, _>>()?;
            self.resolver.scope().partitionings.push(partitioning);

            function.over = Some(WindowType::WindowSpec(window));
        }
        Ok(())
    }

    /// The window with every named window that it builds on written out.
    fn window(&mut self, window: WindowType) -> Result<WindowSpec, Unproved> {
        let mut spec = match window {
            WindowType::WindowSpec(spec) => spec,
            WindowType::NamedWindow(name) => {
                WindowSpec { window_name: Some(name), partition_by: vec![], order_by: vec![], window_frame: None }
            }
        };
        let mut earlier = self.resolver.scope().named_windows.clone();
        while let Some(name) = spec.window_name.take() {
            let Some(position) = earlier.iter().position(|definition| lower(&definition.0) == lower(&name)) else {
                return unproved(format!("the window {name}"));
            };
            match earlier.remove(position).1 {
                NamedWindowExpr::NamedWindow(base) => spec.window_name = Some(base),
                NamedWindowExpr::WindowSpec(base) => {
                    spec.window_name = base.window_name;
                    spec.partition_by.extend(base.partition_by);
                    spec.order_by.extend(base.order_by);
                    spec.window_frame = spec.window_frame.or(base.window_frame);
                }
            }
        }
        Ok(spec)
    }

    fn enter(&mut self, expression: &mut Expr) -> Result<(), Unproved> {
        match expression {
            Expr::Identifier(name) => *expression = self.name(&[lower(name)])?,
            Expr::CompoundIdentifier(parts) => *expression = self.name(&parts.iter().map(lower).collect::<Vec<_>>())?,
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Expr::Function(function) => self.call(function)?,
            // `column -> 'field'` also parses as a lambda, so a parameter may be a column.
            Expr::Lambda(lambda) => {
                self.value.is_opaque = true;
                for parameter in lambda.params.iter().map(|parameter| lower(&parameter.name)) {
                    self.lambda_parameters.push(parameter.clone());
                    self.name(&[parameter])?;
                }
            }
            Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => return unproved("a star within an expression"),
            Expr::JsonAccess { .. } | Expr::Prefixed { .. } | Expr::In { target: InTarget::Table { .. }, .. } => {
                return unproved(format!("the expression {expression}"));
            }
            Expr::Value(literal) if matches!(&literal.value, Literal::Placeholder(text) if !text.starts_with([HOLE_MARK, '.', '"', '`'])) =>
            {
                return unproved(format!("the parameter {literal}"));
            }
            // The parser can print two such strings alike.
            Expr::Value(literal) => {
                let text = literal.value.clone().into_string().unwrap_or_default();
                let is_escaped = self.resolver.is_google() && !literal.to_string().starts_with('R');
                self.value.is_opaque |=
                    text.contains(['\'', '"']) || text.contains(char::is_control) || is_escaped && text.contains('\\');
            }
            // A struct's fields can take their names from its columns.
            Expr::Collate { .. } | Expr::Struct { .. } | Expr::Tuple(_) => self.value.is_opaque = true,
            _ => {}
        }
        Ok(())
    }

    fn subquery(&mut self, query: &mut Query) -> Result<(), Unproved> {
        let relation = self.resolver.query(query)?;
        let mut result = self.resolver.whole_row(&relation);

        result.trace.absorb("rows", &relation.rows);
        self.include(result);
        let empty = Values { explicit_row: false, value_keyword: false, rows: Vec::new() };
        *query.body = SetExpr::Values(empty);
        query.with = None;
        query.order_by = None;
        query.limit_clause = None;
        query.fetch = None;
        Ok(())
    }
}

fn is_plain_aggregate(function: &Function, dialect: Dialect) -> bool {
    function.over.is_none() && functions::classify(&function.name.to_string(), dialect) == FunctionKind::Aggregate
}

/// A leaf that prints as `text`, and that the walk does not take for a name.
fn verbatim(text: String) -> Expr {
    Expr::Value(Literal::Placeholder(text).with_empty_span())
}

fn flow(result: Result<(), Unproved>) -> ControlFlow<Unproved> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Walk<'_, '_> {
    type Break = Unproved;

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Unproved> {
        flow(self.enter(expression))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Unproved> {
        if matches!(expression, Expr::Function(function) if is_plain_aggregate(function, self.resolver.dialect)) {
            self.aggregate_depth -= 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Unproved> {
        flow(self.subquery(query))
    }
}
