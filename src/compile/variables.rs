//! Project variables, from settings, `.env` and `--vars`.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::diagnostic::{Diagnostic, line_at};
use crate::secrets;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    secret_names: BTreeSet<String>,
    /// The file that gave each value, if a `.env` file did.
    pub from_dotenv: BTreeMap<String, Dotenv>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dotenv {
    InProject,
    /// On the host, beside a commit.
    OnHost,
}

/// Stands for `$` while a file is parsed. The library would put the host's variables in its place.
const PLAIN_DOLLAR: &str = "\u{e000}";

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        if secrets::is_secret_name(name) {
            secrets::register(value);
            self.secret_names.insert(name.to_owned());
        }
        self.from_dotenv.remove(name);
        self.values.insert(name.to_owned(), value.to_owned());
    }

    /// Every value in a `.env` file counts as a secret.
    pub fn read_dotenv(&mut self, path: &str, text: &str, origin: Dotenv) -> Result<(), Diagnostic> {
        static DOLLAR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\.|\$").expect("valid pattern"));
        let as_substituted: BTreeMap<String, String> = dotenvy::from_read_iter(text.as_bytes()).flatten().collect();
        let text =
            &DOLLAR.replace_all(
                text,
                |found: &Captures<'_>| if &found[0] == "$" { PLAIN_DOLLAR.to_owned() } else { found[0].to_owned() },
            );
        for pair in dotenvy::from_read_iter(text.as_bytes()) {
            let (name, value) = pair.map_err(|error| {
                // The library's message quotes the line, which may hold a secret.
                let line = match &error {
                    dotenvy::Error::LineParse(part, _) => {
                        text.find(part.trim()).map_or(1, |offset| line_at(text, offset))
                    }
                    _ => 1,
                };
                Diagnostic::new(path, line, "this line is not NAME=value")
                    .hint("put quotes around a value that holds spaces or quotes")
            })?;
            let names_variable = |rest: &str| {
                let word =
                    rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default();
                rest.starts_with('{') || as_substituted.contains_key(word)
            };
            let may_be_reference = value.split(PLAIN_DOLLAR).skip(1).any(names_variable);
            let value = value.replace(PLAIN_DOLLAR, "$");
            if may_be_reference && as_substituted.get(&name) != Some(&value) {
                let line =
                    text.lines().position(|line| line.trim_start().trim_start_matches("export ").starts_with(&name));
                let message = format!("the `$` in the value of {name} could be text, or could name another variable");
                return Err(Diagnostic::new(path, line.unwrap_or(0) + 1, message)
                    .hint("put single quotes around a value that is text; variables are not substituted"));
            }
            self.from_dotenv.insert(name.clone(), origin);
            secrets::register_variable(&name, &value);
            self.secret_names.insert(name.clone());
            self.values.insert(name, value);
        }
        Ok(())
    }

    /// Those that may be stored.
    pub fn public(&self) -> impl Iterator<Item = (&String, &String)> {
        self.values.iter().filter(|(name, _)| !self.secret_names.contains(*name))
    }
}
