//! Compares old rows with new ones exactly, counting duplicates, and spells conditions on keys.

use anyhow::Result;

use super::connection::{Link, comma_list};
use crate::ledger::Values;
use crate::sql::{Column, TableName, identifier, literal};
use crate::warehouse::Rows;

/// How many more times a row occurs among the new rows than among the old.
const WEIGHT: &str = "_downriver_weight";
const DELTA: &str = "temp._downriver_delta";
const NARROW_DELTA: &str = "temp._downriver_narrow_delta";
const SAMPLED_ROWS: u64 = 200_000;
/// Two sums of the same floats in another order agree to about this much.
const FLOAT_TOLERANCE: f64 = 1e-9;
const SINGLE_PRECISION_TOLERANCE: f64 = 1e-4;

/// The rows that a write removed and added.
pub struct Watched {
    old_rows: Option<String>,
    new_rows: String,
    columns: Vec<String>,
    delta_size: Option<u64>,
    pub last_difference: String,
}

impl Watched {
    pub fn new(old_rows: Option<&str>, new_rows: &str, columns: &[String]) -> Self {
        let (old_rows, new_rows) = (old_rows.map(str::to_owned), new_rows.to_owned());
        Self { last_difference: new_rows.clone(), old_rows, new_rows, columns: columns.to_vec(), delta_size: None }
    }

    pub fn has_old_rows(&self) -> bool {
        self.old_rows.is_some()
    }

    pub fn difference(&mut self, link: &Link, columns: &[String]) -> Result<u64> {
        let Some(old_rows) = &self.old_rows else {
            return link.number(&format!("SELECT count(*) FROM {}", self.new_rows));
        };
        if self.delta_size.is_none() {
            // A column whose type changed is not asked about, and must not spoil the union.
            let (old_columns, new_columns) = (link.describe(old_rows)?, link.describe(&self.new_rows)?);
            self.columns
                .retain(|name| old_columns.iter().any(|column| column.is_named(name) && new_columns.contains(column)));
            let list = select_list(&self.columns);
            let both = format!(
                "(SELECT {list}, -1 AS {WEIGHT} FROM {old_rows} UNION ALL SELECT {list}, 1 FROM {})",
                self.new_rows
            );
            self.delta_size = Some(net_rows(link, &both, &self.columns, &new_columns, DELTA)?);
        }
        let size = self.delta_size.unwrap_or(0);
        if size == 0 || columns.len() == self.columns.len() {
            DELTA.clone_into(&mut self.last_difference);
            return Ok(size);
        }
        NARROW_DELTA.clone_into(&mut self.last_difference);
        net_rows(link, DELTA, columns, &link.describe(DELTA)?, NARROW_DELTA)
    }
}

/// Stores the rows of `weighted` that do not cancel out, and counts them.
fn net_rows(link: &Link, weighted: &str, names: &[String], columns: &[Column], into: &str) -> Result<u64> {
    let list = select_list(names);
    // `GROUP BY` takes -0.0 for 0.0, and one month for 30 days. A reader can tell them apart.
    let exact = columns.iter().filter(|column| names.iter().any(|name| column.is_named(name))).filter_map(|column| {
        let name = identifier(&column.name);
        match column.data_type.as_str() {
            "DOUBLE" | "FLOAT" => Some(format!(", signbit({name})")),
            other if other.contains("INTERVAL") => Some(format!(", {name}::VARCHAR")),
            _ => None,
        }
    });
    let groups = if names.is_empty() { "1".to_owned() } else { list.clone() + &exact.collect::<String>() };
    let net = format!(
        "SELECT {list}, sum({WEIGHT})::BIGINT AS {WEIGHT} FROM {weighted} GROUP BY {groups} HAVING sum({WEIGHT}) <> 0"
    );
    match link.create(into, &net)? {
        0 => Ok(0),
        _ => link.number(&format!("SELECT sum(abs({WEIGHT}))::BIGINT FROM {into}")),
    }
}

/// A reader that only counts rows watches no column, and a table needs one.
pub fn select_list(columns: &[String]) -> String {
    if columns.is_empty() {
        "true AS _downriver_row".to_owned()
    } else {
        comma_list(columns.iter().map(|name| identifier(name)))
    }
}

/// The reader may filter out the rows on which its key expression would fail.
fn guarded(expression: &str) -> String {
    let is_column = expression.starts_with('"') && expression.ends_with('"') && expression.matches('"').count() == 2;
    if is_column { expression.to_owned() } else { format!("TRY({expression})") }
}

pub fn distinct_values(link: &Link, relation: &str, expression: &str, most: usize) -> Result<Option<Values>> {
    let distinct = format!("SELECT DISTINCT {} AS value FROM {relation} LIMIT {}", guarded(expression), most + 1);
    let rows = link.texts(&format!("SELECT value::VARCHAR, typeof(value) FROM ({distinct})"))?;
    let data_type = rows.first().and_then(|row| row[1].clone()).unwrap_or_default();
    Ok((rows.len() <= most)
        .then(|| Values { data_type, values: rows.into_iter().map(|mut row| row.swap_remove(0)).collect() }))
}

pub fn among(expression: &str, values: &Values) -> String {
    const LONGEST_LIST: usize = 100;
    let expression = guarded(expression);
    let present: Vec<&String> = values.values.iter().flatten().collect();
    let listed = match present.len() {
        0 => "false".to_owned(),
        1..=LONGEST_LIST => format!("{expression} IN ({})", comma_list(present.iter().map(|value| literal(value)))),
        // One long string parses far quicker than as many literals.
        _ => {
            let list = literal(&serde_json::to_string(&present).expect("strings serialize"));
            format!("{expression} IN (SELECT CAST(unnest(from_json({list}, '[\"VARCHAR\"]')) AS {}))", values.data_type)
        }
    };
    if values.values.contains(&None) { format!("({listed} OR {expression} IS NULL)") } else { listed }
}

pub fn share(link: &Link, table: &TableName, rows: u64, condition: &str) -> Result<f64> {
    let percent = 100.0 * SAMPLED_ROWS as f64 / rows.max(1) as f64;
    let sample = if percent < 50.0 { format!(" TABLESAMPLE {percent:.4}% (system, 1)") } else { String::new() };
    let millionths = link.number(&format!(
        "SELECT coalesce(avg(coalesce({condition}, false)::INT) * 1e6, 0)::BIGINT FROM {table}{sample}"
    ))?;
    Ok(millionths as f64 / 1e6)
}

pub fn mismatches(link: &Link, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)> {
    let columns = link.describe(&format!("FROM {actual}"))?;
    let (floats, others): (Vec<&Column>, Vec<&Column>) =
        columns.iter().partition(|column| matches!(column.data_type.as_str(), "DOUBLE" | "FLOAT"));
    let names = |columns: &[&Column]| {
        comma_list(columns.iter().map(|column| identifier(&column.name)).chain(["true".to_owned()]))
    };
    // Rows that agree in all else are paired off in the order of their floats.
    let numbered = |one: &TableName, other: &TableName| {
        format!(
            "SELECT *, row_number() OVER (PARTITION BY {} ORDER BY {}) AS _downriver_rank FROM (FROM {one} EXCEPT ALL FROM {other})",
            names(&others),
            names(&floats)
        )
    };
    let agree = columns.iter().map(|column| {
        let (one, other) = (format!("one.{}", identifier(&column.name)), format!("other.{}", identifier(&column.name)));
        let tolerance = match column.data_type.as_str() {
            "DOUBLE" => FLOAT_TOLERANCE,
            "FLOAT" => SINGLE_PRECISION_TOLERANCE,
            _ => return format!(" AND {one} IS NOT DISTINCT FROM {other}"),
        };
        format!(" AND ({one} IS NOT DISTINCT FROM {other} OR abs({one} - {other}) <= {tolerance} * greatest(least(abs({one}), abs({other})), 1e-3))")
    });
    let agree: String = agree.collect();
    let unmatched = |label: &str, one: &str, other: &str| {
        format!(
            "SELECT '{label}' AS \"only in\", * EXCLUDE (_downriver_rank) FROM {one} AS one ANTI JOIN {other} AS other ON one._downriver_rank = other._downriver_rank{agree}"
        )
    };
    let count = link.number(&format!(
        "CREATE OR REPLACE TEMP TABLE {DELTA} AS WITH _downriver_extra AS MATERIALIZED ({}), _downriver_lacking AS MATERIALIZED ({}) {} UNION ALL {}",
        numbered(actual, expected),
        numbered(expected, actual),
        unmatched("warehouse", "_downriver_extra", "_downriver_lacking"),
        unmatched("from scratch", "_downriver_lacking", "_downriver_extra"),
    ))?;
    Ok((count, link.rows(&format!("FROM {DELTA} ORDER BY COLUMNS(* EXCLUDE (\"only in\")), 1"), Some(shown))?))
}
