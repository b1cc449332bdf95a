//! Keeps statements from writing tables that something else builds, and orders those that they may write.

use std::sync::Arc;

use wildmatch::WildMatch;

use crate::diagnostic::Diagnostic;
use crate::graph::{Graph, InitKind, Kind, Node};
use crate::sql::statement::{self, Effect};
use crate::sql::{Dialect, TableId, tokens};
use crate::wording::first_words;

/// Such a write would be repeated on top of itself, or undone by the other node's next build.
pub fn reject_writes_to_other_nodes(graph: &mut Graph) {
    let mut rejected = Vec::new();
    for node in graph.nodes.values().filter(|node| node.writes_elsewhere && node.kind() != Kind::Operation) {
        if node.policy.reruns_on_its_rows {
            if let Some(table) = node.creates.iter().find(|table| graph.defines(table)) {
                rejected.push((
                    node.id.clone(),
                    node.error(format!("a step writes `{table}`, which another model builds")),
                ));
            }
        } else if let Some((sql, table)) =
            node.hooks.iter().find_map(|sql| Some((sql, written_node(graph, node, sql)?)))
        {
            let message = format!("`{} …` in a hook writes `{table}`, which another model builds", first_words(sql));
            let error = node.error_in_sql(message, 1, sql.lines().next().unwrap_or_default());
            rejected.push((
                node.id.clone(),
                error.hint("make the change in that model's own SQL, or in a new model that reads it"),
            ));
        }
    }
    for (id, error) in rejected {
        graph.reject(id, vec![error]);
    }
}

fn written_node(graph: &Graph, writer: &Node, sql: &str) -> Option<TableId> {
    let all = tokens::tokenize(sql, writer.dialect()).ok()?;
    let table = TableId::from_parts(Effect::of(&all, writer.dialect()).target()?);
    let makes_other_object = statement::created(&all).is_some_and(|(kind, _)| !kind.is_any(&["table", "view"]));
    // What an operation makes, such as a log or a table of watermarks, is there to be written.
    let is_built =
        graph.nodes.get(&table).is_some_and(|node| node.kind() != Kind::Operation && node.policy.disabled.is_none());
    let writes_rows = !makes_other_object && !statement::only_publishes(&all, writer.dialect());
    (is_built && writes_rows && table != writer.id).then_some(table)
}

/// The paths that a node's hooks copy rows to.
fn exported_files(node: &Node) -> Vec<String> {
    let target = |sql: &String| {
        let all = tokens::tokenize(sql, node.dialect()).ok().filter(|all| all[0].is("copy"))?;
        let pair = all.windows(2).rfind(|pair| pair[0].is("to") && pair[1].kind == tokens::Kind::Text)?;
        Some(pair[1].value.trim_start_matches("./").to_owned())
    };
    node.hooks.iter().filter_map(target).collect()
}

/// Whether a path or glob can name the file at `exported`, or one in the folder there.
fn can_name(pattern: &str, exported: &str) -> bool {
    let pattern = pattern.trim_start_matches("./");
    pattern.starts_with(&format!("{exported}/")) || WildMatch::new(pattern).matches(exported)
}

/// Makes the readers of a table or file that a hook writes run after that hook. Call on a linked graph.
pub fn order_readers(graph: &mut Graph) {
    let writers: Vec<Arc<Node>> =
        graph.nodes.values().filter(|node| node.writes_elsewhere && node.kind() != Kind::Operation).cloned().collect();
    for writer in writers {
        let written = &writer.creates | &writer.changes;
        let exported = exported_files(&writer);
        // Nodes that share a table of watermarks each write it, and have no order among them.
        let is_reader = |node: &Node| {
            node.definition.reads().any(|table| written.contains(table)) && node.changes.is_disjoint(&written)
                || node.watched_files().any(|pattern| exported.iter().any(|file| can_name(pattern, file)))
        };
        let upstream = graph.with_ancestors([writer.id.clone()].into());
        let mut has_new_edges = false;
        for node in graph.nodes.values_mut().filter(|node| is_reader(node) && !upstream.contains(&node.id)) {
            let node = Arc::make_mut(node);
            has_new_edges |= node.after.insert(writer.id.clone());
            // In BigQuery, such a table has no version of its own by the time that its reader is decided.
            if node.dialect() == Dialect::GoogleSql {
                Arc::make_mut(&mut node.definition).other_reads.insert(writer.id.clone());
            }
        }
        if has_new_edges {
            graph.link();
        }
    }
}

/// Finds the statements of `init_sql` that must wait for nodes, and refuses those that cannot.
pub fn check_init_sql(graph: &mut Graph) {
    let Some(mut statements) = graph.setup.init_sql.take() else { return };
    for statement in &mut statements {
        statement.nodes = statement.tables.iter().filter(|table| graph.defines(table)).cloned().collect();
        let all = tokens::tokenize(&statement.sql, Dialect::DuckDb).unwrap_or_default();
        let effect = Effect::of(&all, Dialect::DuckDb);
        let is_table =
            statement.object.as_ref().is_none_or(|object| matches!(object.kind, InitKind::Table | InitKind::View));
        let written = effect.target().map(TableId::from_parts).filter(|table| is_table && graph.defines(table));
        let fills_table = statement.object.as_ref().is_some_and(|object| object.kind == InitKind::Table);
        let problem = match (written, statement.nodes.first()) {
            (Some(table), _) if !statement::only_publishes(&all, Dialect::DuckDb) => {
                format!("writes `{table}`, which a model builds")
            }
            (_, Some(model)) if fills_table => {
                format!("fills a table from the model `{model}`, which is built after it")
            }
            _ => continue,
        };
        let message = format!("init_sql: `{} …` {problem}", first_words(&statement.sql));
        graph.errors.push(Diagnostic::new(&statement.file, statement.line, message).hint("make a model of it"));
        graph.is_unusable = true;
    }
    graph.setup.init_sql = Some(statements);
}
