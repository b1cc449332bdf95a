//! Keeps what `init_sql` has created in the warehouse equal to what it says now.
//!
//! The statements run each time the file is opened, and what they create stays in it. So a table is
//! made again only when its statements or their files have changed. Rows that something else has put
//! in it are never dropped. Each step can be repeated after a crash.

use std::collections::BTreeMap;

use super::CATALOG;
use super::compare::content_version;
use super::connection::Link;
use super::setup::{self, in_init_sql, replacing};
use crate::digest::Digest;
use crate::error::Result;
use crate::graph::{InitKind, InitObject, InitRows, InitStatement};
use crate::inputs::Pattern;
use crate::ledger::OWN_SCHEMA;
use crate::sql::{TableId, TableName, comma_list, identifier, literal};
use crate::stamp::Stamp;
use crate::warehouse::init_sql_record as record;

/// What was last made under one name.
struct Made {
    /// As SQL.
    name: String,
    logic: String,
    /// Of a table: the version of the rows that `init_sql` gave it.
    content: String,
}

pub struct InitObjects<'a> {
    link: &'a Link,
    statements: &'a [InitStatement],
    /// By kind and id.
    made: BTreeMap<(String, String), Made>,
    /// The objects that have been met, each with its logic and whether it is being made now.
    met: BTreeMap<(String, String), (&'a InitObject, String, bool)>,
}

fn key(object: &InitObject) -> (String, String) {
    (object.kind.keyword().to_owned(), object.id.to_string())
}

/// Where a table's rows are while it is made again, if they are not all from `init_sql`.
fn previous(object: &InitObject) -> String {
    format!("{CATALOG}.{}", TableName::new(OWN_SCHEMA, &format!("previous_{}", object.id)))
}

impl<'a> InitObjects<'a> {
    /// Also drops the objects that `statements` no longer make.
    pub fn read(link: &'a Link, statements: &'a [InitStatement]) -> Result<Self> {
        link.execute_all(&format!(
            "CREATE SCHEMA IF NOT EXISTS {CATALOG}.{OWN_SCHEMA};
             CREATE TABLE IF NOT EXISTS {CATALOG}.{} (kind VARCHAR, id VARCHAR, name VARCHAR, logic VARCHAR, content VARCHAR)",
            record()
        ))?;
        let mut own = Self { link, statements, made: BTreeMap::new(), met: BTreeMap::new() };
        for row in link.texts(&format!("FROM {CATALOG}.{} ORDER BY rowid ASC", record()))? {
            let [kind, id, name, logic, content] = std::array::from_fn(|index| row[index].clone().unwrap_or_default());
            own.made.insert((kind, id), Made { name, logic, content });
        }
        let objects = || statements.iter().filter_map(|statement| statement.object.as_ref());
        for (made_key, made) in &own.made {
            if !objects().any(|object| key(object) == *made_key) {
                own.drop_removed(made_key, made)?;
            }
        }
        // These are made later, by the session that needs them.
        for statement in statements.iter().filter(|statement| !statement.nodes.is_empty()) {
            own.met.extend(statement.object.iter().map(|object| (key(object), (object, String::new(), false))));
        }
        Ok(own)
    }

    fn drop_removed(&self, key: &(String, String), made: &Made) -> Result<()> {
        let kind = &key.0;
        let name = &made.name;
        let has_rows_of_others = kind == "table" && self.content(name).is_some_and(|content| content != made.content);
        if !has_rows_of_others {
            // Something else may depend on it, and then it stays.
            let _ = self.link.execute(&format!("DROP {kind} IF EXISTS {name}"));
            if kind == "macro" {
                let _ = self.link.execute(&format!("DROP MACRO TABLE IF EXISTS {name}"));
            }
        }
        self.link.execute(&forgetting(key)).map(drop)
    }

    pub fn run(&mut self, statement: &'a InitStatement) -> Result<()> {
        let Some(object) = &statement.object else { return setup::run(self.link, statement) };
        let is_first = !self.met.contains_key(&key(object));
        if is_first {
            let logic = logic_of(object)?;
            let is_made_now = self.prepare(object, &logic)?;
            self.met.insert(key(object), (object, logic, is_made_now));
        }
        match (object.kind, self.met[&key(object)].2) {
            (InitKind::Table | InitKind::Sequence, true) if is_first => {
                in_init_sql(self.link.execute_all(&replacing(&statement.sql)?), statement)
            }
            (InitKind::Table, false) => Ok(()),
            _ => setup::run(self.link, statement),
        }
    }

    /// Returns whether the object must be made anew.
    fn prepare(&self, object: &InitObject, logic: &str) -> Result<bool> {
        let made = self.made.get(&key(object));
        let is_edited = made.is_some_and(|made| made.logic != logic);
        if object.kind != InitKind::Table {
            return Ok(is_edited);
        }
        if !self.exists(&object.name) || self.exists(&previous(object)) {
            return Ok(true);
        }
        let is_stale = match object.rows {
            InitRows::None => is_edited,
            InitRows::Known(_) => is_edited || made.is_none(),
            InitRows::Unversioned => true,
        };
        if is_stale {
            self.make_way(object)?;
        }
        Ok(is_stale)
    }

    /// Saves the table's rows if they are not all from `init_sql`. The tables with a foreign key to it
    /// would keep it from being replaced, so they go the same way.
    fn make_way(&self, table: &InitObject) -> Result<()> {
        let made = self.made.get(&key(table));
        if self.content(&table.name).as_ref() != made.map(|made| &made.content) && !self.exists(&previous(table)) {
            self.link.create(&previous(table), &format!("FROM {}", table.name))?;
        }
        let referring = self.link.texts(&format!(
            "SELECT DISTINCT schema_name, table_name FROM duckdb_constraints()
             WHERE database_name = '{CATALOG}' AND lower(referenced_table) = {} AND table_name <> referenced_table",
            literal(table.id.short())
        ))?;
        for name in referring {
            let id = TableId::from_parts(&Vec::from_iter(name.into_iter().flatten()));
            let mut objects = self.statements.iter().filter_map(|statement| statement.object.as_ref());
            if let Some(other) = objects.find(|other| other.kind == InitKind::Table && other.id == id)
                && !self.met.contains_key(&key(other))
                && self.exists(&other.name)
            {
                self.make_way(other)?;
                self.link.execute(&format!("DROP TABLE {}", other.name))?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        for (key, (object, logic, is_made_now)) in &self.met {
            let made = self.made.get(key);
            if !is_made_now && made.is_some() {
                continue;
            }
            let mut statements = vec!["BEGIN".to_owned()];
            let mut content = String::new();
            if object.kind == InitKind::Table && *is_made_now {
                content = self.content(&object.name).unwrap_or_default();
                if self.exists(&previous(object)) {
                    let gives_the_same = made.is_some_and(|made| made.content == content);
                    statements.extend(self.with_previous_rows(object, &content, gives_the_same)?);
                }
            }
            let values = [&key.0, &key.1, &object.name, logic, &content].map(|value| literal(value));
            statements.push(forgetting(key));
            statements.push(format!("INSERT INTO {CATALOG}.{} VALUES ({})", record(), comma_list(values)));
            statements.push("COMMIT".to_owned());
            let written = self.link.execute_all(&statements.join(";\n"));
            written.map_err(|error| {
                error.context(format!("init_sql: the table {} cannot take the rows that it had", object.name))
            })?;
        }
        Ok(())
    }

    /// The statements that put a table's earlier rows back, or keep them under another name.
    fn with_previous_rows(&self, object: &InitObject, content: &str, gives_the_same: bool) -> Result<Vec<String>> {
        let name = &object.name;
        let previous = previous(object);
        let drop_previous = format!("DROP TABLE {previous}");
        if gives_the_same {
            return Ok(vec![
                format!("DELETE FROM {name}"),
                format!("INSERT INTO {name} FROM {previous}"),
                drop_previous,
            ]);
        }
        if self.content(&previous).as_deref() == Some(content) {
            return Ok(vec![drop_previous]);
        }
        let mut statements = Vec::new();
        if object.rows == InitRows::None {
            let old = self.link.describe(&previous)?;
            let new = self.link.describe(name)?;
            let shared = old.iter().filter(|column| new.iter().any(|other| other.is_named(&column.name)));
            let list = comma_list(shared.map(|column| identifier(&column.name)));
            statements.extend(
                (!list.is_empty()).then(|| format!("INSERT INTO {name} BY NAME SELECT {list} FROM {previous}")),
            );
        }
        let kept = format!("kept_{}_{}", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f"), object.id);
        tracing::warn!(
            "init_sql has made {name} again; the rows that it had are kept in {OWN_SCHEMA}.{}",
            identifier(&kept)
        );
        statements.push(format!("ALTER TABLE {previous} RENAME TO {}", identifier(&kept)));
        Ok(statements)
    }

    fn exists(&self, name: &str) -> bool {
        self.link.describe(name).is_ok()
    }

    fn content(&self, name: &str) -> Option<String> {
        content_version(self.link, name).ok().map(|version| version.to_string())
    }
}

fn forgetting((kind, id): &(String, String)) -> String {
    format!("DELETE FROM {CATALOG}.{} WHERE kind = {} AND id = {}", record(), literal(kind), literal(id))
}

/// With the stamps of the files that it is filled from.
fn logic_of(object: &InitObject) -> Result<String> {
    let mut logic = object.logic;
    if let InitRows::Known(patterns) = &object.rows {
        for pattern in patterns {
            for file in Pattern::new(&std::env::current_dir()?, pattern)?.walk()?.entries {
                logic = logic.and(&file.path).and(Digest::of_json(&Stamp::of(&file.metadata)));
            }
        }
    }
    Ok(logic.to_string())
}
