//! `query`: runs SQL that only reads, and prints its rows.

use std::io::IsTerminal;

use super::context::Context;
use super::output::{print, print_json, rows_table};
use crate::daemon::Call;
use crate::error::Result;
use crate::sql::Dialect;
use crate::warehouse::Rows;

const ROWS_ON_A_TERMINAL: usize = 100;

pub fn query(
    context: &Context,
    sql: String,
    dialect: Option<Dialect>,
    limit: Option<usize>,
    is_csv: bool,
) -> Result<u8> {
    let is_cut_short = limit.is_none() && !is_csv && !context.json && std::io::stdout().is_terminal();
    let limit = if is_cut_short { Some(ROWS_ON_A_TERMINAL + 1) } else { limit };
    let mut rows: Rows = context.call(&Call::Query { sql, limit, dialect })?;
    if context.json {
        print_json(&rows.objects());
    } else if is_csv {
        print_csv(&rows)?;
    } else if let Some(plan) = explained_plan(&rows) {
        print(plan);
    } else if is_cut_short && rows.rows.len() > ROWS_ON_A_TERMINAL {
        rows.rows.truncate(ROWS_ON_A_TERMINAL);
        print(rows_table(&rows));
        tracing::info!("only the first {ROWS_ON_A_TERMINAL} rows are shown; --limit gives more");
    } else {
        print(rows_table(&rows));
    }
    Ok(0)
}

/// The result of `EXPLAIN` is a drawing, which a table would spoil.
fn explained_plan(rows: &Rows) -> Option<&String> {
    match (rows.columns.as_slice(), rows.rows.as_slice()) {
        ([column], [row]) if column.name == "plan" => row.first()?.as_ref(),
        _ => None,
    }
}

fn print_csv(rows: &Rows) -> Result<()> {
    let mut writer = csv::Writer::from_writer(std::io::stdout().lock());
    writer.write_record(rows.columns.iter().map(|column| &column.name))?;
    for row in &rows.rows {
        writer.write_record(row.iter().map(|value| value.as_deref().unwrap_or_default()))?;
    }
    Ok(())
}
