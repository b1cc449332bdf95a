//! Sends statements as jobs: few of them, labelled, metered, and in a BigQuery session when they
//! need one.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use itertools::Itertools;

use super::client::{Client, backing_off, has_reason, may_pass};
use super::{BigQuery, jobs};
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Error, Result};
use crate::fault::Fault;
use crate::sql::TableId;
use crate::warehouse::{Meter, Rows};

/// A request can hold 10 MB.
const MOST_PARAMETER_BYTES: usize = 2 << 20;
const LONGEST_LABEL: usize = 63;

#[derive(Clone)]
pub struct Statement {
    pub sql: String,
    /// Text that is too long to stand in SQL.
    pub parameters: Vec<(String, String)>,
}

impl Statement {
    pub fn plain(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It counts against the budget, and does no harm if it runs twice.
    Read,
    /// It counts against the budget, and must run once at most.
    Work,
    /// It is cheap, and does no harm if it runs twice.
    Bookkeeping,
}

pub struct Runner<'a> {
    pub engine: &'a BigQuery,
    pub client: Arc<Client>,
    pub cancel: Cancel,
    pub meter: Meter,
    /// The node that the jobs are for, with its name.
    pub node: Option<(TableId, String)>,
    /// Set by the first write. From then on a job is sent only while the lease holds.
    pub is_writing: bool,
    /// Statements that go with the next job.
    queued: Vec<Statement>,
    needs_session: bool,
    session: Option<String>,
    pub in_transaction: bool,
}

fn label(text: &str) -> String {
    let allowed =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter.to_ascii_lowercase() } else { '_' };
    text.chars().map(allowed).take(LONGEST_LABEL).collect()
}

impl<'a> Runner<'a> {
    pub fn new(engine: &'a BigQuery, cancel: &Cancel) -> Result<Self> {
        Ok(Self {
            engine,
            client: engine.client(cancel)?,
            cancel: cancel.clone(),
            meter: Meter::default(),
            node: None,
            is_writing: false,
            queued: Vec::new(),
            needs_session: false,
            session: None,
            in_transaction: false,
        })
    }

    pub fn metered(engine: &'a BigQuery, cancel: &Cancel, meter: &Meter) -> Result<Self> {
        let mut runner = Self::new(engine, cancel)?;
        runner.meter = meter.clone();
        Ok(runner)
    }

    /// Whether a query may depend on what earlier statements left in the session.
    pub fn has_state(&self) -> bool {
        self.needs_session
    }

    /// Makes what later statements declare or create last.
    pub fn use_session(&mut self) {
        self.needs_session = true;
    }

    pub fn queue(&mut self, sql: String) {
        self.use_session();
        self.queued.push(Statement::plain(sql));
    }

    pub fn queue_all(&mut self, statements: impl IntoIterator<Item = Statement>) {
        self.queued.extend(statements);
    }

    pub fn begin(&mut self) {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.queue("BEGIN TRANSACTION".to_owned());
        }
    }

    pub fn execute(&mut self, sql: &str, purpose: Purpose) -> Result<()> {
        self.queued.push(Statement::plain(sql));
        self.flush(purpose).map(drop)
    }

    pub fn query(&mut self, sql: &str, purpose: Purpose) -> Result<Rows> {
        self.query_some(sql, purpose, None)
    }

    pub fn query_some(&mut self, sql: &str, purpose: Purpose, limit: Option<usize>) -> Result<Rows> {
        self.queued.push(Statement::plain(sql));
        let id = self.flush(purpose)?;
        self.client.results(&self.cancel, &id, limit)
    }

    pub fn number(&mut self, sql: &str) -> Result<u64> {
        let rows = self.query(sql, Purpose::Read)?.rows;
        Ok(rows.first().and_then(|row| row[0].as_deref()).map_or(Ok(0), str::parse)?)
    }

    /// Runs a statement that changes rows, and gives their number.
    pub fn change(&mut self, sql: &str) -> Result<u64> {
        self.queued.push(Statement::plain(sql));
        self.number("SELECT @@row_count")
    }

    /// Sends what is queued. Gives the id of the last job.
    pub fn flush(&mut self, purpose: Purpose) -> Result<String> {
        let mut rest = &std::mem::take(&mut self.queued)[..];
        let mut id = String::new();
        while !rest.is_empty() {
            let mut size = 0;
            let fits = |statement: &&Statement| {
                let is_first = size == 0;
                size += 1 + statement.parameters.iter().map(|(_, value)| value.len()).sum::<usize>();
                is_first || size <= MOST_PARAMETER_BYTES
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(fits).count());
            let is_repeatable = purpose != Purpose::Work && batch.len() == 1 && !self.needs_session;
            let configuration = self.script(batch, purpose)?;
            id = self.run(&configuration, is_repeatable)?;
        }
        Ok(id)
    }

    fn script(&self, batch: &[Statement], purpose: Purpose) -> Result<Value> {
        let mut configuration = jobs::query(&batch.iter().map(|statement| &*statement.sql).join("\n;\n"));
        let parameter = |(name, value): &(String, String)| json!({"name": name, "parameterType": {"type": "STRING"}, "parameterValue": {"value": value}});
        let parameters: Vec<Value> = batch.iter().flat_map(|statement| &statement.parameters).map(parameter).collect();
        let properties =
            [("session_id", self.session.clone()), ("time_zone", self.engine.setup.lock().time_zone.clone())];
        let query = &mut configuration["query"];
        if !parameters.is_empty() {
            (query["parameterMode"], query["queryParameters"]) = (json!("NAMED"), json!(parameters));
        }
        query["connectionProperties"] =
            properties.into_iter().filter_map(|(key, value)| Some(json!({"key": key, "value": value?}))).collect();
        query["createSession"] = json!((self.needs_session && self.session.is_none()).then_some(true));
        if purpose != Purpose::Bookkeeping {
            query["maximumBytesBilled"] = json!(self.meter.limit(self.node_id())?.map(|left| left.to_string()));
        }
        Ok(configuration)
    }

    fn node_id(&self) -> Option<&TableId> {
        self.node.as_ref().map(|(id, _)| id)
    }

    /// Gives the id of the job that succeeded. One that failed is tried again, under a new id,
    /// only if it `is_repeatable`.
    pub fn run(&mut self, configuration: &Value, is_repeatable: bool) -> Result<String> {
        let mut configuration = configuration.clone();
        let (_, name) = self.node.clone().unzip();
        configuration["labels"] = json!({"downriver": label(&self.engine.connection.ledger.name)});
        if let Some(name) = name {
            configuration["labels"]["downriver-node"] = json!(label(&name));
        }
        let has_ended = std::cell::Cell::new(true);
        let is_worth_repeating = |error: &Error| is_repeatable && has_ended.get() && may_pass(error);
        backing_off(&self.cancel.clone(), is_worth_repeating, || {
            self.cancel.check()?;
            let id = self.engine.job_id(self.is_writing)?;
            let started = std::time::Instant::now();
            let ended = self.client.run_job(&self.cancel, &id, &configuration);
            tracing::trace!(elapsed = ?started.elapsed(), id, "{:.400}", configuration["query"]["query"].as_str().unwrap_or("a copy"));
            has_ended.set(ended.is_ok());
            let ended = ended.inspect_err(|_| self.give_up(&id))?;
            self.session = self.session.take().or(ended.session);
            self.meter.bill(self.node_id(), ended.bytes_billed);
            match ended.error {
                Some(error) if has_reason(&error, "bytesBilledLimitExceeded") => {
                    let left = self.meter.limit(self.node_id())?;
                    Err(left.map_or(error, |left| Stop::OverBudget { needed: None, left }.into()))
                }
                Some(error) => Err(error),
                None if self.needs_session && configuration.get("query").is_some() => {
                    self.session.as_ref().map(|_| id).context("BigQuery started no session")
                }
                None => Ok(id),
            }
        })
    }

    /// Cancels a job whose end we did not see.
    fn give_up(&mut self, id: &str) {
        match self.client.cancel_job(id) {
            Ok(Some(job)) => {
                let statistics = job.statistics.unwrap_or_default();
                self.session = self.session.take().or(statistics.session_info.map(|info| info.session_id));
                let billed = statistics.query.and_then(|query| query.total_bytes_billed).unwrap_or(0);
                self.meter.bill(self.node_id(), billed.unsigned_abs());
            }
            // Its request may yet arrive.
            Ok(None) | Err(_) if self.is_writing => self.engine.leave_unclean(),
            _ => {}
        }
    }

    /// Ends the session, which rolls back its transaction and drops its temporary tables.
    pub fn close(&mut self) -> Result<()> {
        self.needs_session = false;
        self.queued = Vec::new();
        let had_transaction = std::mem::take(&mut self.in_transaction);
        let Some(session) = self.session.take() else { return Ok(()) };
        let patience = Cancel::after(Duration::from_secs(if self.cancel.check().is_ok() { 30 } else { 3 }));
        let abort = || {
            let ended = self.client.run_job(&patience, &self.engine.job_id(false)?, &jobs::abort(&session))?;
            ended.error.map_or(Ok(()), Err)
        };
        match backing_off(&patience, may_pass, abort) {
            Err(error) if had_transaction => {
                self.engine.leave_unclean();
                Err(Fault::passing(format!("a transaction could not be rolled back: {error}")).into())
            }
            _ => Ok(()),
        }
    }

    /// Runs `work` to its end, whatever is cancelled meanwhile.
    pub fn uninterrupted<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let cancel = std::mem::take(&mut self.cancel);
        let result = work(self);
        self.cancel = cancel;
        result
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.node_id().inspect(|id| self.meter.expect_nothing(id));
        if let Err(error) = self.close() {
            tracing::warn!("{error}");
        }
    }
}
