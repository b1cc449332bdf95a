//! The control socket, by which commands work through the process that holds the warehouse.
//! Each connection carries one call and its replies, as lines of JSON.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calls::{self, Call};
use super::home::Home;
use super::service::{Role, Service};
use super::status;
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Error, Result, catch_panic};
use crate::reconcile::NodeReport;
use crate::runtime::big_thread;

/// How often a waiting caller is written to, which is how its going away is noticed.
const PULSE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    /// With a line on what is going on.
    Working(Option<String>),
    Node(Box<NodeReport>),
    Done(Value),
    Failed {
        message: String,
        is_refusal: bool,
    },
    /// This process cannot take the call, so the caller must do the work itself.
    Busy,
}

/// What a caller hears before the answer.
pub enum Update {
    Working(Option<String>),
    Node(Box<NodeReport>),
}

/// Each call that is being answered holds it for reading.
#[derive(Clone, Default)]
pub struct Answers(Arc<RwLock<()>>);

impl Answers {
    /// A `stop` ends a single run, and its process would be gone before it had said so.
    pub fn wait(&self) {
        drop(self.0.try_write_for(PULSE));
    }
}

/// The caller holds the lock, so a socket that is already there is a dead process's.
pub fn serve(service: &Arc<Service>) -> Result<Answers> {
    let _ = std::fs::remove_file(service.home.socket());
    let listener =
        service.home.with_socket(|path| UnixListener::bind(path)).context("cannot open the control socket")?;
    let service = service.clone();
    let answers = Answers::default();
    let pending = answers.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let service = service.clone();
            let pending = pending.clone();
            std::thread::spawn(move || {
                let _answering = pending.0.read();
                converse(&service, &stream).map_err(|error| tracing::debug!("control socket: {error}"))
            });
        }
    });
    Ok(answers)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn converse(service: &Service, stream: &UnixStream) -> Result<()> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let call: Call = serde_json::from_str(&line)?;
    if service.role != Role::Daemon && call.needs_daemon() {
        return send(stream, &Reply::Busy);
    }
    let (cancel, (sender, replies)) = (Cancel::default(), mpsc::channel());
    std::thread::scope(|scope| {
        big_thread().spawn_scoped(scope, || {
            let on_node = |node: &NodeReport| drop(sender.send(Reply::Node(Box::new(node.clone()))));
            let answer = catch_panic(|| calls::answer(service, &call, &cancel, &on_node));
            let _ = sender.send(final_reply(&call, answer));
        })?;
        loop {
            let reply = replies.recv_timeout(PULSE).unwrap_or_else(|_| Reply::Working(status::work_line(service)));
            let sent = send(stream, &reply);
            if !matches!(reply, Reply::Working(_) | Reply::Node(_)) {
                return sent;
            }
            if let Err(stop) = service.workspace.shutdown.check() {
                cancel.stop(stop);
            } else if sent.is_err() {
                cancel.stop(Stop::Requested);
            }
        }
    })
}

fn final_reply(call: &Call, answer: Result<Value>) -> Reply {
    match answer {
        Ok(value) => Reply::Done(value),
        // The other program may only be reading, and a process that does not write can read beside it.
        Err(Error::Locked(_)) if !call.writes() => Reply::Busy,
        Err(error) => {
            Reply::Failed { is_refusal: error.is_users_mistake(), message: crate::secrets::redact(&error.to_string()) }
        }
    }
}

/// `None` if no process is there to take the call.
pub fn ask(home: &Home, call: &Call, mut on_update: impl FnMut(Update)) -> Option<Result<Value>> {
    let stream = home.with_socket(|path| UnixStream::connect(path)).ok()?;
    send(&stream, call).ok()?;
    for line in BufReader::new(&stream).lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Reply::Working(line)) => on_update(Update::Working(line)),
            Ok(Reply::Node(node)) => on_update(Update::Node(node)),
            Ok(Reply::Done(value)) => return Some(Ok(value)),
            Ok(Reply::Failed { message, is_refusal: true }) => return Some(Err(Error::Refused(message))),
            Ok(Reply::Failed { message, .. }) => return Some(Err(Error::Other(message))),
            Ok(Reply::Busy) => return None,
            Err(_) => break,
        }
    }
    // A call that only reads can safely be made again, without the process that went away.
    call.writes()
        .then(|| Err(Error::other("the daemon stopped before it answered; `downriver history` shows what it did")))
}
