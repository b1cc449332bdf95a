//! The templates of a model's query and hooks, each with its place in the project.

use super::template::{Scope, Text};
use crate::compile::analysis::{self, Pass};
use crate::compile::yaml::File;
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::graph::{Bindings, Script, Template};
use crate::sql::Dialect;
use crate::sql::tokens::SyntaxError;

/// A template, and where it stands in the project.
#[derive(Clone)]
pub struct Piece {
    pub text: Text,
    pub file: File,
    pub line: usize,
}

impl Piece {
    pub fn error(&self, error: SyntaxError) -> Diagnostic {
        self.file.error_at(self.line + error.line.saturating_sub(1), error.message)
    }

    fn render<T>(
        &self,
        scope: &Scope,
        bindings: Bindings<'_>,
        finish: fn(&str, Dialect) -> Result<T, SyntaxError>,
    ) -> Result<T, Diagnostic> {
        self.text
            .render_sql(scope, bindings)
            .and_then(|sql| finish(&sql, scope.dialect))
            .map_err(|error| self.error(error))
    }

    /// Hands `each` every form that the SQL can take. Returns their combined fingerprint.
    pub fn forms(
        &self,
        scope: &Scope,
        pass: Pass,
        mut each: impl FnMut(&str) -> Result<Digest, SyntaxError>,
    ) -> Result<Digest, Diagnostic> {
        let forms = self.text.forms(scope, pass == Pass::Incremental).map_err(|error| self.error(error))?;
        let logic = forms.variants.iter().try_fold(forms.conditions, |logic, sql| each(sql).map(|own| logic.and(own)));
        logic.map_err(|error| self.error(error))
    }
}

pub struct ModelTemplate {
    pub scope: Scope,
    pub before: Vec<Piece>,
    pub query: Piece,
    pub after: Vec<Piece>,
    pub state: Option<Piece>,
    pub partitions: Option<Piece>,
}

impl Template for ModelTemplate {
    fn script(&self, bindings: Bindings<'_>) -> Result<Script, Diagnostic> {
        let hooks = |pieces: &[Piece]| -> Result<Vec<String>, Diagnostic> {
            let each = pieces.iter().map(|piece| piece.render(&self.scope, bindings, analysis::hook_statements));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let query = self.query.render(&self.scope, bindings, analysis::single_query)?;
        Ok(Script { before: hooks(&self.before)?, query, after: hooks(&self.after)? })
    }

    fn state_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.state.as_ref().map(|piece| piece.render(&self.scope, bindings, analysis::single_query)).transpose()
    }

    fn partitions_query(&self, bindings: Bindings<'_>) -> Result<Option<String>, Diagnostic> {
        self.partitions.as_ref().map(|piece| piece.render(&self.scope, bindings, analysis::single_query)).transpose()
    }
}
