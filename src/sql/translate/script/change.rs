//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`. Each value takes the type of its column.

use crate::sql::translate::resolve::{Resolver, TableColumn, table_id, table_name};
use crate::sql::translate::syntax::{self, Assignment, Change, MergeAction, MergeCase, Rows, SourceForm, When};
use crate::sql::translate::tree::{Expr, Source};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Result, Translator, finished, finished_query, finished_source};
use crate::sql::{comma_list, identifier};

/// The places of a statement's two tables among its ranges.
const TARGET: usize = 0;
const SOURCE: usize = 1;

impl Translator<'_> {
    pub(super) fn change(&mut self, change: &Change) -> Result<String> {
        self.resolver.in_statement(|resolver| match change {
            Change::Insert { table, columns, rows } => insert(resolver, table, columns, rows),
            Change::Delete { target, filter } => {
                let target = finished_source(resolver.source(target)?);
                let filter = filter.as_ref().map(|filter| resolver.condition(filter)).transpose()?;
                Ok(format!("DELETE FROM {target} WHERE {}", filter.map_or_else(|| "true".to_owned(), finished)))
            }
            Change::Update { target: written, assignments, from, filter } => {
                let target = finished_source(resolver.source(written)?);
                let from = from.as_ref().map(|from| resolver.source(from).map(bracketed)).transpose()?;
                let filter = finished(resolver.condition(filter)?);
                let set = assigned(resolver, written, assignments)?;
                Ok(match from {
                    None => format!("UPDATE {target} SET {set} WHERE {filter}"),
                    // Like BigQuery's UPDATE, this fails if a row is matched twice.
                    Some(from) => {
                        format!("MERGE INTO {target} USING {from} ON {filter} WHEN MATCHED THEN UPDATE SET {set}")
                    }
                })
            }
            Change::Merge { target, source, on, cases } => {
                let [into, using] = [resolver.source(target)?, resolver.source(source)?].map(bracketed);
                let mut text = format!("MERGE INTO {into} USING {using} ON {}", finished(resolver.condition(on)?));
                for case in cases {
                    let work = |resolver: &mut Resolver<'_>| merge_case(resolver, target, case);
                    text += &match case.when {
                        When::Matched => work(resolver)?,
                        When::OnlyInSource => resolver.with_only_range(SOURCE, work)?,
                        When::OnlyInTarget => resolver.with_only_range(TARGET, work)?,
                    };
                }
                Ok(text)
            }
        })
    }
}

fn bracketed(source: Source) -> String {
    if matches!(source, Source::Join { .. }) {
        format!("({})", finished_source(source))
    } else {
        finished_source(source)
    }
}

fn path_of(target: &syntax::Source) -> &[String] {
    if let SourceForm::Table(path) = &target.form { path } else { &[] }
}

/// The named columns of a table, or all of them. It is empty for all of a table that is not known.
fn columns_of(resolver: &mut Resolver<'_>, table: &[String], names: &[String]) -> Result<Vec<TableColumn>> {
    let Some(all) = resolver.table_columns(&table_id(table)) else {
        return Ok(names.iter().map(|name| TableColumn::new(name, Type::Unknown)).collect());
    };
    let named = |name: &String| match all.iter().find(|column| column.name.eq_ignore_ascii_case(name)) {
        Some(column) => Ok(column.clone()),
        None => resolver.invalid(format!("{} has no column {name}", table_id(table))),
    };
    if names.is_empty() { Ok(all.to_vec()) } else { names.iter().map(named).collect() }
}

fn column_list(names: &[String]) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!(" ({})", comma_list(names.iter().map(|name| identifier(name))))
    }
}

fn stored(resolver: &mut Resolver<'_>, value: Expr, data_type: &Type) -> Result<Expr> {
    let value = resolver.coerce(value, data_type)?;
    resolver.as_stored(value)
}

/// `None` stands for `DEFAULT`.
fn row(resolver: &mut Resolver<'_>, columns: &[TableColumn], values: Vec<Option<Expr>>) -> Result<String> {
    if !columns.is_empty() && columns.len() != values.len() && resolver.unknown_table.is_none() {
        return resolver.invalid(format!("the row needs {}", crate::wording::count(columns.len(), "value")));
    }
    let mut texts = Vec::new();
    for (place, value) in values.into_iter().enumerate() {
        let data_type = columns.get(place).map_or(&Type::Unknown, |column| &column.data_type);
        texts.push(
            value.map_or_else(|| Ok("DEFAULT".to_owned()), |value| stored(resolver, value, data_type).map(finished))?,
        );
    }
    Ok(format!("({})", texts.join(", ")))
}

fn written_row(
    resolver: &mut Resolver<'_>,
    columns: &[TableColumn],
    values: &[Option<syntax::Expr>],
) -> Result<String> {
    let values = values.iter().map(|value| value.as_ref().map(|value| resolver.expression(value)).transpose());
    let values = values.collect::<Result<_>>()?;
    row(resolver, columns, values)
}

fn insert(resolver: &mut Resolver<'_>, table: &[String], names: &[String], rows: &Rows) -> Result<String> {
    let columns = columns_of(resolver, table, names)?;
    let rows = match rows {
        Rows::Values(rows) => {
            let rows = rows.iter().map(|values| written_row(resolver, &columns, values)).collect::<Result<Vec<_>>>()?;
            format!("VALUES {}", rows.join(", "))
        }
        Rows::Query(query) => {
            let mut rows = resolver.query(query)?;
            if rows.heading.is_value && columns.len() != 1 {
                rows = resolver.as_columns(rows)?;
            }
            if !rows.heading.is_open && !columns.is_empty() {
                rows =
                    resolver.with_types(rows, &Vec::from_iter(columns.into_iter().map(|column| column.data_type)))?;
            }
            finished_query(resolver.with_stored_values(rows)?.query)
        }
    };
    Ok(format!("INSERT INTO {}{} {rows}", table_name(table), column_list(names)))
}

fn merge_case(resolver: &mut Resolver<'_>, target: &syntax::Source, case: &MergeCase) -> Result<String> {
    let condition = case.condition.as_ref().map(|condition| resolver.condition(condition)).transpose()?;
    let condition = condition.map(|condition| format!(" AND {}", finished(condition))).unwrap_or_default();
    let action = match &case.action {
        MergeAction::Delete => "DELETE".to_owned(),
        MergeAction::Update(assignments) => format!("UPDATE SET {}", assigned(resolver, target, assignments)?),
        MergeAction::Insert(names, values) => {
            let columns = columns_of(resolver, path_of(target), names)?;
            let row = match (values, resolver.visible_values()) {
                (Some(values), _) => written_row(resolver, &columns, values)?,
                (None, all) if all.is_empty() => "(NULL)".to_owned(),
                (None, all) => row(resolver, &columns, all.into_iter().map(Some).collect())?,
            };
            format!("INSERT{} VALUES {row}", column_list(names))
        }
    };
    Ok(format!("\nWHEN {}{condition} THEN {action}", case.when))
}

fn assigned(resolver: &mut Resolver<'_>, target: &syntax::Source, assignments: &[Assignment]) -> Result<String> {
    let mut columns: Vec<(String, Expr)> = Vec::new();
    for Assignment { path, value } in assignments {
        let is_qualified = path.len() > 1 && target.name().is_some_and(|name| name.eq_ignore_ascii_case(&path[0]));
        let (name, fields) = path[usize::from(is_qualified)..].split_first().expect("a path has a name");
        let value = resolver.expression(value)?;
        let old = match columns.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(place) => columns.remove(place).1,
            None => resolver.with_only_range(TARGET, |resolver| resolver.column_of_range(name))?,
        };
        columns.push((name.clone(), with_field(resolver, old, fields, value)?));
    }
    Ok(comma_list(columns.into_iter().map(|(name, value)| format!("{} = {}", identifier(&name), finished(value)))))
}

/// `old` with `value` at the end of a path of fields.
fn with_field(resolver: &mut Resolver<'_>, old: Expr, fields: &[String], value: Expr) -> Result<Expr> {
    let data_type = old.data_type.clone();
    let (Some((name, rest)), Type::Struct(all)) = (fields.split_first(), &data_type) else {
        return stored(resolver, value, &data_type);
    };
    resolver.field(old.clone(), name)?;
    resolver.each_field(old, &data_type, &mut |resolver, place, field| match all[place].is_named(name) {
        true => with_field(resolver, field, rest, value.clone()),
        false => Ok(field),
    })
}
