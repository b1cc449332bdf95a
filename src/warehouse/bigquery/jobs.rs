//! Runs jobs under ids of our own, so that a request which is sent twice runs once.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use google_cloud_bigquery_v2::model::{DataFormatOptions, Job, JobStatistics, TableReference, TableSchema};
use regex::Regex;
use serde_json::{Value, json};

use super::client::{Client, failure, send, unless};
use super::values;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::sql::{Column, Dataset};
use crate::warehouse::Rows;

const LONGEST_POLL: Duration = Duration::from_secs(2);
/// How long BigQuery is given to take a request to cancel, and then to carry it out.
const CANCEL_REQUEST: Duration = Duration::from_secs(3);
const CANCELLING: Duration = Duration::from_secs(60);

/// A job that has ended, well or not.
pub struct Ended {
    pub error: Option<Error>,
    pub session: Option<String>,
    pub bytes_billed: u64,
}

pub fn query(sql: &str) -> Value {
    json!({"query": {"query": sql, "useLegacySql": false}})
}

/// Ends a session, and rolls back its transaction. It is sent from outside, since a session takes one job at a time.
pub fn abort(session: &str) -> Value {
    query(&abort_statement(session))
}

pub fn abort_statement(session: &str) -> String {
    format!("CALL BQ.ABORT_SESSION({})", values::text(session))
}

/// Moves BigQuery's `at [line:column]` from the message to the fault's line.
fn located(error: Error, configuration: &Value) -> Error {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" at \[(\d+):\d+\]").expect("valid pattern"));
    let sql = configuration["query"]["query"].as_str().unwrap_or_default();
    error.edit_fault(|fault| {
        let number = PLACE.captures(&fault.message).and_then(|found| found[1].parse::<usize>().ok());
        fault.line =
            number.map(|number| (number, sql.lines().nth(number.saturating_sub(1)).unwrap_or_default().to_owned()));
        fault.message = PLACE.replace_all(&fault.message, "").trim_start_matches("Query error: ").to_owned();
    })
}

pub fn is_done(job: &Job) -> bool {
    job.status.as_ref().is_some_and(|status| status.state == "DONE")
}

impl Client {
    fn job(&self, id: Option<&str>, configuration: &Value) -> Result<Job> {
        let reference = json!({"projectId": self.project, "jobId": id.unwrap_or_default(), "location": self.location});
        Ok(serde_json::from_value(json!({"jobReference": reference, "configuration": configuration}))?)
    }

    pub fn get_job(&self, cancel: &Cancel, id: &str) -> Result<Job> {
        send(cancel, || {
            self.jobs.get_job().set_project_id(&self.project).set_job_id(id).set_location(&self.location).send()
        })
    }

    pub fn until_done(&self, cancel: &Cancel, id: &str, mut job: Job) -> Result<Job> {
        let started = Instant::now();
        while !is_done(&job) {
            cancel.sleep((started.elapsed() / 8).clamp(Duration::from_millis(100), LONGEST_POLL))?;
            job = self.get_job(cancel, id)?;
        }
        Ok(job)
    }

    /// An error means that the job may still be running.
    pub fn run_job(&self, cancel: &Cancel, id: &str, configuration: &Value) -> Result<Ended> {
        let job = self.job(Some(id), configuration)?;
        let insert = || self.jobs.insert_job().set_project_id(&self.project).set_job(job.clone()).send();
        let refused = |error| Ended { error: Some(located(error, configuration)), session: None, bytes_billed: 0 };
        let job = match unless("duplicate", send(cancel, insert)) {
            Ok(Some(job)) => job,
            Ok(None) => self.get_job(cancel, id)?,
            Err(error) if error.fault().is_none() => return Err(error),
            // The reply to an earlier attempt may have been lost.
            Err(error) => match unless("notFound", self.get_job(cancel, id))? {
                Some(job) => job,
                None => return Ok(refused(error)),
            },
        };
        let job = self.until_done(cancel, id, job)?;
        let statistics = job.statistics.unwrap_or_default();
        let query = statistics.query.unwrap_or_default();
        let hidden = || {
            self.size_of(
                cancel,
                if statistics.row_level_security_statistics.is_some() { &query.referenced_tables } else { &[] },
            )
        };
        Ok(Ended {
            bytes_billed: query.total_bytes_billed.unwrap_or_else(hidden).unsigned_abs(),
            error: job
                .status
                .and_then(|status| status.error_result)
                .map(|error| located(failure(&error.reason, &error.message), configuration)),
            session: statistics.session_info.map(|info| info.session_id),
        })
    }

    /// BigQuery hides what a read under a row policy is billed, so the whole tables are counted.
    fn size_of(&self, cancel: &Cancel, tables: &[TableReference]) -> i64 {
        let name = |table: &TableReference| Dataset::new(&table.project_id, &table.dataset_id).table(&table.table_id);
        tables.iter().filter_map(|table| self.table(cancel, &name(table)).ok()??.num_bytes).sum()
    }

    /// Asks a job to stop, and gives it once it has.
    pub fn cancel_job(&self, id: &str) -> Result<Option<Job>> {
        let patience = &Cancel::after(CANCEL_REQUEST);
        let request =
            || self.jobs.cancel_job().set_project_id(&self.project).set_job_id(id).set_location(&self.location).send();
        let cancelled = unless("notFound", send(patience, request))?;
        cancelled
            .map(|answer| self.until_done(&Cancel::after(CANCELLING), id, answer.job.unwrap_or_default()))
            .transpose()
    }

    /// What BigQuery says of a query without running it. It costs nothing.
    pub fn statistics_of(&self, cancel: &Cancel, sql: &str) -> Result<JobStatistics> {
        let mut configuration = query(sql);
        configuration["dryRun"] = json!(true);
        configuration["query"]["useQueryCache"] = json!(false);
        let job = self.job(None, &configuration)?;
        let answer = send(cancel, || self.jobs.insert_job().set_project_id(&self.project).set_job(job.clone()).send())
            .map_err(|error| located(error, &configuration))?;
        if let Some(error) = answer.status.and_then(|status| status.error_result) {
            return Err(located(failure(&error.reason, &error.message), &configuration));
        }
        Ok(answer.statistics.unwrap_or_default())
    }

    /// The columns of a query, and how many bytes it would read.
    pub fn dry_run(&self, cancel: &Cancel, sql: &str) -> Result<(Vec<Column>, u64)> {
        let statistics = self.statistics_of(cancel, sql)?;
        let query = statistics.query.unwrap_or_default();
        let bytes = query.total_bytes_processed.max(statistics.total_bytes_processed).unwrap_or(0);
        Ok((values::columns(&query.schema.unwrap_or_default()), bytes.unsigned_abs()))
    }

    /// The result of a job that has ended.
    pub fn results(&self, cancel: &Cancel, id: &str, limit: Option<usize>) -> Result<Rows> {
        let mut rows = Vec::new();
        let mut schema = TableSchema::default();
        let mut token = String::new();
        loop {
            let page = send(cancel, || {
                (self
                    .jobs
                    .get_query_results()
                    .set_project_id(&self.project)
                    .set_job_id(id)
                    .set_location(&self.location))
                .set_format_options(DataFormatOptions::new().set_use_int64_timestamp(true))
                .set_or_clear_max_results(limit.and_then(|limit| u32::try_from(limit).ok()))
                .set_page_token(&token)
                .send()
            })?;
            schema = page.schema.unwrap_or(schema);
            rows.extend(page.rows.iter().map(|row| values::row(row, &schema)));
            token = page.page_token;
            if token.is_empty() || limit.is_some_and(|limit| rows.len() >= limit) {
                rows.truncate(limit.unwrap_or(usize::MAX));
                return Ok(Rows { columns: values::columns(&schema), rows });
            }
        }
    }
}
