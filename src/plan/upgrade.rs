//! Brings records that release 0.1.0 wrote up to date, so that an upgrade alone rebuilds and holds no
//! accumulating table. They are known by naming no engine.

use std::collections::HashSet;
use std::sync::Arc;

use super::ancestry;
use crate::graph::{Definition, Graph, Kind, Node};
use crate::ledger::{Built, Inputs, Ledger};
use crate::secrets::{MASK, redact};
use crate::sql::setting::Setting;
use crate::sql::tokens::{Kind as TokenKind, Token};
use crate::sql::{Dialect, statement, tokens};

/// That release left a setting out of the logic if one of these stood in its name, or in its value.
const ONCE_TUNING: &str =
    "memory threads temp_dir checkpoint progress profiling logging cache s3_ http_ azure_ extension secret query_label";

pub fn is_outdated(built: &Built) -> bool {
    built.inputs.engine.is_none()
}

/// `engine` and `inputs` are those of now. That release did not say which engine built the table.
pub fn upgraded(
    node: &Node,
    built: &Built,
    graph: &Graph,
    ledger: &Ledger,
    engine: &str,
    inputs: &Inputs,
) -> Option<Built> {
    let mut built = built.clone();
    built.inputs.engine = Some(engine.to_owned());
    if node.translation.is_some() {
        return Some(of_translated(node, built, graph, ledger));
    }
    let is_same_logic = built.definition.logic == node.definition.logic;
    if !ledger.node(&node.id).accumulates() {
        if is_same_logic {
            let definition = Arc::make_mut(&mut built.definition);
            definition.overwrites.clone_from(&node.definition.overwrites);
        }
        return Some(built);
    }
    if !is_same_logic && is_counted_otherwise(node, graph) && !has_same_text(node, &built) {
        // It is edited too. Once the edit is undone, the two can be told apart.
        return None;
    }
    let has_same_ancestors =
        built.ancestry.as_ref().is_some_and(|then| then.nodes == ancestry::of_nodes(&built.definition, ledger));
    if is_same_logic || is_counted_otherwise(node, graph) {
        built.definition = node.definition.clone();
        // An input that was not followed before has not changed by being followed now.
        let was_masked = built.inputs.versions.keys().any(|name| name.contains(MASK));
        for (name, version) in inputs.versions.iter().filter(|(name, _)| !was_masked || redact(name) == **name) {
            built.inputs.versions.entry(name.clone()).or_insert(*version);
        }
    }
    if has_same_ancestors {
        let ancestors = graph.with_ancestors(graph.parents(&node.id).clone());
        let will_get_other_logic = ancestors.iter().filter_map(|id| graph.nodes.get(id)).any(|ancestor| {
            let applied = ledger.built(&ancestor.id);
            ledger.is_edited(ancestor)
                && is_counted_otherwise(ancestor, graph)
                && applied.is_some_and(|applied| is_outdated(applied) && has_same_text(ancestor, applied))
        });
        // Without an ancestry, it takes the one that it finds at its next turn.
        built.ancestry = (!will_get_other_logic).then(|| ancestry::of(&built.definition, ledger, None));
    }
    Some(built)
}

/// That release took a translation for the logic. The GoogleSQL takes its place, and the old translation
/// then rebuilds a derived table as any other does.
fn of_translated(node: &Node, mut built: Built, graph: &Graph, ledger: &Ledger) -> Built {
    if shows_an_edit(node, &built) {
        return built;
    }
    let has_same_ancestors =
        built.ancestry.as_ref().is_some_and(|then| then.nodes == ancestry::of_nodes(&built.definition, ledger));
    let queries = built.definition.queries.clone();
    built.definition = Arc::new(Definition { queries, translation: None, ..Definition::clone(&node.definition) });
    let is_edited = |ancestor: &Arc<Node>| match ledger.built(&ancestor.id) {
        Some(applied) if is_outdated(applied) && ancestor.translation.is_some() => shows_an_edit(ancestor, applied),
        _ => ledger.is_edited(ancestor),
    };
    let ancestors = graph.with_ancestors(graph.parents(&node.id).clone());
    if has_same_ancestors && !ancestors.iter().filter_map(|id| graph.nodes.get(id)).any(is_edited) {
        // It takes the one that it finds at its next turn.
        built.ancestry = None;
    }
    built
}

/// Whether the GoogleSQL cannot be the one that gave the stored translation, which quoted each name and
/// copied each plain constant. An edit that adds or removes none of those does not show.
fn shows_an_edit(node: &Node, built: &Built) -> bool {
    let old = &built.definition;
    let (Some(translation), false) = (&node.translation, old.is_redacted || node.kind() == Kind::Operation) else {
        return old.kind != node.kind();
    };
    let (Ok(written), Ok(stored)) = (
        tokens::tokenize(&translation.written(), Dialect::GoogleSql),
        tokens::tokenize(&old.queries[0], Dialect::DuckDb),
    ) else {
        return false;
    };
    let words = |all: &[Token]| HashSet::<String>::from_iter(all.iter().map(|token| token.value.to_lowercase()));
    let is_users = |token: &&Token| token.kind == TokenKind::QuotedName && !token.value.starts_with('_');
    let stored_names = Vec::from_iter(stored.iter().filter(is_users).cloned());
    // PIVOT and UNNEST make names of their own.
    let written_words = &words(&written) | &HashSet::from(["offset".to_owned()]);
    let has_lost_name = !written_words.contains("pivot") && !words(&stored_names).is_subset(&written_words);
    let stored_text = old.queries[0].to_lowercase();
    let is_copied = |place: usize| {
        let is_plain =
            written[place].value.chars().all(|letter| letter.is_ascii_alphanumeric() || "_ -".contains(letter));
        let is_constant = written[place].kind == TokenKind::Text || written[place].value.parse::<u64>().is_ok();
        let is_alias = written[place].is_name()
            && written[place - 1].is("as")
            && written.get(place + 1).is_some_and(|next| next.is_any(&[",", "from"]));
        is_plain && is_constant && !written[place - 1].is_any(&["(", "[", "format", "by", "."]) || is_alias
    };
    let has_new_word =
        (1..written.len()).any(|place| is_copied(place) && !stored_text.contains(&written[place].value.to_lowercase()));
    old.kind != node.kind() || has_lost_name || has_new_word
}

/// Whether that release took another set of the node's statements for its logic.
fn is_counted_otherwise(node: &Node, graph: &Graph) -> bool {
    let was_passed_over = |sql: &String, dialect: Dialect| {
        let all = tokens::tokenize(sql, dialect).unwrap_or_default();
        let has_word = |word: &str| all.iter().take(5).any(|token| token.value.contains(word));
        let looked_like_tuning = Setting::of(&all).is_some() && ONCE_TUNING.split(' ').any(has_word);
        (looked_like_tuning || has_word("secret")) && !statement::changes_no_result(&all)
    };
    node.definition.exports.is_some()
        || node.hooks.iter().any(|sql| was_passed_over(sql, node.dialect()))
        || graph.setup.statements().iter().any(|statement| was_passed_over(&statement.sql, Dialect::DuckDb))
}

fn has_same_text(node: &Node, built: &Built) -> bool {
    let old = &built.definition;
    let new = &node.definition;
    let queries = |queries: &[String]| Vec::from_iter(queries.iter().map(|query| redact(query)));
    let recipe = |recipe: &Option<serde_json::Value>| recipe.as_ref().map(|recipe| redact(&recipe.to_string()));
    old.kind == new.kind && queries(&old.queries) == queries(&new.queries) && recipe(&old.recipe) == recipe(&new.recipe)
}
