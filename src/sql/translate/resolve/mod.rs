//! The second pass: finds what each name means by GoogleSQL's rules, and gives each expression its type.
//!
//! The two go together, since `a.b` can be resolved only once the type of `a` is known.

mod aggregate;
mod call;
mod cast;
mod coercion;
mod comparison;
mod expression;
mod format;
mod from;
mod grouping;
mod json;
mod metadata;
mod query;
mod routine;
mod scope;
mod select;
mod sets;
mod tables;
mod times;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

pub use expression::fields_of;
use scope::Scope;
pub use scope::structure;
pub use tables::{TableColumn, table_id, table_name};

use super::syntax::{Failing, Routine};
use super::tree::{Expr, Form, Heading};
use super::{Catalog, Refusal, Result, Surroundings};
use crate::sql::TableId;

pub struct Resolver<'a> {
    surroundings: &'a Surroundings,
    catalog: &'a dyn Catalog,
    /// The tables that have been looked up, or that the script has made. `None` if one is not known.
    tables: BTreeMap<TableId, Option<Arc<[tables::TableColumn]>>>,
    pub unknown_table: Option<TableId>,
    /// Those that the script has made so far.
    pub routines: BTreeMap<TableId, Arc<Routine>>,
    /// The script's, with the innermost last.
    pub variables: Vec<(String, Expr)>,
    /// By how many seconds the clock is ahead of the transaction's.
    pub clock_lead: Option<Expr>,
    /// The enclosing queries, with the innermost last.
    scopes: Vec<Scope>,
    /// Each with the name by which it is printed.
    ctes: Vec<(String, String, Heading)>,
    /// The last number that a range or local value in scope has.
    numbered: usize,
    /// The byte of the user's text that an error is about.
    pub at: usize,
    /// How many definitions of functions the current expression is within. Their places are not the user's.
    pub inlined: usize,
    /// How many expressions have come out of such definitions.
    expanded: usize,
    failing: Failing,
}

impl<'a> Resolver<'a> {
    pub fn new(surroundings: &'a Surroundings, catalog: &'a dyn Catalog) -> Self {
        Self {
            surroundings,
            catalog,
            tables: BTreeMap::new(),
            unknown_table: None,
            routines: BTreeMap::new(),
            variables: Vec::new(),
            clock_lead: None,
            scopes: Vec::new(),
            ctes: Vec::new(),
            numbered: 0,
            at: 0,
            inlined: 0,
            expanded: 0,
            failing: Failing::Raises,
        }
    }

    pub fn has_warehouse(&self) -> bool {
        self.catalog.is_warehouse()
    }

    pub fn move_to(&mut self, at: usize) {
        if self.inlined == 0 {
            self.at = at;
        }
    }

    /// For what BigQuery would refuse too.
    pub fn invalid<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Refusal::new(self.at, message))
    }

    pub fn refuse<T>(&self, construct: impl Display) -> Result<T> {
        Err(Refusal::of(self.at, construct))
    }

    fn next_number(&mut self) -> usize {
        self.numbered += 1;
        self.numbered
    }

    /// Gives `work` a name for the value, so that it is computed once however often it is used.
    pub fn sharing(&mut self, value: Expr, work: impl FnOnce(&mut Self, Expr) -> Result<Expr>) -> Result<Expr> {
        if value.is_cheap() {
            return work(self, value);
        }
        let name = format!("_v{}", self.next_number());
        let body = work(self, Expr::name(value.data_type.clone(), &name));
        self.numbered -= 1;
        let body = body?;
        Ok(Expr::new(body.data_type.clone(), Form::Let(name, Box::new([value, body]))))
    }

    fn sharing_all(
        &mut self,
        mut values: Vec<Expr>,
        work: &mut dyn FnMut(&mut Self, Vec<Expr>) -> Result<Expr>,
    ) -> Result<Expr> {
        let Some(place) = values.iter().position(|value| !value.is_cheap()) else { return work(self, values) };
        self.sharing(values.remove(place), |own, name| {
            values.insert(place, name);
            own.sharing_all(values, work)
        })
    }

    /// The array of what `work` makes of each element.
    pub fn each_element(&mut self, array: Expr, work: impl FnOnce(&mut Self, Expr) -> Result<Expr>) -> Result<Expr> {
        let Some(element_type) = array.data_type.element().cloned() else {
            return self.invalid(format!("an array is needed here, and this is {}", array.data_type));
        };
        let name = format!("_v{}", self.next_number());
        let body = work(self, Expr::name(element_type, &name));
        self.numbered -= 1;
        let body = body?;
        let data_type = super::types::Type::array_of(body.data_type.clone());
        Ok(Expr::template(data_type, "list_transform($1, $2)", [array, Expr::lambda([name], body)]))
    }
}
