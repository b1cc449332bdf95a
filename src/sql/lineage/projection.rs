//! Resolves a select list.

use sqlparser::ast::{
    ExcludeSelectItem, Expr, RenameSelectItem, Select, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::expression::{implied_name, lower, parts_of};
use super::scope::{Relation, Resolver, Value};
use super::{Trace, Unproved, unproved};
use crate::sql::google::shards::SUFFIX;
use crate::sql::tokens::Offsets;

/// The select list, with its stars expanded.
#[derive(Default)]
pub struct Projection {
    pub items: Vec<(Option<String>, Value)>,
    /// Holds only the columns of unknown names.
    pub open: Relation,
}

impl Resolver<'_> {
    pub fn projection(&mut self, select: &Select) -> Result<Projection, Unproved> {
        let mut projection = Projection::default();
        let everything = [SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        let items =
            if select.flavor == SelectFlavor::FromFirstNoSelect { &everything } else { select.projection.as_slice() };
        let offset = Offsets::new(&self.text.sql).of(select.select_token.0.span.start);
        for (item, text) in items.iter().zip(self.text.items(offset, items.len())) {
            let first_column = projection.items.len();
            let earlier_unknown = projection.open.unknown_columns.clone();
            match item {
                SelectItem::UnnamedExpr(expression) => {
                    self.project(expression, implied_name(expression), &mut projection)?
                }
                SelectItem::ExprWithAlias { expr, alias } => self.project(expr, Some(lower(alias)), &mut projection)?,
                SelectItem::Wildcard(options) => {
                    let mut all = Relation::default();
                    self.scope().visible.clone().into_iter().for_each(|relation| all.append(relation));
                    self.star(&all, options, &mut projection)?;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    let parts = parts_of(name);
                    let item = self.scope().items.iter().find(|(alias, _)| alias.as_slice() == parts).cloned();
                    match item {
                        Some((_, relation)) => self.star(&relation, options, &mut projection)?,
                        None if *options == WildcardAdditionalOptions::default() => {
                            let (fields_of, _) = self.require(&parts)?;
                            let mut trace = fields_of.trace;
                            trace.absorb(&parts.join("."), &Trace::default());
                            projection.open.add_unknown_columns(Some(&trace));
                        }
                        None => return unproved(format!("options on {name}.*")),
                    }
                }
                other => return unproved(format!("the select item {other}")),
            }
            // After columns of unknown names, this one may be the second of its name, and be renamed.
            let text = text.and([u8::from(earlier_unknown.is_some())]);
            for (_, value) in &mut projection.items[first_column..] {
                value.trace.digest = value.trace.digest.and(text);
            }
            if projection.open.unknown_columns != earlier_unknown
                && let Some(rest) = &mut projection.open.unknown_columns
            {
                rest.digest = rest.digest.and(text);
            }
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                let (_, value) = projection.items[first_column].clone();
                self.scope().aliases.push((lower(alias), value));
            }
        }
        Ok(projection)
    }

    fn project(
        &mut self,
        expression: &Expr,
        name: Option<String>,
        projection: &mut Projection,
    ) -> Result<(), Unproved> {
        let value = self.value(expression)?;
        // Unnesting a struct gives a column for each field.
        let unnests_one_list = value.text.matches([',', '(']).count() == 1
            && matches!(value.columns.as_slice(), [only] if self.columns[*only].data_type.as_ref().is_some_and(|name| name.ends_with(']')));
        if value.expands && !unnests_one_list {
            projection.open.add_unknown_columns(Some(&Trace { digest: value.trace.digest, ..Trace::default() }));
        }
        projection.items.push((name, value));
        Ok(())
    }

    fn star(
        &mut self,
        relation: &Relation,
        options: &WildcardAdditionalOptions,
        projection: &mut Projection,
    ) -> Result<(), Unproved> {
        if options.opt_ilike.is_some() || options.opt_except.is_some() && !self.is_google() {
            return unproved("a star with a pattern");
        }
        let depth = self.scopes.len() - 1;
        let mut items: Vec<_> =
            relation.columns.iter().map(|id| (self.columns[*id].name.clone(), self.column_value(*id, depth))).collect();
        let excluded = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names.as_slice(),
            None => &[],
        };
        let mut rest = relation.unknown_columns.clone();
        items.retain(|(name, _)| {
            !name.as_ref().is_some_and(|name| self.is_google() && name.eq_ignore_ascii_case(SUFFIX))
        });
        let excepted =
            options.opt_except.iter().flat_map(|list| list.additional_elements.iter().chain([&list.first_element]));
        for parts in excluded.iter().map(parts_of).chain(excepted.map(|name| vec![lower(name)])) {
            let (column, _) = self.require(&parts)?;
            items.retain(
                |(name, value)| {
                    if parts.len() == 1 { name.as_ref() != parts.first() } else { value.text != column.text }
                },
            );
            rest.iter_mut().for_each(|rest| rest.absorb(&parts.join("."), &Trace::default()));
        }
        for replaced in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let name = lower(&replaced.column_name);
            self.require(std::slice::from_ref(&name))?;
            let value = self.value(&replaced.expr)?;
            let mut named = items.iter_mut().filter(|(other, _)| other.as_ref() == Some(&name));
            match (named.next(), named.next()) {
                (Some(item), None) => item.1 = value,
                (None, _) => items.push((Some(name), value)),
                _ => return unproved("REPLACE of a name that two columns have"),
            }
        }
        let renames = match &options.opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames.as_slice(),
            None => &[],
        };
        if !renames.is_empty() && rest.is_some() {
            return unproved("RENAME over a table whose columns are not known");
        }
        for (name, _) in &mut items {
            if let Some(rename) = renames.iter().find(|rename| Some(lower(&rename.ident)) == *name) {
                *name = Some(lower(&rename.alias));
            }
        }
        projection.items.extend(items);
        projection.open.add_unknown_columns(rest.as_ref());
        Ok(())
    }
}
