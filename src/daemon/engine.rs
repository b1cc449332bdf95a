//! Points a service at the warehouse that its project is for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Home, Role, Service};
use crate::compile::{Connection, Target};
use crate::ledger::Ledger;
use crate::warehouse::bigquery::{BigQuery, Identity};
use crate::warehouse::duckdb::DuckDb;
use crate::warehouse::{Access, Warehouse};

/// How long a single command waits for another program to let go of DuckDB's file.
const PATIENCE: Duration = Duration::from_secs(15);

pub fn open(target: &Target, role: Role, home: &Home, folder: &Path) -> Arc<dyn Warehouse> {
    let (access, is_patient) = (if role == Role::Reader { Access::Read } else { Access::Write }, role == Role::Daemon);
    match target.connection() {
        None => Arc::new(DuckDb::new(&home.database, access, (!is_patient).then_some(PATIENCE))),
        Some(connection) => {
            let identity =
                Identity { access, is_patient, folder: folder.to_owned(), token_file: home.state.join("installation") };
            Arc::new(BigQuery::new(connection.clone(), identity))
        }
    }
}

impl Service {
    /// A branch's settings are in its commits, and commands without `--git` need them too.
    fn target_file(&self) -> PathBuf {
        self.home.state.join("target.json")
    }

    fn remembered_target(&self) -> Option<Target> {
        serde_json::from_slice(&std::fs::read(self.target_file()).ok()?).ok()
    }

    pub fn select(&self, target: Target) -> Result<()> {
        let folder = self.origin.lock().folder.path.clone();
        self.workspace.select(target, |target| open(target, self.role, &self.home, &folder))
    }

    /// Finds the warehouse for a command that works on whatever is deployed there.
    pub fn locate_deployed(&self) -> Result<()> {
        match self.remembered_target() {
            Some(target) => self.select(target),
            None => self.locate(false),
        }
    }

    /// Follows the project's settings. Those that cannot be read change nothing.
    pub fn locate(&self, rereads_production: bool) -> Result<()> {
        let known = self.workspace.target();
        let mut origin = self.origin.lock();
        let (wanted, is_branch) = (origin.target(known.as_ref()), origin.git.is_some());
        drop(origin);
        if let Some(wanted) =
            wanted.as_ref().filter(|wanted| self.role != Role::Reader && known.as_ref() != Some(wanted))
        {
            match is_branch {
                true => std::fs::write(self.target_file(), serde_json::to_vec(wanted)?)?,
                false => drop(std::fs::remove_file(self.target_file())),
            }
        }
        let Some(target) = wanted.or(known.clone()).or_else(|| self.remembered_target()) else { return Ok(()) };
        let is_new = known.as_ref() != Some(&target);
        self.select(target.clone())?;
        if target.connection().is_some() && (is_new || rereads_production || !self.origin.lock().knows_production) {
            self.origin.lock().knows_production = false;
            let production = self.production(&target)?;
            self.origin.lock().compare_with(production);
        }
        Ok(())
    }

    /// Under `dev` in BigQuery, the ledger of production.
    pub fn production(&self, target: &Target) -> Result<Option<Arc<Ledger>>> {
        let Some((own, ledger)) = target.connection().and_then(|own| Some((own, own.production.clone()?))) else {
            return Ok(None);
        };
        let target = Target::BigQuery(Box::new(Connection { ledger, production: None, ..own.clone() }));
        let folder = self.origin.lock().folder.path.clone();
        let stored = open(&target, Role::Reader, &self.home, &folder).read_ledger(&self.control.shutdown)?;
        Ok(Some(Arc::new(stored.entries.into_iter().collect())))
    }

    pub fn is_in_bigquery(&self) -> bool {
        self.workspace.target().is_some_and(|target| target.connection().is_some())
    }

    pub fn has_warehouse(&self) -> bool {
        self.is_in_bigquery() || self.home.database.exists()
    }

    /// Where the warehouse is, for people.
    pub fn place(&self) -> String {
        match self.workspace.target() {
            Some(Target::BigQuery(connection)) => {
                format!("BigQuery, with its ledger in {}.{}", connection.ledger.project, connection.ledger.name)
            }
            _ => self.home.database.display().to_string(),
        }
    }
}
