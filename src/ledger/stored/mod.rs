//! The form in which entries are written. It stands apart from the types in use, so that those can
//! change without changing what a warehouse holds.

mod form;
mod records;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::debt::Backlog;
use super::entry::Entry;
use super::records::{Built, Generation};
use crate::graph::{Kind, Shape};
use crate::secrets;
use crate::sql::TableId;
use form::Form;

/// The version of the stored form. Every lower one is read as well, and a higher one is refused.
pub const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredEntry {
    Project(Box<records::Project>),
    Built(TableId, Option<Box<records::Built>>),
    Status(TableId, Box<records::Status>),
    Partition(TableId, Generation, String, Option<Box<records::Partition>>),
    ForgetPartitions(TableId, Generation),
    Owed(TableId, TableId, Box<records::Owed>),
    Paid(TableId, TableId, u64, records::Payment),
    Backlog(TableId, Option<records::Backlog>),
    #[serde(alias = "settled")]
    ForgetDebts(TableId),
    #[serde(alias = "aside")]
    Staging(TableId, Option<Box<records::Built>>),
    Kept(TableId, Generation, Option<Box<records::Kept>>),
    Source(TableId, Option<Box<records::Source>>),
    Spent(DateTime<Utc>, u64),
}

/// With no secret in it.
impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = self.clone();
        if let Some(built) = built_in(&mut entry) {
            remove_secrets(built);
        }
        let stored = match entry {
            Self::Project(project) => StoredEntry::Project(Form::store(project)),
            Self::Built(id, built) => StoredEntry::Built(id, Form::store(built)),
            Self::Status(id, status) => StoredEntry::Status(id, Form::store(status)),
            Self::Partition(id, generation, key, known) => {
                StoredEntry::Partition(id, generation, key, Form::store(known))
            }
            Self::ForgetPartitions(id, generation) => StoredEntry::ForgetPartitions(id, generation),
            Self::Owed(id, upstream, owed) => StoredEntry::Owed(id, upstream, Form::store(owed)),
            Self::Paid(id, upstream, version, payment) => {
                StoredEntry::Paid(id, upstream, version, Form::store(payment))
            }
            Self::Backlog(id, backlog) => StoredEntry::Backlog(id, Form::store(backlog)),
            Self::ForgetDebts(id) => StoredEntry::ForgetDebts(id),
            Self::Staging(id, built) => StoredEntry::Staging(id, Form::store(built)),
            Self::Kept(id, generation, kept) => StoredEntry::Kept(id, generation, Form::store(kept)),
            Self::Source(id, source) => StoredEntry::Source(id, Form::store(source)),
            Self::Spent(hour, bytes) => StoredEntry::Spent(hour, bytes),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entry = match StoredEntry::deserialize(deserializer)? {
            StoredEntry::Project(project) => Self::Project(project.load()),
            StoredEntry::Built(id, built) => Self::Built(id, built.load()),
            StoredEntry::Status(id, status) => Self::Status(id, status.load()),
            StoredEntry::Partition(id, generation, key, known) => Self::Partition(id, generation, key, known.load()),
            StoredEntry::ForgetPartitions(id, generation) => Self::ForgetPartitions(id, generation),
            // Format 1 wrote a backlog as a node's debt to itself.
            StoredEntry::Owed(id, upstream, owed) if id == upstream => {
                Self::Backlog(id, Some(if owed.obstacle.is_some() { Backlog::Unfinished } else { Backlog::CatchUp }))
            }
            StoredEntry::Owed(id, upstream, owed) => Self::Owed(id, upstream, owed.load()),
            StoredEntry::Paid(id, upstream, version, payment) => Self::Paid(id, upstream, version, payment.load()),
            StoredEntry::Backlog(id, backlog) => Self::Backlog(id, backlog.load()),
            StoredEntry::ForgetDebts(id) => Self::ForgetDebts(id),
            StoredEntry::Staging(id, built) => Self::Staging(id, built.load()),
            StoredEntry::Kept(id, generation, kept) => Self::Kept(id, generation, kept.load()),
            StoredEntry::Source(id, source) => Self::Source(id, source.load()),
            StoredEntry::Spent(hour, bytes) => Self::Spent(hour, bytes),
        };
        if let Some(built) = built_in(&mut entry) {
            complete_format_1(built);
        }
        Ok(entry)
    }
}

fn built_in(entry: &mut Entry) -> Option<&mut Built> {
    match entry {
        Entry::Built(_, built) | Entry::Staging(_, built) => built.as_deref_mut(),
        Entry::Kept(_, _, Some(kept)) => kept.built.as_mut(),
        _ => None,
    }
}

fn complete_format_1(built: &mut Built) {
    // In that format's time, nothing upstream was written during a build.
    if built.as_of == 0 {
        built.as_of = built.version;
    }
    // It gave an adopted table this time.
    built.whole_millis.take_if(|millis| *millis == u64::from(u32::MAX));
}

fn remove_secrets(built: &mut Built) {
    let queries: Vec<String> = built.definition.queries.iter().map(|query| secrets::redact(query)).collect();
    if queries != built.definition.queries {
        let definition = Arc::make_mut(&mut built.definition);
        definition.queries = queries;
        definition.is_redacted = true;
    }
    // The state query runs again in place of a state that is not stored.
    for state in built.undoable.iter_mut().map(|load| &mut load.state).chain([&mut built.state]) {
        state.take_if(|state| secrets::credentials_occur_in(&serde_json::json!(state.row).to_string()));
    }
    // A column with no alias is named after its SQL. A table that is built whole needs no record of them.
    let is_built_whole = built.definition.kind != Kind::Incremental && built.definition.shape == Shape::Plain;
    if is_built_whole && built.columns.iter().any(|column| secrets::occur_in(&column.name)) {
        built.columns.clear();
    }
}
