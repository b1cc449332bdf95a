//! Builds each derived table from scratch, on the side, and compares it with the warehouse.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::NaiveDate;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::deployment::Deployment;
use super::observe::{self, Observer};
use super::prepare;
use super::workspace::{Gate, Workspace};
use crate::cancel::Cancel;
use crate::error::{Result, bail};
use crate::graph::{Bindings, Graph, Kind, Node, Script, Selection, Strategy};
use crate::inputs::reading::Reading;
use crate::inputs::{Freshness, Pins, Recheck};
use crate::ledger::Ledger;
use crate::plan::partitions::{Listed, MOST_IN_ONE_STATEMENT, can_batch};
use crate::plan::reach::{self, Window};
use crate::plan::unobservable;
use crate::sql::days::{self, Period};
use crate::sql::lineage::Lineage;
use crate::sql::references::redirect;
use crate::sql::statement::waits_for_publication;
use crate::sql::{Column, TableId, TableName};
use crate::warehouse::{Change, Fit, Load, Meter, Object, Replaces, Rows, Session, Write};
use crate::wording::count;

const ROWS_SHOWN: usize = 20;
/// Each period reads its inputs and a reach to either side, so more would cost several whole builds.
const MOST_PERIODS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Equal,
    Different,
    /// It cannot be computed again, so it is taken as it is, as an input to its readers.
    Skipped,
    Failed,
}

/// What `verify` found of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
    pub differing_rows: u64,
    /// The first of them.
    pub sample: Option<Rows>,
}

impl Verified {
    fn new(node: &Node, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { name: node.name().to_owned(), verdict, detail: detail.into(), differing_rows: 0, sample: None }
    }

    fn differing(node: &Node, (differing_rows, sample): (u64, Rows), detail: String) -> Self {
        Self { differing_rows, sample: Some(sample), ..Self::new(node, Verdict::Different, detail) }
    }
}

/// Runs go on meanwhile, and what they work on is skipped. The caller keeps the warehouse open.
pub fn verify(
    workspace: &Workspace,
    gate: Gate<'_>,
    deployment: &Deployment,
    selection: &Selection,
    cancel: &Cancel,
) -> Result<Vec<Verified>> {
    let project = &deployment.project;
    if let Some(error) = project.graph.errors.first() {
        return Err(error.clone().into());
    }
    prepare::set_up(workspace, &gate, deployment, cancel)?;
    let store = workspace.store(&gate, cancel)?;
    let warehouse = workspace.warehouse();
    let graph = &*prepare::resolved(project, Cow::Borrowed(&project.graph), &store, &*warehouse, cancel)?;
    let building =
        workspace.scheduler.activity().progress.into_iter().flat_map(|progress| progress.running.into_keys());
    let unsettled = graph.with_descendants(building.collect());
    let at_start = store.ledger().clone();
    drop(gate);
    let selected = selection.resolve(graph)?;
    let files = workspace.files(deployment, Freshness::for_user(Recheck::All));
    let observer = Observer { files: &files, store: &store, warehouse: &*warehouse, cancel, meter: &Meter::default() };
    let mut verifier = Verifier {
        observer,
        session: observer.session()?,
        copies: HashMap::new(),
        pins: Pins::default(),
        changed_in_place: graph.nodes.values().flat_map(|node| node.changes.clone()).collect(),
    };
    verifier.session.try_late_init_sql();
    let needed = graph.with_ancestors(selected.clone());
    let mut results = Vec::new();
    for node in graph.in_order().filter(|node| needed.contains(&node.id)) {
        let in_work = || Verified::new(node, Verdict::Skipped, "a run is working on it, or on what it reads");
        let mut result = if unsettled.contains(&node.id) { in_work() } else { verifier.verify(node)? };
        if matches!(result.verdict, Verdict::Different | Verdict::Failed)
            && has_moved(node, graph, workspace, &at_start, &store.ledger())
        {
            result = in_work();
        }
        tracing::debug!("{}: {}", result.name, result.verdict);
        if selected.contains(&node.id) {
            results.push(result);
        }
    }
    Ok(results)
}

/// Whether a run has written the node or an ancestor since the start, or is about to.
fn has_moved(node: &Node, graph: &Graph, workspace: &Workspace, then: &Ledger, now: &Ledger) -> bool {
    let is_working = workspace.scheduler.activity().progress.is_some();
    let version = |ledger: &Ledger, id: &TableId| ledger.built(id).map(|built| built.version);
    let has_moved =
        |id: &TableId| version(then, id) != version(now, id) || is_working && workspace.scheduler.is_busy(id);
    graph.with_ancestors([node.id.clone()].into()).iter().any(has_moved)
}

struct Verifier<'a> {
    observer: Observer<'a>,
    session: Box<dyn Session + 'a>,
    copies: HashMap<TableId, TableName>,
    changed_in_place: BTreeSet<TableId>,
    pins: Pins,
}

impl Verifier<'_> {
    fn verify(&mut self, node: &Node) -> Result<Verified> {
        if node.translation.is_some()
            && let Err(error) = self.observer.typer().node(&Arc::new(node.clone()))
        {
            return Ok(Verified::new(node, Verdict::Failed, error.to_string()));
        }
        if let Some(reason) = self.reason_to_skip(node)? {
            return Ok(Verified::new(node, Verdict::Skipped, reason));
        }
        self.compare(node).or_else(|error| {
            self.observer.cancel.check()?;
            self.session.roll_back()?;
            Ok(Verified::new(node, Verdict::Failed, crate::secrets::redact(&error.to_string())))
        })
    }

    fn reason_to_skip(&self, node: &Node) -> Result<Option<String>> {
        let inputs = observe::inputs(self.observer, node)?;
        let ledger = self.observer.store.ledger();
        let built = ledger.built(&node.id);
        let reason = if node.accumulates() {
            "it is incremental, and may hold history"
        } else if let Some(reason) = &node.policy.disabled {
            reason
        } else if matches!(node.kind(), Kind::Assertion | Kind::Operation) || built.is_some_and(|built| built.is_absent)
        {
            "it has no rows of its own"
        } else if self.changed_in_place.contains(&node.id) {
            "another node changes it in place"
        } else if node.writes_elsewhere {
            "a hook of it writes elsewhere"
        } else {
            let source = built.and_then(|_| unobservable(&node.definition, &inputs, &ledger));
            return Ok(source.map(|source| format!("it reads {source}")));
        };
        Ok(Some(reason.to_owned()))
    }

    fn compare(&mut self, node: &Node) -> Result<Verified> {
        let copy = self.session.scratch(node.table(), Object::of(node.kind()))?;
        let expected = self.build(node, &copy)?;
        self.session.commit(0, &[])?;
        self.copies.insert(node.id.clone(), copy.clone());
        if self.observer.store.object(&node.id).is_none() {
            return Ok(Verified::new(node, Verdict::Different, "it is not in the warehouse"));
        }
        let actual = self.session.columns_of(node.table())?;
        if actual != expected {
            let list = |columns: &[Column]| {
                columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).join(", ")
            };
            let detail = format!("it has the columns ({}), and from scratch ({})", list(&actual), list(&expected));
            return Ok(Verified::new(node, Verdict::Different, detail));
        }
        if let found @ (rows @ 1.., _) = self.session.mismatches(node.table(), &copy, ROWS_SHOWN)? {
            return Ok(Verified::differing(node, found, format!("{} in one and not the other", count(rows, "row"))));
        }
        if let found @ (rows @ 1.., _) = self.beyond_reach(node, &copy)? {
            let detail = format!("its `reach` is too short: within it, {} would be wrong", count(rows, "row"));
            return Ok(Verified::differing(node, found, detail));
        }
        Ok(Verified::new(node, Verdict::Equal, ""))
    }

    /// Computes the table again period by period, each from the inputs within its reach only, and
    /// compares that with the whole.
    fn beyond_reach(&mut self, node: &Node, copy: &TableName) -> Result<(u64, Rows)> {
        let Some(reach) = node.definition.reach_days else { return Ok(Default::default()) };
        let ledger = self.observer.store.ledger().clone();
        let built = ledger.built(&node.id).filter(|built| built.definition.shape == crate::graph::Shape::Plain);
        let query = node.template.script(Bindings::default())?.query;
        let (Some(built), Some(date), Ok(lineage)) =
            (built, built.and_then(reach::date_of_row), Lineage::of(&query, node.dialect(), &ledger))
        else {
            return Ok(Default::default());
        };
        let lineage = lineage.named_as(&built.columns);
        let names = built.columns.iter().map(|column| column.name.to_ascii_lowercase());
        let key = names.max_by_key(|name| lineage.key_coverage(name)).unwrap_or_default();
        let dates: Vec<NaiveDate> =
            self.session.distinct_values(copy, &date)?.iter().map(|day| day.parse()).try_collect()?;
        let period = |dates: &[NaiveDate]| {
            let window = Window { days: dates.iter().copied().collect(), reach };
            let within_reach = |table: &TableId, _: &str| Some(window.around(ledger.table(table)?, 1)?.to_string());
            Period {
                query: lineage.restrict(&query, &key, &ledger, &within_reach),
                first: dates[0],
                last: dates[dates.len() - 1],
            }
        };
        let periods: Vec<Period> = dates.chunks(dates.len().div_ceil(MOST_PERIODS).max(1)).map(period).collect();
        let query =
            redirect(&days::pieced_together(&periods, copy, &date), node.dialect(), |id| self.copies.get(id).cloned())?;
        let pieced = self.session.scratch(&node.table().sibling("reach", 0), Object::Table)?;
        self.session.write(&Write::new(&pieced, Change::Table(&query)))?;
        self.session.mismatches(&pieced, copy, ROWS_SHOWN)
    }

    /// The node's script, writing `copy` and reading the copies upstream.
    fn script(&self, node: &Node, copy: &TableName, bindings: Bindings<'_>, reading: &Reading) -> Result<Script> {
        let mut script = node.template.script(bindings)?;
        let observer = self.observer;
        for hooks in [&mut script.before, &mut script.after] {
            hooks.retain(|sql| !waits_for_publication(sql, node.dialect()));
        }
        let copy_of = |id: &TableId| if *id == node.id { Some(copy.clone()) } else { self.copies.get(id).cloned() };
        let script = observer.read(node, &self.pins, |reader| reader.script(&script, reading))?;
        Ok(script.try_map(|sql| redirect(sql, node.dialect(), copy_of))?)
    }

    /// Gives the copy's columns afterwards.
    fn load(
        &mut self,
        node: &Node,
        copy: &TableName,
        batch: &[Listed],
        columns: &[Column],
        reading: &Reading,
    ) -> Result<Vec<Column>> {
        self.pins.release();
        let script = |listed: &Listed| {
            self.script(node, copy, Bindings { partition: Some(&listed.data), ..Bindings::default() }, reading)
        };
        let scripts = batch.iter().map(script).collect::<Result<Vec<_>>>()?;
        let has_own_rows = node.loading.strategy == Strategy::OwnRows;
        let sources =
            batch.iter().zip(&scripts).map(|(listed, script)| (has_own_rows.then_some(&*listed.key), &*script.query));
        let fit = Fit::ByName(node.loading.on_schema_change);
        let load = Load::new(sources.collect(), Replaces::of(&node.loading.strategy, None), columns, fit);
        let written = self.session.write(&Write::new(copy, Change::Load(load)).with_hooks(&scripts[0]))?;
        self.session.commit(0, &[])?;
        Ok(written.columns)
    }

    /// It shares no shortcut with the builders, so that it does not share their faults.
    fn build(&mut self, node: &Node, copy: &TableName) -> Result<Vec<Column>> {
        if node.partitioning.is_none() {
            self.pins.release();
            let script = self.script(node, copy, Bindings::default(), &Reading::default())?;
            let write = Write::new(copy, Change::create(Object::of(node.kind()), &script.query)).with_hooks(&script);
            return Ok(self.session.write(&write)?.columns);
        }
        let listed = observe::partitions::list(
            self.observer,
            node,
            Bindings::default(),
            Default::default(),
            Some(&mut *self.session),
        )?;
        let reading = observe::reading::Partitions { observer: self.observer, node }.settle_all(&listed)?.reading;
        let size = if can_batch(node) { MOST_IN_ONE_STATEMENT } else { 1 };
        // The next to load is at the end.
        let mut batches = Vec::from_iter(listed.chunks(size).rev());
        let mut columns = Vec::new();
        while let Some(batch) = batches.pop() {
            match self.load(node, copy, batch, &columns, &reading) {
                Err(_) if batch.len() > 1 => {
                    self.session.roll_back()?;
                    batches.extend(batch.chunks(batch.len().div_ceil(2)).rev());
                }
                loaded => columns = loaded?,
            }
        }
        if columns.is_empty() {
            bail!("it has no partitions");
        }
        Ok(columns)
    }
}
