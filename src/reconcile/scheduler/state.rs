//! The runs that the scheduler knows, and the nodes that each owns or is running.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::cancel::{Cancel, Stop};
use crate::graph::{Node, SharedWrite};
use crate::reconcile::deployment::Deployment;
use crate::reconcile::report::NodeReport;
use crate::reconcile::request::Trigger;
use crate::sql::TableId;

/// A node that takes this long only to be decided is shown as building.
const NOTICEABLE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct State {
    pub runs: BTreeMap<u64, Entered>,
    pub last_number: u64,
    /// The nodes that automatic runs had to leave out, each with the strongest of their triggers.
    pub left_out: HashMap<TableId, Trigger>,
}

pub(super) struct Entered {
    pub trigger: Trigger,
    pub words: String,
    pub since: DateTime<Utc>,
    pub cancel: Cancel,
    pub admitted: Option<Admitted>,
}

pub(super) struct Admitted {
    pub place: u64,
    pub deployment: Arc<Deployment>,
    pub total: usize,
    pub owned: HashMap<TableId, Arc<Node>>,
    pub running: BTreeMap<TableId, Running>,
    pub stops: HashMap<TableId, Stop>,
    pub stop_of_all: Option<Stop>,
    /// The nodes of other runs that it waits for.
    pub behind: BTreeSet<TableId>,
    pub finished: Vec<NodeReport>,
}

pub(super) struct Running {
    pub cancel: Cancel,
    pub since: Instant,
    pub timeout: Duration,
    /// `None` while it is being decided.
    pub work: Option<Working>,
}

pub(super) struct Working {
    pub writes: BTreeSet<SharedWrite>,
    pub detail: String,
}

impl Running {
    pub fn is_building(&self) -> bool {
        self.work.is_some() || self.since.elapsed() > NOTICEABLE
    }
}

impl Admitted {
    /// The nodes that it will not let go of soon.
    pub fn busy(&self) -> impl Iterator<Item = &TableId> {
        let is_let_go = |id: &TableId| matches!(self.stops.get(id), Some(Stop::Superseded | Stop::Refreshed));
        self.owned.keys().chain(self.running.keys()).filter(move |id| !is_let_go(id))
    }

    pub fn stop_with_readers(&mut self, ids: BTreeSet<TableId>, why: Stop) {
        for id in self.deployment.project.graph.with_descendants(ids) {
            self.stops.entry(id).or_insert(why);
        }
    }
}

impl State {
    pub fn admitted(&self) -> impl Iterator<Item = (u64, &Admitted)> {
        self.runs.iter().filter_map(|(number, run)| Some((*number, run.admitted.as_ref()?)))
    }

    pub fn own(&mut self, number: u64) -> &mut Admitted {
        self.runs.get_mut(&number).and_then(|run| run.admitted.as_mut()).expect("a run with turns is admitted")
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn is_busy(&self, id: &TableId) -> bool {
        self.admitted().any(|(_, run)| run.owned.contains_key(id) || run.running.contains_key(id))
    }

    /// The running node whose hooks write any of the same things.
    pub fn rival_writer(&self, writes: &BTreeSet<SharedWrite>) -> Option<&TableId> {
        let mut running = self.admitted().flat_map(|(_, run)| &run.running);
        let is_rival = |other: &Running| other.work.as_ref().is_some_and(|work| !work.writes.is_disjoint(writes));
        running.find(|(_, other)| is_rival(other)).map(|(id, _)| id)
    }
}
