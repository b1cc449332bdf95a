//! A window sorts whole rows. Here the rows are kept aside, and only an id and the keys are sorted.

use std::collections::HashMap;

use crate::sql::identifier;
use crate::sql::translate::syntax::JoinKind;
use crate::sql::translate::tree::{Expr, Form, INLINED, MATERIALIZED, Output, Query, Select, Source, Star, place_in};
use crate::sql::translate::types::Type;

const ROW_ID: &str = "_row_id";

/// The window functions of a `SELECT`, and the values that they read.
struct Windows {
    range: usize,
    keys: Vec<Expr>,
    calls: Vec<Expr>,
}

impl Windows {
    /// Puts a column in the place of each call. `None` where a call may read a local value.
    fn take_from(&mut self, expr: &mut Expr) -> Option<()> {
        match &expr.form {
            _ if !expr.has_window() => {}
            Form::Let(..) => return None,
            Form::Aggregate(call) => {
                // A filter on such a key, as a backfill has, would no longer reach the tables.
                let is_time = |key: &Expr| matches!(key.data_type, Type::Date | Type::Datetime | Type::Timestamp);
                if call.over.as_ref()?.partition.iter().any(is_time) {
                    return None;
                }
                for part in expr.parts_mut().into_iter().filter(|part| part.reads(|_| true)) {
                    let name = key_name(place_in(&mut self.keys, part));
                    *part = Expr::column(part.data_type.clone(), self.range, &name);
                }
                let name = window_name(place_in(&mut self.calls, expr));
                *expr = Expr::column(expr.data_type.clone(), self.range, &name);
            }
            _ => expr.parts_mut().into_iter().try_for_each(|part| self.take_from(part))?,
        }
        Some(())
    }
}

fn key_name(place: usize) -> String {
    format!("_window_key{place}")
}

fn window_name(place: usize) -> String {
    format!("_window{place}")
}

fn output(name: String, value: Expr) -> Output {
    Output { name, value }
}

/// Whether it gives the same when it is computed twice.
fn is_repeatable(expr: &Expr) -> bool {
    expr.fits_a_lambda() && !expr.is_random()
}

/// The queries of one `WITH`.
#[derive(Default)]
pub struct Ctes {
    pub all: Vec<(String, Query)>,
    /// For those whose rows are kept already, the query that gives them with their ids.
    with_ids: HashMap<String, String>,
}

impl Ctes {
    /// Gives its name as SQL.
    fn add(&mut self, name: String, select: Select) -> String {
        let sql = identifier(&name);
        self.all.push((name, Query::of(select)));
        sql
    }

    /// The `SELECT` that joins the rows to the windows' results. `name` is what later queries call it.
    pub fn with_narrow_windows(&mut self, select: &Select, name: Option<&str>, serial: usize) -> Option<Select> {
        let (Source::Table { range, .. } | Source::Query { range, .. }) = *select.from.as_ref()? else { return None };
        let mut outer = Select { from: None, filter: select.qualify.clone(), qualify: None, ..select.clone() };
        // Ranges are numbered from 1, so none has this number.
        let mut windows = Windows { range: 0, keys: Vec::new(), calls: Vec::new() };
        for expr in outer.outputs.iter_mut().map(|output| &mut output.value).chain(&mut outer.filter) {
            windows.take_from(expr)?;
        }
        if windows.calls.is_empty() {
            return None;
        }
        let added = Vec::from_iter((0..windows.keys.len()).map(key_name).chain([ROW_ID.to_owned()]));
        outer.stars.iter_mut().for_each(|star| star.excluded.extend(added.clone()));
        let rows = self.add_rows(select, range, windows.keys, serial);

        let passed_on = |name: &str| output(name.to_owned(), Expr::column(Type::Unknown, windows.range, name));
        let keys = Select {
            outputs: added.iter().map(|name| passed_on(name)).collect(),
            from: Some(Source::Table { range: windows.range, name: rows.clone() }),
            ..Select::default()
        };
        let calls = windows.calls.into_iter().enumerate().map(|(place, call)| output(window_name(place), call));
        let results = Select {
            outputs: calls.chain([passed_on(ROW_ID)]).collect(),
            from: Some(Source::Query { range: windows.range, query: Box::new(Query::of(keys)) }),
            ..Select::default()
        };
        // Ties could fall otherwise a second time.
        let results = self.add(format!("{MATERIALIZED}windows{serial}"), results);

        let sides = [Source::Table { range, name: rows }, Source::Table { range: windows.range, name: results }];
        let ids = [range, windows.range].map(|side| Expr::column(Type::Unknown, side, ROW_ID));
        let on = Some(Expr::template(Type::Bool, "$1 = $2", ids.clone()));
        outer.from = Some(Source::Join { kind: JoinKind::Inner, sides: Box::new(sides), on });
        if let Some(name) = name
            && outer.outputs.iter().map(|output| &output.value).chain(&outer.filter).all(is_repeatable)
        {
            let mut with_ids = outer.clone();
            with_ids.outputs.push(output(ROW_ID.to_owned(), ids[0].clone()));
            let with_ids = self.add(format!("{INLINED}with_ids{serial}"), with_ids);
            self.with_ids.insert(identifier(name), with_ids);
        }
        Some(outer)
    }

    /// The rows that `select` reads, each with an id and its keys. Those that are kept are not kept again.
    fn add_rows(&mut self, select: &Select, range: usize, keys: Vec<Expr>, serial: usize) -> String {
        let kept = match &select.from {
            Some(Source::Table { name, .. }) if keys.iter().chain(&select.filter).all(is_repeatable) => {
                self.with_ids.get(name).cloned()
            }
            _ => None,
        };
        let mut rows = Select {
            outputs: keys.into_iter().enumerate().map(|(place, key)| output(key_name(place), key)).collect(),
            stars: vec![Star { range, first_output: 0, columns: Vec::new(), excluded: Vec::new(), is_open: true }],
            from: select.from.clone(),
            filter: select.filter.clone(),
            ..Select::default()
        };
        if let Some(name) = kept {
            rows.from = Some(Source::Table { range, name });
            return self.add(format!("{INLINED}rows{serial}"), rows);
        }
        rows.outputs.push(output(ROW_ID.to_owned(), Expr::name(Type::Unknown, "uuid()")));
        self.add(format!("{MATERIALIZED}rows{serial}"), rows)
    }
}
