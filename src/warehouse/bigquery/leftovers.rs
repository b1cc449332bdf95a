//! Finds and ends the jobs of a writer that is gone.

use std::collections::HashSet;

use google_cloud_bigquery_v2::model::Job;
use google_cloud_bigquery_v2::model::list_jobs_request::Projection;

use super::client::{Client, send, unless};
use super::jobs;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::runtime::in_parallel;

/// A run numbers its jobs from 0, and skips only those that never arrived. After this many, there are no more.
const LONGEST_GAP: u64 = 32;

impl Client {
    /// `None` if the account may not list them.
    fn listed_jobs(&self, cancel: &Cancel, prefix: &str, since_millis: u64) -> Result<Option<Vec<Job>>> {
        let mut jobs = Vec::new();
        let mut token = String::new();
        loop {
            let list = || {
                (self.jobs.list_jobs().set_project_id(&self.project).set_all_users(true))
                    .set_min_creation_time(since_millis)
                    .set_projection(Projection::Full)
                    .set_page_token(&token)
                    .send()
            };
            let Some(page) = unless("accessDenied", send(cancel, list))? else { return Ok(None) };
            let is_meant = |job: &Job| id_of(job).starts_with(prefix);
            let whole = page.jobs.into_iter().map(|listed| {
                let status = listed.status.unwrap_or_default().set_state(listed.state);
                (Job::new().set_or_clear_job_reference(listed.job_reference))
                    .set_or_clear_configuration(listed.configuration)
                    .set_or_clear_statistics(listed.statistics)
                    .set_status(status.set_or_clear_error_result(listed.error_result))
            });
            jobs.extend(whole.filter(is_meant));
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(Some(jobs));
            }
        }
    }

    /// Asks for each id in turn, which any account may do for its own jobs.
    fn numbered_jobs(&self, cancel: &Cancel, prefix: &str) -> Result<Vec<Job>> {
        let get = |number: &u64| {
            let found = unless("notFound", self.get_job(cancel, &format!("{prefix}{number}")));
            Ok(unless("accessDenied", found)?.flatten())
        };
        let mut jobs = Vec::new();
        for start in (0..).map(|batch| batch * LONGEST_GAP) {
            let found = in_parallel(&Vec::from_iter(start..start + LONGEST_GAP), get);
            let known = jobs.len();
            jobs.extend(found.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten());
            if jobs.len() == known {
                break;
            }
        }
        Ok(jobs)
    }

    /// Ends the jobs whose ids are one of `prefixes` and a number. The first prefix starts all the others.
    /// Gives the sessions that they may have left open.
    pub fn end_jobs(&self, cancel: &Cancel, prefixes: &[String], since_millis: u64) -> Result<Vec<String>> {
        let found = match self.listed_jobs(cancel, &prefixes[0], since_millis)? {
            Some(jobs) => jobs,
            None => {
                prefixes.iter().map(|prefix| self.numbered_jobs(cancel, prefix)).collect::<Result<Vec<_>>>()?.concat()
            }
        };
        let mut sessions = Vec::new();
        let mut done_well = HashSet::new();
        for mut job in found {
            if !jobs::is_done(&job) {
                let id = id_of(&job).to_owned();
                // A copy job cannot be stopped, only waited for.
                drop(self.cancel_job(&id));
                job = self.until_done(cancel, &id, Job::default())?;
            }
            sessions.extend(job.statistics.and_then(|statistics| statistics.session_info).map(|info| info.session_id));
            if job.status.is_some_and(|status| status.error_result.is_none()) {
                done_well
                    .extend(job.configuration.and_then(|configuration| configuration.query).map(|query| query.query));
            }
        }
        sessions.sort();
        sessions.dedup();
        sessions.retain(|session| !done_well.contains(&jobs::abort_statement(session)));
        Ok(sessions)
    }
}

fn id_of(job: &Job) -> &str {
    job.job_reference.as_ref().map_or("", |reference| &reference.job_id)
}
