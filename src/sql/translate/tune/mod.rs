//! Reshapes a query of very wide rows, so that DuckDB runs it faster.
//!
//! The result gives the same rows, but no longer shows where each column comes from. So it is only
//! ever run, and never analysed.

mod structs;
mod windows;

use super::tree::{Body, Query, Select, Source};
use super::types::Type;
use windows::Ctes;

/// Counted in scalars, with each field of a struct.
const WIDE_ROW: usize = 100;

pub fn query(whole: &mut Query) {
    // If the result is narrow, DuckDB drops most columns before it sorts them.
    if matches!(&whole.body, Body::Select(select) if width(select) >= WIDE_ROW) {
        with_ctes(whole, &mut 0);
    }
}

/// `serial` numbers the `WITH` queries that are added.
fn with_ctes(whole: &mut Query, serial: &mut usize) {
    if whole.is_recursive {
        return;
    }
    let mut ctes = Ctes::default();
    for (name, mut inner) in std::mem::take(&mut whole.ctes) {
        if inner.ctes.is_empty() {
            body(&mut inner, Some(&name), &mut ctes, serial);
        } else {
            with_ctes(&mut inner, serial);
        }
        ctes.all.push((name, inner));
    }
    body(whole, None, &mut ctes, serial);
    whole.ctes = ctes.all;
}

/// `name` is the query's, if it is to follow `ctes`.
fn body(query: &mut Query, name: Option<&str>, ctes: &mut Ctes, serial: &mut usize) {
    let Body::Select(select) = &mut query.body else { return };
    if let Some(Source::Query { query: inner, .. }) = &mut select.from {
        with_ctes(inner, serial);
    }
    if select.group_by.is_some() || select.is_distinct || !query.order.is_empty() || query.limit.is_some() {
        return;
    }
    select.outputs.iter_mut().for_each(|output| structs::compute_once(&mut output.value));
    *serial += 1;
    if width(select) >= WIDE_ROW
        && let Some(narrowed) = ctes.with_narrow_windows(select, name, *serial)
    {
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
