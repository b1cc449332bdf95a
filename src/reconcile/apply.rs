//! The steps of one reconcile, from claiming the warehouse to recording the report.

use std::time::Instant;

use anyhow::Result;
use chrono::Utc;

use super::observe::Observer;
use super::{Control, Deployment, NodeReport, Report, Request, Workspace, admission, adoption, pass, request};
use crate::cancel::{Cancel, Stop};
use crate::ledger::{self, Entry};
use crate::plan::earlier::Replaced;
use crate::sql::TableId;

const MOST_RESTARTS: usize = 3;

impl Workspace {
    pub fn reconcile(&self, deployment: &Deployment, request: &Request, control: &Control) -> Result<Report> {
        let started = Instant::now();
        let mut report = self.holding(|| {
            // Another host may write between our reading of the ledger and our first write.
            let is_overtaken = |result: &Result<Report>| {
                result.as_ref().is_err_and(|error| error.downcast_ref() == Some(&Stop::Overtaken))
            };
            let mut attempts =
                std::iter::repeat_with(|| self.apply(deployment, request, control, started)).take(MOST_RESTARTS);
            attempts.find(|result| !is_overtaken(result)).unwrap_or(Err(Stop::Overtaken.into()))
        })?;
        report.elapsed_ms = started.elapsed().as_millis() as u64;
        if let Err(error) = self.caches.doubts.end_build().and_then(|()| self.caches.digests.save()) {
            tracing::debug!("the file digests were not saved: {error:#}");
        }
        Ok(report)
    }

    fn apply(&self, deployment: &Deployment, request: &Request, control: &Control, started: Instant) -> Result<Report> {
        let project = &deployment.project;
        let mut report = Report {
            revision: deployment.revision(),
            trigger: request.trigger,
            started_at: Utc::now(),
            commit: deployment.commit.clone(),
            errors: project.graph.errors.clone(),
            warnings: project.graph.warnings.clone(),
            ..Report::default()
        };
        if project.graph.is_unusable {
            return Ok(report);
        }
        let (is_dev, cancel) = (deployment.options.is_dev(), &control.shutdown);
        let (warehouse, look) = (self.warehouse(), request.trigger.look(is_dev));
        let store = self.prepare(deployment, look, cancel)?;
        store.unmask(&project.graph);
        let owner = admission::claim(deployment, &store.ledger(), request.force)?;
        let graph = admission::checked(&project.graph, &store.ledger(), &*self.warehouse())?;
        let graph = self.resolved(project, graph, &store, cancel)?;
        let asks = request::Asks::new(request, &graph, &store.ledger())?;
        let is_new_commit = owner.deployed != store.ledger().project.deployed;
        if let Some(cloud) = warehouse.cloud() {
            let left = project.settings.bigquery.daily_budget.0.saturating_sub(store.ledger().spent(report.started_at));
            cloud.allow(look.is_automatic.then_some(left));
            report.nodes = if request.adopt || is_dev { Vec::new() } else { adoption::questions(&graph, &store) };
            if !report.nodes.is_empty() {
                return Ok(report);
            }
        }
        // The owner is recorded first, so that a crash cannot leave tables of a commit that the ledger does
        // not name. A folder that has only moved, as each CI job's does, is not worth a write of its own.
        let known = store.ledger().project.clone();
        let has_only_moved = owner.folder.is_some()
            && known.folder.is_some()
            && known == ledger::Project { folder: known.folder.clone(), ..owner.clone() };
        if owner != known && !has_only_moved {
            store.commit(&mut *warehouse.session(cancel)?, vec![Entry::Project(Box::new(owner.clone()))])?;
        }
        // A table that the project now declares is someone else's from here on.
        let released: Vec<&TableId> =
            graph.declared.iter().filter(|id| !graph.defines(id) && store.ledger().built(id).is_some()).collect();
        if !released.is_empty() {
            let mut session = warehouse.session(cancel)?;
            store.commit(&mut *session, released.into_iter().map(|id| Entry::Built(id.clone(), None)).collect())?;
            store.list_again(&mut *session)?;
        }
        let files = self.files(deployment, look, cancel);
        let renamed = Observer { files: &files, store: &store, warehouse: &*warehouse, cancel }.carry_over(&graph)?;
        let replaced = Replaced::of(&graph, &store.ledger());
        let pass = pass::Pass {
            replaced,
            project,
            graph: &graph,
            asks: &asks,
            store: &store,
            warehouse: &*warehouse,
            files: &files,
            control,
            now: report.started_at,
            started,
            is_dev,
        };

        let news = pass.observer().check_sources(&graph, &asks, &store.ledger())?;
        if !news.is_empty() {
            store.commit(&mut *warehouse.session(cancel)?, news)?;
        }
        let mut entries = pass.run(&mut report)?;
        for renamed in renamed {
            match report.nodes.iter_mut().find(|node| node.id == renamed.id) {
                Some(node) => node.notes.extend(renamed.notes),
                None => report.nodes.push(renamed),
            }
        }
        if report.nodes.iter().any(|node| node.stop == Some(Stop::Overtaken)) {
            return Err(Stop::Overtaken.into());
        }
        entries.extend(
            (owner != known && has_only_moved && report.did_something()).then(|| Entry::Project(Box::new(owner))),
        );
        report.stale_sources = pass.observer().stale_sources(&graph, &project.settings);
        report.bytes_billed = warehouse.cloud().map(|cloud| cloud.billed(None));
        report.errors.clone_from(&graph.errors);
        report.ok = report.errors.is_empty() && report.error.is_none() && report.nodes.iter().all(NodeReport::is_ok);
        report.elapsed_ms = started.elapsed().as_millis() as u64;
        let is_history = report.did_something() || is_new_commit;
        if (is_history || !entries.is_empty()) && !store.is_in_doubt() {
            // A shutdown must not keep a finished run out of the history.
            let remembered = project.settings.runs_remembered();
            let cancel = if is_history { Cancel::default() } else { control.shutdown.clone() };
            if let Err(error) = self.conclude(&store, &cancel, entries, is_history.then_some((&report, remembered))) {
                if error.downcast_ref() == Some(&Stop::Overtaken) {
                    return Err(error);
                }
                (report.ok, report.error) =
                    (false, Some(crate::secrets::redact(&format!("the run could not be recorded: {error:#}"))));
            }
        }
        Ok(report)
    }
}
