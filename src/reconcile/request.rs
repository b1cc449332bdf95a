//! What a run is asked to do.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::graph::{Profile, Selection};
use crate::inputs::{Freshness, Recheck};
use crate::plan::Initiator;
use crate::plan::preview::Planned;
use crate::sql::TableId;
use crate::wording::shell_word;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub trigger: Trigger,
    pub selection: Selection,
    /// Without it, the selection is only brought up to date.
    pub refresh: Option<Refresh>,
    /// Applies the project though the warehouse belongs to another source or environment.
    pub force: bool,
    /// Takes over the tables that something else built.
    pub adopt: bool,
    /// The id of the plan that the user was shown. If the run would do anything else, it is refused.
    pub confirmed: Option<String>,
    /// That plan, once it has been made again and found the same.
    #[serde(skip)]
    pub shown: Option<Arc<Shown>>,
}

/// What a user has confirmed.
#[derive(Debug)]
pub struct Shown {
    pub revision: String,
    pub nodes: HashMap<TableId, Planned>,
}

/// How the selected nodes are forced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Refresh {
    pub full: bool,
    pub keep_history: bool,
    pub partitions: BTreeSet<String>,
    pub errored_partitions: bool,
}

/// What started a run. Of triggers that coincide, the last here is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Trigger {
    /// A search for changes that no event told of.
    Rescan,
    Schedule,
    Save,
    Commit,
    Reload,
    Start,
    #[default]
    Run,
    Refresh,
}

impl Trigger {
    pub fn initiator(self) -> Initiator {
        match self {
            Self::Rescan | Self::Schedule | Self::Save | Self::Commit => Initiator::Daemon,
            Self::Reload | Self::Start => Initiator::Start,
            Self::Run | Self::Refresh => Initiator::User,
        }
    }

    pub fn is_by_user(self) -> bool {
        self.initiator() == Initiator::User
    }

    /// Which inputs that are not on this machine are checked again.
    pub fn freshness(self, profile: Profile) -> Freshness {
        match self {
            Self::Run | Self::Refresh => Freshness::for_user(Recheck::All),
            Self::Start | Self::Reload => Freshness::automatic(Recheck::All),
            Self::Schedule if profile.polls_sources => Freshness::automatic(Recheck::All),
            Self::Rescan if profile.polls_sources => Freshness::automatic(Recheck::Due),
            // A save or a commit runs only what it reaches.
            _ => Freshness::automatic(Recheck::Unseen),
        }
    }
}

impl Request {
    pub fn refreshing(selection: Selection, refresh: Refresh) -> Self {
        Self { trigger: Trigger::Refresh, selection, refresh: Some(refresh), ..Self::default() }
    }

    /// Whether it works on the deployed commit, when a branch owns the warehouse and the caller names none.
    pub fn follows_owner(&self) -> bool {
        (self.refresh.is_some() || self.adopt) && !self.force
    }

    /// What was asked, as on the command line. Just the trigger for a run that no user asked for.
    pub fn words(&self) -> String {
        let selection = &self.selection;
        let refresh = self.refresh.clone().unwrap_or_default();
        let mut words = vec![if self.adopt { "adopt".to_owned() } else { self.trigger.to_string() }];
        let partitions = Vec::from_iter(refresh.partitions);
        for (option, values) in
            [("--model", &selection.names), ("--tags", &selection.tags), ("--partition", &partitions)]
        {
            if !values.is_empty() {
                words.push(format!("{option} {}", shell_word(&values.join(","))));
            }
        }
        let flags = [
            ("--include-deps", selection.include_dependencies),
            ("--include-dependents", selection.include_dependents),
            ("--full-refresh", refresh.full),
            ("--errored-partitions", refresh.errored_partitions),
            ("--keep-history", refresh.keep_history),
            ("--force", self.force),
        ];
        words.extend(flags.into_iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| flag.to_owned()));
        crate::secrets::redact_credentials(&words.join(" "))
    }
}
