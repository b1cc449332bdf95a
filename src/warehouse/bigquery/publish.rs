//! What cannot join a transaction: a table that takes another's place, a view, a removal.
//!
//! These steps are written to the ledger with the entries that they make true, and done after.
//! Whoever finds them unfinished does them again.

use google_cloud_bigquery_v2::model::Table;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::may_pass;
use super::protection::Protection;
use super::runner::{Purpose, Runner};
use super::tables;
use super::values::quoted;
use crate::error::{Context, Error, Result};
use crate::fault::Fault;
use crate::sql::TableName;
use crate::warehouse::CommitError;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// `from` takes the place of `to`. It has been done once `from` is gone.
    Replace {
        from: TableName,
        to: TableName,
        is_first: bool,
    },
    View {
        table: TableName,
        kind: String,
        statement: String,
        protection: Protection,
    },
    Drop(TableName),
}

/// A job may have worked all the same if the fault was BigQuery's own.
fn untouched_if(is_untouched: bool, error: Error) -> CommitError {
    if is_untouched && error.fault().is_some() && !may_pass(&error) {
        CommitError::NotCommitted(error)
    } else {
        CommitError::InDoubt(error)
    }
}

impl Runner<'_> {
    pub fn metadata(&self, table: &TableName) -> Result<Option<Table>> {
        self.client.table(&self.cancel, table)
    }

    pub fn delete(&self, table: &TableName) -> Result<()> {
        self.engine.writing_run()?;
        self.client.delete(&self.cancel, table)
    }

    /// Replaces all of `to`, at once. It keeps its grants, and takes the policies and tags of `from`.
    /// Unless it is told the key of `like`, a copy goes back to Google's own encryption.
    fn copy(&mut self, from: &TableName, to: &TableName, like: &Table) -> Result<()> {
        let from = tables::reference(from);
        let to = tables::reference(to);
        let mut copy = json!({"sourceTable": from, "destinationTable": to, "writeDisposition": "WRITE_TRUNCATE"});
        if let Some(key) = tables::encryption_key(like) {
            copy["destinationEncryptionConfiguration"] = json!({"kmsKeyName": key});
        }
        self.run(&json!({"copy": copy}), true).map(drop)
    }

    /// Makes `copy` equal to a table or view, with the same protection from its first moment.
    pub fn duplicate(&mut self, name: &TableName, table: &Table, copy: &TableName) -> Result<()> {
        if table.streaming_buffer.is_some() {
            let message = format!("{} has streamed rows that a copy would lack; stop the stream first", name.name);
            return Err(Fault::in_data(message).into());
        }
        let mut twin = json!(table);
        let alike = "schema timePartitioning rangePartitioning clustering requirePartitionFilter description labels view \
            materializedView externalDataConfiguration encryptionConfiguration expirationTime defaultCollation";
        twin.as_object_mut().context("a table is an object")?.retain(|key, _| alike.split(' ').any(|kept| kept == key));
        let mut twin: Table = serde_json::from_value(twin)?;
        if twin.view.is_some() || twin.materialized_view.is_some() {
            twin.schema = None;
        }
        self.delete(copy)?;
        self.client.create(&self.cancel, copy, twin)?;
        // The rows bring their policies with them, which would collide with any that were there.
        if matches!(table.r#type.as_str(), "TABLE" | "SNAPSHOT") {
            self.copy(name, copy, table)?;
        }
        self.client.protect(&self.cancel, copy, &self.client.protection(&self.cancel, name, table)?)
    }

    pub fn perform(&mut self, step: &Step) -> Result<(), CommitError> {
        match step {
            Step::Drop(table) => Ok(self.delete(table)?),
            Step::Replace { from, to, is_first } => self.replace(from, to, *is_first),
            Step::View { table, kind, statement, protection } => {
                if self.metadata(table)?.is_some_and(|found| found.r#type != *kind || kind != "VIEW") {
                    self.delete(table)?;
                }
                self.execute(statement, Purpose::Bookkeeping).map_err(|error| untouched_if(true, error))?;
                Ok(self.client.protect(&self.cancel, table, protection)?)
            }
        }
    }

    fn replace(&mut self, from: &TableName, to: &TableName, is_first: bool) -> Result<(), CommitError> {
        let Some(new) = self.metadata(from)? else { return Ok(()) };
        let shape = |table: &Table| (table.r#type.clone(), tables::partitioned(table), tables::clustering(table));
        match self.metadata(to)? {
            Some(old) if shape(&old) == shape(&new) => {
                let is_older = old.last_modified_time <= new.last_modified_time;
                let encrypted = if tables::encryption_key(&new).is_some() { &new } else { &old };
                self.copy(from, to, encrypted).map_err(|error| untouched_if(is_older, error))?;
                self.client.amend(&self.cancel, to, |table| tables::take_settings(table, &new))?;
                return Ok(self.delete(from)?);
            }
            // BigQuery replaces no table by one that is laid out otherwise.
            Some(_) => self.delete(to)?,
            None => {}
        }
        let renamed = self.execute(&format!("ALTER TABLE {from} RENAME TO {}", quoted(&to.name)), Purpose::Bookkeeping);
        renamed.or_else(|error| self.metadata(from)?.map_or(Ok(()), |_| Err(untouched_if(is_first, error))))
    }
}
