//! Structs of many computed fields, such as an event's parameters.

use crate::sql::translate::tree::{Expr, Form, range_name};
use crate::sql::translate::types::Type;

/// Counted in computed fields.
const COSTLY_STRUCT: usize = 16;

/// For a later filter on one field, DuckDB computes the whole struct again, unless it takes it for random.
pub fn compute_once(value: &mut Expr) {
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
