//! Calls of functions, aggregates and window functions.

use std::sync::LazyLock;

use regex::Regex;
use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    HavingBound, HavingBoundKind, NullTreatment, Spanned, WindowFrameBound, WindowSpec, WindowType,
};

use super::expression::first_computed;
use super::literals::{constant_text, is_null};
use super::query::Shape;
use super::templates::{Failing, Modifiers, Template, expand};
use super::{Result, Translator, clause, joined, quoted, structs};
use crate::sql::{identifier, literal};

/// Older names of the JSON functions.
const SYNONYMS: [(&str, &str); 5] = [
    ("json_extract_scalar", "json_value"),
    ("json_extract", "json_query"),
    ("json_extract_array", "json_query_array"),
    ("json_extract_string_array", "json_value_array"),
    ("regexp_substr", "regexp_extract"),
];
/// Those that give one of their arguments, whose type is then theirs.
const PASS_A_VALUE_ON: &str =
    "coalesce if ifnull nullif greatest least min max any_value array_agg first_value last_value abs";

pub fn function_name(function: &Function) -> String {
    function.name.to_string().replace('`', "").to_lowercase()
}

/// `None` if any is named, or a star.
pub fn plain_arguments(function: &Function) -> Option<Vec<&Expr>> {
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref argument)) = argument { Some(argument) } else { None }
    };
    match &function.args {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) => list.args.iter().map(plain).collect(),
        FunctionArguments::Subquery(_) => None,
    }
}

impl Translator {
    pub(super) fn call(&mut self, function: &Function) -> Result {
        let full_name = function_name(function);
        let name = full_name.strip_prefix("safe.").unwrap_or(&full_name);
        let name = SYNONYMS.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
        let star = Expr::value(sqlparser::ast::Value::Boolean(true));
        let arguments = match (&function.args, plain_arguments(function)) {
            (FunctionArguments::Subquery(query), _) if name == "array" => {
                return Ok(format!("(ARRAY({}))", self.query(query, Shape::Value)?));
            }
            (_, Some(arguments)) => arguments,
            (FunctionArguments::List(list), _)
                if name == "count" && list.args == [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] =>
            {
                vec![&star]
            }
            _ => return self.refuse(function, format!("{} with these arguments", name.to_uppercase())),
        };
        if let ("array", [only]) = (name, &arguments[..])
            && let Expr::Subquery(query) = only
        {
            return Ok(format!("(ARRAY({}))", self.query(query, Shape::Value)?));
        }
        if Template::of(name, arguments.len()).is_some_and(Template::is_aggregate) {
            return self.aggregate(name, function, &arguments, None);
        }
        match (full_name.starts_with("safe."), &function.over) {
            (_, Some(_)) => self.refuse(function, format!("the window function {}", name.to_uppercase())),
            (true, _) => self.safely(name, function, &arguments),
            (false, _) => self.scalar(name, function, &arguments, Failing::Raises),
        }
    }

    /// A call of an aggregate, on the rows that meet `filter`.
    pub(super) fn filtered_aggregate(&mut self, call: &Expr, filter: &str) -> Result {
        if let Expr::Function(function) = call {
            let name = function_name(function);
            let all_rows = Expr::value(sqlparser::ast::Value::Boolean(true));
            let arguments = plain_arguments(function).unwrap_or_else(|| vec![&all_rows]);
            if Template::of(&name, arguments.len()).is_some_and(Template::is_aggregate) {
                return self.aggregate(&name, function, &arguments, Some(filter));
            }
        }
        self.refuse(call, format!("{call} in PIVOT"))
    }

    pub(super) fn named_call(&mut self, name: &str, place: &Expr, arguments: &[&Expr]) -> Result {
        self.scalar(name, place, arguments, Failing::Raises)
    }

    /// Only the function's own errors become NULL, so its arguments are computed outside `try`.
    fn safely(&mut self, name: &str, function: &Function, arguments: &[&Expr]) -> Result {
        let holder = self.next_name("arguments");
        let mut fields = Vec::new();
        let mut names = Vec::new();
        let mut inner = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let is_plain = matches!(argument, Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            if is_plain || crate::sql::functions::keyword_argument(name, crate::sql::Dialect::GoogleSql) == Some(index)
            {
                inner.push((*argument).clone());
            } else {
                fields.push(format!("_{index}: {}", self.value(argument)?));
                names.push((format!("{holder}_{index}"), format!("{holder}._{index}")));
                inner.push(Expr::Identifier(format!("{holder}_{index}").as_str().into()));
            }
        }
        let call =
            self.binding(names, |own| own.scalar(name, function, &Vec::from_iter(&inner), Failing::GivesNull))?;
        Ok(match fields.is_empty() {
            true => format!("try({call})"),
            false => format!("(list_transform([{{{}}}], lambda {holder}: try({call}))[1])", fields.join(", ")),
        })
    }

    fn scalar(&mut self, name: &str, place: &impl Spanned, arguments: &[&Expr], failing: Failing) -> Result {
        if let Some(text) = self.time_function(name, place, arguments)? {
            return Ok(text);
        }
        match (name, arguments) {
            ("concat", _) => {
                return Ok(format!(
                    "({})",
                    arguments.iter().map(|part| self.as_text(part)).collect::<Result<Vec<_>>>()?.join(" || ")
                ));
            }
            ("last_day", [date, part]) if part.to_string().eq_ignore_ascii_case("month") => {
                return self.scalar(name, place, &[date], failing);
            }
            ("format", [format, values @ ..]) => return self.format(format, values),
            ("regexp_extract" | "regexp_extract_all", [text, pattern]) => {
                let groups = constant_text(pattern)
                    .and_then(|pattern| Regex::new(&pattern).ok())
                    .map(|pattern| pattern.captures_len() - 1);
                let Some(group @ 0..=1) = groups else {
                    return self.refuse(place, "a pattern that is computed, or has several groups,");
                };
                return Ok(expand(
                    &format!("_{name}"),
                    &[self.expression(text)?, self.expression(pattern)?, group.to_string()],
                    failing,
                ));
            }
            // The two differ in how a path quotes a key, and in what `*` means.
            (_, [_, path])
                if ["json_value", "json_query"].iter().any(|start| name.starts_with(start))
                    && constant_text(path).is_none_or(|path| path.contains(['\'', '*', '#'])) =>
            {
                return self.refuse(place, "a JSON path that is computed, or has quotes in brackets,");
            }
            _ => {}
        }
        if let Some(template) = Template::of(name, arguments.len())
            && !name.starts_with('_')
        {
            return Ok(template.fill(&self.arguments(name, template, arguments)?, failing, &Modifiers::default()));
        }
        let path: Vec<&str> = name.split('.').collect();
        let is_own = match path[..] {
            [_] => self.temporary_functions.contains(name),
            [family, ..] => {
                !["net", "ml", "ai", "hll_count", "kll_quantiles", "keys", "aead", "bqutil", "fhoffa", "obj"]
                    .contains(&family)
            }
            [] => false,
        };
        if !is_own {
            let is_known = super::templates::names().any(|known| known == name);
            let form = if is_known {
                format!(" with {}", crate::wording::count(arguments.len(), "argument"))
            } else {
                String::new()
            };
            return self.refuse(place, format!("{}{form}", name.to_uppercase()));
        }
        let path = Vec::from_iter(path[path.len().saturating_sub(2)..].iter().map(|part| identifier(part))).join(".");
        Ok(format!("({path}({}))", joined(arguments, |argument| self.value(argument))?))
    }

    fn arguments(&mut self, name: &str, template: Template, arguments: &[&Expr]) -> Result<Vec<String>> {
        let computed = first_computed(arguments.iter().copied().skip(usize::from(name == "if")));
        let each = arguments.iter().enumerate().map(|(index, argument)| match template.constant_type(index) {
            Some(data_type) => self.typed(argument, data_type),
            None if crate::sql::functions::lists(PASS_A_VALUE_ON, name) => self.alternative(argument, computed),
            None if matches!(name, "lag" | "lead") && index == 2 => {
                self.expression(structs::by_place(argument, arguments[0]).as_ref().unwrap_or(argument))
            }
            None => self.expression(argument),
        });
        each.collect()
    }

    /// BigQuery gives a string or NULL the type that its place asks for.
    pub(super) fn typed(&mut self, argument: &Expr, data_type: &str) -> Result {
        let text = self.expression(argument)?;
        Ok(if constant_text(argument).is_some() || is_null(argument) {
            format!("CAST({text} AS {data_type})")
        } else {
            text
        })
    }

    fn format(&mut self, format: &Expr, values: &[&Expr]) -> Result {
        static SPECIFIER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"%([-+ 0#]*\d*(?:\.\d+)?)(.)").expect("valid pattern"));
        let Some(text) = constant_text(format) else { return self.refuse(format, "a format that is computed") };
        let specifiers: Vec<_> = SPECIFIER.captures_iter(&text).filter(|found| &found[2] != "%").collect();
        if specifiers.len() != values.len() {
            return self.refuse(format, "a format with more or fewer places than values");
        }
        let mut arguments =
            vec![literal(&SPECIFIER.replace_all(&text, |found: &regex::Captures<'_>| found[0].replace('t', "s")))];
        for (specifier, value) in specifiers.iter().zip(values) {
            arguments.push(match &specifier[2] {
                "d" | "i" | "s" | "x" | "X" => self.expression(value)?,
                "f" | "e" | "g" => format!("CAST({} AS DOUBLE)", self.expression(value)?),
                "t" => format!("coalesce({}, 'NULL')", self.as_text(value)?),
                _ => return self.refuse(format, format!("the format {}", &specifier[0])),
            });
        }
        Ok(format!("printf({})", arguments.join(", ")))
    }

    fn aggregate<'a>(
        &mut self,
        mut name: &str,
        function: &'a Function,
        arguments: &[&'a Expr],
        filter: Option<&str>,
    ) -> Result {
        let mut arguments = arguments.to_vec();
        let mut modifiers = Modifiers::default();
        let mut limit = None;
        let ignores_nulls = function.null_treatment == Some(NullTreatment::IgnoreNulls);
        if name == "percentile_cont" && function.null_treatment.is_some() && !ignores_nulls {
            return self.refuse(function, "PERCENTILE_CONT with RESPECT NULLS");
        }
        if let FunctionArguments::List(list) = &function.args {
            modifiers.before_arguments =
                if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) { "DISTINCT " } else { "" };
            for part in &list.clauses {
                match part {
                    FunctionArgumentClause::OrderBy(keys) => {
                        modifiers.after_arguments = clause("ORDER BY", Some(self.ordering(keys)))?
                    }
                    FunctionArgumentClause::Limit(most) if matches!(name, "array_agg" | "string_agg") => {
                        limit = Some(self.expression(most)?)
                    }
                    FunctionArgumentClause::Having(HavingBound(kind, key)) if name == "any_value" => {
                        name = if *kind == HavingBoundKind::Max { "max_by" } else { "min_by" };
                        arguments.push(key);
                    }
                    other => return self.refuse(function, format!("{} with {other}", name.to_uppercase())),
                }
            }
        }
        let template = |name, count| Template::of(name, count).expect("the aggregate is listed");
        let arguments = self.arguments(name, template(name, arguments.len()), &arguments)?;
        let mut filters = Vec::from_iter(filter.map(str::to_owned));
        if name == "array_agg" && ignores_nulls || name == "array_concat_agg" || name == "string_agg" && limit.is_some()
        {
            filters.push(format!("{} IS NOT NULL", arguments[0]));
        } else if ignores_nulls && name.ends_with("_value") {
            modifiers.after_arguments += " IGNORE NULLS";
        }
        if !filters.is_empty() {
            modifiers.after_call = format!(" FILTER (WHERE {})", filters.join(" AND "));
        }
        modifiers.after_call += &match &function.over {
            None => String::new(),
            Some(WindowType::NamedWindow(name)) => format!(" OVER {}", quoted(name)),
            Some(WindowType::WindowSpec(window)) => format!(" OVER {}", self.window(window)?),
        };
        let Some(limit) = limit else {
            return Ok(template(name, arguments.len()).fill(&arguments, Failing::Raises, &modifiers));
        };
        let list = format!("({}[1:{limit}])", template("array_agg", 1).fill(&arguments, Failing::Raises, &modifiers));
        Ok(if name == "array_agg" {
            list
        } else {
            format!("array_to_string({list}, {})", arguments.get(1).map_or("','", String::as_str))
        })
    }

    pub(super) fn window(&mut self, window: &WindowSpec) -> Result {
        let mut text = window.window_name.as_ref().map(quoted).unwrap_or_default();
        text += &clause("PARTITION BY", Some(joined(&window.partition_by, |key| self.expression(key))))?;
        text += &clause("ORDER BY", Some(self.ordering(&window.order_by)))?;
        if let Some(frame) = &window.window_frame {
            let mut bound = |bound: &WindowFrameBound| match bound {
                WindowFrameBound::Preceding(Some(distance)) => Ok(format!("{} PRECEDING", self.expression(distance)?)),
                WindowFrameBound::Following(Some(distance)) => Ok(format!("{} FOLLOWING", self.expression(distance)?)),
                other => Result::Ok(other.to_string()),
            };
            let end = frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
            text += &format!(" {} BETWEEN {} AND {}", frame.units, bound(&frame.start_bound)?, bound(end)?);
        }
        Ok(format!("({text})"))
    }
}
