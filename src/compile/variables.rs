//! Project variables, from settings, `.env` and `--vars`.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnostic::{Diagnostic, line_at};
use crate::secrets;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    secret_names: BTreeSet<String>,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        if secrets::is_secret_name(name) {
            secrets::register(value);
            self.secret_names.insert(name.to_owned());
        }
        self.values.insert(name.to_owned(), value.to_owned());
    }

    /// Every value in a `.env` file counts as a secret.
    pub fn read_dotenv(&mut self, path: &str, text: &str) -> Result<(), Diagnostic> {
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
