//! The items of a select list, as columns or packed in a struct.

use sqlparser::ast::{Expr, Ident, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions};

use super::expression::implied_name;
use super::from::parts;
use super::literals::anonymous_field;
use super::{Result, Translator, joined, lower, quoted};
use crate::sql::identifier;

pub enum Output {
    Column {
        text: String,
        name: Option<Ident>,
        is_renamed: bool,
    },
    /// A table's columns, as a star.
    Star(String),
    /// A struct's fields, with the star that picks from them.
    Fields(String, String),
}

/// The columns that later clauses can name, and what each of them is.
pub type Aliases = Vec<(String, String)>;

impl Translator {
    fn output(&mut self, item: &SelectItem) -> Result<Output> {
        let (subject, options) = match item {
            SelectItem::UnnamedExpr(expr) => {
                let text = self.value(expr)?;
                let name = implied_name(expr).cloned();
                return Ok(Output::Column {
                    is_renamed: name.as_ref().is_some_and(|name| text != quoted(name)),
                    text,
                    name,
                });
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                return Ok(Output::Column { text: self.value(expr)?, name: Some(alias.clone()), is_renamed: true });
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let path = parts(name);
                let own = self.scopes.last().into_iter().flat_map(|scope| &scope.items);
                if let Some(item) = own.into_iter().find(|item| path.len() == 1 && item.name == lower(&path[0])) {
                    return Ok(Output::Star(self.star(
                        &format!("{}.*", quoted(&path[0])),
                        item.hidden.clone(),
                        options,
                    )?));
                }
                (self.expression(&Expr::CompoundIdentifier(path))?, options)
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(expr), options) => {
                (self.expression(expr)?, options)
            }
            other => return self.refuse(other, other),
        };
        Ok(Output::Fields(subject, self.star("*", Vec::new(), options)?))
    }

    pub(super) fn outputs(&mut self, items: &[SelectItem]) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            let SelectItem::Wildcard(options) = item else {
                outputs.push(self.output(item)?);
                continue;
            };
            let scope = self.scopes.last().expect("a select has a scope");
            let mut options = options.clone();
            let mut hidden = scope.hidden.clone();
            hidden.dedup();
            for name in scope.joined_on.clone() {
                if excepted(&options).any(|other| lower(other) == lower(&name)) {
                    continue;
                }
                let replaced = options
                    .opt_replace
                    .as_mut()
                    .and_then(|list| list.items.extract_if(.., |item| lower(&item.column_name) == lower(&name)).next());
                let text = replaced.as_ref().map_or_else(|| Ok(quoted(&name)), |item| self.value(&item.expr))?;
                hidden.push(name.value.clone());
                outputs.push(Output::Column { text, name: Some(name), is_renamed: replaced.is_some() });
            }
            outputs.push(Output::Star(self.star("*", hidden, &options)?));
        }
        Ok(outputs)
    }

    fn star(&mut self, star: &str, hidden: Vec<String>, options: &WildcardAdditionalOptions) -> Result {
        let excluded = joined(excepted(options).map(quoted).chain(hidden.iter().map(|name| identifier(name))), Ok)?;
        let replaced = options.opt_replace.iter().flat_map(|list| &list.items);
        let replaced =
            joined(replaced, |item| Ok(format!("{} AS {}", self.value(&item.expr)?, quoted(&item.column_name))))?;
        let lists = [("EXCLUDE", excluded), ("REPLACE", replaced)].into_iter().filter(|(_, list)| !list.is_empty());
        Ok(lists.fold(star.to_owned(), |text, (word, list)| format!("{text} {word} ({list})")))
    }
}

fn excepted(options: &WildcardAdditionalOptions) -> impl Iterator<Item = &Ident> {
    options.opt_except.iter().flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements))
}

pub fn aliases_of(outputs: &[Output]) -> Aliases {
    let alias = |output: &Output| match output {
        Output::Column { text, name: Some(name), is_renamed: true } => Some((lower(name), text.clone())),
        _ => None,
    };
    outputs.iter().filter_map(alias).collect()
}

pub fn listed(output: &Output) -> Option<String> {
    Some(match output {
        Output::Column { text, name: Some(name), is_renamed: true } => format!("\n{text} AS {}", quoted(name)),
        Output::Column { text, .. } | Output::Star(text) => format!("\n{text}"),
        Output::Fields(subject, star) if star == "*" => format!("\nunnest({subject})"),
        Output::Fields(subject, star) if subject.starts_with('"') && !subject.contains('.') => {
            format!("\n{subject}.{star}")
        }
        Output::Fields(..) => return None,
    })
}

pub fn packed(outputs: &[Output]) -> String {
    let parts = outputs.iter().enumerate().map(|(index, output)| match output {
        Output::Column { text, name, .. } => {
            format!("{{{}: {text}}}", name.as_ref().map_or_else(|| anonymous_field(index), quoted))
        }
        Output::Star(star) => format!("struct_pack(*COLUMNS({star}))"),
        Output::Fields(subject, star) if star == "*" => subject.clone(),
        Output::Fields(subject, star) => {
            format!("(SELECT _downriver_row FROM (SELECT {star} FROM (SELECT unnest({subject}))) AS _downriver_row)")
        }
    });
    format!("(struct_concat({}))", crate::sql::comma_list(parts))
}
