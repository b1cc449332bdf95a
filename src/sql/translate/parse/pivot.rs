//! `PIVOT` and `UNPIVOT`, written out as the plain queries that they stand for.

use super::Parser;
use crate::sql::translate::syntax::{Expr, Form, GroupBy, Item, Literal, Named, Select, Source, SourceForm, Star};
use crate::sql::translate::{Refusal, Result};

const UNPIVOTED: &str = "_downriver_unpivoted";

/// The name that BigQuery gives the column for a value. A digit that starts it still needs a `_`.
fn column_for(value: &Named) -> Option<String> {
    match (&value.name, &value.value.form) {
        (Some(alias), _) => Some(alias.clone()),
        (_, Form::Literal(Literal::Integer(number @ 0..))) => Some(number.to_string()),
        (_, Form::Literal(Literal::Integer(number))) => Some(format!("minus_{}", number.unsigned_abs())),
        (_, Form::Literal(Literal::Bool(value))) => Some(value.to_string().to_uppercase()),
        (_, Form::Literal(Literal::Null)) => Some("NULL".to_owned()),
        (_, Form::Literal(Literal::Text(text))) => Some(text.clone()),
        (_, Form::Cast { subject, .. }) => {
            let name = column_for(&Named::bare((**subject).clone()))?;
            Some(name.replace('-', "_").replace('.', "_point_"))
        }
        _ => None,
    }
}

impl Parser<'_> {
    pub(super) fn is_pivot(&self) -> bool {
        self.is_any(&["pivot (", "unpivot (", "unpivot include", "unpivot exclude"])
    }

    pub(super) fn pivot(&mut self, input: Source) -> Result<Source> {
        let at = self.at();
        let select =
            if self.take("pivot") { self.bracketed(|parser| parser.pivoted(input))? } else { self.unpivoted(input)? };
        Ok(select.into_query(at).into_source(self.table_alias()?))
    }

    /// The rows are grouped by each column that the clause does not name.
    fn pivoted(&mut self, input: Source) -> Result<Select> {
        let start = self.next;
        let aggregates = self.list(Self::named)?;
        self.expect("for")?;
        let key = self.operand()?;
        let others = Star { at: key.at, except_any: self.columns_named_since(start), ..Star::default() };
        let mut items = vec![Item::Star(others)];
        self.expect("in")?;
        for value in self.bracketed_list(Self::named)? {
            let at = value.value.at;
            let column = column_for(&value).ok_or_else(|| Refusal::new(at, "this value of PIVOT needs an alias"))?;
            let differs = Expr::call(at, "is distinct from", [key.clone(), value.value]);
            for Named { name, mut value } in aggregates.clone() {
                let Form::Call(call) = &mut value.form else {
                    return Err(Refusal::new(at, "PIVOT needs an aggregate"));
                };
                call.filter = Some(Expr::call(at, "not", [differs.clone()]));
                let name = match name {
                    Some(name) => format!("{name}_{column}"),
                    None if column.starts_with(|first: char| first.is_ascii_digit()) => format!("_{column}"),
                    None => column.clone(),
                };
                items.push(Item::Value(Named::new(&name, value)));
            }
        }
        Ok(Select { items, group_by: Some(GroupBy::All), ..Select::all_from(input) })
    }

    fn columns_named_since(&self, start: usize) -> Vec<String> {
        let is_column = |place: &usize| {
            let before = &self.tokens[place - 1];
            let is_function = self.tokens.get(place + 1).is_some_and(|next| next.is("("));
            self.tokens[*place].is_name() && !before.is_any(&["as", ")"]) && !is_function
        };
        (start..self.next).filter(is_column).map(|place| self.tokens[place].value.clone()).collect()
    }

    fn unpivoted(&mut self, input: Source) -> Result<Select> {
        let at = self.at();
        self.expect("unpivot")?;
        let keeps_nulls = self.take_any(&["include nulls", "exclude nulls"]) == Some("include nulls");
        self.expect("(")?;
        let values = self.one_name_or_several()?;
        self.expect("for")?;
        let label = self.name()?;
        self.expect("in")?;
        let mut named = Vec::new();
        let rows = self.bracketed_list(|parser| {
            let columns = parser.one_name_or_several()?;
            parser.take("as");
            let text = parser.literal()?.unwrap_or_else(|| Literal::Text(columns.join("_")));
            if columns.len() != values.len() {
                return parser.unexpected("as many columns as there are values");
            }
            let fields = values.iter().zip(&columns).map(|(value, column)| Named::new(value, Expr::name(at, column)));
            let fields = fields.chain([Named::new(&label, Expr::literal(at, text))]).collect();
            named.extend(columns);
            Ok(Expr { at, form: Form::Struct(None, fields) })
        })?;
        self.expect(")")?;
        let input = Source { alias: Some(input.name().map_or("_downriver_input", String::as_str).to_owned()), ..input };
        let input_name = input.name().map(|name| Expr::name(at, name));
        let others = Star { at, subject: input_name, except_any: named, ..Star::default() };
        let row = Expr::name(at, UNPIVOTED);
        let are_null = values.iter().map(|value| Expr::call(at, "is null", [row.clone().field(value)]));
        let filter = (!keeps_nulls).then(|| Expr::call(at, "not", [Expr::call(at, "and", are_null)]));
        let rows = Source::new(at, SourceForm::Unnest(Expr { at, form: Form::Array(None, rows) }));
        Ok(Select {
            items: vec![Item::Star(others), Item::Star(Star { at, subject: Some(row), ..Star::default() })],
            from: Some(input.crossed_with(Source { alias: Some(UNPIVOTED.to_owned()), ..rows })),
            filter,
            ..Select::default()
        })
    }

    fn one_name_or_several(&mut self) -> Result<Vec<String>> {
        if self.is("(") { self.bracketed_list(Self::name) } else { Ok(vec![self.name()?]) }
    }
}
