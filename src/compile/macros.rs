//! Ties a macro or type that a node's hook creates to the nodes that use it.

use std::sync::Arc;

use super::analysis::Prelude;
use super::indirect;
use crate::digest::Digest;
use crate::graph::{Bindings, Graph, Node};
use crate::sql::tokens::{self, Token};
use crate::sql::{Dialect, TableId, statement};

struct Made {
    name: String,
    maker: TableId,
    /// Of all that the maker makes of its kind, since they may use each other.
    logic: Digest,
}

fn made_by(node: &Node, kinds: &[&str]) -> Vec<Made> {
    let script = node.template.script(Bindings::default()).unwrap_or_default();
    let defined = script.before.iter().chain(&script.after).filter_map(|sql| {
        let all = tokens::tokenize(sql, node.dialect()).ok()?;
        let is_of_kind = statement::created(&all).is_some_and(|(kind, _)| kind.is_any(kinds));
        if !is_of_kind {
            return None;
        }
        Some((statement::defined_name(&all)?, tokens::fingerprint(sql, &all)))
    });
    let (names, each): (Vec<String>, Vec<Digest>) = defined.unzip();
    let logic = Digest::of(each);
    names.into_iter().map(|name| Made { name, maker: node.id.clone(), logic }).collect()
}

fn calls(node: &Node, name: &str) -> bool {
    mentions(node, name, |all| all[1].value.eq_ignore_ascii_case(name) && all.get(2).is_some_and(|next| next.is("(")))
}

fn casts(node: &Node, name: &str) -> bool {
    mentions(node, name, |all| {
        let ends_cast = all[0].is("as") && all.get(2).is_some_and(|next| next.is_any(&[")", "["]));
        all[1].value.eq_ignore_ascii_case(name) && (all[0].is("::") || ends_cast)
    })
}

/// `is_use` is given the tokens from the one before each.
fn mentions(node: &Node, name: &str, is_use: impl Fn(&[Token]) -> bool) -> bool {
    let mentioning = node.definition.queries.iter().filter(|query| query.to_ascii_lowercase().contains(name));
    let mut tokenized = mentioning.filter_map(|query| tokens::tokenize(query, node.dialect()).ok());
    tokenized.any(|all| (1..all.len()).any(|index| is_use(&all[index - 1..])))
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
    let macros: Vec<Made> = makers.clone().flat_map(|node| made_by(node, &["macro", "function"])).collect();
    let types: Vec<Made> = makers.flat_map(|node| made_by(node, &["type"])).collect();
    for node in graph.nodes.values_mut() {
        let id = node.id.clone();
        let is_own = |made: &Made, all: &[Made]| all.iter().any(|other| other.name == made.name && other.maker == id);
        let mut used = Vec::from_iter(macros.iter().filter(|made| !is_own(made, &macros) && calls(node, &made.name)));
        // The rows that an accumulating table has gathered keep the type that they were given.
        used.extend(
            types.iter().filter(|made| !node.accumulates() && !is_own(made, &types) && casts(node, &made.name)),
        );
        for made in used {
            let node = Arc::make_mut(node);
            node.after.insert(made.maker.clone());
            let definition = Arc::make_mut(&mut node.definition);
            definition.logic = definition.logic.and(made.logic);
            definition.context = definition.context.and(made.logic);
        }
    }
}
