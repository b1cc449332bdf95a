//! The statements that change rows.

use super::Parser;
use crate::sql::translate::Result;
use crate::sql::translate::syntax::{Assignment, Change, Expr, MergeAction, MergeCase, Rows, Source, SourceForm, When};

impl Parser<'_> {
    /// `None` if no such statement comes next.
    pub(super) fn change(&mut self) -> Result<Option<Change>> {
        let starts =
            ["insert into", "insert", "delete from", "delete", "truncate table", "update", "merge into", "merge"];
        Ok(Some(match self.take_any(&starts) {
            None => return Ok(None),
            Some("insert into" | "insert") => self.insert()?,
            Some("update") => self.update()?,
            Some("merge into" | "merge") => self.merge()?,
            Some(_) => Change::Delete { target: self.target()?, filter: self.after("where", Self::expression)? },
        }))
    }

    fn target(&mut self) -> Result<Source> {
        let at = self.at();
        let form = SourceForm::Table(self.table_path()?);
        Ok(Source { alias: self.alias()?, ..Source::new(at, form) })
    }

    fn column_list(&mut self) -> Result<Vec<String>> {
        if self.is("(") && !self.is_query_in_brackets() { self.bracketed_list(Self::name) } else { Ok(Vec::new()) }
    }

    fn row(&mut self) -> Result<Vec<Option<Expr>>> {
        self.bracketed_list(|parser| if parser.take("default") { Ok(None) } else { parser.expression().map(Some) })
    }

    fn insert(&mut self) -> Result<Change> {
        let table = self.table_path()?;
        let columns = self.column_list()?;
        let rows =
            if self.take("values") { Rows::Values(self.list(Self::row)?) } else { Rows::Query(self.query()?.into()) };
        Ok(Change::Insert { table, columns, rows })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        self.list(|parser| {
            let path = parser.table_path()?;
            parser.expect("=")?;
            Ok(Assignment { path, value: parser.expression()? })
        })
    }

    fn update(&mut self) -> Result<Change> {
        let target = self.target()?;
        let assignments = self.assignments()?;
        let from = self.after("from", Self::sources)?;
        self.expect("where")?;
        Ok(Change::Update { target, assignments, from, filter: self.expression()? })
    }

    fn merge(&mut self) -> Result<Change> {
        let target = self.target()?;
        self.expect("using")?;
        let source = self.source()?;
        self.expect("on")?;
        let on = self.expression()?;
        let mut cases = Vec::new();
        while cases.is_empty() || self.is("when") {
            cases.push(self.merge_case()?);
        }
        Ok(Change::Merge { target, source, on, cases })
    }

    fn merge_case(&mut self) -> Result<MergeCase> {
        self.expect("when")?;
        let when = match self.take_any(&["matched", "not matched by source", "not matched by target", "not matched"]) {
            Some("matched") => When::Matched,
            Some("not matched by source") => When::OnlyInTarget,
            Some(_) => When::OnlyInSource,
            None => return self.unexpected("MATCHED"),
        };
        let condition = self.after("and", Self::expression)?;
        self.expect("then")?;
        let action = if self.take("delete") {
            MergeAction::Delete
        } else if self.take("update") {
            MergeAction::Update(self.assignments()?)
        } else {
            self.expect("insert")?;
            let columns = self.column_list()?;
            let values = if self.take("row") { None } else { Some(self.expect("values").and_then(|()| self.row())?) };
            MergeAction::Insert(columns, values)
        };
        Ok(MergeCase { when, condition, action })
    }
}
