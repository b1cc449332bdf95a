//! All that the page shows of one node.

use std::collections::BTreeMap;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::daemon::Service;
use crate::error::{Result, refuse};
use crate::graph::{Definition, Kind, Node};
use crate::ledger::{Built, Extent, Ledger, NodeRecord};
use crate::plan::impact::Impact;
use crate::secrets::{redact, redact_credentials};
use crate::sql::lineage::Changed;
use crate::sql::{ANY_PLACEHOLDER, Column, TableId};

#[derive(Serialize)]
pub struct Detail {
    file: String,
    table: String,
    description: Option<String>,
    /// The text of its file.
    sql: String,
    change: Option<Change>,
    columns: Vec<Column>,
    slices: Vec<Slicing>,
    tests: Vec<TestResult>,
}

#[derive(Serialize)]
struct Change {
    /// Whether the table has been built with it. Then it is the last edit that was.
    is_built: bool,
    /// Each line of the rendered SQL, after `+`, `-` or a space.
    lines: Vec<String>,
}

/// What a change to one input takes: a slice by one of `keys`, or a whole build.
#[derive(Serialize)]
struct Slicing {
    input: String,
    keys: Vec<String>,
    obstacle: Option<String>,
}

#[derive(Serialize)]
struct TestResult {
    name: String,
    /// `None` until it has run.
    passed: Option<bool>,
    error: Option<String>,
}

pub fn detail(service: &Service, id: &TableId) -> Result<Detail> {
    let store = service.store()?;
    let deployment = service.last_deployment();
    let record = store.node(id);
    let node = deployment.as_ref().and_then(|found| found.project.graph.nodes.get(id));
    let built = record.built.as_ref();
    let Some(definition) = node.map(|node| &node.definition).or(built.map(|built| &built.definition)) else {
        refuse!("`{id}` is not built, and no file that compiles defines it");
    };
    let change = built.and_then(|built| match built.definition.logic == definition.logic {
        true => change(record.earlier.as_ref()?, definition, true),
        false => change(&built.definition, definition, false),
    });
    Ok(Detail {
        file: definition.file.clone(),
        table: definition.table.to_string(),
        description: node.and_then(|node| node.description.clone()),
        sql: node.map_or_else(|| rendered(definition), |node| redact_credentials(&node.source)),
        change,
        // A column with no alias is named after its SQL.
        columns: (built.iter().flat_map(|built| &built.columns))
            .map(|column| Column { name: redact_credentials(&column.name), ..column.clone() })
            .collect(),
        slices: built.map(|built| slices(&store.ledger(), id, built)).unwrap_or_default(),
        tests: node.map(|node| tests(node, &record)).unwrap_or_default(),
    })
}

fn rendered(definition: &Definition) -> String {
    let query = definition.queries.first().map_or("", |query| query.trim());
    redact(&ANY_PLACEHOLDER.replace_all(query, "{{…}}")) + "\n"
}

fn change(old: &Definition, new: &Definition, is_built: bool) -> Option<Change> {
    let old = rendered(old);
    let new = rendered(new);
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let lines = diff.iter_all_changes().map(|line| {
        let sign = match line.tag() {
            ChangeTag::Equal => ' ',
            ChangeTag::Delete => '-',
            ChangeTag::Insert => '+',
        };
        format!("{sign}{}", line.value().trim_end())
    });
    (old != new).then(|| Change { is_built, lines: lines.collect() })
}

fn slices(ledger: &Ledger, id: &TableId, built: &Built) -> Vec<Slicing> {
    let definition = &built.definition;
    let inputs = ledger.behind_views(definition.query_reads.clone()).into_iter();
    let inputs = inputs.filter(|input| definition.kind == Kind::Table && !ledger.is_view(input));
    let slicing = |input: TableId| {
        let Some(table) = ledger.table(&input) else {
            let obstacle = Some("a table that no model builds".to_owned());
            return Some(Slicing { input: input.to_string(), keys: Vec::new(), obstacle });
        };
        let of_table = || Impact::of(ledger, &table.definition, Changed::Rows);
        let impact = ledger.source(&input).map_or_else(of_table, |source| Impact::of_source(ledger, source));
        let debt = impact.debts(ledger, Some(table), table).into_iter().find(|debt| debt.reader == *id)?;
        let (keys, obstacle) = match (&definition.unobservable, debt.owed.extent) {
            (Some(source), _) => (Vec::new(), Some(source.clone())),
            (None, Extent::Whole(obstacle)) if debt.keys.is_empty() => (Vec::new(), Some(obstacle.to_string())),
            (None, _) => (debt.keys.into_iter().map(|key| key.column.name).collect(), None),
        };
        Some(Slicing { input: table.definition.name.clone(), keys, obstacle })
    };
    inputs.filter_map(slicing).collect()
}

fn tests(node: &Node, record: &NodeRecord) -> Vec<TestResult> {
    let results = record.status.tests.as_ref();
    let failed: BTreeMap<_, _> = results.into_iter().flat_map(|results| &results.failed).collect();
    let result = |name: &String| {
        let error = failed.get(name).map(|error| error.message.clone());
        let has_passed = results.is_some_and(|results| results.passed.contains(name));
        TestResult { name: name.clone(), passed: (has_passed || error.is_some()).then_some(error.is_none()), error }
    };
    node.tests.iter().map(|test| result(&test.name)).collect()
}
