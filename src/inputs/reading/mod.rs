//! How data files are read. Each file is surveyed whole, and a read is told what the surveys of all
//! its files add up to. The engine would go by a sample, and by the first file.

mod csv;
mod csv_calls;
mod csv_columns;
mod csv_head;
mod csv_watch;
mod dates;
pub mod folders;
mod json;
mod options;
mod parquet;
mod reader;
mod respell;
mod schema;
mod seen;
mod spelling;
mod survey;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use reader::Reader;
use schema::{Schema, Surveyed};
pub use survey::Surveys;

use crate::error::Result;
use crate::ledger::Built;
use crate::plan::partitions::Drift;
use crate::sql::reads::Format;
use crate::wording::some_of;

/// Raise it with any change to the rows or types that a file gives, or to the form of a [`Reading`].
/// Derived tables that read files are then built again, and surveys are made again.
pub const RULES: u32 = 1;

/// Runs a query, and gives its rows as text.
pub type AskEngine<'a> = &'a (dyn Fn(&str) -> Result<Vec<Vec<Option<String>>>> + Sync);

/// The schema of each read of a node, over all the files that it has loaded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// By a key that is the same for one read in each partition's SQL.
    schemas: BTreeMap<String, Schema>,
}

/// One file of one read.
pub struct Finding {
    read: String,
    format: Format,
    file: Surveyed,
}

impl Finding {
    pub fn is_unknown(&self) -> bool {
        self.file.survey.layout == survey::Layout::Unknown
    }
}

/// What becomes of a file that has text in a column in which others have a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outliers {
    /// The column is text in all files.
    Taken,
    /// It is text in that file alone.
    LeftOut,
}

impl Reading {
    /// `None` if the table has none, or one that other rules made.
    pub fn of(built: &Built) -> Option<Self> {
        let (rules, reading) = <(u32, Self)>::deserialize(&**built.reading.as_ref()?).ok()?;
        (rules == RULES).then_some(reading)
    }

    pub fn stored(&self) -> Option<Arc<serde_json::Value>> {
        (!self.schemas.is_empty()).then(|| Arc::new(serde_json::json!((RULES, self))))
    }

    /// A file that clashes with those before it is left out, and fails when it is read.
    #[must_use]
    pub fn with(&self, findings: &[Finding], outliers: Outliers) -> Self {
        let left_out = if outliers == Outliers::LeftOut { self.outliers(findings) } else { Vec::new() };
        let left_out: HashSet<_> = left_out.iter().map(|(finding, _)| (&finding.read, &finding.file.path)).collect();
        let mut reading = self.clone();
        for Finding { read, format, file } in findings {
            let schema = reading.schemas.entry(read.clone()).or_insert_with(|| Schema::new(*format));
            if !left_out.contains(&(read, &file.path)) && schema.clash(file).is_none() {
                schema.add(file);
            }
        }
        reading
    }

    /// Each with the first column that makes it one.
    fn outliers<'f>(&self, findings: &'f [Finding]) -> Vec<(&'f Finding, &'f str)> {
        let mut typed: HashSet<(&str, String)> = HashSet::new();
        for (read, schema) in &self.schemas {
            typed.extend(schema.typed_names().map(|name| (read.as_str(), name.to_lowercase())));
        }
        let mut known = HashSet::new();
        for finding in
            findings.iter().filter(|finding| known.insert((&finding.read, Arc::as_ptr(&finding.file.survey))))
        {
            let fields = finding.file.survey.fields.iter();
            let fields = fields.filter(|field| field.seen.has_values() && !field.seen.is_untyped(finding.format));
            typed.extend(fields.map(|field| (finding.read.as_str(), field.name.to_lowercase())));
        }
        // A column that is text by now stays so.
        for (read, schema) in &self.schemas {
            typed.retain(|(own, name)| own != read || !schema.is_untyped(name));
        }
        let outlier = |finding: &'f Finding| {
            let is_odd = |field: &&seen::Field| {
                typed.contains(&(finding.read.as_str(), field.name.to_lowercase()))
                    && field.seen.is_untyped(finding.format)
            };
            Some((finding, finding.file.survey.fields.iter().find(is_odd)?.name.as_str()))
        };
        findings.iter().filter_map(outlier).collect()
    }

    /// Says which file makes a column text, if one does.
    pub fn note_of_outlier(&self, findings: &[Finding]) -> Option<String> {
        let (finding, column) = *self.outliers(findings).first()?;
        Some(format!("the column {column} is read as text, since {} has text in it", finding.file.name))
    }

    /// Says which file lacks columns, if one does.
    pub fn note_of_gap(&self, findings: &[Finding]) -> Option<String> {
        findings.iter().find_map(|Finding { read, file, .. }| {
            let lacking = self.schemas.get(read)?.lacking_in(file);
            (!lacking.is_empty())
                .then(|| format!("{} lacks {}, so its rows have NULL there", file.name, some_of(lacking)))
        })
    }

    pub fn drift_from(&self, earlier: &Self) -> Drift {
        let drift = |(read, schema): (&String, &Schema)| Some(schema.drift_from(earlier.schemas.get(read)?));
        self.schemas.iter().filter_map(drift).max().unwrap_or(Drift::None)
    }

    pub fn retyped_since(&self, earlier: &Self) -> Vec<String> {
        let retyped = |(read, schema): (&String, &Schema)| Some(schema.retyped_since(earlier.schemas.get(read)?));
        self.schemas.iter().filter_map(retyped).flatten().collect()
    }

    /// Whether none of the files that gave `other` can add to it.
    pub fn covers(&self, other: &Self) -> bool {
        other.schemas.iter().all(|(read, schema)| self.schemas.get(read).is_some_and(|own| own.covers(schema)))
    }
}
