//! What the statements that run before every node mean for a node's logic and inputs.

use std::collections::{BTreeMap, BTreeSet};

use super::Reads;
use super::macro_body::MacroBody;
use crate::compile::translation::lone_query;
use crate::digest::Digest;
use crate::sql::clock::ClockUse;
use crate::sql::references::{cte_body, is_url};
use crate::sql::setting::{self, Setting};
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, Kind, SyntaxError, Token};
use crate::sql::translate::{self, NoCatalog, Surroundings};
use crate::sql::{DEFAULT_SCHEMA, Dataset, Dialect, TableId, TableName, order};

/// Macros that call each other can multiply, and a recursive one would never end.
const MOST_MACRO_CALLS: usize = 2000;
const DEEPEST_MACRO: usize = 32;
/// Starts the name under which a variable is kept among the objects, as it does in SQL.
const VARIABLE_MARK: char = '$';

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prelude {
    /// For a project in BigQuery, where a table is unless its name says otherwise.
    pub home: Option<Dataset>,
    /// The statements that bear on every node.
    pub common: Digest,
    /// Those of them that are settings.
    pub(super) settings: Digest,
    collates: bool,
    zones: BTreeSet<String>,
    pub(super) search_path: Vec<String>,
    file_search_path: Vec<String>,
    /// Each attached database, with its file if it has one.
    pub(super) attached: BTreeMap<String, Option<String>>,
    /// Macros, types, tables and variables count only for the nodes that name them.
    objects: BTreeMap<String, PreludeObject>,
    /// The views and temporary tables in the default schema. Their rows follow from their objects alone.
    derived: BTreeSet<TableId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PreludeObject {
    pub logic: Digest,
    reads: Reads,
    words: BTreeSet<String>,
    /// Of a macro. What it reads depends on the call.
    bodies: Vec<MacroBody>,
    /// Of a variable that is set to a constant.
    value: Option<Vec<Token>>,
    /// Of a table or view. A model in another schema can have the same name.
    schemas: BTreeSet<String>,
}

impl Prelude {
    pub fn new(time_zone: Option<&str>, home: Option<&Dataset>) -> Self {
        let zone = time_zone.unwrap_or("UTC");
        let common = Digest::of([zone]);
        Self { common, settings: common, zones: [zone.to_owned()].into(), home: home.cloned(), ..Self::default() }
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::of_project(self.home.as_ref())
    }

    /// The table of a model with this name.
    pub fn table(&self, name: &str) -> TableName {
        TableName::in_project(self.home.as_ref(), name)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.objects.contains_key(name)
    }

    pub(super) fn is_derived(&self, name: &[impl AsRef<str>]) -> bool {
        let is_temporary = name.len() > 1 && name[0].as_ref() == "temp";
        self.derived.contains(&TableId::from_parts(&name[usize::from(is_temporary)..]))
    }

    pub fn add(&mut self, sql: &str) -> Result<(), SyntaxError> {
        let all = tokens::tokenize(sql, Dialect::DuckDb)?;
        for statement in tokens::statements(&all).filter(|statement| !statement::changes_no_result(statement)) {
            match statement::defined_name(statement) {
                Some(name) => self.define(name, sql, statement),
                None => self.add_common(sql, statement),
            }
        }
        Ok(())
    }

    fn define(&mut self, name: String, sql: &str, statement: &[Token]) {
        if statement[0].is("attach") {
            self.attached.insert(name.clone(), statement::attached_file(statement).map(str::to_owned));
        }
        let created = statement::created(statement);
        let definition = created.filter(|(kind, _)| kind.is_any(&["macro", "function"]));
        let reads = if definition.is_some() { Reads::default() } else { self.statement_reads(sql, statement) };
        let words = self.words(statement);
        let object = self.objects.entry(name).or_default();
        object.logic = object.logic.and(tokens::fingerprint(sql, statement));
        object.reads.extend(reads);
        object.words.extend(words);
        object.bodies.extend(definition.into_iter().flat_map(|(_, definition)| MacroBody::all_in(definition)));
        if let Some(table) = statement::made_table(statement, Dialect::DuckDb) {
            let schema = table.as_str().rsplit('.').nth(1);
            object.schemas.insert(schema.unwrap_or(DEFAULT_SCHEMA).to_owned());
            let is_view = created.is_some_and(|(kind, _)| kind.is("view"));
            if schema.is_none() && (is_view || Effect::of(statement, Dialect::DuckDb) == Effect::Prepares) {
                self.derived.insert(table);
            }
        }
    }

    fn add_common(&mut self, sql: &str, statement: &[Token]) {
        let logic = tokens::fingerprint(sql, statement);
        let reads = self.statement_reads(sql, statement);
        let words = self.words(statement);
        self.common = self.common.and(logic);
        self.collates |= reads.collates;
        if let Some(path) = setting::search_path(statement) {
            self.search_path = path;
        }
        if let Some(setting) = Setting::of(statement) {
            self.settings = self.settings.and(logic);
            self.zones.extend(reads.zones);
            if setting.name == "file_search_path" {
                self.file_search_path = setting.values();
            }
        } else if let [_, word, name, _, value @ ..] = statement
            && word.is("variable")
        {
            let value = self.with_variables(value);
            let is_constant =
                value.iter().all(|token| token.kind == Kind::Text || token.is_any(&["||", "[", "]", ","]));
            let variable = self.objects.entry(variable_key(&name.value)).or_default();
            variable.logic = variable.logic.and(logic);
            variable.reads.extend(reads);
            variable.words.extend(words);
            variable.value = is_constant.then_some(value);
        } else if let Effect::Changes(name) = Effect::of(statement, Dialect::DuckDb)
            && let Some(table) = name.last().and_then(|name| self.objects.get_mut(name))
        {
            table.reads.extend(reads);
            table.words.extend(words);
        }
    }

    /// What a statement reads, less the table that it writes. For a macro, what every call of it reads.
    fn statement_reads(&self, sql: &str, statement: &[Token]) -> Reads {
        let mut budget = MOST_MACRO_CALLS;
        let mut reads = Reads::default();
        match statement::created(statement).filter(|(kind, _)| kind.is_any(&["macro", "function"])) {
            Some((_, definition)) => {
                for body in MacroBody::all_in(definition) {
                    reads.extend(self.expanded_reads(sql, &body.applied(&[]), 0, &mut budget));
                }
            }
            None => reads = self.expanded_reads(sql, statement, 0, &mut budget),
        }
        let written = Effect::of(statement, Dialect::DuckDb).target().map(TableId::from_parts);
        let defined = statement::made_table(statement, Dialect::DuckDb);
        for own in written.iter().chain(&defined) {
            reads.tables.remove(own);
        }
        reads
    }

    /// The same, with what the objects that it names read.
    pub(super) fn init_reads(&self, sql: &str, statement: &[Token]) -> Reads {
        let mut reads = self.statement_reads(sql, statement);
        reads.extend(self.reads_of_objects(statement, &self.named_by(statement)));
        self.resolve(reads)
    }

    /// Leaves out the tables and views whose schema the SQL has no way to mean.
    fn reads_of_objects(&self, tokens: &[Token], named: &BTreeMap<String, &PreludeObject>) -> Reads {
        let mut reads = Reads::default();
        let words = if named.is_empty() { Vec::new() } else { self.words(tokens) };
        for (name, object) in named {
            let is_reached = |schema: &String| {
                schema == DEFAULT_SCHEMA
                    || self.search_path.contains(schema)
                    || words.contains(schema)
                    || named.iter().any(|(other, by)| other != name && by.words.contains(schema))
            };
            if object.schemas.is_empty() || object.schemas.iter().any(is_reached) {
                reads.extend(object.reads.clone().into_indirect());
            }
        }
        reads
    }

    /// The fingerprint of some SQL, and what it reads, with the objects that it names.
    pub fn analyse(&self, sql: &str) -> Result<(Digest, Reads), SyntaxError> {
        Ok(self.analyse_tokens(sql, &tokens::tokenize(sql, self.dialect())?))
    }

    /// The same for one query. With `surroundings`, it is GoogleSQL that is built in DuckDB.
    pub fn analyse_query(
        &self,
        sql: &str,
        surroundings: Option<&Surroundings>,
    ) -> Result<(Digest, Reads), SyntaxError> {
        let Some(surroundings) = surroundings else { return self.analyse(&super::single_query(sql, self.dialect())?) };
        let (_, reads) = self.analyse(&lone_query(surroundings, &NoCatalog, sql)?)?;
        Ok((translate::fingerprint(sql)?, reads))
    }

    pub(super) fn analyse_tokens(&self, sql: &str, tokens: &[Token]) -> (Digest, Reads) {
        let mut logic = tokens::fingerprint(sql, tokens);
        let mut reads = self.expanded_reads(sql, tokens, 0, &mut { MOST_MACRO_CALLS });
        let named = self.named_by(tokens);
        // A variable's statement is in `common` already.
        for (_, object) in named.iter().filter(|(name, _)| !name.starts_with(VARIABLE_MARK)) {
            logic = logic.and(object.logic);
            reads.objects = reads.objects.and(object.logic);
        }
        reads.extend(self.reads_of_objects(tokens, &named));
        (logic, self.resolve(reads))
    }

    /// Applies what the prelude knows of the names in `reads`.
    fn resolve(&self, mut reads: Reads) -> Reads {
        reads.tables.retain(|table| !self.derived.contains(table));
        reads.indirect_tables.retain(|table| !self.derived.contains(table));
        reads.functions.retain(|name| !self.defines(name));
        reads.table_functions.retain(|name| !self.defines(name));
        let relative = reads.files.iter().filter(|file| !file.starts_with(['/', '~']) && !is_url(file));
        let elsewhere: Vec<String> = relative
            .flat_map(|file| self.file_search_path.iter().map(move |folder| format!("{folder}/{file}")))
            .collect();
        reads.files.extend(elsewhere);
        reads.collates |= self.collates;
        if reads.clock != ClockUse::None {
            reads.zones.extend(self.zones.iter().cloned());
        }
        reads
    }

    /// The objects that some SQL names, and those that they name in turn.
    pub(super) fn named_by(&self, tokens: &[Token]) -> BTreeMap<String, &PreludeObject> {
        let mut named = BTreeMap::new();
        let mut pending = if self.objects.is_empty() { Vec::new() } else { self.words(tokens) };
        while let Some(word) = pending.pop() {
            if let Some(object) = self.objects.get(&word)
                && named.insert(word, object).is_none()
            {
                pending.extend(object.words.iter().cloned());
            }
        }
        named
    }

    /// What some SQL reads, with its constant variables and its calls of macros written out.
    fn expanded_reads(&self, sql: &str, tokens: &[Token], depth: usize, budget: &mut usize) -> Reads {
        if self.objects.is_empty() {
            return Reads::of(sql, tokens, self.dialect());
        }
        let all = self.with_variables(tokens);
        let mut reads = Reads::of(sql, &all, self.dialect());
        for index in (0..all.len()).filter(|index| tokens::is_call(&all, *index)) {
            let Some(object) = self.objects.get(&all[index].value.to_ascii_lowercase()) else { continue };
            let arguments = tokens::split_at_commas(tokens::inside(&all, index + 1));
            for body in &object.bodies {
                if *budget == 0 || depth >= DEEPEST_MACRO {
                    reads.unversioned.get_or_insert_with(|| "more macros than are followed".to_owned());
                    reads.computes_table_names = true;
                    return reads;
                }
                *budget -= 1;
                let applied = body.applied(&arguments);
                let mut inner = self.expanded_reads(sql, &applied, depth + 1, budget).into_indirect();
                inner.indirect_tables.retain(|table| !defines_cte(&all, table.as_str()));
                // A macro can hide an aggregate, which then runs over the caller's rows.
                inner.reads_all_in_order |= !order::relying_queries(&applied).is_empty();
                reads.extend(inner);
            }
        }
        reads
    }

    fn with_variables(&self, tokens: &[Token]) -> Vec<Token> {
        let mut replaced = Vec::with_capacity(tokens.len());
        let mut index = 0;
        while index < tokens.len() {
            let variable = variable_at(&tokens[index..]);
            match variable.and_then(|(key, length)| Some((self.objects.get(&key)?.value.as_ref()?, length))) {
                Some((value, length)) => {
                    let range = tokens::extent(&tokens[index..index + length]);
                    replaced.extend(value.iter().map(|token| Token { range: range.clone(), ..token.clone() }));
                    index += length;
                }
                None => {
                    replaced.push(tokens[index].clone());
                    index += 1;
                }
            }
        }
        replaced
    }

    /// Every name by which some SQL could mean an object.
    fn words(&self, tokens: &[Token]) -> Vec<String> {
        let runs_text = tokens.iter().any(|token| token.is_any(&["query", "query_table"]));
        let mut words = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match variable_at(&tokens[index..]) {
                Some((key, _)) => words.push(key),
                None if token.is("getvariable") => {
                    words.extend(self.objects.keys().filter(|key| key.starts_with(VARIABLE_MARK)).cloned());
                }
                None if token.is_name() => words.push(token.value.to_ascii_lowercase()),
                None if token.kind == Kind::Text && runs_text => {
                    let parts = token.value.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
                    words.extend(parts.map(str::to_ascii_lowercase));
                }
                None => {}
            }
        }
        words
    }
}

fn variable_key(name: &str) -> String {
    format!("{VARIABLE_MARK}{}", name.to_ascii_lowercase())
}

/// The key of the variable that `tokens` start by reading, and how many of them do that.
fn variable_at(tokens: &[Token]) -> Option<(String, usize)> {
    match tokens {
        [call, _, name, close, ..] if call.is("getvariable") && name.kind == Kind::Text && close.is(")") => {
            Some((variable_key(&name.value), 4))
        }
        [first, ..] if first.kind == Kind::Other => Some((variable_key(first.value.strip_prefix(VARIABLE_MARK)?), 1)),
        _ => None,
    }
}

fn defines_cte(all: &[Token], name: &str) -> bool {
    (0..all.len()).any(|index| all[index].value.eq_ignore_ascii_case(name) && cte_body(all, index).is_some())
}
