//! What the engine must know of each statement of `init_sql` to make an edit take effect.

use std::collections::{BTreeMap, BTreeSet};

use super::{Prelude, Reads};
use crate::graph::{InitKind, InitObject, InitRows, InitStatement, Lifetime};
use crate::sql::references::{dotted_name, is_url};
use crate::sql::statement::{self, Effect};
use crate::sql::tokens::{self, Token};
use crate::sql::{Dialect, TableId};

impl Prelude {
    /// `statements` are all that were added, each after its file and line.
    pub fn init_statements(&self, statements: &[(String, usize, String)]) -> Vec<InitStatement> {
        let mut objects: BTreeMap<(InitKind, TableId), InitObject> = BTreeMap::new();
        let mut analysed = Vec::new();
        let mut copied = BTreeSet::new();
        for (file, line, sql) in statements {
            let all = tokens::tokenize(sql, Dialect::DuckDb).unwrap_or_default();
            // Each statement is safe to repeat, and they are recorded in transactions of their own.
            if Effect::of(&all, Dialect::DuckDb) == Effect::ControlsTransaction {
                continue;
            }
            let reads = self.init_reads(sql, &all);
            let key = self.note_object(&mut objects, sql, &all, &reads);
            if let Some(key @ (InitKind::Table, id)) = &key {
                // The earlier copy, when it is made again, must find this table as it was then.
                if let Some(table) = objects.get_mut(key)
                    && copied.contains(id)
                {
                    table.rows = InitRows::Unversioned;
                }
                copied.extend(reads.all_tables().into_iter().filter(|table| table != id));
            }
            let is_temporary = all.iter().take(4).any(|word| word.is_any(&["temp", "temporary"]));
            let fills_temporary =
                matches!(Effect::of(&all, Dialect::DuckDb), Effect::Changes(name) if self.is_derived(&name));
            let is_setting = all.first().is_some_and(|verb| verb.is_any(&["set", "reset", "pragma", "use"]));
            let statement = InitStatement {
                file: file.clone(),
                line: *line,
                sql: sql.clone(),
                lifetime: if is_temporary || fills_temporary || is_setting {
                    Lifetime::Connection
                } else {
                    Lifetime::Database
                },
                object: None,
                tables: reads.all_tables(),
                files: reads.files,
                nodes: BTreeSet::new(),
            };
            analysed.push((statement, key));
        }
        let complete = |(statement, key): (InitStatement, Option<_>)| InitStatement {
            object: key.map(|key| objects[&key].clone()),
            ..statement
        };
        analysed.into_iter().map(complete).collect()
    }

    /// Adds a statement to the object that it makes or fills, if there is one.
    fn note_object(
        &self,
        objects: &mut BTreeMap<(InitKind, TableId), InitObject>,
        sql: &str,
        all: &[Token],
        reads: &Reads,
    ) -> Option<(InitKind, TableId)> {
        let effect = Effect::of(all, Dialect::DuckDb);
        let parts = effect.target()?;
        if parts.len() > 1 && self.attached.contains_key(&parts[0]) {
            return None;
        }
        let in_search_path = self.search_path.iter().map(|schema| TableId::from_parts(&[schema, &parts.join(".")]));
        let id = (in_search_path.take_while(|_| matches!(effect, Effect::Changes(_))))
            .find(|id| objects.contains_key(&(InitKind::Table, id.clone())))
            .unwrap_or_else(|| TableId::from_parts(parts));
        let (kind, gives_rows) = match statement::created(all) {
            Some((word, definition)) => {
                let kind = InitKind::named(&word.value)?;
                let name = dotted_name(definition);
                let spelled = sql[tokens::extent(name)].to_owned();
                let object =
                    InitObject { kind, name: spelled, id: id.clone(), logic: Default::default(), rows: InitRows::None };
                objects.entry((kind, id.clone())).or_insert(object);
                (kind, kind == InitKind::Table && statement::after_table(definition).is_some_and(|word| word.is("as")))
            }
            None => (InitKind::Table, all[0].is_any(&["insert", "copy", "merge", "with"])),
        };
        let is_from_init_sql = |table: &TableId| objects.contains_key(&(InitKind::Table, table.clone()));
        // Under `IF NOT EXISTS`, the author wants the clock to be read once.
        let is_guarded = all.iter().take(3).any(|word| word.is("if"));
        let is_unversioned = reads.unversioned_source().is_some()
            || reads.volatile.is_some() && !is_guarded
            || reads.files.iter().any(|file| is_url(file))
            || !reads.all_tables().iter().all(is_from_init_sql);
        let used = reads.all_tables().into_iter().filter_map(|table| objects.get(&(InitKind::Table, table)));
        let used: Vec<_> = used.filter(|table| table.id != id).map(|table| table.logic).collect();

        let object = objects.get_mut(&(kind, id.clone()))?;
        let named = self.named_by(all).into_values().map(|other| other.logic);
        object.logic =
            named.chain(used).fold(object.logic.and(tokens::fingerprint(sql, all)), |logic, other| logic.and(other));
        if gives_rows {
            object.logic = object.logic.and(self.settings);
            object.rows = match &object.rows {
                InitRows::None if !is_unversioned => InitRows::Known(reads.files.clone()),
                InitRows::Known(files) if !is_unversioned => InitRows::Known(files | &reads.files),
                _ => InitRows::Unversioned,
            };
        }
        Some((kind, id))
    }
}
