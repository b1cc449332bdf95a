//! `plan` and `refresh --dry-run`: what would be built, against the warehouse or between two git revisions.

use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;

use super::arguments::{self, Gate, PlanFormat};
use super::context::Context;
use super::output::{print, print_json};
use super::plan_text;
use crate::compile::{Compiler, Options};
use crate::daemon::{self, Call, Caller, Role, Service};
use crate::error::{Error, Result, refuse};
use crate::graph::{Graph, Kind};
use crate::ledger::Ledger;
use crate::plan::preview::{Planned, Verdict};
use crate::reconcile::preview::{self, Plan, Question, Tables};
use crate::reconcile::{Deployment, Request, Store, Workspace};
use crate::snapshot::Snapshot;
use crate::source::folder::{self, Folder};
use crate::source::tree::{Blobs, Tree};
use crate::source::{Checkout, remote};
use crate::wording::some_of;

/// Git revisions. With no `from` it is the warehouse, and with no `to` the folder.
#[derive(Clone, Copy, Default, PartialEq)]
struct Revisions<'a> {
    from: Option<&'a str>,
    to: Option<&'a str>,
}

pub fn plan(context: &Context, arguments: arguments::Plan) -> Result<u8> {
    let request = Request { selection: arguments.select.into(), ..Request::default() };
    let plan = make(context, request, Revisions { from: arguments.from.as_deref(), to: arguments.to.as_deref() })?;
    Ok(show(context, &plan, arguments.format, &arguments.fail_on))
}

pub fn dry_run(context: &Context, request: Request) -> Result<u8> {
    Ok(show(context, &make(context, request, Revisions::default())?, PlanFormat::Text, &[]))
}

/// Whoever would make the run makes the plan, so that the two go by the same facts.
fn make(context: &Context, request: Request, revisions: Revisions<'_>) -> Result<Plan> {
    if revisions == Revisions::default()
        && let Some(plan) = context.call(&Call::Plan(request.clone(), Caller::of(&context.setting)))?
    {
        return Ok(plan);
    }
    make_apart(context, &request, revisions)
}

/// For a project that is not the warehouse's own, as that of a pull request.
fn make_apart(context: &Context, request: &Request, revisions: Revisions<'_>) -> Result<Plan> {
    let service = Service::new(Role::Reader, &context.setting, None);
    let stored = context.call(&Call::Stored).and_then(|stored| daemon::locate_deployed(&service).map(|()| stored));
    let (service, store) = match stored {
        Err(error) if revisions.from.is_some() => {
            tracing::warn!("holds and cost are left out: {error}");
            (Service::new(Role::Reader, &context.setting, None), Store::default())
        }
        stored => (service, Store::new(stored?, Arc::default())),
    };
    let own = &context.setting.options;
    let compiling = Compiling {
        context,
        // Both revisions are compiled at one instant, so that the clock makes no difference between them.
        options: Options { now: own.now.or_else(|| Some(chrono::Utc::now())), ..own.clone() },
        ledger: store.ledger().clone(),
        production: daemon::production(&service)?.unwrap_or_default(),
    };
    let from = revisions.from.map(|revision| compiling.revision(revision)).transpose()?;
    let to = revisions.to.map(|revision| compiling.revision(revision)).transpose()?;
    let deployment = match &to {
        Some(to) => to.whole(),
        None => compiling.snapshot(&Folder::new(&context.setting.folder).snapshot()?, &compiling.options),
    };
    let workspace = service.workspace();
    daemon::reading::set_up(&service, &deployment)?;
    let from = from.as_ref().map(|from| &from.deployment);
    let question = Question { deployment: &deployment, request, from, tables: tables(workspace) };
    // No run would apply this project, so there is nothing to confirm.
    Ok(Plan { id: String::new(), ..preview::plan(workspace, &store, &question, &workspace.shutdown)? })
}

fn tables(workspace: &Workspace) -> Tables {
    let _open = workspace.keep_open();
    match workspace.warehouse().open_now() {
        Err(Error::Locked(_)) => Tables::Locked,
        _ => Tables::Readable,
    }
}

struct Compiling<'a> {
    context: &'a Context,
    options: Options,
    ledger: Ledger,
    production: Arc<Ledger>,
}

/// The project at a revision, unpacked in a folder that lasts as long as this does.
struct Revision {
    deployment: Deployment,
    tree: Tree,
    _files: TempDir,
}

impl Revision {
    /// A project that cannot be read whole cannot be applied, though it can be compared with.
    fn whole(&self) -> Deployment {
        let mut deployment = self.deployment.clone();
        if !self.tree.errors.is_empty() {
            deployment.project.graph = Graph::unusable(self.tree.errors.clone());
        }
        deployment
    }
}

impl Compiling<'_> {
    fn snapshot(&self, snapshot: &Snapshot, options: &Options) -> Deployment {
        let mut compiler = Compiler::default();
        compiler.production = self.production.clone();
        Deployment::compile(&mut compiler, snapshot, options, Some(&self.ledger))
    }

    fn revision(&self, revision: &str) -> Result<Revision> {
        let setting = &self.context.setting;
        let (repository, subdir) = remote::discover(&setting.folder)?;
        // A CI checkout often has the target branch only as a remote's.
        let Ok(object) =
            repository.revparse_single(revision).or_else(|_| repository.revparse_single(&format!("origin/{revision}")))
        else {
            refuse!("the repository has no revision `{revision}`\n  hint: a shallow clone must fetch it first");
        };
        let files = tempfile::tempdir()?;
        let checkout = Checkout::new(files.path());
        let mut tree = Tree::read(&repository, object.id(), &subdir)?;
        let snapshot = tree.snapshot(&repository, &checkout.folder, &mut Blobs::default())?;
        checkout.update(&repository, &tree)?;
        let options = Options { dotenv: folder::read(&setting.folder.join(".env"), ".env"), ..self.options.clone() };
        let final_root = match &self.ledger.project.branch {
            Some(branch) => Checkout::new(&setting.home.state).folder.join(&branch.subdir),
            None => setting.folder.canonicalize()?,
        };
        let deployment = Deployment { final_root: Some(final_root), ..self.snapshot(&snapshot, &options) };
        Ok(Revision { deployment, tree, _files: files })
    }
}

fn meets(node: &Planned, gate: Gate) -> bool {
    match gate {
        Gate::FullRebuild => node.is_full_rebuild,
        Gate::IncrementalRebuild => node.is_full_rebuild && node.kind == Kind::Incremental,
        Gate::Hold => node.action == Verdict::Hold || node.may_be_held,
        Gate::Change => node.action != Verdict::Skip,
    }
}

/// Gives the exit status.
fn show(context: &Context, plan: &Plan, format: PlanFormat, gates: &[Gate]) -> u8 {
    let meeting = plan.nodes.iter().filter(|node| gates.iter().any(|gate| meets(node, *gate)));
    let meeting: Vec<&str> = meeting.map(|node| node.name.as_str()).collect();
    match if context.json { PlanFormat::Json } else { format } {
        PlanFormat::Json => {
            let mut value = json!(plan);
            value["ok"] = json!(plan.errors.is_empty() && meeting.is_empty());
            print_json(&value);
        }
        PlanFormat::Markdown => print(plan_text::markdown(plan)),
        PlanFormat::Text => print(plan_text::text(plan)),
    }
    for error in &plan.errors {
        tracing::error!("{error}");
    }
    if !meeting.is_empty() {
        tracing::error!("--fail-on is met by {}", some_of(&meeting));
    }
    if plan.errors.is_empty() { u8::from(!meeting.is_empty()) } else { 2 }
}
