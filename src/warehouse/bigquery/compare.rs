//! Compares old rows with new ones exactly, counting duplicates, and spells conditions on keys.

use super::runner::{Purpose, Runner, Statement};
use super::values::{constant, quoted, type_of, zoned};
use crate::digest::Digest;
use crate::error::Result;
use crate::ledger::Values;
use crate::sql::{Column, Family, comma_list};
use crate::warehouse::{Delta, Rows};

pub const OLD_ROWS: &str = "_downriver_old";
const WEIGHT: &str = "_downriver_weight";
const DELTA: &str = "_downriver_delta";
const NARROW_DELTA: &str = "_downriver_narrow_delta";
/// A list stands several times in a statement, which can hold 1 MB.
const LONGEST_INLINE_LIST: usize = 50_000;
/// Only constants prune partitions, so times stay in the statement for longer.
const LONGEST_INLINE_TIMES: usize = 250_000;
const VALUES_PER_PARAMETER: usize = 20_000;
const FLOAT_TOLERANCE: f64 = 1e-9;

/// Lists of values that are too long for SQL, and so go in temporary tables.
#[derive(Default)]
pub struct Lists(Vec<(String, Vec<Statement>, bool)>);

impl Lists {
    pub fn among(&mut self, expression: &str, values: &Values) -> String {
        among_constants(expression, values).unwrap_or_else(|| {
            let present: Vec<&String> = values.values.iter().flatten().collect();
            let table = self.table_of(&present, type_of(values));
            or_null(format!("{expression} IN (SELECT _downriver_value FROM {table})"), expression, values)
        })
    }

    fn table_of(&mut self, values: &[&String], data_type: &str) -> String {
        let name = format!("_downriver_list_{}", Digest::of_json(&(values, data_type)));
        let statements = values.chunks(VALUES_PER_PARAMETER).enumerate().map(|(index, chunk)| {
            let start = if index == 0 { format!("CREATE TEMP TABLE {name} AS") } else { format!("INSERT INTO {name}") };
            let parameter = format!("p{name}_{index}");
            let texts = Vec::from_iter(chunk.iter().map(|value| zoned(value, data_type)));
            Statement {
                sql: format!("{start} SELECT CAST(v AS {data_type}) AS _downriver_value FROM UNNEST(JSON_VALUE_ARRAY(@{parameter})) AS v"),
                parameters: vec![(parameter, serde_json::json!(texts).to_string())],
            }
        });
        if !self.0.iter().any(|(known, ..)| *known == name) {
            self.0.push((name.clone(), statements.collect(), false));
        }
        name
    }

    /// The statements that make the lists which `sql` names and which are not there yet.
    pub fn take_those_in(&mut self, sql: &str) -> Vec<Statement> {
        let wanted = self.0.iter_mut().filter(|(name, _, is_made)| !*is_made && sql.contains(name));
        wanted
            .flat_map(|(_, statements, is_made)| {
                *is_made = true;
                statements.clone()
            })
            .collect()
    }

    pub fn forget_creation(&mut self) {
        self.0.iter_mut().for_each(|(_, _, is_made)| *is_made = false);
    }
}

/// `None` if the values are too many to stand in a statement.
pub fn among_constants(expression: &str, values: &Values) -> Option<String> {
    let constants = comma_list(values.values.iter().flatten().map(|value| constant(value, type_of(values))));
    let longest = if values.are_times() { LONGEST_INLINE_TIMES } else { LONGEST_INLINE_LIST };
    let listed = if constants.is_empty() { "false".to_owned() } else { format!("{expression} IN ({constants})") };
    (constants.len() <= longest).then(|| or_null(listed, expression, values))
}

fn or_null(listed: String, expression: &str, values: &Values) -> String {
    if values.values.contains(&None) { format!("({listed} OR {expression} IS NULL)") } else { listed }
}

/// A reader that only counts rows watches no column, and a table needs one.
pub fn select_list(columns: &[String]) -> String {
    if columns.is_empty() {
        "true AS _downriver_any".to_owned()
    } else {
        comma_list(columns.iter().map(|name| format!("{0} AS {0}", quoted(name))))
    }
}

/// The statement that keeps some columns of the rows which a write is about to replace.
pub fn keep_old_rows(columns: &[String], rows: &str) -> String {
    format!("CREATE OR REPLACE TEMP TABLE {OLD_ROWS} AS SELECT {} FROM {rows}", select_list(columns))
}

/// The rows of `weighted` that do not cancel out. Text compares arrays, structs and floats exactly.
fn net(weighted: &str, columns: &[String]) -> String {
    let rows = format!("SELECT STRUCT({}) AS _downriver_row, {WEIGHT} FROM {weighted}", select_list(columns));
    let summed = format!(
        "SELECT ANY_VALUE(_downriver_row) AS _downriver_same, SUM({WEIGHT}) AS {WEIGHT} FROM ({rows}) GROUP BY TO_JSON_STRING(_downriver_row)"
    );
    format!("SELECT _downriver_same.*, {WEIGHT} FROM ({summed}) WHERE {WEIGHT} != 0")
}

fn weighted(old: &str, new: &str, columns: &[String]) -> String {
    let list = select_list(columns);
    format!("(SELECT {list}, -1 AS {WEIGHT} FROM {old} UNION ALL SELECT {list}, 1 FROM {new})")
}

/// The rows that a write removed and added.
pub struct Watched {
    old_rows: Option<String>,
    new_rows: String,
    columns: Vec<String>,
    delta_size: Option<u64>,
    last_difference: String,
}

/// A watched write, in its session.
pub struct Comparison<'a, 'engine> {
    pub watched: &'a mut Watched,
    pub runner: &'a mut Runner<'engine>,
}

impl Delta for Comparison<'_, '_> {
    fn compare(&mut self, columns: &[String]) -> Result<u64> {
        self.watched.difference(self.runner, columns)
    }

    fn values(&mut self, expression: &str, most: usize) -> Result<Option<Values>> {
        self.runner.distinct_values(&self.watched.last_difference, expression, most)
    }
}

impl Watched {
    /// A column whose type changed is not asked about, and must not spoil the union.
    pub fn new(old_rows: Option<String>, new_rows: String, columns: &[String], types: [&[Column]; 2]) -> Self {
        let is_comparable =
            |name: &&String| types[0].iter().any(|column| column.is_named(name) && types[1].contains(column));
        let columns = columns.iter().filter(is_comparable).cloned().collect();
        Self { old_rows, last_difference: new_rows.clone(), new_rows, columns, delta_size: None }
    }

    fn difference(&mut self, runner: &mut Runner<'_>, columns: &[String]) -> Result<u64> {
        let Some(old_rows) = &self.old_rows else {
            return runner.number(&format!("SELECT COUNT(*) FROM {}", self.new_rows));
        };
        let mut store = |into: &str, query: String| {
            runner.queue(format!("CREATE OR REPLACE TEMP TABLE {into} AS {query}"));
            runner.number(&format!("SELECT IFNULL(SUM(ABS({WEIGHT})), 0) FROM {into}"))
        };
        let size = match self.delta_size {
            Some(size) => size,
            None => *self
                .delta_size
                .insert(store(DELTA, net(&weighted(old_rows, &self.new_rows, &self.columns), &self.columns))?),
        };
        let is_narrower = size > 0 && columns.len() < self.columns.len();
        (if is_narrower { NARROW_DELTA } else { DELTA }).clone_into(&mut self.last_difference);
        if is_narrower { store(NARROW_DELTA, net(DELTA, columns)) } else { Ok(size) }
    }
}

impl Runner<'_> {
    /// `None` if there are over `most`.
    pub fn distinct_values(&mut self, relation: &str, expression: &str, most: usize) -> Result<Option<Values>> {
        let found =
            self.query(&format!("SELECT DISTINCT {expression} FROM {relation} LIMIT {}", most + 1), Purpose::Read)?;
        let data_type = found.columns.first().map(|column| column.data_type.clone()).unwrap_or_default();
        Ok((found.rows.len() <= most).then(|| Values { data_type, values: found.rows.into_iter().flatten().collect() }))
    }

    /// The rows that only one side has, allowing for the order in which floats were summed.
    pub fn mismatches(
        &mut self,
        actual: &str,
        expected: &str,
        columns: &[Column],
        shown: usize,
    ) -> Result<(u64, Rows)> {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let (floats, others): (Vec<&Column>, Vec<&Column>) =
            columns.iter().partition(|column| column.family() == Family::Float);
        let list = |columns: &[&Column]| {
            comma_list(columns.iter().map(|column| quoted(&column.name)).chain(["_downriver_copy".to_owned()]))
        };
        let others = select_list(&Vec::from_iter(others.iter().map(|column| column.name.clone())));
        // Rows that agree in all else are paired off in the order of their floats.
        let copies = format!(
            "SELECT *, TO_JSON_STRING(STRUCT({others})) AS _downriver_rest FROM ({}), UNNEST(GENERATE_ARRAY(1, CAST(ABS({WEIGHT}) AS INT64))) AS _downriver_copy",
            net(&weighted(actual, expected, &names), &names)
        );
        let rank = format!("ROW_NUMBER() OVER (PARTITION BY _downriver_rest, {WEIGHT} > 0 ORDER BY {})", list(&floats));
        self.queue(format!(
            "CREATE OR REPLACE TEMP TABLE {DELTA} AS SELECT *, {rank} AS _downriver_rank FROM ({copies})"
        ));
        let close = floats.iter().map(|column| {
            let [one, other] = ["one", "other"].map(|side| format!("{side}.{}", quoted(&column.name)));
            format!(" AND (TO_JSON_STRING({one}) = TO_JSON_STRING({other}) OR ABS({one} - {other}) <= {FLOAT_TOLERANCE} * GREATEST(LEAST(ABS({one}), ABS({other})), 1e-3))")
        });
        let own = comma_list(names.iter().map(|name| format!("one.{}", quoted(name))));
        self.queue(format!(
            "CREATE OR REPLACE TEMP TABLE {NARROW_DELTA} AS SELECT IF(one.{WEIGHT} < 0, 'warehouse', 'from scratch') AS only_in, {own} \
             FROM {DELTA} AS one LEFT JOIN {DELTA} AS other ON one._downriver_rest = other._downriver_rest \
             AND one._downriver_rank = other._downriver_rank AND one.{WEIGHT} * other.{WEIGHT} < 0{} WHERE other.{WEIGHT} IS NULL",
            String::from_iter(close)
        ));
        let count = self.number(&format!("SELECT COUNT(*) FROM {NARROW_DELTA}"))?;
        let sample =
            (count > 0).then(|| self.query(&format!("SELECT * FROM {NARROW_DELTA} LIMIT {shown}"), Purpose::Read));
        Ok((count, sample.transpose()?.unwrap_or_default()))
    }
}
