//! The ledger's one table. A commit is a JSON record, in as many rows as its size takes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::publish::Step;
use super::runner::{Purpose, Runner, Statement};
use crate::error::{Context, Result};
use crate::ledger::{Entry, FORMAT};
use crate::sql::{TableName, comma_list};
use crate::warehouse::check_format;

/// A request can hold 10 MB, and escaping can make text several times longer.
const LONGEST_PART: usize = 1 << 20;

/// Parts of a record count from 1, and a run's report is part 0. These two say what became of a
/// record's steps. The entries of an abandoned record do not count.
pub const FINISHED: i64 = -1;
pub const ABANDONED: i64 = -2;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub format: u32,
    pub entries: Vec<serde_json::Value>,
    /// What must be done to tables for the entries to be true. Each can be done twice.
    pub steps: Vec<Step>,
    /// Whether it stands for all before it.
    pub is_snapshot: bool,
}

impl Record {
    pub fn of(entries: &[Entry]) -> Result<Self> {
        let entries = entries.iter().map(serde_json::to_value).collect::<Result<_, _>>()?;
        Ok(Self { format: FORMAT, entries, ..Self::default() })
    }
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    pub last_sequence: u64,
    pub unfinished: Vec<(u64, Vec<Step>)>,
}

/// The statements that add a record. It counts once the last has run.
pub fn append(
    log: &TableName,
    sequence: u64,
    record: &Record,
    report: Option<&str>,
    finished: &[u64],
) -> Result<Vec<Statement>> {
    let text = serde_json::to_string(record)?;
    let mut parts = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(LONGEST_PART));
        parts.push(part);
    }
    let statements = parts.iter().zip(1..).map(|(part, number)| {
        let name = format!("record_{sequence}_{number}");
        let mut parameters = vec![(name.clone(), (*part).to_owned())];
        let mut rows = vec![format!("({sequence}, {number}, {}, @{name}, NULL)", parts.len())];
        if let Some(report) = report
            && number == parts.len()
        {
            rows.push(format!("({sequence}, 0, 0, NULL, @report)"));
            parameters.push(("report".to_owned(), report.to_owned()));
        }
        if number == 1 {
            rows.extend(finished.iter().map(|earlier| mark(*earlier, FINISHED)));
        }
        Statement { sql: insert(log, rows), parameters }
    });
    Ok(statements.collect())
}

pub fn mark(sequence: u64, outcome: i64) -> String {
    format!("({sequence}, {outcome}, 0, NULL, NULL)")
}

pub fn insert(log: &TableName, rows: impl IntoIterator<Item = String>) -> String {
    format!("INSERT INTO {log} (sequence, part, parts, record, report) VALUES {}", comma_list(rows))
}

impl Runner<'_> {
    pub fn create_log(&self) -> Result<()> {
        let columns = [
            ("sequence", "INTEGER"),
            ("part", "INTEGER"),
            ("parts", "INTEGER"),
            ("record", "STRING"),
            ("report", "STRING"),
        ];
        let fields: Vec<_> = columns.iter().map(|(name, data_type)| json!({"name": name, "type": data_type})).collect();
        let table = json!({"schema": {"fields": fields}, "description": "What downriver has built. Do not edit it."});
        self.client.ensure_dataset(&self.cancel, &self.engine.connection.ledger)?;
        self.client.create(&self.cancel, &self.engine.log(), serde_json::from_value(table)?)?;
        // The dataset may give each new table an end.
        self.client.amend(&self.cancel, &self.engine.log(), |table| table.expiration_time = None).map(drop)
    }

    pub fn read_log(&mut self) -> Result<Log> {
        let query = format!("SELECT sequence, part, parts, record FROM {} WHERE part != 0", self.engine.log());
        let mut commits: BTreeMap<u64, (usize, BTreeMap<i64, String>)> = BTreeMap::new();
        let mut outcomes: BTreeMap<u64, i64> = BTreeMap::new();
        for row in self.query(&query, Purpose::Bookkeeping)?.rows {
            let [Some(sequence), Some(part), Some(parts), text] = &row[..] else { continue };
            let Some(text) = text else {
                outcomes.insert(sequence.parse()?, part.parse()?);
                continue;
            };
            let commit = commits.entry(sequence.parse()?).or_default();
            commit.0 = parts.parse()?;
            commit.1.insert(part.parse()?, text.clone());
        }
        let mut log = Log { last_sequence: commits.keys().next_back().copied().unwrap_or(0), ..Log::default() };
        let mut records = Vec::new();
        for (sequence, (_, parts)) in commits.into_iter().filter(|(_, (count, parts))| *count == parts.len()) {
            let record: serde_json::Value =
                serde_json::from_str(&String::from_iter(parts.into_values())).context("the ledger is damaged")?;
            check_format(record["format"].as_u64().unwrap_or(0))?;
            let record = Record::deserialize(record).context("the ledger is damaged")?;
            if record.is_snapshot {
                records.clear();
            }
            records.push((sequence, record));
        }
        for (sequence, record) in records.into_iter().filter(|(sequence, _)| outcomes.get(sequence) != Some(&ABANDONED))
        {
            log.entries.extend(Vec::<Entry>::deserialize(json!(record.entries)).context("the ledger is damaged")?);
            log.unfinished.extend(
                (!record.steps.is_empty() && !outcomes.contains_key(&sequence)).then_some((sequence, record.steps)),
            );
        }
        Ok(log)
    }

    /// Whether the record of this number is there in full.
    pub fn has_record(&mut self, sequence: u64) -> Result<bool> {
        let query =
            format!("SELECT 1 FROM {} WHERE sequence = {sequence} AND part > 0 AND part = parts", self.engine.log());
        Ok(!self.query(&query, Purpose::Bookkeeping)?.rows.is_empty())
    }

    /// Deletes the records before a snapshot, and all but the last `remembered` runs.
    pub fn trim_log(&mut self, snapshot: u64, remembered: usize) -> Result<()> {
        let log = self.engine.log();
        let kept = format!("SELECT sequence FROM {log} WHERE part = 0 ORDER BY sequence DESC LIMIT {remembered}");
        let first_kept = format!("(SELECT IFNULL(MIN(sequence), {snapshot}) FROM ({kept}))");
        self.execute(
            &format!("DELETE FROM {log} WHERE sequence < IF(part = 0, {first_kept}, {snapshot})"),
            Purpose::Bookkeeping,
        )
    }

    pub fn last_runs(&mut self, limit: usize) -> Result<Vec<String>> {
        let query =
            format!("SELECT report FROM {} WHERE part = 0 ORDER BY sequence DESC LIMIT {limit}", self.engine.log());
        let found = super::client::unless("notFound", self.query(&query, Purpose::Bookkeeping))?;
        Ok(found.unwrap_or_default().rows.into_iter().flatten().flatten().collect())
    }
}
