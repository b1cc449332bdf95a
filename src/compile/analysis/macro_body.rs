//! A macro's body with a call's arguments put in, which shows what that call reads.

use crate::sql::references::dotted_name;
use crate::sql::tokens::{self, Kind, Token};

/// One overload of a macro.
#[derive(Clone, Debug, PartialEq)]
pub struct MacroBody {
    /// Each with its default, which is empty if it has none.
    parameters: Vec<(String, Vec<Token>)>,
    tokens: Vec<Token>,
}

impl MacroBody {
    /// `definition` starts at the macro's name.
    pub fn all_in(definition: &[Token]) -> Vec<Self> {
        let rest = &definition[dotted_name(definition).len()..];
        // A table macro's query has commas of its own, so an overload is known by its start.
        let starts_overload = |index: &usize| {
            let follows = |offset: usize| rest.get(tokens::closing(rest, *index) + offset);
            let is_first = *index == 0;
            let is_further = !is_first && rest[index - 1].is(",") && is_parameter_list(tokens::inside(rest, *index));
            rest[*index].is("(") && (is_first || is_further) && follows(1).is_some_and(|word| word.is("as"))
        };
        let mut starts: Vec<usize> = (0..rest.len()).filter(starts_overload).collect();
        starts.push(rest.len() + 1);
        let overload = |pair: &[usize]| {
            let parameters =
                tokens::split_at_commas(tokens::inside(rest, pair[0])).into_iter().filter_map(|parameter| {
                    let default = parameter.splitn(2, is_assignment).nth(1).unwrap_or_default();
                    Some((parameter.first()?.value.to_ascii_lowercase(), default.to_vec()))
                });
            let body = rest.get(tokens::closing(rest, pair[0]) + 2..pair[1] - 1).unwrap_or_default();
            let tokens = body.iter().skip_while(|word| word.is("table")).cloned().collect();
            Self { parameters: parameters.collect(), tokens }
        };
        starts.windows(2).map(overload).collect()
    }

    /// A parameter that `arguments` has no value for becomes one that cannot be told.
    pub fn applied(&self, arguments: &[&[Token]]) -> Vec<Token> {
        let mut applied = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            let is_field = index > 0 && self.tokens[index - 1].is(".");
            let is_named = |(name, _): &(String, Vec<Token>)| token.value.eq_ignore_ascii_case(name);
            match self.parameters.iter().position(is_named) {
                Some(position) if token.is_name() && !is_field && self.is_value(index) => {
                    match self.argument(position, arguments) {
                        [] => applied.push(Token { kind: Kind::Other, value: "?".to_owned(), ..token.clone() }),
                        value => applied.extend_from_slice(value),
                    }
                }
                _ => applied.push(token.clone()),
            }
        }
        applied
    }

    /// A table, a function or an option can have a parameter's name.
    fn is_value(&self, index: usize) -> bool {
        let names_table = index > 0 && self.tokens[index - 1].is_any(&["from", "join"]);
        !names_table && !self.tokens.get(index + 1).is_some_and(|next| next.is("(") || is_assignment(next))
    }

    fn argument<'a>(&'a self, position: usize, arguments: &[&'a [Token]]) -> &'a [Token] {
        let (name, default) = &self.parameters[position];
        let is_named = |argument: &&&[Token]| argument.get(1).is_some_and(is_assignment);
        let named = arguments.iter().filter(is_named).find(|argument| argument[0].value.eq_ignore_ascii_case(name));
        match (named, arguments.get(position)) {
            (Some(argument), _) => &argument[2..],
            (None, Some(argument)) if !is_named(&argument) => argument,
            _ => default,
        }
    }
}

fn is_assignment(token: &Token) -> bool {
    token.is_any(&[":=", "=>"])
}

fn is_parameter_list(inside: &[Token]) -> bool {
    tokens::split_at_commas(inside).iter().all(|parameter| match parameter {
        [name] => name.is_name(),
        [name, next, ..] => {
            name.is_name() && !name.is_any(&["select", "from", "with"]) && (next.is_name() || is_assignment(next))
        }
        [] => false,
    })
}
