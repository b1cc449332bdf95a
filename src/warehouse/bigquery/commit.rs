//! Makes a session's writes and its ledger record take effect together.

use std::time::{Duration, Instant};

use super::ledger::{self, Log, Record};
use super::publish::Step;
use super::runner::{Purpose, Runner, Statement};
use crate::error::{Context, Result, bail};
use crate::warehouse::CommitError;

/// A table takes 25 statements in 10 seconds. The rest is left for marks and trimming.
const MOST_RECORDS: usize = 22;
const RATE_WINDOW: Duration = Duration::from_secs(10);

impl Runner<'_> {
    pub fn become_writer(&mut self) -> Result<()> {
        self.engine.become_writer(&self.cancel)?;
        self.is_writing = true;
        Ok(())
    }

    /// A record that is refused for its rate would take its whole build with it.
    fn wait_for_ledger(&self) -> Result<()> {
        let mut state = self.engine.state.lock();
        let oldest = (state.recorded_at.len() == MOST_RECORDS).then(|| state.recorded_at.pop_front()).flatten();
        let turn = oldest.map_or_else(Instant::now, |oldest| Instant::now().max(oldest + RATE_WINDOW));
        state.recorded_at.push_back(turn);
        drop(state);
        Ok(self.cancel.sleep(turn.saturating_duration_since(Instant::now()))?)
    }

    /// Adds a record, and commits any open transaction with it.
    pub fn record(&mut self, sequence: u64, record: &Record, report: Option<&str>) -> Result<(), CommitError> {
        self.wait_for_ledger().map_err(CommitError::NotCommitted)?;
        let finished = self.engine.state.lock().finished.clone();
        self.queue_all(ledger::append(&self.engine.log(), sequence, record, report, &finished)?);
        self.queue_all(self.in_transaction.then(|| Statement::plain("COMMIT TRANSACTION")));
        if let Err(error) = self.flush(Purpose::Bookkeeping) {
            let is_recorded = self.close().and_then(|()| {
                if self.engine.is_left_unclean() {
                    bail!("its job may still be running");
                }
                self.has_record(sequence)
            });
            match is_recorded {
                Ok(true) => {}
                Ok(false) => return Err(CommitError::NotCommitted(error)),
                Err(_) => {
                    self.engine.leave_unclean();
                    return Err(CommitError::InDoubt(error));
                }
            }
        }
        self.in_transaction = false;
        self.engine.state.lock().finished.retain(|sequence| !finished.contains(sequence));
        Ok(())
    }

    fn mark(&mut self, sequences: &[u64], outcome: i64) -> Result<()> {
        let rows = sequences.iter().map(|sequence| ledger::mark(*sequence, outcome));
        self.is_writing = true;
        self.execute(&ledger::insert(&self.engine.log(), rows), Purpose::Bookkeeping)
    }

    pub fn mark_finished(&mut self) -> Result<()> {
        let finished = std::mem::take(&mut self.engine.state.lock().finished);
        if finished.is_empty() { Ok(()) } else { self.mark(&finished, ledger::FINISHED) }
    }

    /// Does the steps of a record that is in the ledger. If the first cannot be done and has
    /// changed nothing, the record is taken back.
    pub fn carry_out(&mut self, sequence: u64, steps: &[Step]) -> Result<(), CommitError> {
        for (index, step) in steps.iter().enumerate() {
            let Err(error) = self.perform(step) else { continue };
            let is_untouched = index == 0 && matches!(error, CommitError::NotCommitted(_));
            if is_untouched && self.mark(&[sequence], ledger::ABANDONED).is_ok() {
                return Err(error);
            }
            self.engine.leave_unclean();
            return Err(CommitError::InDoubt(error.into()));
        }
        self.engine.state.lock().finished.push(sequence);
        Ok(())
    }

    /// Returns whether any record was taken back.
    pub fn finish_steps(&mut self, log: &Log) -> Result<bool> {
        let mut has_abandoned = false;
        for (sequence, steps) in &log.unfinished {
            match self.carry_out(*sequence, steps) {
                Err(CommitError::NotCommitted(_)) => has_abandoned = true,
                other => other.context("a table that the last run built could not be published")?,
            }
        }
        Ok(has_abandoned)
    }
}
