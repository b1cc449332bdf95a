//! The project that a command means, which need not be the one that a daemon follows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::service::{Role, Service, Setting};
use crate::compile::settings::Engine;
use crate::compile::{Compiler, Options};
use crate::error::{Result, refuse};
use crate::graph::Naming;
use crate::ledger::Branch;
use crate::reconcile::{Deployment, Request};
use crate::source::folder::Folder;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    folder: PathBuf,
    branch: Option<Branch>,
    environment: String,
    variables: BTreeMap<String, String>,
    naming: Naming,
    engine: Option<Engine>,
    now: Option<DateTime<Utc>>,
}

impl Caller {
    pub fn of(setting: &Setting) -> Box<Self> {
        let Options { environment, variables, naming, engine, now, .. } = setting.options.clone();
        let branch = setting.remote.as_ref().map(|remote| remote.branch.clone());
        Box::new(Self { folder: setting.folder.clone(), branch, environment, variables, naming, engine, now })
    }

    /// Whether the request is about the service's own project.
    pub(super) fn means_own_project(&self, service: &Service, request: &Request) -> bool {
        if service.role != Role::Daemon {
            return true;
        }
        let origin = service.origin.lock();
        let options = origin.options().clone();
        let folder = origin.folder.path.clone();
        let remote = origin.git.as_ref().map(|git| git.remote.clone());
        drop(origin);

        let (is_same_source, may_leave_out_environment) = match (&remote, &self.branch) {
            (Some(remote), Some(branch)) => (remote.is_same_branch(branch), false),
            (Some(_), None) => (request.follows_owner(), true),
            (None, Some(_)) => (false, false),
            (None, None) => (folder.canonicalize().ok() == self.folder.canonicalize().ok(), false),
        };
        is_same_source
            && (self.environment == options.environment || may_leave_out_environment)
            && self.variables.iter().all(|(name, value)| options.variables.get(name) == Some(value))
            && (self.naming == Naming::default() || self.naming == options.naming)
            && (self.engine.is_none() || self.engine == options.engine)
            && self.now.is_none()
    }

    /// The caller's own folder, which a daemon applies only with `--force`.
    pub(super) fn forced_deployment(&self, service: &Service, request: &Request) -> Result<Arc<Deployment>> {
        if !request.force || self.branch.is_some() {
            let origin = service.origin.lock();
            let followed = match &origin.git {
                Some(git) => git.remote.branch.to_string(),
                None => origin.folder.path.display().to_string(),
            };
            refuse!(
                "a daemon keeps this warehouse equal to {followed}, in the `{}` environment and with its own variables\n  \
                 hint: give another --db; or `downriver pause`, and add --force",
                origin.options().environment
            );
        }
        let Self { environment, variables, naming, engine, now, .. } = self.clone();
        let options = Options { environment, variables, naming, engine, now, dotenv: None };
        let snapshot = Folder::new(&self.folder).snapshot()?;
        let store = service.store()?;
        let deployment = Deployment::compile(&mut Compiler::default(), &snapshot, &options, Some(&store.ledger()));
        if let Some(own) = service.workspace.target()
            && (own != deployment.project.target || own.connection().is_some_and(|own| own.production.is_some()))
        {
            refuse!("a daemon with other settings for its warehouse runs here\n  hint: stop it, or give another --db");
        }
        Ok(Arc::new(deployment))
    }
}
