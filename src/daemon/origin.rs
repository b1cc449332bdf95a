//! Where a service's project comes from: a folder as it is, or a branch's last good commit.

use std::path::PathBuf;
use std::sync::Arc;

use git2::Oid;
use tempfile::TempDir;

use super::git::Git;
use super::service::Setting;
use crate::compile::{Compiler, Options, Target};
use crate::diagnostic::Diagnostic;
use crate::error::{Context, Result};
use crate::graph::Graph;
use crate::ledger::{Ledger, Refused};
use crate::reconcile::Deployment;
use crate::snapshot::Snapshot;
use crate::source::folder::{self, Folder};

pub struct Origin {
    compiler: Compiler,
    options: Options,
    /// The `--project` folder. Beside a branch, only its `.env` counts.
    pub folder: Folder,
    pub git: Option<Git>,
    current: Option<(Snapshot, Arc<Deployment>)>,
    /// Whether [`Self::compare_with`] has been called for the warehouse that is selected.
    pub knows_production: bool,
}

/// A commit that is compiled to be planned, and not to be run.
pub struct Upcoming {
    pub deployment: Arc<Deployment>,
    _files: Option<TempDir>,
}

impl Origin {
    pub fn new(setting: &Setting) -> Self {
        let mut origin = Self {
            compiler: Compiler::default(),
            options: setting.options.clone(),
            folder: Folder::new(&setting.folder),
            git: setting.remote.clone().map(|remote| Git::new(remote, &setting.home)),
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

    /// A commit that the next run would judge.
    pub fn new_tip(&self) -> Option<Oid> {
        self.git.as_ref()?.new_tip()
    }

    /// The warehouse that the folder or `tip` names. A commit leads away from `known` only if it compiles.
    pub fn target(&mut self, tip: Option<Oid>, known: Option<&Target>) -> Option<Target> {
        let Some(git) = &mut self.git else { return self.compiler.target(&self.folder.settings(), &self.options).ok() };
        let (_, snapshot) = git.read(tip?).ok()?;
        let target = self.compiler.target(&snapshot, &self.options).ok()?;
        let compiles = || {
            Deployment::compile(&mut Compiler::default(), &snapshot, &self.options, None)
                .project
                .graph
                .errors
                .is_empty()
        };
        (known.is_none_or(|known| *known == target) || compiles()).then_some(target)
    }

    /// Takes the ledger of production, for an environment that defers to it.
    pub fn compare_with(&mut self, production: Option<Arc<Ledger>>) {
        self.knows_production = true;
        let Some(production) = production else { return };
        self.compiler.production = production;
        if let Some((snapshot, earlier)) = self.current.take() {
            let deployment =
                Deployment { branch: earlier.branch.clone(), ..self.compile(&snapshot, &Ledger::default()) };
            self.current = Some((snapshot, Arc::new(deployment)));
        }
    }

    /// The folders in which a definition can be saved.
    pub fn searched_folders(&self) -> Vec<PathBuf> {
        if self.git.is_some() { Vec::new() } else { self.folder.searched.clone() }
    }

    /// Reads `.env` again, and gives a refused commit another chance with it.
    pub fn reload(&mut self) {
        let Some(git) = &mut self.git else { return };
        let dotenv = folder::read(&self.folder.path.join(".env"), ".env");
        if dotenv != self.options.dotenv {
            git.judged = None;
            self.options.dotenv = dotenv;
        }
    }

    fn compile(&mut self, snapshot: &Snapshot, ledger: &Ledger) -> Deployment {
        let branch = self.git.as_mut().map(|git| git.branch(&ledger.project));
        Deployment { branch, ..Deployment::compile(&mut self.compiler, snapshot, &self.options, Some(ledger)) }
    }

    /// The folder as it is now, or the commit that is deployed. `None` until a branch has had a good commit.
    pub fn deployed(&mut self, ledger: &Ledger) -> Result<Option<Arc<Deployment>>> {
        let known = &ledger.project;
        let snapshot = match &mut self.git {
            None => Some(self.folder.snapshot()?),
            Some(git) if self.current.is_some() && git.is_unpacked() => None,
            Some(git) => {
                self.current = None;
                let is_owner = known.branch == Some(git.branch(known));
                if is_owner { Some(git.deployed(known)?) } else { None }
            }
        };
        match snapshot {
            Some(snapshot) if self.current.as_ref().is_none_or(|(current, _)| *current != snapshot) => {
                let deployment = Arc::new(self.compile(&snapshot, ledger));
                self.current = Some((snapshot, deployment));
            }
            _ => self.compile_again_if_outdated(ledger),
        }
        Ok(self.current())
    }

    /// Its options or the clock can call for that.
    fn compile_again_if_outdated(&mut self, ledger: &Ledger) {
        let is_outdated =
            |deployment: &Deployment| deployment.project.reads_clock() || deployment.options != self.options;
        let Some((snapshot, earlier)) = self.current.take_if(|(_, deployment)| is_outdated(deployment)) else { return };
        let mut deployment = self.compile(&snapshot, ledger);
        if earlier.options == self.options {
            deployment.edition = earlier.edition;
        }
        self.current = Some((snapshot, Arc::new(deployment)));
    }

    /// Moves on to a commit, unless `judge` finds errors in it. Gives the project to run, or the refusal.
    pub fn advance(
        &mut self,
        tip: Oid,
        ledger: &Ledger,
        judge: impl Fn(&Deployment) -> Result<Vec<Diagnostic>>,
    ) -> Result<Result<Arc<Deployment>, Refused>> {
        let (tree, snapshot) = self.git()?.read(tip)?;
        let deployment = Arc::new(self.compile(&snapshot, ledger));
        let errors = if tree.errors.is_empty() { judge(&deployment)? } else { tree.errors.clone() };
        if errors.is_empty() {
            // The files of the one before are about to go.
            self.current = None;
            self.git()?.unpack(&tree)?;
            self.current = Some((snapshot, deployment.clone()));
        }
        self.git()?.judged = Some(tip);
        Ok(if errors.is_empty() { Ok(deployment) } else { Err(Refused { commit: tree.commit, errors }) })
    }

    /// What a run would apply, given the `tip` that it would judge. This changes nothing that runs go by.
    pub fn upcoming(&mut self, tip: Option<Oid>, ledger: &Ledger) -> Result<Upcoming> {
        let Some(tip) = tip else {
            return Ok(Upcoming {
                deployment: self.deployed(ledger)?.context("no commit has been deployed yet")?,
                _files: None,
            });
        };
        let (tree, snapshot) = self.git()?.read(tip)?;
        let (root, files) = self.git()?.unpack_aside(&tree)?;
        let mut deployment =
            Deployment { root, final_root: Some(snapshot.root.clone()), ..self.compile(&snapshot, ledger) };
        if !tree.errors.is_empty() {
            deployment.project.graph = Graph::unusable(tree.errors);
        }
        Ok(Upcoming { deployment: Arc::new(deployment), _files: Some(files) })
    }

    fn git(&mut self) -> Result<&mut Git> {
        self.git.as_mut().context("the project is not on a branch")
    }
}
