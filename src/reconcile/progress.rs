//! What the scheduler is doing, for whoever looks on.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::report::NodeReport;
use crate::sql::TableId;
use crate::wording::some_of;

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Of all runs that have work, together.
    pub progress: Option<Progress>,
    pub queued: Vec<Queued>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub total: usize,
    pub decided: usize,
    /// Each running node, with what it is doing.
    pub running: BTreeMap<TableId, String>,
    /// For how many seconds each has run.
    #[serde(skip)]
    pub seconds: BTreeMap<TableId, u64>,
    pub finished: Vec<NodeReport>,
}

/// A user's request that waits for earlier work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    /// As on the command line.
    pub request: String,
    pub since: DateTime<Utc>,
    /// The nodes that it waits for. With none, it waits for another run to get under way.
    pub behind: Vec<TableId>,
}

impl Progress {
    pub fn line(&self) -> String {
        let describe = |(id, detail): (&TableId, &String)| {
            let time = self.seconds.get(id).filter(|seconds| **seconds > 0).map(|seconds| format!("{seconds}s"));
            let details = Some(detail).filter(|detail| !detail.is_empty()).into_iter().chain(&time).join(", ");
            if details.is_empty() { id.to_string() } else { format!("{id} ({details})") }
        };
        format!(
            "{} of {} models done; building {}",
            self.decided,
            self.total,
            some_of(self.running.iter().map(describe))
        )
    }
}

impl Queued {
    pub fn line(&self) -> String {
        let behind = if self.behind.is_empty() { "another run".to_owned() } else { some_of(&self.behind) };
        format!("`{}` waits for {behind}", self.request)
    }
}
