//! Builds each derived table from scratch, on the side, and compares it with the warehouse.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, bail};
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::batches::can_batch;
use super::derived::with_hooks;
use super::incremental::replaces;
use super::observe::Observer;
use super::store::object_of;
use super::{Deployment, Store, Workspace};
use crate::cancel::Cancel;
use crate::graph::{Bindings, Kind, Node, Script, Selection, Strategy};
use crate::inputs::{Depth, Look, Pins};
use crate::plan::partitions::Listed;
use crate::plan::reach::{self, Window};
use crate::plan::{self, Ask, Facts};
use crate::sql::lineage::Lineage;
use crate::sql::references::redirect;
use crate::sql::statement::waits_for_publication;
use crate::sql::{Column, TableId, TableName};
use crate::warehouse::{Change, Fit, Load, MOST_UNITED_SOURCES, Object, Rows, Session, Write};

const ROWS_SHOWN: usize = 20;
/// Each period reads its inputs and a reach to either side, so more would cost several whole builds.
const MOST_PERIODS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Equal,
    Different,
    /// It cannot be computed again, so it is taken as it is, as an input to its readers.
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
    pub differing_rows: u64,
    /// The first of them.
    pub sample: Option<Rows>,
}

struct Verifier<'a> {
    observer: Observer<'a>,
    session: Box<dyn Session + 'a>,
    copies: HashMap<TableId, TableName>,
    changed_in_place: Vec<TableId>,
    pins: Pins,
}

impl Workspace {
    pub fn verify(
        &self,
        store: &Store,
        deployment: &Deployment,
        selection: &Selection,
        cancel: &Cancel,
    ) -> Result<Vec<Verified>> {
        let graph = &deployment.project.graph;
        if let Some(error) = graph.errors.first() {
            return Err(error.clone().into());
        }
        deployment.enter()?;
        let warehouse = self.warehouse();
        warehouse.configure(&graph.setup);
        warehouse.cloud().inspect(|cloud| cloud.allow(None));
        let graph = &*self.resolved(&deployment.project, Cow::Borrowed(graph), store, cancel)?;
        let selected = selection.resolve(graph)?;
        let needed = graph.with_ancestors(selected.clone());
        let files = self.files(deployment, Look::new(Depth::All, false), cancel);
        let observer = Observer { files: &files, store, warehouse: &*warehouse, cancel };
        let mut verifier = Verifier {
            observer,
            session: warehouse.session(cancel)?,
            copies: HashMap::new(),
            pins: Pins::default(),
            changed_in_place: graph.nodes.values().flat_map(|node| node.changes.clone()).collect(),
        };
        verifier.session.try_late_init_sql();
        let mut results = Vec::new();
        for node in graph.in_order().filter(|node| needed.contains(&node.id)) {
            let verdict = |verdict, detail: String| Verified {
                name: node.name().to_owned(),
                verdict,
                detail,
                differing_rows: 0,
                sample: None,
            };
            let result = match verifier.reason_to_skip(node)? {
                Some(reason) => verdict(Verdict::Skipped, reason),
                None => verifier.check(node, verdict(Verdict::Equal, String::new())).or_else(|error| {
                    cancel.check()?;
                    verifier.session.roll_back()?;
                    anyhow::Ok(verdict(Verdict::Failed, crate::secrets::redact(&format!("{error:#}"))))
                })?,
            };
            tracing::debug!("{}: {:?}", result.name, result.verdict);
            results.extend(selected.contains(&node.id).then_some(result));
        }
        Ok(results)
    }
}

impl Verifier<'_> {
    fn reason_to_skip(&self, node: &Node) -> Result<Option<String>> {
        let inputs = self.observer.inputs(node)?;
        let ledger = self.observer.store.ledger();
        let facts = Facts {
            graph: &self.observer.files.project().graph,
            ledger: &ledger,
            exists: true,
            inputs: &inputs,
            ask: &Ask::default(),
            now: chrono::Utc::now(),
            is_dev: false,
        };
        Ok(match plan::unobservable(&node.definition, facts) {
            _ if node.accumulates() => Some("it is incremental, and may hold history".to_owned()),
            _ if node.policy.disabled.is_some() => node.policy.disabled.clone(),
            _ if matches!(node.kind(), Kind::Assertion | Kind::Operation)
                || ledger.built(&node.id).is_some_and(|built| built.is_absent) =>
            {
                Some("it has no rows of its own".to_owned())
            }
            _ if self.changed_in_place.contains(&node.id) => Some("another node changes it in place".to_owned()),
            _ if node.writes_elsewhere => Some("a hook of it writes elsewhere".to_owned()),
            Some(source) if ledger.built(&node.id).is_some() => Some(format!("it reads {source}")),
            _ => None,
        })
    }

    fn check(&mut self, node: &Node, mut result: Verified) -> Result<Verified> {
        let copy = self.session.scratch(node.table(), object_of(node.kind()))?;
        let expected = self.build(node, &copy)?;
        self.session.commit(0, &[])?;
        self.copies.insert(node.id.clone(), copy.clone());
        let describe = |columns: &[Column]| {
            columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).collect::<Vec<_>>().join(", ")
        };
        let actual = self
            .observer
            .store
            .object(&node.id)
            .map(|_| {
                self.session
                    .all_rows(node.table())
                    .and_then(|rows| self.session.describe(&format!("SELECT * FROM {rows}")))
            })
            .transpose()?;
        result.detail = match actual {
            None => "it is not in the warehouse".to_owned(),
            Some(actual) if actual != expected => {
                format!("it has the columns ({}), and from scratch ({})", describe(&actual), describe(&expected))
            }
            Some(_) => match self.session.mismatches(node.table(), &copy, ROWS_SHOWN)? {
                (0, _) => match self.beyond_reach(node, &copy)? {
                    (0, _) => return Ok(result),
                    (differing, sample) => {
                        (result.differing_rows, result.sample) = (differing, Some(sample));
                        format!(
                            "its `reach` is too short: within it, {} would be wrong",
                            crate::wording::count(differing, "row")
                        )
                    }
                },
                (differing, sample) => {
                    (result.differing_rows, result.sample) = (differing, Some(sample));
                    format!("{} in one and not the other", crate::wording::count(differing, "row"))
                }
            },
        };
        Ok(Verified { verdict: Verdict::Different, ..result })
    }

    /// Computes the table again period by period, each from the inputs within its reach only, and
    /// compares that with the whole.
    fn beyond_reach(&mut self, node: &Node, copy: &TableName) -> Result<(u64, Rows)> {
        let ledger = self.observer.store.ledger().clone();
        let built = ledger.built(&node.id).filter(|built| built.definition.reshaped_by.is_none());
        let Some(((built, day), reach)) = built.zip(built.and_then(reach::day_of)).zip(node.definition.reach_days)
        else {
            return Ok(Default::default());
        };
        let query = node.template.script(Bindings::default())?.query;
        let Ok(lineage) = Lineage::of(&query, node.dialect(), &ledger).map(|lineage| lineage.named_as(&built.columns))
        else {
            return Ok(Default::default());
        };
        let names = built.columns.iter().map(|column| column.name.to_ascii_lowercase());
        let key = names.max_by_key(|name| lineage.key_coverage(name)).unwrap_or_default();
        let days =
            self.session.query(&format!("SELECT DISTINCT {day} FROM {copy} ORDER BY 1"))?.rows.into_iter().flatten();
        let days: Vec<NaiveDate> = days.flatten().map(|day| day.parse()).collect::<Result<_, _>>()?;
        let mut periods = vec![format!("SELECT * FROM {copy} WHERE {day} IS NULL")];
        for period in days.chunks(days.len().div_ceil(MOST_PERIODS).max(1)) {
            let window = Window { days: period.iter().copied().collect(), reach };
            let bounded =
                lineage.restrict(&query, &key, &ledger, &|table, _| window.condition(ledger.table(table)?, 1));
            let (first, last) = (period[0], period[period.len() - 1]);
            periods.push(format!("SELECT * FROM ({bounded}\n) WHERE {day} BETWEEN DATE '{first}' AND DATE '{last}'"));
        }
        let query = redirect(&periods.join(" UNION ALL "), node.dialect(), |id| self.copies.get(id).cloned())?;
        let pieced = self.session.scratch(&node.table().sibling("reach", 0), Object::Table)?;
        self.session.write(&Write::new(&pieced, Change::Table(&query)))?;
        self.session.mismatches(&pieced, copy, ROWS_SHOWN)
    }

    fn script(&self, node: &Node, copy: &TableName, bindings: Bindings<'_>) -> Result<Script> {
        let mut script = node.template.script(bindings)?;
        for hooks in [&mut script.before, &mut script.after] {
            hooks.retain(|sql| !waits_for_publication(sql, node.dialect()));
        }
        script.try_map(|sql| {
            let sql = self.observer.files.prepare(
                sql,
                node.dialect(),
                node.kind() == Kind::View,
                &self.pins,
                self.observer.cancel,
            )?;
            Ok(redirect(&sql, node.dialect(), |id| {
                if *id == node.id { Some(copy.clone()) } else { self.copies.get(id).cloned() }
            })?)
        })
    }

    /// Gives the copy's columns afterwards.
    fn load(&mut self, node: &Node, copy: &TableName, batch: &[Listed], columns: &[Column]) -> Result<Vec<Column>> {
        self.pins.release();
        let script = |listed: &Listed| {
            self.script(node, copy, Bindings { partition: Some(&listed.data), ..Bindings::default() })
        };
        let scripts = batch.iter().map(script).collect::<Result<Vec<_>>>()?;
        let has_own_rows = node.loading.strategy == Strategy::OwnRows;
        let sources =
            batch.iter().zip(&scripts).map(|(listed, script)| (has_own_rows.then_some(&*listed.key), &*script.query));
        let fit = Fit::ByName(node.loading.on_schema_change);
        let load = Load::new(sources.collect(), replaces(&node.loading.strategy, None), columns, fit);
        let written = self.session.write(&with_hooks(Write::new(copy, Change::Load(load)), &scripts[0]))?;
        self.session.commit(0, &[])?;
        Ok(written.columns)
    }

    fn build(&mut self, node: &Node, copy: &TableName) -> Result<Vec<Column>> {
        if node.partitioning.is_none() {
            self.pins.release();
            let script = self.script(node, copy, Bindings::default())?;
            let change =
                if node.kind() == Kind::View { Change::View(&script.query) } else { Change::Table(&script.query) };
            return Ok(self.session.write(&with_hooks(Write::new(copy, change), &script))?.columns);
        }
        let mut columns = Vec::new();
        let listed = self.observer.partitions(node, Bindings::default(), Default::default(), &mut *self.session)?;
        let size = if can_batch(node) { MOST_UNITED_SOURCES } else { 1 };
        // The next to load is at the end.
        let mut batches = Vec::from_iter(listed.chunks(size).rev());
        while let Some(batch) = batches.pop() {
            match self.load(node, copy, batch, &columns) {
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
