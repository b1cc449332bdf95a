//! What the statements that run before every node mean for a node's logic.

use std::collections::{BTreeMap, BTreeSet};

use super::{Reads, changes_no_result};
use crate::digest::Digest;
use crate::sql::statement;
use crate::sql::tokens::{self, SyntaxError, Token};
use crate::sql::{Dataset, Dialect, TableId, TableName};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prelude {
    /// For a project in BigQuery, where a table is unless its name says otherwise.
    pub home: Option<Dataset>,
    /// Settings that bear on every node.
    pub(super) common: Digest,
    collates: bool,
    /// Macros, types and attached databases count only for the nodes that name them.
    objects: BTreeMap<String, PreludeObject>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct PreludeObject {
    logic: Digest,
    reads: Reads,
    words: BTreeSet<String>,
}

impl Prelude {
    pub fn new(time_zone: Option<&str>, home: Option<&Dataset>) -> Self {
        Self { common: Digest::of([time_zone.unwrap_or("UTC")]), home: home.cloned(), ..Self::default() }
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::of_project(self.home.as_ref())
    }

    /// The table of a model with this name.
    pub fn table(&self, name: &str) -> TableName {
        TableName::in_project(self.home.as_ref(), name)
    }

    /// Whether a name is that of something which cannot be watched, such as an attached database.
    pub(super) fn is_unversioned(&self, name: &str) -> bool {
        self.objects.get(name).is_some_and(|object| object.reads.unversioned.is_some())
    }

    pub fn add(&mut self, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        for statement in tokens::statements(&all).filter(|statement| !changes_no_result(statement)) {
            let (logic, mut reads) = (tokens::fingerprint(sql, statement), Reads::of(sql, statement, Dialect::DuckDb));
            let Some(name) = statement::defined_name(statement) else {
                self.common = self.common.and(logic);
                self.collates |= reads.collates;
                continue;
            };
            if statement[0].is("attach") {
                reads.unversioned = Some(format!("the attached database {name}"));
            }
            reads.tables.remove(&TableId::from_parts(&[&name]));
            let object = self.objects.entry(name).or_default();
            object.logic = object.logic.and(logic);
            object.reads.extend(reads);
            object.words.extend(words(statement));
        }
        Ok(())
    }

    /// The fingerprint of some SQL, and what it reads, with the objects that it names.
    pub fn analyse(&self, sql: &str) -> Result<(Digest, Reads), SyntaxError> {
        Ok(self.analyse_tokens(sql, &tokens::tokenize(sql, self.dialect())?))
    }

    pub(super) fn analyse_tokens(&self, sql: &str, tokens: &[Token]) -> (Digest, Reads) {
        let (mut logic, mut reads) = (tokens::fingerprint(sql, tokens), Reads::of(sql, tokens, self.dialect()));
        let mut pending: Vec<String> = if self.objects.is_empty() { Vec::new() } else { words(tokens).collect() };
        let mut named = BTreeMap::new();
        while let Some(word) = pending.pop() {
            if let Some(object) = self.objects.get(&word).filter(|object| named.insert(word, *object).is_none()) {
                pending.extend(object.words.iter().cloned());
            }
        }
        for object in named.into_values() {
            logic = logic.and(object.logic);
            reads.objects = reads.objects.and(object.logic);
            reads.extend(Reads {
                indirect_tables: object.reads.all_tables(),
                tables: BTreeSet::new(),
                ..object.reads.clone()
            });
        }
        reads.collates |= self.collates;
        (logic, reads)
    }
}

fn words(tokens: &[Token]) -> impl Iterator<Item = String> {
    tokens.iter().filter(|token| token.is_name()).map(|token| token.value.to_ascii_lowercase())
}
