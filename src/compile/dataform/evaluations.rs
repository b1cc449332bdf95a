//! Remembers evaluations, so that an edit to a SQLX file evaluates only that file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::action::{Action, List};
use super::engine::{self, Evaluation, Files, Job};
use super::sqlx;
use crate::diagnostic::Diagnostic;
use crate::snapshot::{file_name, without_extension};

/// Past this many edited files, evaluating everything is as quick.
const MOST_FILES_ALONE: usize = 50;

#[derive(Default)]
pub struct Evaluations {
    /// By instant. A project that never reads the clock has one, which serves for all.
    known: BTreeMap<i64, (Files, Job, Arc<Evaluation>)>,
}

impl Evaluations {
    pub fn get(&mut self, files: &Files, job: &Job, settings_file: &str) -> Result<Arc<Evaluation>, Diagnostic> {
        let is_timeless = |instant: &&i64| !self.known[*instant].2.has_read_clock;
        let instant = self.known.keys().find(is_timeless).copied().unwrap_or(job.now);
        let earlier =
            self.known.remove(&instant).filter(|(_, known_job, _)| Job { now: job.now, ..known_job.clone() } == *job);
        let updated = earlier
            .and_then(|(known_files, _, evaluation)| update(&known_files, files, job, &evaluation, settings_file));
        let evaluation = updated.map_or_else(|| engine::evaluate(files, job, settings_file).map(Arc::new), Ok)?;
        self.known.insert(job.now, (files.clone(), job.clone(), evaluation.clone()));
        Ok(evaluation)
    }

    pub fn keep_only(&mut self, instants: &[i64]) {
        self.known.retain(|instant, (_, _, evaluation)| instants.contains(instant) || !evaluation.has_read_clock);
    }
}

/// `None` where it cannot be shown that the edit leaves the other files' actions as they are.
fn update(
    old_files: &Files,
    files: &Files,
    job: &Job,
    old: &Arc<Evaluation>,
    settings_file: &str,
) -> Option<Arc<Evaluation>> {
    old_files.keys().eq(files.keys()).then_some(())?;
    let edited: Vec<String> =
        files.iter().filter(|(path, content)| old_files[*path] != **content).map(|(path, _)| path.clone()).collect();
    if edited.is_empty() {
        return Some(old.clone());
    }
    let is_alone = |path: &String| {
        let is_action = path.ends_with(".sqlx") && job.definitions.contains(path);
        is_action && leaves_shared_code_alone(path, [old_files, files], job) == Some(true)
    };
    (edited.len() <= MOST_FILES_ALONE && edited.iter().all(is_alone) && !old.shares_state && old.errors.is_empty())
        .then_some(())?;
    let (own, others): (Vec<_>, Vec<_>) =
        old.actions.iter().cloned().partition(|action| edited.contains(&action.origin));
    let known = others.iter().filter(|action| action.list != List::Tests).map(|action| action.known()).collect();
    let job = Job { definitions: edited, action_files: Vec::new(), known, ..job.clone() };
    let alone = |files: &Files| {
        engine::evaluate(files, &job, settings_file).ok().filter(|new| !new.shares_state && new.errors.is_empty())
    };
    // If it reads what other files left in a closure, the old text gives something else alone.
    (alone(old_files)?.actions == own).then_some(())?;
    let new = alone(files)?;
    let names = |actions: &[Arc<Action>]| actions.iter().map(|action| action.known()).collect::<Vec<_>>();
    (names(&new.actions) == names(&own)).then_some(())?;
    // Unit tests of the edited tables are left as they were. Only commands that compile afresh use them.
    let mut replacements = new.actions.into_iter();
    let actions = old.actions.iter().map(|action| {
        job.definitions
            .contains(&action.origin)
            .then(|| replacements.next())
            .flatten()
            .unwrap_or_else(|| action.clone())
    });
    Some(Arc::new(Evaluation {
        actions: actions.collect(),
        has_read_clock: old.has_read_clock || new.has_read_clock,
        ..Evaluation::default()
    }))
}

/// A call into an include can change state that other files read, and state in a closure cannot be
/// seen. So an edit must keep the file's JavaScript as it is, or that must name no shared code.
fn leaves_shared_code_alone(path: &str, versions: [&Files; 2], job: &Job) -> Option<bool> {
    let [old, new] = versions.map(|files| sqlx::scripts(path, files[path].as_ref().ok()?));
    let old = old?;
    let new = new?;
    let includes = job.includes.iter().map(|include| file_name(without_extension(include)));
    let shared: Vec<&str> = includes.chain(["require", "global", "this", "eval", "Function"]).collect();
    Some(old == new || !old.iter().chain(&new).any(|code| shared.iter().any(|name| code.contains(name))))
}
