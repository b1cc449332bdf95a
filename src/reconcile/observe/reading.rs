//! Settles how a node's files are read, so that all its partitions are read alike.

use super::observer::Observer;
use crate::error::Result;
use crate::graph::{Bindings, Node, PARTITION_COLUMN, Script};
use crate::inputs::Pins;
use crate::inputs::reading::{Finding, Outliers, Reading};
use crate::plan::partitions::Listed;
use crate::runtime::in_parallel;
use crate::sql::{Column, Dialect};

/// How many partitions are looked at first, when a table's files may have ceased to hold something.
const FIRST_LOOK: usize = 8;

pub struct Settled {
    pub reading: Reading,
    pub notes: Vec<String>,
}

/// The partitions of one node.
#[derive(Clone, Copy)]
pub struct Partitions<'a> {
    pub observer: Observer<'a>,
    pub node: &'a Node,
}

impl Partitions<'_> {
    fn script(&self, listed: &Listed) -> Option<Script> {
        // An error in the template belongs to the partition, and comes again when it is loaded.
        self.node.template.script(Bindings { partition: Some(&listed.data), ..Bindings::default() }).ok()
    }

    pub fn findings<'l>(&self, listed: impl IntoIterator<Item = &'l Listed>) -> Result<Vec<Finding>> {
        if self.node.dialect() == Dialect::GoogleSql {
            return Ok(Vec::new());
        }
        let scripts = in_parallel(&Vec::from_iter(listed), |listed| self.script(listed));
        let scripts = Vec::from_iter(scripts.into_iter().flatten());
        self.observer.read(self.node, &Pins::default(), |reader| reader.findings(&scripts))
    }

    /// Those of all partitions or, if the first ones already show all that `earlier` holds, of just these.
    pub fn findings_to_match(&self, listed: &[Listed], earlier: &Reading) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut done = 0;
        while done < listed.len() {
            let end = listed.len().min(FIRST_LOOK.max(done * 4));
            findings.extend(self.findings(&listed[done..end])?);
            done = end;
            if Reading::default().with(&findings, Outliers::Taken).covers(earlier) {
                break;
            }
        }
        Ok(findings)
    }

    /// As for a build from nothing.
    pub fn settle_all(&self, listed: &[Listed]) -> Result<Settled> {
        Ok(self.settle(&Reading::default(), &self.findings(listed)?, listed))
    }

    /// One file with text among numbers makes the column text in all, unless the query needs numbers.
    /// Then that file fails alone.
    pub fn settle(&self, earlier: &Reading, findings: &[Finding], listed: &[Listed]) -> Settled {
        let mut reading = earlier.with(findings, Outliers::Taken);
        let mut notes = Vec::from_iter(earlier.note_of_outlier(findings));
        if !notes.is_empty() && self.columns(listed, &reading).is_none() {
            reading = earlier.with(findings, Outliers::LeftOut);
            notes.clear();
        }
        notes.extend(reading.note_of_gap(findings));
        Settled { reading, notes }
    }

    /// The columns that the query gives under a reading. `None` if it does not bind.
    pub fn columns(&self, listed: &[Listed], reading: &Reading) -> Option<Vec<Column>> {
        let pins = Pins::default();
        let prepare = |listed| {
            let script = self.script(listed)?;
            self.observer.read(self.node, &pins, |reader| reader.script(&script, reading)).ok()
        };
        let script = listed.iter().find_map(prepare)?;
        let mut columns = self.observer.session_for(self.node).ok()?.describe(&script.query).ok()?;
        columns.retain(|column| !column.is_named(PARTITION_COLUMN));
        Some(columns)
    }
}
