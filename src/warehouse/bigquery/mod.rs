//! The BigQuery engine.
//!
//! Rows change in a transaction with their ledger record. What needs DDL is built on the side, and
//! published by steps that the ledger holds. One writer at a time has the lease.

mod client;
mod commit;
mod compare;
mod hooks;
mod jobs;
mod lease;
mod ledger;
mod leftovers;
mod load;

mod protection;
mod publish;
mod runner;
mod session;
mod side;
mod sources;
mod tables;
mod tenure;
mod values;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Access, Session, SourceWatcher, Warehouse};
use crate::cancel::Cancel;
use crate::capabilities::{Capabilities, Costs};
use crate::compile::Connection;
use crate::digest::Digest;
use crate::error::Result;
use crate::fault::Fault;
use crate::graph::Setup;
use crate::runtime::in_parallel;
use crate::sql::google::LEAST_BILLED;
use crate::sql::{Dataset, Dialect, TableName};
use client::Client;
use lease::{Lease, Seen};

const CONCURRENT_NODES: usize = 8;

/// How this process stands to the warehouse.
pub struct Identity {
    pub access: Access,
    /// Whether to wait for another writer however long it takes.
    pub is_patient: bool,
    /// Where relative paths and `.df-credentials.json` are.
    pub folder: PathBuf,
    /// A file that tells this installation from others.
    pub token_file: PathBuf,
}

pub struct BigQuery {
    connection: Connection,
    identity: Identity,
    client: Mutex<Option<Arc<Client>>>,
    setup: Mutex<Setup>,

    state: Mutex<State>,
    /// Held while the lease is being taken, so that nodes do not race each other for it.
    taking: Mutex<()>,
    leaving: Mutex<()>,
    /// Set when a job or transaction may have been left running.
    is_unclean: AtomicBool,
    /// For the jobs of a process that does not hold the lease.
    reader_run: String,
    serial: AtomicU64,
    existing_datasets: Mutex<BTreeSet<Dataset>>,
    checked_syntax: Mutex<HashMap<Digest, Option<Fault>>>,
}

#[derive(Default)]
struct State {
    /// The last one to leave gives the lease back.
    users: usize,
    lease: Option<Lease>,
    /// The lease as it stood when the ledger in memory was right. `None` if that is not known.
    seen: Option<Seen>,
    blocked_by: Option<String>,
    /// Records whose steps are done, and that the next record marks so.
    finished: Vec<u64>,
    /// Those that the ledger names.
    datasets: BTreeSet<Dataset>,
    remembered_runs: Option<usize>,
    /// When the latest records were sent.
    recorded_at: std::collections::VecDeque<std::time::Instant>,
}

impl BigQuery {
    pub fn new(connection: Connection, identity: Identity) -> Self {
        let (client, setup, state, taking, is_unclean, serial, existing_datasets, checked_syntax) = Default::default();
        let reader_run = tenure::random_name();
        Self {
            connection,
            identity,
            client,
            setup,

            state,
            taking,
            leaving: Mutex::default(),
            is_unclean,
            reader_run,
            serial,
            existing_datasets,
            checked_syntax,
        }
    }

    fn client(&self, cancel: &Cancel) -> Result<Arc<Client>> {
        let mut client = self.client.lock();
        match &*client {
            Some(known) => Ok(known.clone()),
            None => Ok(client.insert(Client::connect(&self.connection, &self.identity.folder, cancel)?.into()).clone()),
        }
    }

    fn log(&self) -> TableName {
        self.connection.ledger.table("log")
    }

    fn datasets(&self) -> Vec<Dataset> {
        Vec::from_iter(&self.setup.lock().datasets | &self.state.lock().datasets)
    }

    fn ensure_dataset(&self, cancel: &Cancel, dataset: Dataset) -> Result<()> {
        let mut existing = self.existing_datasets.lock();
        if !existing.contains(&dataset) {
            self.client(cancel)?.ensure_dataset(cancel, &dataset)?;
            existing.insert(dataset);
        }
        Ok(())
    }
}

impl Warehouse for BigQuery {
    fn configure(&self, setup: &Setup) {
        *self.setup.lock() = setup.clone();
    }

    fn session(&self, cancel: &Cancel) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(session::BigQuerySession::new(runner::Runner::new(self, cancel)?)))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            dialect: Dialect::GoogleSql,
            has_transactional_ddl: false,
            is_shared: true,
            keeps_journals: false,
            costs: Costs::Bytes { per_compared_value: 24, least: LEAST_BILLED },
        }
    }

    fn add_user(&self) {
        // A run that starts now must find the lease either held or given back.
        let _leaving = self.leaving.lock();
        self.state.lock().users += 1;
    }

    fn remove_user(&self) -> Result<()> {
        let _leaving = self.leaving.lock();
        let mut state = self.state.lock();
        state.users -= 1;
        let is_over = state.users == 0;
        drop(state);
        if is_over { self.give_up_lease() } else { Ok(()) }
    }

    fn may_have_changed(&self) -> bool {
        let known = {
            let state = self.state.lock();
            match (&state.lease, &state.seen) {
                (Some(lease), Some(_)) => return !lease.is_valid(),
                (None, Some(seen)) if seen.holder().is_none() => seen.tenure.clone(),
                _ => return true,
            }
        };
        self.read_lease(&Cancel::after(Duration::from_secs(10))).map_or(true, |now| now.tenure != known)
    }

    fn blocked_by(&self) -> Option<String> {
        self.state.lock().blocked_by.clone()
    }

    fn syntax_errors(&self, queries: &[&str]) -> Result<Vec<Option<Fault>>> {
        let cancel = Cancel::default();
        let client = self.client(&cancel)?;
        let results = in_parallel(queries, |query| {
            let key = Digest::of([query]);
            if let Some(known) = self.checked_syntax.lock().get(&key) {
                return Ok(known.clone());
            }
            let fault = match client.dry_run(&cancel, query) {
                Err(error) if client::may_pass(&error) => return Err(error),
                result => result.err().and_then(|error| error.fault().cloned()),
            };
            let fault = fault.filter(|fault| fault.message.starts_with("Syntax error"));
            self.checked_syntax.lock().insert(key, fault.clone());
            Ok(fault)
        });
        results.into_iter().collect()
    }

    fn concurrency(&self) -> usize {
        self.setup.lock().threads.unwrap_or(CONCURRENT_NODES)
    }

    fn estimate(&self, cancel: &Cancel, query: &str) -> Result<Option<u64>> {
        Ok(client::unless("notFound", self.client(cancel)?.dry_run(cancel, query))?.map(|(_, bytes)| bytes))
    }

    fn source_watcher(&self) -> Option<&dyn SourceWatcher> {
        Some(self)
    }
}
