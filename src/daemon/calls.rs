//! What a command can ask of a service, whether that is in its own process or in a daemon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Role, Service};
use crate::cancel::Cancel;
use crate::compile::{Compiler, Options, Target};
use crate::graph::{Naming, Selection};
use crate::ledger::Branch;
use crate::reconcile::operate::Operation;
use crate::reconcile::{Deployment, Report, Request, Trigger};
use crate::refuse;
use crate::source::folder::Folder;
use crate::sql::google::names::qualify;
use crate::sql::references::redirect;
use crate::sql::{Dialect, TableId, TableName};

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
    },
    Verify(Selection),
    Reconcile(Request, Box<Caller>),
    Operate {
        operation: Operation,
        force: bool,
    },
    SetPaused(bool),
}

/// The project that a command means, which need not be the one that a daemon follows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    pub folder: PathBuf,
    pub environment: String,
    pub variables: BTreeMap<String, String>,
    pub naming: Naming,
    pub engine: Option<crate::compile::settings::Engine>,
    pub now: Option<chrono::DateTime<chrono::Utc>>,
    pub branch: Option<Branch>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Operated {
    pub done: Vec<String>,
    /// The reconcile that brought readers up to date.
    pub report: Option<Report>,
}

impl Call {
    pub fn writes(&self) -> bool {
        matches!(self, Self::Reconcile(..) | Self::Operate { .. } | Self::SetPaused(_))
    }

    /// Whether it works on the deployed commit, when a branch owns the warehouse.
    pub fn follows_owner(&self) -> bool {
        !matches!(self, Self::Reconcile(request, _) if request.refresh.is_none() && !request.adopt || request.force)
    }
}

impl Service {
    pub fn answer(&self, call: Call, cancel: &Cancel) -> Result<Value> {
        Ok(match call {
            Call::Status => json!(self.status()?),
            Call::Stored => {
                let mut stored = self.store()?.to_stored();
                stored.entries = stored
                    .entries
                    .iter()
                    .map(|entry| serde_json::from_str(&entry.to_json()))
                    .collect::<Result<_, _>>()?;
                json!(stored)
            }
            Call::History { limit } => json!(self.history(limit, cancel)?),
            Call::Query { sql, limit } => json!(self.look(&sql, limit, cancel)?),
            Call::Verify(selection) => {
                self.require_database()?;
                let _turn = self.turn.lock();
                json!(self.workspace.holding(|| {
                    let store = self.workspace.store(cancel)?;
                    self.workspace.verify(&store, &*self.deployment(&store)?, &selection, cancel)
                })?)
            }
            Call::Reconcile(request, caller) => json!(self.reconcile_for(&request, &caller)?),
            Call::Operate { operation, force } => json!(self.operate(&operation, force)?),
            Call::SetPaused(paused) => json!(self.set_paused(paused)?),
        })
    }

    fn require_database(&self) -> Result<()> {
        let database = &self.home.database;
        if !self.has_warehouse() {
            let has_dev = database.with_file_name("dev.duckdb").exists();
            let hint = if has_dev {
                "add `--env dev` for the one that `downriver dev` builds"
            } else {
                "`downriver run` builds it"
            };
            refuse!("there is no warehouse at {}\n  hint: {hint}", database.display());
        }
        Ok(())
    }

    pub fn history(&self, limit: usize, cancel: &Cancel) -> Result<Vec<Report>> {
        if !self.has_warehouse() {
            return Ok(Vec::new());
        }
        self.workspace.looking(|| {
            self.store()?;
            self.workspace
                .warehouse()
                .session(cancel)?
                .runs(limit)?
                .iter()
                .map(|report| Ok(serde_json::from_str(report)?))
                .collect()
        })
    }

    pub fn look(&self, sql: &str, limit: Option<usize>, cancel: &Cancel) -> Result<crate::warehouse::Rows> {
        self.require_database()?;
        self.workspace.looking(|| {
            // The project gives the time zone, macros and the root of relative paths. A query can do without.
            if let Some(deployment) =
                (self.role == Role::Reader).then(|| self.deployment(&*self.store()?)).and_then(Result::ok)
            {
                self.workspace.warehouse().configure(&deployment.project.graph.setup);
                deployment.enter()?;
            }
            let warehouse = self.workspace.warehouse();
            let mut session = warehouse.session(cancel)?;
            session.try_late_init_sql();
            session.look(&self.with_full_names(sql)?, limit)
        })
    }

    /// In BigQuery, lets a query call a table by its model's name, and finds dev's own tables first.
    fn with_full_names(&self, sql: &str) -> Result<String> {
        let Some(Target::BigQuery(connection)) = self.workspace.target() else { return Ok(sql.to_owned()) };
        let store = self.store()?;
        let ledger = store.ledger();
        let own = |id: &TableId| {
            let is_in_home = *id == connection.home.table(id.short()).id();
            let in_dev = |other: &TableId| {
                other.as_str().starts_with(id.as_str().trim_end_matches(id.short()).trim_end_matches('.'))
            };
            let named = ledger.nodes().filter(|(other, _)| {
                other.short() == id.short() && (is_in_home || connection.production.is_some() && in_dev(other))
            });
            let tables: Vec<TableName> =
                named.filter_map(|(_, record)| Some(record.built.as_ref()?.definition.table.clone())).collect();
            tables
                .first()
                .filter(|_| tables.len() == 1 && store.object(id).is_none_or(|_| connection.production.is_some()))
                .cloned()
        };
        Ok(redirect(&qualify(sql, &connection.home, |_| true)?, Dialect::GoogleSql, own)?)
    }

    /// Reconciles the service's own project, when its turn comes.
    pub fn reconcile_on_request(&self, request: &Request) -> Result<Report> {
        if request.refresh.is_none() {
            self.fetch()?;
        }
        let _turn = self.turn.lock();
        let report = self.reconcile(request)?.context("no commit has been deployed yet");
        self.queue.push(Trigger::Rescan);
        report
    }

    fn reconcile_for(&self, request: &Request, caller: &Caller) -> Result<Report> {
        let (options, folder, branch) = {
            let origin = self.origin.lock();
            (
                origin.options().clone(),
                origin.folder.path.canonicalize().ok(),
                origin.git.as_ref().map(|git| git.remote.branch.clone()),
            )
        };
        let is_same_source = match (&branch, &caller.branch) {
            (Some(_), None) => (request.refresh.is_some() || request.adopt) && !request.force,
            (None, None) => folder == caller.folder.canonicalize().ok(),
            (own, asked) => own == asked,
        };
        let is_same_setting = caller.variables.iter().all(|(name, value)| options.variables.get(name) == Some(value))
            && (caller.naming == Naming::default() || caller.naming == options.naming)
            && (caller.engine.is_none() || caller.engine == options.engine)
            && caller.now.is_none()
            && (caller.environment == options.environment || (branch.is_some() && caller.branch.is_none()));
        if self.role != Role::Daemon || (is_same_source && is_same_setting) {
            return self.reconcile_on_request(request);
        }
        if !request.force || caller.branch.is_some() {
            let followed =
                branch.map_or_else(|| folder.unwrap_or_default().display().to_string(), |branch| branch.to_string());
            refuse!(
                "a daemon keeps this warehouse equal to {followed}, in the `{}` environment and with its own variables\n  \
                 hint: give another --db; or `downriver pause`, and add --force",
                options.environment
            );
        }
        let options = Options {
            environment: caller.environment.clone(),
            variables: caller.variables.clone(),
            naming: caller.naming.clone(),
            engine: caller.engine,
            now: caller.now,
            dotenv: None,
        };
        let deployment = Arc::new(Deployment::compile(
            &mut Compiler::default(),
            &Folder::new(&caller.folder).snapshot()?,
            &options,
            Some(&self.store()?.ledger()),
        ));
        if self.workspace.target().is_some_and(|own| {
            own != deployment.project.target || own.connection().is_some_and(|own| own.production.is_some())
        }) {
            refuse!("a daemon with other settings for its warehouse runs here\n  hint: stop it, or give another --db");
        }
        let _turn = self.turn.lock();
        self.apply(&deployment, request).inspect(|report| self.announce(report, true, false))
    }

    fn operate(&self, operation: &Operation, force: bool) -> Result<Operated> {
        self.require_database()?;
        let _turn = self.turn.lock();
        let (done, deployment) = self.workspace.holding(|| {
            let deployment = self.deployment(&*self.workspace.store(&self.control.shutdown)?)?;
            Ok((self.workspace.operate(&deployment, operation, force, &self.control)?, deployment))
        })?;
        let changes_rows = match operation {
            Operation::Restore { .. } => true,
            Operation::Prune(prune) => prune.missing && !prune.dry_run && !done.is_empty(),
        };
        let request = Request { force, ..Request::default() };
        let report = changes_rows.then(|| self.apply(&deployment, &request)).transpose()?;
        report.iter().for_each(|report| self.announce(report, true, true));
        Ok(Operated { done, report })
    }
}
