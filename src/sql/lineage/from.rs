//! Resolves a `FROM` clause: tables, views, CTEs and table functions.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor, TableWithJoins};

use super::expression::{lower, parts_of};
use super::outline::Outline;
use super::scope::{Relation, Resolver};
use super::{ANY_COLUMN, Key, Keys, Scan, Site, Trace, Unproved, parse, unproved};
use crate::sql::tokens::Offsets;
use crate::sql::{TableId, functions};

const DEEPEST_VIEW: usize = 64;
/// Keys pass between all the tables of a `FROM`, again after each join.
const MOST_JOINED: usize = 100;

impl Resolver<'_> {
    /// Resolves one item of a comma list, and leaves it visible.
    pub fn joined_tables(&mut self, tables: &TableWithJoins) -> Result<(), Unproved> {
        self.factor(&tables.relation)?;
        tables.joins.iter().try_for_each(|join| self.join(join))
    }

    pub fn factor(&mut self, factor: &TableFactor) -> Result<(), Unproved> {
        if self.scope().items.len() >= MOST_JOINED {
            return unproved(format!("a join of more than {MOST_JOINED} tables"));
        }
        let (relation, alias, own_name) = match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                return unproved("TABLESAMPLE");
            }
            TableFactor::Table { version: Some(_), .. } => return unproved("FOR SYSTEM_TIME AS OF"),
            TableFactor::Table { name, alias, args: None, .. } if self.is_array_path(name) => {
                let path = Expr::CompoundIdentifier(parts_of(name).into_iter().map(Ident::new).collect());
                let own_name = alias.as_ref().map(|alias| lower(&alias.name)).or(parts_of(name).pop());
                (self.elements(&path, own_name.clone(), None)?, alias, own_name)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_offset_alias, .. } if self.is_google() => {
                let [array] = array_exprs.as_slice() else { return unproved("UNNEST of several arrays") };
                let offset = with_offset.then(|| with_offset_alias.as_ref().map_or_else(|| "offset".to_owned(), lower));
                (self.elements(array, alias.as_ref().map(|alias| lower(&alias.name)), offset)?, alias, None)
            }
            TableFactor::Table { name, alias, args: None, .. } => {
                (self.table(name, alias.is_some())?, alias, parts_of(name).pop())
            }
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } => {
                (self.table_function(name, &arguments.args, *with_ordinality, alias)?, alias, parts_of(name).pop())
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (self.table_function(name, args, *with_ordinality, alias)?, alias, parts_of(name).pop())
            }
            TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => {
                let name = ObjectName::from(vec![Ident::new("unnest")]);
                let arguments: Vec<_> =
                    array_exprs.iter().map(|list| FunctionArg::Unnamed(FunctionArgExpr::Expr(list.clone()))).collect();
                (self.table_function(&name, &arguments, *with_ordinality, alias)?, alias, Some("unnest".to_owned()))
            }
            TableFactor::Derived { subquery, alias, .. } => (self.query(subquery)?, alias, None),
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined_tables(table_with_joins),
            TableFactor::Pivot { .. } => return unproved("PIVOT"),
            TableFactor::Unpivot { .. } => return unproved("UNPIVOT"),
            other => return unproved(format!("the table expression {other}")),
        };
        let mut relation = self.renamed(relation, alias.as_ref())?;
        // In a self join, the position is all that tells one side's column from the other's.
        let position = self.scope().items.len();
        if position > 0 {
            let mark = |trace: &mut Trace| trace.digest = trace.digest.and(position.to_le_bytes());
            relation.columns.iter().for_each(|id| mark(&mut self.columns[*id].trace));
            relation.unknown_columns.iter_mut().for_each(mark);
        }
        let name = alias.as_ref().map(|alias| lower(&alias.name)).or(own_name);
        self.scope().items.push((name, relation.clone()));
        self.scope().visible.push(relation);
        Ok(())
    }

    fn is_array_path(&self, name: &ObjectName) -> bool {
        let parts = parts_of(name);
        let mut items = self.scopes.iter().flat_map(|scope| &scope.items);
        self.is_google()
            && parts.len() > 1
            && self.catalog.find(&TableId::from_parts(&parts)).is_none()
            && items.any(|(alias, _)| alias.as_ref() == parts.first())
    }

    /// GoogleSQL's `UNNEST`: the alias names an element, and a struct's fields are columns too.
    fn elements(&mut self, array: &Expr, alias: Option<String>, offset: Option<String>) -> Result<Relation, Unproved> {
        let mut rows = Trace::labelled("unnest");
        rows.absorb("argument", &self.value(array)?.trace);
        let part = |role: &str| Trace { digest: rows.digest.and(role), ..Trace::default() };
        let named = [(alias, "element"), (offset, "offset")].into_iter().filter(|(name, _)| name.is_some());
        let columns = named.map(|(name, role)| self.add_column(name, part(role), None, Keys::new())).collect();
        Ok(Relation { columns, unknown_columns: Some(part("fields")), rows })
    }

    /// Applies the column names of `alias(a, b)`.
    fn renamed(&mut self, relation: Relation, alias: Option<&TableAlias>) -> Result<Relation, Unproved> {
        let names = alias.map(|alias| alias.columns.as_slice()).unwrap_or_default();
        if names.len() > relation.columns.len()
            || (!names.is_empty() && relation.unknown_columns.as_ref().is_some_and(|rest| !rest.sources.is_empty()))
        {
            return unproved("column aliases over a table whose columns are not known");
        }
        for (id, name) in relation.columns.iter().zip(names) {
            self.columns[*id].name = Some(lower(&name.name));
        }
        Ok(relation)
    }

    fn table(&mut self, name: &ObjectName, has_alias: bool) -> Result<Relation, Unproved> {
        let parts = parts_of(name);
        if let [only] = parts.as_slice() {
            if let Some(position) = self.ctes.iter().rposition(|defined| lower(&defined.cte.alias.name) == *only) {
                return self.cte(position);
            }
            if self.recursing.contains(only) {
                return unproved("WITH RECURSIVE");
            }
        }
        let id = TableId::from_parts(&parts);
        let Some(known) = self.catalog.find(&id) else {
            // A file, or a table from outside the project. The name keeps its case: a path has one.
            let trace = Trace::labelled(&name.to_string());
            return Ok(Relation { columns: Vec::new(), unknown_columns: Some(trace.clone()), rows: trace });
        };
        let mut offsets = Offsets::new(&self.text.sql);
        let idents: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (Some(first), Some(last)) = (idents.first(), idents.last()) else { return unproved(name.to_string()) };
        let site = Site {
            range: offsets.of(first.span.start)..offsets.of(last.span.end),
            table: id.clone(),
            implied_alias: (!has_alias).then(|| last.value.clone()),
        };
        if let Some(view) = known.view {
            let relation = self.view(view?, site)?;
            if relation.unknown_columns.is_none() && relation.columns.len() == known.columns.len() {
                for (id, actual) in relation.columns.iter().zip(known.columns) {
                    self.columns[*id].name.get_or_insert_with(|| actual.name.to_ascii_lowercase());
                }
            }
            return Ok(relation);
        }
        let scan = self.scans.len();
        self.scans.push(Scan { table: id.clone(), path: self.path.iter().cloned().chain([site]).collect() });
        let source = |column: &str, data_type: &str| Trace {
            sources: [(id.clone(), column.to_ascii_lowercase())].into(),
            ..Trace::labelled(&format!("{id} {column} {data_type}"))
        };
        let columns = known.columns.iter().map(|column| {
            let keys = Keys::from([(scan, Key { expression: self.dialect.identifier(&column.name), same_type: true })]);
            let name = column.name.to_ascii_lowercase();
            let trace = source(&column.name, &column.data_type);
            self.add_column(Some(name), trace, Some(column.data_type.clone()), keys)
        });
        Ok(Relation {
            columns: columns.collect(),
            unknown_columns: known.columns.is_empty().then(|| source(ANY_COLUMN, "")),
            rows: Trace::labelled(id.as_str()),
        })
    }

    fn cte(&mut self, position: usize) -> Result<Relation, Unproved> {
        let later = self.ctes.split_off(position);
        let defined = later[0].clone();
        let inner_scopes = self.scopes.split_off(defined.depth);
        let recursing = self.recursing.len();
        self.recursing.extend(defined.recursive.then(|| lower(&defined.cte.alias.name)));
        let relation = self.query(&defined.cte.query)?;
        self.recursing.truncate(recursing);
        self.scopes.extend(inner_scopes);
        self.ctes.extend(later);
        self.renamed(relation, Some(&defined.cte.alias))
    }

    fn view(&mut self, sql: &str, site: Site) -> Result<Relation, Unproved> {
        if self.path.len() >= DEEPEST_VIEW {
            return unproved(format!("views nested more than {DEEPEST_VIEW} deep"));
        }
        let query = parse::query(sql, self.dialect)
            .map_err(|Unproved(why)| Unproved(format!("{why} in the view {}", site.table)))?;
        self.path.push(site);
        let text = std::mem::replace(&mut self.text, Outline::of(sql, self.dialect)?.into());
        let scopes = std::mem::take(&mut self.scopes);
        let ctes = std::mem::take(&mut self.ctes);
        let recursing = std::mem::take(&mut self.recursing);
        let mut relation = self.query(&query)?;
        relation.rows.digest = relation.rows.digest.and(self.text.frame);
        self.text = text;
        self.scopes = scopes;
        self.ctes = ctes;
        self.recursing = recursing;
        self.path.pop();
        Ok(relation)
    }

    fn table_function(
        &mut self,
        name: &ObjectName,
        arguments: &[FunctionArg],
        with_ordinality: bool,
        alias: &Option<TableAlias>,
    ) -> Result<Relation, Unproved> {
        let name = parts_of(name).join(".");
        if !functions::generates_rows(&name) && !functions::reads_files(&name) {
            return unproved(format!("the table function {name}()"));
        }
        let mut rows = Trace::labelled(&name);
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => {
                    rows.absorb("argument", &self.value(expression)?.trace);
                }
                option => rows.absorb("option", &Trace::labelled(&option.to_string())),
            }
        }
        // The arguments count towards the rows, so the columns need only tell themselves apart.
        let column = |position: usize| Trace { digest: rows.digest.and(position.to_le_bytes()), ..Trace::default() };
        let is_single = matches!(name.as_str(), "unnest" | "range" | "generate_series")
            && (name != "unnest" || arguments.len() == 1);
        let mut names: Vec<Option<String>> = match is_single {
            true => std::iter::once(name.clone())
                .chain(with_ordinality.then(|| "ordinality".to_owned()))
                .map(Some)
                .collect(),
            false => Vec::new(),
        };
        names.resize(names.len().max(alias.as_ref().map_or(0, |alias| alias.columns.len())), None);
        let columns = names
            .into_iter()
            .enumerate()
            .map(|(position, name)| self.add_column(name, column(position), None, Keys::new()));
        Ok(Relation { columns: columns.collect(), unknown_columns: (!is_single).then(|| column(usize::MAX)), rows })
    }

    /// Resolves a value list as a relation of constants and outer columns.
    pub fn values<'e>(&mut self, rows: impl Iterator<Item = &'e Vec<Expr>>) -> Result<Relation, Unproved> {
        let mut traces: Vec<Trace> = Vec::new();
        let mut count = 0_usize;
        for row in rows {
            traces.resize(traces.len().max(row.len()), Trace::default());
            for (trace, expression) in traces.iter_mut().zip(row) {
                trace.absorb("value", &self.value(expression)?.trace);
            }
            count += 1;
        }
        let columns = traces.into_iter().enumerate();
        let columns =
            columns.map(|(position, trace)| self.add_column(Some(format!("col{position}")), trace, None, Keys::new()));
        Ok(Relation {
            columns: columns.collect(),
            unknown_columns: None,
            rows: Trace::labelled(&format!("{count} rows")),
        })
    }
}
