//! Where DuckDB's SQL relies on the order in which its input rows are stored. Works on tokens, so it
//! also covers macros and SQL that does not parse.

use std::ops::Range;

use super::functions::lists;
use super::references::cte_body;
use super::tokens::{self, Token};

/// Aggregates whose result follows the order of their input, unless the call sorts it.
const ORDERED_AGGREGATES: &str = "first last arbitrary any_value list array_agg string_agg group_concat listagg \
    json_group_array json_group_object variant_group_array variant_group_object";
const POSITIONAL_WINDOWS: &str = "row_number lag lead first_value last_value nth_value ntile fill";
/// Functions of a list that give the same for any order of it.
const IGNORES_ORDER: &str = "list_sort array_sort list_reverse_sort len length array_length list_unique";

/// The parts of the text whose tables are read in order: each query that relies on it, and the CTEs
/// that such a query names.
pub fn relying_queries(all: &[Token]) -> Vec<Range<usize>> {
    let mut queries: Vec<Range<usize>> = Vec::new();
    for index in 0..all.len() {
        if !queries.iter().any(|query| query.contains(&index)) && relies_on_order(all, index) {
            // `ARRAY(SELECT …)` relies on the order of its own query.
            let within = if all[index].is("array") { index + 2 } else { index };
            queries.push(query_around(all, within));
        }
    }
    if queries.is_empty() {
        return queries;
    }
    let starts_cte = |index: &usize| all[index - 1].is_any(&["with", "recursive", ","]);
    let mut ctes: Vec<(usize, usize)> =
        (1..all.len()).filter(starts_cte).filter_map(|name| Some((name, cte_body(all, name)?))).collect();
    let mut next = 0;
    while let Some(query) = queries.get(next).cloned() {
        let is_named = |(name, _): &mut (usize, usize)| {
            all[query.clone()].iter().any(|word| word.value.eq_ignore_ascii_case(&all[*name].value))
        };
        queries.extend(ctes.extract_if(.., is_named).map(|(_, body)| body..tokens::closing(all, body)));
        next += 1;
    }
    queries.into_iter().map(|query| tokens::extent(&all[query])).collect()
}

fn relies_on_order(all: &[Token], index: usize) -> bool {
    let token = &all[index];
    let next_is = |words: &[&str]| all.get(index + 1).is_some_and(|next| next.is_any(words));
    let is_keyword = index == 0 || !all[index - 1].is_any(&[".", "as"]);
    if token.is_any(&["limit", "offset", "fetch"]) && is_keyword {
        let level = level_around(all, index);
        let is_in_exists = level.start > 1 && all[level.start - 2].is("exists");
        !(is_sorted(&all[level]) || is_in_exists || token.is("limit") && next_is(&["0"]))
    } else if token.is("distinct") && next_is(&["on"]) {
        !is_sorted(&all[level_around(all, index)])
    } else if tokens::is_call(all, index) && !token.is("repeatable") {
        call_relies_on_order(all, index)
    } else {
        token.is_any(&["rowid", "repeatable"]) || token.is("positional") && next_is(&["join"])
    }
}

fn call_relies_on_order(all: &[Token], index: usize) -> bool {
    let name = all[index].value.to_ascii_lowercase();
    let arguments = tokens::inside(all, index + 1);
    if name == "array" {
        return starts_query(arguments) && !is_sorted(arguments);
    }
    let mut after = tokens::closing(all, index + 1) + 1;
    loop {
        match all.get(after..).unwrap_or_default() {
            [word, open, ..] if word.is("filter") && open.is("(") => after = tokens::closing(all, after + 1) + 1,
            [word, ..] if word.is_any(&["ignore", "respect", "nulls"]) => after += 1,
            _ => break,
        }
    }
    let is_ordered = lists(ORDERED_AGGREGATES, &name) && !is_sorted(arguments);
    match all.get(after) {
        Some(word) if word.is("within") => false,
        Some(word) if word.is("over") => {
            let window = window_at(all, after + 1);
            let is_positional = lists(POSITIONAL_WINDOWS, &name) && !is_sorted(arguments);
            !sorts_by_a_column(&window) && (is_ordered || is_positional || window.iter().any(|word| word.is("rows")))
        }
        _ => {
            let is_argument_of = |names| index > 1 && all[index - 1].is("(") && lists(names, &all[index - 2].value);
            is_ordered && !(lists("list array_agg", &name) && is_argument_of(IGNORES_ORDER))
        }
    }
}

/// The window that starts at `index`, with the named windows that it builds on.
fn window_at(all: &[Token], index: usize) -> Vec<Token> {
    let mut part = match all.get(index) {
        Some(open) if open.is("(") => tokens::inside(all, index),
        _ => all.get(index..=index).unwrap_or_default(),
    };
    let query = query_around(all, index.min(all.len() - 1));
    let mut definitions: Vec<usize> = (index + 1..query.end).filter(|name| cte_body(all, *name).is_some()).collect();
    let mut window = part.to_vec();
    while let Some(base) = part.first()
        && let Some(found) = definitions.iter().position(|name| all[*name].value == base.value)
    {
        part = tokens::inside(all, definitions.remove(found) + 2);
        window.extend_from_slice(part);
    }
    window
}

/// Whether `ORDER BY` stands in it outside any brackets.
fn is_sorted(level: &[Token]) -> bool {
    let mut index = 0;
    while let Some(token) = level.get(index) {
        if token.is("order") {
            return true;
        }
        index = 1 + if token.opens() { tokens::closing(level, index) } else { index };
    }
    false
}

/// `ORDER BY (SELECT NULL)` is the usual way to number rows as they come.
fn sorts_by_a_column(window: &[Token]) -> bool {
    let mut keys = window.iter().skip_while(|word| !word.is("order")).take_while(|word| !word.is("rows"));
    is_sorted(window) && keys.any(|word| word.is_name() && !word.is_any(&["order", "by", "select", "null", "true"]))
}

/// The tokens within the innermost brackets that hold `index`.
fn level_around(all: &[Token], index: usize) -> Range<usize> {
    let mut depth = 0_usize;
    for open in (0..index).rev() {
        if all[open].closes() {
            depth += 1;
        } else if all[open].opens() && depth == 0 {
            return open + 1..tokens::closing(all, open).max(index + 1);
        } else if all[open].opens() {
            depth -= 1;
        }
    }
    0..all.len()
}

fn starts_query(level: &[Token]) -> bool {
    let first = level.iter().find(|token| !token.is("("));
    first.is_some_and(|word| word.is_any(&["select", "from", "with", "pivot", "unpivot", "values", "table"]))
}

fn query_around(all: &[Token], index: usize) -> Range<usize> {
    let mut level = level_around(all, index);
    // `((SELECT …) + first(x))` starts as a query does, and is an expression of the query around it.
    let is_query =
        |level: &[Token]| starts_query(level) && (!level[0].is("(") || all[index].is_any(&["limit", "offset"]));
    while level.start > 0 && !is_query(&all[level.clone()]) {
        level = level_around(all, level.start - 1);
    }
    level
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::Dialect;
    use crate::sql::references::References;

    #[track_caller]
    fn check(sql: &str, expected: &str) {
        let all = tokens::tokenize(sql, Dialect::DuckDb).unwrap();
        let queries = relying_queries(&all);
        let mut tables = References::in_tokens(&all, Dialect::DuckDb).tables;
        tables.retain(|table| queries.iter().any(|query| query.contains(&table.range.start)));
        assert_eq!(Vec::from_iter(tables.iter().map(|table| table.id.as_str())).join(" "), expected, "{sql}");
    }

    #[test]
    fn finds_the_tables_that_are_read_in_order() {
        check("select upper(first(x)) filter (y > 1) from a", "a");
        check("select (select x from a limit 1), y from b", "a");
        check("with c as (from a), d as (from b) select (select list(x) from c) from d", "a");
        check("select lag(x) over w from a window v as (partition by k), w as (v)", "a");
        check("select sum(x) over (rows 2 preceding) from a", "a");
        check("select distinct on (k) k, x from a", "a");
        check("from a positional join b", "a b");
        check("select length(first(x)) from a", "a");
        check("select row_number() over (order by (select null)) from a", "a");
        check("from a using sample reservoir(4 rows) repeatable (1)", "a");
        check("pivot a on k using last(x)", "a");
    }

    #[test]
    fn passes_over_what_sorts_or_needs_no_order() {
        check("select first(x order by t), list_sort(list(x)), sum(x) over () from a order by 1 limit 3", "");
        check("select lag(x) over w from a window v as (order by t), w as (v)", "");
        check("select array(select x from unnest(l) u(x)) from a where exists (from b limit 1)", "");
    }
}
