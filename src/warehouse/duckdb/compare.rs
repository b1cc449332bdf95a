//! Compares old rows with new ones exactly, counting duplicates, and spells conditions on keys.

use super::connection::Link;
use crate::digest::Digest;
use crate::error::Result;
use crate::ledger::{Built, Values};
use crate::sql::{Column, Family, TableName, comma_list, identifier, literal};
use crate::warehouse::{Delta, Rows, Written};

/// How many more times a row occurs among the new rows than among the old.
const WEIGHT: &str = "_downriver_weight";
const DELTA: &str = "temp._downriver_delta";
const NARROW_DELTA: &str = "temp._downriver_narrow_delta";
const MOST_UNORDERED_ROWS: u64 = 20_000;
/// Two sums of the same floats in another order agree to about this much.
const FLOAT_TOLERANCE: f64 = 1e-9;
const SINGLE_PRECISION_TOLERANCE: f64 = 1e-4;

/// The rows that a write removed and added.
pub struct Watched {
    old_rows: Option<String>,
    new_rows: String,
    columns: Vec<String>,
    delta_size: Option<u64>,
    /// Whether rows were only added or only removed, so that none can cancel out in fewer columns.
    is_one_sided: bool,
    last_difference: String,
}

/// A watched write, on its connection.
pub struct Comparison<'a> {
    pub watched: &'a mut Watched,
    pub link: &'a Link,
}

impl Delta for Comparison<'_> {
    fn compare(&mut self, columns: &[String]) -> Result<u64> {
        self.watched.difference(self.link, columns)
    }

    fn values(&mut self, expression: &str, most: usize) -> Result<Option<Values>> {
        distinct_values(self.link, &self.watched.last_difference, expression, most)
    }
}

impl Watched {
    pub fn new(old_rows: Option<&str>, new_rows: &str, columns: &[String]) -> Self {
        let old_rows = old_rows.map(str::to_owned);
        let new_rows = new_rows.to_owned();
        Self {
            last_difference: new_rows.clone(),
            old_rows,
            new_rows,
            columns: columns.to_vec(),
            delta_size: None,
            is_one_sided: false,
        }
    }

    fn difference(&mut self, link: &Link, columns: &[String]) -> Result<u64> {
        if self.delta_size.is_none() {
            let Some(old_rows) = &self.old_rows else {
                return link.number(&format!("SELECT count(*) FROM {}", self.new_rows));
            };
            // A column whose type changed is not asked about, and must not spoil the union.
            let old_columns = link.describe(old_rows)?;
            let new_columns = link.describe(&self.new_rows)?;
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
        if size == 0 || self.is_one_sided || columns.len() == self.columns.len() {
            DELTA.clone_into(&mut self.last_difference);
            return Ok(size);
        }
        NARROW_DELTA.clone_into(&mut self.last_difference);
        net_rows(link, DELTA, columns, &link.describe(DELTA)?, NARROW_DELTA)
    }
}

/// The difference between some rows of a table and their replacements, in every column. Writing
/// only that spares the log and the next checkpoint all the rows that stay the same.
pub struct Patch {
    pub added: u64,
    pub removed: u64,
    /// Whether each removed row stood only once in the table, so that its row id is known.
    has_row_ids: bool,
}

const ROW_ID: &str = "_downriver_row_id";

/// Nested values are slow to compare, and a float within one cannot be compared exactly.
pub fn can_patch(columns: &[Column], watched: &[String]) -> bool {
    columns.iter().all(|column| {
        let is_cheap = watched.iter().any(|name| column.is_named(name))
            && !["DOUBLE", "FLOAT"].iter().any(|name| column.data_type.contains(name));
        !column.is_named("rowid") && (is_cheap || column.family() != Family::Nested)
    })
}

impl Patch {
    /// `old_rows` is a table with a `WHERE` clause.
    pub fn of(link: &Link, old_rows: &str, new_rows: &str, columns: &[Column]) -> Result<Self> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let both = format!(
            "(SELECT *, -1 AS {WEIGHT}, rowid AS {ROW_ID} FROM {old_rows} UNION ALL SELECT *, 1, NULL FROM {new_rows})"
        );
        let row_id = format!(", CASE WHEN count({ROW_ID}) = 1 THEN min({ROW_ID}) END AS {ROW_ID}");
        link.create(DELTA, &net(&both, &names, columns, &row_id))?;
        let totals = link.texts(&format!(
            "SELECT sum(greatest({WEIGHT}, 0))::VARCHAR, sum(greatest(-{WEIGHT}, 0))::VARCHAR,
                count_if({WEIGHT} < 0 AND {ROW_ID} IS NULL)::VARCHAR FROM {DELTA}"
        ))?;
        let total = |index: usize| totals[0][index].as_deref().map_or(Ok(0), str::parse::<u64>);
        Ok(Self { added: total(0)?, removed: total(1)?, has_row_ids: total(2)? == 0 })
    }

    pub fn watched(&self, columns: &[Column]) -> Watched {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let is_one_sided = self.added == 0 || self.removed == 0;
        Watched { delta_size: Some(self.added + self.removed), is_one_sided, ..Watched::new(None, DELTA, &names) }
    }

    /// Returns false, having written nothing, if it is better to replace all the rows: a large
    /// patch would store them in no order.
    pub fn apply(&self, link: &Link, table: &TableName, new: &Written) -> Result<bool> {
        if !self.has_row_ids || self.added > MOST_UNORDERED_ROWS.max(new.rows_added / 4) {
            return Ok(false);
        }
        if self.removed > 0 {
            link.execute(&format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT {ROW_ID} FROM {DELTA} WHERE {WEIGHT} < 0)"
            ))?;
        }
        if self.added > 0 {
            let list = comma_list(new.columns.iter().map(|column| identifier(&column.name)));
            link.execute(&format!("INSERT INTO {table} SELECT {list} FROM (SELECT *, unnest(range({WEIGHT})) AS _downriver_copy FROM {DELTA})"))?;
        }
        Ok(true)
    }
}

/// The rows of `weighted` that do not cancel out. `more` adds to the select list.
fn net(weighted: &str, names: &[String], columns: &[Column], more: &str) -> String {
    let list = select_list(names);
    // `GROUP BY` takes -0.0 for 0.0, and one month for 30 days. A reader can tell them apart.
    let exact = columns.iter().filter(|column| names.iter().any(|name| column.is_named(name))).filter_map(|column| {
        let name = identifier(&column.name);
        match column.data_type.as_str() {
            "DOUBLE" | "FLOAT" => Some(format!(", signbit({name})")),
            other if other.contains("INTERVAL") || other.contains("VARIANT") => Some(format!(", {name}::VARCHAR")),
            _ => None,
        }
    });
    let groups = if names.is_empty() { "1".to_owned() } else { list.clone() + &exact.collect::<String>() };
    format!(
        "SELECT {list}, sum({WEIGHT})::BIGINT AS {WEIGHT}{more} FROM {weighted} GROUP BY {groups} HAVING sum({WEIGHT}) <> 0"
    )
}

/// Stores the rows of `weighted` that do not cancel out, and counts them.
fn net_rows(link: &Link, weighted: &str, names: &[String], columns: &[Column], into: &str) -> Result<u64> {
    match link.create(into, &net(weighted, names, columns, ""))? {
        0 => Ok(0),
        _ => link.number(&format!("SELECT sum(abs({WEIGHT}))::BIGINT FROM {into}")),
    }
}

/// Changes when the columns of a table or view do, or its rows, in any order.
pub fn content_version(link: &Link, relation: &str) -> Result<Digest> {
    // Hashing the text keeps an empty list apart from NULL.
    let content =
        link.texts(&format!("SELECT count(*)::VARCHAR, sum(hash(_row::VARCHAR))::VARCHAR FROM {relation} AS _row"))?;
    Ok(Digest::of_json(&(content, link.describe(&format!("FROM {relation}"))?)))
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
    let is_column = expression.starts_with('"') && expression.ends_with('"') && expression.matches('"').count() == 2
        || expression == crate::graph::PARTITION_COLUMN;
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
    // A list of dates or numbers skips whole row groups. Strings are quicker to join with.
    let longest_list = if values.data_type == "VARCHAR" { 4 } else { 100 };
    let expression = guarded(expression);
    let present: Vec<&String> = values.values.iter().flatten().collect();
    let listed = match present.len() {
        0 => "false".to_owned(),
        count if count <= longest_list => {
            format!("{expression} IN ({})", comma_list(present.iter().map(|value| literal(value))))
        }
        // One long string parses far quicker than as many literals.
        _ => {
            let list = literal(&serde_json::to_string(&present).expect("strings serialize"));
            format!("{expression} IN (SELECT CAST(unnest(from_json({list}, '[\"VARCHAR\"]')) AS {}))", values.data_type)
        }
    };
    if values.values.contains(&None) { format!("({listed} OR {expression} IS NULL)") } else { listed }
}

/// For a few scattered rows of a large table, finds their ids first, so that the other columns are
/// read only where those rows are.
pub fn rows_among(table: &Built, expression: &str, values: &Values) -> String {
    const MOST_SCATTERED_VALUES: usize = 2000;
    let condition = among(expression, values);
    if is_large(table) && !values.are_times() && values.values.len() <= MOST_SCATTERED_VALUES {
        format!("rowid IN (SELECT rowid FROM {} WHERE {condition})", table.definition.table)
    } else {
        condition
    }
}

/// Counts where a key is sorted, so that the count skips most of the table. Otherwise reads a few
/// evenly spaced runs of rows: `TABLESAMPLE` would decompress the whole column.
pub fn share(link: &Link, table: &Built, expression: &str, values: &Values) -> Result<f64> {
    const RUNS: u64 = 8;
    const RUN_LENGTH: u64 = 2048;
    let name = &table.definition.table;
    let condition = among(expression, values);
    if !is_large(table) || values.are_times() {
        return Ok(
            link.number(&format!("SELECT count(*) FROM {name} WHERE {condition}"))? as f64 / table.rows.max(1) as f64
        );
    }
    let run = |start: u64| format!("FROM {name} WHERE rowid BETWEEN {start} AND {}", start + RUN_LENGTH - 1);
    let runs: Vec<String> = (0..RUNS).map(|index| run((2 * index + 1) * table.rows / (2 * RUNS))).collect();
    let matching = link.number(&format!("SELECT count(*) FROM ({}) WHERE {condition}", runs.join(" UNION ALL ")))?;
    Ok(matching as f64 / (RUNS * RUN_LENGTH) as f64)
}

/// Whether it pays to go by row ids, and the table has no column that hides them.
fn is_large(table: &Built) -> bool {
    table.rows > 200_000 && !table.columns.iter().any(|column| column.is_named("rowid"))
}

pub fn mismatches(link: &Link, actual: &TableName, expected: &TableName, shown: usize) -> Result<(u64, Rows)> {
    let columns = link.describe(&format!("FROM {actual}"))?;
    let all = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let both = format!("(SELECT *, -1 AS {WEIGHT} FROM {actual} UNION ALL SELECT *, 1 FROM {expected})");
    // Most tables are exactly equal, which is several times quicker to tell.
    if link.number(&format!("SELECT count(*) FROM ({})", net(&both, &all, &columns, "")))? == 0 {
        return Ok((0, Rows::default()));
    }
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
        let one = format!("one.{}", identifier(&column.name));
        let other = format!("other.{}", identifier(&column.name));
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
