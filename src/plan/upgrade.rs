//! Brings records that release 0.1.0 wrote up to date, so that an upgrade alone rebuilds and holds no
//! accumulating table. They are known by naming no engine.

use std::sync::Arc;

use super::ancestry;
use crate::graph::{Graph, Node};
use crate::ledger::{Built, Inputs, Ledger};
use crate::secrets::{MASK, redact};
use crate::sql::setting::Setting;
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
