//! The functions and operators that `functions.txt` lists, each form with its types and its meaning.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use super::parse;
use super::syntax::Expr;
use super::types::Type;
use crate::sql::functions::lists;

const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const MICROSECONDS: [(&str, i64); 6] = [
    ("microsecond", 1),
    ("millisecond", 1000),
    ("second", 1_000_000),
    ("minute", 60_000_000),
    ("hour", 3_600_000_000),
    ("day", 86_400_000_000),
];

pub struct Signature {
    /// Its line in `functions.txt`, and which of that line's types it is for.
    pub place: (usize, usize),
    pub parameters: Vec<Parameter>,
    /// Whether the last parameter can be given again and again.
    pub repeats: bool,
    pub result: Pattern,
    pub meaning: Meaning,
}

pub struct Parameter {
    pub name: Option<&'static str>,
    pub pattern: Pattern,
    pub default: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Exact(Type),
    /// The one type to which all such arguments can be brought.
    Shared,
    ArrayOfShared,
    /// What `APPROX_TOP_COUNT` gives.
    CountsOfShared,
    Any,
    /// An integer constant above zero.
    Positive,
    /// One of these words, which spaces separate.
    Keyword(String),
    /// A week, which stands for the day on which it starts, with Sunday as 0.
    Week,
    /// A part of a time of fixed length, which stands for its microseconds.
    Unit,
}

pub enum Meaning {
    DuckDb(&'static str),
    /// In other functions, with the arguments named `a`, `b` and so on.
    GoogleSql(&'static str, OnceLock<Expr>),
}

/// The lines that have each name. They are read when it is first called.
type Forms = (Vec<(usize, &'static str)>, OnceLock<Vec<Signature>>);

static ALL: LazyLock<HashMap<&str, Forms>> = LazyLock::new(|| {
    let mut all: HashMap<&str, Forms> = HashMap::new();
    for (number, line) in (1..).zip(include_str!("functions.txt").lines()).filter(|(_, line)| !line.starts_with('#')) {
        let Some((names, form)) = line.split_once('(') else { continue };
        names.split(", ").for_each(|name| all.entry(name).or_default().0.push((number, form)));
    }
    all
});

pub fn of(name: &str) -> &'static [Signature] {
    ALL.get(name).map_or(&[], |(lines, read)| {
        read.get_or_init(|| lines.iter().flat_map(|(number, line)| forms_in(*number, line)).collect())
    })
}

/// A first parameter such as `INT64|FLOAT64` makes a form for each type, which `SAME` then stands for.
fn forms_in(number: usize, line: &'static str) -> Vec<Signature> {
    let (parameters, rest) = line.split_once(") ").expect("a form has parameters");
    let (result, rest) = rest.split_once(' ').expect("a form has a result");
    let repeats = parameters.ends_with("...");
    let parameters = Vec::from_iter(parameters.trim_end_matches("...").split(", ").filter(|text| !text.is_empty()));
    let choices = parameters.first().filter(|first| first.starts_with(char::is_uppercase) && first.contains('|'));
    let form = |(choice, same): (usize, &str)| {
        let pattern = |text: &str| match choices {
            Some(choices) if text == *choices => Pattern::read(same),
            _ => Pattern::read(&text.replace("SAME", same)),
        };
        let parameter = |text: &&'static str| {
            let (text, default) = text.split_once('=').map_or((*text, None), |(text, default)| (text, Some(default)));
            let (name, text) = text.split_once(' ').map_or((None, text), |(name, text)| (Some(name), text));
            Parameter { name, pattern: pattern(text), default: default.map(listed_expression) }
        };
        let meaning = match rest.strip_prefix(":= ") {
            Some(sql) => Meaning::GoogleSql(sql, OnceLock::new()),
            None => Meaning::DuckDb(rest.trim_start_matches("= ")),
        };
        Signature {
            place: (number, choice),
            parameters: parameters.iter().map(parameter).collect(),
            repeats,
            result: pattern(result),
            meaning,
        }
    };
    choices.unwrap_or(&"").split('|').enumerate().map(form).collect()
}

pub fn listed_expression(sql: &str) -> Expr {
    parse::expression(sql).unwrap_or_else(|refusal| panic!("{sql}: {}", refusal.message))
}

impl Signature {
    pub fn is_aggregate(&self) -> bool {
        matches!(self.meaning, Meaning::DuckDb(sql) if sql.contains("(%"))
    }

    pub fn parameter(&self, place: usize) -> Option<&Parameter> {
        self.parameters.get(if self.repeats { place.min(self.parameters.len() - 1) } else { place })
    }
}

impl Pattern {
    fn read(text: &str) -> Self {
        match text {
            "T" => Self::Shared,
            "ARRAY<T>" => Self::ArrayOfShared,
            "COUNTS<T>" => Self::CountsOfShared,
            "ANY" => Self::Any,
            "POSITIVE" => Self::Positive,
            "WEEK" => Self::Week,
            "UNIT" => Self::Unit,
            _ if text.starts_with(char::is_lowercase) => Self::Keyword(text.replace('|', " ")),
            _ => Self::Exact(parse::data_type(text).unwrap_or_else(|refusal| panic!("{text}: {}", refusal.message))),
        }
    }

    pub fn is_keyword(&self) -> bool {
        matches!(self, Self::Keyword(_) | Self::Week | Self::Unit)
    }

    /// `None` if it does not take the word. `WEEK(MONDAY)` is the word `monday`.
    pub fn meaning_of(&self, word: &str) -> Option<KeywordMeaning> {
        let number = match (self, word) {
            (Self::Keyword(words), _) => return lists(words, word).then_some(KeywordMeaning::Itself),
            (Self::Week, "week") => Some(0),
            (Self::Week, "isoweek") => Some(1),
            (Self::Week, _) => WEEKDAYS.into_iter().zip(0..).find(|(day, _)| *day == word).map(|(_, number)| number),
            (Self::Unit, _) => MICROSECONDS.into_iter().find(|(unit, _)| *unit == word).map(|(_, number)| number),
            _ => None,
        };
        number.map(KeywordMeaning::Number)
    }
}

pub enum KeywordMeaning {
    Itself,
    Number(i64),
}
