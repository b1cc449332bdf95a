//! The planner alone: projects and requests in, steps out. There is no warehouse.

use std::collections::BTreeSet;

use chrono::Utc;
use itertools::Itertools;

use super::preview::{Decided, Preview, Purged};
use super::*;
use crate::compile::{Compiler, Options, Project};
use crate::digest::Digest;
use crate::graph::{Node, Profile};
use crate::ledger::{Entry, Failure, FailureKind, Inputs, Ledger, Setback, Standing, Status};
use crate::snapshot::Snapshot;
use crate::sql::TableId;

const MODELS: &[(&str, &str)] = &[
    ("orders.sql", "-- @materialize: true\nSELECT id, shop, amount, note FROM 'orders.csv'"),
    ("by_shop.sql", "-- @materialize: true\nSELECT shop, sum(amount) AS total FROM orders GROUP BY shop"),
    ("grand.sql", "-- @materialize: true\nSELECT sum(total) AS total FROM by_shop"),
    ("log.yaml", "incremental: true\noutput: {unique_key: id}\nsql: SELECT id, amount FROM orders"),
    ("raw.yaml", "incremental: true\noutput: {unique_key: n}\nsql: SELECT n FROM 'raw.csv'"),
    ("days.yaml", "partitions: {glob: 'days/*.csv'}\nsql: SELECT n FROM '{{ .partition.uri }}'"),
];

/// What has happened since [`MODELS`] were built, and what is asked now.
#[derive(Clone, Default)]
struct Given {
    /// In both the built and the present project: a file, a text in it, and what replaces that.
    always: Vec<(&'static str, &'static str, &'static str)>,
    edits: Vec<(&'static str, &'static str, &'static str)>,
    changed_files: &'static [&'static str],
    dropped: &'static [&'static str],
    /// A model, and how its last turn ended.
    past: Option<(&'static str, Past)>,
    /// A model, and what is asked of it.
    ask: Option<(&'static str, Ask)>,
    is_dev: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Past {
    Failed,
    Held,
    Restored,
    Interrupted,
}

fn compile(edits: &[(&str, &str, &str)]) -> Project {
    let mut snapshot = Snapshot::default();
    for (name, text) in MODELS {
        let mut text = (*text).to_owned();
        for (_, old, new) in edits.iter().filter(|(file, ..)| file == name) {
            assert!(text.contains(old), "{name} has no {old}");
            text = text.replacen(old, new, 1);
        }
        snapshot.files.insert(format!("models/{name}"), Ok(text.into()));
    }
    let project = Compiler::default().compile(&snapshot, &Options::default(), Utc::now(), Some(&Ledger::default()));
    assert_eq!(project.graph.errors, []);
    project
}

impl Given {
    fn edit(file: &'static str, old: &'static str, new: &'static str) -> Self {
        Self { edits: vec![(file, old, new)], ..Self::default() }
    }

    fn data(changed_files: &'static [&'static str]) -> Self {
        Self { changed_files, ..Self::default() }
    }

    fn with(mut self, file: &'static str, old: &'static str, new: &'static str) -> Self {
        self.always.push((file, old, new));
        self
    }

    fn after(self, name: &'static str, past: Past) -> Self {
        Self { past: Some((name, past)), ..self }
    }

    fn asking(self, name: &'static str, ask: Ask) -> Self {
        Self { ask: Some((name, ask)), ..self }
    }

    fn inputs(&self, node: &Node) -> Inputs {
        let version = |file: &String| Digest::of_json(&self.changed_files.contains(&file.as_str()));
        Inputs {
            versions: node.files.iter().map(|file| (file.clone(), version(file))).collect(),
            partitions: node.partitioning.as_ref().map(|listing| Digest::of(listing.files().map(version))),
            ..Inputs::default()
        }
    }

    fn status(&self, node: &Node, ledger: &Ledger) -> Option<Status> {
        let (_, past) = self.past.filter(|(name, _)| *name == node.name())?;
        let standing = |standing| Status { standing, ..Status::default() };
        Some(match past {
            Past::Held => standing(Standing::Held(history::hold(node, ledger, None, &history::Risk::LostRows(3)))),
            Past::Restored => standing(Standing::Pinned(ancestry::whole_logic(node, ledger))),
            Past::Interrupted => standing(Standing::Interrupted),
            Past::Failed => {
                let attempt = attempt(node, &self.inputs(node), ledger);
                let logic = node.definition.logic;
                let failure = Failure {
                    attempt,
                    logic,
                    error: node.error("boom"),
                    count: 1,
                    retry_at: None,
                    kind: FailureKind::Error,
                };
                Status { setback: Some(Setback::Failed(failure)), ..Status::default() }
            }
        })
    }

    /// Gives the ledger afterwards, and each node's step. Every write is taken to change all that it can.
    fn play(&self, project: &Project, ledger: Ledger) -> (Ledger, Vec<(String, Step)>) {
        let graph = &project.graph;
        let now = Utc::now();
        let mut tables: BTreeSet<TableId> = ledger.built_nodes().map(|(id, _)| id.clone()).collect();
        tables.retain(|id| !self.dropped.contains(&id.as_str()));
        let mut preview = Preview::new(graph, ledger, now);
        let mut steps = Vec::new();
        for node in graph.in_order() {
            let status = self.status(node, &preview.ledger);
            preview.ledger.extend(status.map(|status| Entry::status(&node.id, status)));
            let applied = preview.ledger.built(&node.id).map(|built| built.definition.clone());
            let earlier = applied
                .filter(|applied| applied.logic != node.definition.logic)
                .and_then(|applied| project.revive(node, &applied));
            let earlier = earlier.map(|node| Earlier { inputs: self.inputs(&node), node });
            let ask = self.ask.clone().filter(|(name, _)| *name == node.name()).map(|(_, ask)| ask).unwrap_or_default();
            let inputs = self.inputs(node);
            let facts = Facts {
                graph,
                ledger: &preview.ledger,
                has_table: &|id| tables.contains(id),
                inputs: &inputs,
                earlier: earlier.as_ref(),
                ask: &ask,
                now,
                profile: if self.is_dev { Profile::DEVELOPMENT } else { Profile::PRODUCTION },
            };
            let step = decide(node, facts);
            steps.push((node.name().to_owned(), step.clone()));
            preview
                .add(&Decided {
                    node,
                    inputs: &inputs,
                    step,
                    is_certain: true,
                    listed: None,
                    purged: Purged::NotCounted,
                })
                .unwrap();
        }
        (preview.ledger, steps)
    }

    fn steps(&self) -> Vec<(String, Step)> {
        let (built, _) = Self::default().play(&compile(&self.always), Ledger::default());
        self.play(&compile(&[self.always.clone(), self.edits.clone()].concat()), built).1
    }
}

#[test]
fn a_line_of_a_plan_covers_its_own_step_and_no_greater_one() {
    let given = Given::data(&["raw.csv"]);
    let project = compile(&[]);
    let (built, _) = Given::default().play(&project, Ledger::default());
    let node = project.graph.find("raw").unwrap();
    let step_of = |given: &Given| given.steps().into_iter().find(|(name, _)| name == "raw").unwrap().1;
    let mut preview = Preview::new(&project.graph, built, Utc::now());
    let inputs = &given.inputs(node);
    let step = step_of(&given);
    preview.add(&Decided { node, inputs, step, is_certain: true, listed: None, purged: Purged::NotCounted }).unwrap();
    let full = given.clone().asking("raw", Ask { demand: Demand::Full, ..Ask::default() });
    assert!(preview.steps[0].covers(&step_of(&given)));
    assert!(!preview.steps[0].covers(&step_of(&full)));
}

/// The name of an enum's variant.
fn word(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

fn describe(step: &Step) -> String {
    let of_work = |work: &Work| match (work, work.guard()) {
        (Work::Load(load), _) => word(load),
        (_, Guard::NoHistory) => word(work),
        (_, guard) => format!("{}({guard:?})", word(work)),
    };
    match step {
        Step::Build { work, .. } => work.iter().map(of_work).join("+"),
        Step::Hold(_, Meanwhile::Load(_, loads)) | Step::Pinned(Meanwhile::Load(_, loads)) => {
            format!("{}+{}", word(step), loads.iter().map(word).join("+"))
        }
        _ => word(step),
    }
}

/// Each case has what every node that is not idle does.
#[track_caller]
fn check(cases: impl IntoIterator<Item = (Given, &'static str)>) {
    for (number, (given, expected)) in (1..).zip(cases) {
        let steps = given.steps().into_iter().filter(|(_, step)| *step != Step::Idle);
        let actual = steps.map(|(name, step)| format!("{name}:{}", describe(&step))).sorted().join(" ");
        assert_eq!(actual, expected, "case {number}");
    }
}

fn user(demand: Demand) -> Ask {
    Ask { initiator: Initiator::User, chosen: Chosen::ByName, demand, keeps_history: false }
}

fn partition(text: &str) -> Ask {
    user(Demand::Partitions(Pick { named: [text.to_owned()].into(), errored: false }))
}

fn errored() -> Ask {
    user(Demand::Partitions(Pick { errored: true, ..Pick::default() }))
}

fn keep_history() -> Ask {
    Ask { keeps_history: true, ..user(Demand::Rerun) }
}

fn run() -> Ask {
    Ask { initiator: Initiator::User, ..Ask::default() }
}

#[test]
fn a_change_reaches_only_what_reads_it() {
    check([
        (Given::default(), ""),
        (Given::edit("orders.sql", "SELECT", "-- a remark\nselect"), ""),
        (Given::edit("orders.sql", "note", "upper(note) AS note"), "orders:Whole"),
        (Given::edit("orders.sql", "shop,", "upper(shop) AS shop,"), "by_shop:Slice grand:Whole orders:Whole"),
        (Given::edit("grand.sql", "sum", "max"), "grand:Whole"),
        (Given::data(&["orders.csv"]), "by_shop:Slice grand:Whole log:Increment orders:Whole"),
        (Given::data(&["raw.csv"]), "raw:Increment"),
        (Given::data(&["days/*.csv"]), "days:Partitions"),
        (Given::edit("days.yaml", "SELECT n", "SELECT -n AS n"), "days:RebuildPartitions"),
        (Given { dropped: &["grand"], ..Given::default() }, "grand:Whole"),
    ]);
}

#[test]
fn history_is_replaced_only_under_a_guard() {
    let edited = Given::edit("log.yaml", "amount", "-amount AS amount");
    let of_outside = Given::edit("raw.yaml", "SELECT n", "SELECT -n AS n");
    check([
        (edited.clone(), "log:Rebuild(Protected)"),
        (
            Given::edit("orders.sql", "amount,", "-amount AS amount,"),
            "by_shop:Slice grand:Whole log:Rebuild(Protected) orders:Whole",
        ),
        (edited.clone().asking("log", user(Demand::Full)), "log:Rebuild(Consented)"),
        (edited.clone().asking("log", keep_history()), "log:Patch+Increment"),
        (edited.with("log.yaml", "sql:", "change_mode: patch\nsql:"), "log:Patch"),
        (of_outside.clone(), "raw:Hold"),
        (Given { changed_files: &["raw.csv"], ..of_outside.clone() }, "raw:Hold+Increment"),
        (of_outside.clone().asking("raw", user(Demand::Rerun)), "raw:Hold+Increment"),
        (Given { is_dev: true, ..of_outside }, "raw:Rebuild(Consented)"),
        (Given::edit("log.yaml", "incremental: true\noutput: {unique_key: id}", "materialize: false"), "log:Hold"),
    ]);
}

#[test]
fn a_manual_change_needs_a_request_that_names_it() {
    let manual =
        Given::edit("log.yaml", "amount", "-amount AS amount").with("log.yaml", "sql:", "change_mode: manual\nsql:");
    check([
        (manual.clone(), "log:Hold"),
        (manual.clone().asking("log", run()), "log:Hold"),
        (manual.clone().asking("log", errored()), "log:Hold+Increment"),
        (manual.clone().asking("log", Ask { chosen: Chosen::No, ..user(Demand::Rerun) }), "log:Hold+Increment"),
        (manual.clone().asking("log", Ask { chosen: Chosen::AsRelative, ..user(Demand::Rerun) }), "log:Hold+Increment"),
        (manual.clone().asking("log", user(Demand::Rerun)), "log:Rebuild(Protected)"),
        (manual.asking("log", partition("id=3")), "log:PatchWith"),
    ]);
}

#[test]
fn what_ended_badly_is_not_repeated_unasked() {
    let derived = Given::edit("grand.sql", "sum", "max");
    let accumulating = Given::edit("log.yaml", "amount", "-amount AS amount");
    check([
        (derived.clone().after("grand", Past::Failed), "grand:StillFailing"),
        (derived.after("grand", Past::Failed).asking("grand", run()), "grand:Whole"),
        (accumulating.clone().after("log", Past::Held), "log:Hold"),
        (accumulating.clone().after("log", Past::Held).asking("log", run()), "log:Hold"),
        (accumulating.clone().after("log", Past::Restored), "log:Pinned"),
        (
            accumulating.clone().after("log", Past::Restored).asking("log", user(Demand::Rerun)),
            "log:Rebuild(Protected)",
        ),
        (accumulating.after("log", Past::Interrupted).asking("log", run()), "log:Interrupted"),
        (Given::default().after("raw", Past::Interrupted), "raw:Interrupted"),
        (Given::default().after("raw", Past::Interrupted).asking("raw", user(Demand::Rerun)), "raw:Increment"),
    ]);
}

#[test]
fn no_request_but_consent_ends_a_hold_or_a_pin() {
    let of_everything = Ask { chosen: Chosen::No, ..user(Demand::Rerun) };
    let asks = [Ask::default(), Ask { initiator: Initiator::Start, ..Ask::default() }, run(), errored(), of_everything];
    let changes: [&[&str]; 2] = [&[], &["orders.csv"]];
    for (ask, past, changed_files) in
        itertools::iproduct!(asks, [Past::Held, Past::Restored, Past::Interrupted], changes)
    {
        let edited = Given { changed_files, ..Given::edit("log.yaml", "amount", "-amount AS amount") };
        let steps = edited.after("log", past).asking("log", ask.clone()).steps();
        let (_, step) = steps.iter().find(|(name, _)| name == "log").unwrap();
        assert!(matches!(step, Step::Hold(..) | Step::Pinned(_) | Step::Interrupted), "{past:?}, {ask:?}: {step:?}");
    }
}
