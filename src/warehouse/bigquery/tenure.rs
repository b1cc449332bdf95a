//! Becoming the writer: waiting for the lease, and finishing what its last holder left.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use chrono::Utc;

use super::client::may_pass;
use super::lease::{Lease, Seen, Tenure};
use super::ledger::Log;
use super::runner::Runner;
use super::{BigQuery, jobs};
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Result, bail};
use crate::ledger::Entry;
use crate::sql::TableName;
use crate::warehouse::Access;

/// How long a single command waits for a writer that is still at work.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Jobs are looked for from this long before a tenure began, in case its clock was ahead.
const MARGIN_MILLIS: u64 = 60 * 60 * 1000;

const MOST_EARLIER_RUNS: usize = 20;

pub fn random_name() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn job_prefix(run: &str) -> String {
    format!("downriver_{run}_")
}

fn side_prefix(run: &str) -> String {
    format!("_downriver_side_{run}_")
}

impl BigQuery {
    fn lease_name(&self) -> TableName {
        self.connection.ledger.table("lease")
    }

    pub(super) fn read_lease(&self, cancel: &Cancel) -> Result<Seen> {
        Seen::read(&*self.client(cancel)?, cancel, &self.lease_name())
    }

    /// The name of the run that holds the lease, while it does.
    pub(super) fn writing_run(&self) -> Result<String> {
        let state = self.state.lock();
        Ok(state.lease.as_ref().filter(|lease| lease.is_valid()).ok_or(Stop::LeaseLost)?.run.clone())
    }

    /// The lease names the start of these ids before any is sent, and their numbers have no gaps.
    pub(super) fn job_id(&self, must_hold_lease: bool) -> Result<String> {
        match &mut self.state.lock().lease {
            Some(lease) if lease.is_valid() || !must_hold_lease => {
                lease.jobs += 1;
                Ok(format!("{}{}", job_prefix(&lease.run), lease.jobs - 1))
            }
            None if !must_hold_lease => {
                Ok(format!("{}{}", job_prefix(&self.reader_run), self.serial.fetch_add(1, Ordering::SeqCst)))
            }
            _ => Err(Stop::LeaseLost.into()),
        }
    }

    pub(super) fn side_name(&self, table: &TableName) -> Result<TableName> {
        let serial = self.serial.fetch_add(1, Ordering::SeqCst);
        Ok(table.dataset().table(&format!("{}{serial}", side_prefix(&self.writing_run()?))))
    }

    /// Keeps the lease from being released, so that its next holder cleans up.
    pub(super) fn leave_unclean(&self) {
        self.is_unclean.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_left_unclean(&self) -> bool {
        self.is_unclean.load(Ordering::SeqCst)
    }

    /// Makes sure of the lease before a write. Fails if the ledger has changed since it was read.
    pub(super) fn become_writer(&self, cancel: &Cancel) -> Result<()> {
        let _taking = self.taking.lock();
        let (has_lease, known) = {
            let state = self.state.lock();
            (state.lease.is_some(), state.seen.clone().ok_or(Stop::LeaseLost)?)
        };
        if !has_lease && self.take_lease(cancel)?.tenure != known.tenure {
            self.state.lock().seen = None;
            return Err(Stop::LeaseLost.into());
        }
        self.writing_run().map(drop)
    }

    fn installation(&self) -> Result<String> {
        let file = &self.identity.token_file;
        if !file.exists() {
            std::fs::write(file, random_name()).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(std::fs::read_to_string(file)?)
    }

    /// Gives the lease as it stood before.
    fn take_lease(&self, cancel: &Cancel) -> Result<Seen> {
        if self.identity.access == Access::Read {
            bail!("this command does not write");
        }
        let client = self.client(cancel)?;
        let own = Tenure {
            run: random_name(),
            earlier_runs: Vec::new(),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            installation: self.installation()?,
            since: Utc::now(),
            lasts: self.connection.lease,
            datasets: self.datasets(),
            renewals: 0,
            is_released: false,
        };
        let started = Instant::now();
        let mut unchanged_since = Instant::now();
        let mut last = None;
        let (earlier, lease) = loop {
            let seen = self.read_lease(cancel)?;
            if std::mem::replace(&mut last, seen.tenure.clone()) != seen.tenure {
                unchanged_since = Instant::now();
            }
            let is_other = |holder: &&Tenure| (&holder.host, &holder.installation) != (&own.host, &own.installation);
            if let Some(holder) = seen.holder().filter(is_other)
                && !seen.has_expired(unchanged_since)
            {
                let holder = format!("downriver on {}", holder.host);
                if !self.identity.is_patient && started.elapsed() > PATIENCE.max(2 * own.lasts) {
                    bail!("{holder} is still at work on this warehouse; try again later");
                }
                if self.state.lock().blocked_by.replace(holder.clone()).is_none() {
                    tracing::warn!("waiting for {holder} to finish, or for its lease to expire");
                }
                cancel.sleep(Duration::from_secs(1))?;
                continue;
            }
            if !seen.exists() {
                Runner::new(self, cancel)?.create_log()?;
            }
            // Until it has cleaned up after the last holder, its own successor must find that one's jobs.
            let run = seen
                .holder()
                .map_or_else(|| own.run.clone(), |holder| format!("{}_{:04x}", holder.first_run(), fastrand::u16(..)));
            let since = seen.holder().map_or(own.since, |holder| holder.since);
            let earlier_runs = seen.holder().map(Tenure::runs).unwrap_or_default();
            let asked = (Instant::now(), SystemTime::now());
            if let Some(now) =
                seen.replace(&client, cancel, &self.lease_name(), &Tenure { run, earlier_runs, since, ..own.clone() })?
            {
                break (seen, Lease::keep(client.clone(), self.lease_name(), now, asked)?);
            }
        };
        let mut state = self.state.lock();
        state.lease = Some(lease);
        state.blocked_by = None;
        drop(state);
        self.is_unclean.store(earlier.holder().is_some(), Ordering::SeqCst);
        if let Some(holder) = earlier.holder() {
            self.stop_work_of(holder, cancel)?;
        }
        Ok(earlier)
    }

    fn stop_work_of(&self, holder: &Tenure, cancel: &Cancel) -> Result<()> {
        tracing::info!("finishing what downriver on {} left at {}", holder.host, holder.since.format("%F %T UTC"));
        let client = self.client(cancel)?;
        let since = holder.since.timestamp_millis().unsigned_abs().saturating_sub(MARGIN_MILLIS);
        let prefixes = Vec::from_iter(holder.runs().iter().map(|run| job_prefix(run)));
        for session in client.end_jobs(cancel, &prefixes, since)? {
            // It may have ended by itself.
            let error = client.run_job(cancel, &self.job_id(true)?, &jobs::abort(&session))?.error;
            error.filter(may_pass).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// The ledger. A writer first waits for any other, and finishes what that one left.
    pub(super) fn read(&self, cancel: &Cancel) -> Result<Log> {
        let _taking = self.taking.lock();
        let is_writer = self.identity.access == Access::Write;
        let mut runner = Runner::new(self, cancel)?;
        let mut state = self.state.lock();
        state.seen = None;
        let lost = state.lease.take_if(|lease| !lease.is_valid() || self.is_left_unclean());
        drop((state, lost));

        let mut seen = self.read_lease(cancel)?;
        let mut interrupted = if is_writer { seen.holder().cloned() } else { None };
        if interrupted.is_some() && self.state.lock().lease.is_none() {
            interrupted = self.take_lease(cancel)?.holder().cloned();
        }
        // The lease's table can be deleted, or expire, and the ledger stays.
        let has_log = seen.exists() || runner.metadata(&self.log())?.is_some();
        let mut log = if has_log { runner.read_log()? } else { Log::default() };
        if is_writer && !log.unfinished.is_empty() && self.state.lock().lease.is_none() {
            self.take_lease(cancel)?;
            log = runner.read_log()?;
        }
        let mut state = self.state.lock();
        state.datasets = datasets_in(&log);
        let has_lease = state.lease.is_some();
        drop(state);
        if has_lease {
            self.leave_unclean();
            runner.is_writing = true;
            if runner.finish_steps(&log)? {
                log = runner.read_log()?;
            }
            interrupted.iter().try_for_each(|holder| self.sweep(&runner, holder))?;
            self.is_unclean.store(false, Ordering::SeqCst);
            seen = Seen::default();
        }
        self.state.lock().seen = Some(seen);
        Ok(log)
    }

    /// Drops the side tables that were never published.
    fn sweep(&self, runner: &Runner<'_>, holder: &Tenure) -> Result<()> {
        for dataset in &holder.datasets {
            let tables = runner.client.list(&runner.cancel, dataset)?.into_iter().map(|(name, _)| name);
            let prefix = side_prefix(holder.first_run());
            tables.filter(|table| table.name.starts_with(&prefix)).try_for_each(|table| runner.delete(&table))?;
        }
        Ok(())
    }

    pub(super) fn give_up_lease(&self) -> Result<()> {
        let cancel = Cancel::after(Duration::from_secs(20));
        if self.state.lock().lease.is_none() {
            return Ok(());
        }
        let marked = Runner::new(self, &cancel)?.mark_finished();
        let mut state = self.state.lock();
        let lease = state.lease.take();
        let was_current = state.seen.take().is_some();
        drop(state);
        self.existing_datasets.lock().clear();
        let release = |lease: Lease| lease.release(&cancel);
        let released = marked.and_then(|()| match lease {
            Some(lease) if !self.is_left_unclean() => release(lease),
            _ => Ok(None),
        });
        match released {
            Ok(seen) => self.state.lock().seen = if was_current { seen } else { None },
            Err(error) => tracing::warn!("the lease was not given back, and will expire: {error}"),
        }
        Ok(())
    }
}

impl Tenure {
    /// The first run, and the latest of those that took over from it. A description has room for few.
    fn runs(&self) -> Vec<String> {
        let left_out = self.earlier_runs.len().saturating_sub(MOST_EARLIER_RUNS);
        let latest = self.earlier_runs[left_out..].iter().chain([&self.run]).cloned();
        itertools::Itertools::unique([self.first_run().to_owned()].into_iter().chain(latest)).collect()
    }
    /// The run that this one's name goes back to, through any that were taken over.
    fn first_run(&self) -> &str {
        self.run.split('_').next().unwrap_or_default()
    }
}

fn datasets_in(log: &Log) -> std::collections::BTreeSet<crate::sql::Dataset> {
    let tables = log.entries.iter().filter_map(|entry| match entry {
        Entry::Built(_, Some(built)) | Entry::Staging(_, Some(built)) => Some(&built.definition.table),
        _ => None,
    });
    tables.map(TableName::dataset).collect()
}
