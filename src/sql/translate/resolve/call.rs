//! Calls: picks the form of a function that fits its arguments, and writes out what that form means.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Resolver;
use super::coercion::{cost, elements_of, supertype};
use crate::sql::translate::signatures::{self, KeywordMeaning, Meaning, Pattern, Signature};
use crate::sql::translate::syntax::{self, Call, Failing};
use crate::sql::translate::tree::{Expr, Form};
use crate::sql::translate::types::{Field, Type};
use crate::sql::translate::{Result, print};
use crate::sql::{comma_list, functions, identifier};

/// Google's own functions with a dot in their name. Any other such name is the project's.
const FAMILIES: &str = "net ml ai hll_count kll_quantiles keys aead bqutil fhoffa obj bq";

/// A form of a function, with its arguments as it takes them.
pub struct Chosen {
    pub signature: &'static Signature,
    pub arguments: Vec<Expr>,
    pub result: Type,
}

/// How well some arguments fit a form, and the type that `T` then stands for.
fn fit(signature: &Signature, arguments: &[Expr]) -> Option<(u32, Type)> {
    let left_out = signature.parameters.get(arguments.len()..).unwrap_or_default();
    if left_out.iter().any(|parameter| parameter.default.is_none()) {
        return None;
    }
    let mut total = 0;
    let mut shared = Vec::new();
    for (place, argument) in arguments.iter().enumerate() {
        match (&signature.parameter(place)?.pattern, &argument.form) {
            (pattern, Form::Name(word)) if argument.data_type == Type::Keyword => {
                pattern.meaning_of(word)?;
            }
            (Pattern::Exact(wanted), _) => total += cost(argument, wanted)?,
            (Pattern::Shared, _) => shared.push(argument.clone()),
            (Pattern::ArrayOfShared, _) => shared.extend(elements_of(argument)?),
            (Pattern::Positive, _) if argument.as_integer().is_some_and(|value| (1..1 << 31).contains(&value)) => {}
            (Pattern::Any, _) => {}
            _ => return None,
        }
    }
    let data_type = supertype(&shared)?;
    Some((total + shared.iter().map(|value| cost(value, &data_type)).sum::<Option<u32>>()?, data_type.settled()))
}

fn type_for(pattern: &Pattern, shared: &Type) -> Option<Type> {
    match pattern {
        Pattern::Exact(data_type) => Some(data_type.clone()),
        Pattern::Shared => Some(shared.clone()),
        Pattern::ArrayOfShared => Some(Type::array_of(shared.clone())),
        Pattern::CountsOfShared => {
            let field = |name: &str, data_type| Field { name: Some(name.to_owned()), data_type };
            Some(Type::array_of(Type::Struct([field("value", shared.clone()), field("count", Type::Int64)].into())))
        }
        _ => None,
    }
}

/// The template with only the operands that it names.
pub fn filled(data_type: Type, sql: Cow<'static, str>, mut operands: Vec<Expr>) -> Expr {
    let marks = Vec::from_iter(print::OPERAND.captures_iter(&sql).map(|mark| mark[1].parse::<usize>().ok()));
    for (operand, place) in operands.iter_mut().zip(1..) {
        if !marks.contains(&None) && !marks.contains(&Some(place)) {
            *operand = Expr::null(Type::Null);
        }
    }
    if sql == "$1" { Expr { data_type, ..operands.swap_remove(0) } } else { Expr::template(data_type, sql, operands) }
}

impl Resolver<'_> {
    pub(super) fn call(&mut self, at: usize, call: &Call) -> Result<Expr> {
        let path = Vec::from_iter(call.name.split('.').map(str::to_owned));
        if let Some(routine) = self.routine(&path) {
            return self.call_routine(&routine, &call.arguments);
        } else if call.name.starts_with('_') && call.name != "_interval_of_text" && self.inlined == 0 {
            return self.refuse(call.name.to_uppercase());
        } else if call.name == "grouping" || signatures::of(&call.name).iter().any(Signature::is_aggregate) {
            return self.aggregate(at, call);
        }
        let arguments = self.arguments(call)?;
        self.move_to(at);
        if call.over.is_some() || call.is_distinct || !call.order.is_empty() {
            return self.refuse(format!("the aggregate {}", call.name.to_uppercase()));
        } else if path.len() > 1 && !functions::lists(FAMILIES, &path[0]) {
            // No action defines it, so it may be a macro that the warehouse has.
            let name = itertools::join(path[path.len() - 2..].iter().map(|part| identifier(part)), ".");
            return Ok(Expr::template(Type::Unknown, format!("{}($*)", name.replace('$', "")), arguments));
        }
        match call.failing {
            Failing::Raises => self.apply(&call.name, arguments),
            Failing::GivesNull => self.safely(&call.name, arguments),
        }
    }

    /// Only the function's own errors become NULL, so its arguments are computed before it.
    pub(super) fn safely(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        self.sharing_all(arguments, &mut |own, arguments| {
            let outer = std::mem::replace(&mut own.failing, Failing::GivesNull);
            let result = own.apply(name, arguments).and_then(|result| own.within_range(result));
            own.failing = outer;
            result.map(|result| Expr::template(result.data_type.clone(), "try($1)", [result]))
        })
    }

    /// In the order of the function's parameters.
    pub(super) fn arguments(&mut self, call: &Call) -> Result<Vec<Expr>> {
        let forms = signatures::of(&call.name);
        let mut arguments = Vec::new();
        for (place, argument) in call.arguments.iter().enumerate() {
            let takes_keyword = |form: &Signature| form.parameter(place).is_some_and(|own| own.pattern.is_keyword());
            let value = if forms.iter().any(takes_keyword) {
                self.keyword(&argument.value)?
            } else {
                self.expression(&argument.value)?
            };
            let (Some(name), false) = (argument.name.as_deref(), forms.is_empty()) else {
                arguments.push(value);
                continue;
            };
            let place_in =
                |form: &'static Signature| Some((form, form.parameters.iter().position(|own| own.name == Some(name))?));
            let Some((form, place)) = forms.iter().find_map(place_in) else {
                return self.refuse(format!("{} with the argument {name}", call.name.to_uppercase()));
            };
            self.add_defaults(form, &mut arguments, place + 1)?;
            match arguments.get_mut(place) {
                Some(default) => *default = value,
                None => return self.invalid(format!("{} lacks an argument", call.name.to_uppercase())),
            }
        }
        Ok(arguments)
    }

    fn keyword(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        match &expr.form {
            // A listed definition passes on the keyword that it was given.
            syntax::Form::Name(word) if word.len() == 1 => self.name(word),
            syntax::Form::Name(word) => Ok(Expr::name(Type::Keyword, word.to_lowercase())),
            syntax::Form::Call(week) if week.name == "week" && week.arguments.len() == 1 => {
                self.keyword(&week.arguments[0].value)
            }
            _ => self.expression(expr),
        }
    }

    fn add_defaults(&mut self, form: &Signature, arguments: &mut Vec<Expr>, count: usize) -> Result<()> {
        for parameter in form.parameters.iter().take(count).skip(arguments.len()) {
            let Some(default) = &parameter.default else { break };
            let is_keyword = parameter.pattern.is_keyword();
            arguments.push(
                self.inlining(
                    Vec::new(),
                    |own| if is_keyword { own.keyword(default) } else { own.expression(default) },
                )?,
            );
        }
        Ok(())
    }

    pub fn apply(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let special = match name {
            "and" | "or" | "=" | "in" | "in unnest" => self.comparison(name, &arguments)?,
            "concat" | "||" | "format" | "error" | "typeof" => Some(self.text_function(name, arguments.clone())?),
            "array_to_string" if matches!(&arguments[..], [_, delimiter] if delimiter.as_text().is_some()) => {
                Some(self.listed("_joined", arguments.clone())?)
            }
            "[offset]" | "[ordinal]" | "[]" if matches!(arguments[0].data_type, Type::Struct(_)) => {
                Some(self.field_at(name, &arguments)?)
            }
            _ if name.contains("json") => self.json_function(name, &arguments)?,
            _ => self.time_function(name, &arguments)?,
        };
        special.map_or_else(|| self.listed(name, arguments), Ok)
    }

    /// As `functions.txt` has it.
    pub(super) fn listed(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let Chosen { signature, arguments, result } = self.choose(name, arguments)?;
        match &signature.meaning {
            Meaning::DuckDb(sql) => Ok(filled(result, self.with_failures(sql), arguments)),
            Meaning::GoogleSql(sql, parsed) => {
                let locals = ('a'..='z').map(String::from).zip(arguments).collect();
                let definition = parsed.get_or_init(|| signatures::listed_expression(sql));
                Ok(Expr { data_type: result, ..self.inlining(locals, |own| own.expression(definition))? })
            }
        }
    }

    pub(super) fn with_failures(&self, sql: &'static str) -> Cow<'static, str> {
        static MARK: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"FAIL\(('[^']*'|\$1)\)|\b(CAST|RUN|strptime)\(").expect("valid pattern"));
        MARK.replace_all(sql, |mark: &Captures<'_>| match (&mark[0], self.failing) {
            ("CAST(" | "strptime(", Failing::Raises) => mark[0].to_owned(),
            ("CAST(", Failing::GivesNull) => "TRY_CAST(".to_owned(),
            ("strptime(", Failing::GivesNull) => "try_strptime(".to_owned(),
            ("RUN(", Failing::Raises) => "googlesql(".to_owned(),
            ("RUN(", Failing::GivesNull) => "googlesql_safe(".to_owned(),
            (_, Failing::Raises) => print::failure(&mark[1]),
            (_, Failing::GivesNull) => "NULL".to_owned(),
        })
    }

    pub(super) fn choose(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Chosen> {
        let forms = signatures::of(name);
        if forms.is_empty() {
            return self.refuse(name.to_uppercase());
        }
        // A string given to TIMESTAMP_TRUNC is a TIMESTAMP, though that function takes other times too.
        let own_type =
            name.split_once('_').and_then(|(first, last)| Type::scalar_named(first).or(Type::scalar_named(last)));
        let own_type = own_type.map(Pattern::Exact);
        let is_foreign =
            |form: &Signature| !form.parameters.iter().any(|parameter| Some(&parameter.pattern) == own_type.as_ref());
        let fitting = Vec::from_iter(forms.iter().filter_map(|form| Some((form, fit(form, &arguments)?))));
        let Some((signature, (_, shared))) = fitting.iter().min_by_key(|(form, (cost, _))| (*cost, is_foreign(form)))
        else {
            return self.refuse_arguments(name, &arguments);
        };
        tracing::trace!("{name} takes the form {:?}", signature.place);
        let mut result = type_for(&signature.result, shared).unwrap_or(Type::Unknown);
        let is_in_doubt = fitting.iter().any(|(other, _)| other.result != signature.result);
        if is_in_doubt && arguments.iter().any(|argument| argument.data_type == Type::Unknown) {
            result = Type::Unknown;
        }
        self.add_defaults(signature, &mut arguments, signature.parameters.len())?;
        let mut taken = Vec::new();
        for (place, argument) in arguments.into_iter().enumerate() {
            let pattern = &signature.parameter(place).expect("the form fits").pattern;
            let keyword = if let Form::Name(word) = &argument.form { pattern.meaning_of(word) } else { None };
            taken.push(match (keyword, type_for(pattern, shared)) {
                (Some(KeywordMeaning::Number(number)), _) => Expr::integer(number),
                (_, Some(_)) if argument.data_type == Type::Unknown => argument,
                (_, Some(wanted)) => self.cast(argument, &wanted)?,
                (_, None) => self.settled(argument)?,
            });
        }
        Ok(Chosen { signature, arguments: taken, result })
    }

    pub(super) fn refuse_arguments<T>(&self, name: &str, arguments: &[Expr]) -> Result<T> {
        let described = |argument: &Expr| match &argument.form {
            Form::Name(word) if argument.data_type == Type::Keyword => word.to_uppercase(),
            _ => format!("{:.80}", argument.data_type.to_string()),
        };
        let name = name.trim_start_matches('_').to_uppercase();
        self.invalid(format!(
            "{name} has no form for ({}) that is translated to DuckDB",
            comma_list(arguments.iter().map(described))
        ))
    }
}
