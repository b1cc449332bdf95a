//! What a run asks of one node, and what that consents to.

use std::collections::BTreeSet;

use super::backfill::Wanted;
use crate::ledger::Partitions;

#[derive(Clone, Debug, Default)]
pub struct Ask {
    pub initiator: Initiator,
    pub chosen: Chosen,
    pub demand: Demand,
    /// `--keep-history`
    pub keeps_history: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Initiator {
    #[default]
    Daemon,
    /// A daemon that has just started or reloaded lists again the partitions that it cannot watch.
    Start,
    /// What failed is tried again, and what has no version is read again.
    User,
}

/// How a refresh came to include the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Chosen {
    /// Not at all, or only as one of everything.
    #[default]
    No,
    /// As a dependency or dependent.
    AsRelative,
    /// By its name or tag.
    ByName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Demand {
    #[default]
    UpToDate,
    /// Run it, though nothing has changed.
    Rerun,
    Partitions(Pick),
    /// Build it from nothing, whatever history it holds.
    Full,
}

/// Some of a node's partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pick {
    /// Keys, values or ranges of dates.
    pub named: BTreeSet<String>,
    pub errored: bool,
}

impl Pick {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.errored
    }

    /// Whether it only repeats loads: of errored partitions, or of partitions given by their keys.
    fn is_retry(&self, recorded: &Partitions) -> bool {
        let is_retry = |text: &String| {
            let Ok(wanted) = Wanted::parse(text) else { return true };
            let mut matching = recorded.iter().filter(|(key, known)| wanted.matches(key, &known.data)).peekable();
            let have_errored = matching.peek().is_some() && matching.all(|(_, known)| known.error.is_some());
            recorded.contains_key(text) || have_errored && !wanted.is_range()
        };
        self.named.iter().all(is_retry)
    }
}

/// What a request allows a change of logic to do. Each is given by naming it, and no other request implies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    None,
    /// Apply it as any edit is applied, so a rebuild that would lose history is still held.
    Apply,
    /// Apply it to new rows, and to the partitions that are named.
    KeepHistory,
    /// Rebuild from nothing.
    FullRefresh,
}

impl Ask {
    pub fn is_by_user(&self) -> bool {
        self.initiator == Initiator::User
    }

    pub fn is_forced(&self) -> bool {
        self.demand != Demand::UpToDate
    }

    pub fn pick(&self) -> Pick {
        match &self.demand {
            Demand::Partitions(pick) => pick.clone(),
            _ => Pick::default(),
        }
    }

    pub fn consent(&self, recorded: &Partitions) -> Consent {
        match &self.demand {
            Demand::Full => Consent::FullRefresh,
            _ if self.keeps_history => Consent::KeepHistory,
            Demand::Partitions(pick) if !pick.is_retry(recorded) => Consent::KeepHistory,
            Demand::Rerun if self.chosen == Chosen::ByName => Consent::Apply,
            _ => Consent::None,
        }
    }
}
