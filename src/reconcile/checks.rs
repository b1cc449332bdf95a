//! A model's tests. They run after its table is published, and again when what they read changes.

use std::collections::BTreeSet;

use anyhow::Result;
use chrono::Utc;

use super::observe::Observer;
use super::pass::Pass;
use super::{NodeReport, Outcome};
use crate::cancel::{Cancel, Stop};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Graph, Node, Test};
use crate::inputs::Pins;
use crate::ledger::{Status, TestResults};
use crate::plan::Ask;
use crate::sql::TableId;
use crate::warehouse::Fault;
use crate::wording::{count, some_of};

fn reads(node: &Node) -> BTreeSet<TableId> {
    node.tests.iter().flat_map(|test| &test.reads).chain([&node.id]).cloned().collect()
}

/// Whether a test reads a node that may be built after its model.
pub fn run_late(graph: &Graph, node: &Node) -> bool {
    let others: Vec<&TableId> =
        node.tests.iter().flat_map(|test| &test.reads).filter(|id| **id != node.id && graph.defines(id)).collect();
    !others.is_empty() && {
        let ancestors = graph.with_ancestors([node.id.clone()].into());
        others.into_iter().any(|id| !ancestors.contains(id))
    }
}

/// All that the tests' results follow from.
fn subject(node: &Node, observer: &Observer<'_>) -> Result<Digest> {
    let tables = observer.store.ledger().behind_views(reads(node));
    let versions: Vec<_> =
        tables.iter().map(|id| observer.store.ledger().table(id).map(|built| built.version)).collect();
    let tests: Vec<_> = node.tests.iter().map(|test| (&test.name, test.logic)).collect();
    let mut subject = Digest::of_json(&(tests, versions));
    for test in &node.tests {
        for pattern in &test.files {
            subject = subject.and(observer.files.version(pattern, node)?);
        }
        for id in &test.reads {
            subject = observer.outside_table(id, false)?.iter().fold(subject, |subject, version| subject.and(version));
        }
        subject = test.hidden.date(Utc::now()).iter().fold(subject, |subject, date| subject.and(date));
    }
    Ok(subject)
}

/// Whether a test reads anything that [`subject`] does not cover.
fn is_unobservable(test: &Test, observer: &Observer<'_>) -> bool {
    let is_unknown = |id: &TableId| {
        let is_node = observer.store.ledger().table(id).is_some();
        !is_node && !matches!(observer.outside_table(id, false), Ok(Some(_)))
    };
    test.hidden.unversioned.is_some() || !test.hidden.functions.is_empty() || test.reads.iter().any(is_unknown)
}

pub fn are_stale(node: &Node, observer: &Observer<'_>, status: &Status, ask: &Ask) -> bool {
    let is_current = |results: &TestResults| {
        let is_doubted = || !results.failed.is_empty() || node.tests.iter().any(|test| is_unobservable(test, observer));
        subject(node, observer).is_ok_and(|now| now == results.subject) && !(ask.by_user && is_doubted())
    };
    let is_built = observer.store.ledger().built(&node.id).is_some();
    !node.tests.is_empty() && is_built && !status.tests.as_ref().is_some_and(is_current)
}

pub fn run(pass: &Pass<'_>, node: &Node, cancel: &Cancel) -> Result<TestResults> {
    // A file that cannot be listed fails its own test below.
    let subject = subject(node, &pass.observer()).unwrap_or_default();
    let mut results = TestResults { subject, passed: Vec::new(), failed: Default::default() };
    let mut session = pass.warehouse.session(cancel)?;
    session.act_for(node, &node.layout);
    session.try_late_init_sql();
    let pins = Pins::default();
    for test in &node.tests {
        let problem = match pass
            .files
            .prepare(&test.query, node.dialect(), false, &pins, cancel)
            .and_then(|query| session.count(&query))
        {
            Ok(0) => {
                results.passed.push(test.name.clone());
                continue;
            }
            Ok(rows) => failure(node, test, format!("failed on {}", count(rows, "row"))),
            Err(error) if error.downcast_ref().is_some_and(|stop| !matches!(stop, Stop::TimedOut(_))) => {
                return Err(error);
            }
            Err(error) => {
                let cause = error.downcast_ref::<Fault>().map_or_else(|| format!("{error:#}"), ToString::to_string);
                failure(node, test, format!("could not run: {cause}"))
            }
        };
        results.failed.insert(test.name.clone(), problem);
    }
    Ok(results)
}

fn failure(node: &Node, test: &Test, what: String) -> Diagnostic {
    let query = crate::wording::shell_word(&test.query.split_whitespace().collect::<Vec<_>>().join(" "));
    let error = Diagnostic::new(&test.file, test.line, format!("the test `{}` of {} {what}", test.name, node.name()));
    error.maybe_hint(
        (query.len() < 200 && !query.contains("--")).then(|| format!("to see the rows: downriver query {query}")),
    )
}

/// Puts failed tests into a node's report. Returns whether its readers must wait.
pub fn report(node: &Node, status: &Status, report: &mut NodeReport) -> bool {
    let Some(results) = status.tests.as_ref().filter(|results| !results.failed.is_empty()) else { return false };
    let mut failures = results.failed.values().cloned();
    if node.policy.failed_tests_block {
        report.error = report.error.take().or_else(|| failures.next());
        if report.outcome != Outcome::Held {
            report.outcome = Outcome::Failed;
        }
    }
    report.notes.extend(failures.map(|failure| failure.to_string()));
    if report.reason.is_empty() {
        report.reason = format!("tests fail: {}", some_of(results.failed.keys()));
    }
    node.policy.failed_tests_block
}
