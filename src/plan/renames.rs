//! Tells a renamed model from one that was removed and another that was added, so that it keeps its table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::{NoExpand, RegexBuilder};

use super::ancestry;
use crate::digest::Digest;
use crate::graph::{Definition, Graph, Kind, Node};
use crate::ledger::{Built, Entry, Kept, Ledger};
use crate::secrets::redact;
use crate::sql::lineage::{Changed, Lineage};
use crate::sql::references::References;
use crate::sql::{TableId, TableName, tokens};

/// A node that has another name, or that only follows the new name of a table which it reads.
pub struct Rename {
    pub from: TableName,
    pub node: Arc<Node>,
    /// Move its records.
    pub entries: Vec<Entry>,
}

/// Whether the warehouse has a table or view of some name.
type Exists<'a> = &'a dyn Fn(&TableId) -> bool;

/// Each is given after those of the tables that it reads.
pub fn find(graph: &Graph, ledger: &Ledger, exists: Exists<'_>) -> Vec<Rename> {
    let (orphans, new_nodes) = orphans_and_new_nodes(graph, ledger, exists);
    let mut renames = Vec::new();
    let mut names = NewNames::default();
    let mut after = Cow::Borrowed(ledger);
    for node in graph.order.iter().map(|id| &graph.nodes[id]) {
        let predecessor = match ledger.built(&node.id) {
            Some(built) => {
                let has_other_case = *node.table() != built.definition.table && node.kind() != Kind::Operation;
                let follows = node.accumulates()
                    && built.definition.reads().any(|id| names.0.contains_key(id))
                    && names.is_unedited(&built.definition, &node.definition);
                ((has_other_case || follows) && exists(&node.id)).then_some(built)
            }
            None if new_nodes.contains_key(&node.id) => {
                let fits = |orphan: &Built, node: &Node| names.fits(orphan, &node.definition, ledger);
                let fitting: Vec<&Built> = orphans.iter().copied().filter(|orphan| fits(orphan, node)).collect();
                // Where two fit, either could get the other's rows.
                match fitting[..] {
                    [only] if new_nodes.values().filter(|other| fits(only, other)).count() == 1 => Some(only),
                    _ => None,
                }
            }
            None => None,
        };
        if let Some(built) = predecessor {
            let entries = moved_records(built, node, &names, ledger, &after);
            after.to_mut().extend(entries.iter().cloned());
            names = names.and(&built.definition, &node.definition);
            renames.push(Rename { from: built.definition.table.clone(), node: node.clone(), entries });
        }
    }
    renames
}

/// The new accumulating nodes that read what an orphan read, each with that orphan's name.
pub fn lookalikes<'g>(graph: &'g Graph, ledger: &Ledger, exists: Exists<'_>) -> Vec<(&'g Node, String)> {
    let (orphans, new_nodes) = orphans_and_new_nodes(graph, ledger, exists);
    let lookalike = |node: &'g Node| {
        let reads_the_same = |old: &&&Built| {
            (old.definition.listing, &old.definition.query_reads)
                == (node.definition.listing, &node.definition.query_reads)
                && node.files.iter().all(|file| old.inputs.versions.contains_key(file))
        };
        Some((node, orphans.iter().find(reads_the_same)?.definition.name.clone()))
    };
    new_nodes.into_values().filter_map(lookalike).collect()
}

/// Both are accumulating ones.
fn orphans_and_new_nodes<'g, 'l>(
    graph: &'g Graph,
    ledger: &'l Ledger,
    exists: Exists<'_>,
) -> (Vec<&'l Built>, BTreeMap<&'g TableId, &'g Node>) {
    let is_orphan = |id: &TableId| !graph.defines(id) && !graph.declared.contains(id) && exists(id);
    let orphans = ledger.nodes().filter(|(id, record)| record.accumulates() && is_orphan(id));
    let is_new = |node: &Node| node.accumulates() && ledger.built(&node.id).is_none() && !exists(&node.id);
    (
        orphans.filter_map(|(_, record)| record.built.as_ref()).collect(),
        graph.nodes.iter().filter(|(_, node)| is_new(node)).map(|(id, node)| (id, &**node)).collect(),
    )
}

/// The tables that have been renamed so far, by their earlier ids.
#[derive(Clone, Default)]
struct NewNames(BTreeMap<TableId, TableId>);

impl NewNames {
    fn and(mut self, old: &Definition, new: &Definition) -> Self {
        if old.table.id() != new.table.id() {
            self.0.insert(old.table.id(), new.table.id());
        }
        self
    }

    fn of<'a>(&'a self, id: &'a TableId) -> &'a TableId {
        self.0.get(id).unwrap_or(id)
    }

    /// Whether the orphan's rows are the node's rows. Any other edit could make it another model altogether.
    fn fits(&self, orphan: &Built, new: &Definition, ledger: &Ledger) -> bool {
        let old = &*orphan.definition;
        let reads: BTreeSet<TableId> = old.query_reads.iter().map(|id| self.of(id).clone()).collect();
        if old.listing != new.listing || reads != new.query_reads {
            return false;
        }
        let lineage = |definition: &Definition| Lineage::of(&definition.queries[0], new.dialect(), ledger).ok();
        let only_adds_columns = || match lineage(new).zip(lineage(old)).map(|(new, old)| new.changed_since(&old)) {
            Some(Changed::Columns(added)) => {
                !orphan.columns.iter().any(|column| added.iter().any(|name| column.is_named(name)))
            }
            _ => false,
        };
        self.is_unedited(old, new) || old.context == new.context && only_adds_columns()
    }

    /// Whether the two differ only in what they call their own table, and those that have been renamed.
    fn is_unedited(&self, old: &Definition, new: &Definition) -> bool {
        let names = self.clone().and(old, new);
        let queries = names.queries(old);
        let recipe = names.recipe(old);
        // A hook that names a table changes the context.
        let has_same_hooks = old.context == new.context || recipe.is_some() && recipe == names.recipe(new);
        old.kind == new.kind && queries.is_some() && queries == names.queries(new) && has_same_hooks
    }

    /// Their fingerprints, under the new names. In a string or as a column, the same word would be data.
    fn queries(&self, definition: &Definition) -> Option<Vec<Digest>> {
        let dialect = definition.dialect();
        let fingerprint = |query: &String| {
            let query = redact(query);
            let all = tokens::tokenize(&query, dialect).ok()?;
            let tables =
                References::in_tokens(&all, dialect).tables.into_iter().filter(|table| !table.range.is_empty());
            let mut edits: Vec<_> =
                tables.map(|table| (table.range, dialect.identifier(self.of(&table.id).as_str()))).collect();
            for qualifier in all.windows(2).filter(|pair| pair[1].is(".")).map(|pair| &pair[0]) {
                let word = qualifier.value.to_ascii_lowercase();
                let name = self.0.iter().find(|(old, _)| old.short() == word).map_or(&*word, |(_, new)| new.short());
                if qualifier.is_name() && !edits.iter().any(|(range, _)| range.contains(&qualifier.range.start)) {
                    edits.push((qualifier.range.clone(), dialect.identifier(name)));
                }
            }
            let query = tokens::splice(&query, edits);
            Some(tokens::fingerprint(&query, &tokens::tokenize(&query, dialect).ok()?))
        };
        definition.queries.iter().map(fingerprint).collect()
    }

    /// Its text under the new names, wherever they stand.
    fn recipe(&self, definition: &Definition) -> Option<String> {
        let mut recipe = definition.recipe.clone()?;
        recipe.as_object_mut()?.remove("file");
        let mut text = recipe.to_string().replace("\\n", " ");
        let own = definition.table.id();
        for (old, new) in self.0.iter().chain([(&own, self.of(&own))]) {
            let either = format!(r"\b({}|{})\b", regex::escape(old.short()), regex::escape(new.short()));
            let either = RegexBuilder::new(&either).case_insensitive(true).build().ok()?;
            text = either.replace_all(&text, NoExpand(new.short())).into_owned();
        }
        Some(text)
    }
}

/// `after` is `ledger` with the renames that come before this one.
fn moved_records(built: &Built, node: &Node, names: &NewNames, ledger: &Ledger, after: &Ledger) -> Vec<Entry> {
    let old = &built.definition;
    let new = &node.definition;
    let old_id = old.table.id();
    let new_id = node.id.clone();
    let record = ledger.node(&old_id);
    // Under its old logic it counts as edited, and is rebuilt or held like any edited model.
    let as_edited = |built: &Built| {
        let name = new.name.clone();
        let table = new.table.clone();
        let definition = Definition { name, table, recipe: None, ..Definition::clone(&built.definition) };
        Built { definition: Arc::new(definition), ..built.clone() }
    };
    let mut moved = as_edited(built);
    if names.is_unedited(old, new) {
        // A table's indexes do not come along, so the hooks that make them run again.
        let exports = if old.table == new.table && old.exports == new.exports { new.exports } else { None };
        moved.definition = Arc::new(Definition { exports, ..Definition::clone(new) });
        if built.ancestry.as_ref().is_some_and(|then| then.nodes == ancestry::of_nodes(old, ledger)) {
            moved.ancestry = Some(ancestry::of(new, after, None));
        }
    }
    let mut entries = Vec::new();
    if old_id != new_id {
        for generation in record.kept.keys().copied().chain([built.generation]) {
            let partitions = record.partitions_of(generation).iter();
            entries.extend(partitions.map(|(key, known)| Entry::partition(&new_id, generation, key, known.clone())));
            entries.push(Entry::ForgetPartitions(old_id.clone(), generation));
        }
    }
    for (generation, kept) in &record.kept {
        let kept = Kept { built: kept.built.as_ref().map(as_edited), ..kept.clone() };
        entries.push(Entry::Kept(old_id.clone(), *generation, None));
        entries.push(Entry::kept(&new_id, *generation, kept));
    }
    entries.extend([Entry::ForgetDebts(old_id.clone()), Entry::Status(old_id.clone(), Box::default())]);
    for (upstream, owed) in &record.owed {
        entries.push(Entry::owed(&new_id, names.of(upstream), owed.clone()));
    }
    entries.push(Entry::Backlog(new_id.clone(), record.backlog));
    entries.push(Entry::status(&new_id, record.status.clone()));
    entries.extend([Entry::Built(old_id, None), Entry::built(&new_id, moved)]);
    entries
}
