//! The control socket, by which commands work through the process that holds the warehouse.
//! Each connection carries one call and its replies, as lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Home, Role, Service};
use crate::cancel::{Cancel, Stop};
use crate::diagnostic::{Refusal, is_users_mistake};

/// How often a waiting caller is written to, which is how its going away is noticed.
const PULSE: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Working(Option<String>),
    Done(Value),
    Failed {
        message: String,
        is_refusal: bool,
    },
    /// A single command holds the warehouse, and takes no work from others.
    Busy,
}

/// The caller holds the lock, so a socket that is already there is a dead process's.
pub fn serve(service: &Arc<Service>) -> Result<()> {
    let _ = std::fs::remove_file(service.home.socket());
    let listener =
        service.home.with_socket(|path| UnixListener::bind(path)).context("cannot open the control socket")?;
    let service = service.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let service = service.clone();
            std::thread::spawn(move || {
                converse(&service, &stream).map_err(|error| tracing::debug!("control socket: {error:#}"))
            });
        }
    });
    Ok(())
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn converse(service: &Service, stream: &UnixStream) -> Result<()> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let call: Call = serde_json::from_str(&line)?;
    let writes = call.writes();
    if service.role != Role::Daemon && (writes || matches!(call, Call::Verify(_))) {
        return send(stream, &Reply::Busy);
    }
    let (cancel, (sender, answer)) = (Cancel::default(), mpsc::channel());
    let mut last_progress = Instant::now();
    std::thread::scope(|scope| {
        super::big_thread().spawn_scoped(scope, || { sender }.send(service.answer(call, &cancel)).ok())?;
        loop {
            let reply = match answer.recv_timeout(PULSE) {
                Ok(Ok(value)) => Reply::Done(value),
                Ok(Err(error)) => Reply::Failed {
                    is_refusal: is_users_mistake(&error),
                    message: crate::secrets::redact(&format!("{error:#}")),
                },
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    Reply::Failed { is_refusal: false, message: "the daemon hit an internal error".to_owned() }
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let is_time = last_progress.elapsed() > PROGRESS_INTERVAL;
                    last_progress = if is_time { Instant::now() } else { last_progress };
                    if send(stream, &Reply::Working(is_time.then(|| service.activity()))).is_err()
                        || service.control.shutdown.check().is_err()
                    {
                        cancel.stop(Stop::Shutdown);
                    }
                    continue;
                }
            };
            return send(stream, &reply);
        }
    })
}

/// `None` if no process is there to take the call.
pub fn ask(home: &Home, call: &Call) -> Option<Result<Value>> {
    let stream = home.with_socket(|path| UnixStream::connect(path)).ok()?;
    send(&stream, call).ok()?;
    for line in BufReader::new(&stream).lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Reply::Working(progress)) => progress.into_iter().for_each(|progress| tracing::info!("{progress}")),
            Ok(Reply::Done(value)) => return Some(Ok(value)),
            Ok(Reply::Failed { message, is_refusal: true }) => return Some(Err(Refusal(message).into())),
            Ok(Reply::Failed { message, .. }) => return Some(Err(anyhow!(message))),
            Ok(Reply::Busy) => return None,
            Err(_) => break,
        }
    }
    // A look can safely be made again, without the process that went away.
    call.writes().then(|| Err(anyhow!("the daemon stopped before it answered; `downriver history` shows what it did")))
}
