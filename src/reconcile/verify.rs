//! Builds each derived table from scratch, on the side, and compares it with the warehouse.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::derived::with_hooks;
use super::incremental::replaces;
use super::observe::Observer;
use super::store::object_of;
use super::{Deployment, Store, Workspace};
use crate::cancel::Cancel;
use crate::graph::{Bindings, Kind, Node, Script, Selection, Strategy};
use crate::inputs::Files;
use crate::plan::{self, Ask, Facts};
use crate::sql::references::redirect;
use crate::sql::statement::Effect;
use crate::sql::{Column, TableId, TableName};
use crate::warehouse::{Change, Fit, Load, Rows, Session, Write};

const ROWS_SHOWN: usize = 20;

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
        self.warehouse.configure(&graph.setup);
        let selected = selection.resolve(graph)?;
        let needed = graph.with_ancestors(selected.clone());
        let files = Files::new(&deployment.root, &self.digests, cancel);
        let observer = Observer { files: &files, store, warehouse: &*self.warehouse, cancel };
        let mut verifier = Verifier {
            observer,
            session: self.warehouse.session(cancel)?,
            copies: HashMap::new(),
            changed_in_place: graph.nodes.values().flat_map(|node| node.changes.clone()).collect(),
        };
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
            .map(|_| self.session.describe(&format!("SELECT * FROM {}", node.table())))
            .transpose()?;
        result.detail = match actual {
            None => "it is not in the warehouse".to_owned(),
            Some(actual) if actual != expected => {
                format!("it has the columns ({}), and from scratch ({})", describe(&actual), describe(&expected))
            }
            Some(_) => match self.session.mismatches(node.table(), &copy, ROWS_SHOWN)? {
                (0, _) => return Ok(result),
                (differing, sample) => {
                    (result.differing_rows, result.sample) = (differing, Some(sample));
                    format!("{} in one and not the other", crate::wording::count(differing, "row"))
                }
            },
        };
        Ok(Verified { verdict: Verdict::Different, ..result })
    }

    fn script(&self, node: &Node, copy: &TableName, bindings: Bindings<'_>) -> Result<Script> {
        let mut script = node.template.script(bindings)?;
        for hooks in [&mut script.before, &mut script.after] {
            hooks.retain(|sql| Effect::of_sql(sql).is_ok_and(|effect| effect != Effect::CreatesIndex));
        }
        script.try_map(|sql| {
            let sql = self.observer.files.prepare(sql, node.kind() == Kind::View)?;
            Ok(redirect(&sql, |id| if *id == node.id { Some(copy.clone()) } else { self.copies.get(id).cloned() })?)
        })
    }

    fn build(&mut self, node: &Node, copy: &TableName) -> Result<Vec<Column>> {
        if node.partitioning.is_none() {
            let script = self.script(node, copy, Bindings::default())?;
            let change =
                if node.kind() == Kind::View { Change::View(&script.query) } else { Change::Table(&script.query) };
            return Ok(self.session.write(&with_hooks(Write::new(copy, change), &script))?.columns);
        }
        let mut columns = Vec::new();
        for listed in self.observer.partitions(node, Bindings::default(), Default::default(), &mut *self.session)? {
            let script = self.script(node, copy, Bindings { partition: Some(&listed.data), ..Bindings::default() })?;
            let key = (node.loading.strategy == Strategy::OwnRows).then_some(listed.key.as_str());
            let load = Load::new(
                vec![(key, &script.query)],
                replaces(&node.loading.strategy, None),
                &columns,
                Fit::ByName(node.loading.on_schema_change),
            );
            columns = self.session.write(&with_hooks(Write::new(copy, Change::Load(load)), &script))?.columns;
            self.session.commit(0, &[])?;
        }
        if columns.is_empty() {
            bail!("it has no partitions");
        }
        Ok(columns)
    }
}
