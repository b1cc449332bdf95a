//! The functions and operators that are a piece of DuckDB's SQL. `functions.txt` has them.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

#[derive(Clone, Copy)]
pub struct Template(&'static str);

static ALL: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("functions.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(" = "))
        .collect()
});

/// What becomes of a value that the function cannot take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failing {
    Raises,
    GivesNull,
}

/// What an aggregate's call says beside its arguments.
#[derive(Default)]
pub struct Modifiers {
    pub before_arguments: &'static str,
    pub after_arguments: String,
    pub after_call: String,
}

impl Template {
    pub fn of(name: &str, arguments: usize) -> Option<Self> {
        [format!("{name}/{arguments}"), format!("{name}/n")]
            .iter()
            .find_map(|key| ALL.get(key.as_str()))
            .map(|text| Self(text))
    }

    pub fn is_aggregate(self) -> bool {
        self.0.contains("(%")
    }

    /// The type that a constant is given in this place.
    pub fn constant_type(self, index: usize) -> Option<&'static str> {
        let (_, rest) = self.0.split_once(&format!("${}:", index + 1)).filter(|(_, rest)| !rest.starts_with(':'))?;
        rest.split(|letter: char| !letter.is_ascii_uppercase()).next()
    }

    pub fn fill(self, arguments: &[String], failing: Failing, modifiers: &Modifiers) -> String {
        static MARK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$(\d)(?::[A-Z]+)?|\$\*|\(%|%\)|FAIL\(('[^']*')\)|\bCAST\(|REAL\(").expect("valid pattern")
        });
        let Modifiers { before_arguments, after_arguments, after_call } = modifiers;
        let filled = MARK.replace_all(self.0, |mark: &Captures<'_>| match (&mark[0], mark.get(1), failing) {
            (_, Some(number), _) => arguments[usize::from(number.as_str().as_bytes()[0] - b'1')].clone(),
            ("$*", ..) => arguments.join(", "),
            ("REAL(", ..) => "0.000000001 * floor(".to_owned(),
            ("(%", ..) => format!("({before_arguments}"),
            ("%)", ..) => format!("{after_arguments}){after_call}"),
            ("CAST(", _, Failing::Raises) => "CAST(".to_owned(),
            ("CAST(", ..) => "TRY_CAST(".to_owned(),
            (_, _, Failing::Raises) => format!("error({})", &mark[2]),
            _ => "NULL".to_owned(),
        });
        format!("({filled})")
    }
}

/// For a template that the translator names itself.
pub fn expand(name: &str, arguments: &[String], failing: Failing) -> String {
    Template::of(name, arguments.len()).expect("the template is listed").fill(arguments, failing, &Modifiers::default())
}

/// The names of the GoogleSQL functions among them.
pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.keys().filter_map(|key| key.split('/').next()).filter(|name| !name.starts_with('_'))
}
