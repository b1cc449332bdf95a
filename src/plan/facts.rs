//! What is known of a node when it is decided, and what follows from that alone.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::ask::Ask;
use crate::digest::Digest;
use crate::graph::{Definition, Graph, Node, Profile};
use crate::ledger::{Inputs, Ledger, Status};
use crate::sql::{PLACEHOLDER, TableId};

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub graph: &'a Graph,
    pub ledger: &'a Ledger,
    /// Whether a name is taken by the kind of object that the ledger says or, if it says nothing, by any.
    pub has_table: &'a dyn Fn(&TableId) -> bool,
    pub inputs: &'a Inputs,
    /// For an accumulating table whose SQL is edited, unless its earlier SQL can no longer be rendered.
    pub earlier: Option<&'a Earlier>,
    pub ask: &'a Ask,
    pub now: DateTime<Utc>,
    pub profile: Profile,
}

/// A node as it was when its table was built, with the inputs that it would read now.
pub struct Earlier {
    pub node: Node,
    pub inputs: Inputs,
}

pub fn is_due(node: &Node, status: &Status, now: DateTime<Utc>) -> bool {
    let (Some(schedule), Some(last)) = (&node.policy.schedule, status.ticked) else { return false };
    schedule.next_after(last).is_some_and(|next| next <= now)
}

/// The SQL and options under which a node is run.
pub(super) fn manner(node: &Node) -> Digest {
    let definition = &node.definition;
    Digest::of_json(&(definition.logic, definition.details, definition.listing, &node.loading, node.policy.timeout))
}

/// All that a build depends on. A failed one is not repeated unasked while this stays the same.
pub fn attempt(node: &Node, inputs: &Inputs, ledger: &Ledger) -> Digest {
    let upstream = ledger.behind_views(node.definition.reads().chain(&node.after).cloned().collect());
    let versions: Vec<_> = upstream.iter().map(|id| ledger.table(id).map(|built| built.version)).collect();
    manner(node).and(inputs.digest()).and(Digest::of_json(&versions))
}

/// What can change a definition's result and has no version, in its own SQL or in the views that it reads:
/// the clock, randomness, or outside data.
pub fn unobservable(definition: &Definition, inputs: &Inputs, ledger: &Ledger) -> Option<String> {
    let of = |definition: &Definition, versions: &BTreeMap<String, Digest>| {
        let is_unknown = |id: &&TableId| ledger.table(id).is_none() && !versions.contains_key(id.as_str());
        let unknown_table = || definition.reads().find(is_unknown).map(|id| format!("the table {id}"));
        definition.unobservable.clone().or_else(unknown_table)
    };
    of(definition, &inputs.versions).or_else(|| {
        let read = ledger.tables_read(definition);
        let mut views = read.iter().filter(|id| ledger.is_view(id)).filter_map(|id| ledger.built(id));
        views.find_map(|view| of(&view.definition, &view.inputs.versions))
    })
}

/// Of that, only the outside data in the node's own SQL. A user's `run` reads it again.
pub(super) fn unversioned(node: &Node, facts: Facts<'_>) -> Option<String> {
    let graph = facts.graph;
    let is_made_upstream = |id: &TableId| {
        let mut parents = graph.parents(&node.id).iter().filter_map(|parent| graph.nodes.get(parent));
        parents.any(|parent| parent.creates.contains(id))
    };
    let is_unknown = |id: &&TableId| {
        facts.ledger.table(id).is_none()
            && !facts.inputs.versions.contains_key(id.as_str())
            && !graph.defines(id)
            && !id.as_str().contains(PLACEHOLDER)
            && !is_made_upstream(id)
    };
    let mut reads = node.definition.query_reads.iter().chain(&node.definition.other_reads);
    node.hidden.unversioned.clone().or_else(|| reads.find(is_unknown).map(|id| format!("the table {id}")))
}
