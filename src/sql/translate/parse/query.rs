//! Queries and their clauses.

use itertools::Itertools;

use super::Parser;
use crate::sql::limits::LONGEST_CHAIN;
use crate::sql::tokens;
use crate::sql::translate::syntax::{Body, Expr, Form, GroupBy, Item, Matching, Query, Row, Select, Star};
use crate::sql::translate::{Refusal, Result};

/// Each as GoogleSQL and DuckDB spell it.
const SET_OPERATORS: [(&str, &str); 6] = [
    ("union all", "UNION ALL"),
    ("union distinct", "UNION"),
    ("intersect distinct", "INTERSECT"),
    ("except distinct", "EXCEPT"),
    ("intersect all", "INTERSECT ALL"),
    ("except all", "EXCEPT ALL"),
];
/// BigQuery's limit, as the keys of a `CUBE`.
const LARGEST_CUBE: usize = 12;

impl Parser<'_> {
    /// Whether the bracket that comes next holds a query. `((SELECT 1) + 1)` does not.
    pub(super) fn is_query_in_brackets(&self) -> bool {
        let mut open = self.next;
        loop {
            let Some([bracket, first, second]) = self.tokens.get(open..open + 3) else { return false };
            if !bracket.is("(") || !first.is("(") {
                return bracket.is("(") && (first.is_any(&["select", "from"]) || first.is("with") && !second.is("("));
            }
            open += 1;
            let follower = self.tokens.get(tokens::closing(&self.tokens, open) + 1);
            let goes_on = [")", "union", "intersect", "except", "order", "limit", "|>"];
            if !follower.is_some_and(|follower| follower.is_any(&goes_on)) {
                return false;
            }
        }
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        self.nested(|parser| {
            let at = parser.at();
            let is_recursive = parser.is("with recursive");
            let has_ctes = parser.take_any(&["with recursive", "with"]).is_some();
            let ctes = if has_ctes { parser.ctes()? } else { Vec::new() };
            let mut query = parser.piped()?;
            if ctes.is_empty() {
                return Ok(query);
            }
            if !query.ctes.is_empty() {
                query = Select::all_from(query.into_source(None)).into_query(at);
            }
            Ok(Query { ctes, is_recursive, ..query })
        })
    }

    fn ctes(&mut self) -> Result<Vec<(String, Query)>> {
        let mut ctes = Vec::new();
        while ctes.is_empty() || self.take(",") && self.is_name_ahead(0) {
            let name = self.name()?;
            self.expect("as")?;
            ctes.push((name, self.bracketed(Self::query)?));
        }
        Ok(ctes)
    }

    /// A query up to its first `|>`.
    pub(super) fn ordered(&mut self) -> Result<Query> {
        let at = self.at();
        let mut query = self.set_operation()?;
        if !self.is_any(&["order", "limit"]) {
            return Ok(query);
        }
        if query.limit.is_some() || !query.order.is_empty() && self.is("order") {
            query = Select::all_from(query.into_source(None)).into_query(at);
        }
        query.order.extend(self.order_by()?);
        query.limit = self.after("limit", Self::expression)?;
        query.offset = self.after("offset", Self::expression)?;
        Ok(query)
    }

    fn set_operation(&mut self) -> Result<Query> {
        let at = self.at();
        let first = self.branch()?;
        let Some(operator) = self.set_operator()? else { return Ok(first) };
        let mut branches = vec![first, self.branch()?];
        while let Some(next) = self.set_operator()? {
            if next != operator {
                return Err(Refusal::new(self.at(), "different set operations need brackets between them"));
            } else if branches.len() >= LONGEST_CHAIN {
                return Err(Refusal::of(self.at(), format!("a chain of more than {LONGEST_CHAIN} operators")));
            }
            branches.push(self.branch()?);
        }
        Ok(Query::new(at, Body::Set(operator.0, operator.1, branches)))
    }

    pub(super) fn is_set_operator(&self) -> bool {
        let words = self.tokens[self.next..].iter();
        let mut words = words.skip_while(|word| word.is_any(&["full", "left", "inner", "outer"]));
        words.next().is_some_and(|word| word.is_any(&["union", "intersect", "except"]))
    }

    pub(super) fn set_operator(&mut self) -> Result<Option<(&'static str, Matching)>> {
        if !self.is_set_operator() {
            return Ok(None);
        }
        let mode = match self.take_any(&["full", "left", "inner", "outer"]) {
            Some("left") => Some(Matching::Left),
            Some("inner") => Some(Matching::Inner),
            other => other.map(|_| Matching::Full),
        };
        self.take("outer");
        let Some((_, operator)) = SET_OPERATORS.into_iter().find(|(words, _)| self.take(words)) else {
            self.next += 1;
            return self.unexpected("ALL or DISTINCT");
        };
        let matching = match self.take_any(&["by name", "strict corresponding", "corresponding"]) {
            Some(_) if self.is_any(&["on", "by"]) => {
                return Err(Refusal::of(self.at(), "a set operation's list of names"));
            }
            Some("corresponding") => mode.unwrap_or(Matching::Inner),
            Some(_) => mode.unwrap_or(Matching::Strict),
            None => Matching::ByPlace,
        };
        Ok(Some((operator, matching)))
    }

    fn branch(&mut self) -> Result<Query> {
        let at = self.at();
        if self.is("(") { self.bracketed(Self::query) } else { Ok(self.select()?.into_query(at)) }
    }

    fn select(&mut self) -> Result<Select> {
        self.expect("select")?;
        let mut select = self.select_list()?;
        select.from = self.after("from", Self::sources)?;
        select.filter = self.after("where", Self::expression)?;
        select.group_by = self.after("group by", Self::group_by)?;
        select.having = self.after("having", Self::expression)?;
        select.qualify = self.after("qualify", Self::expression)?;
        self.named_windows(&mut select)?;
        select.qualify = self.after("qualify", Self::expression)?.or(select.qualify);
        Ok(select)
    }

    pub(super) fn named_windows(&mut self, select: &mut Select) -> Result<()> {
        let window = |parser: &mut Self| {
            let name = parser.name()?;
            parser.expect("as")?;
            Ok((name, parser.window()?))
        };
        select.windows = self.after("window", |parser| parser.list(window))?.unwrap_or_default();
        Ok(())
    }

    pub(super) fn select_list(&mut self) -> Result<Select> {
        if self.is("with") && !self.is("with (") {
            return self.refuse_words(2);
        }
        let is_distinct = self.take_any(&["all", "distinct"]) == Some("distinct");
        let row = match self.take_any(&["as struct", "as value"]) {
            Some("as struct") => Row::Struct,
            Some(_) => Row::Value,
            None => Row::Columns,
        };
        Ok(Select { is_distinct, row, items: self.items()?, ..Select::default() })
    }

    pub(super) fn items(&mut self) -> Result<Vec<Item>> {
        let mut items = vec![self.item()?];
        while self.take(",") {
            let ends = ["from", ")", ";", "|>", "order", "limit", "where"];
            if self.peek(0).is_none() || self.is_any(&ends) || self.is_set_operator() {
                break;
            }
            items.push(self.item()?);
        }
        Ok(items)
    }

    fn item(&mut self) -> Result<Item> {
        let at = self.at();
        let mut star = Star { at, ..Star::default() };
        if !self.take("*") {
            let named = self.named()?;
            if !self.take(". *") {
                return Ok(Item::Value(named));
            }
            star.subject = Some(named.value);
        }
        if self.is("except (") && self.take("except") {
            star.except = self.bracketed_list(Self::name)?;
        }
        if self.take("replace") {
            star.replace = self.bracketed_list(|parser| {
                let value = parser.expression()?;
                parser.take("as");
                Ok((parser.name()?, value))
            })?;
        }
        Ok(Item::Star(star))
    }

    fn group_by(&mut self) -> Result<GroupBy> {
        if self.take("all") {
            Ok(GroupBy::All)
        } else if self.take("( )") {
            Ok(GroupBy::Keys(Vec::new()))
        } else if self.is_any(&["rollup", "cube", "grouping sets"]) {
            Ok(GroupBy::Sets(self.grouping_sets()?))
        } else {
            Ok(GroupBy::Keys(self.list(Self::expression)?))
        }
    }

    fn grouping_sets(&mut self) -> Result<Vec<Vec<Expr>>> {
        let at = self.at();
        match self.take_any(&["rollup", "cube", "grouping sets"]) {
            Some("rollup") => {
                let keys = self.bracketed_list(Self::grouping_set)?;
                Ok((0..=keys.len()).rev().map(|length| keys[..length].concat()).collect())
            }
            Some("cube") => {
                let keys = self.bracketed_list(Self::grouping_set)?;
                if keys.len() > LARGEST_CUBE {
                    return Err(Refusal::of(at, format!("a CUBE of more than {LARGEST_CUBE} keys")));
                }
                Ok(keys.into_iter().powerset().map(|set| set.concat()).collect())
            }
            Some(_) => Ok(self.nested(|parser| parser.bracketed_list(Self::grouping_sets))?.concat()),
            None => Ok(vec![self.grouping_set()?]),
        }
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        if self.take("( )") {
            return Ok(Vec::new());
        }
        let is_list = self.is("(");
        let key = self.expression()?;
        match key.form {
            Form::Struct(None, keys) if is_list => Ok(keys.into_iter().map(|key| key.value).collect()),
            _ => Ok(vec![key]),
        }
    }
}
