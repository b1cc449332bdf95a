//! The statements that make, alter or drop tables, views and routines.

use std::sync::Arc;

use super::Parser;
use crate::sql::translate::syntax::{
    Alteration, ColumnDefinition, CreateTable, Definition, Expr, IfPresent, Literal, Parameter, Routine, RoutineBody,
    Select, Source, SourceForm,
};
use crate::sql::translate::types::Type;
use crate::sql::translate::{Refusal, Result};

const OPTIONS: &str = "table options";
const VIEWS: [&str; 2] = ["view", "materialized view"];

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Definition> {
        let start = self.next;
        self.expect("create")?;
        let mut if_present = if self.take("or replace") { IfPresent::Replace } else { IfPresent::Fail };
        let is_temporary = self.take_any(&["temp", "temporary"]).is_some();
        let kinds =
            ["table function", "table", "snapshot table", VIEWS[0], VIEWS[1], "schema", "function", "procedure"];
        let Some(kind) = self.take_any(&kinds) else {
            let length = self.next - start + if self.is_ahead(1, "table") { 2 } else { 1 };
            self.next = start;
            return self.refuse_words(length);
        };
        if self.take("if not exists") {
            if_present = IfPresent::Keep;
        }
        let mut path = self.table_path()?;
        match kind {
            "schema" => {
                self.skip_to(&[";"]);
                Ok(Definition::Schema(path.pop().unwrap_or_default()))
            }
            "function" | "table function" | "procedure" => {
                Ok(Definition::Routine(Arc::new(self.routine(kind, path, is_temporary)?)))
            }
            _ => {
                let is_view = VIEWS.contains(&kind);
                let passed_over = Vec::new();
                let mut table = CreateTable {
                    path,
                    is_view,
                    is_temporary,
                    if_present,
                    columns: Vec::new(),
                    query: None,
                    passed_over,
                };
                self.table_body(&mut table)?;
                Ok(Definition::Table(Box::new(table)))
            }
        }
    }

    fn table_body(&mut self, table: &mut CreateTable) -> Result<()> {
        let at = self.at();
        if let Some(word) = self.take_any(&["like", "copy", "clone"]) {
            let original = Source::new(at, SourceForm::Table(self.table_path()?));
            let filter = (word == "like").then(|| Expr::literal(at, Literal::Bool(false)));
            table.query = Some(Select { filter, ..Select::all_from(original) }.into_query(at));
        } else if self.is("(") {
            let columns = self.bracketed_list(|parser| {
                if parser.is_any(&["primary key", "foreign key", "constraint"]) {
                    parser.skip_to(&[",", ")"]);
                    table.passed_over.push("keys");
                    return Ok(None);
                }
                parser.column_definition(&mut table.passed_over).map(Some)
            })?;
            table.columns = columns.into_iter().flatten().collect();
        }
        if self.is_any(&["partition", "cluster", "options"]) {
            table.passed_over.push(OPTIONS);
            self.skip_to(&["as", ";"]);
        }
        if self.is_any(&["default collate", "for system_time"]) {
            return self.refuse_words(2);
        }
        if self.take("as") {
            table.query = Some(self.query()?);
        }
        Ok(())
    }

    fn column_definition(&mut self, passed_over: &mut Vec<&'static str>) -> Result<ColumnDefinition> {
        let name = self.name()?;
        let declared = if self.is_any(&[",", ")", "options"]) { None } else { Some(self.declared()?) };
        let mut column = ColumnDefinition { name, declared, is_required: false, default: None };
        loop {
            if self.take("not null") {
                column.is_required = true;
            } else if self.take("default") {
                column.default = Some(self.operand()?);
            } else if self.skip_options() {
                passed_over.push(OPTIONS);
            } else if self.is_any(&["primary key", "references"]) {
                self.skip_to(&["not enforced", ",", ")"]);
                self.take("not enforced");
                passed_over.push("keys");
            } else if self.is("collate") {
                return self.refuse_words(1);
            } else {
                return Ok(column);
            }
        }
    }

    fn parameter(&mut self) -> Result<Parameter> {
        let has_mode =
            self.is_any(&["in", "out", "inout"]) && !self.peek(2).is_some_and(|third| third.is_any(&[",", ")"]));
        let is_written = has_mode && self.take_any(&["in", "out", "inout"]) != Some("in");
        let name = self.name()?;
        let is_table = self.take("any table") || self.table_type()?;
        let data_type = if is_table || self.take("any type") { Type::Unknown } else { self.data_type()? };
        Ok(Parameter { name, data_type, is_table, is_written })
    }

    /// Whether there was one.
    fn table_type(&mut self) -> Result<bool> {
        let is_table = self.take("table <");
        if is_table {
            self.list(Self::field)?;
            self.expect(">")?;
        }
        Ok(is_table)
    }

    fn routine(&mut self, kind: &str, path: Vec<String>, is_temporary: bool) -> Result<Routine> {
        let at = self.at();
        let parameters = self.bracketed_list(Self::parameter)?;
        let mut returns = None;
        if self.take("returns table <") {
            returns = Some(Type::Struct(self.list(Self::field)?.into()));
            self.expect(">")?;
        }
        returns = self.after("returns", Self::data_type)?.or(returns);
        self.take_any(&["deterministic", "not deterministic"]);
        let is_javascript = self.take("language js");
        self.refuse_libraries()?;
        let body = match kind {
            _ if self.is_any(&["language", "remote", "with connection", "external"]) => {
                return Err(Refusal::of(at, format!("{}, which is in neither SQL nor JavaScript,", path.join("."))));
            }
            "procedure" => RoutineBody::Procedure(vec![self.statement()?]),
            "table function" => RoutineBody::Table(self.expect("as").and_then(|()| self.query())?),
            _ if is_javascript => RoutineBody::JavaScript(self.expect("as").and_then(|()| self.text())?),
            _ => RoutineBody::Value(self.expect("as").and_then(|()| self.expression())?),
        };
        self.refuse_libraries()?;
        Ok(Routine { path, is_temporary, parameters, returns, body })
    }

    /// A routine's other options only describe it.
    fn refuse_libraries(&mut self) -> Result<()> {
        let start = self.next;
        self.skip_options();
        match self.tokens[start..self.next].iter().find(|word| word.is("library")) {
            Some(word) => Err(Refusal::of(word.range.start, "a JavaScript library in Cloud Storage")),
            None => Ok(()),
        }
    }

    pub(super) fn drop(&mut self) -> Result<Definition> {
        let kinds = ["drop table function", "drop function", "drop procedure", "drop view", "drop materialized view"];
        let kind = match self.take_any(&kinds).or_else(|| self.take_any(&["drop table", "drop snapshot table"])) {
            Some(words) if words.ends_with("table") => "TABLE",
            Some(words) if words.ends_with("view") => "VIEW",
            Some(_) => "MACRO",
            None => return self.refuse_words(2),
        };
        let may_be_absent = self.take("if exists") || kind == "MACRO";
        Ok(Definition::Drop { kind, may_be_absent, path: self.table_path()? })
    }

    pub(super) fn alter(&mut self) -> Result<Definition> {
        if !self.take("alter table") {
            return self.refuse_words(2);
        }
        let may_be_absent = self.take("if exists");
        let path = self.table_path()?;
        let changes = self.list(Self::alteration)?.into_iter().flatten().collect();
        Ok(Definition::Alter { path, may_be_absent, changes })
    }

    /// `None` for one that only describes the table.
    fn alteration(&mut self) -> Result<Option<Alteration>> {
        let keys = ["add primary", "add foreign", "add constraint", "drop primary", "drop constraint", "set options"];
        let start = self.next;
        if self.is_any(&keys) || self.is("alter column") {
            self.skip_to(&[",", ";"]);
            if !self.tokens[start].is("alter") || self.tokens[start..self.next].iter().any(|word| word.is("options")) {
                return Ok(None);
            }
            self.next = start;
        }
        Ok(Some(match self.take_any(&["add column", "drop column", "rename column", "rename to"]) {
            Some("add column") => {
                let may_be_present = self.take("if not exists");
                Alteration::Add { may_be_present, column: self.column_definition(&mut Vec::new())? }
            }
            Some("drop column") => Alteration::Drop { may_be_absent: self.take("if exists"), name: self.name()? },
            Some("rename column") => {
                let old = self.name()?;
                self.expect("to")?;
                Alteration::RenameColumn(old, self.name()?)
            }
            Some(_) => Alteration::Rename(self.table_path()?.pop().unwrap_or_default()),
            None => return self.refuse_words(2),
        }))
    }
}
