//! Reshapes a query of very wide rows, so that DuckDB runs it faster.
//!
//! The result gives the same rows, but no longer shows where each column comes from. So it is only
//! ever run, and never analysed.

use super::syntax::JoinKind;
use super::tree::{Body, Expr, Form, MATERIALIZED, Output, Query, Select, Source, Star, range_name};
use super::types::Type;

/// Counted in scalars, with each field of a struct.
const WIDE_ROW: usize = 100;
/// Counted in computed fields.
const COSTLY_STRUCT: usize = 16;
const ROW_ID: &str = "_row_id";

pub fn query(whole: &mut Query) {
    let Body::Select(select) = &whole.body else { return };
    // If the result is narrow, DuckDB drops most columns before it sorts them.
    if width(select) >= WIDE_ROW {
        tune(whole);
    }
}

fn tune(whole: &mut Query) {
    if whole.is_recursive {
        return;
    }
    whole.ctes.iter_mut().for_each(|(_, inner)| tune(inner));
    let Body::Select(select) = &mut whole.body else { return };
    if let Some(Source::Query { query: inner, .. }) = &mut select.from {
        tune(inner);
    }
    if select.group_by.is_some() || !whole.order.is_empty() {
        return;
    }
    select.outputs.iter_mut().for_each(|output| compute_once(&mut output.value));
    if width(select) >= WIDE_ROW
        && let Some((rows, narrowed)) = with_narrow_windows(select)
    {
        whole.ctes.push((MATERIALIZED.to_owned(), rows));
        **select = narrowed;
    }
}

fn width(select: &Select) -> usize {
    fn scalars(data_type: &Type) -> usize {
        match data_type {
            Type::Struct(fields) => fields.iter().map(|field| scalars(&field.data_type)).sum(),
            Type::Array(element) => scalars(element),
            _ => 1,
        }
    }
    select.outputs.iter().map(|output| scalars(&output.value.data_type)).sum()
}

/// For a later filter on one field, DuckDB computes the whole struct again, unless it takes it for random.
fn compute_once(value: &mut Expr) {
    let Form::Struct(fields) = &value.form else { return };
    if fields.iter().filter(|field| !field.is_cheap()).count() >= COSTLY_STRUCT && value.fits_a_lambda() {
        skip_absent_keys(value);
        let sql = "invoke(lambda _kept, _draw: _kept, $1, random())";
        *value = Expr::template(value.data_type.clone(), sql, [value.clone()]);
    }
}

/// For a column's elements `WHERE field = 'key'`: the list of that field, and the key.
fn look_up(expr: &Expr) -> Option<(Expr, Expr)> {
    let Form::Template(sql, operands) = &expr.form else { return None };
    let ("list_filter($1, $2)", [array, condition]) = (&**sql, &operands[..]) else { return None };
    let (Form::Column { range, sql }, Form::Lambda(names, test)) = (&array.form, &condition.form) else { return None };
    let mut test = &**test;
    while let [only] = test.parts()[..]
        && matches!(&test.form, Form::Template(sql, _) if sql == "$1")
    {
        test = only;
    }
    let (Form::Template(sign, _), [field, key]) = (&test.form, &test.parts()[..]) else { return None };
    let is_of_the_element =
        field.is_cheap() && field.has(&|part| matches!(&part.form, Form::Column { sql, .. } if *sql == names[0]));
    let is_look_up =
        sign == "$1 = $2" && is_of_the_element && key.as_text().is_some() && sql.starts_with(&range_name(*range));
    let fields = [array.clone(), Expr::lambda(names.clone(), (*field).clone())];
    is_look_up.then(|| (Expr::template(Type::Unknown, "list_transform($1, $2)", fields), (*key).clone()))
}

/// An event has few of the parameters that are looked up, and one list of its keys shows which.
fn skip_absent_keys(value: &mut Expr) {
    fn guard(expr: &mut Expr, shared: &mut Option<Expr>) {
        match look_up(expr) {
            Some((keys, key)) if *shared.get_or_insert_with(|| keys.clone()) == keys => {
                let sql = "CASE WHEN list_contains(_keys, $1) THEN $2 END";
                *expr = Expr::template(expr.data_type.clone(), sql, [key, expr.clone()]);
            }
            _ => expr.parts_mut().into_iter().for_each(|part| guard(part, shared)),
        }
    }
    let mut keys = None;
    guard(value, &mut keys);
    if let Some(keys) = keys {
        *value = Expr::new(value.data_type.clone(), Form::Let("_keys".to_owned(), Box::new([keys, value.clone()])));
    }
}

/// The window functions of a `SELECT`, and the values that they read.
struct Windows {
    range: usize,
    keys: Vec<Expr>,
    calls: Vec<Expr>,
}

fn place_in(all: &mut Vec<Expr>, one: &Expr) -> usize {
    all.iter().position(|known| known == one).unwrap_or_else(|| {
        all.push(one.clone());
        all.len() - 1
    })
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

/// A window sorts whole rows. Here the rows are kept aside, and only an id and the keys are sorted.
/// Gives the query of those rows, and the `SELECT` that joins them to the windows' results.
fn with_narrow_windows(select: &Select) -> Option<(Query, Select)> {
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
    let output = |name: String, value| Output { name, value };
    let passed_on = |name: &str| output(name.to_owned(), Expr::column(Type::Unknown, windows.range, name));
    let keys = windows.keys.into_iter().enumerate().map(|(place, key)| output(key_name(place), key));
    let id = output(ROW_ID.to_owned(), Expr::name(Type::Unknown, "uuid()"));
    let added = Vec::from_iter([id].into_iter().chain(keys));
    for star in &mut outer.stars {
        star.excluded.extend(added.iter().map(|output| output.name.clone()));
    }

    let kept = |range| Source::Table { range, name: MATERIALIZED.to_owned() };
    let select_from = |outputs, from| Source::Query {
        range: windows.range,
        query: Box::new(Query::of(Select { outputs, from: Some(from), ..Select::default() })),
    };
    let narrow = select_from(added.iter().map(|output| passed_on(&output.name)).collect(), kept(windows.range));
    let calls = windows.calls.into_iter().enumerate().map(|(place, call)| output(window_name(place), call));
    let results = select_from([passed_on(ROW_ID)].into_iter().chain(calls).collect(), narrow);
    let ids = [range, windows.range].map(|side| Expr::column(Type::Unknown, side, ROW_ID));
    outer.from = Some(Source::Join {
        kind: JoinKind::Inner,
        sides: Box::new([kept(range), results]),
        on: Some(Expr::template(Type::Bool, "$1 = $2", ids)),
    });

    let all = Star { range, first_output: 0, columns: Vec::new(), excluded: Vec::new(), is_open: true };
    let rows = Select {
        outputs: added,
        stars: vec![all],
        from: select.from.clone(),
        filter: select.filter.clone(),
        ..Select::default()
    };
    Some((Query::of(rows), outer))
}
