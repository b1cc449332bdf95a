//! The statements that change rows, and those that make or drop tables and functions.

use sqlparser::ast::{
    Assignment, AssignmentTarget, CreateFunctionBody, DataType, FromTable, MergeAction, MergeInsertKind,
    MergeUpdateKind, ObjectName, Statement, TableObject, UpdateTableFromKind,
};
use sqlparser::parser::Parser;

use super::from::{Scope, object_name, parts, table_name};
use super::query::Shape;
use super::{PARAMETER, Result, Translator, clause, joined, lower, quoted};
use crate::sql::references::dotted_name;
use crate::sql::tokens::{self, Token};

fn column_list(columns: &[ObjectName]) -> Result {
    Ok(if columns.is_empty() {
        String::new()
    } else {
        format!(" ({})", joined(columns, |name| Ok(object_name(name)))?)
    })
}

fn schema_for(path: &[impl AsRef<str>]) -> Option<String> {
    let schema = table_name(path.get(path.len().checked_sub(2)?..path.len() - 1)?);
    (!schema.is_empty()).then(|| format!("CREATE SCHEMA IF NOT EXISTS {schema}"))
}

impl Translator {
    pub(super) fn change(&mut self, sql: &str) -> Result {
        let statement = self.parse(sql, Parser::parse_statement)?;
        self.scopes.push(Scope::default());
        let result = self.change_in_scope(&statement);
        self.scopes.pop();
        result
    }

    fn change_in_scope(&mut self, statement: &Statement) -> Result {
        Ok(match statement {
            Statement::Query(query) => self.query(query, Shape::Table)?,
            Statement::Insert(insert) => {
                let (TableObject::TableName(name), Some(rows)) = (&insert.table, &insert.source) else {
                    return self.refuse(statement, "this INSERT");
                };
                format!(
                    "INSERT INTO {}{} {}",
                    object_name(name),
                    column_list(&insert.columns)?,
                    self.query(rows, Shape::Columns)?
                )
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(table) | FromTable::WithoutKeyword(table)) = &delete.from;
                format!(
                    "DELETE FROM {}{}",
                    self.from(table)?,
                    clause("WHERE", delete.selection.as_ref().map(|condition| self.expression(condition)))?
                )
            }
            Statement::Update(update) => {
                let table = self.joins(&update.table)?;
                let from = update.from.as_ref().map(
                    |(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| self.from(from),
                );
                let from = from.transpose()?;
                let assignments = self.assignments(&update.assignments)?;
                let condition = update
                    .selection
                    .as_ref()
                    .map_or_else(|| Ok("true".to_owned()), |condition| self.expression(condition))?;
                match from {
                    None => format!("UPDATE {table} SET {assignments} WHERE {condition}"),
                    // Like BigQuery's UPDATE, this fails if a row is matched twice.
                    Some(from) => format!(
                        "MERGE INTO {table} USING {from} ON {condition} WHEN MATCHED THEN UPDATE SET {assignments}"
                    ),
                }
            }
            Statement::Merge(merge) => {
                let mut text = format!(
                    "MERGE INTO {} USING {} ON {}",
                    self.table(&merge.table)?,
                    self.table(&merge.source)?,
                    self.expression(&merge.on)?
                );
                for case in &merge.clauses {
                    let condition = clause("AND", case.predicate.as_ref().map(|condition| self.expression(condition)))?;
                    text +=
                        &format!("\nWHEN {}{condition} THEN {}", case.clause_kind, self.merge_action(&case.action)?);
                }
                text
            }
            other => return self.refuse(other, other),
        })
    }

    fn merge_action(&mut self, action: &MergeAction) -> Result {
        match action {
            MergeAction::Delete { .. } => return Ok("DELETE".to_owned()),
            MergeAction::Update(update) => {
                if let MergeUpdateKind::Set(assignments) = &update.kind {
                    return Ok(format!("UPDATE SET {}", self.assignments(assignments)?));
                }
            }
            MergeAction::Insert(insert) => match &insert.kind {
                MergeInsertKind::Row if insert.columns.is_empty() => return Ok("INSERT".to_owned()),
                MergeInsertKind::Values(values) if values.rows.len() == 1 => {
                    let values = joined(&values.rows[0].content, |value| self.value(value))?;
                    return Ok(format!("INSERT{} VALUES ({values})", column_list(&insert.columns)?));
                }
                _ => {}
            },
            MergeAction::DoNothing { .. } => {}
        }
        self.refuse(action, action)
    }

    fn assignments(&mut self, assignments: &[Assignment]) -> Result {
        joined(assignments, |assignment| {
            let path =
                if let AssignmentTarget::ColumnName(name) = &assignment.target { parts(name) } else { Vec::new() };
            match &path[..] {
                [column] => Ok(format!("{} = {}", quoted(column), self.value(&assignment.value)?)),
                [table, column] if self.is_in_from(&lower(table)) => {
                    Ok(format!("{} = {}", quoted(column), self.value(&assignment.value)?))
                }
                _ => self.refuse(assignment, "an assignment to a struct's field"),
            }
        })
    }

    /// `CREATE`, `DROP` or `TRUNCATE`. `None` for a form that is not translated.
    pub(super) fn definition(&mut self, sql: &str, words: &[Token]) -> Result<Option<Vec<String>>> {
        let keywords = [
            "create",
            "drop",
            "truncate",
            "or",
            "replace",
            "temp",
            "temporary",
            "table",
            "view",
            "schema",
            "function",
            "if",
            "not",
            "exists",
        ];
        let (head, rest) = words.split_at(words.iter().take_while(|word| word.is_any(&keywords)).count());
        let has = |text: &str| head.iter().any(|word| word.is(text));
        if has("create") && has("function") {
            return if has("table") { Ok(None) } else { self.function(&sql[tokens::extent(words)]) };
        }
        let name = dotted_name(rest);
        let path = Vec::from_iter(name.iter().step_by(2).map(|part| &part.value));
        let rest = &rest[name.len()..];
        let start = Vec::from_iter(head.iter().map(|word| word.value.to_uppercase())).join(" ");
        if path.is_empty() || head.len() < 2 || !["table", "view", "schema", "function"].into_iter().any(has) {
            return Ok(None);
        }
        if !has("create") {
            return Ok((rest.is_empty() && !has("schema")).then(|| vec![format!("{start} {}", table_name(&path))]));
        }
        let columns =
            rest.first().filter(|first| first.is("(")).map(|_| &rest[..=tokens::closing(rest, 0)]).unwrap_or_default();
        let mut end = 0;
        let rest = &rest[columns.len()..];
        while rest.get(end).is_some_and(|word| !word.is("as")) {
            end = 1 + if rest[end].opens() { tokens::closing(rest, end) } else { end };
        }
        if rest[..end].first().is_some_and(|first| !first.is_any(&["partition", "cluster", "options"])) {
            return Ok(None);
        }
        self.passed_over.extend((end > 0).then_some("table options"));
        if has("schema") {
            return Ok(Some(vec![format!("CREATE SCHEMA IF NOT EXISTS {}", table_name(&path[path.len() - 1..]))]));
        }
        let body = match (columns, rest.get(end + 1..)) {
            ([], Some(query)) => format!("AS {}", self.change(&sql[tokens::extent(query)])?),
            ([_, ..], None) => self.columns(&sql[tokens::extent(columns)])?,
            _ => return Ok(None),
        };
        Ok(Some(schema_for(&path).into_iter().chain([format!("{start} {} {body}", table_name(&path))]).collect()))
    }

    fn columns(&mut self, sql: &str) -> Result {
        let (columns, keys) = self.parse(sql, Parser::parse_columns)?;
        self.passed_over.extend((!keys.is_empty()).then_some("keys"));
        let columns = joined(&columns, |column| {
            let mut text = format!("{} {}", quoted(&column.name), self.data_type(&column.data_type)?);
            for option in column.options.iter().map(|option| &option.option) {
                match option {
                    sqlparser::ast::ColumnOption::NotNull => text += " NOT NULL",
                    sqlparser::ast::ColumnOption::Default(value) => text += &format!(" DEFAULT {}", self.value(value)?),
                    sqlparser::ast::ColumnOption::Options(_) => drop(self.passed_over.insert("table options")),
                    other => return self.refuse(column, other),
                }
            }
            Ok(text)
        })?;
        Ok(format!("({columns})"))
    }

    fn function(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let Statement::CreateFunction(function) = self.parse(sql, Parser::parse_statement)? else { return Ok(None) };
        let (Some(CreateFunctionBody::AsBeforeOptions { body, .. } | CreateFunctionBody::AsAfterOptions(body)), None) =
            (&function.function_body, &function.language)
        else {
            return self
                .refuse(&function.name, format!("the function {}, which is not written in SQL,", function.name));
        };
        // A struct keeps its own type, which DuckDB would cast by the fields' names.
        let cast = |own: &Self, text: String, data_type: &DataType| match data_type {
            DataType::AnyType => Ok(text),
            _ => own
                .data_type(data_type)
                .map(|target| if target.starts_with("STRUCT") { text } else { format!("CAST({text} AS {target})") }),
        };
        // A subquery in the body could capture an argument's names, so those are bound outside it.
        let value = if body.to_string().to_uppercase().contains("SELECT") { "_value" } else { "" };
        let mut names = Vec::new();
        let mut parameters = Vec::new();
        for (index, parameter) in function.args.iter().flatten().enumerate() {
            parameters.push(format!("{PARAMETER}{index}"));
            names.push((
                parameter.name.as_ref().map(lower).unwrap_or_default(),
                cast(self, parameters[index].clone() + value, &parameter.data_type)?,
            ));
        }
        let mut body = self.binding(names, |own| own.value(body))?;
        if !value.is_empty() && !parameters.is_empty() {
            body = format!(
                "(SELECT {body} FROM (SELECT {}))",
                joined(&parameters, |name| Ok(format!("{name} AS {name}{value}")))?
            );
        }
        if let Some(sqlparser::ast::FunctionReturnType::DataType(data_type)) = &function.return_type {
            body = cast(self, body, data_type)?;
        }
        let path = Vec::from_iter(parts(&function.name).iter().map(lower));
        self.temporary_functions.extend(function.temporary.then(|| path.join(".")));
        let temporary = if function.temporary { "TEMP " } else { "" };
        let statement =
            format!("CREATE OR REPLACE {temporary}MACRO {}({}) AS {body}", table_name(&path), parameters.join(", "));
        Ok(Some(schema_for(&path).into_iter().chain([statement]).collect()))
    }
}
