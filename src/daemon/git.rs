//! A branch that a service follows: where its tip stands, and which commit is unpacked.

use git2::Oid;
use tempfile::TempDir;

use super::home::Home;
use crate::error::{Context, Error, Result};
use crate::ledger::{Branch, Project};
use crate::snapshot::{Commit, Snapshot};
use crate::source::remote::Remote;
use crate::source::tree::{self, Blobs, Tree};
use crate::source::{Checkout, UnpackError};

pub struct Git {
    pub remote: Remote,
    /// The branch as the ledger spells it, once that is known to be the same one.
    owner: Option<Branch>,
    tip: Tip,
    /// The tip that was last judged, so that a bad one is reported once.
    pub judged: Option<Oid>,
    checkout: Checkout,
    blobs: Blobs,
}

#[derive(Clone, Copy, PartialEq)]
enum Tip {
    Unknown,
    /// As of the last fetch.
    At(Oid),
    /// The clone was damaged, and has been discarded.
    Lost,
}

impl Git {
    pub fn new(remote: Remote, home: &Home) -> Self {
        let checkout = Checkout::new(&home.state);
        Self { remote, owner: None, tip: Tip::Unknown, judged: None, checkout, blobs: Blobs::default() }
    }

    pub fn tip(&self) -> Option<Oid> {
        match self.tip {
            Tip::At(id) => Some(id),
            Tip::Unknown | Tip::Lost => None,
        }
    }

    /// Returns whether it has moved.
    pub fn set_tip(&mut self, id: Oid) -> bool {
        std::mem::replace(&mut self.tip, Tip::At(id)) != Tip::At(id)
    }

    pub fn needs_fetch(&self) -> bool {
        self.tip == Tip::Lost
    }

    pub fn is_unpacked(&self) -> bool {
        self.checkout.is_there()
    }

    /// The tip, unless it has been deployed or refused by this process.
    pub fn new_tip(&self) -> Option<Oid> {
        self.tip().filter(|tip| self.judged != Some(*tip) || !self.is_unpacked())
    }

    /// The tip, unless the ledger has it as deployed or refused.
    pub fn waiting_commit(&self, known: &Project) -> Option<Commit> {
        let tip = self.tip()?;
        let mut settled = known.deployed.iter().chain(known.refused.iter().map(|refused| &refused.commit));
        if settled.any(|commit| commit.id == tip.to_string()) {
            return None;
        }
        Some(tree::describe(&self.remote.repository().ok()?.find_commit(tip).ok()?))
    }

    /// The name under which it is recorded. `main` and the default branch can be one and the same.
    pub fn branch(&mut self, known: &Project) -> Branch {
        if known.branch != self.owner && known.branch.as_ref().is_some_and(|owner| self.remote.is_same_branch(owner)) {
            self.owner.clone_from(&known.branch);
        }
        self.owner.clone().unwrap_or_else(|| self.remote.branch.clone())
    }

    pub fn read(&mut self, id: Oid) -> Result<(Tree, Snapshot)> {
        let mut read = || {
            let repository = self.remote.repository()?;
            let mut tree = Tree::read(&repository, id, &self.remote.branch.subdir)?;
            let snapshot = tree.snapshot(&repository, &self.checkout.folder, &mut self.blobs)?;
            Ok::<_, Error>((tree, snapshot))
        };
        read().map_err(|error| self.discard_clone(error))
    }

    pub fn unpack(&mut self, tree: &Tree) -> Result<()> {
        let repository = self.remote.repository().map_err(|error| self.discard_clone(error.into()))?;
        self.checkout.update(&repository, tree).map_err(|error| match error {
            UnpackError::Repository(error) => self.discard_clone(error),
            UnpackError::Disk(error) => error,
        })
    }

    /// Unpacks a commit apart from the deployed one. Gives the project's folder there, which lasts as
    /// long as the guard.
    pub fn unpack_aside(&self, tree: &Tree) -> Result<(std::path::PathBuf, TempDir)> {
        let scratch = tempfile::tempdir()?;
        let checkout = Checkout::new(scratch.path());
        checkout.update(&self.remote.repository()?, tree)?;
        Ok((checkout.folder.join(&self.remote.branch.subdir), scratch))
    }

    /// Makes the next fetch start from nothing.
    fn discard_clone(&mut self, cause: Error) -> Error {
        self.remote.discard_clone();
        self.tip = Tip::Lost;
        cause.context("the commit could not be read, and will be fetched again")
    }

    /// The deployed commit, from the checkout or else from the remote.
    pub fn deployed(&mut self, known: &Project) -> Result<Snapshot> {
        if let Some(snapshot) = self.checkout.snapshot(&self.remote.branch.subdir) {
            return Ok(snapshot);
        }
        let commit = known
            .deployed
            .as_ref()
            .with_context(|| format!("no commit of {} has been deployed", self.remote.branch))?;
        let id: Oid = commit.id.parse()?;
        let is_there = || self.remote.repository().is_ok_and(|repository| repository.find_commit(id).is_ok());
        let lost = format!(
            "the deployed commit {} is neither on this machine nor to be had from the remote",
            commit.short_id()
        );
        if !is_there() && self.remote.fetch().is_ok() && !is_there() {
            self.remote.fetch_commit(id).context(&lost)?;
        }
        if !is_there() {
            return Err(Error::Other(lost));
        }
        let (tree, snapshot) = self.read(id)?;
        self.unpack(&tree)?;
        Ok(snapshot)
    }
}
