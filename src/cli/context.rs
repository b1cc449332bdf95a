//! What a command works on, and how it reaches the warehouse: through a daemon, or by itself.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::de::DeserializeOwned;

use super::arguments::{Git, Global};
use crate::cancel::Cancel;
use crate::compile::{Compiler, Options};
use crate::daemon::{Call, Caller, Home, Role, Service, signals, socket};
use crate::reconcile::Deployment;
use crate::refuse;
use crate::source::folder::Folder;
use crate::source::remote::{Credentials, Remote};

pub struct Context {
    pub project: PathBuf,
    pub home: Home,
    pub options: Options,
    pub remote: Option<Remote>,
    pub json: bool,
}

/// A secret from the environment, or from the file that `NAME_FILE` names.
pub fn secret(name: &str) -> Result<Option<String>> {
    let from_file = std::env::var_os(format!("{name}_FILE")).map(std::fs::read_to_string).transpose();
    let value = from_file.with_context(|| format!("cannot read {name}_FILE"))?.or_else(|| std::env::var(name).ok());
    Ok(value
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
        .inspect(|value| crate::secrets::register(value)))
}

fn credentials(git: &Git) -> Result<Credentials> {
    Ok(Credentials {
        user: std::env::var("DOWNRIVER_GIT_USER").ok(),
        token: secret("DOWNRIVER_GIT_TOKEN")?,
        ssh_key: git.ssh_key.as_ref().map(std::path::absolute).transpose()?,
        ssh_passphrase: secret("DOWNRIVER_SSH_PASSPHRASE")?,
    })
}

impl Context {
    pub fn new(global: &Global, default_environment: &str, git: &Git) -> Result<Self> {
        let environment = global.env.clone().unwrap_or_else(|| default_environment.to_owned());
        let project = std::path::absolute(&global.project)?;
        let home = Home::new(&project, global.db.as_deref(), &environment)?;
        let subdir = git.subdir.as_deref().unwrap_or_default();
        let remote = git
            .url
            .as_ref()
            .map(|url| Remote::new(url, git.branch.clone(), subdir, credentials(git)?, &home.state.join("clone")));
        let variables = global.vars.iter().flat_map(|variables| variables.0.iter().cloned()).collect();
        Ok(Self {
            project,
            home,
            options: Options {
                environment,
                variables,
                naming: global.dataform.naming(),
                engine: global.engine,
                now: global.dataform.now,
                dotenv: None,
            },
            remote: remote.transpose()?,
            json: global.json,
        })
    }

    pub fn caller(&self) -> Caller {
        Caller {
            folder: self.project.clone(),
            environment: self.options.environment.clone(),
            variables: self.options.variables.clone(),
            naming: self.options.naming.clone(),
            engine: self.options.engine,
            now: self.options.now,
            branch: self.remote.as_ref().map(|remote| remote.branch.clone()),
        }
    }

    pub fn service(&self, role: Role) -> Service {
        Service::new(role, self.home.clone(), &self.project, self.options.clone(), self.remote.clone())
    }

    /// The folder, to be looked at and not applied.
    pub fn compile_folder(&self) -> Result<Deployment> {
        Ok(Deployment::compile(&mut Compiler::default(), &Folder::new(&self.project).snapshot()?, &self.options, None))
    }

    /// A mistyped --project must not leave a folder behind.
    pub fn require_project(&self) -> Result<()> {
        if self.remote.is_none() && !self.project.is_dir() {
            refuse!("the project folder {} does not exist", self.project.display());
        }
        Ok(())
    }

    pub fn call<Answer: DeserializeOwned>(&self, call: Call) -> Result<Answer> {
        let started = Instant::now();
        let mut has_warned = false;
        let lock: Option<File> = loop {
            if let Some(answer) = socket::ask(&self.home, &call) {
                return Ok(serde_json::from_value(answer?)?);
            }
            if !call.writes() {
                break None;
            }
            if !self.home.database.exists() {
                self.require_project()?;
            }
            if let Some(lock) = self.home.try_lock()? {
                break Some(lock);
            }
            if started.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut has_warned, true) {
                tracing::info!("waiting for another downriver command on this warehouse");
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        let service = Arc::new(self.service(if lock.is_some() { Role::Writer } else { Role::Reader }));
        signals::handle(&service, || Ok(()))?;
        if lock.is_some() {
            socket::serve(&service)?;
        }
        if call.follows_owner() && self.remote.is_none() {
            service.locate_deployed()?
        } else {
            service.locate(false)?
        }
        if !call.follows_owner() && self.remote.is_none() {
            // The folder compiles while the warehouse opens. An error comes again when it is needed.
            let service = service.clone();
            crate::daemon::big_thread().spawn(move || drop(service.deployment(&Default::default())))?;
        }
        let answer = service.workspace.holding(|| {
            if call.follows_owner() && self.remote.is_none() && service.has_warehouse() {
                self.follow_owner(&service, &service.control.shutdown)?;
            }
            service.answer(call, &service.control.shutdown)
        });
        lock.inspect(|_| drop(std::fs::remove_file(self.home.socket())));
        Ok(serde_json::from_value(answer?)?)
    }

    /// If a branch owns the warehouse, makes its deployed commit the service's project.
    fn follow_owner(&self, service: &Service, cancel: &Cancel) -> Result<()> {
        let owner = service.workspace.store(cancel)?.ledger().project.clone();
        let Some(branch) = owner.branch else { return service.locate(false) };
        let remote = Remote::new(
            &branch.url,
            branch.name,
            &branch.subdir,
            credentials(&Git::default())?,
            &self.home.state.join("clone"),
        )?;
        let variables = owner.variables.into_iter().chain(self.options.variables.clone()).collect();
        service.follow(
            &self.project,
            Options { environment: owner.environment, variables, naming: owner.naming, ..self.options.clone() },
            Some(remote),
        );
        Ok(())
    }
}
