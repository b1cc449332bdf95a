//! What BigQuery refuses and the emulator does not.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::api::API;
use super::proxy::Call;

#[derive(Default)]
pub struct Rules {
    sessions_in_a_transaction: Mutex<HashSet<String>>,
    /// To count them runs each query twice, so it is for the tests that make many.
    pub counts_partitions: AtomicBool,
    /// Whether the account is only Job User and Data Editor.
    pub has_least_roles: AtomicBool,
}

macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($text).unwrap());
        &*PATTERN
    }};
}

fn statements(sql: &str) -> Vec<String> {
    let bare = pattern!(r"--[^\n]*|'(?:[^'\\]|\\.)*'").replace_all(sql, " ");
    bare.split(';').map(|statement| statement.trim().to_owned()).collect()
}

fn session_of(call: &Call) -> Option<&str> {
    let properties = call.body["configuration"]["query"]["connectionProperties"].as_array()?;
    properties.iter().find(|property| property["key"] == "session_id")?["value"].as_str()
}

/// Whether a transaction is open after `statement`.
fn is_open_after(statement: &str, was_open: bool) -> bool {
    pattern!(r"(?i)^BEGIN( TRANSACTION)?$").is_match(statement)
        || was_open && !pattern!(r"(?i)^(COMMIT|ROLLBACK)").is_match(statement)
}

/// The column that a table is partitioned by, or "". `None` if there is no such table.
fn partition_column(dataset: &str, name: &str) -> Option<String> {
    let (status, table) = API.call("GET", &format!("datasets/{dataset}/tables/{name}"), &Value::Null);
    let field = ["timePartitioning", "rangePartitioning"].iter().find_map(|key| table[key]["field"].as_str());
    (status == 200).then(|| field.unwrap_or_default().to_owned())
}

fn partition_column_of(name: &str) -> Option<String> {
    let name = name.replace('`', "");
    let mut parts = name.rsplit('.');
    parts.next().and_then(|table| partition_column(parts.next()?, table))
}

impl Rules {
    fn is_in_transaction(&self, call: &Call) -> bool {
        session_of(call).is_some_and(|session| self.sessions_in_a_transaction.lock().contains(session))
    }

    pub fn lacking_permission(&self, call: &Call) -> Option<&'static str> {
        let path = call.path.split('?').next().unwrap();
        let permission = match (call.method.as_str(), path.rsplit(['/', ':']).next().unwrap()) {
            ("GET", "jobs") => "bigquery.jobs.list",
            ("GET", "rowAccessPolicies") => "bigquery.rowAccessPolicies.list",
            (_, "rowAccessPolicies") => "bigquery.rowAccessPolicies.create",
            (_, "setIamPolicy") => "bigquery.tables.setIamPolicy",
            _ => return None,
        };
        self.has_least_roles.load(Ordering::SeqCst).then_some(permission)
    }

    pub fn objection(&self, call: &mut Call) -> Option<String> {
        call.job()?;
        let unlike = || Some("Cannot replace a table with a different partitioning spec".to_owned());
        let copy = &call.body["configuration"]["copy"];
        let column = |key: &str| partition_column(copy[key]["datasetId"].as_str()?, copy[key]["tableId"].as_str()?);
        if column("sourceTable").zip(column("destinationTable")).is_some_and(|(from, to)| from != to) {
            return unlike();
        }
        if pattern!(r"(?i)\(\s*WITH RECURSIVE").is_match(&statements(call.sql()).concat()) {
            return Some("WITH RECURSIVE is only allowed at the top level of the query".to_owned());
        }
        let mut is_open = self.is_in_transaction(call);
        for statement in statements(call.sql()) {
            let is_ddl = pattern!(r"(?i)^(CREATE|ALTER|DROP|GRANT|REVOKE)\b").is_match(&statement)
                && !pattern!(r"(?i)^(CREATE (OR REPLACE )?TEMP|DROP TABLE (IF EXISTS )?[^. ]+$)").is_match(&statement);
            if is_open && is_ddl {
                return Some(
                    "DDL statements are not supported in a transaction, except for those on temporary tables"
                        .to_owned(),
                );
            }
            is_open = is_open_after(&statement, is_open);
            if let Some(found) = pattern!(r"(?is)^CREATE OR REPLACE TABLE (\S+)(.*?) AS\b").captures(&statement) {
                let clause = found[2].split("CLUSTER BY").next().unwrap().split_once("PARTITION BY").map(|(_, by)| by);
                let fits = |old: &String| clause.map_or(old.is_empty(), |by| !old.is_empty() && by.contains(old));
                if partition_column_of(&found[1]).is_some_and(|old| !fits(&old)) {
                    return unlike();
                }
            }
        }
        if self.counts_partitions.load(Ordering::SeqCst) && !call.sql().is_empty() {
            let guarded: Vec<String> = call.sql().split("\n;\n").map(with_partition_limit).collect();
            call.body["configuration"]["query"]["query"] = json!(guarded.join("\n;\n"));
        }
        None
    }

    pub fn note(&self, call: &Call, answer: &Value) {
        let Some(session) = answer["statistics"]["sessionInfo"]["sessionId"].as_str().filter(|_| call.job().is_some())
        else {
            return;
        };
        let is_open = statements(call.sql())
            .iter()
            .fold(self.is_in_transaction(call), |was, statement| is_open_after(statement, was));
        let mut sessions = self.sessions_in_a_transaction.lock();
        if is_open {
            sessions.insert(session.to_owned())
        } else {
            sessions.remove(session)
        };
    }
}

fn with_partition_limit(statement: &str) -> String {
    let created =
        pattern!(r"(?s)^CREATE OR REPLACE TABLE \S+ PARTITION BY (\S+).*? AS (SELECT .*)").captures(statement);
    let inserted = pattern!(r"(?s)^INSERT INTO (\S+) \(.*?\) (SELECT .*)").captures(statement);
    let written = (created.map(|found| (found[1].to_owned(), found[2].to_owned())))
        .or_else(|| inserted.and_then(|found| Some((partition_column_of(&found[1])?, found[2].to_owned()))));
    match written.filter(|(column, _)| !column.is_empty()) {
        Some((column, rows)) => format!(
            "ASSERT (SELECT COUNT(DISTINCT {column}) FROM ({rows}\n)) <= 4000 AS 'Too many partitions produced by query, allowed 4000'\n;\n{statement}"
        ),
        None => statement.to_owned(),
    }
}
