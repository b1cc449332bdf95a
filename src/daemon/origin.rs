//! Gives the project that should be applied now: a folder as it is, or a branch's last good commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use git2::Oid;

use super::Home;
use crate::compile::{Compiler, Options, Target};
use crate::diagnostic::Diagnostic;
use crate::ledger::{self, Ledger, Refused};
use crate::reconcile::Deployment;
use crate::snapshot::Snapshot;
use crate::source::Checkout;
use crate::source::folder::{self, Folder};
use crate::source::remote::Remote;
use crate::source::tree::{Blobs, Tree};

pub struct Origin {
    compiler: Compiler,
    options: Options,
    /// The `--project` folder. Beside a branch, only its `.env` counts.
    pub folder: Folder,
    pub git: Option<Git>,
    current: Option<(Snapshot, Arc<Deployment>)>,
    pub knows_production: bool,
}

pub struct Git {
    pub remote: Remote,
    /// Where the branch stood at the last fetch.
    pub tip: Option<Oid>,
    /// The tip that was last judged, so that a bad one is reported once.
    judged: Option<Oid>,
    checkout: Checkout,
    blobs: Blobs,
}

/// What came of looking at the origin.
#[derive(Default)]
pub struct Offer {
    /// `None` until a branch has had a good commit.
    pub deployment: Option<Arc<Deployment>>,
    pub is_new: bool,
    pub refused: Option<Refused>,
}

impl Origin {
    pub fn new(project: &Path, options: Options, remote: Option<Remote>, home: &Home) -> Self {
        let git = remote.map(|remote| Git {
            remote,
            tip: None,
            judged: None,
            checkout: Checkout::new(&home.state),
            blobs: Blobs::default(),
        });
        let mut origin = Self {
            compiler: Compiler::default(),
            options,
            folder: Folder::new(project),
            git,
            current: None,
            knows_production: false,
        };
        origin.reload();
        origin
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn current(&self) -> Option<Arc<Deployment>> {
        self.current.as_ref().map(|(_, deployment)| deployment.clone())
    }

    /// The warehouse that the newest settings name. A commit leads away from `known` only if it compiles.
    pub fn target(&mut self, known: Option<&Target>) -> Option<Target> {
        let Some(git) = &mut self.git else { return Target::read(&self.folder.settings(), &self.options).ok() };
        let (_, snapshot) = git.read(git.tip.filter(|tip| git.judged != Some(*tip))?).ok()?;
        let target = Target::read(&snapshot, &self.options).ok()?;
        let compiles =
            || Compiler::default().compile(&snapshot, &self.options, chrono::Utc::now(), None).graph.errors.is_empty();
        (known.is_none_or(|known| *known == target) || compiles()).then_some(target)
    }

    /// Takes the ledger with which `dev` in BigQuery compares the project.
    pub fn compare_with(&mut self, production: Option<Arc<Ledger>>) {
        self.knows_production = true;
        if let Some(production) = production {
            self.compiler.production = production;
            if let Some((snapshot, _)) = self.current.take() {
                self.accept(snapshot, &Ledger::default());
            }
        }
    }

    /// The folders in which a definition can be saved.
    pub fn searched_folders(&self) -> Vec<PathBuf> {
        if self.git.is_some() { Vec::new() } else { self.folder.searched.clone() }
    }

    fn compile(&mut self, snapshot: &Snapshot, ledger: &Ledger) -> Deployment {
        let branch = self.git.as_ref().map(|git| git.remote.branch.clone());
        Deployment { branch, ..Deployment::compile(&mut self.compiler, snapshot, &self.options, Some(ledger)) }
    }

    fn accept(&mut self, snapshot: Snapshot, ledger: &Ledger) {
        let deployment = Arc::new(self.compile(&snapshot, ledger));
        self.current = Some((snapshot, deployment));
    }

    /// The newest project, without taking it: for telling which running nodes an edit has outdated.
    pub fn peek(&mut self, ledger: &Ledger) -> Option<Deployment> {
        let snapshot = match &mut self.git {
            Some(git) => git.read(git.tip?).ok().filter(|(tree, _)| tree.errors.is_empty())?.1,
            None => self.folder.snapshot().ok()?,
        };
        Some(self.compile(&snapshot, ledger))
            .filter(|deployment| self.git.is_none() || deployment.project.graph.errors.is_empty())
    }

    /// `judge` gives the errors for which a commit is refused.
    pub fn look(&mut self, ledger: &Ledger, judge: &dyn Fn(&Deployment) -> Result<Vec<Diagnostic>>) -> Result<Offer> {
        let before = self.current();
        let mut refused = None;
        if self.git.is_some() {
            refused = self.follow(ledger, judge)?;
        } else {
            let snapshot = self.folder.snapshot()?;
            if self.current.as_ref().is_none_or(|(current, _)| *current != snapshot) {
                self.accept(snapshot, ledger);
            }
        }
        let is_new = before.as_ref().map(Arc::as_ptr) != self.current().as_ref().map(Arc::as_ptr);
        Ok(Offer { is_new, deployment: if is_new { self.current() } else { self.as_of_now(ledger) }, refused })
    }

    /// The current project, compiled again if its options or the clock call for it.
    pub fn as_of_now(&mut self, ledger: &Ledger) -> Option<Arc<Deployment>> {
        let is_outdated =
            |deployment: &Deployment| deployment.project.reads_clock || deployment.options != self.options;
        if let Some((snapshot, _)) = self.current.take_if(|(_, deployment)| is_outdated(deployment)) {
            self.accept(snapshot, ledger);
        }
        self.current()
    }

    /// Reads `.env` again, and gives a refused commit another chance with it.
    pub fn reload(&mut self) {
        let dotenv = self.git.as_ref().and_then(|_| folder::read(&self.folder.path.join(".env"), ".env"));
        if let Some(git) = self.git.as_mut().filter(|_| dotenv != self.options.dotenv) {
            (git.judged, self.options.dotenv) = (None, dotenv);
        }
    }

    fn git(&mut self) -> &mut Git {
        self.git.as_mut().expect("the origin is a branch")
    }

    fn follow(
        &mut self,
        ledger: &Ledger,
        judge: &dyn Fn(&Deployment) -> Result<Vec<Diagnostic>>,
    ) -> Result<Option<Refused>> {
        let known = &ledger.project;
        if !self.git().checkout.is_there() {
            (self.current, self.git().judged) = (None, None);
        }
        let mut refused = None;
        if let Some(tip) = self.git().tip.filter(|tip| self.git().judged != Some(*tip)) {
            let (tree, snapshot) = self.git().read(tip)?;
            let deployment = self.compile(&snapshot, ledger);
            let errors = if tree.errors.is_empty() { judge(&deployment)? } else { tree.errors.clone() };
            if errors.is_empty() {
                self.current = None;
                self.git().unpack(&tree)?;
                self.current = Some((snapshot, Arc::new(deployment)));
            } else {
                refused = Some(Refused { commit: tree.commit, errors });
            }
            self.git().judged = Some(tip);
        }
        if self.current.is_none() && known.branch.as_ref() == Some(&self.git().remote.branch) {
            match self.git().last_good(known) {
                Ok(snapshot) => self.accept(snapshot, ledger),
                Err(error) if refused.is_some() => tracing::error!("{error:#}"),
                Err(error) => return Err(error),
            }
        }
        Ok(refused)
    }
}

impl Git {
    fn read(&mut self, id: Oid) -> Result<(Tree, Snapshot)> {
        let mut read = || {
            let repository = self.remote.repository()?;
            let mut tree = Tree::read(&repository, id, &self.remote.branch.subdir)?;
            let snapshot = tree.snapshot(&repository, &self.checkout.folder, &mut self.blobs)?;
            anyhow::Ok((tree, snapshot))
        };
        read().map_err(|error| self.damaged(error))
    }

    fn unpack(&mut self, tree: &Tree) -> Result<()> {
        let result = self.remote.repository().and_then(|repository| self.checkout.update(&repository, tree));
        result.map_err(|error| if error.is::<git2::Error>() { self.damaged(error) } else { error })
    }

    /// Makes the next fetch start from nothing.
    fn damaged(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.remote.discard_clone();
        self.tip = None;
        error.context(NeedsFetch)
    }

    fn last_good(&mut self, known: &ledger::Project) -> Result<Snapshot> {
        if let Some(snapshot) = self.checkout.snapshot(&self.remote.branch.subdir) {
            return Ok(snapshot);
        }
        let commit =
            known.deployed.as_ref().ok_or_else(|| anyhow!("no commit of {} has been deployed", self.remote.branch))?;
        let id: Oid = commit.id.parse()?;
        let is_there = || self.remote.repository().is_ok_and(|repository| repository.find_commit(id).is_ok());
        let lost = || {
            format!(
                "the deployed commit {} is neither on this machine nor to be had from the remote",
                commit.short_id()
            )
        };
        if !is_there() && self.remote.fetch().is_ok() && !is_there() {
            self.remote.fetch_commit(id).with_context(lost)?;
        }
        is_there().then_some(()).with_context(lost)?;
        let (tree, snapshot) = self.read(id)?;
        self.unpack(&tree)?;
        Ok(snapshot)
    }
}

/// Marks an error after which the clone was discarded.
#[derive(Debug)]
pub struct NeedsFetch;

impl std::fmt::Display for NeedsFetch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the commit could not be read, and will be fetched again")
    }
}
