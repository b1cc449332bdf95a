//! What all nodes of one run share.

use std::time::Instant;

use chrono::{DateTime, Utc};

use super::observe::Observer;
use super::scheduler::Ticket;
use crate::graph::{Graph, Profile};
use crate::plan::replaced::Replaced;

pub struct Run<'a> {
    pub observer: Observer<'a>,
    pub graph: &'a Graph,
    pub replaced: Replaced,
    pub ticket: &'a Ticket,
    pub profile: Profile,
    /// The one logical time of the run.
    pub now: DateTime<Utc>,
    pub started: Instant,
    /// See [`super::Workspace::flags`].
    pub flags: &'a str,
}

impl<'a> Run<'a> {
    /// Call before any node is built.
    pub fn new(observer: Observer<'a>, graph: &'a Graph, ticket: &'a Ticket, profile: Profile, flags: &'a str) -> Self {
        let replaced = Replaced::of(graph, &observer.store.ledger());
        Self { observer, graph, replaced, ticket, profile, now: Utc::now(), started: Instant::now(), flags }
    }
}
