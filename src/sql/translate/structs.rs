//! Where several structs share a type, BigQuery matches their fields by place, and DuckDB by name.
//! DuckDB goes by place only for a struct whose fields have no names.

use sqlparser::ast::{Expr, SelectItem, SetExpr};

use super::expression::implied_name;
use super::lower;

fn bare(value: &Expr) -> &Expr {
    match value {
        Expr::Named { expr, .. } | Expr::Nested(expr) => bare(expr),
        _ => value,
    }
}

/// The fields of a struct that is written out, and has no types given.
fn fields_of(expression: &Expr) -> Option<&[Expr]> {
    match bare(expression) {
        Expr::Struct { values, fields } if fields.is_empty() => Some(values),
        _ => None,
    }
}

/// Whether to match `own` with `first` by name would go wrong, as far as their text shows.
fn is_named_otherwise(own: &Expr, first: &Expr) -> bool {
    let Some(fields) = fields_of(own) else { return false };
    let name = |field: &Expr| implied_name(field).map(lower);
    match fields_of(first) {
        Some(others) => {
            fields.iter().zip(others).any(|(own, other)| name(own) != name(other) || is_named_otherwise(own, other))
        }
        None => {
            fields.iter().any(|field| name(field).is_none()) && !matches!(bare(first), Expr::Value(_) | Expr::Tuple(_))
        }
    }
}

fn without_names(expression: &Expr) -> Expr {
    match fields_of(expression) {
        Some(fields) => Expr::Tuple(fields.iter().map(without_names).collect()),
        None => bare(expression).clone(),
    }
}

/// `own` as it must be written to take the fields' names from `first`. `None` if it can stay as it is.
pub fn by_place(own: &Expr, first: &Expr) -> Option<Expr> {
    (!std::ptr::eq(own, first) && is_named_otherwise(own, first)).then(|| without_names(own))
}

/// The same for each column of a later branch of a set operation.
pub fn branch_by_place(own: &SetExpr, mut first: &SetExpr) -> Option<SetExpr> {
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let (SetExpr::Select(own), SetExpr::Select(first)) = (own, first) else { return None };
    let mut changed = None;
    for (place, (item, first)) in own.projection.iter().zip(&first.projection).enumerate() {
        use SelectItem::{ExprWithAlias, UnnamedExpr};
        // After a star, the places are not known.
        let (
            UnnamedExpr(value) | ExprWithAlias { expr: value, .. },
            UnnamedExpr(first) | ExprWithAlias { expr: first, .. },
        ) = (item, first)
        else {
            break;
        };
        if let Some(value) = by_place(value, first)
            && let UnnamedExpr(old) | ExprWithAlias { expr: old, .. } =
                &mut changed.get_or_insert_with(|| own.clone()).projection[place]
        {
            *old = value;
        }
    }
    changed.map(SetExpr::Select)
}
