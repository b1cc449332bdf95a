//! The history of runs, and the commit with which each run ends.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::observe::Observer;
use super::report::{NodeReport, Report};
use super::scheduler::Ticket;
use super::workspace::{Gate, Workspace};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::ledger::{Entry, Project};
use crate::warehouse::Session;

const DRAFTS: &str = "runs";
/// A run that was recorded just before a kill is among this many of the latest.
const RECENT_RUNS: usize = 50;

/// The report of a run that is at work, in a file of its own, so that a kill leaves an account of it.
/// The first line is the report, and each further line is a node that has ended.
pub struct Draft {
    path: PathBuf,
    header: Report,
    file: Mutex<Option<File>>,
}

impl Draft {
    pub(super) fn new(workspace: &Workspace, header: &Report) -> Self {
        let name = format!("{}.jsonl", header.started_at.format("%Y%m%dT%H%M%S%.f"));
        Self { path: workspace.state_folder.join(DRAFTS).join(name), header: header.clone(), file: Mutex::default() }
    }

    /// Call before any node works. The draft is only a courtesy, so a full disk is no error here.
    pub(super) fn open(&self) {
        let mut file = self.file.lock();
        let create = || {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            let mut file = File::create(&self.path)?;
            // The lock tells a run that is under way from one that was cut off.
            file.lock()?;
            file.write_all(json_line(&self.header).as_bytes()).map(|()| file)
        };
        if file.is_none() {
            *file = create().ok();
        }
    }

    pub(super) fn add(&self, node: &NodeReport) {
        if let Some(file) = &mut *self.file.lock() {
            let _ = file.write_all(json_line(node).as_bytes());
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.file.get_mut().is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("reports have string keys") + "\n"
}

/// The drafts that no process is writing, oldest first. One that cannot be read has no report.
fn cut_off_runs(workspace: &Workspace) -> Vec<(PathBuf, Option<Report>)> {
    let entries = fs::read_dir(workspace.state_folder.join(DRAFTS)).into_iter().flatten().flatten();
    let is_abandoned = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok());
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_abandoned).collect();
    paths.sort();
    let read = |path: &PathBuf| {
        let text = fs::read_to_string(path).ok()?;
        let mut lines = text.lines();
        let mut report: Report = serde_json::from_str(lines.next()?).ok()?;
        report.nodes = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
        report.elapsed_ms = report.nodes.iter().map(|node| node.started_ms + node.elapsed_ms).max().unwrap_or(0);
        report.error = Some("the run was cut off, as by a kill or a power cut".to_owned());
        Some(report)
    };
    paths.into_iter().map(|path| (path.clone(), read(&path))).collect()
}

fn recorded_runs(session: &mut dyn Session, limit: usize) -> Result<Vec<Report>> {
    session.runs(limit)?.iter().map(|report| Ok(serde_json::from_str(report)?)).collect()
}

/// The latest runs, newest first.
pub fn read(workspace: &Workspace, limit: usize, cancel: &Cancel) -> Result<Vec<Report>> {
    let mut runs = recorded_runs(&mut *workspace.warehouse().session(cancel)?, limit)?;
    for report in cut_off_runs(workspace).into_iter().filter_map(|(_, report)| report) {
        if runs.iter().all(|known| known.started_at != report.started_at) {
            runs.insert(0, report);
        }
    }
    runs.truncate(limit);
    Ok(runs)
}

/// Moves the drafts that earlier processes left into the history.
pub(super) fn record_cut_off_runs(workspace: &Workspace, observer: Observer<'_>, remembered: usize) -> Result<()> {
    let drafts = cut_off_runs(workspace);
    if drafts.is_empty() {
        return Ok(());
    }
    let _recording = workspace.recording.lock();
    let mut session = observer.session()?;
    let known = recorded_runs(&mut *session, RECENT_RUNS)?;
    for (path, report) in drafts {
        if let Some(report) = report.filter(|report| known.iter().all(|known| known.started_at != report.started_at)) {
            session.record_run(observer.store.next_number(), &serde_json::to_string(&report)?, remembered)?;
            observer.store.commit(&mut *session, Vec::new())?;
        }
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Ends a run: commits what its nodes have noted, with its report if that is history, and tidies up if
/// nothing else is going on. `folder` is where the project is now.
pub(super) fn conclude(
    workspace: &Workspace,
    observer: Observer<'_>,
    ticket: &Ticket,
    report: Option<&Report>,
    folder: Option<String>,
) -> Result<()> {
    let store = observer.store;
    let gate = workspace.try_gate();
    // Asked with the gate in hand, since no run is admitted without it.
    let gate = if ticket.is_alone() { gate } else { None };
    let caches = &workspace.caches;
    match caches.doubts.save().and_then(|()| caches.digests.save()).and_then(|()| caches.surveys.save()) {
        Ok(()) if gate.is_some() => workspace.caches.doubts.end_builds(),
        Ok(()) => {}
        Err(error) => tracing::debug!("the file digests were not saved: {error}"),
    }
    let is_stopped = ticket.cancel.check().is_err();
    let is_locked_out = || matches!(observer.warehouse.open_now(), Err(Error::Locked(_)));
    if report.is_none() && (!store.has_unwritten() || is_stopped)
        || store.is_in_doubt()
        || is_stopped && is_locked_out()
    {
        return Ok(());
    }
    // A stop must not keep a finished run out of the history.
    let cancel = if report.is_some() { &Cancel::default() } else { observer.cancel };
    let mut session = Observer { cancel, ..observer }.session()?;
    let _recording = workspace.recording.lock();
    if let Some(report) = report {
        let remembered = observer.files.settings().runs_remembered();
        session.record_run(store.next_number(), &serde_json::to_string(report)?, remembered)?;
    }
    if gate.is_none() {
        return store.commit_all(&mut *session, Vec::new());
    }
    let known = store.ledger().project.clone();
    let mut entries = Vec::new();
    if folder.is_some() && known.folder.is_some() && folder != known.folder {
        entries.push(Entry::Project(Box::new(Project { folder, ..known })));
    }
    store.drop_old_journals(&mut *session)?;
    store.commit_all(&mut *session, entries)?;
    store.compact(&mut *session)
}

/// Changes the ledger's record of the project. If that is a change, `report` joins the history with
/// it, which then keeps that many runs.
pub fn update_project(
    workspace: &Workspace,
    gate: &Gate<'_>,
    report: Option<(&Report, usize)>,
    change: impl FnOnce(&mut Project),
) -> Result<()> {
    let open = workspace.keep_open();
    let warehouse = workspace.warehouse();
    let cancel = &workspace.shutdown;
    let store = workspace.store(gate, cancel)?;
    let mut project = store.ledger().project.clone();
    change(&mut project);
    if project != store.ledger().project {
        let mut session = warehouse.session(cancel)?;
        let _recording = workspace.recording.lock();
        if let Some((report, remembered)) = report {
            session.record_run(store.next_number(), &serde_json::to_string(report)?, remembered)?;
        }
        store.commit(&mut *session, vec![Entry::Project(Box::new(project))])?;
    }
    open.close()
}
