//! A model's tests. They run after its table is published, and again when what they read changes.

use std::collections::BTreeSet;

use chrono::Utc;
use itertools::Itertools;

use super::memory::Compared;
use super::observe::{self, Observer};
use crate::cancel::Stop;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::graph::{Graph, Node, Test};
use crate::inputs::Pins;
use crate::ledger::TestResults;
use crate::plan::Ask;
use crate::sql::TableId;
use crate::wording::{count, shell_word};

/// A longer query is not offered as a command.
const LONGEST_HINTED_QUERY: usize = 200;

/// The tables that a node's tests read, and its own.
pub fn reads(node: &Node) -> BTreeSet<TableId> {
    node.tests.iter().flat_map(|test| &test.reads).chain([&node.id]).cloned().collect()
}

/// Whether a test reads a node that may be built after its model.
pub fn run_late(graph: &Graph, node: &Node) -> bool {
    let mut others =
        node.tests.iter().flat_map(|test| &test.reads).filter(|id| **id != node.id && graph.defines(id)).peekable();
    if others.peek().is_none() {
        return false;
    }
    let ancestors = graph.with_ancestors([node.id.clone()].into());
    others.any(|id| !ancestors.contains(id))
}

/// All that the tests' results follow from.
fn subject(observer: Observer<'_>, node: &Node) -> Result<Digest> {
    let ledger = observer.store.ledger();
    let versions: Vec<_> =
        ledger.behind_views(reads(node)).iter().map(|id| ledger.table(id).map(|built| built.version)).collect();
    drop(ledger);
    let tests: Vec<_> = node.tests.iter().map(|test| (&test.name, test.logic)).collect();
    let mut subject = Digest::of_json(&(tests, versions));
    for test in &node.tests {
        for pattern in &test.files {
            subject = subject.and(observer.files.version(pattern, node)?);
        }
        for id in &test.reads {
            if let Some(version) = observe::outside_table(observer, id, Compared::Rows)? {
                subject = subject.and(version);
            }
        }
        if let Some(date) = test.hidden.date(Utc::now()) {
            subject = subject.and(date);
        }
    }
    Ok(subject)
}

/// Whether a test reads anything that [`subject`] does not cover.
fn is_unobservable(observer: Observer<'_>, test: &Test) -> bool {
    let is_unknown = |id: &TableId| {
        let is_node = observer.store.ledger().table(id).is_some();
        !is_node && !matches!(observe::outside_table(observer, id, Compared::Rows), Ok(Some(_)))
    };
    test.hidden.unversioned.is_some() || !test.hidden.functions.is_empty() || test.reads.iter().any(is_unknown)
}

pub fn are_stale(observer: Observer<'_>, node: &Node, known: Option<&TestResults>, ask: &Ask) -> bool {
    if node.tests.is_empty() || observer.store.ledger().built(&node.id).is_none() {
        return false;
    }
    let Some(known) = known else { return true };
    let is_doubted = || !known.failed.is_empty() || node.tests.iter().any(|test| is_unobservable(observer, test));
    subject(observer, node).ok() != Some(known.subject) || ask.is_by_user() && is_doubted()
}

/// `flags` ends a suggested command.
pub fn run(observer: Observer<'_>, node: &Node, flags: &str) -> Result<TestResults> {
    // A file that cannot be listed fails its own test below.
    let subject = subject(observer, node).unwrap_or_default();
    let mut results = TestResults { subject, passed: Vec::new(), failed: Default::default() };
    let mut session = observer.session()?;
    session.act_for(node, &node.layout);
    session.try_late_init_sql();
    let pins = Pins::default();
    for test in &node.tests {
        let query = observer.read(node, &pins, |reader| reader.query(&test.query));
        let problem = match query.and_then(|query| session.count(&query)) {
            Ok(0) => {
                results.passed.push(test.name.clone());
                continue;
            }
            Ok(rows) => format!("failed on {}", count(rows, "row")),
            Err(Error::Stopped(stop)) if !matches!(stop, Stop::TimedOut(_) | Stop::Requested) => {
                return Err(stop.into());
            }
            Err(error) => format!("could not run: {error}"),
        };
        results.failed.insert(test.name.clone(), failure(node, test, &problem, flags));
    }
    Ok(results)
}

fn failure(node: &Node, test: &Test, problem: &str, flags: &str) -> Diagnostic {
    let error =
        Diagnostic::new(&test.file, test.line, format!("the test `{}` of {} {problem}", test.name, node.name()));
    let query = shell_word(&test.query.split_whitespace().join(" "));
    // On one line, a comment would swallow the rest.
    if query.len() >= LONGEST_HINTED_QUERY || query.contains("--") {
        return error;
    }
    error.hint(format!("to see the rows: downriver query {query}{flags}"))
}
