//! `plan`: what would be rebuilt, against the warehouse or between two git revisions.

use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use tempfile::TempDir;

use super::arguments::{self, Gate, PlanFormat};
use super::context::Context;
use super::output::{one_line, print, print_json, table};
use crate::compile::{Compiler, Options, Target};
use crate::daemon::{Call, Role};
use crate::graph::{Graph, Kind};
use crate::ledger::Ledger;
use crate::plan::preview::{Planned, Verdict};
use crate::reconcile::preview::Plan;
use crate::reconcile::{Deployment, Request, Scope, Store};
use crate::refuse;
use crate::snapshot::Snapshot;
use crate::source::folder::{self, Folder};
use crate::source::tree::{Blobs, Tree};
use crate::source::{Checkout, remote};
use crate::wording::{count, duration};

/// `ledgers` are the warehouse's and, for `dev` in BigQuery, production's.
fn compile(snapshot: &Snapshot, options: &Options, ledgers: (&Ledger, &Arc<Ledger>)) -> Deployment {
    let mut compiler = Compiler::default();
    compiler.production = ledgers.1.clone();
    Deployment::compile(&mut compiler, snapshot, options, Some(ledgers.0))
}

/// The project at a revision, unpacked in a folder that lasts as long as the returned guard.
fn at_revision(
    context: &Context,
    revision: &str,
    options: &Options,
    ledgers: (&Ledger, &Arc<Ledger>),
    must_exist: bool,
) -> Result<(Deployment, TempDir)> {
    let (repository, subdir) = remote::discover(&context.project)?;
    // A CI checkout often has the target branch only as a remote's.
    let Ok(object) =
        repository.revparse_single(revision).or_else(|_| repository.revparse_single(&format!("origin/{revision}")))
    else {
        refuse!("the repository has no revision `{revision}`\n  hint: a shallow clone must fetch it first");
    };
    let scratch = tempfile::tempdir()?;
    let checkout = Checkout::new(scratch.path());
    let mut tree = Tree::read(&repository, object.id(), &subdir)?;
    let snapshot = tree.snapshot(&repository, &checkout.folder, &mut Blobs::default())?;
    checkout.update(&repository, &tree)?;
    let options = Options { dotenv: folder::read(&context.project.join(".env"), ".env"), ..options.clone() };
    let mut deployment = compile(&snapshot, &options, ledgers);
    if must_exist && !tree.errors.is_empty() {
        deployment.project.graph = Graph::unusable(tree.errors);
    }
    Ok((deployment, scratch))
}

pub fn plan(context: &Context, arguments: &arguments::Plan) -> Result<u8> {
    let service = context.service(Role::Reader);
    let stored = context.call(Call::Stored).and_then(|stored| service.locate_deployed().map(|()| stored));
    let store = Store::new(match stored {
        Err(error) if arguments.from.is_some() => {
            tracing::warn!("holds and cost are left out: {error:#}");
            service.select(Target::default())?;
            Default::default()
        }
        stored => stored?,
    });
    let production = service.production(&service.workspace.target().unwrap_or_default())?.unwrap_or_default();
    // Both revisions are compiled at one instant, so that the clock makes no difference between them.
    let options = Options { now: context.options.now.or_else(|| Some(chrono::Utc::now())), ..context.options.clone() };
    let at = |revision: Option<&str>, must_exist| {
        revision.map(|revision| at_revision(context, revision, &options, (&store.ledger(), &production), must_exist))
    };
    let from = at(arguments.from.as_deref(), false).transpose()?;
    let to = at(arguments.to.as_deref(), true).transpose()?;
    let deployment = match &to {
        Some((deployment, _)) => deployment.clone(),
        None => compile(&Folder::new(&context.project).snapshot()?, &options, (&store.ledger(), &production)),
    };
    let from = from.as_ref().map(|(deployment, _)| deployment);
    // The project's settings and macros apply to whatever rows the plan looks at.
    service.workspace.warehouse().configure(&deployment.project.graph.setup);
    deployment.enter()?;
    let plan = service.workspace.plan(&store, from, &deployment, &Request::default())?;
    let stops = |node: &Planned| {
        arguments.fail_on.iter().any(|gate| match gate {
            Gate::FullRebuild => node.is_full_rebuild,
            Gate::IncrementalRebuild => node.is_full_rebuild && node.kind == Kind::Incremental,
            Gate::Hold => node.action == Verdict::Hold || node.may_be_held,
            Gate::Change => node.action != Verdict::Skip,
        })
    };
    let stoppers: Vec<&str> = plan.nodes.iter().filter(|node| stops(node)).map(|node| node.name.as_str()).collect();
    match if context.json { PlanFormat::Json } else { arguments.format } {
        PlanFormat::Json => {
            let mut value = json!(plan);
            value["ok"] = json!(plan.errors.is_empty() && stoppers.is_empty());
            print_json(&value);
        }
        PlanFormat::Markdown => print(markdown(&plan)),
        PlanFormat::Text => print(text(&plan)),
    }
    plan.errors.iter().for_each(|error| tracing::error!("{error}"));
    if !stoppers.is_empty() {
        tracing::error!("--fail-on is met by {}", crate::wording::some_of(&stoppers));
    }
    Ok(if plan.errors.is_empty() { u8::from(!stoppers.is_empty()) } else { 2 })
}

fn is_priced(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| node.estimated_bytes.is_some())
}

fn header(plan: &Plan) -> [&'static str; 5] {
    ["Model", "Action", "Scope", if is_priced(plan) { "Estimate" } else { "Last whole build" }, "Why"]
}

fn price(bytes: u64, cost: f64) -> String {
    format!("{}, ${cost:.2}", ByteSize(bytes))
}

fn row(plan: &Plan, node: &Planned) -> [String; 5] {
    let cost = node
        .last_whole_millis
        .zip(node.rows)
        .map(|(millis, rows)| format!("{}, {}", duration(millis), count(rows, "row")));
    let bound = if node.scope == Some(Scope::Slice) { "up to " } else { "" };
    let estimate =
        node.estimated_bytes.zip(node.estimated_cost).map(|(bytes, cost)| format!("{bound}{}", price(bytes, cost)));
    let cost = if is_priced(plan) { estimate } else { cost };
    let detail = node.notes.iter().filter(|_| node.action == Verdict::Build).map(|note| format!(", {note}"));
    let scope = node.scope.map(|scope| scope.label().to_owned() + &detail.collect::<String>());
    [
        node.name.clone(),
        format!("{:?}", node.action).to_lowercase(),
        scope.unwrap_or_default(),
        cost.unwrap_or_default(),
        node.reason.clone(),
    ]
}

fn summary(plan: &Plan) -> String {
    let builds = || plan.nodes.iter().filter(|node| node.action == Verdict::Build);
    let conditional = builds().filter(|node| !node.if_changed.is_empty()).count();
    let held = plan.nodes.iter().filter(|node| node.action == Verdict::Hold).count();
    let parts = [
        (builds().count() - conditional, "to build"),
        (conditional, "more if their inputs change"),
        (held, "held"),
        (plan.untouched, "unchanged"),
    ];
    let mut parts: Vec<String> =
        parts.into_iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")).collect();
    let (bytes, cost) =
        (builds().filter_map(|node| node.estimated_bytes), builds().filter_map(|node| node.estimated_cost));
    parts.extend(is_priced(plan).then(|| format!("estimated at {}", price(bytes.sum(), cost.sum()))));
    let unpriced = builds().filter(|node| node.estimated_bytes.is_none()).count();
    parts.extend((is_priced(plan) && unpriced > 0).then(|| format!("without {unpriced} that no dry run could price")));
    format!("{}{}", if plan.nodes.is_empty() { "Nothing to build. " } else { "" }, parts.join(", "))
        .trim_end()
        .to_owned()
}

fn remarks(plan: &Plan) -> impl Iterator<Item = String> {
    let held =
        plan.nodes.iter().filter(|node| node.action == Verdict::Hold).flat_map(|node| node.notes.iter().cloned());
    held.chain(
        plan.orphans.iter().map(|name| format!("{name} is no longer a model; its table stays until `downriver prune`")),
    )
}

fn text(plan: &Plan) -> String {
    let header = header(plan).map(str::to_uppercase);
    let rows = (!plan.nodes.is_empty())
        .then(|| table(&header.each_ref().map(String::as_str), plan.nodes.iter().map(|node| row(plan, node))) + "\n");
    rows.into_iter().chain(remarks(plan)).chain([summary(plan)]).collect::<Vec<_>>().join("\n")
}

fn markdown(plan: &Plan) -> String {
    // Names and errors come from the pull request, and must stay text on its page.
    let escape = |text: &str| -> String {
        let is_inner_underscore = |index: usize| {
            text[..index].ends_with(char::is_alphanumeric) && text[index + 1..].starts_with(char::is_alphanumeric)
        };
        let escaped = text.char_indices().map(|(index, letter)| match letter {
            '_' if is_inner_underscore(index) => "_".to_owned(),
            '@' => "@\u{200B}".to_owned(),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' => format!("\\{letter}"),
            _ => letter.to_string(),
        });
        one_line(&escaped.collect::<String>())
    };
    let mut lines = vec!["### downriver plan".to_owned(), String::new(), summary(plan), String::new()];
    if !plan.nodes.is_empty() {
        lines.extend([format!("| {} |", header(plan).join(" | ")), "|-|-|-|-|-|".to_owned()]);
        lines.extend(
            plan.nodes.iter().map(|node| format!("| {} |", row(plan, node).map(|cell| escape(&cell)).join(" | "))),
        );
        lines.push(String::new());
    }
    let errors = plan.errors.iter().map(|error| format!("error: {}:{}: {}", error.file, error.line, error.message));
    lines.extend(errors.chain(remarks(plan)).map(|remark| format!("- {}", escape(&remark))));
    lines.join("\n").trim_end().to_owned()
}
