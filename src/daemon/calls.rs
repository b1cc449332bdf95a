//! What a command can ask of a service, whether that is in its own process or in a daemon.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::Caller;
use super::runs::{self, OnNode};
use super::service::Service;
use super::{pause, plans, reading, status, stop};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::graph::Selection;
use crate::reconcile::Request;
use crate::reconcile::maintenance::Maintenance;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Status,
    /// The whole ledger.
    Stored,
    History {
        limit: usize,
    },
    Query {
        sql: String,
        limit: Option<usize>,
        #[serde(default)]
        dialect: Option<crate::sql::Dialect>,
    },
    Verify(Selection),
    Test,
    /// Answered with no plan if the caller means another project than a daemon's.
    Plan(Request, Box<Caller>),
    Run(Request, Box<Caller>),
    Maintain {
        maintenance: Maintenance,
        force: bool,
    },
    Pause(pause::Wait),
    Resume,
    Stop {
        model: Option<String>,
    },
}

impl Call {
    pub fn writes(&self) -> bool {
        matches!(self, Self::Run(..) | Self::Maintain { .. } | Self::Pause(_) | Self::Resume)
    }

    /// Whether it works on the deployed commit, when a branch owns the warehouse.
    pub fn follows_owner(&self) -> bool {
        match self {
            Self::Run(request, _) | Self::Plan(request, _) => request.follows_owner(),
            _ => true,
        }
    }

    /// Whether another command that has the warehouse cannot answer it, since that has a project of its own.
    pub(super) fn needs_daemon(&self) -> bool {
        matches!(self, Self::Run(..) | Self::Plan(..) | Self::Maintain { .. } | Self::Verify(_) | Self::Test)
    }
}

pub fn answer(service: &Service, call: &Call, cancel: &Cancel, on_node: OnNode<'_>) -> Result<Value> {
    Ok(match call {
        Call::Status => json!(status::of(service)?),
        Call::Stored => json!(service.store()?.to_stored()),
        Call::History { limit } => json!(reading::history(service, *limit, cancel)?),
        Call::Query { sql, limit, dialect } => json!(reading::query(service, sql, *limit, *dialect, cancel)?),
        Call::Verify(selection) => json!(reading::verify(service, selection, cancel)?),
        Call::Test => json!(reading::test(service, cancel)?),
        Call::Plan(request, caller) if caller.means_own_project(service, request) => {
            json!(plans::of_request(service, request, cancel)?)
        }
        Call::Plan(..) => Value::Null,
        Call::Run(request, caller) if caller.means_own_project(service, request) => {
            json!(runs::on_request(service, request, cancel, on_node)?)
        }
        Call::Run(request, caller) => {
            json!(runs::of_other(service, &caller.forced_deployment(service, request)?, request, cancel, on_node)?)
        }
        Call::Maintain { maintenance, force } => json!(runs::maintain(service, maintenance, *force, cancel, on_node)?),
        Call::Pause(wait) => json!(pause::pause(service, *wait, cancel)?),
        Call::Resume => json!(pause::resume(service, cancel)?),
        Call::Stop { model } => json!(stop::stop(service, model.as_deref(), cancel)?),
    })
}
