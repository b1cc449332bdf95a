//! The lease that admits one writer to a ledger.
//!
//! It is the description of an empty table, changed only if its ETag is the one last seen. So it
//! costs no query, and an unchanged ETag shows that nobody has written since.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, Utc};
use google_cloud_bigquery_v2::model::Table;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::client::{Client, unless};
use crate::cancel::{Cancel, Stop};
use crate::error::{Context, Result};
use crate::sql::{Dataset, TableName};

/// How far the clocks of two machines are trusted to agree.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);

/// Who has the lease, or last had it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenure {
    /// Starts the id of each of its jobs, and the name of each of its side tables.
    pub run: String,
    /// The runs that it took over from, whose jobs may not all have been ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_runs: Vec<String>,
    pub host: String,
    /// Tells apart the installations on one host. The file lock admits one process of each.
    pub installation: String,
    pub since: DateTime<Utc>,
    pub lasts: Duration,
    /// Where it may leave side tables.
    pub datasets: Vec<Dataset>,
    pub renewals: u64,
    pub is_released: bool,
}

/// The lease's table as it was read.
#[derive(Clone, Default)]
pub struct Seen {
    table: Option<Table>,
    pub tenure: Option<Tenure>,
}

impl Seen {
    fn of(table: Option<Table>) -> Self {
        Self { tenure: table.as_ref().and_then(|table| serde_json::from_str(table.description.as_ref()?).ok()), table }
    }

    pub fn read(client: &Client, cancel: &Cancel, name: &TableName) -> Result<Self> {
        client.table(cancel, name).map(Self::of)
    }

    pub fn exists(&self) -> bool {
        self.table.is_some()
    }

    pub fn holder(&self) -> Option<&Tenure> {
        self.tenure.as_ref().filter(|tenure| !tenure.is_released)
    }

    /// Whether its holder has stopped renewing it. It was first seen like this at `since`.
    pub fn has_expired(&self, since: Instant) -> bool {
        let Some((table, tenure)) = self.table.as_ref().zip(self.holder()) else { return true };
        let renewed = SystemTime::UNIX_EPOCH + Duration::from_millis(table.last_modified_time);
        since.elapsed() > tenure.lasts || renewed.elapsed().is_ok_and(|age| age > tenure.lasts + CLOCK_TOLERANCE)
    }

    /// `None` if someone else wrote first.
    pub fn replace(&self, client: &Client, cancel: &Cancel, name: &TableName, tenure: &Tenure) -> Result<Option<Self>> {
        let table = self.table.clone().unwrap_or_default().set_description(serde_json::to_string(tenure)?);
        let written = match self.table {
            Some(_) => unless("conditionNotMet", client.replace_metadata(cancel, name, &table))?,
            None => client.create(cancel, name, table)?,
        };
        // The request may have failed only because its first attempt had worked.
        let now = written.map_or_else(|| Self::read(client, cancel, name), |table| Ok(Self::of(Some(table))))?;
        Ok(Some(now).filter(|now| now.tenure.as_ref().is_some_and(|found| found.run == tenure.run)))
    }
}

/// A lease that we hold. It is renewed until it is dropped.
pub struct Lease {
    pub run: String,
    /// How many job ids have been given out.
    pub jobs: u64,
    shared: Arc<Shared>,
}

struct Shared {
    client: Arc<Client>,
    name: TableName,
    lasts: Duration,
    seen: Mutex<Seen>,
    /// By both clocks, since one stands still while the machine sleeps. `None` once it is lost.
    renewed: Mutex<Option<(Instant, SystemTime)>>,
    stop: Cancel,
}

impl Shared {
    fn update(&self, cancel: &Cancel, change: impl FnOnce(&mut Tenure)) -> Result<Option<Seen>> {
        let mut seen = self.seen.lock();
        let mut tenure = seen.tenure.clone().context("the lease has no holder")?;
        change(&mut tenure);
        let asked = (Instant::now(), SystemTime::now());
        let now = seen.replace(&self.client, cancel, &self.name, &tenure)?;
        let mut renewed = self.renewed.lock();
        *renewed = now.as_ref().and_then(|now| if now.tenure == Some(tenure) { Some(asked) } else { *renewed });
        Ok(now.inspect(|now| *seen = now.clone()))
    }
}

impl Lease {
    /// `asked` is when the request that took it was sent.
    pub fn keep(client: Arc<Client>, name: TableName, seen: Seen, asked: (Instant, SystemTime)) -> Result<Self> {
        let Tenure { run, lasts, .. } = seen.tenure.clone().context("the lease has no holder")?;
        let shared = Arc::new(Shared {
            client,
            name,
            lasts,
            seen: seen.into(),
            renewed: Some(asked).into(),
            stop: Cancel::default(),
        });
        let own = shared.clone();
        std::thread::Builder::new().spawn(move || {
            while own.stop.sleep(lasts / 4).is_ok() {
                match own.update(&own.stop, |tenure| tenure.renewals += 1) {
                    Ok(None) => return,
                    Err(error) if !error.is_stop() => tracing::warn!("the lease was not renewed: {error}"),
                    _ => {}
                }
            }
        })?;
        Ok(Self { run, jobs: 0, shared })
    }

    /// Ends a little before another host would take it for expired.
    pub fn is_valid(&self) -> bool {
        let margin = self.shared.lasts.mul_f64(0.8);
        let is_recent =
            |(instant, time): (Instant, SystemTime)| instant.elapsed().max(time.elapsed().unwrap_or_default()) < margin;
        self.shared.renewed.lock().is_some_and(is_recent)
    }

    /// Says that nothing of this tenure is running or unfinished.
    pub fn release(self, cancel: &Cancel) -> Result<Option<Seen>> {
        self.shared.stop.stop(Stop::Shutdown);
        // A renewal that was cut short may have changed the ETag.
        let release = || self.shared.update(cancel, |tenure| tenure.is_released = true);
        match release()? {
            Some(seen) if seen.holder().is_some() => release(),
            seen => Ok(seen),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shared.stop.stop(Stop::Shutdown);
    }
}
