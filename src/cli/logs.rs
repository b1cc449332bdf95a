//! Logs for a terminal, the journal or a collector, with secrets masked on the way out.

use std::io::{IsTerminal, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, fmt};

use super::arguments::LogFormat;
use super::progress;
use crate::secrets::redact;

/// The subscriber hands over each event in one write.
struct Masked;

impl Write for Masked {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // A closed stderr must not stop the work.
        let text = redact(&String::from_utf8_lossy(bytes));
        let _ = progress::above(|| std::io::stderr().write_all(text.as_bytes()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

enum Lines {
    /// With the time of day, for a process that runs for long.
    Text { shows_time: bool },
    /// Each line starts with its syslog priority. The journal adds the time.
    Journal,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Lines {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let (priority, label, colour) = match *event.metadata().level() {
            Level::ERROR => (3, "error: ", 31),
            Level::WARN => (4, "warning: ", 33),
            Level::INFO => (6, "", 0),
            _ => (7, "debug: ", 2),
        };
        match self {
            Self::Journal => message.lines().try_for_each(|line| writeln!(writer, "<{priority}>{line}")),
            Self::Text { shows_time } => {
                let time = if *shows_time { chrono::Local::now().format("%T ").to_string() } else { String::new() };
                match writer.has_ansi_escapes() {
                    true => writeln!(writer, "\x1b[2m{time}\x1b[0m\x1b[1;{colour}m{label}\x1b[0m{message}"),
                    false => writeln!(writer, "{time}{label}{message}"),
                }
            }
        }
    }
}

pub fn start(format: Option<LogFormat>, is_daemon: bool) {
    let is_terminal = std::io::stderr().is_terminal();
    let is_journal = !is_terminal && is_daemon && std::env::var_os("JOURNAL_STREAM").is_some();
    let format = format.unwrap_or(if is_journal { LogFormat::Journal } else { LogFormat::Text });
    let mut levels = "downriver=info";
    if is_terminal && format == LogFormat::Text && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb") {
        // One live line takes the place of a line for each partition.
        levels = "downriver=info,downriver::progress=off";
        progress::enable();
    }
    let filter = EnvFilter::try_from_env("DOWNRIVER_LOG").unwrap_or_else(|_| EnvFilter::new(levels));
    let logs = fmt()
        .with_env_filter(filter)
        .with_writer(|| Masked)
        .with_ansi(is_terminal && std::env::var_os("NO_COLOR").is_none());
    match format {
        LogFormat::Json => logs.json().flatten_event(true).with_target(false).init(),
        LogFormat::Journal => logs.event_format(Lines::Journal).init(),
        LogFormat::Text => logs.event_format(Lines::Text { shows_time: is_daemon }).init(),
    }
}
