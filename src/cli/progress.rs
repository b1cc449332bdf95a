//! On a terminal, one line under the logs that shows the work under way.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::output::one_line;
use crate::daemon::{Service, status};

const INTERVAL: Duration = Duration::from_millis(100);
/// Where there is no terminal, a command that a daemon serves logs its progress this often.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Set on a terminal.
static LINE: OnceLock<Mutex<Line>> = OnceLock::new();

enum Line {
    Hidden,
    Shown(ProgressBar),
    /// The process is about to exit.
    Ended,
}

pub fn enable() {
    LINE.get_or_init(|| Mutex::new(Line::Hidden));
}

/// Keeps the line out of the way of other output.
pub fn above<T>(write: impl FnOnce() -> T) -> T {
    match LINE.get().map(Mutex::lock).as_deref() {
        Some(Line::Shown(bar)) => bar.suspend(write),
        _ => write(),
    }
}

pub fn show(text: Option<String>) {
    let Some(mut line) = LINE.get().map(Mutex::lock) else { return };
    let text = text.map(|text| one_line(&crate::secrets::redact(&text)));
    match (&*line, text) {
        (Line::Hidden, Some(text)) => {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("a valid template");
            let bar = ProgressBar::new_spinner().with_style(style).with_message(text);
            bar.tick();
            *line = Line::Shown(bar);
        }
        (Line::Shown(bar), Some(text)) => {
            bar.set_message(text);
            bar.tick();
        }
        (Line::Shown(bar), None) => {
            bar.finish_and_clear();
            *line = Line::Hidden;
        }
        (Line::Hidden, None) | (Line::Ended, _) => {}
    }
}

/// Takes the line away for good.
pub fn end() {
    let Some(mut line) = LINE.get().map(Mutex::lock) else { return };
    if let Line::Shown(bar) = std::mem::replace(&mut *line, Line::Ended) {
        bar.finish_and_clear();
    }
}

/// Shows the work of a service in this process.
pub fn follow(service: &Arc<Service>) {
    if LINE.get().is_none() {
        return;
    }
    let service = Arc::downgrade(service);
    std::thread::spawn(move || {
        while let Some(line) = service.upgrade().map(|service| status::work_line(&service)) {
            show(line);
            std::thread::sleep(INTERVAL);
        }
    });
}

/// Shows the work of a daemon. `last_logged` is the caller's to keep.
pub fn relay(text: Option<String>, last_logged: &mut Instant) {
    if LINE.get().is_some() {
        show(text);
    } else if let (Some(text), true) = (text, last_logged.elapsed() > LOG_INTERVAL) {
        *last_logged = Instant::now();
        tracing::info!("{text}");
    }
}
