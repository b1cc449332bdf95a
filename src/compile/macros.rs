//! Ties a macro that a node's hook creates to the nodes that call it.

use std::sync::Arc;

use super::analysis::Prelude;
use super::indirect;
use crate::digest::Digest;
use crate::graph::{Bindings, Graph, Node};
use crate::sql::{Dialect, TableId, statement, tokens};

struct Macro {
    name: String,
    maker: TableId,
    /// Of all the maker's macros, which may call each other.
    logic: Digest,
}

fn macros_of(node: &Node) -> Vec<Macro> {
    let script = node.template.script(Bindings::default()).unwrap_or_default();
    let defined = script.before.iter().chain(&script.after).filter_map(|sql| {
        let all = tokens::tokenize(sql, node.dialect()).ok()?;
        let is_macro = all.iter().take(4).any(|word| word.is_any(&["macro", "function"]));
        Some((statement::defined_name(&all).filter(|_| is_macro)?, tokens::fingerprint(sql, &all)))
    });
    let (names, each): (Vec<String>, Vec<Digest>) = defined.unzip();
    let logic = Digest::of(each);
    names.into_iter().map(|name| Macro { name, maker: node.id.clone(), logic }).collect()
}

fn calls(node: &Node, name: &str) -> bool {
    let mentioning = node.definition.queries.iter().filter(|query| query.to_ascii_lowercase().contains(name));
    let mut tokenized = mentioning.filter_map(|query| tokens::tokenize(query, node.dialect()).ok());
    tokenized.any(|all| all.windows(2).any(|pair| pair[0].value.eq_ignore_ascii_case(name) && pair[1].is("(")))
}

/// Each macro that a hook defines: its name, and its statement.
pub fn in_hooks(graph: &Graph) -> Vec<(String, &String)> {
    let nodes = graph.nodes.values().filter(|node| node.dialect() == Dialect::DuckDb);
    let defined = nodes.flat_map(|node| &node.hooks).filter_map(|sql| {
        let all = tokens::tokenize(sql, Dialect::DuckDb).ok()?;
        statement::created(&all).filter(|(kind, _)| kind.is_any(&["macro", "function"]))?;
        Some((statement::defined_name(&all)?, sql))
    });
    defined.collect()
}

/// Gives each caller what the macro reads on its behalf.
fn follow_calls(graph: &mut Graph, prelude: &Prelude) {
    let defined = in_hooks(graph);
    if defined.is_empty() {
        return;
    }
    let mut prelude = prelude.clone();
    let mut names = Vec::new();
    for (name, sql) in defined {
        prelude.add(sql).expect("it has been tokenized");
        names.push(name);
    }
    for node in graph.nodes.values_mut() {
        if names.iter().any(|name| calls(node, name)) {
            let reads = indirect::reads_of(node, &prelude);
            indirect::add(Arc::make_mut(node), &reads);
        }
    }
}

/// Makes each caller run after the macro's maker, and count the macro as part of its own logic.
pub fn connect(graph: &mut Graph, prelude: &Prelude) {
    follow_calls(graph, prelude);
    let makers = graph.nodes.values().filter(|node| node.writes_elsewhere);
    let macros: Vec<Macro> = makers.flat_map(|node| macros_of(node)).collect();
    for node in graph.nodes.values_mut() {
        for used in &macros {
            if used.maker != node.id && calls(node, &used.name) {
                let node = Arc::make_mut(node);
                node.after.insert(used.maker.clone());
                let definition = Arc::make_mut(&mut node.definition);
                definition.logic = definition.logic.and(used.logic);
                definition.context = definition.context.and(used.logic);
            }
        }
    }
}
