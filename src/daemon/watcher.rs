//! Turns file events into one trigger per burst of saves.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;

use super::pause;
use super::service::Service;
use crate::error::{Result, catch_panic};
use crate::inputs::Pattern;
use crate::snapshot::{self, ProjectKind};
use crate::sql::references::is_url;

/// An editor's save is a few events within a few milliseconds.
const QUIET_AFTER_A_SAVE: Duration = Duration::from_millis(25);
/// After a second save, or a data file, more are likely.
const QUIET_AFTER_A_BURST: Duration = Duration::from_millis(100);
/// Counted from the first event, so that a stream of them cannot put off the reconcile for ever.
const LONGEST_BURST: Duration = Duration::from_secs(2);
/// A data file that is open for writing is waited for, unless its writer stalls or never ends.
const STALLED_WRITER: Duration = Duration::from_secs(3);
const LONGEST_WRITE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Interest {
    root: PathBuf,
    /// The project's path as given, which may be a link.
    link: PathBuf,
    kind: ProjectKind,
    patterns: Vec<Pattern>,
    watched: BTreeMap<PathBuf, RecursiveMode>,
}

pub struct Watcher {
    inner: RecommendedWatcher,
    interest: Arc<Mutex<Interest>>,
    has_warned: bool,
}

impl Watcher {
    pub fn start(service: &Arc<Service>) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let is_write = |event: &Event| !matches!(event.kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write));
        let inner = notify::recommended_watcher(move |event: notify::Result<Event>| {
            // An error may have cost events, which an event with no path stands for.
            let event = event.unwrap_or_default();
            if is_write(&event) {
                let _ = sender.send(event);
            }
        })?;
        let interest = Arc::<Mutex<Interest>>::default();
        let service = service.clone();
        let shared = interest.clone();
        crate::runtime::big_thread().spawn(move || debounce(&service, &shared, &events))?;
        Ok(Self { inner, interest, has_warned: false })
    }

    /// Watches what the project now consists of. Returns whether any folder is newly watched: what
    /// was written in it before then has sent no event.
    pub fn follow(&mut self, service: &Service) -> bool {
        let (deployment, folders, link) = {
            let origin = service.origin.lock();
            (origin.current(), origin.searched_folders(), origin.folder.path.clone())
        };
        let Some(deployment) = deployment else { return false };
        let mut texts: Vec<&String> = deployment
            .project
            .graph
            .nodes
            .values()
            .flat_map(|node| node.watched_files().chain(node.test_files()))
            .filter(|text| !is_url(text))
            .collect();
        texts.sort();
        texts.dedup();
        let patterns: Vec<Pattern> =
            texts.into_iter().filter_map(|text| Pattern::new(&deployment.root, text).ok()).collect();
        let mut wanted: BTreeMap<PathBuf, RecursiveMode> =
            folders.into_iter().map(|folder| (folder, RecursiveMode::NonRecursive)).collect();
        if link.is_symlink() {
            wanted.extend(link.parent().map(|parent| (parent.to_owned(), RecursiveMode::NonRecursive)));
        }
        for pattern in patterns.iter().filter(|pattern| !pattern.location.starts_with(&service.home.state)) {
            let mode = if pattern.location.is_dir() && pattern.is_deep() {
                RecursiveMode::Recursive
            } else {
                RecursiveMode::NonRecursive
            };
            if let Some(folder) = pattern.location.ancestors().find(|folder| folder.is_dir()) {
                wanted.entry(folder.components().collect()).or_insert(mode);
            }
        }
        let watched = std::mem::take(&mut self.interest.lock().watched);
        for folder in watched.keys().filter(|folder| !wanted.contains_key(*folder)) {
            let _ = self.inner.unwatch(folder);
        }
        let new: Vec<_> = wanted
            .iter()
            .filter(|(folder, _)| !watched.contains_key(*folder))
            .map(|(folder, mode)| (folder.clone(), *mode))
            .collect();
        *self.interest.lock() =
            Interest { root: deployment.root.clone(), link, kind: deployment.project.kind, patterns, watched: wanted };
        for (folder, mode) in &new {
            if let Err(error) = self.inner.watch(folder, *mode)
                && !self.has_warned
            {
                self.has_warned = true;
                tracing::warn!("{error}; changes there are found by the periodic rescan");
            }
        }
        !new.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Definition,
    Data,
}

impl Interest {
    fn subject(&self, service: &Service, path: &Path) -> Option<Subject> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if service.workspace.caches.digests.is_own_file(path) || name == super::home::DEFAULT_FOLDER {
            None
        } else if path == self.link
            || path.strip_prefix(&self.root).is_ok_and(|path| self.kind.is_definition_file(&path.to_string_lossy()))
        {
            Some(Subject::Definition)
        } else if self.patterns.iter().any(|pattern| pattern.is_affected_by(path)) {
            Some(Subject::Data)
        } else {
            let is_folder = self.watched.contains_key(path) || (path.is_dir() && snapshot::is_searched_folder(&name));
            (is_folder && path.starts_with(&self.root)).then_some(Subject::Data)
        }
    }
}

enum Writing {
    UnderWay,
    Ended,
}

/// What an event says of a data file's writer. Only Linux says when a file is closed.
fn writing_after(kind: EventKind, subject: Subject) -> Option<Writing> {
    match kind {
        EventKind::Modify(ModifyKind::Data(_)) if subject == Subject::Data && cfg!(target_os = "linux") => {
            Some(Writing::UnderWay)
        }
        EventKind::Access(_) | EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => Some(Writing::Ended),
        _ => None,
    }
}

struct Burst {
    started: Instant,
    last_event: Instant,
    has_edit: bool,
    has_data: bool,
    /// Data files that were written to and not yet closed, and when.
    being_written: HashMap<PathBuf, Instant>,
    /// Whether events came further apart than those of one save do.
    is_prolonged: bool,
}

impl Burst {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            started: now,
            last_event: now,
            has_edit: false,
            has_data: false,
            being_written: HashMap::new(),
            is_prolonged: false,
        }
    }

    fn note(&mut self, kind: EventKind, path: &Path, subject: Subject) {
        self.last_event = Instant::now();
        self.is_prolonged |= self.started.elapsed() > QUIET_AFTER_A_SAVE / 5;
        self.has_edit |= subject == Subject::Definition;
        self.has_data |= subject == Subject::Data;
        match writing_after(kind, subject) {
            Some(Writing::UnderWay) => drop(self.being_written.insert(path.to_owned(), self.last_event)),
            Some(Writing::Ended) => drop(self.being_written.remove(path)),
            None => {}
        }
    }

    fn deadline(&self) -> Instant {
        let quiet = if self.has_data || self.is_prolonged { QUIET_AFTER_A_BURST } else { QUIET_AFTER_A_SAVE };
        let settled = (self.last_event + quiet).min(self.started + LONGEST_BURST);
        match self.being_written.values().max() {
            Some(last_write) if !self.has_edit => {
                (*last_write + STALLED_WRITER).min(self.started + LONGEST_WRITE).max(settled)
            }
            _ => settled,
        }
    }
}

fn debounce(service: &Service, interest: &Mutex<Interest>, events: &mpsc::Receiver<Event>) {
    let mut burst: Option<Burst> = None;
    loop {
        let wait = burst
            .as_ref()
            .map_or(Duration::from_secs(3600), |burst| burst.deadline().saturating_duration_since(Instant::now()));
        match events.recv_timeout(wait) {
            Ok(event) => {
                let mut interest = interest.lock();
                let lost_events =
                    (event.paths.is_empty() || event.need_rescan()).then(|| (Path::new(""), Subject::Data));
                let subjects: Vec<_> = event
                    .paths
                    .iter()
                    .filter_map(|path| Some((path.as_path(), interest.subject(service, path)?)))
                    .chain(lost_events)
                    .collect();
                for (path, subject) in subjects {
                    // A folder that comes back under the same name needs a new watch.
                    if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)))
                        && interest.watched.contains_key(path)
                    {
                        interest.watched.retain(|folder, _| !folder.starts_with(path));
                    }
                    let writers = &service.workspace.caches.writers;
                    match writing_after(event.kind, subject) {
                        Some(Writing::UnderWay) => writers.note_write(path),
                        Some(Writing::Ended) => writers.note_close(path),
                        None => {}
                    }
                    burst.get_or_insert_with(Burst::new).note(event.kind, path, subject);
                    service.queue.begin_settling(subject == Subject::Definition);
                }
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        if let Some(ended) = burst.take_if(|burst| burst.deadline() <= Instant::now()) {
            if ended.has_edit {
                // An error comes again with the run.
                let _ = catch_panic(|| take_edit(service));
            }
            service.queue.end_settling();
        }
    }
}

/// Compiles an edit while the warehouse is being opened for it, and stops the work that it outdates.
fn take_edit(service: &Service) -> Result<()> {
    let Some(store) = service.workspace.last_store() else { return Ok(()) };
    if !pause::is_paused(service) && service.origin.lock().knows_production {
        service.workspace.scheduler.supersede(&*service.deployment(&store)?);
    }
    Ok(())
}
