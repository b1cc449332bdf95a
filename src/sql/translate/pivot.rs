//! `PIVOT` and `UNPIVOT`.

use sqlparser::ast::{Expr, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor, Value};

use super::literals::{constant_integer, constant_text};
use super::{Result, Translator, joined, quoted};
use crate::sql::{identifier, literal};

/// The name that BigQuery gives the column for a value.
fn column_for(value: &ExprWithAlias) -> Option<String> {
    match (&value.alias, constant_integer(&value.expr), &value.expr) {
        (Some(alias), ..) => Some(alias.value.clone()),
        (_, Some(number @ 0..), _) => Some(format!("_{number}")),
        (_, Some(number), _) => Some(format!("minus_{}", number.unsigned_abs())),
        (_, _, Expr::Value(own)) if matches!(own.value, Value::Boolean(_) | Value::Null) => {
            Some(own.to_string().to_uppercase())
        }
        _ => constant_text(&value.expr),
    }
}

impl Translator {
    /// `source` is the translated table. The columns of the rows that remain are those that no clause names.
    pub(super) fn pivot(&mut self, factor: &TableFactor, source: &str) -> Result {
        let TableFactor::Pivot {
            aggregate_functions, value_column, value_source: PivotValueSource::List(values), ..
        } = factor
        else {
            return self.refuse(factor, "this PIVOT");
        };
        let [key] = value_column.as_slice() else { return self.refuse(factor, "this PIVOT") };
        let mut named = Vec::new();
        let _ = sqlparser::ast::visit_expressions(&(aggregate_functions.clone()), |part| note_column(part, &mut named));
        let _ = sqlparser::ast::visit_expressions(key, |part| note_column(part, &mut named));
        let key = self.expression(key)?;
        let mut columns = Vec::new();
        for value in values {
            let Some(name) = column_for(value) else {
                return self.refuse(&value.expr, "a value of PIVOT with no name");
            };
            let filter = format!("{key} IS NOT DISTINCT FROM {}", self.expression(&value.expr)?);
            for ExprWithAlias { expr, alias } in aggregate_functions {
                let name = alias
                    .as_ref()
                    .map_or_else(|| name.clone(), |alias| format!("{}_{}", alias.value, name.trim_start_matches('_')));
                columns.push(format!("{} AS {}", self.filtered_aggregate(expr, &filter)?, identifier(&name)));
            }
        }
        let named = joined(&named, |name| Ok(literal(name)))?;
        // With no column left to group by, `COLUMNS` would be an error.
        let others = format!("COLUMNS(lambda name: lower(name) NOT IN ({named}))");
        let rows = format!("(SELECT 0 AS _downriver_all, * FROM {source})");
        Ok(format!(
            "(SELECT * EXCLUDE (_downriver_all) FROM (SELECT {others}, {} FROM {rows} GROUP BY ALL))",
            columns.join(", ")
        ))
    }

    pub(super) fn unpivot(&mut self, factor: &TableFactor, source: &str) -> Result {
        let TableFactor::Unpivot { value: Expr::Identifier(value), name, columns, null_inclusion, .. } = factor else {
            return self.refuse(factor, "UNPIVOT of several columns at once");
        };
        let columns = joined(columns, |column| match (&column.expr, &column.alias) {
            (Expr::Identifier(own), alias) => {
                Ok(format!("{} AS {}", quoted(own), literal(&alias.as_ref().unwrap_or(own).value)))
            }
            _ => self.refuse(factor, "this UNPIVOT"),
        })?;
        let nulls = if *null_inclusion == Some(NullInclusion::IncludeNulls) { "INCLUDE" } else { "EXCLUDE" };
        let [value, name] = [value, name].map(quoted);
        // BigQuery gives the value before its name.
        Ok(format!(
            "(SELECT * EXCLUDE ({name}), {name} FROM {source} UNPIVOT {nulls} NULLS ({value} FOR {name} IN ({columns})))"
        ))
    }
}

fn note_column(part: &Expr, named: &mut Vec<String>) -> std::ops::ControlFlow<()> {
    match part {
        Expr::Identifier(name) => named.push(super::lower(name)),
        Expr::CompoundIdentifier(path) => named.extend(path.iter().take(2).map(super::lower)),
        _ => {}
    }
    std::ops::ControlFlow::Continue(())
}
