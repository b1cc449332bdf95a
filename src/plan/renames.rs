//! Tells a renamed model from one that was removed and another that was added, so that it keeps its table.

use std::sync::Arc;

use regex::{NoExpand, RegexBuilder};
use similar::TextDiff;

use super::ancestry;
use crate::graph::{Definition, Graph, Kind, Node};
use crate::ledger::{Built, Entry, Kept, Ledger};
use crate::sql::references::References;
use crate::sql::{TableId, TableName, tokens};

/// A model that is renamed and edited at once must keep this share of its tokens.
const LEAST_SIMILARITY: f32 = 0.5;

pub struct Rename {
    pub from: TableName,
    pub node: Arc<Node>,
    /// Move its records.
    pub entries: Vec<Entry>,
}

/// `exists` is whether the warehouse has a table or view of some name.
pub fn find(graph: &Graph, ledger: &Ledger, exists: &dyn Fn(&TableId) -> bool) -> Vec<Rename> {
    let mut renames = Vec::new();
    let mut orphans = Vec::new();
    for (id, record) in ledger.nodes() {
        let Some(built) = &record.built else { continue };
        match graph.nodes.get(id) {
            Some(node) if *node.table() != built.definition.table && node.kind() != Kind::Operation && exists(id) => {
                renames.push(rename(built, node, ledger));
            }
            None if record.accumulates() && !graph.defines(id) && !graph.declared.contains(id) && exists(id) => {
                orphans.push(built);
            }
            _ => {}
        }
    }
    if orphans.is_empty() {
        return renames;
    }
    let is_new = |node: &&Arc<Node>| node.accumulates() && ledger.built(&node.id).is_none() && !exists(&node.id);
    let mut pairs: Vec<(f32, &Built, &Arc<Node>)> = Vec::new();
    for node in graph.nodes.values().filter(is_new) {
        pairs.extend(orphans.iter().filter_map(|orphan| Some((similarity(orphan, node)?, *orphan, node))));
    }
    pairs.sort_by(|one, other| other.0.total_cmp(&one.0));
    while let Some(&(score, orphan, node)) = pairs.first() {
        let is_rival = |(_, other_orphan, other): &(f32, &Built, &Arc<Node>)| {
            other.id == node.id || other_orphan.definition.table == orphan.definition.table
        };
        // Where two fit as well, either could get the other's rows.
        if pairs.iter().filter(|pair| is_rival(pair) && pair.0 == score).count() == 1 {
            renames.push(rename(orphan, node, ledger));
        }
        pairs.retain(|pair| !is_rival(pair));
    }
    renames
}

/// `None` unless the node reads what the orphan read, in much the same way.
fn similarity(orphan: &Built, node: &Node) -> Option<f32> {
    let (old, new) = (&*orphan.definition, &*node.definition);
    if has_same_recipe(old, new) {
        return Some(2.0);
    }
    let reads_same_files = node.files.iter().all(|file| orphan.inputs.versions.contains_key(file));
    if old.listing != new.listing || old.query_reads != new.query_reads || !reads_same_files {
        return None;
    }
    let (old_words, new_words) = (words(old, new), words(new, new));
    let [old_words, new_words] = [&old_words, &new_words].map(|words| Vec::from_iter(words.iter().map(String::as_str)));
    Some(TextDiff::from_slices(&old_words, &new_words).ratio()).filter(|ratio| *ratio >= LEAST_SIMILARITY)
}

/// Some text of `old`, with the name of `new` in place of its own.
fn renamed_in(text: &str, old: &Definition, new: &Definition) -> String {
    let name = RegexBuilder::new(&format!(r"\b{}\b", regex::escape(&old.table.name))).case_insensitive(true).build();
    name.map_or_else(|_| text.to_owned(), |name| name.replace_all(text, NoExpand(&new.table.name)).into_owned())
}

/// The text with both names made one, since either may also stand for something else in it.
fn neutral(text: &str, old: &Definition, new: &Definition) -> String {
    renamed_in(&renamed_in(text, old, new), new, new)
}

fn words(definition: &Definition, new: &Definition) -> Vec<String> {
    let all = tokens::tokenize(&definition.queries[0], definition.dialect()).unwrap_or_default();
    let own_name =
        |word: String| if word.eq_ignore_ascii_case(&definition.table.name) { new.table.name.clone() } else { word };
    all.into_iter().map(|token| own_name(token.value)).collect()
}

/// Whether the two differ only in the name by which they call their own table, and read the same.
fn has_same_recipe(old: &Definition, new: &Definition) -> bool {
    let text = |definition: &Definition| {
        let mut recipe = definition.recipe.clone()?;
        recipe.as_object_mut()?.remove("file");
        Some(neutral(&recipe.to_string().replace("\\n", " "), old, new))
    };
    // A path can have the model's name in it, so equal text does not yet mean the same files.
    let reads_the_same = old.listing == new.listing && old.query_reads == new.query_reads && has_same_queries(old, new);
    reads_the_same && text(old).is_some() && text(old) == text(new)
}

/// Only a table's name may differ. In a string, the same word would be data or a path.
fn has_same_queries(old: &Definition, new: &Definition) -> bool {
    let fingerprints = |definition: &Definition| {
        let fingerprint = |query: &String| {
            let own = References::of(query, new.dialect()).ok()?.tables.into_iter();
            let own = own.filter(|table| table.id == definition.table.id() && !table.range.is_empty());
            let query = tokens::splice(query, own.map(|table| (table.range, "own_table".to_owned())));
            Some(tokens::fingerprint(&query, &tokens::tokenize(&query, new.dialect()).ok()?))
        };
        definition.queries.iter().map(fingerprint).collect::<Option<Vec<_>>>()
    };
    fingerprints(old).is_some() && fingerprints(old) == fingerprints(new)
}

fn rename(built: &Built, node: &Arc<Node>, ledger: &Ledger) -> Rename {
    let (old, new) = (&built.definition, &node.definition);
    let (old_id, new_id) = (old.table.id(), node.id.clone());
    let record = ledger.node(&old_id);
    // Under its old logic it counts as edited, and is rebuilt or held like any edited model.
    let as_edited = |built: &Built| {
        let (name, table) = (new.name.clone(), new.table.clone());
        let definition = Definition { name, table, recipe: None, ..Definition::clone(&built.definition) };
        Built { definition: Arc::new(definition), ..built.clone() }
    };
    let is_unedited =
        old.kind == new.kind && (has_same_recipe(old, new) || old.context == new.context && has_same_queries(old, new));
    let mut moved = as_edited(built);
    if is_unedited {
        moved.definition = new.clone();
        if built.ancestry.as_ref().is_some_and(|then| then.nodes == ancestry::of_nodes(old, ledger)) {
            moved.ancestry = Some(ancestry::of(new, ledger, None));
        }
    }
    let mut entries = Vec::new();
    let generations = record.kept.keys().copied().chain([built.generation]);
    for generation in generations.filter(|_| old_id != new_id) {
        let partitions = record.partitions_of(generation).iter();
        entries.extend(partitions.map(|(key, known)| Entry::partition(new_id.clone(), generation, key, known.clone())));
        entries.push(Entry::ForgetPartitions(old_id.clone(), generation));
    }
    for (generation, kept) in &record.kept {
        let kept = Kept { built: kept.built.as_ref().map(as_edited), ..kept.clone() };
        entries.push(Entry::Kept(old_id.clone(), *generation, None));
        entries.push(Entry::Kept(new_id.clone(), *generation, Some(Box::new(kept))));
    }
    entries.extend([Entry::Settled(old_id.clone()), Entry::Status(old_id.clone(), Box::default())]);
    for (upstream, owed) in &record.owed {
        let upstream = if *upstream == old_id { &new_id } else { upstream };
        entries.push(Entry::Owed(new_id.clone(), upstream.clone(), Box::new(owed.clone())));
    }
    entries.push(Entry::Status(new_id.clone(), Box::new(record.status.clone())));
    entries.extend([Entry::Built(old_id, None), Entry::built(new_id, moved)]);
    Rename { from: old.table.clone(), node: node.clone(), entries }
}
