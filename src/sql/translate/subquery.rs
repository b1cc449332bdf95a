//! Subqueries that give a value.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, ValueTableMode,
    visit_expressions,
};

use super::calls::{function_name, plain_arguments};
use super::from::Scope;
use super::outputs::packed;
use super::query::Shape;
use super::templates::{Failing, Template, expand};
use super::{Result, Translator, lower};

impl Translator {
    /// DuckDB runs each correlated subquery as a join. The two forms that fill event pipelines need none.
    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result {
        let is_bare = query.with.is_none()
            && query.order_by.is_none()
            && query.limit_clause.is_none()
            && query.pipe_operators.is_empty();
        if let (SetExpr::Select(select), true) = (&*query.body, is_bare)
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && (select.distinct.is_none() && select.having.is_none() && select.qualify.is_none())
        {
            if select.from.is_empty()
                && select.selection.is_none()
                && select.value_table_mode == Some(ValueTableMode::AsStruct)
                && !aggregates(select)
            {
                self.scopes.push(Scope::default());
                let outputs = self.outputs(&select.projection);
                self.scopes.pop();
                return Ok(packed(&outputs?));
            }
            if let Some(text) = self.lookup(select)? {
                return Ok(text);
            }
        }
        Ok(format!("({})", self.query(query, Shape::Value)?))
    }

    /// `(SELECT value.x FROM UNNEST(params) WHERE key = 'y')`, where every name is the element's.
    fn lookup(&mut self, select: &Select) -> Result<Option<String>> {
        let (
            [SelectItem::UnnamedExpr(result) | SelectItem::ExprWithAlias { expr: result, .. }],
            [TableWithJoins { relation, joins }],
            Some(condition),
        ) = (&select.projection[..], &select.from[..], &select.selection)
        else {
            return Ok(None);
        };
        let TableFactor::UNNEST { alias, array_exprs, with_offset: false, .. } = relation else { return Ok(None) };
        let element = "_downriver_element";
        let mut names = Vec::from_iter(["key", "value"].map(|field| (field.to_owned(), format!("{element}.{field}"))));
        names.extend(alias.iter().map(|alias| (lower(&alias.name), element.to_owned())));
        let is_foreign = |part: &Expr| match part {
            Expr::Identifier(name) => !names.iter().any(|(own, _)| *own == lower(name)),
            Expr::CompoundIdentifier(path) => !names.iter().any(|(own, _)| *own == lower(&path[0])),
            Expr::Function(call) => plain_arguments(call).is_none(),
            _ => matches!(
                part,
                Expr::Subquery(_)
                    | Expr::Exists { .. }
                    | Expr::In { target: sqlparser::ast::InTarget::Subquery(_), .. }
            ),
        };
        if !joins.is_empty()
            || select.value_table_mode.is_some()
            || aggregates(select)
            || has_any(result, is_foreign)
            || has_any(condition, is_foreign)
        {
            return Ok(None);
        }
        let array = self.expression(&array_exprs[0])?;
        let (condition, result) =
            self.binding(names, |own| Result::Ok((own.expression(condition)?, own.value(result)?)))?;
        let found = format!("list_filter({array}, lambda {element}: {condition})");
        let results = format!("list_transform({found}, lambda {element}: {result})");
        Ok(Some(expand("_only_element", &[found, results], Failing::Raises)))
    }
}

fn has_any(within: &impl sqlparser::ast::Visit, is_meant: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(within, |part| if is_meant(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn aggregates(select: &Select) -> bool {
    has_any(&select.projection, |part| {
        let Expr::Function(call) = part else { return false };
        Template::of(&function_name(call), plain_arguments(call).map_or(1, |arguments| arguments.len()))
            .is_some_and(Template::is_aggregate)
    })
}
