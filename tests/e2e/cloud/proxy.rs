//! Stands between the binary and BigQuery. It records requests and injects faults.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::API;
use super::rules::Rules;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub body: Value,
    if_match: Option<String>,
}

impl Call {
    pub fn is_dry_run(&self) -> bool {
        self.body["configuration"]["dryRun"] == true
    }

    /// The id of the job that it starts.
    pub fn job(&self) -> Option<&str> {
        self.body["jobReference"]["jobId"].as_str().filter(|_| !self.is_dry_run())
    }

    pub fn sql(&self) -> &str {
        self.body["configuration"]["query"]["query"].as_str().unwrap_or_default()
    }

    pub fn runs(&self, text: &str) -> bool {
        self.job().is_some() && self.sql().contains(text)
    }
}

pub enum Fault {
    /// An HTTP error with this reason. The request has no effect.
    Refuse(u16, &'static str),
    /// The job is accepted, and fails with this reason before it does anything.
    FailJob(&'static str),
    /// The job does its work, and then reports this reason.
    FailJobLate(&'static str),
    LoseRequest,
    LoseReply,
    /// The job does nothing, and is running until it is cancelled.
    Hang,
    /// Listings and results come two entries at a time, and jobs end only when asked about.
    Trickle,
    /// The query would be, and is, billed this many bytes.
    Cost(u64),
    /// Some text in the SQL is replaced.
    Rewrite(&'static str, &'static str),
}

type Injector = Box<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;

#[derive(Default)]
pub struct Shared {
    calls: Mutex<Vec<Call>>,
    injector: Mutex<Option<Arc<Injector>>>,
    /// Jobs whose outcome was made up here.
    jobs: Mutex<HashMap<String, Value>>,
    pub rules: Rules,
}

pub struct Proxy {
    pub url: String,
    pub shared: Arc<Shared>,
}

impl Proxy {
    pub fn start() -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let proxy = Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: shared.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(stream));
            }
        });
        proxy
    }

    pub fn inject(&self, injector: impl Fn(&Call) -> Option<Fault> + Send + Sync + 'static) {
        *self.shared.injector.lock() = Some(Arc::new(Box::new(injector)));
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// The requests since this was last called.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.shared.calls.lock())
    }

    pub fn has_seen(&self, is_meant: impl Fn(&Call) -> bool) -> bool {
        self.shared.calls.lock().iter().any(is_meant)
    }
}

fn read_call(stream: &TcpStream) -> Option<Call> {
    let mut reader = BufReader::new(stream);
    let lines: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    assert_eq!(header("authorization"), None, "credentials went to a loopback endpoint");
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let mut words = lines.first()?.split(' ').map(str::to_owned);
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Some(Call { method: words.next()?, path: words.next()?, body, if_match: header("if-match") })
}

fn refusal(status: u16, reason: &str, message: &str) -> (u16, Value) {
    (status, json!({"error": {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}}))
}

fn failed(reason: &str, message: &str) -> Value {
    json!({"state": "DONE", "errorResult": {"reason": reason, "message": message}})
}

fn forward(call: &Call) -> (u16, Value) {
    // BigQuery compares the ETag and writes in one step. In the emulator two such requests can collide.
    static CONDITIONAL_WRITE: Mutex<()> = Mutex::new(());
    let _alone = call.if_match.as_ref().map(|_| CONDITIONAL_WRITE.lock());
    let mut headers = vec![("content-type", "application/json")];
    headers.extend(call.if_match.as_deref().map(|tag| ("if-match", tag)));
    let body = if call.body.is_null() { String::new() } else { call.body.to_string() };
    API.send(&call.method, &call.path, &headers, body.as_bytes())
}

impl Shared {
    fn serve(&self, mut stream: TcpStream) {
        let Some(call) = read_call(&stream) else { return };
        self.calls.lock().push(call.clone());
        let injector = self.injector.lock().clone();
        let fault = injector.and_then(|injector| injector(&call));
        if let Some((status, body)) = self.answer(call, fault) {
            let body = body.to_string();
            let head = format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
            let _ = stream.write_all(format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}").as_bytes());
        }
    }

    fn make_up(&self, call: &Call, mut job: Value, status: Value) -> (u16, Value) {
        job["status"] = status;
        self.jobs.lock().insert(call.job().unwrap().to_owned(), job.clone());
        (200, job)
    }

    fn about_made_up_job(&self, call: &Call) -> Option<(u16, Value)> {
        let (mut jobs, path) = (self.jobs.lock(), call.path.split('?').next().unwrap());
        if call.job().is_some_and(|id| jobs.contains_key(id)) {
            return Some(refusal(409, "duplicate", "Already Exists: Job"));
        }
        let job = jobs.get_mut(path.split_once("/jobs/")?.1.trim_end_matches("/cancel"))?;
        if !path.ends_with("/cancel") {
            return Some((200, job.clone()));
        }
        job["status"] = failed("stopped", "Job execution was cancelled");
        Some((200, json!({"job": job})))
    }

    fn answer(&self, mut call: Call, fault: Option<Fault>) -> Option<(u16, Value)> {
        match fault {
            Some(Fault::Refuse(status, reason)) => return Some(refusal(status, reason, "an injected fault")),
            Some(Fault::LoseRequest) => return None,
            Some(Fault::Rewrite(old, new)) => {
                call.body["configuration"]["query"]["query"] = json!(call.sql().replace(old, new))
            }
            _ => {}
        }
        if let Some(permission) = self.rules.lacking_permission(&call) {
            return Some(refusal(403, "accessDenied", &format!("Access Denied: Permission {permission} denied")));
        }
        if let Some(answer) = self.about_made_up_job(&call) {
            return Some(answer);
        }
        if call.sql().len() > 1 << 20 {
            return Some(refusal(
                400,
                "invalid",
                "The query is too large. The maximum standard SQL query length is 1024.00K characters",
            ));
        }
        let limit = call.body["configuration"]["query"]["maximumBytesBilled"]
            .as_str()
            .map(|limit| limit.parse::<u64>().unwrap());
        let status = match (&fault, self.rules.objection(&mut call)) {
            (_, Some(message)) => Some(failed("invalidQuery", &message)),
            (Some(Fault::FailJob(reason)), _) => Some(failed(reason, "an injected fault")),
            (Some(Fault::Hang), _) => Some(json!({"state": "RUNNING"})),
            (Some(Fault::Cost(bytes)), _) if limit.is_some_and(|limit| limit < *bytes) => {
                Some(failed("bytesBilledLimitExceeded", "Query exceeded limit for bytes billed"))
            }
            _ => None,
        };
        if let Some(status) = status {
            return Some(self.make_up(&call, call.body.clone(), status));
        }
        if matches!(fault, Some(Fault::Trickle)) && call.method == "GET" {
            call.path = call.path.replace("maxResults=", "ignored=") + "&maxResults=2";
        }
        // The emulator ends a session only from within.
        if let Some(session) =
            call.sql().strip_prefix("CALL BQ.ABORT_SESSION('").and_then(|rest| rest.strip_suffix("')"))
        {
            let properties = json!([{"key": "session_id", "value": session}]);
            call.body["configuration"]["query"] =
                json!({"query": "CALL BQ.ABORT_SESSION()", "useLegacySql": false, "connectionProperties": properties});
        }
        let (status, mut answer) = forward(&call);
        self.rules.note(&call, &answer);
        match fault {
            Some(Fault::LoseReply) => return None,
            Some(Fault::FailJobLate(reason)) => {
                return Some(self.make_up(&call, answer, failed(reason, "an injected fault")));
            }
            Some(Fault::Trickle) if call.job().is_some() && status == 200 => {
                answer["status"] = json!({"state": "RUNNING"})
            }
            Some(Fault::Cost(bytes)) if status == 200 => {
                let key = if call.is_dry_run() { "totalBytesProcessed" } else { "totalBytesBilled" };
                answer["statistics"]["query"][key] = json!(bytes.to_string());
            }
            _ => {}
        }
        Some((status, answer))
    }
}
