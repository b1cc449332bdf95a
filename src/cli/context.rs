//! What a command works on, and how it reaches the warehouse: through a daemon, or by itself.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::arguments::{Git, Global};
use super::{progress, report};
use crate::cancel::Cancel;
use crate::compile::{Compiler, Options};
use crate::daemon::socket::{self, Update};
use crate::daemon::{self, Call, Home, Role, Service, Setting, signals};
use crate::error::{Context as _, Result, refuse};
use crate::graph::PROD;
use crate::reconcile::Deployment;
use crate::source::folder::Folder;
use crate::source::remote::{Credentials, Remote};
use crate::wording::shell_word;

pub struct Context {
    pub setting: Setting,
    pub json: bool,
}

/// A secret from the environment, or from the file that `NAME_FILE` names.
pub fn secret(name: &str) -> Result<Option<String>> {
    let from_file = std::env::var_os(format!("{name}_FILE")).map(std::fs::read_to_string).transpose();
    let value = from_file.with_context(|| format!("cannot read {name}_FILE"))?.or_else(|| std::env::var(name).ok());
    let value = value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    Ok(value.inspect(|value| crate::secrets::register(value)))
}

fn credentials(git: &Git) -> Result<Credentials> {
    Ok(Credentials {
        user: std::env::var("DOWNRIVER_GIT_USER").ok(),
        token: secret("DOWNRIVER_GIT_TOKEN")?,
        token_file: std::env::var_os("DOWNRIVER_GIT_TOKEN_FILE").map(std::path::absolute).transpose()?,
        ssh_key: git.ssh_key.as_ref().map(std::path::absolute).transpose()?,
        ssh_passphrase: secret("DOWNRIVER_SSH_PASSPHRASE")?,
    })
}

/// The options by which another command, typed in the same folder, finds the same project and warehouse.
fn flags(global: &Global, environment: &str) -> String {
    let mut flags = String::new();
    if global.project != Path::new(".") {
        flags += &format!(" --project {}", shell_word(&global.project.to_string_lossy()));
    }
    if let Some(database) = &global.db {
        flags += &format!(" --db {}", shell_word(&database.to_string_lossy()));
    }
    if environment != PROD {
        flags += &format!(" --env {environment}");
    }
    flags
}

impl Context {
    pub fn new(global: &Global, default_environment: &str, git: &Git) -> Result<Self> {
        let environment = global.env.clone().unwrap_or_else(|| default_environment.to_owned());
        let folder = std::path::absolute(&global.project)?;
        let home = Home::new(&folder, global.db.as_deref(), &environment)?;
        let subdir = git.subdir.as_deref().unwrap_or_default();
        let remote = git
            .url
            .as_ref()
            .map(|url| Remote::new(url, git.reference(), subdir, credentials(git)?, &home.clone_folder()));
        let flags = flags(global, &environment);
        let options = Options {
            environment,
            variables: global.vars.iter().flat_map(|variables| variables.0.iter().cloned()).collect(),
            naming: global.dataform.naming(),
            engine: global.engine,
            now: global.dataform.now,
            dotenv: None,
        };
        Ok(Self { setting: Setting { folder, remote: remote.transpose()?, options, home, flags }, json: global.json })
    }

    /// The folder, to be inspected and not applied.
    pub fn compile_folder(&self) -> Result<Deployment> {
        let Setting { folder, options, .. } = &self.setting;
        Ok(Deployment::compile(&mut Compiler::default(), &Folder::new(folder).snapshot()?, options, None))
    }

    /// A mistyped --project must not leave a folder behind.
    pub fn require_project(&self) -> Result<()> {
        if self.setting.remote.is_none() && !self.setting.folder.is_dir() {
            refuse!("the project folder {} does not exist", self.setting.folder.display());
        }
        Ok(())
    }

    /// Makes a call of the process that has the warehouse. `None` if there is none to take it.
    pub fn ask<Answer: DeserializeOwned>(&self, call: &Call) -> Result<Option<Answer>> {
        let mut last_logged = Instant::now();
        let answer = socket::ask(&self.setting.home, call, |update| match update {
            Update::Working(line) => progress::relay(line, &mut last_logged),
            Update::Node(node) => report::log_node(&node),
        });
        progress::show(None);
        Ok(answer.transpose()?.map(serde_json::from_value).transpose()?)
    }

    /// The same, but this process answers the call where no other does.
    pub fn call<Answer: DeserializeOwned>(&self, call: &Call) -> Result<Answer> {
        let home = &self.setting.home;
        let started = Instant::now();
        let mut has_warned = false;
        let lock: Option<File> = loop {
            if let Some(answer) = self.ask(call)? {
                return Ok(answer);
            }
            if !call.writes() {
                break None;
            }
            if !home.database.exists() {
                self.require_project()?;
            }
            if let Some(lock) = home.try_lock()? {
                break Some(lock);
            }
            if started.elapsed() > Duration::from_secs(1) && !has_warned {
                has_warned = true;
                tracing::info!("waiting for another downriver command on this warehouse");
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        let service =
            Arc::new(Service::new(if lock.is_some() { Role::Writer } else { Role::Reader }, &self.setting, None));
        signals::handle(&service, || Ok(()))?;
        if lock.is_none() {
            return Ok(serde_json::from_value(self.answer(&service, call, &service.workspace().shutdown)?)?);
        }
        let answers = socket::serve(&service)?;
        progress::follow(&service);
        let answer = self.answer(&service, call, &Cancel::default());
        let _ = std::fs::remove_file(home.socket());
        answers.wait();
        Ok(serde_json::from_value(answer?)?)
    }

    fn answer(&self, service: &Arc<Service>, call: &Call, cancel: &Cancel) -> Result<Value> {
        let is_of_folder = self.setting.remote.is_none();
        let follows_owner = is_of_folder && call.follows_owner();
        if follows_owner {
            daemon::locate_deployed(service)?
        } else {
            daemon::locate(service)?
        }
        if is_of_folder && !follows_owner && call.writes() {
            // The folder compiles while the warehouse opens. An error comes again when it is needed.
            let service = service.clone();
            crate::runtime::big_thread().spawn(move || drop(service.deployment(&Default::default())))?;
        }
        let open = service.workspace().keep_open();
        if follows_owner && service.has_warehouse() {
            self.follow_owner(service)?;
        }
        let answer = daemon::answer(service, call, cancel, &report::log_node)?;
        open.close().map(|()| answer)
    }

    /// If a branch owns the warehouse, makes its deployed commit the service's project.
    fn follow_owner(&self, service: &Service) -> Result<()> {
        let workspace = service.workspace();
        let own = &self.setting;
        let store = workspace.store(&workspace.gate(&workspace.shutdown)?, &workspace.shutdown)?;
        let owner = store.ledger().project.clone();
        let Some(branch) = owner.branch else { return daemon::locate(service) };
        let remote = Remote::new(
            &branch.url,
            branch.name,
            &branch.subdir,
            credentials(&Git::default())?,
            &own.home.clone_folder(),
        )?;
        let variables = owner.variables.into_iter().chain(own.options.variables.clone()).collect();
        let options =
            Options { environment: owner.environment, variables, naming: owner.naming, ..own.options.clone() };
        service.follow(&Setting { remote: Some(remote), options, ..own.clone() });
        Ok(())
    }
}
