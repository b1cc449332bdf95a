//! `FROM`: tables, joins and `UNNEST`.

use super::Parser;
use crate::sql::limits::DEEPEST_BRACKETS;
use crate::sql::translate::syntax::{Expr, Join, JoinKind, Literal, Select, Source, SourceForm};
use crate::sql::translate::{Refusal, Result};

impl Parser<'_> {
    /// A comma binds as tightly as a join does.
    pub(super) fn sources(&mut self) -> Result<Source> {
        let mut left = self.source()?;
        for _ in 0..DEEPEST_BRACKETS {
            if self.take(",") {
                left = left.crossed_with(self.source()?);
            } else if self.is_join() {
                left = self.join(left)?;
            } else {
                return Ok(left);
            }
        }
        Err(Refusal::of(self.at(), format!("a join of more than {DEEPEST_BRACKETS} tables")))
    }

    pub(super) fn is_join(&self) -> bool {
        self.is_any(&["join", "inner", "left", "right", "full", "cross"]) && !self.is_set_operator()
    }

    pub(super) fn join(&mut self, left: Source) -> Result<Source> {
        let word = self.take_any(&["inner", "left", "right", "full", "cross"]);
        let kind = match word {
            Some("left") => JoinKind::Left,
            Some("right") => JoinKind::Right,
            Some("full") => JoinKind::Full,
            _ => JoinKind::Inner,
        };
        self.take("outer");
        self.expect("join")?;
        let mut join = Join { kind, left, right: self.source()?, on: None, using: Vec::new() };
        if word != Some("cross") {
            join.on = self.after("on", Self::expression)?;
        }
        if word != Some("cross") && join.on.is_none() && self.take("using") {
            join.using = self.bracketed_list(Self::name)?;
        }
        Ok(Source::new(join.left.at, SourceForm::Join(Box::new(join))))
    }

    pub(super) fn source(&mut self) -> Result<Source> {
        let at = self.at();
        let form = if self.is_query_in_brackets() {
            SourceForm::Query(Box::new(self.bracketed(Self::query)?))
        } else if self.is("(") {
            return self.nested(|parser| parser.bracketed(Self::sources));
        } else if self.take("unnest") {
            SourceForm::Unnest(self.bracketed(Self::expression)?)
        } else {
            let first = self.peek(0).map_or("", |first| self.written(first));
            let is_one_name = first.starts_with('`') != first.ends_with('`');
            let path = self.table_path()?;
            if self.is("(") {
                SourceForm::Function(path, self.bracketed_list(Self::argument)?)
            } else if is_one_name || path.len() == 1 {
                SourceForm::Table(path)
            } else {
                SourceForm::Path(path)
            }
        };
        let mut source = Source { alias: self.table_alias()?, ..Source::new(at, form) };
        if self.take("with offset") {
            source.offset = Some(self.table_alias()?.unwrap_or_else(|| "offset".to_owned()));
        }
        if self.is_any(&["for system_time", "for system time", "match_recognize ("]) {
            return self.refuse_words(2);
        }
        if self.is_pivot() {
            source = self.pivot(source)?;
        }
        if self.take("tablesample") {
            source = self.sample(source)?;
        }
        Ok(source)
    }

    pub(super) fn table_alias(&mut self) -> Result<Option<String>> {
        if self.is_pivot() || self.is("match_recognize (") { Ok(None) } else { self.alias() }
    }

    /// BigQuery picks blocks at random. Here each row has that chance.
    pub(super) fn sample(&mut self, source: Source) -> Result<Source> {
        let at = self.at();
        self.expect("system (")?;
        let percent = self.expression()?;
        self.expect("percent )")?;
        let draw = Expr::call(at, "*", [Expr::call(at, "rand", []), Expr::literal(at, Literal::Integer(100))]);
        let name = source.name().cloned();
        let select = Select { filter: Some(Expr::call(at, "<", [draw, percent])), ..Select::all_from(source) };
        Ok(select.into_query(at).into_source(name))
    }
}
